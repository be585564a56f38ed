//! Routing between one client and whichever process its server has.
//!
//! [`Router`] takes each input and each action of the policy to the parts that it concerns. The parts keep their own state.
//!
//! | File | Has |
//! |---|---|
//! | `client_end` | What is known of the client, whether the shim still supervises, and the answers that it gives in the server's place |
//! | `server` | The server's process, its starts, and what happens when it exits |
//! | `dispatcher` | Why a request is sent or held, and how its wait ends |
//! | `watchdog` | When the server is probed, and when its silence counts |
//! | `replay` | The steps that set up a new process as the client had set up the old one |
//! | `lazy` | A lazy server's time with no process |
//! | `remote` | What follows when a request to a server at a URL fails |
//! | `facts` | What the policy and the status are shown of all those |

mod client_end;
mod dispatcher;
mod facts;
mod lazy;
mod remote;
mod replay;
mod server;
mod watchdog;

use std::borrow::Cow;

use serde_json::Value;
pub use server::Cut;

use self::client_end::ClientEnd;
use self::dispatcher::Dispatcher;
use self::server::{Retired, Server};
use self::watchdog::Watchdog;
use super::changes::Change;
use super::clients::AgentConfigs;
use super::memory::Memory;
use super::messages::{Effect, Exit};
use super::process::{InternalRequest, Stage};
use super::services::Services;
use super::words;
use crate::lines::Piece;
use crate::mcp::{self, ACKNOWLEDGED, CANCELLED, Kind, Message, ROOTS, Request, write};
use crate::policy::types::{FatalRequest, Millis};
use crate::runner::Denial;

/// A client's line is buffered whole, as its request may have to wait. After a longer line than this, the shim only relays.
const LONGEST_CLIENT_LINE: usize = 512 << 20;

/// A server's line is buffered whole, as half a line from a process that dies would spoil the next line that the client
/// gets. A longer line than this streams through.
const LONGEST_SERVER_LINE: usize = 16 << 20;

pub struct Router {
    client: ClientEnd,
    server: Server,
    dispatcher: Dispatcher,
    watchdog: Watchdog,
    /// How many processes may have taken state with them.
    state_losses: u32,
}

/// What the client gets of a line that the server has written.
enum Delivery {
    Unchanged,
    Rewritten(String),
    Withheld,
}

impl Router {
    pub fn new(seed: u64, memory: Memory, configs: AgentConfigs) -> Self {
        Self {
            client: ClientEnd::new(configs),
            watchdog: Watchdog::new(&memory),
            server: Server::new(seed, memory),
            dispatcher: Dispatcher::default(),
            state_losses: 0,
        }
    }

    /// An earlier shim's process has had calls, so the model must hear that its state is gone.
    pub fn inherit_lost_state(&mut self) {
        self.client.changes.add(Change::StateLost);
    }

    /// A server at a URL can't die of a probe, so it needs no trial.
    pub fn skip_trial(&mut self) {
        self.watchdog.skip_trial();
    }

    pub fn is_supervised(&self) -> bool {
        self.client.is_supervised()
    }

    pub fn is_plain(&self) -> bool {
        self.client.is_plain()
    }

    /// Whether lines pass before their end has come. A plain relay still needs whole lines if it has ids to rename.
    fn streams(&self) -> bool {
        self.is_plain() && !self.server.requests.are_renamed()
    }

    // Time.

    /// Does all that is due. Call it after every input, and after the policy's actions.
    pub fn tend(&mut self, services: &mut Services) {
        let is_stranded = services.runner.stranded().is_some();
        let Self { client, server, dispatcher, watchdog, .. } = self;
        replay::end_if_due(client, server, services);
        watchdog.send_probes(dispatcher.held(), client, server, services);
        dispatcher.pass_held(client, server, watchdog, services);
        watchdog.watch_silence(dispatcher.held(), client, server, services);
        if dispatcher.held().is_empty() {
            client.pass_on_close(services);
        }
        services.out.effects.extend(server.memory.take_change().map(Effect::Remember));
        let is_lost = is_stranded && !server.is_dormant();
        if server.process.stage == Stage::Down && (is_lost || !client.is_supervised()) {
            client.exit(services);
        }
    }

    /// When more will be due, on the shim's clock, which stops while the client does not read.
    pub fn next_timer(&self, services: &Services) -> Option<Millis> {
        let Self { client, server, dispatcher, watchdog, .. } = self;
        let for_watchdog = watchdog.next_timer(dispatcher.held(), client, server, services);
        [
            server.process.rejoin_ends,
            server.process.setup_ends,
            server.process.roots_apply_until,
            for_watchdog,
            self.awaits_policy_until(services),
            dispatcher.held().first().and_then(|first| server.new_code_is_awaited_until(first, services)),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// When a held request is next due its progress or its answer. This is in real time, as the client's own limits are.
    pub fn next_promise(&self) -> Option<u64> {
        self.dispatcher.next_promise(&self.client, &self.server)
    }

    fn pass_held(&mut self, services: &mut Services) {
        self.dispatcher.pass_held(&mut self.client, &mut self.server, &self.watchdog, services);
    }

    // What the client does.

    pub fn client_sent(&mut self, mut bytes: &[u8], services: &mut Services) {
        while let streams = self.streams()
            && let Some(piece) =
                self.client.lines.next(&mut bytes, |line| streams || line.len() > LONGEST_CLIENT_LINE)
        {
            match piece {
                Piece::Line(line) if !streams => self.client_line(line, services),
                Piece::Line(bytes) | Piece::Head(bytes) => self.relay_plainly(bytes, services),
                Piece::Rest(rest) => self.relay_plainly(rest.into(), services),
            }
        }
    }

    pub fn client_closed(&mut self, services: &mut Services) {
        self.log_leaving(services);
        self.client.closed();
    }

    pub fn signalled(&mut self, services: &mut Services) {
        self.log_leaving(services);
        self.client.signalled(services.clock.real());
    }

    fn log_leaving(&self, services: &mut Services) {
        if !self.client.is_leaving() {
            services.log("The agent is closing its connection to the server.");
        }
    }

    fn client_line(&mut self, line: Cow<'_, [u8]>, services: &mut Services) {
        let Self { client, server, dispatcher, watchdog, .. } = self;
        let text = String::from_utf8_lossy(&line);
        match Message::read(&text) {
            // An answer to the server's own request is never held: a process may need it before it can come up.
            Some(Message { id: Some(id), method: None, .. }) => {
                let Some(server_request) = server.requests.answered(&id) else { return };
                let renamed = (server_request.own != id)
                    .then(|| mcp::with_value(&text, &["id"], &server_request.own))
                    .flatten();
                services.out.write_to_server(renamed.map_or(line, |line| line.into_bytes().into()));
                if server_request.is_for_roots {
                    replay::roots_answered(&mut server.process, services.clock.now());
                }
                return;
            }
            _ if client.is_plain() => return self.relay_plainly(line, services),
            None if mcp::is_opaque(&text) => return self.relay_plainly(line, services),
            Some(Message { id: Some(id), method: Some(method), .. }) => {
                let kind = Kind::of(&method);
                let request = Request::new(id, kind, line.into());
                client.asked(&request, services.clock.real());
                if kind == Kind::Discover && services.is_remote() && client.agent().keeps_old_era_over_http()
                {
                    return services.out.write_to_client(write::no_such_method(&request.id));
                }
                return dispatcher.admit(request, client, server, watchdog, services);
            }
            Some(message) if message.method.as_deref() == Some(CANCELLED) => {
                let id = message.cancelled();
                if dispatcher.cancel(&id) {
                    return;
                }
                client.session.stop_listening(&id);
                server.process.used_at = services.clock.now();
                // A server at a URL may still have the call while it is away.
                if server.process.cancel(&id) && services.is_remote() {
                    return services.out.write_to_server(line);
                }
            }
            Some(Message { method: Some(_), .. }) => client.session.went_on(),
            _ => {}
        }
        if server.process.is_listening() || server.has_remote_session {
            services.out.write_to_server(line);
            server.come_up_if_ready(&client.session, services);
        }
    }

    /// These bytes may hold calls that the shim can't track, and a new process would lose those without a word.
    /// So from now on the shim only relays, and never replaces the server's process.
    fn relay_plainly(&mut self, bytes: Cow<'_, [u8]>, services: &mut Services) {
        if self.is_supervised() {
            if self.is_dormant() {
                self.start_again(services);
            }
            self.client.stop_supervising();
            self.pass_held(services);
        }
        services.out.write_to_server(bytes);
    }

    // What the server writes.

    pub fn server_sent(&mut self, mut bytes: &[u8], services: &mut Services) {
        self.server.process.heard(services.clock.now());
        while (self.server.process.stage != Stage::Down || services.is_remote())
            && let streams = self.streams()
            && let Some(piece) =
                self.server.process.lines.next(&mut bytes, |line| streams || line.len() > LONGEST_SERVER_LINE)
        {
            match piece {
                Piece::Line(line) => {
                    let text = String::from_utf8_lossy(&line);
                    match Message::read(&text)
                        .map_or(Delivery::Unchanged, |it| self.server_message(&it, Some(&text), services))
                    {
                        Delivery::Unchanged => services.out.write_to_client(line),
                        Delivery::Rewritten(changed) => services.out.write_to_client(changed),
                        Delivery::Withheld => {}
                    }
                }
                Piece::Head(head) => self.stream(head.into(), services),
                Piece::Rest(rest) => self.stream(rest.into(), services),
            }
        }
    }

    pub fn heard_stderr(&mut self, tail: String) {
        self.server.process.stderr = tail;
        self.server.process.silence.heard_line();
    }

    pub fn files_seen(&mut self, hash: u64, now: Millis) {
        if self.server.files.seen(hash, now) {
            self.server.memory.program_changed();
        }
    }

    pub fn examined(&mut self, cpu: u64, now: Millis) {
        self.server.process.silence.examined(cpu, now);
    }

    /// Passes on a piece of a long line at once, and skims it to learn which message the line was.
    fn stream(&mut self, piece: Vec<u8>, services: &mut Services) {
        let skimmer = &mut self.server.process.skimmer;
        skimmer.push(&piece);
        let is_last = piece.ends_with(b"\n");
        services.out.stream_to_client(piece);
        if is_last && let Some(message) = std::mem::take(skimmer).finish() {
            self.server_message(&message, None, services);
        }
    }

    /// `line` is none for a message that has streamed to the client already, and so can't be changed.
    fn server_message(
        &mut self,
        message: &Message<'_>,
        line: Option<&str>,
        services: &mut Services,
    ) -> Delivery {
        let Self { client: ClientEnd { session, .. }, server, watchdog, .. } = self;
        server.process.writes_version |= message.has_version;
        if server.process.writes_version && !message.has_version {
            return Delivery::Unchanged;
        }
        let renamed = |path, old: &Value, new: &Value| {
            let changed = line.filter(|_| old != new).and_then(|line| mcp::with_value(line, path, new));
            changed.map_or(Delivery::Unchanged, Delivery::Rewritten)
        };
        match (&message.id, message.method.as_deref()) {
            (Some(id), None) if message.is_answer() => self.server_answered(id, message, line, services),
            (Some(id), Some(method)) => {
                let is_for_roots = method == ROOTS && !server.process.is_in_call();
                if is_for_roots {
                    server.memory.note_roots(true);
                }
                let can_be_renamed = line.is_some_and(|line| Message::parse(line).is_some());
                renamed(&["id"], id, &server.requests.asked(id, is_for_roots, can_be_renamed))
            }
            (None, Some(CANCELLED)) => match server.requests.cancelled(&message.cancelled()) {
                Some(server_request) => {
                    renamed(&["params", "requestId"], &server_request.own, &server_request.outward)
                }
                // A server also ends the client's `subscriptions/listen` by cancelling it.
                None => {
                    session.stop_listening(&message.cancelled());
                    Delivery::Unchanged
                }
            },
            (None, None) if message.error.is_some() && watchdog.probe_was_unreadable(server, services) => {
                Delivery::Withheld
            }
            (None, Some(ACKNOWLEDGED)) if !session.acknowledge(&message.subscription()) => Delivery::Withheld,
            _ => Delivery::Unchanged,
        }
    }

    /// The answers to the shim's own requests are withheld from the client.
    fn server_answered(
        &mut self,
        id: &Value,
        message: &Message<'_>,
        line: Option<&str>,
        services: &mut Services,
    ) -> Delivery {
        let Self { client, server, dispatcher, watchdog, .. } = self;
        // A result that could only be skimmed counts as an empty one.
        let result = message.has_result.then(|| message.result.map_or("{}", |result| result.get()));
        if let Some(request) = server.process.take_internal_request(id) {
            match (request, result) {
                (request, Some(result)) => replay::answered(request, result, client, server, services),
                // An error shows just as well that the server has the session.
                (InternalRequest::Rejoin, None) => {
                    replay::answered(InternalRequest::Rejoin, "{}", client, server, services)
                }
                (InternalRequest::Handshake(initialize), None) => {
                    // A server that refuses `server/discover` may have gone back to the old era. The next run must
                    // find that out, rather than be answered from memory.
                    if initialize.is_none() {
                        server.memory.forget_answers();
                    }
                    self.handshake_refused(message, services);
                }
                (request, None) => replay::setup_refused(&request, &mut client.changes),
            }
            return Delivery::Withheld;
        } else if server.is_own_id(id) {
            watchdog.probe_answered(id, server, services);
            return Delivery::Withheld;
        }
        let Some(pending) = server.process.settle(id) else {
            if message.error.is_some() && client.take_over_listening(id, services) {
                return Delivery::Withheld;
            }
            client.session.stop_listening(id);
            server.process.answered_late(id);
            if let Some(discover) = server.take_late_discover(id) {
                server.remember(&discover, message, &client.session);
            }
            return Delivery::Unchanged;
        };
        let kind = pending.request.kind;
        if kind != Kind::Ping {
            server.process.used_at = services.clock.now();
        }
        match result {
            None if kind == Kind::Initialize && is_failed_start(message, client, server, services) => {
                dispatcher.hold_again(pending);
                self.handshake_refused(message, services);
                return Delivery::Withheld;
            }
            Some(result) if !pending.request.line.is_empty() => {
                let is_fresh = !server.process.was_called || kind.is_handshake();
                client.session.answered(pending.request, result, is_fresh, &mut server.memory);
                server.process.has_handshake |= client.session.has_handshake();
                if kind == Kind::Initialize {
                    server.remember_unanswered_discover(&client.session);
                }
                server.come_up_if_ready(&client.session, services);
            }
            None => server.remember(&pending.request, message, &client.session),
            _ => {}
        }
        let to_amend = line.filter(|_| kind.is_handshake() && services.announces_lists());
        to_amend.map_or(Delivery::Unchanged, |line| Delivery::Rewritten(mcp::with_list_changes(line)))
    }

    // The end of a process.

    pub fn hung_up(&mut self) {
        self.server.hung_up();
    }

    /// The shim exits with its server if it only relays, if the client has ended the server, or if no policy can run.
    /// Otherwise the server is down until the policy starts it.
    pub fn exited(&mut self, exit: Exit, services: &mut Services) {
        let Self { client, server, watchdog, .. } = self;
        let goes_on = !client.take_dismissal(&exit, services.clock.real()) && client.is_supervised();
        let suspect = match goes_on {
            true if watchdog.died_of_probe(&exit, server, services) => Some(FatalRequest::Ping),
            true if server.died_of_discover(&exit, &client.session, services) => Some(FatalRequest::Discover),
            _ => None,
        };
        let is_stranded = services.runner.stranded().is_some();
        if suspect.is_none() && (!goes_on || is_stranded) {
            services.out.stream_to_client(std::mem::take(&mut server.process).lines.take());
            return client.exit(services);
        }
        let retired = server.exited(exit, suspect, services);
        self.process_retired(retired, services);
        // There is no policy to ask for a start, but the shim still makes up for a death that it may have caused.
        if suspect.is_some() && (is_stranded || services.runner.policy().is_none()) {
            self.start_again(services);
        }
    }

    fn handshake_refused(&mut self, message: &Message<'_>, services: &mut Services) {
        let retired = self.server.refused_handshake(message, services);
        self.process_retired(retired, services);
    }

    fn process_retired(&mut self, retired: Retired, services: &mut Services) {
        self.note_lost_state(retired.process.stateful_calls, services);
        self.dispatcher.take_back(retired, &mut self.client, &mut self.server, services);
    }

    fn note_lost_state(&mut self, stateful_calls: u64, services: &Services) {
        if stateful_calls > 0 && !services.settings.is_stateless(&services.name) {
            self.client.changes.add(Change::StateLost);
            self.state_losses += 1;
        }
    }

    // The policy's actions.

    pub fn may_start(&self) -> Result<(), Denial> {
        self.server.may_start()
    }

    pub fn start_again(&mut self, services: &mut Services) {
        if let Some(first) = self.dispatcher.held().first().filter(|_| self.is_dormant()) {
            services.log(words::woken_by(first.request.kind));
        }
        self.server.start(&self.client.session, services);
        self.watchdog.process_started(services);
        if self.server.process.stage == Stage::Replaying {
            replay::begin(&self.client.session, &mut self.server, services);
        }
        // A held handshake goes to the new process at once. If the policy went on to answer it from memory first, the
        // process would never get a handshake.
        self.pass_held(services);
    }

    pub fn restart_asked(&mut self, services: &mut Services) {
        services.log("A restart has been asked for.");
        self.server.restart_asked();
    }

    pub fn allow_cutting_calls(&mut self, cut: Option<Cut>) {
        self.server.allow_cutting_calls(cut);
    }

    pub fn may_set_aside(&self) -> Result<(), Denial> {
        self.server.may_set_aside()
    }

    /// Replaces a process that still runs.
    pub fn set_aside(&mut self, services: &mut Services) {
        self.dispatcher.restart_waits(services.clock.real());
        let retired = self.server.set_aside(services);
        self.process_retired(retired, services);
        self.start_again(services);
    }

    pub fn may_probe(&self) -> Result<(), Denial> {
        self.watchdog.may_probe(&self.server)
    }

    pub fn probe(&mut self, services: &mut Services) {
        self.server.probe(&self.client.session, services);
    }

    pub fn forward(&mut self, number: u64, services: &mut Services) -> Result<(), Denial> {
        self.dispatcher.forward(number, &mut self.client, &mut self.server, services)
    }

    pub fn answer_from_memory(&mut self, number: u64, services: &mut Services) -> Result<(), Denial> {
        self.dispatcher.answer_from_memory(number, &mut self.client, &mut self.server, services)
    }

    pub fn fail_waiting(&mut self, number: u64, words: &str, services: &mut Services) -> Result<(), Denial> {
        self.dispatcher.fail_waiting(number, words, &mut self.client, &mut self.server, services)
    }
}

/// Whether this error in answer to the client's `initialize` counts as a failed start. If not, the client gets the error.
/// A process that has been up is only turning down a second handshake.
fn is_failed_start(refusal: &Message<'_>, client: &ClientEnd, server: &Server, services: &Services) -> bool {
    refusal.error.is_some()
        && !client.goes_on_in_new_era(refusal)
        && !server.process.was_up
        && client.is_supervised()
        && services.runner.stranded().is_none()
}
