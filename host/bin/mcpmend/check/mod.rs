//! `mcpmend check`: a CLI that is never given a prompt.

mod client;
mod consent;
mod findings;

use std::path::Path;
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use mcpmend::internal::evidence::{LOG_DELAY, Watched};
use mcpmend::internal::prefix;
use mcpmend::internal::supervisor::shim::{WATCH_VARIABLE, observations_in};
use mcpmend::status::ServerStatus;
use mcpmend::{Exit, PaneOptions, PaneStatus, STREAM_JSON_ARGS, Supervisor};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep, timeout};

use self::client::Client;
use self::findings::Findings;
use crate::args::Check;
use crate::output::{Output, spinner};
use crate::report;
use crate::shared::{Config, Program, installed};

const PANE: &str = "check";

/// How long the CLI has to report its servers, and the ladder to end.
const FIRST_STATUS: Duration = Duration::from_secs(60);
const LADDER: Duration = Duration::from_secs(300);

pub async fn check(args: Check, output: &Output) -> Result<ExitCode> {
    let mut config = Config::load()?;
    let folder = tempfile::Builder::new().prefix("mcpmend-check-").permissions(private()).tempdir();
    let folder = folder.context("can't make a temporary folder; set TMPDIR to one that can be written")?;
    let mut cli =
        config.claude(STREAM_JSON_ARGS)?.args(args.claude_args).envs([(WATCH_VARIABLE, folder.path())]);
    if !args.yes {
        consent::ask(&cli)?;
    }
    let unwatched =
        installed(prefix::PROGRAM).and_then(|program| Ok(prefix::offer(&mut cli, &program)?)).err();

    let paging = config.notify.take().map(|program| (Program::new(program), cli.cwd.clone()));
    let paging = tokio::spawn(async move {
        let (program, cwd) = paging?;
        program.test(PANE, &cwd).await
    });

    (config.options.journal_dir, config.options.history_dir) = (None, None);
    config.require(args.require);
    let settings = &mut config.options.settings;
    settings.auto &= !args.no_repairs;
    let supervisor = Supervisor::new(config.options);
    let mut pane = supervisor.open(PaneOptions::new(PANE))?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);

    let (mut client, input, cli_output) = Client::new();
    let mut running = pin!(pane.run(cli, input, cli_output));
    let examined = tokio::select! {
        biased;
        _ = interrupt.recv() => Err(ExitCode::from(130)),
        _ = terminate.recv() => Err(ExitCode::from(143)),
        examined = examine(&supervisor, &mut client, folder.path()) => Ok(examined?),
        exit = &mut running => match exit? {
            Exit::Cli(status) => bail!("the CLI ended ({status}) before the check did; see its message above, and the arguments after `--`"),
            Exit::Stopped(why) => bail!(why),
        },
    };
    // The CLI ends its servers when its stdin closes. If it dawdles, dropping the run kills it.
    drop(client);
    let _ = timeout(Duration::from_secs(5), running).await;

    match examined {
        Ok(findings) => findings.requiring(&args.require_tool).and(paging.await?).report(unwatched, output),
        Err(code) => Ok(code),
    }
}

/// What servers print may hold secrets.
fn private() -> std::fs::Permissions {
    std::os::unix::fs::PermissionsExt::from_mode(0o700)
}

async fn examine(supervisor: &Supervisor, client: &mut Client, folder: &Path) -> Result<Findings> {
    let (spinner, began) = (spinner(), Instant::now());
    if let Err(error) = supervisor.ready().await {
        supervisor.policy().context(error)?;
    }
    let servers = settled(supervisor, &spinner, began).await?.servers;
    // The CLI remembers a refusal for a quarter of an hour, and so would hide that its cause was mended.
    for server in servers.iter().filter(|server| server.status == "needs-auth" && !server.ignored) {
        client.reconnect(&server.name).await?;
    }
    if !servers.is_empty() {
        sleep(LOG_DELAY).await;
        settled(supervisor, &spinner, began).await?;
    }
    let tools = client.tools().await?;
    let observations = observations_in(folder);
    let watched = Watched { observations: observations.clone(), tools };
    Ok(Findings::new(supervisor.diagnose_with(PANE, watched).await?, &observations))
}

async fn settled(supervisor: &Supervisor, spinner: &ProgressBar, began: Instant) -> Result<PaneStatus> {
    loop {
        let status = supervisor.snapshot(PANE)?;
        spinner.set_message(report::progress(&status));
        if status.reported
            && (status.servers.iter().all(ServerStatus::is_settled) || began.elapsed() > LADDER)
        {
            return Ok(status);
        } else if status.servers.is_empty() && began.elapsed() > FIRST_STATUS {
            bail!(
                "the CLI has not reported its servers in a minute; check that the `claude` setting is Claude Code 2.1.147 or later"
            );
        }
        sleep(Duration::from_millis(25)).await;
    }
}
