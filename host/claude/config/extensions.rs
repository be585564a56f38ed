//! Plugins and agent files. They can define servers and hooks, and a restarted CLI reads them again.
//!
//! They may be thousands, so nothing is read at a start. A restart looks for files changed since then.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::{Value, json};
use walkdir::{DirEntry, WalkDir};

use super::Entry;
use crate::claude::Invocation;
use crate::json::{parse_json, without_mark};
use crate::limits::MAX_FILE_BYTES;
use crate::os::files::{changed_at, read_bounded};

const CHANGED: &str = "a plugin or an agent file has changed since the agent started";
const UNKNOWN: &str = "its plugins can't be checked for changes";

/// The most files and folders that are looked at under one root.
const MOST: usize = 50_000;

/// The kinds of file that say what a plugin runs. The scripts that they point to are not guarded.
const PLUGIN_FILES: [&str; 5] = ["json", "md", "mcpb", "dxt", "zip"];

/// The plugins and the main agent that a settings file chooses.
pub(super) fn chosen_in(settings: &Value) -> impl Iterator<Item = Entry> {
    let chosen = ["enabledPlugins", "extraKnownMarketplaces", "agent"].into_iter();
    chosen.filter_map(|key| Some(Entry::obstacle(CHANGED, json!([key, settings.get(key)?]), false)))
}

/// An obstacle for each root that has changed. `folders` are the project's, and those above it.
pub(super) fn changed_since(
    began: SystemTime,
    invocation: &Invocation,
    user_dir: &Path,
    folders: &[&Path],
) -> Vec<Entry> {
    let given = |flag| invocation.values(flag).into_iter().map(|path| invocation.cwd.join(path));
    let projects = folders.iter().map(PathBuf::from).chain(given("--add-dir"));
    let mut roots = Vec::<(_, &[_])>::new();
    for folder in projects.map(|project| project.join(".claude")).chain([user_dir.into()]) {
        // A skill's folder may hold a plugin.
        roots.extend([(folder.join("agents"), &["md"][..]), (folder.join("skills"), &["json"])]);
    }
    let plugins = given("--plugin-dir").chain(given("--agents")).chain(installed_plugins(user_dir));
    roots.extend(plugins.map(|root| (root, &PLUGIN_FILES[..])));

    let fetched =
        invocation.has_flag("--plugin-url").then(|| Entry::obstacle(UNKNOWN, "--plugin-url".into(), false));
    roots
        .iter()
        .filter_map(|(root, kinds)| changes_under(root, kinds, began, !root.starts_with(user_dir)))
        .chain(fetched)
        .collect()
}

pub(super) fn json_in(path: &Path) -> Option<Value> {
    parse_json(without_mark(&read_bounded(path, MAX_FILE_BYTES).ok()?)).ok()
}

/// What the CLI has noted of the installed plugins, and of their marketplaces.
pub(super) fn plugin_records(user_dir: &Path) -> [Value; 2] {
    ["installed_plugins.json", "known_marketplaces.json"]
        .map(|name| json_in(&user_dir.join("plugins").join(name)).unwrap_or_default())
}

/// Where they were copied to, and the local marketplaces, whose plugins may run where they are.
fn installed_plugins(user_dir: &Path) -> Vec<PathBuf> {
    let [installed, markets] = plugin_records(user_dir);
    let copies = installed["plugins"].as_object().into_iter().flat_map(|plugins| plugins.values());
    let copies = copies.filter_map(Value::as_array).flatten().map(|copy| &copy["installPath"]);
    let local = markets.as_object().into_iter().flat_map(|markets| markets.values());
    let local =
        local.filter(|market| market["source"]["path"].is_string()).map(|market| &market["installLocation"]);
    copies.chain(local).filter_map(Value::as_str).map(Into::into).collect()
}

/// A folder changes with whatever is moved or removed. But in the user's, the CLI keeps marks of its own.
fn changes_under(root: &Path, kinds: &[&str], began: SystemTime, with_folders: bool) -> Option<Entry> {
    let is_own =
        |entry: &DirEntry| ![".git", "node_modules", ".venv"].iter().any(|name| entry.file_name() == *name);
    let counts = |entry: &DirEntry| match entry.path().extension() {
        _ if entry.path_is_symlink() => true,
        _ if !entry.file_type().is_file() => with_folders,
        kind => entry.depth() == 0 || kind.is_some_and(|kind| kinds.iter().any(|known| kind == *known)),
    };
    let mut entries =
        WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_own);
    let changes: Vec<_> = (entries.by_ref().take(MOST).flatten().filter(counts))
        .filter_map(|entry| Some((changed_at(entry.path()).filter(|at| *at >= began)?, entry.into_path())))
        .collect();
    if entries.next().is_some() {
        return Some(Entry::obstacle(UNKNOWN, root.to_string_lossy().into(), false));
    }
    (!changes.is_empty()).then(|| Entry::obstacle(CHANGED, format!("{changes:?}").into(), false))
}
