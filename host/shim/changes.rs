//! What the model must hear of a new process before another tool call runs.

use std::collections::{BTreeMap, BTreeSet};

/// A call that comes within this many milliseconds of an error with news is taken for a *sibling* of the failed call: the model
/// wrote both in one message, before it could read the news.
const SIBLINGS: u64 = 1000;

/// The most changes that are kept for one error. More would only lengthen its text.
const MOST: usize = 8;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// A process that has had tool calls is gone.
    StateLost,
    /// The server gives another name or version than the client was given.
    Identity,
    /// It speaks another version of the protocol than the client was given.
    Protocol,
    /// It has refused the client's log level or one of its subscriptions.
    RefusedSetup,
    /// The client has had its tools from memory, and the process has not listed its own.
    Unlisted,
    /// A lazy server has these instructions, and the client was given others.
    Instructions(String),
    /// The tool of this name is gone, or is not as the client was given it. For a lazy server, it is now as the text says.
    Tool(String, Option<String>),
}

pub type ChangeSet = BTreeSet<Change>;

#[derive(Default)]
pub struct Changes {
    untold: ChangeSet,
    /// Each of these tools becomes a change once it is called.
    outdated_tools: BTreeMap<String, Option<String>>,
    /// The latest news, and when it was told, in real time.
    told: Option<(u64, ChangeSet)>,
}

impl Changes {
    pub fn add(&mut self, change: Change) {
        self.untold.extend((self.untold.len() < MOST).then_some(change));
    }

    pub fn outdate(&mut self, tools: impl Iterator<Item = (String, Option<String>)>) {
        self.outdated_tools.extend(tools);
    }

    pub fn tool_is_called(&mut self, name: impl FnOnce() -> Option<String>) {
        if !self.outdated_tools.is_empty()
            && let Some((name, text)) = name().and_then(|name| self.outdated_tools.remove_entry(&name))
        {
            self.add(Change::Tool(name, text));
        }
    }

    /// The changes that a call which arrived at this time must be told of. If there are none, the call may run.
    pub fn for_call(&self, arrived: u64) -> ChangeSet {
        self.untold.iter().chain(self.just_told(arrived).into_iter().flatten()).cloned().collect()
    }

    /// Whether a call that arrived at this time may be a sibling of the one whose error had the latest news.
    pub fn is_sibling(&self, arrived: u64) -> bool {
        self.just_told(arrived).is_some()
    }

    /// An error with all that was untold has gone to the model.
    pub fn mark_told(&mut self, now: u64) {
        if !self.untold.is_empty() {
            self.told = Some((now, std::mem::take(&mut self.untold)));
        }
    }

    fn just_told(&self, arrived: u64) -> Option<&ChangeSet> {
        self.told.as_ref().filter(|(at, _)| arrived <= at + SIBLINGS).map(|(_, changes)| changes)
    }
}
