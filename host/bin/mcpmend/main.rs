//! The operator's command.

mod adapters;
mod address;
mod agents;
mod args;
mod check;
mod consent;
mod doctor;
mod folders;
mod history;
mod hook;
mod hooked;
mod logs;
mod metrics;
mod output;
mod peers;
mod policy;
mod program;
mod report;
mod restart;
mod run;
mod setup;
#[path = "../shared/mod.rs"]
mod shared;
mod shim;
mod state;
mod status;
mod sync;
mod when;
mod wrap;

use std::process::ExitCode;

use args::{Args, Command};
use clap::{CommandFactory, Parser};

fn main() -> ExitCode {
    let Args { command, json } = Args::parse();
    let output = output::Output { json };
    if let Command::Shim { .. } = command {
        folders::adopt();
    }
    shared::main(async {
        match command {
            Command::Run(args) => run::run(args, &output).await,
            Command::Check(args) => check::check(args, &output).await,
            Command::Status { short: true, .. } => status::short().await,
            Command::Status { watch, .. } => status::status(watch, &output).await,
            Command::Shim { name, command, address, .. } if command.is_empty() => {
                shim::bridge(name, &address).await
            }
            Command::Shim { name, codex_config, command, .. } => {
                shim::shim(name, codex_config, command).await
            }
            Command::Keep { command } => shim::keep(&command).await,
            Command::Setup(args) => setup::setup(args, &output).await,
            Command::Wrap(args) => wrap::change(args, wrap::Direction::Wrap, &output).await,
            Command::Unwrap(args) => wrap::change(args, wrap::Direction::Unwrap, &output).await,
            Command::Doctor(args) => doctor::doctor(args, &output).await,
            Command::History(args) => history::history(&args, &output).await,
            Command::Logs(args) => logs::logs(args, &output).await,
            Command::Restart(args) => restart::restart(args, &output).await,
            Command::Hook => hook::hook().await,
            Command::Metrics { output: file } => metrics::metrics(file.as_deref(), &output).await,
            Command::Sync(args) => sync::sync(args, &output).await,
            Command::Policy(command) => policy::policy(command, &output).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Args::command(), "mcpmend", &mut script);
                output::write_raw(&script).map(|()| ExitCode::SUCCESS)
            }
        }
    })
}
