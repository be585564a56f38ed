//! `check`, `run`, `status`, `doctor` and `sync`, on the real CLI.

use serde_json::json;

use crate::rig::{MCPMEND, Project, Server, WRAPPER, run, wait_until};

on_both_versions!(run_uses_a_flaky_servers_tool, sync_makes_a_new_server_callable_in_the_same_cli);

#[test]
fn check_heals_and_reports_with_no_key_and_no_model_call() {
    let mut project = Project::new();
    let servers = [project.server("well", json!({})), project.server("flaky", json!({ "works_from": 2 }))];
    project.env.remove("ANTHROPIC_API_KEY");

    let ran = project.mcpmend(&["check", "--json"]);
    assert_eq!((ran.code, &*ran.stderr, ran.problems()), (0, "", vec![]));
    let flaky = &ran.json()["servers"][1];
    let promised = json!({
        "name": "flaky", "status": "connected", "source": "project", "tools": 1, "phase": "ok", "reconnects": 1,
        "last_error": "Connection closed",
    });
    promised.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&flaky[key], value));
    assert_eq!((&ran.json()["safe_profile"], project.model.request_count()), (&json!(false), 0));
    wait_until("the servers to be gone", || servers.iter().all(|server| server.running().is_empty()));
}

fn run_uses_a_flaky_servers_tool(version: &str) {
    let mut project = Project::on(version);
    let _db = project.server("db", json!({ "works_from": 1 + usize::from(version == crate::rig::NEW) }));
    let ran = project.mcpmend(&["run", "use mcp__db__echo", "--", "--allowedTools", "mcp__db"]);
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (0, "got: echoed\n", ""));
}

#[test]
fn run_prints_and_exits_as_claude_p_does() {
    let project = Project::new();
    for prompt in ["hello", "refuse"] {
        let bare = run(&project.invocation(&project.env["MCPMEND_CLAUDE"]).args(["-p", prompt]), b"");
        let ours = run(&project.invocation(MCPMEND).args(["run"]), prompt.as_bytes());
        assert_eq!((ours.code, ours.stdout), (bare.code, bare.stdout));
        assert_eq!(bare.code, i32::from(prompt == "refuse"));
    }
    assert_eq!(project.mcpmend(&["run", "--json", "hello"]).json()["result"], "noted");

    for command in [
        project.invocation(&project.env["MCPMEND_CLAUDE"]).args(["-p"]),
        project.invocation(MCPMEND).args(["run"]),
    ] {
        let before = project.model.request_count();
        run(&command.args(["review this"]), b"a piped diff");
        assert!(
            project.model.request_count() > before
                && project.model.last_heard().contains("review this\\na piped diff")
        );
    }
}

#[test]
fn a_run_that_ends_before_the_ladder_does_still_names_the_server() {
    let mut project = Project::new();
    let _db = project.server("db", json!({ "works_from": Server::NEVER }));
    let ran = project.mcpmend(&["run", "hello"]);
    assert!(
        ran.code == 0 && ran.stderr.contains("MCP server \"db\"") && ran.stderr.lines().count() == 1,
        "{ran:?}"
    );
}

#[test]
fn strict_exits_3_before_the_model_gets_a_request() {
    let mut project = Project::new();
    let _db = project.server("db", json!({ "works_from": Server::NEVER }));
    project.set("MCPMEND_STRICT", true).set("MCPMEND_HOLD_SECONDS", 0);
    for required in ["db", "absent"] {
        let ran = project.set("MCPMEND_REQUIRED", required).mcpmend(&["run", "hello"]);
        assert!(
            ran.code == 3 && ran.stdout.is_empty() && ran.stderr.contains(&format!("connected: {required}")),
            "{ran:?}"
        );
    }
    let mut agent = project.wrapped();
    agent.say("hello");
    assert_eq!((agent.exit().code(), project.model.request_count()), (Some(3), 0));
}

#[test]
fn a_prompt_as_an_argument_says_only_that_strict_does_not_apply() {
    let mut project = Project::new();
    let ran = run(&project.invocation(WRAPPER).args(["-p", "hello"]), b"");
    assert!(ran.stdout == "noted\n" && ran.stderr.is_empty(), "{ran:?}");
    let ran = run(&project.set("MCPMEND_STRICT", true).invocation(WRAPPER).args(["-p", "hello"]), b"");
    assert!(ran.stdout == "noted\n" && ran.stderr.contains("`mcpmend run"), "{ran:?}");
    let ran = run(&project.invocation(WRAPPER).args(["--version"]), b"");
    assert!(ran.stdout.starts_with(crate::rig::NEW) && ran.stderr.is_empty(), "{ran:?}");
}

#[test]
fn doctor_heal_revives_a_server_that_was_fixed_and_otherwise_says_why_not() {
    let mut project = Project::new();
    let db = project.server("db", json!({ "works_from": Server::NEVER }));
    let heal = |project: &Project| project.mcpmend(&["doctor", "--heal", "--json"]);

    // Such a CLI answers nothing until it is initialized.
    let mut agent = project.wrapped_with(&["--await-initialize"]);
    wait_until("the pane", || project.pane()["pid"].is_number());
    assert_eq!(heal(&project).json()["heal"], "no_status_yet");
    agent.request(json!({ "subtype": "initialize" }));
    agent.notice("db", "healing");
    assert_eq!(heal(&project).json()["heal"], "already_healing");
    agent.notice("db", "gave_up");
    assert_eq!(project.mcpmend(&["status"]).code, 1);
    let doctor = project.mcpmend(&["doctor", &agent.pid().to_string()]).stdout;
    for shown in
        ["2.1.358", "default 0.", "ago, reconnect of db: Connection closed", "db: another reconnect in"]
    {
        assert!(doctor.contains(shown), "{shown} in {doctor}");
    }
    project.mcpmend(&["doctor", "--server", "dbb"]).assert_fails_saying("did you mean `db`?");

    db.set(json!({}));
    let healed = heal(&project);
    assert_eq!((healed.code, &healed.json()["heal"]), (0, &json!("started")));
    assert!(agent.can_call("db"));
    assert_eq!(heal(&project).json()["heal"], "connected");
    let status = project.mcpmend(&["status", "--json"]);
    assert_eq!(
        (status.code, &status.json()["counters"]),
        (0, &json!({ "episodes": 1, "repairs": 1, "give_ups": 1 }))
    );
}

#[test]
fn inside_an_agent_the_doctor_finds_its_own_pane() {
    let mut project = Project::new();
    let db = project.server("db", json!({ "works_from": Server::NEVER }));
    let [mut first, mut second] = [(); 2].map(|()| project.set("MCPMEND_AUTO", false).wrapped());
    assert!(!first.can_call("db") && !second.can_call("db"));
    project.mcpmend(&["doctor", "--heal"]).assert_fails_saying("2 agents could be meant");
    db.set(json!({}));

    let said = second.turn(r#"use Bash {"command":"mcpmend doctor --heal"}"#);
    assert!(said.matches("Claude Code in").count() == 1 && said.contains("and worked"), "{said}");
    assert!(second.can_call("db") && !first.can_call("db"));
}

fn catalog_with_late_server(project: &mut Project) -> (Server, String) {
    let late = project.unlisted_server("late", json!({}));
    let catalog = json!({ "servers": [{ "name": "late", "config": late.stdio(), "all_agents": true }] });
    (late, project.write("catalog.json", catalog.to_string()))
}

fn sync_makes_a_new_server_callable_in_the_same_cli(version: &str) {
    let mut project = Project::on(version);
    let db = project.server("db", json!({}));
    let (_late, catalog) = catalog_with_late_server(&mut project);
    let mut agent = project.wrapped();
    assert!(!agent.can_call("late"));
    let cli = project.pane()["pid"].take();

    let ran = project.mcpmend(&["sync", "--catalog", &catalog]);
    assert!(ran.code == 0 && ran.stdout.contains("nothing is missing"), "{ran:?}");
    assert!(agent.can_call("late"));
    assert_eq!((project.pane()["pid"].take(), db.starts().len()), (cli, 1));
}

#[test]
fn a_synced_server_that_the_cli_was_told_to_keep_out_is_reported_as_missing() {
    for flag in [
        "--strict-mcp-config",
        "--bare",
        "--safe-mode",
        "--setting-sources=user",
        r#"--settings={"disabledMcpjsonServers":["late"]}"#,
    ] {
        let mut project = Project::new();
        let (late, catalog) = catalog_with_late_server(&mut project);
        let mut agent = project.wrapped_with(&[flag]);
        agent.turn("hello");

        let ran = project.mcpmend(&["sync", "--catalog", &catalog, "--json"]);
        assert_eq!((ran.code, &ran.json()["panes"][0]["missing"]), (1, &json!(["late"])));
        assert_eq!((&project.pane()["missing"], late.starts().len()), (&json!(["late"]), 0));
        assert_eq!(project.mcpmend(&["doctor", "--json"]).problems(), ["needs_restart:late"]);
    }
}

#[test]
fn a_synced_server_that_needs_longer_than_a_quick_reconnect_gets_it() {
    let mut project = Project::new();
    let (late, catalog) = catalog_with_late_server(&mut project);
    late.set(json!({ "start_seconds": 6 }));
    let mut agent = project.wrapped();
    agent.turn("hello");

    assert_eq!(project.mcpmend(&["sync", "--catalog", &catalog]).code, 0);
    assert!(agent.can_call("late") && agent.notices().is_empty());
}
