//! One step in a shim, which has one server and reports the facts about its process.
//!
//! `starts.rs` says when a start is due. This file acts on that, and tells the operator of outages.

use crate::ladder::LASTING;
use crate::planner::SECOND;
use crate::quote::{quote, shorten};
use crate::settings::Settings;
use crate::starts::Starts;
use crate::state::{Exit, Facts, Outage, ProcessState, Shim};
use crate::wit::{
    Action, Cause, Context, Event, HealAnswer, HealOutcome, Millis, Note, Notice, Phase, Reconnect,
};

pub struct ShimStep<'a> {
    cx: &'a Context,
    settings: &'a Settings,
    shim: &'a mut Shim,
    facts: Facts,
    actions: Vec<Action>,
    timers: Vec<Millis>,
}

/// Returns the actions, and when the next tick is wanted.
pub fn step(
    shim: &mut Shim,
    cx: &Context,
    settings: &Settings,
    event: Event,
) -> (Vec<Action>, Option<Millis>) {
    match &event {
        Event::Other(other) if other.kind == "shim-facts" => {
            shim.facts = serde_json::from_str(&other.json).ok()
        }
        Event::Other(other) if other.kind == "replace" => shim.is_asked_for = true,
        Event::Refusal(_) => shim.not_before = cx.now + SECOND,
        _ => {}
    }
    let Some(facts) = shim.facts.clone() else { return (Vec::new(), None) };
    let mut step = ShimStep { cx, settings, shim, facts, actions: Vec::new(), timers: Vec::new() };
    if let Event::HealNow(heal) = event {
        let outcome = step.heal();
        step.actions.push(Action::AnswerHeal(HealAnswer { token: heal.token, outcome }));
    }
    match step.facts.exit.clone() {
        Some(exit) => step.tend_down(&exit),
        None => step.tend_running(),
    }
    (step.actions, step.timers.into_iter().min())
}

impl ShimStep<'_> {
    fn heal(&mut self) -> HealOutcome {
        let is_replaceable = self.shim.is_silent && self.cx.calls.is_empty();
        match self.facts.state {
            ProcessState::Starting if !is_replaceable => HealOutcome::AlreadyHealing,
            ProcessState::Up if !is_replaceable => HealOutcome::Connected,
            _ => {
                self.shim.is_asked_for = true;
                HealOutcome::Started
            }
        }
    }

    fn tend_down(&mut self, exit: &Exit) {
        self.shim.is_silent = false;
        if std::mem::replace(&mut self.shim.last_exit, self.facts.process) != self.facts.process {
            self.exited(exit);
        }
        let (facts, name) = (&self.facts, &self.facts.server);
        let starts = Starts {
            facts,
            exit,
            phrases: &self.settings.of(name).phrases,
            is_required: self.settings.requires(name),
        };
        let due = match (&facts.waiting, self.shim.wanted_since) {
            _ if self.shim.is_asked_for => Some(self.cx.now),
            _ if !self.settings.auto => None,
            (Some(waiting), _) => starts.for_requests(waiting),
            (None, Some(since)) => starts.unasked(since),
            (None, None) => None,
        };
        if self.shim.is_asked_for && self.shim.phase() == Phase::GaveUp {
            self.announce(Phase::Healing, "reconnect", Some((Cause::Failed, &exit.error)));
        }
        match due {
            Some(due) if self.is_up(due) => self.reconnect(),
            Some(_) => {}
            None if self.facts.waiting.is_some() || self.facts.failed_starts > 0 => {
                self.announce(Phase::GaveUp, "reconnect", Some((Cause::Failed, &exit.error)));
                self.actions.extend(self.facts.waiting.is_some().then_some(Action::ReleaseInput));
            }
            None => {}
        }
    }

    /// An exit is an outage only if it has lost a call, or was a start that failed.
    fn exited(&mut self, exit: &Exit) {
        let has_failed_to_start = self.facts.failed_starts > 0;
        if has_failed_to_start || exit.lost_a_call {
            let was_given_up = has_failed_to_start && self.shim.phase() == Phase::GaveUp;
            let phase = if was_given_up { Phase::GaveUp } else { Phase::Healing };
            self.announce(phase, "reconnect", Some((Cause::Failed, &exit.error)));
        }
        if !has_failed_to_start {
            // Two agents may share a server that ends its other instance. Neither may go on starting it unasked.
            let shim = &mut *self.shim;
            shim.has_relapsed = exit.ran_ms < LASTING && (shim.has_relapsed || shim.wanted_since.is_some());
            let is_wanted = self.facts.is_relied_on || self.settings.requires(&self.facts.server);
            shim.wanted_since = (is_wanted && !shim.has_relapsed).then_some(exit.at);
        }
    }

    fn tend_running(&mut self) {
        self.follow_silence();
        let (is_in_call, is_stuck) = (!self.cx.calls.is_empty(), self.facts.is_stuck);
        let seconds = self.facts.silent_since.map(|since| self.cx.now.saturating_sub(since) / SECOND);
        let error = match seconds {
            Some(seconds) => format!("it has given no sign of life for {seconds} s"),
            None => "it uses CPU, and has long written nothing".into(),
        };
        if is_stuck && (is_in_call || !self.settings.auto) {
            self.announce(Phase::GaveUp, "call", Some((Cause::Frozen, &error)));
        } else if is_stuck {
            let cause = if self.facts.state == ProcessState::Up { Cause::Frozen } else { Cause::TimedOut };
            self.announce(Phase::Healing, "reconnect", Some((cause, &error)));
            self.reconnect();
        } else if self.facts.state == ProcessState::Up && self.facts.silent_since.is_none() {
            self.working();
        }
        if self.shim.is_asked_for && !is_in_call && !is_stuck {
            self.reconnect();
        }
    }

    /// Silence alone is only shown: in the status, and in the progress of a call that waits.
    fn follow_silence(&mut self) {
        let (name, limit) = (self.facts.server.clone(), self.settings.of(&self.facts.server).silence);
        let is_silent = self.facts.silent_since.is_some_and(|since| self.is_up(since + limit));
        match (std::mem::replace(&mut self.shim.is_silent, is_silent), is_silent) {
            (false, true) => {
                let Settings { host_name, doctor_command, .. } = self.settings;
                let text = format!(
                    "[{host_name}] The MCP server {} gives no sign of life, and this call waits for it. \
                     `{doctor_command}` restarts it.",
                    quote(&name)
                );
                self.actions.push(Action::Tell(Note { server: name, text }));
            }
            (true, false) => self.actions.push(Action::Withdraw(name)),
            _ => {}
        }
    }

    /// A relapse soon after a repair belongs to the same episode.
    fn working(&mut self) {
        let Some(outage) = &mut self.shim.outage else { return };
        let (repaired, step) = (*outage.repaired.get_or_insert(self.cx.now), outage.step.clone());
        self.announce(Phase::Ok, &step, None);
        if self.is_up(repaired + LASTING) {
            self.shim.outage = None;
        }
    }

    fn reconnect(&mut self) {
        if self.is_up(self.shim.not_before) {
            self.shim.is_asked_for = false;
            self.shim.outage.iter_mut().for_each(|outage| outage.reconnects += 1);
            let (token, server) = (self.facts.process.into(), self.facts.server.clone());
            self.actions.push(Action::Reconnect(Reconnect { token, server, limit: None }));
        }
    }

    /// Opens an episode if there is none, and tells the operator if its phase changes.
    fn announce(&mut self, phase: Phase, step: &str, failure: Option<(Cause, &str)>) {
        let Shim { outage, episodes, .. } = &mut *self.shim;
        let lasted = |outage: &mut Outage| outage.repaired.is_some_and(|at| self.cx.now >= at + LASTING);
        outage.take_if(|outage| failure.is_some() && lasted(outage));
        let outage = outage.get_or_insert_with(|| {
            *episodes += 1;
            Outage::new(*episodes)
        });
        if let Some((cause, error)) = failure {
            (outage.cause, outage.error, outage.repaired) = (cause, shorten(error), None);
        }
        outage.step = step.into();
        if std::mem::replace(&mut outage.phase, phase) != phase {
            let (server, error) = (self.facts.server.clone(), failure.map(|_| outage.error.clone()));
            self.actions.push(Action::Notice(Notice {
                server,
                episode: outage.number,
                state: phase,
                step: step.into(),
                error,
            }));
        }
    }

    /// Whether that time has come. If not, a tick is asked for then.
    fn is_up(&mut self, at: Millis) -> bool {
        self.timers.extend((at > self.cx.now).then_some(at));
        at <= self.cx.now
    }
}

impl Shim {
    pub fn phase(&self) -> Phase {
        match self.outage.as_ref().map_or(Phase::Ok, |outage| outage.phase) {
            Phase::Ok if self.is_silent => Phase::Checking,
            Phase::Ok if self.facts.as_ref().is_some_and(|it| it.state == ProcessState::Starting) => {
                Phase::Checking
            }
            phase => phase,
        }
    }
}

impl Outage {
    pub fn new(number: u32) -> Self {
        let (error, step) = Default::default();
        Self { number, phase: Phase::Ok, cause: Cause::Other, error, step, reconnects: 0, repaired: None }
    }
}
