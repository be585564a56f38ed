//! The library with one pane, for an agent.

use anyhow::{Context, Result};
use mcpmend::internal::unix;
use mcpmend::{PaneHandle, PaneOptions, Supervisor};

use super::{Config, Operator};

pub struct Agent {
    pub pane: PaneHandle,
    operator: Operator,
}

impl Agent {
    pub fn open(config: &Config) -> Result<Self> {
        let operator = Operator::attend(config);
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
