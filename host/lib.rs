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
//! let supervisor = Supervisor::new(Options::default());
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
//! - [`PaneHandle`] also lets you keep your own process handling.
//! - [`observed`] and [`launch`] say which servers an agent has, and which it should have.
//! - [`harness`] and [`journal`] are for the authors of policies.

pub mod config;
mod diagnose;
pub mod harness;
pub mod journal;
pub mod launch;
pub mod observed;
mod pane;
pub mod policy;
mod protocol;
mod resume;
mod settings;
pub mod status;
pub mod supervisor;
pub mod text;

pub use pane::{Effect, STRICT_HOLD_SECONDS, SafeProfile, Stop};
pub use protocol::{MAX_NAME_BYTES, MAX_SERVERS, STREAM_JSON_ARGS, user_message};
#[doc(hidden)]
pub use protocol::{Secrets, classify};
pub use resume::Invocation;
pub use settings::Settings;
pub use status::{HealOutcome, Notice, PaneStatus, Phase, Problem};
pub use supervisor::{Error, Event, Exit, Options, PaneHandle, PaneOptions, Supervisor};
