//! A server whose process has exited.

use super::Step;
use super::starts::Starts;
use crate::LASTING;
use crate::wit::{Cause, Exit, Phase};

impl Step<'_> {
    /// Starts a process if one is due. Returns whether the requests that wait have had all the starts that they buy.
    pub(super) fn tend_exited(&mut self, exit: &Exit) -> bool {
        self.state.is_silent = false;
        // The process had no call, so no state is lost. It may only have died of a ping or of `server/discover`, which the shim stops sending.
        if exit.suspect.is_some() {
            self.new_process();
            return false;
        }
        // A server at a URL can lose a call after it has gone away.
        let is_new = std::mem::replace(&mut self.state.last_exit, self.facts.process) != self.facts.process;
        if is_new || (exit.lost_a_call && self.state.phase() == Phase::Ok) {
            self.hear_of(exit);
        }
        let (settings, name) = (self.settings, &self.facts.server);
        let starts = Starts {
            facts: self.facts,
            exit,
            tuning: settings.of(name),
            is_required: settings.requires(name),
            // New code that does not start is unlikely to mend itself.
            has_one_try: self.state.has_failed_a_call || self.state.reloads.is_unproven,
        };
        let needy = || self.facts.waiting.iter().filter(|request| self.needs_a_process(request));
        let (oldest, newest) = (needy().next(), needy().next_back());
        let due = match (oldest.zip(newest), self.state.wanted_since) {
            _ if self.state.is_asked_for => Some(self.now),
            // With no shim, the agent would try a server at a URL for each request too.
            (Some((_, newest)), _) if !self.repairs() && self.facts.is_remote => {
                (newest.starts == 0).then_some(exit.at)
            }
            _ if !self.repairs()
                && !oldest.is_some_and(|request| starts.is_the_clients_second_try(request)) =>
            {
                None
            }
            (Some((oldest, newest)), _) => {
                starts.for_requests(oldest, newest, self.patience_for_failures(oldest))
            }
            (None, Some(since)) => starts.unasked(since),
            (None, None) => None,
        };
        if self.state.is_asked_for && self.state.phase() == Phase::GaveUp {
            self.announce(Phase::Healing, "reconnect", Some((Cause::Failed, &exit.error)));
        }
        if due.is_none() && (oldest.is_some() || self.facts.failed_starts.count > 0) {
            self.announce(Phase::GaveUp, "reconnect", Some((Cause::Failed, &exit.error)));
        }
        let retries = self.repairs() && settings.retries_for_ever(name);
        if due
            .or_else(|| starts.after_giving_up(self.seed).filter(|_| retries))
            .is_some_and(|at| self.has_come(at))
        {
            self.new_process();
        }
        due.is_none()
    }

    /// An exit is an outage only if it has lost a call, or was a start that failed.
    fn hear_of(&mut self, exit: &Exit) {
        let has_failed_to_start = self.facts.failed_starts.count > 0;
        if has_failed_to_start || exit.lost_a_call {
            let was_given_up = has_failed_to_start && self.state.phase() == Phase::GaveUp;
            let phase = if was_given_up || !self.repairs() { Phase::GaveUp } else { Phase::Healing };
            self.announce(phase, "reconnect", Some((Cause::Failed, &exit.error)));
        }
        if !has_failed_to_start {
            // Two agents may share a server that ends its other instance. Neither may go on starting it unasked.
            let (state, name) = (&mut *self.state, &self.facts.server);
            state.has_relapsed = exit.ran < LASTING && (state.has_relapsed || state.wanted_since.is_some());
            // Asking a server at a URL whether it is back does no harm, and ends an outage that was one call's alone.
            let is_wanted = self.facts.is_relied_on
                || (self.facts.is_remote && exit.lost_a_call)
                || self.settings.requires(name)
                || self.settings.retries_for_ever(name);
            state.wanted_since = (is_wanted && !state.has_relapsed).then_some(exit.at);
        }
    }
}
