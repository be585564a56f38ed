//! When to ask for the status, and what to make of it.

use super::Planner;
use super::cli::Report;
use super::state::{Asking, Rung, Server, Status, Unanswered};
use super::timers::Timer;
use crate::LASTING;
use crate::SECOND;
use crate::verdict;
use crate::wit::{Action, Cause, InputState, Millis, Token};

/// Between questions about a pending server, once turns are running.
const ROUND: Millis = 15 * SECOND;

/// How long a server may be pending, unless the operator has given the CLI a longer limit.
const START_LIMIT: Millis = 2 * ROUND;

/// The wait before a second look at a reconnect that claimed success.
const SECOND_LOOK: Millis = 2 * SECOND;

impl Planner<'_> {
    /// Asks anew as soon as possible. The answer to an earlier request no longer counts.
    pub fn want_status(&mut self) {
        self.pane.status = Asking::Due(self.now);
    }

    pub fn status_request(&self, token: Token) -> Option<Unanswered> {
        match self.pane.status {
            Asking::Out(request) if request.token == token => Some(request),
            _ => None,
        }
    }

    pub fn status_due(&self, servers: &[Server]) -> Option<Millis> {
        match self.pane.status {
            _ if self.blocked() => None,
            Asking::Never => None,
            Asking::Due(at) => Some(at),
            Asking::Out(request) => Some(request.overdue_at()),
            Asking::Answered(at) => servers.iter().filter_map(|server| self.next_look(server, at)).min(),
        }
    }

    pub fn ask_status(&mut self, servers: &[Server]) {
        if self.is_up(Timer::Status(servers)) {
            self.ask_status_now();
        }
    }

    pub fn ask_status_now(&mut self) {
        let request = self.request();
        self.pane.status = Asking::Out(request);
        self.actions.push(Action::AskStatus(request.token));
    }

    /// When this server needs a newer status than the one that came at `last`.
    fn next_look(&self, server: &Server, last: Millis) -> Option<Millis> {
        match server.rung {
            Rung::Starting { since, until } => {
                let pause = match self.agent.input {
                    // Overshoot the server's start by about a tenth.
                    InputState::Awaited | InputState::Held(_) => {
                        (last.saturating_sub(since) / 10).clamp(5, SECOND)
                    }
                    InputState::Flowing | InputState::Closed => ROUND,
                };
                Some((last + pause).min(until))
            }
            Rung::Verifying { at, .. } => Some(at),
            // The CLI may have reconnected it by itself during the turn.
            Rung::RestartDue => self.agent.idle_since.filter(|&since| since > last),
            Rung::Resting if !self.probes_tell(server) => Some(server.episode.as_ref()?.repaired? + LASTING),
            _ => None,
        }
    }

    /// An `init` frame has no errors, and may be older than a reconnect. It is only a reason to ask.
    pub fn compare_init(&mut self, reports: &[Report], servers: &[Server]) {
        let known = |report: &Report| {
            servers.iter().any(|server| server.name == report.name && server.status == report.status())
        };
        if reports.len() != servers.len() || !reports.iter().all(known) {
            self.want_status();
        }
    }

    pub fn status_answered(
        &mut self,
        request: Unanswered,
        reports: Option<Vec<Report>>,
        servers: &mut Vec<Server>,
    ) {
        let Some(reports) = reports else {
            self.pane.status = Asking::Due(self.now + ROUND);
            return;
        };
        self.pane.status = Asking::Answered(self.now);
        self.pane.reported = true;
        self.pane.demand.iter_mut().for_each(|demand| demand.informed = true);

        // Put the servers in the order of the reports. Those that are gone end up behind.
        for (index, report) in reports.iter().enumerate() {
            let known = servers[index..].iter().position(|server| server.name == report.name);
            match known {
                Some(offset) => servers.swap(index, index + offset),
                None => servers.insert(index, self.newcomer(&report.name)),
            }
            self.judge(&mut servers[index], report, request.sent);
        }
        servers.drain(reports.len()..).for_each(|mut gone| self.let_go(&mut gone, "removed"));
        self.verify_load(servers);
    }

    fn begin_start(&self, server: &mut Server) {
        let until = self.now + START_LIMIT.max(self.agent.connect_limit);
        server.rung = Rung::Starting { since: self.now, until };
    }

    fn judge(&mut self, server: &mut Server, report: &Report, asked: Millis) {
        (server.transport, server.has_helper) = (report.transport(), report.has_helper);
        if server.rung == Rung::Reconnecting {
            return;
        }
        let was_connected =
            server.status == Status::Connected && !matches!(server.rung, Rung::Verifying { .. });
        server.status = report.status();
        if !self.settings.tends(server) {
            // It is never repaired. But if it is required, turn 1 still waits for its start.
            let awaited = server.status == Status::Pending
                && self.settings.requires(&server.name)
                && self.agent.input != InputState::Flowing;
            return match server.rung {
                Rung::Starting { until, .. } if awaited && self.now < until => {}
                _ if awaited => self.begin_start(server),
                _ => self.let_go(server, "ignored"),
            };
        }
        if server.status != Status::Connected {
            server.liveness.disconnected(asked);
        } else if let Some(error) = &report.first_probe {
            server.recall_first_probe(error, &self.settings.of(&report.name).phrases);
        }
        server.retried_for_tools &= report.tools == 0;
        let lacks_tools = report.tools == 0 && !was_connected && !server.retried_for_tools;
        match (&server.status, server.rung) {
            // The CLI says no more than this when `tools/list` has failed.
            (Status::Connected, _) if lacks_tools && self.settings.repairs(&server.name) => {
                (server.rung, server.wanted, server.retried_for_tools) = (Rung::Resting, true, true);
            }
            (Status::Connected, _) if server.liveness.stuck => {}
            (Status::Connected, _) if !server.liveness.dead => {
                self.working(server);
                if !self.probes_tell(server) {
                    server.found_alive(asked);
                }
            }
            // The CLI has its tools cached, and connects when one is used.
            (Status::Pending, _) if report.tools > 0 => {
                self.working(server);
                server.found_alive(asked);
            }
            (Status::NeedsAuth, _) => self.needs_sign_in(server),
            (Status::Other(word), _) => {
                let word = word.clone();
                self.let_go(server, &word);
            }
            (_, Rung::ReconnectDue(_) | Rung::RestartDue | Rung::Down { .. }) => {}
            (_, Rung::Verifying { at, .. }) if asked < at => {}
            (Status::Pending, Rung::Starting { since, until }) => {
                let waited = self.now.saturating_sub(since);
                if self.now >= until {
                    self.failed(
                        server,
                        Cause::TimedOut,
                        &format!("still starting after {} s", waited / SECOND),
                    );
                } else {
                    server.took = server.took.max(waited);
                }
            }
            (Status::Pending, _) => self.begin_start(server),
            (_, Rung::Verifying { again: true, .. }) => {
                server.rung = Rung::Verifying { at: self.now + SECOND_LOOK, again: false };
            }
            (_, Rung::Verifying { .. }) if report.error.is_empty() && server.episode.is_some() => {
                self.climb(server)
            }
            _ => self.failed(
                server,
                verdict::cause(&report.error, &self.settings.of(&report.name).phrases),
                &report.error,
            ),
        }
    }
}
