//! `mcpmend-claude` behaves as the program that it wraps.

use std::fs;
use std::io::Read;
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use crate::rig::{Agent, Project, Signal, WRAPPER, is_running, run, run_raw, signal, wait_for, wait_until};
use crate::{STATUS_LOOP, after, with_cli, wrapper};

const SPEAKS: &str = r#"echo "{\"pid\":$$}""#;

fn cli_pid(agent: &Agent) -> u32 {
    agent.wait_from(0, |frame| frame["pid"].is_u64())["pid"].as_u64().unwrap() as u32
}

#[test]
fn every_byte_passes_both_ways_with_the_exit_code_and_stderr() {
    let project = with_cli(r#"cat "$HOME/out"; cat > "$HOME/in"; echo oops >&2; exit 7"#);
    let huge = format!("{{\"type\":\"user\",\"a\":\"{}\"}}\n", "x".repeat(50 << 20));
    let bytes = [b"{\"type\":\"result\"}\n\xff\xfe\r\n", huge.as_bytes(), b"{\"cut\":\"in mid-li"].concat();
    project.write("home/out", &bytes);

    let output = run_raw(&wrapper(&project), &bytes);
    assert_eq!((output.status.code(), &*output.stderr), (Some(7), &b"oops\n"[..]));
    let got = fs::read(project.path("home/in")).unwrap();
    let theirs = got
        .split_inclusive(|&byte| byte == b'\n')
        .filter(|line| !line.starts_with(br#"{"type":"control_request","request_id":"mcpmend-"#));
    assert!(output.stdout == bytes && theirs.collect::<Vec<_>>().concat() == bytes);
}

#[test]
fn files_work_as_stdin_and_stdout_and_so_does_a_closed_stdin() {
    let project = with_cli("cat > /dev/null; echo done");
    project.write("project/in", "line\n");
    for setup in ["exec < in > out", "exec <&- > out"] {
        assert_eq!(
            (run(&after(setup, wrapper(&project)), b"").code, &*project.read("project/out")),
            (0, "done\n")
        );
    }
}

#[test]
fn signals_reach_the_cli_and_its_death_by_one_is_the_wrappers() {
    for sent in [Signal::TERM, Signal::INT, Signal::HUP, Signal::USR1] {
        let traps =
            with_cli(&format!("trap 'exit 42' TERM INT HUP USR1; {SPEAKS}; while :; do sleep 0.05; done"));
        let dies = with_cli(&format!("{SPEAKS}; exec sleep 600"));
        let [trapped, died] = [traps, dies].map(|project| {
            let mut agent = Agent::start(&wrapper(&project));
            cli_pid(&agent);
            signal(agent.pid(), sent);
            agent.exit()
        });
        assert_eq!((trapped.code(), died.signal()), (Some(42), Some(sent.as_raw())));
    }
}

#[test]
fn under_nohup_a_hangup_is_ignored() {
    let project = with_cli(&format!("{SPEAKS}; exec sleep 600"));
    let mut agent = Agent::start(&after("trap '' HUP", wrapper(&project)));
    signal(cli_pid(&agent), Signal::HUP);
    [Signal::HUP, Signal::TERM].into_iter().for_each(|sent| signal(agent.pid(), sent));
    assert_eq!(agent.exit().signal(), Some(Signal::TERM.as_raw()));
}

#[test]
fn a_wrapper_that_is_killed_leaves_no_cli_behind() {
    let project = with_cli(&format!("trap '' TERM HUP; {SPEAKS}; exec sleep 600"));
    let agent = Agent::start(&wrapper(&project));
    let cli = cli_pid(&agent);
    signal(agent.pid(), Signal::KILL);
    wait_until("the CLI to be gone", || !is_running(cli));
}

#[test]
fn a_child_that_keeps_the_clis_stdout_open_does_not_keep_the_wrapper() {
    let project = with_cli(r#"(while [ -d "$HOME" ]; do sleep 1; done) 2>/dev/null & printf last"#);
    let ran = run(&wrapper(&project), b"");
    assert_eq!((ran.code, &*ran.stdout), (0, "last"));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux counts what a process has written")]
fn a_client_that_stops_reading_stops_the_cli_and_loses_nothing() {
    let project = with_cli(r#"echo $$ > "$HOME/pid"; exec head -c 300000000 /dev/zero"#);
    let mut child = wrapper(&project).command().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let pid: u32 = wait_for("the CLI", || project.read("home/pid").trim().parse().ok());
    let written = || {
        let io = fs::read_to_string(format!("/proc/{pid}/io")).unwrap();
        io.lines().find_map(|line| line.strip_prefix("wchar: ")?.parse::<usize>().ok()).unwrap()
    };
    // The start of a long line is all that the wrapper takes in, and it still answers.
    wait_until("the pipe to fill", || written() > 8 << 20);
    assert!(project.pane()["pid"] == pid && written() < 9 << 20);

    assert_eq!(std::io::copy(&mut child.stdout.take().unwrap(), &mut std::io::sink()).unwrap(), 300_000_000);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_client_that_goes_away_breaks_the_clis_pipe() {
    let project = with_cli("while echo line; do :; done");
    let mut child = wrapper(&project).command().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 5]).unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(Signal::PIPE.as_raw()));
}

#[test]
#[cfg_attr(
    not(target_os = "linux"),
    ignore = "it needs `ulimit -v`, and a folder that not even root can write to"
)]
fn a_full_disk_little_memory_and_a_home_that_is_missing_or_unwritable_do_not_harm_the_traffic() {
    // The message goes only if a policy is at work, or the operator is told that none is.
    for setup in [
        "trap '' XFSZ; ulimit -f 0",
        "ulimit -v 1500000",
        "HOME=/no/such/home",
        "HOME=/proc/self; MCPMEND_RUNTIME_DIR=/proc/self/run",
        "HOME=",
    ] {
        let mut project = with_cli(STATUS_LOOP);
        fs::remove_file(project.path("home/.cache/mcpmend")).unwrap();
        project.set("MCPMEND_HOLD_SECONDS", 100_000);
        // With no home, the user's real one would be looked up.
        if setup == "HOME=" {
            ["CONFIG_HOME", "DATA_HOME", "CACHE_HOME", "STATE_HOME"]
                .into_iter()
                .for_each(|name| _ = project.set(&format!("XDG_{name}"), "/proc/none"));
        }
        let mut agent = Agent::start(&after(setup, wrapper(&project)));
        agent.say("hello");
        agent.close_stdin();
        agent.wait_from(0, |frame| frame["type"] == "user");
        assert!(agent.exit().success() && agent.frames().len() == 1, "{setup}: {}", agent.stderr());
    }
}

#[test]
fn without_stream_json_both_ways_it_becomes_the_cli() {
    let project = with_cli(r#"echo "{\"pid\":$$,\"args\":\"$*\"}""#);
    let agent =
        Agent::start(&project.invocation(WRAPPER).args(["mcp", "list", "--output-format=stream-json"]));
    assert_eq!(
        (cli_pid(&agent), &agent.frames()[0]["args"]),
        (agent.pid(), &"mcp list --output-format=stream-json".into())
    );
}

#[test]
fn the_cli_is_the_first_on_the_path_that_is_not_the_wrapper_or_in_the_project() {
    let mut project = Project::new();
    project.env.remove("MCPMEND_CLAUDE");
    symlink(WRAPPER, project.path("bin/claude")).unwrap();
    project.script("project/claude", "echo planted");
    project.set("PATH", format!(".:{}:{}", project.path("bin").display(), project.path("tmp").display()));
    run(&wrapper(&project), b"").assert_fails_saying("there is no `claude` on PATH");

    project.script("tmp/claude", "echo real");
    assert_eq!(run(&wrapper(&project), b"").stdout, "real\n");
    project.script("tmp/claude", &format!("exec {WRAPPER}"));
    run(&project.invocation(WRAPPER), b"").assert_fails_saying("leads back to this wrapper");
    run(&wrapper(project.set("MCPMEND_CLAUDE", "/no/claude")), b"")
        .assert_fails_saying("/no/claude, which is not a program");
}
