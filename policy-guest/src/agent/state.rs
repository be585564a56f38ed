//! All that is kept of an agent from one step to the next.

use postcard_schema::Schema;
use serde::{Deserialize, Serialize};

use crate::state::{StoredCause, StoredPhase};
use crate::wit::{self, Millis, Token};

#[derive(Default, Serialize, Deserialize, Schema)]
pub struct State {
    pub pane: Pane,
    pub servers: Vec<Server>,
}

impl State {
    /// For a policy that takes over. The one before may have failed on the very status that it was waiting for.
    pub fn ask_again(&mut self, now: Millis) {
        if let Asking::Never | Asking::Out(_) = self.pane.status {
            self.pane.status = Asking::Due(now);
        }
    }
}

#[derive(Default, Serialize, Deserialize, Schema)]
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
#[derive(Clone, Copy, Serialize, Deserialize, Schema)]
pub struct Demand {
    pub since: Millis,
    /// Whether a status has come since.
    pub informed: bool,
    /// How much of the wait has gone on reconnects that failed.
    pub wasted: Millis,
}

/// A request of ours that is out.
#[derive(Clone, Copy, Serialize, Deserialize, Schema)]
pub struct Unanswered {
    pub token: Token,
    pub sent: Millis,
}

/// Where the one status request is.
#[derive(Clone, Copy, Default, Serialize, Deserialize, Schema)]
pub enum Asking {
    #[default]
    Never,
    Due(Millis),
    Out(Unanswered),
    Answered(Millis),
}

/// A name that is being loaded from `.mcp.json`.
#[derive(Default, Serialize, Deserialize, Schema)]
pub struct Load {
    pub name: String,
    pub tried: bool,
    /// These two pass to the [`Server`].
    pub limited: bool,
    pub took: Millis,
}

#[derive(Default, Serialize, Deserialize, Schema)]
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

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, Schema)]
pub enum Status {
    #[default]
    Pending,
    Connected,
    Failed,
    NeedsAuth,
    Other(String),
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, Schema)]
pub enum Transport {
    #[default]
    Stdio,
    Remote,
    InProcess,
}

/// A server's rung on the ladder.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, Schema)]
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
#[derive(Serialize, Deserialize, Schema)]
pub struct Episode {
    pub number: u32,
    /// What the operator was last told.
    #[serde(with = "StoredPhase")]
    pub phase: wit::Phase,
    #[serde(with = "StoredCause")]
    pub cause: wit::Cause,
    pub error: String,
    pub tries: Tries,
    /// When it was last seen to come back, unless it has failed since.
    pub repaired: Option<Millis>,
}

/// What an episode has used up. A heal or a new spawn starts it afresh.
#[derive(Default, Serialize, Deserialize, Schema)]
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
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, Schema)]
pub enum Probing {
    #[default]
    Untried,
    Harmless,
    /// It ends the connection, or counts as an attempt with bad credentials.
    Harmful,
}

#[derive(Default, Serialize, Deserialize, Schema)]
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

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, Schema)]
pub enum Reply {
    /// A JSON-RPC result or error.
    Own,
    /// With the gist of its words.
    HttpError(u32),
}

/// A run of probes with no answer.
#[derive(Clone, Copy, Default, Serialize, Deserialize, Schema)]
pub struct Silence {
    pub since: Millis,
    /// It has lasted, with nothing else to explain it.
    pub long: bool,
    pub process: Process,
}

/// What the host sees a silent server's process do.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, Schema)]
pub enum Process {
    Busy,
    Stopped,
    /// It waits, or can't be seen.
    #[default]
    Quiet,
}

impl From<wit::ProcessActivity> for Process {
    fn from(activity: wit::ProcessActivity) -> Self {
        match activity {
            wit::ProcessActivity::Busy => Self::Busy,
            wit::ProcessActivity::Stopped => Self::Stopped,
            wit::ProcessActivity::Waiting | wit::ProcessActivity::Unknown => Self::Quiet,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, Schema)]
pub enum Note {
    Down,
    Back,
    StateLost,
}
