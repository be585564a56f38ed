//! Checking Claude Code's servers, with a CLI that is never given a prompt.

mod client;
mod redirect;

use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use mcpmend::internal::config::{hidden_servers, read_now, text_of, unapproved};
use mcpmend::internal::evidence::{LOG_DELAY, Watched, before_start};
use mcpmend::internal::prefix;
use mcpmend::internal::supervisor::shim::{WATCH_VARIABLE, observations_in};
use mcpmend::status::ServerStatus;
use mcpmend::{Exit, Invocation, Options, PaneOptions, PaneStatus, Supervisor};
use tokio::time::{Instant, sleep, timeout};

use self::client::Client;
use super::findings::{Findings, NotTried};
use super::{Interrupts, LINGER, PANE, may_run, private_folder};
use crate::output::spinner;
use crate::shared::installed;
use crate::{consent, report};

/// How long the CLI has to report its servers, and the ladder to end.
const FIRST_STATUS: Duration = Duration::from_secs(60);
const LADDER: Duration = Duration::from_secs(300);

/// With no terminal there is nobody to ask, and `check` goes on as `claude -p` does.
pub fn ask(cli: &Invocation) -> Result<()> {
    let lines = if consent::has_terminal() { unapproved(cli) } else { Vec::new() };
    ensure!(
        lines.is_empty() || may_run("nobody has approved them in Claude Code", &lines)?,
        "nothing was started; approve them in `claude`, or give `--yes`"
    );
    Ok(())
}

/// None if it is interrupted.
pub async fn check(
    cli: Invocation,
    mut options: Options,
    interrupts: &mut Interrupts,
) -> Result<Option<Findings>> {
    if let Some(findings) = before_rewrite(&cli) {
        return Ok(Some(findings));
    }
    let folder = private_folder()?;
    let mut cli = cli.envs([(WATCH_VARIABLE, folder.path())]);
    let unwatched =
        installed(prefix::PROGRAM).and_then(|program| Ok(prefix::offer(&mut cli, &program)?)).err();
    (options.journal_dir, options.history_dir) = (None, None);
    let supervisor = Supervisor::new(options);
    let mut pane = supervisor.open(PaneOptions::new(PANE))?;

    let (mut client, input, cli_output) = Client::new();
    let mut running = pin!(pane.run(cli, input, cli_output));
    let examined = tokio::select! {
        biased;
        () = interrupts.next() => None,
        examined = examine(&supervisor, &mut client, folder.path()) => Some(examined?),
        exit = &mut running => match exit? {
            Exit::Cli(status) => bail!("the CLI ended ({status}) before the check did; see its message above, and the arguments after `--`"),
            Exit::Stopped(why) => bail!(why),
        },
    };
    // The CLI ends its servers when its stdin closes. If it dawdles, dropping the run kills it.
    drop(client);
    let _ = timeout(Duration::from_secs(5), running).await;
    Ok(examined.map(|findings| Findings { unwatched: unwatched.map(|why| format!("{why:#}")), ..findings }))
}

/// The CLI writes its user config anew when it starts, without the servers that a second key hides there. So it is not started then.
fn before_rewrite(cli: &Invocation) -> Option<Findings> {
    let configs = read_now(cli);
    let own =
        configs.files.iter().filter(|file| file.ends_with(".claude.json") || file.ends_with(".config.json"));
    let problems: Vec<_> = own.flat_map(|file| hidden_servers(file, &text_of(file), "mcpServers")).collect();
    let names = before_start(&configs)
        .0
        .into_iter()
        .map(|(name, _)| name)
        .chain(problems.iter().filter_map(|it| it.server.as_deref()));
    let reason = "Claude Code's next start would erase the hidden servers, so mend that first";
    let not_tried = names.map(|name| NotTried { server: name.into(), reason: reason.into() }).collect();
    (!problems.is_empty()).then(|| Findings { problems, not_tried, ..Findings::for_claude_code() })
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
        sleep(if observations_in(folder).is_empty() { LOG_DELAY } else { LINGER }).await;
        settled(supervisor, &spinner, began).await?;
    }
    let tools = client.tools().await?;
    let observations = observations_in(folder);
    let watched = Watched {
        observations: observations.clone(),
        tools,
        is_from_the_start: true,
        redirect_of: Some(redirect::of),
    };
    Ok(Findings::of_claude_code(supervisor.diagnose_with(PANE, watched).await?, &observations))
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
