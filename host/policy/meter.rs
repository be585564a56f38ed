//! What one call of a policy may use, and how it can go wrong.

use serde::Serialize;
use wasmtime::{Engine, ResourceLimiter, Store, Trap, ensure};

use super::runtime::root_cause;
use super::types::log;
use super::{LogLevel, LogLine, limits};
use crate::limits::LONGEST_ERROR;
use crate::text::shorten;

/// How a call went wrong.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PolicyFault {
    /// It used up its fuel.
    #[error("it ran out of fuel, as an endless loop does; one call has {} million", limits::FUEL / 1_000_000)]
    OutOfFuel,
    /// It asked for more than [`limits::MEMORY_BYTES`].
    #[error("it asked for more than {} MB of memory", limits::MEMORY_BYTES >> 20)]
    OutOfMemory,
    /// It recursed too deeply.
    #[error("it overflowed its stack of {} KB", limits::STACK_BYTES >> 10)]
    StackOverflow,
    /// It returned more than the host takes.
    #[error("it returned too much: {0}")]
    TooMuch(String),
    /// It wrote more than [`limits::LOG_LINES`] or [`limits::LOG_BYTES`].
    #[error("it logged over {} lines or {} KB in one call", limits::LOG_LINES, limits::LOG_BYTES >> 10)]
    FloodsLog,
    /// It panicked, or trapped otherwise.
    #[error("it crashed ({0})")]
    Trapped(String),
    /// It returned an error of its own.
    #[error("it says: {0}")]
    Said(String),
    /// It does not accept the settings.
    #[error("bad setting: {0}")]
    BadSetting(String),
    /// It answers each refusal with another request that is refused.
    #[error("it keeps asking for what is refused ({0})")]
    Insists(String),
}

impl PolicyFault {
    /// The same fault, with `change` applied to any text that came from the policy.
    pub(crate) fn reworded(mut self, change: impl FnOnce(&str) -> String) -> Self {
        if let Self::Trapped(words) | Self::Said(words) | Self::BadSetting(words) = &mut self {
            *words = change(words);
        }
        self
    }

    pub(crate) fn cut_short(self) -> Self {
        self.reworded(|words| shorten(words, LONGEST_ERROR))
    }
}

/// What a step used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Cost {
    /// Fuel, roughly instructions.
    pub fuel: u64,
    /// Linear memory, at its largest.
    pub memory_bytes: usize,
    /// The size of the state that the step returned.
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

/// Limits an instance's memory and its log, and remembers what it asked for.
#[derive(Default)]
pub(super) struct Meter {
    pub memory: usize,
    pub log: Vec<LogLine>,
    log_bytes: usize,
}

impl Meter {
    pub fn store(engine: &Engine, fuel: u64) -> Store<Self> {
        let mut store = Store::new(engine, Self::default());
        store.limiter(|meter| meter);
        store.set_hostcall_fuel(limits::RESULT_BYTES);
        store.set_fuel(fuel).expect("the runtime turns fuel on");
        store
    }

    pub fn fault(&self, error: &wasmtime::Error) -> PolicyFault {
        let why = root_cause(error);
        match error.downcast_ref() {
            _ if self.memory > limits::MEMORY_BYTES => PolicyFault::OutOfMemory,
            Some(Trap::OutOfFuel) => PolicyFault::OutOfFuel,
            Some(Trap::StackOverflow) => PolicyFault::StackOverflow,
            Some(Trap::UnreachableCodeReached) => PolicyFault::Trapped(match self.log.last() {
                Some(LogLine { level: LogLevel::Error, text }) => format!("a panic: {text}"),
                _ => "a panic".into(),
            }),
            None if error.is::<PolicyFault>() => PolicyFault::FloodsLog,
            // Wasmtime has no public type for running out of host-call fuel.
            None if why.contains("fuel") => {
                PolicyFault::TooMuch(format!("over the limit of {} MB", limits::RESULT_BYTES >> 20))
            }
            _ => PolicyFault::Trapped(why),
        }
    }
}

impl log::Host for Meter {
    /// Logging past the limits ends the call. Dropping the extra lines would not do, as fuel does not count the host's time.
    fn write(&mut self, level: log::Level, text: String) -> wasmtime::Result<()> {
        self.log_bytes += text.len();
        ensure!(
            self.log.len() < limits::LOG_LINES && self.log_bytes <= limits::LOG_BYTES,
            PolicyFault::FloodsLog
        );
        self.log.push(LogLine { level: level.into(), text });
        Ok(())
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
