//! The file that keeps a server's [`Memory`] between runs.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::claude::Invocation;
use crate::os::files::{create_private_folder, prune, read_bounded, write_atomically};
use crate::shim::{MEMORY_BYTES, Memory};

const VERSION: u32 = 1;

/// The most files that are kept. The oldest go first.
const KEPT: usize = 256;

/// The variables that differ from one terminal, shell or conversation to the next, and name no account.
///
/// Each is an exact name. A pattern such as `*_SESSION_*` would also match a token, and give one account another's tools.
/// Codex, like some version managers, puts a folder with a random name on `PATH`.
const PASSING: &str = "_ OLDPWD PATH SHLVL \
    COLORTERM COLUMNS GPG_TTY LINES TERM TERM_PROGRAM TERM_PROGRAM_VERSION TERM_SESSION_ID WINDOWID \
    ALACRITTY_LOG ALACRITTY_SOCKET ALACRITTY_WINDOW_ID GNOME_TERMINAL_SCREEN GNOME_TERMINAL_SERVICE ITERM_SESSION_ID \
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
}

/// Its name is a hash of the command, the folder and the environment, less our own variables and those that the user calls `passing`.
pub fn path_for(cache: &Path, server: &Invocation, passing: &[String]) -> PathBuf {
    let is_passing = |name: &str| {
        name.starts_with("MCPMEND_")
            || PASSING.split(' ').any(|it| it == name)
            || passing.iter().any(|it| it == name)
    };
    let env: Vec<_> = server.env().iter().filter(|(name, _)| !is_passing(&name.to_string_lossy())).collect();
    let hash = Sha256::digest(format!("{:?}", (&server.program, &server.args, &server.cwd, env)));
    cache.join("servers").join(format!("{hash:x}.json"))
}

/// A file of another version, or a damaged one, counts as none.
pub fn read(path: &Path) -> Option<Memory> {
    // Answers are JSON within JSON, where escapes can double them.
    let file: File = serde_json::from_slice(&read_bounded(path, 2 * MEMORY_BYTES + 4096).ok()?).ok()?;
    (file.version == VERSION && file.memory.is_sound()).then_some(file.memory)
}

pub fn write(path: &Path, memory: Memory) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    create_private_folder(folder)?;
    write_atomically(path, &serde_json::to_vec(&File { version: VERSION, memory })?)?;
    prune(folder, "", KEPT)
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
        let read = serde_json::json!(read(&path).unwrap());
        assert!(
            kept["answers"].as_object().unwrap().len() == 2
                && ["answers", "probes"].iter().all(|key| read[key] == kept[key])
        );
    }
}
