//! opencode. It merges an entry key by key across all its files, passes on its whole environment, and never asks for trust.

use std::path::{Path, PathBuf};

use mcpmend::internal::config::MAX_FILE_BYTES;
use mcpmend::internal::evidence::Dialect;
use mcpmend::internal::files::read_bounded;
use mcpmend::internal::text::decode_lossy;

use super::gemini::one_timeout;
use super::start::{Variables, fill_between};
use super::{Adapter, Place, Scope, Server, Source, Start, Syntax};

pub static OPENCODE: Adapter = Adapter {
    word: "opencode",
    title: "opencode",
    client: "opencode",
    table: "mcp",
    sources,
    merges: |_, _| true,
    // Somebody who has never run it has trusted nothing through it.
    trusts: |place| place.config_home().join("opencode").is_dir(),
    turns_off: Server::unless_enabled,
    forbids_shims: |_, _| None,
    limits: one_timeout,
    usual_start_limit: Some(30_000),
    start,
    lists_command: true,
    ignored_keys: &[
        ("args", "Move the arguments into the list of \"command\"."),
        ("env", "Rename it to \"environment\"."),
        ("envFile", "Give the variables in \"environment\"."),
        ("disabled", "Write \"enabled\": false."),
    ],
    dialect: Dialect {
        variable: Some("{env:"),
        without_variables: "",
        start_limit: "\"timeout\" in its entry, in milliseconds",
    },
};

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

fn start(place: &Place, server: &Server) -> Result<Start, &'static str> {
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
    start.inherited.extend(["AGENT", "OPENCODE"].map(|name| (name.into(), "1".into())));
    Ok(start)
}
