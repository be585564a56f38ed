//! Why the agent has no tools from a server that the CLI has loaded.

use super::{Case, Problem, http, program, remote, tools};
use crate::claude::Status;
use crate::status::{Cause, PaneStatus, Phase};
use crate::text::shell_word;

/// `in_entry` is what has been found wrong with its entry.
pub fn problem(case: &Case<'_>, in_entry: &[Problem], pane: &PaneStatus) -> Option<Problem> {
    let is_silent = case.server.is(Status::Connected)
        && case.server.phase == Phase::Checking
        && case.server.cause == Some(Cause::Frozen);
    if !case.is_down() && !is_silent {
        let is_empty = case.server.is(Status::Connected) && case.server.tools == 0;
        return is_empty.then(|| program::noise(case).unwrap_or_else(|| tools::none(case)));
    }
    let (error, name) = (case.error(), shell_word(&case.server.name));
    Some(match case.server.cause {
        Some(Cause::ConfigChanged) => case.problem(
            "config_changed",
            "Its config has changed since the agent started, and the agent may have written it.",
            "A person should read the entry, then run `mcpmend doctor --heal --accept-changes` outside the agent.",
        ),
        _ if let Some(fault) = &case.log.fault => {
            http::problem_of(&case.server.name, fault, Some(&http::hand_back(case.log.agent, &case.server.name)))
        }
        Some(Cause::Frozen) if is_silent => case.problem(
            "frozen",
            format!("It owes an answer, but {error}. It may only be waiting for something slow.{}", program::stderr_tail(case)),
            format!("Wait, or run `mcpmend restart --force {name}`, which fails any call that it is in."),
        ),
        Some(Cause::Frozen) if pane.long_calls.iter().any(|call| call.server == case.server.name) => case.problem(
            "stuck",
            format!("The agent waits for it, but {error}. By default a call is never cut.{}", program::stderr_tail(case)),
            format!(
                "`mcpmend restart --force {name}` fails the call and starts the server anew. If its calls do take that \
                 long, raise `stuck-seconds`."
            ),
        ),
        Some(Cause::Frozen) => case.problem(
            "frozen",
            format!("Its process is there, but {error}.{}", program::stderr_tail(case)),
            format!("Find what it is stuck on. `mcpmend restart {name}` replaces it."),
        ),
        Some(Cause::Flapping) => case.problem(
            "flapping",
            format!("It starts, but fails again within a minute of each repair.{}", program::stderr_tail(case)),
            "Look for a crash or a memory limit soon after its start.",
        ),
        _ if case.server.is(Status::Connected) && case.log.list_error.is_some() => {
            program::noise(case).unwrap_or_else(|| tools::none(case))
        }
        _ if case.config["url"].is_string() && case.config["command"].is_null() => remote::problem(case),
        _ if case.server.is(Status::NeedsAuth) || case.server.cause == Some(Cause::TokenRejected) => {
            remote::problem(case)
        }
        _ => return program::problem(case, in_entry),
    })
}
