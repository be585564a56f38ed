//! What the server writes: it is passed on, unless it answers a request of ours.

use serde_json::Value;

use super::Link;
use crate::lines::Piece;
use crate::mcp::{self, ACKNOWLEDGED, CANCELLED, Kind, Message, ROOTS};
use crate::shim::common::Common;
use crate::shim::process::Stage;

/// A line is held until it is whole, as half of one would spoil the next. A longer one than this streams through.
const LONGEST_HELD_LINE: usize = 16 << 20;

/// What becomes of a line.
enum Fate {
    Passes,
    Becomes(String),
    Stays,
}

impl Link {
    pub fn server_sent(&mut self, mut bytes: &[u8], common: &mut Common) {
        self.process.heard(common.clock.now());
        while self.process.stage != Stage::Down
            && let streams = self.streams()
            && let Some(piece) =
                self.process.lines.next(&mut bytes, |line| streams || line.len() > LONGEST_HELD_LINE)
        {
            match piece {
                Piece::Line(line) => {
                    let text = String::from_utf8_lossy(&line);
                    match Message::read(&text)
                        .map_or(Fate::Passes, |it| self.server_message(&it, Some(&text), common))
                    {
                        Fate::Passes => common.out.write_to_client(line),
                        Fate::Becomes(changed) => common.out.write_to_client(changed),
                        Fate::Stays => {}
                    }
                }
                Piece::Head(head) => self.stream(head.into(), common),
                Piece::Rest(rest) => self.stream(rest.into(), common),
            }
        }
    }

    fn stream(&mut self, piece: Vec<u8>, common: &mut Common) {
        self.process.skimmer.push(&piece);
        let is_last = piece.ends_with(b"\n");
        common.out.stream_to_client(piece);
        if is_last && let Some(message) = std::mem::take(&mut self.process.skimmer).finish() {
            self.server_message(&message, None, common);
        }
    }

    /// There is no `line` for one that has gone to the client already.
    fn server_message(&mut self, message: &Message<'_>, line: Option<&str>, common: &mut Common) -> Fate {
        self.process.writes_version |= message.has_version;
        if self.process.writes_version && !message.has_version {
            return Fate::Passes;
        }
        let renamed = |path, old: &Value, new: &Value| {
            let changed = line.filter(|_| old != new).and_then(|line| mcp::with_value(line, path, new));
            changed.map_or(Fate::Passes, Fate::Becomes)
        };
        match (&message.id, message.method.as_deref()) {
            (Some(id), None) if message.is_answer() => self.answered(id, message, common),
            (Some(id), Some(method)) => {
                let is_for_roots = method == ROOTS && !self.process.is_in_call();
                if is_for_roots {
                    self.memory.note_roots(true);
                }
                let can_be_renamed = line.is_some_and(|line| Message::parse(line).is_some());
                renamed(&["id"], id, &self.questions.asked(id, is_for_roots, can_be_renamed))
            }
            (None, Some(CANCELLED)) => match self.questions.cancelled(&message.cancelled()) {
                Some(question) => renamed(&["params", "requestId"], &question.own, &question.outward),
                // That is how a server ends a `subscriptions/listen`.
                None => {
                    self.session.stop_listening(&message.cancelled());
                    Fate::Passes
                }
            },
            (None, None) if message.error.is_some() && self.probe_was_unreadable(common) => Fate::Stays,
            (None, Some(ACKNOWLEDGED)) if !self.session.acknowledge(&message.subscription()) => Fate::Stays,
            _ => Fate::Passes,
        }
    }

    fn answered(&mut self, id: &Value, message: &Message<'_>, common: &mut Common) -> Fate {
        // A result that could only be skimmed counts as an empty one.
        let result = message.has_result.then(|| message.result.map_or("{}", |result| result.get()));
        if let Some(errand) = self.process.take_errand(id) {
            self.errand_ended(errand, result, message, common);
            return Fate::Stays;
        } else if id.as_str().is_some_and(|id| id.starts_with(&self.mark)) {
            self.probe_answered(id, common);
            return Fate::Stays;
        }
        let Some(pending) = self.process.settle(id) else {
            self.session.stop_listening(id);
            return Fate::Passes;
        };
        match result {
            None if pending.request.kind == Kind::Initialize
                && self.is_refusal_a_failed_start(message, common) =>
            {
                self.held.push(pending);
                self.handshake_refused(message, common);
                return Fate::Stays;
            }
            Some(result) if !pending.request.line.is_empty() => {
                self.session.answered(pending.request, result, &mut self.memory);
                self.process.is_greeted |= self.session.is_greeted();
                self.come_up(common);
            }
            _ => {}
        }
        Fate::Passes
    }
}
