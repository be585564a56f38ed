//! What the client writes: its requests, its answers to the server's, and its notifications.

use std::borrow::Cow;

use super::{Link, Mode};
use crate::lines::Piece;
use crate::mcp::{self, CANCELLED, Kind, Message, Request, is_same_id};
use crate::shim::clients::Client;
use crate::shim::held::Pending;
use crate::shim::services::Services;

/// A request is held whole, as it may have to wait. Past this size the shim only relays.
const LONGEST_LINE: usize = 512 << 20;

impl Link {
    pub fn client_sent(&mut self, mut bytes: &[u8], services: &mut Services) {
        while let streams = self.streams()
            && let Some(piece) =
                self.client_lines.next(&mut bytes, |line| streams || line.len() > LONGEST_LINE)
        {
            match piece {
                Piece::Line(line) if !streams => self.client_line(line, services),
                Piece::Line(bytes) | Piece::Head(bytes) => self.relay_plainly(bytes, services),
                Piece::Rest(rest) => self.relay_plainly(rest.into(), services),
            }
        }
    }

    pub fn client_closed(&mut self) {
        self.client_has_closed = true;
    }

    /// These bytes may hold calls, which could be neither followed nor spared. So from now on the server is never replaced.
    fn relay_plainly(&mut self, bytes: Cow<'_, [u8]>, services: &mut Services) {
        if self.is_supervised() {
            self.mode = Mode::Plain;
            self.pass_held(services);
        }
        services.out.write_to_server(bytes);
    }

    fn client_line(&mut self, line: Cow<'_, [u8]>, services: &mut Services) {
        let text = String::from_utf8_lossy(&line);
        match Message::read(&text) {
            // A process may ask before it is up, and wait for the answer.
            Some(Message { id: Some(id), method: None, .. }) => {
                let Some(server_request) = self.server_requests.answered(&id) else { return };
                let renamed = (server_request.own != id)
                    .then(|| mcp::with_value(&text, &["id"], &server_request.own))
                    .flatten();
                services.out.write_to_server(renamed.map_or(line, |line| line.into_bytes().into()));
                if server_request.is_for_roots {
                    self.roots_answered(services.clock.now());
                }
                return;
            }
            _ if self.is_plain() => return self.relay_plainly(line, services),
            None if mcp::is_opaque(&text) => return self.relay_plainly(line, services),
            Some(Message { id: Some(id), method: Some(method), .. }) => {
                let kind = Kind::of(&method);
                return self.admit(Request::new(id, kind, line.into()), services);
            }
            Some(message) if message.method.as_deref() == Some(CANCELLED) => {
                let id = message.cancelled();
                if self.held.remove(|held| is_same_id(&held.request.id, &id)).is_some() {
                    return;
                }
                self.session.stop_listening(&id);
                self.process.settle(&id);
            }
            Some(Message { method: Some(_), .. }) => self.session.went_on(),
            _ => {}
        }
        if self.process.is_listening() {
            services.out.write_to_server(line);
            self.come_up(services);
        }
    }

    fn admit(&mut self, request: Request, services: &mut Services) {
        let now = services.clock.real();
        self.signalled_at = None;
        self.client_has_discovered |= request.kind == Kind::Discover;
        if !self.session.has_handshake()
            && let Some(name) = request.params().client_name()
        {
            self.client = Client::named(name, self.configs);
        }
        let mut has_had_start = self.process.is_starting();
        if request.kind == Kind::Initialize {
            // The client has stopped waiting for `server/discover`, and the starts for that were for this handshake too.
            let discover = self.held.remove(|held| held.request.kind == Kind::Discover);
            has_had_start |=
                discover.is_some() || std::mem::take(&mut self.failed_starts.has_failed_discover);
            self.process.write_off(Kind::Discover);
        }
        let starts_before = self.starts - u32::from(has_had_start);
        self.requests += 1;
        let pending =
            Pending { request, number: self.requests, tool: None, arrived: now, since: now, starts_before };
        if pending.request.kind == Kind::ToolCall && self.changes.is_sibling(now) {
            return self.refuse_call(&pending, services);
        } else if pending.request.kind.is_call() {
            self.probe_ahead_of_call(services);
        }
        if self.held.is_empty() && self.is_ready_for(&pending.request, services) {
            return self.dispatch(pending, services);
        }
        self.hold(pending, services);
        self.pass_held(services);
    }
}
