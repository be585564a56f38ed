//! What is kept beside the sockets of each agent that has no wrapper, for as long as its process runs.
//!
//! A shim knows only its own server, and is gone once its agent has given up on that. With these records, `status` also lists a
//! server that has never started, those that have no shim, and those of an agent that is suspended.
//!
//! | In `agents-1/NAMESPACE/PID-START/` | Has |
//! |---|---|
//! | `agent.json` | An [`AgentRecord`], from the alias or the agent's first shim |
//! | `server-HASH.json` | A [`ShimRecord`], from the latest shim of that server |
//! | `told.json` | What the hooks have shown the person |

use std::path::{Path, PathBuf};
use std::{fs, io};

use mcpmend::internal::config::{MAX_FILE_BYTES, read_now};
use mcpmend::internal::evidence::before_start;
use mcpmend::internal::files::{create_private_folder, files_in, read_bounded};
use mcpmend::internal::prefix::{runs_shim, shimmed_command};
use mcpmend::internal::supervisor::control::default_folder;
use mcpmend::internal::unix::{Process, check_private_folder};
use mcpmend::{Invocation, PaneStatus, Problem};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

pub const AGENT_FILE: &str = "agent.json";

/// What Claude Code calls itself in a handshake.
pub const CLAUDE_CODE: &str = "claude-code";

/// An agent's configs, as they were at its start.
#[derive(Default, Serialize, Deserialize)]
pub struct AgentRecord {
    /// What it calls itself in a handshake.
    pub client: String,
    pub cwd: PathBuf,
    pub servers: Vec<Configured>,
    /// Those of the entries and files that it drops without a word.
    pub problems: Vec<Problem>,
}

#[derive(Serialize, Deserialize)]
pub struct Configured {
    pub name: String,
    pub is_remote: bool,
    pub is_disabled: bool,
}

/// A shim's status when its standing with the agent last changed.
#[derive(Serialize, Deserialize)]
pub struct ShimRecord {
    pub shim: (u32, u64),
    /// In RFC 3339.
    pub at: String,
    pub pane: PaneStatus,
    pub problems: Vec<Problem>,
}

/// The records of one agent.
#[allow(dead_code, reason = "the wrapper only writes them")]
pub struct Registered {
    pub agent: Process,
    folder: PathBuf,
}

impl AgentRecord {
    pub fn of_claude_code(cli: &Invocation) -> Self {
        let configs = read_now(cli);
        let (entries, problems) = before_start(&configs);
        let servers = entries.into_iter().filter_map(|(name, entry)| Configured::of(name, entry)).collect();
        Self { client: CLAUDE_CODE.into(), cwd: cli.cwd.clone(), servers, problems }
    }
}

impl Configured {
    /// For an entry of any agent's. None if it runs a shim under another name, by which its server is then listed.
    pub fn of(name: &str, entry: &Value) -> Option<Self> {
        let words = [&entry["command"], &entry["args"]]
            .into_iter()
            .flat_map(|part| part.as_array().map_or(std::slice::from_ref(part), Vec::as_slice));
        let words: Vec<String> = words.filter_map(|word| Some(word.as_str()?.into())).collect();
        let ours = &words[..words.len() - shimmed_command(&words).map_or(0, <[_]>::len)];
        let is_renamed =
            runs_shim(&words) && ours.iter().all(|word| word.trim_start_matches("--name=") != name);
        (!is_renamed).then(|| Self {
            name: name.into(),
            is_remote: entry["command"].is_null(),
            is_disabled: false,
        })
    }
}

#[allow(dead_code, reason = "each command uses its own part")]
impl Registered {
    /// Those of all running agents. Those of agents that have ended are removed.
    pub fn all() -> Vec<Self> {
        let open = |folder: PathBuf| {
            let (pid, start) = folder.file_name()?.to_str()?.split_once('-')?;
            let agent = Process::find((pid.parse().ok()?, start.parse().ok()?));
            if agent.is_none() {
                let _ = fs::remove_dir_all(&folder);
            }
            Some(Self { agent: agent?, folder })
        };
        root().into_iter().flat_map(|root| files_in(&root)).filter_map(open).collect()
    }

    /// Begins the records of the agent that has this process, or goes on with them.
    pub fn enter(pid: u32) -> Option<Self> {
        create_private_folder(&default_folder()).ok()?;
        let agent = Process::read(pid)?;
        let folder = root()?.join(format!("{pid}-{}", agent.start));
        create_private_folder(&folder).ok()?;
        Some(Self { agent, folder })
    }

    /// Keeps the agent's configs, unless another process has done so or is at it. This blocks.
    pub fn describe_once(&self, record: impl FnOnce() -> AgentRecord) {
        if fs::File::create_new(self.folder.join(AGENT_FILE)).is_ok() {
            self.write(AGENT_FILE, &record());
            drop(Self::all());
        }
    }

    pub fn keep_shim(&self, server: &str, record: &ShimRecord) {
        self.write(&shim_file(server), record);
    }

    pub fn forget_shim(&self, server: &str) {
        let _ = fs::remove_file(self.folder.join(shim_file(server)));
    }

    pub fn shims(&self) -> Vec<ShimRecord> {
        let is_shims =
            |file: &PathBuf| file.file_name().is_some_and(|it| it.to_string_lossy().starts_with("server-"));
        files_in(&self.folder).filter(is_shims).filter_map(|file| read(&file)).collect()
    }

    pub fn read<T: DeserializeOwned>(&self, file: &str) -> Option<T> {
        read(&self.folder.join(file))
    }

    /// It does not wait for the disk, as no record outlasts a boot. One that can't be written is done without.
    pub fn write(&self, file: &str, record: &impl Serialize) {
        let write = || {
            let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
            io::Write::write_all(&mut draft, &serde_json::to_vec(record)?)?;
            io::Result::Ok(draft.persist(self.folder.join(file))?)
        };
        if let Err(error) = write() {
            tracing::debug!(%error, "`mcpmend status` will lack a record");
        }
    }
}

/// A sandbox or a container has process ids of its own. From there, every agent outside would seem to have ended.
fn root() -> Option<PathBuf> {
    let sockets = default_folder();
    check_private_folder(&sockets).ok()?;
    Some(sockets.join("agents-1").join(Process::namespace()))
}

fn shim_file(server: &str) -> String {
    format!("server-{}.json", hex::encode(&Sha256::digest(server)[..8]))
}

fn read<T: DeserializeOwned>(file: &Path) -> Option<T> {
    serde_json::from_slice(&read_bounded(file, MAX_FILE_BYTES).ok()?).ok()
}
