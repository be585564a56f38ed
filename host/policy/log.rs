//! What a policy logs in one call.

use std::fmt;

use serde::{Deserialize, Serialize};
use wasmtime::component::{ComponentType, Lift};

/// One line of a policy's log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogLine {
    /// How much it matters.
    pub level: LogLevel,
    /// The policy's own words.
    pub text: String,
}

/// How much a line matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ComponentType, Lift)]
#[component(enum)]
#[serde(rename_all = "snake_case")]
#[repr(u8)]
#[non_exhaustive]
pub enum LogLevel {
    /// Detail for the policy's author.
    #[component(name = "debug")]
    Debug,
    /// Something that happened.
    #[component(name = "info")]
    Info,
    /// Something that the operator may want to change.
    #[component(name = "warn")]
    Warn,
    /// A fault.
    #[component(name = "error")]
    Error,
}

impl fmt::Display for LogLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.level.serialize(&mut *f)?;
        write!(f, ": {}", self.text)
    }
}
