//! A supervisor for one pane, whose trouble the operator hears of on stderr, through `notify` and over the socket.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use mcpmend::supervisor::{PolicyChange, control};
use mcpmend::{Event, Notice, Phase, Supervisor};
use tokio::io::AsyncWriteExt;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Config, say};

/// How long the next notice waits for the `notify` program, so that they normally run in order.
const NOTIFY_TURN: Duration = Duration::from_secs(1);

/// When a `notify` program is killed.
const NOTIFY_LIMIT: Duration = Duration::from_secs(30);

/// How long the exit waits for the operator to be told what is left.
const LAST_WORDS: Duration = Duration::from_millis(500);

pub struct Operator {
    pub supervisor: Supervisor,
    listeners: JoinSet<()>,
    closing: watch::Sender<bool>,
}

impl Operator {
    /// The pane's id is this process's.
    pub fn pane_id() -> String {
        std::process::id().to_string()
    }

    pub fn attend(config: &Config) -> Self {
        let supervisor = Supervisor::new(config.options.clone());
        let folder = control::default_folder();
        if let Err(error) = supervisor.serve(&folder) {
            say(&format!(
                "`mcpmend status` won't see this agent, as {} can't be used: {error}",
                folder.display()
            ));
        }

        let closing = watch::Sender::new(false);
        let listen = || Listener { events: supervisor.events(), closing: closing.subscribe() };
        let mut listeners = JoinSet::new();
        listeners.spawn(report(listen()));
        if let Some(program) = config.notify.clone() {
            listeners.spawn(notify(listen(), program));
        }
        Self { supervisor, listeners, closing }
    }

    /// A short run can end before the ladder does, and would leave no word of the tools that it lacked.
    fn unfinished(&self) -> Vec<String> {
        let servers = self.supervisor.snapshot(&Self::pane_id()).into_iter().flat_map(|pane| pane.servers);
        let healing = servers.filter(|server| matches!(server.phase, Phase::Healing | Phase::Restarting));
        healing
            .map(|server| {
                format!(
                    "the MCP server \"{}\" was still down at the end: {}",
                    server.name,
                    server.last_error.unwrap_or_default()
                )
            })
            .collect()
    }

    pub async fn close(mut self) {
        self.closing.send_replace(true);
        for line in self.unfinished() {
            self.listeners.spawn(say_aside(line));
        }
        let _ = timeout(LAST_WORDS, self.listeners.join_all()).await;
        self.supervisor.close();
    }
}

struct Listener {
    events: broadcast::Receiver<Event>,
    closing: watch::Receiver<bool>,
}

impl Listener {
    /// None once the agent is closing and every event has been had.
    async fn next(&mut self) -> Option<Event> {
        loop {
            tokio::select! {
                biased;
                event = self.events.recv() => match event {
                    Err(RecvError::Lagged(_)) => {}
                    event => return event.ok(),
                },
                () = closed(&mut self.closing) => return None,
            }
        }
    }
}

async fn closed(closing: &mut watch::Receiver<bool>) {
    let _ = closing.wait_for(|closing| *closing).await;
}

/// SDK clients ignore frames that they don't know, so what matters most also goes to stderr.
async fn report(mut listener: Listener) {
    while let Some(event) = listener.next().await {
        let line = match event {
            Event::Notice { notice, .. } if (notice.episode, &*notice.step) == (0, "policy") => {
                notice.error.unwrap_or_default()
            }
            Event::Notice { notice: Notice { state: Phase::GaveUp, server, episode, error, .. }, .. } => {
                let what = if episode == 0 { "not loaded:" } else { "gave up on the MCP server" };
                format!("{what} \"{server}\": {}", error.unwrap_or_default())
            }
            Event::Policy(
                PolicyChange::Refused { reason } | PolicyChange::SettingsRefused { reason, .. },
            ) => reason,
            Event::Policy(PolicyChange::FellBack { failed, reason, now, .. }) => {
                format!("the policy {failed} failed ({reason}); {now} has taken over")
            }
            _ => continue,
        };
        say_aside(line).await;
    }
}

/// A full stderr must not stop the thread that relays lines.
async fn say_aside(line: String) {
    let _ = tokio::task::spawn_blocking(move || say(&line)).await;
}

async fn notify(mut listener: Listener, program: PathBuf) {
    let mut has_complained = false;
    while let Some(event) = listener.next().await {
        let Event::Notice { pane, notice } = event else { continue };
        match start_notify(&program, &pane, &notice).await {
            Ok(running) => tokio::select! {
                _ = timeout(NOTIFY_TURN, running) => {}
                () = closed(&mut listener.closing) => {}
            },
            Err(error) if !std::mem::replace(&mut has_complained, true) => {
                say_aside(format!("can't run the `notify` program {}: {error}", program.display())).await;
            }
            Err(_) => {}
        }
    }
}

async fn start_notify(
    program: &Path,
    pane: &str,
    notice: &Notice,
) -> std::io::Result<tokio::task::JoinHandle<()>> {
    // With our stdout or stderr it could garble the stream, or keep the client waiting after our exit.
    let mut command = tokio::process::Command::new(program);
    command
        .env(mcpmend::supervisor::PANE_VARIABLE, pane)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    // Starting a program waits for its file, which may be on a home that hangs.
    let mut child = tokio::task::spawn_blocking(move || command.spawn()).await??;
    if let Some(mut stdin) = child.stdin.take() {
        // A notice fits in a pipe. A program that does not want it may have exited already.
        let _ = stdin.write_all(notice.frame().as_bytes()).await;
    }
    Ok(tokio::spawn(async move {
        if timeout(NOTIFY_LIMIT, child.wait()).await.is_err() {
            let _ = child.kill().await;
        }
    }))
}
