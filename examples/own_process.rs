//! A host that keeps its own process handling: a start from synchronous code, and a reader, a writer and a waiter task.
//!
//! ```sh
//! cargo run --example own_process -- CLAUDE [CLAUDE_ARGS...]
//! ```
//!
//! Its client is its own stdin and stdout. Each `copy` waits while its reader is behind, which is all the back-pressure
//! that it needs.

use std::process::{ExitStatus, Stdio};

use anyhow::{Context, Result};
use mcpmend::{Invocation, Options, PaneOptions, STREAM_JSON_ARGS, Session, Supervisor};
use tokio::io::{copy, stdin, stdout};
use tokio::process::{Child, Command};

#[tokio::main]
async fn main() -> Result<()> {
    let mut args = std::env::args_os().skip(1);
    let claude = args.next().context("usage: own_process CLAUDE [CLAUDE_ARGS...]")?;
    let cli = Invocation::new(claude, std::env::current_dir()?);
    let cli = cli.args(STREAM_JSON_ARGS).args(args).envs(std::env::vars_os());

    let mut options = Options::standalone();
    // A server of this name is worth a restart of the CLI.
    options.settings.required = vec!["db".into()];
    let mut pane = Supervisor::new(options).take_over(PaneOptions::new("agent"));

    let (mut session, mut from_client, mut to_client) = pane.connect();
    tokio::spawn(async move { copy(&mut stdin(), &mut from_client).await });
    let output = tokio::spawn(async move { copy(&mut to_client, &mut stdout()).await });
    let child = start(&mut session, cli)?;
    let ended = tokio::spawn(wait(session, child)).await?;
    let _ = output.await?;

    // Returning would wait for the read of stdin.
    let status = ended.inspect_err(|error| eprintln!("own_process: {error:#}"));
    std::process::exit(status.ok().and_then(|status| status.code()).unwrap_or(1))
}

fn start(session: &mut Session, cli: Invocation) -> Result<Child> {
    let (cli, mut from_cli, mut to_cli) = session.begin(cli)?;
    let mut command = Command::from(cli.command());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("can't start {}", cli.program.display()))?;
    session.set_pid(child.id());
    let (mut stdin, mut stdout) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
    tokio::spawn(async move { copy(&mut stdout, &mut from_cli).await });
    tokio::spawn(async move { copy(&mut to_cli, &mut stdin).await });
    Ok(child)
}

async fn wait(mut session: Session, mut child: Child) -> Result<ExitStatus> {
    loop {
        tokio::select! {
            // The kill timer is the session's: SIGKILL comes five seconds into a restart or a stop.
            signal = session.next_signal() => mcpmend::send_signal(&mut child, signal),
            status = child.wait() => match session.exited().await? {
                Some(cli) => child = start(&mut session, cli)?,
                None => return Ok(status?),
            },
        }
    }
}
