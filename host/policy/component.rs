//! Calling a policy, within its limits.

use std::fmt;

use serde::{Deserialize, Serialize};
use wasmtime::Trap;
use wasmtime::component::InstancePre;

use super::interface::{Exports, Guest};
use super::meter::Meter;
use super::types::{Answer, CatalogRow, Context, Event, Outcome, PaneSnapshot, State};
use super::{Cost, LoadError, LogLine, PolicyFault, limits};
use crate::text::shorten;

/// A compiled policy. Every call runs in a fresh instance, so calls can't affect each other.
pub struct Policy {
    linked: InstancePre<Meter>,
    exports: Exports,
    info: PolicyInfo,
}

/// Who a policy is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PolicyInfo {
    /// The name that it gives itself.
    pub name: String,
    /// The version that it gives itself.
    pub version: String,
    /// The hash of its file.
    pub sha256: String,
}

/// What a step came to.
#[derive(Clone)]
pub(crate) struct Stepped {
    pub outcome: Outcome,
    /// For a demand: whether it is to wait.
    pub holds: Option<bool>,
    pub cost: Cost,
}

/// What a call gave and what it logged. The policy's words are whole, as secrets must go before any cut.
pub(crate) struct Reply<T> {
    pub result: Result<T, PolicyFault>,
    pub log: Vec<LogLine>,
}

impl<T> Reply<T> {
    fn and_then<U>(self, next: impl FnOnce(T) -> Result<U, PolicyFault>) -> Reply<U> {
        Reply { result: self.result.and_then(next), log: self.log }
    }

    /// For a caller who knows no secrets.
    pub fn cut_short(self) -> Result<T, PolicyFault> {
        self.result.map_err(PolicyFault::cut_short)
    }
}

impl Policy {
    pub(super) fn new(
        linked: InstancePre<Meter>,
        exports: Exports,
        sha256: String,
    ) -> Result<Self, LoadError> {
        // The exports' types are compared only when an instance is made.
        let mut store = Meter::store(linked.engine(), limits::FUEL);
        if let Err(error) = Guest::new(&linked, &exports, &mut store).and_then(Guest::check_types) {
            return Err(match store.data().fault(&error) {
                PolicyFault::Trapped(why) if !error.is::<Trap>() => LoadError::WrongInterface(why),
                fault => fault.into(),
            });
        }
        let mut policy = Self { linked, exports, info: PolicyInfo::default() };
        let (said, _) = policy.call(0, |guest| guest.describe()).cut_short()?;
        policy.info =
            PolicyInfo { name: shorten(&said.name, 60), version: shorten(&said.version, 30), sha256 };
        Ok(policy)
    }

    /// Who it is.
    pub fn info(&self) -> &PolicyInfo {
        &self.info
    }

    /// The version of `mcpmend:policy` that it was built for.
    pub fn interface(&self) -> &'static str {
        self.exports.version()
    }

    /// Whether it accepts these settings, given as JSON. A policy for 1.0.0 accepts any.
    pub fn check_settings(&self, settings: &str) -> Result<(), PolicyFault> {
        self.call_check_settings(settings).cut_short()
    }

    /// Decides what follows from one event.
    pub fn step(
        &self,
        state: &State,
        context: &Context,
        event: &Event,
    ) -> Result<(Outcome, Cost), PolicyFault> {
        self.call_step(state, context, event).cut_short().map(|step| (step.outcome, step.cost))
    }

    /// Shows a state that this policy wrote.
    pub fn snapshot(&self, state: &State) -> Result<PaneSnapshot, PolicyFault> {
        let reply = self.call(state.len(), |guest| guest.snapshot(state));
        reply.and_then(|(snapshot, _)| snapshot.map_err(PolicyFault::Said)).cut_short()
    }

    /// Makes a state of this policy's from any policy's state and its last snapshot.
    pub fn adopt(&self, state: &State, last: &PaneSnapshot, context: &Context) -> Result<State, PolicyFault> {
        self.call_adopt(state, last, context).cut_short()
    }

    /// The rows that the CLI should have reported and has not.
    pub fn missing_servers(
        &self,
        rows: &[CatalogRow],
        reported: Option<&[String]>,
    ) -> Result<Vec<String>, PolicyFault> {
        Ok(self.call(size_of_val(rows), |guest| guest.missing_servers(rows, reported)).cut_short()?.0)
    }

    pub(crate) fn call_check_settings(&self, settings: &str) -> Reply<()> {
        let reply = self.call(settings.len(), |guest| guest.check_settings(settings));
        reply.and_then(|(verdict, _)| verdict.map_err(PolicyFault::BadSetting))
    }

    pub(crate) fn call_step(&self, state: &State, context: &Context, event: &Event) -> Reply<Stepped> {
        let event_bytes = match event {
            Event::Frame(json) | Event::Answer(Answer { json, .. }) => json.len(),
            _ => 0,
        };
        let bytes = state.len() + context.settings.len() + event_bytes;
        self.call(bytes, |guest| guest.step(state, context, event)).and_then(|(decided, cost)| {
            let (outcome, holds) = decided.map_err(PolicyFault::Said)?;
            if outcome.actions.len() > limits::ACTIONS {
                return Err(PolicyFault::TooMuch(format!("{} actions in one step", outcome.actions.len())));
            }
            let cost = Cost { state_bytes: state_size(&outcome.state)?, ..cost };
            Ok(Stepped { outcome, holds: event.is_demand().then_some(holds), cost })
        })
    }

    pub(crate) fn call_adopt(&self, state: &State, last: &PaneSnapshot, context: &Context) -> Reply<State> {
        let bytes = state.len() + context.settings.len();
        self.call(bytes, |guest| guest.adopt(state, last, context)).and_then(|(state, _)| {
            let state = state.map_err(PolicyFault::Said)?;
            state_size(&state).and(Ok(state))
        })
    }

    fn call<T>(
        &self,
        argument_bytes: usize,
        export: impl FnOnce(Guest<'_>) -> wasmtime::Result<T>,
    ) -> Reply<(T, Cost)> {
        let fuel = limits::FUEL + limits::FUEL_PER_BYTE * argument_bytes as u64;
        let mut store = Meter::store(self.linked.engine(), fuel);
        let value = Guest::new(&self.linked, &self.exports, &mut store).and_then(export);
        let (fuel, meter) = (fuel - store.get_fuel().unwrap_or(0), store.into_data());
        let cost = Cost { fuel, memory_bytes: meter.memory, state_bytes: 0 };
        Reply {
            result: value.map(|value| (value, cost)).map_err(|error| meter.fault(&error)),
            log: meter.log,
        }
    }
}

fn state_size(state: &State) -> Result<usize, PolicyFault> {
    match state.len() {
        size if size > limits::STATE_BYTES => Err(PolicyFault::TooMuch(format!("{size} bytes of state"))),
        size => Ok(size),
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Policy").field(&self.info).finish()
    }
}

impl fmt::Display for PolicyInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} ({:.12})", self.name, self.version, self.sha256)
    }
}
