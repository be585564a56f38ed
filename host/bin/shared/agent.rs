//! The library with one pane, for an agent.

use std::path::PathBuf;

use anyhow::{Context, Result};
use mcpmend::internal::{prefix, unix};
use mcpmend::{PaneHandle, PaneOptions, Supervisor};

use super::{Config, Launcher, Operator, installed};

pub struct Agent {
    pub pane: PaneHandle,
    operator: Operator,
}

impl Agent {
    pub fn open(config: &Config) -> Result<Self> {
        let mut config = config.clone();
        config.options.shim_prefix = config.shim.then(prefix_program).flatten();
        let operator = Operator::attend(&config, std::process::id());
        let pane = operator.supervisor.open(PaneOptions::new(Operator::pane_id()))?;
        unix::forward_signals(&operator.supervisor, pane.id()).context("can't listen for signals")?;
        Ok(Self { pane, operator })
    }

    #[allow(dead_code, reason = "the wrapper gives no verdict")]
    pub fn supervisor(&self) -> &Supervisor {
        &self.operator.supervisor
    }

    pub async fn close(self) {
        self.operator.close().await;
    }
}

/// The launcher outlasts an upgrade. Where it can't be had, as with a read-only home, the installed program will do.
fn prefix_program() -> Option<PathBuf> {
    let launcher =
        Launcher::of_this_installation().and_then(|launcher| launcher.install().map(|()| launcher.prefix()));
    let programs = launcher.into_iter().chain(installed(prefix::PROGRAM));
    programs.into_iter().find(|program| prefix::plain_path(program).is_some())
}
