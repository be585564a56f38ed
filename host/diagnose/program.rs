//! Why a stdio server is down.

use super::entry::PATH_CODES;
use super::{Case, Problem, remote};
use crate::claude::{Failure, arguments};
use crate::mcp::sighting::{Exit, Sighting};
use crate::status::Cause;
use crate::text::shorten;

/// How a shim or its keeper says that there is nothing to run.
const NO_START: &str = "mcpmend: can't start ";

/// None if what is wrong `in_entry` says it all.
pub fn problem(case: &Case<'_>, in_entry: &[Problem]) -> Option<Problem> {
    let has_bad_path = in_entry.iter().any(|problem| PATH_CODES.contains(&&*problem.code));
    let command = case.config["command"].as_str().unwrap_or_default();
    let error = last_error(case).unwrap_or_else(|| case.error().into());
    let failure = match crash(case) {
        Some((seen, Exit { code: Some(127), .. })) if seen.stderr.starts_with(NO_START) => Failure::NotFound,
        Some((seen, _)) if seen.stderr.starts_with(NO_START) => Failure::NotExecutable,
        Some(_) => Failure::Closed,
        None if case.log.stderr_of_crash.is_some() && case.server.cause == Some(Cause::TimedOut) => {
            Failure::Closed
        }
        None => case.failure(),
    };
    Some(match failure {
        Failure::NotFound if has_bad_path && command.contains(['~', '\\', ':']) => return None,
        Failure::NotFound if holds_arguments(command) => case.problem(
            "command_has_arguments",
            "Its \"command\" holds arguments too, and is looked for as one file name.",
            "Keep only the program in \"command\", and list the rest in \"args\".",
        ),
        Failure::NotFound => case.problem(
            "command_not_found",
            format!("Its command was not found: {error}"),
            match command.contains('/') {
                true => "Correct the path, which starts from the project's folder. If the file is there, \
                         its `#!` line names a missing program, or ends in CRLF.",
                false => "Install it, or give its full path. The agent's `PATH` may not be your shell's.",
            },
        ),
        Failure::NotExecutable => case.problem(
            "command_not_executable",
            format!("Its command can't be run: {error}"),
            "Run `chmod +x` on it, or name its interpreter as the \"command\".",
        ),
        _ if let Some(noise) = noise(case) => noise,
        Failure::Closed if case.facts.prefix_set => case.problem(
            "shell_prefix",
            format!(
                "It exits at its start, under a shell prefix (`CLAUDE_CODE_SHELL_PREFIX`) that may be refusing it.{}",
                last_words(case)
            ),
            "If the server works by itself, let the prefix run it. Or the operator can list it in `required` and set \
             `drop-prefix`, which takes the prefix from the agent's shell too.",
        ),
        Failure::Closed | Failure::Disconnected => crashed(case, !in_entry.is_empty()),
        _ if case.server.cause == Some(Cause::TimedOut) => case.problem(
            "start_too_slow",
            format!("It does not finish starting in time: {error}.{}", last_words(case)),
            "Install it ahead of time if it is downloaded at each start, or raise `MCP_TIMEOUT` (in milliseconds). \
             If it waits for a person or listens on a port, look for a flag that has it speak stdio.",
        ),
        _ => remote::problem(case),
    })
}

/// Only the watcher knows more than "Connection closed".
pub fn last_error(case: &Case<'_>) -> Option<String> {
    let (seen, exit) =
        crash(case).filter(|_| case.is_down() && case.server.cause != Some(Cause::Flapping))?;
    match seen.stderr.starts_with(NO_START) {
        true => case.cleaned(seen.stderr.trim_start_matches("mcpmend: ").trim_end()),
        false => Some(ending(exit)),
    }
}

/// The last start that ended by itself. A later one may have been cut short by a limit of ours.
fn crash<'a>(case: &Case<'a>) -> Option<(&'a Sighting, Exit)> {
    let since_success = case.sightings.iter().rposition(|seen| seen.handshake_ms.is_some()).unwrap_or(0);
    case.sightings[since_success..].iter().rev().find_map(|seen| Some((*seen, seen.exit?)))
}

fn ending(exit: Exit) -> String {
    match (exit.code, exit.signal) {
        (_, Some(signal)) => format!("is killed by signal {signal}"),
        (code, _) => format!("exits with code {}", code.unwrap_or_default()),
    }
}

fn crashed(case: &Case<'_>, entry_is_faulty: bool) -> Problem {
    let how = crash(case).map_or_else(
        || "exits".into(),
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
    let lacks_program =
        stderr(case).and_then(|text| text.lines().last()).is_some_and(|it| it.ends_with("not found"));
    let (code, fix) = match () {
        _ if entry_is_faulty => ("crashed", "Correct its entry first, as above."),
        _ if is_deaf => ("crashed", "Add \"-i\" after \"run\", or the container gets no stdin."),
        _ if lacks_program && arguments::is_shell(case.config) => {
            ("command_not_found", "Correct that name in its script, or install the program.")
        }
        _ => ("crashed", "Run its command by hand, and mend what it reports."),
    };
    case.problem(code, format!("Its process {how}.{}", last_words(case)), fix)
}

/// The CLI passes over a line that is no message. So other text does harm only on a line with one.
pub fn noise(case: &Case<'_>) -> Option<Problem> {
    let line = case
        .sightings
        .iter()
        .rev()
        .find_map(|seen| seen.stray.as_ref().filter(|it| it.contains("\"jsonrpc\"")))?;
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
    let seen = crash(case).map(|(seen, _)| seen).or(case.sightings.last().copied());
    let logged = case.log.stderr_of_crash.as_ref().or(case.log.stderr.as_ref());
    seen.map(|seen| &seen.stderr).or(logged).map(String::as_str)
}

pub fn last_words(case: &Case<'_>) -> String {
    let (stderr, stdout) = (stderr(case), case.sightings.iter().rev().find_map(|seen| seen.stray.as_deref()));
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
