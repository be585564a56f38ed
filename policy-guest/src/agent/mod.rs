//! One step on Claude Code's stream-json pipes: hear an event, then do what is due.
//!
//! Each of the other files gives the `Planner` one subject.

mod cli;
mod demand;
mod hold;
mod ladder;
mod liveness;
mod missing;
mod repair;
mod silence;
pub mod snapshot;
mod state;
mod status;
mod stuck;
mod telling;
mod timers;

pub use missing::missing_servers;
pub use state::{State, Transport};

use self::cli::{Answer, Frame};
use self::state::{Asking, Liveness, Pane, Probing, Rung, Server, Status, Tries, Unanswered};
use crate::SECOND;
use crate::settings::Settings;
use crate::wit::{Action, Agent, Context, Event, InputState, Millis, Refusal, Token};

/// How long an unanswered request holds back the next step.
const PATIENCE: Millis = 120 * SECOND;

/// What one step knows, and what it has decided so far.
struct Planner<'a> {
    now: Millis,
    seed: u64,
    agent: &'a Agent,
    settings: &'a Settings<'a>,
    pane: &'a mut Pane,
    actions: Vec<Action>,
}

/// Returns the actions, and when the next tick is wanted.
pub fn step(
    State { pane, servers }: &mut State,
    agent: &Agent,
    settings: &Settings<'_>,
    &Context { now, seed, .. }: &Context,
    event: &Event,
) -> (Vec<Action>, Option<Millis>) {
    let mut planner = Planner { now, seed, agent, settings, pane, actions: Vec::new() };
    planner.follow_spawn(servers);
    planner.pane.had_turn |= agent.input == InputState::Flowing;
    planner.hear(event, servers);
    if planner.is_reachable() {
        planner.act(servers);
    } else {
        planner.end_load();
    }
    let tick_at = planner.next_tick(servers);
    (planner.actions, tick_at)
}

impl Planner<'_> {
    fn hear(&mut self, event: &Event, servers: &mut Vec<Server>) {
        let reachable = self.is_reachable();
        if let Some(server) = event.server().and_then(|name| named(servers, name)) {
            return self.hear_about(server, event);
        }
        match event {
            Event::HealNow(heal) => self.heal(heal, servers, reachable),
            Event::Load(names) => self.load(names.clone()),
            _ if !reachable => {}
            Event::Answer(answer) => self.answered(answer.token, Answer::parse(&answer.json), servers),
            Event::Refusal(refusal) => self.refused(refusal, servers),
            Event::Frame(json) => self.frame(Frame::parse(json), servers),
            Event::Demand => self.demanded(servers),
            Event::Tick => self.notice_lost_reconnect(servers),
            Event::ServersChanged => self.want_status(),
            Event::CliPaused => servers.iter_mut().for_each(|server| self.restart_silence(server)),
            // The context says all of the rest, also to a policy that has only just taken over.
            _ => {}
        }
    }

    fn hear_about(&mut self, server: &mut Server, event: &Event) {
        match event {
            Event::NoteDelivered(_) => server.note_delivered(),
            // A call can be stuck with the CLI's stdin closed.
            Event::CallWorked(_) if self.looks_connected(server) => self.working(server),
            Event::CallSilent(call) => self.call_silent(server, call),
            _ if !self.is_reachable() => {}
            Event::ProbeUnanswered(probe) if server.awaits_probe(probe.token) => {
                self.probe_unanswered(server, probe.process.into());
            }
            Event::Replace(_) => server.to_replace = self.settings.tends(server),
            Event::StderrMatches(matches) => self.stderr_matches(server, &matches.phrases),
            Event::StateLost(_) => self.state_lost(server),
            Event::ReportedDead(report) => self.reported_dead(server, &report.reason),
            _ => {}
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
        if self.agent.spawn.is_none() || self.agent.spawn == self.pane.spawn {
            return;
        }
        let ours = self.agent.restarts > self.pane.restarts;
        *self.pane = Pane {
            spawn: self.agent.spawn,
            restarts: self.agent.restarts,
            last_token: self.pane.last_token,
            episodes: self.pane.episodes,
            loading: self.pane.loading.take(),
            status: Asking::Due(self.now),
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
        let Some(token) = refusal.token else { return };
        if self.status_request(token).is_some() {
            self.pane.status = Asking::Due(self.now + SECOND);
        } else if let Some((name, _)) = self.take_reconnect(token) {
            self.reconnect_refused(&name, refusal, servers);
        } else if self.pane.restart.take_if(|restart| restart.token == token).is_some() {
            self.restart_refused(refusal, servers);
        } else if let Some(server) = servers.iter_mut().find(|server| server.awaits_probe(token)) {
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

    pub fn is_reachable(&self) -> bool {
        self.agent.spawn.is_some() && self.agent.input != InputState::Closed
    }

    /// Whether a reconnect holds up the CLI's input.
    pub fn blocked(&self) -> bool {
        self.pane.reconnect.is_some() || self.agent.reconnecting.is_some()
    }

    pub fn request(&mut self) -> Unanswered {
        self.pane.last_token += 1;
        Unanswered { token: self.pane.last_token, sent: self.now }
    }
}

impl Unanswered {
    pub fn overdue_at(self) -> Millis {
        self.sent + PATIENCE
    }
}

impl Event {
    /// The one server that it is about.
    fn server(&self) -> Option<&str> {
        match self {
            Self::NoteDelivered(name)
            | Self::CallWorked(name)
            | Self::Replace(name)
            | Self::StateLost(name) => Some(name),
            Self::CallSilent(call) => Some(&call.server),
            Self::ProbeUnanswered(probe) => Some(&probe.server),
            Self::StderrMatches(matches) => Some(&matches.server),
            Self::ReportedDead(report) => Some(&report.server),
            _ => None,
        }
    }
}

impl Settings<'_> {
    /// Whether the server is ours to look after. In-process servers belong to the client.
    fn tends(&self, server: &Server) -> bool {
        server.transport != Transport::InProcess && !self.host.ignore.contains(&server.name)
    }
}

fn named<'a>(servers: &'a mut [Server], name: &str) -> Option<&'a mut Server> {
    servers.iter_mut().find(|server| server.name == name)
}
