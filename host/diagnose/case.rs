//! All the evidence on one loaded server, and how it may be shown.

use serde_json::Value;

use super::{Dialect, Facts, Problem, Watched};
use crate::claude::config::{Listed, expand, takes_user_config};
use crate::claude::logs::Log;
use crate::claude::{Failure, arguments, connect_limit};
use crate::mcp::observation::Observation;
use crate::status::{Cause, ServerStatus};
use crate::text::shorten;

/// How much of a server's output is shown.
const LINES: usize = 8;
const LONGEST_LINE: usize = 300;

pub struct Case<'a> {
    pub server: ServerStatus,
    /// Null if it is unknown.
    pub config: &'a Value,
    pub facts: &'a Facts,
    pub watched: &'a Watched,
    pub dialect: &'static Dialect,
    pub log: Log,
    /// The oldest first.
    pub observations: Vec<&'a Observation>,
    /// Their names, if they are known.
    pub tools: &'a [String],
}

impl<'a> Case<'a> {
    pub fn new(
        server: ServerStatus,
        entry: Option<&'a Listed>,
        facts: &'a Facts,
        watched: &'a Watched,
        log: impl Fn(&str, bool) -> Log,
    ) -> Self {
        let name = &*server.name;
        let given = || facts.configs.entries.iter().rfind(|entry| entry.name.as_deref() == Some(name));
        let config = entry.map(|it| &it.config).or_else(|| Some(&given()?.config)).unwrap_or(&Value::Null);
        let observations: Vec<_> =
            watched.observations.iter().filter(|observation| observation.server == name).collect();
        let log = log(name, server.is_down() && observations.is_empty() && config["command"].is_string());
        let tools = watched.tools.get(name).map_or(&[][..], Vec::as_slice);
        Self { server, config, facts, watched, dialect: &Dialect::CLAUDE_CODE, log, observations, tools }
    }

    pub fn problem(&self, code: &str, message: impl Into<String>, fix: impl Into<String>) -> Problem {
        Problem::new(code, Some(&self.server.name), message, fix)
    }

    /// The CLI does not notice a server that exits.
    pub fn is_down(&self) -> bool {
        self.server.is_down() || self.observations.last().is_some_and(|last| last.exit.is_some())
    }

    pub fn error(&self) -> &str {
        self.server.last_error.as_deref().unwrap_or("no reason given")
    }

    /// For a server that has timed out. The CLI's own error may have the shorter limit of a later reconnect.
    pub fn overrun(&self) -> Option<String> {
        let has_timed_out = self.watched.is_from_the_start && self.server.cause == Some(Cause::TimedOut);
        let seconds = connect_limit(&|name| self.var(name)) as f64 / 1000.0;
        has_timed_out.then(|| format!("no answer in the {seconds} s that Claude Code allows"))
    }

    pub fn failure(&self) -> Failure {
        Failure::of(self.error())
    }

    pub fn var(&self, name: &str) -> Option<String> {
        self.facts.invocation.var(name)
    }

    /// As the CLI uses it. It may hold secrets.
    pub fn field(&self, key: &str) -> Option<String> {
        Some(expand(self.config[key].as_str()?, &|name| self.var(name)))
    }

    /// The server's words, without secrets. None if those are not known, as without its config.
    pub fn cleaned(&self, text: &str) -> Option<String> {
        let knows_secrets = self.config.is_object() && !takes_user_config(self.config);
        let elsewhere = ["env", "headers", "url", "oauth"].map(|key| self.config[key].to_string()).concat();
        let (elsewhere, mut plain) =
            (expand(&elsewhere, &|name| self.var(name)), arguments::plain_ones(self.config));
        plain.retain(|word| !elsewhere.contains(word));
        knows_secrets.then(|| self.facts.secrets.remove_from_output(text, &plain))
    }

    /// The last lines of `text` after these words, or nothing. The frames of a stack would crowd out its error.
    pub fn quote(&self, words: &str, text: Option<&str>) -> String {
        let text = text.and_then(|text| self.cleaned(text)).unwrap_or_default();
        let lines: Vec<_> = text
            .lines()
            .map(str::trim_end)
            .filter(|line| !line.is_empty() && !line.starts_with("    at "))
            .collect();
        let last = lines[lines.len().saturating_sub(LINES)..].iter();
        let quoted: String = last.map(|line| format!("\n| {}", shorten(line, LONGEST_LINE))).collect();
        if quoted.is_empty() { quoted } else { format!("{words}{quoted}") }
    }
}
