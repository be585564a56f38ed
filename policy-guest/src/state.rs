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
    /// A shim uses only this.
    pub shim: Option<Box<Shim>>,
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
    /// Whether a message has reached this spawn.
    pub had_turn: bool,
    pub demand: Option<Demand>,
    pub status: Asking,
    pub reconnect: Option<(String, Unanswered)>,
    /// No repair is asked for before this, because the host said "not now".
    pub backoff: Millis,
    pub restart: Option<Unanswered>,
    pub loading: Option<Vec<Load>>,
}

/// A message that waits for quick repairs.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Demand {
    pub since: Millis,
    /// Whether a status has come since.
    pub informed: bool,
    /// How much of the wait has gone on reconnects that failed.
    pub wasted: Millis,
}

/// A request of ours that is out.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Unanswered {
    pub token: Token,
    pub sent: Millis,
}

/// Where the one status request is.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub enum Asking {
    #[default]
    Never,
    Due(Millis),
    Out(Unanswered),
    Answered(Millis),
}

/// A name that is being loaded from `.mcp.json`.
#[derive(Default, Serialize, Deserialize)]
pub struct Load {
    pub name: String,
    pub tried: bool,
    /// These two pass to the [`Server`].
    pub limited: bool,
    pub took: Millis,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Server {
    pub name: String,
    pub status: Status,
    pub transport: Transport,
    /// Whether a reconnect would fetch new credentials.
    pub has_helper: bool,
    pub rung: Rung,
    pub episode: Option<Episode>,
    pub probing: Probing,
    pub liveness: Liveness,
    /// How long it last took to connect.
    pub took: Millis,
    /// Whether its last attempt to connect had a time limit of ours.
    pub limited: bool,
    /// Whether it has ever connected, or run into the CLI's own limit.
    pub had_fair_start: bool,
    /// It connected with no tools, and has had its one reconnect for that.
    pub retried_for_tools: bool,
    /// It is to be reconnected at once, out of turn.
    pub wanted: bool,
    /// Somebody has asked for a reconnect, and the attempt that is under way may be older than their reason.
    pub to_replace: bool,
    /// The rung that such a reconnect has interrupted.
    pub interrupted: Option<Rung>,
    /// When its last reconnect ended.
    pub last_tried: Option<Millis>,
    /// Whether the agent believes that it is down.
    pub agent_told: bool,
    /// The process that the agent called is gone, and the agent has yet to hear of that.
    pub state_lost: bool,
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
pub enum Rung {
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
    /// Costly reconnects out of turn.
    pub extras: u32,
    pub restarted: bool,
    pub relapsed: bool,
    /// The last attempt ran into its time limit.
    pub timed_out: bool,
    /// It took too long to fail for a message to wait for the next.
    pub slow: bool,
    /// Its stderr has told of rejected credentials, which says more than any error of the CLI's.
    pub turned_away: bool,
    /// Somebody asked for this run of the ladder.
    pub asked: bool,
}

/// What a probe does to a server.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Probing {
    #[default]
    Untried,
    Harmless,
    /// It ends the connection, or counts as an attempt with bad credentials.
    Harmful,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Liveness {
    pub probe: Option<Unanswered>,
    pub last_probe: Option<Millis>,
    /// When it was last known not to be connected. The agent can't have given it any state before.
    pub fresh_at: Millis,
    /// How it answers a probe when it is well.
    pub usual: Option<Reply>,
    /// A probe is to go out now.
    pub recheck: bool,
    /// A call has failed as if the server were gone, and no probe has settled it yet.
    pub suspect: bool,
    /// Its last probe got an HTTP error that is not usual for it.
    pub refused: bool,
    pub silence: Option<Silence>,
    /// Somebody needs it, and waits for what the probe shows.
    pub needed: bool,
    /// That is a person, who has asked for a repair.
    pub is_asked_for: bool,
    /// It was found dead, so a status of `connected` proves nothing.
    pub dead: bool,
    /// It is dead only in that the network does not reach it, which no reconnect would mend.
    pub away: bool,
    /// The host says that it is dead, and knows more than a probe.
    pub reported: bool,
    /// It has been stuck in a call, and has given no sign of life since.
    pub stuck: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    /// A JSON-RPC result or error.
    Own,
    /// With the gist of its words.
    HttpError(u32),
}

/// A run of probes with no answer.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Silence {
    pub since: Millis,
    /// It has lasted, with nothing else to explain it.
    pub long: bool,
    pub process: Process,
}

/// What the host sees a silent server's process do.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Process {
    Busy,
    Stopped,
    /// It waits, or can't be seen.
    #[default]
    Quiet,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Note {
    Down,
    Back,
    StateLost,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Shim {
    /// The latest that the host has reported.
    pub facts: Option<Facts>,
    /// The number of the last process whose exit has been dealt with.
    pub last_exit: u32,
    pub episodes: u32,
    pub outage: Option<Outage>,
    /// Since when the server has been wanted back with no request waiting, as it is required or relied on.
    pub wanted_since: Option<Millis>,
    /// It has exited again soon after such a start, and no process has lasted since.
    pub has_relapsed: bool,
    /// A person wants a new process.
    pub is_asked_for: bool,
    /// It has given no sign of life for `silence-seconds`.
    pub is_silent: bool,
    /// No reconnect is asked for before this, because the host has refused one.
    pub not_before: Millis,
}

/// A shim's episode.
#[derive(Serialize, Deserialize)]
pub struct Outage {
    pub number: u32,
    /// What the operator was last told.
    #[serde(with = "Phase")]
    pub phase: wit::Phase,
    #[serde(with = "Cause")]
    pub cause: wit::Cause,
    pub error: String,
    pub step: String,
    pub reconnects: u32,
    /// When it was last seen to come back, unless it has failed since.
    pub repaired: Option<Millis>,
}

/// The event `shim-facts`. The interface describes each field.
#[derive(Clone, Serialize, Deserialize)]
pub struct Facts {
    pub server: String,
    pub process: u32,
    pub state: ProcessState,
    pub exit: Option<Exit>,
    pub failed_starts: u32,
    pub failed_ms: Millis,
    pub has_failed_a_call: bool,
    pub waiting: Option<Waiting>,
    pub is_relied_on: bool,
    pub silent_since: Option<Millis>,
    pub is_stuck: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProcessState {
    Starting,
    Up,
    Down,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Exit {
    pub error: String,
    pub at: Millis,
    pub ran_ms: Millis,
    pub lost_a_call: bool,
    pub phrases: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Waiting {
    pub is_handshake: bool,
    pub since: Millis,
    pub until: Millis,
    pub starts: u32,
    pub fewest_starts: u32,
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
