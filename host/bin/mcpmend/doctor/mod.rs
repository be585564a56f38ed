//! `mcpmend doctor`: what is wrong in the running agents, and how to fix it.

mod lazy;
mod settings;
mod text;
mod unwatched;
mod visit;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use mcpmend::internal::supervisor::control::PeerError;
use mcpmend::{HealOutcome, Problem};
use serde_json::json;

use self::visit::Visit;
use crate::agents::{Agent, Row, Survey, choose, lacks_server};
use crate::args::Doctor;
use crate::output::{Output, spinner};
use crate::peers::{at_once, is_inside_agent, own_pane};
use crate::shared::Config;
use crate::state::State;

/// An agent, with a visit to each of its panes.
struct Examined {
    agent: Agent,
    visits: Vec<Visit>,
}

pub async fn doctor(mut args: Doctor, output: &Output) -> Result<ExitCode> {
    ensure!(
        !args.accept_changes || own_pane().is_none(),
        "`--accept-changes` is for a person to give; run it outside the agent"
    );
    let Survey { mut agents, mut unreachable } = select(&mut args).await?;
    let is_of_all = args.agent.is_none() && args.server.is_none() && !args.heal && !is_inside_agent();
    unwatched::try_addresses(&mut agents, args.server.as_deref()).await;
    let spinner = if args.heal { spinner() } else { ProgressBar::hidden() };
    let panes = agents.iter().flat_map(|agent| &agent.panes);
    let is_alone = panes.clone().count() == 1;
    let visits = panes.map(|(peer, pane)| {
        let spinner = if is_alone { spinner.clone() } else { ProgressBar::hidden() };
        Visit::pay(peer.clone(), pane.clone(), args.clone(), spinner)
    });
    let (mut results, mut examined) = (at_once(visits).await.into_iter(), Vec::new());
    drop(spinner);
    for agent in agents {
        let mut visits = Vec::new();
        for ((_, pane), result) in agent.panes.iter().zip(&mut results) {
            match result {
                Ok(visit) => visits.push(visit),
                Err(error) if is_alone => return Err(error),
                Err(error) if matches!(error.downcast_ref(), Some(PeerError::Gone)) => {}
                Err(error) => unreachable.push(format!("process {}: {error:#}", pane.id)),
            }
        }
        examined.push(Examined::new(agent, visits, args.server.as_deref()));
    }

    let mut own = Vec::from_iter(settings_problem());
    if is_of_all {
        own.extend(crate::setup::problems().await);
    }
    let here = std::env::current_dir().ok();
    let folders =
        examined.iter().flat_map(|it| &it.visits).map(|visit| &*visit.pane.cwd).chain(here.as_deref());
    let mut notes = lazy::notes(&Vec::from_iter(folders), args.server.as_deref());
    if is_of_all && let Ok(config) = Config::load() {
        let servers = examined.iter().flat_map(|it| &it.agent.servers).map(|row| &*row.name);
        let panes = Vec::from_iter(examined.iter().flat_map(|it| &it.visits).map(|visit| &visit.pane));
        notes.extend(settings::notes(&config.options.settings, &Vec::from_iter(servers), &panes));
        notes.extend(crate::setup::notes());
    }
    let problems: Vec<_> = examined.iter().flat_map(Examined::problems).chain(&own).collect();
    let visits: Vec<_> = examined.iter().flat_map(|it| &it.visits).collect();
    let first =
        visits.iter().min_by_key(|it| (it.heal != Some(HealOutcome::Started), it.problems.is_empty()));
    let json = json!({
        "pane": first.map(|visit| &visit.pane), "problems": problems, "heal": first.and_then(|visit| visit.heal),
        "panes": visits, "notes": notes, "unreachable": unreachable,
    });
    output.report(problems.is_empty() && unreachable.is_empty(), &json, || {
        text::describe(&examined, &own, &notes, &unreachable, &args)
    })
}

/// The agents that are meant, with only the panes that are. A server's name in place of an agent's becomes `--server`.
async fn select(args: &mut Doctor) -> Result<Survey> {
    if let Some(name) = args.agent.as_ref().filter(|_| args.server.is_none()) {
        let Survey { agents, .. } = Survey::of_all().await?;
        if agents.iter().any(|it| it.server(name).is_some()) && !agents.iter().any(|it| it.is_called(name)) {
            args.server = args.agent.take();
        }
    }
    let mut survey = Survey::of(args.agent.as_deref(), args.all).await?;
    if args.force && is_inside_agent() {
        let own = Survey::of_own().await?.agents.pop().map(|own| own.id());
        ensure!(
            !args.all && survey.agents.iter().all(|agent| Some(agent.id()) == own),
            "an agent may not cut another's calls; run `--force` outside it"
        );
    }
    if let Some(name) = &args.server {
        let may_have =
            |agent: &Agent| agent.server(name).is_some() || agent.panes.iter().any(|(_, it)| !it.reported);
        ensure!(survey.agents.iter().any(may_have), lacks_server(&survey, name));
        survey.agents.retain(may_have);
        for agent in &mut survey.agents {
            agent
                .panes
                .retain(|(_, pane)| !pane.is_shim || pane.servers.iter().any(|server| server.name == *name));
        }
    }
    if args.heal && !args.all {
        ensure!(
            !survey.agents.is_empty(),
            "no agent is running under mcpmend, so there is nothing to repair"
        );
        survey.agents =
            choose(survey.agents, "Which agent should be repaired?", "name its process, or give `--all`")?;
    }
    Ok(survey)
}

/// With settings that can't be read, no shim supervises anything, and so none could say so.
fn settings_problem() -> Option<Problem> {
    let message = format!(
        "mcpmend's settings can't be read, so no agent that starts now is supervised: {:#}",
        Config::load().err()?
    );
    Some(Problem::new("settings", None, message, "Correct that, and start the agent again."))
}

impl Examined {
    fn new(mut agent: Agent, mut visits: Vec<Visit>, server: Option<&str>) -> Self {
        // A repair has changed them.
        for row in
            visits.iter().filter(|visit| visit.heal.is_some()).flat_map(|visit| Row::all_of(&visit.pane))
        {
            agent.servers.iter_mut().filter(|old| old.name == row.name).for_each(|old| *old = row.clone());
        }
        let is_meant = |name: Option<&str>| name.zip(server).is_none_or(|(name, server)| name == server);
        agent.servers.retain(|row| is_meant(Some(&row.name)));
        let mut own = std::mem::take(&mut agent.problems);
        own.retain(|problem| is_meant(problem.server.as_deref()));
        for problem in visits.iter_mut().flat_map(|visit| &mut visit.problems).chain(&mut own) {
            fit_for_reader(problem, &agent);
        }
        Self { agent: Agent { problems: own, ..agent }, visits }
    }

    /// Each shim finds the same fault in what they share, such as the policy. That is given once.
    fn problems(&self) -> Vec<&Problem> {
        let mut all = Vec::new();
        for problem in self.visits.iter().flat_map(|visit| &visit.problems).chain(&self.agent.problems) {
            all.extend((!all.contains(&problem)).then_some(problem));
        }
        all
    }
}

/// Adds to the fix how this agent gets its server back. A problem quotes a server's output behind `| `, and a model gets none of that.
pub fn fit_for_reader(problem: &mut Problem, agent: &Agent) {
    if let Some((before, _)) = problem.message.split_once("\n| ").filter(|_| is_inside_agent()) {
        problem.message =
            format!("{before} (shown only to a person, who runs `mcpmend doctor` outside the agent)");
    }
    let row = problem.server.as_ref().and_then(|name| agent.server(name));
    if let Some(row) = row.filter(|row| row.state.is_down() && row.state != State::NeedsSignIn)
        && !problem.fix.contains("`mcpmend ")
    {
        let is_watched = || Config::load().is_ok_and(|it| it.options.settings.watch.contains_key(&row.name));
        let by_saving =
            if row.state == State::Down && is_watched() { "save one of its watched files, or " } else { "" };
        problem.fix += &format!(" Then {by_saving}{}.", agent.way_back(row));
    }
}
