//! Shims under a pane: the wrapper's, `run`'s and an embedder's.

use std::os::unix::net::UnixStream;

use mcpmend::{Invocation, Options, PaneOptions, Supervisor};
use serde_json::{Value, json};

use crate::monitoring::{brief, episodes, pages, paging};
use crate::rig::{Agent, MCPMEND, PREFIX, PREFIX_PROGRAM, Project, Server, Signal, signal, wait_until};

on_both_versions!(
    an_outage_behind_a_shim_has_one_row_one_run_of_notices_and_one_episode,
    bash_calls_and_hooks_get_no_prefix_before_or_after_a_reconnect,
    an_outage_that_passes_from_a_shim_to_the_ladder_and_back_is_one_episode,
);

const SHOW_PREFIX: &str = r#"use Bash {"command":"echo \"[$CLAUDE_CODE_SHELL_PREFIX]\""}"#;

fn has_shim(project: &Project) -> bool {
    project.pane()["servers"][0]["shim"] == true
}

fn an_outage_behind_a_shim_has_one_row_one_run_of_notices_and_one_episode(version: &str) {
    let mut project = Project::on(version);
    let db = project.server("db", json!({}));
    let mut agent = paging(&mut project).wrapped();
    assert!(agent.can_call("db") && has_shim(&project));
    db.fail_next(2);
    assert!(agent.turn(r#"use mcp__db__echo {"die":1}"#).contains("may have run"));
    assert!(agent.can_call_once_told("db"));

    agent.notice("db", "ok");
    assert_eq!(project.mcpmend(&["status", "--json"]).json()["panes"].as_array().unwrap().len(), 1);
    agent.close_stdin();
    assert!(agent.exit().success());
    assert_eq!(agent.states("db"), ["healing", "ok"]);
    let pane = agent.pid();
    assert_eq!(brief(&episodes(&project), &["server", "outcome", "pane"]), [format!("db ok {pane}")]);
    assert_eq!(
        brief(&pages(&project), &["state", "pane"]),
        [format!("healing {pane}"), format!("ok {pane}")]
    );
    wait_until("every process to end", || project.processes().is_empty());
}

fn an_outage_that_passes_from_a_shim_to_the_ladder_and_back_is_one_episode(version: &str) {
    let mut project = Project::on(version);
    let db = project.server("db", json!({ "works_from": Server::NEVER }));
    let mut agent = project.wrapped();
    agent.notice("db", "gave_up");
    db.set(json!({}));
    assert_eq!(project.mcpmend(&["doctor", "--heal"]).code, 0);

    assert!(agent.can_call("db") && has_shim(&project));
    assert_eq!(agent.states("db"), ["healing", "gave_up", "healing", "ok"]);
    assert!(agent.notices().iter().all(|notice| notice["episode"] == 1), "{:?}", agent.notices());
}

fn bash_calls_and_hooks_get_no_prefix_before_or_after_a_reconnect(version: &str) {
    let mut project = Project::on(version);
    let db = project.server("db", json!({}));
    let hook = json!({ "type": "command", "command": "echo \"[$CLAUDE_CODE_SHELL_PREFIX]\" >> hooked" });
    let settings = json!({ "hooks": { "PreToolUse": [{ "matcher": "Bash", "hooks": [hook] }] } });
    project.write("project/.claude/settings.json", settings.to_string());
    // Under any prefix, this many quotes are too long a command for Linux.
    let quotes = json!({ "command": format!(": {}; echo ran", "''".repeat(5000)) });
    let mut agent = project.wrapped();
    for starts in 1..=2 {
        assert!(agent.can_call_once_told("db") && has_shim(&project) && db.starts().len() == starts);
        assert_eq!(agent.turn(&format!("use Bash {quotes}")), "got: ran");
        assert_eq!(
            agent.request(json!({ "subtype": "mcp_reconnect", "serverName": "db" }))["subtype"],
            "success"
        );
    }
    assert_eq!(project.read("project/hooked"), "[]\n[]\n");
}

#[test]
fn a_prefix_of_the_users_is_never_replaced_wherever_and_whenever_it_is_set() {
    for place in ["environment", "settings", "request"] {
        let mut project = Project::new();
        let _db = project.server("db", json!({}));
        let prefix = project.script("prefix", "exec sh -c \"$*\"");
        let settings = json!({ "env": { PREFIX: prefix } });
        match place {
            "environment" => drop(project.set(PREFIX, &prefix)),
            "settings" => drop(project.write("project/.claude/settings.json", settings.to_string())),
            _ => {}
        }
        let mut agent = project.wrapped();
        if place == "request" {
            agent.request(json!({ "subtype": "apply_flag_settings", "settings": settings }));
        }
        for _ in 0..2 {
            assert_eq!(agent.turn(SHOW_PREFIX), format!("got: [{prefix}]"), "{place}");
            agent.request(json!({ "subtype": "mcp_reconnect", "serverName": "db" }));
        }
        assert!(agent.can_call("db") && !has_shim(&project), "{place}");
    }
}

#[test]
fn a_server_that_the_client_adds_gets_a_shim() {
    let mut project = Project::new();
    let late = project.unlisted_server("late", json!({}));
    let mut agent = project.wrapped();
    agent.turn("hello");
    agent.request(json!({ "subtype": "mcp_set_servers", "servers": { "late": late.stdio() } }));
    assert!(agent.can_call("late") && has_shim(&project));
    assert_eq!(agent.turn(SHOW_PREFIX), "got: []");
}

#[test]
fn twelve_servers_that_die_together_each_tell_of_their_lost_state_in_the_same_turn() {
    let mut project = Project::new();
    let names: Vec<_> = (0..12).map(|number| format!("s{number}")).collect();
    let servers: Vec<_> = names.iter().map(|name| project.server(name, json!({}))).collect();
    let mut agent =
        project.set("MCPMEND_REQUIRED", names.join(",")).set("MCPMEND_HOLD_SECONDS", 90).wrapped();
    assert!(names.iter().all(|name| agent.can_call(name)));
    servers.iter().for_each(|server| server.fail_next(2));
    servers.iter().for_each(|server| server.kill());

    for name in &names {
        assert!(agent.turn(&format!("use mcp__{name}__echo")).contains("earlier calls is gone"));
    }
    assert!(names.iter().all(|name| agent.can_call_once_told(name)));
}

#[test]
fn with_auto_off_a_server_that_dies_stays_down_until_a_person_asks() {
    let mut project = Project::new();
    let db = project.server("db", json!({}));
    let mut agent = project.set("MCPMEND_AUTO", false).set("MCPMEND_PROBE_SECONDS", 1).wrapped();
    assert!(agent.can_call("db"));
    db.kill();

    assert!(!agent.can_call("db") && !agent.can_call("db"));
    agent.notice("db", "gave_up");
    assert_eq!(db.starts().len(), 1);
    assert!(project.mcpmend(&["doctor"]).stdout.contains("db: nothing, until somebody asks"));
    assert_eq!(project.mcpmend(&["doctor", "--heal"]).code, 0);
    assert!(agent.can_call_once_told("db"));
}

#[test]
fn turn_1_does_not_wait_out_the_start_of_a_server_that_nobody_requires() {
    let mut project = Project::new();
    let (_slow, _well) =
        (project.server("slow", json!({ "start_seconds": 600 })), project.server("well", json!({})));
    let mut agent = project.set("MCP_TIMEOUT", 600_000).set("MCPMEND_HOLD_SECONDS", 600).wrapped();
    assert!(agent.can_call("well"));
}

#[test]
fn a_stopped_server_is_woken_also_when_a_launcher_runs_the_cli_in_a_pipeline() {
    let mut project = Project::new();
    let db = project.server("db", json!({}));
    let launcher =
        project.script("launcher", &format!("cat | \"{}\" \"$@\" | cat", project.env["MCPMEND_CLAUDE"]));
    let mut agent = project.set("MCPMEND_CLAUDE", launcher).wrapped();
    assert!(agent.can_call("db") && has_shim(&project));
    db.freeze();
    assert!(agent.can_call("db") && db.starts().len() == 1);
}

#[test]
fn a_server_that_only_sigkill_ends_is_ended_by_the_clients_reconnect_as_with_no_shim() {
    let mut project = Project::new();
    let db = project.server("db", json!({ "stubborn": true }));
    let mut agent = project.wrapped();
    assert!(agent.can_call("db"));
    agent.request(json!({ "subtype": "mcp_reconnect", "serverName": "db" }));
    assert!(agent.can_call_once_told("db") && db.running() == db.starts()[db.starts().len() - 1..]);
    assert!(!agent.states("db").contains(&"gave_up".into()));
}

#[test]
fn a_server_whose_shim_is_killed_is_shown_to_have_none_and_the_model_hears_of_the_lost_state() {
    let mut project = Project::new();
    let _db = project.server("db", json!({}));
    let mut agent = project.wrapped();
    assert!(agent.can_call("db") && agent.turn(SHOW_PREFIX) == "got: []");
    let (shim, _) = project.processes().into_iter().find(|(_, line)| line.contains(" shim ")).unwrap();
    signal(shim, Signal::KILL);

    wait_until("the loss to show", || project.pane()["unshimmed"] == json!(["db"]));
    wait_until("the note", || agent.can_call("db") && project.model.last_heard().contains("calls is gone"));
    assert!(project.mcpmend(&["doctor"]).stdout.contains("db has no shim"));
}

#[test]
fn a_call_that_a_hook_has_blocked_leaves_no_state_to_lose() {
    let mut project = Project::new();
    let _db = project.server("db", json!({}));
    let hook = json!({ "type": "command", "command": "[ -e once ] || { touch once; exit 2; }" });
    let settings = json!({ "hooks": { "PreToolUse": [{ "hooks": [hook] }] } });
    project.write("project/.claude/settings.json", settings.to_string());
    let mut agent = project.wrapped();
    assert!(!agent.can_call("db"));
    agent.request(json!({ "subtype": "mcp_reconnect", "serverName": "db" }));
    assert!(agent.can_call("db"));
}

#[test]
fn a_reconnect_works_after_the_launcher_has_been_removed() {
    let mut project = Project::new();
    let _db = project.server("db", json!({}));
    let mut agent = project.wrapped();
    agent.turn("hello");
    std::fs::remove_dir_all(project.path("home/.local/share")).unwrap();
    agent.request(json!({ "subtype": "mcp_reconnect", "serverName": "db" }));
    assert!(agent.can_call("db") && !has_shim(&project));
}

#[test]
fn two_servers_with_one_config_are_left_to_the_ladder_which_can_tell_them_apart() {
    let mut project = Project::new();
    let db = project.server("db", json!({}));
    project.list("twin", db.stdio());
    let mut agent = project.wrapped();
    assert!(agent.can_call("db"));
    let panes = project.mcpmend(&["status", "--json"]).json()["panes"].take();
    assert_eq!((panes.as_array().unwrap().len(), &panes[0]["unshimmed"]), (1, &json!(["db", "twin"])));
}

#[test]
fn a_start_that_is_slow_to_fail_is_tried_as_often_in_the_first_handshake_as_with_no_shim() {
    for seconds in [1, 3] {
        let mut project = Project::new();
        let db = project.unlisted_server("db", json!({ "works_from": Server::NEVER }));
        project.list("db", db.behind_shell(&format!("sleep {seconds}; exec \"$@\"")));
        project.write("home/.config/mcpmend/config.toml", "[policy-settings]\nreconnects = 0\nretries = 0");
        project.wrapped().notice("db", "gave_up");
        assert_eq!(db.starts().len(), 2, "{seconds}");
    }
}

#[test]
fn run_gives_shims_too() {
    let mut project = Project::new();
    let _db = project.server("db", json!({}));
    let ran = project.mcpmend(&["run", r#"use mcp__db__echo {"die":1}"#, "--", "--allowedTools=mcp__db"]);
    assert!(ran.stdout.contains("may have run"), "{ran:?}");
}

/// Says whether the pane has a shim in front of `db`, and returns its notices' states after a death in a call.
fn embed(project: &Project, options: Options, pane: PaneOptions, cli: Invocation) -> (bool, Vec<String>) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _inside = runtime.enter();
    let supervisor = Supervisor::new(options);
    let mut pane = supervisor.open(pane).unwrap();
    let (ours, theirs) = UnixStream::pair().unwrap();
    theirs.set_nonblocking(true).unwrap();
    let (input, output) = tokio::net::UnixStream::from_std(theirs).unwrap().into_split();
    runtime.spawn(async move { pane.run(cli, input, output).await });

    let mut agent = Agent::connected(ours);
    assert!(agent.can_call("db"));
    let has_shim = supervisor.snapshot("a").unwrap().servers[0].has_shim;
    agent.turn(r#"use mcp__db__echo {"die":1}"#);
    assert!(agent.can_call_once_told("db"));
    agent.notice("db", "ok");
    assert_eq!(project.pane(), Value::Null, "nothing has a row of its own");
    (has_shim, agent.states("db"))
}

#[test]
fn an_embedder_gets_shims_from_the_prefix_or_from_the_entries() {
    let mut project = Project::new();
    let _db = project.server("db", json!({}));
    let mut options = Options::standalone();
    options.shim_prefix = Some(PREFIX_PROGRAM.into());
    let healed = |has_shim| (has_shim, vec!["healing".to_owned(), "ok".to_owned()]);
    assert_eq!(embed(&project, options.clone(), PaneOptions::new("a"), project.cli()), healed(true));
    assert_eq!(embed(&project, options, PaneOptions::new("a").without_shims(), project.cli()), healed(false));

    let entries = mcpmend::launch::with_shims(&project.read("project/.mcp.json"), MCPMEND).unwrap();
    project.write("project/.mcp.json", entries);
    project.set(PREFIX, project.script("prefix", "exec sh -c \"$*\""));
    assert_eq!(embed(&project, Options::standalone(), PaneOptions::new("a"), project.cli()), healed(true));
}
