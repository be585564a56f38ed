//! `mcpmend restart`: a new process for one server, while its agent runs on.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use mcpmend::internal::supervisor::control::Peer;
use mcpmend::internal::text::shell_word;
use mcpmend::status::{Attempt, ServerStatus};
use mcpmend::{PaneStatus, Phase, Problem};
use serde::Serialize;
use serde_json::json;
use tokio::time::Instant;

use crate::agents::{Agent, Survey, choose, lacks_server};
use crate::args::Restart;
use crate::doctor::fit_for_reader;
use crate::output::{BAD, GOOD, Output, count, paint, plain};
use crate::peers::{REPAIR_WAIT, at_once, is_inside_agent, wait};
use crate::report;
use crate::shared::say;
use crate::state::State;

/// A restart that has not begun after this long waits for a call, and the person is told so.
const MOMENT: Duration = Duration::from_secs(1);

/// How long the new process's answer is waited for. By then a start counts as a problem.
const START_WAIT: Duration = Duration::from_secs(32);

/// What has come of it in one pane.
#[derive(Serialize)]
struct Outcome {
    agent: String,
    #[serde(skip)]
    title: String,
    /// Whether it has had a new process, or a new connection.
    restarted: bool,
    server: Option<ServerStatus>,
    problems: Vec<Problem>,
    error: Option<String>,
}

pub async fn restart(args: Restart, output: &Output) -> Result<ExitCode> {
    let name = &args.server;
    ensure!(
        !is_inside_agent() || (args.agent.is_none() && !args.all),
        "an agent may restart only its own servers; leave out `--agent` and `--all`, or run this outside it"
    );
    let mut survey = Survey::of(args.agent.as_deref(), args.all).await?;
    let agents: Vec<_> = survey.agents.extract_if(.., |agent| agent.server(name).is_some()).collect();
    ensure!(!agents.is_empty(), lacks_server(&survey, name));
    let (able, unable): (Vec<_>, Vec<_>) =
        agents.into_iter().partition(|agent| obstacle(agent, name).is_none());
    // Where another agent has a server of that name too, that one may be meant.
    let agents = match args.all {
        true if !able.is_empty() => able,
        true => unable,
        false => {
            let question = format!("In which agent should {} be restarted?", plain(name));
            choose(able.into_iter().chain(unable).collect(), &question, "give `--agent PROCESS` or `--all`")?
        }
    };
    if let Some(why) = agents.iter().map(|agent| obstacle(agent, name)).reduce(Option::and).flatten() {
        bail!(why);
    }

    let targets: Vec<_> =
        agents.iter().flat_map(|agent| panes_with(agent, name).map(move |it| (agent, it))).collect();
    let jobs = targets.iter().map(|(_, (peer, pane))| {
        let (peer, pane, name) = (peer.clone(), pane.clone(), name.clone());
        async move {
            let (restarted, after) = carry_out(&peer, &pane, &name, args.force).await?;
            let problems = if after.servers.iter().any(ServerStatus::is_down) {
                peer.diagnose(&pane.id).await?
            } else {
                Vec::new()
            };
            anyhow::Ok((restarted, after.servers.into_iter().find(|server| server.name == name), problems))
        }
    });
    let (results, mut outcomes) = (at_once(jobs).await, Vec::new());
    for ((agent, _), result) in targets.iter().zip(results) {
        let ((restarted, server, mut problems), error) = match result {
            Ok(done) => (done, None),
            Err(error) if targets.len() == 1 => return Err(error),
            Err(error) => (Default::default(), Some(format!("{error:#}"))),
        };
        problems.retain(|problem| problem.server.as_ref() == Some(name));
        problems.iter_mut().for_each(|problem| fit_for_reader(problem, agent));
        outcomes.push(Outcome {
            agent: agent.id(),
            title: agent.title(),
            restarted,
            server,
            problems,
            error,
        });
    }
    output.report(outcomes.iter().all(Outcome::has_worked), &json!({ "restarts": outcomes }), || {
        outcomes.iter().map(|outcome| outcome.describe(name)).collect()
    })
}

fn panes_with<'a>(agent: &'a Agent, name: &'a str) -> impl Iterator<Item = &'a (Peer, PaneStatus)> {
    agent
        .panes
        .iter()
        .filter(move |(_, pane)| !pane.handshake_failed && pane.servers.iter().any(|it| it.name == name))
}

/// Why this agent's server can't be restarted from here.
fn obstacle(agent: &Agent, name: &str) -> Option<String> {
    let (row, kind) = (agent.server(name)?, agent.kind());
    Some(match row.state {
        _ if agent.is_suspended => format!("{} is suspended; bring it back with `fg` first", agent.title()),
        State::NeverStarted | State::Disconnected | State::NeverLoaded => {
            format!("{kind} has no connection to `{name}`, and only it can make one; {}", agent.way_back(row))
        }
        State::Disabled => format!("`{name}` is disabled; enable it in {kind} first"),
        State::NotWatched => format!(
            "mcpmend does not watch `{name}`, so only {kind} can reconnect it; {}",
            agent.way_back(row)
        ),
        _ if panes_with(agent, name).next().is_none() => {
            format!("`{name}` can't be restarted from here: {}", row.note)
        }
        _ => return None,
    })
}

/// Asks for the restart, and waits for it. Returns whether it has been made, and the pane as it is then.
pub async fn carry_out(
    peer: &Peer,
    before: &PaneStatus,
    name: &str,
    force: bool,
) -> Result<(bool, PaneStatus)> {
    let server = |pane: &PaneStatus| pane.servers.iter().find(|server| server.name == name).cloned();
    let last_try = |pane: &PaneStatus| -> Option<Attempt> {
        pane.tried.iter().rfind(|attempt| attempt.server.as_deref() == Some(name)).cloned()
    };
    let restarts = |pane: &PaneStatus| server(pane).map(|server| server.restarts);
    let has_begun =
        |pane: &PaneStatus| restarts(pane) != restarts(before) || last_try(pane) != last_try(before);
    let has_ended = |pane: &PaneStatus| {
        server(pane).is_none_or(|server| {
            // The pane's own ladder says that a server is back only once it has seen its tools.
            let is_verified =
                server.status != "connected" || matches!(server.phase, Phase::Ok | Phase::GaveUp);
            server.status != "pending" && is_verified
        })
    };
    let (id, began) = (&before.id, Instant::now());
    peer.replace(id, name, force).await?;
    if !has_begun(&wait(peer, id, began + MOMENT, has_begun).await?) && !force {
        say(&format!(
            "waiting for {name} to be free; `mcpmend restart --force {}` fails a call that it is in",
            shell_word(name)
        ));
    }
    let begun = wait(peer, id, began + REPAIR_WAIT, has_begun).await?;
    if !has_begun(&begun) {
        ensure!(!force, "the policy {} has not restarted `{name}`", begun.policy);
        return Ok((false, begun));
    }
    let refusal = last_try(&begun).and_then(|attempt| attempt.error);
    if let Some(refusal) = refusal.filter(|_| begun.counters.reconnects == before.counters.reconnects) {
        bail!("`{name}` was not restarted: {refusal}");
    }
    let after =
        wait(peer, id, Instant::now() + START_WAIT, has_ended).await.context("the restart has begun")?;
    Ok((true, after))
}

impl Outcome {
    fn has_worked(&self) -> bool {
        self.restarted
            && self.server.as_ref().is_some_and(|server| server.status == "connected" && !server.is_down())
    }

    fn describe(&self, name: &str) -> String {
        let (name, title) = (plain(name), &self.title);
        let news = match (&self.error, &self.server) {
            (Some(error), _) => plain(error),
            _ if !self.restarted => "It is still in a call, and will be restarted when that ends.".into(),
            (_, Some(server)) if self.has_worked() => {
                let process =
                    server.process.as_ref().map_or_else(String::new, |it| format!(", as process {}", it.pid));
                format!("It is back, with {}{process}.", count(server.tools, "tool"))
            }
            (_, Some(server)) if server.status == "pending" => "It has not answered yet.".into(),
            (_, Some(server)) if server.is_remote => "It was tried again, and is down.".into(),
            _ => "It was started anew, and is down.".into(),
        };
        let mark = if self.has_worked() { paint(GOOD, '✓') } else { paint(BAD, '✗') };
        let problems =
            if self.problems.is_empty() { String::new() } else { report::problems(&self.problems) };
        format!("{mark} {name}, of {title}: {news}\n{problems}")
    }
}
