//! `mcpmend check`: a CLI that is never given a prompt.

use std::ffi::OsString;
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use mcpmend::status::ServerStatus;
use mcpmend::{Exit, PaneOptions, PaneStatus, STREAM_JSON_ARGS, Supervisor};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::output::{Output, spinner};
use crate::report;
use crate::shared::Config;

const PANE: &str = "check";

/// How long the CLI has to report its servers, and the ladder to end.
const FIRST_STATUS: Duration = Duration::from_secs(60);
const LADDER: Duration = Duration::from_secs(300);

pub async fn check(claude_args: Vec<OsString>, output: &Output) -> Result<ExitCode> {
    let mut config = Config::load()?;
    let cli = config.claude(STREAM_JSON_ARGS)?.args(claude_args);
    config.options.journal_dir = None;
    let supervisor = Supervisor::new(config.options);
    let mut pane = supervisor.open(PaneOptions::new(PANE))?;

    let (keep_open, input) = tokio::io::duplex(1);
    let mut running = pin!(pane.run(cli, input, tokio::io::sink()));
    let examine = async {
        let status = wait_for_ladder(&supervisor).await?;
        anyhow::Ok((status, supervisor.diagnose(PANE).await?))
    };
    let (status, problems) = tokio::select! {
        examined = examine => examined?,
        exit = &mut running => match exit? {
            Exit::Cli(status) => bail!("the CLI ended ({status}) before the check did; see its message above, and the arguments after `--`"),
            Exit::Stopped(why) => bail!(why),
        },
    };
    // The CLI ends its servers when its stdin closes. If it dawdles, dropping the run kills it.
    drop(keep_open);
    let _ = timeout(Duration::from_secs(5), running).await;

    let json =
        json!({ "servers": status.servers, "safe_profile": status.safe_profile, "problems": problems });
    output.report(problems.is_empty(), &json, || report::servers(&status) + &report::problems(&problems))
}

async fn wait_for_ladder(supervisor: &Supervisor) -> Result<PaneStatus> {
    let (spinner, began) = (spinner(), Instant::now());
    if let Err(error) = supervisor.ready().await {
        supervisor.policy().context(error)?;
    }
    loop {
        let status = supervisor.snapshot(PANE)?;
        if status.reported
            && (status.servers.iter().all(ServerStatus::is_settled) || began.elapsed() > LADDER)
        {
            return Ok(status);
        } else if status.servers.is_empty() && began.elapsed() > FIRST_STATUS {
            bail!(
                "the CLI has not reported its servers in a minute; check that the `claude` setting is Claude Code 2.1.147 or later"
            );
        }
        spinner.set_message(report::progress(&status));
        sleep(Duration::from_millis(25)).await;
    }
}
