//! When a request is sent to a process, when it waits for one, and what it gets if it is not sent.

use super::Link;
use crate::mcp::{Kind, Request, write};
use crate::shim::changes::ChangeSet;
use crate::shim::common::Common;
use crate::shim::held::Pending;
use crate::shim::process::{Errand, Stage};

/// Claude Code waits 2.4 s for `server/discover`, and then takes the server for one of the old era.
const DISCOVER_PATIENCE: u64 = 2000;

impl Link {
    pub fn release(&mut self) {
        self.policy_holds = false;
    }

    pub fn set_given_up(&mut self, is_given_up: bool) {
        self.is_given_up = is_given_up;
    }

    pub(super) fn is_ready_for(&self, request: &Request, common: &Common) -> bool {
        let calls_wait = || self.is_being_set_up() || self.awaits_probe(common);
        self.process.takes(request) && !(request.kind.is_call() && calls_wait())
    }

    /// What needs no process is answered at once, if there is none.
    pub(super) fn hold(&mut self, pending: Pending, common: &mut Common) {
        let (request, stands) = (&pending.request, self.session.is_greeted());
        let result = match request.kind {
            _ if self.process.is_listening() => None,
            Kind::Ping => Some("{}".into()),
            Kind::SetLevel | Kind::Subscribe | Kind::Unsubscribe if stands => Some("{}".into()),
            Kind::Listen if stands => {
                self.session.asked(request);
                self.session.acknowledge(&request.id);
                return common
                    .out
                    .write_to_client(write::acknowledged(&request.id, &request.params().notifications));
            }
            Kind::Discover | Kind::List(_) if stands => self.recall(request),
            _ => None,
        };
        match result {
            Some(result) => self.answer_for_server(pending.request, &result, common),
            None => self.held.push(pending),
        }
    }

    /// Sends or fails what need not, or must not, wait any longer.
    pub(super) fn pass_held(&mut self, common: &mut Common) {
        let now = common.clock.real();
        while let Some(first) = self.held.first() {
            let cannot_wait = self.held.is_overfull() || self.client_has_closed || !self.is_supervised();
            let is_sent = self.is_ready_for(&first.request, common)
                || (cannot_wait && self.process.is_listening() && !self.is_being_set_up());
            let is_given_up = self.process.stage == Stage::Down && self.is_given_up && !self.policy_holds;
            let is_over = cannot_wait || is_given_up || self.deadline_of(first).is_some_and(|at| at <= now);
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
        if self.slow_start_at().is_some_and(|at| at <= now)
            && let Some(pending) =
                [Kind::Initialize, Kind::Discover].into_iter().find_map(|it| self.process.write_off(it))
        {
            let initialize = (pending.request.kind == Kind::Initialize).then(|| pending.request.clone());
            self.process.add_errand(pending.request.id.clone(), Errand::Handshake(initialize));
            self.process.stage = Stage::Replaying;
            self.do_without_server(pending, common);
        }
    }

    /// When a held request stops waiting, in real time. While no start has failed, a slow one or a busy server is the client's to give up on.
    pub(super) fn deadline_of(&self, pending: &Pending) -> Option<u64> {
        let kind = pending.request.kind;
        let is_failing = self.process.stage == Stage::Down || self.failed_starts.count > 0;
        let for_failures =
            is_failing.then(|| pending.since + self.client.patience_for_failures(kind.is_handshake()));
        let for_client =
            self.client.patience_for_call().filter(|_| kind.is_call()).map(|limit| pending.arrived + limit);
        [for_failures, for_client, self.discover_is_recalled_at(pending)].into_iter().flatten().min()
    }

    /// When a process that is still starting has the client's handshake answered from memory.
    pub(super) fn slow_start_at(&self) -> Option<u64> {
        if self.process.stage != Stage::Opening || !self.is_supervised() {
            return None;
        }
        let initialize = self.process.owes(Kind::Initialize).filter(|it| self.recall(&it.request).is_some());
        let initialize = initialize.map(|pending| pending.arrived + self.client.patience_for_start());
        initialize.or_else(|| self.discover_is_recalled_at(self.process.owes(Kind::Discover)?))
    }

    /// A failed start must not use up the time in which the client would have found out that the server is of the new era.
    fn discover_is_recalled_at(&self, pending: &Pending) -> Option<u64> {
        let applies = pending.request.kind == Kind::Discover && self.failed_starts.count > 0;
        (applies && self.recall(&pending.request).is_some()).then_some(pending.arrived + DISCOVER_PATIENCE)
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
            self.has_had_call = true;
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

    fn do_without_server(&mut self, pending: Pending, common: &mut Common) {
        let (kind, id) = (pending.request.kind, &pending.request.id);
        if let Some(result) = self.recall(&pending.request) {
            return self.answer_for_server(pending.request, &result, common);
        }
        self.failed_starts.has_failed_a_call |= kind.is_call();
        self.failed_starts.has_failed_discover = kind == Kind::Discover;
        let outage = self.outage.as_ref();
        if let Some(refusal) = outage.and_then(|it| it.refusal.as_ref()).filter(|_| kind == Kind::Initialize)
        {
            return common.out.write_to_client(write::servers_error(id, refusal));
        }
        let (error, changes) = (outage.map(|it| it.error.clone()), self.take_news_for(&pending, common));
        let mut words = common.words().unserved(error.as_deref(), kind.is_call(), &changes);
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
