//! From the client to the CLI: holding a message for repairs, and adding notes.

use serde_json::json;

use super::activity::Asker;
use super::decide::other_event;
use super::interrupt::Unstarted;
use super::requests::{Asked, Initialize};
use super::spawn::entries_in_request;
use super::{Effect, Pane, Stop};
use crate::observed::ObservedServer;
use crate::policy::wit::{self, Millis};
use crate::protocol::{
    ClientRequest, FromClient, LONG_LINE, Piece, Request, Splitter, is_message, splice_notes,
};
use crate::resume::Unsafe;

/// The longest that `strict` holds the first message for the required servers.
pub const STRICT_HOLD_SECONDS: u32 = 120;

/// A message that needs no look inside streams through from this size.
pub(super) const STREAM_EARLY: usize = 8 << 10;

/// Under `strict` a hold can't simply be ended to save memory, so it takes far more.
const MOST_HELD_STRICTLY: usize = 256 << 20;

/// Between the statuses that `strict` asks for when no policy does.
const POLL: Millis = 100;

#[derive(Default)]
pub struct Inbound {
    lines: Splitter,
    gate: Gate,
    held: Vec<Vec<u8>>,
    held_bytes: usize,
    /// What came while no CLI ran, unread, and when it began to.
    backlog: Option<(u64, Vec<u8>)>,
    /// The client has closed its side, and the CLI has yet to learn of it.
    ended: bool,
    /// The CLI has had part of a line, so nothing may be put in.
    pub mid_line: bool,
    had_turn: bool,
    pub next_poll: Option<Millis>,
    pub unstarted: Option<Box<Unstarted>>,
}

/// In real time: a hold is a promise to the client.
#[derive(Clone, Copy, Default, PartialEq)]
enum Gate {
    #[default]
    Armed,
    Holding {
        since: u64,
        until: u64,
    },
    Open,
}

impl Pane {
    /// Whether the client should be read from. It can wait while a CLI restarts.
    pub fn wants_input(&self) -> bool {
        self.inbound.backlog.as_ref().is_none_or(|(_, bytes)| bytes.len() < STREAM_EARLY)
    }

    /// Whether a message has yet to reach any CLI.
    pub fn holds_messages(&self) -> bool {
        !self.inbound.held.is_empty()
    }

    pub(super) fn client_sent(&mut self, bytes: &[u8]) {
        self.client_sent_at(self.clock.real(), bytes);
    }

    fn client_sent_at(&mut self, arrival: u64, bytes: &[u8]) {
        if self.running().is_none() {
            return self.inbound.backlog.get_or_insert((arrival, Vec::new())).1.extend(bytes);
        }
        let mut lines = std::mem::take(&mut self.inbound.lines);
        lines.split(bytes, |piece| match piece {
            Piece::Line(line) => self.client_line(arrival, line),
            Piece::Rest(rest) if self.inbound.mid_line => self.pass(rest),
            // The line's start went to a CLI that is gone.
            Piece::Rest(_) => {}
        });
        let flows = self.inbound.gate == Gate::Open && self.notes.is_empty() && !self.has_doubts();
        let most = self.most_held();
        if let Some(head) =
            lines.stream_if(|head| head.len() > if flows && is_message(head) { STREAM_EARLY } else { most })
        {
            self.client_head(&head);
        }
        self.inbound.lines = lines;
    }

    pub(super) fn client_line(&mut self, arrival: u64, line: &[u8]) {
        let frame = FromClient::parse(line);
        if matches!(&frame, FromClient::Request(request) if request.follows_messages()) {
            self.release();
        }
        if self.keep_behind_turn(&frame, line) {
            return;
        }
        if matches!(frame, FromClient::Message) {
            self.message_arrived(arrival);
        }
        // Only control lines overtake, and only whole ones: a held line must not be glued to them.
        let overtakes =
            matches!(frame, FromClient::Request(_) | FromClient::Answer { .. } | FromClient::Cancel(_))
                && line.ends_with(b"\n");
        if matches!(self.inbound.gate, Gate::Holding { .. }) && !overtakes {
            self.inbound.held.push(line.into());
            self.inbound.held_bytes += line.len();
            if self.inbound.held_bytes > self.most_held() {
                self.release();
            }
        } else {
            self.pass_line(frame, line);
        }
    }

    /// A spawn's first message is always held. A later one is if the policy asks for the status on hearing of it.
    fn message_arrived(&mut self, arrival: u64) {
        let holds = match self.inbound.gate {
            Gate::Holding { .. } => return,
            Gate::Open => self.has_doubts() && self.asks_status_on(other_event("message", &json!({}))),
            Gate::Armed => {
                if self.has_doubts() {
                    self.decider.queue(other_event("message", &json!({})));
                }
                true
            }
        };
        let seconds = if self.is_strict() { STRICT_HOLD_SECONDS } else { self.settings.hold_seconds };
        self.inbound.gate = match seconds {
            1.. if holds => Gate::Holding { since: arrival, until: arrival + u64::from(seconds) * 1000 },
            _ => Gate::Open,
        };
    }

    /// While all is well, a message costs no step of the policy.
    fn has_doubts(&self) -> bool {
        let is_down = |server: &ObservedServer| server.status == "failed";
        self.running().is_some_and(|spawn| spawn.roster.has_doubts())
            || self.observed().is_some_and(|servers| servers.iter().any(is_down))
    }

    /// With no policy at work, nothing is worth a wait but what `strict` insists on.
    pub(super) fn do_without_policy(&mut self) {
        let (now, next_poll) = (self.clock.now(), self.inbound.next_poll.take());
        if !self.is_stranded() || self.hold_deadline().is_none() {
            return;
        }
        let is_starting = |server: &ObservedServer| {
            server.status == "pending" && self.settings.required.contains(&server.name)
        };
        if !self.is_strict() || self.observed().is_some_and(|servers| !servers.iter().any(is_starting)) {
            return self.release();
        }
        self.inbound.next_poll = next_poll.filter(|&at| at > now).or_else(|| {
            self.running_mut()?.requests.ask(&Request::Status, Some(Asked::Status(None)));
            Some(now + POLL)
        });
    }

    /// A line too long to keep ends the hold, and goes without a note.
    fn client_head(&mut self, head: &[u8]) {
        let frame = FromClient::glance(head);
        if matches!(frame, FromClient::Message) && self.inbound.gate == Gate::Armed {
            self.open_gate();
        }
        self.release();
        self.turn_started();
        self.track(frame);
        self.pass(head);
    }

    fn pass_line(&mut self, frame: FromClient<'_>, line: &[u8]) {
        if matches!(frame, FromClient::Message) {
            self.prompt_passes(false);
        }
        let carries_notes = matches!(frame, FromClient::Message) && !self.notes.is_empty();
        self.track(frame);
        let notes = self.notes.iter().map(|note| note.text.as_str());
        match carries_notes.then(|| splice_notes(line, notes)).flatten() {
            Some(spliced) => {
                self.pass(&spliced);
                for note in std::mem::take(&mut self.notes) {
                    self.decider.queue(wit::Event::NoteDelivered(note.server));
                }
            }
            None => self.pass(line),
        }
    }

    fn pass(&mut self, bytes: &[u8]) {
        if self.running().is_some_and(|spawn| !spawn.stdin_closed) {
            self.inbound.mid_line = !bytes.ends_with(b"\n");
            self.write_to_cli(bytes);
        }
    }

    /// Notes what a line that is about to pass changes.
    fn track(&mut self, frame: FromClient<'_>) {
        let now = self.clock.now();
        let Some(spawn) = &mut self.spawn else { return };
        match frame {
            FromClient::Message => {
                spawn.activity.message_sent();
                spawn.session.message_sent();
                self.inbound.had_turn = true;
                self.outbound.after_error = false;
            }
            FromClient::Request(request) => self.track_request(&request),
            FromClient::Answer { id, narrows } => {
                spawn.activity.close(Asker::Cli, &id, now);
                if narrows {
                    spawn.session.obstruct(Unsafe::Narrowed);
                }
            }
            FromClient::Cancel(id) => drop(spawn.activity.close(Asker::Client, &id, now)),
            FromClient::Unknown => {
                spawn.session.obstruct(Unsafe::Request("a frame of an unknown kind".into()))
            }
            FromClient::Noise => {}
        }
    }

    fn track_request(&mut self, request: &ClientRequest<'_>) {
        let Some(spawn) = &mut self.spawn else { return };
        spawn.activity.asked(Asker::Client, &request.id, request.changes_servers(), self.clock.now());
        if request.subtype == "initialize" {
            spawn.requests.initialize = Initialize::Out((*request.id).into());
        }
        let entries: Vec<_> =
            spawn.session.request(request).into_iter().flat_map(entries_in_request).collect();
        spawn.learn(&mut self.secrets, &entries);
    }

    pub(super) fn client_closed(&mut self) {
        self.inbound.ended = true;
        if self.running().is_some() {
            let last = self.inbound.lines.take();
            if !last.is_empty() {
                self.client_line(self.clock.real(), &last);
            }
            self.close_if_done();
        }
    }

    /// The end of input waits behind held messages.
    pub(super) fn close_if_done(&mut self) {
        if self.inbound.ended
            && self.inbound.held.is_empty()
            && self.inbound.unstarted.as_ref().is_none_or(|unstarted| !unstarted.keeps_lines())
            && let Some(spawn) = self.running_mut().filter(|spawn| !spawn.stdin_closed)
        {
            spawn.stdin_closed = true;
            self.effects.push(Effect::CloseCli);
        }
    }

    /// Ends the hold, if there is one. Across a restart it lasts until there is a CLI to take the messages.
    pub(super) fn release(&mut self) {
        if self.hold_deadline().is_some() {
            self.open_gate();
        }
    }

    /// Lets a spawn's first messages go, unless `strict` forbids it.
    fn open_gate(&mut self) {
        self.inbound.gate = Gate::Open;
        self.inbound.held_bytes = 0;
        let held = std::mem::take(&mut self.inbound.held);
        let lacking = if self.is_strict() { self.unconnected_required() } else { Vec::new() };
        if !lacking.is_empty() {
            return self.abort(Stop::Strict(lacking));
        }
        if !held.is_empty() {
            self.prompt_passes(true);
        }
        held.iter().for_each(|line| self.pass_line(FromClient::parse(line), line));
        self.close_if_done();
    }

    fn unconnected_required(&self) -> Vec<String> {
        let connected = |name: &str| {
            self.running().and_then(|spawn| spawn.server(name)).is_some_and(|server| server.is_usable())
        };
        self.settings.required.iter().filter(|name| !connected(name)).cloned().collect()
    }

    fn is_strict(&self) -> bool {
        self.settings.strict && !self.settings.required.is_empty() && !self.inbound.had_turn
    }

    fn most_held(&self) -> usize {
        if self.is_strict() { MOST_HELD_STRICTLY } else { LONG_LINE }
    }

    pub(super) fn hold_deadline(&self) -> Option<u64> {
        let Gate::Holding { until, .. } = self.inbound.gate else { return None };
        self.running().and(Some(until))
    }

    pub(super) fn expire_hold(&mut self) {
        if self.hold_deadline().is_some_and(|until| self.clock.real() >= until) {
            self.release();
        }
    }

    pub(super) fn input_state(&self) -> wit::Input {
        match self.inbound.gate {
            _ if self.running().is_some_and(|spawn| spawn.stdin_closed) => wit::Input::Closed,
            Gate::Armed => wit::Input::Awaited,
            Gate::Holding { since, until } => wit::Input::Held(wit::Hold {
                since: self.clock.time_of(since),
                until: self.clock.time_of(until),
            }),
            Gate::Open => wit::Input::Flowing,
        }
    }

    pub(super) fn inbound_began(&mut self) {
        if let Some((arrival, bytes)) = self.inbound.backlog.take() {
            self.client_sent_at(arrival, &bytes);
        }
        if self.inbound.ended {
            self.client_closed();
        }
    }

    /// Held messages stay, for the next spawn.
    pub(super) fn inbound_ended(&mut self) {
        (self.inbound.mid_line, self.inbound.unstarted) = (false, None);
        self.inbound.ended &= self.resuming.is_some();
        if self.inbound.gate == Gate::Open {
            self.inbound.gate = Gate::Armed;
        }
    }
}
