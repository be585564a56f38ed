//! What the doctor has found, in words.

use std::collections::BTreeSet;

use mcpmend::internal::text::shell_word;
use mcpmend::status::{Attempt, ServerStatus};
use mcpmend::{HealOutcome, PaneStatus, Problem};

use super::visit::Visit;
use super::{Examined, lazy};
use crate::agents::Row;
use crate::args::Doctor;
use crate::output::{count, facts, plain, section, span, warnings};
use crate::peers::is_inside_agent;
use crate::report;
use crate::state::State;
use crate::status::overview;
use crate::when::age;

/// How many of the latest repairs are shown.
const MOST_TRIED: usize = 8;

/// Of several agents, only those with news are shown. One that is named is shown with its policy and its journals.
pub fn describe(
    all: &[Examined],
    own: &[Problem],
    notes: &[Problem],
    unreachable: &[String],
    args: &Doctor,
) -> String {
    let has_problems = |it: &&Examined| !it.problems().is_empty();
    let is_news = |it: &&Examined| {
        has_problems(it)
            || it.visits.iter().any(|visit| visit.heal == Some(HealOutcome::Started))
            || it.agent.servers.iter().any(|row| row.state == State::Exited || row.is_in_long_call)
    };
    let shown = all.iter().filter(|it| all.len() == 1 || args.server.is_some() || is_news(it));
    let mut text = Vec::from_iter(shown.map(|examined| in_depth(examined, args.agent.is_some()))).join("\n");
    let ill = all.iter().filter(has_problems).count();
    text += &match all.len() {
        0 if is_inside_agent() => {
            "mcpmend watches no server of this agent, or can't reach it from here.\n".into()
        }
        0 => "No agent is running under mcpmend. `mcpmend history` lists past outages, and\n\
              `mcpmend check` tries this project's servers.\n"
            .into(),
        1 => String::new(),
        agents => format!(
            "{}{}, {ill} with problems.\n",
            if text.is_empty() { "" } else { "\n" },
            count(agents, "agent")
        ),
    };
    let (of_lazy, others): (Vec<_>, Vec<_>) = notes.iter().partition(|note| note.code == lazy::CODE);
    let advice = of_lazy.first().map(|note| note.fix.clone());
    text += &section("Lazy servers", of_lazy.iter().map(|note| note.message.clone()).chain(advice));
    text += &section("Your set-up", others.iter().map(|note| format!("{} {}", note.message, note.fix)));
    let is_all_well = !all.is_empty() && ill == 0 && unreachable.is_empty();
    if !own.is_empty() || is_all_well {
        text += &report::problems(own);
    }
    text + &warnings(unreachable)
}

fn in_depth(examined: &Examined, is_named: bool) -> String {
    let Examined { agent, visits } = examined;
    let panes = || visits.iter().map(|visit| &visit.pane);
    let has_begun = visits.iter().any(|visit| visit.heal == Some(HealOutcome::Started));
    let heals =
        visits.iter().filter(|visit| !has_begun || visit.heal == Some(HealOutcome::Started)).filter_map(heal);
    let next = agent
        .servers
        .iter()
        .filter(|row| row.state != State::NeverStarted && row.state != State::Stuck)
        .filter_map(|row| {
            Some(format!(
                "{}: {}",
                row.name,
                report::next_step(row.status.as_ref().filter(|it| it.is_down())?)?
            ))
        });
    let mut tried: Vec<_> = panes().flat_map(|pane| &pane.tried).collect();
    tried.sort_by_key(|attempt| &attempt.timestamp);
    let settings = panes()
        .flat_map(|pane| pane.policy_settings.iter().map(move |line| setting(line, pane, &agent.servers)));
    let logged =
        panes().flat_map(|pane| &pane.policy_log).map(|it| format!("{}, {}", ago(&it.timestamp), it.line));
    let problems: Vec<_> = examined.problems().into_iter().cloned().collect();
    [
        overview(agent),
        if is_named { visits.iter().map(|visit| details(&visit.pane)).collect() } else { String::new() },
        section("Repair", BTreeSet::from_iter(heals.map(String::from))),
        section("Worth knowing", agent.servers.iter().filter_map(remark).chain(panes().flat_map(remarks))),
        section(
            "Tried",
            tried[tried.len().saturating_sub(MOST_TRIED)..].iter().map(|it| attempt(it, &agent.servers)),
        ),
        section("Next", next),
        section("Policy settings", BTreeSet::from_iter(settings)),
        section("Policy log", logged),
        if problems.is_empty() { String::new() } else { report::problems(&problems) },
    ]
    .concat()
}

fn details(pane: &PaneStatus) -> String {
    let known = [
        (
            "Shim",
            pane.servers
                .first()
                .filter(|_| pane.is_shim)
                .map(|it| format!("of {}, process {}", it.name, pane.id)),
        ),
        ("CLI", pane.cli_version.clone()),
        ("Policy", Some(pane.policy.to_string())),
        ("Journal", pane.journal.as_ref().map(|path| path.display().to_string())),
    ];
    "\n".to_owned() + &facts(known.map(|(label, value)| (label, value.map(plain))))
}

fn remark(row: &Row) -> Option<String> {
    let (name, word) = (&row.name, shell_word(&row.name));
    Some(match row.state {
        State::Exited => format!(
            "{name} has exited between calls. `mcpmend logs {word}` shows why, and `mcpmend restart {word}` starts it now."
        ),
        State::NotWatched => format!("{name} is not watched, so it may be down. `mcpmend check` says more."),
        _ => return None,
    })
}

fn remarks(pane: &PaneStatus) -> Vec<String> {
    let lacks = pane.cli_lacks.iter().map(|what| match &**what {
        "state_frames" => {
            "This Claude Code does not say when it is idle, so it is not restarted after a turn.".into()
        }
        other => other.into(),
    });
    let outdated = pane.outdated.iter().map(|name| format!("{name} still runs on an old config."));
    let unshimmed = pane
        .unshimmed
        .iter()
        .map(|name| format!("{name} has no shim, so a crash shows only when a call fails."));
    let calls = pane.long_calls.iter().map(|call| {
        let (name, length) = (&call.server, span(call.seconds));
        format!(
            "{name} has been in a call for {length}. `mcpmend restart --force {}` ends that.",
            shell_word(name)
        )
    });
    let prefix = pane.safe_profile.then(|| "Claude Code was restarted without its shell prefix.".into());
    lacks.chain(outdated).chain(unshimmed).chain(calls).chain(prefix).collect()
}

fn heal(Visit { pane, heal, has_repaired, .. }: &Visit) -> Option<&'static str> {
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
        _ => "Not started: no server is down that a reconnect could help.",
    })
}

/// Agents share the settings but not their servers, so a misspelt name can only be pointed out.
fn setting(line: &str, pane: &PaneStatus, servers: &[Row]) -> String {
    let is_for_another = line.strip_prefix("servers.").is_some_and(|rest| {
        pane.reported && !servers.iter().any(|server| rest.starts_with(&format!("{}.", server.name)))
    });
    format!("{line}{}", if is_for_another { " (not one of the servers above)" } else { "" })
}

fn attempt(attempt: &Attempt, servers: &[Row]) -> String {
    let has_shim = |name: &String| {
        servers.iter().any(|row| row.name == *name && row.status.as_ref().is_some_and(|it| it.restarts > 0))
    };
    let what = match &attempt.server {
        Some(server) if has_shim(server) => format!("start of {server}"),
        Some(server) => format!("reconnect of {server}"),
        None => "restart of Claude Code".into(),
    };
    format!("{}, {what}: {}", ago(&attempt.timestamp), attempt.error.as_deref().unwrap_or("done"))
}

fn ago(timestamp: &str) -> String {
    format!("{} ago", span(age(timestamp)))
}
