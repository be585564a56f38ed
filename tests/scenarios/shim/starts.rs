//! No start that nobody has asked for.

use mcpmend::Phase::{GaveUp, Healing, Ok};
use mcpmend::harness::{HOUR, MINUTE, SECOND};
use mcpmend::internal::shim::{AgentConfig, Exit};
use serde_json::json;

use super::{ERAS, Era, Stage, text_of};

#[test]
fn a_server_that_exits_while_idle_waits_to_be_needed_and_is_no_outage() {
    for (code, is_recorded) in [(0, false), (1, true)] {
        let mut stage = Stage::running(Era::Old);
        for starts in 1..5 {
            stage.exit_in(0, Exit { code: Some(code), ..Exit::default() });
            stage.run_for(HOUR);
            let status = stage.shim.view().status(stage.time());
            assert!(status.servers[0].status == "exited" && !status.servers[0].is_down());
            assert_eq!((stage.starts.len(), !status.lost.is_empty()), (starts, is_recorded));
            assert!(stage.can_call_once_told());
        }
        assert!(stage.states.is_empty());
    }
}

#[test]
fn one_that_is_required_or_relied_on_is_started_at_once_until_it_relapses() {
    type Reason = fn(&mut Stage);
    let reasons: [(Era, Reason, usize); 4] = [
        (Era::Old, |it| it.set(|settings| settings.required = vec!["db".into()]), 2),
        (Era::Old, |it| drop(it.ask("resources/subscribe", json!({ "uri": "a" }))), 2),
        (
            Era::New,
            |it| {
                _ = it.send(
                    "subscriptions/listen",
                    json!({ "notifications": { "resourceSubscriptions": ["a"] } }),
                )
            },
            2,
        ),
        (
            Era::New,
            |it| {
                _ = it.send("subscriptions/listen", json!({ "notifications": { "toolsListChanged": true } }))
            },
            1,
        ),
    ];
    let channel = |it: &mut super::Habits| {
        it.greeting["capabilities"]["experimental"] = json!({ "claude/channel": {} })
    };
    let stages = reasons.into_iter().map(|(era, reason, starts)| {
        let mut stage = Stage::running(era);
        reason(&mut stage);
        (stage, starts)
    });
    for (mut stage, starts) in stages.chain([(Stage::new(Era::Old, channel).connected(), 2)]) {
        for _ in 0..3 {
            stage.kill();
            stage.run_for(10 * SECOND);
        }
        stage.run_for(HOUR);
        assert_eq!(stage.starts.len(), starts);
    }
}

#[test]
fn a_call_buys_five_starts_and_each_later_call_one() {
    let mut stage = Stage::running(Era::Old);
    stage.break_for(u64::MAX);
    let began = stage.now;
    assert!(!stage.can_call());
    assert_eq!(Vec::from_iter(stage.starts[1..].iter().map(|at| at - began)), [0, 300, 2000, 11_000, 22_000]);
    for starts in 7..10 {
        stage.run_for(HOUR);
        assert!(!stage.can_call() && stage.starts.len() == starts);
    }
    assert_eq!(stage.states, [Healing, GaveUp]);
}

#[test]
fn a_list_that_kills_each_process_buys_no_more() {
    let mut stage = Stage::running(Era::Old);
    stage.habits.dies_of = Some("prompts/list");
    assert!(stage.ask("prompts/list", json!({}))["error"].is_object());
    stage.run_for(HOUR);
    assert_eq!(stage.starts.len(), 6);
}

#[test]
fn where_stderr_suggests_a_login_a_call_buys_one_start_and_always_that() {
    for stderr in [
        "FATAL: password authentication failed for user \"app\"",
        "Access denied for user 'app'",
        "Please authorize this client by visiting:",
        "update check: HTTP 403 (ignored)",
    ] {
        let mut stage =
            Stage::again(Era::Old, |it| (it.works_at, it.stderr) = (MINUTE, stderr.into())).connected();
        assert_eq!(stage.starts.len(), 2, "{stderr}");
        for starts in 3..6 {
            assert!(!stage.can_call() && stage.starts.len() == starts, "{stderr}");
        }
        stage.run_for(HOUR);
        assert!(stage.starts.len() == 5 && stage.can_call(), "{stderr}");
    }
}

#[test]
fn so_it_is_for_a_server_that_logs_in_only_when_it_is_asked_for_its_tools() {
    const REFUSED: &str = "FATAL: password authentication failed";
    let mut stage = Stage::running(Era::Old);
    (stage.habits.dies_of, stage.habits.stderr) = (Some("tools/list"), REFUSED.into());
    stage.kill();
    for starts in 2..5 {
        assert!(stage.call(json!({})).1 < SECOND && stage.starts.len() == starts);
    }

    let mut stage = Stage::new(Era::Old, |it| (it.dies_of, it.stderr) = (Some("tools/list"), REFUSED.into()));
    stage.greet();
    assert!(stage.ask("tools/list", json!({}))["error"].is_object());
    assert_eq!(stage.starts.len(), 2);
}

#[test]
fn with_auto_off_the_model_is_not_promised_a_start() {
    let mut stage = Stage::running(Era::Old);
    stage.set(|settings| settings.auto = false);
    let (told, _) = stage.call(json!({ "dies": true }));
    assert!(told.contains("must be started anew by the user"), "{told}");
}

#[test]
fn a_failed_start_of_a_server_of_the_new_era_does_not_make_it_look_old() {
    for reads_first in [false, true] {
        let mut stage = Stage::new(Era::New, |it| (it.works_at, it.reads_first) = (1, reads_first));
        assert!(stage.greet()["result"].is_object() && stage.starts.len() == 2);
    }
}

#[test]
fn both_of_a_clients_handshakes_share_one_set_of_retries() {
    for reads_first in [false, true] {
        let mut stage = Stage::new(Era::New, |it| (it.works_at, it.reads_first) = (u64::MAX, reads_first));
        assert!(stage.greet()["error"].is_object());
        stage.era = Era::Old;
        assert!(text_of(&stage.greet()).contains("is down") && stage.now < SECOND);
        assert_eq!(stage.starts.len(), 5);
    }
}

#[test]
fn an_error_for_the_handshake_is_a_failed_start_and_in_the_end_reaches_the_client_as_it_is() {
    let mut stage = Stage::new(Era::Old, |server| server.refuses = Some("initialize"));
    assert_eq!(stage.greet()["error"], json!({ "code": -32602, "message": "not now", "data": { "why": 1 } }));
    assert_eq!((stage.starts.len(), &stage.states[..]), (5, &[Healing, GaveUp][..]));

    let mut stage = Stage::new(Era::Old, |server| server.refuses = Some("initialize"));
    let id = stage.send("initialize", json!({ "protocolVersion": "2025-11-25" }));
    stage.habits.refuses = None;
    assert!(stage.answer(id)["result"].is_object());
    stage.write(json!({ "method": "notifications/initialized" }));
    assert_eq!(stage.states, [Healing, Ok]);
}

#[test]
fn a_required_server_gets_twenty_five_seconds_at_the_start() {
    for era in ERAS {
        let mut stage = Stage::new(era, |server| server.works_at = 20 * SECOND);
        stage.set(|settings| settings.required = vec!["db".into()]);
        assert!(stage.greet()["result"].is_object() && stage.now < 25 * SECOND);
    }
}

#[test]
fn a_server_that_the_agent_requires_is_never_answered_for_from_memory() {
    let config = AgentConfig { is_required: true, ..AgentConfig::default() };
    for (client, is_answered) in [("codex-mcp-client", false), ("claude-code", true)] {
        let mut stage = Stage::again(Era::Old, |it| {
            (it.works_at, it.client, it.configs.codex) = (u64::MAX, client, config)
        });
        assert_eq!(stage.greet()["result"].is_object(), is_answered);
    }
}

#[test]
fn a_handshake_that_has_outlasted_its_wait_buys_no_start_that_it_would_not_see() {
    let mut stage = Stage::new(Era::Old, |it| it.start_takes = 60 * SECOND);
    let id = stage.send("initialize", json!({ "protocolVersion": "2025-11-25" }));
    stage.run_for(26 * SECOND);
    stage.kill();
    assert!(stage.answer(id)["error"].is_object());
    assert_eq!((stage.starts.len(), stage.states.last()), (1, Some(&GaveUp)));
}

#[test]
fn a_call_that_has_run_into_the_clients_limit_leaves_each_later_one_a_single_start() {
    let mut stage = Stage::new(Era::Old, |it| {
        it.client = "codex-mcp-client";
        it.configs.codex = AgentConfig { call_limit: Some(6 * SECOND), ..AgentConfig::default() };
    })
    .connected();
    // Each start outlasts the call, and only then fails.
    stage.break_for(SECOND);
    stage.habits.start_takes = HOUR;
    stage.call(json!({}));
    stage.break_for(HOUR);
    let before = stage.starts.len();
    stage.call(json!({}));
    assert_eq!(stage.starts.len() - before, 1);
}

#[test]
fn a_process_that_is_started_as_discover_is_answered_from_memory_still_comes_up() {
    let mut stage = Stage::again(Era::New, |it| it.start_takes = MINUTE);
    let id = stage.send("server/discover", json!({}));
    stage.run_for(2100);
    stage.habits.start_takes = 100;
    stage.crash_in(0, true);
    assert!(stage.answer(id)["result"].is_object() && stage.can_call());
    assert_eq!(stage.states, [Healing, Ok]);
}
