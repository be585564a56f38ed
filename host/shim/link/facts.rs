//! What a link shows of itself, to its policy and in its status. Nothing here changes it.

use super::Link;
use crate::claude::Status;
use crate::mcp::Kind;
use crate::policy::types::{
    self, Call, Millis, Obstacle, ProcessState, RequestKind, Shim, Tool, WaitingRequest,
};
use crate::shim::held::Pending;
use crate::shim::process::Stage;
use crate::shim::services::Services;

impl Link {
    /// All but the calls in flight. The rest does not change with the traffic of a server that is well, so that
    /// traffic costs the policy no step.
    pub fn facts(&self, services: &Services) -> Shim {
        let has_exited = self.process.stage == Stage::Down;
        Shim {
            server: services.name.clone(),
            connect_limit: self.client.connect_limit(),
            call_limit: self.client.call_limit(),
            has_session: self.session.has_handshake(),
            is_relied_on: has_exited && self.session.relies_on_pushes(),
            process: self.starts,
            state: match self.process.was_up {
                _ if has_exited => ProcessState::Exited,
                true => ProcessState::Up,
                false => ProcessState::Starting,
            },
            last_exit: self.outage.as_ref().map(|outage| outage.exit.clone()),
            failed_starts: types::FailedStarts {
                count: self.failed_starts.count,
                took: self.failed_starts.took,
                set_aside: self.failed_starts.set_aside,
                timed_out_a_call: self.failed_starts.has_timed_out_a_call,
            },
            last_start_took: self.memory.start_ms(),
            silence: self.silence(services),
            waiting: self.waiting(services),
            calls: Vec::new(),
        }
    }

    /// A call that waits a moment for a ping, or for roots to be applied, is not among them.
    fn waiting(&self, services: &Services) -> Vec<WaitingRequest> {
        let obstacle = match self.process.stage {
            _ if !self.is_supervised() => return Vec::new(),
            Stage::Up if self.process.silence.is_examined() && !self.is_being_set_up() => {
                Obstacle::UnansweredPing
            }
            Stage::Up => return Vec::new(),
            _ => Obstacle::NoProcess,
        };
        let handshakes = self.process.handshakes().filter(|_| self.process.stage == Stage::Opening);
        let handshakes = handshakes.map(|pending| (pending, Obstacle::SlowStart));
        let show = |(pending, obstacle): (&Pending, _)| WaitingRequest {
            id: pending.number,
            kind: self.kind_of(pending),
            obstacle,
            arrived: services.clock.time_of(pending.arrived),
            since: services.clock.time_of(pending.since),
            starts: self.starts - pending.starts_before,
            is_remembered: self.recall(&pending.request).is_some(),
        };
        handshakes.chain(self.held.iter().map(|pending| (pending, obstacle))).map(show).collect()
    }

    fn kind_of(&self, pending: &Pending) -> RequestKind {
        match pending.request.kind {
            Kind::Initialize => RequestKind::Initialize,
            Kind::Discover => RequestKind::Discover,
            Kind::List(_) => RequestKind::Listing,
            Kind::ToolCall => {
                let listed = pending.tool.as_ref().and_then(|name| self.session.tools().for_policy(name));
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
        self.process.calls().filter(|_| self.cut.is_none()).map(|call| call.since)
    }

    pub fn calls(&self, server: &str) -> Vec<Call> {
        self.calls_since().map(|since| Call { server: server.into(), since }).collect()
    }

    pub fn status(&self) -> Status {
        match self.process.stage {
            Stage::Down => Status::Failed,
            _ if self.process.was_up => Status::Connected,
            _ => Status::Pending,
        }
    }

    /// Whether the server has exited with no call lost, and waits to be needed.
    pub fn is_resting(&self) -> bool {
        self.process.stage == Stage::Down
            && self.failed_starts.count == 0
            && self.outage.as_ref().is_some_and(|outage| !outage.exit.lost_a_call)
    }

    /// The end of what the last process wrote there. It may hold secrets.
    pub fn stderr(&self) -> Option<&str> {
        self.outage.as_ref().map(|outage| &*outage.stderr)
    }

    pub fn tools(&self) -> usize {
        self.session.tools().len()
    }
}
