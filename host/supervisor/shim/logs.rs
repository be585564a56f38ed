//! The private log of a shimmed server: a small text file for each exit, with the end of its stderr.

use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::limits::MAX_FILE_BYTES;
use crate::os::files::{create_private_folder, files_in, prune, read_bounded, write_atomically};

/// The most exits that are kept of one server, and of all.
const KEPT_OF_ONE: usize = 20;
const KEPT: usize = 1024;

/// The logs of all servers.
#[derive(Clone)]
pub struct Logs(PathBuf);

impl Logs {
    /// The format's version is the name of a folder within this one.
    pub fn at(folder: &Path) -> Self {
        Self(folder.join("v1"))
    }

    /// The oldest first.
    pub fn read(&self, server: &str) -> Vec<String> {
        let prefix = prefix(server);
        let is_own =
            |file: &PathBuf| file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&prefix));
        let mut files: Vec<_> = files_in(&self.0).filter(is_own).collect();
        files.sort();
        let texts = files.iter().filter_map(|file| read_bounded(file, MAX_FILE_BYTES).ok());
        texts.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect()
    }

    pub(super) fn add(&self, server: &str, text: &str) -> io::Result<()> {
        let (prefix, now) =
            (prefix(server), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros());
        create_private_folder(&self.0)?;
        write_atomically(&self.0.join(format!("{prefix}{now}-{}.log", std::process::id())), text.as_bytes())?;
        prune(&self.0, &prefix, KEPT_OF_ONE).and(prune(&self.0, "", KEPT))
    }
}

/// A file's name has room for only so much of a server's.
fn prefix(server: &str) -> String {
    format!("{:.200}.", utf8_percent_encode(server, NON_ALPHANUMERIC).to_string())
}
