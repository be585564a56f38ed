//! Everything that is kept from one step to the next.

use serde::{Deserialize, Serialize};

use crate::wit::{self, Millis, Token};

/// The state format's version: a hash of this file. The encoding has no field names, so a state
/// written before any edit here could be misread. It is rebuilt from its snapshot instead.
const FORMAT: [u8; 4] = {
    let (source, mut hash, mut i) = (include_bytes!("state.rs"), 0x811c_9dc5_u32, 0);
    while i < source.len() {
        hash = (hash ^ source[i] as u32).wrapping_mul(0x0100_0193);
        i += 1;
    }
    hash.to_le_bytes()
};

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    pub pane: Pane,
    pub servers: Vec<Server>,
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

#[derive(Default, Serialize, Deserialize)]
pub struct Pane {
    /// The spawn that the rest is about.
    pub spawn: Option<u64>,
    /// The host's restart count when that spawn began.
    pub restarts: u32,
    pub last_token: Token,
    pub episodes: u32,
    pub reported: bool,
    pub lacks_probe: bool,
    pub status: Asking,
    pub reconnect: Option<(String, Request)>,
    /// When the last reconnect stopped blocking the CLI's input.
    pub unblocked: Millis,
    /// No repair is asked for before this, because the host said "not now".
    pub backoff: Millis,
    pub restart: Option<Request>,
    pub loading: Option<Vec<Load>>,
}

/// A request that has no answer yet.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Request {
    pub token: Token,
    pub sent: Millis,
}

/// Where the one status request is.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub enum Asking {
    #[default]
    Never,
    Due(Millis),
    Out(Request),
    Answered(Millis),
}

/// A name that is being loaded from `.mcp.json`.
#[derive(Serialize, Deserialize)]
pub struct Load {
    pub name: String,
    pub tried: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Server {
    pub name: String,
    pub status: Status,
    pub transport: Transport,
    pub step: Step,
    pub episode: Option<Episode>,
    pub liveness: Liveness,
    /// How long it last took to connect.
    pub took: Millis,
    /// Whether the agent believes that it is down.
    pub agent_told: bool,
    /// The note that waits with the host.
    pub note: Option<Note>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Status {
    #[default]
    Pending,
    Connected,
    Failed,
    NeedsAuth,
    Other(String),
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Transport {
    #[default]
    Stdio,
    Remote,
    InProcess,
}

/// A server's rung on the ladder.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// Working, or not ours to repair.
    #[default]
    Resting,
    /// A new spawn has yet to report it.
    Unreported,
    Starting {
        since: Millis,
        until: Millis,
    },
    ReconnectDue(Millis),
    Reconnecting,
    /// The first status asked for from `at` on decides. `again` allows one more after it.
    Verifying {
        at: Millis,
        again: bool,
    },
    RestartDue,
    /// Given up on, until a quiet reconnect.
    Down {
        retry: Option<Millis>,
    },
}

/// One server's run from a failure to a repair that lasts.
#[derive(Serialize, Deserialize)]
pub struct Episode {
    pub number: u32,
    /// What the operator was last told.
    #[serde(with = "Phase")]
    pub phase: wit::Phase,
    #[serde(with = "Cause")]
    pub cause: wit::Cause,
    pub error: String,
    pub tries: Tries,
    /// When it was last seen to come back, unless it has failed since.
    pub repaired: Option<Millis>,
}

/// What an episode has used up. A heal or a new spawn starts it afresh.
#[derive(Default, Serialize, Deserialize)]
pub struct Tries {
    pub reconnects: u32,
    pub retries: u32,
    pub restarted: bool,
    pub relapsed: bool,
    /// The last attempt ran into its time limit.
    pub timed_out: bool,
    /// Somebody asked for this run of the ladder.
    pub asked: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Liveness {
    pub probe: Option<Request>,
    /// When the first probe is due.
    pub first_probe: Option<Millis>,
    pub last_probe: Option<Millis>,
    pub has_answered: bool,
    /// A call has failed as if the server were gone, and no probe has settled it yet.
    pub suspect: bool,
    /// It was found dead, so a status of `connected` proves nothing.
    pub dead: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Note {
    Down,
    Back,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "wit::Phase")]
enum Phase {
    Ok,
    Checking,
    Healing,
    Restarting,
    GaveUp,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "wit::Cause")]
enum Cause {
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
