//! The files that match a server's globs, with a hash of each.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use mcpmend::internal::files::{Stamp, read_bounded};
use walkdir::{DirEntry, WalkDir};

use super::hash;
use crate::shared::glob::Glob;

/// The most folders that are watched, each of which costs the user one of the system's watches, and the most entries in them.
const MOST_FOLDERS: usize = 2000;
const MOST_ENTRIES: usize = 50_000;

/// Of a larger file only the beginning and the length are compared.
const MOST_BYTES: usize = 8 << 20;

/// Wildcards don't go into these folders, nor into one that has such a file: they hold what tools have fetched or built.
const FETCHED: [&str; 2] = ["node_modules", "__pycache__"];
const SIGNS_OF_FETCHED: [&str; 2] = ["pyvenv.cfg", "CACHEDIR.TAG"];

#[derive(Default)]
pub struct Sources(BTreeMap<PathBuf, (Stamp, u64)>);

impl Sources {
    /// Reads only the files that may have changed since `self`. `watch` is given each folder in which a change could
    /// matter, before that is listed.
    pub fn scan(
        &self,
        folder: &Path,
        globs: &[Glob],
        mut watch: impl FnMut(&Path) -> Result<()>,
    ) -> Result<Self> {
        let (mut found, mut folders, mut entries) = (BTreeMap::new(), 0, 0);
        for glob in globs {
            let (base, text) =
                (folder.join(&glob.base), glob.rest.as_ref().map_or("**", |it| it.glob().glob()));
            // The base may yet be made, or be replaced.
            base.ancestors().skip(1).find(|above| above.is_dir()).map_or(Ok(()), &mut watch)?;
            let depth = if text.contains("**") { usize::MAX } else { text.split('/').count() };
            let walk = WalkDir::new(&base).follow_links(true).max_depth(depth).into_iter();
            for entry in
                walk.filter_entry(|entry| entry.depth() == 0 || !is_passed_over(entry, text)).flatten()
            {
                let (path, is_listed) = (entry.path(), entry.file_type().is_dir() && entry.depth() < depth);
                (folders, entries) = (folders + usize::from(is_listed), entries + 1);
                ensure!(
                    folders <= MOST_FOLDERS && entries <= MOST_ENTRIES,
                    "its globs reach over {MOST_FOLDERS} folders or {MOST_ENTRIES} files; begin each with the folder of the sources"
                );
                let is_match = |relative| glob.rest.as_ref().is_none_or(|rest| rest.is_match(relative));
                if is_listed {
                    watch(path)?;
                } else if entry.file_type().is_file() && path.strip_prefix(&base).is_ok_and(is_match) {
                    found.extend(self.read(path).map(|file| (path.to_owned(), file)));
                }
            }
        }
        Ok(Self(found))
    }

    fn read(&self, path: &Path) -> Option<(Stamp, u64)> {
        let stamp = Stamp::of(path)?;
        let known = self.0.get(path).filter(|(before, _)| *before == stamp).copied();
        known.or_else(|| {
            Some((stamp, hash(read_bounded(path, MOST_BYTES).ok()?) ^ path.metadata().ok()?.len()))
        })
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn has(&self, path: &Path) -> bool {
        self.0.contains_key(path)
    }

    /// It goes by their names and contents, so a save that changes nothing costs the server no state.
    pub fn hash(&self) -> u64 {
        hash(self.0.iter().map(|(path, (_, hash))| format!("{path:?}{hash}")).collect::<String>())
    }

    /// A file that only one of the two has, or that differs between them.
    pub fn difference<'a>(&'a self, other: &'a Self) -> Option<&'a PathBuf> {
        let contents = |sources: &Self, path: &Path| sources.0.get(path).map(|(_, hash)| *hash);
        self.0.keys().chain(other.0.keys()).find(|path| contents(self, path) != contents(other, path))
    }
}

/// As in a shell, a name that begins with a dot needs one in the glob.
fn is_passed_over(entry: &DirEntry, glob: &str) -> bool {
    let name = entry.file_name().to_string_lossy();
    if name.starts_with('.') && !glob.split(['/', '{', ',']).any(|part| part.starts_with('.')) {
        return true;
    }
    entry.file_type().is_dir()
        && (name == ".git"
            || FETCHED.contains(&&*name)
            || SIGNS_OF_FETCHED.iter().any(|sign| entry.path().join(sign).exists()))
}
