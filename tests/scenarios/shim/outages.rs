//! Servers that fail to start or die.

use mcpmend::Phase::{GaveUp, Healing, Ok};
use mcpmend::harness::{HOUR, MINUTE, SECOND};
use mcpmend::internal::shim::Input;
use serde_json::json;

use super::{ERAS, Era, Stage, text_of};

#[test]
fn a_first_start_that_fails_costs_a_moment() {
    let mut stage = Stage::new(Era::Old, |server| server.works_at = 1);
    assert!(stage.greet()["result"].is_object() && stage.now < SECOND);
    assert_eq!(stage.call(json!({})).0, "echoed");
    assert_eq!(stage.states, [Healing, Ok]);
}

#[test]
fn a_call_that_the_server_dies_in_may_have_run_and_is_never_sent_again() {
    for era in ERAS {
        let mut stage = Stage::running(era);
        let ids = [json!({ "ms": MINUTE }), json!({ "dies": true })].map(|it| stage.send_call(it));
        for answer in ids.map(|id| stage.answer(id)) {
            let text = text_of(&answer);
            assert!(text.contains("may have run") && text.contains("exit code 1"), "{text}");
            assert_eq!(answer["result"]["isError"], true);
        }
        stage.run_for(2 * SECOND);
        assert!(stage.can_call());
        assert_eq!(stage.states, [Healing, Ok]);
        stage.run_for(HOUR);
        assert_eq!((stage.count("tools/call"), stage.answers(ids[0]).len()), (3, 1));
    }
}

#[test]
fn a_list_that_the_server_dies_in_is_asked_of_the_next_process() {
    let mut stage = Stage::running(Era::Old);
    let id = stage.send("prompts/list", json!({}));
    stage.kill();
    assert!(stage.answer(id)["result"].is_object() && stage.methods(2).contains(&"prompts/list".into()));
}

#[test]
fn a_server_that_comes_up_a_minute_late_works_given_an_earlier_good_start() {
    for era in ERAS {
        let mut stage = Stage::again(era, |server| server.works_at = MINUTE).connected();
        assert!(stage.now < 28 * SECOND);
        let (text, took) = stage.call(json!({}));
        assert!(
            text.contains("was not sent") && text.contains("exit code 1") && took <= 25 * SECOND,
            "{text}"
        );
        stage.run_for(MINUTE - stage.now);
        let (text, took) = stage.call(json!({}));
        assert!(text.starts_with("echoed") && took < SECOND, "{era:?}: {text}");
        assert_eq!(stage.states, [Healing, GaveUp, Ok]);
    }
}

#[test]
fn a_start_that_is_slower_than_the_client_allows_is_answered_from_memory() {
    let mut stage = Stage::again(Era::Old, |server| server.start_takes = 40 * SECOND).connected();
    assert!(stage.now < 28 * SECOND && stage.can_call() && stage.starts.len() == 1);
    assert_eq!(stage.methods(1)[..2], ["initialize", "notifications/initialized"]);
}

#[test]
fn a_slow_start_is_shown_but_is_no_loss_that_would_fail_a_run() {
    let mut stage = Stage::new(Era::Old, |server| server.start_takes = 40 * SECOND);
    stage.greet();
    stage.run_for(MINUTE);
    assert_eq!(
        (&stage.states[..], stage.shim.view().status(stage.time()).lost),
        (&[Healing, Ok][..], vec![])
    );
}

#[test]
fn one_that_has_never_started_fails_the_handshake_in_a_second_and_is_then_left_alone() {
    let mut stage = Stage::new(Era::Old, |server| server.works_at = u64::MAX);
    let text = text_of(&stage.greet());
    assert!(text.contains("exit code 1") && text.contains("`mcpmend logs db`"), "{text}");
    assert!(stage.now < SECOND);
    stage.run_for(24 * HOUR);
    assert_eq!((stage.starts.len(), &stage.states[..]), (5, &[Healing, GaveUp][..]));
}

#[test]
fn an_empty_list_is_never_given_from_memory() {
    let mut first = Stage::new(Era::Old, |server| server.tools.clear());
    first.greet();
    first.ask("tools/list", json!({}));
    let mut stage = Stage::with(Era::Old, first.slot.current(), first.memory, |it| it.works_at = u64::MAX);
    assert!(stage.greet()["result"].is_object());
    assert!(text_of(&stage.ask("tools/list", json!({}))).contains("is down"));
}

#[test]
fn a_call_waits_with_progress_through_ten_seconds_of_outage() {
    let mut stage = Stage::running(Era::Old);
    stage.habits.works_at = stage.now + 10 * SECOND;
    stage.kill();
    let (text, took) = stage.call(json!({}));
    assert!(text.starts_with("echoed") && took < 13 * SECOND, "{text} after {took}");
    assert!(stage.starts.len() <= 6, "{:?}", stage.starts);
    let progress = stage.told("notifications/progress");
    assert!(progress.len() == 3 && progress.iter().all(|it| it["params"]["progressToken"] == "p"));
    // The server's own may begin at zero.
    let steps = progress.iter().map(|it| it["params"]["progress"].as_f64().unwrap()).chain([0.0]);
    assert!(steps.is_sorted_by(|a, b| a < b), "{progress:?}");
}

#[test]
fn only_one_call_waits_long_for_a_server_that_stays_down() {
    let mut stage = Stage::running(Era::Old);
    stage.habits.works_at = u64::MAX;
    stage.kill();
    let waits = [(); 3].map(|()| {
        stage.run_for(SECOND);
        stage.call(json!({})).1
    });
    assert!(
        (22 * SECOND..=25 * SECOND).contains(&waits[0]) && waits[1..].iter().all(|wait| *wait < SECOND),
        "{waits:?}"
    );
}

#[test]
fn a_server_that_flaps_costs_no_call() {
    let mut stage = Stage::running(Era::Old);
    stage.set(|settings| settings.stateless = vec!["db".into()]);
    for round in 0..100 {
        stage.kill();
        stage.run_for(3 * SECOND);
        assert!(stage.can_call(), "{round}");
    }
}

#[test]
fn a_cancelled_call_is_dropped_and_what_is_held_has_a_limit() {
    let mut stage = Stage::running(Era::Old);
    stage.habits.start_takes = 5 * SECOND;
    stage.kill();
    let cancelled = stage.send_call(json!({}));
    stage.cancel(cancelled);
    let ids: Vec<_> = (0..1025).map(|_| stage.send_call(json!({}))).collect();
    assert!(text_of(&stage.answers(ids[0])[0]).contains("was not sent"));
    stage.run_for(10 * SECOND);
    assert_eq!((stage.count("tools/call"), stage.answers(cancelled).len()), (1024, 0));
}

#[test]
fn with_auto_off_only_a_heal_starts_it() {
    let mut stage = Stage::running(Era::Old);
    stage.set(|settings| settings.auto = false);
    stage.kill();
    assert!(!stage.can_call() && stage.starts.len() == 1);
    assert_eq!(stage.shim.heal(stage.time(), Some("db")), mcpmend::HealOutcome::Started);
    assert!(stage.can_call());
}

#[test]
fn a_servers_stderr_never_goes_to_the_client_or_into_the_shims_own_lines_of_the_log() {
    let mut stage = Stage::running(Era::Old);
    stage.habits.works_at = u64::MAX;
    for arguments in [json!({ "dies": true }), json!({})] {
        assert!(stage.call(arguments).0.contains("`mcpmend logs db`"));
        stage.run_for(2 * SECOND);
    }
    assert!(stage.got.iter().all(|(_, line)| !line.contains("no database")));
    assert!(stage.logged.contains("A call has failed") && !stage.logged.contains("no database"));
}

#[test]
fn secrets_from_a_servers_own_files_are_masked_in_a_diagnosis_by_their_looks() {
    let stderr = "KeyError: 'DB_URL' {\"db_password\": \"s3cr3t one\", \"cookie\": \"sid=s3cr3t-two\"} DB_PASS=@s3cr3t\n\
        Authorization: Bearer s3cr3t-four at postgres://app:s3cr3t5@db/x with ghp_s3cr3t6AbCdEf0123456789 key=/s3cr3t/seven";
    let mut stage =
        Stage::new(Era::Old, |server| (server.works_at, server.stderr) = (u64::MAX, stderr.into()));
    stage.greet();
    let shown = stage.problems().remove(0).message;
    assert!(
        shown.contains("KeyError: 'DB_URL'") && !shown.contains("3cr3t") && !shown.contains("AbCd"),
        "{shown}"
    );
}

#[test]
fn a_start_that_has_not_answered_in_30_s_is_a_problem_with_its_stderr_and_is_left_to_go_on() {
    let mut stage =
        Stage::new(Era::Old, |it| (it.start_takes, it.client) = (90 * SECOND, "gemini-cli-mcp-client"));
    let greeting = stage.send(
        "initialize",
        json!({ "protocolVersion": "2025-06-18", "clientInfo": { "name": stage.habits.client } }),
    );
    stage.feed(Input::Stderr("Visit the page to sign in: ".into()));
    stage.run_for(29 * SECOND);
    assert_eq!(stage.problems(), []);
    stage.run_for(2 * SECOND);
    let problem = stage.problems().remove(0);
    assert!(problem.code == "start_too_slow" && problem.message.contains("| Visit the page"), "{problem:?}");
    assert!(stage.answer(greeting)["result"].is_object() && stage.starts.len() == 1);
    stage.write(json!({ "method": "notifications/initialized" }));
    assert_eq!(stage.states, [Healing, Ok]);
}
