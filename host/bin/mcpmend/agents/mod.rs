//! The running agents, as a person thinks of them: each with its servers, whichever processes supervise those.

mod choice;
mod configs;
mod row;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
pub use choice::{choose, lacks_server};
pub use configs::{configured_names, describe, remote_urls};
use mcpmend::internal::config::MCP_JSON;
use mcpmend::internal::supervisor::control::Peer;
use mcpmend::internal::text::shell_word;
use mcpmend::internal::unix::Process;
use mcpmend::{PaneStatus, Problem};
pub use row::Row;

use crate::adapters::Adapter;
use crate::output::{folder, plain};
use crate::peers::{self, Census};
use crate::shared::registry::{AGENT_FILE, AgentRecord, CLAUDE_CODE, Configured, Registered, ShimRecord};
use crate::state::State;
use crate::when::age;

const SHIM_START_SECONDS: u64 = 30;

#[derive(Default)]
pub struct Agent {
    /// What it calls itself in a handshake, if that is known.
    pub client: String,
    pub cwd: PathBuf,
    pub pid: Option<u32>,
    /// The name that an embedder has given its pane.
    pub label: Option<String>,
    pub is_suspended: bool,
    /// Its wrapper's one pane, or one for each of its shims.
    pub panes: Vec<(Peer, PaneStatus)>,
    /// Those that are down come first.
    pub servers: Vec<Row>,
    /// The problems that none of its panes knows of.
    pub problems: Vec<Problem>,
    pub records: Option<Registered>,
}

pub struct Survey {
    /// Those in trouble come first.
    pub agents: Vec<Agent>,
    /// A line for each process that does not answer.
    pub unreachable: Vec<String>,
}

impl Survey {
    pub async fn of_all() -> Result<Self> {
        Ok(Self::new(peers::census().await?, Registered::all()))
    }

    /// Only the agent that this command runs in, if there is one. No other agent's process is asked or waited for.
    pub async fn of_own() -> Result<Self> {
        let (ancestors, pane, claude) = (ancestors(), peers::own_pane(), std::env::var("CLAUDE_PID").ok());
        let is_meant = |it: &Process| ancestors.contains(&it.pid) || claude == Some(it.pid.to_string());
        let census = peers::census_of(|peer| match peers::is_shim(peer) {
            true => peer.parent().is_some_and(|agent| is_meant(&agent)),
            false => pane.is_some() || is_meant(peer),
        });
        let Self { agents, unreachable } = Self::new(census.await?, Registered::all());
        // In a sandbox, or in a job that has left its shell, only the agent's variables say whose this is.
        let distance = |agent: &Agent| {
            let is_named = [&pane, &claude].into_iter().flatten().any(|name| agent.is_called(name));
            ancestors.iter().position(|pid| Some(*pid) == agent.pid).or(is_named.then_some(usize::MAX))
        };
        let own = agents
            .into_iter()
            .filter_map(|agent| Some((distance(&agent)?, agent)))
            .min_by_key(|(far, _)| *far);
        let unreachable = if own.is_some() { Vec::new() } else { unreachable };
        Ok(Self { agents: Vec::from_iter(own.map(|(_, agent)| agent)), unreachable })
    }

    fn new(Census { panes, unreachable, suspended }: Census, registered: Vec<Registered>) -> Self {
        let (mut agents, mut with_shims) = (Vec::new(), BTreeMap::<_, Agent>::new());
        for (peer, pane) in panes {
            match pane.is_shim {
                true => with_shims.entry(pane.pid).or_default().panes.push((peer, pane)),
                false => agents.push(Agent::under_wrapper(peer, pane)),
            }
        }
        for records in registered {
            with_shims.entry(Some(records.agent.pid)).or_default().records.replace(records);
        }
        agents.extend(suspended.iter().filter(|peer| !peers::is_shim(peer)).map(Agent::suspended));
        agents.extend(with_shims.into_iter().map(|(pid, agent)| Agent { pid, ..agent }.gathered()));
        remove_launchers(&mut agents);
        for agent in &mut agents {
            agent.servers.sort_by_cached_key(|row| (!row.state.is_down(), row.name.to_lowercase()));
        }
        agents.sort_by_key(|agent| Reverse((agent.down().count(), agent.troubles().next().is_some())));
        Self { agents, unreachable }
    }
}

/// The nearest first.
fn ancestors() -> Vec<u32> {
    std::iter::successors(Process::read(std::process::id()), Process::parent)
        .map(|process| process.pid)
        .collect()
}

/// The alias takes the process that it starts for the agent. If `claude` is a script, the agent is a child of that.
fn remove_launchers(agents: &mut Vec<Agent>) {
    let parents: Vec<_> =
        agents.iter().filter_map(|agent| Some(agent.records.as_ref()?.agent.parent()?.pid)).collect();
    agents.retain(|agent| !agent.panes.is_empty() || agent.pid.is_none_or(|pid| !parents.contains(&pid)));
}

impl Agent {
    fn under_wrapper(peer: Peer, pane: PaneStatus) -> Self {
        let mut servers = Row::all_of(&pane);
        servers.extend(pane.never_loaded.iter().map(|name| Row::never_loaded(name)));
        servers.extend(
            pane.missing.iter().map(|name| Row::new(name, State::Missing, "restart the agent to load it")),
        );
        Self {
            client: CLAUDE_CODE.into(),
            cwd: pane.cwd.clone(),
            pid: pane.pid,
            label: (peer.pid().map(|pid| pid.to_string()).as_ref() != Some(&pane.id))
                .then(|| pane.id.clone()),
            servers,
            panes: vec![(peer, pane)],
            ..Self::default()
        }
    }

    /// Only its wrapper could say what servers it has.
    fn suspended(wrapper: &Process) -> Self {
        let cwd = wrapper.details().cwd.unwrap_or_default();
        Self {
            client: CLAUDE_CODE.into(),
            cwd,
            pid: Some(wrapper.pid),
            is_suspended: true,
            ..Self::default()
        }
    }

    /// Lists the servers of its shims, then those whose shims are gone or stopped, then the rest of its configs.
    fn gathered(mut self) -> Self {
        let described: Option<AgentRecord> =
            self.records.as_ref().and_then(|records| records.read(AGENT_FILE));
        let shims = self.records.as_ref().map(Registered::shims).unwrap_or_default();
        let any_pane = self.panes.iter().map(|(_, pane)| pane).chain(shims.iter().map(|shim| &shim.pane));
        let AgentRecord { client, cwd, servers, problems } = described.unwrap_or_else(|| AgentRecord {
            client: any_pane.clone().find_map(|pane| pane.client.clone()).unwrap_or_default(),
            cwd: any_pane.clone().next().map(|pane| pane.cwd.clone()).unwrap_or_default(),
            ..AgentRecord::default()
        });
        (self.client, self.cwd) = (client, cwd);
        self.is_suspended = self.records.as_ref().is_some_and(|records| records.agent.is_stopped());
        self.servers = self.panes.iter().flat_map(|(_, pane)| Row::all_of(pane)).collect();
        shims.into_iter().for_each(|shim| self.add_absent_shim(shim));
        for Configured { name, is_remote, is_disabled } in servers {
            self.add(match () {
                _ if is_disabled => Row::new(&name, State::Disabled, ""),
                _ if is_remote => Row::new(&name, State::NotWatched, "it is a remote server"),
                _ => Row::new(&name, State::NotWatched, "it has no shim, or the agent has not started it"),
            });
        }
        for problem in problems {
            self.add(Row::never_loaded(problem.server.as_deref().unwrap_or(MCP_JSON)));
            self.problems.push(problem);
        }
        self
    }

    fn add_absent_shim(&mut self, ShimRecord { shim, at, pane, problems }: ShimRecord) {
        let Some(last) = Row::all_of(&pane).pop() else { return };
        let name = last.name.clone();
        let (row, problems) = match Process::find(shim) {
            _ if pane.handshake_failed => (Row { process: None, ..last }, problems),
            Some(_) if self.is_suspended => (Row::new(&name, State::Suspended, ""), Vec::new()),
            // It may have begun to listen only after it was asked.
            Some(_) if last.state == State::Starting && age(&at) < SHIM_START_SECONDS => (last, Vec::new()),
            Some(_) => (Row::new(&name, State::NotAnswering, "its shim does not answer"), Vec::new()),
            None => {
                let message =
                    "Its shim has been killed or has exited, and the agent has not started another.";
                let problem = Problem::new("shim_ended", Some(&name), message, "See its log for the cause.");
                (Row::new(&name, State::Disconnected, "its shim has ended"), vec![problem])
            }
        };
        if self.add(row) {
            self.problems.extend(problems);
        }
    }

    /// Says whether it had no such server yet.
    fn add(&mut self, row: Row) -> bool {
        let is_new = self.server(&row.name).is_none();
        self.servers.extend(is_new.then_some(row));
        is_new
    }

    pub fn server(&self, name: &str) -> Option<&Row> {
        self.servers.iter().find(|row| row.name == name)
    }

    pub fn down(&self) -> impl Iterator<Item = &Row> {
        self.servers.iter().filter(|row| row.state.is_down())
    }

    /// What is wrong with its policy or that one's settings.
    pub fn troubles(&self) -> impl Iterator<Item = &String> {
        self.panes.iter().flat_map(|(_, pane)| pane.policy_trouble.iter().chain(&pane.settings_trouble))
    }

    /// What to call it in a command.
    pub fn id(&self) -> String {
        let of_pane = || self.panes.first().map(|(_, pane)| pane.id.clone());
        self.label.clone().or(self.pid.map(|pid| pid.to_string())).or_else(of_pane).unwrap_or_default()
    }

    /// Whether this is its process, or the id of one of its panes.
    pub fn is_called(&self, name: &str) -> bool {
        self.pid.is_some_and(|pid| pid.to_string() == name)
            || self.panes.iter().any(|(_, pane)| pane.id == name)
    }

    pub fn kind(&self) -> &str {
        kind_of(&self.client)
    }

    /// `Claude Code in ~/shop (process 4711)`.
    pub fn title(&self) -> String {
        let label = self.label.as_ref().map_or_else(String::new, |label| format!("{label}: "));
        let details = self.pid.map(|pid| format!("process {pid}")).into_iter();
        let details = Vec::from_iter(details.chain(self.is_suspended.then(|| "suspended".into()))).join(", ");
        let details = if details.is_empty() { details } else { format!(" ({details})") };
        plain(format!("{label}{} in {}{details}", self.kind(), folder(&self.cwd)))
    }

    /// What a person does once the cause of a server's outage is mended, as the end of a sentence.
    pub fn way_back(&self, row: &Row) -> String {
        match row.state {
            State::NeverStarted | State::Disconnected | State::NotWatched if self.client == CLAUDE_CODE => {
                format!("type `/mcp reconnect {}` in Claude Code", plain(&row.name))
            }
            State::NeverStarted | State::Disconnected | State::NeverLoaded | State::NotWatched => {
                format!("start {} again", self.kind())
            }
            _ if row.is_in_long_call => format!("run `mcpmend restart --force {}`", shell_word(&row.name)),
            _ => format!("run `mcpmend restart {}`", shell_word(&row.name)),
        }
    }
}

/// What a person calls the agent that has this name in its handshake.
pub fn kind_of(client: &str) -> &str {
    match client {
        CLAUDE_CODE => "Claude Code",
        "" => "An MCP client",
        other => Adapter::of_client(other).map_or(other, |adapter| adapter.title),
    }
}
