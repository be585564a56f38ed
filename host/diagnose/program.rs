//! Why a stdio server is down.

use super::{Case, Problem, remote};
use crate::claude::{Failure, arguments};
use crate::mcp::observation::{Exit, Observation, has_reply};
use crate::status::Cause;
use crate::text::shorten;

fn own_path(case: &Case<'_>) -> String {
    let fix = case.dialect.spell("PATH").map_or("List every folder that it needs".into(), |path| {
        format!("End it with {}", path.replacen('`', "`:", 1))
    });
    format!("The `PATH` in its \"env\" replaces the agent's. {fix}.")
}

/// None if what is wrong `in_entry` says it all.
pub fn problem(case: &Case<'_>, in_entry: &[Problem]) -> Option<Problem> {
    let command = case.config["command"].as_str().unwrap_or_default();
    let error = last_error(case).unwrap_or_else(|| case.error().into());
    let has_crashed = crash(case).is_some()
        || (case.log.stderr_of_crash.is_some() && case.server.cause == Some(Cause::TimedOut));
    let failure = match refusal(case) {
        Some(why) if why.contains("os error 2)") => Failure::NotFound,
        Some(_) => Failure::NotExecutable,
        None if has_crashed => Failure::Closed,
        None => case.failure(),
    };
    Some(match failure {
        Failure::NotFound if !in_entry.is_empty() && (command.contains(['~', '\\', '$']) || command.starts_with("cmd")) => return None,
        Failure::NotFound => not_found(case, command, &error),
        Failure::NotExecutable => case.problem(
            "command_not_executable",
            format!("Its command can't be run: {error}"),
            "Run `chmod +x` on it, or name its interpreter as the \"command\".",
        ),
        _ if case.observations.iter().any(|seen| seen.has_headers) => case.problem(
            "stdout_noise",
            "It frames its replies with `Content-Length` headers, as a language server does. MCP has no headers on stdio.",
            "Have it write each message as one line of JSON, with a newline after it, and read them in the same way.",
        ),
        _ if !has_crashed && let Some(noise) = noise(case) => noise,
        Failure::Closed if case.facts.prefix_set => case.problem(
            "shell_prefix",
            format!(
                "It exits at its start, under a shell prefix (`CLAUDE_CODE_SHELL_PREFIX`) that may be refusing it.{}",
                stderr_tail(case)
            ),
            "If the server works by itself, let the prefix run it. Or the operator can list it in `required` and set \
             `drop-prefix`, which takes the prefix from the agent's shell too.",
        ),
        Failure::Closed | Failure::Disconnected => crashed(case, !in_entry.is_empty()),
        _ if case.server.cause == Some(Cause::TimedOut) => too_slow(case, command, &error),
        _ => remote::problem(case),
    })
}

fn not_found(case: &Case<'_>, command: &str, error: &str) -> Problem {
    let fix = match () {
        _ if command.contains("://") => {
            "A server at a URL has \"type\": \"http\" and \"url\", and no \"command\"."
        }
        _ if command != command.trim() => "Remove the space at the start or the end of its \"command\".",
        _ if holds_arguments(command) => {
            return case.problem(
                "command_has_arguments",
                "Its \"command\" holds arguments too, and is looked for as one file name.",
                format!(
                    "Give the program a text of its own, and list the rest in {}.",
                    case.dialect.arguments
                ),
            );
        }
        _ if error.contains("#!") => "Correct that line, and save the file with LF.",
        _ if command.contains('/') => "Correct the path. A relative one starts from the project's folder.",
        _ if case.config["env"]["PATH"].is_string() => &own_path(case),
        _ => "Install it, or give its full path. The agent's `PATH` may not be your shell's.",
    };
    // A shell says on its stderr which command it lacks.
    let said = if refusal(case).is_none() { stderr_tail(case) } else { String::new() };
    case.problem("command_not_found", format!("Its command was not found: {error}{said}"), fix)
}

fn too_slow(case: &Case<'_>, command: &str, error: &str) -> Problem {
    let said = stderr_tail(case);
    let is_web_server = ["running on http", "listening on http", "on port "]
        .iter()
        .any(|words| said.to_lowercase().contains(words));
    let is_idle_interpreter = case.config["args"][0].is_null()
        && command
            .rsplit('/')
            .next()
            .is_some_and(|name| ["node", "python", "python3", "npx"].contains(&name));
    let is_mute =
        case.observations.last().is_some_and(|seen| seen.stray.is_none() && seen.handshake_ms.is_none());
    let limit = match case.dialect.start_limit {
        "" => String::new(),
        key => format!(", or raise the agent's limit for a start ({key})"),
    };
    let usual = format!(
        "If it waits for a sign-in or another answer, give it that. If it is downloaded at each start, install it ahead of \
         time{limit}. A server that waits for `Content-Length` headers looks the same, and so does a script that sends its \
         stdout elsewhere."
    );
    let (code, fix) = match () {
        _ if is_web_server => (
            "wrong_type",
            "It seems to listen on a port. Give it the argument that has it speak stdio, or run it yourself and \
             write \"type\": \"http\" with its \"url\".",
        ),
        _ if is_idle_interpreter => {
            ("start_too_slow", &*format!("Name its script or package in {}.", case.dialect.arguments))
        }
        _ => ("start_too_slow", &*usual),
    };
    let mute = if is_mute { " It writes nothing on stdout." } else { "" };
    case.problem(code, format!("It does not finish starting in time: {error}.{mute}{said}"), fix)
}

/// Why a shim could not start it.
fn refusal<'a>(case: &'a Case<'_>) -> Option<&'a str> {
    stderr(case)?.strip_prefix("mcpmend: ").filter(|why| why.starts_with("can't start ")).map(str::trim_end)
}

/// Only a shim knows more than "Connection closed".
pub fn last_error(case: &Case<'_>) -> Option<String> {
    match refusal(case) {
        _ if !case.is_down() || case.server.cause == Some(Cause::Flapping) => None,
        Some(why) => case.cleaned(why),
        None => crash(case).map(|(_, exit)| ending(exit)).or_else(|| case.overrun()),
    }
}

/// The last start that ended by itself. A later one may have been cut short by a limit of ours.
fn crash<'a>(case: &Case<'a>) -> Option<(&'a Observation, Exit)> {
    let since_success = case.observations.iter().rposition(|seen| seen.handshake_ms.is_some()).unwrap_or(0);
    case.observations[since_success..].iter().rev().find_map(|seen| Some((*seen, seen.exit?)))
}

fn ending(exit: Exit) -> String {
    match (exit.code, exit.signal) {
        (_, Some(signal)) => format!("is killed by signal {signal}"),
        (code, _) => format!("exits with code {}", code.unwrap_or_default()),
    }
}

fn crashed(case: &Case<'_>, entry_is_faulty: bool) -> Problem {
    let how = crash(case).map_or_else(
        || {
            case.server
                .last_exit
                .as_ref()
                .map_or_else(|| "exits".into(), |exit| format!("has ended, with {exit}"))
        },
        |(seen, exit)| {
            let when = if seen.handshake_ms.is_some() { "after" } else { "before" };
            format!("{} after {:.1} s, {when} its handshake", ending(exit), exit.ms as f64 / 1000.0)
        },
    );
    let has =
        |word: &str| case.config["args"].as_array().is_some_and(|args| args.iter().any(|it| it == word));
    let is_deaf = has("run")
        && case.config["command"].as_str().is_some_and(|it| it.ends_with("docker") || it.ends_with("podman"))
        && !["-i", "-it", "-ti", "--interactive"].into_iter().any(has);
    let (exit_code, said) = (crash(case).and_then(|(_, exit)| exit.code), stderr_tail(case));
    let lacks_program = exit_code.map_or_else(
        || said.ends_with(": not found") || said.ends_with(": command not found"),
        |code| code == 127,
    );
    let own_path = own_path(case);
    let (code, fix) = match () {
        _ if entry_is_faulty => ("crashed", "Correct its entry first, as above."),
        _ if is_deaf => ("crashed", "Add \"-i\" after \"run\", or the container gets no stdin."),
        _ if lacks_program && case.config["env"]["PATH"].is_string() => ("command_not_found", &*own_path),
        _ if lacks_program && arguments::script(case.config).is_some() => {
            ("command_not_found", "Correct that name in its script, or install the program.")
        }
        _ if exit_code == Some(0) => {
            ("crashed", "It ends without serving. See that it starts its stdio server, and waits for that.")
        }
        _ if said.is_empty() => ("crashed", "Run its command by hand, and mend what it reports."),
        _ => ("crashed", "Mend what it reports on its stderr."),
    };
    case.problem(code, format!("Its process {how}.{said}"), fix)
}

/// The CLI passes over a line that is no message. So other text does harm only on a line with one.
pub fn noise(case: &Case<'_>) -> Option<Problem> {
    let line =
        case.observations.iter().rev().find_map(|seen| seen.stray.as_ref().filter(|line| has_reply(line)))?;
    let shown = case.cleaned(line).map(|line| shorten(&line, 100).replace('\x1b', "\\e")).unwrap_or_default();
    Some(case.problem(
        "stdout_noise",
        format!(
            "It spoils its replies on stdout, where each must be a line of JSON and nothing else:\n| {shown}"
        ),
        "Have it log to stderr, or turn its logging off. Each reply needs one line, and a newline after it.",
    ))
}

fn stderr<'a>(case: &'a Case<'_>) -> Option<&'a str> {
    let seen = crash(case).map(|(seen, _)| seen).or(case.observations.last().copied());
    let logged = case.log.stderr_of_crash.as_ref().or(case.log.stderr.as_ref());
    seen.map(|seen| &seen.stderr).or(logged).map(String::as_str)
}

pub fn stderr_tail(case: &Case<'_>) -> String {
    let (stderr, stdout) =
        (stderr(case), case.observations.iter().rev().find_map(|seen| seen.stray.as_deref()));
    let stderr = case.quote(" Its stderr ends:", stderr);
    let words = if stderr.is_empty() { " Its stdout has:" } else { "\nIts stdout has:" };
    stderr + &case.quote(words, stdout)
}

/// `python3 -m x`, as against `/opt/My Tools/x`.
fn holds_arguments(command: &str) -> bool {
    let mut words = command.split_whitespace();
    let is_bare = words.next().is_some_and(|program| !program.contains('/'));
    words.any(|word| {
        is_bare || word.starts_with(['-', '/', '.']) || !command.ends_with(word) || !word.contains('/')
    })
}
