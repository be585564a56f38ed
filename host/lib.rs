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

mod attach;
mod claude;
mod diagnose;
pub mod harness;
pub mod history;
#[cfg(all(unix, feature = "cli"))]
mod http;
#[doc(hidden)]
pub mod internal;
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
mod runner;
mod secrets;
mod settings;
mod shim;
pub mod status;
mod supervisor;
mod text;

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
    Error, Event, Exit, Inlet, Options, Outlet, PaneHandle, PaneOptions, PolicyChange, SafeProfile, Session,
    Spawn, Supervisor, SwapError, Swapped, default_policy_file,
};
