//! One step: hear an event, then do what is due.

use crate::cli::{Answer, Details, Frame};
use crate::settings::Settings;
use crate::state::{Asking, Liveness, Pane, Probing, Rung, Server, Status, Tries, Unanswered};
use crate::wit::{Action, Context, Event, Input, Millis, OtherEvent, Refusal, Token};

pub const SECOND: Millis = 1000;

/// How long an unanswered request holds back the next step.
pub const PATIENCE: Millis = 120 * SECOND;

/// What one step knows, and what it has decided so far.
pub struct Planner<'a> {
    pub cx: &'a Context,
    pub settings: Settings,
    pub pane: Pane,
    pub actions: Vec<Action>,
}

impl<'a> Planner<'a> {
    pub fn new(cx: &'a Context, settings: Settings, pane: Pane) -> Self {
        Self { cx, settings, pane, actions: Vec::new() }
    }

    pub fn step(&mut self, event: Event, servers: &mut Vec<Server>) {
        self.follow_spawn(servers);
        self.pane.had_turn |= self.cx.input == Input::Flowing;
        let reachable = self.is_reachable();
        match event {
            Event::HealNow(heal) => self.heal(heal, servers, reachable),
            Event::NoteDelivered(name) => named(servers, &name).into_iter().for_each(Server::note_delivered),
            Event::Load(names) => self.load(names),
            // A call can be stuck with the CLI's stdin closed.
            Event::Other(other) if reachable || other.kind.starts_with("call-") => {
                self.other(&other, servers)
            }
            _ if !reachable => {}
            Event::Answer(answer) => self.answered(answer.token, Answer::parse(&answer.json), servers),
            Event::Refusal(refusal) => self.refused(&refusal, servers),
            Event::Frame(json) => self.frame(Frame::parse(&json), servers),
            Event::Demand => self.demanded(servers),
            Event::Tick => self.notice_lost_reconnect(servers),
            // The context says all of this, also to a policy that has only just taken over.
            Event::SpawnStarted(_) | Event::SpawnExited(_) | Event::ContextChanged | Event::Other(_) => {}
        }
        if reachable {
            self.act(servers);
        } else {
            self.end_load();
        }
    }

    /// The order matters: notes and first probes come before the release of a message, and everything
    /// comes before a reconnect, which blocks whatever follows it.
    fn act(&mut self, servers: &mut [Server]) {
        self.expire_repairs(servers);
        self.expire_demand(servers);
        for server in servers.iter_mut() {
            self.replace(server);
            self.forget_stuck_call(server);
            self.follow_settings(server);
            self.time_silence(server);
            self.probe(server);
        }
        self.release_input(servers);
        // With many servers a status costs the CLI more than a reconnect, so a run of these gets one at its end.
        if !self.blocked() && servers.iter().any(|server| server.wanted) {
            self.repair(servers);
        }
        if !self.blocked() {
            self.ask_status(servers);
            self.repair(servers);
        }
    }

    /// Forgets what was true only of the spawn before. Open episodes carry on.
    fn follow_spawn(&mut self, servers: &mut [Server]) {
        if self.cx.spawn.is_none() || self.cx.spawn == self.pane.spawn {
            return;
        }
        let ours = self.cx.restarts > self.pane.restarts;
        self.pane = Pane {
            spawn: self.cx.spawn,
            restarts: self.cx.restarts,
            last_token: self.pane.last_token,
            episodes: self.pane.episodes,
            loading: self.pane.loading.take(),
            status: Asking::Due(self.cx.now),
            ..Pane::default()
        };
        for server in servers {
            match &mut server.episode {
                Some(episode) if ours && server.rung == Rung::RestartDue => episode.tries.restarted = true,
                Some(episode) if episode.repaired.is_none() => episode.tries = Tries::default(),
                episode => *episode = None,
            }
            server.rung = Rung::Unreported;
            server.status = Status::Pending;
            server.liveness = Liveness::default();
            (server.limited, server.retried_for_tools) = (false, false);
            (server.wanted, server.to_replace, server.interrupted) = (false, false, None);
            // Any other spawn may well have a new conversation.
            server.state_lost &= ours;
            if server.probing == Probing::Harmless {
                server.probing = Probing::Untried;
            }
        }
    }

    fn answered(&mut self, token: Token, answer: Answer, servers: &mut Vec<Server>) {
        if let Some(request) = self.status_request(token) {
            self.status_answered(request, answer.servers(), servers);
        } else if let Some((name, request)) = self.take_reconnect(token) {
            self.reconnect_ended(&name, request, Some(&answer), servers);
        } else if let Some(server) = servers.iter_mut().find(|server| server.awaits_probe(token)) {
            self.probe_answered(server, &answer);
        }
    }

    fn refused(&mut self, refusal: &Refusal, servers: &mut [Server]) {
        if self.status_request(refusal.token).is_some() {
            self.pane.status = Asking::Due(self.cx.now + SECOND);
        } else if let Some((name, _)) = self.take_reconnect(refusal.token) {
            self.reconnect_refused(&name, refusal, servers);
        } else if self.pane.restart.take_if(|restart| restart.token == refusal.token).is_some() {
            self.restart_refused(refusal, servers);
        } else if let Some(server) = servers.iter_mut().find(|server| server.awaits_probe(refusal.token)) {
            server.liveness.probe = None;
            (server.liveness.suspect, server.liveness.needed) = (false, false);
        }
    }

    fn frame(&mut self, frame: Frame, servers: &mut [Server]) {
        if let Some(reports) = &frame.mcp_servers {
            self.compare_init(reports, servers);
        } else if let Some(server) = frame.server.as_ref().and_then(|name| named(servers, name)) {
            self.call_failed(server, &frame);
        }
    }

    fn other(&mut self, event: &OtherEvent, servers: &mut [Server]) {
        let details = Details::parse(&event.json);
        match (event.kind.as_str(), named(servers, &details.server)) {
            ("servers-changed", _) => self.want_status(),
            ("probe-unanswered", Some(server)) if server.awaits_probe(details.token) => {
                self.probe_unanswered(server, details.process());
            }
            ("cli-paused", _) => servers.iter_mut().for_each(|server| self.restart_silence(server)),
            ("call-worked", Some(server)) if self.looks_connected(server) => self.working(server),
            ("call-silent", Some(server)) => self.call_silent(server, &details),
            ("replace", Some(server)) => server.to_replace = self.settings.tends(server),
            ("last-words", Some(server)) => self.last_words(server, &details.phrases),
            ("state-lost", Some(server)) => self.state_lost(server),
            ("reported-dead", Some(server)) => self.reported_dead(server, &details.reason),
            _ => {}
        }
    }

    pub fn is_reachable(&self) -> bool {
        self.cx.spawn.is_some() && self.cx.input != Input::Closed
    }

    /// Whether a reconnect holds up the CLI's input.
    pub fn blocked(&self) -> bool {
        self.pane.reconnect.is_some() || self.cx.reconnecting.is_some()
    }

    pub fn request(&mut self) -> Unanswered {
        self.pane.last_token += 1;
        Unanswered { token: self.pane.last_token, sent: self.cx.now }
    }
}

impl Unanswered {
    pub fn overdue_at(self) -> Millis {
        self.sent + PATIENCE
    }
}

pub fn named<'a>(servers: &'a mut [Server], name: &str) -> Option<&'a mut Server> {
    servers.iter_mut().find(|server| server.name == name)
}
