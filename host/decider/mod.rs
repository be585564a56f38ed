//! A policy's loop, and what goes with it in any kind of pane: the clock, the rates, and what has been told and tried.
//!
//! Nothing here knows what the pane sits on.

mod clock;
mod handover;
mod ledger;
mod notes;
mod rate;

use std::collections::VecDeque;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

pub use clock::{Clock, HEARTBEAT, Now};
pub use handover::Handover;
pub use ledger::Ledger;
pub use notes::Notes;
pub use rate::{Rate, Rates};

use crate::journal::StepRecord;
use crate::policy::types::{Action, Context, Event, InputState, Millis, PaneSnapshot, State};
use crate::policy::{Policy, PolicyFault, PolicyInfo, PolicySlot, limits};

/// How long a change of context waits for more. It keeps the policy off the path of every line.
const CALM: Millis = 50;

/// The least time between a step and the tick that it asks for.
const SHORTEST_TICK: Millis = 2;

/// The most events that wait for a first policy to be compiled.
const MOST_WAITING: usize = 2 * limits::ACTIONS;

/// The fuel for hearing of refusals, for each run of steps, and the least that each one is charged.
const REFUSAL_FUEL: u64 = 2 * limits::FUEL;
const REFUSAL_CHARGE: u64 = REFUSAL_FUEL / 400;

/// The pause before a tick after a failed step. It doubles with each further failure.
const AFTER_FAULT: Millis = 50;

/// Runs one pane's policy, follows its swaps, and contains it if it misbehaves.
///
/// [Queue](Self::queue) what happens. Then, while there is a [next event](Self::next_event), take a [step](Self::step)
/// and carry out its actions. Do that again at the [deadline](Self::deadline).
pub struct Decider {
    slot: Arc<PolicySlot>,
    /// The policy that `state` belongs to.
    policy: Option<Arc<Policy>>,
    state: State,
    /// What the policy adopted, in case it turns out unable to give a snapshot of its own.
    adopted: Option<Box<PaneSnapshot>>,
    inbox: VecDeque<Event>,
    tick_at: Option<Millis>,
    /// The context that the policy saw last, and when it is to hear that this has changed.
    seen: Option<Outline>,
    tell_at: Option<Millis>,
    conduct: Conduct,
    records_steps: bool,
    news: VecDeque<News>,
}

/// How the policy has behaved since it took over.
#[derive(Default)]
struct Conduct {
    ticks: Rate<200, 50>,
    /// The third failure within ten minutes is one too many.
    failures: Rate<2, 600_000>,
    failures_in_a_row: u32,
    refusal_fuel: u64,
    complaint: Option<String>,
    /// It keeps failing, and there is none to go back to.
    is_hopeless: bool,
}

/// Enough of a context to tell that it has changed, and cheap enough to make for every line.
#[derive(Clone, Copy, PartialEq)]
pub struct Outline {
    input: Discriminant<InputState>,
    is_held: bool,
    idle_since: Option<Millis>,
    calls: usize,
}

impl Outline {
    pub fn new(input: InputState, idle_since: Option<Millis>, calls: usize) -> Self {
        Self { input: discriminant(&input), is_held: matches!(input, InputState::Held(_)), idle_since, calls }
    }
}

/// What a pane's owner should hear of its policy.
pub enum News {
    /// Only from a decider that [records its steps](Decider::record_steps).
    Step(Box<StepRecord>),
    Failed(Box<(PolicyInfo, PolicyFault)>),
    Demoted(Box<Demotion>),
}

pub struct Demotion {
    pub failed: PolicyInfo,
    pub fault: PolicyFault,
    pub now: PolicyInfo,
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
            conduct: Conduct::default(),
            records_steps: false,
            news: VecDeque::new(),
        }
    }

    pub fn record_steps(&mut self) {
        self.records_steps = true;
    }

    pub fn queue(&mut self, event: impl Into<Event>) {
        if self.policy.is_some() || self.inbox.len() < MOST_WAITING {
            self.inbox.push_back(event.into());
        }
    }

    /// None while there is no policy to hear it.
    pub fn next_event(&mut self, now: Millis, outline: Outline) -> Option<Event> {
        if self.policy.is_none() {
            self.policy = Some(self.slot.current()?);
        }
        let event = self.inbox.pop_front().or_else(|| self.due(now, outline));
        if event.is_none() {
            (self.inbox, self.conduct.refusal_fuel) = (VecDeque::new(), 0);
        }
        event
    }

    fn due(&mut self, now: Millis, outline: Outline) -> Option<Event> {
        if self.tick_at.take_if(|at| *at <= now).is_some() {
            self.conduct.ticks.take(now);
            return Some(Event::Tick);
        }
        let outdated = self.seen.filter(|seen| *seen != outline);
        if outdated.is_some() {
            self.tell_at.get_or_insert(now + CALM);
        }
        // A message that has just been held can't wait for things to calm down.
        let is_urgent = outdated.is_some_and(|seen| outline.is_held && !seen.is_held);
        self.tell_at.take_if(|at| is_urgent || *at <= now).and(outdated).and(Some(Event::ContextChanged))
    }

    /// Has the policy in force hear an event, and returns what it wants done.
    pub fn step(&mut self, clock: &Clock, context: Context, event: Event) -> Vec<Action> {
        let Some(policy) = self.follow_swap(&context) else { return Vec::new() };
        let now = context.now;
        self.seen = Some(Outline::new(context.input, context.idle_since, context.calls.len()));
        self.tell_at = None;
        let refused = if let Event::Refusal(refusal) = &event { Some(refusal.reason.clone()) } else { None };
        let result = policy.step(&self.state, &context, &event);
        if self.records_steps {
            let (timestamp, policy, state) = (clock.timestamp(), policy.clone(), self.state.clone());
            let record = StepRecord { timestamp, policy, state, context, event, result: result.clone() };
            self.news.push_back(News::Step(record.into()));
        }
        let (mut actions, fuel) = match result {
            Ok((outcome, cost)) => {
                self.state = outcome.state;
                (self.conduct.failures_in_a_row, self.conduct.is_hopeless) = (0, false);
                self.schedule_tick(now, outcome.tick_at);
                (outcome.actions, cost.fuel)
            }
            Err(fault) => {
                self.failed(now, &policy, fault);
                (Vec::new(), limits::FUEL)
            }
        };
        if let Some(reason) = refused {
            self.conduct.refusal_fuel += fuel.max(REFUSAL_CHARGE);
            if self.conduct.refusal_fuel > REFUSAL_FUEL {
                // What it asks for this time would only be refused again.
                actions.clear();
                self.inbox.retain(|event| !matches!(event, Event::Refusal(_)));
                self.conduct.refusal_fuel = 0;
                self.failed(now, &policy, PolicyFault::Insists(reason));
            }
        }
        actions
    }

    /// Whether the policy in force has yet to take over the pane.
    pub fn is_behind(&self) -> bool {
        self.slot.current().is_some_and(|current| !self.runs(&current))
    }

    fn runs(&self, policy: &Arc<Policy>) -> bool {
        self.policy.as_ref().is_some_and(|own| Arc::ptr_eq(own, policy))
    }

    /// The policy in force, once it has taken over the pane. A line that needs no step never waits for that.
    pub fn follow_swap(&mut self, context: &Context) -> Option<Arc<Policy>> {
        let current = self.slot.current()?;
        if self.policy.is_some() && !self.runs(&current) {
            self.hand_over(&current, context);
        }
        Some(self.policy.insert(current).clone())
    }

    /// This can't be refused any more. At worst the policy starts afresh, as with a new spawn.
    fn hand_over(&mut self, to: &Policy, context: &Context) {
        let snapshot = self.handover(context.clone()).snapshot();
        let state = to.adopt(&self.state, &snapshot, context);
        if let (Err(_), Some(spawn)) = (&state, context.spawn) {
            self.inbox.push_front(Event::SpawnStarted(spawn));
        }
        self.state = state.unwrap_or_default();
        self.adopted = Some(snapshot.into());
        self.tick_at = Some(context.now);
        self.conduct = Conduct { refusal_fuel: self.conduct.refusal_fuel, ..Conduct::default() };
    }

    pub fn handover(&self, context: Context) -> Handover {
        Handover::new(self.policy.clone(), self.state.clone(), self.adopted.clone(), context)
    }

    fn schedule_tick(&mut self, now: Millis, wanted: Option<Millis>) {
        let (wanted, allowed) = (wanted.map(|at| at.max(now + SHORTEST_TICK)), self.conduct.ticks.next());
        if wanted.is_some_and(|at| at < allowed) {
            self.complain("asks for ticks too often, and is slowed down");
        }
        self.tick_at = wanted.map(|at| at.max(allowed));
    }

    fn failed(&mut self, now: Millis, policy: &Arc<Policy>, fault: PolicyFault) {
        self.complain(&format!("failed: {fault}"));
        self.news.push_back(News::Failed((policy.info().clone(), fault.clone()).into()));
        self.tick_at = Some(now + (AFTER_FAULT << self.conduct.failures_in_a_row.min(10)));
        self.conduct.failures_in_a_row += 1;
        if self.conduct.failures.take(now) {
            return;
        }
        match self.slot.demote(policy, &fault) {
            Some(good) => {
                let demotion = Demotion { failed: policy.info().clone(), fault, now: good.info().clone() };
                self.news.push_back(News::Demoted(demotion.into()));
            }
            None => self.conduct.is_hopeless = !self.is_behind(),
        }
    }

    /// Notes, for the operator, what the policy does wrong.
    pub fn complain(&mut self, what: &str) {
        self.conduct.complaint = self.policy().map(|policy| format!("the policy {policy} {what}"));
    }

    pub fn trouble(&self) -> Option<String> {
        self.slot.trouble().or_else(|| self.conduct.complaint.clone())
    }

    /// Why nothing is decided, if no policy can be loaded or the last one keeps failing.
    pub fn stranded(&self) -> Option<String> {
        (self.policy.is_none() || self.conduct.is_hopeless).then(|| self.trouble()).flatten()
    }

    pub fn policy(&self) -> Option<&PolicyInfo> {
        self.policy.as_deref().map(Policy::info)
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.tick_at.into_iter().chain(self.tell_at).min()
    }

    pub fn next_news(&mut self) -> Option<News> {
        self.news.pop_front()
    }
}
