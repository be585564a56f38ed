//! Servers that only look connected, and healthy ones that must be left alone.

use serde_json::json;

use crate::rig::{OLD, Project, wait_until};

fn probing() -> Project {
    let mut project = Project::new();
    project.set("MCPMEND_PROBE_SECONDS", 1);
    project
}

#[test]
fn with_probes_off_the_call_after_the_failed_one_works() {
    let mut project = Project::new();
    let db = project.server("db", json!({}));
    let mut agent = project.set("MCPMEND_PROBE_SECONDS", 0).wrapped();
    assert!(agent.can_call("db"));
    db.fail_next(2);
    db.kill();

    assert_eq!([agent.can_call("db"), agent.can_call("db")], [false, true]);
    assert_eq!(db.probes(), 0);
}

#[test]
fn on_a_cli_with_no_probe_the_failed_call_starts_the_episode_and_the_doctor_says_what_it_lacks() {
    let mut project = Project::on(OLD);
    let db = project.server("db", json!({}));
    let mut agent = project.set("MCPMEND_PROBE_SECONDS", 1).wrapped();
    assert!(agent.can_call("db"));
    wait_until("the first probe", || project.pane()["cli_lacks"] == json!(["probe", "state_frames"]));
    let doctor = project.mcpmend(&["doctor"]);
    assert!(
        doctor.code == 0 && doctor.stdout.contains("It has no probe") && agent.notices().is_empty(),
        "{doctor:?}"
    );

    db.fail_next(1);
    db.kill();
    assert_eq!([agent.can_call("db"), agent.can_call("db")], [false, true]);
}

#[test]
fn with_probes_on_no_call_fails_even_when_twelve_servers_die_together() {
    let mut project = probing();
    let names: Vec<_> = (0..12).map(|number| format!("s{number}")).collect();
    let servers: Vec<_> = names.iter().map(|name| project.server(name, json!({}))).collect();
    let mut agent = project.wrapped();
    assert!(agent.can_call("s0"));
    servers.iter().for_each(|server| server.fail_next(2));
    servers.iter().for_each(|server| server.kill());

    names.iter().for_each(|name| drop(agent.notice(name, "ok")));
    assert!(names.iter().all(|name| agent.can_call(name)));
}

#[test]
fn a_frozen_server_is_replaced_while_the_agent_is_idle() {
    let mut project = probing();
    let db = project.server("db", json!({}));
    let mut agent = project.wrapped();
    assert!(agent.can_call("db"));
    wait_until("an answered probe", || db.probes() > 1);
    db.freeze();

    assert!(agent.notice("db", "healing")["error"].as_str().unwrap().contains("not answered"));
    agent.notice("db", "ok");
    assert!(agent.can_call("db"));
}

#[test]
fn so_it_is_when_a_launcher_runs_the_cli_in_a_pipeline() {
    let mut project = probing();
    let db = project.server("db", json!({}));
    let launcher =
        project.script("launcher", &format!("cat | \"{}\" \"$@\" | cat", project.env["MCPMEND_CLAUDE"]));
    let mut agent = project.set("MCPMEND_CLAUDE", launcher).wrapped();
    assert!(agent.can_call("db"));
    db.freeze();
    assert!(agent.notice("db", "healing")["error"].as_str().unwrap().contains("its process is stopped"));
}

/// The server does one thing at a time, so it is silent for longer than a frozen one may be.
fn a_long_call_is_never_cut(prompt: impl Fn(String) -> String) {
    let mut project = probing();
    let db = project.server("db", json!({}));
    let mut agent = project.wrapped();
    wait_until("an answered probe", || db.probes() > 1);
    agent.say(&prompt(r#"use mcp__db__echo {"seconds":25}"#.into()));

    wait_until("the call to end", || db.heard("call ended") == 1 || db.starts().len() > 1);
    wait_until("its result to reach a model", || project.model.last_heard().contains("echoed"));
    assert!(db.starts().len() == 1 && agent.notices().is_empty());
}

fn subagent(prompt: String, in_background: bool) -> String {
    format!(
        "use Agent {}",
        json!({ "description": "task", "prompt": prompt, "run_in_background": in_background })
    )
}

#[test]
fn a_long_call_is_left_alone() {
    a_long_call_is_never_cut(|call| call);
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
fn a_tool_that_fails_in_the_clis_own_words_and_a_server_that_ignores_probes_are_left_alone() {
    let mut project = probing();
    let (liar, deaf) =
        (project.server("liar", json!({})), project.server("deaf", json!({ "ignores_probes": true })));
    let mut agent = project.wrapped();
    for name in ["liar", "deaf"] {
        let error = json!({ "error": format!("MCP server \"{name}\" is not connected") });
        assert!(agent.turn(&format!("use mcp__{name}__echo {error}")).contains("is not connected"));
    }

    wait_until("more idle time than a frozen server gets", || liar.probes() > 25);
    assert!(deaf.probes() > 0 && agent.notices().is_empty());
    assert_eq!([liar.starts().len(), deaf.starts().len()], [1, 1]);
}

#[test]
fn an_http_server_that_comes_up_late_is_picked_up_and_the_agent_told() {
    let mut project = probing();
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
fn an_http_server_that_goes_away_for_good_is_noticed() {
    let mut project = probing();
    let mut web = project.http_server("web", json!({}));
    web.listen();
    let mut agent = project.wrapped();
    assert!(agent.can_call("web"));
    web.stop_listening();
    assert!(agent.notice("web", "gave_up")["error"].as_str().unwrap().contains("ECONNREFUSED"));
}

#[test]
fn a_rejected_token_is_reported_and_then_left_alone() {
    let mut project = probing();
    let (mut early, mut late) =
        (project.http_server("early", json!({ "http_status": 401 })), project.http_server("late", json!({})));
    let clock = project.server("clock", json!({}));
    early.listen();
    late.listen();
    let mut agent = project.wrapped();
    assert!(agent.can_call("late"));
    late.set(json!({ "http_status": 401 }));

    for name in ["early", "late"] {
        assert!(agent.notice(name, "gave_up")["error"].as_str().unwrap().contains("HTTP 401"));
    }
    let (tries, since) = ([early.heard("rejected"), late.heard("rejected")], clock.probes());
    wait_until("the time of a first quiet reconnect to pass", || clock.probes() > since + 20);
    assert_eq!([early.heard("rejected"), late.heard("rejected")], tries);
    assert_eq!((agent.states("early").len(), &project.pane()["counters"]["reconnects"]), (1, &json!(1)));
}
