//! Finding the servers that only look connected, without harming those that are well.

use super::cli::{Answer, Frame};
use super::state::{Episode, Liveness, Probing, Reply, Rung, Server, Silence, Status, Transport, Unanswered};
use super::timers::Timer;
use super::{PATIENCE, Planner};
use crate::LASTING;
use crate::SECOND;
use crate::settings::Phrases;
use crate::verdict::{Verdict, gist, reason, verdict};
use crate::wit::{self, Action, Cause, Millis, Token};

/// How long turn 1 waits to see whether a server outlives its first probe.
const TRIAL: Millis = SECOND;

/// How long a new HTTP error has to last. It may be a rate limit, or a moment's trouble at a gateway.
const LASTING_ERROR: Millis = 15 * SECOND;

/// The longest time between probes of a server that has long been silent.
const SILENT_PROBES: Millis = 20 * SECOND;

const UNREACHED: &str = "a call could not reach it";

impl Planner<'_> {
    fn probe_interval(&self, server: &Server) -> Option<Millis> {
        let on = self.settings.host.probe_seconds > 0 && self.may_probe(server);
        on.then(|| Millis::from(self.settings.host.probe_seconds) * SECOND)
    }

    /// Some programs exit on any request that they don't know. So a first probe goes only to one that the agent
    /// can't have called, by any route, as it has done no work since the program started.
    fn may_probe(&self, server: &Server) -> bool {
        let untouched = !self.pane.had_turn
            || self.agent.idle_since.is_some_and(|since| since <= server.liveness.fresh_at);
        match server.probing {
            _ if self.pane.lacks_probe => false,
            Probing::Untried => untouched || server.transport == Transport::Remote,
            Probing::Harmless => true,
            Probing::Harmful => false,
        }
    }

    /// Whether a program's first probe has yet to show what it does.
    pub fn on_trial(&self, server: &Server) -> bool {
        self.awaits_trial(server) && !self.is_up(Timer::Trial(server))
    }

    pub fn trial_ends(&self, server: &Server) -> Option<Millis> {
        let matters = self.patience_ends().is_some() && self.awaits_trial(server);
        server.liveness.last_probe.filter(|_| matters).map(|sent| sent + TRIAL)
    }

    fn awaits_trial(&self, server: &Server) -> bool {
        server.is_untried_program()
            && self.looks_connected(server)
            && !server.wanted
            && self.probe_interval(server).is_some()
    }

    /// Whether probes, rather than the status, say if this server is alive.
    pub fn probes_tell(&self, server: &Server) -> bool {
        self.probe_interval(server).is_some() && server.liveness.usual.is_some()
    }

    pub fn looks_connected(&self, server: &Server) -> bool {
        server.status == Status::Connected
            && matches!(server.rung, Rung::Resting | Rung::Down { .. } | Rung::ReconnectDue(_))
            && self.settings.tends(server)
    }

    pub fn probe(&mut self, server: &mut Server) {
        if !self.is_up(Timer::Probe(server)) {
            return;
        }
        // A program may answer and then exit. Only a second probe right behind the first shows that.
        if server.is_untried_program() && server.liveness.last_probe.is_none() {
            self.send_probe(server);
        }
        let request = self.send_probe(server);
        let liveness = &mut server.liveness;
        (liveness.probe, liveness.last_probe, liveness.recheck) = (Some(request), Some(request.sent), false);
        liveness.silence.get_or_insert(Silence { since: request.sent, ..Silence::default() });
        self.time_silence(server);
    }

    fn send_probe(&mut self, server: &Server) -> Unanswered {
        let request = self.request();
        self.actions.push(Action::Probe(wit::Probe { token: request.token, server: server.name.clone() }));
        request
    }

    pub fn probe_due(&self, server: &Server) -> Option<Millis> {
        let liveness = &server.liveness;
        let is_beyond_probes = |episode: &Episode| episode.repaired.is_none() && episode.needs_a_person();
        if self.blocked()
            || !self.looks_connected(server)
            || (server.wanted && !liveness.dead)
            || liveness.reported
            || server.episode.as_ref().is_some_and(is_beyond_probes)
        {
            return None;
        }
        if liveness.recheck {
            return Some(self.now);
        }
        if let (Rung::ReconnectDue(at), true) = (server.rung, server.liveness.away) {
            return liveness.last_probe.is_none_or(|last| last < at).then_some(at);
        }
        let interval = self.probe_interval(server)?;
        let Some(last) = liveness.last_probe else { return Some(self.now) };
        let lasted = server.episode.as_ref().and_then(|episode| episode.repaired).map(|at| at + LASTING);
        match liveness.silence {
            Some(Silence { long: true, .. }) if !liveness.dead => {
                Some(last + self.settings.of(&server.name).silence.min(SILENT_PROBES))
            }
            _ if liveness.probe.is_some() => Some(last + PATIENCE.max(interval)),
            // What may follow is a reconnect, which would take the tools away in mid-turn if it failed.
            _ if liveness.refused => self.agent.idle_since.and(Some(last + LASTING_ERROR)),
            _ => {
                Some(last.saturating_add(interval).min(lasted.filter(|at| *at > last).unwrap_or(Millis::MAX)))
            }
        }
    }

    pub fn probe_answered(&mut self, server: &mut Server, answer: &Answer) {
        let Some(probe) = server.liveness.probe.take() else { return };
        let verdict = match verdict(&answer.error, server.transport, &self.settings.of(&server.name).phrases)
        {
            _ if answer.succeeded() => Verdict::Alive,
            // The CLI waits longer than this, so these are the server's own words.
            Verdict::Silent if self.now < probe.sent + SECOND && !answer.error.is_empty() => Verdict::Alive,
            verdict => verdict,
        };
        let liveness = &mut server.liveness;
        let Liveness { suspect, refused, usual, .. } = *liveness;
        (liveness.suspect, liveness.refused, liveness.needed, liveness.is_asked_for) = Default::default();
        liveness.silence.take_if(|_| verdict != Verdict::Silent);
        if !self.looks_connected(server) || server.is_harmed_by(verdict) {
            return;
        }
        let error = reason(&answer.error);
        let (reply, is_dead) = (Reply::HttpError(gist(error)), server.liveness.dead);
        match verdict {
            Verdict::Alive => self.found_alive(server, Reply::Own, probe.sent),
            Verdict::HttpError | Verdict::Gateway if usual.map_or(!is_dead, |usual| usual == reply) => {
                self.found_alive(server, reply, probe.sent);
            }
            Verdict::HttpError | Verdict::Gateway | Verdict::Rejected if !refused && !is_dead => {
                server.liveness.refused = true
            }
            // A reconnect would only be rejected too, and take away the tools in case this passes.
            Verdict::Rejected if !server.has_helper => self.found_dead(server, Cause::TokenRejected, error),
            Verdict::HttpError | Verdict::Rejected | Verdict::SessionExpired | Verdict::Closed => {
                // A reconnect gets a new session or new credentials, or names the code.
                // Should it work and the answer stay, that is the server's new habit.
                server.liveness.usual = None;
                self.found_dead(server, Cause::Unreachable, error);
            }
            Verdict::Disconnected => self.found_dead(server, Cause::Unreachable, error),
            Verdict::Away | Verdict::Gateway => self.found_away(server, error),
            Verdict::NoProbe => {
                self.pane.lacks_probe = true;
                if suspect {
                    self.found_dead(server, Cause::Unreachable, UNREACHED);
                }
            }
            Verdict::StatusChanged => self.want_status(),
            Verdict::RateLimited if server.liveness.away => self.working(server),
            Verdict::RateLimited | Verdict::Silent => {}
        }
    }

    pub fn call_failed(&mut self, server: &mut Server, call: &Frame) {
        if !(call.unreachable() || call.text.is_some())
            || !self.looks_connected(server)
            || server.liveness.dead
        {
            return;
        }
        // With no probes, the CLI's own word will do. A text alone could be the tool's.
        let probed = self.probe_interval(server).is_some()
            || (server.transport == Transport::Remote && self.may_probe(server));
        if self.pane.lacks_probe || (call.unreachable() && !probed) {
            self.found_dead(server, Cause::Unreachable, call.text.as_deref().unwrap_or(UNREACHED));
        } else if server.probing != Probing::Harmful {
            (server.liveness.suspect, server.liveness.recheck) = (true, true);
        }
    }

    /// Only a reconnect, or a call that works, shows that it is back.
    pub fn reported_dead(&mut self, server: &mut Server, reason: &str) {
        if self.looks_connected(server) && !server.liveness.away {
            let liveness = &mut server.liveness;
            (liveness.reported, liveness.probe, liveness.silence, liveness.needed) =
                (true, None, None, false);
            self.found_dead(server, Cause::Unreachable, &format!("the host reports it dead: {reason}"));
        }
    }

    fn found_alive(&mut self, server: &mut Server, reply: Reply, asked: Millis) {
        server.liveness.usual = Some(reply);
        self.working(server);
        server.found_alive(asked);
    }

    pub fn found_dead(&mut self, server: &mut Server, cause: Cause, error: &str) {
        let was_away = std::mem::take(&mut server.liveness.away);
        if !std::mem::replace(&mut server.liveness.dead, true) || was_away {
            self.failed(server, cause, error);
            server.wanted = self.pane.demand.is_some() && server.reconnect_due().is_some();
        }
    }

    /// The CLI tries such a server at every call, and a reconnect that failed would put an end to that.
    fn found_away(&mut self, server: &mut Server, error: &str) {
        if !std::mem::replace(&mut server.liveness.dead, true) {
            server.liveness.away = true;
            self.failed(server, Cause::Unreachable, error);
        } else if server.liveness.away && matches!(server.rung, Rung::ReconnectDue(at) if at <= self.now) {
            self.give_up(server);
        }
    }
}

impl Server {
    pub fn awaits_probe(&self, token: Token) -> bool {
        self.liveness.probe.is_some_and(|probe| probe.token == token)
    }

    fn is_untried_program(&self) -> bool {
        (self.probing, self.transport) == (Probing::Untried, Transport::Stdio)
    }

    /// Learns what probes do to it.
    fn is_harmed_by(&mut self, verdict: Verdict) -> bool {
        let is_first = self.liveness.usual.is_none() && !self.liveness.dead;
        self.probing = match verdict {
            Verdict::Closed | Verdict::SessionExpired if is_first => Probing::Harmful,
            // Its errors may differ each time, and each would seem new.
            Verdict::HttpError if is_first && self.episode.is_some() => Probing::Harmful,
            Verdict::Rejected if is_first || self.transport == Transport::Stdio => Probing::Harmful,
            Verdict::Alive | Verdict::HttpError | Verdict::RateLimited | Verdict::Silent => Probing::Harmless,
            _ => self.probing,
        };
        self.probing == Probing::Harmful
    }

    /// After a swap, the first probe was another policy's.
    pub fn recall_first_probe(&mut self, error: &str, own: &Phrases) {
        if self.probing == Probing::Untried && self.liveness.probe.is_none() {
            let verdict = if error.is_empty() { Verdict::Alive } else { verdict(error, self.transport, own) };
            self.is_harmed_by(verdict);
            self.liveness.usual = (verdict == Verdict::Alive).then_some(Reply::Own);
        }
    }
}

impl Liveness {
    /// Forgets all about a connection that was over `at` this time.
    pub fn disconnected(&mut self, at: Millis) {
        // Where the usual answer is not known, the next connection is probed at once.
        let last_probe = self.usual.and(self.last_probe);
        *self = Self { last_probe, usual: self.usual, fresh_at: at, ..Self::default() };
    }
}
