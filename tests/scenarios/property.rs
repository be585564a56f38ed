//! Random faults, mangled answers, spawns, heals and swaps, through the real component.

use std::sync::Arc;

use mcpmend::harness::{HOUR, Harness, MINUTE, SECOND, Seen, Server};
use mcpmend::journal::replay;
use mcpmend::policy::Policy;
use mcpmend::policy::types::Action;
use mcpmend::{HealOutcome, Phase};
use proptest::prelude::*;
use proptest::test_runner::{TestError, TestRunner};

use crate::policies::{self, BUILTIN, load};
use crate::seeded;

const NAMES: [&str; 3] = ["db", "files", "web"];

#[derive(Clone, Debug)]
enum Move {
    Break(usize, u32),
    Kill(usize),
    Freeze(usize),
    Hang(usize),
    Mend(usize),
    /// The fates of answers, in rotation.
    Mangle(Vec<Vec<u64>>),
    Say(&'static str),
    Respawn,
    Heal,
    Swap,
}

fn stories() -> impl Strategy<Value = Vec<(Move, u64)>> {
    let server = || 0..NAMES.len();
    let fate = prop_oneof![4 => Just(vec![0]), 1 => prop::collection::vec(0..150 * SECOND, 0..3)];
    let any_move = prop_oneof![
        3 => (server(), prop_oneof![1..4u32, Just(u32::MAX)]).prop_map(|(server, count)| Move::Break(server, count)),
        3 => server().prop_map(Move::Kill),
        1 => server().prop_map(Move::Freeze),
        1 => server().prop_map(Move::Hang),
        1 => server().prop_map(Move::Mend),
        1 => prop::collection::vec(fate, 1..8).prop_map(Move::Mangle),
        4 => prop::sample::select(&["hello", "call db", "call web", "work 20000"]).prop_map(Move::Say),
        2 => Just(Move::Respawn),
        1 => Just(Move::Heal),
        1 => Just(Move::Swap),
    ];
    prop::collection::vec((any_move, prop_oneof![0..SECOND, 0..10 * SECOND, 0..3 * MINUTE]), 1..25)
}

fn holds(policies: [&Arc<Policy>; 2], story: &[(Move, u64)]) -> Result<(), TestCaseError> {
    let servers = [Server::stdio("db"), Server::stdio("files"), Server::remote("web")];
    let mut agent = servers
        .into_iter()
        .fold(Harness::new(policies[0].clone()), Harness::with)
        .settings(crate::requiring_db)
        .start();
    let (mut said, mut heals, mut swaps, mut respawns) = (Vec::new(), 0, 0, 0);
    for (step, pause) in story {
        match step {
            Move::Break(server, count) => agent.server(NAMES[*server]).failures = *count,
            Move::Kill(server) => agent.server(NAMES[*server]).kill(),
            Move::Freeze(server) => agent.server(NAMES[*server]).hang(),
            Move::Hang(server) => agent.server(NAMES[*server]).start_time = u64::MAX,
            Move::Mend(server) => mend(&mut agent, NAMES[*server]),
            Move::Mangle(fates) => {
                let mut fates = fates.clone().into_iter().cycle();
                agent.deliver_answers(move |subtype| {
                    if subtype.starts_with("mcp_") { fates.next().unwrap() } else { vec![0] }
                });
            }
            Move::Say(prompt) => {
                said.push(*prompt);
                agent.say(prompt);
            }
            Move::Respawn => {
                respawns += 1;
                agent.respawn();
                // What was held for the old CLI goes with it.
                said.truncate(messages(&agent).len());
            }
            Move::Heal => heals += usize::from(agent.heal(None) == HealOutcome::Started),
            Move::Swap => {
                swaps += 1;
                agent.swap(policies[swaps % 2].clone()).unwrap();
            }
        }
        agent.run_for(*pause);
    }

    // The faults go on for a while with nothing new, and then stop.
    agent.deliver_answers(|_| vec![0]);
    agent.run_for(5 * MINUTE);
    let settled = agent.now();
    agent.run_for(10 * MINUTE);
    let late = NAMES.map(|name| agent.reconnects(name).iter().filter(|&&at| at > settled).count());
    prop_assert!(late.iter().all(|&count| count <= 2 + 2 + 6), "steps are not bounded: {late:?}");
    for name in NAMES {
        mend(&mut agent, name);
    }
    for _ in &said {
        agent.request(serde_json::json!({ "subtype": "interrupt" }));
        agent.run_for(SECOND);
    }
    agent.run_for(HOUR / 3);
    // A silent remote server is left alone until it is needed.
    said.push("hello");
    agent.say("hello");
    agent.run_for(MINUTE);
    let phases = NAMES.map(|name| agent.snapshot(name).phase);
    prop_assert!(
        phases.iter().all(|phase| matches!(phase, Phase::Ok | Phase::GaveUp)) && phases[2] == Phase::Ok,
        "stuck: {phases:?}"
    );
    agent.heal(None);
    agent.run_for(MINUTE);
    prop_assert_eq!(NAMES.map(|name| agent.snapshot(name).phase), [Phase::Ok; 3], "stuck after a heal");

    prop_assert!(agent.spawns().len() - 1 - respawns <= 1 + heals, "too many restarts");
    prop_assert_eq!(agent.status().policy_trouble, None);
    let messages = messages(&agent);
    prop_assert!(
        messages.len() == said.len()
            && messages.iter().zip(&said).all(|(line, prompt)| line.contains(prompt)),
        "a message is lost"
    );

    let journal = agent.journal().unwrap();
    let mut notes_allowed = 0;
    for entry in &journal.entries {
        let count = |is_one: fn(&Action) -> bool| {
            entry.decision.actions.iter().filter(|action| is_one(action)).count()
        };
        // The model has seen a call fail that did not reach its server.
        let give_ups = count(
            |action| matches!(action, Action::Record(it) if Phase::from(it.state) == Phase::GaveUp && it.step != "call"),
        );
        let notes = count(|action| matches!(action, Action::Tell(note) if note.text.contains("is down")));
        // Withdrawing an unread "it is back" leaves the agent with the last note.
        let unsaid = count(|action| matches!(action, Action::Withdraw(_)));
        // A note that was withdrawn may be given again later.
        notes_allowed += give_ups + unsaid;
        prop_assert!(give_ups <= notes + unsaid && notes <= notes_allowed, "not one note for each give-up");
        notes_allowed -= notes;
    }
    prop_assert!(agent.times(|seen| matches!(seen, Seen::Fault(_))).is_empty());
    let difference = replay(&journal, |checkpoint| {
        policies.into_iter().map(Arc::as_ref).find(|policy| *policy.info() == checkpoint.policy)
    });
    prop_assert_eq!(difference, None);
    Ok(())
}

fn messages(agent: &Harness) -> Vec<&str> {
    let sent = str::from_utf8(agent.cli_input()).unwrap();
    sent.lines().filter(|line| line.starts_with(r#"{"type":"user""#)).collect()
}

fn mend(agent: &mut Harness, name: &str) {
    let server = agent.server(name);
    (server.failures, server.start_time) = (0, 200);
}

#[test]
fn the_default_policy_keeps_its_promises() {
    let cousin = load(&policies::COUSIN);
    let cases = std::env::var("PROPTEST_CASES").map_or(40, |cases| cases.parse().unwrap());
    TestRunner::new(seeded(cases)).run(&stories(), |story| holds([&BUILTIN, &cousin], &story)).unwrap();
}

#[test]
fn a_ladder_that_is_broken_on_purpose_is_noticed() {
    let breakages = [
        (
            "endless",
            ("src/agent/ladder.rs", "tries.reconnects < reconnects", "tries.reconnects < reconnects * 9999"),
            "not bounded",
        ),
        ("nagging", ("src/agent/ladder.rs", "|| self.told.is_unaware() {", "|| true {"), "one note"),
        (
            "trusting",
            ("src/agent/step.rs", "PATIENCE: Millis = 120 *", "PATIENCE: Millis = 999_999 *"),
            "stuck",
        ),
    ];
    for (name, edit, complaint) in breakages {
        let broken = load(&policies::edited(name, &[edit]));
        let mut runner = TestRunner::new(ProptestConfig { max_shrink_iters: 0, ..seeded(200) });
        match runner.run(&stories(), |story| holds([&broken; 2], &story)) {
            Err(TestError::Fail(reason, _)) => {
                assert!(reason.message().contains(complaint), "{name}: {reason}")
            }
            other => panic!("{name}: {other:?}"),
        }
    }
}
