//! How often a policy may do each thing. The default policy stays far below these.

use super::Denial;
use crate::policy::types::Millis;

/// Allows `BURST` at once, and after that one every `EVERY` milliseconds.
#[derive(Default)]
pub struct Rate<const BURST: u64, const EVERY: Millis> {
    /// When the whole burst is available again.
    full_at: Millis,
}

impl<const BURST: u64, const EVERY: Millis> Rate<BURST, EVERY> {
    /// The earliest time at which [`Self::take`] succeeds.
    pub fn next(&self) -> Millis {
        self.full_at.saturating_sub((BURST - 1) * EVERY)
    }

    pub fn take(&mut self, now: Millis) -> bool {
        let allowed = now >= self.next();
        if allowed {
            self.full_at = self.full_at.max(now) + EVERY;
        }
        allowed
    }

    /// The limit in words, for `what` it counts.
    pub fn limit(what: &str) -> String {
        format!("the limit is {BURST} {what} at once, and then one every {EVERY} ms")
    }

    fn admit(&mut self, what: &str, now: Millis) -> Result<(), Denial> {
        if self.take(now) { Ok(()) } else { Err(Denial::not_now(&Self::limit(what))) }
    }

    /// Whether it is as if nothing had been taken.
    fn is_rested(&self, now: Millis) -> bool {
        self.full_at <= now
    }
}

/// Those of requests. Each method says whether one more is allowed now, and counts it.
#[derive(Default)]
pub struct Rates {
    statuses: Rate<200, 100>,
    probes: Rate<512, 10>,
    /// Of those that were reconnected lately. Servers that have never been reported share one.
    reconnects: Vec<(Option<Box<str>>, Rate<64, 2_000>)>,
    restarts: Rate<3, 60_000>,
}

impl Rates {
    pub fn status(&mut self, now: Millis) -> Result<(), Denial> {
        self.statuses.admit("requests for the status", now)
    }

    pub fn probe(&mut self, now: Millis) -> Result<(), Denial> {
        self.probes.admit("probes", now)
    }

    pub fn reconnect(&mut self, reported: Option<&str>, now: Millis) -> Result<(), Denial> {
        self.reconnects.retain(|(_, rate)| !rate.is_rested(now));
        let known = self.reconnects.iter().position(|(server, _)| server.as_deref() == reported);
        let index = known.unwrap_or_else(|| {
            self.reconnects.push((reported.map(Into::into), Rate::default()));
            self.reconnects.len() - 1
        });
        self.reconnects[index].1.admit("reconnects or starts of one server", now)
    }

    pub fn restart(&mut self, now: Millis) -> Result<(), Denial> {
        self.restarts.admit("restarts", now)
    }
}
