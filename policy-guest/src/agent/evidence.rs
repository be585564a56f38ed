//! What a status, a call or the embedder's word shows of one server.

use super::cli::Report;
use super::server::{Rung, Server, Status, Transport};
use super::step::Step;
use crate::wit::{Cause, InputState, Millis, Phase};
use crate::{LASTING, SECOND, verdict};

/// How long a server may be pending, unless the operator has given the CLI a longer limit.
const START_LIMIT: Millis = 30 * SECOND;

/// The wait before a second look at a reconnect that claimed success.
const SECOND_LOOK: Millis = 2 * SECOND;

/// How long the CLI pauses in all between its tries of a `tools/list` that fails.
const LIST_PAUSES: Millis = 1750;

const UNREACHED: &str = "a call could not reach it";

impl Server {
    /// `report` is this server's entry in a status that was `asked` for then.
    pub fn hear_status(&mut self, report: &Report, asked: Millis, step: &mut Step<'_>) {
        (self.transport, self.has_shim) = (report.transport(), report.has_shim);
        if self.rung == Rung::Reconnecting {
            return;
        }
        let before = std::mem::replace(&mut self.status, report.status());
        if !self.is_tended(step) {
            return self.only_await_start(step);
        }
        self.is_dead &= self.status == Status::Connected;
        self.toolless_since.take_if(|_| report.tools > 0);
        let has_just_connected = before != Status::Connected || matches!(self.rung, Rung::Verifying { .. });
        match (&self.status, self.rung) {
            // The CLI is making a new connection by itself.
            (Status::Pending, Rung::Unreached { .. }) => {}
            (Status::Connected, Rung::Unreached { since, is_disconnected }) if !has_just_connected => {
                if is_disconnected && asked >= since {
                    self.found_dead(UNREACHED, step);
                }
            }
            (Status::Connected, _) if !self.is_dead => {
                self.found_alive(asked, step);
                if report.tools == 0 && has_just_connected && self.toolless_since.is_none() {
                    self.toolless_since = Some(step.now);
                    self.is_wanted |= self.can_be_listed_again(step);
                }
            }
            // The CLI has its tools cached, and connects when one is used.
            (Status::Pending, _) if report.tools > 0 => self.found_alive(asked, step),
            (Status::NeedsAuth, _) => self.needs_sign_in(step),
            (Status::Other(word), _) => self.let_go(&word.clone(), step),
            (_, Rung::ReconnectDue(_) | Rung::RestartDue | Rung::Down { .. }) => {}
            (_, Rung::Verifying { at, .. }) if asked < at => {}
            (Status::Pending, Rung::Starting { since, until, .. }) if step.now >= until => {
                let error = format!("still starting after {} s", (step.now - since) / SECOND);
                self.failed(Cause::TimedOut, &error, step);
            }
            (Status::Pending, Rung::Starting { since, .. }) => self.took = step.now - since,
            (Status::Pending, _) => self.begin_start(before == Status::Connected, step),
            (_, Rung::Verifying { again: true, .. }) => {
                self.rung = Rung::Verifying { at: step.now + SECOND_LOOK, again: false };
            }
            (_, Rung::Verifying { .. }) if report.error.is_empty() && self.episode.is_some() => {
                self.climb(step)
            }
            _ => self.start_failed(report, step),
        }
    }

    /// A server that is not ours to repair. If it is required, turn 1 still waits for its start.
    fn only_await_start(&mut self, step: &mut Step<'_>) {
        let is_awaited = self.status == Status::Pending
            && step.settings.requires(&self.name)
            && step.agent.input != InputState::Flowing;
        match self.rung {
            Rung::Starting { until, .. } if is_awaited && step.now < until => {}
            _ if is_awaited => self.begin_start(false, step),
            _ => self.let_go("ignored", step),
        }
    }

    fn begin_start(&mut self, was_up: bool, step: &Step<'_>) {
        let until = step.now + START_LIMIT.max(step.agent.connect_limit);
        self.rung = Rung::Starting { since: step.now, until, was_up };
    }

    /// A bridge to a remote server says only on its stderr that it was turned away.
    fn start_failed(&mut self, report: &Report, step: &mut Step<'_>) {
        let own = &step.settings.of(&self.name).rejected_phrases;
        match report.stderr_phrases.iter().find(|phrase| verdict::is_plain_rejection(phrase, own)) {
            Some(phrase) => {
                self.failed(
                    Cause::TokenRejected,
                    &format!("it exits, with \"{phrase}\" on its stderr"),
                    step,
                );
            }
            None => self.failed(verdict::cause(&report.error, own), &report.error, step),
        }
    }

    /// Forgets the episode too, if a status that was `asked` for then shows that its repair has lasted.
    fn found_alive(&mut self, asked: Millis, step: &mut Step<'_>) {
        self.working(step);
        self.episode.take_if(|episode| episode.repaired.is_some_and(|at| asked >= at + LASTING));
    }

    /// Only a person can sign in. That is news only if a repair was under way or has just ended.
    fn needs_sign_in(&mut self, step: &mut Step<'_>) {
        let Some(episode) = &mut self.episode else { return self.rung = Rung::Resting };
        episode.repaired = None;
        episode.record(Cause::SignInNeeded, "it needs a person to sign in");
        self.give_up(step);
    }

    /// A server with no tools may be well, so it is reconnected only if it is sure to be back within the time limit.
    pub fn can_be_listed_again(&self, step: &Step<'_>) -> bool {
        step.settings.repairs(&self.name)
            && self.time_to_start() <= step.settings.of(&self.name).reconnect_limit
    }

    /// How long to allow for a start like its last: a second more, and twice the time of all but the CLI's own pauses.
    pub fn time_to_start(&self) -> Millis {
        self.took + self.took.saturating_sub(LIST_PAUSES) + SECOND
    }

    fn looks_connected(&self, step: &Step<'_>) -> bool {
        let is_between_tries = matches!(
            self.rung,
            Rung::Resting | Rung::Unreached { .. } | Rung::Down { .. } | Rung::ReconnectDue(_)
        );
        self.status == Status::Connected && is_between_tries && self.is_tended(step)
    }

    pub fn call_worked(&mut self, step: &mut Step<'_>) {
        if self.looks_connected(step) || matches!(self.rung, Rung::Unreached { .. }) {
            self.working(step);
        }
    }

    /// The CLI says that a call has not reached the server, and perhaps tells of a `disconnection`.
    pub fn call_failed(&mut self, disconnection: Option<&str>, step: &mut Step<'_>) {
        let was_up = self.looks_connected(step) || matches!(self.rung, Rung::Starting { was_up: true, .. });
        if !was_up || self.is_dead {
            return;
        }
        match disconnection {
            // The CLI has tried to start the program again, and will not do so any more.
            Some(error) if self.transport == Transport::Stdio => self.found_dead(error, step),
            _ => {
                self.record_failure(Cause::Unreachable, UNREACHED, step);
                let since = if let Rung::Unreached { since, .. } = self.rung { since } else { step.now };
                self.rung = Rung::Unreached { since, is_disconnected: disconnection.is_some() };
                if self.episode.as_ref().is_some_and(|episode| episode.phase == Phase::Ok) {
                    self.announce(Phase::Healing, "call", step);
                }
            }
        }
    }

    pub fn reported_dead(&mut self, reason: &str, step: &mut Step<'_>) {
        if self.looks_connected(step) && !self.is_dead {
            self.found_dead(&format!("the host reports it dead: {reason}"), step);
        }
    }

    fn found_dead(&mut self, error: &str, step: &mut Step<'_>) {
        self.is_dead = true;
        self.failed(Cause::Unreachable, error, step);
    }
}
