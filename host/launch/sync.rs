//! Laying rows over a `.mcp.json` on disk.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::overlay::without;
use super::receipt::Receipt;
pub use super::receipt::{Audience, Retired};
use super::{Catalog, Row, overlay_mcp_servers};
use crate::claude::config::{Flaw, FlawKind, MCP_JSON, McpJson, flaw_of};
use crate::limits::MAX_FILE_BYTES;
use crate::os::files::{
    create_private_folder, lock_folder, read_bounded, replace_if_unchanged, write_atomically,
};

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
    let edit = Edit::of(folder, rows)?;
    if !dry_run {
        edit.write()?;
    }
    Ok(edit.synced)
}

/// A [`sync`] that keeps a receipt of what it has written, and so can take it back.
pub struct Syncing<'a> {
    /// Whole, with the rows of other agents.
    pub catalog: &'a Catalog,
    /// Whose rows are written.
    pub audience: Audience,
    /// The folder of the receipts. It is outside the projects, where an agent could forge one.
    pub receipts: Option<PathBuf>,
    /// Whether to remove what the catalog has dropped.
    pub prune: bool,
    /// Whether to write nothing.
    pub dry_run: bool,
}

impl Syncing<'_> {
    /// `folder` must be a real path. A receipt that can't be kept is an error only for pruning; otherwise it goes to `warn`.
    pub fn run(&self, folder: &Path, warn: impl Fn(SyncError)) -> Result<(Synced, Retired), SyncError> {
        let rows = self.audience.rows(self.catalog);
        let mut edit = Edit::of(folder, &rows)?;
        let name = hex::encode(&Sha256::digest(folder.as_os_str().as_encoded_bytes())[..16]) + ".json";
        let path = self.receipts.as_deref().unwrap_or(Path::new("~")).join(name);
        let io = |cause| SyncError::Io { path: path.clone(), cause };

        // It is written first: after a crash it may name too much, which the file then does not have.
        let (mut receipt, mut retired) = (self.sign(&path, &edit, &rows), Retired::default());
        if self.prune {
            let mut signed = receipt.map_err(io)?;
            retired = signed.retire(&edit.parse(edit.after.as_bytes())?, self.catalog);
            edit.after = without(&edit.after, &retired.pruned);
            receipt = Ok(signed);
        }
        if !self.dry_run {
            edit.write()?;
            let kept =
                receipt.and_then(|it| if retired.pruned.is_empty() { Ok(()) } else { keep(&path, &it) });
            kept.map_err(io).unwrap_or_else(warn);
        }
        Ok((edit.synced, retired))
    }

    fn sign(&self, path: &Path, edit: &Edit, rows: &[&Row]) -> io::Result<Receipt> {
        self.receipts.as_ref().ok_or_else(|| io::Error::other("there is no home; set HOME"))?;
        let before = match read_bounded(path, MAX_FILE_BYTES) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Receipt::default(),
            bytes => Receipt::parse(&bytes?).map_err(io::Error::other)?,
        };
        let mut receipt = before.clone();
        receipt.add(&edit.parse(&edit.before).map_err(io::Error::other)?, rows, &edit.synced, &self.audience);
        if receipt != before && !self.dry_run {
            keep(path, &receipt)?;
        }
        Ok(receipt)
    }
}

fn keep(path: &Path, receipt: &Receipt) -> io::Result<()> {
    create_private_folder(path.parent().unwrap_or(path))?;
    write_atomically(path, &serde_json::to_vec(receipt)?)
}

/// A `.mcp.json` with rows laid over it, not yet written.
struct Edit {
    path: PathBuf,
    before: Vec<u8>,
    after: String,
    synced: Synced,
    /// Two syncs at once must not lose each other's entries.
    _lock: Option<File>,
}

impl Edit {
    fn of(folder: &Path, rows: &[&Row]) -> Result<Self, SyncError> {
        let path = folder.join(MCP_JSON);
        let io = |cause| SyncError::Io { path: path.clone(), cause };
        let flawed = |flaw| SyncError::Flawed { path: path.clone(), flaw };
        let flaw_in = |row: &&Row| {
            Some((row.name.clone(), flaw_of(&row.name, &row.config).filter(|_| !row.is_skipped())?))
        };
        if let Some((name, kind)) = rows.iter().find_map(flaw_in) {
            return Err(SyncError::Row { path, name, kind });
        }
        let _lock = lock_folder(folder).map_err(io)?;
        let before = match read_bounded(&path, MAX_FILE_BYTES) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => b"{\n  \"mcpServers\": {}\n}\n".into(),
            read => read.map_err(io)?,
        };
        let (file, mut synced) = (McpJson::parse(&before).map_err(flawed)?, Synced::default());
        for row in rows {
            let list = match file.servers().get(&row.name) {
                _ if row.is_skipped() => &mut synced.skipped,
                Some(config) if *config == row.config => &mut synced.unchanged,
                Some(_) => &mut synced.replaced,
                None => &mut synced.added,
            };
            list.push(row.name.clone());
        }
        let after = overlay_mcp_servers(&String::from_utf8_lossy(&before), rows).map_err(flawed)?;
        McpJson::parse(after.as_bytes())
            .map_err(|flaw| io(io::Error::other(format!("with the catalog in it, {}", flaw.kind))))?;
        Ok(Self { path, before, after, synced, _lock })
    }

    fn parse<'a>(&self, text: &'a [u8]) -> Result<McpJson<'a>, SyncError> {
        McpJson::parse(text).map_err(|flaw| SyncError::Flawed { path: self.path.clone(), flaw })
    }

    fn write(&self) -> Result<(), SyncError> {
        if self.after.as_bytes() == self.before {
            return Ok(());
        }
        match self.path.exists() {
            true => replace_if_unchanged(&self.path, &self.before, self.after.as_bytes()),
            false => write_atomically(&self.path, self.after.as_bytes()),
        }
        .map_err(|cause| SyncError::Io { path: self.path.clone(), cause })
    }
}
