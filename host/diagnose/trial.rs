//! Judging a stdio server that `check` has started as an agent other than Claude Code would.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::{Case, Dialect, Facts, Problem, Watched, entry, program, tools, values};
use crate::claude::config::{Configs, Entry};
use crate::claude::logs::Log;
use crate::claude::{Invocation, ObservedServer, Secrets, Status};
use crate::mcp::observation::Observation;
use crate::settings::Settings;
use crate::status::{Cause, Phase, ServerStatus};

/// One start of one server. All of it may hold secrets.
pub struct Trial {
    /// The server's.
    pub name: String,
    /// The kind of file that its entry is from.
    pub source: &'static str,
    /// That of its agent.
    pub dialect: &'static Dialect,
    /// What was started, with its whole environment.
    pub start: Invocation,
    /// The entry's `command`, `args` and `env`, with the variables filled in.
    pub entry: Value,
    /// The variables that the entry takes, and that are not set.
    pub unset: BTreeSet<String>,
    /// What its pipes have shown.
    pub observations: Vec<Observation>,
    /// What its client has got.
    pub outcome: Outcome,
}

/// What a client has got from a server.
pub enum Outcome {
    /// The names of its tools.
    Listed(Vec<String>),
    /// The error that it has given for its tools.
    NotListed(String),
    /// The error that it has given for the handshake.
    Refused(String),
    /// Its stdout has ended.
    Closed,
    /// No answer has come in time, as these words say.
    Silent(String),
}

impl Trial {
    /// The server's row, and what is wrong with it.
    pub fn judge(self) -> (ServerStatus, Vec<Problem>) {
        let mut secrets = Secrets::default();
        secrets.learn_process(&self.start);
        secrets.learn(&self.entry, &|_| None);
        let (mut log, mut listed) = (Log::default(), Vec::new());
        let failure = match self.outcome {
            Outcome::Listed(tools) => {
                listed = tools;
                None
            }
            Outcome::NotListed(error) => log.list_error.replace(error).and(None),
            Outcome::Refused(error) => Some((Cause::Unreachable, secrets.clean(&error, 300))),
            Outcome::Closed => Some((Cause::Unreachable, "Connection closed".into())),
            Outcome::Silent(words) => Some((Cause::TimedOut, words)),
        };
        let status = if failure.is_some() { Status::Failed } else { Status::Connected };
        let observed = ObservedServer {
            name: self.name.clone(),
            status: status.word().into(),
            source: self.source.into(),
            tools: listed.len(),
        };
        let settings = Arc::new(Settings::default());
        let mut server = observed.joined(&Default::default(), &settings, 0);
        if let Some((cause, error)) = failure {
            (server.phase, server.cause, server.last_error) = (Phase::GaveUp, Some(cause), Some(error));
        }

        let entries = Entry::all_in(&Value::from_iter([(self.name, self.entry)]), false).collect();
        let configs = Configs { entries, ..Configs::default() };
        let facts = Facts { configs, invocation: self.start, settings, prefix_set: false, secrets };
        let watched = Watched { observations: self.observations, ..Watched::default() };
        let case = Case {
            log,
            dialect: self.dialect,
            ..Case::new(server.clone(), None, &facts, &watched, |_, _| Log::default())
        };

        let mut problems = values::left_unfilled(&case, &self.unset);
        problems.extend(entry::in_paths(&case));
        if case.is_down() {
            problems.extend(program::problem(&case, &problems));
            (server.phase, server.cause) = (Phase::GaveUp, server.cause.or(Some(Cause::Unreachable)));
            server.last_error = program::last_error(&case).or(server.last_error);
        } else if listed.is_empty() {
            problems.push(tools::none(&case));
        }
        (server, problems)
    }
}
