//! One client's streams. All that a pane keeps of a client's lines is here, and goes when its session ends.

mod gate;
mod interrupt;
mod outbound;

use gate::Gate;
use interrupt::Unstarted;
pub use outbound::Outbound;

use super::messages::Stop;
use super::services::Services;
use super::spawn::Spawn;
use crate::claude::frames::{FromCli, FromClient, is_message, splice_notes};
use crate::claude::{ObservedServer, Status};
use crate::limits::{LONG_LINE, LONG_PLAIN_LINE, STRICT_HOLD_SECONDS};
use crate::lines::{Piece, Splitter};
use crate::policy::types::{Event, InputState, Millis};
use crate::runner::Clock;
use crate::settings::Settings;

/// Under `strict` a hold can't simply be ended to save memory, so it takes far more.
const MOST_HELD_STRICTLY: usize = 256 << 20;

#[derive(Default)]
pub struct Link {
    /// What came while no CLI could take it, unread, and when it began to.
    backlog: Option<(u64, Vec<u8>)>,
    lines: Splitter,
    unstarted: Option<Box<Unstarted>>,
    gate: Gate,
    had_turn: bool,
    client_has_closed: bool,
    stopping: Option<Stopping>,
    outbound: Outbound,
}

/// The agent is being stopped gracefully.
struct Stopping {
    /// The real time at which it is ended at the latest.
    deadline: u64,
    has_finished_turn: bool,
}

impl Link {
    pub fn outbound(&mut self) -> &mut Outbound {
        &mut self.outbound
    }

    pub fn hides_failure(&self) -> bool {
        self.outbound.hides_failure()
    }

    /// The session goes on with another CLI.
    pub fn cli_restarts(&mut self) {
        self.unstarted = None;
        self.gate.arm();
    }

    /// The session has ended with its CLI, whose last output may yet come.
    pub fn cli_ended(&mut self) {
        *self = Self { outbound: std::mem::take(&mut self.outbound), ..Self::default() };
        self.outbound.session_ended();
    }

    pub fn defer(&mut self, arrival: u64, bytes: &[u8]) {
        self.backlog.get_or_insert((arrival, Vec::new())).1.extend_from_slice(bytes);
    }

    pub fn take_backlog(&mut self) -> Option<(u64, Vec<u8>)> {
        self.backlog.take()
    }

    pub fn wants_input(&self) -> bool {
        self.backlog.as_ref().is_none_or(|(_, bytes)| bytes.len() < LONG_PLAIN_LINE)
    }

    pub fn client_closed(&mut self) {
        self.client_has_closed = true;
    }

    /// As if the client had closed, but no message that the CLI has yet to get is sent. An interrupt still is.
    /// If the CLI has had part of a line, the client may finish that, as a broken line would end the turn.
    pub fn stop_by(&mut self, deadline: u64, is_mid_line: bool) {
        (self.backlog, self.gate) = (None, Gate::Open);
        if !is_mid_line {
            (self.lines, self.client_has_closed) = (Splitter::default(), true);
        }
        self.unstarted.iter_mut().for_each(|unstarted| unstarted.drop_messages());
        let stopping = self.stopping.get_or_insert(Stopping { deadline, has_finished_turn: false });
        stopping.deadline = stopping.deadline.min(deadline);
    }

    /// The part of the client's bytes that still counts. During a stop, that is only the rest of an unfinished line.
    pub fn admit<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        if self.stopping.is_none() {
            return bytes;
        }
        let end = memchr::memchr(b'\n', bytes);
        let rest = if self.client_has_closed { &[] } else { end.map_or(bytes, |end| &bytes[..=end]) };
        self.client_has_closed |= end.is_some();
        rest
    }

    pub fn stops_at(&self) -> Option<u64> {
        self.stopping.as_ref().map(|stopping| stopping.deadline)
    }

    /// A stop lets one turn finish. If the CLI then begins another, as for a prompt that it had queued, the grace is over.
    /// Background tasks also begin turns as they end, so those that still run keep their time.
    pub fn follow_turns(&mut self, frame: &FromCli<'_>, has_background_tasks: bool) {
        match (&mut self.stopping, frame) {
            (Some(stopping), FromCli::Result { .. }) => stopping.has_finished_turn = true,
            (Some(stopping), FromCli::Init(_)) if stopping.has_finished_turn && !has_background_tasks => {
                stopping.deadline = 0
            }
            _ => {}
        }
    }

    /// The CLI has been told to end at once, so nothing is due any more.
    pub fn stopped(&mut self) {
        self.stopping.iter_mut().for_each(|stopping| stopping.deadline = u64::MAX);
    }

    /// Whether the CLI has had all that the client will ever send.
    pub fn is_drained(&self) -> bool {
        self.client_has_closed && self.backlog.is_none() && !self.is_holding() && !self.keeps_interrupt()
    }

    /// After the client has closed, the last line needs no newline.
    pub fn next_piece<'a>(
        &mut self,
        bytes: &mut &'a [u8],
        spawn: &Spawn,
        services: &Services,
    ) -> Option<Piece<'a>> {
        let (most, is_open) = (self.most_held(&services.settings), matches!(self.gate, Gate::Open));
        let needs_no_look = |head: &[u8]| {
            is_open && is_message(head) && services.notes.is_empty() && !spawn.server_table().has_doubts()
        };
        let is_long = |head: &[u8]| head.len() > if needs_no_look(head) { LONG_PLAIN_LINE } else { most };
        self.lines.next(bytes, is_long).or_else(|| {
            let last = self.client_has_closed.then(|| self.lines.take());
            last.filter(|last| !last.is_empty()).map(|last| Piece::Line(last.into()))
        })
    }

    /// Whether a message would go straight to the CLI.
    pub fn is_flowing(&self) -> bool {
        matches!(self.gate, Gate::Open) && !self.keeps_interrupt()
    }

    /// A message that the policy `wants_held` is held even if it is not a spawn's first.
    pub fn client_line(
        &mut self,
        (frame, line): (FromClient<'_>, &[u8]),
        arrival: u64,
        wants_held: bool,
        spawn: &mut Spawn,
        services: &mut Services,
    ) -> Result<(), Stop> {
        if self.is_holding() && matches!(&frame, FromClient::Request(request) if request.follows_messages()) {
            self.open(spawn, services)?;
        }
        if self.unstarted.as_mut().is_some_and(|unstarted| unstarted.keep(&frame, line)) {
            return Ok(());
        }
        let is_first = matches!((&frame, &self.gate), (FromClient::Message, Gate::Armed));
        if is_first && spawn.server_table().has_doubts() {
            services.runner.queue(Event::Demand);
        }
        if is_first || wants_held {
            let seconds = if self.is_strict(&services.settings) {
                STRICT_HOLD_SECONDS
            } else {
                services.settings.hold_seconds
            };
            self.gate = if seconds > 0 { Gate::holding(arrival, seconds) } else { Gate::Open };
        }
        // Only control lines overtake, and only whole ones: a held line must not be glued to them.
        let (overtakes, most) =
            (frame.is_control() && line.ends_with(b"\n"), self.most_held(&services.settings));
        match &mut self.gate {
            Gate::Holding(held) if !overtakes => {
                if held.add(line) > most {
                    self.open(spawn, services)?;
                }
            }
            _ => self.pass(frame, line, spawn.reads_since().is_none(), spawn, services),
        }
        Ok(())
    }

    /// A line too long to keep ends the hold, and goes without a note.
    pub fn client_head(
        &mut self,
        head: &[u8],
        spawn: &mut Spawn,
        services: &mut Services,
    ) -> Result<(), Stop> {
        let frame = FromClient::glance(head);
        if self.is_holding() || matches!((&frame, &self.gate), (FromClient::Message, Gate::Armed)) {
            self.open(spawn, services)?;
        }
        self.pass(frame, head, false, spawn, services);
        Ok(())
    }

    /// Lets held messages go, unless `strict` forbids it.
    pub fn open(&mut self, spawn: &mut Spawn, services: &mut Services) -> Result<(), Stop> {
        let held = self.gate.open();
        let is_lacking =
            |name: &&String| !spawn.server_table().server(name).is_some_and(ObservedServer::is_usable);
        let lacking: Vec<_> =
            self.insists_on(&services.settings).iter().filter(is_lacking).cloned().collect();
        if !lacking.is_empty() {
            return Err(Stop::Strict(lacking));
        }
        held.iter().for_each(|line| self.pass(FromClient::parse(line), line, true, spawn, services));
        Ok(())
    }

    fn pass(
        &mut self,
        frame: FromClient<'_>,
        line: &[u8],
        is_delayed: bool,
        spawn: &mut Spawn,
        services: &mut Services,
    ) {
        if !matches!(frame, FromClient::Message) {
            return spawn.pass(frame, line, services);
        }
        if is_delayed && !spawn.activity().is_working() {
            self.unstarted.get_or_insert_with(|| Unstarted::new(services.clock.now()).into());
        }
        self.had_turn = true;
        self.outbound.message_passed();
        let spliced =
            (!services.notes.is_empty()).then(|| splice_notes(line, services.notes.texts())).flatten();
        spawn.pass(frame, spliced.as_deref().unwrap_or(line), services);
        if spliced.is_some() {
            services.notes_delivered();
        }
    }

    /// Returns the lines that have waited for that.
    pub fn turn_began(&mut self) -> Vec<Vec<u8>> {
        self.unstarted.take().map(|unstarted| unstarted.into_lines()).unwrap_or_default()
    }

    pub fn interrupt_deadline(&self, spawn: &Spawn) -> Option<Millis> {
        self.unstarted.as_ref()?.deadline(spawn.reads_since())
    }

    fn keeps_interrupt(&self) -> bool {
        self.unstarted.as_ref().is_some_and(|unstarted| unstarted.keeps_lines())
    }

    pub fn is_holding(&self) -> bool {
        self.gate.held().is_some()
    }

    /// When the hold ends, in milliseconds of real time, which runs on while the pane's own clock is stopped.
    pub fn hold_deadline(&self) -> Option<u64> {
        Some(self.gate.held()?.until())
    }

    pub fn input_state(&self, clock: &Clock) -> InputState {
        self.gate.state(clock)
    }

    /// Whether `strict` has a server to wait for that may yet connect by itself.
    pub fn awaits_start(&self, spawn: &Spawn, settings: &Settings) -> bool {
        let is_starting = |name: &String| {
            spawn.server_table().observed().is_none()
                || spawn.server_table().server(name).is_some_and(|server| server.is(Status::Pending))
        };
        self.insists_on(settings).iter().any(is_starting)
    }

    /// Whether it is time to ask for the status again, in a hold that no policy attends to.
    pub fn take_poll(&mut self, now: Millis) -> bool {
        if let Gate::Holding(held) = &mut self.gate { held.take_poll(now) } else { false }
    }

    pub fn next_poll(&self, now: Millis) -> Option<Millis> {
        self.gate.held()?.next_poll(now)
    }

    /// The servers that the next message must not go without.
    fn insists_on<'a>(&self, settings: &'a Settings) -> &'a [String] {
        if settings.strict && !self.had_turn { &settings.required } else { &[] }
    }

    fn is_strict(&self, settings: &Settings) -> bool {
        !self.insists_on(settings).is_empty()
    }

    fn most_held(&self, settings: &Settings) -> usize {
        if self.is_strict(settings) { MOST_HELD_STRICTLY } else { LONG_LINE }
    }
}
