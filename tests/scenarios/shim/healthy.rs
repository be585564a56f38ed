//! A server that is well can't tell that it has a shim.

use mcpmend::harness::{HOUR, MINUTE, SECOND};
use mcpmend::internal::shim::{Input, Memory};
use serde_json::json;

use super::{ERAS, Era, Stage, text_of};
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
fn an_idle_server_is_probed_only_if_that_is_asked_for_and_the_client_sees_no_probe() {
    for era in ERAS {
        let mut stage = Stage::running(era);
        let (heard, got) = (stage.heard.len(), stage.got.len());
        stage.run_for(HOUR);
        assert_eq!(stage.heard.len(), heard);
        stage.set(|settings| settings.probes_idle_servers = true);
        stage.run_for(HOUR);
        assert_eq!((stage.got.len(), stage.starts.len(), stage.states.len()), (got, 1, 0));
        assert!((58..=61).contains(&(stage.heard.len() - heard)), "{}", stage.heard.len() - heard);
    }
}

#[test]
fn a_server_that_waits_for_its_clients_answer_is_sent_nothing_else() {
    let mut stage = Stage::running(Era::Old);
    stage.send_call(json!({ "asks": true, "ms": HOUR }));
    stage.run_for(SECOND);
    let heard = stage.heard.len();
    stage.run_for(HOUR / 2);
    assert_eq!(stage.heard.len(), heard);
}

#[test]
fn an_error_with_no_id_passes_unless_it_can_only_be_for_a_probe() {
    let error = "{\"id\":null,\"error\":{\"code\":-32600,\"message\":\"id must be a number\"}}\n";
    for (ignores, is_passed_on) in [(Some("ping"), false), (None, true)] {
        let mut stage = Stage::new(Era::Old, |server| server.ignores = ignores).connected();
        stage.say(error);
        assert_eq!(stage.got.last().unwrap().1 == error, is_passed_on);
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
    // The first call waits for a `tools/list`, which shows that the server has read the ping.
    for took in [2, 1, 1] {
        assert_eq!(stage.call(json!({})), ("echoed".into(), took));
        stage.run_for(10 * MINUTE);
    }
    assert_eq!((stage.starts.len(), stage.states.len()), (1, 0));
}

#[test]
fn a_slow_ping_costs_no_process_and_delays_no_call() {
    let mut stage = Stage::new(Era::Old, |server| server.ping_takes = 1500).connected();
    for _ in 0..20 {
        assert_eq!(stage.call(json!({})), ("echoed".into(), 1));
        stage.run_for(7 * SECOND);
    }
    assert_eq!((stage.starts.len(), stage.states.len()), (1, 0));
}

#[test]
fn a_server_whose_ping_begins_to_hang_still_gets_its_calls() {
    let mut stage = Stage::running(Era::Old);
    stage.habits.ignores = Some("ping");
    for _ in 0..3 {
        let (text, took) = stage.call(json!({}));
        assert!(text == "echoed" && took < SECOND, "{text} after {took}");
        stage.run_for(10 * MINUTE);
    }
    assert_eq!((stage.starts.len(), stage.states.len()), (1, 0));
}

#[test]
fn a_server_that_dies_of_a_probe_does_so_before_it_has_state_and_gets_none_after_two_such_runs() {
    let mut memory = Memory::default();
    for (pings, starts) in [(1, 2), (1, 2), (0, 1)] {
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
fn a_crash_just_after_a_handshake_does_not_end_probes_in_later_runs() {
    let mut memory = Memory::default();
    for crashes in [true, false, true, false] {
        let stage =
            Stage::with(Era::Old, Some(BUILTIN.clone()), memory, |it| it.dies_of = crashes.then_some("ping"));
        let stage = stage.connected();
        assert!(stage.count("ping") > 0);
        memory = stage.memory;
    }
}

#[test]
fn a_server_that_exits_on_discover_is_started_again_for_initialize() {
    let mut memory = Memory::default();
    // The first run can't tell that from a start which has failed.
    for starts in [3, 2] {
        let mut stage =
            Stage::with(Era::New, Some(BUILTIN.clone()), memory, |it| it.dies_of = Some("server/discover"));
        assert_eq!(stage.greet()["error"]["code"], -32601);
        stage.era = Era::Old;
        let mut stage = stage.connected();
        assert!(stage.can_call() && stage.states.is_empty() && stage.starts.len() == starts);
        memory = stage.memory;
    }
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
    assert_eq!(stage.shim.view().status(stage.time()).servers[0].status, "unsupervised");
    stage.kill();
    assert!(stage.has_exited && stage.starts.len() == 1);
}

#[test]
fn when_the_client_closes_calls_finish_and_the_shim_waits_for_as_long_as_its_client_does() {
    let mut stage = Stage::running(Era::Old);
    stage.habits.ignores = Some("EOF");
    let id = stage.send_call(json!({ "ms": MINUTE }));
    stage.feed(Input::ClientClosed);
    assert_eq!(text_of(&stage.answer(id)), "echoed");
    stage.run_for(HOUR);
    assert!(!stage.has_exited && stage.endings.is_empty());
    stage.kill();
    assert!(stage.has_exited && stage.starts.len() == 1 && stage.states.is_empty());
}

#[test]
fn a_long_call_to_a_server_that_answers_probes_is_no_outage() {
    for era in ERAS {
        let mut stage = Stage::running(era);
        let id = stage.send_call(json!({ "ms": 10 * MINUTE }));
        stage.run_for(30 * SECOND);
        assert_eq!(stage.shim.view().status(stage.time()).long_calls.len(), 1);
        stage.run_for(10 * MINUTE);
        assert_eq!((&*text_of(&stage.answer(id)), stage.states.len()), ("echoed", 0));
    }
}

#[test]
fn a_replacement_that_is_asked_for_waits_for_the_call_unless_it_is_forced() {
    for (era, cuts_calls) in ERAS.into_iter().flat_map(|era| [(era, false), (era, true)]) {
        let mut stage = Stage::running(era);
        let id = stage.send_call(json!({ "ms": 30 * SECOND }));
        stage.run_for(SECOND);
        stage.feed(mcpmend::internal::shim::Input::Replace { cuts_calls });
        stage.run_for(MINUTE);
        assert_eq!(text_of(&stage.answer(id)) == "echoed", !cuts_calls);
        assert_eq!((stage.starts.len(), stage.count("tools/call")), (2, 1));
        assert!(stage.can_call_once_told());
    }
}

#[test]
fn a_new_process_that_dies_of_probes_does_so_before_it_has_state_though_the_last_one_took_them() {
    let mut stage = Stage::running(Era::Old);
    stage.habits.dies_of = Some("ping");
    stage.kill();
    for _ in 0..3 {
        assert_eq!(stage.call(json!({})).0, "echoed");
        stage.run_for(10 * MINUTE);
    }
    assert_eq!(stage.starts.len(), 3);
}

#[test]
fn the_first_call_is_not_sent_behind_a_probe_that_a_busy_server_has_yet_to_die_of() {
    let mut stage = Stage::new(Era::Old, |it| it.dies_of = Some("ping"));
    stage.greet();
    stage.ask("tools/list", json!({}));
    stage.freeze(super::Frozen::Computing);
    let id = stage.send_call(json!({}));
    stage.run_for(3 * SECOND);
    stage.thaw();
    assert_eq!(super::text_of(&stage.answer(id)), "echoed");
    assert_eq!(json!(stage.memory)["probes"], "fatal");
}
