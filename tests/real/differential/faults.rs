//! Servers with odd habits, and with real faults.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Side, Trial, assert_untouched, compare, compare_on, compare_remote};
use crate::rig::{NEW, Server, Signal, signal, wait_until};

on_both_versions!(credentials_that_are_rejected_from_the_start_get_no_request_from_us);

fn listening(trial: &mut Trial, name: &str, faults: Value) -> Server {
    let mut web = trial.project.http_server(name, faults);
    web.listen();
    web
}

fn behind_shell(trial: &mut Trial, script: &str, faults: Value) -> Server {
    let db = trial.project.unlisted_server("db", faults);
    trial.project.list("db", db.behind_shell(script));
    db
}

#[test]
fn a_program_that_exits_on_any_unknown_request_keeps_its_state() {
    for (hold_seconds, when) in [(15, "at once"), (15, "after answering"), (0, "at once")] {
        assert_untouched(compare(|trial| {
            let db = trial.project.server("db", json!({ "dies_of_unknown": when, "start_seconds": 2 }));
            trial.project.set("MCPMEND_HOLD_SECONDS", hold_seconds);
            // With no hold, the first turn runs while it starts.
            trial.launch();
            trial.agent().turn("hello");
            wait_until("its start", || trial.agent().status("db")["status"] == "connected");
            for _ in 0..3 {
                trial.call("db");
                trial.rest(if hold_seconds > 0 { 3 } else { 0 });
            }
            assert!(db.probes() <= 2);
        }));
    }
}

#[test]
fn a_program_that_works_on_after_a_call_finishes_its_job() {
    assert_untouched(compare(|trial| {
        let db = trial.project.server("db", json!({}));
        trial.start();
        trial.use_tool("db", r#"echo {"then_work":true}"#, "echoed");
        trial.rest(25);
        (0..4).for_each(|_| trial.call("clock"));
        db.end_job();
        trial.call("db");
        assert_eq!(db.heard("job ended"), 1);
    }));
}

#[test]
fn a_pause_of_the_agent_and_its_servers_with_a_probe_out_is_no_outage() {
    assert_untouched(compare(|trial| {
        let db = trial.project.server("db", json!({}));
        trial.start();
        trial.call("db");
        db.freeze();
        trial.rest(2);
        let all: Vec<_> = trial.project.processes().into_iter().map(|(pid, _)| pid).collect();
        all.iter().for_each(|&pid| signal(pid, Signal::STOP));
        // The pause is the story, not a wait for something.
        std::thread::sleep(Duration::from_secs(22));
        all.iter().filter(|pid| !db.starts().contains(pid)).for_each(|&pid| signal(pid, Signal::CONT));
        trial.rest(4);
        signal(db.starts()[0], Signal::CONT);
        trial.call("db");
    }));
}

#[test]
fn a_short_burst_of_any_http_error_is_no_outage() {
    assert_untouched(compare_remote(|trial| {
        let errors = [("a", 403, "Forbidden"), ("b", 403, ""), ("c", 429, ""), ("d", 503, "")];
        let servers = errors.map(|(name, ..)| listening(trial, name, json!({})));
        trial.start();
        trial.rest(2);
        servers.iter().zip(errors).for_each(|(web, (_, status, body))| {
            web.set(json!({ "http_status": status, "http_body": body }))
        });
        trial.rest(4);
        servers.iter().for_each(|web| web.set(json!({})));
        errors.into_iter().for_each(|(name, ..)| trial.call(name));
    }));
}

#[test]
fn an_expired_session_is_renewed() {
    let [_, wrapped] = compare_remote(|trial| {
        let web = listening(trial, "web", json!({ "session": "first" }));
        trial.start();
        trial.call("web");
        web.set(json!({ "session": "second" }));
        (0..2).for_each(|_| trial.call("web"));
    });
    assert!(wrapped.calls[2], "{wrapped:?}");
}

#[test]
fn a_server_that_is_back_after_a_long_outage_works_in_the_next_turn() {
    let [_, wrapped] = compare_remote(|trial| {
        let (mut late, mut away) =
            (trial.project.http_server("late", json!({})), listening(trial, "away", json!({})));
        trial.start();
        trial.call("away");
        away.stop_listening();
        (0..4).for_each(|_| trial.call("away"));
        trial.expect("late", "gave_up");
        late.listen();
        away.listen();
        ["late", "away"].into_iter().for_each(|name| trial.call(name));
    });
    assert_eq!(wrapped.calls, [true, false, false, false, false, true, true]);
}

#[test]
fn a_hundred_servers_are_back_for_the_next_turn() {
    let [_, wrapped] = compare_remote(|trial| {
        trial.be_patient();
        let mut web = trial.project.unlisted_server("web", json!({}));
        for number in 0..100 {
            trial.add(
                &format!("s{number}"),
                json!({ "type": "http", "url": format!("{}?{number}", web.url()) }),
            );
        }
        trial.start();
        (0..100).for_each(|number| trial.expect(&format!("s{number}"), "gave_up"));
        web.listen();
        trial.call("s0");
        (0..100).for_each(|number| trial.expect(&format!("s{number}"), "ok"));
        trial.call("s99");
    });
    assert_eq!(wrapped.calls, [true, true]);
}

#[test]
fn a_tool_list_that_fails_once_is_fetched_again_and_a_server_with_no_tools_raises_no_alarm() {
    let [bare, wrapped] = compare(|trial| {
        let _web = listening(
            trial,
            "web",
            json!({ "http_status": 429, "http_only": "tools/list", "http_times": 1 }),
        );
        trial.allow_slow_reconnects();
        let empty = trial.project.server("empty", json!({ "no_tools": true }));
        trial.project.set("MCPMEND_STRICT", true).set("MCPMEND_REQUIRED", "web");
        trial.start();
        trial.call("web");
        trial.rest(8);
        trial.wait(|_| wait_until("the second start", || empty.starts().len() > 1));
        let starts = match trial.side {
            Side::Lazy => 0,
            Side::Bare | Side::Shimmed => 1,
            Side::Wrapped => 2,
        };
        assert_eq!(empty.starts().len(), starts);
    });
    assert!(bare.calls == [false] && wrapped.calls == [true] && wrapped.notices.is_empty(), "{wrapped:?}");
}

#[test]
fn a_tool_list_that_fails_for_a_while_is_fetched_again_for_a_later_turn() {
    let [bare, wrapped] = compare_remote(|trial| {
        let web = listening(trial, "web", json!({ "http_status": 503, "http_only": "tools/list" }));
        trial.allow_slow_reconnects();
        trial.start();
        trial.call("web");
        trial.rest(3);
        web.set(json!({}));
        // The reconnect goes ahead of this message only if the last one was quick, which a busy machine can spoil.
        trial.agent().turn("hello");
        trial.wait(|trial| wait_until("the tools", || trial.tools_of("web") == 1));
        trial.call("web");
    });
    assert_eq!([bare.calls, wrapped.calls], [[false, false], [false, true]]);
}

fn credentials_that_are_rejected_from_the_start_get_no_request_from_us(version: &str) {
    let [_, wrapped] = compare_on(version, &[Side::Wrapped], |trial| {
        let mut web = trial.project.unlisted_server("web", json!({ "http_status": 401 }));
        web.listen();
        let ways = [
            ("bearer", "headers", json!({ "Authorization": "Bearer a-test-token" })),
            ("key", "headers", json!({ "X-API-Key": "a-test-token" })),
            ("helper", "headersHelper", json!(r#"echo '{"X-API-Key":"a-test-token"}'"#)),
        ];
        // The older CLI's error for a WebSocket says nothing at all.
        let kinds = if version == crate::rig::NEW { &["http", "sse", "ws"][..] } else { &["http", "sse"] };
        for (kind, (way, key, value)) in kinds.iter().flat_map(|kind| ways.iter().map(move |way| (kind, way)))
        {
            // The CLI words its errors differently for a URL with a query.
            let url = match (*kind, *way) {
                ("ws", _) => format!("{}/{way}", web.url().replace("http", "ws")),
                (_, "helper") => format!("{}?{kind}", web.url()),
                _ => format!("{}/{kind}/{way}", web.url()),
            };
            trial.add(&format!("{kind}-{way}"), json!({ "type": kind, "url": url, *key: value }));
        }
        trial.start();
        trial.call("clock");
        assert!(!trial.is_wrapped() || trial.project.pane()["counters"]["reconnects"] == 0);
    });
    assert!(wrapped.notices.len() >= 6 && wrapped.notices.iter().all(|notice| notice.ends_with("gave_up")));
}

#[test]
fn a_dead_server_is_found_though_another_has_the_clis_words_as_arguments() {
    let [_, wrapped] = compare_on(NEW, &[Side::Wrapped], |trial| {
        let mut wordy = trial.clock.stdio();
        wordy["args"].as_array_mut().unwrap().extend([
            "resource".into(),
            "connected".into(),
            "Connection".into(),
        ]);
        trial.project.without_shims().list("clock", wordy);
        let db = trial.project.server("db", json!({}));
        trial.start();
        trial.call("db");
        db.fail_next(2);
        db.kill();
        (0..2).for_each(|_| trial.call("db"));
    });
    assert_eq!(wrapped.calls, [true, false, true]);
}

#[test]
fn an_interrupt_stops_a_prompt_that_waited_for_the_hold_or_for_a_reconnect() {
    const TOUCH: &str = r#"use Bash {"command":"sleep 2; touch ran"}"#;
    compare(|trial| {
        let db = trial.project.server("db", json!({ "start_seconds": 600 }));
        trial.project.set("MCP_TIMEOUT", 5000);
        trial.launch();
        for round in 0..2 {
            let starts = db.starts().len();
            trial.wait(|_| wait_until("an attempt", || db.starts().len() > starts));
            let mark = trial.agent().say(TOUCH);
            if !trial.is_wrapped() {
                trial.agent().wait_from(mark, |frame| frame["subtype"] == "init");
            }
            trial.agent().request(json!({ "subtype": "interrupt" }));
            trial.agent().result_from(mark);
            assert!(!trial.project.path("project/ran").exists(), "round {round}");
        }
    });
}

#[test]
fn attempts_that_time_out_behind_a_shell_leave_no_process() {
    let [_, wrapped] = compare(|trial| {
        let db = behind_shell(trial, r#""$@"; exit"#, json!({ "start_seconds": 600 }));
        trial.project.set("MCP_TIMEOUT", 6000);
        trial.start();
        trial.expect("db", "gave_up");
        trial.call("clock");
        assert!(!trial.is_wrapped() || db.starts().len() >= 2);
    });
    assert!(wrapped.left.is_empty(), "{wrapped:?}");
}
