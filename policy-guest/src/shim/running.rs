//! A server that has a process: what counts as busy, as silent and as stuck.
//!
//! Any line is a sign of life, and so is CPU time anywhere in the server's tree of processes.

use super::Step;
use crate::SECOND;
use crate::quote::quote;
use crate::wit::{self, Action, Cause, Millis, Note, Obstacle, Phase, ProcessState};

/// A shorter `stuck-seconds` would leave no time to see whether the process uses CPU.
const SHORTEST_LIMIT: u32 = 4;

/// A process that spins uses CPU too. So a call counts as stuck after this many times the limit with no line, CPU or not.
const LONGEST_WORK: Millis = 5;

/// A start that has not answered after this long is an outage, unless the server is known to be slow.
const SLOW_START: Millis = 30 * SECOND;

impl Step<'_> {
    pub(super) fn tend_running(&mut self) {
        self.show_silence();
        let is_in_call = !self.facts.calls.is_empty();
        if self.stuck_at().is_some_and(|at| self.has_come(at)) {
            self.tend_stuck(is_in_call);
        } else if let Some(limit) = self.start_limit()
            && self.has_come(self.state.started.1 + limit)
        {
            let phase = if self.state.phase() == Phase::GaveUp { Phase::GaveUp } else { Phase::Healing };
            let error = format!("its start has had no answer for over {} s", limit / SECOND);
            self.announce(phase, "start", Some((Cause::TimedOut, &error)));
        } else if self.facts.state == ProcessState::Up
            && self.silent_since().is_none()
            && !self.state.is_asked_for
        {
            self.working();
        }
        if self.state.is_asked_for && !is_in_call {
            self.new_process();
        } else if self.facts.state == ProcessState::Up {
            self.stop_if_idle();
        }
    }

    /// How long a start that somebody waits for may take before that is recorded. It is left to go on all the same.
    fn start_limit(&self) -> Option<Millis> {
        let facts = self.facts;
        let is_awaited = facts.waiting.iter().any(|request| request.obstacle == Obstacle::SlowStart)
            || (facts.has_session && (facts.process > 1 || !facts.waiting.is_empty()));
        let limit = SLOW_START.max(facts.last_start_took.saturating_mul(2)).min(self.patience_for_start());
        (facts.state == ProcessState::Starting && is_awaited).then_some(limit)
    }

    fn tend_stuck(&mut self, is_in_call: bool) {
        let error = match self.silent_since() {
            Some(since) => format!("it has given no sign of life for over {} s", (self.now - since) / SECOND),
            None => "it uses CPU, and has long written nothing".into(),
        };
        if is_in_call || !self.repairs() {
            self.announce(Phase::GaveUp, "call", Some((Cause::Frozen, &error)));
            if self.settings.cut_at(&self.facts.server, &self.facts.calls).is_some_and(|at| self.has_come(at))
            {
                self.actions.push(Action::CutCalls);
            }
        } else {
            let cause = if self.facts.state == ProcessState::Up { Cause::Frozen } else { Cause::TimedOut };
            self.announce(Phase::Healing, "reconnect", Some((cause, &error)));
            self.new_process();
        }
    }

    /// Since when it has given no sign of life, though it owes an answer that it could give.
    fn silent_since(&self) -> Option<Millis> {
        let silence = self.facts.silence?;
        Some(silence.no_cpu_since?.max(silence.unanswered_since?))
    }

    /// When a call will have waited for `stuck-seconds` with no sign of life: one that the process has, or those that it never got.
    fn stuck_at(&self) -> Option<Millis> {
        let (facts, silence) = (self.facts, self.facts.silence?);
        let seconds = Some(self.settings.host.stuck_seconds).filter(|seconds| *seconds > 0)?;
        let mut limit = Millis::from(seconds.max(SHORTEST_LIMIT)) * SECOND;
        if !facts.calls.is_empty() {
            let busy_or_not = silence.since + LONGEST_WORK * limit;
            return Some(silence.no_cpu_since.map_or(busy_or_not, |since| busy_or_not.min(since + limit)));
        } else if facts.waiting.iter().any(|request| request.obstacle == Obstacle::SlowStart) {
            return None;
        } else if facts.state == ProcessState::Starting {
            // A server that always takes longer than the limit must still get to start.
            limit = limit.max(facts.last_start_took.saturating_mul(2));
            limit = limit.saturating_mul(1 << facts.failed_starts.set_aside.min(10));
        }
        Some(silence.calls_waiting_since?.saturating_add(limit))
    }

    /// Silence alone is only shown: in the status, and in the progress of a call that waits.
    fn show_silence(&mut self) {
        let (name, limit) = (&self.facts.server, self.settings.of(&self.facts.server).silence);
        let is_silent = self.silent_since().is_some_and(|since| self.has_come(since + limit));
        match (std::mem::replace(&mut self.state.is_silent, is_silent), is_silent) {
            (false, true) => {
                let wit::Settings { host_name, doctor_command, .. } = &self.settings.host;
                let text = format!(
                    "[{host_name}] The MCP server {} gives no sign of life, and this call waits for it. \
                     `{doctor_command}` restarts it.",
                    quote(name)
                );
                self.actions.push(Action::Tell(Note { server: name.clone(), text }));
            }
            (true, false) => self.actions.push(Action::Withdraw(name.clone())),
            _ => {}
        }
    }
}
