//! Servers that only look connected.

use mcpmend::Phase::{self, GaveUp, Healing};
use mcpmend::harness::{HOUR, Harness, MINUTE, SECOND, Seen, Server};

use crate::agent;

fn running(agent: Harness) -> Harness {
    let mut agent = agent.start();
    agent.run_for(10 * SECOND);
    agent
}

fn probes(agent: &Harness) -> Vec<u64> {
    agent.times(|seen| matches!(seen, Seen::Probe(_))).iter().map(|at| at / SECOND).collect()
}

fn db() -> Harness {
    agent([Server::stdio("db")])
}

#[test]
fn a_healthy_pane_does_nothing_but_probe() {
    let mut agent = running(db());
    let before = agent.timeline().len();
    agent.run_for(3 * MINUTE);
    assert_eq!((probes(&agent), agent.timeline().len() - before), (vec![1, 61, 121, 181], 3));
    assert!(agent.client_output().is_empty());
}

#[test]
fn a_probe_finds_a_dead_server_before_any_call_does() {
    let mut agent = running(db());
    agent.server("db").kill();
    agent.run_for(MINUTE);
    agent.say("call db");
    agent.run_for(SECOND);
    assert_eq!((agent.states("db"), agent.calls()), (vec![Healing, Phase::Ok], vec![true]));
}

#[test]
fn a_failed_call_is_followed_up_at_once_with_probes_on_or_off_or_lacking() {
    for (agent, probed) in
        [(db(), true), (db().settings(|settings| settings.probe_seconds = 0), false), (db().old_cli(), false)]
    {
        let mut agent = running(agent);
        agent.server("db").kill();
        for _ in 0..2 {
            agent.say("call db");
            agent.run_for(SECOND);
        }
        assert_eq!((agent.calls(), probes(&agent).contains(&10)), (vec![false, true], probed));
    }
}

#[test]
fn silence_counts_after_twenty_seconds_that_are_all_idle() {
    let mut agent = running(db());
    agent.server("db").freeze();
    agent.run_for(65 * SECOND);
    agent.say("work 30000");
    agent.run_for(2 * MINUTE);
    assert_eq!(agent.reconnects("db"), [125 * SECOND]);
    assert_eq!(agent.states("db"), [Healing, Phase::Ok]);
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
    assert!(agent.notices().is_empty() && probes(&agent).len() <= 31);
}

#[test]
fn a_server_that_is_stuck_in_a_call_is_shown_but_not_reconnected() {
    let mut agent = running(db());
    agent.server("db").freeze();
    agent.say("call db");
    agent.run_for(5 * MINUTE);
    assert!(agent.status().long_calls.is_empty());
    agent.run_for(HOUR);
    let call = &agent.status().long_calls[0];
    assert_eq!((&*call.server, call.seconds, agent.reconnects("db").len()), ("db", 65 * 60, 0));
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
    assert_eq!(agent.reconnects("db")[0] - agent.reconnects("other")[0], 45 * SECOND);
}

#[test]
fn with_auto_off_a_status_that_lies_is_no_recovery() {
    let mut agent = running(db().settings(|settings| settings.auto = false));
    agent.server("db").kill();
    agent.run_for(MINUTE);
    agent.request(serde_json::json!({ "subtype": "reload_plugins" }));
    agent.run_for(HOUR);
    assert_eq!((agent.states("db"), &*agent.snapshot("db").status), (vec![GaveUp], "connected"));
}

#[test]
fn once_stdin_is_closed_nothing_is_asked_or_judged() {
    let mut agent = running(db());
    agent.server("db").freeze();
    agent.run_for(55 * SECOND);
    agent.client_closes();
    agent.run_for(HOUR);
    assert_eq!(agent.timeline().last().unwrap().1, Seen::StdinClosed);
}

#[test]
fn a_dead_server_is_found_even_if_its_name_is_masked_as_a_secret() {
    let postgres =
        Server::stdio("postgres").and(|db| db.config["env"] = serde_json::json!({ "PGUSER": "postgres" }));
    let mut agent = running(agent([postgres]));
    agent.server("postgres").kill();
    agent.run_for(MINUTE);
    assert_eq!(agent.states("postgres"), [Healing, Phase::Ok]);
}

#[test]
fn a_heal_does_not_wait_for_the_next_probe_to_find_a_dead_server() {
    let mut agent = running(db());
    agent.server("db").kill();
    agent.heal(None);
    agent.run_for(SECOND);
    assert_eq!(agent.states("db"), [Healing, Phase::Ok]);
}
