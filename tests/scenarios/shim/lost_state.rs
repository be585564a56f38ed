//! The model hears that a process is gone before another tool call runs.

use mcpmend::harness::{MINUTE, SECOND};
use mcpmend::internal::shim::AgentConfig;
use serde_json::json;

use super::{ERAS, Era, Stage, text_of};

fn is_news(text: &str) -> bool {
    ["[mcpmend]", "anew", "not run", "earlier calls is gone", "repeat it"]
        .iter()
        .all(|words| text.contains(words))
}

fn called(era: Era, client: &'static str) -> Stage {
    let mut stage = Stage::new(era, |server| server.client = client).connected();
    assert!(stage.can_call());
    stage
}

#[test]
fn the_next_call_and_its_siblings_get_an_error_and_are_not_sent() {
    for era in ERAS {
        let mut stage = called(era, "test");
        stage.kill();
        let together = [(); 2].map(|()| stage.send_call(json!({})));
        for answer in together.map(|id| stage.answer(id)) {
            assert!(is_news(&text_of(&answer)) && answer["result"]["isError"] == true, "{answer}");
        }
        stage.run_for(900);
        assert!(is_news(&stage.call(json!({})).0) && stage.count("tools/call") == 1);
        stage.run_for(200);
        assert!(stage.can_call() && stage.can_call() && stage.states.is_empty());
    }
}

#[test]
fn the_error_of_a_call_that_was_lost_or_found_the_server_down_tells_it() {
    for dies_in_call in [true, false] {
        let mut stage = called(Era::Old, "test");
        if !dies_in_call {
            stage.break_for(MINUTE);
        }
        let (text, _) = stage.call(json!({ "dies": true }));
        assert!(text.contains("earlier calls is gone"), "{text}");
        assert!(is_news(&stage.call(json!({})).0));
        stage.run_for(MINUTE);
        assert!(stage.can_call());
    }
}

#[test]
fn a_call_that_was_cancelled_or_is_no_tool_call_tells_nobody() {
    let mut stage = called(Era::Old, "test");
    let id = stage.send_call(json!({ "ms": MINUTE }));
    stage.cancel(id);
    stage.send("resources/read", json!({ "arguments": { "dies": true } }));
    stage.run_for(MINUTE);
    assert!(stage.ask("prompts/get", json!({}))["result"].is_object());
    assert!(is_news(&stage.call(json!({})).0));
}

#[test]
fn nothing_is_told_where_nothing_can_be_lost() {
    let reader = |name| json!({ "name": name, "annotations": { "readOnlyHint": true } });
    for (stateless, tools, is_told) in [
        ("db", vec![json!({ "name": "echo" })], false),
        ("*", vec![json!({ "name": "echo" })], false),
        ("other", vec![reader("echo")], false),
        // The client has not asked for the second page.
        ("other", vec![reader("echo"), json!({ "name": "write" })], true),
    ] {
        let mut stage = Stage::new(Era::Old, |server| server.tools = tools).connected();
        stage.set(|settings| settings.stateless = vec![stateless.into()]);
        assert!(stage.can_call());
        stage.kill();
        assert_eq!(stage.can_call(), !is_told, "{stateless}");
    }
    let mut never_called = Stage::running(Era::Old);
    never_called.kill();
    assert!(never_called.can_call());
}

#[test]
fn a_call_that_its_client_may_have_dropped_does_not_run_and_its_answer_tells_nobody() {
    let mut stage = called(Era::Old, "gemini-cli-mcp-client");
    stage.break_for(6 * SECOND);
    for _ in 0..2 {
        assert!(is_news(&stage.call(json!({})).0));
        stage.run_for(2 * SECOND);
    }
    assert!(stage.can_call());

    stage.set(|settings| settings.stateless = vec!["db".into()]);
    stage.break_for(6 * SECOND);
    assert!(stage.call(json!({})).0.contains("not run") && stage.count("tools/call") == 2);
    assert!(stage.can_call());
}

#[test]
fn a_call_stops_waiting_before_its_client_does() {
    let config = AgentConfig { call_limit: Some(5 * SECOND), ..AgentConfig::default() };
    let mut stage =
        Stage::new(Era::Old, |it| (it.client, it.configs.codex) = ("codex-mcp-client", config)).connected();
    stage.habits.start_takes = MINUTE;
    stage.kill();
    let (text, took) = stage.call(json!({}));
    stage.run_for(2 * MINUTE);
    assert!(text.contains("was not sent") && took < 5 * SECOND && stage.count("tools/call") == 0, "{text}");
}
