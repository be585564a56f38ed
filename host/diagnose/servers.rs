//! What is wrong with a server that the CLI has loaded.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Facts, Problem};
use crate::claude::servers::tool_prefix;
use crate::claude::{Failure, Status, config};
use crate::status::{Cause, ServerStatus};
use crate::text::shorten;

/// How much of a server's stderr is shown.
const STDERR_LINES: usize = 8;

impl Facts {
    fn config(&self, server: &str) -> Option<&Value> {
        self.configs
            .entries
            .iter()
            .rfind(|entry| entry.name.as_deref() == Some(server))
            .map(|entry| &entry.config)
    }
}

/// Why the agent has no tools from this server, if it has none.
pub fn outage(
    server: &ServerStatus,
    facts: &Facts,
    stderr: impl Fn(&str) -> Option<String>,
) -> Option<Problem> {
    let problem = |code, message: &str, fix: &str| Some(Problem::new(code, Some(&server.name), message, fix));
    let error = server.last_error.as_deref().unwrap_or("no reason given");
    let failure = Failure::of(error);
    let config = facts.config(&server.name);
    let command = config.and_then(|config| config["command"].as_str());
    // Without its config we don't know its secrets, so its stderr is not shown.
    let last_words = || {
        Some(tail(&facts.secrets.remove_from_output(&command.and(stderr(&server.name))?)))
            .filter(|tail| !tail.is_empty())
    };
    let with_stderr = |message: &str| match last_words() {
        Some(lines) => format!("{message} Its stderr ends:\n{lines}"),
        None => message.into(),
    };

    match server.cause {
        _ if server.is(Status::Connected) && server.tools == 0 && !server.is_down() => problem(
            "no_tools",
            "It is connected, but offers no tools.",
            "Check its arguments and credentials. If it has only resources or prompts, put it in the `ignore` setting.",
        ),
        _ if !server.is_down() => None,
        _ if server.is(Status::NeedsAuth) => problem(
            "sign_in_needed",
            "It needs a person to sign in.",
            "Run `claude`, and sign in under `/mcp`.",
        ),
        Some(Cause::TokenRejected) => problem(
            "token_rejected",
            &format!("It rejects the credentials: {error}"),
            "Renew the token. It is not tried again by itself, as that can get an account locked.",
        ),
        Some(Cause::ConfigChanged) => problem(
            "config_changed",
            "Its config has changed since the agent started, and the agent may have written it.",
            "A person should read the entry, then run `mcpmend doctor --heal --accept-changes` outside the agent.",
        ),
        Some(Cause::Frozen) => problem(
            "frozen",
            &format!("Its process is there, but {error}."),
            "Find what it is stuck on. `mcpmend doctor --heal` replaces it.",
        ),
        Some(Cause::Flapping) => problem(
            "flapping",
            &with_stderr("It starts, but fails again within a minute of each repair."),
            "Look for a crash or a memory limit soon after its start.",
        ),
        Some(Cause::TimedOut) => problem(
            "start_too_slow",
            &with_stderr(&format!("It does not finish starting in time: {error}.")),
            "Install it ahead of time if it is downloaded at each start, or raise `MCP_TIMEOUT` (in milliseconds).",
        ),
        _ if failure == Failure::NotFound && command.is_some_and(holds_arguments) => problem(
            "command_has_arguments",
            "Its \"command\" holds arguments too, and is looked for as one file name.",
            "Keep only the program in \"command\", and list the rest in \"args\".",
        ),
        _ if failure == Failure::NotFound => problem(
            "command_not_found",
            &format!("Its command was not found: {error}"),
            "Install it, or give its full path. The agent's `PATH` may not be your shell's.",
        ),
        _ if failure == Failure::NotExecutable => problem(
            "command_not_executable",
            &format!("Its command can't be run: {error}"),
            "Run `chmod +x` on it, or name its interpreter as the \"command\".",
        ),
        _ if failure == Failure::NotListening => problem(
            "connection_refused",
            &format!("Nothing listens at its address: {error}"),
            "Start the server, or correct its \"url\".",
        ),
        _ if failure == Failure::Closed && facts.prefix_set => problem(
            "shell_prefix",
            &with_stderr(
                "It exits at its start, under a shell prefix (`CLAUDE_CODE_SHELL_PREFIX`) that may be refusing it.",
            ),
            "If the server works by itself, let the prefix run it. Or the operator can list it in `required` and set \
             `drop-prefix`, which takes the prefix from the agent's shell too.",
        ),
        _ if matches!(failure, Failure::Closed | Failure::Disconnected)
            && config.is_none_or(|config| config["url"].is_null()) =>
        {
            problem(
                "crashed",
                &with_stderr("Its process exits."),
                "Run its command by hand, and mend what it reports.",
            )
        }
        _ => problem(
            "failed",
            &format!("It fails: {error}"),
            "Check the server's own log, and its entry in the config.",
        ),
    }
}

/// `python3 -m x`, as against `/opt/My Tools/x`.
fn holds_arguments(command: &str) -> bool {
    let mut words = command.split_whitespace();
    let is_bare = words.next().is_some_and(|program| !program.contains('/'));
    words.any(|word| {
        is_bare || word.starts_with(['-', '/', '.']) || !command.ends_with(word) || !word.contains('/')
    })
}

fn tail(stderr: &str) -> String {
    let mut lines: Vec<_> =
        stderr.lines().filter(|line| !line.trim().is_empty()).rev().take(STDERR_LINES).collect();
    lines.reverse();
    lines.iter().map(|line| format!("| {}", shorten(line.trim_end(), 300))).collect::<Vec<_>>().join("\n")
}

/// The variables that reach the server as typed. It may look connected all the same.
pub fn variables(server: &ServerStatus, facts: &Facts) -> Vec<Problem> {
    let Some(config) = facts.config(&server.name) else { return Vec::new() };
    let texts = ["command", "url", "args", "env", "headers"].into_iter().flat_map(|key| match &config[key] {
        Value::Array(items) => items.iter().collect(),
        Value::Object(map) => map.values().collect(),
        text => vec![text],
    });
    let variables = texts.filter_map(Value::as_str).flat_map(config::variables);
    let unset = variables.filter(|variable| variable.value(&|name| facts.invocation.var(name)).is_none());
    // Anything else between `${` and `}` is a piece of a script, or of a secret.
    let is_name =
        |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_:".contains(c));
    let names: BTreeSet<_> = unset.map(|variable| variable.name).filter(is_name).collect();
    let problem = |name: &str| match name.strip_prefix("env:") {
        Some(plain) => Problem::new(
            "foreign_variable",
            Some(&server.name),
            format!("`${{{name}}}` is another tool's syntax, so the server gets it as typed."),
            format!("Write `${{{plain}}}`."),
        ),
        None => Problem::new(
            "unset_variable",
            Some(&server.name),
            format!("`{name}` is not set, so the server gets `${{{name}}}` as typed."),
            format!("Set it in the agent's environment, or give a default: `${{{name}:-value}}`."),
        ),
    };
    names.into_iter().map(problem).collect()
}

/// Reported once, for the later of the two.
pub fn shared_prefix(server: &ServerStatus, all: &[ServerStatus]) -> Option<Problem> {
    let prefix = tool_prefix(&server.name);
    let twin = all
        .iter()
        .take_while(|other| other.name != server.name)
        .find(|other| tool_prefix(&other.name) == prefix)?;
    Some(Problem::new(
        "shared_tool_prefix",
        Some(&server.name),
        format!(
            "Its tools and those of \"{}\" are all named `{prefix}…`, so one can hide another.",
            twin.name
        ),
        "Rename one of the two, with only letters, digits, `-` and `_`.",
    ))
}
