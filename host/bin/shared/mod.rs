//! What both commands need: settings, one supervised agent, and a way to end.

mod agent;
mod claude;
mod config;
pub mod glob;
mod launcher;
mod listener;
mod log;
mod operator;
mod pager;
pub mod registry;
mod sdk;

use std::process::ExitCode;

pub use agent::Agent;
pub use config::Config;
pub use log::{say, say_fatal};
use mcpmend::internal::unix;
use mcpmend::{Exit, Stop};
pub use operator::Operator;
#[allow(unused_imports, reason = "only one of the commands needs them")]
pub use {
    claude::add_hooks, claude::set_prefix, config::Overlay, config::data_folder, config::state_folder,
    launcher::Launcher, launcher::installed, pager::Program,
};

/// Runs a command on one thread. An error is one line on stderr, and exit code 2.
pub fn main(command: impl Future<Output = anyhow::Result<ExitCode>>) -> ExitCode {
    unix::use_one_heap();
    log::begin();
    let run = |runtime: tokio::runtime::Runtime| {
        let outcome = runtime.block_on(async {
            unix::survive_file_limit();
            command.await
        });
        // A read of a terminal can't be cancelled, so don't wait for one.
        runtime.shutdown_background();
        outcome
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(Into::into).and_then(run).unwrap_or_else(|error| {
        say_fatal(&format!("{error:#}"));
        ExitCode::from(2)
    })
}

/// Ends as the CLI did, or with 3 under `strict`.
pub fn end_as(exit: Exit) -> ExitCode {
    match exit {
        Exit::Cli(status) => unix::exit_like(status),
        Exit::Stopped(why) => {
            say_fatal(&format!("stopped the agent: {why}"));
            ExitCode::from(if matches!(why, Stop::Strict(_)) { 3 } else { 2 })
        }
    }
}

/// A "did you mean", if one of `known` is close to what was typed.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    closest(typed, known).map(|name| format!("did you mean `{name}`?"))
}

/// The known name that is most like the typed one, if that could be a slip for it.
pub fn closest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |name: &str| strsim::jaro_winkler(&typed.to_lowercase(), &name.to_lowercase());
    let closest = known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    (likeness(closest) > 0.8).then_some(closest)
}
