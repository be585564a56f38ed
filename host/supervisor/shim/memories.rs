//! The file that keeps a server's [`Memory`] between runs. A disk that is slow, full or gone costs only that.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::claude::Invocation;
use crate::os::files::{create_private_folder, prune, read_bounded, write_atomically};
use crate::shim::{MEMORY_BYTES, Memory};
use crate::supervisor::blocking;

const VERSION: u32 = 1;

/// The most files that are kept. The oldest go first.
const KEPT: usize = 256;

/// How long the start and the exit wait for the disk. On a busy machine a thread can take a good part of that to run.
const PATIENCE: Duration = Duration::from_secs(1);

/// The starts of, and words in, the names of variables that tell of a session, a terminal or a desktop, and not of a server.
const PASSING_STARTS: &str = "_ ALACRITTY_ ATUIN_ CLAUDE_CODE_ CODEX_ COLUMNS DBUS_ DIRENV_ FNM_ GEMINI_CLI GNOME_ GPG_TTY \
    INVOCATION_ID JOURNAL_STREAM KITTY_ KONSOLE_ LINES MCPMEND_ OLDPWD OPENCODE_ P9K_ SHLVL SSH_ TMUX VSCODE_ WEZTERM_ WSL_ ZELLIJ";
/// Codex, like some version managers, puts a folder with a random name on `PATH`.
const PASSING_NAMES: [&str; 3] = ["PATH", "STY", "WINDOW"];
const PASSING_PARTS: [&str; 6] = ["DISPLAY", "PID", "SESSION", "SESSIONID", "WINDOWID", "XAUTHORITY"];

#[derive(Serialize, Deserialize)]
struct File {
    version: u32,
    #[serde(flatten)]
    memory: Memory,
}

pub(super) struct Memories {
    latest: watch::Sender<Memory>,
    writer: JoinHandle<()>,
}

impl Memories {
    /// A file of another version, or a damaged one, counts as none.
    pub async fn open(cache: Option<&Path>, server: &Invocation) -> (Self, Memory) {
        let path = cache.map(|cache| cache.join("servers").join(file_name(server)));
        let source = path.clone();
        let memory =
            timeout(PATIENCE, blocking(move || read(&source?))).await.ok().flatten().unwrap_or_default();
        let (latest, mut changes) = watch::channel(Memory::default());
        let writer = tokio::spawn(async move {
            while let (Ok(()), Some(path)) = (changes.changed().await, path.clone()) {
                let memory = changes.borrow_and_update().clone();
                if let Err(error) = blocking(move || write(&path, memory)).await {
                    tracing::debug!(%error, "the server's answers are not kept");
                }
            }
        });
        (Self { latest, writer }, memory)
    }

    pub fn keep(&self, memory: Memory) {
        self.latest.send_replace(memory);
    }

    pub async fn close(self) {
        drop(self.latest);
        let _ = timeout(PATIENCE, self.writer).await;
    }
}

/// A hash of the command, the folder and the environment.
fn file_name(server: &Invocation) -> PathBuf {
    let is_passing = |name: &str| {
        PASSING_STARTS.split(' ').any(|start| name.starts_with(start))
            || PASSING_NAMES.contains(&name)
            || name.split('_').any(|part| PASSING_PARTS.contains(&part))
    };
    let env: Vec<_> = server.env().iter().filter(|(name, _)| !is_passing(&name.to_string_lossy())).collect();
    format!("{:x}.json", Sha256::digest(format!("{:?}", (&server.program, &server.args, &server.cwd, env))))
        .into()
}

fn read(path: &Path) -> Option<Memory> {
    // Answers are JSON within JSON, where escapes can double them.
    let file: File = serde_json::from_slice(&read_bounded(path, 2 * MEMORY_BYTES + 4096).ok()?).ok()?;
    (file.version == VERSION).then_some(file.memory)
}

fn write(path: &Path, memory: Memory) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    create_private_folder(folder)?;
    write_atomically(path, &serde_json::to_vec(&File { version: VERSION, memory })?)?;
    prune(folder, "", KEPT)
}
