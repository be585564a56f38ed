//! When a request is sent to a process, when it waits for one, and what it gets if it is not sent.

use super::Link;
use crate::mcp::{Kind, Request, write};
use crate::runner::Denial;
use crate::shim::changes::ChangeSet;
use crate::shim::held::Pending;
use crate::shim::process::{InternalRequest, Stage};
use crate::shim::services::Services;
use crate::text::shorten;

/// The longest that a request waits for starts that fail, whatever the policy says.
const LONGEST_HOLD: u64 = 600_000;

/// In characters, for the words with which a policy fails a request.
const LONGEST_WORDS: usize = 2000;

impl Link {
    pub(super) fn is_ready_for(&self, request: &Request, services: &Services) -> bool {
        let calls_wait = || self.is_being_set_up() || self.awaits_probe(services);
        self.process.takes(request) && !(request.kind.is_call() && calls_wait())
    }

    /// With no process, the shim itself answers a ping, and a request that sets the log level or a subscription.
    /// The next process gets those settings in its setup. Any other request waits.
    pub(super) fn hold(&mut self, pending: Pending, services: &mut Services) {
        let (request, stands) = (&pending.request, self.session.has_handshake());
        match request.kind {
            _ if self.process.is_listening() => self.held.push(pending),
            Kind::Ping => self.answer_for_server(pending.request, "{}", services),
            Kind::SetLevel | Kind::Subscribe | Kind::Unsubscribe if stands => {
                self.answer_for_server(pending.request, "{}", services);
            }
            Kind::Listen if stands => {
                self.session.asked(request);
                self.session.acknowledge(&request.id);
                services
                    .out
                    .write_to_client(write::acknowledged(&request.id, &request.params().notifications));
            }
            _ => self.held.push(pending),
        }
    }

    /// Sends or fails what need not, or must not, wait any longer.
    pub(super) fn pass_held(&mut self, services: &mut Services) {
        let now = services.clock.real();
        while let Some(first) = self.held.first() {
            let cannot_wait = self.held.is_overfull() || self.client_has_closed || !self.is_supervised();
            let is_sent = self.is_ready_for(&first.request, services)
                || (cannot_wait && self.process.is_listening() && !self.is_being_set_up());
            let is_over = cannot_wait || self.deadline_of(first).is_some_and(|at| at <= now);
            match (is_sent || is_over).then(|| self.held.pop()).flatten() {
                Some(pending) if is_sent => self.dispatch(pending, services),
                Some(pending) => self.do_without_server(pending, services),
                None => break,
            }
        }
        if self.held.next_report().is_some_and(|due| due <= now) {
            let message =
                services.note().unwrap_or_else(|| services.words().waiting(self.process.stage != Stage::Up));
            let reports = self.held.report(now, &message);
            services.out.write_to_client(reports);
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
    pub fn forward(&mut self, number: u64, services: &mut Services) -> Result<(), Denial> {
        if self.process.stage != Stage::Up || self.is_being_set_up() {
            return Err(Denial::not_now("no process is ready for the request"));
        }
        let pending = self.take_held(number)?;
        self.dispatch(pending, services);
        Ok(())
    }

    /// Answers a waiting request from the server's last good start. If the request is a handshake that a starting process
    /// has been sent, that process carries on, and its own answer goes only to the shim.
    pub fn answer_from_memory(&mut self, number: u64, services: &mut Services) -> Result<(), Denial> {
        let sent = self.process.handshakes().filter(|_| self.process.stage == Stage::Opening);
        let pending =
            sent.chain(self.held.iter()).find(|pending| pending.number == number).ok_or_else(not_held)?;
        let result =
            self.recall(&pending.request).ok_or_else(|| Denial::never("no answer to it is remembered"))?;
        let kind = pending.request.kind;
        let pending = self.take_held(number).or_else(|denial| {
            let pending = self.process.write_off(kind).ok_or(denial)?;
            let initialize = (kind == Kind::Initialize).then(|| pending.request.clone());
            self.process
                .add_internal_request(pending.request.id.clone(), InternalRequest::Handshake(initialize));
            self.process.stage = Stage::Replaying;
            Ok::<_, Denial>(pending)
        })?;
        self.answer_for_server(pending.request, &result, services);
        Ok(())
    }

    pub fn fail_waiting(&mut self, number: u64, words: &str, services: &mut Services) -> Result<(), Denial> {
        let pending = self.take_held(number)?;
        self.fail_unsent(&pending, shorten(words, LONGEST_WORDS), services);
        Ok(())
    }

    fn take_held(&mut self, number: u64) -> Result<Pending, Denial> {
        self.held.remove(|pending| pending.number == number).ok_or_else(not_held)
    }

    pub(super) fn recall(&self, request: &Request) -> Option<String> {
        let is_allowed = self.session.has_handshake() || !self.client.requires_server();
        is_allowed.then(|| self.session.recall(request, &self.memory))?
    }

    /// Sends a request, unless it is a tool call and the model must hear something first.
    pub(super) fn dispatch(&mut self, pending: Pending, services: &mut Services) {
        if pending.request.kind == Kind::ToolCall {
            self.changes.tool_is_called(|| pending.request.params().name);
            let may_be_unwanted = self.client.may_have_dropped(services.clock.real() - pending.arrived);
            if may_be_unwanted || !self.changes.for_call(pending.arrived).is_empty() {
                return self.refuse_call(&pending, services);
            }
            self.process.may_have_state |= !self.session.tools().only_read();
        }
        self.send(pending, services);
    }

    fn send(&mut self, mut pending: Pending, services: &mut Services) {
        let request = &mut pending.request;
        self.session.asked(request);
        if request.kind.is_call() {
            self.mark_server(services);
        }
        if request.kind.is_call() && self.session.has_handshake() {
            services.out.write_to_server(std::mem::take(&mut request.line));
        } else {
            services.out.write_to_server(&request.line[..]);
        }
        match request.kind {
            Kind::Initialize => (self.process.stage, self.process.has_handshake) = (Stage::Opening, false),
            Kind::Discover | Kind::Ping => {}
            _ => self.session.went_on(),
        }
        if request.kind != Kind::Listen {
            self.process.owe(pending, services.clock.now());
        }
        self.come_up(services);
    }

    pub(super) fn refuse_call(&mut self, pending: &Pending, services: &mut Services) {
        let changes = self.take_news_for(pending, services);
        let was_started = !changes.is_empty() || pending.starts_before < self.starts;
        let words = services.words().not_run(&changes, was_started, self.process.is_listening());
        self.fail(&pending.request, words, services);
    }

    /// The changes that the error for this request is to tell of. Only a tool call's error is sure to reach the model.
    pub(super) fn take_news_for(&mut self, pending: &Pending, services: &Services) -> ChangeSet {
        if pending.request.kind != Kind::ToolCall {
            return ChangeSet::new();
        }
        let (changes, now) = (self.changes.for_call(pending.arrived), services.clock.real());
        if !self.client.may_have_dropped(now - pending.arrived) {
            self.changes.mark_told(now);
        }
        changes
    }

    /// For a request that can't wait for the policy any longer.
    fn do_without_server(&mut self, pending: Pending, services: &mut Services) {
        if let Some(result) = self.recall(&pending.request) {
            return self.answer_for_server(pending.request, &result, services);
        }
        self.failed_starts.has_timed_out_a_call |= pending.request.kind.is_call();
        let error = self.outage.as_ref().map(|outage| &*outage.exit.error);
        let words = services.words().unserved(error, pending.request.kind.is_call());
        self.fail_unsent(&pending, words, services);
    }

    fn fail_unsent(&mut self, pending: &Pending, mut words: String, services: &mut Services) {
        let kind = pending.request.kind;
        self.failed_starts.has_failed_discover = kind == Kind::Discover;
        if let Some(refusal) =
            self.outage.as_ref().and_then(|it| it.refusal.as_ref()).filter(|_| kind == Kind::Initialize)
        {
            return services.out.write_to_client(write::servers_error(&pending.request.id, refusal));
        }
        words += &services.words().foretell(&self.take_news_for(pending, services));
        if let Some(note) = services.note().filter(|_| kind == Kind::ToolCall) {
            words = format!("{words}\n{note}");
            services.note_delivered();
        }
        self.fail(&pending.request, words, services);
    }

    fn answer_for_server(&mut self, request: Request, result: &str, services: &mut Services) {
        services.out.write_to_client(write::result(&request.id, result));
        self.session.asked(&request);
        self.session.answered(request, result, &mut self.memory);
    }

    /// A client that has asked for a task can take only a task or an error.
    pub(super) fn fail(&self, request: &Request, words: String, services: &mut Services) {
        let is_new_era = self.session.envelope().is_some() || request.params().envelope().is_some();
        services.out.write_to_client(match request.kind {
            Kind::ToolCall if !request.wants_task => write::failed_tool_call(&request.id, &words, is_new_era),
            _ => write::error(&request.id, write::INTERNAL_ERROR, &words),
        });
    }
}

fn not_held() -> Denial {
    Denial::never("the shim holds no such request")
}
