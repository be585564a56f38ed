//! Codex. It merges an entry key by key across all its files, fills in no variables, and passes on only a few.

use std::path::{Path, PathBuf};

use mcpmend::internal::config::repository;
use mcpmend::internal::evidence::Dialect;
use mcpmend::internal::files::files_in;
use mcpmend::internal::http::Rules;
use mcpmend::internal::shim::AgentConfig;
use mcpmend::internal::unix::parents_arguments;
use serde_json::Value;

use super::file::settings_in;
use super::remote::Form;
use super::shape::Shape;
use super::start::variables_in;
use super::{Adapter, Place, Scope, Server, Source, Start, Syntax, Unstarted};

pub static CODEX: Adapter = Adapter {
    word: "codex",
    title: "Codex",
    client: "codex-mcp-client",
    table: "mcp_servers",
    entries: None,
    sources: |place| sources(place, user_config(place)),
    merges: |_, _| true,
    trusts,
    works_untrusted: true,
    turns_off: |_, server| (server.entry["enabled"] == false).then(|| "`enabled` in its entry".into()),
    forbids_shims: |_, _| forbids_shims(),
    limits,
    usual_start_limit: Some(30_000),
    start,
    remote: &Form {
        converts: true,
        rules: Rules::Codex,
        url_keys: &["url"],
        headers_key: "http_headers",
        env_key: "env",
        types: None,
        keeps_address: false,
        names_variables: true,
        neutral_keys: &[
            "enabled",
            "required",
            "startup_timeout_sec",
            "startup_timeout_ms",
            "tool_timeout_sec",
            "enabled_tools",
            "disabled_tools",
            "default_tools_approval_mode",
            "supports_parallel_tool_calls",
            "tools",
            "name",
        ],
        obstacle: |_, _| None,
        other_projects,
    },
    shapes: SHAPES,
    stops_at_flaw: true,
    ignored_keys: &[
        ("environment", "Rename it to `env`."),
        ("envFile", "Give the variables in `env`, or name them in `env_vars`."),
        ("disabled", "Write `enabled = false`."),
        ("timeout", "Write `startup_timeout_sec` or `tool_timeout_sec`."),
    ],
    dialect: Dialect {
        arguments: "\"args\"",
        variable: None,
        without_variables: "Write the value itself. To pass on a variable of the agent's, name it in `env_vars` instead.",
        start_limit: "`startup_timeout_sec` in its entry",
    },
};

const SHAPES: &[(&str, Shape)] = &[
    ("command", Shape::Text),
    ("args", Shape::Texts),
    ("env", Shape::Variables),
    ("cwd", Shape::Text),
    ("enabled", Shape::Flag),
    ("required", Shape::Flag),
    ("startup_timeout_sec", Shape::Number),
    ("tool_timeout_sec", Shape::Number),
    ("url", Shape::Absent),
    ("bearer_token_env_var", Shape::Absent),
    ("http_headers", Shape::Absent),
    ("env_http_headers", Shape::Absent),
];

/// How much of a project is searched for more of Codex's files.
const MOST_SEARCHED: usize = 50_000;

const SYSTEM_FOLDER: &str = "/etc/codex";

/// All that a server gets of Codex's environment, unless its entry names more in `env_vars`.
const PASSED: [&str; 14] = [
    "HOME",
    "LOGNAME",
    "PATH",
    "SHELL",
    "USER",
    "LANG",
    "LC_ALL",
    "TERM",
    "TMPDIR",
    "TZ",
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
];

fn user_config(place: &Place) -> PathBuf {
    place.path("CODEX_HOME").unwrap_or_else(|| place.home().join(".codex")).join("config.toml")
}

fn sources(place: &Place, user: PathBuf) -> Vec<Source> {
    let system = |name| Source::all(Scope::System, Syntax::Toml, [Path::new(SYSTEM_FOLDER).join(name)]);
    let mut profiles = Vec::from_iter(files_in(user.parent().unwrap_or(&user)));
    profiles.retain(|path| path.to_string_lossy().ends_with(".config.toml"));
    profiles.sort();
    let project = place.folders_from(place.repository().unwrap_or(&place.cwd));
    system("config.toml")
        .chain(Source::all(Scope::User, Syntax::Toml, [user]))
        .chain(Source::all(Scope::Profile, Syntax::Toml, profiles))
        .chain(Source::all(
            Scope::Project,
            Syntax::Toml,
            project.map(|folder| folder.join(".codex/config.toml")),
        ))
        .chain(system("managed_config.toml"))
        .collect()
}

/// The files in the folders below a project's own. Codex lays them over that one when it is started there.
pub fn below(project: &Source) -> Vec<Source> {
    let top = project.path.ancestors().nth(2).unwrap_or(&project.path);
    let is_own = |entry: &walkdir::DirEntry| {
        ["node_modules", "target", ".git", ".venv"].iter().all(|name| entry.file_name() != *name)
    };
    let all = walkdir::WalkDir::new(top).into_iter().filter_entry(is_own).take(MOST_SEARCHED).flatten();
    let files =
        all.filter(|entry| entry.file_name() == ".codex").map(|entry| entry.path().join("config.toml"));
    Source::all(Scope::Project, Syntax::Toml, files).collect()
}

/// The files of the projects that the user's config names, as it does each that Codex has asked about.
fn other_projects(place: &Place) -> Vec<Source> {
    let user = settings_in(&user_config(place));
    let folders = user["projects"].as_object().into_iter().flatten().map(|(folder, _)| Path::new(folder));
    let files =
        folders.map(|folder| folder.join(".codex/config.toml")).filter(|file| *file != user_config(place));
    Source::all(Scope::Project, Syntax::Toml, files).collect()
}

/// Each file is judged by its own folder, or else by its repository, or else by the one that this is a worktree of.
fn trusts(place: &Place) -> bool {
    let user = settings_in(&user_config(place));
    let level = |folder: &Path| user["projects"][folder.to_str()?]["trust_level"].as_str();
    let usual = place.repository().and_then(level).or_else(|| level(&repository(&place.cwd)));
    let mut files =
        CODEX.sources(place).into_iter().filter(|it| it.scope == Scope::Project && it.path.exists());
    files.all(|file| file.path.ancestors().nth(2).and_then(level).or(usual) == Some("trusted"))
}

/// An administrator may list the servers that can run. Codex knows each by its command, which a shim would change.
pub fn forbids_shims() -> Option<&'static str> {
    let rules = settings_in(&Path::new(SYSTEM_FOLDER).join("requirements.toml"));
    rules
        .get("mcp_servers")
        .and(Some("skipped, as Codex's requirements.toml allows servers by their command"))
}

fn limits(entry: &Value) -> AgentConfig {
    let millis = |key: &str, unit: f64| Some((entry[key].as_f64()? * unit) as u64);
    AgentConfig {
        connect_limit: millis("startup_timeout_sec", 1000.0).or_else(|| millis("startup_timeout_ms", 1.0)),
        call_limit: millis("tool_timeout_sec", 1000.0),
        is_required: entry["required"] == true,
    }
}

fn start(place: &Place, server: &Server) -> Result<Start, Unstarted> {
    if server.entry.get("environment_id").is_some_and(|it| it != "local") {
        return Err(Unstarted::OutOfReach("it runs on another machine"));
    }
    let named = || server.entry["env_vars"].as_array().into_iter().flatten();
    let is_passed =
        |name: &str, _: &str| PASSED.contains(&name) || named().any(|it| it == name || it["name"] == name);
    Ok(Start::new(&with_env_file(place), server, "env", |text, _| text.into()).inheriting(is_passed))
}

/// The `.env` file beside the user's config overrides the environment, but for Codex's own variables.
fn with_env_file(place: &Place) -> Place {
    let (mut place, mut own) = (place.clone(), variables_in(&user_config(place).with_file_name(".env")));
    own.retain(|(name, _)| !name.to_uppercase().starts_with("CODEX_"));
    place.env.extend(own);
    place
}

/// For a shim, which can't tell which profile is in use or which project is trusted. So the most careful value of any layer
/// counts. `wrapped` is a link to the file that has the entry.
pub fn config_of(place: &Place, server: &str, wrapped: Option<&Path>) -> AgentConfig {
    let files = configs_for_shim(place, wrapped).map(|path| settings_in(&path));
    let flag = |flag: String| toml::from_str(&flag[flag.find("mcp_servers")?..]).ok();
    let layers = files.chain(parents_arguments().into_iter().filter_map(flag));
    let shorter = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).min();
    layers.map(|layer| limits(&layer["mcp_servers"][server])).fold(AgentConfig::default(), |a, b| {
        AgentConfig {
            connect_limit: shorter(a.connect_limit, b.connect_limit),
            call_limit: shorter(a.call_limit, b.call_limit),
            is_required: a.is_required || b.is_required,
        }
    })
}

/// The `hooks` of each of Codex's configs, and of the `hooks.json` beside each.
pub fn all_hooks(place: &Place, wrapped: Option<&Path>) -> Vec<Value> {
    let files =
        configs_for_shim(place, wrapped).flat_map(|config| [config.with_file_name("hooks.json"), config]);
    files.map(|path| settings_in(&path)["hooks"].clone()).collect()
}

/// Every config that Codex may have read. `wrapped` is a link to the file that has the shim's entry.
fn configs_for_shim(place: &Place, wrapped: Option<&Path>) -> impl Iterator<Item = PathBuf> + use<> {
    let own = wrapped.and_then(|link| link.read_link().ok()).map(|path| sources(place, path));
    CODEX.sources(place).into_iter().chain(own.into_iter().flatten()).map(|source| source.path)
}
