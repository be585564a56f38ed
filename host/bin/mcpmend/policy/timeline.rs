//! A journal's steps, in words.

use mcpmend::Phase;
use mcpmend::internal::text::shorten;
use mcpmend::journal::{Decision, Entry};
use mcpmend::policy::LogLine;
use mcpmend::policy::types::{Action, Event, Pane, ProcessState, Shim};
use serde_json::Value;

use crate::output::{FAINT, count, paint, plain};

/// Steps that did nothing are left out, and so are repeated questions about a server that is starting.
pub fn timeline(entries: &[Entry]) -> String {
    let polls = |entry: &Entry| {
        entry.event == Event::Tick
            && entry.log.is_empty()
            && matches!(entry.decision.actions[..], [Action::AskStatus(_)])
    };
    let mut steps: Vec<_> =
        entries.iter().map(|entry| (entry, lines(entry))).filter(|(_, lines)| !lines.is_empty()).collect();
    steps.dedup_by(|(later, _), (earlier, _)| later.checkpoint.is_none() && polls(later) && polls(earlier));
    steps.into_iter().map(|(_, lines)| lines).collect()
}

fn lines(entry: &Entry) -> String {
    let fresh = entry.checkpoint.iter().filter(|checkpoint| !checkpoint.follows);
    let mut text: String =
        fresh.map(|checkpoint| paint(FAINT, format!("policy {}", checkpoint.policy)) + "\n").collect();
    let done = actions(&entry.decision);
    if !done.is_empty() || !entry.log.is_empty() {
        let done = if done.is_empty() { "nothing".into() } else { done.join(", ") };
        text += &format!("{:>11}  {} → {}\n", time(entry.context.now), plain(event(entry)), plain(done));
    }
    let logged = |line: &LogLine| format!("{:13}{}\n", "", paint(FAINT, format!("| {line}")));
    text + &entry.log.iter().map(logged).collect::<String>()
}

pub fn time(ms: u64) -> String {
    format!("{}.{:03} s", ms / 1000, ms % 1000)
}

pub fn decision(decision: &Decision) -> String {
    let wake = decision.tick_at.map_or_else(|| "set no timer".into(), |at| format!("wake at {}", time(at)));
    actions(decision).into_iter().chain([wake]).collect::<Vec<_>>().join(", ")
}

pub fn actions(decision: &Decision) -> Vec<String> {
    decision
        .actions
        .iter()
        .map(action)
        .chain(decision.fault.iter().map(|fault| format!("failed: {fault}")))
        .collect()
}

/// Why a step was taken. In a shim, that is mostly a change of its facts.
pub fn event(entry: &Entry) -> String {
    match (&entry.event, &entry.context.pane) {
        (Event::ContextChanged, Pane::Shim(shim)) => facts(shim),
        (event, _) => happening(event),
    }
}

fn facts(shim: &Shim) -> String {
    let state = match (shim.state, &shim.last_exit) {
        (ProcessState::Exited, Some(exit)) => format!("down: {}", exit.error),
        (ProcessState::Up, _) if shim.silence.is_some() => "silent".into(),
        (ProcessState::Up, _) => "up".into(),
        (ProcessState::Dormant, _) => "not started".into(),
        _ => "starting".into(),
    };
    match shim.waiting.len() {
        0 => format!("{} is {state}", shim.server),
        waiting => format!("{} is {state}, with {} waiting", shim.server, count(waiting, "request")),
    }
}

fn happening(event: &Event) -> String {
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
        Event::Replace(server) => format!("replace {server}"),
        Event::ServersChanged => "servers changed".into(),
        Event::Demand => "a message came".into(),
        Event::ReportedDead(report) => format!("{} reported dead", report.server),
        Event::CallWorked(server) => format!("a call to {server} worked"),
        Event::StateLost(server) => format!("{server} lost its state"),
        // A journal of format 1 has many of these.
        Event::Other(other) => {
            let details = parse(&other.json);
            let words = [Some(&*other.kind), details["server"].as_str(), details["process"].as_str()];
            let words =
                words.into_iter().chain([&details["state"], &details["exit"]["error"]].map(Value::as_str));
            words.flatten().collect::<Vec<_>>().join(" ")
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
        Action::Probe(server) => format!("probe {server}"),
        Action::Restart(_) => "restart".into(),
        Action::Page(server) => format!("page about {server}"),
        Action::CutCalls => "cut the calls".into(),
        Action::Start => "start".into(),
        Action::SetAside => "set aside".into(),
        Action::Stop => "stop".into(),
        Action::Forward(request) => format!("forward request {request}"),
        Action::Recall(request) => format!("answer request {request} from memory"),
        Action::Fail(failure) => format!("fail request {}", failure.request),
        Action::HoldInput => "hold the message".into(),
        Action::Record(notice) => format!("notice {} {}", notice.server, Phase::from(notice.state)),
        Action::Tell(note) => format!("tell the agent about {}", note.server),
        Action::Withdraw(server) => format!("withdraw the note about {server}"),
        Action::ReleaseInput => "release input".into(),
        Action::AnswerHeal(answer) => format!("answer {}", mcpmend::HealOutcome::from(answer.outcome)),
        Action::ReportMissing(names) => format!("report {} missing", names.len()),
    }
}
