//! What the host finds out that a policy can't see for itself.

use serde::Serialize;
use serde_json::json;

use super::types::{Event, OtherEvent, Token};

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
    /// Whether this is [`Evidence::Message`], which a policy may hold back.
    pub(crate) fn is_demand(&self) -> bool {
        matches!(self, Self::Other(other) if other.kind == "message")
    }
}
