//! The control socket, over which the `mcpmend` command reaches every supervising process of its user.
//!
//! A request is one line of JSON. A newline comes back at once, to show that the process is not
//! frozen, and then one line with the answer. No request carries a policy, a config or a command.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::handle::SOCKET_VARIABLE;
use super::servers::Written;
use super::{Supervisor, Swapped, blocking};
use crate::attach::Hello;
use crate::launch::Row;
use crate::os::files::create_private_folder;
use crate::os::sockets::{SocketFile, Stream, check_private_folder, user_id};
pub use crate::runner::Trial;
use crate::status::{HealOutcome, PaneStatus, Problem};

/// Overrides [`default_folder`].
pub const FOLDER_VARIABLE: &str = "MCPMEND_RUNTIME_DIR";

const SIGN_OF_LIFE: Duration = Duration::from_millis(900);
const ANSWER_LIMIT: Duration = Duration::from_secs(150);
const REQUEST_BYTES: u64 = 16 << 20;

/// How many processes are asked at a time. It stays below the usual limit on descriptors.
const AT_ONCE: usize = 512;

/// Where this user's sockets are.
///
/// `XDG_RUNTIME_DIR` would differ between cron and a login, and a home may be read-only or shared
/// between machines. The name does depend on the home, as the settings and the policy file do.
pub fn default_folder() -> PathBuf {
    std::env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty()).map(PathBuf::from).unwrap_or_else(
        || {
            let home = Sha256::digest(
                std::env::home_dir()
                    .unwrap_or_default()
                    .components()
                    .collect::<PathBuf>()
                    .as_os_str()
                    .as_encoded_bytes(),
            );
            format!("/tmp/mcpmend-{}-{}", user_id(), hex::encode(&home[..4])).into()
        },
    )
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub(super) enum Operation {
    /// From a shim. The connection then stays open.
    Attach(Hello),
    Panes,
    Pane {
        pane: String,
    },
    Diagnose {
        pane: String,
    },
    Heal {
        pane: String,
        server: Option<String>,
        accept_changes: bool,
    },
    Load {
        pane: String,
        written: Vec<Written>,
    },
    Replace {
        pane: String,
        server: String,
        cuts_calls: bool,
    },
    ReloadPolicy {
        force: bool,
    },
    Trials,
}

impl Supervisor {
    /// Serves the control socket in `folder`, normally [`default_socket_folder`](crate::default_socket_folder), so that `mcpmend status`,
    /// `doctor`, `restart`, `metrics` and `sync` reach these panes. `policy swap` also needs [`Options::policy_file`](crate::Options::policy_file). Call it before beginning any spawn.
    pub fn serve(&self, folder: &Path) -> io::Result<()> {
        *self.0.socket.lock() = Some(self.listen(&std::path::absolute(folder)?.join(socket_name()), None)?);
        Ok(())
    }

    /// Shims attach over the control socket. So where none is served, one is opened in a temporary folder.
    pub(super) fn serve_for_shims(&self) {
        let open = || {
            let folder = tempfile::Builder::new().prefix("mcpmend-").tempdir()?;
            self.listen(&folder.path().join("run").join(socket_name()), Some(folder))
        };
        let mut socket = self.0.socket.lock();
        if socket.is_none() {
            *socket =
                open().inspect_err(|error| tracing::warn!(%error, "shims can't report to their panes")).ok();
        }
    }

    fn listen(&self, path: &Path, temporary: Option<TempDir>) -> io::Result<Socket> {
        let folder = path.parent().unwrap_or(path);
        create_private_folder(folder)?;
        check_private_folder(folder)?;
        let _runtime = self.0.runtime.enter();
        let (file, listener) = SocketFile::bind(path.into())?;
        let shared = Arc::downgrade(&self.0);
        let task = tokio::spawn(async move {
            loop {
                match (listener.accept().await, shared.upgrade().map(Self)) {
                    (Ok((stream, _)), Some(this)) => drop(tokio::spawn(this.answer(stream))),
                    // Out of descriptors, most likely.
                    (Err(_), Some(_)) => tokio::time::sleep(SIGN_OF_LIFE).await,
                    (_, None) => return,
                }
            }
        });
        Ok(Socket { file: Some(file), path: path.into(), temporary, task: task.abort_handle() })
    }

    /// What tells an agent's own commands and shims where the socket is.
    pub(super) fn socket_variables(&self) -> Vec<(&'static str, PathBuf)> {
        let Some(Socket { path, .. }) = &*self.0.socket.lock() else { return Vec::new() };
        vec![(FOLDER_VARIABLE, path.parent().unwrap_or(path).into()), (SOCKET_VARIABLE, path.clone())]
    }

    /// Cleaners of `/tmp` remove sockets that are merely old. It gets its path again, as running CLIs know that.
    pub(super) fn restore_socket(&self) {
        let path = self.0.socket.lock().as_ref().map(|socket| socket.path.clone());
        let Some(path) = path.filter(|path| !path.exists()) else { return };
        let mut socket = self.0.socket.lock();
        let Some(lost) = socket.as_mut() else { return };
        lost.file = None;
        match self.listen(&path, lost.temporary.take()) {
            Ok(restored) => *socket = Some(restored),
            Err(error) => tracing::debug!(%error, "the control socket is gone"),
        }
    }

    async fn answer(self, mut stream: Stream) -> io::Result<()> {
        stream.write_all(b"\n").await?;
        let mut line = Vec::new();
        timeout(ANSWER_LIMIT, BufReader::new((&mut stream).take(REQUEST_BYTES)).read_until(b'\n', &mut line))
            .await??;
        let answer = match serde_json::from_slice(&line) {
            Ok(Operation::Attach(hello)) => return self.serve_shim(hello, stream).await,
            Ok(request) => self.carry_out(request).await.map_err(|error| error.to_string()),
            Err(_) => Err("it runs a release of mcpmend that does not know this request".into()),
        };
        stream.write_all(&serde_json::to_vec(&answer)?).await
    }

    async fn carry_out(self, request: Operation) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        fn json(value: impl Serialize) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
            Ok(serde_json::to_value(value)?)
        }
        // Until then a pane has no policy to name. An error about the file is in each status.
        let _ = self.ready().await;
        match request {
            Operation::Attach(_) => json(()),
            Operation::Panes => json(blocking(move || self.snapshots()).await),
            Operation::Pane { pane } => json(self.snapshot(&pane)?),
            Operation::Diagnose { pane } => json(self.diagnose(&pane).await?),
            Operation::Heal { pane, server, accept_changes } => {
                if accept_changes {
                    self.accept_changes(&pane, server.as_deref()).await?;
                }
                json(self.heal_now(&pane, server.as_deref())?)
            }
            Operation::Load { pane, written } => json(self.load_written(&pane, &written).await?),
            Operation::Replace { pane, server, cuts_calls } => {
                json(self.replace(&pane, &server, cuts_calls)?)
            }
            Operation::ReloadPolicy { .. } if self.0.options.policy_file.is_none() => Err(
                "it follows no policy file; have its program set `Options::policy_file` to `mcpmend::default_policy_file()`".into(),
            ),
            Operation::ReloadPolicy { force } => json(self.reload_policy(force).await?),
            Operation::Trials => json(blocking(move || self.trials()).await),
        }
    }
}

fn socket_name() -> String {
    format!("{}-{:04x}.sock", std::process::id(), RandomState::new().hash_one(()) as u16)
}

pub(super) struct Socket {
    path: PathBuf,
    file: Option<SocketFile>,
    /// The folder, if it goes with the socket.
    temporary: Option<TempDir>,
    task: tokio::task::AbortHandle,
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Why a process gave no answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum PeerError {
    #[error("the agent has ended meanwhile; `mcpmend history` has its outages")]
    Gone,
    #[error("it does not answer; it may be stopped or overloaded")]
    Frozen,
    #[error("{0}")]
    Refused(String),
    #[error("its socket fails: {0}")]
    Io(#[from] io::Error),
}

/// One supervising process, as seen from outside.
#[derive(Clone, Debug)]
pub struct Peer(PathBuf);

impl Peer {
    /// Every process that has a socket in `folder`.
    pub fn all(folder: &Path) -> io::Result<Vec<Self>> {
        match check_private_folder(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            checked => checked?,
        }
        let paths = std::fs::read_dir(folder)?.flatten().map(|entry| entry.path());
        Ok(paths
            .filter(|path| path.extension().is_some_and(|extension| extension == "sock"))
            .map(Self)
            .collect())
    }

    /// Asks all of `peers` at once, and leaves out those that have exited.
    pub async fn ask_all<T: Send + 'static, F: Future<Output = Result<T, PeerError>> + Send + 'static>(
        peers: Vec<Self>,
        ask: impl Fn(Self) -> F,
    ) -> Vec<(Self, Result<T, PeerError>)> {
        let turns = Arc::new(Semaphore::new(AT_ONCE));
        let asking = peers.into_iter().map(|peer| {
            let (turns, answer) = (turns.clone(), ask(peer.clone()));
            async move {
                let _turn = turns.acquire().await;
                (peer, answer.await)
            }
        });
        let mut answers = JoinSet::from_iter(asking).join_all().await;
        answers.retain(|(_, answer)| !matches!(answer, Err(PeerError::Gone)));
        answers
    }

    /// Its process id, as it sees it.
    pub fn pid(&self) -> Option<u32> {
        self.0.file_name()?.to_str()?.split_once('-')?.0.parse().ok()
    }

    /// See [`Supervisor::snapshots`].
    pub async fn panes(self) -> Result<Vec<PaneStatus>, PeerError> {
        self.ask(Operation::Panes).await
    }

    /// See [`Supervisor::snapshot`].
    pub async fn pane(&self, pane: &str) -> Result<PaneStatus, PeerError> {
        self.ask(Operation::Pane { pane: pane.into() }).await
    }

    /// See [`Supervisor::diagnose`].
    pub async fn diagnose(&self, pane: &str) -> Result<Vec<Problem>, PeerError> {
        self.ask(Operation::Diagnose { pane: pane.into() }).await
    }

    /// See [`Supervisor::heal_now`] and [`Supervisor::accept_changes`].
    pub async fn heal(
        &self,
        pane: &str,
        server: Option<&str>,
        accept_changes: bool,
    ) -> Result<HealOutcome, PeerError> {
        self.ask(Operation::Heal { pane: pane.into(), server: server.map(Into::into), accept_changes }).await
    }

    /// See [`Supervisor::load_missing`]. Only fingerprints of the configs are sent.
    pub fn load_missing(
        self,
        pane: &str,
        rows: &[&Row],
    ) -> impl Future<Output = Result<Vec<String>, PeerError>> + use<> {
        self.load(pane, rows, &[])
    }

    /// The same, where the rows of these names have `replaced` other entries.
    pub fn load(
        self,
        pane: &str,
        rows: &[&Row],
        replaced: &[String],
    ) -> impl Future<Output = Result<Vec<String>, PeerError>> + use<> {
        let written = |row: &&Row| Written::of(row, replaced.contains(&row.name));
        let request = Operation::Load { pane: pane.into(), written: rows.iter().map(written).collect() };
        async move { self.ask(request).await }
    }

    /// See [`Supervisor::reconnect`] and [`Supervisor::force_reconnect`].
    pub async fn replace(&self, pane: &str, server: &str, cuts_calls: bool) -> Result<(), PeerError> {
        self.ask(Operation::Replace { pane: pane.into(), server: server.into(), cuts_calls }).await
    }

    /// Has it read its policy file now. With `force`, no pane can refuse.
    pub async fn reload_policy(self, force: bool) -> Result<Swapped, PeerError> {
        self.ask(Operation::ReloadPolicy { force }).await
    }

    /// A copy of each of its panes, by id, to try a policy on.
    pub async fn trials(self) -> Result<Vec<(String, Trial)>, PeerError> {
        self.ask(Operation::Trials).await
    }

    async fn ask<T: DeserializeOwned>(&self, request: Operation) -> Result<T, PeerError> {
        let answer = self.exchange(&request).await.map_err(|error| match error.kind() {
            io::ErrorKind::ConnectionRefused => {
                let _ = std::fs::remove_file(&self.0);
                PeerError::Gone
            }
            io::ErrorKind::NotFound
            | io::ErrorKind::UnexpectedEof
            | io::ErrorKind::ConnectionReset
            | io::ErrorKind::BrokenPipe => PeerError::Gone,
            io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock => PeerError::Frozen,
            _ => error.into(),
        })?;
        Result::map_err(answer, PeerError::Refused)
    }

    async fn exchange<T: DeserializeOwned>(&self, request: &Operation) -> io::Result<T> {
        let mut stream = Stream::connect(&self.0).await?;
        timeout(SIGN_OF_LIFE, stream.read_u8()).await??;
        let (request, mut answer) = (serde_json::to_string(request)? + "\n", Vec::new());
        timeout(ANSWER_LIMIT, async {
            stream.write_all(request.as_bytes()).await?;
            stream.read_to_end(&mut answer).await
        })
        .await??;
        Ok(serde_json::from_slice(&answer)?)
    }
}
