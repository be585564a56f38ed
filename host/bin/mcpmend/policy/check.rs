//! Whether a policy would run here: with these settings, and in the agents that are running.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use mcpmend::Settings;
use mcpmend::harness::{self, Finding, Verdict};
use mcpmend::internal::supervisor::control::Peer;
use mcpmend::policy::{INTERFACE, LoadError, Policy, PolicyInfo, limits};
use serde::Serialize;
use serde_json::{Value, json};

use crate::output::{BAD, BUSY, GOOD, count, indented, paint, plain, table};
use crate::peers;

/// How many of the panes that it fails in are named in the text.
const SHOWN: usize = 5;

pub enum Checked {
    Refused(LoadError),
    Tried { policy: Arc<Policy>, verdict: Verdict, panes: Panes },
}

/// What came of trying it on a copy of each running pane.
#[derive(Default, Serialize)]
pub struct Panes {
    tried: usize,
    failures: Vec<Failure>,
    /// The processes that gave no copies. Each still tries a new policy by itself.
    unreachable: Vec<String>,
}

#[derive(Serialize)]
struct Failure {
    pane: String,
    error: String,
}

impl Checked {
    pub async fn new(loaded: Result<Arc<Policy>, LoadError>, settings: &Settings) -> Result<Self> {
        let policy = match loaded {
            Ok(policy) => policy,
            Err(error) => return Ok(Self::Refused(error)),
        };
        let (verdict, panes) = (harness::check_with(&policy, settings), Panes::try_all(&policy).await?);
        Ok(Self::Tried { policy, verdict, panes })
    }

    pub fn passed(&self) -> Option<&PolicyInfo> {
        let Self::Tried { policy, verdict, panes } = self else { return None };
        (verdict.passed() && panes.failures.is_empty()).then(|| policy.info())
    }

    pub fn json(&self) -> Value {
        match self {
            Self::Refused(error) => json!({ "passed": false, "error": error.to_string() }),
            Self::Tried { policy, verdict, panes } => json!({
                "passed": self.passed().is_some(), "policy": policy.info(), "interface": INTERFACE,
                "findings": verdict.findings, "peak": verdict.peak, "panes": panes,
            }),
        }
    }

    pub fn text(&self, file: &Path) -> String {
        let (policy, verdict, panes) = match self {
            Self::Refused(error) => return mark(false, &format!("{} is refused: {error}", file.display())),
            Self::Tried { policy, verdict, panes } => (policy, verdict, panes),
        };
        let used = [
            ("fuel", verdict.peak.fuel, limits::FUEL),
            ("memory, bytes", verdict.peak.memory_bytes as u64, limits::MEMORY_BYTES as u64),
            ("state, bytes", verdict.peak.state_bytes as u64, limits::STATE_BYTES as u64),
        ];
        let rows = used.map(|(what, peak, limit)| [what.into(), peak.to_string(), limit.to_string()]);
        [
            plain(policy.info()) + "\n\n",
            mark(true, &format!("has the interface mcpmend:policy@{INTERFACE}")),
            verdict.findings.iter().map(finding).collect(),
            panes.text() + "\n",
            table(["IN ONE STEP", "MOST USED", "LIMIT"], rows),
        ]
        .concat()
    }
}

impl Panes {
    async fn try_all(policy: &Policy) -> Result<Self> {
        let mut panes = Self::default();
        for (peer, answer) in Peer::ask_all(peers::all()?, Peer::trials).await {
            let trials = answer.map_err(|error| panes.unreachable.push(peers::failure(&peer, &error)));
            for (pane, trial) in trials.unwrap_or_default() {
                panes.tried += 1;
                panes
                    .failures
                    .extend(trial.run(policy).err().map(|fault| Failure { pane, error: fault.to_string() }));
            }
        }
        Ok(panes)
    }

    fn text(&self) -> String {
        let all = count(self.tried, "running supervisor");
        let head = match self.failures.len() {
            _ if self.tried == 0 => String::new(),
            0 => mark(true, &format!("runs on a copy of {all}")),
            failed => mark(false, &format!("fails on the copy of {failed} of {all}")),
        };
        let failures =
            self.failures.iter().take(SHOWN).map(|it| indented(&format!("{}: {}", it.pane, it.error)));
        let untried =
            self.unreachable.iter().map(|line| paint(BUSY, format!("! not tried on {line}")) + "\n");
        head + &failures.chain(untried).collect::<String>()
    }
}

fn finding(finding: &Finding) -> String {
    let log = finding.log.iter().map(|line| plain(format!("| {line}")));
    let lines = finding.failure.iter().chain(&finding.remark).map(plain).chain(log);
    mark(finding.failure.is_none(), finding.scenario) + &lines.map(|line| indented(&line)).collect::<String>()
}

fn mark(is_good: bool, what: &str) -> String {
    format!("{} {}\n", if is_good { paint(GOOD, "✓") } else { paint(BAD, "✗") }, plain(what))
}
