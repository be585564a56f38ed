//! What a pane lends to each of its parts.

use std::sync::Arc;

use super::messages::Outbox;
use crate::claude::Secrets;
use crate::decider::{Clock, Decider, Ledger, Notes, Surroundings};
use crate::limits::LONGEST_ERROR;
use crate::policy::PolicySlot;
use crate::settings::Settings;
use crate::status::Attempt;

/// All of it outlives spawns and sessions.
pub struct Common {
    pub settings: Arc<Settings>,
    pub clock: Clock,
    pub decider: Decider,
    pub ledger: Ledger,
    pub notes: Notes,
    pub secrets: Secrets,
    pub out: Outbox,
}

impl Common {
    pub fn new(slot: Arc<PolicySlot>, settings: Arc<Settings>) -> Self {
        Self {
            settings,
            clock: Clock::default(),
            decider: Decider::new(slot),
            ledger: Ledger::default(),
            notes: Notes::default(),
            secrets: Secrets::default(),
            out: Outbox::default(),
        }
    }

    /// Lends the decider what it needs to call the policy.
    pub fn decide<T>(&mut self, call: impl FnOnce(&mut Decider, Surroundings<'_>) -> T) -> T {
        let clean = |text: &str, most| self.secrets.clean(text, most);
        call(&mut self.decider, Surroundings { clock: &self.clock, settings: &self.settings, clean: &clean })
    }

    /// Puts the reconnect of a `server`, or a restart, on the record.
    pub fn remember(&mut self, server: Option<&str>, error: Option<&str>) {
        self.ledger.remember(Attempt {
            timestamp: self.clock.timestamp(),
            server: server.map(Into::into),
            error: error.map(|error| self.secrets.clean(error, LONGEST_ERROR)),
        });
    }
}
