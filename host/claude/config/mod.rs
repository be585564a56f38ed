//! Server configs as the CLI reads them.

mod approval;
mod entry;
mod extensions;
mod listing;
mod locations;
mod mcp_json;
mod misplaced;
mod plugins;
pub mod prefix;
mod settings;
mod start;
mod variables;

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

pub use approval::unapproved;
pub use entry::{command_line, flaw_of};
pub use listing::{Listed, Scope};
pub use locations::{Query, read, read_now, repository};
pub use mcp_json::{Flaw, FlawKind, McpJson};
pub use misplaced::{misplaced, text_of};
pub use plugins::{is_given_to_plugins, takes_user_config};
pub use settings::{all_hooks, has_command_rules};
pub use start::{Launch, Start};
pub use variables::{Lookup, expand, variables};

/// The name of a project's server list.
pub const MCP_JSON: &str = ".mcp.json";

/// What is on disk for one CLI, at one moment.
#[derive(Clone, Debug, Default)]
pub struct Configs {
    pub entries: Vec<Entry>,
    /// The contents of the file that `--settings` names.
    pub settings_file: Option<Value>,
    /// In rising order of precedence.
    pub listed: Vec<Listed>,
    pub unloaded: Vec<Unloaded>,
    /// Where the CLI looks for servers, whether or not there is a file.
    pub looked_in: Vec<PathBuf>,
    /// The files that it has taken servers from, or might have.
    pub files: Vec<PathBuf>,
    /// What the user's config says of this project and the folders above it: only their trust and approvals.
    pub about_project: Vec<Value>,
    /// The rules that keep servers' tools from the model.
    pub denied_tools: Vec<String>,
    /// Whether any settings file has a word on the shell prefix.
    pub sets_prefix: bool,
    /// Stands for all that the settings files hold. None if the one that `--settings` names can't be read, as with a pipe.
    pub settings: Option<Fingerprint>,
    /// Whether mcpmend's own shell prefix has been removed. The pane's owner looks for that.
    pub lacks_own_prefix: bool,
    /// Whether plugins and agents were looked at.
    pub for_restart: bool,
}

/// Servers that the CLI never gets to see.
#[derive(Clone, Debug)]
pub enum Unloaded {
    /// All of a `.mcp.json`.
    Flawed { path: PathBuf, flaw: Flaw },
    /// In a file that the CLI does not read. One that `is_foreign` is another tool's.
    Misplaced { path: PathBuf, server: String, is_foreign: bool },
    /// In a `.mcp.json`, but beside `mcpServers`.
    Outside { path: PathBuf, server: String },
    /// Before another of its name, in one file.
    Repeated { path: PathBuf, server: String },
    /// A file that a plugin's manifest names.
    Absent { path: PathBuf },
    /// The CLI does not look for servers in a settings file.
    InSettings { path: PathBuf, server: String },
}

/// One server's config, or a whole file that could not be read and so could define any server.
#[derive(Clone)]
pub struct Entry {
    pub name: Option<String>,
    /// Holds secrets.
    pub config: Value,
    /// Whether a reconnect reads it again. A restart reads everything.
    pub live: bool,
    /// Why it stands in a repair's way, where that is not a change to a server's config.
    pub objection: Option<&'static str>,
}

/// Stands for one server's name and config, without giving the config away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fingerprint([u8; 16]);

impl Fingerprint {
    /// The same for configs that differ only in layout and key order.
    pub fn of(name: &str, config: &Value) -> Self {
        let mut both = Value::from(vec![name.into(), config.clone()]);
        both.sort_all_objects();
        Self(*Sha256::digest(both.to_string()).first_chunk().expect("SHA-256 has 32 bytes"))
    }
}

impl Entry {
    /// The entries of an `mcpServers` map.
    pub fn all_in(servers: &Value, live: bool) -> impl Iterator<Item = Self> {
        let servers = servers.as_object().into_iter().flatten();
        servers.map(move |(name, config)| Self {
            name: Some(name.clone()),
            config: config.clone(),
            live,
            objection: None,
        })
    }

    /// The servers that a client gives in a request, rather than in files or arguments.
    pub fn all_in_request(request: &Value) -> impl Iterator<Item = Self> {
        ["mcpServers", "servers"].into_iter().flat_map(|key| Self::all_in(&request[key], false))
    }

    /// The CLI's parser takes some files that ours does not, so their bytes are watched instead.
    pub fn unreadable(bytes: &[u8], live: bool) -> Self {
        Self { name: None, config: format!("{:x}", Sha256::digest(bytes)).into(), live, objection: None }
    }

    /// Stands in a repair's way until a person approves it, as it is with these `details`.
    pub fn obstacle(objection: &'static str, details: Value, live: bool) -> Self {
        Self {
            name: None,
            config: format!("{:x}", Sha256::digest(details.to_string())).into(),
            live,
            objection: Some(objection),
        }
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(self.name.as_deref().unwrap_or_default(), &self.config)
    }

    pub fn read_by_reconnect_of(&self, server: &str) -> bool {
        self.live && self.name.as_ref().is_none_or(|name| name == server)
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry").field("name", &self.name).finish_non_exhaustive()
    }
}
