//! What Codex's own configs say of a server, as far as a shim and `wrap` must respect it.

use std::path::{Path, PathBuf};

use mcpmend::internal::config::MAX_FILE_BYTES;
use mcpmend::internal::files::{files_in, read_bounded};
use mcpmend::internal::shim::AgentConfig;
use mcpmend::internal::text::decode;
use mcpmend::internal::unix::parents_arguments;
use toml::{Table, Value};

pub const SYSTEM_FOLDER: &str = "/etc/codex";

pub fn user_config() -> PathBuf {
    let given = std::env::var_os("CODEX_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    given.unwrap_or(std::env::home_dir().unwrap_or_default().join(".codex")).join("config.toml")
}

/// Whether an administrator lists the servers that may run. Codex knows each by its command, which a shim would change.
pub fn allows_servers_by_command() -> bool {
    read(&Path::new(SYSTEM_FOLDER).join("requirements.toml"))
        .is_some_and(|file| file.contains_key("mcp_servers"))
}

/// A shim can't tell which profile is in use or which project is trusted. So the most careful value of any layer counts.
pub fn config_of(server: &str, wrapped: Option<&Path>) -> AgentConfig {
    let user = wrapped.and_then(|link| link.read_link().ok()).unwrap_or_else(user_config);
    let profiles =
        files_in(user.parent().unwrap_or(&user)).filter(|it| it.to_string_lossy().ends_with(".config.toml"));
    let system = ["config.toml", "managed_config.toml"].map(|name| Path::new(SYSTEM_FOLDER).join(name));
    let cwd = std::env::current_dir().unwrap_or_default();
    let projects =
        cwd.ancestors().map(|folder| folder.join(".codex/config.toml")).filter(|path| *path != user);
    let files = profiles.chain(system).chain(projects).chain([user.clone()]).filter_map(|path| read(&path));
    let flags =
        parents_arguments().into_iter().filter_map(|flag| flag[flag.find("mcp_servers")?..].parse().ok());
    let entries: Vec<_> =
        files.chain(flags).filter_map(|layer| layer.get("mcp_servers")?.get(server).cloned()).collect();

    let shortest = |key: &str, unit: f64| {
        let number = |value: &Value| value.as_float().or(value.as_integer().map(|it| it as f64));
        entries.iter().filter_map(|entry| Some((number(entry.get(key)?)? * unit) as u64)).min()
    };
    AgentConfig {
        connect_limit: shortest("startup_timeout_sec", 1000.0)
            .or_else(|| shortest("startup_timeout_ms", 1.0)),
        call_limit: shortest("tool_timeout_sec", 1000.0),
        is_required: entries.iter().any(|entry| entry.get("required").and_then(Value::as_bool) == Some(true)),
    }
}

fn read(path: &Path) -> Option<Table> {
    decode(&read_bounded(path, MAX_FILE_BYTES).ok()?).ok()?.parse().ok()
}
