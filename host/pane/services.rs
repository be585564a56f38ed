//! What a pane lends to each of its parts.

use std::sync::Arc;

use super::episodes::Episodes;
use super::messages::Outbox;
use crate::claude::Secrets;
use crate::limits::LONGEST_ERROR;
use crate::policy::PolicySlot;
use crate::runner::{Clock, Notes, PolicyRunner, Stats, StepServices};
use crate::settings::Settings;
use crate::status::Attempt;

/// All of it outlives spawns and sessions.
pub struct Services {
    pub settings: Arc<Settings>,
    pub clock: Clock,
    pub runner: PolicyRunner,
    pub stats: Stats,
    pub notes: Notes,
    pub episodes: Episodes,
    pub secrets: Secrets,
    pub out: Outbox,
}

impl Services {
    pub fn new(slot: Arc<PolicySlot>, settings: Arc<Settings>) -> Self {
        Self {
            settings,
            clock: Clock::default(),
            runner: PolicyRunner::new(slot),
            stats: Stats::default(),
            notes: Notes::default(),
            episodes: Episodes::default(),
            secrets: Secrets::default(),
            out: Outbox::default(),
        }
    }

    /// Lends the policy runner what it needs to call the policy.
    pub fn run_policy<T>(&mut self, call: impl FnOnce(&mut PolicyRunner, StepServices<'_>) -> T) -> T {
        let clean = |text: &str, most| self.secrets.clean(text, most);
        call(&mut self.runner, StepServices { clock: &self.clock, settings: &self.settings, clean: &clean })
    }

    /// Puts the reconnect of a `server`, or a restart, on the record.
    pub fn remember(&mut self, server: Option<&str>, error: Option<&str>) {
        self.stats.remember(Attempt {
            timestamp: self.clock.timestamp(),
            server: server.map(Into::into),
            error: error.map(|error| self.secrets.clean(error, LONGEST_ERROR)),
        });
    }
}
