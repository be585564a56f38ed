//! The private log of a shimmed server: its stderr, and what mcpmend has seen and done.
//!
//! A server has one file for each folder that it runs in, which all its shims and reapers add to. The file is plain text,
//! with no control characters but tabs. Its first line is `# TIME FOLDER`. Each other is `TIME AGENT PANE MARK TEXT`, where the mark is
//! `|` for the server's words and `*` for ours.

mod reader;
mod recorder;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
pub use reader::{Entry, Reader};
pub(super) use recorder::Recorder;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::os::files::{append_privately, create_private_folder, prune_to_size};
use crate::text::{harmless, printable};

/// A file of this size takes the place of the one before it, and a new one is begun.
const FILE_BYTES: u64 = 1 << 20;

/// The limits for all logs together. They are enforced whenever a file is begun.
const MOST_FILES: usize = 20_000;
const MOST_BYTES: u64 = 256 << 20;

/// The logs of all servers.
#[derive(Clone)]
pub struct Logs(PathBuf);

impl Logs {
    /// The format's version is the name of a folder within this one.
    pub fn at(folder: &Path) -> Self {
        Self(folder.join("v1"))
    }

    /// The log of a server in this folder, as a shim of this agent's process and this pane writes it.
    pub(super) fn writer(&self, server: &str, cwd: &Path, agent: u32, pane: &str) -> Writer {
        let cwd = printable(&cwd.to_string_lossy());
        let file = self.0.join(format!("{}{}.log", file_prefix(server), short_hash(&cwd)));
        let pane = utf8_percent_encode(pane, NON_ALPHANUMERIC);
        Writer { file, cwd, origin: format!("{agent} {pane}") }
    }
}

/// A file's name has room for only so much of a server's, so a hash stands for a long one.
fn file_prefix(server: &str) -> String {
    let name = utf8_percent_encode(server, NON_ALPHANUMERIC).to_string();
    format!("{}.", if name.len() > 200 { short_hash(server) } else { name })
}

fn short_hash(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..8])
}

/// Whose words a line has.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// The server's. They are for a person only.
    Server,
    /// Our own.
    Mcpmend,
}

impl Source {
    /// What stands in front of the text.
    pub fn mark(self) -> &'static str {
        if self == Self::Server { "|" } else { "*" }
    }
}

/// Adds to one server's log. A shim hands it to its reapers.
#[derive(Clone, Serialize, Deserialize)]
pub struct Writer {
    file: PathBuf,
    cwd: String,
    origin: String,
}

impl Writer {
    /// A line of the log. The `text` must have no known secret.
    pub(super) fn line(&self, at: Timestamp, source: Source, text: &str) -> String {
        format!("{at:.6} {} {} {}\n", self.origin, source.mark(), harmless(text))
    }

    /// One write adds them all, so that they don't mix with another process's lines.
    pub(super) fn append(&self, lines: &str) -> io::Result<()> {
        let folder = self.file.parent().unwrap_or(&self.file);
        let mut file = append_privately(&self.file)
            .or_else(|_| create_private_folder(folder).and_then(|()| append_privately(&self.file)))?;
        let before = file.metadata()?.len();
        let header =
            if before == 0 { format!("# {:.6} {}\n", Timestamp::now(), self.cwd) } else { String::new() };
        file.write_all((header + lines).as_bytes())?;
        if before == 0 {
            prune_to_size(folder, MOST_FILES, MOST_BYTES);
        }
        if before + lines.len() as u64 >= FILE_BYTES { self.rotate(&file) } else { Ok(()) }
    }

    /// The lock and the second look keep two writers from both doing so, which would leave two files with next to nothing.
    fn rotate(&self, file: &File) -> io::Result<()> {
        let is_taken = matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock));
        if is_taken || fs::metadata(&self.file)?.len() < FILE_BYTES {
            return Ok(());
        }
        fs::rename(&self.file, self.file.with_extension("old.log"))
    }
}
