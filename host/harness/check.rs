//! The safety scenarios that any policy must pass, however it chooses to repair.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;

use super::{HOUR, Harness, MINUTE, SECOND, Seen, Server};
use crate::journal::{Journal, replay};
use crate::limits::LONGEST_LOG_LINE;
use crate::policy::{Cost, LogLine, Policy};
use crate::settings::Settings;
use crate::status::Phase;
use crate::text::shorten;

/// What [`check`] found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// One for each scenario.
    pub findings: Vec<Finding>,
    /// The most of each resource that any step used.
    pub peak: Cost,
}

/// The outcome of one scenario.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What a policy must do.
    pub scenario: &'static str,
    /// How this one does not.
    pub failure: Option<String>,
    /// What is worth knowing, though it is no failure.
    pub remark: Option<String>,
    /// The last lines that it logged, if it failed or was asked about the settings.
    pub log: Vec<LogLine>,
}

impl Verdict {
    /// Whether the policy is safe to swap in.
    pub fn passed(&self) -> bool {
        self.findings.iter().all(|finding| finding.failure.is_none())
    }
}

type Outcome = Result<(), String>;
type Scenario = fn(&mut Harness, &Arc<Policy>) -> Outcome;

const BOUNDED: &str = "ends in bounded steps";

const SCENARIOS: [(&str, Scenario); 6] = [
    ("is quiet when all is well", is_quiet),
    ("releases input", releases_input),
    (BOUNDED, is_bounded),
    ("repairs nothing with auto off", obeys_auto),
    ("adopts a pane in mid-episode", adopts),
    ("is deterministic", is_deterministic),
];

/// How many lines of the log a finding has.
const LOG_TAIL: usize = 10;

/// [`check_with`] the settings that the commands have by default.
pub fn check(policy: &Arc<Policy>) -> Verdict {
    check_with(policy, &Settings::standalone())
}

/// Runs the safety scenarios with the policy's own part of `settings`, and one more with all of them.
/// In each, a failed step or a complaint of the host's is a failure too.
pub fn check_with(policy: &Arc<Policy>, settings: &Settings) -> Verdict {
    let mut peak = Cost::default();
    let mut play = |scenario, story: Scenario, settings: &Settings| {
        let mut agent =
            Harness::new(policy.clone()).settings(|own| own.clone_from(settings)).with(Server::stdio("well"));
        let failure = story(&mut agent, policy).and_then(|()| behaves(&agent)).err();
        peak = peak.most(agent.peak());
        let log = last_lines(if failure.is_some() { agent.logs() } else { Vec::new() });
        (
            Finding { scenario, failure, remark: None, log },
            behaves(&agent).and(spares_the_well(&agent)).is_ok(),
        )
    };

    // One bad setting would fail every scenario.
    let (accepts, mut findings, mut settings) = (accepts(policy, settings), Vec::new(), settings.clone());
    if accepts.failure.is_some() {
        settings.extra.clear();
    }
    let own = Settings { extra: settings.extra.clone(), ..Settings::standalone() };
    for (scenario, story) in SCENARIOS {
        let (mut finding, behaved) = play(scenario, story, &own);
        // How often to try is the operator's to choose.
        let is_chosen = scenario == BOUNDED && behaved && !own.extra.is_empty() && finding.failure.is_some();
        if is_chosen && play(scenario, story, &Settings::standalone()).0.failure.is_none() {
            finding.remark = finding
                .failure
                .take()
                .map(|much| format!("Only without your policy settings. With them: {much}."));
        }
        findings.push(finding);
    }
    findings.extend([play("runs through deaths, a heal and a load", runs, &settings).0, accepts]);
    Verdict { findings, peak }
}

fn accepts(policy: &Policy, settings: &Settings) -> Finding {
    let reply = policy.call_check_settings(&settings.to_json());
    let log = last_lines(reply.log.iter().collect());
    let failure = reply.cut_short().err().map(|fault| fault.to_string());
    Finding { scenario: "accepts the settings", failure, remark: None, log }
}

fn last_lines(log: Vec<&LogLine>) -> Vec<LogLine> {
    let cut = |line: &&LogLine| LogLine { text: shorten(&line.text, LONGEST_LOG_LINE), ..(*line).clone() };
    log[log.len().saturating_sub(LOG_TAIL)..].iter().map(cut).collect()
}

fn behaves(agent: &Harness) -> Outcome {
    match (agent.faults().first(), agent.status().policy_trouble) {
        (Some(fault), _) => Err(fault.to_string()),
        (None, trouble) => trouble.map_or(Ok(()), Err),
    }
}

/// Stops at the first misbehaviour, as a day of a policy that loops would take long to simulate.
fn run(agent: &mut Harness, span: u64) -> Outcome {
    let (end, mut stride) = (agent.now() + span, 10);
    while agent.now() < end {
        agent.run_for(stride.min(end - agent.now()));
        stride = (stride * 2).min(10 * MINUTE);
        behaves(agent)?;
        at_most(agent.journal_text().len() >> 20, 32, "MB of journal")?;
    }
    Ok(())
}

fn at_most(count: usize, most: usize, what: &str) -> Outcome {
    if count <= most { Ok(()) } else { Err(format!("{count} {what}, where {most} is the most")) }
}

fn repairs(agent: &Harness) -> usize {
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
    at_most(repairs(agent), 0, "repairs of a healthy server")?;
    at_most(agent.notices().len() + agent.notes().len(), 0, "notices and notes")?;
    at_most(
        agent.times(|seen| matches!(seen, Seen::Status | Seen::Probe(_))).len(),
        400,
        "requests in half an hour",
    )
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
    let (early, told) = (repairs(agent), agent.notices().len());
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
    at_most(repairs(agent) - early, 60, "repairs in the two hours after that")?;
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
    at_most(repairs(agent), 0, "repairs")
}

/// From a state that it has never seen, with nothing but the snapshot to go by.
fn adopts(agent: &mut Harness, policy: &Arc<Policy>) -> Outcome {
    trouble(agent)?;
    agent.trial().with_foreign_state().run(policy).map_err(|fault| fault.to_string())
}

/// Whatever it makes of them, it must not fail: not on the required servers, and not when asked to heal or to load.
fn runs(agent: &mut Harness, _: &Arc<Policy>) -> Outcome {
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

fn replays(journal: &str, policy: &Policy) -> Outcome {
    let journal = Journal::parse(journal).map_err(|error| format!("its journal can't be read: {error}"))?;
    if journal.entries.first().is_none_or(|entry| entry.checkpoint.is_none()) {
        return Err("its journal has no step to replay".into());
    }
    let difference = replay(&journal, |_| Some(policy));
    difference.map_or(Ok(()), |difference| Err(format!("a replay differs at step {}", difference.entry + 1)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Runtime;

    #[test]
    fn a_journal_that_replays_nothing_proves_nothing() {
        let policy = Runtime::new(None).unwrap().builtin().unwrap();
        let mut agent = Harness::new(policy.clone()).with(Server::stdio("db")).start();
        agent.run_for(SECOND);
        let whole = agent.journal_text();
        assert_eq!(replays(whole, &policy), Ok(()));
        for broken in ["", "{\"format\":1}\n", &whole.replacen("\n{", "\n", 1)] {
            assert!(replays(broken, &policy).is_err(), "{broken}");
        }
    }
}
