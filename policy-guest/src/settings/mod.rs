//! The operator's settings and the author's rules, as one step sees them.

mod tuning;

use serde_json::{Map, Value};
pub use tuning::Tuning;
use tuning::{KEYS, UNUSED_KEYS};

use crate::wit::{self, Call, Millis};
use crate::{Rules, SECOND, Server};

pub struct Settings<'a> {
    pub host: wit::Settings,
    pub rules: &'a dyn Rules,
    /// The table `[policy-settings]`. The fields below are made from it.
    own: Map<String, Value>,
    for_all: Tuning,
    for_one: Vec<(String, Tuning)>,
    /// A step passes over what is wrong, and takes the default.
    pub errors: Vec<String>,
    /// These may be another policy's.
    pub unknown: Vec<String>,
}

impl<'a> Settings<'a> {
    pub fn new(host: wit::Settings, rules: &'a dyn Rules) -> Self {
        let table: Map<String, Value> = serde_json::from_str(&host.policy_settings).unwrap_or_default();
        let (own, for_all, for_one, errors, unknown) = Default::default();
        let mut settings = Self { host, rules, own, for_all, for_one, errors, unknown };
        settings.for_all = settings.tune(&table, None);
        for (_, servers) in table.iter().filter(|(key, _)| letters(key) == "servers") {
            settings.tune_each(servers);
        }
        Self { own: table, ..settings }
    }

    pub fn requires(&self, name: &str) -> bool {
        self.host.required.iter().any(|required| required == name)
    }

    pub fn leaves_alone(&self, name: &str) -> bool {
        let names = |list: &[String]| list.iter().any(|it| it == name);
        names(&self.host.ignore) || !(self.host.only.is_empty() || names(&self.host.only))
    }

    pub fn is_lazy(&self, name: &str) -> bool {
        let lazy = || self.host.lazy.iter();
        lazy().any(|it| it == name || it == "*")
            && !lazy().any(|it| it.strip_prefix('!') == Some(name))
            && !self.requires(name)
    }

    /// The server of this name, for a rule to look at.
    pub fn server<'s>(&'s self, name: &'s str) -> Server<'s> {
        Server { name, is_required: self.requires(name), policy_settings: &self.own }
    }

    /// Whether the server is repaired when no person has asked.
    pub fn repairs(&self, name: &str) -> bool {
        self.host.auto && self.rules.may_repair(&self.server(name))
    }

    pub fn retries_for_ever(&self, name: &str) -> bool {
        self.rules.retries_for_ever(&self.server(name))
    }

    /// When the server's `calls` are cut, if it is stuck in them. That is never, unless the operator has set a time.
    pub fn cut_at(&self, name: &str, calls: &[Call]) -> Option<Millis> {
        let seconds =
            Some(self.host.cut_after_seconds).filter(|seconds| *seconds > 0 && self.repairs(name))?;
        let oldest = calls.iter().map(|call| call.since).min()?;
        Some(oldest + Millis::from(seconds) * SECOND)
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
                _ if self.rules.settings().contains(&&**written) => continue,
                Some(known) if seen.contains(&known) => "is set twice; keep one".into(),
                Some(known) => {
                    seen.push(known);
                    let Err(what) = tuning.set(known, value) else { continue };
                    format!("must be {what}")
                }
                None if server.is_none() && key == "servers" => continue,
                None if UNUSED_KEYS.iter().any(|unused| spelling(unused).eq(key.chars())) => {
                    self.unknown.push(written.clone());
                    continue;
                }
                None => match (meant(&key), server) {
                    (Some(known), _) => format!("is no setting; did you mean `{known}`?"),
                    (None, Some(_)) => format!(
                        "is no setting; the settings are {}",
                        [&KEYS, self.rules.settings()].concat().join(", ")
                    ),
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
