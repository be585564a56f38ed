//! Loading, limiting, calling and swapping policy components.

mod cache;
mod component;
mod log;
mod meter;
mod runtime;
pub(crate) mod slot;
pub mod types;
mod version;

pub(crate) use component::Reply;
pub use component::{Policy, PolicyInfo};
pub use log::{LogLevel, LogLine};
pub use meter::{Cost, PolicyFault};
pub use runtime::{LoadError, Runtime};
pub(crate) use slot::{Choice, Fallback, PolicySlot};
pub use version::INTERFACE;

/// The default policy, as built from `policy-guest/`.
pub const BUILTIN: &[u8] = include_bytes!("builtin.wasm");

/// What a policy may use in one call.
pub mod limits {
    /// The size of a policy file.
    pub const FILE_BYTES: usize = 16 << 20;
    /// Fuel, roughly instructions, before the allowance for the size of the arguments.
    pub const FUEL: u64 = 100_000_000;
    /// The further fuel for each byte of the state, the settings and the event.
    pub const FUEL_PER_BYTE: u64 = 200;
    /// Linear memory.
    pub const MEMORY_BYTES: usize = 32 << 20;
    /// Native stack. Call a policy only from a thread with at least 1 MB.
    pub const STACK_BYTES: usize = 256 << 10;
    /// The size of one pane's state.
    pub const STATE_BYTES: usize = 1 << 20;
    /// The size of everything that a call returns.
    pub const RESULT_BYTES: usize = 4 << 20;
    /// The number of actions in one step.
    pub const ACTIONS: usize = 1024;
    /// The number of lines that one call logs.
    pub const LOG_LINES: usize = 1024;
    /// The size of all those lines.
    pub const LOG_BYTES: usize = 256 << 10;
}
