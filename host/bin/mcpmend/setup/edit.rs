//! A planned change to one of the user's text files.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use mcpmend::internal::config::MAX_FILE_BYTES;
use mcpmend::internal::files::{check_replaceable, publish_atomically, read_bounded, replace_if_unchanged};

pub struct Edit {
    pub path: PathBuf,
    /// None if there is no such file.
    pub before: Option<Vec<u8>>,
    after: Option<Vec<u8>>,
}

impl Edit {
    /// `change` is given the file's bytes, and returns those that it is to have.
    pub fn plan(path: &Path, change: impl FnOnce(Option<&[u8]>) -> Result<Option<Vec<u8>>>) -> Result<Self> {
        let plan = || {
            let before = match read_bounded(path, MAX_FILE_BYTES) {
                Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => None,
                bytes => Some(bytes?),
            };
            let text = before.as_deref().unwrap_or_default();
            ensure!(
                text.len() <= MAX_FILE_BYTES && !text.contains(&0),
                "it is no plain text; save it as UTF-8"
            );
            Ok(Self { path: path.into(), after: change(before.as_deref())?, before })
        };
        plan().with_context(|| format!("{} is left as it is", path.display()))
    }

    pub fn is_needed(&self) -> bool {
        self.before != self.after
    }

    /// Fails unless the file can be replaced, or need not be.
    pub fn check(&self) -> Result<()> {
        if self.is_needed() && self.before.is_some() {
            check_replaceable(&self.path)
                .with_context(|| format!("{} is left as it is", self.path.display()))?;
        }
        Ok(())
    }

    pub fn make(&self) -> Result<()> {
        let path = &self.path;
        let made: io::Result<()> = match (&self.before, &self.after) {
            _ if !self.is_needed() => Ok(()),
            (Some(_), None) if !path.is_symlink() => fs::remove_file(path),
            (Some(before), after) => replace_if_unchanged(path, before, after.as_deref().unwrap_or_default()),
            (None, after) => fs::create_dir_all(path.with_file_name(""))
                .and_then(|()| publish_atomically(path, after.as_deref().unwrap_or_default())),
        };
        made.with_context(|| format!("{} is left as it is", path.display()))
    }
}
