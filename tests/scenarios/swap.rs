//! Swaps and replays on the harness.

use std::sync::{Arc, LazyLock};

use mcpmend::Phase::{self, GaveUp, Healing};
use mcpmend::harness::{Harness, MINUTE, SECOND, Server};
use mcpmend::journal::replay;
use mcpmend::policy::Policy;
use mcpmend::policy::types::Action;

use crate::policies::{self, BUILTIN, HOSTILE, PLAIN, load};
use crate::{agent, sandboxed};

fn cousin() -> Arc<Policy> {
    static LOADED: LazyLock<Arc<Policy>> = LazyLock::new(|| load(&policies::COUSIN));
    LOADED.clone()
}

#[test]
fn a_swap_at_any_moment_repeats_no_step_and_loses_none() {
    let story = |swap_at: Option<u64>| {
        let mut agent = sandboxed().with(Server::stdio("broken").broken()).start();
        agent.say("hello");
        agent.run_for(swap_at.unwrap_or(0));
        swap_at.inspect(|_| agent.swap(cousin()).unwrap());
        agent.run_for(14 * SECOND - agent.now());
        agent.say("hello");
        agent.run_for(SECOND);
        let episodes: Vec<_> = agent.notices().iter().map(|notice| (notice.episode, notice.state)).collect();
        (episodes, agent.status().counters, agent.notes().len(), agent.status().safe_profile)
    };
    let unswapped = story(None);
    for at in (0..14 * SECOND).step_by(130) {
        assert_eq!(story(Some(at)), unswapped, "swapped at {at}");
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

    let keener = load(&policies::edited("keener", &[("tuning.rs", "reconnects: 2,", "reconnects: 3,")]));
    let difference = replay(&journal, |_| Some(&keener)).unwrap();
    let recorded = &journal.entries[difference.entry];
    assert!(
        matches!(recorded.decision.actions[..], [Action::Notice(_), Action::Tell(_)])
            && difference.instead.actions.is_empty()
    );
    assert_eq!(difference.instead.tick_at, Some(recorded.context.now + 5 * SECOND));
}
