//! VS Code, as its documentation and its source have it. Which workspaces are trusted, only VS Code knows.

use std::path::{Path, PathBuf};

use mcpmend::internal::evidence::Dialect;
use mcpmend::internal::files::files_in;

use super::file::settings_in;
use super::remote::USUAL_FORM;
use super::shape::USUAL;
use super::start::{Variables, editors_env_file, fill_for_editor};
use super::{Adapter, Place, Scope, Server, Source, Start, Syntax, Unstarted};

pub static VSCODE: Adapter = Adapter {
    word: "vscode",
    title: "VS Code",
    client: "Visual Studio Code",
    table: "servers",
    entries: None,
    sources,
    merges: |_, _| false,
    trusts: |_| false,
    works_untrusted: true,
    turns_off: |_, _| None,
    forbids_shims,
    limits: |_| Default::default(),
    usual_start_limit: None,
    start,
    remote: &USUAL_FORM,
    shapes: USUAL,
    stops_at_flaw: false,
    ignored_keys: &[("environment", "Rename it to \"env\".")],
    dialect: Dialect {
        arguments: "\"args\"",
        variable: Some("${env:"),
        without_variables: "",
        start_limit: "",
    },
};

fn user_folders(place: &Place) -> [PathBuf; 2] {
    ["Code - Insiders", "Code"].map(|name| place.app_folder(name).join("User"))
}

fn sources(place: &Place) -> Vec<Source> {
    let (users, file) = (user_folders(place), |folder: PathBuf| folder.join("mcp.json"));
    let profiles = users.iter().flat_map(|user| files_in(&user.join("profiles"))).map(file);
    Source::all(Scope::Profile, Syntax::Jsonc, profiles)
        .chain(Source::all(Scope::User, Syntax::Jsonc, users.clone().map(file)))
        .chain(Source::all(Scope::Project, Syntax::Jsonc, [place.cwd.join(".vscode/mcp.json")]))
        .collect()
}

fn forbids_shims(place: &Place, source: &Source) -> Option<&'static str> {
    let users = user_folders(place);
    let mut rules = users
        .iter()
        .map(|user| user.join("settings.json"))
        .chain([Path::new("/etc/vscode/policy.json").into()]);
    if users.iter().any(|user| source.path.starts_with(user) && user.join("sync/mcp").exists()) {
        Some("skipped, as Settings Sync would copy this machine's path to your other machines")
    } else if rules.any(|file| settings_in(&file).to_string().contains("serverCommand")) {
        Some("skipped, as a `serverCommand` rule of VS Code's would no longer see its command")
    } else {
        None
    }
}

fn start(place: &Place, server: &Server) -> Result<Start, Unstarted> {
    let entry = server.entry.to_string();
    if ["${input:", "${config:", "${command:"].iter().any(|form| entry.contains(form)) {
        return Err(Unstarted::OutOfReach("it takes a value that only VS Code has"));
    }
    let fill = |text: &str, variables: &Variables<'_>| match text.strip_prefix("~/") {
        Some(rest) => place.home().join(fill_for_editor(rest, variables)).to_string_lossy().into_owned(),
        None => fill_for_editor(text, variables),
    };
    let mut start = Start::new(place, server, "env", fill);
    start.inherited.extend(editors_env_file(place, server));
    if let (Some(own), Some(inherited)) = (start.env.get_mut("PATH"), start.inherited.get("PATH")) {
        *own = format!("{inherited}:{own}");
    }
    Ok(start)
}
