//! Reading the server configs that a CLI would read now, wherever it is by now.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use serde_json::Value;

use super::extensions::{self, json_in};
use super::{Configs, Entry, Fingerprint, MCP_JSON, McpJson, Scope, Unloaded, settings};
use crate::claude::{Invocation, PREFIX_VARIABLE};
use crate::json::{parse_json, without_mark};
use crate::limits::{MAX_FILE_BYTES, MAX_SERVERS};
use crate::os::files::{is_same_path, read_bounded, real_path};

/// The user's config also holds the history of every project, so it can be large.
pub(super) const MAX_USER_CONFIG_BYTES: usize = 64 << 20;

const WHEREABOUTS_UNKNOWN: &str = "the CLI may have moved to a worktree, whose config can't be checked";

/// Which configs to read.
pub struct Query {
    pub invocation: Invocation,
    /// A restart also reads plugins and agents.
    pub for_restart: bool,
    /// The CLI may have moved to a worktree.
    pub has_moved: bool,
}

/// The configs of a CLI that starts now.
pub fn read_now(cli: &Invocation) -> Configs {
    read(&Query { invocation: cli.clone(), for_restart: false, has_moved: false }, &[], SystemTime::now())
}

/// Every server config that a CLI reads from its arguments or the disk, in rising order of precedence.
/// `seen_in` has the folders that its process may be in now, and `began` is the time of its start.
pub fn read(query: &Query, seen_in: &[PathBuf], began: SystemTime) -> Configs {
    let invocation = &query.invocation;
    let cwd = real_path(&invocation.cwd);
    let (home, config_dir) = (home(invocation), invocation.var("CLAUDE_CONFIG_DIR").map(|dir| cwd.join(dir)));
    let user_dir = user_dir(invocation);
    let mut configs = Configs { for_restart: query.for_restart, ..Configs::default() };

    let pinned = invocation.value("--project-config-root").map(|root| real_path(&cwd.join(root)));
    let places: Vec<_> = [&cwd].into_iter().chain(seen_in).cloned().collect();
    if query.has_moved && pinned.is_none() && places.iter().all(|place| *place == cwd) {
        configs.entries.push(Entry::obstacle(WHEREABOUTS_UNKNOWN, Value::Null, true));
    }
    let folders = from_the_top(pinned.as_ref().map_or(&places, std::slice::from_ref));
    let checkouts: Vec<_> = places.iter().chain(&pinned).filter_map(|place| main_checkout(place)).collect();
    let projects = [checkouts, places.clone(), Vec::from_iter(pinned.clone())].concat();

    // The CLI still prefers the older of these two names, where it exists.
    let user_files = [config_dir.unwrap_or(home).join(".claude.json"), user_dir.join(".config.json")];
    let users = user_files.each_ref().map(|path| configs.read_json(path, MAX_USER_CONFIG_BYTES, true));
    users.iter().for_each(|user| configs.entries.extend(Entry::all_in(&user["mcpServers"], true)));
    let in_force = usize::from(users[1].is_object());
    let (user, user_file, all_settings) =
        (&users[in_force], &user_files[in_force], settings::all(invocation));
    configs.sets_prefix = all_settings.iter().any(|file| file.json["env"].get(PREFIX_VARIABLE).is_some());
    let contents = Value::from_iter(all_settings.iter().map(|file| (&*file.name, file.json.clone())));
    configs.settings = Some(Fingerprint::of("", &contents));
    configs.list_plugins(invocation, &all_settings);
    configs.list(Scope::User, user_file.display(), &user["mcpServers"]);
    let root = pinned.as_ref().unwrap_or(&cwd);
    configs.looked_in = vec![root.join(MCP_JSON), user_file.clone(), user_dir.join("plugins")];
    for folder in &folders {
        configs.read_project_file(&folder.join(MCP_JSON), *folder == cwd);
    }
    let ours = from_the_top(&projects);
    for project in &ours {
        let known = users.iter().filter_map(|user| user["projects"].as_object()).flatten();
        let local = known.filter(|(path, _)| is_same_path(path, project));
        configs.entries.extend(local.flat_map(|(_, local)| Entry::all_in(&local["mcpServers"], true)));
    }
    let (repository, mut about_project) = (repository(root), Vec::new());
    for (path, local) in user["projects"].as_object().into_iter().flatten() {
        if ours.iter().any(|project| is_same_path(path, project)) {
            let other = (!is_same_path(path, &repository)).then(|| format!("being local to {path}"));
            let listed = configs.list(Scope::Local, user_file.display(), &local["mcpServers"]);
            listed.iter_mut().for_each(|listed| listed.kept_out_by.clone_from(&other));
            let approvals = ["hasTrustDialogAccepted", "enableAllProjectMcpServers", "enabledMcpjsonServers"];
            configs.about_project.push(Value::from_iter(approvals.map(|key| (key, local[key].clone()))));
            about_project.push((user_file.as_path(), local));
        }
    }
    for given in invocation.values("--mcp-config") {
        let (name, file) = match parse_json(given.as_bytes()) {
            Ok(inline) => ("`--mcp-config`", inline),
            Err(_) => (given, configs.read_json(&cwd.join(given), MAX_FILE_BYTES, false)),
        };
        configs.entries.extend(Entry::all_in(&file["mcpServers"], false));
        configs.list(Scope::Given, name, &file["mcpServers"]);
    }
    configs.note_exclusions(invocation, &all_settings, &about_project);

    let settings = settings::usual_paths(invocation);
    for (path, settings) in settings.iter().filter_map(|path| Some((path, json_in(path)?))) {
        let misplaced = |server: &String| Unloaded::InSettings { path: path.clone(), server: server.clone() };
        configs.unloaded.extend(names_in(&settings["mcpServers"]).map(misplaced));
        configs.entries.extend(extensions::chosen_in(&settings));
    }
    if invocation.skips_project_servers() {
        configs.unloaded.clear();
    }
    if let Some(path) = invocation.value("--settings").filter(|value| !value.trim_start().starts_with('{')) {
        // It may hold deny rules and hooks, so a restart must find it as it was.
        let settings = configs.read_json(&cwd.join(path), MAX_FILE_BYTES, false);
        configs.entries.push(Entry { name: None, config: settings.clone(), live: false, objection: None });
        configs.settings_file = Some(settings).filter(Value::is_object);
        configs.settings.take_if(|_| configs.settings_file.is_none());
    }
    if query.for_restart {
        configs.entries.extend(extensions::changed_since(began, invocation, &user_dir, &folders));
    }
    configs
}

fn names_in(servers: &Value) -> impl Iterator<Item = &String> {
    servers.as_object().into_iter().flat_map(|servers| servers.keys()).take(MAX_SERVERS)
}

pub(super) fn home(cli: &Invocation) -> PathBuf {
    let home = cli.var(if cfg!(windows) { "USERPROFILE" } else { "HOME" });
    home.map(PathBuf::from).or_else(std::env::home_dir).unwrap_or_default()
}

pub(super) fn user_dir(cli: &Invocation) -> PathBuf {
    cli.var("CLAUDE_CONFIG_DIR")
        .map_or_else(|| home(cli).join(".claude"), |dir| real_path(&cli.cwd).join(dir))
}

/// These folders and all above them, each once, and after those above it.
fn from_the_top(places: &[PathBuf]) -> Vec<&Path> {
    let mut folders = Vec::new();
    for place in places {
        let new: Vec<_> = place.ancestors().take_while(|folder| !folders.contains(folder)).collect();
        folders.extend(new.into_iter().rev());
    }
    folders
}

/// The top of the repository that this `place` belongs to, even through a worktree. The CLI keeps its local servers under that.
pub fn repository(place: &Path) -> PathBuf {
    let linked = main_checkout(place).and_then(|git| Some(git.parent()?.into()));
    linked.unwrap_or_else(|| checkout(place).unwrap_or(place).into())
}

fn checkout(place: &Path) -> Option<&Path> {
    place.ancestors().find(|folder| folder.join(".git").exists())
}

/// The CLI keeps the local servers of a linked worktree under the checkout that it is linked to.
fn main_checkout(place: &Path) -> Option<PathBuf> {
    let text = |path: &Path| String::from_utf8(read_bounded(path, 4096).ok()?).ok();
    let top = checkout(place)?;
    let git = top.join(text(&top.join(".git"))?.strip_prefix("gitdir:")?.trim());
    // Its parent is among the folders above it.
    Some(real_path(&git.join(text(&git.join("commondir"))?.trim())))
}

impl Configs {
    /// A file that we can't read, the CLI perhaps can. So the failure is watched in its place.
    fn read(&mut self, path: &Path, limit: usize, live: bool) -> Option<Vec<u8>> {
        let failure = match read_bounded(path, limit) {
            Ok(bytes) => {
                self.files.push(path.into());
                return Some(bytes);
            }
            // An argument names it, and it is gone or was a pipe. This is never the same twice, so no restart is tried.
            Err(_) if !live => format!("{:?}", Instant::now()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            Err(error) => format!("{}: {error}", path.display()),
        };
        self.entries.push(Entry::unreadable(failure.as_bytes(), live));
        None
    }

    /// Null if the file is not there or not JSON. In the second case its bytes are watched.
    fn read_json(&mut self, path: &Path, limit: usize, live: bool) -> Value {
        let Some(bytes) = self.read(path, limit, live) else { return Value::Null };
        parse_json(without_mark(&bytes)).unwrap_or_else(|_| {
            self.entries.push(Entry::unreadable(&bytes, live));
            Value::Null
        })
    }

    fn read_project_file(&mut self, path: &Path, is_own: bool) {
        let Some(bytes) = self.read(path, MAX_FILE_BYTES, true) else { return };
        let shown = if is_own { Path::new(MCP_JSON) } else { path };
        match McpJson::parse(&bytes) {
            Ok(file) => {
                self.entries.extend(Entry::all_in(file.servers(), true));
                let outside = file.outside().map(|server| Unloaded::Outside { path: shown.into(), server });
                let repeated =
                    file.repeated().map(|server| Unloaded::Repeated { path: shown.into(), server });
                self.unloaded.extend(outside.chain(repeated).take(MAX_SERVERS));
                let dropped = file.dropped();
                for listed in self.list(Scope::Project, shown.display(), file.servers()) {
                    let flaw = dropped.iter().find(|(name, _)| *name == listed.name);
                    listed.place = flaw.map(|(_, flaw)| (flaw.line, flaw.column));
                }
            }
            Err(flaw) => {
                self.entries.push(Entry::unreadable(&bytes, true));
                self.unloaded.push(Unloaded::Flawed { path: shown.into(), flaw });
            }
        }
    }
}
