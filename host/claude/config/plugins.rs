//! The servers and the hooks that plugins bring.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::extensions::{json_in, plugin_records};
use super::locations::user_dir;
use super::settings::SettingsFile;
use super::{Configs, FlawKind, Listed, MCP_JSON, McpJson, Scope, Unloaded};
use crate::claude::Invocation;
use crate::json::{parse_json, without_mark};
use crate::limits::MAX_FILE_BYTES;
use crate::os::files::{read_bounded, real_path};
use crate::text;

const MANIFEST: &str = ".claude-plugin/plugin.json";
const HOOKS: &str = "hooks/hooks.json";

/// Whether the CLI fills this variable in for a plugin's server.
pub fn is_given_to_plugins(variable: &str) -> bool {
    variable.starts_with("CLAUDE_")
}

/// Whether an entry has values that the CLI keeps for its plugin, and we never see.
pub fn takes_user_config(config: &Value) -> bool {
    config.to_string().contains("${user_config.")
}

impl Listed {
    /// The name of the plugin that it is from.
    pub fn plugin(&self) -> Option<&str> {
        self.name.split(':').nth(1).filter(|_| self.scope == Scope::Plugin)
    }

    pub fn is_in_manifest(&self) -> bool {
        self.file.ends_with(MANIFEST)
    }
}

struct Plugin {
    root: PathBuf,
    name: String,
    /// The setting that turns it off.
    kept_out_by: Option<String>,
}

/// Those that the settings or the arguments name.
fn plugins(cli: &Invocation, settings: &[SettingsFile]) -> Vec<Plugin> {
    let [records, markets] = plugin_records(&user_dir(cli));
    let installed = records["plugins"].as_object().into_iter().flatten().filter_map(|(id, copies)| {
        // One that no settings name is another project's.
        let file = settings.iter().rfind(|file| !file.json["enabledPlugins"][id].is_null())?;
        let (name, market) = id.split_once('@').unwrap_or((id, ""));
        let kept_out_by =
            (file.json["enabledPlugins"][id] == false).then(|| format!("`enabledPlugins` in {}", file.name));
        Some(Plugin { root: root_of(&copies[0], &markets[market])?, name: name.into(), kept_out_by })
    });
    let given = cli.values("--plugin-dir").into_iter().map(|folder| {
        let root = cli.cwd.join(folder);
        Plugin {
            name: root.file_name().unwrap_or_default().to_string_lossy().into(),
            root,
            kept_out_by: None,
        }
    });
    installed.chain(given).collect()
}

/// The `hooks` of each plugin that is turned on. A manifest may have more of them, or name further files that do.
pub(super) fn hooks(cli: &Invocation, settings: &[SettingsFile]) -> Vec<Value> {
    let mut all = Vec::new();
    for Plugin { root, .. } in plugins(cli, settings).into_iter().filter(|it| it.kept_out_by.is_none()) {
        let manifest = json_in(&root.join(MANIFEST)).unwrap_or_default();
        for part in one_or_many(&manifest["hooks"]).iter().chain([&HOOKS.into()]) {
            let part =
                part.as_str().and_then(|path| json_in(&root.join(path))).unwrap_or_else(|| part.clone());
            all.push(part.get("hooks").unwrap_or(&part).clone());
        }
    }
    all
}

fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

impl Configs {
    pub(super) fn list_plugins(&mut self, cli: &Invocation, settings: &[SettingsFile]) {
        plugins(cli, settings).iter().for_each(|plugin| self.list_plugin(cli, plugin));
    }

    fn list_plugin(&mut self, cli: &Invocation, Plugin { root, name, kept_out_by }: &Plugin) {
        let (manifest_path, usual, before) = (root.join(MANIFEST), root.join(MCP_JSON), self.listed.len());
        let manifest = json_in(&manifest_path).unwrap_or_default();
        self.files.push(manifest_path.clone());
        let (declared, mut unloaded) = (&manifest["mcpServers"], Vec::new());
        if manifest.is_null()
            && let Ok(bytes) = read_bounded(&manifest_path, MAX_FILE_BYTES)
            && (usual.exists() || text::decode_lossy(&bytes).contains("mcpServers"))
            && let Err(flaw) = McpJson::parse(&bytes)
        {
            self.unloaded
                .extend(kept_out_by.is_none().then_some(Unloaded::Flawed { path: manifest_path, flaw }));
            return;
        } else if usual.exists() {
            unloaded.extend(self.list_plugin_file(&usual));
        }
        for part in one_or_many(declared) {
            match part.as_str().map(|path| root.join(path)) {
                Some(path) if path == usual && usual.exists() => {}
                Some(path) if path.extension().is_some_and(|it| it == "json") => {
                    unloaded.extend(self.list_plugin_file(&path))
                }
                _ => drop(self.list(Scope::Plugin, manifest_path.display(), part)),
            }
        }
        self.unloaded.extend(unloaded.into_iter().filter(|_| kept_out_by.is_none()));
        for listed in &mut self.listed[before..] {
            listed.name = format!("plugin:{}:{}", manifest["name"].as_str().unwrap_or(name), listed.name);
            listed.flaw.take_if(|flaw| *flaw == FlawKind::ReservedName);
            listed.kept_out_by.clone_from(kept_out_by);
            listed.fill_in(&|name| match name {
                "CLAUDE_PLUGIN_ROOT" => Some(real_path(root).display().to_string()),
                _ => cli.var(name),
            });
        }
    }

    /// Here the servers may also be at the top.
    fn list_plugin_file(&mut self, path: &Path) -> Option<Unloaded> {
        let Ok(bytes) = read_bounded(path, MAX_FILE_BYTES) else {
            return Some(Unloaded::Absent { path: path.into() });
        };
        self.files.push(path.into());
        let servers = match McpJson::parse(&bytes) {
            Ok(file) => file.servers().clone(),
            Err(flaw) => match parse_json(without_mark(&bytes)) {
                Ok(Value::Object(all)) => all.into_iter().filter(|(_, member)| member.is_object()).collect(),
                _ => return Some(Unloaded::Flawed { path: path.into(), flaw }),
            },
        };
        self.list(Scope::Plugin, path.display(), &servers);
        None
    }
}

/// A plugin of a marketplace on this machine runs where it is.
fn root_of(copy: &Value, market: &Value) -> Option<PathBuf> {
    match (market["source"]["path"].as_str(), copy["entryDeclarations"]["relativeSource"].as_str()) {
        (Some(market), Some(plugin)) => Some(Path::new(market).join(plugin)),
        _ => copy["installPath"].as_str().map(Into::into),
    }
}
