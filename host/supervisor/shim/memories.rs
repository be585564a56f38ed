//! The file that keeps a server's [`Memory`] between runs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::claude::Invocation;
use crate::os::files::{
    changed_at, create_private_folder, files_in, open_regular, prune, read_bounded, write_atomically,
};
use crate::shim::{MEMORY_BYTES, Memory};

const VERSION: u32 = 1;
const FOLDER: &str = "servers";

/// The most files that are kept. The oldest go first.
const KEPT: usize = 256;

/// The variables that differ from one terminal, shell or conversation to the next, and name no account.
///
/// Each is an exact name. A pattern such as `*_SESSION_*` would also match a token, and give one account another's tools.
/// Codex, like some version managers, puts a folder with a random name on `PATH`.
const PASSING: &str = "_ OLDPWD PATH SHLVL \
    COLORTERM COLUMNS GPG_TTY LINES TERM TERM_PROGRAM TERM_PROGRAM_VERSION TERM_SESSION_ID WINDOWID \
    ALACRITTY_LOG ALACRITTY_SOCKET ALACRITTY_WINDOW_ID GNOME_TERMINAL_SCREEN GNOME_TERMINAL_SERVICE ITERM_SESSION_ID \
    GHOSTTY_SURFACE_ID KITTY_LISTEN_ON KITTY_PUBLIC_KEY TERMINATOR_UUID TILIX_ID WEZTERM_UNIX_SOCKET \
    DESKTOP_STARTUP_ID GIO_LAUNCHED_DESKTOP_FILE_PID XDG_ACTIVATION_TOKEN \
    MCFLY_HISTORY MCFLY_SESSION_ID P9K_TTY POSH_SESSION_ID _P9K_SSH_TTY _P9K_TTY \
    KITTY_PID KITTY_WINDOW_ID KONSOLE_DBUS_SERVICE KONSOLE_DBUS_SESSION KONSOLE_DBUS_WINDOW SHELL_SESSION_ID \
    VSCODE_GIT_IPC_HANDLE VSCODE_IPC_HOOK_CLI WEZTERM_PANE WSL_INTEROP WT_SESSION \
    ATUIN_HISTORY_ID ATUIN_SESSION FNM_MULTISHELL_PATH STARSHIP_SESSION_KEY npm_config_user_agent \
    STY TMUX TMUX_PANE WINDOW ZELLIJ_PANE_ID ZELLIJ_SESSION_NAME \
    INVOCATION_ID JOURNAL_STREAM SSH_CLIENT SSH_CONNECTION SSH_TTY SYSTEMD_EXEC_PID XDG_SESSION_ID \
    CLAUDE_CODE_CHILD_NOTES_DIR CLAUDE_CODE_ENTRYPOINT CLAUDE_CODE_LAUNCHED_BY_SESSION_IDS CLAUDE_CODE_MESSAGING_SOCKET \
    CLAUDE_CODE_MESSAGING_TOKEN CLAUDE_CODE_SESSION_ID CLAUDE_CODE_SHELL_PREFIX CLAUDE_CODE_SSE_PORT CLAUDE_PID \
    MCP_TIMEOUT OPENCODE_PID";

#[derive(Serialize, Deserialize)]
struct File {
    version: u32,
    #[serde(flatten)]
    memory: Memory,
    #[serde(default)]
    about: About,
}

/// What a file says for `doctor` and `setup`. No shim acts on it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct About {
    /// The server's name.
    pub server: String,
    /// Its folder.
    pub folder: String,
    /// A hash of its command and its folder.
    command: String,
    /// For a lazy server: the variables that the file's name depends on, each with one byte of a hash. That shows nearly every
    /// change, and is too little to confirm a guess at a value.
    variables: Option<BTreeMap<String, String>>,
    /// The server was lazy and had no file for this environment, and no shim has found this one since.
    pub was_missed: bool,
    /// What its last start has taken, in time and in resident memory.
    pub start_ms: u64,
    #[allow(missing_docs, reason = "as above")]
    pub bytes: u64,
}

impl About {
    pub(super) fn new(name: &str, server: &Invocation, passing: &[String], is_lazy: bool) -> Self {
        let command =
            hex::encode(Sha256::digest(format!("{:?}", (&server.program, &server.args, &server.cwd))));
        let hashed = |(name, value): (&OsString, &OsString)| {
            let hash = Sha256::digest(format!("{:?}", (&command, name, value)));
            (name.to_string_lossy().into(), hex::encode(&hash[..1]))
        };
        let variables = is_lazy.then(|| lasting_variables(server, passing).into_iter().map(hashed).collect());
        Self {
            server: name.into(),
            folder: server.cwd.to_string_lossy().into(),
            command,
            variables,
            was_missed: is_lazy,
            ..Self::default()
        }
    }

    /// The names of the variables that only one of the two has, or that they have with different values.
    /// None unless both are of one lazy command in one folder.
    pub fn differences<'a>(&'a self, other: &'a Self) -> Option<BTreeSet<&'a str>> {
        let (own, others) = self.variables.as_ref().zip(other.variables.as_ref())?;
        let differing = own.keys().chain(others.keys()).filter(|name| own.get(*name) != others.get(*name));
        (self.command == other.command).then(|| differing.map(String::as_str).collect())
    }
}

/// Its name is a hash of the command, the folder and the environment, less our own variables and those that the user calls `passing`.
pub(super) fn path_for(cache: &Path, server: &Invocation, passing: &[String]) -> PathBuf {
    let env = lasting_variables(server, passing);
    let hash = Sha256::digest(format!("{:?}", (&server.program, &server.args, &server.cwd, env)));
    cache.join(FOLDER).join(format!("{hash:x}.json"))
}

fn lasting_variables<'a>(server: &'a Invocation, passing: &[String]) -> Vec<(&'a OsString, &'a OsString)> {
    let is_passing = |name: &str| {
        name.starts_with("MCPMEND_")
            || PASSING.split(' ').any(|it| it == name)
            || passing.iter().any(|it| it == name)
    };
    server.env().iter().filter(|(name, _)| !is_passing(&name.to_string_lossy())).collect()
}

/// Reads it, and marks it as the latest in use, which `doctor` and the pruning go by.
pub(super) fn open(path: &Path) -> Option<(Memory, About)> {
    read(path).inspect(|_| drop(open_regular(path).and_then(|file| file.set_modified(SystemTime::now()))))
}

/// A file of another version, or a damaged one, counts as none.
fn read(path: &Path) -> Option<(Memory, About)> {
    // Answers are JSON within JSON, where escapes can double them.
    let file: File = serde_json::from_slice(&read_bounded(path, 2 * MEMORY_BYTES + (1 << 20)).ok()?).ok()?;
    (file.version == VERSION && file.memory.is_sound()).then_some((file.memory, file.about))
}

pub(super) fn write(path: &Path, memory: Memory, about: About) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    create_private_folder(folder)?;
    write_atomically(path, &serde_json::to_vec(&File { version: VERSION, memory, about })?)?;
    prune(folder, "", KEPT)
}

/// The last good starts in this cache, the latest in use first, each with what its client has called itself.
pub fn good_starts(cache: &Path) -> Vec<(String, About)> {
    let mut files = Vec::from_iter(files_in(&cache.join(FOLDER)));
    files.sort_by_cached_key(|path| Reverse(changed_at(path)));
    let starts = files.iter().filter_map(|path| read(path));
    let of_commands = starts.filter(|(_, about)| !about.command.is_empty());
    of_commands.filter_map(|(memory, about)| Some((memory.client_name()?.into(), about))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_version_1_is_found_under_its_name_and_read_whole() {
        let server =
            Invocation::new("/bin/sh", "/").args(["server.sh"]).envs([("DB_URL", "x"), ("PATH", "/bin")]);
        assert!(
            path_for("cache".as_ref(), &server, &[])
                .ends_with("5588f7c9e0f0b1a8be4d16445ef671c6d136f60db81454ab5bfbf9cad3eddcc6.json")
        );
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/shim-memory-1.json");
        let kept: serde_json::Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        let read = serde_json::json!(read(&path).unwrap().0);
        assert!(
            kept["answers"].as_object().unwrap().len() == 2
                && ["answers", "probes"].iter().all(|key| read[key] == kept[key])
        );
    }
}
