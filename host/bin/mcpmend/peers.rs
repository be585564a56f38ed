//! Reaching this user's supervising processes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use mcpmend::PaneStatus;
use mcpmend::internal::supervisor::control::{Peer, PeerError, default_folder};
use mcpmend::internal::unix::Process;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

/// How long a command waits for repairs. An agent's shell command is cut off after two minutes.
pub const REPAIR_WAIT: Duration = Duration::from_secs(75);

/// How many panes are worked on at a time. It stays below the usual limit on descriptors.
const AT_ONCE: usize = 512;

/// Every running pane, and a line for each process that would not say.
#[derive(Default)]
pub struct Census {
    pub panes: Vec<(Peer, PaneStatus)>,
    pub unreachable: Vec<String>,
    /// The wrappers and shims that are stopped together with their agents, as by Ctrl-Z. That is no fault.
    pub suspended: Vec<Process>,
}

/// The pane of the agent that has run this command.
pub fn own_pane() -> Option<String> {
    std::env::var(mcpmend::internal::supervisor::PANE_VARIABLE).ok().filter(|id| !id.is_empty())
}

/// Whether a model will read what this command prints. Each agent sets one of these for the commands that it runs.
pub fn is_inside_agent() -> bool {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    own_pane().is_some()
        || ["CLAUDECODE", "CODEX_THREAD_ID", "GEMINI_CLI", "OPENCODE"].into_iter().any(is_set)
}

pub fn all() -> Result<Vec<Peer>> {
    let folder = default_folder();
    Peer::all(&folder).with_context(|| format!("can't look for agents in {}", folder.display()))
}

pub async fn census() -> Result<Census> {
    census_of(|_| true).await
}

/// Asks only the wanted processes, and those that can't be seen.
pub async fn census_of(is_wanted: impl Fn(&Process) -> bool) -> Result<Census> {
    let (mut census, mut asked) = (Census::default(), Vec::new());
    for peer in all()? {
        match peer.pid().and_then(Process::read) {
            Some(process) if !is_wanted(&process) => {}
            Some(process) if is_suspended(&process) => census.suspended.push(process),
            _ => asked.push(peer),
        }
    }
    for (peer, answer) in Peer::ask_all(asked, Peer::panes).await {
        match answer {
            Ok(panes) => census.panes.extend(panes.into_iter().map(|pane| (peer.clone(), pane))),
            Err(error) => census.unreachable.push(failure(&peer, &error)),
        }
    }
    // Shorter first, so that numbers are in order.
    census.panes.sort_by(|(_, a), (_, b)| (a.id.len(), &a.id).cmp(&(b.id.len(), &b.id)));
    census.unreachable.sort();
    Ok(census)
}

pub fn is_shim(process: &Process) -> bool {
    process.details().line.get(1).is_some_and(|word| word == "shim")
}

/// A shim's agent is its parent, and a wrapper's is its child.
fn is_suspended(peer: &Process) -> bool {
    peer.is_stopped()
        && match is_shim(peer) {
            true => peer.parent().is_some_and(|agent| agent.is_stopped()),
            false => peer.children().iter().all(Process::is_stopped),
        }
}

impl Census {
    /// Whether the wrapper or shim of this pane runs, and has not answered.
    pub fn has_missed(&self, pane: &str) -> bool {
        self.unreachable.iter().any(|line| line.starts_with(&format!("process {pane}:")))
            || self.suspended.iter().any(|peer| peer.pid.to_string() == pane)
    }
}

pub fn failure(peer: &Peer, error: &PeerError) -> String {
    format!("process {}: {error}", peer.pid().unwrap_or_default())
}

/// The results are in the order of the jobs.
pub async fn at_once<T: Send + 'static>(
    jobs: impl Iterator<Item: Future<Output = T> + Send + 'static>,
) -> Vec<T> {
    let turns = Arc::new(Semaphore::new(AT_ONCE));
    let numbered = jobs.enumerate().map(|(number, job)| {
        let turns = turns.clone();
        async move {
            let _turn = turns.acquire().await;
            (number, job.await)
        }
    });
    let mut done = JoinSet::from_iter(numbered).join_all().await;
    done.sort_by_key(|(number, _)| *number);
    done.into_iter().map(|(_, result)| result).collect()
}

/// Asks for a pane's status, ever less often, until that `is_awaited` or the time is up.
pub async fn wait(
    peer: &Peer,
    id: &str,
    deadline: Instant,
    is_awaited: impl Fn(&PaneStatus) -> bool,
) -> Result<PaneStatus, PeerError> {
    let began = Instant::now();
    loop {
        let pane = peer.pane(id).await?;
        if is_awaited(&pane) || Instant::now() > deadline {
            return Ok(pane);
        }
        sleep((began.elapsed() / 8).clamp(Duration::from_millis(50), Duration::from_secs(1))).await;
    }
}
