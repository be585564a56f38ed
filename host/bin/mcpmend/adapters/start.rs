//! Making a command of an entry, with its variables filled in.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use mcpmend::internal::config::MAX_FILE_BYTES;
use mcpmend::internal::files::read_bounded;
use mcpmend::internal::text::decode_lossy;
use serde_json::Value;

use super::{Place, Server};

/// How an agent would start a stdio server. All of it may hold secrets.
pub struct Start {
    /// The command and its arguments.
    pub words: Vec<String>,
    pub cwd: PathBuf,
    /// What the agent passes on, and what the entry sets on top of that.
    pub inherited: BTreeMap<String, String>,
    pub env: BTreeMap<String, String>,
    /// The variables that the entry takes, and that are not set.
    pub unset: BTreeSet<String>,
}

/// Why a server is not started.
pub enum Unstarted {
    /// Only its agent can start it, for this reason.
    OutOfReach(&'static str),
    /// What is wrong with its entry, and the fix.
    Flawed(&'static str, &'static str),
}

impl Start {
    /// With the whole environment of its place. `fill` fills in one text, and the entry has its own variables under `env_key`.
    pub(super) fn new(
        place: &Place,
        server: &Server,
        env_key: &str,
        fill: impl Fn(&str, &Variables<'_>) -> String,
    ) -> Self {
        let variables = Variables { place, unset: RefCell::default() };
        let fill = |text: &str| fill(text, &variables);
        let own =
            server.entry[env_key].as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), fill);
        Self {
            words: server.words().into_iter().map(fill).collect(),
            cwd: server.entry["cwd"]
                .as_str()
                .map_or_else(|| place.cwd.clone(), |cwd| place.cwd.join(fill(cwd))),
            inherited: place.env.clone(),
            env: own.map(|(name, value)| (name.clone(), text(value))).collect(),
            unset: variables.unset.into_inner(),
        }
    }

    /// For an agent that passes on only some of its variables.
    pub(super) fn inheriting(mut self, is_passed: impl Fn(&str, &str) -> bool) -> Self {
        self.inherited.retain(|name, value| is_passed(name, value));
        self
    }
}

/// A place's variables. It notes those that are asked for in vain.
pub struct Variables<'a> {
    place: &'a Place,
    unset: RefCell<BTreeSet<String>>,
}

impl Variables<'_> {
    pub fn get(&self, name: &str) -> Option<String> {
        let value = self.place.var(name).map(String::from);
        self.unset.borrow_mut().extend(value.is_none().then(|| name.into()));
        value
    }
}

/// Replaces each `open`…`}` for whose inside there is a `value`.
pub fn fill_between(text: &str, open: &str, value: impl Fn(&str) -> Option<String>) -> String {
    let mut parts = text.split(open);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |done, part| {
        let filled = part.split_once('}').and_then(|(inside, rest)| Some(value(inside)? + rest));
        done + &filled.unwrap_or_else(|| format!("{open}{part}"))
    })
}

/// Fills in the variables that VS Code and Cursor share.
pub fn fill_for_editor(text: &str, variables: &Variables<'_>) -> String {
    let (place, shown) = (variables.place, |path: &Path| path.to_string_lossy().into_owned());
    fill_between(text, "${", |inside| match inside {
        "workspaceFolder" | "workspaceRoot" => Some(shown(&place.cwd)),
        "workspaceFolderBasename" => Some(shown(place.cwd.file_name()?.as_ref())),
        "userHome" => Some(shown(&place.home())),
        "/" | "pathSeparator" => Some("/".into()),
        _ => Some(variables.get(inside.strip_prefix("env:")?).unwrap_or_default()),
    })
}

/// The variables of an entry's `envFile`, for those editors.
pub fn editors_env_file(place: &Place, server: &Server) -> Vec<(String, String)> {
    let variables = Variables { place, unset: RefCell::default() };
    let path = server.entry["envFile"].as_str().map(|path| place.cwd.join(fill_for_editor(path, &variables)));
    path.map(|path| variables_in(&path)).unwrap_or_default()
}

/// Those of a `.env` file.
pub fn variables_in(path: &Path) -> Vec<(String, String)> {
    let bytes = read_bounded(path, MAX_FILE_BYTES).unwrap_or_default();
    dotenvy::from_read_iter(decode_lossy(&bytes).as_bytes()).flatten().collect()
}
