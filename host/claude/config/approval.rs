//! What a project's own files would have a headless CLI run, and the CLI in a terminal would ask about first.

use serde_json::Value;

use super::settings::{self, SettingsFile};
use super::{Configs, Listed, Scope, read_now};
use crate::claude::Invocation;
use crate::json::texts;

/// The settings that name a command which runs with no prompt given.
const COMMAND_SETTINGS: [&str; 6] =
    ["hooks", "apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh", "otelHeadersHelper"];

/// A line for each, with its variables as they are written.
pub fn unapproved(cli: &Invocation) -> Vec<String> {
    let Configs { listed, about_project, .. } = read_now(cli);
    let is_trusted = about_project.iter().any(|project| project["hasTrustDialogAccepted"] == true);
    // A project's settings count only once its folder is trusted, or it could approve itself.
    let (untrusted, trusted): (Vec<_>, Vec<_>) =
        settings::all(cli).into_iter().partition(|file| file.is_in_project && !is_trusted);
    let is_approved = |entry: &Listed| {
        trusted.iter().map(|file| &file.json).chain(&about_project).any(|json| {
            json["enableAllProjectMcpServers"] == true
                || texts(&json["enabledMcpjsonServers"]).any(|it| it == entry.name)
        })
    };
    let would_run = |entry: &&Listed| {
        entry.scope == Scope::Project && entry.kept_out_by.is_none() && entry.flaw.is_none()
    };
    let servers = listed.iter().filter(would_run).filter(|entry| !is_approved(entry)).map(describe);
    servers.chain(untrusted.iter().flat_map(commands_in)).collect()
}

fn describe(Listed { name, config, .. }: &Listed) -> String {
    let word = |word: &str| match word.is_empty() || word.contains(|c: char| c.is_whitespace() || c == '"') {
        true => Value::from(word).to_string(),
        false => word.into(),
    };
    let start = config["url"]
        .as_str()
        .map_or_else(|| super::command_line(config).map(word).collect::<Vec<_>>().join(" "), Into::into);
    let more = ["env", "headers", "headersHelper"]
        .into_iter()
        .filter_map(|key| Some(format!(", with {key} {}", config.get(key)?)));
    format!("{name}: {start}{}", more.collect::<String>())
}

fn commands_in(file: &SettingsFile) -> impl Iterator<Item = String> {
    let line = |key| file.json.get(key).map(|value: &Value| format!("`{key}` in {}: {value}", file.name));
    COMMAND_SETTINGS.into_iter().filter_map(line)
}
