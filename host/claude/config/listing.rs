//! Every server that a config names, with where it is and what may keep it out.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::settings::{MANAGED, SettingsFile};
use super::{Configs, FlawKind, Lookup, command_line, expand, flaw_of};
use crate::claude::Invocation;
use crate::claude::servers::{tool_name, tool_prefix};
use crate::json::texts;
use crate::limits::MAX_SERVERS;

/// In rising order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Scope {
    Plugin,
    User,
    Project,
    Local,
    /// By `--mcp-config`.
    Given,
}

impl Scope {
    /// As a status has it for a server's source.
    pub fn word(self) -> &'static str {
        match self {
            Self::Plugin => "plugin",
            Self::User => "user",
            Self::Project => "project",
            Self::Local => "local",
            Self::Given => "dynamic",
        }
    }
}

#[derive(Clone)]
pub struct Listed {
    pub name: String,
    pub scope: Scope,
    pub file: String,
    /// Its line and column, where it has a flaw and they are known.
    pub place: Option<(usize, usize)>,
    /// Holds secrets.
    pub config: Value,
    pub flaw: Option<FlawKind>,
    /// What explains it, should the CLI not load it.
    pub kept_out_by: Option<String>,
    /// Its command and arguments, or its URL, with the variables filled in. Holds secrets.
    pub start: Vec<String>,
}

impl std::fmt::Debug for Listed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Listed").field("name", &self.name).finish_non_exhaustive()
    }
}

impl Configs {
    /// Adds the entries of an `mcpServers` map, and returns them.
    pub(super) fn list(&mut self, scope: Scope, file: impl ToString, servers: &Value) -> &mut [Listed] {
        let before = self.listed.len();
        let servers = servers.as_object().into_iter().flatten().filter(|(_, config)| config["type"] != "sdk");
        self.listed.extend(servers.take(MAX_SERVERS).map(|(name, config)| Listed {
            name: name.clone(),
            scope,
            file: file.to_string(),
            place: None,
            config: config.clone(),
            flaw: flaw_of(name, config),
            kept_out_by: None,
            start: Vec::new(),
        }));
        &mut self.listed[before..]
    }

    /// `projects` is what the user's config has on this project.
    pub(super) fn note_exclusions(
        &mut self,
        cli: &Invocation,
        settings: &[SettingsFile],
        projects: &[(&Path, &Value)],
    ) {
        let exclusive =
            MANAGED.iter().map(|folder| Path::new(folder).join("managed-mcp.json")).find(|it| it.exists());
        let files = settings.iter().map(|file| (file.name.clone(), &file.json));
        let files: Vec<_> =
            files.chain(projects.iter().map(|(path, json)| (path.display().to_string(), *json))).collect();
        let denied = settings.iter().flat_map(|file| texts(&file.json["permissions"]["deny"]));
        let denied = denied.chain(cli.disallowed_tools());
        self.denied_tools = denied.filter(|rule| rule.starts_with("mcp__")).map(Into::into).collect();
        for listed in &mut self.listed {
            if listed.start.is_empty() {
                listed.fill_in(&|name| cli.var(name));
            }
            let by_setting = || {
                files
                    .iter()
                    .find_map(|(file, json)| Some(format!("`{}` in {file}", listed.setting_against(json)?)))
            };
            listed.kept_out_by = (cli.flag_against(listed.scope).map(|flag| format!("`{flag}`")))
                .or(listed.kept_out_by.clone())
                .or_else(|| exclusive.as_ref().map(|file: &PathBuf| file.display().to_string()))
                .or_else(by_setting);
        }
    }

    /// Whether a rule keeps this tool of this server from the model.
    pub fn denies(&self, server: &str, tool: &str) -> bool {
        let (prefix, name) = (tool_prefix(server), tool_name(server, tool));
        self.denied_tools.iter().any(|rule| fits(rule, &name) || prefix.strip_suffix("__") == Some(rule))
    }
}

/// A `*` stands for anything.
fn fits(pattern: &str, text: &str) -> bool {
    let Some((first, others)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = others.rsplit_once('*').unwrap_or(("", others));
    let inner = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    inner.is_some_and(|inner| {
        middle.split('*').try_fold(inner, |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
    })
}

impl Listed {
    pub(super) fn fill_in(&mut self, env: Lookup<'_>) {
        let words = self.config["url"].as_str().into_iter().chain(command_line(&self.config));
        self.start = words.map(|word| expand(word, env)).collect();
    }

    /// For a rule of `allowedMcpServers` or `deniedMcpServers`.
    fn is_meant_by(&self, rule: &Value) -> bool {
        let url = self.start.first().filter(|_| self.config["url"].is_string());
        rule["serverName"] == *self.name
            || rule["serverCommand"].as_array().is_some_and(|words| *words == self.start)
            || rule["serverUrl"].as_str().zip(url).is_some_and(|(pattern, url)| fits(pattern, url))
    }

    fn setting_against(&self, settings: &Value) -> Option<&'static str> {
        let has = |key: &str, rule: &dyn Fn(&Value) -> bool| {
            settings[key].as_array().is_some_and(|all| all.iter().any(rule))
        };
        let names = |rule: &Value| self.is_meant_by(rule);
        let applies = |key: &&str| match *key {
            "disabledMcpjsonServers" => self.scope == Scope::Project && has(key, &|name| *name == *self.name),
            "deniedMcpServers" => has(key, &names),
            "allowedMcpServers" => settings[key].is_array() && !has(key, &names),
            _ => self.scope != Scope::Plugin && (settings[key] == true || has(key, &|what| what == "mcp")),
        };
        ["disabledMcpjsonServers", "deniedMcpServers", "allowedMcpServers", "strictPluginOnlyCustomization"]
            .into_iter()
            .find(applies)
    }
}
