//! `mcpmend check`: starting each agent's servers with no model, and saying what is wrong.

mod claude;
mod findings;
mod other;

use std::io::{Write, stderr};
use std::os::unix::fs::PermissionsExt;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mcpmend::STREAM_JSON_ARGS;
use mcpmend::internal::text::printable;
use mcpmend::internal::unix::{Signals, ends_process};
use tempfile::TempDir;

use self::other::Configured;
use crate::adapters::{ALL, Adapter, Place};
use crate::args::Check;
use crate::consent;
use crate::output::Output;
use crate::shared::{Config, Program, say};

const PANE: &str = "check";

/// How long a server is watched after it has come up, as some exit soon after their handshake.
const LINGER: Duration = Duration::from_secs(3);

pub async fn check(args: Check, output: &Output) -> Result<ExitCode> {
    let (mut config, place) = (Config::load()?, Place::here()?);
    config.require(args.require.clone());
    config.options.settings.auto &= !args.no_repairs;

    let is_claude =
        |name: &&str| ["claude", "claudecode"].contains(&&*name.to_lowercase().replace([' ', '-', '_'], ""));
    let named = args.agent.as_deref().filter(|name| !is_claude(name)).map(Adapter::parse).transpose()?;
    ensure!(
        named.is_none() || args.claude_args.is_empty(),
        "the arguments after `--` are for Claude Code; leave them out"
    );
    let is_for_one = args.agent.is_some()
        || !(args.claude_args.is_empty() && args.require.is_empty() && args.require_tool.is_empty());
    let read = |agent| Configured::read(agent, &place, args.yes);
    let others: Vec<_> = match is_for_one {
        true => named.into_iter().map(read).collect(),
        false => ALL.into_iter().map(read).filter(|it| !it.is_empty()).collect(),
    };
    let cli = match named.is_none().then(|| config.claude(STREAM_JSON_ARGS)).transpose() {
        Err(error) if !others.is_empty() && !config.names_claude() => {
            if place.cwd.join(".mcp.json").exists() {
                say(&format!("the servers of `.mcp.json` are not checked, as {error:#}"));
            }
            None
        }
        cli => cli?.map(|cli| cli.args(args.claude_args)),
    };
    cli.iter().filter(|_| !args.yes).try_for_each(claude::ask)?;
    let others = others.into_iter().map(|it| it.after_asking(&place)).collect::<Result<Vec<_>>>()?;

    let paging = config.notify.take().map(|program| (Program::new(program), place.cwd.clone()));
    let paging = tokio::spawn(async move {
        let (program, cwd) = paging?;
        program.test(PANE, &cwd).await
    });
    // The agents take turns, as two may have the same server, with one lock or port.
    let (mut interrupts, mut all) = (Interrupts::listen()?, Vec::new());
    if let Some(cli) = cli {
        let Some(mut findings) = claude::check(cli, config.options.clone(), &mut interrupts).await? else {
            return Ok(interrupts.code);
        };
        findings.problems.retain(|problem| !others.iter().any(|other| other.explains(problem)));
        all.extend((others.is_empty() || !findings.is_empty()).then_some(findings));
    }
    for configured in others {
        let checked = configured.check(&place, &config.options.settings, is_for_one, &mut interrupts).await?;
        let Some(mut findings) = checked else { return Ok(interrupts.code) };
        findings.require_servers(&args.require);
        all.push(findings);
    }
    all[0].require_tools(&args.require_tool);
    findings::report(&all, paging.await?, output)
}

struct Interrupts {
    signals: Signals,
    /// For the last one that has come.
    code: ExitCode,
}

impl Interrupts {
    fn listen() -> Result<Self> {
        Ok(Self { signals: Signals::listen(&[])?, code: ExitCode::FAILURE })
    }

    async fn next(&mut self) {
        loop {
            let signal = self.signals.next().await;
            if ends_process(signal) {
                return self.code = ExitCode::from(128 + signal as u8);
            }
        }
    }
}

/// Shows what the project's own files would run, and `why` that needs a yes.
fn may_run(why: &str, lines: &[String]) -> Result<bool> {
    let list: String = lines.iter().map(|line| format!("  {}\n", printable(line))).collect();
    write!(stderr(), "This project's files name these, and {why}:\n\n{list}\n")?;
    consent::ask("Run them?")
}

/// For what the servers print, which may hold secrets.
fn private_folder() -> Result<TempDir> {
    let folder = tempfile::Builder::new()
        .prefix("mcpmend-check-")
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir();
    folder.context("can't make a temporary folder; set TMPDIR to one that can be written")
}
