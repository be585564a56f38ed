//! A pane's events and its policy's actions, as JSON lines that can be run again.
//!
//! A journal holds what the policy saw and did, and so no conversation and no secrets. Its contexts, events and
//! actions are in `policy::types`, with the fields and cases that `wit/policy.wit` documents.

mod format_1;
mod replay;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use replay::{Difference, Replayed, replay, replay_all};

use crate::policy::types::{Action, Context, Event, Millis, Outcome, PaneSnapshot, Settings, State};
use crate::policy::{Cost, LogLine, Policy, PolicyFault, PolicyInfo};

/// The format that this release writes, and the newest that it reads.
const FORMAT: u32 = 2;

/// The largest journal that is read. A pane starts a new file long before this.
pub const MAX_BYTES: usize = 64 << 20;

/// An episode gets a checkpoint at its start only if the last checkpoint is at least this old, to keep the journal small.
const BETWEEN_CHECKPOINTS: Millis = 10_000;

/// A journal that has been parsed.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Journal {
    /// The pane's id.
    pub pane: String,
    /// One entry for each step of the policy, in order.
    pub entries: Vec<Entry>,
    /// It was written under an earlier interface. Its steps can be shown, but no policy can take them again.
    pub is_outdated: bool,
}

/// A journal's first line.
#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    #[serde(default)]
    pane: String,
}

/// One step of the policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    /// When the step was taken, in RFC 3339.
    pub at: String,
    /// Set where the step does not simply follow from the one before, and where an episode begins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Checkpoint>,
    /// The facts that the policy was given. Its settings are in the latest checkpoint.
    pub context: Context,
    /// What happened.
    pub event: Event,
    /// What the policy made of it.
    pub decision: Decision,
    /// What it logged meanwhile.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<LogLine>,
}

/// All that a replay needs to begin at an entry. One is written at the start of a file or an episode, and after a swap, new
/// settings or lost entries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Checkpoint {
    /// The policy that decides from here on.
    pub policy: PolicyInfo,
    /// The settings that hold from here on.
    pub settings: Settings,
    /// The policy's state before the step.
    #[serde(with = "hex")]
    pub state: State,
    /// A snapshot of that state, from which another policy can start.
    pub snapshot: Option<PaneSnapshot>,
    /// Whether the step follows from the one before it. If so, a replay needs this checkpoint only to resume after a
    /// difference.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows: bool,
}

/// What a step came to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Decision {
    /// What the policy asked for.
    pub actions: Vec<Action>,
    /// The time for which it asked for its next tick.
    pub tick_at: Option<Millis>,
    /// How the policy failed, if it did. There are no actions then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
}

/// Why a text is not a journal.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum JournalError {
    #[error("it is not a journal; `mcpmend doctor AGENT` shows where an agent's are")]
    NotAJournal,
    #[error("it has format {0}, and this release reads up to {FORMAT}; upgrade mcpmend")]
    Newer(u32),
    #[error("line {0} is damaged; cut the file off before it")]
    Damaged(usize),
}

impl Journal {
    /// Reads a journal. A last line that is cut short, as by a crash or a full disk, is left out.
    pub fn parse(text: &str) -> Result<Self, JournalError> {
        let mut lines = (1..).zip(text.split_inclusive('\n')).filter(|(_, line)| !line.trim().is_empty());
        let header = lines.next().and_then(|(_, line)| serde_json::from_str(line).ok());
        let Header { format, pane } = header.ok_or(JournalError::NotAJournal)?;
        if format > FORMAT {
            return Err(JournalError::Newer(format));
        }
        let is_outdated = format < FORMAT;
        let read = |line| if is_outdated { format_1::read(line) } else { serde_json::from_str(line).ok() };
        let entries = lines.filter_map(|(number, line)| match read(line) {
            None if !line.ends_with('\n') => None,
            entry => Some(entry.ok_or(JournalError::Damaged(number))),
        });
        Ok(Self { pane, entries: entries.collect::<Result<_, _>>()?, is_outdated })
    }
}

/// One call of a policy's `step`.
pub(crate) struct StepRecord {
    pub timestamp: String,
    pub policy: Arc<Policy>,
    pub state: State,
    pub settings: Settings,
    pub context: Context,
    pub event: Event,
    pub result: Result<(Outcome, Cost), PolicyFault>,
    pub log: Vec<LogLine>,
}

/// Turns one pane's steps into the lines of one file.
#[derive(Default)]
pub(crate) struct Recorder {
    /// A hash of the state, policy and settings after the last step. A step that begins from others needs a checkpoint.
    left_off: Option<u64>,
    last_episode: u32,
    last_checkpoint: Millis,
}

impl Recorder {
    pub fn lines(&mut self, pane: &str, step: StepRecord) -> String {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

        let StepRecord { timestamp, policy, state, settings, context, event, result, log } = step;
        let settings_text = line(&settings);
        let position = |state: &State| {
            BuildHasherDefault::<DefaultHasher>::new().hash_one((
                state,
                &policy.info().sha256,
                &settings_text,
            ))
        };
        let before =
            self.left_off.replace(position(result.as_ref().map_or(&state, |(outcome, _)| &outcome.state)));
        let (follows, decision) = (before == Some(position(&state)), Decision::of(result));
        let is_wanted =
            self.begins_episode(&decision) && context.now >= self.last_checkpoint + BETWEEN_CHECKPOINTS;
        let checkpoint = (is_wanted || !follows).then(|| {
            self.last_checkpoint = context.now;
            let snapshot = policy.snapshot(&state).ok();
            Checkpoint { policy: policy.info().clone(), settings, state, snapshot, follows }
        });
        let entry = Entry { at: timestamp, checkpoint, context, event, decision, log };
        let header = before.is_none().then(|| line(&Header { format: FORMAT, pane: pane.into() }));
        header.unwrap_or_default() + &line(&entry)
    }

    fn begins_episode(&mut self, decision: &Decision) -> bool {
        let episode = |action: &Action| if let Action::Record(notice) = action { notice.episode } else { 0 };
        let latest = decision.actions.iter().map(episode).fold(self.last_episode, u32::max);
        std::mem::replace(&mut self.last_episode, latest) < latest
    }
}

fn line(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a journal is plain data") + "\n"
}

impl Decision {
    fn of(result: Result<(Outcome, Cost), PolicyFault>) -> Self {
        match result {
            Ok((Outcome { actions, tick_at, .. }, _)) => Self { actions, tick_at, fault: None },
            Err(fault) => Self { fault: Some(fault.to_string()), ..Self::default() },
        }
    }
}
