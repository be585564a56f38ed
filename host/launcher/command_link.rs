//! The path that stands for a server's `command` in Codex's config, or in an extension of Gemini CLI's.
//!
//! Those entries are merged key by key, so a project may replace `args` and keep `command`, or the reverse. A shim that
//! needed both would break either. So only `command` is changed, to a link whose path holds the server's name and its own command.

use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// Its path is `FOLDER/servers/NAME/COMMAND`, with the last two escaped as in a URL.
pub struct CommandLink {
    /// It is named `codex/HASH` or `gemini/HASH`.
    pub folder: PathBuf,
    /// The entry's.
    pub name: String,
    /// The one that the entry had.
    pub command: String,
}

impl CommandLink {
    /// None for any other path.
    pub fn parse(path: &Path) -> Option<Self> {
        let parts: Vec<_> = path.iter().rev().take(7).map(|part| part.to_str()).collect::<Option<_>>()?;
        let [command, name, "servers", _, "codex" | "gemini", _, "launchers"] = parts[..] else {
            return None;
        };
        let decode = |part| Some(percent_decode_str(part).decode_utf8().ok()?.into_owned());
        Some(Self { folder: path.ancestors().nth(3)?.into(), name: decode(name)?, command: decode(command)? })
    }

    /// Where the link is.
    pub fn path(&self) -> PathBuf {
        let [name, command] = self.escaped();
        self.folder.join("servers").join(name).join(command)
    }

    /// Whether both fit in the name of a file.
    pub fn fits(&self) -> bool {
        self.escaped().iter().all(|part| (1..=255).contains(&part.len()))
    }

    /// A link to the config that has the entry, if that is Codex's.
    pub fn codex_config(&self) -> Option<PathBuf> {
        self.folder.parent()?.ends_with("codex").then(|| self.folder.join("config.toml"))
    }

    fn escaped(&self) -> [String; 2] {
        [&self.name, &self.command].map(|text| utf8_percent_encode(text, ESCAPED).to_string())
    }
}
