//! Checking the servers of an agent other than Claude Code. The agent itself is not needed, as its adapter says how it starts them.

mod attempt;
mod client;
mod remote;

use std::path::Path;

use anyhow::Result;
use mcpmend::Problem;
use mcpmend::internal::MAX_SERVERS;
use mcpmend::internal::evidence::{KeptOut, Outcome};
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::attempt::Attempt;
use self::remote::{Visit, Visited};
use super::findings::{Findings, NotTried};
use super::{Interrupts, may_run};
use crate::adapters::{Adapter, Place, Server, Source, Unstarted};
use crate::consent;
use crate::output::{folder, spinner};
use crate::peers::at_once;
use crate::shared::Launcher;

/// How many servers start at once. More would slow each other past their limits.
const AT_ONCE: usize = 8;

/// An agent's configs, as far as they may be acted on.
pub struct Configured {
    agent: &'static Adapter,
    /// Where its servers are started.
    place: Place,
    servers: Vec<Server>,
    problems: Vec<Problem>,
    /// Those that the project's own files name or change, while the agent is not known to trust those.
    untrusted: Vec<Server>,
}

impl Configured {
    pub fn read(agent: &'static Adapter, here: &Place, is_allowed: bool) -> Self {
        let ((mut servers, problems), mut place, mut untrusted) =
            (agent.servers(here, true), here.clone(), Vec::new());
        if !is_allowed && !(agent.trusts)(here) {
            // A server of the user's own may run what it finds in its folder, as `python -m` does.
            if !agent.works_untrusted {
                place.cwd = place.home();
            }
            untrusted = std::mem::replace(&mut servers, agent.servers(&place, false).0);
            untrusted.retain(|it| !it.from_project.is_empty() && it.turned_off_by.is_none());
        }
        Self { agent, place, servers, problems, untrusted }
    }

    /// Whether this problem of Claude Code's says only that a server is in one of this agent's files.
    pub fn explains(&self, problem: &Problem) -> bool {
        let is_named = |source: &Source| problem.message.contains(&*source.path.to_string_lossy());
        problem.code == "config_misplaced" && self.agent.sources(&self.place).iter().any(is_named)
    }

    pub fn is_empty(&self) -> bool {
        self.servers.is_empty() && self.problems.is_empty() && self.untrusted.is_empty()
    }

    /// After a yes, the project's files count.
    pub fn after_asking(self, place: &Place) -> Result<Self> {
        let describe = |server: &Server| {
            format!(
                "{}: {}",
                server.name,
                Vec::from_iter(server.from_project.iter().map(Value::to_string)).join(" ")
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
        here: &Place,
        settings: &mcpmend::Settings,
        is_named: bool,
        interrupts: &mut Interrupts,
    ) -> Result<Option<Findings>> {
        let Self { agent, place, servers, problems, untrusted } = self;
        let (is_elsewhere, place) = (place.cwd != here.cwd, &place);
        let looked_in =
            agent.sources(place).into_iter().map(|source| source.path.display().to_string()).collect();
        let mut findings =
            Findings { agent: agent.word, title: agent.title, problems, looked_in, ..Findings::default() };
        let why = format!("{} is not known to trust this project", agent.title);
        findings.remark = is_elsewhere.then(|| {
            format!(
                "{} starts no server in this folder until you trust it, so your own were tried in your home.",
                agent.title
            )
        });
        if is_named && !untrusted.is_empty() {
            let message = format!("{why}, so the servers of its own files were not started.");
            let fix = "Read those files, and then give `--yes`.";
            findings.problems.push(Problem::new("project_untrusted", None, message, fix));
        }
        findings.not_tried.extend(
            untrusted
                .into_iter()
                .map(|it| NotTried { server: it.name, reason: format!("{why}; give `--yes`") }),
        );

        let (mut attempts, mut visits) = (Vec::new(), Vec::new());
        for server in servers {
            let reason = if settings.leaves_alone(&server.name) {
                "it is left alone, by the setting `ignore` or `only`"
            } else if attempts.len() + visits.len() == MAX_SERVERS {
                "the agent has too many servers"
            } else {
                match fit_to_try(agent, server, &mut findings) {
                    Some(server) if server.is_at_url() => {
                        visits.extend(prepare_visit(agent, place, server, &mut findings));
                    }
                    server => attempts.extend(server.and_then(|it| prepare(agent, place, it, &mut findings))),
                }
                continue;
            };
            findings.not_tried.push(NotTried { server: server.name, reason: reason.into() });
        }
        let is_whole = try_all(attempts, &mut findings, interrupts).await?
            && visit_all(visits, &mut findings, interrupts).await;
        findings
            .problems
            .retain(|problem| problem.server.as_ref().is_none_or(|name| !settings.leaves_alone(name)));
        findings.problems.sort_by(|a, b| a.server.cmp(&b.server));
        findings.servers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(is_whole.then_some(findings))
    }
}

/// This and the next two give none for a server that is not to be tried. The `findings` then say why.
fn fit_to_try(agent: &Adapter, server: Server, findings: &mut Findings) -> Option<Server> {
    let name = server.name.clone();
    let flaw = agent.flaw_of(&server);
    // An entry may be there only to turn another file's off.
    if let Some(by) =
        server.turned_off_by.clone().filter(|_| flaw.as_ref().is_none_or(|it| it.code != "entry_bad_field"))
    {
        findings.kept_out.push(KeptOut { server: name, file: folder(&server.source().path), by });
        return None;
    } else if let Some(flaw) = flaw {
        findings.problems.push(flaw);
        return None;
    }
    findings.problems.extend(agent.ignored_keys_of(&server));
    let program = Path::new(server.words().first().copied().unwrap_or_default());
    if Launcher::folder_of(program).is_some() && !program.exists() {
        let message = "Its command is a launcher of mcpmend's that is gone.";
        findings.problems.push(Problem::new("dead_path", Some(&name), message, "Run `mcpmend setup` again."));
        return None;
    }
    Some(server)
}

fn prepare_visit(
    agent: &'static Adapter,
    place: &Place,
    server: Server,
    findings: &mut Findings,
) -> Option<Visit> {
    match agent.endpoint_of(place, &server) {
        Ok(Ok(endpoint)) => return Some(Visit { agent, server, endpoint }),
        Ok(Err(reason)) => findings.not_tried.push(NotTried { server: server.name, reason }),
        Err(error) => {
            let message = format!("No request can be made of it: {error:#}.");
            findings.problems.push(Problem::new(
                "entry_bad_field",
                Some(&server.name),
                message,
                "Correct that, and check again.",
            ));
        }
    }
    None
}

fn prepare(
    agent: &'static Adapter,
    place: &Place,
    server: Server,
    findings: &mut Findings,
) -> Option<Attempt> {
    let name = server.name.clone();
    let (code, message, fix) = match (agent.start)(place, &server) {
        Err(Unstarted::OutOfReach(reason)) => {
            findings.not_tried.push(NotTried { server: name, reason: reason.into() });
            return None;
        }
        Err(Unstarted::Flawed(message, fix)) => ("entry_bad_field", message, fix),
        Ok(start) if start.cwd.is_dir() => return Some(Attempt { agent, server, start }),
        Ok(_) => (
            "entry_bad_field",
            "The folder in its \"cwd\" does not exist.",
            "Correct it. A relative one starts from the agent's folder.",
        ),
    };
    findings.problems.push(Problem::new(code, Some(&name), message, fix));
    None
}

/// False if it is interrupted.
async fn visit_all(visits: Vec<Visit>, findings: &mut Findings, interrupts: &mut Interrupts) -> bool {
    let spinner = spinner();
    spinner.set_message(format!("Trying the remote servers of {}", findings.title));
    let visited = tokio::select! {
        () = interrupts.next() => return false,
        visited = at_once(visits.into_iter().map(Visit::pay)) => visited,
    };
    for visited in visited {
        match visited {
            Visited::OutOfReach(server, reason) => findings.not_tried.push(NotTried { server, reason }),
            Visited::Tried(row, tools, problem) => {
                findings.add_server(*row, &[], tools);
                findings.problems.extend(problem);
            }
        }
    }
    true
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
