//! Steps that fail: no event is lost to one, and a policy is replaced only where it fails.

use std::fs;

use mcpmend::harness::{Harness, MINUTE, SECOND, Seen, Server};
use mcpmend::{Event, Invocation, PaneHandle, PaneOptions, PolicyChange, Settings, Supervisor, SwapError};
use serde_json::{Value, json};

use crate::policies::{BUILTIN, COUSIN, FRAGILE, PLAIN, load};
use crate::{agent, running, supervisor, tuned, turn};

fn fragile(own: Value) -> Harness {
    let mut agent = running(agent([Server::stdio("db"), Server::remote("web").broken()]));
    agent.swap(load(&FRAGILE)).unwrap();
    agent.configure(tuned(own));
    agent
}

fn load_new(agent: &mut Harness, server: Server) {
    agent.add(server);
    agent.approve();
    agent.load(&["new"]);
}

fn missing(agent: &Harness) -> Vec<Seen> {
    agent
        .timeline()
        .iter()
        .map(|(_, seen)| seen.clone())
        .filter(|seen| matches!(seen, Seen::Missing(_)))
        .collect()
}

#[test]
fn whichever_event_a_policy_fails_on_the_story_ends_as_if_it_had_not() {
    let story = |sign: &str| {
        let mut agent = fragile(json!({ "fails-on": sign }));
        turn(&mut agent, "call db");
        load_new(&mut agent, Server::stdio("new"));
        agent.run_for(2 * SECOND);
        let healed = agent.heal(Some("web"));
        agent.run_for(7 * SECOND);
        agent.server("db").kill();
        turn(&mut agent, "call db");
        agent.report_dead("new", "no heartbeat");
        agent.server("web").failures = 0;
        turn(&mut agent, "call web");
        let states = ["db", "web", "new"].map(|server| agent.states(server));
        ((missing(&agent), healed, agent.calls(), states, agent.notes().len()), agent.status())
    };
    let (expected, status) = story("nothing at all");
    assert_eq!((&expected.0[..], &expected.2[..]), (&[Seen::Missing(vec![])][..], &[true, false, true][..]));
    assert_eq!((&*status.policy.name, status.policy_trouble), ("fragile", None));

    for sign in [
        "Load",
        "HealNow",
        "Demand",
        "downstream_unreachable",
        "NoteDelivered",
        "ReportedDead",
        "Answer",
        "Tick",
    ] {
        let (outcome, status) = story(sign);
        let trouble = status.policy_trouble.expect(sign);
        assert_eq!((&outcome, &*status.policy.name), (&expected, "default"), "{sign}");
        assert!(
            trouble.contains("src/component.rs:") && trouble.contains(&format!("can't bear {sign}")),
            "{trouble}"
        );
    }
}

#[test]
fn an_event_is_given_again_and_a_failure_that_passes_costs_the_policy_nothing() {
    let mut agent = fragile(json!({ "fails-on": "Load", "fails-until": 10_100 }));
    load_new(&mut agent, Server::stdio("new"));
    agent.run_for(2 * SECOND);
    assert_eq!((agent.faults().len(), missing(&agent)), (2, vec![Seen::Missing(vec![])]));
    assert_eq!(agent.status().policy.name, "fragile");
}

#[test]
fn with_no_policy_to_go_back_to_a_load_ends_at_once() {
    let mut agent = running(Harness::new(load(&FRAGILE)).settings(tuned(json!({ "fails-on": "Load" }))));
    load_new(&mut agent, Server::stdio("new"));
    agent.run_for(SECOND);
    assert_eq!(missing(&agent), [Seen::Missing(vec!["new".into()])]);
}

#[test]
fn a_load_is_not_lost_to_a_swap_either() {
    // The plain policy loads nothing, and says so.
    for (policy, left) in [(&COUSIN, vec![]), (&FRAGILE, vec![]), (&PLAIN, vec!["new".into()])] {
        let mut agent = running(agent([]));
        load_new(&mut agent, Server::stdio("new").slow(2 * SECOND));
        agent.run_for(SECOND);
        agent.swap(load(policy)).unwrap();
        agent.run_for(MINUTE);
        assert_eq!((missing(&agent), agent.reconnects("new").len()), (vec![Seen::Missing(left)], 1));
    }
}

#[test]
fn a_server_that_has_just_been_loaded_is_not_loaded_again_by_the_next_policy() {
    let mut agent = fragile(json!({ "fails-on": r#"{\"subtype\":\"success\"}"# }));
    load_new(&mut agent, Server::stdio("new"));
    agent.run_for(3 * SECOND);
    assert_eq!((&*agent.status().policy.name, agent.reconnects("new").len()), ("default", 1));
    assert_eq!(missing(&agent), [Seen::Missing(vec![])]);
}

#[test]
fn a_message_does_not_overtake_an_event_that_waits_for_another_try() {
    let mut agent = fragile(json!({ "fails-on": "ReportedDead" }));
    agent.server("db").kill();
    agent.report_dead("db", "no heartbeat");
    agent.say("call db");
    agent.run_for(5 * SECOND);
    assert_eq!((agent.faults().len(), agent.calls()), (2, vec![true]));
}

#[test]
fn a_swap_is_refused_if_the_policy_would_fail_on_this_panes_next_steps() {
    for sign in ["Tick", "an-odd-name"] {
        let mut agent = agent([Server::stdio("an-odd-name").broken()])
            .settings(tuned(json!({ "fails-on": sign })))
            .start();
        agent.run_for(SECOND);
        agent.swap(load(&PLAIN)).unwrap();
        let refusal = agent.swap(load(&FRAGILE)).unwrap_err().to_string();
        assert!(refusal.contains("can't bear") && agent.status().policy.name == "plain", "{refusal}");
    }
}

#[test]
fn new_settings_give_a_policy_that_has_failed_another_chance() {
    let mut agent = fragile(json!({ "fails-on": "Tick" }));
    agent.run_for(MINUTE);
    agent.configure(|settings| settings.hold_seconds = 3);
    assert_eq!(agent.status().policy, *BUILTIN.info());
    agent.configure(tuned(json!({})));
    assert_eq!((&*agent.status().policy.name, agent.status().policy_trouble), ("fragile", None));
}

/// Panes under a policy that fails when it is asked to heal.
async fn fleet(size: usize) -> (Supervisor, Vec<PaneHandle>) {
    let supervisor =
        supervisor::start(|options| tuned(json!({ "fails-on": "HealNow" }))(&mut options.settings)).await;
    let mut panes = Vec::new();
    for number in 0..size {
        let mut pane = supervisor.open(PaneOptions::new(number.to_string())).unwrap();
        pane.begin(Invocation::new("claude", "/nowhere").envs([("HOME", "/nowhere")])).await.unwrap();
        panes.push(pane);
    }
    supervisor.swap_policy(fs::read(&*FRAGILE).unwrap()).await.unwrap();
    (supervisor, panes)
}

fn running_fragile(supervisor: &Supervisor) -> usize {
    supervisor.snapshots().iter().filter(|pane| pane.policy.name == "fragile").count()
}

#[tokio::test]
async fn a_policy_is_replaced_everywhere_only_once_it_has_failed_in_three_panes_and_a_quarter_of_all() {
    for (size, many) in [(4, 3), (20, 5)] {
        let (supervisor, _panes) = fleet(size).await;
        let mut events = supervisor.events();
        for failed in 1..many {
            supervisor.heal_now(&failed.to_string(), None).unwrap();
            let event = events.try_recv().unwrap();
            assert!(
                matches!(event, Event::Policy(PolicyChange::FellBack { pane, .. }) if pane == failed.to_string())
            );
            assert_eq!(running_fragile(&supervisor), size - failed);
            assert_eq!(
                supervisor.snapshots().iter().filter(|pane| pane.policy_trouble.is_some()).count(),
                failed
            );
        }
        supervisor.heal_now("0", None).unwrap();
        assert!(matches!(events.try_recv().unwrap(), Event::Policy(PolicyChange::Demoted { .. })));
        assert_eq!(supervisor.policy().unwrap().info(), BUILTIN.info());
        while running_fragile(&supervisor) > 0 {
            tokio::task::yield_now().await;
        }
    }
}

#[tokio::test]
async fn panes_that_have_closed_do_not_count_and_the_same_policy_can_be_swapped_in_again() {
    let (supervisor, mut panes) = fleet(4).await;
    for id in ["3", "2", "1"] {
        supervisor.heal_now(id, None).unwrap();
        panes.truncate(id.parse().unwrap_or(0).max(2));
    }
    assert_eq!(running_fragile(&supervisor), 1);
    supervisor.swap_policy(fs::read(&*FRAGILE).unwrap()).await.unwrap();
    assert_eq!((running_fragile(&supervisor), supervisor.snapshot("1").unwrap().policy_trouble), (2, None));
    assert_eq!(supervisor.rollback_policy().await.unwrap().policy, *BUILTIN.info());
}

#[tokio::test]
async fn settings_that_the_policy_refuses_or_would_fail_with_change_nothing() {
    let (supervisor, _panes) = fleet(1).await;
    let set = async |own: Value| supervisor.set_policy_settings(serde_json::from_value(own).unwrap()).await;
    assert!(matches!(set(json!({ "reconnects": -1 })).await, Err(SwapError::Settings(_))));
    assert!(
        matches!(set(json!({ "fails-on": "Tick" })).await, Err(SwapError::Step { pane, .. }) if pane == "0")
    );
    supervisor.heal_now("0", None).unwrap();
    assert_eq!(running_fragile(&supervisor), 0, "the old ones have stayed");
}

#[tokio::test]
async fn new_settings_reach_open_and_later_panes_but_not_one_with_its_own() {
    let (supervisor, _panes) = fleet(1).await;
    let (mut same, mut own) = (Settings::standalone(), Settings::standalone());
    tuned(json!({ "fails-on": "HealNow" }))(&mut same);
    tuned(json!({ "fails-on": "Heal" }))(&mut own);
    let _same = supervisor.open(PaneOptions::new("same").settings(same)).unwrap();
    let _own = supervisor.open(PaneOptions::new("own").settings(own)).unwrap();
    let mut bad = Settings::standalone();
    tuned(json!({ "reconnects": -1 }))(&mut bad);
    let _bad = supervisor.open(PaneOptions::new("bad").settings(bad)).unwrap();
    supervisor.set_policy_settings(Default::default()).await.unwrap();
    supervisor.set_auto(false);
    let _later = supervisor.open(PaneOptions::new("later")).unwrap();

    let after_a_heal = |id| supervisor.heal_now(id, None).and(supervisor.snapshot(id)).unwrap().policy.name;
    assert_eq!(["0", "same", "later", "own"].map(after_a_heal), ["fragile", "fragile", "fragile", "default"]);
}
