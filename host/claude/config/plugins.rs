//! The servers that plugins bring.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::extensions::json_in;
use super::locations::user_dir;
use super::settings::SettingsFile;
use super::{Configs, FlawKind, Listed, MCP_JSON, McpJson, Scope, Unloaded};
use crate::claude::Invocation;
use crate::limits::MAX_FILE_BYTES;
use crate::os::files::read_bounded;

const MANIFEST: &str = ".claude-plugin/plugin.json";

/// Whether the CLI fills this variable in for a plugin's server.
pub fn is_given_to_plugins(variable: &str) -> bool {
    variable.starts_with("CLAUDE_")
}

impl Listed {
    /// The name of the plugin that it is from.
    pub fn plugin(&self) -> Option<&str> {
        self.name.split(':').nth(1).filter(|_| self.scope == Scope::Plugin)
    }

    pub fn is_in_manifest(&self) -> bool {
        self.file.ends_with(MANIFEST)
    }

    /// The CLI leaves out a plugin's server if another has the same.
    pub fn start(&self) -> String {
        ["command", "args", "url"].map(|key| self.config[key].to_string()).concat()
    }
}

impl Configs {
    pub(super) fn list_plugins(&mut self, cli: &Invocation, settings: &[SettingsFile]) {
        let read = |name| json_in(&user_dir(cli).join("plugins").join(name)).unwrap_or_default();
        let installed = read("installed_plugins.json");
        let markets = read("known_marketplaces.json");
        for (id, copies) in installed["plugins"].as_object().into_iter().flatten() {
            // One that no settings name is another project's.
            let Some(file) = settings.iter().rfind(|file| !file.json["enabledPlugins"][id].is_null()) else {
                continue;
            };
            let (name, market) = id.split_once('@').unwrap_or((id, ""));
            let kept_out_by = (file.json["enabledPlugins"][id] == false)
                .then(|| format!("`enabledPlugins` in {}", file.name));
            if let Some(root) = root_of(&copies[0], &markets[market]) {
                self.list_plugin(&root, name, kept_out_by);
            }
        }
        for root in cli.values("--plugin-dir").into_iter().map(|folder| cli.cwd.join(folder)) {
            self.list_plugin(&root, &root.file_name().unwrap_or_default().to_string_lossy(), None);
        }
    }

    fn list_plugin(&mut self, root: &Path, name: &str, kept_out_by: Option<String>) {
        let (manifest_path, before) = (root.join(MANIFEST), self.listed.len());
        let manifest = json_in(&manifest_path).unwrap_or_default();
        let declared = &manifest["mcpServers"];
        self.list_plugin_file(&root.join(MCP_JSON), kept_out_by.is_none());
        for part in declared.as_array().map_or(std::slice::from_ref(declared), Vec::as_slice) {
            match part.as_str().map(|path| root.join(path)) {
                Some(path)
                    if path.extension().is_some_and(|it| it == "json") && path != root.join(MCP_JSON) =>
                {
                    self.list_plugin_file(&path, kept_out_by.is_none())
                }
                _ => drop(self.list(Scope::Plugin, manifest_path.display(), part)),
            }
        }
        for listed in &mut self.listed[before..] {
            listed.name = format!("plugin:{}:{}", manifest["name"].as_str().unwrap_or(name), listed.name);
            listed.flaw.take_if(|flaw| *flaw == FlawKind::ReservedName);
            listed.kept_out_by.clone_from(&kept_out_by);
        }
    }

    /// Here the servers may also be at the top.
    fn list_plugin_file(&mut self, path: &Path, is_enabled: bool) {
        let Ok(bytes) = read_bounded(path, MAX_FILE_BYTES) else { return };
        match (McpJson::parse(&bytes), json_in(path)) {
            (Ok(file), _) => drop(self.list(Scope::Plugin, path.display(), file.servers())),
            (_, Some(servers)) => drop(self.list(Scope::Plugin, path.display(), &servers)),
            (Err(flaw), None) => {
                self.unloaded.extend(is_enabled.then(|| Unloaded::Flawed { path: path.into(), flaw }))
            }
        }
    }
}

/// A plugin of a marketplace on this machine runs where it is.
fn root_of(copy: &Value, market: &Value) -> Option<PathBuf> {
    match (market["source"]["path"].as_str(), copy["entryDeclarations"]["relativeSource"].as_str()) {
        (Some(market), Some(plugin)) => Some(Path::new(market).join(plugin)),
        _ => copy["installPath"].as_str().map(Into::into),
    }
}
