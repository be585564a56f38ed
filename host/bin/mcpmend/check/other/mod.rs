//! Checking the servers of an agent other than Claude Code. The agent itself is not needed, as its adapter says how it starts them.

mod attempt;
mod client;

use anyhow::Result;
use mcpmend::Problem;
use mcpmend::internal::MAX_SERVERS;
use mcpmend::internal::evidence::{KeptOut, Outcome};
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::attempt::Attempt;
use super::findings::{Findings, NotTried};
use super::{Interrupts, may_run};
use crate::adapters::{Adapter, Place, Scope, Server};
use crate::consent;
use crate::output::{folder, spinner};

/// How many servers start at once. More would slow each other past their limits.
const AT_ONCE: usize = 8;

/// An agent's configs, as far as they may be acted on.
pub struct Configured {
    agent: &'static Adapter,
    servers: Vec<Server>,
    problems: Vec<Problem>,
    /// Those that the project's own files name or change, while the agent is not known to trust those.
    untrusted: Vec<Server>,
}

impl Configured {
    pub fn read(agent: &'static Adapter, place: &Place, is_trusted: bool) -> Self {
        let (mut servers, problems) = agent.servers(place, true);
        let mut untrusted = Vec::new();
        if !is_trusted && !(agent.trusts)(place) {
            untrusted = std::mem::replace(&mut servers, agent.servers(place, false).0);
            untrusted.retain(|server| {
                server.is_from(Scope::Project) && server.turned_off_by.is_none() && !server.is_remote()
            });
        }
        Self { agent, servers, problems, untrusted }
    }

    pub fn is_empty(&self) -> bool {
        self.servers.is_empty() && self.problems.is_empty() && self.untrusted.is_empty()
    }

    /// After a yes, the project's files count.
    pub fn after_asking(self, place: &Place) -> Result<Self> {
        let describe = |server: &Server| {
            let more = ["env", "environment", "envFile", "cwd"]
                .map(|key| Some(format!(", with {key} {}", server.entry.get(key)?)));
            format!(
                "{}: {}{}",
                server.name,
                Value::from(server.words()),
                String::from_iter(more.into_iter().flatten())
            )
        };
        let (lines, why) = (
            Vec::from_iter(self.untrusted.iter().map(describe)),
            format!("{} is not known to trust them", self.agent.title),
        );
        let is_allowed = !lines.is_empty() && consent::has_terminal() && may_run(&why, &lines)?;
        Ok(if is_allowed { Self::read(self.agent, place, true) } else { self })
    }

    /// None if it is interrupted. An agent that `is_named` must have all its servers tried.
    pub async fn check(
        self,
        place: &Place,
        ignored: &[String],
        is_named: bool,
        interrupts: &mut Interrupts,
    ) -> Result<Option<Findings>> {
        let Self { agent, servers, problems, untrusted } = self;
        let looked_in =
            agent.sources(place).into_iter().map(|source| source.path.display().to_string()).collect();
        let mut findings =
            Findings { agent: agent.word, title: agent.title, problems, looked_in, ..Findings::default() };
        let why = format!("{} is not known to trust this project", agent.title);
        if is_named && !untrusted.is_empty() {
            let message = format!("{why}, so the servers of its own files were not started.");
            let fix = format!("Read them. Then trust the project in {}, or give `--yes`.", agent.title);
            findings.problems.push(Problem::new("project_untrusted", None, message, fix));
        }
        findings.not_tried.extend(
            untrusted
                .into_iter()
                .map(|it| NotTried { server: it.name, reason: format!("{why}; give `--yes`") }),
        );

        let mut attempts = Vec::new();
        for server in servers {
            let reason = if ignored.contains(&server.name) {
                "it is in the `ignore` setting"
            } else if attempts.len() == MAX_SERVERS {
                "the agent has too many servers"
            } else {
                attempts.extend(prepare(agent, place, server, &mut findings));
                continue;
            };
            findings.not_tried.push(NotTried { server: server.name, reason: reason.into() });
        }
        let is_whole = try_all(attempts, &mut findings, interrupts).await?;
        findings
            .problems
            .retain(|problem| problem.server.as_ref().is_none_or(|name| !ignored.contains(name)));
        findings.problems.sort_by(|a, b| a.server.cmp(&b.server));
        findings.servers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(is_whole.then_some(findings))
    }
}

/// None for a server that is not to be started. The `findings` then say why.
fn prepare(
    agent: &'static Adapter,
    place: &Place,
    server: Server,
    findings: &mut Findings,
) -> Option<Attempt> {
    let name = server.name.clone();
    if let Some(by) = server.turned_off_by.clone() {
        findings.kept_out.push(KeptOut { server: name, file: folder(&server.source().path), by });
        return None;
    } else if let Some(flaw) = agent.flaw_of(&server) {
        findings.problems.push(flaw);
        return None;
    }
    findings.problems.extend(agent.ignored_keys_of(&server));
    match if server.is_remote() { Err("it is a remote server") } else { (agent.start)(place, &server) } {
        Ok(start) if start.cwd.is_dir() => return Some(Attempt { agent, server, start }),
        Ok(_) => findings.problems.push(Problem::new(
            "entry_bad_field",
            Some(&name),
            "The folder in its \"cwd\" does not exist.",
            "Correct it. A relative one starts from the agent's folder.",
        )),
        Err(reason) => findings.not_tried.push(NotTried { server: name, reason: reason.into() }),
    }
    None
}

/// False if it is interrupted. Each server that was started has been ended by then.
async fn try_all(
    mut attempts: Vec<Attempt>,
    findings: &mut Findings,
    interrupts: &mut Interrupts,
) -> Result<bool> {
    let (stop, mut running, spinner, mut is_whole) =
        (watch::Sender::new(()), JoinSet::new(), spinner(), true);
    spinner.set_message(format!("Starting the servers of {}", findings.title));
    loop {
        while let Some(attempt) = attempts.pop_if(|_| is_whole && running.len() < AT_ONCE) {
            running.spawn(attempt.make(stop.subscribe()));
        }
        let trial = tokio::select! {
            () = interrupts.next(), if is_whole => {
                stop.send_replace(());
                is_whole = false;
                continue;
            }
            done = running.join_next() => match done {
                Some(trial) => trial??,
                None => return Ok(is_whole),
            },
        };
        let (observations, tools) = (
            trial.observations.clone(),
            if let Outcome::Listed(tools) = &trial.outcome { tools.clone() } else { Vec::new() },
        );
        let (server, problems) = trial.judge();
        findings.add_server(server, &observations, tools);
        findings.problems.extend(problems);
    }
}
