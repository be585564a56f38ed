//! Finding the servers that only look connected.

use crate::cli::{Answer, Frame, Verdict};
use crate::ladder::LASTING;
use crate::mind::{Mind, PATIENCE, SECOND};
use crate::state::{Server, Status, Step};
use crate::wit::{self, Action, Cause, Input, Millis, Token};

/// How long a probe may go unanswered, with nothing else to explain it.
const SILENCE: Millis = 20 * SECOND;

/// A first probe shows whether a server answers them at all. It stays out of the way of turn 1.
const FIRST_PROBE: Millis = SECOND / 2;

impl Mind<'_> {
    fn probe_interval(&self) -> Option<Millis> {
        let on = self.settings.probe_seconds > 0 && !self.pane.lacks_probe;
        on.then(|| self.settings.probe_seconds.saturating_mul(SECOND))
    }

    /// Whether probes, rather than the status, say if this server is alive.
    pub fn probes_tell(&self, server: &Server) -> bool {
        self.probe_interval().is_some() && server.liveness.has_answered
    }

    fn looks_connected(&self, server: &Server) -> bool {
        server.status == Status::Connected
            && matches!(server.step, Step::Resting | Step::Down { .. } | Step::ReconnectDue(_))
            && self.settings.tends(server)
    }

    pub fn probe(&mut self, server: &mut Server) {
        if !self.looks_connected(server) || matches!(self.cx.input, Input::Held(_)) {
            return;
        }
        if self.probe_due(server).is_some_and(|due| self.reached(due)) {
            let request = self.request();
            server.liveness.probe = Some(request);
            server.liveness.last_probe = Some(request.sent);
            self.actions
                .push(Action::Probe(wit::Request { token: request.token, server: server.name.clone() }));
            self.reached(request.sent + PATIENCE);
            self.judge_silence(server);
        }
    }

    fn probe_due(&self, server: &mut Server) -> Option<Millis> {
        let liveness = &mut server.liveness;
        if liveness.suspect && liveness.probe.is_none() {
            return Some(self.cx.now);
        }
        let interval = self.probe_interval()?;
        if let Some(unanswered) = liveness.probe {
            return Some(unanswered.sent + PATIENCE.max(interval));
        }
        let Some(last) = liveness.last_probe else {
            return Some(*liveness.first_probe.get_or_insert(self.cx.now + FIRST_PROBE));
        };
        let lasted = server.episode.as_ref().and_then(|episode| episode.repaired).map(|at| at + LASTING);
        Some(last.saturating_add(interval).min(lasted.filter(|at| *at > last).unwrap_or(Millis::MAX)))
    }

    pub fn probe_answered(&mut self, server: &mut Server, answer: &Answer) {
        let Some(probe) = server.liveness.probe.take() else { return };
        let suspect = std::mem::take(&mut server.liveness.suspect);
        if !self.looks_connected(server) {
            return;
        }
        match answer.verdict() {
            Verdict::Alive => {
                server.liveness.has_answered = true;
                self.working(server);
                server.found_alive(probe.sent);
            }
            Verdict::Dead => self.found_dead(server, Cause::Unreachable, answer.reason()),
            Verdict::NoProbe => {
                self.pane.lacks_probe = true;
                if suspect {
                    self.found_dead(server, Cause::Unreachable, UNREACHED);
                }
            }
            Verdict::StatusChanged => self.want_status(),
            Verdict::Silent => {}
        }
    }

    pub fn call_failed(&mut self, server: &mut Server, call: &Frame) {
        if !(call.unreachable() || call.text.is_some())
            || !self.looks_connected(server)
            || server.liveness.dead
        {
            return;
        }
        // With probes off, the CLI's own word will do. A text alone could be the tool's.
        if self.pane.lacks_probe || (call.unreachable() && self.settings.probe_seconds == 0) {
            self.found_dead(server, Cause::Unreachable, call.text.as_deref().unwrap_or(UNREACHED));
        } else {
            server.liveness.suspect = true;
            server.liveness.probe = None;
        }
    }

    /// A busy server is silent too, and calls can't all be seen. So only idle time counts.
    pub fn judge_silence(&mut self, server: &mut Server) {
        let (Some(probe), Some(idle_since)) = (server.liveness.probe, self.cx.idle_since) else { return };
        if !self.blocked()
            && self.looks_connected(server)
            && self.reached(probe.sent.max(idle_since).max(self.pane.unblocked) + SILENCE)
        {
            server.liveness.suspect = false;
            if server.liveness.has_answered {
                self.found_dead(
                    server,
                    Cause::Frozen,
                    &format!("it has not answered for {} s", SILENCE / SECOND),
                );
            }
        }
    }

    fn found_dead(&mut self, server: &mut Server, cause: Cause, error: &str) {
        if !std::mem::replace(&mut server.liveness.dead, true) {
            self.failed(server, cause, error);
        }
    }
}

const UNREACHED: &str = "a call could not reach it";

impl Server {
    pub fn awaits_probe(&self, token: Token) -> bool {
        self.liveness.probe.is_some_and(|probe| probe.token == token)
    }
}
