//! A call that has gone on for too long with no sign of life. It is an outage, but is cut only if the operator has said when.

use super::Planner;
use super::state::{Rung, Server};
use crate::wit::{Action, Cause, Phase, SilentCall};

impl Planner<'_> {
    pub fn call_silent(&mut self, server: &mut Server, call: &SilentCall) {
        if !self.looks_connected(server) || server.liveness.dead {
            return;
        }
        server.liveness.recheck |= self.can_ask(server);
        if call.is_stuck && !std::mem::replace(&mut server.liveness.stuck, true) {
            let error = format!("it has given no sign of life for {} s of a call", call.seconds);
            let episode = self.open_episode(server, Cause::Frozen);
            episode.repaired = None;
            episode.record(Cause::Frozen, &error);
            self.announce(server, Phase::GaveUp, "call");
        }
        if call.is_stuck
            && self.settings.cut_at(&server.name, &self.agent.calls).is_some_and(|at| at <= self.now)
        {
            self.actions.push(Action::CutCalls(server.name.clone()));
        }
    }

    /// The call is over. Where no probe can say whether the server has outlived it, nothing speaks against it.
    pub fn forget_stuck_call(&mut self, server: &mut Server) {
        let is_left_alone = server.rung == Rung::Resting && !server.wanted;
        if server.liveness.stuck && is_left_alone && !self.is_in_call(server) && !self.can_ask(server) {
            self.working(server);
        }
    }

    pub fn is_in_call(&self, server: &Server) -> bool {
        self.agent.calls.iter().any(|call| call.server == server.name)
    }

    fn can_ask(&self, server: &Server) -> bool {
        self.is_reachable() && self.probes_tell(server)
    }
}
