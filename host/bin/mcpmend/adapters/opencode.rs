//! opencode. It merges an entry key by key across all its files, passes on its whole environment, and never asks for trust.

use std::path::{Path, PathBuf};

use mcpmend::internal::config::MAX_FILE_BYTES;
use mcpmend::internal::evidence::Dialect;
use mcpmend::internal::files::{files_in, read_bounded};
use mcpmend::internal::http::Rules;
use mcpmend::internal::text::decode_lossy;

use serde_json::Value;

use super::file::{jsonc, settings_in};
use super::gemini::one_timeout;
use super::remote::Form;
use super::shape::Shape;
use super::start::{Variables, fill_between};
use super::{Adapter, Entries, Place, Scope, Server, Source, Start, Syntax, Unstarted};

pub static OPENCODE: Adapter = Adapter {
    word: "opencode",
    title: "opencode",
    client: "opencode",
    table: "mcp",
    entries: Some(entries),
    sources,
    merges: |_, _| true,
    // Somebody who has never run it has trusted nothing through it.
    trusts: |place| place.config_home().join("opencode").is_dir(),
    works_untrusted: true,
    turns_off,
    forbids_shims: |_, _| None,
    limits: one_timeout,
    usual_start_limit: Some(30_000),
    start,
    remote: &Form {
        converts: true,
        rules: Rules::Opencode,
        url_keys: &["url"],
        headers_key: "headers",
        env_key: "environment",
        types: Some(["remote", "local"]),
        keeps_address: true,
        names_variables: false,
        neutral_keys: &["enabled", "timeout"],
        obstacle: plugins,
        other_projects: |_| Vec::new(),
    },
    shapes: &[
        ("type", Shape::Word("local")),
        ("command", Shape::Line),
        ("environment", Shape::Variables),
        ("enabled", Shape::Flag),
    ],
    stops_at_flaw: true,
    ignored_keys: &[
        ("args", "Move the arguments into the list of \"command\"."),
        ("env", "Rename it to \"environment\"."),
        ("envFile", "Give the variables in \"environment\"."),
    ],
    dialect: Dialect {
        arguments: "the list of \"command\"",
        variable: Some("{env:"),
        without_variables: "",
        start_limit: "\"timeout\" in its entry, in milliseconds",
    },
};

/// Its servers are in `mcp`, or in `mcp.servers`. It fills in variables before it parses, so one may stand for a whole value.
fn entries(place: &Place, text: &str) -> Option<Entries> {
    let filled = || fill_between(text, "{env:", |name| Some(place.var(name).unwrap_or_default().into()));
    let mut all = jsonc(text)
        .or_else(|| jsonc(&filled()))?
        .get("mcp")
        .and_then(Value::as_object)
        .cloned()
        .unwrap_or_default();
    let mut take_setting = |key| {
        let is_entry = all.get(key).is_some_and(|it| it["type"].is_string() || it["command"].is_array());
        if is_entry { None } else { all.shift_remove(key) }
    };
    take_setting("timeout");
    if let Some(Value::Object(inner)) = take_setting("servers") {
        all.extend(inner);
    }
    // Of an entry with no `type`, opencode takes only whether it is enabled.
    for entry in all.values_mut().filter_map(Value::as_object_mut).filter(|it| !it.contains_key("type")) {
        if entry.contains_key("enabled") {
            entry.retain(|key, _| key != "url" && key != "headers");
        }
    }
    Some(all)
}

/// A shim reads its entry from the files, and a plugin can change the entry in opencode's memory.
fn plugins(place: &Place, _: &Value) -> Option<&'static str> {
    let has_plugins = |Source { path, .. }: &Source| {
        let (config, is_own) = (settings_in(path), path.parent().is_some_and(is_own_folder));
        ["plugin", "plugins"].iter().any(|name| {
            (is_own && files_in(&path.with_file_name(name)).next().is_some())
                || config[name].as_array().is_some_and(|all| !all.is_empty())
        })
    };
    sources(place)
        .iter()
        .any(has_plugins)
        .then_some("opencode has plugins, which can change a URL or a header unseen")
}

/// A project's config may also lie in the project's top folder, where a folder named `plugins` is not opencode's.
fn is_own_folder(folder: &Path) -> bool {
    folder.ends_with("opencode") || folder.ends_with(".opencode")
}

fn turns_off(_: &Place, server: &Server) -> Option<String> {
    let (key, _) =
        [("enabled", false), ("disabled", true)].into_iter().find(|(key, off)| server.entry[key] == *off)?;
    Some(format!("`{key}` in its entry"))
}

fn sources(place: &Place) -> Vec<Source> {
    let in_folder = |folder: PathBuf| ["opencode.json", "opencode.jsonc"].map(|name| folder.join(name));
    let files = |scope, folders: Vec<PathBuf>| {
        Source::all(scope, Syntax::Jsonc, folders.into_iter().flat_map(in_folder))
    };
    let (user, home) = (place.config_home().join("opencode"), place.home());
    let is_off =
        place.var("OPENCODE_DISABLE_PROJECT_CONFIG").is_some_and(|said| ["1", "true"].contains(&said));
    let project = || place.folders_from(place.repository().unwrap_or(Path::new("/"))).filter(|_| !is_off);
    // A file that a variable names may be anybody's. In a repository it is taken to be shared.
    let scope_of =
        |path: &Path| match place.repository().is_some_and(|top| path.starts_with(top) && top != home) {
            true => Scope::Project,
            false => Scope::User,
        };
    let named = place.path("OPENCODE_CONFIG").map(|path| Source {
        scope: scope_of(&path),
        path,
        syntax: Syntax::Jsonc,
    });
    let system =
        if cfg!(target_os = "macos") { "/Library/Application Support/opencode" } else { "/etc/opencode" };
    Source::all(Scope::User, Syntax::Jsonc, [user.join("config.json")])
        .chain(files(Scope::User, vec![user]))
        .chain(named)
        .chain(files(Scope::Project, project().map(Into::into).collect()))
        .chain(files(Scope::Project, project().map(|folder| folder.join(".opencode")).collect()))
        .chain(files(Scope::User, vec![home.join(".opencode")]))
        .chain(
            place
                .path("OPENCODE_CONFIG_DIR")
                .into_iter()
                .flat_map(|folder| files(scope_of(&folder), vec![folder])),
        )
        .chain(files(Scope::System, vec![system.into()]))
        .collect()
}

fn start(place: &Place, server: &Server) -> Result<Start, Unstarted> {
    let contents = |name: &str| {
        let path = match name.strip_prefix("~/") {
            Some(rest) => place.home().join(rest),
            None => server.source().path.parent()?.join(name),
        };
        Some(decode_lossy(&read_bounded(&path, MAX_FILE_BYTES).ok()?).trim().into())
    };
    let fill = |text: &str, variables: &Variables<'_>| {
        let text = fill_between(text, "{env:", |name| Some(variables.get(name).unwrap_or_default()));
        fill_between(&text, "{file:", contents)
    };
    let mut start = Start::new(place, server, "environment", fill);
    if start.words.iter().chain(start.env.values()).any(|text| text.contains("{file:")) {
        return Err(Unstarted::Flawed(
            "A `{file:…}` in its entry can't be read, which keeps opencode from starting.",
            "Correct that path.",
        ));
    }
    start.inherited.extend(["AGENT", "OPENCODE"].map(|name| (name.into(), "1".into())));
    Ok(start)
}
