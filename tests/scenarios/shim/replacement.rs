//! A new process takes over the client's session.

use mcpmend::harness::{MINUTE, SECOND};
use mcpmend::shim::Input;
use serde_json::json;

use super::{ERAS, Era, Stage, parsed};

const CHANGED: &str = "notifications/tools/list_changed";

fn replace(stage: &mut Stage) {
    stage.kill();
    stage.run_for(2 * MINUTE);
}

#[test]
fn it_gets_the_handshake_the_log_level_and_the_subscriptions_and_the_client_sees_none_of_that() {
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
    assert_eq!(stage.got.len(), got);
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
        stage.habits.tools.push("shout");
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
fn its_own_requests_are_answered_before_it_is_up_and_after_the_shim_has_stepped_aside() {
    let mut stage = Stage::running(Era::Old);
    stage.call(json!({ "asks": true }));
    stage.habits.start_takes = MINUTE;
    stage.kill();
    for _ in 0..2 {
        stage.feed(Input::Server(b"{\"id\":5,\"method\":\"ping\"}\n"));
        let id = stage.told("ping").pop().unwrap()["id"].take();
        stage.write(json!({ "id": id, "result": {} }));
        assert_eq!(stage.heard.pop(), Some((2, "{\"id\":5,\"result\":{}}\n".into())));
        stage.run_for(2 * MINUTE);
        stage.write(json!([]));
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
