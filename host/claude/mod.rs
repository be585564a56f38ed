//! All that is particular to Claude Code: its frames, statuses, flags and variables, and where it keeps its files.
//!
//! `tests/real/contract.rs` holds the real CLI to it. Only [`logs`], [`config::read`] and
//! [`resume::move_settings_to_file`] touch the disk.

mod args;
pub mod arguments;
pub mod config;
mod errors;
pub mod frames;
pub mod hooks;
mod invocation;
pub mod logs;
pub mod phrases;
pub mod proxy;
pub mod resume;
mod secrets;
pub mod servers;
mod setup;

pub use args::STREAM_JSON_ARGS;
pub use errors::Failure;
pub use invocation::Invocation;
pub use secrets::Secrets;
pub use servers::{ObservedServer, Status};
pub use setup::{Setup, connect_limit, state_frames_variable};

/// Wraps the CLI's Bash calls, hooks and stdio servers in another program.
pub const PREFIX_VARIABLE: &str = "CLAUDE_CODE_SHELL_PREFIX";

/// The CLI gives its stdio servers the conversation's id in this.
#[cfg(unix)]
pub const SESSION_VARIABLE: &str = "CLAUDE_CODE_SESSION_ID";
