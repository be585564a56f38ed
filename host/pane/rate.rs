//! How often a policy may do each thing. The default policy stays far below these.

use crate::policy::wit::Millis;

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
}

#[derive(Default)]
pub struct Rates {
    pub ticks: Rate<200, 50>,
    pub statuses: Rate<200, 100>,
    pub probes: Rate<512, 10>,
    /// Of servers that the CLI has not reported. Each of the others has a rate of its own.
    pub reconnects: Rate<64, 2_000>,
    pub restarts: Rate<3, 60_000>,
    pub notices: Rate<1024, 1_000>,
    pub notes: Rate<256, 10_000>,
}
