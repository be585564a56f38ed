//! The examples of rules, as built for WebAssembly: in a shim, and where they apply there, on an agent's pipes.

use mcpmend::Phase::{self, Healing};
use mcpmend::harness::{self, HOUR, Harness, MINUTE, SECOND, Seen, Server};
use mcpmend::internal::shim::Memory;
use serde_json::json;

use super::{Era, Habits, Stage};
use crate::policies::{example, load};

/// A shim and an agent under this example, which must pass the safety scenarios.
fn under(name: &str, change: impl FnOnce(&mut Habits)) -> (Stage, Harness) {
    let policy = load(&example(name));
    assert!(policy.info().name == "mcpmend-policy" && harness::check(&policy).passed());
    let mut stage = Stage::with(Era::Old, Some(policy.clone()), Memory::default(), change).connected();
    stage.set(|settings| settings.stateless = vec!["*".into()]);
    (stage, Harness::new(policy))
}

#[test]
fn only_a_person_may_restart_db() {
    let (mut stage, agent) = under("only_a_person", |_| {});
    stage.kill();
    let (text, took) = stage.call(json!({}));
    assert!(
        text.contains("Only the user may have it started") && took == 0 && stage.starts.len() == 1,
        "{text}"
    );
    stage.shim.heal(stage.time(), None);
    assert!(stage.can_call());

    let mut agent =
        agent.with(Server::stdio("db").failing(1)).with(Server::stdio("other").failing(1)).start();
    agent.say("hello");
    agent.run_for(HOUR);
    assert_eq!([agent.reconnects("db").len(), agent.reconnects("other").len()], [0, 1]);
    agent.heal(Some("db"));
    agent.run_for(SECOND);
    assert_eq!(agent.snapshot("db").phase, Phase::Ok);
}

#[test]
fn only_the_second_failure_in_a_minute_pages_and_each_is_recorded() {
    let (mut stage, agent) = under("second_failure", |_| {});
    let mut agent = agent.with(Server::stdio("db")).start();
    for (pause, pages) in [(5 * SECOND, 0), (2 * MINUTE, 0), (10 * SECOND, 2)] {
        stage.run_for(pause);
        stage.call(json!({ "dies": true }));
        assert!(stage.can_call());
        agent.run_for(pause);
        agent.report_dead("db", "no heartbeat");
        agent.run_for(10 * SECOND);
        assert_eq!([stage.pages.len(), agent.times(|seen| matches!(seen, Seen::Page(_))).len()], [pages; 2]);
    }
    let all = [Healing, Phase::Ok].repeat(3);
    assert_eq!((&stage.states, &agent.states("db")), (&all, &all));
}

#[test]
fn search_is_retried_for_ever() {
    let (mut stage, agent) = under("for_ever", |habits| habits.name = "search");
    stage.break_for(5 * HOUR);
    stage.run_for(6 * HOUR);
    assert!(stage.states.last() == Some(&Phase::Ok) && stage.starts.len() < 40, "{:?}", stage.starts);

    let mut agent =
        agent.with(Server::stdio("search").failing(20)).with(Server::stdio("other").failing(20)).start();
    agent.run_for(6 * HOUR);
    assert_eq!(["search", "other"].map(|name| agent.snapshot(name).phase), [Phase::Ok, Phase::GaveUp]);
}

#[test]
fn a_destructive_call_is_never_held() {
    let destructive = json!({ "name": "echo", "annotations": { "destructiveHint": true } });
    let (mut stage, _) = under("destructive", |habits| habits.tools = vec![destructive]);
    assert!(stage.can_call());

    stage.break_for(5 * SECOND);
    let (text, took) = stage.call(json!({}));
    assert!(
        text.contains("this request was not sent") && text.contains("you can repeat") && took == 0,
        "{text}"
    );
    stage.run_for(2 * SECOND);
    let other = stage.ask("tools/call", json!({ "name": "other" }));
    assert_eq!((super::text_of(&other), stage.count("tools/call")), ("echoed".into(), 2));
}
