//! How a converted entry was written before. Without this it is still handed back, in a layout of ours.
//!
//! Each entry has a private file in `layouts-1/` of the data folder, with the stretch of text that was changed. A placeholder
//! stands for the URL, each header's value and the shim's program, so the file is no copy of a secret, and fits after one is renewed.

use std::path::{Path, PathBuf};
use std::{fs, io};

use mcpmend::internal::config::MAX_FILE_BYTES;
use mcpmend::internal::files::{create_private_folder, read_bounded, write_atomically};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::shared::data_folder;

#[derive(Default, Serialize, Deserialize)]
pub struct Layout {
    #[serde(skip)]
    file: Option<PathBuf>,
    before: String,
    after: String,
}

impl Layout {
    /// `env` has the variables of the converted entry.
    pub fn between(config: &Path, name: &str, before: &str, after: &str, env: &Value, program: &str) -> Self {
        let [before, after] = [before, after].map(|text| {
            values(env, program).iter().fold(text.to_owned(), |text, (mark, value)| text.replace(value, mark))
        });
        let alike = |a: &mut dyn Iterator<Item = char>, b: &mut dyn Iterator<Item = char>| -> usize {
            a.zip(b).take_while(|(a, b)| a == b).map(|(same, _)| same.len_utf8()).sum()
        };
        let start = alike(&mut before.chars(), &mut after.chars());
        let end = alike(&mut before[start..].chars().rev(), &mut after[start..].chars().rev());
        let changed = |text: &str| text[start..text.len() - end].into();
        Self { file: file_for(config, name), before: changed(&before), after: changed(&after) }
    }

    /// One that is missing or damaged counts as empty.
    pub fn read(config: &Path, name: &str) -> Self {
        let file = file_for(config, name);
        let stored = file
            .as_ref()
            .and_then(|file| serde_json::from_slice(&read_bounded(file, MAX_FILE_BYTES).ok()?).ok());
        Self { file, ..stored.unwrap_or_default() }
    }

    /// None unless the text still has the stretch that was written.
    pub fn undo(&self, text: &str, env: &Value, program: &str) -> Option<String> {
        let values = values(env, program);
        let marked = values.iter().fold(text.to_owned(), |text, (mark, value)| text.replace(value, mark));
        let undone = (!self.after.is_empty() && marked.contains(&self.after))
            .then(|| marked.replacen(&self.after, &self.before, 1))?;
        Some(values.iter().fold(undone, |text, (mark, value)| text.replace(mark, value)))
    }

    pub fn emptied(self) -> Self {
        Self { file: self.file, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.after.is_empty()
    }

    /// An empty one has no file.
    pub fn write(&self) -> io::Result<()> {
        match &self.file {
            Some(file) if self.is_empty() && file.exists() => fs::remove_file(file),
            Some(file) if !self.is_empty() => {
                create_private_folder(&file.with_file_name(""))?;
                write_atomically(file, &serde_json::to_vec(self)?)
            }
            _ => Ok(()),
        }
    }
}

/// Each value with its placeholder, which is a character for private use. The longest come first, as one may hold another.
/// A short value is no secret, and could be a part of any word.
fn values(env: &Value, program: &str) -> Vec<(String, String)> {
    let mut named =
        Vec::from_iter(env.as_object().into_iter().flatten().filter(|(name, _)| name.starts_with("MCP_")));
    named.sort_by_key(|(name, _)| *name);
    let all = [program].into_iter().chain(named.into_iter().filter_map(|(_, value)| value.as_str()));
    let mut values =
        Vec::from_iter(('\u{f0000}'..).zip(all).map(|(mark, value)| (mark.to_string(), value.to_owned())));
    values.retain(|(_, value)| value.len() >= 8);
    values.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
    values
}

fn file_for(config: &Path, name: &str) -> Option<PathBuf> {
    let config = config.canonicalize().ok()?;
    let hash = Sha256::new()
        .chain_update(config.as_os_str().as_encoded_bytes())
        .chain_update([0])
        .chain_update(name)
        .finalize();
    Some(data_folder()?.join("layouts-1").join(format!("{}.json", hex::encode(&hash[..8]))))
}
