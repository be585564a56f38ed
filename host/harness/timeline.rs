//! What happened in a harness, and when.

use super::Harness;
use crate::claude::Invocation;
use crate::pane::Stop;
use crate::policy::types::Millis;
use crate::policy::{LogLine, PolicyFault};
use crate::status::{Notice, Phase};

/// Something that happened. Requests and prompts count when the CLI reads them.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants say what their fields are")]
pub enum Seen {
    /// A CLI was started, like this.
    Spawn(Invocation),
    /// The status was asked for.
    Status,
    /// This `server` was reconnected, under this time `limit`.
    Reconnect { server: String, limit: Millis },
    /// Any other control request, by its subtype.
    Request(String),
    /// A user message arrived.
    Prompt(Prompt),
    /// A tool call ended, and `worked` or not.
    Call { worked: bool },
    /// The operator was told.
    Notice(Notice),
    /// The last notice about this server was paged.
    Page(String),
    /// A load ended, with these names still missing.
    Missing(Vec<String>),
    /// A step of the policy failed.
    Fault(PolicyFault),
    /// The CLI's stdin was closed.
    StdinClosed,
    /// The pane stopped the agent.
    Abort(Stop),
    /// The policy logged a line.
    Log(LogLine),
}

/// A user message, as the CLI got it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Prompt {
    /// When the CLI read it.
    pub at: Millis,
    /// What the client said.
    pub text: String,
    /// The notes that rode with it.
    pub notes: Vec<String>,
}

impl Harness {
    /// Everything so far, in order.
    pub fn timeline(&self) -> &[(Millis, Seen)] {
        &self.world.timeline
    }

    /// The times of everything that `matters`.
    pub fn times(&self, matters: impl Fn(&Seen) -> bool) -> Vec<Millis> {
        self.timeline().iter().filter(|(_, seen)| matters(seen)).map(|(at, _)| *at).collect()
    }

    /// When a server was reconnected.
    pub fn reconnects(&self, name: &str) -> Vec<Millis> {
        self.times(|seen| matches!(seen, Seen::Reconnect { server, .. } if server == name))
    }

    /// How each CLI was started.
    pub fn spawns(&self) -> Vec<&Invocation> {
        self.pick(|seen| if let Seen::Spawn(invocation) = seen { Some(invocation) } else { None })
    }

    /// Every notice.
    pub fn notices(&self) -> Vec<&Notice> {
        self.pick(|seen| if let Seen::Notice(notice) = seen { Some(notice) } else { None })
    }

    /// The states that the notices about a server went through.
    pub fn states(&self, server: &str) -> Vec<Phase> {
        self.notices().iter().filter(|notice| notice.server == server).map(|notice| notice.state).collect()
    }

    /// Every user message that reached a CLI.
    pub fn prompts(&self) -> Vec<&Prompt> {
        self.pick(|seen| if let Seen::Prompt(prompt) = seen { Some(prompt) } else { None })
    }

    /// Every note that reached the agent.
    pub fn notes(&self) -> Vec<&str> {
        self.prompts().into_iter().flat_map(|prompt| &prompt.notes).map(String::as_str).collect()
    }

    /// Whether each tool call worked.
    pub fn calls(&self) -> Vec<bool> {
        self.pick(|seen| if let Seen::Call { worked } = seen { Some(*worked) } else { None })
    }

    /// Every failed step.
    pub fn faults(&self) -> Vec<&PolicyFault> {
        self.pick(|seen| if let Seen::Fault(fault) = seen { Some(fault) } else { None })
    }

    /// Every line that the policy has logged.
    pub fn logs(&self) -> Vec<&LogLine> {
        self.pick(|seen| if let Seen::Log(line) = seen { Some(line) } else { None })
    }

    fn pick<'a, T>(&'a self, pick: impl Fn(&'a Seen) -> Option<T>) -> Vec<T> {
        self.timeline().iter().filter_map(|(_, seen)| pick(seen)).collect()
    }
}
