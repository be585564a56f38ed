//! A call that gives no sign of life, and reconnects that a person asks for.

use mcpmend::HealOutcome;
use mcpmend::Phase::{self, GaveUp};
use mcpmend::harness::{HOUR, Harness, MINUTE, SECOND, Server};
use serde_json::json;

use crate::{agent, running, turn};

fn db() -> Harness {
    agent([Server::stdio("db")])
}

fn in_call(agent: Harness, fault: fn(&mut Server)) -> Harness {
    let mut agent = running(agent);
    fault(agent.server("db"));
    agent.say("call db");
    agent
}

#[track_caller]
fn is_down_after(agent: &mut Harness, span: u64) {
    agent.run_for(span - 2 * SECOND);
    assert!(!agent.snapshot("db").is_down() && agent.notices().is_empty());
    agent.run_for(4 * SECOND);
    assert!(agent.snapshot("db").is_down() && agent.states("db") == [GaveUp]);
}

#[test]
fn after_two_silent_minutes_it_is_an_outage_and_is_still_never_cut() {
    let agents =
        [db(), db().old_cli(), agent([Server::remote("db")]), db().settings(|it| it.probe_seconds = 0)];
    for agent in agents {
        let mut agent = in_call(agent, Server::hang);
        is_down_after(&mut agent, 2 * MINUTE);
        assert_eq!((agent.status().long_calls.len(), agent.heal(None)), (1, HealOutcome::Connected));
        agent.run_for(HOUR);
        assert_eq!((agent.states("db"), agent.reconnects("db").len()), (vec![GaveUp], 0));
    }
}

#[test]
fn the_limit_is_a_setting_and_0_is_off() {
    is_down_after(&mut in_call(db().settings(|it| it.stuck_seconds = 10), Server::freeze), 10 * SECOND);

    let mut agent = in_call(db().settings(|it| it.stuck_seconds = 0), Server::freeze);
    agent.run_for(HOUR);
    assert_eq!((agent.notices().len(), agent.status().long_calls[0].seconds), (0, 3600));
}

#[test]
fn a_long_call_to_a_server_that_answers_probes_is_no_outage() {
    let mut agent = running(db());
    agent.say("call db 3600000");
    agent.run_for(HOUR + SECOND);
    assert_eq!((agent.calls(), agent.notices().len()), (vec![true], 0));
}

#[test]
fn a_long_error_that_comes_in_pieces_ends_its_call() {
    let mut agent = running(db());
    agent.say("think 3600000");
    let call = json!({ "type": "tool_use", "id": "toolu_x", "name": "mcp__db__echo", "input": {} });
    let error = json!({ "type": "tool_result", "content": "x".repeat(30_000), "is_error": true, "tool_use_id": "toolu_x" });
    for (kind, block) in [("assistant", call), ("user", error)] {
        let line = format!("{}\n", json!({ "type": kind, "message": { "content": [block] } }));
        line.as_bytes().chunks(10_000).for_each(|piece| agent.cli_writes(piece));
    }
    agent.run_for(10 * MINUTE);
    assert_eq!(agent.status().long_calls.len(), 0);
}

#[test]
fn cpu_excuses_silence_for_five_times_the_limit() {
    is_down_after(&mut in_call(db(), Server::toil), 10 * MINUTE);
}

#[test]
fn a_sign_of_life_ends_the_outage() {
    let mut agent = in_call(db(), Server::hang);
    agent.run_for(3 * MINUTE);
    agent.server("db").come_back();
    agent.run_for(MINUTE);
    assert_eq!((agent.states("db"), agent.reconnects("db").len()), (vec![GaveUp, Phase::Ok], 0));
}

#[test]
fn once_the_call_is_interrupted_the_server_is_replaced_as_any_frozen_one() {
    let mut agent = in_call(db(), Server::freeze);
    agent.run_for(3 * MINUTE);
    agent.request(json!({ "subtype": "interrupt" }));
    agent.run_for(2 * MINUTE);
    assert_eq!((agent.states("db").pop(), agent.reconnects("db").len()), (Some(Phase::Ok), 1));
}

#[test]
fn only_force_reconnects_in_a_call() {
    let mut agent = in_call(db(), Server::freeze);
    agent.run_for(3 * MINUTE);
    agent.replace("db", false);
    agent.run_for(MINUTE);
    assert!(agent.reconnects("db").is_empty());
    agent.replace("db", true);
    agent.run_for(5 * SECOND);
    assert_eq!((agent.states("db").pop(), agent.reconnects("db").len()), (Some(Phase::Ok), 1));
}

#[test]
fn a_reconnect_that_is_asked_for_waits_for_the_call_and_is_no_episode_even_with_repairs_off() {
    let mut agent = running(db().settings(|it| it.auto = false));
    let began = agent.now();
    turn(&mut agent, "call db 60000");
    agent.replace("db", false);
    agent.run_for(2 * MINUTE);
    let [at] = agent.reconnects("db")[..] else { panic!("{:?}", agent.timeline()) };
    assert_eq!(((at - began) / SECOND, agent.calls(), agent.notices().len()), (60, vec![true], 0));
}

#[test]
fn a_stuck_call_is_cut_once_the_operator_has_said_when_and_a_long_one_is_not() {
    let cutting = || db().settings(|it| it.cut_after_seconds = 300);
    let mut agent = in_call(cutting(), Server::hang);
    agent.run_for(5 * MINUTE - SECOND);
    assert_eq!(agent.reconnects("db").len(), 0);
    agent.run_for(MINUTE);
    assert_eq!((agent.reconnects("db").len(), agent.snapshot("db").phase), (1, Phase::Ok));

    let mut agent = running(cutting());
    agent.say(&format!("call db {HOUR}"));
    agent.run_for(2 * HOUR);
    assert_eq!((agent.calls(), agent.reconnects("db").len()), (vec![true], 0));
}
