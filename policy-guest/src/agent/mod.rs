//! One step on Claude Code's stream-json pipes: hear an event, then do what is due.
//!
//! A shim looks after its own server once the CLI has connected to it. So this goes only by the CLI's word, and by the embedder's.
//!
//! | File | Holds | Decides |
//! |---|---|---|
//! | `server` | What is known of one server | |
//! | `ladder` | | What follows when a server fails, and when it comes back |
//! | `evidence` | | What a status, a failed call or the embedder's word shows |
//! | `telling` | What the model has heard of a server | Notices and notes |
//! | `status` | The one request for the status | When to ask |
//! | `repair` | The one repair that is out | Which repair goes next, and its time limit |
//! | `hold` | The message that waits | How long it waits, and for which servers |
//! | `missing` | The servers that are being loaded | Which are missing |
//!
//! No timer is ever set. Each deadline follows from the state, and a step asks for a tick at the earliest.

mod cli;
mod evidence;
mod hold;
mod ladder;
mod missing;
mod repair;
mod server;
pub mod snapshot;
mod status;
mod step;
mod telling;

pub use missing::missing_servers;
use postcard_schema::Schema;
use serde::{Deserialize, Serialize};

use self::cli::{Answer, Frame, Report};
use self::hold::Hold;
use self::missing::Loading;
use self::repair::Repairs;
use self::server::{Server, named};
use self::status::StatusPoll;
use self::step::{Counters, Request, Step};
use crate::SECOND;
use crate::settings::Settings;
use crate::wit::{
    Action, Agent, Context, Event, Heal, HealAnswer, HealOutcome, Millis, Refusal, RefusalKind, Token,
};

#[derive(Default, Serialize, Deserialize, Schema)]
pub struct State {
    counters: Counters,
    /// The spawn that `status`, `repairs` and `hold` are about, and the host's count of restarts when it began.
    spawn: Option<u64>,
    restarts: u32,
    status: StatusPoll,
    repairs: Repairs,
    hold: Hold,
    loading: Loading,
    servers: Vec<Server>,
}

impl State {
    /// Returns the actions, and when the next tick is wanted.
    pub fn step(
        &mut self,
        agent: &Agent,
        settings: &Settings<'_>,
        &Context { now, seed, .. }: &Context,
        event: &Event,
    ) -> (Vec<Action>, Option<Millis>) {
        let mut step = Step { now, seed, agent, settings, counters: self.counters, actions: Vec::new() };
        self.follow_spawn(&step);
        self.hold.follow_input(&step);
        self.hear(event, &mut step);
        if step.is_reachable() {
            self.act(&mut step);
        } else {
            self.loading.end(&mut step);
        }
        self.counters = step.counters;
        let tick_at = self.next_tick(&step);
        (step.actions, tick_at)
    }

    /// For a policy that takes over. The one before may have failed on the very status that it was waiting for.
    pub fn ask_again(&mut self, now: Millis) {
        self.status.ask_again(now);
    }

    /// Forgets what was true only of the spawn before. Open episodes carry on.
    fn follow_spawn(&mut self, step: &Step<'_>) {
        if step.agent.spawn.is_some() && step.agent.spawn != self.spawn {
            let is_our_restart = step.agent.restarts > self.restarts;
            (self.spawn, self.restarts) = (step.agent.spawn, step.agent.restarts);
            (self.status, self.repairs, self.hold) = Default::default();
            self.status.want(step.now);
            self.servers.iter_mut().for_each(|server| server.enter_spawn(is_our_restart));
        }
    }

    fn hear(&mut self, event: &Event, step: &mut Step<'_>) {
        let servers = &mut self.servers;
        match event {
            Event::HealNow(heal) => self.heal(heal, step),
            Event::Load(names) => {
                self.loading.add(names, step);
                self.status.want(step.now);
            }
            Event::NoteDelivered(name) => named(servers, name).for_each(|it| it.told.note_delivered()),
            Event::CallWorked(name) => named(servers, name).for_each(|it| it.call_worked(step)),
            Event::Frame(json) => self.hear_frame(&Frame::parse(json), step),
            _ if !step.is_reachable() => {}
            Event::Replace(name) => named(servers, name).for_each(|it| it.to_replace = it.is_tended(step)),
            Event::StateLost(name) => named(servers, name).for_each(|it| it.state_lost(step)),
            Event::ReportedDead(report) => {
                named(servers, &report.server).for_each(|it| it.reported_dead(&report.reason, step));
            }
            Event::Answer(answer) => self.hear_answer(answer.token, Answer::parse(&answer.json), step),
            Event::Refusal(refusal) => self.hear_refusal(refusal, step),
            Event::Demand => self.hold.demand(servers, &self.repairs, &mut self.status, step),
            Event::ServersChanged => self.status.want(step.now),
            Event::Tick => {
                if let Some(reconnect) = self.repairs.take_lost_reconnect(step) {
                    self.reconnect_ended(reconnect, None, step);
                }
            }
            // The context says all of the rest, also to a policy that has only just taken over.
            _ => {}
        }
    }

    fn heal(&mut self, heal: &Heal, step: &mut Step<'_>) {
        let outcome = if step.is_reachable() && self.status.first_answer().is_some() {
            let is_meant =
                |server: &&mut Server| heal.server.as_ref().is_none_or(|name| *name == server.name);
            // The outcomes are declared in their order of precedence.
            let first = self.servers.iter_mut().filter(is_meant).map(|server| server.heal(step)).min();
            first.or(heal.server.is_none().then_some(HealOutcome::Connected))
        } else {
            None
        };
        let outcome = outcome.unwrap_or(HealOutcome::NoStatusYet);
        step.actions.push(Action::AnswerHeal(HealAnswer { token: heal.token, outcome }));
    }

    fn hear_frame(&mut self, frame: &Frame, step: &mut Step<'_>) {
        let is_known = |report: &Report| {
            self.servers.iter().any(|server| server.name == report.name && server.status == report.status())
        };
        match (&frame.mcp_servers, &frame.server) {
            // An `init` frame has no errors, and may be older than a reconnect. It is only a reason to ask.
            (Some(reports), _) if reports.len() != self.servers.len() || !reports.iter().all(is_known) => {
                self.status.want(step.now);
            }
            (None, Some(name)) if frame.is_unreachable() => {
                named(&mut self.servers, name).for_each(|it| it.call_failed(frame.disconnection(), step));
                self.status.want(step.now);
            }
            _ => {}
        }
    }

    fn hear_answer(&mut self, token: Token, answer: Answer, step: &mut Step<'_>) {
        if let Some(reconnect) = self.repairs.take_reconnect(token) {
            self.reconnect_ended(reconnect, Some(&answer), step);
        } else if let Some((asked, reports)) = self.status.answered(token, answer, step.now) {
            // Put the servers in the order of the reports. Those that are gone end up behind.
            for (index, report) in reports.iter().enumerate() {
                match self.servers[index..].iter().position(|server| server.name == report.name) {
                    Some(offset) => self.servers.swap(index, index + offset),
                    None => self.servers.insert(index, Server::new(&report.name)),
                }
                self.servers[index].hear_status(report, asked, step);
            }
            self.servers.drain(reports.len()..).for_each(|mut gone| gone.let_go("removed", step));
            self.hold.status_came(&mut self.servers, step);
            self.loading.verify(&self.servers, self.repairs.reconnecting(), step);
        }
    }

    /// Whatever the answer says, only a status can tell whether the reconnect worked.
    fn reconnect_ended(
        &mut self,
        (name, request): (String, Request),
        answer: Option<&Answer>,
        step: &Step<'_>,
    ) {
        let took = step.now.saturating_sub(request.sent);
        if !answer.is_some_and(Answer::succeeded) {
            self.hold.reconnect_failed(took);
        }
        named(&mut self.servers, &name).for_each(|server| server.reconnect_ended(answer, took, step));
        self.status.want(step.now);
    }

    fn hear_refusal(&mut self, refusal: &Refusal, step: &mut Step<'_>) {
        let Some(token) = refusal.token else { return };
        let is_passing = refusal.kind == RefusalKind::NotNow;
        if let Some((name, _)) = self.repairs.take_reconnect(token) {
            named(&mut self.servers, &name).for_each(|server| server.reconnect_refused(refusal, step));
            if is_passing {
                self.repairs.pause_until(step.now + SECOND);
                self.loading.try_again(&name);
            } else {
                self.status.want(step.now);
            }
        } else if !self.repairs.take_restart(token) {
            self.status.refused(token, step.now);
        } else if is_passing {
            self.repairs.pause_until(step.now + SECOND);
            self.status.want(step.now);
        } else {
            self.servers.iter_mut().for_each(|server| server.abandon_restart(&refusal.reason, step));
        }
    }

    /// The order matters: notes come before the release of a message, and everything comes before a reconnect,
    /// which blocks whatever follows it.
    fn act(&mut self, step: &mut Step<'_>) {
        if let Some(reconnect) = self.repairs.take_overdue_reconnect(step.now) {
            self.reconnect_ended(reconnect, None, step);
        }
        if self.repairs.take_overdue_restart(step.now) {
            self.servers.iter_mut().for_each(|server| server.abandon_restart("the CLI did not answer", step));
        }
        self.servers.iter_mut().for_each(|server| server.tend(self.repairs.is_restarting(), step));
        self.hold.release_if_due(&mut self.servers, &self.status, step);
        // With many servers a status costs the CLI more than a reconnect, so a run of these gets one at its end.
        if self.servers.iter().any(|server| server.is_wanted) {
            self.repair(step);
        }
        if !self.repairs.blocks_input(step) && step.has_come(self.status.due(&self.servers, step)) {
            self.status.ask(step);
        }
        self.repair(step);
    }

    fn repair(&mut self, step: &mut Step<'_>) {
        self.repairs.send_next(&mut self.servers, &mut self.loading, &self.status, &self.hold, step);
    }

    /// A deadline that has passed and was not acted on waits for something else, which comes as an event.
    fn next_tick(&self, step: &Step<'_>) -> Option<Millis> {
        let is_free = !self.repairs.blocks_input(step);
        let of_pane = (self.repairs.deadlines(&self.servers, &self.loading, step).into_iter())
            .chain([self.status.due(&self.servers, step).filter(|_| is_free)])
            .chain([self.hold.next_deadline(&self.servers, &self.status, step)]);
        let of_servers =
            self.servers.iter().flat_map(|it| [it.overdue_at(), it.reconnect_due().filter(|_| is_free)]);
        of_pane.chain(of_servers).flatten().filter(|at| *at > step.now && step.is_reachable()).min()
    }
}
