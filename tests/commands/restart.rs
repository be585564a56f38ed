//! `mcpmend restart`.

use serde_json::json;

use crate::rig::mcp::{Mcp, shimmed};
use crate::rig::{Agent, MCPMEND, Project, Server, Terminal, is_running, on_path, wait_until};

fn with_db(faults: serde_json::Value) -> (Project, Server) {
    let mut project = Project::new();
    let db = project.unlisted_server("db", faults);
    (project, db)
}

/// A shim whose agent is a shell of its own, with that one's process id.
fn in_own_agent(project: &Project, db: &Server) -> (Mcp, String) {
    let shim = project.command_of(&shimmed("db", &db.stdio()));
    let shell = project.invocation("/bin/sh").args(["-c", "\"$@\"; exit", "sh", MCPMEND]).args(shim.args);
    let client = Mcp::start(&shell).connected();
    let pid = client.process.pid().to_string();
    (client, pid)
}

#[test]
fn the_old_process_gets_to_save_and_the_client_is_told_to_list_again() {
    let (project, db) = with_db(json!({ "save_seconds": 0.5 }));
    let mut shim = project.shim(&db.with_habits());
    assert!(shim.can_call());
    let ran = project.mcpmend(&["restart", "db"]);
    assert!(
        ran.code == 0 && ran.stdout.contains(&format!("with 1 tool, as process {}", db.starts()[1])),
        "{ran:?}"
    );
    shim.process.wait_from(0, |message| message["method"] == "notifications/tools/list_changed");
    assert!(!is_running(db.starts()[0]));
    assert!(
        project.read("servers/db/loaded") == "whole\n"
            && shim.call("echo", json!({})).contains("earlier calls is gone")
    );
    let row = project.mcpmend(&["status", "--json"]).json()["agents"][0]["servers"][0].take();
    assert_eq!(json!([row["state"], row["restarts"], row["pid"]]), json!(["running", 1, db.starts()[1]]));
    assert!(row["memory_bytes"].as_u64() > Some(1 << 20) && row["uptime_seconds"].is_u64(), "{row}");
    assert_eq!(project.mcpmend(&["history", "--json"]).json()["episodes"], json!([]));
}

#[test]
fn a_forced_restart_also_lets_the_old_process_save_before_the_new_one_loads() {
    let (project, db) = with_db(json!({ "save_seconds": 0.5 }));
    let mut shim = project.shim(&db.with_habits());
    shim.send("tools/call", json!({ "name": "echo", "arguments": { "seconds": 600 } }));
    wait_until("the call", || db.heard("tools/call") == 1);
    assert_eq!(project.mcpmend(&["restart", "--force", "db"]).code, 0);
    assert_eq!(project.read("servers/db/loaded"), "whole\n");
}

#[test]
fn a_client_that_leaves_while_the_old_process_makes_way_leaves_no_server() {
    let (project, db) = with_db(json!({ "stubborn": true }));
    let mut shim = project.shim(&db.stdio());
    let _restart = Agent::start(&project.invocation(MCPMEND).args(["restart", "db"]));
    wait_until("the restart", || project.mcpmend(&["logs", "db"]).stdout.contains("being replaced"));
    crate::rig::signal(shim.process.pid(), rustix::process::Signal::TERM);
    shim.process.exit();
    wait_until("the old process to end", || db.running().is_empty());
    assert_eq!(db.starts().len(), 1);
}

#[test]
fn it_waits_for_a_call_unless_it_is_forced() {
    let (mut project, db) = with_db(json!({}));
    let mut shim = project.set("MCPMEND_STATELESS", "db").shim(&db.stdio());
    let call = shim.send("tools/call", json!({ "name": "echo", "arguments": { "until_done": true } }));
    wait_until("the call", || db.heard("tools/call") == 1);
    let mut restart = Agent::start(&project.invocation(MCPMEND).args(["restart", "db"]));
    wait_until("the word", || restart.stderr().contains("`mcpmend restart --force db`"));
    assert_eq!(db.starts().len(), 1);
    db.end_job();
    assert!(
        shim.answer(call).to_string().contains("echoed")
            && restart.exit().success()
            && db.starts().len() == 2
    );

    let call = shim.send("tools/call", json!({ "name": "echo", "arguments": { "seconds": 600 } }));
    wait_until("the call", || db.heard("tools/call") == 2);
    assert_eq!(project.mcpmend(&["restart", "--force", "db"]).code, 0);
    assert!(shim.answer(call).to_string().contains("restarted on request") && shim.can_call());
}

#[test]
fn a_server_that_holds_a_lock_and_ignores_its_end_is_replaced() {
    let (project, db) = with_db(json!({ "stubborn": true }));
    let mut shim = project.shim(&db.stdio());
    let ran = project.mcpmend(&["restart", "db"]);
    assert!(ran.code == 0 && shim.can_call() && db.running().len() == 1 && db.starts().len() == 2, "{ran:?}");
}

#[test]
fn a_restart_that_fails_says_why_and_the_next_mends_it() {
    let (mut project, db) = with_db(json!({}));
    let mut shim = project.shim(&db.stdio());
    db.set(json!({ "works_from": Server::NEVER }));
    let ran = project.mcpmend(&["restart", "db"]);
    assert!(ran.code == 1 && ran.stdout.contains("| fatal: can't open the database"), "{ran:?}");
    let inside = project.set("CLAUDECODE", 1).mcpmend(&["restart", "db"]);
    assert!(inside.code == 1 && !inside.stdout.contains("database"), "{inside:?}");
    db.set(json!({}));
    assert!(project.mcpmend(&["restart", "db"]).code == 0 && shim.can_call());
}

#[test]
fn a_start_that_hangs_is_replaced() {
    let (project, db) = with_db(json!({ "hangs_from": 1 }));
    let mut shim = project.shim(&db.stdio());
    db.kill();
    let call = shim.send("tools/call", json!({ "name": "echo" }));
    wait_until("the start that hangs", || db.starts().len() == 2);
    db.set(json!({}));
    assert_eq!(project.mcpmend(&["restart", "db"]).code, 0);
    assert!(shim.answer(call).to_string().contains("echoed"));
}

#[test]
fn among_several_agents_it_asks_and_an_agent_cannot_reach_anothers_server() {
    let (mut project, first) = with_db(json!({}));
    let second = project.unlisted_server("second", json!({}));
    let (_one, (_two, two)) = (in_own_agent(&project, &first), in_own_agent(&project, &second));
    let starts = || [&first, &second].map(|db| db.starts().len());
    project.mcpmend(&["restart", "db"]).assert_fails_saying("2 agents could be meant");
    project.mcpmend(&["restart", "dbb"]).assert_fails_saying("did you mean `db`?");
    assert_eq!((project.mcpmend(&["restart", "db", "--agent", &two]).code, starts()), (0, [1, 2]));
    assert_eq!((project.mcpmend(&["restart", "db", "--all"]).code, starts()), (0, [2, 3]));

    let line = format!("{MCPMEND} restart db; echo ended with $?; cat");
    let terminal = Terminal::open(&project, &project.invocation(on_path("sh")).args(["-c", &line]));
    let screen = terminal.wait_for("In which agent");
    let number =
        screen.lines().find(|line| line.contains(&format!("process {two})"))).unwrap().trim()[..1].to_owned();
    [&*number, "Enter"].into_iter().for_each(|key| terminal.press(key));
    terminal.wait_for("ended with 0");
    assert_eq!(starts(), [2, 4]);

    project.set("CLAUDECODE", 1);
    project.mcpmend(&["restart", "db"]).assert_fails_saying("watches no server of this agent");
    project.mcpmend(&["restart", "db", "--agent", &two]).assert_fails_saying("only its own servers");
    project
        .mcpmend(&["doctor", &two, "--heal", "--force", "--server=db"])
        .assert_fails_saying("another's calls");
    assert_eq!(starts(), [2, 4]);
}
