//! What is known of each agent other than Claude Code: where its configs are, how they merge, and how it starts a server.
//!
//! Each agent has one file here, with one [`Adapter`]. Claude Code is asked instead, and the library reads its configs.

pub mod codex;
mod cursor;
mod desktop;
mod file;
pub mod gemini;
pub mod opencode;
mod place;
pub mod remote;
mod server;
mod shape;
mod start;
mod vscode;

use std::path::PathBuf;

use anyhow::{Result, anyhow};
pub use file::{Syntax, jsonc};
use mcpmend::internal::evidence::Dialect;
use mcpmend::internal::shim::AgentConfig;
pub use place::Place;
use serde_json::{Map, Value};
pub use server::Server;
pub use start::{Start, Unstarted};

use self::shape::Shape;

use crate::shared::suggestion;

pub static ALL: [&Adapter; 6] = [
    &codex::CODEX,
    &gemini::GEMINI,
    &opencode::OPENCODE,
    &cursor::CURSOR,
    &vscode::VSCODE,
    &desktop::DESKTOP,
];

/// A file's servers, by name.
type Entries = Map<String, Value>;

pub struct Adapter {
    /// Its name in a command.
    pub word: &'static str,
    pub title: &'static str,
    /// What it calls itself in a handshake.
    pub client: &'static str,
    /// The key under which its files have their servers.
    pub table: &'static str,
    /// The entries in a file's text, where it has more ways than a plain table.
    entries: Option<fn(&Place, &str) -> Option<Entries>>,
    /// The files that it would read in this place, whether or not they exist. A later one goes before an earlier one.
    sources: fn(&Place) -> Vec<Source>,
    /// Whether an entry of the second file changes that of the first key by key. Otherwise it replaces it.
    pub merges: fn(&Source, &Source) -> bool,
    /// Whether it is known to start the servers of the project's own files without asking.
    pub trusts: fn(&Place) -> bool,
    /// Whether it starts the user's own servers in a folder that it does not trust.
    pub works_untrusted: bool,
    /// The setting that keeps it from starting this server, if there is one.
    turns_off: fn(&Place, &Server) -> Option<String>,
    /// Why no server of this file may have a shim.
    pub forbids_shims: fn(&Place, &Source) -> Option<&'static str>,
    /// What an entry says of its limits.
    pub limits: fn(&Value) -> AgentConfig,
    /// How long it waits for a start if the entry does not say, in milliseconds. None if that is not known.
    pub usual_start_limit: Option<u64>,
    /// How it starts a stdio server, or why nobody else can.
    pub start: fn(&Place, &Server) -> Result<Start, Unstarted>,
    /// How it writes an entry for a server at a URL.
    pub remote: &'static remote::Form,
    /// What the values of a stdio server's entry must be.
    shapes: &'static [(&'static str, Shape)],
    /// Whether one entry that it can't read keeps it from starting at all.
    stops_at_flaw: bool,
    /// Other agents' keys that it passes over, each with what to do instead.
    ignored_keys: &'static [(&'static str, &'static str)],
    pub dialect: Dialect,
}

/// One config file.
#[derive(Clone)]
pub struct Source {
    pub path: PathBuf,
    pub scope: Scope,
    pub syntax: Syntax,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    User,
    /// The user's, but read only if the agent is told to.
    Profile,
    Extension,
    /// An extension that runs from its author's own folder.
    LinkedExtension,
    Project,
    /// An administrator's.
    System,
}

impl Scope {
    pub fn word(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Profile => "profile",
            Self::Extension | Self::LinkedExtension => "extension",
            Self::Project => "project",
            Self::System => "system",
        }
    }

    /// Whether the file is for this user on this machine alone, and so may have this machine's paths.
    pub fn is_private(self) -> bool {
        matches!(self, Self::User | Self::Profile | Self::Extension)
    }
}

impl Source {
    fn all(
        scope: Scope,
        syntax: Syntax,
        paths: impl IntoIterator<Item = PathBuf>,
    ) -> impl Iterator<Item = Self> {
        paths.into_iter().map(move |path| Self { path, scope, syntax })
    }
}

impl Adapter {
    /// Case, spaces and dashes don't matter, and its title will do.
    pub fn named(typed: &str) -> Option<&'static Self> {
        let plain = |name: &str| name.to_lowercase().replace([' ', '-', '_'], "");
        ALL.into_iter().find(|it| [it.word, it.title].map(plain).contains(&plain(typed)))
    }

    pub fn parse(typed: &str) -> Result<&'static Self> {
        Self::named(typed).ok_or_else(|| anyhow!("no agent is called {typed}; {}", Self::help_with(typed)))
    }

    /// For a name that is no agent's.
    pub fn help_with(typed: &str) -> String {
        let words = || ["claude"].into_iter().chain(ALL.map(|it| it.word));
        suggestion(typed, words())
            .unwrap_or_else(|| format!("the agents are {}", Vec::from_iter(words()).join(", ")))
    }

    pub fn of_client(client: &str) -> Option<&'static Self> {
        ALL.into_iter().find(|it| client.starts_with(it.client))
    }

    /// Its files in this place, each once. In the home, the project's file is the user's own.
    pub fn sources(&self, place: &Place) -> Vec<Source> {
        let all = (self.sources)(place);
        let real = |source: &Source| source.path.canonicalize().unwrap_or_else(|_| source.path.clone());
        let (mut kept, own) =
            (Vec::<Source>::new(), Vec::from_iter(all.iter().filter(|it| it.scope == Scope::User).map(real)));
        for source in all.into_iter().filter(|it| it.scope != Scope::Project || !own.contains(&real(it))) {
            kept.retain(|earlier| earlier.path != source.path);
            kept.push(source);
        }
        kept
    }
}
