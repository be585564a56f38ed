//! Other policies, swaps, and having none.

use mcpmend::harness::{MINUTE, SECOND};
use mcpmend::internal::shim::{Input, Memory};
use serde_json::json;

use super::{Era, Frozen, Stage, text_of};
use crate::policies::{BUILTIN, COUSIN, FRAGILE, HOSTILE, PLAIN, load};

#[test]
fn a_policy_written_from_the_interface_alone_runs_a_shim() {
    let mut stage =
        Stage::with(Era::Old, Some(load(&PLAIN)), Memory::default(), |it| it.works_at = 1).connected();
    assert!(stage.can_call());
    stage.run_for(3 * MINUTE);
    stage.kill();
    assert!(stage.can_call_once_told());
    assert_eq!((stage.starts.len(), stage.shim.view().status(stage.time()).policy_trouble), (3, None));
}

#[test]
fn a_policy_that_does_nothing_holds_a_call_for_ten_minutes_at_most() {
    let mut stage = Stage::with(Era::Old, Some(load(&HOSTILE)), Memory::default(), |_| {}).connected();
    stage.kill();
    let (text, took) = stage.call(json!({}));
    assert!(text.contains("is down, so this request was not sent") && took == 10 * MINUTE, "{text} {took}");
}

#[test]
fn no_policy_cuts_a_call_unless_the_operator_has_said_when() {
    for (cut_after, expected) in [(0, "echoed"), (60, "cut-after-seconds")] {
        let mut stage = Stage::with(Era::Old, Some(load(&HOSTILE)), Memory::default(), |_| {}).connected();
        let id = stage.send_call(json!({ "ms": 5 * MINUTE }));
        let began = stage.now;
        stage.set(|settings| {
            settings.extra.insert("vice".into(), "cuts".into());
            settings.cut_after_seconds = cut_after;
        });
        assert!(text_of(&stage.answer(id)).contains(expected));
        assert_eq!((stage.now - began) / MINUTE, if cut_after == 0 { 5 } else { 1 });
    }
}

#[test]
fn the_default_policy_cuts_only_a_call_that_is_stuck() {
    let mut stage = Stage::running(Era::Old);
    stage.set(|settings| settings.cut_after_seconds = 300);
    assert_eq!(stage.call(json!({ "ms": 20 * MINUTE })).0, "echoed");

    let (id, began) = (stage.send_call(json!({ "ms": 60 * MINUTE })), stage.now);
    stage.freeze(Frozen::Waiting);
    let text = text_of(&stage.answer(id));
    assert!(text.contains("may have run") && text.contains("cut-after-seconds"), "{text}");
    assert_eq!((stage.now - began, stage.count("tools/call")), (5 * MINUTE, 2));
    assert!(stage.can_call_once_told() && stage.endings == ["End"]);
}

#[test]
fn a_swap_loses_neither_a_call_in_flight_nor_one_that_is_held() {
    let (mut stage, cousin) = (Stage::running(Era::Old), load(&COUSIN));
    stage.set(|settings| settings.stateless = vec!["*".into()]);
    for (policy, is_down) in [(&cousin, false), (&*BUILTIN, true), (&cousin, true)] {
        stage.run_for(3 * MINUTE);
        if is_down {
            stage.habits.works_at = stage.now + 900;
            stage.kill();
        }
        let id = stage.send_call(json!({ "ms": 3 * SECOND }));
        stage.run_for(SECOND);
        stage.slot.install([policy.clone()]);
        stage.feed(Input::Tick);
        let text = text_of(&stage.answer(id));
        assert!(text.starts_with("echoed"), "{}: {text}", policy.info());
    }
}

#[test]
fn only_a_repair_waits_for_the_compiler() {
    let mut stage = Stage::with(Era::Old, None, Memory::default(), |_| {});
    stage.greet();
    assert!(stage.can_call() && stage.now < 200);
    stage.kill();
    let id = stage.send_call(json!({}));
    stage.run_for(SECOND);
    stage.slot.install([BUILTIN.clone()]);
    stage.feed(Input::Tick);
    assert!(text_of(&stage.answer(id)).contains("was started anew"));
}

#[test]
fn a_policy_that_fails_leaves_a_plain_relay() {
    let mut stage = Stage::with(Era::Old, Some(load(&FRAGILE)), Memory::default(), |_| {}).connected();
    stage.set(|settings| drop(settings.extra.insert("fails-on".into(), "".into())));
    for _ in 0..3 {
        stage.run_for(MINUTE);
        assert_eq!(stage.call(json!({})), ("echoed".into(), 1));
    }
    assert_eq!(stage.shim.view().status(stage.time()).servers[0].status, "unsupervised");
    stage.kill();
    assert!(stage.has_exited);
}

#[test]
fn a_death_that_the_shim_has_caused_does_not_wait_for_the_compiler() {
    let mut stage =
        Stage::with(Era::Old, None, Memory::default(), |it| it.dies_of = Some("ping")).connected();
    assert!(stage.can_call() && stage.starts.len() == 2);
}

#[test]
fn a_shim_that_only_relays_shows_its_policy_no_request_to_end() {
    let mut stage = Stage::again(Era::Old, |it| it.start_takes = 2 * MINUTE);
    stage.send("initialize", json!({ "protocolVersion": "2025-11-25" }));
    stage.write(json!([{ "id": 9, "method": "ping" }]));
    stage.run_for(MINUTE);
    assert_eq!(stage.shim.view().status(stage.time()).policy_trouble, None);
}
