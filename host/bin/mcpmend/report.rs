//! The parts that `check`, `doctor` and `status` share: a pane's servers and its problems, in words.

use mcpmend::internal::text::shorten;
use mcpmend::status::{Attempt, Awaited, Cause, ServerStatus};
use mcpmend::{PaneStatus, Phase, Problem};

use crate::output::{BAD, GOOD, STRONG, count, indented, paint, plain, span, table};
use crate::state::State;

/// `row` gives a server's state and its note.
pub fn servers(servers: &[ServerStatus], row: impl Fn(&ServerStatus) -> (State, String)) -> String {
    let cells = |server: &ServerStatus| {
        let (state, note) = row(server);
        [
            plain(&server.name),
            paint(state.style(), state),
            plain(&server.source),
            server.tools.to_string(),
            plain(note),
        ]
    };
    table(["SERVER", "STATE", "SOURCE", "TOOLS", "NOTE"], servers.iter().map(cells))
}

/// What is wrong with a server, or what last healed it.
pub fn story(pane: &PaneStatus, server: &ServerStatus) -> String {
    let has_exited = matches!(&*server.status, "failed" | "exited");
    let is_its_error = |exit: &&String| {
        server.status == "exited" || server.last_error.as_ref().is_none_or(|error| error.contains(&**exit))
    };
    let awaits_call =
        server.awaiting.is_some_and(|wait| wait.what == Awaited::NextCall) && !pane.handshake_failed;
    match &server.last_exit {
        Some(exit) if has_exited && is_its_error(&exit) => {
            let next =
                if server.is_remote { "; the next call tries again" } else { "; the next call starts it" };
            return format!("{exit}{}", if awaits_call { next } else { "" });
        }
        Some(exit) if !server.is_down() && server.is_remote => return format!("last error: {exit}"),
        Some(exit) if !server.is_down() => return format!("last exit: {exit}"),
        _ if server.restarts > 0 && !server.is_down() => return String::new(),
        _ => {}
    }
    let is_own = |attempt: &&Attempt| attempt.server.as_ref() == Some(&server.name);
    let mut since_own = pane.tried.iter().rev().take_while(|attempt| !is_own(attempt));
    let restarted = since_own.any(|attempt| attempt.server.is_none() && attempt.error.is_none());
    match (pane.tried.iter().rfind(is_own), &server.last_error) {
        (_, Some(error)) if server.is_down() => shorten(error, 80),
        (_, Some(error)) if server.phase == Phase::Checking && server.cause == Some(Cause::Frozen) => {
            shorten(error, 80)
        }
        _ if server.is_down() => String::new(),
        (_, None) if server.tools == 0 => String::new(),
        (Some(Attempt { error: None, .. }), _) => {
            format!("healed by {}", count(server.reconnects.max(1), "reconnect"))
        }
        (Some(_), _) if restarted => "healed by a restart".into(),
        (_, Some(_)) => "came back".into(),
        (_, None) => String::new(),
    }
}

pub fn problems(problems: &[Problem]) -> String {
    let entry = |problem: &Problem| {
        let subject = problem.server.as_ref().map_or_else(String::new, |server| paint(STRONG, server) + ": ");
        let body = indented(&problem.message) + &indented(&format!("Fix: {}", problem.fix));
        format!("\n{subject}{}\n{body}", paint(BAD, &problem.code))
    };
    match problems {
        [] => format!("\n{}\n", paint(GOOD, "No problems found.")),
        _ => problems.iter().map(entry).collect(),
    }
}

/// What comes next for a server, and when.
pub fn next_step(server: &ServerStatus) -> Option<String> {
    let Some(wait) = server.awaiting else {
        let is_left = server.phase == Phase::GaveUp || server.status == "exited";
        return is_left.then(|| "nothing, until somebody asks for a restart".into());
    };
    let (what, link) = match wait.what {
        Awaited::Start => ("waiting for it to start", ", for up to"),
        Awaited::NextReconnect => ("a reconnect", " in"),
        Awaited::ReconnectAnswer => ("waiting for the reconnect", ", for up to"),
        Awaited::Status => ("waiting for its status", ", for up to"),
        Awaited::IdleAgent => ("a restart, once the agent is idle", ", in"),
        Awaited::Restart => ("waiting for the restarted CLI", ", for up to"),
        Awaited::QuietRetry => ("another reconnect", " in"),
        Awaited::LastingRepair => ("a check that the repair has lasted", ", in"),
        Awaited::NextCall if server.is_remote => ("another try, for the next call", ""),
        Awaited::NextCall if server.has_shim => ("a start, for the next call", ""),
        Awaited::NextCall => ("the next call, for which the CLI tries it again", ""),
        _ => return None,
    };
    Some(match wait.in_ms {
        Some(0) => format!("{what}, as soon as it would not disturb the agent"),
        Some(ms) => format!("{what}{link} {}", span(ms.div_ceil(1000))),
        None => what.into(),
    })
}

/// For a spinner: each server's state, those that are being worked on first.
pub fn progress(pane: &PaneStatus) -> String {
    const MOST_LINES: usize = 20;
    let (settled, busy): (Vec<_>, Vec<_>) = pane.servers.iter().partition(|server| server.is_settled());
    let head = match pane.servers.len() {
        0 => "starting the CLI".into(),
        all => format!("{} of {} done", settled.len(), count(all, "server")),
    };
    let line = |server: &ServerStatus| {
        let (state, next) = (State::of(server, pane), next_step(server).filter(|_| !server.is_settled()));
        let line = format!(
            "{} {}: {}{}",
            state.mark(),
            server.name,
            state.word(),
            next.map_or_else(String::new, |next| format!("; {next}"))
        );
        format!("\n  {}", plain(line))
    };
    head + &busy.into_iter().chain(settled).take(MOST_LINES).map(line).collect::<String>()
}
