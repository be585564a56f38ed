//! Which servers an agent has configured, read by its first shim. The list only says what `status` should mention.

use mcpmend::Invocation;
use mcpmend::internal::unix::Process;

use crate::adapters::{Adapter, Place, Server};
use crate::shared::registry::{AgentRecord, CLAUDE_CODE, Configured};

/// `client` is the agent's name for itself.
pub fn describe(client: &str, agent: &Process) -> AgentRecord {
    let place = Place::of(agent);
    if client == CLAUDE_CODE {
        let [line, _] = agent.line_and_environment();
        let cli =
            Invocation::new(client, place.cwd).args(line.split_terminator('\0').skip(1)).envs(place.env);
        return AgentRecord::of_claude_code(&cli);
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
