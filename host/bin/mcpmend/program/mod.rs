//! The files that a server is made of. A lazy server is started if they differ from those of its last good start, and a
//! watched one is restarted when they change.

mod sources;
mod watch;

use std::fs;
use std::path::{Path, PathBuf};

use mcpmend::internal::supervisor::shim::{FileNews, Shimmed};
use mcpmend::{Invocation, Settings};
use sha2::{Digest, Sha256};
use tokio::sync::mpsc::UnboundedSender;

use self::sources::Sources;
use crate::shared::glob::Glob;

/// Sends the news from a thread, so that a slow disk holds up no server.
pub fn follow(shimmed: &Shimmed, settings: &Settings, news: UnboundedSender<FileNews>) {
    let (server, globs) = (shimmed.server.clone(), settings.watch.get(&shimmed.name).cloned());
    let _ = std::thread::Builder::new().spawn(move || {
        let command = hash_of_command(&server);
        match globs {
            Some(globs) => watch::watch(&server.cwd, &globs, command, &news),
            None => drop(news.send(FileNews::Hash(command))),
        }
    });
}

pub fn matches_nothing(folder: &Path, globs: &[String]) -> bool {
    let globs = Vec::from_iter(globs.iter().flat_map(|text| Glob::parse(text)));
    Sources::default().scan(folder, &globs, |_| Ok(())).is_ok_and(|sources| sources.len() == 0)
}

/// It covers the program and each argument that names a file, such as a script or a config, by their places, sizes and times.
fn hash_of_command(server: &Invocation) -> u64 {
    let program = which::which_in(&server.program, server.var("PATH"), &server.cwd).ok();
    let arguments = server.args.iter().map(|argument| {
        let value = argument.to_str().filter(|it| it.starts_with('-')).and_then(|flag| flag.split_once('='));
        value.map_or_else(|| server.cwd.join(argument), |(_, value)| server.cwd.join(value))
    });
    let describe = |path: PathBuf| {
        let file = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?;
        Some((fs::canonicalize(path).ok()?, file.len(), file.modified().ok()))
    };
    hash(format!("{:?}", Vec::from_iter(program.into_iter().chain(arguments).map(describe))))
}

fn hash(bytes: impl AsRef<[u8]>) -> u64 {
    Sha256::digest(bytes)[..8].iter().fold(0, |hash, byte| hash << 8 | u64::from(*byte))
}
