//! Servers with odd habits, and with real faults.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Side, Trial, assert_untouched, compare, compare_on, compare_remote};
use crate::rig::{NEW, Server, Signal, is_running, signal, wait_until};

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
            assert!(db.probes() <= 1);
        }));
    }
}

#[test]
fn a_program_that_works_on_after_a_call_is_shown_as_checking_and_finishes_its_job() {
    assert_untouched(compare(|trial| {
        let db = trial.project.server("db", json!({}));
        trial.start();
        trial.use_tool("db", r#"echo {"then_work":true}"#, "echoed");
        trial.wait(|trial| {
            wait_until("the doubt", || trial.project.pane()["servers"][1]["phase"] == "checking")
        });
        trial.rest(3);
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
fn a_rate_limit_or_any_lasting_way_to_refuse_the_probe_is_no_outage() {
    assert_untouched(compare_remote(|trial| {
        let refusing =
            |status, body| json!({ "http_status": status, "http_body": body, "http_only": "resources/read" });
        let habits = [refusing(404, ""), refusing(403, "Forbidden"), refusing(500, "oops"), json!({})];
        let names = ["a", "b", "c", "limited"];
        let servers: Vec<_> =
            names.iter().zip(habits).map(|(name, habit)| listening(trial, name, habit)).collect();
        trial.start();
        trial.rest(2);
        servers[3].set(json!({ "http_status": 429, "http_body": "Too Many Requests" }));
        trial.rest(8);
        servers[3].set(json!({}));
        names.into_iter().for_each(|name| trial.call(name));
        assert!(servers[1].heard("rejected") <= 1);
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
        trial.rest(16);
        errors.into_iter().for_each(|(name, ..)| trial.call(name));
    }));
}

#[test]
fn an_expired_session_is_repaired() {
    let [_, wrapped] = compare_remote(|trial| {
        let web = listening(trial, "web", json!({ "session": "first" }));
        trial.start();
        trial.call("web");
        web.set(json!({ "session": "second" }));
        trial.expect("web", "ok");
        trial.call("web");
    });
    assert_eq!(wrapped.calls, [true, true]);
}

#[test]
fn a_server_that_is_back_after_a_long_outage_works_in_the_next_turn() {
    let [_, wrapped] = compare_remote(|trial| {
        let (mut late, mut away) =
            (trial.project.http_server("late", json!({})), listening(trial, "away", json!({})));
        trial.start();
        trial.call("away");
        away.stop_listening();
        ["late", "away"].into_iter().for_each(|name| trial.expect(name, "gave_up"));
        late.listen();
        away.listen();
        ["late", "away"].into_iter().for_each(|name| trial.call(name));
    });
    assert!(wrapped.calls == [true; 3] && wrapped.notes.is_empty(), "{wrapped:?}");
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
        let empty = trial.project.server("empty", json!({ "no_tools": true }));
        trial.project.set("MCPMEND_STRICT", true).set("MCPMEND_REQUIRED", "web");
        trial.start();
        trial.call("web");
        trial.rest(8);
        assert_eq!(empty.starts().len(), 1 + usize::from(trial.is_wrapped()));
    });
    assert!(bare.calls == [false] && wrapped.calls == [true] && wrapped.notices.is_empty(), "{wrapped:?}");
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

/// A probe is how this is found out, so that much is more than an idle bare CLI sends.
#[test]
fn a_key_that_is_revoked_later_costs_two_probes_and_then_nothing() {
    compare_remote(|trial| {
        let mut web = trial.project.unlisted_server("web", json!({}));
        web.listen();
        trial.project.list(
            "web",
            json!({ "type": "http", "url": web.url(), "headers": { "X-API-Key": "a-test-key" } }),
        );
        trial.start();
        trial.call("web");
        web.set(json!({ "http_status": 401 }));
        trial.expect("web", "gave_up");
        trial.rest(20);
        (0..3).for_each(|_| trial.call("clock"));
        trial.score.allowance = 2;
    });
}

#[test]
fn a_dead_server_is_found_though_another_has_the_clis_words_as_arguments() {
    let [_, wrapped] = compare(|trial| {
        let mut wordy = trial.clock.stdio();
        wordy["args"].as_array_mut().unwrap().extend([
            "resource".into(),
            "connected".into(),
            "Connection".into(),
        ]);
        trial.project.list("clock", wordy);
        let db = trial.project.server("db", json!({}));
        trial.start();
        trial.call("db");
        db.fail_next(2);
        db.kill();
        trial.expect("db", "ok");
        trial.call("db");
    });
    assert_eq!(wrapped.calls, [true, true]);
}

#[test]
fn the_agent_is_told_when_a_probe_has_had_the_cli_start_its_dead_server_again() {
    let [_, wrapped] = compare_on(NEW, &[Side::Wrapped], |trial| {
        let db = trial.project.server("db", json!({}));
        trial.start();
        trial.call("db");
        trial.rest(1);
        db.kill();
        trial.rest(6);
        trial.call("db");
    });
    assert!(matches!(&wrapped.notes[..], [note] if note.contains("earlier calls is gone")), "{wrapped:?}");
}

#[test]
fn a_frozen_servers_browser_is_ended_with_it_and_no_bash_job_or_other_servers_browser_is() {
    replace_a_server_with_a_browser(r#""$@"; exit"#);
}

#[test]
fn so_it_is_behind_a_launcher_that_outlives_the_server() {
    replace_a_server_with_a_browser(
        r#"exec 3<&0; "$@" <&3 & trap "kill -9 $!; sleep 0.3; exit" INT; trap "" TERM; wait"#,
    );
}

fn replace_a_server_with_a_browser(script: &str) {
    let [_, wrapped] = compare(|trial| {
        let db = behind_shell(trial, script, json!({ "browser": true }));
        let _other = trial.project.server("other", json!({ "browser": true }));
        trial.start();
        ["db", "other"].into_iter().for_each(|name| trial.call(name));
        trial.agent().turn(r#"use Bash {"command":"sleep 601","run_in_background":true}"#);
        wait_until("the job", || trial.project.processes().iter().any(|(_, line)| line == "sleep 601 "));
        let bystanders = [trial.pids("sleep 601"), trial.pids("other/lock")].concat();
        let browser = trial.pids("db/lock")[0];
        db.freeze();

        // With a job in the background the agent is never idle, so it takes a turn.
        trial.rest(5);
        trial.call("clock");
        trial.expect("db", "ok");
        wait_until("the browser's end", || !trial.is_wrapped() || !is_running(browser));
        trial.call_if_wrapped("db", "echo", "echoed");
        trial.rest(7);
        assert!(bystanders.len() >= 2 && bystanders.iter().all(|&pid| is_running(pid)), "{bystanders:?}");
        assert_eq!(db.running().len(), 1);
        // The CLI would wait for its job.
        trial.pids("sleep 601").into_iter().for_each(|pid| signal(pid, Signal::KILL));
    });
    assert_eq!(wrapped.calls, [true; 4]);
}

#[test]
fn an_interrupt_stops_a_prompt_that_waited_for_the_hold_or_for_a_reconnect() {
    const TOUCH: &str = r#"use Bash {"command":"sleep 2; touch ran"}"#;
    compare(|trial| {
        let db = trial.project.server("db", json!({ "start_seconds": 600 }));
        trial.project.set("MCP_TIMEOUT", 5000);
        trial.launch();
        for round in 0..3 {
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
        assert!(!trial.is_wrapped() || db.starts().len() >= 3);
    });
    assert!(wrapped.left.is_empty(), "{wrapped:?}");
}
