//! A history on disk: numbered segments of JSON lines, and the totals of those that have been removed.
//!
//! A writer takes no lock, so one that is stopped or killed holds up no other. It adds a record with one append, between
//! two newlines. What is left of a write that was cut short is then a line of its own, and never valid JSON.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::mem;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Episode, Record, Totals};
use crate::json::without_mark;
use crate::os::files::{append_privately, create_private_folder, files_in, read_bounded, write_atomically};

/// The format's version. Each version has its own folder, so that two releases can run side by side.
const FORMAT: &str = "v1";

/// A segment is full at `SEGMENT_BYTES`, and only the newest `SEGMENTS` are kept.
const SEGMENT_BYTES: u64 = 4 << 20;
const SEGMENTS: usize = 64;

/// The largest file that is read. Writers that append at the same time can overfill a segment, but not up to this size.
const MOST_BYTES: usize = 64 << 20;

/// The episodes of every process that writes to one folder. Its methods block.
#[derive(Clone, Debug)]
pub struct History {
    folder: PathBuf,
}

/// What a history holds.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Recalled {
    /// The episodes, in the order in which they started.
    pub episodes: Vec<Episode>,
    /// How many lines were passed over, such as those of a writer that was killed or found the disk full.
    pub unreadable: usize,
}

/// The totals of the segments that have been removed, up to and including number `through`.
#[derive(Default, Serialize, Deserialize)]
struct Folded {
    through: u64,
    totals: Totals,
}

impl History {
    /// The history in this folder, which need not exist.
    pub fn at(folder: impl AsRef<Path>) -> Self {
        Self { folder: folder.as_ref().join(FORMAT) }
    }

    /// All the episodes that are kept. With `since`, only those that are still open or were updated at or after that time.
    pub fn episodes(&self, since: Option<SystemTime>) -> io::Result<Recalled> {
        let (mut all, mut places) = (Recalled::default(), HashMap::new());
        for number in self.segments()? {
            let read = self.read(number, |Record { row, .. }| match places.get(&row.id) {
                Some(&place) => all.episodes[place] = row,
                None => {
                    places.insert(row.id.clone(), all.episodes.len());
                    all.episodes.push(row);
                }
            });
            match read {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                unreadable => all.unreadable += unreadable?,
            }
        }
        // All timestamps have the same format, so comparing them as text compares their times.
        if let Some(since) = since.and_then(|since| Timestamp::try_from(since).ok()) {
            let since = format!("{since:.3}");
            all.episodes.retain(|episode| episode.open || episode.updated >= since);
        }
        all.episodes.sort_by(|a, b| a.started.cmp(&b.started));
        Ok(all)
    }

    /// The totals over every episode that there has been, including those that are no longer kept.
    pub fn totals(&self) -> io::Result<Totals> {
        loop {
            let Folded { through, mut totals } = self.folded()?;
            let mut later = self.segments()?.into_iter().filter(|number| *number > through);
            let read = later.try_for_each(|number| self.read(number, |record| totals.add(&record)).map(drop));
            // If a writer has moved segments into the totals file meanwhile, some may have been missed, so read again.
            if self.folded()?.through == through {
                return read.and(Ok(totals));
            }
        }
    }

    #[doc(hidden)]
    pub fn append(&self, record: &Record) -> io::Result<()> {
        create_private_folder(&self.folder)?;
        let is_full =
            |number| fs::metadata(self.segment(number)).is_ok_and(|file| file.len() >= SEGMENT_BYTES);
        let (number, is_new) = match self.segments()?.pop() {
            Some(last) if !is_full(last) => (last, false),
            last => (last.unwrap_or_else(|| self.folded().unwrap_or_default().through) + 1, true),
        };
        let line = format!("\n{}\n", serde_json::to_string(record)?);
        append_privately(&self.segment(number))?.write_all(line.as_bytes())?;
        if is_new { self.fold() } else { Ok(()) }
    }

    /// Adds the oldest segments to the totals file, and then removes them.
    fn fold(&self) -> io::Result<()> {
        let segments = self.segments()?;
        let old = &segments[..segments.len().saturating_sub(SEGMENTS)];
        let Some(&through) = old.last() else { return Ok(()) };
        let lock = append_privately(&self.folder.join("lock"))?;
        if matches!(File::try_lock(&lock), Err(fs::TryLockError::WouldBlock)) {
            return Ok(());
        }
        let mut folded = match self.folded() {
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                fs::rename(self.totals_file(), self.totals_file().with_extension("damaged"))?;
                Folded::default()
            }
            folded => folded?,
        };
        for &number in old.iter().filter(|number| **number > folded.through) {
            self.read(number, |record| folded.totals.add(&record))?;
        }
        folded.through = folded.through.max(through);
        write_atomically(&self.totals_file(), &serde_json::to_vec(&folded)?)?;
        old.iter().try_for_each(|&number| fs::remove_file(self.segment(number)))
    }

    /// Passes each record of a segment to `each`, and returns how many lines could not be read.
    fn read(&self, number: u64, mut each: impl FnMut(Record)) -> io::Result<usize> {
        let path = self.segment(number);
        let bytes = read_bounded(&path, MOST_BYTES).map_err(|error| about(&path, &error))?;
        let (bytes, mut start) = (without_mark(&bytes), 0);
        let ends = memchr::memchr_iter(b'\n', bytes).chain([bytes.len()]);
        let lines = ends.map(|end| &bytes[mem::replace(&mut start, end + 1)..end]);
        let parse = |line| serde_json::from_str(str::from_utf8(line).ok()?).ok();
        Ok(lines.filter(|line| !line.trim_ascii().is_empty() && parse(line).map(&mut each).is_none()).count())
    }

    fn folded(&self) -> io::Result<Folded> {
        let path = self.totals_file();
        match read_bounded(&path, MOST_BYTES) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Folded::default()),
            bytes => serde_json::from_slice(&bytes.map_err(|error| about(&path, &error))?).map_err(|_| {
                let fix = "it is damaged; remove it, and the counters go on from the outages that are kept";
                about(&path, &io::Error::new(ErrorKind::InvalidData, fix))
            }),
        }
    }

    /// The numbers of the segments on disk, in order.
    fn segments(&self) -> io::Result<Vec<u64>> {
        if let Err(error) = fs::read_dir(&self.folder)
            && error.kind() != ErrorKind::NotFound
        {
            return Err(about(&self.folder, &error));
        }
        let number = |path: PathBuf| {
            let number = path.file_stem()?.to_str()?.parse::<u32>().ok()?.into();
            (path == self.segment(number)).then_some(number)
        };
        let mut numbers: Vec<_> = files_in(&self.folder).filter_map(number).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    fn segment(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{number:08}.jsonl"))
    }

    fn totals_file(&self) -> PathBuf {
        self.folder.join("totals.json")
    }
}

fn about(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
