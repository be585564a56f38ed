//! Swaps and replays on the harness.

use std::sync::{Arc, LazyLock};

use mcpmend::Phase::{self, GaveUp, Healing};
use mcpmend::harness::{Harness, MINUTE, SECOND, Server};
use mcpmend::journal::{replay, replay_all};
use mcpmend::policy::Policy;
use mcpmend::policy::types::Action;

use crate::policies::{self, BUILTIN, HOSTILE, PLAIN, load};
use crate::{agent, running, sandboxed, tuned, turn};

fn cousin() -> Arc<Policy> {
    static LOADED: LazyLock<Arc<Policy>> = LazyLock::new(|| load(&policies::COUSIN));
    LOADED.clone()
}

/// It makes three reconnects, and has other comments on its state.
fn keener() -> Arc<Policy> {
    const EDITS: &[(&str, &str, &str)] = &[
        ("src/settings/tuning.rs", "reconnects: 2,", "reconnects: 3,"),
        ("src/state.rs", "/// ", "/// Edited. "),
        ("src/agent/server.rs", "/// ", "/// Edited. "),
    ];
    static LOADED: LazyLock<Arc<Policy>> = LazyLock::new(|| load(&policies::edited("keener", EDITS)));
    LOADED.clone()
}

#[test]
fn a_swap_at_any_moment_repeats_no_step_and_loses_none() {
    let story = |from: &Arc<Policy>, swap: Option<(u64, &Arc<Policy>)>| {
        let mut agent = sandboxed().with(Server::stdio("broken").broken());
        // With equal pauses, the delay of a swap would decide whether `broken` is given up on before the restart.
        agent.configure(tuned(serde_json::json!({ "servers": { "broken": { "pause-seconds": 1 } } })));
        agent.swap(from.clone()).unwrap();
        agent.respawn();
        agent.say("hello");
        if let Some((at, to)) = swap {
            agent.run_for(at);
            agent.swap(to.clone()).unwrap();
        }
        agent.run_for(14 * SECOND - agent.now());
        agent.say("hello");
        agent.run_for(SECOND);
        let episodes: Vec<_> = agent.notices().iter().map(|notice| (notice.episode, notice.state)).collect();
        (episodes, agent.status().counters, agent.notes().len(), agent.status().safe_profile)
    };
    let unswapped = story(&BUILTIN, None);
    for at in (0..14 * SECOND).step_by(130) {
        assert_eq!(story(&BUILTIN, Some((at, &cousin()))), unswapped, "at {at}");
    }
}

#[test]
fn a_policy_can_hold_a_message_for_a_repair() {
    let hasty = load(&policies::edited(
        "hasty",
        &[("src/agent/hold.rs", "step.actions.push(Action::HoldInput);", "")],
    ));
    for (policy, works) in [(BUILTIN.clone(), true), (hasty, false)] {
        let mut agent = running(Harness::new(policy).with(Server::remote("web").broken()));
        turn(&mut agent, "hello");
        agent.server("web").failures = 0;
        turn(&mut agent, "call web");
        assert_eq!(agent.calls(), [works]);
    }
}

#[test]
fn a_policy_written_from_the_interface_alone_carries_an_episode_on_with_its_timer() {
    let mut agent = agent([Server::stdio("db").broken()]).start();
    agent.run_for(2 * SECOND);
    let due = 2 * SECOND + agent.snapshot("db").awaiting.unwrap().in_ms.unwrap();
    agent.swap(load(&PLAIN)).unwrap();
    agent.run_for(MINUTE);
    assert_eq!((agent.states("db"), &agent.reconnects("db")[1..]), (vec![Healing, GaveUp], &[due][..]));

    agent.server("db").failures = 0;
    agent.swap(BUILTIN.clone()).unwrap();
    agent.run_for(MINUTE);
    assert!(
        agent.snapshot("db").phase == Phase::Ok && agent.notices().iter().all(|notice| notice.episode == 1)
    );
}

#[test]
fn a_policy_that_cannot_adopt_is_refused_and_nothing_changes() {
    let mut agent = agent([])
        .settings(|settings| drop(settings.extra.insert("vice".into(), "unadoptable".into())))
        .start();
    assert_eq!(agent.swap(load(&HOSTILE)).unwrap_err().to_string(), "it says: not this pane");
    assert_eq!(agent.status().policy.name, "default");
}

#[test]
fn a_replay_shows_the_first_place_where_another_policy_would_differ() {
    let mut agent: Harness = agent([Server::stdio("db").broken()]).start();
    agent.run_for(MINUTE);
    let journal = agent.journal().unwrap();
    assert_eq!([&*BUILTIN, &*cousin()].map(|policy| replay(&journal, |_| Some(policy))), [None, None]);

    let keener = keener();
    let difference = replay(&journal, |_| Some(&keener)).unwrap();
    let recorded = &journal.entries[difference.entry];
    assert!(
        matches!(recorded.decision.actions[..], [Action::Record(_), Action::Page(_), Action::Tell(_)])
            && difference.instead.actions.is_empty()
    );
    assert_eq!(difference.instead.tick_at, Some(recorded.context.now + 5 * SECOND));
}

#[test]
fn a_replay_goes_on_at_each_later_incident() {
    let mut agent =
        agent([Server::stdio("db")]).settings(tuned(serde_json::json!({ "reconnects": 3 }))).start();
    for failures in [2, 0, 2] {
        agent.run_for(10 * MINUTE);
        agent.server("db").kill();
        agent.server("db").failures = failures;
        agent.say("call db");
    }
    agent.run_for(10 * MINUTE);
    let mut journal = agent.journal().unwrap();
    let policies = [BUILTIN.clone(), cousin()];
    for policy in &policies {
        let replayed = replay_all(&journal, |_| Some(policy));
        assert_eq!((replayed.compared, replayed.differences), (journal.entries.len(), vec![]));
    }

    let defaults = (&mcpmend::Settings::standalone()).into();
    journal
        .entries
        .iter_mut()
        .flat_map(|entry| &mut entry.checkpoint)
        .for_each(|it| it.settings.clone_from(&defaults));
    let [own, foreign] = policies.each_ref().map(|policy| replay_all(&journal, |_| Some(policy)).differences);
    let minutes = own.iter().map(|difference| journal.entries[difference.entry].context.now / MINUTE);
    assert_eq!((minutes.collect::<Vec<_>>(), &foreign[..]), (vec![10, 30], &own[..1]));
}

#[test]
fn an_edit_that_leaves_the_shape_of_the_state_alone_keeps_the_state_readable() {
    let mut agent = agent([Server::stdio("db").broken()]).start();
    agent.run_for(MINUTE);
    agent.configure(|settings| settings.hold_seconds = 1);
    let journal = agent.journal().unwrap();
    let state = &journal.entries.iter().rev().find_map(|entry| entry.checkpoint.as_ref()).unwrap().state;
    assert_eq!(keener().snapshot(state).unwrap().servers[0].name, "db");
    assert!(cousin().snapshot(state).is_err());
}
