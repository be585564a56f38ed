//! The files that a supervisor reads and writes: the CLI's logs, and `.mcp.json`.

use std::fs;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use tempfile::NamedTempFile;

use super::unix;
use crate::config::{Flaw, MAX_FILE_BYTES, McpJson, parse_json};
use crate::launch::{MCP_JSON, Row, overlay_mcp_servers};
use crate::resume::Invocation;

/// How much of the end of a server's log is read.
const LOG_TAIL: u64 = 1 << 20;

/// Reads a regular file, but no more than one byte past `limit`: enough to tell that it is too large.
pub fn read_bounded(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let file = unix::open_without_waiting(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Replaces a file in one step, through a symlink, keeping its mode. A new file is private to its owner.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(bytes)?;
    if let Ok(old) = fs::metadata(&path) {
        unix::copy_access(&old, file.as_file())?;
    }
    file.as_file().sync_all()?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}

/// Why `.mcp.json` was left as it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum SyncError {
    #[error("{} is left as it is, because the CLI can't load it: {flaw}", path.display())]
    Flawed { path: PathBuf, flaw: Flaw },
    #[error("can't update {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

/// What laying rows over a `.mcp.json` changes, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Synced {
    /// New entries.
    pub added: Vec<String>,
    /// Entries that were different.
    pub replaced: Vec<String>,
    /// Entries that were the same already.
    pub unchanged: Vec<String>,
    /// Rows that a launch [leaves out](Row::is_skipped).
    pub skipped: Vec<String>,
}

/// Lays `rows` over the `.mcp.json` in `folder`, atomically, and only if that changes it. With
/// `dry_run` nothing is written. This blocks.
pub fn sync(folder: &Path, rows: &[&Row], dry_run: bool) -> Result<Synced, SyncError> {
    let path = folder.join(MCP_JSON);
    let io = |cause| SyncError::Io { path: path.clone(), cause };
    let flawed = |flaw| SyncError::Flawed { path: path.clone(), flaw };
    // Two syncs at once must not lose each other's entries. Where folders can't be locked, we go ahead.
    let lock = fs::File::open(folder).map_err(io)?;
    let _ = lock.lock();
    let bytes = match read_bounded(&path, MAX_FILE_BYTES) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => b"{\n  \"mcpServers\": {}\n}\n".into(),
        read => read.map_err(io)?,
    };
    let before = McpJson::parse(&bytes).map_err(flawed)?;
    let mut synced = Synced::default();
    for row in rows {
        let list = match before.servers().get(&row.name) {
            _ if row.is_skipped() => &mut synced.skipped,
            Some(config) if *config == row.config => &mut synced.unchanged,
            Some(_) => &mut synced.replaced,
            None => &mut synced.added,
        };
        list.push(row.name.clone());
    }
    let after = overlay_mcp_servers(&String::from_utf8_lossy(&bytes), rows).map_err(flawed)?;
    McpJson::parse(after.as_bytes())
        .map_err(|flaw| io(io::Error::other(format!("with the catalog in it, {}", flaw.kind))))?;
    if after.as_bytes() != bytes && !dry_run {
        write_atomically(&path, after.as_bytes()).map_err(io)?;
    }
    Ok(synced)
}

/// Keeps settings that came from a file off the command line, where other users could read them.
pub(super) fn move_settings_to_file(invocation: &mut Invocation) -> Option<NamedTempFile> {
    let inline = invocation.value("--settings").filter(|value| value.starts_with('{'))?;
    let mut file = NamedTempFile::with_suffix(".json").ok()?;
    file.write_all(inline.as_bytes()).ok()?;
    invocation.set_flag("--settings", file.path().to_str()?);
    Some(file)
}

/// What a stdio server last wrote to its stderr since `since`, from the CLI's own log of it.
/// The CLI writes that out once a second, so this blocks until it is there or the `deadline` has come.
pub(super) fn server_stderr(
    invocation: &Invocation,
    server: &str,
    since: SystemTime,
    deadline: Instant,
) -> Option<String> {
    loop {
        let stderr = logged_stderr(invocation, server, since);
        if stderr.is_some() || Instant::now() >= deadline {
            return stderr;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

pub(super) fn logged_stderr(invocation: &Invocation, server: &str, since: SystemTime) -> Option<String> {
    let dashed = |text: &str| {
        text.encode_utf16()
            .map(|unit| match u8::try_from(unit) {
                Ok(byte) if byte.is_ascii_alphanumeric() => char::from(byte),
                _ => '-',
            })
            .collect::<String>()
    };
    let home = || {
        Some(PathBuf::from(invocation.var("HOME")?).join(if cfg!(target_os = "macos") {
            "Library/Caches"
        } else {
            ".cache"
        }))
    };
    let cache = invocation.var("XDG_CACHE_HOME").map(PathBuf::from).or_else(home)?;
    let project = dashed(&fs::canonicalize(&invocation.cwd).ok()?.to_string_lossy());
    let logs = cache.join("claude-cli-nodejs").join(project).join(format!("mcp-logs-{}", dashed(server)));

    let dated = fs::read_dir(logs)
        .ok()?
        .flatten()
        .filter_map(|log| Some((log.metadata().ok()?.modified().ok()?, log.path())));
    let (_, newest) = dated.max().filter(|(modified, _)| *modified >= since)?;
    let mut file = unix::open_without_waiting(&newest).ok()?;
    file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(LOG_TAIL))).ok()?;
    let mut tail = Vec::new();
    file.take(LOG_TAIL).read_to_end(&mut tail).ok()?;
    let stderr = |line: &[u8]| {
        Some(parse_json(line).ok()?["error"].as_str()?.strip_prefix("Server stderr: ")?.to_owned())
    };
    tail.rsplit(|&byte| byte == b'\n').find_map(stderr)
}
