//! Holding a message while servers are started or repaired.

use crate::policy::types::{Hold, InputState, Millis};
use crate::runner::Clock;

/// Between the statuses that `strict` asks for when no policy does.
const POLL: Millis = 100;

#[derive(Default)]
pub enum Gate {
    /// A spawn's first message is always held.
    #[default]
    Armed,
    Holding(Box<Held>),
    Open,
}

pub struct Held {
    /// In real time: a hold is a promise to the client.
    since: u64,
    until: u64,
    lines: Vec<Vec<u8>>,
    bytes: usize,
    next_poll: Option<Millis>,
}

impl Gate {
    pub fn holding(since: u64, seconds: u32) -> Self {
        let until = since + u64::from(seconds) * 1000;
        Self::Holding(Held { since, until, lines: Vec::new(), bytes: 0, next_poll: None }.into())
    }

    /// Returns the lines that were held.
    pub fn open(&mut self) -> Vec<Vec<u8>> {
        if let Self::Holding(held) = std::mem::replace(self, Self::Open) { held.lines } else { Vec::new() }
    }

    /// A hold carries on, for the next spawn.
    pub fn arm(&mut self) {
        if let Self::Open = self {
            *self = Self::Armed;
        }
    }

    pub fn held(&self) -> Option<&Held> {
        if let Self::Holding(held) = self { Some(held) } else { None }
    }

    pub fn state(&self, clock: &Clock) -> InputState {
        match self {
            Self::Armed => InputState::Awaited,
            Self::Holding(held) => {
                InputState::Held(Hold { since: clock.time_of(held.since), until: clock.time_of(held.until) })
            }
            Self::Open => InputState::Flowing,
        }
    }
}

impl Held {
    /// Returns how many bytes are held now.
    pub fn add(&mut self, line: &[u8]) -> usize {
        self.lines.push(line.into());
        self.bytes += line.len();
        self.bytes
    }

    pub fn until(&self) -> u64 {
        self.until
    }

    /// Whether it is time to ask for the status again.
    pub fn take_poll(&mut self, now: Millis) -> bool {
        let is_due = self.next_poll.is_none_or(|at| at <= now);
        if is_due {
            self.next_poll = Some(now + POLL);
        }
        is_due
    }

    pub fn next_poll(&self, now: Millis) -> Option<Millis> {
        self.next_poll.filter(|&at| at > now)
    }
}
