//! Trying one server at a URL with its entry's own headers. A token that the agent keeps is never read.

use mcpmend::Problem;
use mcpmend::internal::evidence::{hand_back, problem_of, row_of};
use mcpmend::internal::http::{Endpoint, Fault, publishes_oauth, serves_old_sse, try_handshake};
use mcpmend::status::ServerStatus;
use tokio::time::timeout;

use super::attempt::patience_for;
use crate::adapters::{Adapter, Server};

pub struct Visit {
    pub agent: &'static Adapter,
    pub server: Server,
    pub endpoint: Endpoint,
}

pub enum Visited {
    /// With the names of its tools.
    Tried(Box<ServerStatus>, Vec<String>, Option<Problem>),
    /// Its name, and why only its agent can reach it.
    OutOfReach(String, String),
}

impl Visit {
    pub async fn pay(self) -> Visited {
        let Self { agent, server, endpoint } = &self;
        let (name, (patience, silence)) = (&*server.name, patience_for(agent, server));
        let ask = async {
            let outcome = try_handshake(endpoint, agent.client, !agent.remote.converts).await;
            if let Err(fault) = &outcome
                && server.is_remote()
                && let Some(why) = self.agents_own_way(fault).await
            {
                return Err(why);
            }
            Ok(outcome)
        };
        let (outcome, problem) = match timeout(patience, ask).await {
            Ok(Err(why)) => return Visited::OutOfReach(name.into(), why),
            Ok(Ok(Ok(tools))) if tools.is_empty() => {
                let problem = Problem::new(
                    "no_tools",
                    Some(name),
                    "It answers, and lists no tools.",
                    "Check its URL, and what its token may use.",
                );
                (Ok(tools), Some(problem))
            }
            Ok(Ok(Ok(tools))) => (Ok(tools), None),
            Ok(Ok(Err(fault))) => {
                let way_back = (!server.is_remote()).then(|| hand_back(Some(agent.word), name));
                (Err(fault.to_string()), Some(problem_of(name, &fault, way_back.as_deref())))
            }
            Err(_) => {
                let message = format!("It accepts the connection, and gives {silence}.");
                (
                    Err(silence),
                    Some(Problem::new(
                        "no_answer",
                        Some(name),
                        message,
                        "Restart the server, or find what it is stuck on.",
                    )),
                )
            }
        };
        let row =
            row_of(name, server.source().scope.word(), outcome.as_ref().map(Vec::len).map_err(Clone::clone));
        Visited::Tried(row.into(), outcome.unwrap_or_default(), problem)
    }

    /// What the agent can do for a server that has no shim, and `check` can't.
    async fn agents_own_way(&self, fault: &Fault) -> Option<String> {
        let title = self.agent.title;
        let signs_in = *fault == Fault::SignIn
            || (fault.status() == Some(401) && publishes_oauth(&self.endpoint).await == Ok(true));
        match () {
            _ if signs_in && !self.endpoint.has_authorization() => {
                Some(format!("it answers, and asks for a sign-in, which only {title} can do"))
            }
            _ if !fault.is_outage() && self.agent.word != "codex" && serves_old_sse(&self.endpoint).await => {
                Some("it answers, and speaks the older SSE transport".into())
            }
            _ => None,
        }
    }
}
