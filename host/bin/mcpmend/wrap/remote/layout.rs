//! How a converted entry was written before. Without this it is still handed back, in a layout of ours.
//!
//! Each entry has a private file in `layouts-1/` of the data folder, with only the text that was written and removed. A placeholder
//! stands for the URL, each header's value and the shim's program, so the file still fits after one of those has changed.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fs, io};

use mcpmend::internal::config::MAX_FILE_BYTES;
use mcpmend::internal::files::{create_private_folder, read_bounded, write_atomically};
use mcpmend::internal::text::{Splice, spliced};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::shared::data_folder;

#[derive(Default, Serialize, Deserialize)]
pub struct Layout {
    #[serde(skip)]
    file: Option<PathBuf>,
    written: String,
    replaced: String,
    /// Each with how many bytes that were kept lie between it and what was written. That is negative if it came before.
    removed: Vec<(isize, String)>,
    /// A hash of those bytes.
    kept: String,
}

impl Layout {
    /// `splices` are those of the `text`'s conversion, and `env` has the variables of the converted entry.
    pub fn of(config: &Path, name: &str, text: &str, splices: &[Splice], env: &Value, program: &str) -> Self {
        let values = values(env, program);
        let marked =
            |text: &str| values.iter().fold(text.to_owned(), |text, (mark, value)| text.replace(value, mark));
        let ((anchor, written), mut removals) =
            (&splices[0], Vec::from_iter(splices[1..].iter().map(|(place, _)| place)));
        removals.sort_by_key(|place| place.start);
        let kept_in = |from: usize, to: usize| {
            let gone = removals.iter().filter(|it| from <= it.start && it.end <= to).map(|it| it.len());
            (to - from - gone.sum::<usize>()) as isize
        };
        let distance = |place: &Range<usize>| match place.end <= anchor.start {
            true => -1 - kept_in(place.end, anchor.start),
            false => kept_in(anchor.end, place.start),
        };
        let removed = removals.iter().map(|&place| (distance(place), marked(&text[place.clone()]))).collect();
        let (file, replaced) = (file_for(config, name), marked(&text[anchor.clone()]));
        let layout = Self { file, written: marked(written), replaced, removed, kept: String::new() };
        let after = spliced(text, splices.to_vec());
        Self { kept: layout.locate(&after, written).map(|(_, _, kept)| kept).unwrap_or_default(), ..layout }
    }

    /// Where the `written` text is now, where each removed one belongs, and the hash of what lies between them.
    fn locate(&self, text: &str, written: &str) -> Option<(Range<usize>, Vec<usize>, String)> {
        let start = text.find(written).filter(|_| !written.is_empty())?;
        let end = start + written.len();
        let place = |(distance, _): &(isize, _)| {
            if *distance < 0 {
                start.checked_add_signed(distance + 1)
            } else {
                end.checked_add_signed(*distance)
            }
        };
        let places = self.removed.iter().map(place).collect::<Option<Vec<_>>>()?;
        let (first, last) =
            places.iter().fold((start, end), |(first, last), at| (first.min(*at), last.max(*at)));
        let kept =
            Sha256::new().chain_update(text.get(first..start)?).chain_update(text.get(end..last)?).finalize();
        Some((start..end, places, hex::encode(&kept[..4])))
    }

    /// One that is missing or damaged counts as empty.
    pub fn read(config: &Path, name: &str) -> Self {
        let file = file_for(config, name);
        let stored = file
            .as_ref()
            .and_then(|file| serde_json::from_slice(&read_bounded(file, MAX_FILE_BYTES).ok()?).ok());
        Self { file, ..stored.unwrap_or_default() }
    }

    /// None unless the text still has what was written, and what lay between that and the removed parts.
    pub fn undo(&self, text: &str, env: &Value, program: &str) -> Option<String> {
        let values = values(env, program);
        let filled =
            |text: &str| values.iter().fold(text.to_owned(), |text, (mark, value)| text.replace(mark, value));
        let (written, places, _) =
            self.locate(text, &filled(&self.written)).filter(|(.., kept)| *kept == self.kept)?;
        let removed = places.into_iter().zip(&self.removed).map(|(at, (_, text))| (at..at, filled(text)));
        Some(spliced(text, removed.chain([(written, filled(&self.replaced))])))
    }

    pub fn emptied(self) -> Self {
        Self { file: self.file, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.written.is_empty()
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
        Vec::from_iter(('\u{f0000}'..).zip(all).map(|(mark, value)| (mark.to_string(), escaped(value))));
    values.retain(|(_, value)| value.len() >= 8);
    values.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
    values
}

/// As it stands between quotes.
fn escaped(value: &str) -> String {
    let quoted = Value::from(value).to_string();
    quoted[1..quoted.len() - 1].into()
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
