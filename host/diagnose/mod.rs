//! Why a server is down, and what to do about it. `docs/problems.md` lists the codes.

mod files;
mod servers;

use std::sync::Arc;

pub(crate) use files::explain;

use crate::claude::config::Configs;
use crate::claude::{Invocation, Secrets, Status};
use crate::settings::Settings;
use crate::status::{PaneStatus, Problem};

impl Problem {
    fn new(code: &str, server: Option<&str>, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { code: code.into(), server: server.map(Into::into), message: message.into(), fix: fix.into() }
    }
}

/// What a pane knows beyond its status.
pub(crate) struct Facts {
    /// With the entries in rising order of precedence.
    pub configs: Configs,
    /// With the variables that the CLI's settings add.
    pub invocation: Invocation,
    pub settings: Arc<Settings>,
    pub prefix_set: bool,
    pub secrets: Secrets,
}

/// Every problem of a pane. `stderr` gives what a server last wrote there.
pub(crate) fn diagnose(
    pane: &PaneStatus,
    facts: &Facts,
    stderr: impl Fn(&str) -> Option<String>,
) -> Vec<Problem> {
    let is_reported = |name: &String| pane.servers.iter().any(|server| server.name == *name);
    let mut problems: Vec<_> = facts.configs.unloaded.iter().map(explain).collect();
    problems.retain(|problem| !problem.server.as_ref().is_some_and(is_reported));
    for server in pane.servers.iter().filter(|server| !server.ignored && !server.is(Status::Disabled)) {
        problems.extend(servers::variables(server, facts));
        let shared = servers::shared_prefix(server, &pane.servers);
        // The CLI lists no tools for the second of two servers that share a prefix.
        problems
            .extend(servers::outage(server, facts, &stderr).filter(|_| server.is_down() || shared.is_none()));
        problems.extend(shared);
    }
    for name in facts.settings.required.iter().filter(|name| pane.reported && !is_reported(name)) {
        let fix = "Add it to `.mcp.json`, or correct the name in the `required` setting.";
        problems.push(Problem::new(
            "required_absent",
            Some(name),
            "It is required, but the CLI has no such server.",
            fix,
        ));
    }
    for name in &pane.missing {
        let message = "It is in the catalog, but the running CLI did not load it.";
        let fix = "Restart the agent, without `--strict-mcp-config`.";
        problems.push(Problem::new("needs_restart", Some(name), message, fix));
    }
    if let Some(trouble) = &pane.policy_trouble {
        let fix = "Run `mcpmend policy rollback`, or swap in a good one. `mcpmend policy replay --policy FILE` runs a failed step again.";
        problems.push(Problem::new("policy", None, sentence(trouble), fix));
    }
    if let Some(trouble) = &pane.settings_trouble {
        let fix =
            "Correct the settings file. Running agents read `[policy-settings]` again within two seconds.";
        problems.push(Problem::new("policy_settings", None, sentence(trouble), fix));
    }
    problems
        .retain(|problem| problem.server.as_ref().is_none_or(|name| !facts.settings.ignore.contains(name)));
    problems
}

fn sentence(clause: &str) -> String {
    let mut chars = clause.chars();
    chars.next().into_iter().flat_map(char::to_uppercase).chain(chars).chain(['.']).collect()
}
