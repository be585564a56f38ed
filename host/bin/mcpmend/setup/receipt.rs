//! What `setup` and `wrap` have changed, so that `setup --undo` finds it all and `doctor` knows what to expect.
//!
//! It is `setup.json` in the data folder. It has paths and names, and nothing of a file's contents.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use mcpmend::internal::config::MAX_FILE_BYTES;
use mcpmend::internal::files::{read_bounded, write_atomically};
use serde::{Deserialize, Serialize};

use crate::adapters::Adapter;
use crate::shared::data_folder;
use crate::wrap::{Change, Direction};

const VERSION: u32 = 1;

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Receipt {
    /// The agents in whose own files every server is meant to have a shim.
    pub agents: BTreeSet<String>,
    /// The entries that have been given one, by file.
    pub entries: BTreeMap<PathBuf, BTreeSet<String>>,
    /// The shells' files that have mcpmend's lines.
    pub shells: BTreeSet<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Stored<R> {
    version: u32,
    #[serde(flatten)]
    receipt: R,
}

impl Receipt {
    pub fn read() -> Result<Self> {
        let path = path()?;
        let read = || {
            let bytes = match read_bounded(&path, MAX_FILE_BYTES) {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    return Ok(Self::default());
                }
                bytes => bytes?,
            };
            let Stored { version, receipt } =
                serde_json::from_slice(&bytes).context("it is damaged; remove it")?;
            ensure!(version == VERSION, "this release reads only version {VERSION}; upgrade mcpmend");
            Ok(receipt)
        };
        read().with_context(|| format!("can't read the list of what is set up, {}", path.display()))
    }

    /// An empty receipt has no file.
    pub fn write(&self) -> Result<()> {
        let path = path()?;
        let write = || match *self == Self::default() {
            true if path.exists() => fs::remove_file(&path),
            true => Ok(()),
            false => {
                fs::create_dir_all(path.with_file_name(""))?;
                write_atomically(
                    &path,
                    &serde_json::to_vec_pretty(&Stored { version: VERSION, receipt: self })?,
                )
            }
        };
        write().with_context(|| {
            format!("{} can't be written; set XDG_DATA_HOME to a folder that can", path.display())
        })
    }

    /// Whether a new shell has `mcpmend` on its `PATH`.
    pub fn has_shell(&self) -> bool {
        !self.shells.is_empty()
    }

    /// With an `agent`, the changes are to all its own files.
    pub fn note(&mut self, agent: Option<&Adapter>, changes: &[Change], direction: Direction) {
        let agent = agent.map(|agent| agent.word.to_owned());
        if direction == Direction::Unwrap {
            self.agents.retain(|word| Some(word) != agent.as_ref());
            for change in changes {
                let names = self.entries.entry(change.path.clone()).or_default();
                names.retain(|name| change.entries.iter().all(|entry| entry.name != *name));
                if !change.has_spared_any {
                    names.clear();
                }
            }
            self.entries.retain(|_, names| !names.is_empty());
            return;
        }
        self.agents.extend(agent);
        for change in changes.iter().filter(|change| !change.changed.is_empty()) {
            self.entries.entry(change.path.clone()).or_default().extend(change.changed.iter().cloned());
        }
    }
}

fn path() -> Result<PathBuf> {
    Ok(data_folder().context("there is no home folder; set HOME or XDG_DATA_HOME")?.join("setup.json"))
}
