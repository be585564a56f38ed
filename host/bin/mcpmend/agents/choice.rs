//! Which agent a command is meant for.

use std::io::{IsTerminal, Write, stderr, stdin};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};

use super::{Agent, Survey};
use crate::peers::is_inside_agent;
use crate::shared::suggestion;

impl Survey {
    /// The agent that is named. With no name, it is the one that this command runs in, or else `all` that there are.
    pub async fn of(name: Option<&str>, all: bool) -> Result<Self> {
        let Some(name) = name else {
            return if is_inside_agent() && !all { Self::of_own().await } else { Self::of_all().await };
        };
        Self::of_all().await?.named(name)
    }

    pub fn named(self, name: &str) -> Result<Self> {
        let (mut agents, others): (Vec<_>, Vec<_>) =
            self.agents.into_iter().partition(|it| it.is_called(name));
        if agents.is_empty() {
            let ids: Vec<_> = others
                .iter()
                .filter_map(|agent| agent.label.as_deref())
                .chain(others.iter().flat_map(|agent| &agent.servers).map(|row| &*row.name))
                .collect();
            let help = self.unreachable.first().cloned().or_else(|| suggestion(name, ids));
            bail!(
                "no running agent is called {name}; {}",
                help.as_deref().unwrap_or("`mcpmend status` lists them")
            );
        }
        ensure!(agents.len() == 1, "several agents are called {name}; give each embedder its own ids");
        // The id of a shim means that one server.
        let Agent { panes, servers, problems, .. } = &mut agents[0];
        if panes.iter().any(|(_, pane)| pane.is_shim && pane.id == name) {
            panes.retain(|(_, pane)| pane.id == name);
            servers.retain(|row| row.name == panes[0].1.servers[0].name);
            problems.clear();
        }
        Ok(Self { agents, unreachable: Vec::new() })
    }
}

/// The error for a server that none of these agents has.
pub fn lacks_server(Survey { agents, unreachable }: &Survey, name: &str) -> Error {
    let known = agents.iter().flat_map(|agent| &agent.servers).map(|row| &*row.name);
    let help = unreachable.first().cloned().or_else(|| suggestion(name, known));
    let help = help.as_deref().unwrap_or("`mcpmend status` lists the servers");
    match (&agents[..], is_inside_agent()) {
        ([], true) if unreachable.is_empty() => {
            anyhow!("mcpmend watches no server of this agent, or can't reach it from here")
        }
        ([], false) if unreachable.is_empty() => anyhow!("no agent is running under mcpmend"),
        ([_], _) => anyhow!("the agent has no server `{name}`; {help}"),
        _ => anyhow!("no running agent has a server `{name}`; {help}"),
    }
}

/// Asks the person which of several agents is meant. With no terminal, the error says what to give `instead`.
pub fn choose(mut agents: Vec<Agent>, question: &str, instead: &str) -> Result<Vec<Agent>> {
    if agents.len() < 2 {
        return Ok(agents);
    }
    agents.sort_by_key(|agent| agent.pid);
    if !stdin().is_terminal() || !stderr().is_terminal() {
        let titles: Vec<_> = agents.iter().take(5).map(Agent::title).collect();
        let more = if agents.len() > titles.len() { ", and more" } else { "" };
        bail!("{} agents could be meant: {}{more}; {instead}", agents.len(), titles.join(", "));
    }
    let list: String =
        agents.iter().zip(1..).map(|(agent, number)| format!("  {number}. {}\n", agent.title())).collect();
    write!(stderr(), "{list}{question} [1-{}, or all] ", agents.len())?;
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    if ["a", "all"].contains(&&*answer.trim().to_lowercase()) {
        return Ok(agents);
    }
    let number = answer.trim().parse().ok().filter(|number| (1..=agents.len()).contains(number));
    Ok(vec![agents.swap_remove(number.context("nothing was done, as that is none of the numbers")? - 1)])
}
