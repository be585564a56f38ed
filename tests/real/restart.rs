//! The restart of the CLI, with and without the safe profile.

use serde_json::json;

use crate::rig::{Agent, NEW, OLD, PREFIX, Project, Server};

on_both_versions!(a_required_server_that_the_prefix_refuses_is_callable_in_turn_1);

fn with_refused_server(version: &str) -> (Project, Server) {
    let mut project = Project::on(version);
    let db = project.server("db", json!({}));
    project.set("MCPMEND_REQUIRED", "db").set("MCPMEND_DROP_PREFIX", true).set("MCPMEND_HOLD_SECONDS", 60);
    (project, db)
}

fn assert_healed_by_one_restart(project: &Project, agent: &mut Agent) {
    assert!(agent.can_call("db"));
    assert_eq!(agent.states("db"), ["healing", "restarting", "ok"]);
    assert_eq!(agent.notice("db", "ok")["safe_profile"], true);
    assert_eq!(project.pane()["counters"]["restarts"], 1);
}

fn a_required_server_that_the_prefix_refuses_is_callable_in_turn_1(version: &str) {
    let (mut project, _db) = with_refused_server(version);
    let mut agent = project.set(PREFIX, project.prefix_refusing("db")).wrapped();
    assert_healed_by_one_restart(&project, &mut agent);
}

#[test]
fn a_prefix_from_a_settings_file_is_dropped_and_the_clients_own_settings_are_kept() {
    for inline in [true, false] {
        let (project, _db) = with_refused_server(NEW);
        project.write(
            "project/.claude/settings.json",
            json!({ "env": { PREFIX: project.prefix_refusing("db") } }).to_string(),
        );
        let own =
            json!({ "permissions": { "deny": ["Bash"] }, "env": { "OWN": "from-the-file" } }).to_string();
        let mut agent =
            project.wrapped_with(&["--settings", &if inline { own } else { project.write("own.json", own) }]);

        assert_healed_by_one_restart(&project, &mut agent);
        assert!(!agent.turn(r#"use Bash {"command":"echo ran"}"#).starts_with("got: ran"));
        let command_line =
            std::fs::read_to_string(format!("/proc/{}/cmdline", project.pane()["pid"])).unwrap();
        assert_eq!(command_line.contains("from-the-file"), inline);
    }
}

#[test]
fn without_drop_prefix_it_is_never_dropped_and_the_notice_names_the_setting() {
    let (mut project, db) = with_refused_server(NEW);
    let mut agent =
        project.set(PREFIX, project.prefix_refusing("db")).set("MCPMEND_DROP_PREFIX", false).wrapped();

    assert!(!agent.can_call("db"));
    assert!(agent.notice("db", "gave_up")["error"].as_str().unwrap().contains("`drop-prefix`"));
    assert!(agent.notices().iter().all(|notice| notice["safe_profile"] == false));
    assert!(db.starts().is_empty());
    assert!(!project.model.last_heard().contains("drop-prefix"));
}

/// The prompt does not wait, so the ladder reaches the restart after a turn.
fn after_a_turn(version: &str, args: &[&str]) -> (Project, Server, Agent) {
    let (mut project, db) = with_refused_server(version);
    let mut agent =
        project.set(PREFIX, project.prefix_refusing("db")).set("MCPMEND_HOLD_SECONDS", 0).wrapped_with(args);
    agent.turn("remember the walrus");
    (project, db, agent)
}

#[test]
fn after_a_turn_the_conversation_the_mode_and_the_clients_requests_carry_on() {
    let (project, _db, mut agent) = after_a_turn(
        NEW,
        &["--permission-mode", "acceptEdits", "--session-id=0b7c3f0e-8a5d-4c57-9d0e-3f1f6f0c2a11"],
    );
    agent.request(json!({ "subtype": "set_permission_mode", "mode": "dontAsk" }));
    agent.request(json!({ "subtype": "apply_flag_settings", "settings": { "env": { "KEPT": "yes" } } }));
    agent.notice("db", "ok");

    let mark = agent.mark();
    assert_healed_by_one_restart(&project, &mut agent);
    assert!(project.model.last_heard().contains("remember the walrus"));
    let init = agent.wait_from(mark, |frame| frame["subtype"] == "init");
    assert_eq!(
        (&init["permissionMode"], &init["session_id"]),
        (&json!("dontAsk"), &json!("0b7c3f0e-8a5d-4c57-9d0e-3f1f6f0c2a11"))
    );
    assert_eq!(agent.turn(r#"use Bash {"command":"echo $KEPT"}"#), "got: yes");
}

#[test]
fn a_restart_that_would_lose_something_is_refused_with_the_reason() {
    let cases: [(_, &[&str], _); 2] =
        [(NEW, &["--max-budget-usd", "5"], "--max-budget-usd"), (OLD, &[], "does not say when it is idle")];
    for (version, args, reason) in cases {
        let (project, _db, mut agent) = after_a_turn(version, args);
        assert!(agent.notice("db", "gave_up")["error"].as_str().unwrap().contains(reason));
        assert_eq!(project.pane()["counters"]["restarts"], 0);
        assert_eq!(agent.turn("hello"), "noted");
    }
}
