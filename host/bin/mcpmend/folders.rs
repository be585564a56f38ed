//! Finding the user's folders from a shim, though its agent may not pass on the variables that move them.
//!
//! A variable that a shim lacks is taken from its agent's own environment, or else from what `setup` or `wrap` has noted beside
//! the launcher. The server does not get it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::Result;
use mcpmend::internal::config::MAX_FILE_BYTES;
use mcpmend::internal::files::{read_bounded, write_atomically};
use mcpmend::internal::unix::{Process, set_variable};

use crate::adapters::Place;
use crate::shared::Launcher;

const VARIABLES: [&str; 6] = [
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "XDG_CACHE_HOME",
    "MCPMEND_CONFIG",
    "MCPMEND_RUNTIME_DIR",
];

/// In the launcher's folder. The number is the format's version.
const FILE: &str = "folders-1.json";

static ADOPTED: OnceLock<Vec<&'static str>> = OnceLock::new();

pub fn note_beside(launcher: &Launcher) -> Result<()> {
    let set = VARIABLES.into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?)));
    Ok(write_atomically(&launcher.folder().join(FILE), &serde_json::to_vec(&BTreeMap::from_iter(set))?)?)
}

/// Call it before this process has a second thread.
pub fn adopt() {
    let agent = Process::read(std::os::unix::process::parent_id()).map(|agent| Place::of(&agent).env);
    // With another home, the shim is meant to be apart from its agent.
    let agent = agent.filter(|env| env.get("HOME") == std::env::var("HOME").ok().as_ref());
    let known: BTreeMap<_, _> = noted().into_iter().chain(agent).flatten().collect();
    let lacking =
        VARIABLES.into_iter().filter(|name| std::env::var_os(name).is_none() && known.contains_key(*name));
    for name in ADOPTED.get_or_init(|| lacking.collect()) {
        set_variable(name, &known[*name]);
    }
}

/// The variables that this process was not started with.
pub fn adopted() -> impl Iterator<Item = &'static str> {
    ADOPTED.get().into_iter().flatten().copied()
}

/// A launcher starts this program by the link in its own folder.
fn noted() -> Option<BTreeMap<String, String>> {
    let folder = Launcher::folder_of(Path::new(&std::env::args_os().next()?)).map(PathBuf::from)?;
    serde_json::from_slice(&read_bounded(&folder.join(FILE), MAX_FILE_BYTES).ok()?).ok()
}
