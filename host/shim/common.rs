//! What a shim lends to each of its parts.

use std::sync::Arc;

use super::messages::{Effect, Outbox, Report};
use super::words::Words;
use crate::claude::{ObservedServer, Secrets, Status, frames};
use crate::decider::{Clock, Decider, Ledger, Notes};
use crate::policy::Evidence;
use crate::policy::types::{Answer, Event, Token};
use crate::settings::Settings;

/// Where a status says that a shim's server is configured.
pub const SOURCE: &str = "shim";

pub struct Common {
    /// The server's.
    pub name: String,
    pub settings: Arc<Settings>,
    pub clock: Clock,
    pub decider: Decider,
    pub ledger: Ledger,
    pub notes: Notes,
    pub secrets: Secrets,
    pub out: Outbox,
}

impl Common {
    pub fn words(&self) -> Words<'_> {
        Words { host: &self.settings.host_name, server: &self.name, repairs: self.settings.auto }
    }

    /// Keeps how a process has ended, and its last `output`, in the server's private log.
    pub fn log(&mut self, error: &str, output: &str) {
        let output = self.secrets.remove_from_output(output, &[]);
        self.out.effects.push(Effect::Log(format!("{} {error}\n{output}", self.clock.timestamp())));
    }

    /// Tells the policy what came of a probe or a reconnect.
    pub fn answer(&mut self, token: Token, error: Option<&str>) {
        self.decider.queue(Event::Answer(Answer { token, json: frames::Answer::outcome(error) }));
    }

    /// A policy that knows nothing of shims hears of a failure as it would from Claude Code.
    pub fn server_went_down(&mut self) {
        let (name, status) = (self.name.clone(), Status::Failed.word().into());
        let server = ObservedServer { name, status, source: SOURCE.into(), tools: 0 };
        self.decider.queue(Evidence::ServersChanged);
        self.decider.queue(Event::Frame(frames::Init::for_policy(&[server])));
    }

    /// The notes that wait, as one text.
    pub fn note(&self) -> Option<String> {
        (!self.notes.is_empty()).then(|| self.notes.texts().collect::<Vec<_>>().join("\n"))
    }

    pub fn note_delivered(&mut self) {
        for note in self.notes.take() {
            self.decider.queue(Event::NoteDelivered(note.server.clone()));
            self.out.reports.push(Report::Note(note));
        }
    }
}
