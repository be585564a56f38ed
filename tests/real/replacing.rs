//! Reconnects that a person asks for: of a stuck server, of a stale one, and of one whose entry has changed.

use serde_json::json;

use crate::monitoring::{brief, pages, paging};
use crate::rig::{Project, Server, installed, once_told, wait_until};

on_both_versions!(
    a_stuck_call_is_an_outage_until_a_person_cuts_it,
    reload_applies_a_changed_entry_between_calls
);

const FORCE: [&str; 6] = ["doctor", "--heal", "--force", "--server", "db", "--json"];

fn is_stuck_until_forced(project: &Project, db: &Server) {
    wait_until("the page", || !pages(project).is_empty());
    assert_eq!(brief(&pages(project), &["server", "state", "code"]), ["db gave_up stuck"]);
    assert_eq!(project.mcpmend(&["status"]).code, 1);
    let gently = project.mcpmend(&["doctor", "--heal", "--json"]);
    assert_eq!((gently.code, gently.problems(), db.starts().len()), (1, vec!["stuck:db".into()], 1));

    let forced = project.mcpmend(&FORCE);
    assert_eq!((forced.code, &forced.json()["heal"]), (0, &json!("started")), "{forced:?}");
    wait_until("the frozen process to end", || db.running() == db.starts()[1..]);
    assert_eq!(project.mcpmend(&["status"]).code, 0);
}

fn a_stuck_call_is_an_outage_until_a_person_cuts_it(version: &str) {
    let mut project = Project::on(version);
    let db = project.server("db", json!({}));
    let mut agent = paging(&mut project).set("MCPMEND_STUCK_SECONDS", 5).wrapped();
    assert!(agent.can_call("db"));
    let mark = agent.say(r#"use mcp__db__echo {"seconds":600}"#);
    is_stuck_until_forced(&project, &db);
    assert!(!agent.result_from(mark).contains("echoed") && agent.can_call_once_told("db"));
}

#[test]
fn so_it_is_behind_a_shim_with_no_wrapper() {
    let mut project = Project::new();
    let db = project.unlisted_server("db", json!({}));
    let mut shim = paging(&mut project).set("MCPMEND_STUCK_SECONDS", 5).shim(&db.stdio());
    assert!(shim.can_call());
    std::thread::scope(|scope| {
        let call = scope.spawn(|| shim.call("echo", json!({ "seconds": 600 })).contains("echoed"));
        is_stuck_until_forced(&project, &db);
        assert!(!call.join().unwrap());
    });
    assert!(shim.can_call_once_told());
}

#[test]
fn a_long_call_to_a_real_server_is_no_outage() {
    let mut project = Project::new();
    let program = installed("everything/node_modules/.bin/mcp-server-everything");
    project.unlisted_server("real", json!({}));
    project.list("real", json!({ "command": "node", "args": [program] }));
    let mut agent = project.set("MCPMEND_STUCK_SECONDS", 6).wrapped();
    let said = agent.turn(r#"use mcp__real__trigger-long-running-operation {"duration":15,"steps":1}"#);
    assert!(said.contains("completed") && agent.notices().is_empty(), "{said} {:?}", agent.notices());
}

#[test]
fn force_reconnects_a_server_that_looks_well_but_not_another_agents() {
    let mut project = Project::new();
    let _db = project.server("db", json!({}));
    let mut agent = project.wrapped();
    let count = "use mcp__db__echo {\"count\":1}";
    assert!(agent.turn(count).ends_with('1') && agent.turn(count).ends_with('2'));
    assert_eq!(project.mcpmend(&FORCE).code, 0);
    assert!(agent.turn(count).contains("earlier calls is gone"));
    assert!(once_told(|| agent.turn(count)).ends_with('1') && agent.notices().is_empty());

    for other in ["--all", &agent.pid().to_string()] {
        let ran = project.set("MCPMEND_PANE", "7").mcpmend(&[&FORCE[..], &[other]].concat());
        ran.assert_fails_saying("may not cut another's calls");
    }
}

#[test]
fn heal_all_reaches_every_agent() {
    let mut project = Project::new();
    let db = project.server("db", json!({ "works_from": Server::NEVER }));
    let mut agents = [(); 2].map(|()| project.set("MCPMEND_AUTO", false).wrapped());
    agents.iter().for_each(|agent| drop(agent.notice("db", "gave_up")));
    let before = project.mcpmend(&["doctor", "--all"]);
    assert!(before.code == 1 && before.stdout.ends_with("2 agents, 2 with problems.\n"), "{before:?}");

    db.set(json!({}));
    let healed = project.mcpmend(&["doctor", "--heal", "--all", "--json"]);
    assert_eq!(brief(healed.json()["panes"].as_array().unwrap(), &["heal", "problems"]), ["started []"; 2]);
    assert!(healed.code == 0 && agents.iter_mut().all(|agent| agent.can_call("db")));
}

fn reload_applies_a_changed_entry_between_calls(version: &str) {
    let mut project = Project::on(version);
    let (old, new) = (project.server("db", json!({})), project.unlisted_server("new", json!({})));
    let other = project.server("other", json!({}));
    let catalog = project.write("catalog.json", json!({ "mcpServers": { "db": new.stdio() } }).to_string());
    let sync = |args: &[&str]| project.mcpmend(&[&["sync", "--json", "--catalog", &catalog], args].concat());
    let mut agent = project.wrapped();
    assert!(agent.can_call("db"));

    let written = sync(&[]);
    assert_eq!(
        (written.code, &written.json()["panes"][0]["outdated"], new.starts().len()),
        (0, &json!(["db"]), 0)
    );
    let mark = agent.say("use mcp__db__echo {\"seconds\":3}");
    wait_until("the call", || old.heard("tools/call") == 2);
    let reloaded = sync(&["--reload"]);
    assert_eq!(
        (reloaded.code, &reloaded.json()["panes"][0]["reloaded"]),
        (0, &json!(["db"])),
        "{reloaded:?}"
    );
    assert_eq!(agent.result_from(mark), "got: echoed");
    assert!(agent.can_call_once_told("db") && agent.notices().is_empty());
    assert_eq!((new.heard("tools/call"), other.starts().len()), (1, 1));

    assert_eq!((sync(&["--reload"]).code, new.starts().len()), (0, 1));
}

#[test]
fn a_force_that_was_refused_lets_no_later_reload_cut_the_call() {
    let mut project = Project::new();
    let (db, new) = (project.server("db", json!({})), project.unlisted_server("new", json!({})));
    let catalog = project.write("catalog.json", json!({ "mcpServers": { "db": new.stdio() } }).to_string());
    let mut agent = project.without_shims().wrapped();
    let mark = agent.say("use mcp__db__echo {\"seconds\":15}");
    wait_until("the call", || db.heard("tools/call") == 1);
    project.list("db", json!({ "command": "edited" }));
    project.mcpmend(&FORCE).assert_fails_saying("was not restarted: refused");
    project.mcpmend(&["sync", "--reload", "--catalog", &catalog]);
    assert_eq!(agent.result_from(mark), "got: echoed");
}

#[test]
fn a_server_that_does_not_come_from_the_synced_file_is_not_reloaded() {
    let mut project = Project::new();
    let (_listed, given) = (project.server("db", json!({})), project.unlisted_server("given", json!({})));
    let config = json!({ "mcpServers": { "db": given.stdio() } }).to_string();
    let catalog = project.write("catalog.json", r#"{"mcpServers":{"db":{"command":"new"}}}"#);
    let mut agent = project.wrapped_with(&["--mcp-config", &config]);
    assert!(agent.can_call("db"));
    let ran = project.mcpmend(&["sync", "--json", "--reload", "--catalog", &catalog]);
    assert_eq!((ran.code, &ran.json()["panes"][0]["reloaded"], given.starts().len()), (0, &json!([]), 1));
}

#[test]
fn an_outage_ends_when_its_server_is_disabled() {
    let mut project = Project::new();
    let _db = project.server("db", json!({ "works_from": Server::NEVER }));
    let mut agent =
        paging(&mut project).set("MCPMEND_AUTO", false).set("MCPMEND_NOTIFY_AFTER_SECONDS", 0).wrapped();
    agent.notice("db", "gave_up");
    agent.request(json!({ "subtype": "mcp_toggle", "serverName": "db", "enabled": false }));
    wait_until("the page", || pages(&project).len() == 2);
    agent.close_stdin();
    agent.exit();
    assert_eq!(brief(&pages(&project)[1..], &["state", "step"]), ["gave_up disabled"]);
}

#[test]
fn a_reload_that_breaks_a_server_says_so() {
    let mut project = Project::new();
    let _db = project.server("db", json!({}));
    let new = project.unlisted_server("new", json!({ "works_from": Server::NEVER }));
    let catalog = project.write("catalog.json", json!({ "mcpServers": { "db": new.stdio() } }).to_string());
    let mut agent = project.wrapped();
    assert!(agent.can_call("db"));
    let ran = project.mcpmend(&["sync", "--reload", "--catalog", &catalog]);
    assert!(ran.code == 1 && ran.stdout.contains("down on the new config: db"), "{ran:?}");
}
