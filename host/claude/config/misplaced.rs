//! Servers in files that the CLI does not read. People keep such files for other uses too, so only a diagnosis asks.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::entry::looks_like_one;
use super::locations::{MAX_USER_CONFIG_BYTES, home, user_dir};
use super::{MCP_JSON, Unloaded};
use crate::claude::Invocation;
use crate::limits::{MAX_FILE_BYTES, MAX_SERVERS};
use crate::os::files::{read_bounded, real_path};
use crate::text;

/// In the project, or in the user's folder.
const NEAR_MISSES: [&str; 10] = [
    "mcp.json",
    ".mcp.jsonc",
    ".mcp.json.txt",
    ".MCP.json",
    "mcp_servers.json",
    "mcp-servers.json",
    "claude_desktop_config.json",
    ".claude.json",
    ".claude/mcp.json",
    ".claude/.mcp.json",
];

/// Other tools' files.
const IN_PROJECT: [&str; 2] = [".cursor/mcp.json", ".vscode/mcp.json"];
const IN_HOME: [&str; 2] = [
    ".config/Claude/claude_desktop_config.json",
    "Library/Application Support/Claude/claude_desktop_config.json",
];

/// The text of one of the files that the CLI has read. Empty if it can't be read now.
pub fn text_of(file: &Path) -> String {
    text::decode_lossy(&read_bounded(file, MAX_USER_CONFIG_BYTES).unwrap_or_default()).into_owned()
}

pub fn misplaced(cli: &Invocation) -> Vec<Unloaded> {
    let user_dir = user_dir(cli);
    let own = NEAR_MISSES.iter().flat_map(|name| [cli.cwd.join(name), user_dir.join(name)]);
    // The CLI reads the `.mcp.json` of its folder and of each one above that, and the home may not be among them.
    let in_home = Some(home(cli)).filter(|home| !real_path(&cli.cwd).starts_with(real_path(home)));
    let own = own
        .chain([user_dir.join(MCP_JSON)])
        .chain(in_home.map(|home| home.join(MCP_JSON)))
        .map(|path| (path, false));
    let foreign =
        IN_PROJECT.map(|name| cli.cwd.join(name)).into_iter().chain(IN_HOME.map(|name| home(cli).join(name)));
    let servers_in = |(path, is_foreign): (PathBuf, bool)| {
        let text = text::decode_lossy(&read_bounded(&path, MAX_FILE_BYTES).unwrap_or_default()).into_owned();
        let json: Value = jsonc_parser::parse_to_serde_value(&text, &Default::default()).unwrap_or_default();
        let entries = ["mcpServers", "servers"].into_iter().filter_map(|key| json[key].as_object()).flatten();
        let entries = entries.filter(|(_, entry)| looks_like_one(entry)).take(MAX_SERVERS);
        Vec::from_iter(entries.map(|(name, _)| Unloaded::Misplaced {
            path: path.clone(),
            server: name.clone(),
            is_foreign,
        }))
    };
    let files = own.chain(foreign.map(|path| (path, true)));
    files.filter(|(path, _)| path.is_file() && !cli.skips_project_servers()).flat_map(servers_in).collect()
}
