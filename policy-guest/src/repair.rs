//! Sending reconnects and restarts, so that a repair costs no more than the outage.

use crate::cli::Answer;
use crate::ladder::SLOW_FAILURE;
use crate::mind::{Mind, PATIENCE, SECOND, named};
use crate::state::{Asking, Request, Server, Step, Transport, Tries};
use crate::verdict;
use crate::wit::{Action, Cause, Input, Millis, Phase, Reconnect, Refusal, RefusalKind, Token};

/// A reconnect's time limit, unless the server is known to need longer.
const SHORT_LIMIT: Millis = 5 * SECOND;

/// With less of a hold left than this, a reconnect would have no fair chance.
const SHORTEST_LIMIT: Millis = SECOND;

/// An agent idle for this long is unlikely to be disturbed by a long reconnect.
const LONG_IDLE: Millis = 60 * SECOND;

/// The gap between two turns of a script does not count as idle.
const SHORT_IDLE: Millis = SECOND;

impl Mind<'_> {
    /// Sends at most one repair: a restart, else the most urgent reconnect, else a load.
    pub fn repair(&mut self, servers: &mut [Server]) {
        if self.pane.restart.is_some() || !self.reached(self.pane.backoff) {
            return;
        }
        let fresh = |idle| matches!(self.pane.status, Asking::Answered(at) if at >= idle);
        if self.cx.idle_since.is_some_and(fresh)
            && servers.iter().any(|server| server.step == Step::RestartDue)
        {
            let request = self.request();
            self.pane.restart = Some(request);
            self.reached(request.sent + PATIENCE);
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
    fn urgency(&mut self, server: &Server) -> Option<impl Ord + Copy + use<>> {
        let due = if server.wanted { self.cx.now } else { server.reconnect_due()? };
        let in_call = self.cx.calls.iter().any(|call| call.server == server.name);
        let on_demand = server.wanted && self.pane.demand.is_some();
        let ready = self.reached(due)
            && !in_call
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
        // One that is at rest has only just connected, with no tools.
        let worth_it =
            self.settings.requires(&server.name) || server.was_cut_short() || server.step == Step::Resting;
        let limit = match self.pane.demand {
            _ if asked => self.cx.connect_limit,
            Some(_) if timed_out => SHORTEST_LIMIT,
            None if worth_it => self.cx.connect_limit,
            _ => self.usual_limit(server.took),
        };
        let in_turn = server.reconnect_due().is_some_and(|due| due <= self.cx.now) && limit > SHORTEST_LIMIT;
        let is_costly = timed_out || !server.is_cheap_to_try();
        match &mut server.episode {
            Some(episode) if in_turn || !server.wanted => *episode.tries.counter(episode.phase) += 1,
            episode => {
                episode.iter_mut().for_each(|episode| episode.tries.extras += u32::from(is_costly));
                server.interrupted = Some(server.step);
            }
        }
        (server.step, server.wanted) = (Step::Reconnecting, false);
        server.liveness.probe = None;
        server.limited = self.reconnect(&server.name, limit);
    }

    /// The end of a hold must not cut short the start of a server that is connected now.
    pub fn has_time_for(&self, server: &Server) -> bool {
        server.step != Step::Resting
            || self.hold_left().is_none_or(|left| left >= SHORT_LIMIT.max(2 * server.took))
    }

    /// A server that used up its time limit will probably block the agent for as long again.
    /// But under `strict`, a required server is the very thing that the held message waits for.
    pub fn must_wait_for_idle(&self, server: &Server) -> bool {
        let insisted = self.settings.strict
            && self.settings.requires(&server.name)
            && self.hold_left().is_some()
            && !self.pane.had_turn;
        !insisted && server.episode.as_ref().is_some_and(|episode| episode.tries.timed_out)
    }

    pub fn undisturbing(&mut self) -> bool {
        self.hold_left().is_none() && self.cx.idle_since.is_some_and(|since| self.reached(since + SHORT_IDLE))
    }

    pub fn hold_left(&self) -> Option<Millis> {
        let Input::Held(hold) = self.cx.input else { return None };
        Some(hold.until.saturating_sub(self.cx.now))
    }

    pub fn usual_limit(&self, took: Millis) -> Millis {
        let long_idle = self.hold_left().is_none()
            && self.cx.idle_since.is_some_and(|since| self.cx.now >= since + LONG_IDLE);
        if long_idle { self.cx.connect_limit } else { SHORT_LIMIT.max(2 * took) }
    }

    /// Says whether it has a shorter limit than the CLI's own.
    pub fn reconnect(&mut self, name: &str, wanted: Millis) -> bool {
        let limit = wanted.min(self.hold_left().unwrap_or(Millis::MAX));
        let request = self.request();
        self.pane.reconnect = Some((name.into(), request));
        self.reached(request.sent + PATIENCE);
        self.actions.push(Action::Reconnect(Reconnect {
            token: request.token,
            server: name.into(),
            limit: (limit < self.cx.connect_limit).then_some(limit),
        }));
        limit < self.cx.connect_limit
    }

    pub fn take_reconnect(&mut self, token: Token) -> Option<(String, Request)> {
        self.pane.reconnect.take_if(|(_, request)| request.token == token)
    }

    /// Whatever the answer says, only a status can tell whether the reconnect worked.
    pub fn reconnect_ended(
        &mut self,
        name: &str,
        request: Request,
        answer: Option<&Answer>,
        servers: &mut [Server],
    ) {
        let took = self.cx.now.saturating_sub(request.sent);
        let succeeded = answer.is_some_and(Answer::succeeded);
        self.want_status();
        servers.iter_mut().for_each(|server| self.excuse_silence(server, took));
        if succeeded {
            self.loaded_in(name, took);
        } else if let Some(demand) = &mut self.pane.demand {
            demand.wasted += took;
        }
        let Some(server) = reconnecting(servers, name) else { return };
        server.step = Step::Verifying { at: self.cx.now, again: succeeded };
        server.last_tried = Some(self.cx.now);
        if succeeded {
            server.liveness.disconnected(request.sent);
            server.took = took;
        }
        let Some(episode) = &mut server.episode else { return };
        match answer {
            Some(_) if succeeded => episode.tries.timed_out = false,
            Some(answer) => episode.record(verdict::cause(&answer.error), &answer.error),
            None => episode.record(Cause::TimedOut, "the reconnect got no answer"),
        }
        episode.tries.slow = !succeeded && (took >= SLOW_FAILURE || episode.tries.timed_out);
        server.had_fair_start |= episode.tries.timed_out && !server.limited;
    }

    pub fn reconnect_refused(&mut self, name: &str, refusal: &Refusal, servers: &mut [Server]) {
        if refusal.kind == RefusalKind::NotNow {
            self.pane.backoff = self.cx.now + SECOND;
            self.load_again(name);
        } else {
            self.want_status();
        }
        let Some(server) = reconnecting(servers, name) else { return };
        match (refusal.kind, server.interrupted.take(), &mut server.episode) {
            (RefusalKind::NotNow, Some(step), _) => (server.step, server.wanted) = (step, true),
            (RefusalKind::NotNow, None, Some(episode)) => {
                let counter = episode.tries.counter(episode.phase);
                *counter = counter.saturating_sub(1);
                server.step = match episode.phase {
                    Phase::GaveUp => Step::Down { retry: Some(self.cx.now) },
                    _ => Step::ReconnectDue(self.cx.now),
                };
            }
            (RefusalKind::ConfigChanged, interrupted, Some(episode))
                if interrupted != Some(Step::Resting) =>
            {
                episode.tries.reconnects = 0;
                episode.record(Cause::ConfigChanged, &refusal.reason);
                self.give_up(server);
            }
            // The client has turned it off, or it was connected all along, as the status will show.
            _ => server.step = Step::Verifying { at: self.cx.now, again: false },
        }
    }

    pub fn restart_refused(&mut self, refusal: &Refusal, servers: &mut [Server]) {
        if refusal.kind == RefusalKind::NotNow {
            self.pane.backoff = self.cx.now + SECOND;
            return self.want_status();
        }
        self.abandon_restart(&refusal.reason, servers);
    }

    fn abandon_restart(&mut self, reason: &str, servers: &mut [Server]) {
        for server in servers.iter_mut().filter(|server| server.step == Step::RestartDue) {
            if let Some(episode) = &mut server.episode {
                // The reason goes first, as a long error is cut short.
                episode.record(episode.cause, &format!("no restart, as {reason}; {}", episode.error));
            }
            self.give_up(server);
        }
    }

    /// The host has seen our reconnect end and we have not: the answer was lost to a failed step.
    pub fn notice_lost_reconnect(&mut self, servers: &mut [Server]) {
        if let Some((name, request)) = self.pane.reconnect.take_if(|_| self.cx.reconnecting.is_none()) {
            self.reconnect_ended(&name, request, None, servers);
        }
    }

    /// Moves on from every step that has had no answer for too long.
    pub fn expire_repairs(&mut self, servers: &mut [Server]) {
        let sent = self.pane.reconnect.as_ref().map(|(_, request)| request.sent);
        if sent.is_some_and(|sent| self.reached(sent + PATIENCE))
            && let Some((name, request)) = self.pane.reconnect.take()
        {
            self.reconnect_ended(&name, request, None, servers);
        }
        if self.pane.restart.is_some_and(|request| self.reached(request.sent + PATIENCE)) {
            self.pane.restart = None;
            self.abandon_restart("the CLI did not answer", servers);
        }
        for server in servers {
            if matches!(server.step, Step::Verifying { at, .. } if self.reached(at + PATIENCE)) {
                self.climb(server);
            }
        }
    }
}

impl Server {
    /// When its ladder or its backoff has a reconnect for it.
    pub fn reconnect_due(&self) -> Option<Millis> {
        match self.step {
            Step::ReconnectDue(due) | Step::Down { retry: Some(due) } if !self.liveness.away => Some(due),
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
    named(servers, name).filter(|server| server.step == Step::Reconnecting)
}
