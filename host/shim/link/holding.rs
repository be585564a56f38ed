//! When a request is sent to a process, when it waits for one, and what it gets if it is not sent.

use super::Link;
use crate::decider::Denial;
use crate::mcp::{Kind, Request, write};
use crate::shim::changes::ChangeSet;
use crate::shim::common::Common;
use crate::shim::held::Pending;
use crate::shim::process::{Errand, Stage};
use crate::text::shorten;

/// The longest that a request waits for starts that fail, whatever the policy says.
const LONGEST_HOLD: u64 = 600_000;

/// In characters, for the words with which a policy fails a request.
const LONGEST_WORDS: usize = 2000;

impl Link {
    pub(super) fn is_ready_for(&self, request: &Request, common: &Common) -> bool {
        let calls_wait = || self.is_being_set_up() || self.awaits_probe(common);
        self.process.takes(request) && !(request.kind.is_call() && calls_wait())
    }

    /// With no process, what only changes the session is answered at once. The next process gets it in its setup.
    pub(super) fn hold(&mut self, pending: Pending, common: &mut Common) {
        let (request, stands) = (&pending.request, self.session.is_greeted());
        match request.kind {
            _ if self.process.is_listening() => self.held.push(pending),
            Kind::Ping => self.answer_for_server(pending.request, "{}", common),
            Kind::SetLevel | Kind::Subscribe | Kind::Unsubscribe if stands => {
                self.answer_for_server(pending.request, "{}", common);
            }
            Kind::Listen if stands => {
                self.session.asked(request);
                self.session.acknowledge(&request.id);
                common.out.write_to_client(write::acknowledged(&request.id, &request.params().notifications));
            }
            _ => self.held.push(pending),
        }
    }

    /// Sends or fails what need not, or must not, wait any longer.
    pub(super) fn pass_held(&mut self, common: &mut Common) {
        let now = common.clock.real();
        while let Some(first) = self.held.first() {
            let cannot_wait = self.held.is_overfull() || self.client_has_closed || !self.is_supervised();
            let is_sent = self.is_ready_for(&first.request, common)
                || (cannot_wait && self.process.is_listening() && !self.is_being_set_up());
            let is_over = cannot_wait || self.deadline_of(first).is_some_and(|at| at <= now);
            match (is_sent || is_over).then(|| self.held.pop()).flatten() {
                Some(pending) if is_sent => self.dispatch(pending, common),
                Some(pending) => self.do_without_server(pending, common),
                None => break,
            }
        }
        if self.held.next_report().is_some_and(|due| due <= now) {
            let message =
                common.note().unwrap_or_else(|| common.words().waiting(self.process.stage != Stage::Up));
            let reports = self.held.report(now, &message);
            common.out.write_to_client(reports);
        }
    }

    /// When a held request stops waiting even if the policy has not ended its wait, in real time.
    pub(super) fn deadline_of(&self, pending: &Pending) -> Option<u64> {
        let is_failing = self.process.stage == Stage::Down || self.failed_starts.count > 0;
        let for_client = self.client.patience_for_call().filter(|_| pending.request.kind.is_call());
        let for_failures = is_failing.then_some(pending.since + LONGEST_HOLD);
        for_client.map(|limit| pending.arrived + limit).into_iter().chain(for_failures).min()
    }

    /// Sends a request that waits for the answer to a ping.
    pub fn forward(&mut self, number: u64, common: &mut Common) -> Result<(), Denial> {
        if self.process.stage != Stage::Up || self.is_being_set_up() {
            return Err(Denial::not_now("no process is ready for the request"));
        }
        let pending = self.take_held(number)?;
        self.dispatch(pending, common);
        Ok(())
    }

    /// A starting process that has been sent this handshake carries on, as if the shim had sent it.
    pub fn answer_from_memory(&mut self, number: u64, common: &mut Common) -> Result<(), Denial> {
        let sent = self.process.handshakes().filter(|_| self.process.stage == Stage::Opening);
        let pending =
            sent.chain(self.held.iter()).find(|pending| pending.number == number).ok_or_else(not_held)?;
        let result =
            self.recall(&pending.request).ok_or_else(|| Denial::never("no answer to it is remembered"))?;
        let kind = pending.request.kind;
        let pending = self.take_held(number).or_else(|denial| {
            let pending = self.process.write_off(kind).ok_or(denial)?;
            let initialize = (kind == Kind::Initialize).then(|| pending.request.clone());
            self.process.add_errand(pending.request.id.clone(), Errand::Handshake(initialize));
            self.process.stage = Stage::Replaying;
            Ok::<_, Denial>(pending)
        })?;
        self.answer_for_server(pending.request, &result, common);
        Ok(())
    }

    pub fn fail_waiting(&mut self, number: u64, words: &str, common: &mut Common) -> Result<(), Denial> {
        let pending = self.take_held(number)?;
        self.fail_unsent(&pending, shorten(words, LONGEST_WORDS), common);
        Ok(())
    }

    fn take_held(&mut self, number: u64) -> Result<Pending, Denial> {
        self.held.remove(|pending| pending.number == number).ok_or_else(not_held)
    }

    pub(super) fn recall(&self, request: &Request) -> Option<String> {
        let is_allowed = self.session.is_greeted() || !self.client.requires_server();
        is_allowed.then(|| self.session.recall(request, &self.memory))?
    }

    /// Sends a request, unless it is a tool call and the model must hear something first.
    pub(super) fn dispatch(&mut self, pending: Pending, common: &mut Common) {
        if pending.request.kind == Kind::ToolCall {
            self.changes.tool_is_called(|| pending.request.params().name);
            let may_be_unwanted = self.client.may_have_dropped(common.clock.real() - pending.arrived);
            if may_be_unwanted || !self.changes.for_call(pending.arrived).is_empty() {
                return self.refuse_call(&pending, common);
            }
            self.process.may_have_state |= !self.session.tools().only_read();
        }
        self.send(pending, common);
    }

    fn send(&mut self, mut pending: Pending, common: &mut Common) {
        let request = &mut pending.request;
        self.session.asked(request);
        if request.kind.is_call() {
            self.mark_server(common);
        }
        if request.kind.is_call() && self.session.is_greeted() {
            common.out.write_to_server(std::mem::take(&mut request.line));
        } else {
            common.out.write_to_server(&request.line[..]);
        }
        match request.kind {
            Kind::Initialize => (self.process.stage, self.process.is_greeted) = (Stage::Opening, false),
            Kind::Discover | Kind::Ping => {}
            _ => self.session.went_on(),
        }
        if request.kind != Kind::Listen {
            self.process.owe(pending, common.clock.now());
        }
        self.come_up(common);
    }

    pub(super) fn refuse_call(&mut self, pending: &Pending, common: &mut Common) {
        let changes = self.take_news_for(pending, common);
        let was_started = !changes.is_empty() || pending.starts_before < self.starts;
        let words = common.words().not_run(&changes, was_started, self.process.is_listening());
        self.fail(&pending.request, words, common);
    }

    /// The changes that the error for this request is to tell of. Only a tool call's error is sure to reach the model.
    pub(super) fn take_news_for(&mut self, pending: &Pending, common: &Common) -> ChangeSet {
        if pending.request.kind != Kind::ToolCall {
            return ChangeSet::new();
        }
        let (changes, now) = (self.changes.for_call(pending.arrived), common.clock.real());
        if !self.client.may_have_dropped(now - pending.arrived) {
            self.changes.mark_told(now);
        }
        changes
    }

    /// For a request that can't wait for the policy any longer.
    fn do_without_server(&mut self, pending: Pending, common: &mut Common) {
        if let Some(result) = self.recall(&pending.request) {
            return self.answer_for_server(pending.request, &result, common);
        }
        let error = self.outage.as_ref().map(|outage| &*outage.exit.error);
        let words = common.words().unserved(error, pending.request.kind.is_call());
        self.fail_unsent(&pending, words, common);
    }

    fn fail_unsent(&mut self, pending: &Pending, mut words: String, common: &mut Common) {
        let kind = pending.request.kind;
        self.failed_starts.has_failed_a_call |= kind.is_call();
        self.failed_starts.has_failed_discover = kind == Kind::Discover;
        if let Some(refusal) =
            self.outage.as_ref().and_then(|it| it.refusal.as_ref()).filter(|_| kind == Kind::Initialize)
        {
            return common.out.write_to_client(write::servers_error(&pending.request.id, refusal));
        }
        words += &common.words().foretell(&self.take_news_for(pending, common));
        if let Some(note) = common.note().filter(|_| kind == Kind::ToolCall) {
            words = format!("{words}\n{note}");
            common.note_delivered();
        }
        self.fail(&pending.request, words, common);
    }

    fn answer_for_server(&mut self, request: Request, result: &str, common: &mut Common) {
        common.out.write_to_client(write::result(&request.id, result));
        self.session.asked(&request);
        self.session.answered(request, result, &mut self.memory);
    }

    /// A client that has asked for a task can take only a task or an error.
    pub(super) fn fail(&self, request: &Request, words: String, common: &mut Common) {
        let is_new_era = self.session.envelope().is_some() || request.params().envelope().is_some();
        common.out.write_to_client(match request.kind {
            Kind::ToolCall if !request.wants_task => write::failed_tool_call(&request.id, &words, is_new_era),
            _ => write::error(&request.id, write::INTERNAL_ERROR, &words),
        });
    }
}

fn not_held() -> Denial {
    Denial::never("the shim holds no such request")
}
