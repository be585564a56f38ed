//! An agent's servers, once its files have been laid over each other.

use std::collections::BTreeMap;

use mcpmend::Problem;
use serde_json::Value;

use super::file::servers_in;
use super::{Adapter, Place, Scope, Source, Syntax};
use crate::output::folder;

pub struct Server {
    pub name: String,
    /// As the agent has it after merging, with no variable filled in. It holds secrets.
    pub entry: Value,
    /// The files that have a part in it. There is at least one, and the last has had the last word.
    pub sources: Vec<Source>,
    /// The setting that keeps the agent from starting it.
    pub turned_off_by: Option<String>,
}

impl Adapter {
    /// The servers that it would have in this place, by name, and what is wrong with its files.
    pub fn servers(&self, place: &Place, reads_project: bool) -> (Vec<Server>, Vec<Problem>) {
        let is_read =
            |it: &Source| it.scope != Scope::Profile && (reads_project || it.scope != Scope::Project);
        let (mut servers, mut problems) = (BTreeMap::<String, Server>::new(), Vec::new());
        for source in self.sources(place).into_iter().filter(is_read) {
            let (entries, flaws) = servers_in(&source, self);
            problems.extend(flaws);
            for (name, entry) in entries {
                match servers.get_mut(&name).filter(|lower| (self.merges)(&lower.sources[0], &source)) {
                    Some(lower) => {
                        merge(&mut lower.entry, entry);
                        lower.sources.push(source.clone());
                    }
                    None => {
                        let sources = vec![source.clone()];
                        servers.insert(name.clone(), Server { name, entry, sources, turned_off_by: None });
                    }
                }
            }
        }
        let settled = |server| Server { turned_off_by: (self.turns_off)(place, &server), ..server };
        (servers.into_values().map(settled).collect(), problems)
    }

    /// The servers of this file whose `command` and `args` the agent may pair with those of another file.
    pub fn split_servers(&self, source: &Source, place: &Place) -> Vec<String> {
        let is_merged = |other: &Source| {
            other.path != source.path && ((self.merges)(source, other) || (self.merges)(other, source))
        };
        let others = self.sources(place).into_iter().filter(|other| !self.lists_command && is_merged(other));
        let (own, parts) = (servers_in(source, self).0, |entry: &Value| {
            ["command", "args"].map(|key| !entry[key].is_null())
        });
        let is_split = |(name, other): &(String, Value)| {
            own.get(name).is_some_and(|own| {
                parts(other).contains(&true) && [parts(own), parts(other)] != [[true; 2]; 2]
            })
        };
        others.flat_map(|other| servers_in(&other, self).0).filter(is_split).map(|(name, _)| name).collect()
    }

    /// Why it can't make a command of this server's entry.
    pub fn flaw_of(&self, server: &Server) -> Option<Problem> {
        let Server { name, entry, .. } = server;
        let is_list =
            |value: &Value| value.as_array().is_some_and(|words| words.iter().all(Value::is_string));
        let has_odd_env = entry["env"].as_object().is_some_and(|env| !env.values().all(Value::is_string));
        let (code, what, fix) = match &entry["command"] {
            _ if self.lists_command
                && entry["type"].as_str().is_some_and(|kind| !["local", "remote"].contains(&kind)) =>
            {
                (
                    "entry_unknown_type",
                    "has a \"type\" that the agent does not know",
                    "Write \"local\" or \"remote\".",
                )
            }
            _ if server.is_remote() => return None,
            _ if entry.to_string().replace("\\\\", "").contains("\\u0000") => (
                "entry_bad_field",
                "has a NUL character, which no program can be given",
                "Remove the `\\u0000`.",
            ),
            _ if server.words().first().is_none_or(|program| program.is_empty())
                && !entry["command"].is_array() =>
            {
                ("entry_no_command", "has no \"command\"", "Add one, or a \"url\".")
            }
            command if self.lists_command && !(is_list(command) && command[0].is_string()) => (
                "entry_bad_field",
                "needs a list of texts as its \"command\"",
                "Write it as in [\"npx\", \"-y\", \"server\"].",
            ),
            command if !self.lists_command && !command.is_string() => {
                ("entry_bad_field", "needs one text as its \"command\"", "Move the arguments to \"args\".")
            }
            _ if !entry["args"].is_null() && !is_list(&entry["args"]) => (
                "entry_bad_field",
                "needs a list of texts as its \"args\"",
                "Write it as in [\"--port\", \"5432\"].",
            ),
            _ if has_odd_env && server.source().syntax == Syntax::Toml => {
                ("entry_bad_field", "has a value in \"env\" that is no text", "Put it in quotes.")
            }
            _ => return None,
        };
        Some(Problem::new(
            code,
            Some(name),
            format!("Its entry in {} {what}.", folder(&server.source().path)),
            fix,
        ))
    }

    pub fn ignored_keys_of(&self, server: &Server) -> impl Iterator<Item = Problem> {
        let is_meant = |key: &str| !server.entry[key].is_null() && server.entry[key] != (key == "enabled");
        self.ignored_keys.iter().filter(move |(key, _)| is_meant(key)).map(|(key, fix)| {
            let message = format!("{} ignores the key \"{key}\" in its entry.", self.title);
            Problem::new("ignored_key", Some(&server.name), message, *fix)
        })
    }
}

impl Server {
    /// The file that has had the last word.
    pub fn source(&self) -> &Source {
        &self.sources[self.sources.len() - 1]
    }

    pub fn is_from(&self, scope: Scope) -> bool {
        self.sources.iter().any(|source| source.scope == scope)
    }

    pub fn is_remote(&self) -> bool {
        self.entry["command"].is_null()
            && ["url", "httpUrl", "tcp"].iter().any(|key| self.entry[key].is_string())
    }

    /// Its command and its arguments, as they are typed.
    pub fn words(&self) -> Vec<&str> {
        match &self.entry["command"] {
            Value::String(program) => [&**program].into_iter().chain(texts(&self.entry["args"])).collect(),
            line => texts(line).collect(),
        }
    }

    /// For an agent that turns a server off with this key.
    pub(super) fn unless_enabled(_: &Place, server: &Self) -> Option<String> {
        (server.entry["enabled"] == false).then(|| "`enabled` in its entry".into())
    }
}

/// The strings of a list. None, if it is no list.
pub fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// Objects are merged key by key, and any other value is replaced whole.
fn merge(lower: &mut Value, higher: Value) {
    match (lower, higher) {
        (Value::Object(lower), Value::Object(higher)) => {
            higher.into_iter().for_each(|(key, value)| merge(lower.entry(key).or_insert(Value::Null), value))
        }
        (lower, higher) => *lower = higher,
    }
}
