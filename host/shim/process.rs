//! One process of the server: where it is in its life, and what it owes.
//!
//! ```text
//! Opening ───┐
//!            ├─▶ Up ─▶ Ending ─▶ Down
//! Replaying ─┘
//! ```

use std::collections::VecDeque;

use serde_json::Value;

use crate::lines::Splitter;
use crate::mcp::{Kind, Request, is_same_id};
use crate::policy::types::{Millis, Token};

/// A probe with no answer after this long has the process examined.
const SLOW_PROBE: Millis = 500;

/// Past this many unanswered probes, the oldest are forgotten.
const MOST_PROBES: usize = 64;

/// A process that exits this soon after a probe may have died of it.
const PROBE_WOUND: Millis = 2000;

/// For how long a silent process may still be at work on a request that has been cancelled.
const LONGEST_JOB: Millis = 600_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// The client's own handshake passes.
    Opening,
    /// The client has had its handshake, and this process is given a copy.
    Replaying,
    Up,
    /// It takes no more requests. Once it `is_doomed`, it is being ended and no longer heard.
    Ending {
        is_doomed: bool,
    },
    Down,
}

/// A request of the client's.
pub struct Sent {
    pub request: Request,
    /// In real time.
    pub arrived: u64,
    pub since: Millis,
    pub is_behind_probe: bool,
    /// Somebody has said that it may be cut.
    is_written_off: bool,
}

/// One of ours, or a copy of one that the client has had its answer to.
pub enum Errand {
    Greeting(Option<Request>),
    Setup(Request),
}

struct Probe {
    id: Value,
    token: Token,
    examine_at: Option<Millis>,
}

pub struct Process {
    pub stage: Stage,
    pub lines: Splitter,
    /// It has answered a handshake.
    pub is_greeted: bool,
    pub was_up: bool,
    pub was_called: bool,
    pub heard_at: Millis,
    /// When it is to be ended, unless it has exited.
    pub end_at: Option<Millis>,
    sent: VecDeque<Sent>,
    errands: VecDeque<(Value, Errand)>,
    probes: VecDeque<Probe>,
    probed_at: Option<Millis>,
    /// Unless it has answered a probe since.
    cancelled_at: Option<Millis>,
}

impl Process {
    pub fn new(stage: Stage) -> Self {
        Self {
            stage,
            lines: Splitter::default(),
            is_greeted: false,
            was_up: false,
            was_called: false,
            heard_at: 0,
            end_at: None,
            sent: VecDeque::new(),
            errands: VecDeque::new(),
            probes: VecDeque::new(),
            probed_at: None,
            cancelled_at: None,
        }
    }

    /// Whether the client's lines can go to it.
    pub fn is_listening(&self) -> bool {
        matches!(self.stage, Stage::Opening | Stage::Up)
    }

    /// A call waits for the answer to `initialize`, so that a start which fails does not take it along.
    pub fn takes(&self, request: &Request) -> bool {
        self.is_listening()
            && !(self.stage == Stage::Opening
                && request.kind.is_call()
                && self.owes(Kind::Initialize).is_some())
            && self.errands.iter().all(|(id, _)| *id != request.id)
    }

    pub fn owe(&mut self, request: Request, arrived: u64, now: Millis) {
        self.was_called |= request.kind.is_call();
        self.sent.push_back(Sent {
            request,
            arrived,
            since: now,
            is_behind_probe: self.probed_at.is_some(),
            is_written_off: false,
        });
    }

    pub fn cancelled(&mut self, now: Millis) {
        self.cancelled_at = Some(now);
    }

    /// One that does a thing at a time is silent meanwhile, and may wait for others without using any CPU.
    pub fn may_be_at_work(&self, now: Millis) -> bool {
        !self.sent.is_empty() || self.cancelled_at.is_some_and(|at| now < at + LONGEST_JOB)
    }

    /// Whether it has answered all that came before its first probe, and so can't have died of that.
    pub fn has_reached_probe(&self) -> bool {
        self.errands.is_empty() && self.sent.iter().all(|sent| sent.is_behind_probe)
    }

    pub fn owes(&self, kind: Kind) -> Option<&Sent> {
        self.sent.iter().find(|sent| sent.request.kind == kind)
    }

    pub fn calls(&self) -> impl Iterator<Item = &Sent> {
        self.sent.iter().filter(|sent| sent.request.kind.is_call() && !sent.is_written_off)
    }

    /// Whether they no longer keep a reconnect back, and fail if one comes.
    pub fn write_off_calls(&mut self, may_be_cut: bool) {
        self.sent.iter_mut().for_each(|sent| sent.is_written_off = may_be_cut);
    }

    pub fn settle(&mut self, id: &Value) -> Option<Request> {
        let exact = self.sent.iter().position(|sent| sent.request.id == *id);
        let index = exact.or_else(|| self.sent.iter().position(|sent| is_same_id(&sent.request.id, id)))?;
        self.sent.remove(index).map(|sent| sent.request)
    }

    pub fn write_off(&mut self, kind: Kind) -> Option<Request> {
        self.sent
            .remove(self.sent.iter().position(|sent| sent.request.kind == kind)?)
            .map(|sent| sent.request)
    }

    pub fn take_debts(&mut self) -> VecDeque<Sent> {
        std::mem::take(&mut self.sent)
    }

    pub fn add_errand(&mut self, id: Value, errand: Errand) {
        self.errands.push_back((id, errand));
    }

    pub fn take_errand(&mut self, id: &Value) -> Option<Errand> {
        let index = self.errands.iter().position(|(own, _)| is_same_id(own, id))?;
        self.errands.remove(index).map(|(_, errand)| errand)
    }

    pub fn probed(&mut self, id: Value, token: Token, now: Millis) {
        self.probes.drain(..self.probes.len().saturating_sub(MOST_PROBES - 1));
        self.probes.push_back(Probe { id, token, examine_at: Some(now + SLOW_PROBE) });
        self.probed_at = Some(now);
    }

    pub fn probe_answered(&mut self, id: &Value) -> Option<Token> {
        self.cancelled_at = None;
        self.probes.remove(self.probes.iter().position(|probe| probe.id == *id)?).map(|probe| probe.token)
    }

    pub fn open_probes(&self) -> impl Iterator<Item = Token> {
        self.probes.iter().map(|probe| probe.token)
    }

    pub fn was_just_probed(&self, now: Millis) -> bool {
        self.probed_at.is_some_and(|at| now < at + PROBE_WOUND)
    }

    /// A probe that has become slow.
    pub fn next_examination(&mut self, now: Millis) -> Option<Token> {
        self.probes
            .iter_mut()
            .find_map(|probe| probe.examine_at.take_if(|at| *at <= now).and(Some(probe.token)))
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.probes.iter().filter_map(|probe| probe.examine_at).chain(self.end_at).min()
    }
}
