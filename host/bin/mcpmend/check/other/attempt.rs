//! Starting one stdio server as its agent would, behind a shim that only watches.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use mcpmend::Invocation;
use mcpmend::internal::evidence::{Outcome, Trial};
use mcpmend::internal::prefix::{CommandLink, shimmed_command};
use mcpmend::internal::supervisor::shim::{WATCH_VARIABLE, observations_in};
use mcpmend::internal::unix::{SIGTERM, signal_child};
use serde_json::json;
use tokio::process::Child;
use tokio::sync::watch;
use tokio::time::timeout;

use super::client::Client;
use crate::adapters::{Adapter, Server, Start};
use crate::check::{LINGER, private_folder};
use crate::shared::installed;

/// How long a start is waited for, in milliseconds, if the agent would wait longer and the entry does not ask for that.
const PATIENCE: u64 = 60_000;

/// How long a server has to end after the end of its stdin, and then after SIGTERM.
const GRACE: Duration = Duration::from_secs(2);

pub struct Attempt {
    pub agent: &'static Adapter,
    pub server: Server,
    pub start: Start,
}

impl Attempt {
    /// It ends early once `stop` changes.
    pub async fn make(self, mut stop: watch::Receiver<()>) -> Result<Trial> {
        let (patience, silence) = patience_for(self.agent, &self.server);
        let Self { agent, server, start: Start { words, cwd, inherited, env, unset } } = self;
        let path = env.get("PATH").or(inherited.get("PATH"));
        // A shim's own program that is missing is what the agent would find, too.
        let words =
            without_shim(&words).filter(|_| which::which_in(&words[0], path, &cwd).is_ok()).unwrap_or(words);
        let entry = json!({ "command": words[0], "args": words[1..], "env": env });
        let start = Invocation::new(&words[0], cwd).args(&words[1..]).envs(inherited).envs(env);

        let folder = private_folder()?;
        let mut shim = tokio::process::Command::new(installed("mcpmend")?);
        shim.args(["shim", &format!("--name={}", server.name), "--"]).args(&words);
        shim.current_dir(&start.cwd).env_clear().envs(start.env()).env(WATCH_VARIABLE, folder.path());
        shim.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
        let mut shim = shim.spawn().context("can't start a process")?;
        let mut client = Client::new(
            shim.stdin.take().expect("it is piped"),
            shim.stdout.take().expect("it is piped"),
            &start.cwd,
        );
        let talk = async {
            let outcome = timeout(patience, client.list_tools(agent.client)).await;
            if let Ok(Outcome::Listed(_) | Outcome::NotListed(_)) = outcome {
                let _ = timeout(LINGER, client.attend()).await;
            }
            outcome.ok()
        };
        let outcome = tokio::select! {
            outcome = talk => outcome,
            _ = stop.changed() => None,
        };
        let outcome = outcome.unwrap_or(if client.has_handshake {
            Outcome::NotListed(silence)
        } else {
            Outcome::Silent(silence)
        });
        drop(client);
        end(shim).await;
        let (observations, source) = (observations_in(folder.path()), server.source().scope.word());
        Ok(Trial {
            name: server.name,
            source,
            dialect: &agent.dialect,
            start,
            entry,
            unset,
            observations,
            outcome,
        })
    }
}

/// How long to wait for a server, and the words for having waited in vain.
pub fn patience_for(agent: &Adapter, server: &Server) -> (Duration, String) {
    let (own, title) = ((agent.limits)(&server.entry).connect_limit, agent.title);
    let (limit, seconds) = (own.or(agent.usual_start_limit), |ms| ms as f64 / 1000.0);
    let patience = own.unwrap_or(limit.unwrap_or(PATIENCE).min(PATIENCE));
    let words = match limit {
        Some(limit) if limit == patience => {
            format!("no answer in the {} s that {title} allows", seconds(limit))
        }
        Some(limit) => format!(
            "no answer in {} s, of the {} s that {title} would wait",
            seconds(patience),
            seconds(limit)
        ),
        None => format!("no answer in {} s", seconds(patience)),
    };
    (Duration::from_millis(patience), words)
}

/// The server's own command, if these words run it behind a shim.
fn without_shim(words: &[String]) -> Option<Vec<String>> {
    match CommandLink::parse(Path::new(&words[0])) {
        Some(link) => Some([&[link.command], &words[1..]].concat()),
        None => shimmed_command(words).map(Into::into),
    }
}

/// Its stdin has been closed. If the shim is killed in the end, its reaper ends the server.
async fn end(mut shim: Child) {
    if timeout(GRACE, shim.wait()).await.is_err() {
        shim.id().into_iter().for_each(|pid| signal_child(pid, SIGTERM));
        let _ = timeout(GRACE, shim.wait()).await;
    }
}
