//! When a held message may go.

use crate::planner::{Planner, SECOND};
use crate::state::{Rung, Server};
use crate::timers::Timer;
use crate::wit::{Action, Input, Millis, Phase};

impl Planner<'_> {
    pub fn release_input(&mut self, servers: &mut [Server]) {
        let is_held = matches!(self.cx.input, Input::Held(_));
        if is_held && (self.pane.had_turn || self.start_is_over(servers)) && self.demand_is_over(servers) {
            self.end_demand(servers);
            self.actions.push(Action::ReleaseInput);
        }
    }

    /// Under `strict` the host waits longer than `hold-seconds`, but only for required servers.
    pub fn patience_ends(&self) -> Option<Millis> {
        let Input::Held(hold) = self.cx.input else { return None };
        (!self.pane.had_turn)
            .then(|| hold.since.saturating_add(self.settings.hold_seconds.saturating_mul(SECOND)))
    }

    fn start_is_over(&self, servers: &[Server]) -> bool {
        let patient = !self.is_up(Timer::HoldPatience);
        let unknown = !self.pane.reported && (patient || self.settings.strict);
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
