//! What the product relies on the bare CLI to do.

use serde_json::{Value, json};

use crate::rig::{Agent, NEW, OLD, PREFIX, Project, wait_for, wait_until};

on_both_versions!(
    status_needs_no_turn_and_shows_secrets,
    a_failed_server_stays_failed_until_it_is_reconnected,
    a_dead_server_still_shows_as_connected,
    a_reconnect_blocks_stdin_and_can_be_bounded,
    a_reconnect_reads_the_project_file_again,
    a_note_before_a_slash_command_leaves_it_working,
    flag_settings_blank_a_prefix_and_their_variables_outlast_them,
    servers_share_the_clis_process_group_and_bash_calls_and_hooks_do_not,
);

fn settled(agent: &mut Agent, server: &str) -> Value {
    wait_for("the start to end", || Some(agent.status(server)).filter(|entry| entry["status"] != "pending"))
}

fn reconnect(server: &str) -> Value {
    json!({ "subtype": "mcp_reconnect", "serverName": server })
}

fn status_needs_no_turn_and_shows_secrets(version: &str) {
    let mut project = Project::on(version);
    let _web = project.http_server("web", json!({}));
    project.env.remove("ANTHROPIC_API_KEY");
    let mut cli = project.bare();

    assert_eq!(settled(&mut cli, "web")["config"]["headers"]["Authorization"], "Bearer a-test-token");
    assert_eq!(cli.request(json!({ "subtype": "get_binary_version" }))["response"]["version"], version);
    assert_eq!(project.model.request_count(), 0);
}

fn a_failed_server_stays_failed_until_it_is_reconnected(version: &str) {
    let mut project = Project::on(version);
    let starts_per_attempt = if version == NEW { 2 } else { 1 };
    let db = project.server("db", json!({ "works_from": starts_per_attempt }));
    let mut cli = project.bare();

    assert!(settled(&mut cli, "db")["error"].as_str().unwrap().ends_with("Connection closed"));
    assert!(!cli.can_call("db"));
    assert_eq!(db.starts().len(), starts_per_attempt);
    assert_eq!(cli.request(reconnect("db"))["subtype"], "success");
    assert!(cli.can_call("db"));
}

fn a_dead_server_still_shows_as_connected(version: &str) {
    let mut project = Project::on(version);
    let db = project.server("db", json!({}));
    let mut cli = project.bare();
    settled(&mut cli, "db");
    db.fail_next(2);
    db.kill();

    for _ in 0..3 {
        assert_eq!(cli.turn("use mcp__db__echo"), "got: MCP server \"db\" is not connected");
    }
    assert_eq!(cli.status("db")["status"], "connected");
    let marked = cli
        .frames()
        .iter()
        .any(|frame| frame["tool_result_meta"][0]["mcp_error_source"] == "downstream_unreachable");
    assert_eq!(marked, version == NEW);
}

fn a_reconnect_blocks_stdin_and_can_be_bounded(version: &str) {
    let mut project = Project::on(version);
    let db = project.server("db", json!({}));
    project.write("project/.claude/settings.json", json!({ "env": { "MCP_TIMEOUT": "600000" } }).to_string());
    let mut cli = project.bare();
    settled(&mut cli, "db");
    assert_eq!(
        cli.request(json!({ "subtype": "get_settings" }))["response"]["effective"]["env"]["MCP_TIMEOUT"],
        "600000"
    );
    db.set(json!({ "start_seconds": 600 }));

    cli.request(
        json!({ "subtype": "apply_flag_settings", "settings": { "env": { "MCP_TIMEOUT": "1000" } } }),
    );
    let (first, second) = (cli.send(reconnect("db")), cli.send(json!({ "subtype": "interrupt" })));
    assert!(cli.answer(&first)["error"].as_str().unwrap().contains("timed out"));
    cli.answer(&second);
    assert_eq!(cli.frames().last().unwrap()["response"]["request_id"], second);
}

fn a_reconnect_reads_the_project_file_again(version: &str) {
    let mut project = Project::on(version);
    let (_db, late) = (project.server("db", json!({})), project.unlisted_server("late", json!({})));
    let mut clis = [project.bare(), Agent::start(&project.cli().args(["--strict-mcp-config"]))];
    for cli in &mut clis {
        assert!(cli.request(reconnect("late"))["error"].as_str().unwrap().starts_with("Server not found"));
    }

    // Even `--strict-mcp-config` does not keep the new name out, so the pane has to.
    project.list("late", late.stdio());
    for cli in &mut clis {
        cli.request(reconnect("late"));
        assert!(cli.can_call("late"));
    }
}

fn a_note_before_a_slash_command_leaves_it_working(version: &str) {
    let project = Project::on(version);
    project.write("project/.claude/commands/greet.md", "the greeting's body");
    let mut cli = project.bare();
    let content = json!([{ "type": "text", "text": "a note" }, { "type": "text", "text": "/greet" }]);
    cli.write(&format!("{}\n", json!({ "type": "user", "message": { "role": "user", "content": content } })));
    cli.result_from(0);

    let heard = project.model.last_heard();
    assert!(heard.contains("a note") && heard.contains("the greeting's body"));
}

fn servers_share_the_clis_process_group_and_bash_calls_and_hooks_do_not(version: &str) {
    let mut project = Project::on(version);
    let db = project.server("db", json!({}));
    let note = |name| format!("cat /proc/self/stat > {name}");
    let hooks =
        json!({ "UserPromptSubmit": [{ "hooks": [{ "type": "command", "command": note("hook") }] }] });
    project.write("project/.claude/settings.json", json!({ "hooks": hooks }).to_string());
    let mut cli = project.bare();
    settled(&mut cli, "db");
    cli.turn(&format!("use Bash {}", json!({ "command": note("bash") })));

    let group = |stat: String| stat.rsplit(") ").next().unwrap().split(' ').nth(2).unwrap().to_owned();
    let stat = |pid: u32| std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let others = [stat(db.starts()[0]), project.read("project/bash"), project.read("project/hook")];
    assert_eq!(others.map(|other| group(other) == group(stat(cli.pid()))), [true, false, false]);
    let stdin = std::fs::read_link(format!("/proc/{}/fd/0", db.starts()[0])).unwrap();
    assert!(stdin.to_str().unwrap().starts_with("socket:"));
}

fn flag_settings_blank_a_prefix_and_their_variables_outlast_them(version: &str) {
    let mut project = Project::on(version);
    let prefix = project.script("prefix", "echo prefixed; exec sh -c \"$*\"");
    let mut cli = project.set(PREFIX, &prefix).bare();
    let mut is_prefixed_after = |env: Value| {
        cli.request(json!({ "subtype": "apply_flag_settings", "settings": { "env": env } }));
        cli.turn(r#"use Bash {"command":"echo ran"}"#).contains("prefixed")
    };
    let steps = [json!({ PREFIX: "" }), json!({}), json!({ PREFIX: prefix }), json!({})];
    assert_eq!(steps.map(&mut is_prefixed_after), [false, false, true, true]);
}

#[test]
fn a_call_that_does_not_reach_a_remote_server_is_marked_and_the_next_one_is_tried() {
    let mut project = Project::new();
    let mut web = project.http_server("web", json!({}));
    web.listen();
    let mut cli = project.bare();
    settled(&mut cli, "web");
    web.stop_listening();
    assert!(!cli.can_call("web"));
    cli.wait_from(0, |frame| frame["tool_result_meta"][0]["mcp_error_source"] == "downstream_unreachable");
    web.listen();
    assert!(cli.can_call("web"));
}

#[test]
fn the_old_cli_has_no_state_frames_and_no_list_of_rules() {
    let mut project = Project::on(OLD);
    let mut cli = project.set("CLAUDE_CODE_SDK_READS_SESSION_STATE", 1).bare();
    cli.turn("hello");

    assert_eq!(cli.request(json!({ "subtype": "list_permission_rules" }))["subtype"], "error");
    assert!(cli.frames().iter().all(|frame| frame["subtype"] != "session_state_changed"));
}

#[test]
fn state_frames_that_were_asked_for_are_marked_and_end_in_idle() {
    let mut project = Project::new();
    let mut cli = project.set("CLAUDE_CODE_SDK_READS_SESSION_STATE", 1).bare();
    cli.turn("hello");
    assert_eq!(cli.wait_from(0, |frame| frame["state"] == "idle")["sdk_host_only"], true);
}

#[test]
fn a_rejected_token_shows_as_failed_with_its_code() {
    let mut project = Project::new();
    let mut web = project.http_server("web", json!({ "http_status": 401 }));
    web.listen();
    let entry = settled(&mut project.bare(), "web");
    assert!(entry["status"] == "failed" && entry["error"].as_str().unwrap().contains("HTTP 401"), "{entry}");
}

#[test]
fn a_prefix_in_settings_beats_the_environment_and_flag_settings_beat_both() {
    let mut project = Project::new();
    let _db = project.server("db", json!({}));
    project.write(
        "project/.claude/settings.json",
        json!({ "env": { PREFIX: project.prefix_refusing("db") } }).to_string(),
    );
    project.set(PREFIX, "");
    assert_eq!(settled(&mut project.bare(), "db")["error"], "Connection closed");

    let mut cli =
        Agent::start(&project.cli().args(["--settings", &json!({ "env": { PREFIX: "" } }).to_string()]));
    assert_eq!(settled(&mut cli, "db")["status"], "connected");
}

#[test]
fn flag_settings_replace_the_env_of_earlier_ones() {
    let project = Project::new();
    let mut cli = project.bare();
    for env in [json!({ "A": "1" }), json!({ "B": "2" })] {
        cli.request(json!({ "subtype": "apply_flag_settings", "settings": { "env": env } }));
    }
    assert_eq!(
        cli.request(json!({ "subtype": "get_settings" }))["response"]["effective"]["env"],
        json!({ "B": "2" })
    );
}

#[test]
fn a_reconnect_kills_a_call_in_flight() {
    let mut project = Project::new();
    let db = project.server("db", json!({}));
    let mut cli = project.bare();
    settled(&mut cli, "db");
    let mark = cli.say(r#"use mcp__db__echo {"seconds":600}"#);
    wait_until("the call", || db.heard("tools/call") == 1);
    cli.request(reconnect("db"));
    assert!(!cli.result_from(mark).contains("echoed"));
}
