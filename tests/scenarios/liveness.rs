//! Servers that only look connected.

use mcpmend::Phase::{self, GaveUp, Healing};
use mcpmend::harness::{HOUR, Harness, MINUTE, SECOND, Seen, Server};

use crate::{agent, running};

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
    assert_eq!((probes(&agent), agent.timeline().len() - before), (vec![0, 0, 60, 120, 180], 3));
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
