//! What the server writes: it is passed on, unless it answers a request of ours.

use serde_json::Value;

use super::Link;
use crate::lines::Piece;
use crate::mcp::{self, ACKNOWLEDGED, CANCELLED, Kind, Message, ROOTS};
use crate::shim::process::Stage;
use crate::shim::services::Services;

/// A line is held until it is whole, as half of one would spoil the next. A longer one than this streams through.
const LONGEST_HELD_LINE: usize = 16 << 20;

/// What becomes of a line.
enum Fate {
    Passes,
    Becomes(String),
    Stays,
}

impl Link {
    pub fn server_sent(&mut self, mut bytes: &[u8], services: &mut Services) {
        self.process.heard(services.clock.now());
        while self.process.stage != Stage::Down
            && let streams = self.streams()
            && let Some(piece) =
                self.process.lines.next(&mut bytes, |line| streams || line.len() > LONGEST_HELD_LINE)
        {
            match piece {
                Piece::Line(line) => {
                    let text = String::from_utf8_lossy(&line);
                    match Message::read(&text)
                        .map_or(Fate::Passes, |it| self.server_message(&it, Some(&text), services))
                    {
                        Fate::Passes => services.out.write_to_client(line),
                        Fate::Becomes(changed) => services.out.write_to_client(changed),
                        Fate::Stays => {}
                    }
                }
                Piece::Head(head) => self.stream(head.into(), services),
                Piece::Rest(rest) => self.stream(rest.into(), services),
            }
        }
    }

    fn stream(&mut self, piece: Vec<u8>, services: &mut Services) {
        self.process.skimmer.push(&piece);
        let is_last = piece.ends_with(b"\n");
        services.out.stream_to_client(piece);
        if is_last && let Some(message) = std::mem::take(&mut self.process.skimmer).finish() {
            self.server_message(&message, None, services);
        }
    }

    /// There is no `line` for one that has gone to the client already.
    fn server_message(&mut self, message: &Message<'_>, line: Option<&str>, services: &mut Services) -> Fate {
        self.process.writes_version |= message.has_version;
        if self.process.writes_version && !message.has_version {
            return Fate::Passes;
        }
        let renamed = |path, old: &Value, new: &Value| {
            let changed = line.filter(|_| old != new).and_then(|line| mcp::with_value(line, path, new));
            changed.map_or(Fate::Passes, Fate::Becomes)
        };
        match (&message.id, message.method.as_deref()) {
            (Some(id), None) if message.is_answer() => self.answered(id, message, services),
            (Some(id), Some(method)) => {
                let is_for_roots = method == ROOTS && !self.process.is_in_call();
                if is_for_roots {
                    self.memory.note_roots(true);
                }
                let can_be_renamed = line.is_some_and(|line| Message::parse(line).is_some());
                renamed(&["id"], id, &self.server_requests.asked(id, is_for_roots, can_be_renamed))
            }
            (None, Some(CANCELLED)) => match self.server_requests.cancelled(&message.cancelled()) {
                Some(server_request) => {
                    renamed(&["params", "requestId"], &server_request.own, &server_request.outward)
                }
                // That is how a server ends a `subscriptions/listen`.
                None => {
                    self.session.stop_listening(&message.cancelled());
                    Fate::Passes
                }
            },
            (None, None) if message.error.is_some() && self.probe_was_unreadable(services) => Fate::Stays,
            (None, Some(ACKNOWLEDGED)) if !self.session.acknowledge(&message.subscription()) => Fate::Stays,
            _ => Fate::Passes,
        }
    }

    fn answered(&mut self, id: &Value, message: &Message<'_>, services: &mut Services) -> Fate {
        // A result that could only be skimmed counts as an empty one.
        let result = message.has_result.then(|| message.result.map_or("{}", |result| result.get()));
        if let Some(internal_request) = self.process.take_internal_request(id) {
            self.internal_request_answered(internal_request, result, message, services);
            return Fate::Stays;
        } else if id.as_str().is_some_and(|id| id.starts_with(&self.mark)) {
            self.probe_answered(id, services);
            return Fate::Stays;
        }
        let Some(pending) = self.process.settle(id) else {
            self.session.stop_listening(id);
            return Fate::Passes;
        };
        match result {
            None if pending.request.kind == Kind::Initialize
                && self.is_refusal_a_failed_start(message, services) =>
            {
                self.held.push(pending);
                self.handshake_refused(message, services);
                return Fate::Stays;
            }
            Some(result) if !pending.request.line.is_empty() => {
                self.session.answered(pending.request, result, &mut self.memory);
                self.process.has_handshake |= self.session.has_handshake();
                self.come_up(services);
            }
            _ => {}
        }
        Fate::Passes
    }
}
