//! Which servers an agent has configured, read by its first shim and by `doctor`. That only says what is mentioned and tried.

use mcpmend::Invocation;
use mcpmend::internal::config::read_now;
use mcpmend::internal::evidence::before_start;
use mcpmend::internal::unix::Process;
use serde_json::Value;

use crate::adapters::{ALL, Adapter, Place, Server};
use crate::shared::registry::{AgentRecord, CLAUDE_CODE, Configured};

/// `client` is the agent's name for itself.
pub fn describe(client: &str, agent: &Process) -> AgentRecord {
    let place = Place::of(agent);
    if client == CLAUDE_CODE {
        return AgentRecord::of_claude_code(&cli_of(agent, place));
    }
    let servers = Adapter::of_client(client).into_iter().flat_map(|adapter| adapter.servers(&place, true).0);
    let configured = |server: Server| {
        Some(Configured {
            is_disabled: server.turned_off_by.is_some(),
            ..Configured::of(&server.name, &server.entry)?
        })
    };
    let servers = servers.filter_map(configured).collect();
    AgentRecord { client: client.into(), cwd: place.cwd, servers, problems: Vec::new() }
}

/// The names of the servers that any agent would have in this place.
pub fn configured_names(place: Place) -> Vec<String> {
    let others = Vec::from_iter(ALL.iter().flat_map(|agent| agent.servers(&place, true).0).map(|it| it.name));
    let claudes =
        AgentRecord::of_claude_code(&Invocation::new(CLAUDE_CODE, place.cwd).envs(place.env)).servers;
    claudes.into_iter().map(|it| it.name).chain(others).collect()
}

/// The name and URL of each remote server that the agent loads. A URL with a variable is left out, as it may hold a secret.
pub fn remote_urls(client: &str, agent: &Process) -> Vec<(String, String)> {
    let place = Place::of(agent);
    let plain = |name: &str, entry: &Value| {
        let url =
            entry["httpUrl"].as_str().or(entry["url"].as_str()).filter(|url| !url.contains(['$', '{']))?;
        Some((name.into(), url.into()))
    };
    if client == CLAUDE_CODE {
        let configs = read_now(&cli_of(agent, place));
        return before_start(&configs).0.into_iter().filter_map(|(name, entry)| plain(name, entry)).collect();
    }
    let servers =
        Adapter::of_client(client).into_iter().flat_map(|it| it.servers(&place, (it.trusts)(&place)).0);
    servers.filter_map(|server| plain(&server.name, &server.entry)).collect()
}

fn cli_of(agent: &Process, place: Place) -> Invocation {
    Invocation::new(CLAUDE_CODE, place.cwd).args(agent.details().line.iter().skip(1)).envs(place.env)
}
