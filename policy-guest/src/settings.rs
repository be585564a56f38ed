//! The operator's settings, as far as this policy reads them.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::state::{Server, Transport};
use crate::tuning::{KEYS, Tuning};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Settings {
    pub auto: bool,
    required: Vec<String>,
    ignore: Vec<String>,
    pub drop_prefix: bool,
    pub strict: bool,
    pub hold_seconds: u64,
    pub probe_seconds: u64,
    pub host_name: String,
    pub doctor_command: String,
    #[serde(default)]
    pane_kind: Value,
    /// The table `[policy-settings]`. The fields below are made from it.
    #[serde(flatten)]
    own: Map<String, Value>,
    #[serde(skip)]
    for_all: Tuning,
    #[serde(skip)]
    for_one: Vec<(String, Tuning)>,
    /// A step passes over what is wrong, and takes the default.
    #[serde(skip)]
    pub errors: Vec<String>,
    /// These may be another policy's.
    #[serde(skip)]
    pub unknown: Vec<String>,
}

impl Settings {
    pub fn parse(json: &str) -> Result<Self, String> {
        let mut settings: Self =
            serde_json::from_str(json).map_err(|error| format!("bad settings: {error}"))?;
        let own = std::mem::take(&mut settings.own);
        settings.for_all = settings.tune(&own, None);
        for (_, servers) in own.iter().filter(|(key, _)| letters(key) == "servers") {
            settings.tune_each(servers);
        }
        Ok(settings)
    }

    pub fn is_shim(&self) -> bool {
        self.pane_kind == "shim"
    }

    pub fn requires(&self, name: &str) -> bool {
        self.required.iter().any(|required| required == name)
    }

    /// Whether the server is ours to look after. In-process servers belong to the client.
    pub fn tends(&self, server: &Server) -> bool {
        server.transport != Transport::InProcess && !self.ignore.contains(&server.name)
    }

    /// The numbers and phrases for the server of this name.
    pub fn of(&self, name: &str) -> &Tuning {
        self.for_one.iter().find(|(server, _)| server == name).map_or(&self.for_all, |(_, tuning)| tuning)
    }

    fn tune_each(&mut self, servers: &Value) {
        let tables = servers.as_object();
        if !tables.is_some_and(|tables| tables.values().all(Value::is_object)) {
            self.errors.push(
                "`servers` must have a table for each server, such as [policy-settings.servers.db]".into(),
            );
        }
        for (name, table) in tables.into_iter().flatten() {
            let tuning = table.as_object().map(|table| (name.clone(), self.tune(table, Some(name))));
            self.for_one.extend(tuning);
        }
    }

    /// Lays a table over the values for all servers.
    fn tune(&mut self, table: &Map<String, Value>, server: Option<&str>) -> Tuning {
        let (mut tuning, mut seen) = (self.for_all.clone(), Vec::new());
        for (written, value) in table {
            let key = letters(written);
            let flaw = match KEYS.iter().find(|known| spelling(known).eq(key.chars())) {
                Some(known) if seen.contains(&known) => "is set twice; keep one".into(),
                Some(known) => {
                    seen.push(known);
                    let Err(what) = tuning.set(known, value) else { continue };
                    format!("must be {what}")
                }
                None if server.is_none() && key == "servers" => continue,
                None => match (meant(&key), server) {
                    (Some(known), _) => format!("is no setting; did you mean `{known}`?"),
                    (None, Some(_)) => format!("is no setting; the settings are {}", KEYS.join(", ")),
                    (None, None) if has_known_key(value) => {
                        format!("is no setting; for one server, write [policy-settings.servers.{written}]")
                    }
                    (None, None) => {
                        self.unknown.push(written.clone());
                        continue;
                    }
                },
            };
            let whose = server.map_or_else(String::new, |server| format!(" of the server `{server}`"));
            self.errors.push(format!("`{written}`{whose} {flaw}"));
        }
        tuning
    }
}

/// `PAUSE_SECONDS` and `pauseSeconds` are spelt as `pause-seconds` is.
fn spelling(key: &str) -> impl Iterator<Item = char> {
    key.chars().filter(|c| !matches!(c, '-' | '_' | ' ')).map(|c| c.to_ascii_lowercase())
}

fn letters(key: &str) -> String {
    spelling(key).collect()
}

/// The setting that a slip of the finger, or a missing unit, is from.
fn meant(key: &str) -> Option<&'static str> {
    let distance = |known: &str| {
        let whole = letters(known);
        let forms = [&*whole, whole.trim_end_matches("seconds")];
        let near = |form: &str| {
            Some(strsim::levenshtein(form, key)).filter(|edits| *edits <= (form.len() / 4).min(2))
        };
        forms.into_iter().filter_map(near).min()
    };
    let near = KEYS.into_iter().chain(["servers"]).filter_map(|known| Some((distance(known)?, known)));
    near.min_by_key(|(edits, _)| *edits).map(|(_, known)| known)
}

fn has_known_key(table: &Value) -> bool {
    let mut keys = table.as_object().into_iter().flat_map(Map::keys);
    keys.any(|key| KEYS.iter().any(|known| spelling(known).eq(spelling(key))))
}
