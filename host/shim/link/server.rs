//! What the server writes: it is passed on, unless it answers a request of ours.

use serde_json::Value;

use super::{LONGEST_LINE, Link};
use crate::limits::LONGEST_ERROR;
use crate::lines::Piece;
use crate::mcp::{self, ACKNOWLEDGED, CANCELLED, Kind, Message, Request, write};
use crate::policy::Evidence;
use crate::policy::types::Millis;
use crate::shim::common::Common;
use crate::shim::memory::Probes;
use crate::shim::process::{Errand, Stage};

/// What becomes of a line.
enum Fate {
    Passes,
    Becomes(String),
    Stays,
}

impl From<Option<String>> for Fate {
    fn from(changed: Option<String>) -> Self {
        changed.map_or(Self::Passes, Self::Becomes)
    }
}

impl Link {
    pub fn server_sent(&mut self, mut bytes: &[u8], common: &mut Common) {
        self.process.heard_at = common.clock.now();
        if let Some(news) = self.vigils.spoke(&common.name, self.process.heard_at) {
            common.decider.queue(news);
        }
        while self.process.stage != (Stage::Ending { is_doomed: true })
            && let streams = self.streams()
            && let Some(piece) =
                self.process.lines.next(&mut bytes, |line| streams || line.len() > LONGEST_LINE)
        {
            let line = match piece {
                Piece::Line(line) => match self.server_line(&String::from_utf8_lossy(&line), common) {
                    Fate::Passes => line,
                    Fate::Becomes(changed) => changed.into_bytes().into(),
                    Fate::Stays => continue,
                },
                Piece::Head(head) => {
                    self.step_aside();
                    head
                }
                Piece::Rest(rest) => rest.into(),
            };
            common.out.write_to_client(line);
        }
    }

    fn server_line(&mut self, line: &str, common: &mut Common) -> Fate {
        let Some(message) = Message::parse(line) else { return Fate::Passes };
        let renamed = |path, old: &Value, new: Value| {
            (*old != new).then(|| mcp::with_value(line, path, &new)).flatten()
        };
        match (&message.id, message.method.as_deref()) {
            (Some(id), None) => self.response(id, &message, line, common),
            (Some(id), Some(_)) => renamed(&["id"], id, self.questions.asked(id)).into(),
            (None, Some(CANCELLED)) => {
                let (id, outward) = (message.cancelled(), self.questions.outward(&message.cancelled()));
                self.questions.answered(&outward);
                renamed(&["params", "requestId"], &id, outward).into()
            }
            (None, Some(ACKNOWLEDGED)) if !self.session.acknowledge(&message.subscription()) => Fate::Stays,
            _ => Fate::Passes,
        }
    }

    fn response(&mut self, id: &Value, message: &Message<'_>, line: &str, common: &mut Common) -> Fate {
        if let Some(errand) = self.process.take_errand(id) {
            self.errand_ended(errand, message, common);
            return Fate::Stays;
        } else if id.as_str().is_some_and(|id| id.starts_with(&self.mark)) {
            self.probe_answered(id, common);
            return Fate::Stays;
        }
        let Some(request) = self.settle(id, common.clock.now()) else {
            self.session.stop_listening(id);
            return Fate::Passes;
        };
        let is_tool_call = request.kind == Kind::ToolCall;
        if let Some(result) = message.result.filter(|_| !request.line.is_empty()) {
            self.session.answered(request, result.get(), &mut self.memory);
            self.process.is_greeted |= self.session.is_greeted();
            self.come_up(common);
        }
        if is_tool_call { self.with_note(message, line, common).into() } else { Fate::Passes }
    }

    /// Some clients give their model only the structured part of a result, which has a schema and no room for a note.
    /// So a note rides on the first such result, and then waits for another kind.
    fn with_note(&mut self, message: &Message<'_>, line: &str, common: &mut Common) -> Option<String> {
        let note = common.note()?;
        if !message.is_structured() {
            return message.with_text(line, &note).inspect(|_| common.note_delivered());
        }
        (self.offered_note.replace(note.clone()).as_ref() != Some(&note))
            .then(|| message.with_text(line, &note))?
    }

    /// The request that is no longer in flight.
    pub(super) fn settle(&mut self, id: &Value, now: Millis) -> Option<Request> {
        self.process.settle(id).inspect(|request| {
            if request.kind.is_call() {
                self.idle_since = now;
            }
        })
    }

    /// An error shows that it is alive just as well.
    fn probe_answered(&mut self, id: &Value, common: &mut Common) {
        let Some(token) = self.process.probe_answered(id) else { return };
        self.pongs = self.pongs.map(|pongs| pongs.saturating_add(1));
        if self.first_probe() == Some("") {
            self.memory.note_probes(Probes::Harmless);
        }
        common.answer(token, None);
    }

    fn errand_ended(&mut self, errand: Errand, message: &Message<'_>, common: &mut Common) {
        match (errand, message.result.map(|result| result.get())) {
            (Errand::Greeting(request), Some(result)) => {
                request.inspect(|request| self.session.remember(request, result, &mut self.memory));
                self.set_up(common);
            }
            (Errand::Greeting(_), None) => {
                self.memory.forget_answers();
                let words = common.secrets.clean(&message.error_message().unwrap_or_default(), LONGEST_ERROR);
                self.abandon(format!("it refuses the handshake: {words}"), common);
            }
            (Errand::Setup(request @ Request { kind: Kind::List(list), .. }), Some(result)) => {
                self.session.remember(&request, result, &mut self.memory);
                common.out.write_to_client(self.session.compare(list, result));
            }
            (Errand::Setup(_), _) => {}
        }
    }

    /// Copies keep the client's ids, which are of a form that the server is known to take.
    fn set_up(&mut self, common: &mut Common) {
        if self.process.stage != Stage::Replaying {
            return;
        } else if self.session.is_open() && self.session.envelope().is_none() {
            common.out.write_to_server(write::initialized());
        }
        self.session.listeners().for_each(|request| common.out.write_to_server(&request.line[..]));
        for request in self.session.setup() {
            common.out.write_to_server(&request.line[..]);
            self.process.add_errand(request.id.clone(), Errand::Setup(request.clone()));
        }
        (self.process.stage, self.process.is_greeted) = (Stage::Opening, true);
        self.come_up(common);
    }

    pub(super) fn come_up(&mut self, common: &mut Common) {
        if self.process.stage == Stage::Opening && self.process.is_greeted && self.session.is_open() {
            (self.process.stage, self.process.was_up, self.outage) = (Stage::Up, true, None);
            self.end_reconnect(None, common);
            common.decider.queue(Evidence::ServersChanged);
        }
    }
}
