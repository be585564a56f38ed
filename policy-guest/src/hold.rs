//! When a spawn's first message may go.

use crate::mind::{Mind, SECOND};
use crate::state::{Server, Step};
use crate::wit::{Action, Input, Phase};

impl Mind<'_> {
    pub fn release_input(&mut self, servers: &[Server]) {
        let Input::Held(hold) = self.cx.input else { return };
        // Under `strict` the host waits longer than `hold-seconds`, but only for required servers.
        let patient =
            !self.reached(hold.since.saturating_add(self.settings.hold_seconds.saturating_mul(SECOND)));
        let awaited = |server: &Server| {
            let required = self.settings.requires(&server.name);
            (patient || required) && self.worth_waiting_for(server, required)
        };
        let unknown = !self.pane.reported && (patient || self.settings.strict);
        if !unknown && !servers.iter().any(awaited) {
            self.actions.push(Action::ReleaseInput);
        }
    }

    fn worth_waiting_for(&self, server: &Server, required: bool) -> bool {
        let reconnects = server.episode.as_ref().map_or(0, |episode| episode.tries.reconnects);
        match server.step {
            Step::Resting | Step::Down { .. } => false,
            Step::ReconnectDue(_) => !self.must_wait_for_idle(server) && (required || reconnects == 0),
            Step::Unreported | Step::RestartDue => true,
            Step::Starting { .. } => required || reconnects <= 1,
            Step::Reconnecting | Step::Verifying { .. } => {
                server.phase() != Phase::GaveUp && (required || reconnects <= 1)
            }
        }
    }
}
