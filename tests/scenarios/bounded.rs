//! Bounded for ever.

use mcpmend::Phase::{self, GaveUp, Healing};
use mcpmend::harness::{HOUR, MINUTE, SECOND, Server};
use mcpmend::status::Cause;

use crate::agent;

#[test]
fn quiet_reconnects_back_off_five_times_for_a_program_and_for_ever_for_a_remote_server() {
    let mut agent = agent([Server::stdio("db").broken(), Server::remote("web").broken()]).start();
    agent.run_for(24 * HOUR);

    let gaps: Vec<_> = agent.reconnects("web").windows(2).skip(1).map(|pair| pair[1] - pair[0]).collect();
    for (gap, round) in gaps.iter().zip(0..) {
        let base = ((15 * SECOND) << round.min(10)).min(15 * MINUTE);
        assert!((base..base + base / 5 + SECOND).contains(gap), "{round}: {gap}");
    }
    assert!(gaps.len() > 80 && gaps[10] != gaps[11]);
    assert_eq!((agent.reconnects("db").len(), agent.notices().len()), (2 + 5, 4));

    agent.server("web").failures = 0;
    agent.run_for(20 * MINUTE);
    assert_eq!(agent.states("web"), [Healing, GaveUp, Phase::Ok]);
}

#[test]
fn a_server_that_is_dead_ten_seconds_after_each_repair_is_tried_a_bounded_number_of_times() {
    let mut agent = agent([Server::stdio("db").and(|db| db.lifetime = 10 * SECOND)]).start();
    for _ in 0..300 {
        agent.say("call db");
        agent.run_for(12 * SECOND);
    }
    let db = agent.snapshot("db");
    assert_eq!((db.phase, db.cause, agent.status().counters.episodes), (GaveUp, Some(Cause::Flapping), 1));
    assert!((2 + 5..=2 + 5 + 5).contains(&agent.reconnects("db").len()));
}

#[test]
fn a_server_that_dies_every_fifteen_minutes_is_healed_every_time() {
    for agent in [agent([]), agent([]).old_cli()] {
        let mut agent = agent.with(Server::stdio("db")).start();
        for _ in 0..96 {
            agent.run_for(15 * MINUTE);
            agent.server("db").kill();
            agent.say("call db");
        }
        agent.run_for(MINUTE);
        let counters = agent.status().counters;
        assert_eq!(
            (counters.episodes, counters.repairs, counters.reconnects, counters.give_ups),
            (96, 96, 96, 0)
        );
    }
}

#[test]
fn twelve_servers_that_go_down_together_all_come_back() {
    let names: Vec<_> = (0..12).map(|number| format!("s{number}")).collect();
    let mut agent = agent(names.iter().map(|name| Server::stdio(name))).start();
    agent.run_for(10 * SECOND);
    for name in &names {
        agent.server(name).kill();
        agent.server(name).failures = 1;
        agent.say(&format!("call {name}"));
    }
    agent.run_for(70 * SECOND);
    assert!(names.iter().all(|name| agent.states(name) == [Healing, Phase::Ok]));
}

#[test]
fn the_most_servers_with_the_longest_names_and_errors_stay_within_every_limit() {
    let server = |number| {
        Server::stdio(&format!("{number:0>256}")).failing(1).and(|server| server.error = "𝕏".repeat(5000))
    };
    let mut agent = agent((0..300).map(server)).settings(|settings| settings.auto = false).start();
    agent.run_for(2 * SECOND);
    assert_eq!(
        (agent.notices().len(), agent.status().policy_trouble),
        (mcpmend::internal::MAX_SERVERS, None)
    );
}
