//! When a held message may go.

use crate::mind::{Mind, SECOND};
use crate::state::{Server, Step};
use crate::wit::{Action, Hold, Input, Phase};

impl Mind<'_> {
    pub fn release_input(&mut self, servers: &mut [Server]) {
        let Input::Held(hold) = self.cx.input else { return };
        if (self.pane.had_turn || self.start_is_over(hold, servers)) && self.demand_is_over(servers) {
            self.end_demand(servers);
            self.actions.push(Action::ReleaseInput);
        }
    }

    fn start_is_over(&mut self, hold: Hold, servers: &[Server]) -> bool {
        // Under `strict` the host waits longer than `hold-seconds`, but only for required servers.
        let patient =
            !self.reached(hold.since.saturating_add(self.settings.hold_seconds.saturating_mul(SECOND)));
        let unknown = !self.pane.reported && (patient || self.settings.strict);
        let awaited = |server: &Server| {
            let required = self.settings.requires(&server.name);
            (patient || required) && (self.worth_waiting_for(server, required) || self.on_trial(server))
        };
        !unknown && !servers.iter().any(awaited)
    }

    fn worth_waiting_for(&self, server: &Server, required: bool) -> bool {
        let reconnects = server.episode.as_ref().map_or(0, |episode| episode.tries.reconnects);
        match server.step {
            Step::Resting => server.wanted && self.has_time_for(server),
            Step::Down { .. } => false,
            Step::ReconnectDue(_) => !self.must_wait_for_idle(server) && (required || reconnects == 0),
            Step::Unreported | Step::RestartDue => true,
            Step::Starting { .. } => required || reconnects <= 1,
            Step::Reconnecting | Step::Verifying { .. } => {
                server.phase() != Phase::GaveUp && (required || reconnects <= 1)
            }
        }
    }
}
