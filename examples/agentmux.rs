//! A server in the shape of AgentMux's: each agent has the server `agentmux`, and runs under the server's own shell prefix.
//!
//! ```sh
//! cargo run --example agentmux -- CLAUDE PREFIX ROOT AGENT... [-- CLAUDE_ARGS...]
//! ```
//!
//! Each agent works in `ROOT/AGENT`, which has its `.mcp.json`, and its client speaks stream-json on the socket `ROOT/AGENT.sock`.
//! Events, and the end of each session, go to stdout as JSON lines. A line on stdin stands for what the real server learns elsewhere:
//! `dead AGENT` for a heartbeat that has stopped, and `stop AGENT` for the user's Stop button.

use std::time::Duration;

use anyhow::{Result, bail};
use mcpmend::{Invocation, Options, PaneHandle, PaneOptions, STREAM_JSON_ARGS, Supervisor};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::UnixListener;
use tokio::sync::broadcast::error::RecvError;

/// How long a turn may go on after a Stop.
const GRACE: Duration = Duration::from_secs(60);

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let mut parts = args.splitn(2, |arg| arg == "--");
    let Some([claude, prefix, root, agents @ ..]) = parts.next() else {
        bail!("usage: agentmux CLAUDE PREFIX ROOT AGENT... [-- CLAUDE_ARGS...]");
    };
    let (root, claude_args) = (std::path::absolute(root)?, parts.next().unwrap_or_default());

    let mut options = Options::agentmux();
    options.settings.own_prefix = Some(prefix.clone());
    let supervisor = Supervisor::new(options);
    let mut events = supervisor.events();
    tokio::spawn(async move {
        while let event @ (Ok(_) | Err(RecvError::Lagged(_))) = events.recv().await {
            event.iter().for_each(|event| println!("{}", json!(event)));
        }
    });
    supervisor.ready().await?;

    for agent in agents {
        let cli = Invocation::new(claude, root.join(agent)).args(STREAM_JSON_ARGS).args(claude_args);
        let cli = cli.envs(std::env::vars_os()).envs([("CLAUDE_CODE_SHELL_PREFIX", prefix)]);
        let socket = cli.cwd.with_added_extension("sock");
        let _ = std::fs::remove_file(&socket);
        tokio::spawn(host(supervisor.open(PaneOptions::new(agent))?, cli, UnixListener::bind(socket)?));
    }

    let mut stdin = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = stdin.next_line().await? {
        let done = match line.split_once(' ') {
            Some(("dead", agent)) => supervisor.report_dead(agent, "agentmux", "its heartbeat has stopped"),
            Some(("stop", agent)) => supervisor.stop_gracefully(agent, GRACE),
            _ => continue,
        };
        done.unwrap_or_else(|error| eprintln!("agentmux: {error}"));
    }
    Ok(())
}

/// One client at a time, each with a CLI of its own. The pane outlives them.
async fn host(mut pane: PaneHandle, cli: Invocation, listener: UnixListener) {
    while let Ok((client, _)) = listener.accept().await {
        let (input, output) = client.into_split();
        let exit = pane.run(cli.clone(), input, output).await;
        println!("{}", json!({ "type": "session:ended", "pane": pane.id(), "exit": format!("{exit:?}") }));
    }
}
