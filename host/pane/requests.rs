//! A CLI's stdin, as the client's lines and the pane's own requests share it.

use std::collections::VecDeque;

use serde_json::Value;

use super::messages::Outbox;
use crate::claude::frames::{ControlRequest, FromCli, note_message};
use crate::claude::resume::Agreement;
use crate::policy::types::{Millis, Token};
use crate::runner::Denial;

/// After this long, no answer is expected any more.
pub const PATIENCE: Millis = 120_000;

/// Past this many unanswered requests, the oldest are forgotten.
const MOST_OPEN: usize = 1024;

/// Past this many bytes of requests that can't be sent yet, more are refused.
const MOST_UNSENT: usize = 64 << 10;

/// What to do with an answer.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// With no token, it is the pane's own.
    Status(Option<Token>),
    Reconnect(Token),
    PermissionRules,
    Settings,
    Version,
    /// It is `vital` if the agent could do more without it.
    Replay {
        vital: bool,
    },
}

/// Tells the frames that a CLI writes only for the pane from those that are its client's.
#[derive(Clone, Copy)]
pub struct Marks {
    /// It differs between panes, so that one can run inside another.
    seed: u64,
    spawn: u64,
    state_frames_are_ours: bool,
}

impl Marks {
    pub fn new(seed: u64, spawn: u64, state_frames_are_ours: bool) -> Self {
        Self { seed, spawn, state_frames_are_ours }
    }

    pub fn spawn(self) -> u64 {
        self.spawn
    }

    pub fn is_ours(self, frame: &FromCli<'_>) -> bool {
        match frame {
            FromCli::Answer(id) => id.starts_with("mcpmend-") && id.starts_with(&self.id_prefix()),
            FromCli::State { host_only, .. } => *host_only && self.state_frames_are_ours,
            FromCli::AboutNote => true,
            _ => false,
        }
    }

    fn id_prefix(self) -> String {
        format!("mcpmend-{:x}-", self.seed)
    }
}

pub struct Requests {
    marks: Marks,
    count: u64,
    open: VecDeque<(u64, Purpose)>,
    unsent: String,
    last_sent: Millis,
    newest_answered_status: u64,
    initialize: Initialize,
    /// The CLI has had part of a line, so nothing may be put in.
    mid_line: bool,
    /// During a pause, the client's bytes that wait.
    paused: Option<Vec<u8>>,
}

/// The CLI takes nothing else until its client's `initialize` has been answered.
#[derive(PartialEq)]
enum Initialize {
    Expected,
    Out(Box<str>),
    Done,
}

impl Requests {
    pub fn new(marks: Marks, expects_initialize: bool) -> Self {
        Self {
            marks,
            count: 0,
            open: VecDeque::new(),
            unsent: String::new(),
            last_sent: 0,
            newest_answered_status: 0,
            initialize: if expects_initialize { Initialize::Expected } else { Initialize::Done },
            mid_line: false,
            paused: None,
        }
    }

    pub fn marks(&self) -> Marks {
        self.marks
    }

    /// Writes a line of the client's, or part of one.
    pub fn pass(&mut self, bytes: &[u8], out: &mut Outbox) {
        self.mid_line = !bytes.ends_with(b"\n");
        match &mut self.paused {
            Some(waiting) => waiting.extend_from_slice(bytes),
            None => out.write_to_cli(bytes),
        }
    }

    /// Writes nothing more for now. Call it only while a request [can be sent](Self::can_send).
    pub fn pause(&mut self) {
        self.paused = Some(Vec::new());
    }

    pub fn is_paused(&self) -> bool {
        self.paused.is_some()
    }

    /// Our requests go ahead of what the client has written meanwhile.
    pub fn resume(&mut self, now: Millis, out: &mut Outbox) {
        if let Some(waiting) = self.paused.take() {
            out.write_to_cli(&[std::mem::take(&mut self.unsent).as_bytes(), &waiting].concat());
            self.last_sent = now;
        }
    }

    pub fn is_mid_line(&self) -> bool {
        self.mid_line
    }

    pub fn client_initializes(&mut self, id: &str) {
        self.initialize = Initialize::Out(id.into());
    }

    pub fn client_answered(&mut self, id: &str) {
        if matches!(&self.initialize, Initialize::Out(out) if **out == *id) {
            self.initialize = Initialize::Done;
        }
    }

    /// Queues a request. Its answer is taken out of the stream even if it has no `purpose`.
    pub fn ask(&mut self, request: &ControlRequest<'_>, purpose: Option<Purpose>) {
        let line = self.line(request, purpose);
        self.unsent += &line;
    }

    pub fn add_note(&mut self, text: &str) {
        self.count += 1;
        self.unsent += &note_message(text, self.marks.seed.wrapping_add(self.marks.spawn << 32 | self.count));
    }

    /// Sends a request of the client's again. Ours wait until it is answered.
    pub fn replay(&mut self, request: &Value, out: &mut Outbox) {
        let purpose = Purpose::Replay { vital: Agreement::is_vital(request) };
        out.write_to_cli(self.line(&ControlRequest::Replay(request), Some(purpose)).as_bytes());
    }

    fn line(&mut self, request: &ControlRequest<'_>, purpose: Option<Purpose>) -> String {
        self.count += 1;
        if self.open.len() == MOST_OPEN {
            self.open.pop_front();
        }
        self.open.extend(purpose.map(|purpose| (self.count, purpose)));
        request.line(&format!("{}{}-{}", self.marks.id_prefix(), self.marks.spawn, self.count))
    }

    pub fn flush(&mut self, now: Millis, out: &mut Outbox) {
        if !self.unsent.is_empty() && self.can_send() {
            out.write_to_cli(std::mem::take(&mut self.unsent).as_bytes());
            self.last_sent = now;
        }
    }

    /// Whether a request of ours would go out at once.
    pub fn can_send(&self) -> bool {
        !self.mid_line
            && !self.is_paused()
            && self.initialize == Initialize::Done
            && self.open.iter().all(|(_, purpose)| !matches!(purpose, Purpose::Replay { .. }))
    }

    /// Whether an answer may still come.
    pub fn are_awaited(&self, now: Millis) -> bool {
        !self.open.is_empty() && now < self.last_sent + PATIENCE
    }

    pub fn check_room(&self) -> Result<(), Denial> {
        if self.unsent.len() <= MOST_UNSENT {
            return Ok(());
        }
        Err(Denial::not_now(&format!(
            "the limit is {} KB of requests that wait for the CLI",
            MOST_UNSENT >> 10
        )))
    }

    /// What the answer with this id is for, and whether that of a later status has come before it.
    pub fn close(&mut self, id: &str) -> Option<(Purpose, bool)> {
        let (spawn, number) = id.strip_prefix(&self.marks.id_prefix())?.split_once('-')?;
        let number = number.parse::<u64>().ok().filter(|_| spawn.parse() == Ok(self.marks.spawn))?;
        let (_, purpose) = self.open.remove(self.open.iter().position(|(open, _)| *open == number)?)?;
        if let Purpose::Status(_) = purpose {
            self.newest_answered_status = self.newest_answered_status.max(number);
        }
        Some((purpose, number < self.newest_answered_status))
    }
}
