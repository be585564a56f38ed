//! All that is kept of one server from one step to the next.

use postcard_schema::Schema;
use serde::{Deserialize, Serialize};

use super::step::Step;
use super::telling::Told;
use crate::quote::shorten;
use crate::state::{StoredCause, StoredPhase};
use crate::verdict;
use crate::wit::{Cause, Millis, Phase};

#[derive(Default, Serialize, Deserialize, Schema)]
pub struct Server {
    pub name: String,
    pub status: Status,
    pub transport: Transport,
    /// Whether a shim stood in front of its last start, and so ends all that a start leaves running.
    pub has_shim: bool,
    pub rung: Rung,
    pub episode: Option<Episode>,
    pub told: Told,
    /// It is known to be dead, so a status of `connected` proves nothing until a reconnect has worked.
    pub is_dead: bool,
    /// How long its last good start took.
    pub took: Millis,
    /// Since when it has been connected with no tools. That is all that the CLI shows of a failed `tools/list`.
    pub toolless_since: Option<Millis>,
    /// It is to be reconnected at once, out of turn.
    pub is_wanted: bool,
    /// Somebody has asked for a reconnect. An attempt that is under way may be older than their reason, so it does not count.
    pub to_replace: bool,
    /// The rung to go back to if a reconnect out of turn fails.
    pub interrupted: Option<Rung>,
    /// When its last reconnect ended.
    pub last_tried: Option<Millis>,
}

/// The CLI's word on a server.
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
        /// It was connected before. The CLI has lost it, and is trying again by itself, with pauses.
        was_up: bool,
    },
    /// A call has not reached it. The CLI tries it again for the next call, and a reconnect that failed would end that.
    Unreached {
        since: Millis,
        /// The CLI has said that it has no connection. It may be making a new one, which the next status shows.
        is_disconnected: bool,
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
    pub phase: Phase,
    #[serde(with = "StoredCause")]
    pub cause: Cause,
    pub error: String,
    pub tries: Tries,
    /// When it was last seen to come back, unless it has failed since.
    pub repaired: Option<Millis>,
}

/// What an episode has used up. A heal or a new spawn starts it afresh.
#[derive(Default, Serialize, Deserialize, Schema)]
pub struct Tries {
    /// The ladder's reconnects, and the quiet ones after giving up.
    pub reconnects: u32,
    pub retries: u32,
    /// Costly reconnects out of turn.
    pub extras: u32,
    pub restarted: bool,
    pub relapsed: bool,
    /// The last attempt ran into its time limit.
    pub timed_out: bool,
    /// The last attempt took so long to fail that no message should wait for the next.
    pub slow: bool,
    /// Somebody asked for this run of the ladder.
    pub asked: bool,
}

/// The server of this name, if there is one.
pub fn named<'a>(servers: &'a mut [Server], name: &str) -> impl Iterator<Item = &'a mut Server> {
    servers.iter_mut().find(|server| server.name == name).into_iter()
}

impl Server {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Keeps only the episode and what the model has heard.
    pub fn enter_spawn(&mut self, is_our_restart: bool) {
        match &mut self.episode {
            Some(episode) if is_our_restart && self.rung == Rung::RestartDue => {
                episode.tries.restarted = true
            }
            Some(episode) if episode.repaired.is_none() => episode.tries = Tries::default(),
            episode => *episode = None,
        }
        let Self { name, transport, episode, mut told, .. } = std::mem::take(self);
        if !is_our_restart {
            told.forget_lost_state();
        }
        *self = Self { name, transport, episode, told, rung: Rung::Unreported, ..Self::default() };
    }

    /// Whether the server is ours to look after. In-process servers belong to the client.
    pub fn is_tended(&self, step: &Step<'_>) -> bool {
        self.transport != Transport::InProcess && !step.settings.leaves_alone(&self.name)
    }

    /// The CLI can lose a remote server at any time, and says so only in a status.
    pub fn may_drop_out(&self, step: &Step<'_>) -> bool {
        self.transport == Transport::Remote && self.status == Status::Connected && self.is_tended(step)
    }

    pub fn phase(&self) -> Phase {
        match self.episode.as_ref().map_or(Phase::Ok, |episode| episode.phase) {
            Phase::Ok if self.is_wanted || self.rung != Rung::Resting => Phase::Checking,
            phase => phase,
        }
    }

    /// Whether what the open episode has used up is like this. False with no episode.
    pub fn tries(&self, is_so: impl FnOnce(&Tries) -> bool) -> bool {
        self.episode.as_ref().is_some_and(|episode| is_so(&episode.tries))
    }

    /// When its ladder or its backoff has a reconnect for it.
    pub fn reconnect_due(&self) -> Option<Millis> {
        match self.rung {
            Rung::ReconnectDue(due) | Rung::Down { retry: Some(due) } => Some(due),
            _ => None,
        }
    }

    /// Whether a reconnect starts no program and can lock no account.
    pub fn is_cheap_to_try(&self) -> bool {
        let is_doubtful =
            self.episode.as_ref().is_some_and(|episode| verdict::may_be_rejection(&episode.error));
        self.transport == Transport::Remote && !is_doubtful
    }

    /// The CLI ends only the launcher of a start that has timed out. With no shim, each further try could leave a hung process.
    pub fn may_leave_processes(&self) -> bool {
        self.transport == Transport::Stdio && !self.has_shim && self.tries(|tries| tries.timed_out)
    }
}

impl Episode {
    pub fn record(&mut self, cause: Cause, error: &str) {
        self.tries.timed_out = cause == Cause::TimedOut;
        // A retry that runs into its short time limit says less than the failure before it.
        if !(self.tries.timed_out && self.cause == Cause::Failed && !self.error.is_empty()) {
            self.cause = cause;
            self.error =
                shorten(if error.is_empty() { "it failed, and the CLI gave no reason" } else { error });
        }
    }

    pub fn needs_a_person(&self) -> bool {
        matches!(self.cause, Cause::TokenRejected | Cause::SignInNeeded)
    }

    /// The count that its next reconnect in turn adds to.
    pub fn counter(&mut self) -> &mut u32 {
        if self.phase == Phase::GaveUp { &mut self.tries.retries } else { &mut self.tries.reconnects }
    }

    pub fn last_step(&self) -> &'static str {
        match self.tries {
            Tries { retries: 1.., .. } => "reconnect",
            Tries { restarted: true, .. } => "restart",
            Tries { reconnects: 1.., .. } => "reconnect",
            Tries { .. } => "none",
        }
    }
}

impl From<&str> for Status {
    fn from(word: &str) -> Self {
        match word {
            "pending" => Self::Pending,
            "connected" => Self::Connected,
            "failed" => Self::Failed,
            "needs-auth" => Self::NeedsAuth,
            other => Self::Other(other.into()),
        }
    }
}

impl Status {
    pub fn word(&self) -> &str {
        match self {
            Self::Pending => "pending",
            Self::Connected => "connected",
            Self::Failed => "failed",
            Self::NeedsAuth => "needs-auth",
            Self::Other(word) => word,
        }
    }
}
