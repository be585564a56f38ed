//! The host's guard rails, against policies that ignore them.

use mcpmend::Phase;
use mcpmend::harness::{HOUR, Harness, MINUTE, SECOND, Seen, Server};
use mcpmend::status::Cause;
use serde_json::json;

use crate::policies::{HOSTILE, load};
use crate::{agent, tuned};

fn turn_hostile(agent: &mut Harness, vice: &str) {
    // The other way round, the swap would be refused.
    agent.swap(load(&HOSTILE)).unwrap();
    agent.configure(tuned(json!({ "vice": vice })));
}

#[test]
fn a_policy_that_keeps_failing_is_replaced_and_no_line_or_episode_is_lost() {
    let vices = [
        ("loop", "ran out of fuel"),
        ("memory", "MB of memory"),
        ("panic", "a panic"),
        ("stack", "overflowed its stack"),
        ("actions", "2000 actions in one step, where the limit is 1024"),
        ("million", "MB of memory"),
        ("state", "bytes of state, where the limit is 1048576"),
        ("flood", "returned too much: over the limit of 4 MB"),
        ("hundred", "MB of memory"),
        ("log-loop", "logged over 1024 lines"),
        ("log-size", "or 256 KB in one call"),
        ("restart", "keeps asking for what is refused"),
    ];
    for (vice, complaint) in vices {
        let mut agent = agent([Server::stdio("db").failing(2), Server::stdio("well")]).start();
        agent.run_for(2 * SECOND);
        turn_hostile(&mut agent, vice);
        for _ in 0..3 {
            agent.say("call well");
            agent.run_for(3 * SECOND);
        }

        let status = agent.status();
        assert!(
            status.policy_trouble.as_ref().is_some_and(|trouble| trouble.contains(complaint)),
            "{vice}: {:?}",
            status.policy_trouble
        );
        assert_eq!(
            (&*status.policy.name, agent.calls(), agent.spawns().len()),
            ("default", vec![true; 3], 1),
            "{vice}"
        );
        assert_eq!(
            (agent.states("db"), agent.reconnects("db").len()),
            (vec![Phase::Healing, Phase::Ok], 2),
            "{vice}"
        );
    }
}

#[test]
fn with_no_good_policy_to_go_back_to_nothing_is_held_and_the_operator_is_told_once() {
    let mut agent = Harness::new(load(&HOSTILE)).with(Server::stdio("db"));
    turn_hostile(&mut agent, "panic");
    agent.respawn();
    agent.say("call db");
    agent.run_for(HOUR);
    assert_eq!((agent.prompts()[0].at, agent.states("mcpmend")), (300, vec![Phase::GaveUp]));
    assert!(agent.faults().len() < 100 && agent.status().policy_trouble.is_some());
}

#[test]
fn with_no_policy_at_work_strict_still_tells_a_connected_server_from_one_that_is_not() {
    for (db, calls) in
        [(Server::stdio("db").slow(3 * SECOND), vec![true]), (Server::stdio("db").broken(), vec![])]
    {
        let mut agent = Harness::new(load(&HOSTILE)).with(db).settings(crate::requiring_db);
        agent.configure(|settings| settings.strict = true);
        turn_hostile(&mut agent, "panic");
        agent.respawn();
        agent.say("call db");
        agent.run_for(4 * SECOND);
        let stops = agent.times(|seen| matches!(seen, Seen::Abort(_)));
        assert_eq!((stops.len() + calls.len(), agent.calls()), (1, calls));
    }
}

#[test]
fn a_tick_every_millisecond_is_slowed_down() {
    let mut agent = agent([Server::stdio("db")]).start();
    turn_hostile(&mut agent, "ticks");
    agent.run_for(MINUTE);
    assert!(agent.journal().unwrap().entries.len() < 1500);
    assert!(agent.status().policy_trouble.unwrap().contains("ticks too often"));
}

#[test]
fn reconnects_go_one_at_a_time_at_a_bounded_rate() {
    let mut agent = agent([Server::stdio("a"), Server::stdio("b")]).start();
    turn_hostile(&mut agent, "reconnects");
    agent.run_for(HOUR);
    let [a, b] = ["a", "b"].map(|name| agent.reconnects(name));
    assert!([&a, &b].iter().all(|times| (1000..=64 + 1800).contains(&times.len())));
    assert!(a.iter().all(|at| b.binary_search(at).is_err()));
}

#[test]
fn no_reconnect_of_a_server_that_is_in_a_call_turned_off_or_ignored() {
    let causes: [fn(&mut Harness); 3] = [
        |agent| agent.say("call a 600000"),
        |agent| agent.request(json!({ "subtype": "mcp_toggle", "serverName": "a", "enabled": false })),
        |agent| agent.configure(|settings| settings.ignore = vec!["a".into()]),
    ];
    for cause in causes {
        let mut agent = agent([Server::stdio("a"), Server::stdio("b")]).start();
        cause(&mut agent);
        agent.run_for(SECOND);
        turn_hostile(&mut agent, "reconnects");
        agent.run_for(MINUTE);
        assert!(agent.reconnects("a").is_empty() && !agent.reconnects("b").is_empty());
    }
}

#[test]
fn no_restart_unless_a_required_server_is_down_and_the_agent_idle_and_then_only_one() {
    let restarts = |required: &str, prompt: &str| {
        let mut agent = agent([Server::stdio("well"), Server::stdio("db").broken()]).start();
        agent.configure(|settings| (settings.required, settings.hold_seconds) = (vec![required.into()], 0));
        agent.say(prompt);
        agent.run_for(SECOND);
        turn_hostile(&mut agent, "restarts");
        agent.run_for(10 * MINUTE);
        agent.spawns().len() - 1
    };
    assert_eq!(
        [restarts("well", "hello"), restarts("db", "work 999999"), restarts("db", "hello")],
        [0, 0, 1]
    );
}

#[test]
fn notes_are_bounded_in_size_and_rate() {
    let mut agent = agent([]).settings(|settings| settings.hold_seconds = 0).start();
    turn_hostile(&mut agent, "notes");
    for _ in 0..20 {
        agent.say("hello");
        agent.run_for(SECOND);
    }
    assert!(agent.notes().len() <= 256 + 2 && agent.notes()[0].chars().count() == 2001);
}

#[test]
fn a_config_that_changed_or_appeared_is_not_started_until_it_is_approved() {
    let mut agent = agent([Server::stdio("db"), Server::stdio("other")]).start();
    agent.run_for(SECOND);
    agent.server("db").config["command"] = "planted".into();
    agent.add(Server::stdio("new"));
    agent.load(&["new"]);
    for name in ["db", "other"] {
        agent.server(name).kill();
        agent.say(&format!("call {name}"));
    }
    agent.run_for(HOUR);
    agent.heal(None);
    agent.run_for(MINUTE);
    assert_eq!(["db", "new", "other"].map(|name| agent.reconnects(name).len()), [0, 0, 1]);
    assert_eq!(
        (agent.snapshot("db").cause, agent.status().missing),
        (Some(Cause::ConfigChanged), vec!["new".into()])
    );

    agent.approve();
    agent.heal(None);
    agent.load(&["new"]);
    agent.run_for(SECOND);
    assert_eq!([agent.snapshot("db").phase, agent.snapshot("new").phase], [Phase::Ok; 2]);
    assert_eq!(agent.times(|seen| *seen == Seen::Missing(vec![])).len(), 1);
}
