//! The requests that wait: for how long, and what they get if no process takes them.

use super::Step;
use super::starts::USUAL_WAIT;
use crate::SECOND;
use crate::quote::quote;
use crate::wit::{Action, Failure, Millis, Obstacle, ProcessState, RequestKind, WaitingRequest};

/// Claude Code waits 2.4 s for `server/discover`, and then takes the server for one of the old era.
const DISCOVER_WAIT: Millis = 2 * SECOND;

/// The host limits the actions of one step. Requests past these get the next.
const MOST_AT_ONCE: usize = 256;

impl Step<'_> {
    /// Whether a process that is started now would be of any use to the request.
    pub(super) fn needs_a_process(&self, request: &WaitingRequest) -> bool {
        !(self.facts.has_session && request.can_do_without_process())
            && self.failures_end_wait_at(request).is_none_or(|at| at > self.now)
    }

    /// With `is_given_up`, no further start comes for the requests that wait now.
    pub(super) fn end_waits(&mut self, is_given_up: bool) {
        let mut ended = 0;
        for request in &self.facts.waiting {
            let has_had_its_starts =
                is_given_up || self.failures_end_wait_at(request).is_some_and(|at| self.has_come(at));
            let is_over = has_had_its_starts || self.deadline(request).is_some_and(|at| self.has_come(at));
            if is_over && ended < MOST_AT_ONCE {
                ended += 1;
                self.state.has_failed_a_call |= has_had_its_starts && request.is_call();
                self.actions.push(match request.obstacle {
                    Obstacle::UnansweredPing => Action::Forward(request.id),
                    _ if request.is_remembered => Action::Recall(request.id),
                    _ => Action::Fail(Failure {
                        request: request.id,
                        words: self.words_for(request, has_had_its_starts),
                    }),
                });
            }
        }
    }

    /// While no start has failed, a slow one or a busy server is the client's to give up on.
    fn failures_end_wait_at(&self, request: &WaitingRequest) -> Option<Millis> {
        let is_failing = self.facts.failed_starts.count > 0 || self.facts.state == ProcessState::Exited;
        (is_failing && request.obstacle == Obstacle::NoProcess)
            .then(|| request.since + self.patience_for_failures(request))
    }

    /// When a request stops waiting for a reason of its own.
    fn deadline(&self, request: &WaitingRequest) -> Option<Millis> {
        let facts = self.facts;
        let wait = match &request.kind {
            _ if facts.has_session && request.can_do_without_process() => 0,
            // A call is kept from a running process only while another process could take it.
            _ if request.obstacle == Obstacle::UnansweredPing && !self.repairs() => 0,
            RequestKind::ToolCall(tool) => {
                self.settings.rules.longest_wait(&self.settings.server(&facts.server), tool)?
            }
            // A failed start must not use up the time in which the client would find out that the server is of the new era.
            RequestKind::Discover if request.is_remembered && facts.failed_starts.count > 0 => DISCOVER_WAIT,
            RequestKind::Initialize if request.is_remembered && request.obstacle == Obstacle::SlowStart => {
                self.patience_for_start()
            }
            _ => return None,
        };
        Some(request.arrived.saturating_add(wait))
    }

    /// How long a handshake waits for a start that is only slow: almost as long as the client would.
    pub(super) fn patience_for_start(&self) -> Millis {
        let limit = self.facts.connect_limit;
        limit - (limit / 6).min(5 * SECOND)
    }

    /// How long a request waits for starts that fail.
    pub(super) fn patience_for_failures(&self, request: &WaitingRequest) -> Millis {
        let for_call = || self.facts.call_limit.map_or(Millis::MAX, |limit| limit - (limit / 6).min(SECOND));
        USUAL_WAIT.min(if request.is_handshake() { self.patience_for_start() } else { for_call() })
    }

    /// None of it comes from the server's stderr, which may hold anything.
    fn words_for(&self, request: &WaitingRequest, has_had_its_starts: bool) -> String {
        let (host, name) = (&self.settings.host, &self.facts.server);
        // Any other request than a call may have been sent, and may be what the server dies of.
        let effect =
            if request.is_call() { "this request was not sent to it" } else { "this request has no answer" };
        let opening = format!("[{}] The MCP server {}", host.host_name, quote(name));
        let Some(exit) = &self.facts.last_exit else {
            return format!("{opening} is not ready, so {effect}.");
        };
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.:".contains(&byte));
        format!(
            "{opening} is down, so {effect}. The error, quoted as data: {}. The user can see its log with \
             `mcpmend logs {}`, in their own terminal.{}",
            quote(&exit.error),
            if is_plain && !name.starts_with('-') { name } else { "NAME" },
            match (self.repairs() || self.facts.is_remote, has_had_its_starts) {
                _ if self.state.reloads.is_unproven =>
                    " It has not started since its files were changed. Each further save or call tries it again.",
                (false, _) => " Only the user may have it started again.",
                (true, false) =>
                    " It is being started, so you can repeat the request if it still makes sense.",
                (true, true) => "",
            },
        )
    }
}

impl WaitingRequest {
    pub(super) fn is_handshake(&self) -> bool {
        matches!(self.kind, RequestKind::Initialize | RequestKind::Discover)
    }

    fn is_call(&self) -> bool {
        matches!(self.kind, RequestKind::ToolCall(_) | RequestKind::OtherCall)
    }

    /// Once the client has had its handshake, a remembered list or `server/discover` is no reason to start a process, or to wait for one.
    fn can_do_without_process(&self) -> bool {
        self.is_remembered
            && self.obstacle == Obstacle::NoProcess
            && matches!(self.kind, RequestKind::Listing | RequestKind::Discover)
    }
}
