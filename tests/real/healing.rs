//! The ladder, before and around turn 1. A story that counts the CLI's own attempts runs without shims.

use serde_json::json;

use crate::monitoring::{pages, paging};
use crate::rig::{NEW, Project, Server, WRAPPER, run, wait_until};

on_both_versions!(
    a_server_whose_first_connect_fails_is_callable_in_turn_1,
    a_slow_required_server_is_callable_in_turn_1,
    the_second_reconnect_heals_without_a_restart,
    a_server_that_never_starts_is_given_up_on_and_the_agent_told_once,
    a_healthy_agent_sees_only_the_clis_own_frames,
);

/// The starts of a server in this many attempts to connect.
fn starts(version: &str, attempts: usize) -> usize {
    if version == NEW { 2 * attempts } else { attempts }
}

fn a_server_whose_first_connect_fails_is_callable_in_turn_1(version: &str) {
    let mut project = Project::on(version);
    let _db = project.server("db", json!({ "works_from": starts(version, 1) }));
    let mut agent = project.without_shims().wrapped();

    assert!(agent.can_call("db"));
    assert_eq!(agent.states("db"), ["healing", "ok"]);
}

fn a_slow_required_server_is_callable_in_turn_1(version: &str) {
    let mut project = Project::on(version);
    let _db = project.server("db", json!({ "start_seconds": 4 }));
    let mut agent = project.set("MCPMEND_REQUIRED", "db").wrapped();

    assert!(agent.can_call("db"));
    assert_eq!(
        agent.wait_from(0, |frame| frame["subtype"] == "init")["mcp_servers"][0]["status"],
        "connected"
    );
    assert!(agent.notices().is_empty());
}

fn the_second_reconnect_heals_without_a_restart(version: &str) {
    let mut project = Project::on(version);
    let _db = project.server("db", json!({ "works_from": starts(version, 2) }));
    let mut agent =
        project.without_shims().set("MCPMEND_REQUIRED", "db").set("MCPMEND_HOLD_SECONDS", 60).wrapped();

    assert!(agent.can_call("db"));
    assert_eq!(agent.states("db"), ["healing", "ok"]);
    let counters = &project.pane()["counters"];
    assert_eq!((&counters["reconnects"], &counters["restarts"]), (&json!(2), &json!(0)));
    let time =
        |state| agent.notice("db", state)["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(time("ok").duration_since(time("healing")).as_secs() >= 5);
}

fn a_server_that_never_starts_is_given_up_on_and_the_agent_told_once(version: &str) {
    let mut project = Project::on(version);
    let (_db, well) =
        (project.server("db", json!({ "works_from": Server::NEVER })), project.server("well", json!({})));
    let mut agent = project.wrapped();

    assert!(agent.can_call("well"));
    agent.notice("db", "gave_up");
    assert!(agent.can_call("well") && agent.can_call("well"));

    assert_eq!(project.model.last_heard().matches("[mcpmend] The MCP server \\\"db\\\" is down").count(), 1);
    assert_eq!(agent.states("db"), ["healing", "gave_up"]);
    assert_eq!(well.starts().len(), 1);
    wait_until("a line on stderr", || agent.stderr().contains("mcpmend: the MCP server \"db\" is down"));
}

fn a_healthy_agent_sees_only_the_clis_own_frames(version: &str) {
    let mut project = Project::on(version);
    let _db = project.server("db", json!({}));
    let tee = format!("\"{}\" \"$@\" | /usr/bin/tee \"$HOME/sent\"", project.env["MCPMEND_CLAUDE"]);
    let tee = project.script("tee", &tee);
    let mut agent = project.set("MCPMEND_CLAUDE", tee).wrapped();
    assert!(agent.can_call("db"));
    assert_eq!(agent.status("db")["status"], "connected");
    agent.close_stdin();
    assert!(agent.exit().success());

    let sent = project.read("home/sent");
    let theirs = sent.lines().filter(|line| !line.contains("\"mcpmend-") && !line.contains("sdk_host_only"));
    let theirs: Vec<serde_json::Value> = theirs.map(|line| serde_json::from_str(line).unwrap()).collect();
    wait_until("every frame", || agent.frames() == theirs);
    assert_eq!(agent.stderr(), "");
}

#[test]
fn a_prompt_of_50_megabytes_or_of_invalid_utf8_with_no_newline_does_what_it_does_without_the_wrapper() {
    let project = Project::new();
    let message = |content: &[u8], padding: usize| {
        let start = format!(
            r#"{{"type":"user","padding":"{}","message":{{"role":"user","content":""#,
            "x".repeat(padding)
        );
        [start.as_bytes(), content, b"\"}}"].concat()
    };
    for (line, heard) in
        [(message(b"the big one", 50 << 20), "the big one"), (message(b"a\xffb", 0), "a\u{fffd}b")]
    {
        let mut cli = project.cli();
        cli.program = WRAPPER.into();
        let ran = run(&cli, &line);
        assert!(ran.code == 0 && ran.stdout.contains(r#""result":"noted""#), "{ran:?}");
        assert!(project.model.last_heard().contains(heard));
    }
}

#[test]
fn a_server_that_hangs_is_retried_briefly_and_only_while_the_agent_is_idle() {
    let mut project = Project::new();
    let (db, _well) =
        (project.server("db", json!({ "start_seconds": 600 })), project.server("well", json!({})));
    let mut agent = project.set("MCP_TIMEOUT", 8000).set("MCPMEND_HOLD_SECONDS", 1).wrapped();

    // A turn that is running when the start times out is not blocked.
    let mark = agent.say("stall");
    agent.notice("db", "healing");
    agent.request(json!({ "subtype": "interrupt" }));
    agent.result_from(mark);
    assert_eq!(project.pane()["tried"], json!([]));

    // A turn that meets a reconnect waits for that one, and for no other.
    let starts = db.starts().len();
    wait_until("a reconnect", || db.starts().len() > starts);
    assert!(agent.can_call("well"));
    assert_eq!(project.pane()["counters"]["reconnects"], 1);
    let logs =
        project.path("home/.cache/claude-cli-nodejs").read_dir().unwrap().next().unwrap().unwrap().path();
    let log = logs.join("mcp-logs-db").read_dir().unwrap().next().unwrap().unwrap().path();
    wait_until("the short limit in the CLI's log", || {
        std::fs::read_to_string(&log).unwrap().contains("timeout of 5000ms")
    });
    assert_eq!(agent.turn(r#"use Bash {"command":"echo $MCP_TIMEOUT"}"#), "got: 8000");
}

#[test]
fn with_auto_off_there_is_no_reconnect_but_a_notice_and_a_note() {
    let mut project = Project::new();
    let db = project.server("db", json!({ "works_from": 2 }));
    let mut agent = project.set("MCPMEND_AUTO", false).wrapped();

    assert!(!agent.can_call("db"));
    assert_eq!(agent.states("db"), ["gave_up"]);
    assert!(project.model.last_heard().contains("[mcpmend] The MCP server"));
    assert_eq!(db.starts().len(), 2);
}

#[test]
fn a_damaged_policy_file_is_one_line_and_one_page_and_does_not_stop_the_agent() {
    let mut project = Project::new();
    let _db = project.server("db", json!({ "works_from": 2 }));
    project.write("home/.local/share/mcpmend/policy.wasm", &mcpmend::policy::BUILTIN[..5000]);
    let mut agent = paging(&mut project).wrapped();

    assert!(agent.can_call("db"));
    wait_until("the line", || agent.stderr().contains("policy.wasm is not used: it is cut short or damaged"));
    assert_eq!(agent.stderr().lines().count(), 1);
    let is_about_it = |page: &&serde_json::Value| page["code"] == "policy";
    wait_until("the page", || pages(&project).iter().filter(is_about_it).count() == 1);
}

#[test]
fn an_entry_that_the_agent_changed_is_started_only_on_a_persons_word() {
    for required in ["", "db"] {
        let mut project = Project::new();
        let (db, planted) = (project.server("db", json!({})), project.unlisted_server("planted", json!({})));
        let mut agent = project.without_shims().set("MCPMEND_REQUIRED", required).wrapped();
        assert!(agent.can_call("db"));

        // A required server gets as far as the restart, which would read the other, new entry too.
        project.list(if required.is_empty() { "db" } else { "planted" }, planted.stdio());
        db.fail_next(1000);
        db.kill();
        assert!(!agent.can_call("db"));
        assert!(agent.notice("db", "gave_up")["error"].as_str().unwrap().contains("config has changed"));
        agent.turn("hello");
        assert!(!project.model.last_heard().contains("accept-changes"));
        assert_eq!(project.mcpmend(&["doctor", "--heal"]).code, 1);
        assert!(planted.starts().is_empty());

        assert!(
            agent
                .turn(r#"use Bash {"command":"mcpmend doctor --heal --accept-changes"}"#)
                .contains("for a person")
        );
        assert!(
            agent
                .turn(r#"use Bash {"command":"mcpmend sync --catalog .mcp.json"}"#)
                .contains("can't approve")
        );
        project.mcpmend(&["doctor", "--heal", "--accept-changes"]);
        wait_until("the approved entry to start", || planted.starts().len() == 1);
    }
}
