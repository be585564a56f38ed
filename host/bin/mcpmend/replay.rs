//! `mcpmend policy replay`: a journal as a timeline.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use mcpmend::Phase;
use mcpmend::journal::{self, Checkpoint, Decision, Entry, Journal};
use mcpmend::policy::Policy;
use mcpmend::policy::types::{Action, Event};
use mcpmend::supervisor::files::read_bounded;
use mcpmend::text::{decode_lossy, shorten};
use serde_json::{Value, json};

use crate::output::{BAD, BUSY, FAINT, GOOD, Output, count, indented, paint, plain};

/// Replays with the one policy given `instead`, or else with those of `policies` that wrote the journal.
pub fn replay(path: &Path, policies: &[Arc<Policy>], instead: bool, output: &Output) -> Result<ExitCode> {
    let journal = read(path).with_context(|| format!("journal {}", path.display()))?;
    let choose = |checkpoint: &Checkpoint| {
        policies.iter().map(Arc::as_ref).find(|policy| instead || *policy.info() == checkpoint.policy)
    };
    let difference = journal::replay(&journal, choose);
    let checkpoints = journal.entries.iter().filter_map(|entry| entry.checkpoint.as_ref());
    let unknown = checkpoints
        .filter(|checkpoint| choose(checkpoint).is_none())
        .map(|checkpoint| &checkpoint.policy)
        .next();

    let json = json!({
        "pane": journal.pane,
        "entries": journal.entries,
        "not_replayed": unknown,
        "difference": difference.as_ref().map(|difference| json!({ "entry": difference.entry, "instead": difference.instead })),
    });
    output.report(difference.is_none(), &json, || {
        let shown = &journal.entries
            [..difference.as_ref().map_or(journal.entries.len(), |difference| difference.entry + 1)];
        let head = format!(
            "Pane {}, from {}\n",
            plain(&journal.pane),
            plain(shown.first().map_or("its start", |entry| &entry.at))
        );
        let end = match (&difference, shown.last(), unknown) {
            (Some(difference), Some(entry), _) => format!(
                "{}\n{}{}",
                paint(
                    BAD,
                    format!(
                        "The first difference is at step {}, {}, on: {}",
                        shown.len(),
                        time(entry.context.now),
                        event(&entry.event)
                    )
                ),
                indented(&format!("recorded: {}", decision(&entry.decision))),
                indented(&format!("instead:  {}", decision(&difference.instead))),
            ),
            (_, _, Some(policy)) => {
                paint(
                    BUSY,
                    format!(
                        "No difference, but the steps of {policy} were not run again, as it is no longer installed."
                    ),
                ) + "\n"
            }
            _ => paint(GOOD, format!("No difference in {}.", count(shown.len(), "step"))) + "\n",
        };
        head + &timeline(shown) + "\n" + &end
    })
}

fn read(path: &Path) -> Result<Journal> {
    let bytes = read_bounded(path, journal::MAX_BYTES)?;
    ensure!(
        bytes.len() <= journal::MAX_BYTES,
        "it is over {} MB, which no journal is",
        journal::MAX_BYTES >> 20
    );
    // A crash can cut the last line in the middle of a character.
    Ok(Journal::parse(&decode_lossy(&bytes))?)
}

/// Steps that did nothing are left out, and so are repeated questions about a server that is starting.
fn timeline(entries: &[Entry]) -> String {
    let polls = |entry: &Entry| {
        entry.event == Event::Tick && matches!(entry.decision.actions[..], [Action::AskStatus(_)])
    };
    let mut steps: Vec<_> =
        entries.iter().map(|entry| (entry, line(entry))).filter(|(_, line)| !line.is_empty()).collect();
    steps.dedup_by(|(later, _), (earlier, _)| later.checkpoint.is_none() && polls(later) && polls(earlier));
    steps.into_iter().map(|(_, line)| line).collect()
}

fn line(entry: &Entry) -> String {
    let mut text = entry
        .checkpoint
        .iter()
        .map(|checkpoint| paint(FAINT, format!("policy {}", checkpoint.policy)) + "\n")
        .collect::<String>();
    let done = describe_actions(&entry.decision);
    if !done.is_empty() {
        text += &format!(
            "{:>11}  {} → {}\n",
            time(entry.context.now),
            plain(event(&entry.event)),
            plain(done.join(", "))
        );
    }
    text
}

fn time(ms: u64) -> String {
    format!("{}.{:03} s", ms / 1000, ms % 1000)
}

fn decision(decision: &Decision) -> String {
    let wake = decision.tick_at.map_or_else(|| "set no timer".into(), |at| format!("wake at {}", time(at)));
    describe_actions(decision).into_iter().chain([wake]).collect::<Vec<_>>().join(", ")
}

fn describe_actions(decision: &Decision) -> Vec<String> {
    decision
        .actions
        .iter()
        .map(action)
        .chain(decision.fault.iter().map(|fault| format!("failed: {fault}")))
        .collect()
}

fn event(event: &Event) -> String {
    let parse = |json: &str| serde_json::from_str::<Value>(json).unwrap_or_default();
    match event {
        Event::SpawnStarted(number) => format!("spawn {number} started"),
        Event::SpawnExited(number) => format!("spawn {number} exited"),
        Event::Frame(json) => parse(json)["server"]
            .as_str()
            .map_or_else(|| "a turn began".into(), |server| format!("a call to {server} failed")),
        Event::Answer(answer) => {
            let answer = parse(&answer.json);
            let Some(servers) = answer["response"]["mcpServers"].as_array() else {
                return format!("answer ({})", shorten(answer["error"].as_str().unwrap_or("success"), 60));
            };
            let odd = servers.iter().filter(|server| server["status"] != "connected");
            let odd: Vec<_> = odd
                .filter_map(|server| {
                    Some(format!("{} {}", server["name"].as_str()?, server["status"].as_str()?))
                })
                .collect();
            format!("status ({})", if odd.is_empty() { "all connected".into() } else { odd.join(", ") })
        }
        Event::Refusal(refusal) => format!("refused ({})", refusal.reason),
        Event::Tick => "timer".into(),
        Event::ContextChanged => "context changed".into(),
        Event::NoteDelivered(server) => format!("note about {server} delivered"),
        Event::HealNow(heal) => format!("heal {}", heal.server.as_deref().unwrap_or("all")),
        Event::Load(names) => format!("load {}", names.join(", ")),
        Event::Other(other) => {
            let details = parse(&other.json);
            let words = [Some(&*other.kind), details["server"].as_str(), details["process"].as_str()];
            words.into_iter().flatten().collect::<Vec<_>>().join(" ")
        }
    }
}

fn action(action: &Action) -> String {
    match action {
        Action::AskStatus(_) => "ask status".into(),
        Action::Reconnect(reconnect) => {
            format!(
                "reconnect {}{}",
                reconnect.server,
                reconnect.limit.map_or_else(String::new, |limit| format!(" within {}", time(limit)))
            )
        }
        Action::Probe(probe) => format!("probe {}", probe.server),
        Action::Restart(_) => "restart".into(),
        Action::Notice(notice) => format!("notice {} {}", notice.server, Phase::from(notice.state)),
        Action::Tell(note) => format!("tell the agent about {}", note.server),
        Action::Withdraw(server) => format!("withdraw the note about {server}"),
        Action::ReleaseInput => "release input".into(),
        Action::AnswerHeal(answer) => format!("answer {}", mcpmend::HealOutcome::from(answer.outcome)),
        Action::ReportMissing(names) => format!("report {} missing", names.len()),
    }
}
