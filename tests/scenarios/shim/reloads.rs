//! Servers that are restarted when their files change.

use super::*;

fn watched() -> Stage {
    let mut it = Stage::running(Era::Old);
    it.feed(Input::Files(0));
    it
}

#[test]
fn a_burst_of_saves_is_one_restart_which_waits_for_the_call_and_announces_the_tools() {
    let mut it = watched();
    it.set(|settings| settings.auto = false);
    let call = it.send_call(json!({ "ms": 10 * SECOND }));
    it.habits.tools.push(json!({ "name": "new" }));
    for hash in 1..=60 {
        it.feed(Input::Files(hash));
        it.run_for(200);
    }
    assert_eq!((text_of(&it.answer(call)), it.starts.len()), ("echoed".into(), 1));
    it.run_for(SECOND);
    assert!(it.starts.len() == 2 && it.endings == ["MakeWay"] && it.states.is_empty());
    assert_eq!(it.told("notifications/tools/list_changed").len(), 1);
    assert!(it.call(json!({})).0.contains("earlier calls is gone"));

    it.run_for(2 * SECOND);
    let call = it.send_call(json!({ "ms": 10 * SECOND }));
    it.feed(Input::Files(61));
    assert_eq!(text_of(&it.answer(call)), "echoed");
    it.run_for(3600 * SECOND);
    assert_eq!(it.starts.len(), 3);
}

#[test]
fn a_call_right_after_a_save_runs_on_the_new_code() {
    let mut it = watched();
    it.feed(Input::Files(1));
    assert!(it.can_call() && !it.methods(1).contains(&"tools/call".into()));
}

#[test]
fn the_shim_keeps_a_subscription_open_that_it_has_promised_and_the_server_refuses() {
    let mut it = Stage::new(Era::New, |it| it.refuses = Some("subscriptions/listen"));
    it.set(|settings| drop(settings.watch.insert("db".into(), Vec::new())));
    it = it.connected();
    let id = it.send("subscriptions/listen", json!({ "notifications": { "toolsListChanged": true } }));
    it.run_for(SECOND);
    it.habits.tools.push(json!({ "name": "new" }));
    [0, 1].into_iter().for_each(|hash| it.feed(Input::Files(hash)));
    it.run_for(SECOND);
    let told = ["subscriptions/acknowledged", "tools/list_changed"]
        .map(|what| it.told(&format!("notifications/{what}")).len());
    assert_eq!((told, it.answers(id)), ([1, 1], vec![]));
}

#[test]
fn an_edit_that_is_undone_at_once_restarts_nothing() {
    let mut it = watched();
    [1, 0].into_iter().for_each(|hash| it.feed(Input::Files(hash)));
    it.run_for(60 * SECOND);
    assert_eq!(it.starts.len(), 1);
}

#[test]
fn code_that_does_not_start_is_told_at_once_and_the_next_save_tries_again() {
    let mut it = watched();
    it.habits.works_at = u64::MAX;
    it.feed(Input::Files(1));
    it.run_for(60 * SECOND);
    assert_eq!(it.starts.len(), 2);
    let (text, took) = it.call(json!({}));
    assert!(
        text.contains("exit code 1") && text.contains("since its files were changed") && took < SECOND,
        "{text}"
    );

    it.habits.works_at = 0;
    it.feed(Input::Files(2));
    it.run_for(SECOND);
    assert!(it.starts.len() == 4 && it.states.last() == Some(&Phase::Ok) && it.can_call());
}

#[test]
fn a_start_that_hangs_is_replaced_at_the_next_save_unless_the_client_waits_for_its_handshake() {
    let mut it = watched();
    for (hash, start_takes) in [(1, 3600 * SECOND), (2, 100)] {
        it.habits.start_takes = start_takes;
        it.feed(Input::Files(hash));
        it.run_for(7 * SECOND);
    }
    assert!(it.starts.len() == 3 && it.can_call());

    let mut first = Stage::new(Era::Old, |it| it.start_takes = 20 * SECOND);
    [0, 1].into_iter().for_each(|hash| first.feed(Input::Files(hash)));
    assert!(first.greet()["result"].is_object());
    first.run_for(SECOND);
    assert!(matches!(first.starts[..], [0, second] if second > 20 * SECOND));
}

#[test]
fn a_server_that_writes_a_watched_file_soon_after_each_start_is_restarted_ever_more_rarely_until_it_is_called()
 {
    for delay in [50, 1500] {
        let (mut it, mut written) = (watched(), 0);
        while it.now < 3600 * SECOND {
            if written < it.starts.len() && it.now >= it.starts[written] + delay {
                written += 1;
                it.feed(Input::Files(written as u64));
            }
            it.run_for(50);
        }
        let starts = it.starts.len();
        assert!((10..20).contains(&starts), "{:?}", it.starts);
        it.call(json!({ "ms": 100 }));
        it.run_for(300);
        assert_eq!(it.starts.len(), starts + 1);
    }
}

#[test]
fn quick_rounds_of_edit_and_call_are_never_slowed() {
    let mut it = watched();
    for hash in 1..=30 {
        it.feed(Input::Files(hash));
        it.run_for(500);
        assert!(it.starts.len() as u64 == hash + 1 && it.can_call_once_told());
    }
}
