//! Servers that do not answer: frozen ones, and those that only seem so.

use mcpmend::HealOutcome;
use mcpmend::Phase::{self, Checking, Healing};
use mcpmend::harness::{HOUR, Harness, MINUTE, SECOND, Seen, Server};

use crate::{agent, running, turn};

/// From a probe to the host's word on the server's process.
const EXAMINED: u64 = 1250;

fn db() -> Harness {
    agent([Server::stdio("db")])
}

#[test]
fn a_stopped_server_is_replaced_after_twenty_seconds_of_silence_that_are_all_idle() {
    let mut agent = running(db());
    agent.server("db").freeze();
    agent.run_for(45 * SECOND);
    agent.say("work 50000");
    agent.run_for(2 * MINUTE);
    assert_eq!(agent.reconnects("db")[0] / 10, (125 * SECOND + EXAMINED) / 10);
    assert_eq!(agent.states("db"), [Healing, Phase::Ok]);
}

#[test]
fn a_server_that_uses_cpu_is_shown_as_checking_and_never_replaced() {
    let mut agent = running(db());
    agent.server("db").toil();
    agent.run_for(HOUR);
    turn(&mut agent, "hello");
    assert_eq!((agent.snapshot("db").phase, agent.heal(None)), (Checking, HealOutcome::AlreadyHealing));

    agent.server("db").come_back();
    agent.run_for(MINUTE);
    assert_eq!(
        (agent.snapshot("db").phase, agent.reconnects("db").len(), agent.notices().len()),
        (Phase::Ok, 0, 0)
    );
}

#[test]
fn a_program_that_only_waits_may_be_at_work_so_only_a_person_has_it_replaced() {
    let mut agent = running(db());
    agent.server("db").hang();
    agent.run_for(HOUR);
    turn(&mut agent, "hello");
    assert_eq!(
        (agent.snapshot("db").phase, agent.notices().len(), agent.reconnects("db").len()),
        (Checking, 0, 0)
    );

    assert_eq!(agent.heal(None), HealOutcome::Started);
    agent.run_for(3 * SECOND);
    turn(&mut agent, "call db");
    assert_eq!(agent.calls(), [true]);
}

#[test]
fn a_remote_server_may_be_busy_for_all_that_can_be_seen_so_a_turn_has_it_reconnected_only_after_ten_minutes()
{
    let mut agent = running(agent([Server::remote("web")]));
    agent.server("web").hang();
    for reconnects in [0, 1] {
        agent.run_for(9 * MINUTE);
        assert_eq!(agent.snapshot("web").phase, Checking);
        turn(&mut agent, "hello");
        assert_eq!(agent.reconnects("web").len(), reconnects);
    }
}

#[test]
fn a_server_that_answers_the_turns_own_probe_is_not_replaced() {
    let mut agent = running(db());
    agent.server("db").hang();
    agent.run_for(5 * MINUTE);
    agent.server("db").come_back();
    turn(&mut agent, "call db");
    assert_eq!((agent.calls(), agent.reconnects("db").len()), (vec![true], 0));
}

#[test]
fn three_servers_that_freeze_together_are_all_replaced_within_seconds_of_each_other() {
    let names = ["a", "b", "c"];
    let servers =
        names.into_iter().zip(1..).map(|(name, seconds)| Server::stdio(name).slow(seconds * SECOND));
    let mut agent = running(agent(servers));
    names.into_iter().for_each(|name| agent.server(name).freeze());
    agent.run_for(90 * SECOND);
    assert!(names.iter().all(|name| agent.states(name) == [Healing, Phase::Ok]));
}

#[test]
fn no_pause_of_any_length_counts_as_silence() {
    for pause in [3, 15, 19, 22, 24, 40, 600].map(|seconds| seconds * SECOND) {
        let mut agent = running(db());
        agent.server("db").freeze();
        agent.run_for(52 * SECOND);
        agent.sleep_for(pause);
        agent.run_for(16 * SECOND);
        assert_eq!((agent.snapshot("db").phase, agent.notices().len()), (Phase::Ok, 0), "{pause}");
    }
}

#[test]
fn nor_does_a_pause_of_the_cli_alone() {
    let mut agent = running(db());
    agent.server("db").freeze();
    agent.run_for(45 * SECOND);
    // It is back 25 s after the probe, and then answers at once.
    let mut delays = [24_500, 4500].into_iter();
    agent.deliver_answers(move |_| vec![delays.next().unwrap_or(0)]);
    agent.run_for(45 * SECOND);
    assert!(agent.notices().is_empty());
}

#[test]
fn a_client_that_polls_does_not_hide_a_frozen_server() {
    let mut agent = running(db());
    agent.server("db").freeze();
    for _ in 0..20 {
        agent.request(serde_json::json!({ "subtype": "mcp_status" }));
        agent.run_for(5 * SECOND);
    }
    assert_eq!(agent.states("db"), [Healing, Phase::Ok]);
}

#[test]
fn a_server_that_has_never_answered_a_probe_is_not_judged_by_its_silence() {
    let mut agent = running(agent([Server::stdio("db").and(|db| db.ignores_probes = true)]));
    agent.run_for(HOUR);
    assert!(agent.notices().is_empty() && agent.times(|seen| matches!(seen, Seen::Probe(_))).len() <= 32);
}

#[test]
fn time_does_not_count_while_a_pipe_is_blocked_or_the_machine_sleeps() {
    for pause in [Harness::block_for, Harness::sleep_for] {
        let mut agent = running(db());
        agent.deliver_answers(|_| vec![10 * MINUTE + 5 * SECOND]);
        agent.run_for(52 * SECOND);
        agent.deliver_answers(|_| vec![0]);
        pause(&mut agent, 10 * MINUTE);
        agent.run_for(MINUTE);
        assert!(agent.notices().is_empty());
    }
}

#[test]
fn time_does_not_count_while_a_reconnect_is_out() {
    let mut agent = running(db().with(Server::stdio("other")));
    agent.server("db").freeze();
    agent.server("other").kill();
    agent.server("other").start_time = 25 * SECOND;
    agent.run_for(2 * MINUTE);
    assert_eq!(agent.reconnects("db")[0] - agent.reconnects("other")[0], 45 * SECOND + EXAMINED);
}
