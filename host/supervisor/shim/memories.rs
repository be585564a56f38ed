//! The file that keeps a server's [`Memory`] between runs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{Key, KeyInit, XChaCha20Poly1305};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::claude::Invocation;
use crate::os::files::{
    changed_at, create_private_folder, files_in, open_regular, prune, read_bounded, write_atomically,
};
use crate::shim::{MEMORY_BYTES, Memory};

const VERSION: u32 = 2;
const NONCE_BYTES: usize = 24;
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
    /// Version 1 has the memory's members here, as they are.
    #[serde(flatten)]
    plain: Option<Memory>,
    /// A nonce, and then the memory as JSON under XChaCha20-Poly1305.
    #[serde(default, with = "hex")]
    encrypted: Vec<u8>,
    /// What the client of the last good start has called itself.
    #[serde(default)]
    client: Option<String>,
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

/// Where one command's memory is kept, and the key that it is encrypted with. A server may put a password in what it lists.
#[derive(Clone)]
pub(super) struct MemoryFile {
    path: PathBuf,
    key: Key,
}

impl MemoryFile {
    /// The name and the key are two hashes of the command, the folder and the environment, less our own variables and those that
    /// the user calls `passing`. So the file can be read only by someone who has the server's secrets already.
    pub fn of(cache: &Path, server: &Invocation, passing: &[String]) -> Self {
        let account =
            format!("{:?}", (&server.program, &server.args, &server.cwd, lasting_variables(server, passing)));
        let path = cache.join(FOLDER).join(format!("{:x}.json", Sha256::digest(&account)));
        Self { path, key: Sha256::digest(format!("key of {account}")) }
    }

    /// Reads it, and marks it as the latest in use, which `doctor` and the pruning go by. A file of version 1 is encrypted now.
    pub fn open(&self) -> Option<(Memory, About)> {
        let File { plain, encrypted, about, .. } = read(&self.path)?;
        let is_plain = plain.is_some();
        let memory = plain.or_else(|| self.decrypt(&encrypted)).filter(Memory::is_sound)?;
        let _ = match is_plain {
            true => self.write(&memory, about.clone()),
            false => open_regular(&self.path).and_then(|file| file.set_modified(SystemTime::now())),
        };
        Some((memory, about))
    }

    pub fn write(&self, memory: &Memory, about: About) -> io::Result<()> {
        let (encrypted, client) = (self.encrypt(memory)?, memory.client_name().map(Into::into));
        let file = File { version: VERSION, plain: None, encrypted, client, about };
        let folder = self.path.parent().unwrap_or(&self.path);
        create_private_folder(folder)?;
        write_atomically(&self.path, &serde_json::to_vec(&file)?)?;
        prune(folder, "", KEPT)
    }

    /// The nonce is a hash of the key and the text, so no two texts share one.
    fn encrypt(&self, memory: &Memory) -> io::Result<Vec<u8>> {
        let text = serde_json::to_vec(memory)?;
        let nonce = &Sha256::new().chain_update(self.key).chain_update(&text).finalize()[..NONCE_BYTES];
        let encrypted = XChaCha20Poly1305::new(&self.key).encrypt(nonce.into(), &text[..]);
        Ok([nonce, &encrypted.map_err(|_| io::ErrorKind::FileTooLarge)?].concat())
    }

    fn decrypt(&self, bytes: &[u8]) -> Option<Memory> {
        let (nonce, encrypted) = bytes.split_at_checked(NONCE_BYTES)?;
        serde_json::from_slice(&XChaCha20Poly1305::new(&self.key).decrypt(nonce.into(), encrypted).ok()?).ok()
    }
}

fn lasting_variables<'a>(server: &'a Invocation, passing: &[String]) -> Vec<(&'a OsString, &'a OsString)> {
    let is_passing = |name: &str| {
        name.starts_with("MCPMEND_")
            || PASSING.split(' ').any(|it| it == name)
            || passing.iter().any(|it| it == name)
    };
    server.env().iter().filter(|(name, _)| !is_passing(&name.to_string_lossy())).collect()
}

/// A file of a later version, or a damaged one, counts as none.
fn read(path: &Path) -> Option<File> {
    // Answers are JSON within JSON, where escapes can double them, and hex doubles them again.
    let file: File = serde_json::from_slice(&read_bounded(path, 4 * MEMORY_BYTES + (2 << 20)).ok()?).ok()?;
    (file.version == if file.plain.is_some() { 1 } else { VERSION }).then_some(file)
}

/// The last good starts in this cache, the latest in use first, each with what its client has called itself.
pub fn good_starts(cache: &Path) -> Vec<(String, About)> {
    let mut files = Vec::from_iter(files_in(&cache.join(FOLDER)));
    files.sort_by_cached_key(|path| Reverse(changed_at(path)));
    let starts = files.iter().filter_map(|path| read(path));
    let of_commands = starts.filter(|file| !file.about.command.is_empty());
    let client =
        |file: &File| file.client.clone().or_else(|| Some(file.plain.as_ref()?.client_name()?.into()));
    of_commands.filter_map(|file| Some((client(&file)?, file.about))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_version_1_is_found_under_its_name_read_whole_and_encrypted() {
        let server =
            Invocation::new("/bin/sh", "/").args(["server.sh"]).envs([("DB_URL", "x"), ("PATH", "/bin")]);
        let cache = tempfile::tempdir().unwrap();
        let file = MemoryFile::of(cache.path(), &server, &[]);
        assert!(file.path.ends_with("5588f7c9e0f0b1a8be4d16445ef671c6d136f60db81454ab5bfbf9cad3eddcc6.json"));
        let old =
            std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/shim-memory-1.json"));
        let kept: serde_json::Value = serde_json::from_slice(&old.unwrap()).unwrap();
        assert!(kept["answers"].as_object().unwrap().len() == 2 && kept.to_string().contains("tools"));
        std::fs::create_dir(cache.path().join(FOLDER)).unwrap();
        std::fs::write(&file.path, kept.to_string()).unwrap();
        for _ in 0..2 {
            let read = serde_json::json!(file.open().unwrap().0);
            assert!(["answers", "probes"].iter().all(|key| read[key] == kept[key]));
            assert!(!std::fs::read_to_string(&file.path).unwrap().contains("tools"));
        }
        let other = MemoryFile::of(cache.path(), &server.envs([("DB_URL", "y")]), &[]);
        assert!(MemoryFile { path: file.path, ..other }.open().is_none());
    }
}
