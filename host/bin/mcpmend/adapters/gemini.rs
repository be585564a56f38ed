//! Gemini CLI. A settings file replaces another's entry whole, and changes an extension's key by key. A server does not get the
//! variables that look secret.

use std::path::{Path, PathBuf};

use mcpmend::internal::evidence::Dialect;
use mcpmend::internal::files::files_in;
use mcpmend::internal::http::{CHECKS_CERTIFICATES, Rules};
use mcpmend::internal::shim::AgentConfig;
use serde_json::Value;

use super::file::settings_in;
use super::remote::Form;
use super::server::texts;
use super::shape::Shape;
use super::start::{Variables, fill_between, variables_in};
use super::{Adapter, Place, Scope, Server, Source, Start, Syntax, Unstarted};

pub static GEMINI: Adapter = Adapter {
    word: "gemini",
    title: "Gemini CLI",
    client: "gemini-cli-mcp-client",
    table: "mcpServers",
    entries: None,
    sources: |place| extensions(place).chain(settings_files(place)).collect(),
    merges: |lower, higher| lower.syntax == Syntax::Json && higher.syntax != Syntax::Json,
    trusts,
    works_untrusted: false,
    turns_off,
    forbids_shims: |place, _| {
        is_sandboxed(place).then_some("skipped, as it runs in a container or on another machine")
    },
    limits: one_timeout,
    usual_start_limit: Some(600_000),
    start,
    remote: &Form {
        converts: true,
        rules: Rules::Gemini,
        url_keys: &["httpUrl", "url"],
        headers_key: "headers",
        env_key: "env",
        types: None,
        keeps_address: false,
        names_variables: false,
        neutral_keys: &["timeout", "trust", "description", "includeTools", "excludeTools"],
        obstacle: variable_in_url,
        other_projects: |_| Vec::new(),
    },
    shapes: &[("command", Shape::Text), ("args", Shape::Texts), ("env", Shape::Variables)],
    stops_at_flaw: false,
    ignored_keys: &[
        ("environment", "Rename it to \"env\"."),
        ("envFile", "Give the variables in \"env\", where `${NAME}` takes one from a `.env` file too."),
        ("enabled", "Run `gemini mcp disable` with its name."),
        ("disabled", "Run `gemini mcp disable` with its name."),
    ],
    dialect: Dialect {
        arguments: "\"args\"",
        variable: Some("${"),
        without_variables: "",
        start_limit: "\"timeout\" in its entry, in milliseconds",
    },
};

/// A variable with one of these in its name is not passed on.
const SECRET_WORDS: [&str; 10] =
    ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "KEY", "AUTH", "CREDENTIAL", "CREDS", "PRIVATE", "CERT"];

const SECRET_NAMES: [&str; 12] = [
    "CLIENT_ID",
    "DB_URI",
    "CONNECTION_STRING",
    "DATABASE_URL",
    "AWS_DEFAULT_REGION",
    "AZURE_CLIENT_ID",
    "AZURE_TENANT_ID",
    "SLACK_WEBHOOK_URL",
    "TWILIO_ACCOUNT_SID",
    "GOOGLE_CLOUD_PROJECT",
    "GOOGLE_CLOUD_ACCOUNT",
    "FIREBASE_PROJECT_ID",
];

/// For an agent whose `timeout`, in milliseconds, is for the start and for each call.
pub fn one_timeout(entry: &Value) -> AgentConfig {
    let limit = entry["timeout"].as_f64().filter(|ms| *ms >= 1.0).map(|ms| ms as u64);
    AgentConfig { connect_limit: limit, call_limit: limit, is_required: false }
}

fn user_folder(place: &Place) -> PathBuf {
    place.path("GEMINI_CLI_HOME").unwrap_or_else(|| place.home()).join(".gemini")
}

fn settings_files(place: &Place) -> impl Iterator<Item = Source> {
    let usual =
        if cfg!(target_os = "macos") { "/Library/Application Support/GeminiCli" } else { "/etc/gemini-cli" };
    let system = place
        .path("GEMINI_CLI_SYSTEM_SETTINGS_PATH")
        .unwrap_or_else(|| Path::new(usual).join("settings.json"));
    let defaults = place
        .path("GEMINI_CLI_SYSTEM_DEFAULTS_PATH")
        .unwrap_or_else(|| system.with_file_name("system-defaults.json"));
    let all = [
        (defaults, Scope::System),
        (user_folder(place).join("settings.json"), Scope::User),
        (place.cwd.join(".gemini/settings.json"), Scope::Project),
        (system, Scope::System),
    ];
    all.into_iter().map(|(path, scope)| Source { path, scope, syntax: Syntax::Commented })
}

fn settings(place: &Place) -> Vec<Value> {
    settings_files(place).map(|source| settings_in(&source.path)).collect()
}

/// Of two that have a server of one name, the first by its own name keeps that.
fn extensions(place: &Place) -> impl Iterator<Item = Source> {
    let mut folders =
        Vec::from_iter(files_in(&user_folder(place).join("extensions")).filter(|it| it.is_dir()));
    folders.sort();
    folders.into_iter().rev().map(|folder| {
        let installed = settings_in(&folder.join(".gemini-extension-install.json"));
        let linked = installed["source"].as_str().filter(|_| installed["type"] == "link").map(PathBuf::from);
        let scope =
            if linked.is_some() || folder.is_symlink() { Scope::LinkedExtension } else { Scope::Extension };
        Source { path: linked.unwrap_or(folder).join("gemini-extension.json"), scope, syntax: Syntax::Json }
    })
}

fn extension_of(server: &Server) -> Option<&Path> {
    Some(&server.sources[0]).filter(|source| source.syntax == Syntax::Json).map(|source| &*source.path)
}

/// Of the rules for this folder and those above it, the nearest decides.
fn trusts(place: &Place) -> bool {
    if let Some(said @ ("true" | "false")) = place.var("GEMINI_CLI_TRUST_WORKSPACE") {
        return said == "true";
    }
    let own = settings_files(place).filter(|it| it.scope != Scope::Project).map(|it| settings_in(&it.path));
    let asks =
        own.filter_map(|file| file["security"]["folderTrust"]["enabled"].as_bool()).last().unwrap_or(true);
    let file = place
        .path("GEMINI_CLI_TRUSTED_FOLDERS_PATH")
        .unwrap_or_else(|| user_folder(place).join("trustedFolders.json"));
    let rules = settings_in(&file);
    let applies = |(path, rule): &(&String, &Value)| {
        let folder = Path::new(path).ancestors().nth(usize::from(*rule == "TRUST_PARENT"));
        folder
            .and_then(|folder| folder.canonicalize().ok())
            .is_some_and(|folder| place.cwd.starts_with(folder))
    };
    let nearest = rules.as_object().into_iter().flatten().filter(applies).max_by_key(|(path, _)| path.len());
    !asks || nearest.is_some_and(|(_, rule)| rule == "TRUST_FOLDER" || rule == "TRUST_PARENT")
}

fn turns_off(place: &Place, server: &Server) -> Option<String> {
    let (all, folder, name) = (settings(place), user_folder(place), &*server.name);
    let names = |list: &Value| texts(list).any(|it| it == name);
    let is_extension_off =
        extension_of(server).filter(|_| server.sources.len() == 1).is_some_and(|manifest| {
            let (choices, here) = (
                settings_in(&folder.join("extensions/extension-enablement.json")),
                format!("{}/", place.cwd.display()),
            );
            let rules =
                texts(&choices[settings_in(manifest)["name"].as_str().unwrap_or_default()]["overrides"]);
            let applies = |rule: &&str| {
                let path = rule.trim_start_matches('!');
                path.strip_suffix('*').map_or(here == path, |above| here.starts_with(above))
            };
            rules.filter(applies).last().is_some_and(|rule| rule.starts_with('!'))
        });
    let why = match () {
        _ if all.iter().any(|file| names(&file["mcp"]["excluded"])) => "`mcp.excluded` in the settings",
        _ if all
            .iter()
            .map(|file| &file["mcp"]["allowed"])
            .any(|list| !list[0].is_null() && !names(list)) =>
        {
            "`mcp.allowed` in the settings"
        }
        _ if settings_in(&folder.join("mcp-server-enablement.json"))[name.trim().to_lowercase()]["enabled"]
            == false =>
        {
            "`gemini mcp disable`"
        }
        _ if is_extension_off => "`gemini extensions disable`",
        _ => return None,
    };
    Some(why.into())
}

/// It then runs in a container, with its servers.
fn is_sandboxed(place: &Place) -> bool {
    let is_on = |sandbox: &Value| {
        !matches!(sandbox.get("enabled").unwrap_or(sandbox), Value::Null | Value::Bool(false))
    };
    place.var("GEMINI_SANDBOX").is_some_and(|said| !["", "0", "false"].contains(&said))
        || settings(place).iter().any(|file| is_on(&file["tools"]["sandbox"]))
}

fn start(place: &Place, server: &Server) -> Result<Start, Unstarted> {
    if is_sandboxed(place) {
        return Err(Unstarted::OutOfReach("it runs in Gemini CLI's sandbox"));
    } else if extension_of(server).is_some_and(|manifest| !settings_in(manifest)["settings"][0].is_null()) {
        return Err(Unstarted::OutOfReach("its extension has settings, which only Gemini CLI can read"));
    }
    let place = with_defaults(place, env_file(place, &[]));
    let folder = extension_of(server).and_then(Path::parent);
    let fill = |text: &str, variables: &Variables<'_>| {
        let text = fill_between(text, "${", |inside| match (inside, folder, inside.split_once(":-")) {
            ("extensionPath", Some(folder), _) => Some(folder.to_string_lossy().into_owned()),
            ("workspacePath", Some(_), _) => Some(place.cwd.to_string_lossy().into_owned()),
            ("/" | "pathSeparator", Some(_), _) => Some("/".into()),
            (.., Some((name, default))) => Some(place.var(name).unwrap_or(default).into()),
            (name, ..) => variables.get(name),
        });
        fill_bare(&text, variables)
    };
    let all = settings(&place);
    let is_in = |list, name: &str| {
        all.iter()
            .any(|file| texts(&file["security"]["environmentVariableRedaction"][list]).any(|it| it == name))
    };
    let is_passed = |name: &str, value: &str| {
        is_in("allowed", name) || !(is_in("blocked", name) || looks_secret(name, value))
    };
    let mut start = Start::new(&place, server, "env", fill).inheriting(is_passed);
    start.inherited.insert("GEMINI_CLI".into(), "1".into());
    Ok(start)
}

/// The variables of the first `.env` file that Gemini CLI finds when it has these arguments. A project's file counts only if
/// the project is trusted.
fn env_file(place: &Place, args: &[String]) -> Vec<(String, String)> {
    let (home, all) = (place.home(), settings(place));
    let advanced =
        |key: &str| all.iter().rev().find_map(|file| file["advanced"].get(key)).unwrap_or(&Value::Null);
    let ignores_plain = advanced("ignoreLocalEnv") == true || args.iter().any(|it| it == "--ignore-env");
    let in_folder = |folder: &Path| {
        let plain = (!ignores_plain || folder == home).then(|| folder.join(".env"));
        [folder.join(".gemini/.env")].into_iter().chain(plain).find(|it| it.is_file())
    };
    let folders = place.cwd.ancestors().filter(|_| trusts(place));
    let Some(file) = folders.chain([&*home]).find_map(in_folder) else { return Vec::new() };
    let is_excluded = |name: &str| {
        !file.ends_with(".gemini/.env") && texts(advanced("excludedEnvVars")).any(|it| it == name)
    };
    variables_in(&file).into_iter().filter(|(name, _)| !is_excluded(name)).collect()
}

/// Adds the network settings of Gemini CLI's `.env` file, which its process does not show. It keeps a proxy's password from its
/// servers, and an entry must not name the variable, as `gemini mcp add` would write the value into the settings.
/// Root certificates are left out, as Node.js has loaded those before the file is read.
pub fn with_own_network(place: &Place, args: &[String]) -> Place {
    let mut own = env_file(place, args);
    own.retain(|(name, _)| name.to_lowercase().ends_with("_proxy") || name == CHECKS_CERTIFICATES);
    with_defaults(place, own)
}

/// A variable that is set already keeps its value.
fn with_defaults(place: &Place, variables: Vec<(String, String)>) -> Place {
    Place { env: variables.into_iter().chain(place.env.clone()).collect(), ..place.clone() }
}

/// Fills in each `$NAME`.
fn fill_bare(text: &str, variables: &Variables<'_>) -> String {
    let mut parts = text.split('$');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |done, part| {
        let (name, rest) =
            part.split_at(part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len()));
        let value = Some(name).filter(|name| !name.is_empty()).and_then(|name| variables.get(name));
        done + &value.map_or_else(|| format!("${part}"), |value| value + rest)
    })
}

/// Gemini CLI also knows the shapes of some tokens, which are left out here.
fn looks_secret(name: &str, value: &str) -> bool {
    let (name, authority) =
        (name.to_uppercase(), value.split_once("://").and_then(|(_, rest)| rest.split_once('@')));
    let is_secret = SECRET_WORDS.iter().any(|word| name.contains(word))
        || SECRET_NAMES.contains(&&*name)
        || authority.is_some_and(|(account, _)| account.contains(':'));
    is_secret && !name.starts_with("GEMINI_CLI_")
}

/// Gemini CLI fills in an entry's `env` twice, and its URL once. So a `$` in a variable's value would not reach a shim.
fn variable_in_url(_: &Place, entry: &Value) -> Option<&'static str> {
    let has_variable =
        GEMINI.remote.url_keys.iter().any(|key| entry[key].as_str().is_some_and(|url| url.contains('$')));
    has_variable.then_some("its URL has a variable, which Gemini CLI would fill in differently for a shim")
}
