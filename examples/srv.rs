//! A small server with several agents and a catalog.
//!
//! ```sh
//! cargo run --example srv -- CLAUDE CATALOG ROOT AGENT... [-- CLAUDE_ARGS...]
//! ```
//!
//! Each agent works in `ROOT/AGENT`, and its client speaks stream-json on the socket `ROOT/AGENT.sock`.
//! Events go to stdout as JSON lines. After a change to the catalog, press Enter: the running agents
//! load what they miss. The end of stdin ends the server.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use mcpmend::launch::{self, Catalog};
use mcpmend::{Invocation, Options, PaneHandle, PaneOptions, STREAM_JSON_ARGS, Supervisor};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::UnixListener;
use tokio::sync::broadcast::error::RecvError;

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let mut parts = args.splitn(2, |arg| arg == "--");
    let Some([claude, catalog, root, agents @ ..]) = parts.next() else {
        bail!("usage: srv CLAUDE CATALOG ROOT AGENT... [-- CLAUDE_ARGS...]");
    };
    let (root, claude_args) = (std::path::absolute(root)?, parts.next().unwrap_or_default());

    let mut options = Options::standalone();
    options.policy_file = mcpmend::default_policy_file();
    let supervisor = Supervisor::new(options);
    supervisor.ready().await?;
    supervisor.serve(&mcpmend::default_socket_folder())?;
    tokio::spawn(print_events(supervisor.clone()));

    // Clones of one invocation share its environment.
    let cli =
        Invocation::new(claude, &root).args(STREAM_JSON_ARGS).args(claude_args).envs(std::env::vars_os());
    for agent in agents {
        let pane = supervisor.open(PaneOptions::new(agent))?;
        let mut cli = cli.clone();
        cli.cwd = root.join(agent);
        std::fs::create_dir_all(&cli.cwd)?;
        launch::sync(&cli.cwd, &read_catalog(catalog)?.effective(Some(agent), false), false)?;
        let socket = cli.cwd.with_added_extension("sock");
        let _ = std::fs::remove_file(&socket);
        tokio::spawn(host(pane, cli, UnixListener::bind(socket)?));
    }

    let mut stdin = BufReader::new(tokio::io::stdin()).lines();
    while stdin.next_line().await?.is_some() {
        for agent in agents {
            let update = update(supervisor.clone(), agent.clone(), root.join(agent), catalog.into());
            tokio::spawn(async { update.await.inspect_err(|error| eprintln!("srv: {error:#}")) });
        }
    }
    Ok(())
}

/// One client at a time, each with a CLI of its own. The pane outlives them.
async fn host(mut pane: PaneHandle, cli: Invocation, listener: UnixListener) {
    while let Ok((client, _)) = listener.accept().await {
        let (input, output) = client.into_split();
        let exit = pane.run(cli.clone(), input, output).await;
        eprintln!("srv: {}: {exit:?}", pane.id());
    }
}

/// What is still missing afterwards comes as an event.
async fn update(supervisor: Supervisor, agent: String, folder: PathBuf, catalog: PathBuf) -> Result<()> {
    let catalog = read_catalog(catalog)?;
    let rows = catalog.effective(Some(&agent), false);
    tokio::task::block_in_place(|| launch::sync(&folder, &rows, false))?;
    supervisor.load_missing(&agent, &rows).await?;
    Ok(())
}

fn read_catalog(path: impl AsRef<Path>) -> Result<Catalog> {
    let read = || anyhow::Ok(Catalog::parse(&std::fs::read(&path)?)?);
    read().with_context(|| format!("catalog {}", path.as_ref().display()))
}

async fn print_events(supervisor: Supervisor) {
    let mut events = supervisor.events();
    loop {
        match events.recv().await {
            Ok(event) => println!("{}", serde_json::json!(event)),
            Err(RecvError::Lagged(missed)) => eprintln!("srv: missed {missed} events"),
            Err(RecvError::Closed) => return,
        }
    }
}
