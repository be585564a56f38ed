//! Servers that only look connected, and healthy ones that must be left alone.

use serde_json::json;

use crate::rig::{Project, wait_until};

on_both_versions!(with_no_shim_a_failed_call_starts_the_ladder_and_the_model_hears_of_the_lost_state);

fn with_no_shim_a_failed_call_starts_the_ladder_and_the_model_hears_of_the_lost_state(version: &str) {
    let mut project = Project::on(version);
    let db = project.server("db", json!({}));
    let mut agent = project.without_shims().wrapped();
    assert!(agent.can_call("db"));
    db.fail_next(1 + usize::from(version == crate::rig::NEW));
    db.kill();

    assert_eq!([agent.can_call("db"), agent.can_call("db")], [false, true]);
    assert_eq!(agent.states("db"), ["healing", "ok"]);
    assert!(project.model.last_heard().contains("earlier calls is gone"));
    assert_eq!(db.probes() + db.heard("resources/read"), 0);
}

/// The server does one thing at a time, so it is silent for longer than a frozen one may be.
fn a_long_call_is_never_cut(prompt: impl Fn(String) -> String) {
    let mut project = Project::new();
    let db = project.server("db", json!({}));
    let mut agent = project.set("MCPMEND_PROBE_SECONDS", 1).wrapped();
    wait_until("an answered probe", || db.probes() > 1);
    agent.say(&prompt(r#"use mcp__db__echo {"seconds":25}"#.into()));

    wait_until("the call to end", || db.heard("call ended") == 1 || db.starts().len() > 1);
    wait_until("its result to reach a model", || project.model.last_heard().contains("echoed"));
    assert!(db.starts().len() == 1 && agent.notices().is_empty());
}

pub fn subagent(prompt: String, in_background: bool) -> String {
    format!(
        "use Agent {}",
        json!({ "description": "task", "prompt": prompt, "run_in_background": in_background })
    )
}

#[test]
fn a_long_call_of_a_nested_subagent_is_left_alone() {
    a_long_call_is_never_cut(|call| subagent(subagent(call, false), false));
}

#[test]
fn a_long_call_in_the_background_is_left_alone() {
    a_long_call_is_never_cut(|call| subagent(call, true));
}

#[test]
fn a_tool_that_fails_in_the_clis_own_words_is_left_alone() {
    let mut project = Project::new();
    let db = project.server("db", json!({}));
    let mut agent = project.without_shims().wrapped();
    let error = json!({ "error": "MCP server \"db\" is not connected" });
    assert!(agent.turn(&format!("use mcp__db__echo {error}")).contains("is not connected"));
    assert!(agent.can_call("db") && agent.notices().is_empty() && db.starts().len() == 1);
}

#[test]
fn an_http_server_that_comes_up_late_is_picked_up_and_the_agent_told() {
    let mut project = Project::new();
    let mut web = project.http_server("web", json!({}));
    let mut agent = project.wrapped();
    agent.notice("web", "gave_up");
    agent.turn("hello");
    web.listen();

    agent.notice("web", "ok");
    assert!(agent.can_call("web"));
    let heard = project.model.last_heard();
    assert!(heard.find("is down").unwrap() < heard.find("is back").unwrap());
}

#[test]
fn an_http_server_that_a_call_does_not_reach_is_an_outage_until_one_does() {
    let mut project = Project::new();
    let mut web = project.http_server("web", json!({}));
    web.listen();
    let mut agent = project.wrapped();
    assert!(agent.can_call("web"));
    web.stop_listening();
    assert!(!agent.can_call("web"));
    assert_eq!(agent.notice("web", "healing")["step"], "call");

    web.listen();
    assert!(agent.can_call("web"));
    agent.notice("web", "ok");
    assert_eq!(project.pane()["counters"]["reconnects"], 0);
}

#[test]
fn a_rejected_token_is_reported_and_then_left_alone() {
    let mut project = Project::new();
    let (mut web, _well) =
        (project.http_server("web", json!({ "http_status": 401 })), project.server("well", json!({})));
    web.listen();
    let mut agent = project.wrapped();
    assert!(agent.notice("web", "gave_up")["error"].as_str().unwrap().contains("HTTP 401"));

    assert!(agent.can_call("well") && agent.can_call("well"));
    assert_eq!((agent.states("web").len(), &project.pane()["counters"]["reconnects"]), (1, &json!(0)));
}
