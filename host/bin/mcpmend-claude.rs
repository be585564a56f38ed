//! Stands in for the `claude` command, and supervises it.

mod shared;

use std::io::{IsTerminal, stdin, stdout};
use std::process::ExitCode;

use anyhow::{Context, Result};
use mcpmend::internal::hooks;
use mcpmend::internal::unix::{self, OwnStdio};
use mcpmend::{Exit, Invocation};
use shared::registry::{AgentRecord, Registered};
use shared::{Agent, Config};

fn main() -> ExitCode {
    shared::main(async {
        let config = Config::load()?;
        let cli = config.claude(std::env::args_os().skip(1))?;
        if !cli.speaks_stream_json() {
            return step_aside(cli, &config);
        }
        let mut agent = Agent::open(&config)?;
        let advice = config.advise_on(&cli);
        let exit = relay(&mut agent, cli).await;
        agent.close().await;
        // A CLI that is too old for the SDK's flags fails at once. No other exit waits for the advice.
        let has_failed = matches!(exit, Ok(Exit::Cli(status)) if matches!(status.code(), Some(1..128)));
        if let Some(advice) = advice.filter(|_| has_failed) {
            let _ = advice.await;
        }
        Ok(shared::end_as(exit?))
    })
}

async fn relay(agent: &mut Agent, cli: Invocation) -> Result<Exit> {
    let mut stdio = OwnStdio::open().context("can't use stdin and stdout")?;
    Ok(agent.pane.run(cli, &mut stdio.input, &mut stdio.output).await?)
}

/// Without stream-json both ways there are no pipes to sit on, so each stdio server gets a shim.
fn step_aside(mut cli: Invocation, config: &Config) -> Result<ExitCode> {
    // `mcp list` is to say how the servers are, and a shim would answer for one that is down.
    let starts_no_agent = ["--version", "-v", "--help", "-h"].iter().any(|flag| cli.has_flag(flag))
        || cli.args.first().is_some_and(|command| command == "mcp" || command == "doctor");
    let prints = cli.has_flag("-p") || cli.has_flag("--print");
    if config.shim && !starts_no_agent {
        let is_conversation = hooks::is_conversation(&cli) && stdin().is_terminal() && stdout().is_terminal();
        // The CLI will have this process's id.
        if (is_conversation || prints)
            && let Some(records) = Registered::enter(std::process::id())
        {
            records.describe_once(|| AgentRecord::of_claude_code(&cli));
        }
        match shared::set_prefix(&mut cli) {
            Err(why) => shared::say(&format!("the MCP servers are unsupervised, as {why:#}")),
            // The agent runs just as well without them.
            Ok(()) if is_conversation && config.hooks => drop(shared::add_hooks(&mut cli)),
            Ok(()) => {}
        }
    }
    if config.options.settings.strict && prints {
        shared::say(
            "`-p` without stream-json both ways runs without `strict`; use `mcpmend run PROMPT` instead",
        );
    }
    Err(unix::exec(cli.command())).with_context(|| format!("can't start {}", cli.program.display()))
}
