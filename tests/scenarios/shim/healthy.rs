//! A server that is well can't tell that it has a shim.

use mcpmend::Phase;
use mcpmend::harness::{HOUR, MINUTE, SECOND};
use mcpmend::policy::Doing;
use mcpmend::shim::{Input, Memory};
use serde_json::json;

use super::{ERAS, Era, Stage};
use crate::policies::BUILTIN;

#[test]
fn lines_pass_byte_for_byte_however_they_are_cut() {
    let mut stage = Stage::running(Era::Old);
    let call = "{ \"method\" : \"tools/call\", \"id\":\"\\u0061\",\"x\":1.50 }\r\n";
    let answer = "{\"result\":{\"content\":[ ]} ,\"id\":\"a\"}\r\n";
    stage.habits.ignores = Some("tools/call");
    call.as_bytes().chunks(3).for_each(|piece| stage.feed(Input::Client(piece)));
    stage.run_for(SECOND);
    for line in ["Listening on stdio\n", answer] {
        line.as_bytes().chunks(5).for_each(|piece| stage.feed(Input::Server(piece)));
        assert_eq!(stage.got.last().unwrap().1, line);
    }
    assert_eq!(stage.heard.last().unwrap().1, call);
}

#[test]
fn a_call_of_ten_minutes_with_no_sign_of_life_is_an_outage_and_is_never_cut() {
    for era in ERAS {
        let mut stage = Stage::running(era);
        let id = stage.send_call(json!({ "ms": 10 * MINUTE }));
        stage.run_for(SECOND);
        // It does one thing at a time, and uses no CPU meanwhile.
        stage.freeze(Doing::Waiting);
        stage.run_for(115 * SECOND);
        assert!(stage.states.is_empty());
        stage.run_for(7 * MINUTE);
        let status = stage.shim.view().status(stage.time());
        assert_eq!((status.long_calls.len(), status.servers[0].is_down()), (1, true));
        assert_eq!(super::text_of(&stage.answer(id)), "echoed");
        assert_eq!((stage.starts.len(), &stage.states[..]), (1, &[Phase::GaveUp, Phase::Ok][..]), "{era:?}");
    }
}

#[test]
fn an_hour_costs_a_probe_a_minute_and_the_client_sees_none() {
    for era in ERAS {
        let mut stage = Stage::running(era);
        let (heard, got) = (stage.heard.len(), stage.got.len());
        stage.run_for(HOUR);
        assert_eq!((stage.got.len(), stage.starts.len(), stage.states.len()), (got, 1, 0));
        assert!((58..=61).contains(&(stage.heard.len() - heard)), "{}", stage.heard.len() - heard);
    }
}

#[test]
fn only_a_call_after_a_quiet_second_goes_behind_a_probe() {
    let mut stage = Stage::running(Era::Old);
    let before = stage.heard.len();
    assert_eq!([(); 3].map(|()| stage.call(json!({})).1), [2, 1, 1]);
    assert_eq!(stage.methods(1)[before..], ["ping", "tools/call", "tools/call", "tools/call"]);
}

#[test]
fn a_server_that_ignores_probes_is_left_alone() {
    let mut stage = Stage::new(Era::Old, |server| server.ignores = Some("ping")).connected();
    for _ in 0..3 {
        assert_eq!(stage.call(json!({})), ("echoed".into(), 1));
        stage.run_for(10 * MINUTE);
    }
    assert_eq!((stage.starts.len(), stage.states.len()), (1, 0));
}

#[test]
fn a_server_that_dies_of_a_probe_does_so_before_it_has_state_and_gets_none_in_later_runs() {
    let mut memory = Memory::default();
    for (pings, starts) in [(1, 2), (0, 1)] {
        let mut stage = Stage::with(Era::Old, Some(BUILTIN.clone()), memory, |it| it.dies_of = Some("ping"));
        stage.greet();
        for _ in 0..3 {
            assert_eq!(stage.call(json!({})).0, "echoed");
            stage.run_for(10 * MINUTE);
        }
        assert_eq!((stage.count("ping"), stage.starts.len(), stage.states.len()), (pings, starts, 0));
        memory = stage.memory;
    }
}

#[test]
fn a_server_that_exits_on_discover_is_started_again_for_initialize() {
    let mut stage = Stage::new(Era::New, |server| server.dies_of = Some("server/discover"));
    assert_eq!(stage.greet()["error"]["code"], -32601);
    stage.era = Era::Old;
    let mut stage = stage.connected();
    assert!(stage.can_call() && stage.states.is_empty() && stage.starts.len() == 2);
}

#[test]
fn a_busy_server_is_not_replaced_and_gets_its_call() {
    let mut stage = Stage::running(Era::Old);
    stage.freeze(Doing::Busy);
    stage.run_for(10 * MINUTE);
    let id = stage.send_call(json!({}));
    stage.run_for(10 * MINUTE);
    stage.process.as_mut().unwrap().frozen = None;
    stage.serve(b"");
    assert_eq!((super::text_of(&stage.answer(id)), stage.starts.len()), ("echoed".into(), 1));
}

#[test]
fn nor_is_one_that_may_be_at_work_on_a_list_or_for_ten_minutes_on_a_cancelled_call() {
    for is_cancelled in [true, false] {
        let mut stage = Stage::running(Era::Old);
        let method = if is_cancelled { "tools/call" } else { "resources/list" };
        let id = stage.send(method, json!({ "arguments": { "ms": HOUR } }));
        stage.run_for(SECOND);
        stage.freeze(Doing::Waiting);
        if is_cancelled {
            stage.write(json!({ "method": "notifications/cancelled", "params": { "requestId": id } }));
        }
        let next = stage.send_call(json!({}));
        stage.run_for(5 * MINUTE);
        assert_eq!(stage.starts.len(), 1);

        stage.write(json!({ "method": "notifications/cancelled", "params": { "requestId": next } }));
        stage.run_for(11 * MINUTE);
        stage.send_call(json!({}));
        stage.run_for(MINUTE);
        assert_eq!(stage.starts.len(), 1 + usize::from(is_cancelled));
    }
}

#[test]
fn a_crash_in_a_request_ahead_of_the_first_probe_does_not_end_probes_in_later_runs() {
    let mut stage = Stage::new(Era::Old, |server| server.dies_of = Some("tools/list"));
    stage.ask("initialize", json!({ "protocolVersion": "2025-11-25" }));
    let id = stage.send("tools/list", json!({}));
    stage.habits.dies_of = None;
    assert!(stage.answer(id)["result"].is_object());
    assert!(Stage::with(Era::Old, Some(BUILTIN.clone()), stage.memory, |_| {}).connected().count("ping") > 0);
}

#[test]
fn a_first_start_that_downloads_for_minutes_is_the_clients_to_give_up_on() {
    let mut stage = Stage::new(Era::Old, |server| server.start_takes = 4 * MINUTE).connected();
    assert!(stage.can_call() && stage.starts.len() == 1);
}

#[test]
fn after_a_batch_it_only_relays_and_ends_with_its_server() {
    let mut stage = Stage::running(Era::Old);
    stage.write(json!([{ "id": 90, "method": "tools/call" }]));
    let heard = stage.heard.len();
    assert!(stage.heard[heard - 1].1.starts_with('['));
    stage.run_for(HOUR);
    assert!(stage.can_call() && stage.heard.len() == heard + 1);
    stage.kill();
    assert!(stage.has_exited && stage.starts.len() == 1);
}

#[test]
fn when_the_client_closes_calls_finish_and_a_server_that_stays_is_ended() {
    let mut stage = Stage::running(Era::Old);
    stage.habits.ignores = Some("EOF");
    let id = stage.send_call(json!({ "ms": MINUTE }));
    stage.feed(Input::ClientClosed);
    assert_eq!(super::text_of(&stage.answer(id)), "echoed");
    stage.run_for(4 * SECOND);
    assert!(!stage.has_exited);
    stage.run_for(2 * SECOND);
    assert!(stage.has_exited && stage.starts.len() == 1 && stage.states.is_empty());
}

#[test]
fn a_long_call_to_a_server_that_answers_probes_is_no_outage() {
    for era in ERAS {
        let mut stage = Stage::running(era);
        let id = stage.send_call(json!({ "ms": 10 * MINUTE }));
        stage.run_for(10 * MINUTE);
        assert_eq!((&*super::text_of(&stage.answer(id)), stage.states.len()), ("echoed", 0));
    }
}

#[test]
fn a_replacement_that_is_asked_for_waits_for_the_call_unless_it_is_forced() {
    for (era, cuts_calls) in ERAS.into_iter().flat_map(|era| [(era, false), (era, true)]) {
        let mut stage = Stage::running(era);
        let id = stage.send_call(json!({ "ms": 30 * SECOND }));
        stage.run_for(SECOND);
        stage.feed(mcpmend::shim::Input::Replace { cuts_calls });
        stage.run_for(MINUTE);
        assert_eq!(super::text_of(&stage.answer(id)) == "echoed", !cuts_calls);
        assert_eq!((stage.starts.len(), stage.count("tools/call")), (2, 1));
        assert!(stage.can_call());
    }
}
