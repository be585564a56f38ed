//! When a held message may go.

use super::Planner;
use super::state::{Rung, Server};
use super::timers::Timer;
use crate::SECOND;
use crate::wit::{Action, InputState, Millis, Phase};

impl Planner<'_> {
    pub fn release_input(&mut self, servers: &mut [Server]) {
        let is_held = matches!(self.agent.input, InputState::Held(_));
        if is_held && (self.pane.had_turn || self.start_is_over(servers)) && self.demand_is_over(servers) {
            self.end_demand(servers);
            self.actions.push(Action::ReleaseInput);
        }
    }

    /// Under `strict` the host waits longer than `hold-seconds`, but only for required servers.
    pub fn patience_ends(&self) -> Option<Millis> {
        let InputState::Held(hold) = self.agent.input else { return None };
        (!self.pane.had_turn)
            .then(|| hold.since.saturating_add(Millis::from(self.settings.host.hold_seconds) * SECOND))
    }

    fn start_is_over(&self, servers: &[Server]) -> bool {
        let patient = !self.is_up(Timer::HoldPatience);
        let unknown = !self.pane.reported && (patient || self.settings.host.strict);
        let awaited = |server: &Server| {
            let required = self.settings.requires(&server.name);
            (patient || required) && (self.worth_waiting_for(server, required) || self.on_trial(server))
        };
        !unknown && !servers.iter().any(awaited)
    }

    fn worth_waiting_for(&self, server: &Server, required: bool) -> bool {
        let reconnects = server.episode.as_ref().map_or(0, |episode| episode.tries.reconnects);
        match server.rung {
            Rung::Resting => server.wanted && self.has_time_for(server),
            Rung::Down { .. } => false,
            Rung::ReconnectDue(_) => !self.must_wait_for_idle(server) && (required || reconnects == 0),
            Rung::Unreported | Rung::RestartDue => true,
            Rung::Starting { .. } => required || reconnects <= 1,
            Rung::Reconnecting | Rung::Verifying { .. } => {
                server.phase() != Phase::GaveUp && (required || reconnects <= 1)
            }
        }
    }
}
