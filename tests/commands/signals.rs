//! Signals reach the CLI once, and end the wrapper whatever else it is doing.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Stdio};

use rustix::process::{Pid, kill_process_group};

use crate::rig::{Agent, Project, Signal, signal, wait_for, wait_until, with_default_signals};
use crate::{STATUS_LOOP, with_cli, wrapper};

/// As the leader of a process group, and with nobody reading its output.
fn start(project: &Project) -> Child {
    let mut command = wrapper(project).command();
    let child = with_default_signals(&mut command)
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    wait_until("the CLI", || project.path("home/ready").exists());
    child
}

#[test]
fn a_signal_to_the_whole_group_reaches_the_cli_once() {
    // A shell would fold two quick signals into one.
    let counter = r#"const fs = require("fs");
        for (const name of ["SIGINT", "SIGUSR2"]) process.on(name, () => fs.appendFileSync("got", name + " "));
        fs.writeFileSync(process.env.HOME + "/ready", "");
        process.stdin.resume();"#;
    let project = with_cli(&format!("exec node -e '{counter}'"));
    let mut child = start(&project);
    let got = |name| project.read("project/got").matches(name).count();
    for round in 1..=5 {
        kill_process_group(Pid::from_child(&child), Signal::INT).unwrap();
        wait_until("the first", || got("SIGINT") >= round);
        // Whatever the wrapper makes of the first comes before this.
        signal(child.id(), Signal::USR2);
        wait_until("the second", || got("SIGUSR2") >= round);
    }
    drop(child.stdin.take());
    assert!(child.wait().unwrap().success());
    assert_eq!([got("SIGINT"), got("SIGUSR2")], [5, 5]);
    wait_until("nothing to be left", || project.processes().is_empty());
}

#[test]
fn sigterm_ends_a_wrapper_whose_client_does_not_read() {
    let project =
        with_cli(r#"head -c 100000 /dev/zero | /usr/bin/tr '\0' '\n'; touch "$HOME/ready"; exec sleep 600"#);
    let mut child = start(&project);
    signal(child.id(), Signal::TERM);
    assert_eq!(wait_for("the exit", || child.try_wait().unwrap()).signal(), Some(Signal::TERM.as_raw()));
}

#[test]
fn a_signal_that_ends_the_cli_while_its_prompt_is_held_is_not_taken_for_success() {
    let mut project = with_cli(
        r#"trap 'exit 0' TERM; while read -r line; do case $line in *behind*) echo '{}';; esac; done"#,
    );
    let mut agent = Agent::start(&wrapper(project.set("MCPMEND_HOLD_SECONDS", 600)));
    agent.say("hello");
    agent.send(serde_json::json!({ "subtype": "get_behind" }));
    agent.wait_from(0, |_| true);
    signal(agent.pid(), Signal::TERM);
    assert_eq!(agent.exit().signal(), Some(Signal::TERM.as_raw()));
}

#[test]
fn sigterm_during_a_restart_is_not_taken_for_success() {
    let cli = format!(
        r#"trap '' TERM; {STATUS_LOOP}; touch "$HOME/ending"; while [ ! -e "$HOME/go" ]; do sleep 0.05; done"#
    );
    let mut project = with_cli(&cli);
    project
        .set("SERVERS", r#"{"name":"db","status":"failed"}"#)
        .set("MCPMEND_REQUIRED", "db")
        .set("MCPMEND_HOLD_SECONDS", 600);
    let mut agent = Agent::start(&wrapper(&project));
    agent.say("hello");
    wait_until("the restart", || project.path("home/ending").exists());
    signal(agent.pid(), Signal::TERM);
    wait_until("the restart to be called off", || project.pane()["reported"] == true);
    project.write("home/go", "");
    assert_eq!(agent.exit().signal(), Some(Signal::TERM.as_raw()));
}
