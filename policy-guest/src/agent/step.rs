//! What one step knows, and what it has decided so far.

use postcard_schema::Schema;
use serde::{Deserialize, Serialize};

use crate::SECOND;
use crate::settings::Settings;
use crate::wit::{Action, Agent, Hold, InputState, Millis, Token};

/// How long an unanswered request holds back what would follow it.
pub const PATIENCE: Millis = 120 * SECOND;

pub struct Step<'a> {
    pub now: Millis,
    pub seed: u64,
    pub agent: &'a Agent,
    pub settings: &'a Settings<'a>,
    pub counters: Counters,
    pub actions: Vec<Action>,
}

/// The last numbers that were given out. They outlast every spawn.
#[derive(Clone, Copy, Default, Serialize, Deserialize, Schema)]
pub struct Counters {
    pub token: Token,
    pub episode: u32,
}

/// A request to the CLI that has no answer yet.
#[derive(Clone, Copy, Serialize, Deserialize, Schema)]
pub struct Request {
    pub token: Token,
    pub sent: Millis,
}

impl Step<'_> {
    /// Whether a CLI runs, and takes requests.
    pub fn is_reachable(&self) -> bool {
        self.agent.spawn.is_some() && self.agent.input != InputState::Closed
    }

    /// None unless a message is held.
    pub fn hold(&self) -> Option<Hold> {
        if let InputState::Held(hold) = self.agent.input { Some(hold) } else { None }
    }

    pub fn has_come(&self, deadline: Option<Millis>) -> bool {
        deadline.is_some_and(|at| at <= self.now)
    }

    pub fn new_request(&mut self) -> Request {
        self.counters.token += 1;
        Request { token: self.counters.token, sent: self.now }
    }
}

impl Request {
    pub fn overdue_at(self) -> Millis {
        self.sent + PATIENCE
    }
}
