//! What a pane lends to each of its parts.

use std::sync::Arc;

use super::agentmux::AgentMuxFrames;
use super::episodes::Episodes;
use super::messages::{Outbox, Report};
use crate::claude::Secrets;
use crate::limits::LONGEST_ERROR;
use crate::policy::PolicySlot;
use crate::policy::types::Event;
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
    /// None unless the client is AgentMux's.
    pub agentmux: Option<Box<AgentMuxFrames>>,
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
            agentmux: None,
            secrets: Secrets::default(),
            out: Outbox::default(),
        }
    }

    /// Lends the policy runner what it needs to call the policy.
    pub fn run_policy<T>(&mut self, call: impl FnOnce(&mut PolicyRunner, StepServices<'_>) -> T) -> T {
        let clean = |text: &str, most| self.secrets.clean(text, most);
        call(&mut self.runner, StepServices { clock: &self.clock, settings: &self.settings, clean: &clean })
    }

    pub fn notes_delivered(&mut self) {
        for note in self.notes.take() {
            self.runner.queue(Event::NoteDelivered(note.server.clone()));
            self.out.report(Report::Note(note));
        }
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
