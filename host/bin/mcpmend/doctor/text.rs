//! A visit, in words.

use mcpmend::status::{Attempt, ServerStatus};
use mcpmend::{HealOutcome, PaneStatus};

use super::visit::Visit;
use crate::output::{facts, indented, plain, section, span};
use crate::report;

pub fn describe(visit: &Visit) -> String {
    let pane = &visit.pane;
    let lacks = pane.cli_lacks.iter().map(|what| match &**what {
        "state_frames" => "It does not say when it is idle, so it is not restarted after a turn.",
        other => other,
    });
    let process = pane.pid.map_or_else(String::new, |pid| format!(", process {pid}"));
    let known = [
        ("Pane", Some(pane.id.clone())),
        ("Folder", Some(pane.cwd.display().to_string())),
        ("Policy", Some(pane.policy.to_string())),
        ("Journal", pane.journal.as_ref().map(|path| path.display().to_string())),
        match pane.is_shim {
            true => ("Client", Some(format!("behind a shim{process}"))),
            false => (
                "CLI",
                Some(format!("{}{process}", pane.cli_version.as_deref().unwrap_or("version unknown"))),
            ),
        },
    ];
    let head = facts(known.map(|(label, value)| (label, value.map(plain))))
        + &lacks.map(indented).collect::<String>();

    let next = pane
        .servers
        .iter()
        .filter_map(|server| Some(format!("{}: {}", server.name, report::next_step(server)?)));
    let calls = pane.long_calls.iter().map(|call| {
        format!(
            "{}: running for {}. It is never cut by itself; `--heal --force --server NAME` does that.",
            call.server,
            span(call.seconds)
        )
    });
    [
        head + "\n" + &report::servers(pane, |_| None),
        section("Heal", heal(visit).map(String::from)),
        section("Still on an old config", pane.outdated.clone()),
        section("With no shim, so a death shows only when a call fails", pane.unshimmed.clone()),
        section("Tried", pane.tried.iter().map(attempt)),
        section("Next", next),
        section("Long calls", calls),
        section("Policy settings", pane.policy_settings.iter().map(|line| setting(line, pane))),
        section(
            "Policy log",
            pane.policy_log.iter().map(|it| format!("{}, {}", ago(&it.timestamp), it.line)),
        ),
        report::problems(&visit.problems),
    ]
    .concat()
}

pub fn heal(Visit { pane, heal, has_repaired, .. }: &Visit) -> Option<&'static str> {
    heal.map(|outcome| match outcome {
        HealOutcome::Started if pane.servers.iter().any(ServerStatus::is_down) => {
            "The repairs were started over, but a server is still down."
        }
        HealOutcome::Started if !has_repaired => {
            "Nothing was repaired: the server is busy, or is in a call, which only `--force` cuts."
        }
        HealOutcome::Started => "The repairs were started over, and worked.",
        HealOutcome::AlreadyHealing => "Not started: a repair or a start is under way already.",
        HealOutcome::NoStatusYet => "Not started: the CLI has not reported its servers yet.",
        HealOutcome::UnknownServer => "Not started: the agent has no server of that name.",
        _ if pane.servers.iter().any(ServerStatus::is_down) => {
            "A server is down; the problems say what is needed."
        }
        _ => "Not started: no server had been given up on that a reconnect could help.",
    })
}

/// Agents share the settings but not their servers, so a misspelt name can only be pointed out.
fn setting(line: &str, pane: &PaneStatus) -> String {
    let is_for_another = line.strip_prefix("servers.").is_some_and(|rest| {
        pane.reported && !pane.servers.iter().any(|server| rest.starts_with(&format!("{}.", server.name)))
    });
    format!("{line}{}", if is_for_another { " (not one of the servers above)" } else { "" })
}

fn attempt(attempt: &Attempt) -> String {
    let what =
        attempt.server.as_ref().map_or_else(|| "restart".into(), |server| format!("reconnect of {server}"));
    format!("{}, {what}: {}", ago(&attempt.timestamp), attempt.error.as_deref().unwrap_or("done"))
}

fn ago(timestamp: &str) -> String {
    let age = timestamp.parse().map_or(0, |at| jiff::Timestamp::now().duration_since(at).as_secs());
    format!("{} ago", span(age.max(0).unsigned_abs()))
}
