//! Trying the addresses of the remote servers that have no shim. No credential is sent, so only a server that is away shows.

use std::time::Duration;

use mcpmend::internal::evidence::problem_of;
use mcpmend::internal::http::{Barrier, Endpoint, Fault, Rules, knock};
use tokio::time::timeout;

use crate::adapters::{Adapter, Place};
use crate::agents::{Agent, remote_urls};
use crate::peers::at_once;
use crate::state::State;

const PATIENCE: Duration = Duration::from_secs(5);

/// Adds to each agent the problems that are found. Agents that share an address share one request.
pub async fn try_addresses(agents: &mut [Agent], only: Option<&str>) {
    let (mut endpoints, mut users) = (Vec::<(String, Endpoint)>::new(), Vec::new());
    for (index, agent) in agents.iter().enumerate() {
        let Some(process) = agent.records.as_ref().map(|records| &records.agent) else { continue };
        let place = Place::of(process);
        let rules = Adapter::of_client(&agent.client).map_or(Rules::ClaudeCode, |it| it.remote.rules);
        for (name, url) in remote_urls(&agent.client, process) {
            let is_meant = agent.server(&name).is_some_and(|row| row.state == State::NotWatched)
                && only.is_none_or(|it| it == name);
            let known = endpoints.iter().position(|(known, _)| *known == url);
            let add = || {
                endpoints.push((
                    url.clone(),
                    Endpoint::new(&url, &[], rules, &|name| place.var(name).map(Into::into)).ok()?,
                ));
                Some(endpoints.len() - 1)
            };
            users.extend(
                is_meant.then(|| known.or_else(add)).flatten().map(|endpoint| (index, name, endpoint)),
            );
        }
    }
    let faults = at_once(
        endpoints
            .into_iter()
            .map(|(_, endpoint)| async move { timeout(PATIENCE, knock(&endpoint)).await.ok()?.err() }),
    )
    .await;
    for (index, name, endpoint) in users {
        // The agent may trust a certificate that we don't, and a server may hang up on a method that it does not know.
        let is_certain = |fault: &&Fault| match fault {
            Fault::Unreachable(barrier) => {
                !matches!(barrier, Barrier::UntrustedCertificate | Barrier::InvalidCertificate | Barrier::Tls)
            }
            other => matches!(other.status(), Some(502..)),
        };
        if let Some(fault) = faults[endpoint].as_ref().filter(is_certain) {
            let agent = &mut agents[index];
            for row in agent.servers.iter_mut().filter(|row| row.name == name) {
                row.note = fault.to_string();
            }
            let mut problem = problem_of(&name, fault, None);
            problem.fix += &format!(
                " If its tools are still gone then, {}.",
                agent.server(&name).map(|row| agent.way_back(row)).unwrap_or_default()
            );
            agent.problems.push(problem);
        }
    }
}
