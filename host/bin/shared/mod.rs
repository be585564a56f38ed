//! What both commands need: settings, one supervised agent, and a way to end.

mod agent;
mod claude;
mod config;
mod operator;

use std::io::Write;
use std::process::ExitCode;

pub use agent::Agent;
pub use claude::set_prefix;
pub use config::Config;
#[allow(unused_imports, reason = "only one of the commands replays")]
pub use config::Overlay;
use mcpmend::supervisor::unix;
use mcpmend::text::printable;
use mcpmend::{Exit, Stop};
pub use operator::Operator;

/// Runs a command on one thread. An error is one line on stderr, and exit code 2.
pub fn main(command: impl Future<Output = anyhow::Result<ExitCode>>) -> ExitCode {
    if let Some(level) =
        std::env::var("MCPMEND_LOG").ok().and_then(|level| level.parse::<tracing::Level>().ok())
    {
        tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr).init();
    }
    let run = |runtime: tokio::runtime::Runtime| {
        let outcome = runtime.block_on(command);
        // A read of a terminal can't be cancelled, so don't wait for one.
        runtime.shutdown_background();
        outcome
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(Into::into).and_then(run).unwrap_or_else(|error| {
        say(&format!("{error:#}"));
        ExitCode::from(2)
    })
}

/// One line for the operator, on stderr.
pub fn say(line: &str) {
    let _ = std::io::stderr().write_all(format!("mcpmend: {}\n", printable(line)).as_bytes());
}

/// Ends as the CLI did, or with 3 under `strict`.
pub fn end_as(exit: Exit) -> ExitCode {
    match exit {
        Exit::Cli(status) => unix::exit_like(status),
        Exit::Stopped(why) => {
            say(&format!("stopped the agent: {why}"));
            ExitCode::from(if matches!(why, Stop::Strict(_)) { 3 } else { 2 })
        }
    }
}

/// A "did you mean", if one of `known` is close to what was typed.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let likeness = |name: &str| strsim::jaro_winkler(&typed.to_lowercase(), &name.to_lowercase());
    let closest = known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    (likeness(closest) > 0.8).then(|| format!("did you mean `{closest}`?"))
}
