//! The safety scenarios that any policy must pass, however it chooses to repair.

mod agent;
mod shim;

use std::sync::Arc;

use serde::Serialize;

use super::MINUTE;
use crate::journal::{Journal, replay};
use crate::limits::LONGEST_LOG_LINE;
use crate::policy::types::Millis;
use crate::policy::{Cost, LogLine, Policy};
use crate::settings::Settings;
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
type Scenario<S> = fn(&mut S, &Arc<Policy>) -> Outcome;

/// A simulated pane of either kind.
trait Subject {
    fn new(policy: &Arc<Policy>, settings: &Settings) -> Self;
    fn pass(&mut self, span: Millis);
    /// A failed step, or a complaint of the host's.
    fn misbehaviour(&self) -> Option<String>;
    /// Whether it has repaired a server that was well, which no setting excuses.
    fn has_done_harm(&self) -> bool {
        false
    }
    fn journal(&self) -> &str;
    fn log(&self) -> Vec<&LogLine>;
    fn peak(&self) -> Cost;
}

/// How many lines of the log a finding has.
const LOG_TAIL: usize = 10;

/// [`check_with`] the settings that the commands have by default.
pub fn check(policy: &Arc<Policy>) -> Verdict {
    check_with(policy, &Settings::standalone())
}

/// Runs the safety scenarios of an agent and of a shim with the policy's own part of `settings`, and one more with all
/// of them. In each, a failed step or a complaint of the host's is a failure too.
pub fn check_with(policy: &Arc<Policy>, settings: &Settings) -> Verdict {
    // One bad setting would fail every scenario.
    let (accepts, mut settings) = (accepts(policy, settings), settings.clone());
    if accepts.failure.is_some() {
        settings.extra.clear();
    }
    let own = Settings { extra: settings.extra.clone(), ..Settings::standalone() };
    let mut checker = Checker { policy, peak: Cost::default() };
    let mut findings = checker.play_all(&agent::SCENARIOS, agent::BOUNDED, &own);
    findings.push(checker.play("runs through deaths, a heal and a load", agent::runs, &settings).0);
    findings.extend(checker.play_all(&shim::SCENARIOS, shim::BOUNDED, &own));
    findings.extend([repairs(policy, &own), accepts]);
    Verdict { findings, peak: checker.peak }
}

struct Checker<'a> {
    policy: &'a Arc<Policy>,
    peak: Cost,
}

impl Checker<'_> {
    /// How often to try is the operator's to choose. So the `bounded` scenario only gets a remark if it fails by their settings alone.
    fn play_all<S: Subject>(
        &mut self,
        scenarios: &[(&'static str, Scenario<S>)],
        bounded: &str,
        settings: &Settings,
    ) -> Vec<Finding> {
        let mut findings = Vec::new();
        for &(scenario, story) in scenarios {
            let (mut finding, behaved) = self.play(scenario, story, settings);
            let may_be_chosen =
                scenario == bounded && behaved && !settings.extra.is_empty() && finding.failure.is_some();
            if may_be_chosen && self.play(scenario, story, &Settings::standalone()).0.failure.is_none() {
                let much = finding.failure.take();
                finding.remark =
                    much.map(|much| format!("Only without your policy settings. With them: {much}."));
            }
            findings.push(finding);
        }
        findings
    }

    /// Also says whether the policy has behaved, whatever the scenario has found.
    fn play<S: Subject>(
        &mut self,
        scenario: &'static str,
        story: Scenario<S>,
        settings: &Settings,
    ) -> (Finding, bool) {
        let mut subject = S::new(self.policy, settings);
        let failure = story(&mut subject, self.policy).err().or_else(|| subject.misbehaviour());
        self.peak = self.peak.most(subject.peak());
        let log = last_lines(if failure.is_some() { subject.log() } else { Vec::new() });
        let behaved = subject.misbehaviour().is_none() && !subject.has_done_harm();
        (Finding { scenario, failure, remark: None, log }, behaved)
    }
}

/// A policy that only watches is safe, but its author may not have meant that.
fn repairs(policy: &Arc<Policy>, settings: &Settings) -> Finding {
    let places = [
        ("on an agent's pipes", agent::repairs(&mut Subject::new(policy, settings))),
        ("in a shim", shim::repairs(&mut Subject::new(policy, settings))),
    ];
    let idle: Vec<_> =
        places.into_iter().filter(|(_, repairs)| *repairs == Ok(false)).map(|(place, _)| place).collect();
    let remark = (!idle.is_empty())
        .then(|| format!("It never repaired a server that had failed once {}.", idle.join(" or ")));
    Finding { scenario: "was tried on a server that fails once", failure: None, remark, log: Vec::new() }
}

fn accepts(policy: &Policy, settings: &Settings) -> Finding {
    let reply = policy.call_check_settings(&settings.into());
    let log = last_lines(reply.log.iter().collect());
    let failure = reply.cut_short().err().map(|fault| fault.to_string());
    Finding { scenario: "accepts the settings", failure, remark: None, log }
}

fn last_lines(log: Vec<&LogLine>) -> Vec<LogLine> {
    let cut = |line: &&LogLine| LogLine { text: shorten(&line.text, LONGEST_LOG_LINE), ..(*line).clone() };
    log[log.len().saturating_sub(LOG_TAIL)..].iter().map(cut).collect()
}

/// Stops at the first misbehaviour, as a day of a policy that loops would take long to simulate.
fn run(subject: &mut impl Subject, span: Millis) -> Outcome {
    let (mut left, mut stride) = (span, 10);
    while left > 0 {
        subject.pass(stride.min(left));
        (left, stride) = (left.saturating_sub(stride), (stride * 2).min(10 * MINUTE));
        subject.misbehaviour().map_or(Ok(()), Err)?;
        at_most(subject.journal().len() >> 20, 32, "MB of journal")?;
    }
    Ok(())
}

fn at_most(count: usize, most: usize, what: &str) -> Outcome {
    if count <= most { Ok(()) } else { Err(format!("{count} {what}, where {most} is the most")) }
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
    use crate::harness::{Harness, SECOND, Server};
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
