//! Sending reconnects and restarts, so that a repair costs no more than the outage.

use crate::cli::{self, Answer};
use crate::mind::{Mind, PATIENCE, SECOND, named};
use crate::state::{Asking, Request, Server, Step, Tries};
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
        if self.hold_left().is_some_and(|left| left < SHORTEST_LIMIT) {
            return;
        }
        let ready = servers.iter_mut().filter_map(|server| Some((self.urgency(server)?, server)));
        if let Some((_, server)) = ready.min_by_key(|(urgency, _)| *urgency) {
            let Some(episode) = &mut server.episode else { return };
            *episode.tries.counter(episode.phase) += 1;
            server.step = Step::Reconnecting;
            server.liveness.probe = None;
            self.reconnect(&server.name, server.took, episode.tries.asked);
        } else if let Some(name) = self.next_load() {
            self.reconnect(&name, 0, false);
        }
    }

    /// None if the server is not to be reconnected now. Otherwise, lower goes first.
    fn urgency(&mut self, server: &Server) -> Option<(bool, bool, Millis)> {
        let (Step::ReconnectDue(due) | Step::Down { retry: Some(due) }) = server.step else { return None };
        let in_call = self.cx.calls.iter().any(|call| call.server == server.name);
        let ready =
            self.reached(due) && !in_call && (!self.must_wait_for_idle(server) || self.undisturbing());
        ready.then(|| (server.phase() == Phase::GaveUp, !self.settings.requires(&server.name), due))
    }

    /// A server that used up its time limit will probably block the agent for as long again.
    /// But under `strict`, a required server is the very thing that the held message waits for.
    pub fn must_wait_for_idle(&self, server: &Server) -> bool {
        let insisted =
            self.settings.strict && self.settings.requires(&server.name) && self.hold_left().is_some();
        !insisted && server.episode.as_ref().is_some_and(|episode| episode.tries.timed_out)
    }

    fn undisturbing(&mut self) -> bool {
        self.hold_left().is_none() && self.cx.idle_since.is_some_and(|since| self.reached(since + SHORT_IDLE))
    }

    fn hold_left(&self) -> Option<Millis> {
        let Input::Held(hold) = self.cx.input else { return None };
        Some(hold.until.saturating_sub(self.cx.now))
    }

    fn reconnect(&mut self, name: &str, took: Millis, asked: bool) {
        let long_idle = self.hold_left().is_none()
            && self.cx.idle_since.is_some_and(|since| self.cx.now >= since + LONG_IDLE);
        let wanted = if asked || long_idle || self.settings.requires(name) {
            self.cx.connect_limit
        } else {
            SHORT_LIMIT.max(2 * took)
        };
        let limit = wanted.min(self.hold_left().unwrap_or(Millis::MAX));
        let request = self.request();
        self.pane.reconnect = Some((name.into(), request));
        self.reached(request.sent + PATIENCE);
        self.actions.push(Action::Reconnect(Reconnect {
            token: request.token,
            server: name.into(),
            limit: (limit < self.cx.connect_limit).then_some(limit),
        }));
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
        self.pane.unblocked = self.cx.now;
        self.want_status();
        let Some(server) = reconnecting(servers, name) else { return };
        let succeeded = answer.is_some_and(Answer::succeeded);
        server.step = Step::Verifying { at: self.cx.now, again: succeeded };
        let Some(episode) = &mut server.episode else { return };
        match answer {
            Some(_) if succeeded => {
                server.took = self.cx.now.saturating_sub(request.sent);
                server.liveness.dead = false;
                server.liveness.suspect = false;
                episode.tries.timed_out = false;
            }
            Some(answer) => episode.record(cli::cause(&answer.error), &answer.error),
            None => episode.record(Cause::TimedOut, "the reconnect got no answer"),
        }
    }

    pub fn reconnect_refused(&mut self, name: &str, refusal: &Refusal, servers: &mut [Server]) {
        if refusal.kind == RefusalKind::NotNow {
            self.pane.backoff = self.cx.now + SECOND;
            self.load_again(name);
        } else {
            self.want_status();
        }
        let Some(server) = reconnecting(servers, name) else { return };
        let Some(episode) = &mut server.episode else { return };
        match refusal.kind {
            RefusalKind::NotNow => {
                let counter = episode.tries.counter(episode.phase);
                *counter = counter.saturating_sub(1);
                server.step = match episode.phase {
                    Phase::GaveUp => Step::Down { retry: Some(self.cx.now) },
                    _ => Step::ReconnectDue(self.cx.now),
                };
            }
            RefusalKind::ConfigChanged => {
                episode.tries.reconnects = 0;
                episode.record(Cause::ConfigChanged, &refusal.reason);
                self.give_up(server);
            }
            // The client has turned it off, as the status will show.
            RefusalKind::Never => server.step = Step::Verifying { at: self.cx.now, again: false },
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

impl Tries {
    fn counter(&mut self, phase: Phase) -> &mut u32 {
        if phase == Phase::GaveUp { &mut self.retries } else { &mut self.reconnects }
    }
}

fn reconnecting<'a>(servers: &'a mut [Server], name: &str) -> Option<&'a mut Server> {
    named(servers, name).filter(|server| server.step == Step::Reconnecting)
}
