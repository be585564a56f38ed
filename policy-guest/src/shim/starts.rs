//! When a server that has no process is started.
//!
//! A start is not free. It may be a login, a browser tab, or the end of another agent's process. So each is bought by a
//! request that waits, or by a client that relies on the server.

use crate::settings::Tuning;
use crate::wit::{Exit, FailedStarts, Millis, RequestKind, Shim, WaitingRequest};
use crate::{SECOND, verdict};

/// How long a server is tried for, unless the client would give up sooner.
pub const USUAL_WAIT: Millis = 25 * SECOND;

/// When each start of one wait comes, for a wait of the usual length. The last leaves the server a moment to come up.
const SERIES: [Millis; 5] = [0, 300, 2 * SECOND, 11 * SECOND, 22 * SECOND];

/// A handshake gets further starts only while all of them together take no longer than this.
const QUICK_RETRIES: Millis = 1500;
const QUICK_PAUSE: Millis = 50;

/// Parts of the phrases that the host looks for on stderr, which suggest a refused login or a wish for a sign-in.
const LOGIN: [&str; 8] = ["auth", "credential", "invalid_grant", "log in", "login", "logon", "pass", "sign"];

pub struct Starts<'a> {
    pub facts: &'a Shim,
    pub exit: &'a Exit,
    pub tuning: &'a Tuning,
    pub is_required: bool,
    /// Each request buys only one start.
    pub has_one_try: bool,
}

impl Starts<'_> {
    /// None once the requests have had all that they buy. The `oldest` waits for at most this `length` of time.
    pub fn for_requests(
        &self,
        oldest: &WaitingRequest,
        newest: &WaitingRequest,
        length: Millis,
    ) -> Option<Millis> {
        let due = self.unless_asked_to_wait(oldest, newest, length)?;
        let Some(until) = self.left_alone_until().filter(|until| *until > due) else { return Some(due) };
        let is_hurried = oldest.is_handshake() && !self.is_required;
        let can_wait = until < oldest.since + if is_hurried { QUICK_RETRIES } else { length };
        // The server may well be back sooner than it has said, so a request that can't wait that long still has its one try.
        if can_wait { Some(until) } else { (newest.starts == 0).then_some(due) }
    }

    fn left_alone_until(&self) -> Option<Millis> {
        self.exit.retry_after.map(|wait| self.exit.at.saturating_add(wait))
    }

    fn unless_asked_to_wait(
        &self,
        oldest: &WaitingRequest,
        newest: &WaitingRequest,
        length: Millis,
    ) -> Option<Millis> {
        let FailedStarts { count, took, .. } = self.facts.failed_starts;
        let is_quick = took + self.exit.ran <= QUICK_RETRIES && (count as usize) < SERIES.len();
        if self.facts.has_pane && !self.facts.has_session && !is_quick {
            // Turn 1 may wait for the handshake, so slow starts get no more tries than they would with no shim.
            self.is_the_clients_second_try(oldest).then_some(self.exit.at)
        } else if newest.starts == 0 || (oldest.is_handshake() && count == 1 && !self.is_rejected()) {
            Some(self.exit.at)
        } else if oldest.is_handshake() && (!self.is_required || self.facts.has_pane) {
            // Under a pane the ladder goes on from here, and a long wait inside its reconnect would block the agent's input.
            (is_quick && !self.suggests_login()).then_some(self.exit.at + QUICK_PAUSE)
        } else if self.has_one_try {
            None
        } else {
            self.in_series(oldest.starts, oldest.since, length)
        }
    }

    /// When the first start fails `server/discover`, Claude Code goes on with `initialize`. With no shim, it would make
    /// a second start for that.
    pub fn is_the_clients_second_try(&self, request: &WaitingRequest) -> bool {
        let follows_discover = request.starts == 1 && request.arrived >= self.exit.at;
        request.kind == RequestKind::Initialize && follows_discover && self.facts.failed_starts.count == 1
    }

    /// For a server that has been wanted back `since` this time, with no request waiting.
    pub fn unasked(&self, since: Millis) -> Option<Millis> {
        let due = self.in_series(self.facts.failed_starts.count, since, USUAL_WAIT)?;
        Some(due).max(self.left_alone_until())
    }

    /// For a server that is retried without end, once its series of starts is over.
    pub fn after_giving_up(&self, seed: u64) -> Option<Millis> {
        let retries = self.facts.failed_starts.count.saturating_sub(SERIES.len() as u32);
        let due =
            (!self.suggests_login()).then(|| self.exit.at + self.tuning.backoff_after(retries, seed))?;
        Some(due).max(self.left_alone_until())
    }

    fn in_series(&self, done: u32, since: Millis, length: Millis) -> Option<Millis> {
        let offset = SERIES.get(done as usize).filter(|_| !self.suggests_login())?;
        Some(since + offset * length / USUAL_WAIT)
    }

    /// Trying refused credentials again can get an account locked.
    fn is_rejected(&self) -> bool {
        matches!(self.exit.http_status, Some(401 | 403))
    }

    /// The phrases are a guess, so this only ever means fewer starts, and the next call always gets its one.
    fn suggests_login(&self) -> bool {
        self.is_rejected()
            || self.exit.phrases.iter().any(|phrase| {
                verdict::is_any_rejection(phrase, &self.tuning.rejected_phrases)
                    || LOGIN.iter().any(|part| phrase.contains(part))
            })
    }
}
