//! Laying rows over a `.mcp.json` on disk.

use std::io;
use std::path::{Path, PathBuf};

use super::{Row, overlay_mcp_servers};
use crate::claude::config::{Flaw, FlawKind, MCP_JSON, McpJson, flaw_of};
use crate::limits::MAX_FILE_BYTES;
use crate::os::files::{lock_folder, read_bounded, write_atomically};

/// Why `.mcp.json` was left as it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum SyncError {
    #[error("{} is left as it is, because the CLI can't load it: {flaw}", path.display())]
    Flawed { path: PathBuf, flaw: Flaw },
    #[error("{} is left as it is, because the CLI would drop the row \"{name}\": {kind}; {}", path.display(), kind.fix())]
    Row { path: PathBuf, name: String, kind: FlawKind },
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
    let flaw_in =
        |row: &&Row| Some((row.name.clone(), flaw_of(&row.name, &row.config).filter(|_| !row.is_skipped())?));
    if let Some((name, kind)) = rows.iter().find_map(flaw_in) {
        return Err(SyncError::Row { path, name, kind });
    }
    // Two syncs at once must not lose each other's entries.
    let _lock = lock_folder(folder).map_err(io)?;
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
