//! Calling a policy, within its limits.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};
use wasmtime::{Store, Trap};

use super::meter::Meter;
use super::types::{
    Answer, CatalogRow, Context, Event, Guest, Linked, Outcome, PaneSnapshot, Settings, State,
};
use super::{BUILTIN, Cost, LoadError, LogLine, PolicyFault, limits};
use crate::text::shorten;

/// A compiled policy. Every call runs in a fresh instance, so calls can't affect each other.
pub struct Policy {
    linked: Linked<Meter>,
    info: PolicyInfo,
    /// Its file, to give to shims. That of the built-in policy is not copied.
    bytes: Cow<'static, [u8]>,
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
    pub(super) fn new(linked: Linked<Meter>, bytes: &[u8], sha256: String) -> Result<Self, LoadError> {
        // The exports' types are compared only when an instance is made.
        let mut store = Meter::store(linked.engine(), limits::FUEL);
        if let Err(error) = linked.instantiate(&mut store) {
            return Err(match store.data().fault(&error) {
                PolicyFault::Trapped(why) if !error.is::<Trap>() => LoadError::WrongInterface(why),
                fault => fault.into(),
            });
        }
        let bytes = if bytes == BUILTIN { BUILTIN.into() } else { bytes.to_vec().into() };
        let mut policy = Self { linked, info: PolicyInfo::default(), bytes };
        let (said, _) = policy.call(0, |guest, store| guest.call_describe(store)).cut_short()?;
        policy.info =
            PolicyInfo { name: shorten(&said.name, 60), version: shorten(&said.version, 30), sha256 };
        Ok(policy)
    }

    #[cfg_attr(not(unix), allow(dead_code, reason = "there are no shims"))]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Who it is.
    pub fn info(&self) -> &PolicyInfo {
        &self.info
    }

    /// Whether it accepts these settings.
    pub fn check_settings(&self, settings: &Settings) -> Result<(), PolicyFault> {
        self.call_check_settings(settings).cut_short()
    }

    /// Decides what follows from one event.
    pub fn step(
        &self,
        state: &State,
        settings: &Settings,
        context: &Context,
        event: &Event,
    ) -> Result<(Outcome, Cost), PolicyFault> {
        self.call_step(state, settings, context, event).cut_short()
    }

    /// Shows a state that this policy wrote.
    pub fn snapshot(&self, state: &State) -> Result<PaneSnapshot, PolicyFault> {
        let reply = self.call(state.len(), |guest, store| guest.call_snapshot(store, state));
        reply.and_then(|(snapshot, _)| snapshot.map_err(PolicyFault::Said)).cut_short()
    }

    /// The rows that the CLI should have reported and has not.
    pub fn missing_servers(
        &self,
        rows: &[CatalogRow],
        reported: Option<&[String]>,
    ) -> Result<Vec<String>, PolicyFault> {
        let reply =
            self.call(size_of_val(rows), |guest, store| guest.call_missing_servers(store, rows, reported));
        Ok(reply.cut_short()?.0)
    }

    pub(crate) fn call_check_settings(&self, settings: &Settings) -> Reply<()> {
        let reply = self
            .call(settings.policy_settings.len(), |guest, store| guest.call_check_settings(store, settings));
        reply.and_then(|(verdict, _)| verdict.map_err(PolicyFault::BadSetting))
    }

    pub(crate) fn call_step(
        &self,
        state: &State,
        settings: &Settings,
        context: &Context,
        event: &Event,
    ) -> Reply<(Outcome, Cost)> {
        let event_bytes = match event {
            Event::Frame(json) | Event::Answer(Answer { json, .. }) => json.len(),
            _ => 0,
        };
        let bytes = state.len() + settings.policy_settings.len() + event_bytes;
        let reply = self.call(bytes, |guest, store| guest.call_step(store, state, settings, context, event));
        reply.and_then(|(outcome, cost)| {
            let outcome = outcome.map_err(PolicyFault::Said)?;
            within(outcome.actions.len(), limits::ACTIONS, "actions in one step")?;
            let state_bytes = state_size(&outcome.state)?;
            Ok((outcome, Cost { state_bytes, ..cost }))
        })
    }

    /// Makes a state of this policy's from any policy's state and its last snapshot.
    pub(crate) fn call_adopt(
        &self,
        state: &State,
        last: &PaneSnapshot,
        settings: &Settings,
        context: &Context,
    ) -> Reply<State> {
        let bytes = state.len() + settings.policy_settings.len();
        self.call(bytes, |guest, store| guest.call_adopt(store, state, last, settings, context)).and_then(
            |(state, _)| {
                let state = state.map_err(PolicyFault::Said)?;
                state_size(&state).and(Ok(state))
            },
        )
    }

    fn call<T>(
        &self,
        argument_bytes: usize,
        export: impl FnOnce(&Guest, &mut Store<Meter>) -> wasmtime::Result<T>,
    ) -> Reply<(T, Cost)> {
        let fuel = limits::FUEL + limits::FUEL_PER_BYTE * argument_bytes as u64;
        let mut store = Meter::store(self.linked.engine(), fuel);
        let instance = self.linked.instantiate(&mut store);
        let value = instance.and_then(|instance| export(instance.mcpmend_policy_decisions(), &mut store));
        let (fuel, meter) = (fuel - store.get_fuel().unwrap_or(0), store.into_data());
        let cost = Cost { fuel, memory_bytes: meter.memory, state_bytes: 0 };
        Reply {
            result: value.map(|value| (value, cost)).map_err(|error| meter.fault(&error)),
            log: meter.log,
        }
    }
}

fn state_size(state: &State) -> Result<usize, PolicyFault> {
    within(state.len(), limits::STATE_BYTES, "bytes of state")
}

fn within(count: usize, limit: usize, what: &str) -> Result<usize, PolicyFault> {
    if count <= limit {
        Ok(count)
    } else {
        Err(PolicyFault::TooMuch(format!("{count} {what}, where the limit is {limit}")))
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
