//! The events that a policy has yet to hear, and the ones that time brings.

use std::collections::VecDeque;
use std::mem::{Discriminant, discriminant};

use super::Rate;
use crate::policy::types::{Context, Event, InputState, Millis, Pane};

/// How long a change of context waits for more. It keeps the policy off the path of every line.
const CALM: Millis = 50;

/// The least time between a step and the tick that it asks for.
const SHORTEST_TICK: Millis = 2;

pub type TickRate = Rate<200, 50>;

#[derive(Default)]
pub struct Inbox {
    pub events: VecDeque<Event>,
    /// The first of them waits for another try, and the rest behind it.
    paused_until: Option<Millis>,
    /// A demand waits behind them all.
    pub demand_waits: bool,
    tick_at: Option<Millis>,
    ticks: TickRate,
    /// The context that the policy saw last, and when it is to hear that this has changed.
    seen: Option<Outline>,
    tell_at: Option<Millis>,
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

    /// A shim brings a step for each other change by itself.
    pub fn of_shim(calls: usize) -> Self {
        Self::new(InputState::Flowing, None, calls)
    }
}

impl Inbox {
    pub fn next(&mut self, now: Millis, outline: Outline) -> Option<Event> {
        if self.paused_until.is_some_and(|until| now < until) && !self.is_pressed() {
            return None;
        }
        self.paused_until = None;
        let event = self.events.pop_front().or_else(|| self.due(now, outline));
        if event.is_none() {
            self.events = VecDeque::new();
        }
        event
    }

    /// Whether somebody waits behind the first event.
    pub fn is_pressed(&self) -> bool {
        self.demand_waits || self.events.iter().any(is_awaited)
    }

    fn due(&mut self, now: Millis, outline: Outline) -> Option<Event> {
        if self.tick_at.take_if(|at| *at <= now).is_some() {
            self.ticks.take(now);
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

    pub fn saw(&mut self, context: &Context) {
        self.seen = Some(match &context.pane {
            Pane::Agent(agent) => Outline::new(agent.input, agent.idle_since, agent.calls.len()),
            Pane::Shim(shim) => Outline::of_shim(shim.calls.len()),
        });
        self.tell_at = None;
    }

    /// False if the tick will be later than `wanted`, because there have been too many.
    pub fn schedule_tick(&mut self, now: Millis, wanted: Option<Millis>) -> bool {
        let (wanted, allowed) = (wanted.map(|at| at.max(now + SHORTEST_TICK)), self.ticks.next());
        self.tick_at = wanted.map(|at| at.max(allowed));
        self.tick_at == wanted
    }

    pub fn retry(&mut self, event: Event, at: Millis) {
        self.events.push_front(event);
        self.paused_until = Some(at);
    }

    /// For a policy that has just taken over.
    pub fn resume(&mut self, now: Millis) {
        (self.paused_until, self.tick_at, self.ticks) = (None, Some(now), Rate::default());
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.paused_until.or_else(|| self.tick_at.into_iter().chain(self.tell_at).min())
    }
}

/// Whether somebody needs the answer in the same step.
pub fn is_awaited(event: &Event) -> bool {
    matches!(event, Event::HealNow(_) | Event::Demand)
}
