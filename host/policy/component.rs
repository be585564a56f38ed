//! Calling a policy, within its limits.

use std::fmt;

use serde::{Deserialize, Serialize};
use wasmtime::component::InstancePre;
use wasmtime::{ResourceLimiter, Store, Trap};

use super::runtime::root_cause;
use super::types::{Answer, CatalogRow, Context, Event, Outcome, PaneSnapshot, State};
use super::v1_0::{Guest, GuestIndices};
use super::{LoadError, limits};
use crate::text::shorten;

/// A compiled policy. Every call runs in a fresh instance, so calls can't affect each other.
pub struct Policy {
    linked: InstancePre<Meter>,
    exports: GuestIndices,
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

/// How a call went wrong.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PolicyFault {
    /// It used up its fuel.
    #[error("it ran out of fuel, as an endless loop does")]
    OutOfFuel,
    /// It asked for more than [`limits::MEMORY_BYTES`].
    #[error("it asked for more than {} MB of memory", limits::MEMORY_BYTES >> 20)]
    OutOfMemory,
    /// It recursed too deeply.
    #[error("it overflowed its stack")]
    StackOverflow,
    /// It returned more than the host takes.
    #[error("it returned too much: {0}")]
    TooMuch(String),
    /// It panicked, or trapped otherwise.
    #[error("it crashed ({0})")]
    Trapped(String),
    /// It returned an error of its own.
    #[error("it says: {0}")]
    Said(String),
    /// It answers each refusal with another request that is refused.
    #[error("it keeps asking for what is refused ({0})")]
    Insists(String),
}

/// What a step used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Cost {
    /// Fuel, roughly instructions.
    pub fuel: u64,
    /// Linear memory, at its largest.
    pub memory_bytes: usize,
    /// The state that it returned.
    pub state_bytes: usize,
}

impl Cost {
    /// The greater of each figure.
    #[must_use]
    pub fn most(self, other: Self) -> Self {
        Self {
            fuel: self.fuel.max(other.fuel),
            memory_bytes: self.memory_bytes.max(other.memory_bytes),
            state_bytes: self.state_bytes.max(other.state_bytes),
        }
    }
}

impl Policy {
    pub(super) fn new(linked: InstancePre<Meter>, sha256: String) -> Result<Self, LoadError> {
        let exports =
            GuestIndices::new(&linked).map_err(|error| LoadError::WrongInterface(root_cause(&error)))?;
        let mut policy = Self { linked, exports, info: PolicyInfo::default() };
        // The exports' types are compared only when an instance is made.
        let mut store = Meter::store(policy.linked.engine(), limits::FUEL);
        if let Err(error) = policy.instantiate(&mut store) {
            return Err(match store.data().fault(&error) {
                PolicyFault::Trapped(why) if !error.is::<Trap>() => LoadError::WrongInterface(why),
                fault => fault.into(),
            });
        }
        let (said, _) = policy.call(0, |guest, store| guest.call_describe(store))?;
        policy.info =
            PolicyInfo { name: shorten(&said.name, 60), version: shorten(&said.version, 30), sha256 };
        Ok(policy)
    }

    /// Who it is.
    pub fn info(&self) -> &PolicyInfo {
        &self.info
    }

    /// Decides what follows from one event.
    pub fn step(
        &self,
        state: &State,
        context: &Context,
        event: &Event,
    ) -> Result<(Outcome, Cost), PolicyFault> {
        let event_bytes = match event {
            Event::Frame(json) | Event::Answer(Answer { json, .. }) => json.len(),
            _ => 0,
        };
        let (outcome, cost) = self
            .call(state.len() + event_bytes, |guest, store| guest.call_step(store, state, context, event))?;
        let outcome = outcome.map_err(said)?;
        if outcome.actions.len() > limits::ACTIONS {
            return Err(PolicyFault::TooMuch(format!("{} actions in one step", outcome.actions.len())));
        }
        let state_bytes = state_size(&outcome.state)?;
        Ok((outcome, Cost { state_bytes, ..cost }))
    }

    /// Shows a state that this policy wrote.
    pub fn snapshot(&self, state: &State) -> Result<PaneSnapshot, PolicyFault> {
        self.call(state.len(), |guest, store| guest.call_snapshot(store, state))?.0.map_err(said)
    }

    /// Makes a state of this policy's from any policy's state and its last snapshot.
    pub fn adopt(&self, state: &State, last: &PaneSnapshot, context: &Context) -> Result<State, PolicyFault> {
        let (state, _) =
            self.call(state.len(), |guest, store| guest.call_adopt(store, state, last, context))?;
        let state = state.map_err(said)?;
        state_size(&state)?;
        Ok(state)
    }

    /// The rows that the CLI should have reported and has not.
    pub fn missing_servers(
        &self,
        rows: &[CatalogRow],
        reported: Option<&[String]>,
    ) -> Result<Vec<String>, PolicyFault> {
        let bytes = size_of_val(rows);
        Ok(self.call(bytes, |guest, store| guest.call_missing_servers(store, rows, reported))?.0)
    }

    fn instantiate(&self, store: &mut Store<Meter>) -> wasmtime::Result<Guest> {
        let instance = self.linked.instantiate(&mut *store)?;
        self.exports.load(store, &instance)
    }

    fn call<T>(
        &self,
        argument_bytes: usize,
        export: impl FnOnce(&Guest, &mut Store<Meter>) -> wasmtime::Result<T>,
    ) -> Result<(T, Cost), PolicyFault> {
        let fuel = limits::FUEL + limits::FUEL_PER_BYTE * argument_bytes as u64;
        let mut store = Meter::store(self.linked.engine(), fuel);
        let value = (self.instantiate(&mut store))
            .and_then(|guest| export(&guest, &mut store))
            .map_err(|error| store.data().fault(&error))?;
        let fuel = fuel - store.get_fuel().unwrap_or(0);
        Ok((value, Cost { fuel, memory_bytes: store.data().memory, state_bytes: 0 }))
    }
}

fn said(text: String) -> PolicyFault {
    PolicyFault::Said(shorten(&text, 300))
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

/// Limits an instance's memory, and remembers how much it asked for.
#[derive(Default)]
pub(super) struct Meter {
    memory: usize,
}

impl Meter {
    fn store(engine: &wasmtime::Engine, fuel: u64) -> Store<Self> {
        let mut store = Store::new(engine, Self::default());
        store.limiter(|meter| meter);
        store.set_hostcall_fuel(limits::RESULT_BYTES);
        store.set_fuel(fuel).expect("the runtime turns fuel on");
        store
    }

    fn fault(&self, error: &wasmtime::Error) -> PolicyFault {
        let why = root_cause(error);
        match error.downcast_ref() {
            _ if self.memory > limits::MEMORY_BYTES => PolicyFault::OutOfMemory,
            Some(Trap::OutOfFuel) => PolicyFault::OutOfFuel,
            Some(Trap::StackOverflow) => PolicyFault::StackOverflow,
            Some(Trap::UnreachableCodeReached) => PolicyFault::Trapped("a panic".into()),
            // Wasmtime has no public type for running out of host-call fuel.
            None if why.contains("fuel") => {
                PolicyFault::TooMuch(format!("over {} MB", limits::RESULT_BYTES >> 20))
            }
            _ => PolicyFault::Trapped(why),
        }
    }
}

impl ResourceLimiter for Meter {
    fn memory_growing(&mut self, _: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.memory = self.memory.max(desired);
        Ok(desired <= limits::MEMORY_BYTES)
    }

    fn table_growing(&mut self, _: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        Ok(desired <= 10_000)
    }

    fn instances(&self) -> usize {
        8
    }

    fn tables(&self) -> usize {
        4
    }

    fn memories(&self) -> usize {
        1
    }
}
