//! Reading a server's logs, and following them as they grow and rotate.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use percent_encoding::percent_decode_str;

use super::{FILE_BYTES, Logs, Source, file_prefix};
use crate::os::files::{files_in, open_regular};

/// No writer lets a file grow so far.
const MOST_READ: u64 = 8 * FILE_BYTES;

/// One line of a log.
#[derive(Clone, Debug)]
pub struct Entry {
    /// When it was written.
    pub at: Timestamp,
    /// The server's folder.
    pub cwd: Arc<str>,
    /// The id of the agent's process.
    pub agent: u32,
    /// The pane that has the server's episodes.
    pub pane: String,
    /// Whose words it has.
    pub source: Source,
    /// Without a newline.
    pub text: String,
}

/// Reads all the logs of one server.
pub struct Reader {
    folder: PathBuf,
    prefix: String,
    /// How far each file has been read. A file is known by its first line, as its name changes when it is rotated.
    offsets: HashMap<String, u64>,
}

impl Logs {
    /// For this server, in whichever folders it has run.
    pub fn reader(&self, server: &str) -> Reader {
        Reader { folder: self.0.clone(), prefix: file_prefix(server), offsets: HashMap::new() }
    }

    /// The servers that have a log. A name may come more than once.
    pub fn servers(&self) -> Vec<String> {
        let name = |file: PathBuf| {
            Some(
                percent_decode_str(file.file_name()?.to_str()?.split('.').next()?).decode_utf8().ok()?.into(),
            )
        };
        files_in(&self.0).filter_map(name).collect()
    }
}

impl Reader {
    /// The last `most` of the wanted entries that have not been read yet, the oldest first.
    pub fn read(&mut self, most: usize, mut is_wanted: impl FnMut(&Entry) -> bool) -> Vec<Entry> {
        let is_own = |file: &PathBuf| {
            file.file_name().is_some_and(|it| it.to_string_lossy().starts_with(&self.prefix))
        };
        let (files, mut entries) = (Vec::from_iter(files_in(&self.folder).filter(is_own)), Vec::new());
        let trim = |entries: &mut Vec<Entry>| {
            entries.sort_by_key(|entry| entry.at);
            entries.drain(..entries.len().saturating_sub(most));
        };
        for file in files {
            // A file may be removed at any moment.
            entries.extend(self.read_file(&file).unwrap_or_default().into_iter().filter(&mut is_wanted));
            if entries.len() / 2 > most {
                trim(&mut entries);
            }
        }
        trim(&mut entries);
        entries
    }

    fn read_file(&mut self, path: &Path) -> io::Result<Vec<Entry>> {
        let (mut file, mut header, mut bytes) =
            (BufReader::new(open_regular(path)?), String::new(), Vec::new());
        (&mut file).take(MOST_READ).read_line(&mut header)?;
        let Some((_, cwd)) =
            header.strip_prefix("# ").and_then(|rest| rest.strip_suffix('\n')?.split_once(' '))
        else {
            return Ok(Vec::new());
        };
        let cwd = Arc::from(cwd);
        let offset = self.offsets.entry(header).or_default();
        file.seek(SeekFrom::Start(*offset))?;
        file.take(MOST_READ).read_to_end(&mut bytes)?;
        // A last line with no end is still being written.
        bytes.truncate(memchr::memrchr(b'\n', &bytes).map_or(0, |newline| newline + 1));
        *offset += bytes.len() as u64;
        Ok(String::from_utf8_lossy(&bytes).lines().filter_map(|line| parse(line, &cwd)).collect())
    }
}

fn parse(line: &str, cwd: &Arc<str>) -> Option<Entry> {
    let mut fields = line.splitn(5, ' ');
    let (at, agent) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
    let (pane, mark) = (percent_decode_str(fields.next()?).decode_utf8_lossy().into(), fields.next()?);
    let source = [Source::Server, Source::Mcpmend].into_iter().find(|source| source.mark() == mark)?;
    Some(Entry { at, cwd: cwd.clone(), agent, pane, source, text: fields.next()?.into() })
}
