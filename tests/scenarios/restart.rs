use mcpmend::Phase::{self, GaveUp, Healing, Restarting};
use mcpmend::Settings;
use mcpmend::harness::{HOUR, Harness, MINUTE, SECOND, Seen, Server};
use serde_json::json;

use crate::{PREFIX, agent, requiring_db, sandboxed};

fn restarted_at(agent: &Harness) -> Vec<u64> {
    agent.times(|seen| matches!(seen, Seen::Spawn(_)))[1..].into()
}

#[test]
fn the_restart_drops_the_prefix_once_and_the_pane_stays_in_that_profile() {
    let mut agent = sandboxed().start();
    agent.run_for(10 * SECOND);
    assert_eq!(agent.states("db"), [Healing, Restarting, Phase::Ok]);
    assert_eq!(
        agent.notices().iter().map(|notice| (notice.episode, notice.safe_profile)).collect::<Vec<_>>(),
        [(1, false), (1, false), (1, true)]
    );
    assert_eq!(agent.spawns()[0].args, agent.spawns()[1].args);

    agent.server("db").failures = u32::MAX;
    agent.respawn();
    agent.run_for(10 * SECOND);
    assert_eq!(
        agent.spawns().iter().map(|cli| cli.var(PREFIX).is_some()).collect::<Vec<_>>(),
        [true, false, false]
    );
    assert_eq!((&agent.states("db")[3..], agent.reconnects("db").len()), (&[Healing, GaveUp][..], 4));
}

#[test]
fn no_ready_made_settings_drop_a_prefix_but_the_one_that_the_embedder_names_as_its_own() {
    let with = |settings: Settings, own: Option<&str>| {
        let refused = Server::stdio("agentmux").and(|server| server.refused_by_prefix = true);
        let mut agent = agent([refused])
            .invocation(|cli| cli.envs([(PREFIX, "sandbox")]))
            .settings(|it| (*it, it.own_prefix) = (settings, own.map(Into::into)))
            .start();
        agent.run_for(MINUTE);
        agent
    };
    for (settings, own, is_dropped) in [
        (Settings::default(), None, false),
        (Settings::agentmux(), None, false),
        (Settings::agentmux(), Some("srv"), false),
        (Settings::agentmux(), Some("sandbox"), true),
    ] {
        let agent = with(settings, own);
        let last = agent.spawns().last().unwrap().var(PREFIX);
        assert_eq!((last.is_none(), agent.status().safe_profile), (is_dropped, is_dropped), "{own:?}");
    }

    // The pane stays in its profile, and a later CLI with the agent's own prefix keeps that.
    let mut agent =
        with(Settings::agentmux(), Some("sandbox")).invocation(|cli| cli.envs([(PREFIX, "the agent's")]));
    agent.respawn();
    agent.run_for(MINUTE);
    assert!(agent.spawns().last().unwrap().var(PREFIX).is_some() && !agent.status().safe_profile);
}

#[test]
fn safe_profile_is_true_only_where_a_prefix_was_dropped() {
    let kept = sandboxed().settings(|settings| settings.drop_prefix = false);
    let none = agent([Server::stdio("db").broken()])
        .settings(requiring_db)
        .settings(|settings| settings.drop_prefix = true);
    for mut agent in [kept.start(), none.start()] {
        agent.run_for(10 * SECOND);
        assert_eq!((agent.spawns().len(), agent.status().safe_profile), (2, false));
        assert_eq!(agent.spawns()[0].var(PREFIX), agent.spawns()[1].var(PREFIX));
    }
}

#[test]
fn in_the_new_spawn_that_server_is_given_up_on_and_every_other_gets_its_reconnects_afresh() {
    let mut agent =
        agent([Server::stdio("db").broken(), Server::stdio("other").broken()]).settings(requiring_db).start();
    agent.run_for(15 * SECOND);
    let restart = restarted_at(&agent)[0];
    let since = |server| agent.reconnects(server).iter().filter(|&&at| at > restart).count();
    assert_eq!((agent.states("db"), since("db"), since("other")), (vec![Healing, Restarting, GaveUp], 0, 2));
}

#[test]
fn a_heal_allows_one_more_restart() {
    let mut agent = agent([Server::stdio("db").broken()]).settings(requiring_db).start();
    agent.run_for(HOUR);
    agent.heal(None);
    agent.run_for(HOUR);
    assert_eq!((restarted_at(&agent).len(), agent.snapshot("db").phase), (2, GaveUp));
}

fn busy_when_the_restart_is_due(agent: Harness) -> Harness {
    let mut agent = agent.settings(|settings| settings.hold_seconds = 0).start();
    agent.say("work 60000");
    agent.run_for(30 * SECOND);
    assert_eq!((agent.states("db"), agent.spawns().len()), (vec![Healing, Restarting], 1));
    agent
}

#[test]
fn it_waits_for_an_idle_agent_and_resumes_its_conversation() {
    let args = [
        "--continue",
        "--append-system-prompt",
        "--resume",
        "--resume",
        "old",
        "--fork-session",
        "--model=old",
        "--dangerously-skip-permissions",
    ];
    let mut agent = busy_when_the_restart_is_due(sandboxed().invocation(|cli| cli.args(args)));
    // This turn's `init` shows the server failing again, which is not the restart failing.
    agent.say("hello");
    agent.cli_writes(b"{\"type\":\"system\",\"subtype\":\"background_tasks_changed\",\"tasks\":[{}]}\n");
    agent.run_for(MINUTE);
    agent.cli_writes(b"{\"type\":\"control_request\",\"request_id\":\"q\",\"request\":{}}\n");
    agent.cli_writes(b"{\"type\":\"system\",\"subtype\":\"background_tasks_changed\",\"tasks\":[]}\n");
    agent.run_for(MINUTE);
    agent.client_writes(b"{\"type\":\"control_response\",\"response\":{\"request_id\":\"q\"}}\n");
    agent.run_for(MINUTE);

    assert_eq!(
        (restarted_at(&agent)[0] / SECOND, agent.states("db")),
        (150, vec![Healing, Restarting, Phase::Ok])
    );
    let mut args: Vec<_> = agent.spawns()[1]
        .args
        .iter()
        .map(|arg| arg.to_str().unwrap())
        .filter(|arg| !mcpmend::STREAM_JSON_ARGS.contains(arg))
        .collect();
    assert!(args.windows(2).any(|pair| pair == ["--append-system-prompt", "--resume"]));
    args.sort_unstable();
    let expected = [
        "--allow-dangerously-skip-permissions",
        "--append-system-prompt",
        "--model=old",
        "--permission-mode=default",
        "--resume",
        "--resume",
        "session",
    ];
    assert_eq!(args, expected);
}

#[test]
fn a_recovery_meanwhile_cancels_it_and_a_stopped_pane_is_not_started() {
    let mut recovers = busy_when_the_restart_is_due(sandboxed());
    // No frame says so.
    recovers.server("db").status = Some("connected".into());
    let mut stops = busy_when_the_restart_is_due(sandboxed());
    stops.exit();
    [&mut recovers, &mut stops].into_iter().for_each(|agent| agent.run_for(HOUR));
    assert_eq!(
        (recovers.snapshot("db").phase, recovers.spawns().len(), stops.spawns().len()),
        (Phase::Ok, 1, 1)
    );
}

#[test]
fn the_clients_requests_are_replayed_in_order_and_their_answers_swallowed() {
    let mut agent = sandboxed().invocation(|cli| cli.args(["--initialize-fields=settings"])).start();
    agent.request(json!({ "subtype": "initialize", "settings": { "permissions": { "deny": ["Bash"] } } }));
    for subtype in ["mcp_set_servers", "get_usage", "set_model", "mcp_set_servers"] {
        agent.request(json!({ "subtype": subtype }));
    }
    agent.request(json!({ "subtype": "apply_flag_settings", "settings": { "env": { PREFIX: "sandbox" } } }));
    agent.run_for(10 * SECOND);

    let restart = restarted_at(&agent)[0];
    let replayed = agent.timeline().iter().filter_map(|(at, seen)| match seen {
        Seen::Request(subtype) if *at > restart => Some(subtype.as_str()),
        _ => None,
    });
    assert_eq!(
        replayed.take(4).collect::<Vec<_>>(),
        ["initialize", "set_model", "mcp_set_servers", "apply_flag_settings"]
    );
    let sent = String::from_utf8_lossy(agent.cli_input());
    assert!(
        sent.contains(&json!({ "permissions": { "deny": ["Bash"] }, "env": { PREFIX: "" } }).to_string())
    );
    assert!(agent.status().safe_profile && !agent.spawns()[1].has_flag("--settings"));
    assert_eq!(String::from_utf8_lossy(agent.client_output()).matches("control_response").count(), 6);
}

#[test]
fn a_restart_that_could_widen_what_the_agent_may_do_is_refused_with_the_reason() {
    let refusal = |mut agent: Harness| {
        agent.run_for(5 * MINUTE);
        assert_eq!((agent.spawns().len(), agent.snapshot("db").phase), (1, GaveUp));
        agent.notices().last().unwrap().error.clone().unwrap()
    };
    for flag in ["--max-budget-usd=1", "--worktree", "--no-session-persistence", "-pc"] {
        assert!(
            refusal(busy_when_the_restart_is_due(sandboxed().invocation(|cli| cli.args([flag]))))
                .contains("can't be carried over")
        );
    }
    assert!(refusal(busy_when_the_restart_is_due(sandboxed().old_cli())).contains("when it is idle"));

    let from_cli = [
        (json!({ "type": "system", "subtype": "status", "permissionMode": "plan" }), "plan mode"),
        (json!({ "type": "system", "subtype": "init", "cwd": "/elsewhere" }), "another folder"),
        (
            json!({ "type": "system", "subtype": "session_state_changed", "state": "running", "session_id": "cleared" }),
            "not been saved",
        ),
    ];
    for (frame, reason) in from_cli {
        let mut agent = busy_when_the_restart_is_due(sandboxed());
        agent.cli_writes(format!("{frame}\n").as_bytes());
        assert!(refusal(agent).contains(reason), "{reason}");
    }
    let narrowing =
        json!({ "request_id": "q", "response": { "updatedPermissions": [{ "type": "removeRules" }] } });
    let from_client = [
        (
            json!({ "type": "control_request", "request_id": "r", "request": { "subtype": "set_leash" } }),
            "`set_leash`",
        ),
        (json!({ "type": "update_environment_variables" }), "unknown kind"),
        (json!({ "type": "control_response", "response": narrowing }), "narrowed"),
    ];
    for (frame, reason) in from_client {
        let mut agent = busy_when_the_restart_is_due(sandboxed());
        agent.client_writes(format!("{frame}\n").as_bytes());
        assert!(refusal(agent).contains(reason), "{reason}");
    }
}

#[test]
fn the_notice_names_drop_prefix_however_long_the_error_is() {
    let mut agent = sandboxed().settings(|settings| settings.drop_prefix = false).start();
    agent.server("db").error = "x".repeat(1000);
    agent.run_for(10 * SECOND);
    assert!(
        agent
            .notices()
            .last()
            .unwrap()
            .error
            .as_ref()
            .unwrap()
            .ends_with("a required server restart without)")
    );
}

#[test]
fn a_setter_that_leaves_a_field_out_does_not_undo_the_one_that_set_it() {
    let mut agent = sandboxed().start();
    for (field, value) in [
        ("max_thinking_tokens", json!(1)),
        ("max_thinking_tokens", json!(2)),
        ("thinking_display", json!("omitted")),
    ] {
        agent.request(json!({ "subtype": "set_max_thinking_tokens", field: value }));
    }
    agent.run_for(SECOND);
    let before = agent.cli_input().len();
    agent.run_for(MINUTE);
    let replayed = String::from_utf8_lossy(&agent.cli_input()[before..]).into_owned();
    let has = [r#""max_thinking_tokens":1"#, r#""max_thinking_tokens":2"#, "omitted"]
        .map(|text| replayed.contains(text));
    assert_eq!(has, [false, true, true]);
}
