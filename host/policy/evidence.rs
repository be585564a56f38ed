//! What the host finds out that a policy can't see for itself.

use serde::Serialize;
use serde_json::json;

use super::types::{Event, Millis, OtherEvent, Token};

/// Each is a kind of [`OtherEvent`], which `wit/policy.wit` describes.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Evidence<'a> {
    ServersChanged,
    Message,
    ProbeUnanswered { server: &'a str, token: Token, process: Doing },
    CliPaused,
    CallWorked { server: &'a str },
    CallSilent { server: &'a str, seconds: u64, stuck: bool },
    Replace { server: &'a str },
    LastWords { server: &'a str, phrases: &'a [&'a str] },
    StateLost { server: &'a str },
    ReportedDead { server: &'a str, reason: &'a str },
    ShimFacts(&'a ShimFacts),
}

/// All that a shim knows of its server. `wit/1.1.0/policy.wit` describes each field.
#[derive(Clone, PartialEq, Serialize)]
pub struct ShimFacts {
    pub server: String,
    pub process: u32,
    pub state: &'static str,
    pub exit: Option<ExitFacts>,
    pub failed_starts: u32,
    pub failed_ms: Millis,
    pub has_failed_a_call: bool,
    pub waiting: Option<WaitFacts>,
    pub is_relied_on: bool,
    pub silent_since: Option<Millis>,
    pub is_stuck: bool,
}

/// How the last process of a shim's server ended.
#[derive(Clone, PartialEq, Serialize)]
pub struct ExitFacts {
    pub error: String,
    pub at: Millis,
    pub ran_ms: Millis,
    pub lost_a_call: bool,
    pub phrases: Vec<String>,
}

/// The requests that wait for a shim's server.
#[derive(Clone, PartialEq, Serialize)]
pub struct WaitFacts {
    pub is_handshake: bool,
    pub since: Millis,
    pub until: Millis,
    pub starts: u32,
    pub fewest_starts: u32,
}

/// What a server's process does while a probe is out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "it is public only for the tests")]
pub enum Doing {
    Busy,
    Stopped,
    Waiting,
    Unknown,
}

impl From<Evidence<'_>> for Event {
    fn from(evidence: Evidence<'_>) -> Self {
        let mut details = json!(evidence);
        let kind = details.as_object_mut().and_then(|details| details.shift_remove("kind"));
        let kind = kind.as_ref().and_then(|kind| kind.as_str()).expect("serde tags every case");
        Self::Other(OtherEvent { kind: kind.into(), json: details.to_string() })
    }
}

impl Event {
    /// Whether this is [`Evidence::ShimFacts`].
    pub(crate) fn is_shim_facts(&self) -> bool {
        matches!(self, Self::Other(other) if other.kind == "shim-facts")
    }

    /// Whether this is [`Evidence::Message`], which a policy may hold back.
    pub(crate) fn is_demand(&self) -> bool {
        matches!(self, Self::Other(other) if other.kind == "message")
    }
}
