//! What a shim shows of its server and its requests, to its policy and in its status. Nothing here changes any state.

use super::Router;
use crate::claude::Status;
use crate::mcp::{Fault, Kind};
use crate::policy::types::{
    self, Call, Millis, Obstacle, ProcessState, RequestKind, Shim, Tool, WaitingRequest,
};
use crate::shim::held::Pending;
use crate::shim::process::Stage;
use crate::shim::services::Services;
use crate::status::ServerStatus;

impl Router {
    /// The facts for the policy, with `calls`, `was_called` and `idle` left empty. The other facts do not change with the traffic of a server that is
    /// well, so that traffic costs the policy no step.
    pub fn facts(&self, services: &Services) -> Shim {
        let has_exited = self.server.process.stage == Stage::Down;
        Shim {
            server: services.name.clone(),
            connect_limit: self.client.agent().connect_limit(),
            call_limit: self.client.agent().call_limit(),
            is_remote: services.is_remote(),
            has_pane: services.has_pane,
            has_session: self.client.session.has_handshake(),
            is_relied_on: has_exited && self.client.session.relies_on_pushes(),
            process: self.server.starts(),
            state: match self.server.process.was_up {
                _ if self.is_dormant() => ProcessState::Dormant,
                _ if has_exited => ProcessState::Exited,
                true => ProcessState::Up,
                false => ProcessState::Starting,
            },
            last_exit: self.server.outage().map(|outage| outage.exit.clone()),
            failed_starts: types::FailedStarts {
                count: self.server.failed_starts().count,
                took: self.server.failed_starts().took,
                set_aside: self.server.failed_starts().set_aside,
                timed_out_a_call: self.server.failed_starts().has_timed_out_a_call,
            },
            last_start_took: self.server.memory.start_ms(),
            memory_age: (self.server.starts() == 0).then(|| self.server.memory.age().ok()).flatten(),
            files_changed_at: self.server.files.changed_at(),
            was_called: false,
            idle: None,
            silence: self.watchdog.silence(&self.client, &self.server, services),
            waiting: self.waiting(services),
            calls: Vec::new(),
        }
    }

    pub fn all_facts(&self, services: &Services) -> Shim {
        let (calls, was_called) = (self.calls(&services.name), self.server.process.was_called);
        Shim { calls, was_called, idle: self.idle(services), ..self.facts(services) }
    }

    /// The requests whose wait the policy may end. It leaves out a call that waits only a moment, for the answer to a ping or
    /// for roots to be applied.
    fn waiting(&self, services: &Services) -> Vec<WaitingRequest> {
        let process = &self.server.process;
        let obstacle = match process.stage {
            _ if !self.is_supervised() => return Vec::new(),
            Stage::Up if process.silence.is_examined() && !process.is_being_set_up() => {
                Obstacle::UnansweredPing
            }
            Stage::Up => return Vec::new(),
            _ => Obstacle::NoProcess,
        };
        let handshakes = process.handshakes().filter(|_| process.stage == Stage::Opening);
        let handshakes = handshakes.map(|pending| (pending, Obstacle::SlowStart));
        let show = |(pending, obstacle): (&Pending, _)| WaitingRequest {
            id: pending.number,
            kind: self.kind_of(pending),
            obstacle,
            arrived: services.clock.time_of(pending.arrived),
            since: services.clock.time_of(pending.since),
            starts: self.server.starts() - pending.starts_before,
            is_remembered: self.client.recall(pending, &self.server).is_some(),
        };
        handshakes.chain(self.dispatcher.held().iter().map(|pending| (pending, obstacle))).map(show).collect()
    }

    fn kind_of(&self, pending: &Pending) -> RequestKind {
        match pending.request.kind {
            Kind::Initialize => RequestKind::Initialize,
            Kind::Discover => RequestKind::Discover,
            Kind::List(_) => RequestKind::Listing,
            Kind::ToolCall => {
                let listed =
                    pending.tool.as_ref().and_then(|name| self.client.session.tools().for_policy(name));
                let unlisted =
                    Tool { name: String::new(), read_only: None, destructive: None, idempotent: None };
                RequestKind::ToolCall(listed.unwrap_or(unlisted))
            }
            Kind::Call => RequestKind::OtherCall,
            _ => RequestKind::Other,
        }
    }

    /// When each call began that is in flight, and may not be cut.
    pub fn calls_since(&self) -> impl Iterator<Item = Millis> {
        self.server.process.calls().filter(|_| !self.server.may_cut_calls()).map(|call| call.since)
    }

    pub fn calls(&self, server: &str) -> Vec<Call> {
        self.calls_since().map(|since| Call { server: server.into(), since }).collect()
    }

    pub fn status(&self) -> Status {
        match self.server.process.stage {
            _ if self.is_dormant() => Status::Connected,
            Stage::Down => Status::Failed,
            _ if self.server.process.was_up => Status::Connected,
            _ => Status::Pending,
        }
    }

    /// Whether the server has exited with no call lost, and waits to be needed.
    pub fn is_resting(&self) -> bool {
        self.server.process.stage == Stage::Down
            && self.server.failed_starts().count == 0
            && self.server.outage().is_some_and(|outage| !outage.exit.lost_a_call)
    }

    /// The end of the stderr of the process that runs, or else of the one that has exited. It may hold secrets.
    pub fn stderr(&self) -> Option<&str> {
        let own = Some(&*self.server.process.stderr).filter(|stderr| !stderr.is_empty());
        own.or(self.server.outage().map(|outage| &*outage.stderr))
    }

    /// Why a server at a URL is away.
    pub fn fault(&self) -> Option<&Fault> {
        self.server.outage()?.fault.as_ref()
    }

    /// What the commands call the client, if it is an agent that `wrap` knows.
    pub fn agent_word(&self) -> Option<&'static str> {
        self.client.agent().word()
    }

    /// Adds what only a shim knows of its server.
    pub fn complete(&self, server: ServerStatus) -> ServerStatus {
        let (restarts, last_exit) = (self.server.restarts(), self.server.last_exit.clone());
        ServerStatus { has_shim: true, restarts, last_exit, state_losses: self.state_losses, ..server }
    }

    pub fn client_name(&self) -> Option<&str> {
        self.client.name.as_deref()
    }

    pub fn client_is_leaving(&self) -> bool {
        self.client.is_leaving()
    }

    /// Whether the client has had an error for its handshake, and has not tried again.
    pub fn has_failed_handshake(&self) -> bool {
        !self.has_session()
            && self.client.name.is_some()
            && self.status() == Status::Failed
            && self.dispatcher.held().is_empty()
    }

    pub fn has_session(&self) -> bool {
        self.client.session.has_handshake()
    }

    /// The known phrases on the stderr of a start that has failed.
    pub fn phrases(&self) -> &[String] {
        self.server.outage().map_or(&[], |outage| &outage.exit.phrases)
    }

    pub fn tools(&self) -> usize {
        self.client.session.tools().len()
    }
}
