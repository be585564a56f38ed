//! Every server that a config names, with where it is and what may keep it out.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::settings::{MANAGED, SettingsFile};
use super::{Configs, FlawKind, flaw_of};
use crate::claude::Invocation;
use crate::limits::MAX_SERVERS;

/// In rising order of precedence.
#[derive(Clone, Copy, Debug, PartialEq)]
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
        for listed in &mut self.listed {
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
}

impl Listed {
    /// A rule on commands or URLs is taken to match.
    fn setting_against(&self, settings: &Value) -> Option<&'static str> {
        let has = |key: &str, rule: &dyn Fn(&Value) -> bool| {
            settings[key].as_array().is_some_and(|all| all.iter().any(rule))
        };
        let names = |rule: &Value| rule["serverName"] == *self.name;
        let applies = |key: &&str| match *key {
            "disabledMcpjsonServers" => self.scope == Scope::Project && has(key, &|name| *name == *self.name),
            "deniedMcpServers" => has(key, &|rule| names(rule) || rule["serverName"].is_null()),
            "allowedMcpServers" => settings[key].is_array() && !has(key, &names),
            _ => self.scope != Scope::Plugin && (settings[key] == true || has(key, &|what| what == "mcp")),
        };
        ["disabledMcpjsonServers", "deniedMcpServers", "allowedMcpServers", "strictPluginOnlyCustomization"]
            .into_iter()
            .find(applies)
    }
}
