//! One process of the server: where it is in its life, and which requests it *owes* an answer to. For a server at a URL,
//! it stands for the time from one start until the server goes away.
//!
//! ```text
//! Opening ───┐
//!            ├─▶ Up ─▶ Ending ─▶ Down
//! Replaying ─┘
//! ```

use std::collections::{BTreeMap, VecDeque};

use serde_json::Value;

use super::held::Pending;
use super::silence::Silence;
use super::tools::Tools;
use crate::lines::Splitter;
use crate::mcp::{Kind, Request, Skimmer, is_same_id};
use crate::policy::types::Millis;

/// Past this many unanswered probes, or cancelled calls, the oldest are forgotten.
const MOST_UNANSWERED: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Stage {
    /// It takes requests, but is not up yet: the client's own handshake, or the rest of the setup, is under way.
    Opening,
    /// The client has had its handshake, and this process is given a copy.
    Replaying,
    Up,
    /// One of its pipes has closed, so it takes no more requests.
    Ending,
    #[default]
    Down,
}

/// A request of the client's that the process has been sent.
pub struct Sent {
    pub pending: Pending,
    pub since: Millis,
}

/// A request that the shim makes to set up a new process. Its answer is not for the client.
pub enum InternalRequest {
    /// The handshake. It holds the client's own `initialize` in the old era, and nothing for `server/discover`.
    Handshake(Option<Request>),
    /// A ping in place of the handshake, which asks a server at a URL whether it still has the session.
    Rejoin,
    /// A copy of a request that the client has had its answer to.
    Setup(Request),
    /// A later page of the tools.
    MoreTools,
}

pub struct Probe {
    id: Value,
    pub sent: Millis,
    /// The process has written something else since the probe, so it is alive even if it never answers.
    is_overtaken: bool,
    /// The probe has gone unanswered, and the shim has followed it with a `tools/list`.
    pub is_seconded: bool,
}

#[derive(Default)]
pub struct Process {
    pub stage: Stage,
    pub started: Millis,
    pub lines: Splitter,
    /// Finds out which message a long line is, while that streams through to the client.
    pub skimmer: Skimmer,
    /// It has written the member `jsonrpc` in a message. So a later JSON line without that member is taken for a log line.
    pub writes_version: bool,
    /// It has answered a handshake.
    pub has_handshake: bool,
    pub was_up: bool,
    pub was_called: bool,
    /// How many of the calls that it has had may have left state in it.
    pub stateful_calls: u64,
    /// A call has asked it for a task or has left a process running, and either may go on after the answer.
    pub has_tasks: bool,
    /// Set while the shim looks for jobs ahead of an idle stop. It has the `used_at` of that moment, which shows a later use.
    pub stop_asked: Option<Millis>,
    /// The ids of the calls that were cancelled, and that it has not answered since. It may still be at work on them.
    cancelled: VecDeque<Value>,
    /// When it last answered a request of the client's other than a ping, or came up.
    pub used_at: Millis,
    /// When it last wrote a line, or came up.
    pub heard_at: Millis,
    pub silence: Silence,
    /// The end of its stderr so far. It may hold secrets.
    pub stderr: String,
    /// Somebody has asked for it, so the client is told to list the tools again whether or not they differ.
    pub is_asked_for: bool,
    /// When it was first and last probed.
    pub probed: Option<(Millis, Millis)>,
    /// It is being set up as the client had set up the old process. Calls wait for that until this time at the latest.
    pub setup_ends: Option<Millis>,
    /// A server at a URL has been asked whether it is back. The setup begins at this time even with no answer.
    pub rejoin_ends: Option<Millis>,
    pub awaits_roots: bool,
    /// It has had the client's roots, and may need until this time to apply them.
    pub roots_apply_until: Option<Millis>,
    /// The tools that it has listed so far in its setup.
    pub tools: Tools,
    /// Of those, the ones that a lazy server's client was given otherwise, in words.
    pub redefined: BTreeMap<String, String>,
    sent: VecDeque<Sent>,
    internal_requests: VecDeque<(Value, InternalRequest)>,
    probes: VecDeque<Probe>,
}

impl Process {
    pub fn new(stage: Stage, started: Millis) -> Self {
        Self { stage, started, ..Self::default() }
    }

    /// What comes after this one, with the calls that it has in flight and the state that they and earlier ones have left.
    /// Only a server at a URL still has either after its exit.
    pub fn hand_over(&mut self, stage: Stage, started: Millis) -> Self {
        let sent;
        (sent, self.sent) =
            std::mem::take(&mut self.sent).into_iter().partition(|it| it.pending.request.kind.is_call());
        Self { sent, stateful_calls: std::mem::take(&mut self.stateful_calls), ..Self::new(stage, started) }
    }

    /// Returns how many calls have left state. None of those in flight counts any more.
    pub fn lose_state(&mut self) -> u64 {
        self.sent.iter_mut().for_each(|sent| sent.pending.is_stateful = false);
        std::mem::take(&mut self.stateful_calls)
    }

    /// Whether the client's lines can go to it.
    pub fn is_listening(&self) -> bool {
        matches!(self.stage, Stage::Opening | Stage::Up)
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.stage, Stage::Opening | Stage::Replaying)
    }

    pub fn is_being_set_up(&self) -> bool {
        self.setup_ends.is_some() || self.roots_apply_until.is_some()
    }

    /// The client's own handshakes that it has yet to answer. A replayed handshake is not among them.
    pub fn handshakes(&self) -> impl Iterator<Item = &Pending> {
        self.sent.iter().map(|sent| &sent.pending).filter(|pending| pending.request.kind.is_handshake())
    }

    /// Whether it can be sent this request now. A call waits for the answer to `initialize`, so that it is not lost if the
    /// start fails. A request also waits while one of the shim's own is open under the same id.
    pub fn takes(&self, request: &Request) -> bool {
        self.is_listening()
            && !(self.stage == Stage::Opening
                && request.kind.is_call()
                && self.owes(Kind::Initialize).is_some())
            && self.internal_requests.iter().all(|(id, _)| *id != request.id)
    }

    pub fn owe(&mut self, pending: Pending, now: Millis) {
        self.was_called |= pending.request.kind.is_call();
        self.has_tasks |= pending.request.wants_task;
        self.stateful_calls += u64::from(pending.is_stateful);
        self.sent.push_back(Sent { pending, since: now });
    }

    pub fn owed(&self, id: &Value) -> Option<&Pending> {
        self.sent.iter().map(|sent| &sent.pending).find(|pending| pending.request.id == *id)
    }

    pub fn owed_mut(&mut self, id: &Value) -> Option<&mut Pending> {
        self.sent.iter_mut().map(|sent| &mut sent.pending).find(|pending| pending.request.id == *id)
    }

    /// Gives a call that never reached the server its `line` again, as if it had not been sent.
    pub fn take_back(&mut self, id: &Value, line: Vec<u8>) -> Option<Pending> {
        let mut call = self.settle(id)?;
        self.stateful_calls -= u64::from(std::mem::take(&mut call.is_stateful));
        call.request.line = line;
        Some(call)
    }

    pub fn owes(&self, kind: Kind) -> Option<&Pending> {
        self.sent.iter().map(|sent| &sent.pending).find(|pending| pending.request.kind == kind)
    }

    /// Whether it has answered all that it was sent, probes aside.
    pub fn owes_nothing(&self) -> bool {
        self.sent.is_empty() && self.internal_requests.is_empty()
    }

    /// The calls that it has been sent, and that are neither answered nor cancelled.
    pub fn calls(&self) -> impl Iterator<Item = &Sent> {
        self.sent.iter().filter(|sent| sent.pending.request.kind.is_call())
    }

    pub fn is_in_call(&self) -> bool {
        self.calls().next().is_some()
    }

    pub fn settle(&mut self, id: &Value) -> Option<Pending> {
        let ids = || self.sent.iter().map(|sent| &sent.pending.request.id);
        let index = ids().position(|own| own == id).or_else(|| ids().position(|own| is_same_id(own, id)))?;
        self.sent.remove(index).map(|sent| sent.pending)
    }

    /// Says whether it owed an answer to this request.
    pub fn cancel(&mut self, id: &Value) -> bool {
        let Some(Pending { request, .. }) = self.settle(id) else { return false };
        self.cancelled.drain(..self.cancelled.len().saturating_sub(MOST_UNANSWERED - 1));
        self.cancelled.extend(request.kind.is_call().then_some(request.id));
        true
    }

    pub fn answered_late(&mut self, id: &Value) {
        self.cancelled.retain(|own| !is_same_id(own, id));
    }

    pub fn may_run_cancelled_call(&self) -> bool {
        !self.cancelled.is_empty()
    }

    /// Takes out the oldest request of this kind, as the client no longer waits for this process to answer it.
    pub fn write_off(&mut self, kind: Kind) -> Option<Pending> {
        let index = self.sent.iter().position(|sent| sent.pending.request.kind == kind)?;
        self.sent.remove(index).map(|sent| sent.pending)
    }

    pub fn take_unanswered(&mut self) -> impl Iterator<Item = Pending> + use<> {
        std::mem::take(&mut self.sent).into_iter().map(|sent| sent.pending)
    }

    pub fn add_internal_request(&mut self, id: Value, internal_request: InternalRequest) {
        self.internal_requests.push_back((id, internal_request));
    }

    pub fn has_internal_requests(&self) -> bool {
        !self.internal_requests.is_empty()
    }

    pub fn forget_internal_requests(&mut self) {
        self.internal_requests.clear();
    }

    pub fn internal_request(&self, id: &Value) -> Option<&InternalRequest> {
        self.internal_requests.iter().find(|(own, _)| own == id).map(|(_, request)| request)
    }

    pub fn take_internal_request(&mut self, id: &Value) -> Option<InternalRequest> {
        let index = self.internal_requests.iter().position(|(own, _)| is_same_id(own, id))?;
        self.internal_requests.remove(index).map(|(_, internal_request)| internal_request)
    }

    pub fn add_probe(&mut self, id: Value, now: Millis) {
        self.probes.drain(..self.probes.len().saturating_sub(MOST_UNANSWERED - 1));
        self.probes.push_back(Probe { id, sent: now, is_overtaken: false, is_seconded: false });
        self.probed = Some((self.probed.map_or(now, |(first, _)| first), now));
    }

    pub fn take_probe(&mut self, id: &Value) -> Option<Probe> {
        self.probes.remove(self.probes.iter().position(|probe| probe.id == *id)?)
    }

    pub fn last_probe_id(&self) -> Option<&Value> {
        self.probes.back().map(|probe| &probe.id)
    }

    pub fn has_probes(&self) -> bool {
        !self.probes.is_empty()
    }

    /// The latest unanswered probe, if the process has written nothing since.
    pub fn open_probe(&self) -> Option<&Probe> {
        self.probes.back().filter(|probe| !probe.is_overtaken)
    }

    pub fn second_probe(&mut self) {
        self.probes.iter_mut().for_each(|probe| probe.is_seconded = true);
    }

    pub fn heard(&mut self, now: Millis) {
        self.heard_at = now;
        self.silence.heard_line();
        self.probes.iter_mut().for_each(|probe| probe.is_overtaken = true);
    }
}
