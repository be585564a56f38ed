//! A process that does not answer may be at work.

use mcpmend::HealOutcome;
use mcpmend::Phase::{Checking, GaveUp, Healing, Ok};
use mcpmend::harness::{HOUR, MINUTE, SECOND};
use mcpmend::internal::shim::Input;
use serde_json::json;

use super::{ERAS, Era, Frozen, Stage, text_of};

#[test]
fn a_stopped_server_is_woken_and_keeps_its_state_whether_or_not_it_can_be_probed() {
    for ignores in [None, Some("ping")] {
        let mut stage = Stage::new(Era::Old, |server| server.ignores = ignores).connected();
        assert!(stage.can_call());
        stage.run_for(2 * SECOND);
        stage.freeze(Frozen::Stopped);
        let (text, took) = stage.call(json!({}));
        assert!(text == "echoed" && took < SECOND && stage.starts.len() == 1, "{text} after {took}");
    }
}

#[test]
fn one_that_waits_for_a_job_is_shown_as_silent_and_gets_its_call_afterwards() {
    let mut stage = Stage::running(Era::Old);
    stage.freeze(Frozen::Waiting);
    let id = stage.send_call(json!({}));
    stage.run_for(100 * SECOND);
    let progress = stage.told("notifications/progress").pop().unwrap();
    assert!(progress.to_string().contains("`mcpmend doctor --heal` restarts it"), "{progress}");
    assert_eq!(stage.shim.view().status(stage.time()).servers[0].phase, Checking);
    stage.thaw();
    assert_eq!(text_of(&stage.answer(id)), "echoed");
    assert!(stage.endings.is_empty() && stage.states.is_empty());
}

#[test]
fn cpu_time_and_stderr_are_signs_of_life_for_ever() {
    for how in [Frozen::Computing, Frozen::Waiting] {
        let mut stage = Stage::running(Era::Old);
        stage.freeze(how);
        let id = stage.send_call(json!({}));
        for _ in 0..60 {
            stage.run_for(MINUTE);
            if how == Frozen::Waiting {
                stage.feed(Input::Stderr("working".into()));
            }
        }
        stage.thaw();
        assert!(text_of(&stage.answer(id)) == "echoed" && stage.endings.is_empty(), "{how:?}");
    }
}

#[test]
fn one_that_has_deadlocked_is_set_aside_only_once_a_call_has_waited_for_the_limit() {
    for era in ERAS {
        let mut stage = Stage::running(era);
        stage.freeze(Frozen::Waiting);
        stage.run_for(HOUR);
        let (text, took) = stage.call(json!({}));
        assert!(text == "echoed" && (120..125).contains(&(took / SECOND)), "{text} after {took}");
        assert_eq!((&stage.endings[..], &stage.states[..]), (&["SetAside".into()][..], &[Healing, Ok][..]));
    }
}

#[test]
fn the_waits_of_calls_that_their_client_gives_up_on_add_up() {
    let mut stage = Stage::running(Era::Old);
    stage.freeze(Frozen::Waiting);
    for _ in 0..2 {
        let id = stage.send_call(json!({}));
        stage.run_for(50 * SECOND);
        stage.cancel(id);
        stage.run_for(HOUR);
    }
    assert!(stage.endings.is_empty());
    assert!((20..23).contains(&(stage.call(json!({})).1 / SECOND)));
}

#[test]
fn it_is_killed_only_if_the_new_process_fails_to_start() {
    let mut stage = Stage::running(Era::Old);
    stage.freeze(Frozen::Waiting);
    stage.habits.works_at = stage.now + 125 * SECOND;
    assert!(stage.can_call());
    assert_eq!(stage.endings[..3], ["SetAside", "KillEarlier", "End"]);
}

#[test]
fn a_person_need_not_wait_for_that() {
    let mut stage = Stage::running(Era::Old);
    stage.freeze(Frozen::Waiting);
    let id = stage.send_call(json!({}));
    stage.run_for(30 * SECOND);
    assert_eq!(stage.shim.heal(stage.time(), None), HealOutcome::Started);
    stage.feed(Input::Tick);
    assert!(text_of(&stage.answer(id)) == "echoed" && stage.now < MINUTE);
}

#[test]
fn a_call_of_ten_minutes_with_no_sign_of_life_is_an_outage_and_is_never_cut() {
    for era in ERAS {
        let mut stage = Stage::running(era);
        let id = stage.send_call(json!({ "ms": 10 * MINUTE }));
        stage.run_for(SECOND);
        // It does one thing at a time, and uses no CPU meanwhile.
        stage.freeze(Frozen::Waiting);
        stage.send_call(json!({}));
        stage.run_for(115 * SECOND);
        assert!(stage.states.is_empty());
        stage.run_for(7 * MINUTE);
        let status = stage.shim.view().status(stage.time());
        assert_eq!((status.long_calls.len(), status.servers[0].is_down()), (2, true));
        assert_eq!(text_of(&stage.answer(id)), "echoed");
        assert_eq!((stage.starts.len(), &stage.states[..]), (1, &[GaveUp, Ok][..]), "{era:?}");
    }
}

#[test]
fn a_start_that_the_client_waits_for_is_never_cut() {
    let mut stage = Stage::new(Era::Old, |server| server.start_takes = 50 * MINUTE);
    let id = stage.send("initialize", json!({ "protocolVersion": "2025-11-25" }));
    stage.send_call(json!({}));
    stage.run_for(MINUTE);
    stage.shim.heal(stage.time(), None);
    assert!(stage.answer(id)["result"].is_object() && stage.starts.len() == 1);
}

#[test]
fn a_server_that_needs_135_seconds_gets_them_each_time() {
    let mut stage = Stage::new(Era::Old, |server| server.start_takes = 135 * SECOND).connected();
    stage.kill();
    assert!(stage.can_call() && stage.starts.len() == 2);
    for client in ["gemini-cli-mcp-client", "test"] {
        let habits = |it: &mut super::Habits| (it.start_takes, it.client) = (135 * SECOND, client);
        let mut later = Stage::with(Era::Old, stage.slot.current(), stage.memory.clone(), habits).connected();
        assert_eq!(later.now > 135 * SECOND, client != "test");
        assert!(later.can_call() && later.starts.len() == 1);
    }
}

#[test]
fn a_start_that_never_answers_is_replaced_without_a_person() {
    let mut stage = Stage::running(Era::Old);
    stage.habits.start_takes = 24 * HOUR;
    stage.kill();
    let id = stage.send_call(json!({}));
    stage.run_for(SECOND);
    stage.habits.start_takes = 100;
    assert!(text_of(&stage.answer(id)) == "echoed" && stage.now < 3 * MINUTE);
}

#[test]
fn if_no_start_answers_only_the_first_call_waits_long() {
    let mut stage = Stage::running(Era::Old);
    stage.habits.start_takes = 24 * HOUR;
    stage.kill();
    assert_eq!([(); 3].map(|()| stage.call(json!({})).1 / SECOND), [145, 25, 25]);
}

#[test]
fn under_gemini_cli_a_busy_server_gets_its_call_at_once_as_a_held_one_could_not_run() {
    let mut stage = Stage::new(Era::Old, |it| it.client = "gemini-cli-mcp-client").connected();
    stage.run_for(MINUTE);
    stage.freeze(Frozen::Waiting);
    let id = stage.send_call(json!({}));
    stage.run_for(35 * SECOND);
    stage.thaw();
    assert_eq!(text_of(&stage.answer(id)), "echoed");
}
