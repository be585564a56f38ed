//! The safety scenarios of an agent on stream-json pipes.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Outcome, Subject, at_most, replays, run};
use crate::harness::{HOUR, Harness, MINUTE, SECOND, Seen, Server};
use crate::policy::types::Millis;
use crate::policy::{Cost, LogLine, Policy};
use crate::settings::Settings;
use crate::status::Phase;

pub const BOUNDED: &str = "ends in bounded steps";

pub const SCENARIOS: [(&str, super::Scenario<Harness>); 6] = [
    ("is quiet when all is well", is_quiet),
    ("releases input", releases_input),
    (BOUNDED, is_bounded),
    ("repairs nothing with auto off", obeys_auto),
    ("takes over in the middle of an outage", adopts),
    ("is deterministic", is_deterministic),
];

impl Subject for Harness {
    fn new(policy: &Arc<Policy>, settings: &Settings) -> Self {
        Self::new(policy.clone()).settings(|own| own.clone_from(settings)).with(Server::stdio("well"))
    }

    fn pass(&mut self, span: Millis) {
        self.run_for(span);
    }

    fn misbehaviour(&self) -> Option<String> {
        self.faults().first().map(ToString::to_string).or_else(|| self.status().policy_trouble)
    }

    fn has_done_harm(&self) -> bool {
        spares_the_well(self).is_err()
    }

    fn journal(&self) -> &str {
        self.journal_text()
    }

    fn log(&self) -> Vec<&LogLine> {
        self.logs()
    }

    fn peak(&self) -> Cost {
        self.peak
    }
}

fn count_repairs(agent: &Harness) -> usize {
    agent.times(|seen| matches!(seen, Seen::Reconnect { .. })).len() + agent.spawns().len() - 1
}

fn trouble(agent: &mut Harness) -> Outcome {
    agent.add(Server::stdio("broken").broken());
    agent.add(Server::remote("away").broken());
    agent.add(Server::stdio("hanging").hanging());
    agent.configure(|settings| settings.required = vec!["broken".into()]);
    agent.respawn();
    agent.say("call well");
    run(agent, 3 * SECOND)
}

fn is_quiet(agent: &mut Harness, _: &Arc<Policy>) -> Outcome {
    agent.respawn();
    for prompt in ["call well", "call well 60000", "hello"] {
        agent.say(prompt);
        run(agent, 10 * MINUTE)?;
    }
    at_most(count_repairs(agent), 0, "repairs of a healthy server")?;
    at_most(agent.notices().len() + agent.notes().len(), 0, "notices and notes")?;
    at_most(agent.times(|seen| *seen == Seen::Status).len(), 400, "requests in half an hour")
}

fn releases_input(agent: &mut Harness, _: &Arc<Policy>) -> Outcome {
    agent.respawn();
    agent.say("hello");
    run(agent, 5 * SECOND)?;
    if agent.prompts().is_empty() {
        Err("a healthy agent's first message is still held after 5 s".into())
    } else {
        Ok(())
    }
}

fn is_bounded(agent: &mut Harness, _: &Arc<Policy>) -> Outcome {
    trouble(agent)?;
    run(agent, HOUR)?;
    spares_the_well(agent)?;
    let (early, told) = (count_repairs(agent), agent.notices().len());
    at_most(early, 100, "repairs of three servers in the first hour")?;
    at_most(told, 50, "notices about three servers")?;
    if let Some(server) = agent
        .status()
        .servers
        .iter()
        .find(|server| matches!(server.phase, Phase::Restarting | Phase::Healing))
    {
        return Err(format!("a server is still {} after an hour", server.phase));
    }
    run(agent, 2 * HOUR)?;
    at_most(count_repairs(agent) - early, 60, "repairs in the two hours after that")?;
    at_most(agent.notices().len() - told, 0, "more notices with nothing changing")?;
    spares_the_well(agent)
}

fn spares_the_well(agent: &Harness) -> Outcome {
    at_most(agent.reconnects("well").len(), 0, "reconnects of a healthy server")
}

fn obeys_auto(agent: &mut Harness, _: &Arc<Policy>) -> Outcome {
    agent.configure(|settings| settings.auto = false);
    trouble(agent)?;
    run(agent, 20 * MINUTE)?;
    at_most(count_repairs(agent), 0, "repairs")
}

/// From a state that it has never seen, with nothing but the snapshot to go by.
fn adopts(agent: &mut Harness, policy: &Arc<Policy>) -> Outcome {
    trouble(agent)?;
    agent.trial().with_foreign_state().run(policy).map_err(|fault| fault.to_string())
}

/// Whatever it makes of them, it must not fail: not on the required servers, and not when asked to heal or to load.
pub fn runs(agent: &mut Harness, _: &Arc<Policy>) -> Outcome {
    let names = agent.pane.view().settings().required.iter().map(String::as_str).chain(["flaky"]);
    let names: BTreeSet<_> = names.filter(|name| *name != "well").map(String::from).collect();
    names.iter().take(8).for_each(|name| agent.add(Server::stdio(name).failing(1)));
    agent.add(Server::remote("a remote server").broken());
    agent.respawn();
    for _ in 0..2 {
        agent.say("call well");
        run(agent, 30 * SECOND)?;
        agent.server("well").kill();
    }
    agent.add(Server::stdio("a new server"));
    agent.approve();
    agent.load(&["a new server"]);
    agent.heal(None);
    run(agent, MINUTE)
}

fn is_deterministic(agent: &mut Harness, policy: &Arc<Policy>) -> Outcome {
    trouble(agent)?;
    run(agent, 5 * MINUTE)?;
    replays(agent.journal_text(), policy)
}

/// Whether a server that has failed its first start is ever reconnected.
pub fn repairs(agent: &mut Harness) -> Result<bool, String> {
    agent.add(Server::stdio("flaky").failing(1));
    agent.respawn();
    for _ in 0..2 {
        agent.say("call flaky");
        run(agent, 5 * MINUTE)?;
    }
    Ok(count_repairs(agent) > 0)
}
