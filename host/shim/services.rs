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
    /// The scheme, host and port of a server at a URL.
    pub origin: Option<String>,
    /// Whether the shim is attached to the pane of its agent.
    pub has_pane: bool,
    pub settings: Arc<Settings>,
    pub clock: Clock,
    pub runner: PolicyRunner,
    pub stats: Stats,
    pub notes: Notes,
    pub secrets: Secrets,
    /// A call has failed during the present input.
    pub has_failed_a_call: bool,
    pub out: Outbox,
}

impl Services {
    pub fn words(&self) -> Words<'_> {
        Words {
            host: &self.settings.host_name,
            server: &self.name,
            repairs: self.settings.auto,
            is_remote: self.is_remote(),
        }
    }

    pub fn is_remote(&self) -> bool {
        self.origin.is_some()
    }

    pub fn is_lazy(&self) -> bool {
        self.settings.is_lazy(&self.name) && !self.is_remote()
    }

    /// Whether the settings lead to changes of the server's lists which only the shim can announce.
    pub fn announces_lists(&self) -> bool {
        self.is_lazy() || (self.settings.watch.contains_key(&self.name) && !self.is_remote())
    }

    pub fn log(&mut self, sentence: impl Into<String>) {
        self.out.effects.push(Effect::Log(sentence.into()));
    }

    /// The operator hears of it once the policy has had its say, so that there is an outage to lay it to.
    pub fn call_failed(&mut self, how: &str) {
        if !std::mem::replace(&mut self.has_failed_a_call, true) {
            self.log(format!("A call has failed. {how}"));
        }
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
