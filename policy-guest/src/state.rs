//! What is kept from one step to the next, and its encoding.

use postcard_schema::Schema;
use postcard_schema::key::Key;
use postcard_schema::schema::NamedType;
use serde::{Deserialize, Serialize};

use crate::paging::Paging;
use crate::{agent, shim, wit};

/// A hash of the state's fields and their types. The encoding has no field names, so a state of any other shape
/// could be misread. It is rebuilt from its snapshot instead.
const FORMAT: [u8; 8] = Key::for_path::<State>("state").to_bytes();

#[derive(Default, Serialize, Deserialize, Schema)]
pub struct State {
    /// None before the first step.
    pub engine: Option<Engine>,
    pub paging: Paging,
}

#[derive(Serialize, Deserialize, Schema)]
pub enum Engine {
    Shim(shim::State),
    Agent(agent::State),
}

impl State {
    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        match bytes.strip_prefix(&FORMAT) {
            Some(body) => postcard::from_bytes(body).map_err(|_| "the state is damaged".into()),
            None if bytes.is_empty() => Ok(Self::default()),
            None => Err("the state is another policy's".into()),
        }
    }

    pub fn encode(&self) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::with_capacity(512);
        bytes.extend(FORMAT);
        postcard::to_extend(self, bytes).map_err(|_| "the state can't be encoded".into())
    }
}

// Two of the interface's types are stored. These copies describe them to serde.

#[derive(Serialize, Deserialize, Schema)]
#[serde(remote = "wit::Phase")]
pub enum StoredPhase {
    Ok,
    Checking,
    Healing,
    Restarting,
    GaveUp,
}

#[derive(Serialize, Deserialize, Schema)]
#[serde(remote = "wit::Cause")]
pub enum StoredCause {
    Failed,
    TimedOut,
    Unreachable,
    Frozen,
    Flapping,
    TokenRejected,
    SignInNeeded,
    ConfigChanged,
    Other,
}

impl Schema for wit::Phase {
    const SCHEMA: &'static NamedType = StoredPhase::SCHEMA;
}

impl Schema for wit::Cause {
    const SCHEMA: &'static NamedType = StoredCause::SCHEMA;
}
