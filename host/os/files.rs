//! Reading and writing files, with limits, privately and atomically.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tempfile::{Builder, NamedTempFile};

/// Reads a regular file, but no more than one byte past `limit`: enough to tell that it is too large.
pub fn read_bounded(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open_regular(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads the last bytes of a regular file.
pub fn read_tail(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (open_regular(path)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(limit)))?;
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Opens a file to read it, unless it is a pipe or the like.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    // Opening a pipe would wait for its writer.
    #[cfg(unix)]
    options.custom_flags(libc::O_NONBLOCK);
    let file = options.read(true).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

/// Replaces a file in one step, through a symlink, keeping its mode. A new file is private to its owner.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    replace(path, bytes, |folder| NamedTempFile::new_in(folder))
}

/// The same, but a new file has the usual mode, so that other users may be able to read it.
pub fn publish_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    replace(path, bytes, |folder| Builder::new().make_in(folder, |path| File::create_new(path)))
}

fn replace(path: &Path, bytes: &[u8], make_in: fn(&Path) -> io::Result<NamedTempFile>) -> io::Result<()> {
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    draft(&path, bytes, make_in)?.persist(path).map(drop).map_err(|failure| failure.error)
}

/// Fails if replacing this file would undo what its owner has done to it.
pub fn check_replaceable(path: &Path) -> io::Result<()> {
    let file = fs::metadata(path)?;
    #[cfg(unix)]
    if file.nlink() > 1 {
        return Err(io::Error::other(
            "it has other hard links, which would keep the old text; edit it by hand",
        ));
    }
    // The first also holds for root, and the second for a file of another user's.
    if file.permissions().readonly() || OpenOptions::new().write(true).open(path).is_err() {
        return Err(io::Error::other("it is read-only; make it writable first"));
    }
    Ok(())
}

/// As [`write_atomically`], for a file that others may write at any moment. It fails unless the file still has the bytes from `before`.
pub fn replace_if_unchanged(path: &Path, before: &[u8], after: &[u8]) -> io::Result<()> {
    let path = fs::canonicalize(path)?;
    let file = draft(&path, after, |folder| NamedTempFile::new_in(folder))?;
    let check = |path: &Path| match read_bounded(path, before.len())? == before {
        true => Ok(()),
        false => Err(io::Error::other("it has changed meanwhile; run this again")),
    };
    check(&path)?;
    // An exchange keeps the old file, so that even an edit in the last instant is seen and put back.
    match exchange(file.path(), &path) {
        Ok(()) => check(file.path()).or_else(|error| exchange(file.path(), &path).and(Err(error))),
        Err(_) => file.persist(path).map(drop).map_err(|failure| failure.error),
    }
}

#[cfg(any(target_os = "linux", target_os = "macos"))]
fn exchange(a: &Path, b: &Path) -> io::Result<()> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    Ok(renameat_with(CWD, a, CWD, b, RenameFlags::EXCHANGE)?)
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn exchange(_: &Path, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// The new file beside the one at `path`, with that one's owner and mode.
fn draft(
    path: &Path,
    bytes: &[u8],
    make_in: fn(&Path) -> io::Result<NamedTempFile>,
) -> io::Result<NamedTempFile> {
    let mut file = make_in(path.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    if let Ok(old) = fs::metadata(path) {
        // Not everybody may give a file away.
        #[cfg(unix)]
        let _ = std::os::unix::fs::fchown(file.as_file(), Some(old.uid()), Some(old.gid()));
        file.as_file().set_permissions(old.permissions())?;
    }
    file.as_file().sync_all()?;
    Ok(file)
}

/// Opens a file to add to it. On Unix, a new one is private to its owner.
pub fn append_privately(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    options.mode(0o600);
    options.append(true).create(true).open(path)
}

/// On Windows it has the access of its parent.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    builder.mode(0o700);
    builder.recursive(true).create(path)
}

/// Waits for others who have locked the folder, and keeps them out until the result is dropped.
/// Where folders can't be locked, as on Windows, it only checks that there is one.
pub fn lock_folder(path: &Path) -> io::Result<Option<File>> {
    fs::metadata(path)?;
    Ok(File::open(path).ok().filter(|folder| folder.lock().is_ok()))
}

/// Whether it is a file that this user may run.
pub fn is_program(path: &Path) -> bool {
    #[cfg(unix)]
    return path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok();
    #[cfg(not(unix))]
    return path.is_file();
}

/// Nothing, if the folder can't be read.
pub fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Removes all but the newest files of a folder whose names begin in this way.
pub fn prune(folder: &Path, prefix: &str, kept: usize) -> io::Result<()> {
    let is_one =
        |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(prefix));
    let dated = |path: PathBuf| Some((Reverse(fs::metadata(&path).ok()?.modified().ok()?), path));
    let mut files: Vec<_> = files_in(folder).filter(is_one).filter_map(dated).collect();
    files.sort();
    files.iter().skip(kept).try_for_each(|(_, path)| fs::remove_file(path))
}

/// Removes the oldest files of a folder, until at most `kept` are left and they have at most so many `bytes`.
#[cfg(unix)]
pub fn prune_to_size(folder: &Path, kept: usize, bytes: u64) {
    let dated = |path: PathBuf| {
        let file = fs::metadata(&path).ok()?;
        Some((Reverse(file.modified().ok()?), file.len(), path))
    };
    let mut files: Vec<_> = files_in(folder).filter_map(dated).collect();
    files.sort();
    let mut total = 0;
    for (newer, (_, size, path)) in files.into_iter().enumerate() {
        total += size;
        if newer >= kept || total > bytes {
            let _ = fs::remove_file(path);
        }
    }
}

/// The path without symlinks, as other programs would write it; or as it is, if nothing is there.
pub fn real_path(path: &Path) -> PathBuf {
    dunce::canonicalize(path).unwrap_or_else(|_| path.into())
}

/// Whether a path that some program has written down is this one.
pub fn is_same_path(written: &str, path: &Path) -> bool {
    let plain = |path: &str| path.replace('\\', "/").to_lowercase();
    let path = path.to_string_lossy();
    if cfg!(windows) { plain(written) == plain(&path) } else { written == path }
}

/// Changes whenever a file is written or replaced, through any symlinks.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    identity: (u64, u64),
    bytes: u64,
    changed: Option<SystemTime>,
}

impl Stamp {
    /// None if nothing is there.
    pub fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        #[cfg(unix)]
        let identity = (file.dev(), file.ino());
        #[cfg(not(unix))]
        let identity = (0, 0);
        Some(Self { identity, bytes: file.len(), changed: change_time(&file) })
    }
}

/// When a symlink or its file was last written, moved or linked.
pub fn changed_at(path: &Path) -> Option<SystemTime> {
    [fs::symlink_metadata(path), fs::metadata(path)].iter().flatten().filter_map(change_time).max()
}

/// Unlike the modification time, this can't be set.
#[cfg(unix)]
fn change_time(file: &fs::Metadata) -> Option<SystemTime> {
    let since_epoch = std::time::Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32);
    Some(SystemTime::UNIX_EPOCH + since_epoch)
}

/// A copy keeps the modification time of its source, but is created anew.
#[cfg(not(unix))]
fn change_time(file: &fs::Metadata) -> Option<SystemTime> {
    file.modified().ok().max(file.created().ok())
}
