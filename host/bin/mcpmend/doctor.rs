//! `mcpmend doctor`: one pane in depth.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use mcpmend::status::{Attempt, Awaited, ServerStatus};
use mcpmend::supervisor::PANE_VARIABLE;
use mcpmend::supervisor::control::Peer;
use mcpmend::{HealOutcome, PaneStatus};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::args::Doctor;
use crate::output::{FAINT, Output, indented, paint, plain, section, span, spinner};
use crate::shared::suggestion;
use crate::{peers, report};

/// How long `--heal` waits for the ladder. An agent's shell command is cut off after two minutes.
const HEAL_WAIT: Duration = Duration::from_secs(75);

/// A heal has the servers that look connected probed. This is how long their answers get.
const PROBE_WAIT: Duration = Duration::from_secs(1);

pub async fn doctor(args: Doctor, output: &Output) -> Result<ExitCode> {
    let own = std::env::var(PANE_VARIABLE).ok().filter(|id| !id.is_empty());
    ensure!(
        !args.accept_changes || own.is_none(),
        "`--accept-changes` is for a person to give; run it outside the agent"
    );
    let (peer, mut pane) = find(args.pane.or(own), args.server.as_deref()).await?;
    let (id, server) = (pane.id.clone(), args.server.as_deref());

    let mut problems = peer.diagnose(&id).await?;
    let names = pane
        .servers
        .iter()
        .map(|server| &*server.name)
        .chain(problems.iter().filter_map(|problem| problem.server.as_deref()));
    if let Some(name) = server.filter(|name| pane.reported && !names.clone().any(|known| known == *name)) {
        let help = suggestion(name, names).unwrap_or_else(|| "leave out `--server` to see them all".into());
        bail!("the pane {id} has no server `{name}`; {help}");
    }

    let repairs = pane.counters.repairs;
    let heal = if args.heal {
        Some(peer.heal(&id, server, args.accept_changes && !pane.is_shim).await?)
    } else {
        None
    };
    if heal == Some(HealOutcome::Connected) {
        sleep(PROBE_WAIT).await;
    }
    if let Some(HealOutcome::Started | HealOutcome::Connected) = heal {
        pane = wait_for_ladder(&peer, &id, server).await?;
        problems = peer.diagnose(&id).await?;
    }
    if let Some(name) = server {
        pane.servers.retain(|server| server.name == name);
        pane.tried.retain(|attempt| attempt.server.as_ref().is_none_or(|server| server == name));
        problems.retain(|problem| problem.server.as_ref().is_none_or(|server| server == name));
    }
    let json = json!({ "pane": pane, "problems": problems, "heal": heal });
    output
        .report(problems.is_empty(), &json, || describe(&pane, heal, repairs) + &report::problems(&problems))
}

async fn find(id: Option<String>, server: Option<&str>) -> Result<(Peer, PaneStatus)> {
    let peers::Census { panes, unreachable } = peers::census().await?;
    let (mut chosen, others): (Vec<_>, Vec<_>) =
        panes.into_iter().partition(|(_, pane)| id.as_ref().is_none_or(|id| *id == pane.id));
    let has_server = |(_, pane): &(_, PaneStatus)| pane.servers.iter().any(|it| Some(&*it.name) == server);
    if chosen.iter().any(has_server) {
        chosen.retain(has_server);
    }
    // One agent has a shim for each server.
    let is_one_agent = chosen.iter().all(|(_, pane)| pane.is_shim && pane.pid == chosen[0].1.pid);
    if is_one_agent && chosen.len() > 1 {
        let down = chosen.iter().position(|(_, pane)| pane.servers.iter().any(ServerStatus::is_down));
        let all = chosen.len();
        return Ok(chosen.swap_remove(
            down.with_context(|| format!("none of the {all} shims is down; name one with `--server`"))?,
        ));
    }
    let help = || unreachable.first().cloned().unwrap_or_else(|| "`mcpmend status` lists them".into());
    match (chosen.pop(), chosen.len(), &id) {
        (Some(only), 0, _) => Ok(only),
        (Some(_), others, None) => {
            Err(anyhow!("{} panes are running; name one that `mcpmend status` lists", others + 1))
        }
        (Some(_), _, Some(id)) => {
            Err(anyhow!("several processes have a pane {id}; give each embedder its own ids"))
        }
        (None, _, Some(id)) => {
            let help = suggestion(id, others.iter().map(|(_, pane)| &*pane.id))
                .filter(|_| unreachable.is_empty())
                .unwrap_or_else(help);
            Err(anyhow!("no running pane has the id {id}; {help}"))
        }
        (None, _, None) if unreachable.is_empty() => Err(anyhow!(
            "no agent is running under mcpmend; `mcpmend check` examines this project without one"
        )),
        (None, _, None) => Err(anyhow!(help())),
    }
}

async fn wait_for_ladder(peer: &Peer, id: &str, chosen: Option<&str>) -> Result<PaneStatus> {
    let (spinner, began) = (spinner(), Instant::now());
    // An agent that runs the doctor is not idle until the doctor ends.
    let is_busy = |server: &ServerStatus| {
        let needs_idle = server.awaiting.is_some_and(|wait| wait.what == Awaited::IdleAgent);
        chosen.is_none_or(|name| name == server.name) && !server.is_settled() && !needs_idle
    };
    loop {
        let pane = peer.pane(id).await?;
        if (pane.reported && !pane.servers.iter().any(is_busy)) || began.elapsed() > HEAL_WAIT {
            return Ok(pane);
        }
        spinner.set_message(report::progress(&pane));
        sleep(Duration::from_millis(50)).await;
    }
}

/// `repairs` is their count before the heal.
fn describe(pane: &PaneStatus, heal: Option<HealOutcome>, repairs: u32) -> String {
    let lacks = pane.cli_lacks.iter().map(|what| match &**what {
        "probe" => {
            "It has no probe: a dead server is found only when a call fails, and a frozen one not at all."
        }
        "state_frames" => "It does not say when it is idle, so it is not restarted after a turn.",
        other => other,
    });
    let process = pane.pid.map_or_else(String::new, |pid| format!(", process {pid}"));
    let facts = [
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
    let fact = |(label, value): (&str, Option<String>)| {
        Some(format!("{}{}{}\n", paint(FAINT, label), " ".repeat(9 - label.len()), plain(value?)))
    };
    let head: String = facts.into_iter().filter_map(fact).chain(lacks.map(indented)).collect();

    let next = pane
        .servers
        .iter()
        .filter_map(|server| Some(format!("{}: {}", server.name, report::next_step(server)?)));
    let calls = pane.long_calls.iter().map(|call| {
        format!(
            "{}: running for {}. It is never cut; interrupt the agent if it is stuck.",
            call.server,
            span(call.seconds)
        )
    });
    let heal = heal.map(|outcome| match outcome {
        HealOutcome::Started if pane.servers.iter().any(ServerStatus::is_down) => {
            "The repairs were started over, but a server is still down."
        }
        HealOutcome::Started if pane.counters.repairs == repairs => {
            "Nothing was repaired: the server is busy, or is in a call, which is never cut."
        }
        HealOutcome::Started => "The repairs were started over, and worked.",
        HealOutcome::AlreadyHealing => "Not started: a repair or a start is under way already.",
        HealOutcome::NoStatusYet => "Not started: the CLI has not reported its servers yet.",
        HealOutcome::UnknownServer => "Not started: the agent has no server of that name.",
        _ => "Not started: no server had been given up on that a reconnect could help.",
    });
    [
        head + "\n" + &report::servers(pane, |_| None),
        section("Heal", heal.map(String::from)),
        section("Tried", pane.tried.iter().map(attempt)),
        section("Next", next),
        section("Long calls", calls),
        section("Policy settings", pane.policy_settings.iter().map(|line| setting(line, pane))),
        section(
            "Policy log",
            pane.policy_log.iter().map(|it| format!("{}, {}", ago(&it.timestamp), it.line)),
        ),
    ]
    .concat()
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
