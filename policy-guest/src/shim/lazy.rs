//! A lazy server: when it can do without a process, and when an idle one is stopped.

use super::Step;
use crate::SECOND;
use crate::wit::{Action, Millis, RequestKind, WaitingRequest};

/// A package that a launcher fetches can change unseen. So after this long, the client's own handshake goes to the server again.
const OLD_MEMORY: Millis = 7 * 24 * 3600 * SECOND;

impl Step<'_> {
    /// Answers the requests that wait from memory if that serves them all, and otherwise starts a process.
    /// Such a start is no repair, so `auto` has no say in it.
    pub(super) fn tend_dormant(&mut self) {
        self.working();
        let facts = self.facts;
        let is_old = !facts.has_session && facts.memory_age.is_some_and(|age| age > OLD_MEMORY);
        let is_needed = facts.is_relied_on || !facts.waiting.iter().all(can_be_recalled);
        if std::mem::take(&mut self.state.is_asked_for) || is_old || is_needed || !self.may_do_without() {
            self.actions.push(Action::Start);
        } else {
            self.actions.extend(facts.waiting.iter().map(|request| Action::Recall(request.id)));
        }
    }

    /// Calls bring no step, so this looks again when the process would have been idle for long enough.
    pub(super) fn stop_if_idle(&mut self) {
        let (limit, idle) = (Millis::from(self.settings.host.idle_seconds) * SECOND, self.facts.idle);
        if limit > 0
            && self.may_do_without()
            && idle.is_none_or(|idle| !idle.may_hold_state)
            && self.has_come(self.state.not_before.max(idle.map_or(self.now, |idle| idle.since) + limit))
        {
            self.actions.push(Action::Stop);
        }
    }

    /// A start must leave the call that waits for it most of the client's patience.
    fn may_do_without(&self) -> bool {
        self.settings.is_lazy(&self.facts.server)
            && self.facts.call_limit.is_none_or(|limit| self.facts.last_start_took <= limit / 4)
    }
}

fn can_be_recalled(request: &WaitingRequest) -> bool {
    request.is_remembered && (request.is_handshake() || request.kind == RequestKind::Listing)
}
