//! `mcpmend metrics`: text for Prometheus.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use mcpmend::internal::files::publish_atomically;

use crate::output::{Output, write_raw};
use crate::{history, peers};

/// It exits 0 whatever is down, so that a failure means that the figures are missing.
pub async fn metrics(file: Option<&Path>, output: &Output) -> Result<ExitCode> {
    ensure!(
        !output.json,
        "the metrics are Prometheus text; `history --json` and `status --json` have the same facts"
    );
    let peers::Census { panes, unreachable, .. } = peers::census().await?;
    let panes: Vec<_> = panes.into_iter().map(|(_, pane)| pane).collect();
    let totals = history::open()?.totals().context("can't read the history")?;
    let text = totals.metrics_with(&panes, Some(unreachable.len()));
    match file {
        Some(file) => {
            publish_atomically(file, text.as_bytes())
                .with_context(|| format!("can't write {}", file.display()))?;
        }
        None => write_raw(text.as_bytes())?,
    }
    Ok(ExitCode::SUCCESS)
}
