//! In a shim, what waits is a call to its one server, and a repair blocks nothing else.

use crate::planner::{Planner, SECOND};
use crate::state::{Rung, Server};
use crate::timers::Timer;
use crate::wit::{Action, Input, Millis};

/// Between the starts that are tried for a call that waits.
const RETRY: Millis = 2 * SECOND;

/// Once a call has waited this long for nothing, each later one gets a single start.
const IN_VAIN: Millis = 20 * SECOND;

impl Planner<'_> {
    /// A call to a server that looks well goes behind a probe, as a frozen one would swallow it.
    pub fn call_came(&mut self, servers: &mut [Server]) {
        self.pane.waiting_call = Some(self.cx.now);
        for server in servers.iter_mut().filter(|server| server.rung == Rung::Resting) {
            if self.settings.auto && self.cx.calls.is_empty() && self.probes_tell(server) {
                server.examine();
            }
        }
        if self.is_worth_a_wait(servers) {
            self.actions.push(Action::HoldInput);
        }
    }

    /// The call has been cancelled, or the host has ended its wait.
    pub fn expire_call(&mut self, servers: &mut [Server]) {
        let is_gone = |since: &mut Millis| !matches!(self.cx.input, Input::Held(_)) && self.cx.now > *since;
        let Some(since) = self.pane.waiting_call.take_if(is_gone) else { return };
        for server in servers {
            server.liveness.needed = false;
            if let Some(episode) = server.episode.as_mut().filter(|episode| episode.repaired.is_none()) {
                episode.tries.waited_in_vain |= self.cx.now >= since + IN_VAIN;
            }
        }
    }

    /// A handshake waits while the ladder runs, and a call also for the starts that are tried for it.
    pub fn serve_held(&mut self, servers: &mut [Server]) {
        for server in servers.iter_mut() {
            server.wanted |= self.is_up(Timer::StartForCall(server));
        }
        if matches!(self.cx.input, Input::Held(_)) && !self.is_worth_a_wait(servers) {
            self.pane.waiting_call = None;
            self.actions.push(Action::ReleaseInput);
        }
    }

    fn is_worth_a_wait(&self, servers: &[Server]) -> bool {
        let may_come = |server: &Server| match server.rung {
            Rung::Resting => server.liveness.needed || (!self.pane.had_turn && self.on_trial(server)),
            Rung::Down { .. } => self.next_start_for_call(server).is_some(),
            _ => true,
        };
        !self.pane.reported || servers.iter().any(may_come)
    }

    pub fn next_start_for_call(&self, server: &Server) -> Option<Millis> {
        let (since, episode) = self.pane.waiting_call.zip(server.episode.as_ref())?;
        let may_try = matches!(server.rung, Rung::ReconnectDue(_) | Rung::Down { .. })
            && self.settings.auto
            && self.settings.of(&server.name).on_demand
            && !episode.needs_a_person();
        match server.last_tried {
            _ if !may_try => None,
            Some(at) if at >= since => (!episode.tries.waited_in_vain).then_some(at + RETRY),
            _ => Some(since),
        }
    }
}
