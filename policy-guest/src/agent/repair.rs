//! Sending reconnects and restarts, so that a repair costs no more than the outage.

use super::cli::Answer;
use super::ladder::SLOW_FAILURE;
use super::state::{Asking, Rung, Server, Transport, Tries, Unanswered};
use super::timers::Timer;
use super::{PATIENCE, Planner, named};
use crate::SECOND;
use crate::verdict;
use crate::wit::{Action, Cause, InputState, Millis, Phase, Reconnect, Refusal, RefusalKind, Token};

/// With less of a hold left than this, a reconnect would have no fair chance.
const SHORTEST_LIMIT: Millis = SECOND;

/// An agent idle for this long is unlikely to be disturbed by a long reconnect.
const LONG_IDLE: Millis = 60 * SECOND;

/// The gap between two turns of a script does not count as idle.
const SHORT_IDLE: Millis = SECOND;

impl Planner<'_> {
    /// Sends at most one repair: a restart, else the most urgent reconnect, else a load.
    pub fn repair(&mut self, servers: &mut [Server]) {
        if self.pane.restart.is_some() || !self.is_up(Timer::Backoff) {
            return;
        }
        let fresh = |idle| matches!(self.pane.status, Asking::Answered(at) if at >= idle);
        if self.agent.idle_since.is_some_and(fresh)
            && servers.iter().any(|server| server.rung == Rung::RestartDue)
        {
            let request = self.request();
            self.pane.restart = Some(request);
            return self.actions.push(Action::Restart(request.token));
        }
        if self.hold_left().is_some_and(|left| left < SHORTEST_LIMIT) || !self.demand_allows_reconnect() {
            return;
        }
        let ready = servers.iter_mut().filter_map(|server| Some((self.urgency(server)?, server)));
        if let Some((_, server)) = ready.min_by_key(|(urgency, _)| *urgency) {
            self.reconnect_server(server);
        } else {
            self.load_next();
        }
    }

    /// None if the server is not to be reconnected now. Otherwise, lower goes first.
    fn urgency(&self, server: &Server) -> Option<impl Ord + Copy + use<>> {
        let due = if server.wanted { self.now } else { server.reconnect_due()? };
        let on_demand = server.wanted && self.pane.demand.is_some();
        let ready = (server.wanted || self.is_up(Timer::Reconnect(server)))
            && !self.is_in_call(server)
            && self.has_time_for(server)
            && (on_demand || !self.must_wait_for_idle(server) || self.undisturbing());
        // Of those that a message waits for, the remote ones answer soonest.
        let rank = match server.phase() {
            _ if server.wanted => u8::from(server.transport == Transport::Stdio),
            Phase::GaveUp => 3,
            _ => 2,
        };
        ready.then(|| (rank, !self.settings.requires(&server.name), due))
    }

    fn reconnect_server(&mut self, server: &mut Server) {
        let (asked, timed_out) = server
            .episode
            .as_ref()
            .map_or((false, false), |episode| (episode.tries.asked, episode.tries.timed_out));
        // One that is at rest is wanted by somebody, or has only just connected with no tools.
        let worth_it =
            self.settings.requires(&server.name) || server.was_cut_short() || server.rung == Rung::Resting;
        let limit = match self.pane.demand {
            _ if asked => self.agent.connect_limit,
            Some(_) if timed_out => SHORTEST_LIMIT,
            None if worth_it => self.agent.connect_limit,
            _ => self.usual_limit(&server.name, server.took),
        };
        let in_turn = server.reconnect_due().is_some_and(|due| due <= self.now) && limit > SHORTEST_LIMIT;
        let is_costly = timed_out || !server.is_cheap_to_try();
        match &mut server.episode {
            Some(episode) if in_turn || !server.wanted => *episode.tries.counter(episode.phase) += 1,
            episode => {
                episode.iter_mut().for_each(|episode| episode.tries.extras += u32::from(is_costly));
                server.interrupted = Some(server.rung);
            }
        }
        (server.rung, server.wanted) = (Rung::Reconnecting, false);
        server.liveness.probe = None;
        server.limited = self.reconnect(&server.name, limit);
    }

    /// The end of a hold must not cut short the start of a server that is connected now.
    pub fn has_time_for(&self, server: &Server) -> bool {
        server.rung != Rung::Resting
            || self.hold_left().is_none_or(|left| left >= self.short_limit(&server.name, server.took))
    }

    /// A server that used up its time limit will probably block the agent for as long again.
    /// But under `strict`, a required server is the very thing that the held message waits for.
    pub fn must_wait_for_idle(&self, server: &Server) -> bool {
        let insisted = self.settings.host.strict
            && self.settings.requires(&server.name)
            && self.hold_left().is_some()
            && !self.pane.had_turn;
        !insisted && server.episode.as_ref().is_some_and(|episode| episode.tries.timed_out)
    }

    pub fn undisturbing(&self) -> bool {
        self.lull_begins().is_some_and(|at| at <= self.now)
    }

    pub fn lull_begins(&self) -> Option<Millis> {
        self.agent.idle_since.filter(|_| self.hold_left().is_none()).map(|since| since + SHORT_IDLE)
    }

    /// Whether a reconnect that is due, or a load, waits for one.
    pub fn awaits_lull(&self, servers: &[Server]) -> bool {
        let is_due = |server: &Server| server.wanted || self.is_up(Timer::Reconnect(server));
        self.pane.loading.iter().flatten().any(|load| !load.tried)
            || servers.iter().any(|server| self.must_wait_for_idle(server) && is_due(server))
    }

    pub fn hold_left(&self) -> Option<Millis> {
        let InputState::Held(hold) = self.agent.input else { return None };
        Some(hold.until.saturating_sub(self.now))
    }

    pub fn usual_limit(&self, name: &str, took: Millis) -> Millis {
        let long_idle = self.hold_left().is_none()
            && self.agent.idle_since.is_some_and(|since| self.now >= since + LONG_IDLE);
        if long_idle { self.agent.connect_limit } else { self.short_limit(name, took) }
    }

    fn short_limit(&self, name: &str, took: Millis) -> Millis {
        self.settings.of(name).reconnect_limit.max(2 * took)
    }

    /// Says whether it has a shorter limit than the CLI's own.
    pub fn reconnect(&mut self, name: &str, wanted: Millis) -> bool {
        let longest = self.hold_left().unwrap_or(Millis::MAX);
        let limit = wanted.min(longest);
        let request = self.request();
        self.pane.reconnect = Some((name.into(), request));
        self.actions.push(Action::Reconnect(Reconnect {
            token: request.token,
            server: name.into(),
            limit: (limit < self.agent.connect_limit).then_some(limit),
        }));
        limit < self.agent.connect_limit
    }

    pub fn take_reconnect(&mut self, token: Token) -> Option<(String, Unanswered)> {
        self.pane.reconnect.take_if(|(_, request)| request.token == token)
    }

    /// Whatever the answer says, only a status can tell whether the reconnect worked.
    pub fn reconnect_ended(
        &mut self,
        name: &str,
        request: Unanswered,
        answer: Option<&Answer>,
        servers: &mut [Server],
    ) {
        let took = self.now.saturating_sub(request.sent);
        let succeeded = answer.is_some_and(Answer::succeeded);
        self.want_status();
        servers.iter_mut().for_each(|server| self.excuse_silence(server, took));
        if succeeded {
            self.loaded_in(name, took);
        } else if let Some(demand) = &mut self.pane.demand {
            demand.wasted += took;
        }
        let Some(server) = reconnecting(servers, name) else { return };
        server.rung = Rung::Verifying { at: self.now, again: succeeded };
        server.last_tried = Some(self.now);
        if succeeded {
            server.liveness.disconnected(request.sent);
            server.took = took;
        }
        let Some(episode) = &mut server.episode else { return };
        match answer {
            Some(_) if succeeded => episode.tries.timed_out = false,
            Some(answer) => {
                let cause = verdict::cause(&answer.error, &self.settings.of(name).phrases);
                episode.record_attempt(cause, &answer.error, server.limited);
            }
            None => episode.record(Cause::TimedOut, "the reconnect got no answer"),
        }
        episode.tries.slow = !succeeded && (took >= SLOW_FAILURE || episode.tries.timed_out);
        server.had_fair_start |= episode.tries.timed_out && !server.limited;
    }

    pub fn reconnect_refused(&mut self, name: &str, refusal: &Refusal, servers: &mut [Server]) {
        if refusal.kind == RefusalKind::NotNow {
            self.pane.backoff = self.now + SECOND;
            self.load_again(name);
        } else {
            self.want_status();
        }
        let Some(server) = reconnecting(servers, name) else { return };
        match (refusal.kind, server.interrupted.take(), &mut server.episode) {
            (RefusalKind::NotNow, Some(rung), _) => (server.rung, server.wanted) = (rung, true),
            (RefusalKind::NotNow, None, Some(episode)) => {
                let counter = episode.tries.counter(episode.phase);
                *counter = counter.saturating_sub(1);
                server.rung = match episode.phase {
                    Phase::GaveUp => Rung::Down { retry: Some(self.now) },
                    _ => Rung::ReconnectDue(self.now),
                };
            }
            (RefusalKind::ConfigChanged, interrupted, Some(episode))
                if interrupted != Some(Rung::Resting) =>
            {
                episode.tries.reconnects = 0;
                episode.record(Cause::ConfigChanged, &refusal.reason);
                self.give_up(server);
            }
            // The client has turned it off, or it was connected all along, as the status will show.
            _ => server.rung = Rung::Verifying { at: self.now, again: false },
        }
    }

    pub fn restart_refused(&mut self, refusal: &Refusal, servers: &mut [Server]) {
        if refusal.kind == RefusalKind::NotNow {
            self.pane.backoff = self.now + SECOND;
            return self.want_status();
        }
        self.abandon_restart(&refusal.reason, servers);
    }

    fn abandon_restart(&mut self, reason: &str, servers: &mut [Server]) {
        for server in servers.iter_mut().filter(|server| server.rung == Rung::RestartDue) {
            if let Some(episode) = &mut server.episode {
                // The reason goes first, as a long error is cut short.
                episode.record(episode.cause, &format!("no restart, as {reason}; {}", episode.error));
            }
            self.give_up(server);
        }
    }

    /// The host has seen our reconnect end and we have not: the answer was lost to a failed step.
    pub fn notice_lost_reconnect(&mut self, servers: &mut [Server]) {
        if let Some((name, request)) = self.pane.reconnect.take_if(|_| self.agent.reconnecting.is_none()) {
            self.reconnect_ended(&name, request, None, servers);
        }
    }

    /// Moves on from every step that has had no answer for too long.
    pub fn expire_repairs(&mut self, servers: &mut [Server]) {
        if self.is_up(Timer::ReconnectUnanswered)
            && let Some((name, request)) = self.pane.reconnect.take()
        {
            self.reconnect_ended(&name, request, None, servers);
        }
        if self.is_up(Timer::RestartUnanswered) {
            self.pane.restart = None;
            self.abandon_restart("the CLI did not answer", servers);
        }
        for server in servers {
            if self.is_up(Timer::Unverified(server)) {
                self.climb(server);
            }
        }
    }
}

impl Server {
    pub fn verdict_overdue_at(&self) -> Option<Millis> {
        if let Rung::Verifying { at, .. } = self.rung { Some(at + PATIENCE) } else { None }
    }

    /// When its ladder or its backoff has a reconnect for it.
    pub fn reconnect_due(&self) -> Option<Millis> {
        match self.rung {
            Rung::ReconnectDue(due) | Rung::Down { retry: Some(due) } if !self.liveness.away => Some(due),
            _ => None,
        }
    }
}

impl Tries {
    fn counter(&mut self, phase: Phase) -> &mut u32 {
        if phase == Phase::GaveUp { &mut self.retries } else { &mut self.reconnects }
    }
}

fn reconnecting<'a>(servers: &'a mut [Server], name: &str) -> Option<&'a mut Server> {
    named(servers, name).filter(|server| server.rung == Rung::Reconnecting)
}
