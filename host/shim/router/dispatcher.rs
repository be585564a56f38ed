//! Whether a request of the client's is sent or held, and how the wait of a held one ends.
//!
//! [`is_ready_for`] has the reasons for which a request is held. Any later request then waits behind it, to keep their order.

use serde_json::Value;

use super::client_end::ClientEnd;
use super::server::{Retired, Server};
use super::watchdog::Watchdog;
use crate::mcp::{Kind, Request, is_same_id, write};
use crate::runner::Denial;
use crate::shim::changes::Change;
use crate::shim::held::{Held, Pending};
use crate::shim::process::{InternalRequest, Stage};
use crate::shim::services::Services;
use crate::shim::words::describe;
use crate::text::shorten;

/// The longest that a request waits for starts that fail, in milliseconds, whatever the policy says.
const LONGEST_HOLD: u64 = 600_000;

/// The most characters that are kept of the words with which a policy fails a request.
const LONGEST_WORDS: usize = 2000;

#[derive(Default)]
pub struct Dispatcher {
    held: Held,
    /// How many requests the client has made.
    requests: u64,
}

impl Dispatcher {
    pub fn held(&self) -> &Held {
        &self.held
    }

    /// Sends, holds or refuses a request that has just come from the client.
    pub fn admit(
        &mut self,
        request: Request,
        client: &mut ClientEnd,
        server: &mut Server,
        watchdog: &Watchdog,
        services: &mut Services,
    ) {
        let now = services.clock.real();
        let mut has_had_start = server.process.is_starting();
        if request.kind == Kind::Initialize {
            // The client has given up on `server/discover`. Both are one attempt to connect, so the last start that was
            // made for that request counts for this one too.
            let discover = self.held.remove(|held| held.request.kind == Kind::Discover);
            has_had_start |= discover.is_some() || server.take_failed_discover();
            server.give_up_discover();
        }
        let starts_before = server.starts().saturating_sub(u32::from(has_had_start));
        self.requests += 1;
        let pending = Pending {
            is_models_call: client.agent().is_models_call(&request),
            request,
            number: self.requests,
            tool: None,
            arrived: now,
            since: now,
            starts_before,
            is_stateful: false,
            failures: 0,
        };
        if pending.request.kind == Kind::ToolCall && !pending.is_models_call {
            server.memory.note_hooks_call();
        }
        if client.changes.is_sibling(now) && pending.is_models_call {
            return refuse_call(&pending, client, server, services);
        } else if pending.request.kind.is_call() {
            watchdog.probe_ahead_of_call(client, server, services);
        }
        if self.held.is_empty() && is_ready_for(&pending, client, server, watchdog, services) {
            return dispatch(pending, client, server, services);
        }
        self.hold(pending, client, server, services);
        self.pass_held(client, server, watchdog, services);
    }

    /// While no process listens, the shim itself answers a ping, and a request that sets the log level or a subscription.
    /// The next process gets those settings in its setup. Any other request waits, and so does what a lazy server might refuse.
    fn hold(
        &mut self,
        pending: Pending,
        client: &mut ClientEnd,
        server: &mut Server,
        services: &mut Services,
    ) {
        let (request, has_session) = (&pending.request, client.session.has_handshake());
        match request.kind {
            _ if server.process.is_listening() => self.held.push(pending),
            Kind::Ping => client.answer(request, "{}", services),
            Kind::Subscribe | Kind::Unsubscribe if server.is_put_off() => self.held.push(pending),
            Kind::SetLevel if server.is_put_off() && !client.session.has_logging() => self.held.push(pending),
            Kind::SetLevel | Kind::Subscribe | Kind::Unsubscribe if has_session => {
                client.answer(request, "{}", services);
            }
            Kind::Listen if has_session => {
                client.session.asked(request);
                client.session.acknowledge(&request.id);
                services
                    .out
                    .write_to_client(write::acknowledged(&request.id, &request.params().notifications));
            }
            _ => self.held.push(pending),
        }
    }

    /// Keeps a request for the next start: a handshake that was refused, or a call that never reached the server.
    pub fn hold_again(&mut self, pending: Pending) {
        self.held.push(pending);
    }

    /// Takes back what a process has left unanswered. Its calls fail, as they may have run. Its other requests wait for the
    /// next process.
    pub fn take_back(
        &mut self,
        Retired { mut process, error }: Retired,
        client: &mut ClientEnd,
        server: &mut Server,
        services: &mut Services,
    ) {
        for pending in process.take_unanswered() {
            if pending.request.kind.is_call() {
                services.call_failed("It may have run, and was not sent again.");
                let changes = client.take_news_for(&pending, services);
                client.fail(&pending.request, services.words().may_have_run(&error, &changes), services);
            } else {
                self.hold(pending, client, server, services);
            }
        }
        self.held.restart_waits(|pending| pending.starts_before == server.starts(), services.clock.real());
    }

    /// The held requests have waited for a process that is being set aside, so their wait for a start begins only now.
    pub fn restart_waits(&mut self, now: u64) {
        self.held.restart_waits(|_| true, now);
    }

    /// Drops a request that the client has cancelled, and says whether it was held.
    pub fn cancel(&mut self, id: &Value) -> bool {
        self.held.remove(|held| is_same_id(&held.request.id, id)).is_some()
    }

    /// Sends the held requests that the server is ready for, ends those that can't wait any longer, and reports progress
    /// for the rest.
    pub fn pass_held(
        &mut self,
        client: &mut ClientEnd,
        server: &mut Server,
        watchdog: &Watchdog,
        services: &mut Services,
    ) {
        let now = services.clock.real();
        if self.held.has_call() {
            watchdog.begin_trial(client, server, services);
        }
        while let Some(first) = self.held.first() {
            let cannot_wait = self.held.is_overfull() || !client.can_wait(server);
            let is_sent = is_ready_for(first, client, server, watchdog, services)
                || (cannot_wait && server.process.is_listening() && !server.process.is_being_set_up());
            let is_over = cannot_wait || deadline_of(first, client, server).is_some_and(|at| at <= now);
            match (is_sent || is_over).then(|| self.held.pop()).flatten() {
                Some(pending) if is_sent => dispatch(pending, client, server, services),
                Some(pending) => time_out(pending, client, server, services),
                None => break,
            }
        }
        if self.held.next_report().is_some_and(|due| due <= now) {
            let message = services
                .note()
                .unwrap_or_else(|| services.words().waiting(server.process.stage != Stage::Up));
            let reports = self.held.report(now, &message);
            services.out.write_to_client(reports);
        }
    }

    /// When [`Self::pass_held`] next has something to do though nothing else happens, in real time.
    pub fn next_promise(&self, client: &ClientEnd, server: &Server) -> Option<u64> {
        let deadline = self.held.first().and_then(|first| deadline_of(first, client, server));
        deadline.into_iter().chain(self.held.next_report()).min()
    }

    // The ways in which the policy can end a wait.

    /// Sends a request that is held because the process has not answered a probe.
    pub fn forward(
        &mut self,
        number: u64,
        client: &mut ClientEnd,
        server: &mut Server,
        services: &mut Services,
    ) -> Result<(), Denial> {
        if server.process.stage != Stage::Up || server.process.is_being_set_up() {
            return Err(Denial::not_now("no process is ready for the request"));
        }
        dispatch(self.take_held(number)?, client, server, services);
        Ok(())
    }

    /// Answers a waiting request from the server's last good start. If the request is a handshake that a starting process
    /// has been sent, that process carries on, and its own answer goes only to the shim.
    pub fn answer_from_memory(
        &mut self,
        number: u64,
        client: &mut ClientEnd,
        server: &mut Server,
        services: &mut Services,
    ) -> Result<(), Denial> {
        let process = &server.process;
        let sent = process.handshakes().filter(|_| process.stage == Stage::Opening);
        let pending =
            sent.chain(self.held.iter()).find(|pending| pending.number == number).ok_or_else(not_held)?;
        let recalled =
            client.recall(pending, server).ok_or_else(|| Denial::never("no answer to it is remembered"))?;
        let (kind, process) = (pending.request.kind, &mut server.process);
        let pending = self.take_held(number).or_else(|denial| {
            let pending = process.write_off(kind).ok_or(denial)?;
            let initialize = (kind == Kind::Initialize).then(|| pending.request.clone());
            process.add_internal_request(pending.request.id.clone(), InternalRequest::Handshake(initialize));
            process.stage = Stage::Replaying;
            Ok::<_, Denial>(pending)
        })?;
        client.repeat(pending.request, recalled, server, services);
        Ok(())
    }

    pub fn fail_waiting(
        &mut self,
        number: u64,
        words: &str,
        client: &mut ClientEnd,
        server: &mut Server,
        services: &mut Services,
    ) -> Result<(), Denial> {
        fail_unsent(&self.take_held(number)?, shorten(words, LONGEST_WORDS), client, server, services);
        Ok(())
    }

    fn take_held(&mut self, number: u64) -> Result<Pending, Denial> {
        self.held.remove(|pending| pending.number == number).ok_or_else(not_held)
    }
}

/// Any request is held while no process takes it. A call is also held while the process is being set up, has a probe to answer, or is about to get new code.
fn is_ready_for(
    pending: &Pending,
    client: &ClientEnd,
    server: &Server,
    watchdog: &Watchdog,
    services: &Services,
) -> bool {
    let (process, request) = (&server.process, &pending.request);
    let calls_wait = || {
        process.is_being_set_up()
            || watchdog.awaits_probe(client, process, services)
            || server.new_code_is_awaited_until(pending, services).is_some()
    };
    process.takes(request) && !(request.kind.is_call() && calls_wait())
}

/// When a held request stops waiting even if the policy has not ended its wait, in real time.
fn deadline_of(pending: &Pending, client: &ClientEnd, server: &Server) -> Option<u64> {
    let is_failing = server.process.stage == Stage::Down || server.failed_starts().count > 0;
    let for_client = client.agent().patience_for_call().filter(|_| pending.request.kind.is_call());
    let for_failures = is_failing.then_some(pending.since + LONGEST_HOLD);
    for_client.map(|limit| pending.arrived + limit).into_iter().chain(for_failures).min()
}

/// Sends a request. The model's call is refused instead if the model must first hear of a change. So is any tool call that
/// the client may have dropped while it was held.
fn dispatch(mut pending: Pending, client: &mut ClientEnd, server: &mut Server, services: &mut Services) {
    if pending.request.kind == Kind::ToolCall {
        client.changes.tool_is_called(|| pending.request.params().name);
        let may_be_unwanted = client.agent().may_have_dropped(services.clock.real() - pending.arrived);
        let has_news = !client.changes.for_call(pending.arrived).is_empty();
        if may_be_unwanted || (has_news && pending.is_models_call) {
            return refuse_call(&pending, client, server, services);
        }
        pending.is_stateful = !client.session.tools().only_read();
    }
    server.send(pending, &mut client.session, services);
}

/// Tells the model that its tool call was not run, and why.
fn refuse_call(pending: &Pending, client: &mut ClientEnd, server: &Server, services: &mut Services) {
    let changes = client.take_news_for(pending, services);
    services.log(match changes.contains(&Change::StateLost) {
        true => "A call was not run, to tell the model that the server's state is gone.",
        false => "A call was not run, and the model was told why.",
    });
    let was_started = !changes.is_empty() || pending.starts_before < server.starts();
    let words = services.words().not_run(&changes, was_started, server.process.is_listening());
    client.fail(&pending.request, words, services);
}

/// Ends a request that can't wait for the policy any longer: with an answer from memory if there is one, or else with an error.
fn time_out(pending: Pending, client: &mut ClientEnd, server: &mut Server, services: &mut Services) {
    if let Some(recalled) = client.recall(&pending, server) {
        return client.repeat(pending.request, recalled, server, services);
    }
    let is_call = pending.request.kind.is_call();
    if is_call {
        server.note_timed_out_call();
    }
    let words = services.words().unserved(server.outage().map(|outage| &*outage.exit.error), is_call);
    fail_unsent(&pending, words, client, server, services);
}

/// Fails a held request. An `initialize` that the server has refused gets the server's own error in place of the `words`.
fn fail_unsent(
    pending: &Pending,
    mut words: String,
    client: &mut ClientEnd,
    server: &mut Server,
    services: &mut Services,
) {
    let kind = pending.request.kind;
    server.note_failed_request(kind);
    if kind.is_call() {
        services.call_failed("It was not sent to the server.");
    }
    if let Some(refusal) =
        server.outage().and_then(|it| it.refusal.as_ref()).filter(|_| kind == Kind::Initialize)
    {
        return services.out.write_to_client(write::servers_error(&pending.request.id, refusal));
    }
    words += &describe(&client.take_news_for(pending, services));
    if let Some(note) = services.note().filter(|_| pending.is_models_call) {
        words = format!("{words}\n{note}");
        services.note_delivered();
    }
    client.fail(&pending.request, words, services);
}

fn not_held() -> Denial {
    Denial::never("the shim holds no such request")
}
