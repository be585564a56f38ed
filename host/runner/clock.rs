//! The pane's time: real time, less what must not count against a server.

use std::time::SystemTime;

use crate::policy::types::Millis;

/// A deadline missed by this much means that the process or the machine was not running.
const ASLEEP: u64 = 1000;

/// While an answer is awaited, there is always a deadline this near, so that no pause goes unseen.
pub const HEARTBEAT: Millis = 1000;

/// One moment, on both of the caller's clocks.
#[derive(Clone, Copy)]
pub struct Now {
    /// Monotonic, from any start.
    pub ms: u64,
    /// For timestamps.
    pub wall: SystemTime,
}

#[derive(Clone, Default)]
pub struct Clock {
    real: u64,
    wall: Option<SystemTime>,
    lost: u64,
    blocked: bool,
    /// In real time.
    deadline: Option<u64>,
}

impl Clock {
    pub fn advance(&mut self, now: Now) {
        let elapsed = now.ms.saturating_sub(self.real);
        self.real += elapsed;
        if self.blocked || self.wall.is_none() {
            self.lost += elapsed;
        } else if self.deadline.is_some_and(|deadline| self.real > deadline.saturating_add(ASLEEP)) {
            // The sleep may have begun at any moment since the last input.
            self.lost += elapsed.saturating_sub(ASLEEP);
        }
        self.wall = Some(now.wall);
    }

    /// The clock stands still while a write waits for its reader.
    pub fn set_blocked(&mut self, blocked: bool) {
        self.blocked = blocked;
    }

    /// Sets the deadline to the earlier of a `timer` and a `promise` in real time, which no standstill delays.
    pub fn wake_for(&mut self, timer: Option<Millis>, promise: Option<u64>) {
        let timer = timer.filter(|_| !self.blocked);
        self.deadline = timer.map(|time| time.saturating_add(self.lost)).into_iter().chain(promise).min();
    }

    pub fn deadline(&self) -> Option<u64> {
        self.deadline
    }

    pub fn now(&self) -> Millis {
        self.time_of(self.real)
    }

    /// What the time would be at `now`.
    pub fn peek(&self, now: Now) -> Millis {
        let mut clock = self.clone();
        clock.advance(now);
        clock.now()
    }

    pub fn real(&self) -> u64 {
        self.real
    }

    pub fn time_of(&self, real: u64) -> Millis {
        real.saturating_sub(self.lost)
    }

    pub fn wall(&self) -> SystemTime {
        self.wall.unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// RFC 3339.
    pub fn timestamp(&self) -> String {
        let wall = self.wall.and_then(|wall| jiff::Timestamp::try_from(wall).ok());
        format!("{:.3}", wall.unwrap_or_default())
    }
}
