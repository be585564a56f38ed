//! Consulting the policy, and containing one that misbehaves.

use std::collections::VecDeque;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use super::rate::Rate;
use super::{Pane, Report};
use crate::policy::wit::{self, Event, Millis};
use crate::policy::{Cost, Policy, PolicyFault, PolicySlot, limits};

/// How long a change of context waits for more. It keeps the policy off the path of every line.
const CALM: Millis = 50;

/// The least time between a step and the tick that it asks for.
const SHORTEST_TICK: Millis = 2;

/// The most events that wait for a first policy to be compiled.
const MOST_WAITING: usize = 2 * limits::ACTIONS;

/// The fuel for hearing of refusals, for each input, and the least that each one is charged.
const REFUSAL_FUEL: u64 = 2 * limits::FUEL;
const REFUSAL_CHARGE: u64 = REFUSAL_FUEL / 400;

/// The pause before a tick after a failed step. It doubles with each further failure.
const AFTER_FAULT: Millis = 50;

pub struct Decider {
    slot: Arc<PolicySlot>,
    /// The policy that `state` belongs to.
    policy: Option<Arc<Policy>>,
    state: wit::State,
    /// What the policy adopted, in case it turns out unable to give a snapshot of its own.
    adopted: Option<Box<wit::PaneSnapshot>>,
    inbox: VecDeque<Event>,
    tick_at: Option<Millis>,
    /// The context that the policy saw last, and when it is to hear that this has changed.
    seen: Option<Outline>,
    tell_at: Option<Millis>,
    /// The third failure within ten minutes is one too many.
    tolerance: Rate<2, 600_000>,
    failures_in_a_row: u32,
    trouble: Option<String>,
    /// The policy keeps failing, and there is none to go back to.
    exhausted: bool,
    told_stranded: bool,
    asked_status: bool,
    pub(super) records_steps: bool,
}

/// Enough of a context to tell that it has changed.
#[derive(Clone, Copy, PartialEq)]
struct Outline {
    input: Discriminant<wit::Input>,
    idle_since: Option<Millis>,
    calls: usize,
}

/// One call of a policy's `step`.
pub struct Step {
    pub timestamp: String,
    pub policy: Arc<Policy>,
    pub state: wit::State,
    pub context: wit::Context,
    pub event: Event,
    pub result: Result<(wit::Outcome, Cost), PolicyFault>,
}

/// A copy of all that another policy needs to take over a pane.
pub struct Handover {
    from: Option<Arc<Policy>>,
    state: wit::State,
    adopted: Option<Box<wit::PaneSnapshot>>,
    pub context: wit::Context,
}

impl Handover {
    pub fn snapshot(&self) -> wit::PaneSnapshot {
        let own = self.from.as_ref().and_then(|policy| policy.snapshot(&self.state).ok());
        own.or_else(|| self.adopted.as_deref().cloned()).unwrap_or(wit::PaneSnapshot {
            reported: false,
            lacks_probe: false,
            episodes: 0,
            servers: Vec::new(),
        })
    }

    /// Whether `policy` can take over.
    pub fn try_with(&self, policy: &Policy) -> Result<(), PolicyFault> {
        policy.adopt(&self.state, &self.snapshot(), &self.context).map(drop)
    }
}

/// An event that WIT 1.0.0 has no case for.
pub fn other_event(kind: &str, details: &serde_json::Value) -> Event {
    Event::Other(wit::OtherEvent { kind: kind.into(), json: details.to_string() })
}

impl Decider {
    pub fn new(slot: Arc<PolicySlot>) -> Self {
        Self {
            slot,
            policy: None,
            state: Vec::new(),
            adopted: None,
            inbox: VecDeque::new(),
            tick_at: None,
            seen: None,
            tell_at: None,
            tolerance: Rate::default(),
            failures_in_a_row: 0,
            trouble: None,
            exhausted: false,
            told_stranded: false,
            asked_status: false,
            records_steps: false,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.policy.is_some()
    }

    pub fn queue(&mut self, event: Event) {
        if self.is_ready() || self.inbox.len() < MOST_WAITING {
            self.inbox.push_back(event);
        }
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.tick_at.into_iter().chain(self.tell_at).min()
    }

    /// Notes, for the operator, what the policy does wrong.
    pub fn complain(&mut self, what: &str) {
        self.trouble = self.policy.as_ref().map(|policy| format!("the policy {} {what}", policy.info()));
    }

    pub fn trouble(&self) -> Option<String> {
        self.slot.trouble().or_else(|| self.trouble.clone())
    }

    pub fn policy(&self) -> Option<&Policy> {
        self.policy.as_deref()
    }
}

impl Pane {
    /// Has every step reported, for a journal.
    pub fn record_steps(&mut self) {
        self.decider.records_steps = true;
    }

    pub fn handover(&self) -> Handover {
        let Decider { policy, state, adopted, .. } = &self.decider;
        Handover {
            from: policy.clone(),
            state: state.clone(),
            adopted: adopted.clone(),
            context: self.context(),
        }
    }

    /// Runs the policy until it has heard all that is due.
    pub(super) fn consult_policy(&mut self) {
        let mut refusal_fuel = 0;
        while (self.decider.is_ready() || self.follow_swap().is_some())
            && let Some(event) = self.next_event()
            && let Some(policy) = self.follow_swap()
        {
            let refused =
                if let Event::Refusal(refusal) = &event { Some(refusal.reason.clone()) } else { None };
            let fuel = self.step(&policy, event);
            if let Some(reason) = refused {
                refusal_fuel += fuel.max(REFUSAL_CHARGE);
                if refusal_fuel > REFUSAL_FUEL {
                    refusal_fuel = 0;
                    self.decider.inbox.retain(|event| !matches!(event, Event::Refusal(_)));
                    self.failed(&policy, &PolicyFault::Insists(reason));
                }
            }
        }
        if self.decider.is_ready() && self.decider.inbox.capacity() > 0 {
            self.decider.inbox = VecDeque::new();
        }
    }

    /// Has the policy hear of this at once, and says whether it asked for the status in that step.
    pub(super) fn asks_status_on(&mut self, event: Event) -> bool {
        self.consult_policy();
        self.decider.asked_status = false;
        if let Some(policy) = self.follow_swap() {
            self.step(&policy, event);
        }
        self.decider.asked_status
    }

    /// Whether no policy can be loaded, or the last one keeps failing. The operator hears of that once.
    pub(super) fn is_stranded(&mut self) -> bool {
        let stranded = self.decider.exhausted || !self.decider.is_ready();
        let Some(trouble) = stranded.then(|| self.decider.trouble()).flatten() else { return false };
        if !std::mem::replace(&mut self.decider.told_stranded, true) {
            self.notice(wit::Notice {
                server: "mcpmend".into(),
                episode: 0,
                state: wit::Phase::GaveUp,
                step: "policy".into(),
                error: Some(trouble),
            });
        }
        true
    }

    /// The policy in force, once it has adopted this pane. A line that needs no step never waits for that.
    pub(super) fn follow_swap(&mut self) -> Option<Arc<Policy>> {
        let current = self.decider.slot.current()?;
        match &self.decider.policy {
            Some(policy) if Arc::ptr_eq(policy, &current) => return Some(current),
            Some(_) => self.adopt(&current),
            None => {}
        }
        self.decider.policy = Some(current.clone());
        Some(current)
    }

    /// This can't be refused any more. At worst the policy starts afresh, as with a new spawn.
    fn adopt(&mut self, policy: &Policy) {
        let handover = self.handover();
        let snapshot = handover.snapshot();
        let state = policy.adopt(&handover.state, &snapshot, &handover.context);
        let decider = &mut self.decider;
        if let (Err(_), Some(spawn)) = (&state, handover.context.spawn) {
            decider.inbox.push_front(Event::SpawnStarted(spawn));
        }
        decider.state = state.unwrap_or_default();
        decider.adopted = Some(snapshot.into());
        decider.tick_at = Some(handover.context.now);
        decider.tolerance = Rate::default();
        decider.failures_in_a_row = 0;
        (decider.trouble, decider.exhausted) = (None, false);
        self.rates.ticks = Rate::default();
    }

    fn next_event(&mut self) -> Option<Event> {
        if let Some(event) = self.decider.inbox.pop_front() {
            return Some(event);
        }
        let (now, outline) = (self.clock.now(), self.outline());
        if self.decider.tick_at.take_if(|at| *at <= now).is_some() {
            self.rates.ticks.take(now);
            return Some(Event::Tick);
        }
        let seen = self.decider.seen.filter(|seen| *seen != outline);
        // A message that has just been held can't wait for things to calm down.
        let urgent = seen.is_some_and(|seen| seen.input != outline.input) && self.hold_deadline().is_some();
        if seen.is_some() {
            self.decider.tell_at.get_or_insert(now + CALM);
        }
        let due = self.decider.tell_at.take_if(|at| urgent || *at <= now).is_some();
        (due && seen.is_some()).then_some(Event::ContextChanged)
    }

    /// Returns the fuel used.
    fn step(&mut self, policy: &Arc<Policy>, event: Event) -> u64 {
        let context = self.context();
        self.decider.seen = Some(self.outline());
        self.decider.tell_at = None;
        let result = policy.step(&self.decider.state, &context, &event);
        if self.decider.records_steps {
            let (timestamp, state) = (self.clock.timestamp(), self.decider.state.clone());
            let step =
                Step { timestamp, policy: policy.clone(), state, context, event, result: result.clone() };
            self.reports.push_back(Report::Step(step.into()));
        }
        match result {
            Ok((outcome, cost)) => {
                self.decider.state = outcome.state;
                (self.decider.failures_in_a_row, self.decider.exhausted) = (0, false);
                self.decider.asked_status =
                    outcome.actions.iter().any(|action| matches!(action, wit::Action::AskStatus(_)));
                self.schedule_tick(outcome.tick_at);
                outcome.actions.into_iter().for_each(|action| self.perform(action));
                cost.fuel
            }
            Err(fault) => {
                self.failed(policy, &fault);
                limits::FUEL
            }
        }
    }

    fn schedule_tick(&mut self, wanted: Option<Millis>) {
        let wanted = wanted.map(|at| at.max(self.clock.now() + SHORTEST_TICK));
        if wanted.is_some_and(|at| at < self.rates.ticks.next()) {
            self.decider.complain("asks for ticks too often, and is slowed down");
        }
        self.decider.tick_at = wanted.map(|at| at.max(self.rates.ticks.next()));
    }

    fn failed(&mut self, policy: &Arc<Policy>, fault: &PolicyFault) {
        tracing::warn!(policy = %policy.info(), %fault, "a step failed");
        let (now, decider) = (self.clock.now(), &mut self.decider);
        decider.complain(&format!("failed: {fault}"));
        decider.tick_at = Some(now + (AFTER_FAULT << decider.failures_in_a_row.min(10)));
        decider.failures_in_a_row += 1;
        if decider.tolerance.take(now) {
            return;
        }
        match decider.slot.demote(policy, fault) {
            Some(good) => {
                let (failed, now) = (policy.info().clone(), good.info().clone());
                self.reports.push_back(Report::Demoted { failed, fault: fault.clone(), now });
            }
            None => {
                decider.exhausted =
                    decider.slot.current().is_some_and(|current| Arc::ptr_eq(&current, policy))
            }
        }
    }

    fn outline(&self) -> Outline {
        let activity = self.running().map(|spawn| &spawn.activity);
        Outline {
            input: discriminant(&self.input_state()),
            idle_since: activity.and_then(|activity| activity.idle_since()),
            calls: activity.map_or(0, |activity| activity.calls.len()),
        }
    }

    fn context(&self) -> wit::Context {
        let spawn = self.running();
        wit::Context {
            now: self.clock.now(),
            seed: self.seed,
            spawn: spawn.map(|spawn| spawn.number),
            idle_since: spawn.and_then(|spawn| spawn.activity.idle_since()),
            input: self.input_state(),
            safe_profile: self.is_safe_profile(),
            restarts: self.counters.restarts,
            prefix_set: self.prefix_set(),
            connect_limit: spawn.map_or(0, |spawn| spawn.connect_limit()),
            reconnecting: spawn.and_then(|spawn| spawn.repair.as_ref()?.server()).map(Into::into),
            calls: spawn
                .iter()
                .flat_map(|spawn| &spawn.activity.calls)
                .map(|(_, call)| call.clone())
                .collect(),
            settings: serde_json::to_string(&*self.settings).expect("settings are plain data"),
        }
    }
}
