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

#[test]
fn the_hosts_word_that_a_server_is_dead_beats_a_probe_but_not_a_call_in_flight() {
    let db = Server::stdio("db").and(|db| db.config["env"] = serde_json::json!({ "KEY": "the-secret" }));
    let mut agent = running(agent([db]));
    agent.say("call db 90000");
    agent.run_for(SECOND);
    agent.report_dead("db", "no heartbeat from the-secret");
    agent.run_for(80 * SECOND);
    assert_eq!((agent.reconnects("db").len(), agent.states("db")), (0, vec![Healing]));
    assert_eq!(agent.notices()[0].error.as_deref(), Some("the host reports it dead: no heartbeat from ***"));

    agent.request(serde_json::json!({ "subtype": "interrupt" }));
    agent.run_for(2 * MINUTE);
    let before = agent.reconnects("db").len();
    agent.report_dead("db", "no heartbeat");
    agent.run_for(10 * SECOND);
    assert_eq!((agent.reconnects("db").len() - before, agent.snapshot("db").phase), (1, Phase::Ok));
}

#[test]
fn a_host_that_keeps_reporting_a_server_dead_gets_a_bounded_ladder() {
    let mut agent = running(agent([Server::stdio("db")]));
    for _ in 0..3600 {
        agent.report_dead("db", "no heartbeat");
        agent.run_for(SECOND);
    }
    let (reconnects, notices) = (agent.reconnects("db").len(), agent.notices().len());
    assert!((2..=7).contains(&reconnects) && notices <= 16, "{reconnects} reconnects, {notices} notices");
    assert_eq!(agent.snapshot("db").cause, Some(mcpmend::status::Cause::Flapping));
}

#[test]
fn a_result_that_is_too_long_to_read_is_no_sign_that_its_call_worked() {
    let mut agent = running(agent([Server::stdio("db")]).settings(|settings| settings.auto = false));
    agent.report_dead("db", "no heartbeat");
    for (id, padding, phase) in [("long", 20_000, Phase::GaveUp), ("short", 10, Phase::Ok)] {
        let call = serde_json::json!({ "type": "tool_use", "id": id, "name": "mcp__db__echo" });
        agent.cli_writes(format!("{{\"type\":\"assistant\",\"content\":[{call}]}}\n").as_bytes());
        let head = format!(r#"{{"type":"user","tool_use_id":"{id}","content":"{}"#, "x".repeat(padding));
        agent.cli_writes(head.as_bytes());
        agent.cli_writes(format!("\",\"is_error\":{}}}\n", id == "long").as_bytes());
        assert_eq!(agent.snapshot("db").phase, phase, "{id}");
    }
}
