//! In a shim: when a server that has no process is started.
//!
//! A start is not free. It may be a login, a browser tab, or the end of another agent's process. So each is bought by a
//! request that waits, or by a client that relies on the server.

use crate::planner::SECOND;
use crate::state::{Exit, Facts, Waiting};
use crate::tuning::Phrases;
use crate::verdict;
use crate::wit::Millis;

/// How long a server is tried for when no request sets the time.
const USUAL_WAIT: Millis = 25 * SECOND;

/// When each start of one wait comes, for a wait of the usual length. The last leaves the server a moment to come up.
const SERIES: [Millis; 5] = [0, 300, 2 * SECOND, 11 * SECOND, 22 * SECOND];

/// A handshake gets further starts only while all of them together take no longer than this.
const QUICK_RETRIES: Millis = 1500;
const QUICK_PAUSE: Millis = 50;

/// Parts of the phrases that the host looks for on stderr, which suggest a refused login or a wish for a sign-in.
const LOGIN: [&str; 8] = ["auth", "credential", "invalid_grant", "log in", "login", "logon", "pass", "sign"];

pub struct Starts<'a> {
    pub facts: &'a Facts,
    pub exit: &'a Exit,
    pub phrases: &'a Phrases,
    pub is_required: bool,
}

impl Starts<'_> {
    /// None once the requests have had all that they buy.
    pub fn for_requests(&self, waiting: &Waiting) -> Option<Millis> {
        let failures = self.facts.failed_starts as usize;
        if waiting.fewest_starts == 0 || (waiting.is_handshake && failures == 1) {
            Some(self.exit.at)
        } else if waiting.is_handshake && !self.is_required {
            let is_quick = self.facts.failed_ms + self.exit.ran_ms <= QUICK_RETRIES;
            (is_quick && failures < SERIES.len() && !self.suggests_login())
                .then_some(self.exit.at + QUICK_PAUSE)
        } else if self.facts.has_failed_a_call {
            None
        } else {
            self.in_series(waiting.starts, waiting.since, waiting.until - waiting.since)
        }
    }

    /// For a server that has been wanted back `since` this time, with no request waiting.
    pub fn unasked(&self, since: Millis) -> Option<Millis> {
        self.in_series(self.facts.failed_starts, since, USUAL_WAIT)
    }

    fn in_series(&self, done: u32, since: Millis, length: Millis) -> Option<Millis> {
        let offset = SERIES.get(done as usize).filter(|_| !self.suggests_login())?;
        Some(since + offset * length.min(USUAL_WAIT) / USUAL_WAIT)
    }

    /// This is a guess, so it only ever means fewer starts, and the next call always gets its one.
    fn suggests_login(&self) -> bool {
        self.exit.phrases.iter().any(|phrase| {
            verdict::is_any_rejection(phrase, self.phrases) || LOGIN.iter().any(|part| phrase.contains(part))
        })
    }
}
