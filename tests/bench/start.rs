//! Start-up and memory, on the real CLI.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::Target::{AtMost, Unset};
use crate::rig::{Agent, Project, policies};
use crate::{compare, in_turns, median, memory};

const ROUNDS: usize = 41;

fn project(works_from: u32) -> (Project, [crate::rig::Server; 3]) {
    let mut project = Project::new();
    let servers = [("db", works_from), ("files", 0), ("search", 0)]
        .map(|(name, from)| project.server(name, json!({ "works_from": from })));
    (project, servers)
}

/// Milliseconds from the start to the end of `story`.
fn timed(start: impl FnOnce() -> Agent, story: impl FnOnce(&mut Agent)) -> f64 {
    let began = Instant::now();
    let mut agent = start();
    story(&mut agent);
    let took = began.elapsed();
    agent.close_stdin();
    agent.exit();
    took.as_secs_f64() * 1e3
}

/// What one would write without mcpmend.
fn poll_and_reconnect(cli: &mut Agent) {
    loop {
        match cli.status("db")["status"].as_str() {
            Some("connected") => return,
            Some("failed") => drop(cli.request(json!({ "subtype": "mcp_reconnect", "serverName": "db" }))),
            _ => std::thread::sleep(Duration::from_millis(20)),
        }
    }
}

pub fn run() {
    let (mut project, servers) = project(0);
    let call = |agent: &mut Agent| assert!(agent.can_call("db"));
    timed(|| project.wrapped(), call);
    let (warm, own) = (project.path("home/.cache"), project.path("own.wasm"));
    let [ours, cold, compiling, bare] = in_turns(ROUNDS, |index| {
        let _ = (fs::remove_dir_all(project.path("cold")), fs::remove_file(&own));
        if index == 2 {
            fs::copy(&*policies::COUSIN, &own).unwrap();
        }
        project.set("XDG_CACHE_HOME", if index == 0 { warm.clone() } else { project.path("cold") }.display());
        project.set("MCPMEND_POLICY", own.display());
        timed(|| if index < 3 { project.wrapped() } else { project.bare() }, call)
    })
    .map(|samples| median(&samples));
    compare("Start to first result", "ms", ours, ("the bare CLI", bare), AtMost(1.1));
    compare("The same, with an empty cache", "ms", cold, ("the bare CLI", bare), AtMost(1.1));
    compare("The same, with a policy to compile", "ms", compiling, ("the bare CLI", bare), Unset);

    let [ours, script] = in_turns(ROUNDS, |index| {
        servers[0].fail_next(2);
        match index {
            0 => timed(|| project.wrapped(), call),
            _ => timed(|| project.bare(), |cli| [poll_and_reconnect, call].iter().for_each(|part| part(cli))),
        }
    })
    .map(|samples| median(&samples));
    compare(
        "Start to first working call, first connect fails",
        "ms",
        ours,
        ("a polling script", script),
        AtMost(1.2),
    );

    let mut agent = project.wrapped();
    (0..5).for_each(|_| call(&mut agent));
    let cli = project.pane()["pid"].as_u64().unwrap() as u32;
    let (ours, theirs) = (memory(agent.pid(), "VmRSS"), memory(cli, "VmRSS"));
    compare("Wrapper memory (RSS), with an empty cache", "MB", ours, ("the CLI", theirs), AtMost(0.1));
}
