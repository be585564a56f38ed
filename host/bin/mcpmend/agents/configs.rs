//! Which servers an agent has configured, read by its first shim. The list only says what `status` should mention.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mcpmend::Invocation;
use mcpmend::internal::config::MAX_FILE_BYTES;
use mcpmend::internal::files::{files_in, read_bounded};
use mcpmend::internal::text::decode;
use mcpmend::internal::unix::Process;
use serde_json::{Map, Value};

use super::codex;
use crate::shared::registry::{AgentRecord, CLAUDE_CODE, Configured};

/// What the other agents call themselves in a handshake.
pub const CODEX: &str = "codex-mcp-client";
pub const GEMINI: &str = "gemini-cli-mcp-client";
const OPENCODE: &str = "opencode";

/// `client` is the agent's name for itself. Its own variables count, as it may pass few of them to its servers.
pub fn describe(client: &str, agent: &Process) -> AgentRecord {
    let [line, env] = agent.line_and_environment();
    let cwd = agent.cwd().or(std::env::current_dir().ok()).unwrap_or_default();
    let agent = Invocation::new(client, cwd)
        .args(line.split_terminator('\0').skip(1))
        .envs(env.split('\0').filter_map(|pair| pair.split_once('=')));
    let (files, table) = match client {
        CLAUDE_CODE => return AgentRecord::of_claude_code(&agent),
        CODEX => (codex_files(&agent), "mcp_servers"),
        GEMINI => (gemini_files(&agent), "mcpServers"),
        OPENCODE => (opencode_files(&agent), "mcp"),
        _ => (Vec::new(), ""),
    };
    // A later file changes an entry key by key.
    let mut entries = BTreeMap::<_, Map<_, _>>::new();
    for mut file in files.iter().filter_map(|path| read(path)) {
        let Some(Value::Object(servers)) = file.get_mut(table).map(Value::take) else { continue };
        for (name, entry) in servers {
            entries.entry(name).or_default().extend(entry.as_object().cloned().unwrap_or_default());
        }
    }
    let servers =
        entries.into_iter().filter_map(|(name, entry)| Configured::of(&name, &entry.into())).collect();
    AgentRecord { client: client.into(), cwd: agent.cwd, servers, problems: Vec::new() }
}

fn codex_files(agent: &Invocation) -> Vec<PathBuf> {
    let user = folder(agent, "CODEX_HOME").unwrap_or_else(|| home(agent).join(".codex")).join("config.toml");
    let system = Path::new(codex::SYSTEM_FOLDER).join("config.toml");
    [system, user].into_iter().chain(project(agent).map(|folder| folder.join(".codex/config.toml"))).collect()
}

fn gemini_files(agent: &Invocation) -> Vec<PathBuf> {
    let user = folder(agent, "GEMINI_CLI_HOME").unwrap_or_else(|| home(agent)).join(".gemini");
    let extensions = files_in(&user.join("extensions")).map(|folder| folder.join("gemini-extension.json"));
    extensions.chain([user.join("settings.json"), agent.cwd.join(".gemini/settings.json")]).collect()
}

fn opencode_files(agent: &Invocation) -> Vec<PathBuf> {
    let user =
        folder(agent, "XDG_CONFIG_HOME").unwrap_or_else(|| home(agent).join(".config")).join("opencode");
    let folders =
        [user.clone()].into_iter().chain(project(agent).flat_map(|it| [it.into(), it.join(".opencode")]));
    let files = folders.flat_map(|folder| ["opencode.json", "opencode.jsonc"].map(|name| folder.join(name)));
    [user.join("config.json")].into_iter().chain(files).chain(folder(agent, "OPENCODE_CONFIG")).collect()
}

/// The folders from the top of the agent's repository down to its own.
fn project(agent: &Invocation) -> impl Iterator<Item = &Path> {
    let top = agent.cwd.ancestors().position(|folder| folder.join(".git").exists()).unwrap_or(0);
    Vec::from_iter(agent.cwd.ancestors().take(top + 1)).into_iter().rev()
}

fn home(agent: &Invocation) -> PathBuf {
    folder(agent, "HOME").or_else(std::env::home_dir).unwrap_or_default()
}

fn folder(agent: &Invocation, variable: &str) -> Option<PathBuf> {
    agent.var(variable).filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn read(path: &Path) -> Option<Value> {
    let bytes = read_bounded(path, MAX_FILE_BYTES).ok()?;
    let text = decode(&bytes).ok()?;
    match path.extension().is_some_and(|extension| extension == "toml") {
        true => toml::from_str(&text).ok(),
        false => jsonc_parser::parse_to_serde_value(&text, &Default::default()).ok(),
    }
}
