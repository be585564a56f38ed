//! Keeps the MCP servers of Claude Code agents working.
//!
//! A [`Supervisor`] sits on the stream-json pipes of any number of agents. It notices a server that
//! is down, repairs it in bounded steps, and tells the operator and the agent when it can't. What
//! to do is decided by a WebAssembly [policy], which can be swapped while agents run.
//!
//! ```no_run
//! use mcpmend::{Invocation, Options, PaneOptions, STREAM_JSON_ARGS, Supervisor};
//!
//! # async fn serve(client: tokio::net::UnixStream) -> Result<(), Box<dyn std::error::Error>> {
//! let supervisor = Supervisor::new(Options::standalone());
//! let mut events = supervisor.events();
//! tokio::spawn(async move {
//!     while let Ok(event) = events.recv().await {
//!         println!("{event:?}");
//!     }
//! });
//!
//! let cli = Invocation::new("claude", "/work/project").args(STREAM_JSON_ARGS).envs(std::env::vars_os());
//! let (from_client, to_client) = client.into_split();
//! let mut pane = supervisor.open(PaneOptions::new("agent-1"))?;
//! let exit = pane.run(cli, from_client, to_client).await?;
//! # Ok(())
//! # }
//! ```
//!
//! - This page has all that a server needs. [`PaneHandle`] also lets you keep your own process handling.
//! - [`status`] is what a pane shows of itself. [`observed`] and [`launch`] say which servers an agent has, and
//!   which it should have. [`history`] remembers outages, and has the metrics.
//! - [`policy`], [`harness`] and [`journal`] are for the authors of policies.

mod claude;
mod decider;
mod diagnose;
pub mod harness;
pub mod history;
pub mod journal;
mod json;
pub mod launch;
mod launcher;
mod limits;
mod lines;
mod mcp;
pub mod observed;
mod os;
mod pane;
pub mod policy;
mod secrets;
mod settings;
pub mod status;

pub use claude::frames::user_message;
pub use claude::{Invocation, STREAM_JSON_ARGS};
pub use os::signals::send_signal;
pub use pane::{Effect, Stop};
pub use settings::Settings;
#[doc(no_inline)]
pub use status::{HealOutcome, Notice, PaneStatus, Phase, Problem};
#[cfg(unix)]
#[doc(inline)]
pub use supervisor::control::default_folder as default_socket_folder;
#[doc(inline)]
pub use supervisor::{
    Error, Event, Exit, Inlet, Options, Outlet, PaneHandle, PaneOptions, PolicyChange, Session, Spawn,
    Supervisor, SwapError, Swapped,
};

// What follows is for the commands and the fuzzers. It is not in the reference, but stays callable.

#[doc(hidden)]
pub mod shim;
#[doc(hidden)]
pub mod supervisor;
#[doc(hidden)]
pub mod text;

#[doc(hidden)]
pub mod config {
    pub use crate::claude::config::{
        Fingerprint, Flaw, FlawKind, Lookup, McpJson, has_command_rules, unapproved,
    };
    pub use crate::limits::MAX_FILE_BYTES;
}

#[doc(hidden)]
pub mod evidence {
    pub use crate::claude::frames::inquiry::{answer_in, reconnect_request, tools_request};
    pub use crate::claude::logs::LOG_DELAY;
    pub use crate::diagnose::{Diagnosis, KeptOut, Watched};
    pub use crate::mcp::sighting::Sighting;
}

#[doc(hidden)]
pub mod prefix {
    pub use crate::claude::PREFIX_VARIABLE;
    pub use crate::claude::config::prefix::{Hindrance, PROGRAM, is_own, offer, server_started_by, withdraw};
    pub use crate::launcher::{CodexLink, servers_command};
    pub use crate::mcp::opens_session;
}

#[doc(hidden)]
pub use {
    claude::{Secrets, frames::classify},
    limits::{MAX_NAME_BYTES, MAX_SERVERS, STRICT_HOLD_SECONDS},
    supervisor::SafeProfile,
};
