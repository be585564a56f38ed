//! What a shim lends to each of its parts.

use std::sync::Arc;

use super::messages::{Effect, Outbox, Report};
use super::words::Words;
use crate::claude::Secrets;
use crate::policy::types::Event;
use crate::runner::{Clock, Notes, PolicyRunner, Stats};
use crate::settings::Settings;

/// Where a status says that a shim's server is configured.
pub const SOURCE: &str = "shim";

pub struct Services {
    /// The server's name.
    pub name: String,
    /// Whether the shim is attached to the pane of its agent.
    pub has_pane: bool,
    pub settings: Arc<Settings>,
    pub clock: Clock,
    pub runner: PolicyRunner,
    pub stats: Stats,
    pub notes: Notes,
    pub secrets: Secrets,
    pub out: Outbox,
}

impl Services {
    pub fn words(&self) -> Words<'_> {
        Words { host: &self.settings.host_name, server: &self.name, repairs: self.settings.auto }
    }

    /// Keeps how a process has ended, and its last `output`, in the server's private log.
    pub fn log(&mut self, error: &str, output: &str) {
        let output = self.secrets.remove_from_output(output, &[]);
        self.out.effects.push(Effect::Log(format!("{} {error}\n{output}", self.clock.timestamp())));
    }

    /// The policy's notes for the agent that have yet to be delivered, as one text.
    pub fn note(&self) -> Option<String> {
        (!self.notes.is_empty()).then(|| self.notes.texts().collect::<Vec<_>>().join("\n"))
    }

    pub fn note_delivered(&mut self) {
        for note in self.notes.take() {
            self.runner.queue(Event::NoteDelivered(note.server.clone()));
            self.out.reports.push(Report::Note(note));
        }
    }
}
