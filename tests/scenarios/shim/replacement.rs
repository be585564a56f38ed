//! A new process takes over the client's session.

use mcpmend::harness::{MINUTE, SECOND};
use mcpmend::internal::shim::Input;
use serde_json::json;

use super::{ERAS, Era, Habits, Stage, parsed, text_of};

const CHANGED: &str = "notifications/tools/list_changed";

fn replace(stage: &mut Stage) {
    stage.set(|settings| settings.stateless = vec!["db".into()]);
    stage.kill();
    stage.ask("resources/read", json!({}));
    stage.run_for(2 * MINUTE);
}

#[test]
fn it_gets_the_handshake_the_log_level_and_the_subscriptions_and_the_client_hears_only_that_those_may_have_changed()
 {
    let mut stage = Stage::running(Era::Old);
    stage.ask("logging/setLevel", json!({ "level": "debug" }));
    for (method, uri) in [("subscribe", "a"), ("subscribe", "b"), ("unsubscribe", "a")] {
        stage.ask(&format!("resources/{method}"), json!({ "uri": uri }));
    }
    let got = stage.got.len();
    replace(&mut stage);
    let setup =
        ["initialize", "notifications/initialized", "logging/setLevel", "resources/subscribe", "tools/list"];
    assert_eq!(stage.methods(2)[..5], setup);
    assert!(stage.heard.iter().any(|(number, line)| *number == 2 && line.contains("\"b\"")));
    let [update] = &stage.told("notifications/resources/updated")[..] else { panic!("{:?}", stage.got) };
    assert_eq!((&update["params"]["uri"], stage.got.len()), (&json!("b"), got + 2));
}

#[test]
fn a_list_that_differs_is_announced_and_in_the_new_era_on_its_subscription() {
    for era in ERAS {
        let mut stage = Stage::running(era);
        let wish = json!({ "notifications": { "toolsListChanged": true } });
        let listen = (era == Era::New).then(|| stage.send("subscriptions/listen", wish));
        stage.run_for(SECOND);
        replace(&mut stage);
        assert!(stage.told(CHANGED).is_empty());
        stage.habits.tools.push(json!({ "name": "shout" }));
        replace(&mut stage);
        let [change] = &stage.told(CHANGED)[..] else { panic!("{:?}", stage.got) };
        assert_eq!(change["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"], json!(listen));
        let acknowledged = stage.told("notifications/subscriptions/acknowledged").len();
        assert_eq!((stage.count("subscriptions/listen"), acknowledged), listen.map_or((0, 0), |_| (3, 1)));
    }
}

#[test]
fn an_answer_that_was_meant_for_the_old_process_does_not_reach_the_new() {
    let mut stage = Stage::running(Era::Old);
    stage.call(json!({ "asks": true }));
    replace(&mut stage);
    assert_eq!(stage.told("notifications/cancelled")[0]["params"]["requestId"], 0);
    stage.call(json!({ "asks": true }));

    for (question, roots) in stage.told("roots/list").iter().zip(["old", "new"]) {
        stage.write(json!({ "id": question["id"], "result": roots }));
    }
    let answers = stage.heard.iter().map(|(_, line)| parsed(line)).filter(|it| it.get("result").is_some());
    assert_eq!(answers.collect::<Vec<_>>(), [json!({ "id": 0, "result": "new" })]);
}

#[test]
fn its_own_requests_are_answered_before_it_is_up_and_after_the_shim_has_turned_into_a_plain_relay() {
    let mut stage = Stage::running(Era::Old);
    stage.call(json!({ "asks": true }));
    stage.habits.start_takes = MINUTE;
    stage.kill();
    stage.send("resources/read", json!({}));
    for _ in 0..2 {
        stage.feed(Input::Server(b"{\"id\":5,\"method\":\"ping\"}\n"));
        let id = stage.told("ping").pop().unwrap()["id"].take();
        stage.write(json!({ "id": id, "result": {} }));
        assert_eq!(stage.heard.pop(), Some((2, "{\"id\":5,\"result\":{}}\n".into())));
        stage.run_for(2 * MINUTE);
        stage.write(json!([{ "method": "batched" }]));
    }
}

#[test]
fn a_clients_ping_is_answered_while_there_is_no_process() {
    let mut stage = Stage::running(Era::Old);
    stage.habits.works_at = u64::MAX;
    stage.kill();
    let id = stage.send("ping", json!({}));
    assert_eq!(stage.answers(id)[0]["result"], json!({}));
}

#[test]
fn a_call_waits_until_the_new_process_has_had_the_clients_roots_also_after_a_handshake_from_memory() {
    let mut first = Stage::new(Era::Old, |server| server.asks_for_roots = Some(500)).connected();
    first.kill();
    let mut later = Stage::with(Era::Old, first.slot.current(), first.memory.clone(), |server| {
        (server.works_at, server.asks_for_roots) = (SECOND, Some(500));
    })
    .connected();
    for stage in [&mut first, &mut later] {
        let id = stage.send_call(json!({}));
        stage.run_for(3 * SECOND);
        assert_eq!(stage.count("tools/call"), 0);
        let question = stage.told("roots/list").pop().unwrap();
        stage.write(json!({ "id": question["id"], "result": { "roots": [] } }));
        assert_eq!((stage.count("tools/call"), &*text_of(&stage.answer(id))), (0, "echoed"));
    }
}

#[test]
fn that_wait_is_bounded_and_is_not_for_a_server_that_asks_only_in_a_call() {
    for (asks_by_itself, waits) in [(true, [10, 0]), (false, [0, 0])] {
        let mut stage =
            Stage::new(Era::Old, |server| server.asks_for_roots = asks_by_itself.then_some(0)).connected();
        stage.set(|settings| settings.stateless = vec!["db".into()]);
        stage.call(json!({ "asks": true }));
        stage.habits.asks_for_roots = None;
        let wait = |()| {
            stage.kill();
            stage.call(json!({})).1 / SECOND
        };
        assert_eq!([(); 2].map(wait), waits);
    }
}

#[test]
fn what_differs_from_what_the_client_was_given_is_told_once_and_first() {
    type Change = fn(&mut Habits);
    let changes: [(Change, &str); 5] = [
        (|it| it.greeting["serverInfo"] = json!({ "name": "other" }), "another name or version"),
        (|it| it.greeting["protocolVersion"] = "2024-11-05".into(), "another version of the protocol"),
        (|it| it.refuses = Some("logging/setLevel"), "refused to restore"),
        (
            |it| it.tools[0]["inputSchema"] = json!({ "required": ["x"] }),
            "tool \"echo\" is gone, or has other",
        ),
        (|it| it.tools[0]["name"] = "shout".into(), "tool \"echo\" is gone"),
    ];
    for (change, words) in changes {
        let mut stage = Stage::running(Era::Old);
        stage.ask("logging/setLevel", json!({ "level": "debug" }));
        change(&mut stage.habits);
        stage.kill();
        let (text, _) = stage.call(json!({}));
        assert!(text.contains(words) && text.contains("not run") && stage.count("tools/call") == 0, "{text}");
        stage.run_for(2 * SECOND);
        assert!(stage.can_call());
    }
}

#[test]
fn a_tool_that_has_only_moved_to_another_page_or_has_a_new_neighbour_is_no_news() {
    let mut stage = Stage::running(Era::Old);
    stage.habits.tools.insert(0, json!({ "name": "shout" }));
    stage.kill();
    assert!(stage.can_call() && stage.told(CHANGED).len() == 1);
}

#[test]
fn a_refused_handshake_is_told_and_its_words_are_only_logged() {
    let mut stage = Stage::running(Era::Old);
    stage.habits.refuses = Some("initialize");
    stage.kill();
    let (told, _) = stage.call(json!({}));
    assert!(told.contains("it refuses the handshake") && !told.contains("not now"), "{told}");
    assert!(stage.logged.contains("not now"));
}
