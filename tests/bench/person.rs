//! What a person's view costs: the log under a flood of stderr, and `status` among many agents.

use std::io::Write;
use std::process::Stdio;
use std::time::Instant;

use serde_json::json;

use crate::Target::AtMost;
use crate::rig::{Agent, MCPMEND, Project, wait_until};
use crate::shim::Client;
use crate::{compare, in_turns, median, micros, row};

const FLOOD_CALLS: usize = 2000;
const LINES_IN_A_CALL: usize = 1000;

/// Writes 100 KB to stderr, a line at a time, as a logger does.
pub fn flood() {
    let (line, mut stderr) =
        (format!("{:-<99}\n", "DEBUG a line of the kind that a logger writes "), std::io::stderr());
    (0..LINES_IN_A_CALL).for_each(|_| stderr.write_all(line.as_bytes()).unwrap());
}

pub fn run() {
    calls_in_a_flood();
    status();
}

fn calls_in_a_flood() {
    let mut project = Project::new();
    project.set("API_KEY", "a-secret-to-look-for").mcpmend(&["policy", "show"]);
    let server = [std::env::current_exe().unwrap(), "flooding-server".into()];
    // The agent reads its servers' stderr.
    let read = |command: &str| {
        project.invocation("bash").args(["-c", &format!("exec {command} 2> >(cat >/dev/null)"), "sh"])
    };
    let contestants =
        [read(&format!("{MCPMEND} shim --name=db \"$@\"")).args(&server), read("\"$@\"").args(&server)];
    let [ours, bare] = in_turns(7, |index| {
        let mut client = Client::connect(&contestants[index]).0;
        let took: f64 = (0..FLOOD_CALLS).map(|_| client.call()).sum();
        client.close();
        took / FLOOD_CALLS as f64
    })
    .map(|samples| median(&samples));
    compare("A call in a flood of 200 MB on stderr", "µs", ours, ("the bare server", bare), AtMost(1.1));

    wait_until("the last reaper", || project.processes().is_empty());
    let logs = std::fs::read_dir(project.path("home/.local/state/mcpmend/logs/v1")).unwrap();
    let megabytes =
        logs.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>() as f64 / f64::from(1 << 20);
    row(
        ["The log after seven such floods", &format!("{megabytes:.1} MB"), "1,400 MB written", "", "≤ 3 MB"],
        megabytes <= 3.0,
    );
}

/// Each agent is a shell with ten shims.
fn status() {
    let project = Project::new();
    project.mcpmend(&["policy", "show"]);
    let params = json!({ "protocolVersion": "2025-11-25", "clientInfo": { "name": "bench" } });
    let greeting = [
        json!({ "id": 1, "method": "initialize", "params": params }),
        json!({ "method": "notifications/initialized" }),
    ];
    project.write("project/greeting", greeting.map(|message| format!("{message}\n")).concat());
    let server = std::env::current_exe().unwrap();
    let ten = format!(
        "exec 3<&0; for n in 0 1 2 3 4 5 6 7 8 9; do cat greeting - <&3 | {MCPMEND} shim --name=s$n {} fake-server & done; wait",
        server.display()
    );
    let time = |agents: usize| {
        let _agents: Vec<_> =
            (0..agents).map(|_| Agent::start(&project.invocation("sh").args(["-c", &ten]))).collect();
        wait_until("every server", || {
            project.mcpmend(&["status"]).stdout.matches("✓ running").count() == 10 * agents
        });
        let [samples] = in_turns(21, |_| {
            let (mut status, began) =
                (project.invocation(MCPMEND).args(["status"]).command(), Instant::now());
            assert!(status.stdout(Stdio::null()).status().unwrap().success());
            micros(began.elapsed()) / 1e3
        });
        median(&samples)
    };
    let one = time(1);
    wait_until("the agent to end", || project.processes().is_empty());
    let twenty = time(20);
    let cells =
        [format!("{twenty:.0} ms"), format!("{one:.0} ms, one agent"), format!("{:.1}×", twenty / one)];
    row(["`status`, 20 agents of 10 servers", &cells[0], &cells[1], &cells[2], "≤ 100 ms"], twenty <= 100.0);
}
