//! Writing journals on a thread of their own, so that a slow or full disk costs entries and never time.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::worker::Worker;
use crate::journal::{Recorder, StepRecord};
use crate::os::files::{append_privately, create_private_folder};

const HOUR: Duration = Duration::from_secs(3600);

/// At this size or age a journal is renamed to `.old.jsonl`, replacing the one before, and begun anew.
const FILE_BYTES: usize = 1 << 20;
const FILE_AGE: Duration = HOUR.saturating_mul(24);

/// Journals that have not been written to for this long are removed, and the oldest past this size in all.
const KEPT_FOR: Duration = HOUR.saturating_mul(7 * 24);
const FOLDER_BYTES: u64 = 2 << 30;

/// With more steps than this waiting for the disk, further ones are dropped.
const BACKLOG: usize = 4096;

pub(super) struct Writer {
    folder: PathBuf,
    worker: Worker<Shelf>,
}

impl Writer {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, worker: Worker::new("journal", BACKLOG) }
    }

    pub fn path_for(&self, pane: &str, seed: u64) -> PathBuf {
        let name: String =
            pane.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).take(64).collect();
        self.folder.join(format!("{name}-{:08x}.jsonl", seed as u32))
    }

    pub fn write(&self, pane: String, path: PathBuf, step: Box<StepRecord>) {
        self.worker.give(move |shelf| shelf.write(&pane, &path, *step));
    }

    pub fn flush(&self, patience: Duration) {
        self.worker.flush(patience);
    }
}

#[derive(Default)]
struct Shelf {
    files: HashMap<PathBuf, File>,
    swept: Option<Instant>,
}

impl Shelf {
    fn write(&mut self, pane: &str, path: &Path, step: StepRecord) {
        if let Err(error) = self.files.entry(path.into()).or_insert_with(File::new).append(pane, path, step) {
            tracing::debug!(%error, path = %path.display(), "a journal entry is lost");
        }
        if self.swept.is_none_or(|at| at.elapsed() >= HOUR) {
            self.swept = Some(Instant::now());
            self.files.retain(|_, file| file.begun.elapsed() < FILE_AGE);
            let _ = path.parent().map(sweep);
        }
    }
}

struct File {
    recorder: Recorder,
    bytes: usize,
    begun: Instant,
}

impl File {
    fn new() -> Self {
        Self { recorder: Recorder::default(), bytes: 0, begun: Instant::now() }
    }

    /// Opens the file for each entry: with thousands of panes, descriptors would run out.
    fn append(&mut self, pane: &str, path: &Path, step: StepRecord) -> io::Result<()> {
        let on_disk = fs::metadata(path).map_or(0, |file| file.len());
        // A length that is not ours means a failed write, or that somebody has removed the file.
        if self.bytes >= FILE_BYTES || on_disk != self.bytes as u64 {
            *self = Self::new();
            if on_disk > 0 {
                fs::rename(path, path.with_extension("old.jsonl"))?;
            }
        }
        if self.bytes == 0 {
            create_private_folder(path.parent().unwrap_or(path))?;
        }
        let lines = self.recorder.lines(pane, step);
        self.bytes += lines.len();
        append_privately(path)?.write_all(lines.as_bytes())
    }
}

/// A marker file sees to it that a thousand wrappers together sweep only once an hour.
fn sweep(folder: &Path) -> io::Result<()> {
    let age = |modified: SystemTime| modified.elapsed().unwrap_or_default();
    let marker = folder.join(".swept");
    if fs::metadata(&marker).and_then(|marker| marker.modified()).is_ok_and(|modified| age(modified) < HOUR) {
        return Ok(());
    }
    append_privately(&marker)?.set_modified(SystemTime::now())?;
    let paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    let mut journals: Vec<_> = (paths
        .filter(|path| path.extension().is_some_and(|extension| extension == "jsonl")))
    .filter_map(|path| {
        fs::metadata(&path).and_then(|file| Ok((age(file.modified()?), file.len(), path))).ok()
    })
    .collect();
    journals.sort();
    let mut total = 0;
    for (age, bytes, path) in journals {
        total += bytes;
        if age > KEPT_FOR || total > FOLDER_BYTES {
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}
