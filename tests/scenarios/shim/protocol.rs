//! Odd lines end no supervision, and each request gets exactly one answer that its client can take.

use mcpmend::harness::{MINUTE, SECOND};
use mcpmend::internal::shim::{Exit, Input};
use serde_json::json;

use super::{Era, Stage, text_of};

/// With a call that the server has, and does not answer by itself.
fn in_call() -> (Stage, usize) {
    let mut stage = Stage::running(Era::Old);
    stage.habits.ignores = Some("tools/call");
    let id = stage.send_call(json!({}));
    stage.run_for(10);
    stage.got.clear();
    (stage, id)
}

#[test]
fn a_line_from_the_client_that_is_no_json_passes_and_changes_nothing() {
    for line in ["hello\n", "[INFO] ready\n", "{\"id\":\n", "[]\n"] {
        let mut stage = Stage::running(Era::Old);
        stage.feed(Input::Client(line.as_bytes()));
        assert_eq!(stage.heard.last().unwrap().1, line);
        stage.kill();
        assert!(stage.can_call(), "{line}");
    }
}

#[test]
fn a_signal_ends_the_shim_only_if_it_has_ended_the_server() {
    type Meanwhile = fn(&mut Stage);
    let cases: [(Meanwhile, bool); 3] = [
        (|it| it.run_for(7 * SECOND), true),
        (|it| assert!(it.can_call()), false),
        (|it| it.run_for(MINUTE), false),
    ];
    for (meanwhile, ends) in cases {
        let mut stage = Stage::running(Era::Old);
        stage.feed(Input::Signalled);
        meanwhile(&mut stage);
        stage.exit_in(0, Exit { code: Some(0), ..Exit::default() });
        stage.run_for(SECOND);
        assert!(stage.has_exited == ends && (ends || stage.can_call_once_told()));
    }
}

#[test]
fn a_result_with_nan_is_its_calls_only_answer() {
    let (mut stage, id) = in_call();
    stage.say(&format!("{{\"result\":{{\"mean\":NaN}},\"id\":{id}}}\n"));
    stage.kill();
    assert_eq!(stage.got.len(), 1, "{:?}", stage.got);
}

#[test]
fn a_line_of_a_log_with_a_calls_id_is_not_its_answer() {
    let (mut stage, id) = in_call();
    stage.say("{\"jsonrpc\":\"2.0\",\"method\":\"notifications/message\"}\n");
    for line in [
        json!({ "id": id, "msg": "began" }),
        json!({ "id": id, "error": "retrying" }),
        json!({ "jsonrpc": "2.0", "id": id }),
    ] {
        stage.say(&format!("{line}\n"));
    }
    stage.kill();
    assert!(text_of(stage.answers(id).last().unwrap()).contains("may have run"), "{:?}", stage.got);
}

#[test]
fn a_long_answer_streams_through_and_counts_and_none_of_our_lines_cuts_into_it() {
    for is_whole in [true, false] {
        let (mut stage, id) = in_call();
        stage.say(&format!("{{\"result\":{{\"text\":\"{}", "x".repeat(17 << 20)));
        assert_eq!(stage.got.len(), 1);
        if is_whole {
            stage.say(&format!("\"}},\"id\":{id}}}\n"));
        }
        stage.kill();
        let stream: String = stage.got.iter().map(|(_, piece)| &**piece).collect();
        let lines: Vec<_> = stream.lines().map(|line| line.contains("may have run")).collect();
        assert_eq!(lines, if is_whole { vec![false] } else { vec![false, true] });
    }
}

#[test]
fn a_call_that_asks_for_a_task_fails_with_an_error_and_not_with_a_result() {
    let mut stage = Stage::running(Era::Old);
    for arguments in [json!({ "dies": true }), json!({})] {
        let answer =
            stage.ask("tools/call", json!({ "name": "echo", "arguments": arguments, "task": { "ttl": 1 } }));
        assert!(answer["result"].is_null() && text_of(&answer).contains("anew"), "{answer}");
    }
    let answer = stage.ask("tools/call", json!({ "name": "echo", "arguments": { "task": 1 } }));
    assert_eq!(answer["result"]["isError"], true);
}

#[test]
fn a_listen_that_the_server_has_ended_is_not_replayed() {
    for is_cancelled in [true, false] {
        let mut stage = Stage::running(Era::New);
        let id = stage
            .send("subscriptions/listen", json!({ "notifications": { "resourceSubscriptions": ["a"] } }));
        let cancelled = json!({ "method": "notifications/cancelled", "params": { "requestId": id } });
        stage.say(&format!("{}\n", if is_cancelled { cancelled } else { json!({ "id": id, "result": {} }) }));
        stage.kill();
        assert!(stage.can_call() && stage.count("subscriptions/listen") == 1);
    }
}
