//! The CLI's settings files.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Scope;
use super::extensions::json_in;
use super::locations::user_dir;
use crate::claude::Invocation;
use crate::json::parse_json;
use crate::os::files::{files_in, real_path};

/// Where an administrator's settings are.
pub const MANAGED: [&str; 2] = ["/etc/claude-code", "/Library/Application Support/ClaudeCode"];

pub struct SettingsFile {
    /// For people.
    pub name: String,
    pub folder: PathBuf,
    pub json: Value,
    pub is_in_project: bool,
}

/// The user's and the project's.
pub fn usual_paths(cli: &Invocation) -> Vec<PathBuf> {
    let mut files: Vec<_> = by_scope(cli).map(|(_, path)| path).into();
    files.dedup();
    files
}

fn by_scope(cli: &Invocation) -> [(Scope, PathBuf); 3] {
    let root = real_path(&cli.cwd.join(cli.value("--project-config-root").unwrap_or(".")));
    [
        (Scope::User, user_dir(cli).join("settings.json")),
        (Scope::Project, root.join(".claude/settings.json")),
        (Scope::Local, root.join(".claude/settings.local.json")),
    ]
}

/// Those that the CLI reads, in rising order of precedence. A pipe that `--settings` names is left for the CLI to read.
pub fn all(cli: &Invocation) -> Vec<SettingsFile> {
    let file = |path: PathBuf, is_in_project| {
        let json = path.is_file().then(|| json_in(&path))??;
        Some(SettingsFile {
            name: path.display().to_string(),
            folder: path.parent()?.into(),
            json,
            is_in_project,
        })
    };
    let given = cli.values("--settings").into_iter().filter_map(|value| match parse_json(value.as_bytes()) {
        Ok(json) => Some(SettingsFile {
            name: "`--settings`".into(),
            folder: cli.cwd.clone(),
            json,
            is_in_project: false,
        }),
        Err(_) => file(cli.cwd.join(value), false),
    });
    let managed = MANAGED.iter().map(Path::new).flat_map(|folder| {
        [folder.join("managed-settings.json")].into_iter().chain(files_in(&folder.join("managed-settings.d")))
    });
    let usual = by_scope(cli).into_iter().filter(|(scope, _)| !cli.leaves_out(*scope));
    let usual = usual.filter_map(|(scope, path)| file(path, scope != Scope::User));
    usual.chain(given).chain(managed.filter_map(|path| file(path, false))).collect()
}

/// Whether any of them allows or denies a server by its command.
pub fn has_command_rules(cli: &Invocation) -> bool {
    all(cli).iter().any(|file| {
        let lists =
            ["allowedMcpServers", "deniedMcpServers"].into_iter().filter_map(|key| file.json[key].as_array());
        lists.flatten().any(|rule| rule.get("serverCommand").is_some())
    })
}

/// The `hooks` of each settings file and each plugin that the CLI reads.
pub fn all_hooks(cli: &Invocation) -> Vec<Value> {
    let files = all(cli);
    files.iter().map(|file| file.json["hooks"].clone()).chain(super::plugins::hooks(cli, &files)).collect()
}
