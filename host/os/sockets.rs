//! Unix sockets, in a folder that only their user can open.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tokio::net::UnixListener as Listener;
pub use tokio::net::UnixStream as Stream;

pub fn user_id() -> u32 {
    rustix::process::getuid().as_raw()
}

/// Whoever can open the folder can use the sockets in it, or plant some.
pub fn check_private_folder(path: &Path) -> io::Result<()> {
    let folder = fs::symlink_metadata(path)?;
    if folder.is_dir() && folder.uid() == user_id() && folder.mode() & 0o077 == 0 {
        return Ok(());
    }
    let why = "it is not a folder that only you can open; remove it, or run `chmod 700` on it";
    Err(io::Error::new(io::ErrorKind::PermissionDenied, why))
}

/// A listening socket's file, which goes when this is dropped.
pub struct SocketFile(PathBuf);

impl SocketFile {
    pub fn bind(path: PathBuf) -> io::Result<(Self, Listener)> {
        // Between `bind` and `listen` it would refuse connections, and be cleared away as dead.
        let unlisted = path.with_extension("new");
        let listener = Listener::bind(&unlisted)?;
        fs::rename(unlisted, &path)?;
        Ok((Self(path), listener))
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// This machine's name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
