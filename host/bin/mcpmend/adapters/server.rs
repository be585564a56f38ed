//! An agent's servers, once its files have been laid over each other.

use std::collections::BTreeMap;

use mcpmend::Problem;
use serde_json::Value;

use super::file::servers_in;
use super::remote::{TRANSPORT_KEYS, address_in};
use super::{Adapter, Place, Scope, Source, Syntax, codex};

#[derive(Clone)]
pub struct Server {
    pub name: String,
    /// As the agent has it after merging, with no variable filled in. It holds secrets.
    pub entry: Value,
    /// The files that have a part in it. There is at least one, and the last has had the last word.
    pub sources: Vec<Source>,
    /// What the project's own files say of it. Unlike the rest, that has none of the user's secrets.
    pub from_project: Vec<Value>,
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
            let (entries, flaws) = servers_in(&source, self, place);
            problems.extend(flaws);
            for (name, entry) in entries {
                let from_project = Vec::from_iter((source.scope == Scope::Project).then(|| entry.clone()));
                match servers.get_mut(&name).filter(|lower| (self.merges)(&lower.sources[0], &source)) {
                    Some(lower) => {
                        merge(&mut lower.entry, entry);
                        lower.sources.push(source.clone());
                        lower.from_project.extend(from_project);
                    }
                    None => {
                        let sources = vec![source.clone()];
                        servers.insert(
                            name.clone(),
                            Server { name, entry, sources, from_project, turned_off_by: None },
                        );
                    }
                }
            }
        }
        let settled = |server| Server { turned_off_by: (self.turns_off)(place, &server), ..server };
        (servers.into_values().map(settled).collect(), problems)
    }

    /// The servers of one file, as they are before any merging.
    pub fn servers_of(&self, source: &Source, place: &Place) -> Vec<Server> {
        let server = |(name, entry)| {
            let server = Server {
                name,
                entry,
                sources: vec![source.clone()],
                from_project: Vec::new(),
                turned_off_by: None,
            };
            Server { turned_off_by: (self.turns_off)(place, &server), ..server }
        };
        servers_in(source, self, place).0.into_iter().map(server).collect()
    }

    /// The servers of this file whose `command` and `args` the agent may pair with those of another file.
    pub fn split_servers(&self, source: &Source, place: &Place) -> Vec<String> {
        let is_merged = |other: &Source| {
            other.path != source.path && ((self.merges)(source, other) || (self.merges)(other, source))
        };
        let below =
            (source.scope == Scope::Project && source.syntax == Syntax::Toml).then(|| codex::below(source));
        let others = self.sources(place).into_iter().chain(below.into_iter().flatten());
        let others = others.filter(|other| !self.lists_command() && is_merged(other));
        let (own, parts) = (servers_in(source, self, place).0, |entry: &Value| {
            ["command", "args"].map(|key| !entry[key].is_null())
        });
        let is_split = |(name, other): &(String, Value)| {
            own.get(name).is_some_and(|own| {
                parts(other).contains(&true) && [parts(own), parts(other)] != [[true; 2]; 2]
            })
        };
        others
            .flat_map(|other| servers_in(&other, self, place).0)
            .filter(is_split)
            .map(|(name, _)| name)
            .collect()
    }

    /// A file that the agent may merge with this one, and that also says how the server of this name is reached.
    pub fn other_file_with(&self, name: &str, source: &Source, place: &Place) -> Option<Source> {
        let mut others = self.sources(place).into_iter().chain((self.remote.other_projects)(place));
        others.find(|other| {
            let is_merged =
                other.path != source.path && ((self.merges)(source, other) || (self.merges)(other, source));
            is_merged
                && servers_in(other, self, place)
                    .0
                    .get(name)
                    .is_some_and(|it| TRANSPORT_KEYS.iter().any(|key| !it[key].is_null()))
        })
    }

    pub fn ignored_keys_of(&self, server: &Server) -> impl Iterator<Item = Problem> {
        const MISSPELT: (&str, &str) = ("envs", "Correct its spelling.");
        let is_meant = |key: &str| !server.entry[key].is_null() && server.entry[key] != (key == "enabled");
        self.ignored_keys.iter().chain([&MISSPELT]).filter(move |(key, _)| is_meant(key)).map(|(key, fix)| {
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

    pub fn is_remote(&self) -> bool {
        self.entry["command"].is_null()
            && ["url", "httpUrl", "tcp"].iter().any(|key| self.entry[key].is_string())
    }

    /// Whether the server is at a URL, with a shim or without. A converted entry has a command, and so is not [`Self::is_remote`].
    pub fn is_at_url(&self) -> bool {
        self.is_remote() || address_in(&self.entry).is_some()
    }

    /// Its command and its arguments, as they are typed.
    pub fn words(&self) -> Vec<&str> {
        words_of(&self.entry)
    }
}

pub fn words_of(entry: &Value) -> Vec<&str> {
    match &entry["command"] {
        Value::String(program) => [&**program].into_iter().chain(texts(&entry["args"])).collect(),
        line => texts(line).collect(),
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
