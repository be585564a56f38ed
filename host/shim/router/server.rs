//! The server across its processes: starting one, what happens when it exits, and the outage until the next is up.
//!
//! The policy decides when to start or replace a process. The `may_` methods are the limits that no policy can move.

use serde_json::Value;

use crate::claude::phrases;
use crate::limits::LONGEST_ERROR;
use crate::mcp::{Fault, Kind, Message, Request, is_same_id, write};
use crate::policy::types::{self, FatalRequest, Millis};
use crate::runner::Denial;
use crate::shim::files::Files;
use crate::shim::held::Pending;
use crate::shim::memory::Memory;
use crate::shim::messages::{Effect, Exit};
use crate::shim::process::{Process, Stage};
use crate::shim::server_requests::ServerRequests;
use crate::shim::services::Services;
use crate::shim::session::Session;
use crate::shim::words;
use crate::status::Attempt;

/// The longest that a call waits for the policy to replace a free process whose files have changed.
const NEW_CODE_WAIT: Millis = 1000;

pub struct Server {
    /// The current process. While the server has none, this is an empty one in the stage `Down`.
    pub process: Process,
    pub requests: ServerRequests,
    pub memory: Memory,
    pub files: Files,
    /// A server at a URL has had the handshake, and is not known to have lost the session since.
    pub has_remote_session: bool,
    /// That session has an id, so the server may keep state for it.
    pub remote_session_has_id: bool,
    /// The ids of the shim's own requests are this prefix and a serial number.
    own_id_prefix: String,
    own_ids: u64,
    /// How many processes have been started, and how many of those in another's place or on request.
    starts: u32,
    restarts: u32,
    /// It is lazy, and the shim has chosen to leave it with no process. That lasts until one is up or has failed.
    is_put_off: bool,
    /// A `server/discover` that the client no longer waits for. What becomes of it is still worth remembering.
    late_discover: Option<Request>,
    failed_starts: FailedStarts,
    /// It is set from the exit of a process until the next one is up.
    outage: Option<Outage>,
    /// The current process was started as a repair, and has yet to come up or fail.
    is_repairing: bool,
    /// A person or the embedder wants a new process, and none has been started since.
    is_restart_asked: bool,
    cut: Option<Cut>,
    /// How the last process that exited by itself did so.
    pub last_exit: Option<String>,
}

/// Why a process may be ended though it has calls in flight.
#[derive(Clone, Copy)]
pub enum Cut {
    /// A person or the embedder has asked for it.
    OnRequest,
    /// A call has run for `cut-after-seconds`.
    AfterLimit,
}

/// Why the server has no working process.
pub struct Outage {
    pub exit: types::Exit,
    /// The end of the server's stderr, for a person. It may hold secrets.
    pub stderr: String,
    /// The error with which the server has refused the handshake, as JSON.
    pub refusal: Option<String>,
    /// Why a server at a URL is away.
    pub fault: Option<Fault>,
}

/// The starts that have failed since a process was last up.
#[derive(Default)]
pub struct FailedStarts {
    pub count: u32,
    /// How long they have taken in all.
    pub took: Millis,
    /// How many were set aside because they never answered.
    pub set_aside: u32,
    /// How many have exited with `server/discover` read and unanswered.
    died_in_discover: u32,
    /// The shim has had to fail a held call meanwhile, without the policy asking for that.
    pub has_timed_out_a_call: bool,
    /// The last request that the shim failed was `server/discover`, so the client may try `initialize` next.
    has_failed_discover: bool,
}

/// A process that the server no longer has. The client's requests that it still owes must be failed or held.
#[must_use]
pub struct Retired {
    pub process: Process,
    /// How it ended, in words that the model may be given.
    pub error: String,
}

impl Server {
    /// The first process must have been started already, unless [`Self::put_off_start`] follows.
    pub fn new(seed: u64, memory: Memory) -> Self {
        Self {
            process: Process::new(Stage::Opening, 0),
            requests: ServerRequests::default(),
            memory,
            files: Files::default(),
            has_remote_session: false,
            remote_session_has_id: false,
            own_id_prefix: format!("mcpmend-{seed:x}-"),
            own_ids: 0,
            starts: 1,
            restarts: 0,
            is_put_off: false,
            late_discover: None,
            failed_starts: FailedStarts::default(),
            outage: None,
            is_repairing: false,
            is_restart_asked: false,
            cut: None,
            last_exit: None,
        }
    }

    pub fn starts(&self) -> u32 {
        self.starts
    }

    pub fn restarts(&self) -> u32 {
        self.restarts
    }

    pub fn failed_starts(&self) -> &FailedStarts {
        &self.failed_starts
    }

    pub fn outage(&self) -> Option<&Outage> {
        self.outage.as_ref()
    }

    // A lazy server.

    pub fn put_off_start(&mut self) {
        (self.process, self.starts, self.is_put_off) = (Process::default(), 0, true);
    }

    /// Whether it is dormant, or is being started after that.
    pub fn is_put_off(&self) -> bool {
        self.is_put_off
    }

    pub fn is_dormant(&self) -> bool {
        self.is_put_off && self.process.stage == Stage::Down
    }

    /// The next process waits for this one's end, as the two could need the same lock or port.
    pub fn stop(&mut self, services: &mut Services) {
        services.log("It is idle, so its process is being stopped until a request needs one.");
        services.out.effects.push(Effect::MakeWay);
        (self.process, self.is_put_off, self.last_exit) = (Process::default(), true, None);
    }

    // Requests.

    /// A model may edit a server's files and call the server at once. That call is meant for the new code, so it waits for the restart.
    pub fn new_code_is_awaited_until(&self, call: &Pending, services: &Services) -> Option<Millis> {
        let arrived = services.clock.time_of(call.arrived);
        let is_awaited =
            call.request.kind.is_call() && self.files.differed_at(arrived) && !self.process.is_in_call();
        Some(arrived.max(self.process.used_at) + NEW_CODE_WAIT)
            .filter(|until| is_awaited && *until > services.clock.now())
    }

    pub fn give_up_discover(&mut self) {
        if let Some(pending) = self.process.write_off(Kind::Discover) {
            self.late_discover = Some(pending.request);
        }
    }

    pub fn take_late_discover(&mut self, id: &Value) -> Option<Request> {
        self.late_discover.take_if(|request| is_same_id(&request.id, id))
    }

    /// Keeps an answer that sets nothing up. Of a list's errors, only the one which says that there is no such list will come again.
    pub fn remember(&mut self, request: &Request, answer: &Message<'_>, session: &Session) {
        let is_lasting = request.kind == Kind::Discover
            || (matches!(request.kind, Kind::List(_)) && answer.error_code() == Some(write::NO_SUCH_METHOD));
        match (answer.result, answer.error) {
            (Some(result), _) => session.remember(request, result.get(), &mut self.memory),
            (_, Some(error)) if is_lasting => {
                session.remember_refusal(request, error.get(), &mut self.memory)
            }
            _ => {}
        }
    }

    /// Call it when `initialize` has been answered. A server that has ignored `server/discover` does not know it.
    pub fn remember_unanswered_discover(&mut self, session: &Session) {
        if let Some(discover) = &self.late_discover {
            session.remember_refusal(discover, &write::unknown_method(), &mut self.memory);
        }
    }

    /// Sends a request of the client's. A call gives up its line, so that nothing could send it again. Only a call that
    /// comes before any handshake keeps it, as the session learns the client's protocol from the first request that is answered.
    pub fn send(&mut self, mut pending: Pending, session: &mut Session, services: &mut Services) {
        let request = &mut pending.request;
        session.asked(request);
        if request.kind.is_call() {
            self.mark_processes(services);
        }
        if request.kind.is_call() && session.has_handshake() {
            services.out.write_to_server(std::mem::take(&mut request.line));
        } else {
            services.out.write_to_server(&request.line[..]);
        }
        match request.kind {
            Kind::Initialize => {
                (self.process.stage, self.process.has_handshake, self.has_remote_session) =
                    (Stage::Opening, false, false)
            }
            Kind::Discover | Kind::Ping => {}
            _ => session.went_on(),
        }
        if request.kind != Kind::Listen {
            self.process.owe(pending, services.clock.now());
        }
        self.come_up_if_ready(session, services);
    }

    pub fn probe(&mut self, session: &Session, services: &mut Services) {
        let id = self.own_id();
        services.out.write_to_server(write::probe(&id, session.envelope()));
        self.process.add_probe(id, services.clock.now());
    }

    /// A new id for a request that the shim makes itself.
    pub fn own_id(&mut self) -> Value {
        self.own_ids += 1;
        format!("{}{}", self.own_id_prefix, self.own_ids).into()
    }

    pub fn is_own_id(&self, id: &Value) -> bool {
        id.as_str().is_some_and(|id| id.starts_with(&self.own_id_prefix))
    }

    /// Notes that the shim has failed a request of this kind, which was never sent.
    pub fn note_failed_request(&mut self, kind: Kind) {
        self.failed_starts.has_failed_discover = kind == Kind::Discover;
    }

    pub fn note_timed_out_call(&mut self) {
        self.failed_starts.has_timed_out_a_call = true;
    }

    /// Says, once, whether the last request that the shim failed was `server/discover`.
    pub fn take_failed_discover(&mut self) -> bool {
        std::mem::take(&mut self.failed_starts.has_failed_discover)
    }

    // Starting a process.

    pub fn may_start(&self) -> Result<(), Denial> {
        if self.process.stage == Stage::Down {
            Ok(())
        } else {
            Err(Denial::not_now("the server has a process"))
        }
    }

    /// The start counts as a repair, unless it was only put off, or the last process may only have died of a ping or of
    /// `server/discover`.
    pub fn start(&mut self, session: &Session, services: &mut Services) {
        self.cut = None;
        let is_restart = !self.is_put_off || self.is_restart_asked;
        self.restarts += u32::from(is_restart);
        self.is_repairing =
            is_restart && self.outage.take_if(|outage| outage.exit.suspect.is_some()).is_none();
        self.files.process_started();
        if self.is_repairing {
            services.stats.count_reconnect();
        }
        services.out.effects.push(Effect::Start);
        self.starts += 1;
        let stage = if session.has_handshake() { Stage::Replaying } else { Stage::Opening };
        self.process = self.process.hand_over(stage, services.clock.now());
        self.process.is_asked_for = std::mem::take(&mut self.is_restart_asked);
    }

    /// Ends the start, and any outage, once the process has had its handshake and its setup.
    pub fn come_up_if_ready(&mut self, session: &Session, services: &mut Services) {
        // Some servers log in only when they are asked for their tools, so the setup is a part of the start.
        let is_set_up = self.process.has_handshake && self.process.setup_ends.is_none();
        if self.process.stage != Stage::Opening || !is_set_up || !session.is_open() {
            return;
        }
        let now = services.clock.now();
        self.mark_processes(services);
        if !self.process.was_up {
            self.memory.note_start(now - self.process.started);
            services
                .log(format!("It is ready, after {:.1} s.", (now - self.process.started) as f64 / 1000.0));
        }
        (self.process.stage, self.process.was_up, self.process.heard_at) = (Stage::Up, true, now);
        self.process.used_at = now;
        (self.outage, self.failed_starts, self.is_put_off) = Default::default();
        self.end_repair(None, services);
    }

    /// Settles which of the system's processes count as the server. That happens when it comes up or is first called,
    /// whichever is sooner, as what a call starts is the user's.
    fn mark_processes(&self, services: &mut Services) {
        if !self.process.was_up && !self.process.was_called {
            services.out.effects.push(Effect::MarkServer);
        }
    }

    fn end_repair(&mut self, error: Option<&str>, services: &mut Services) {
        if std::mem::take(&mut self.is_repairing) {
            let (timestamp, server) = (services.clock.timestamp(), Some(services.name.clone()));
            services.stats.remember(Attempt { timestamp, server, error: error.map(Into::into) });
        }
    }

    // Replacing a process that still runs.

    pub fn restart_asked(&mut self) {
        self.is_restart_asked = true;
    }

    pub fn allow_cutting_calls(&mut self, cut: Option<Cut>) {
        self.cut = cut;
    }

    pub fn may_cut_calls(&self) -> bool {
        self.cut.is_some()
    }

    pub fn may_set_aside(&self) -> Result<(), Denial> {
        let is_silent =
            self.process.silence.for_policy().is_some_and(|silence| silence.no_cpu_since.is_some());
        Err(Denial::not_now(match () {
            _ if self.process.stage == Stage::Down => "the server has no process",
            _ if self.may_cut_calls() => return Ok(()),
            _ if self.process.is_in_call() => "a call to the server is in flight",
            _ if self.is_restart_asked => return Ok(()),
            _ if self.process.handshakes().next().is_some() => "the client still waits for this start",
            _ if self.files.changed_at().is_some() => return Ok(()),
            _ if self.is_repairing && !is_silent => "another repair is out",
            _ => return Ok(()),
        }))
    }

    /// The process may be at work, so it is left to finish. It is ended only if its calls may be cut, or if it is free and is
    /// replaced on request or for its files.
    pub fn set_aside(&mut self, services: &mut Services) -> Retired {
        let gently = if self.process.may_run_cancelled_call() { Effect::SetAside } else { Effect::MakeWay };
        let (effect, error) = match self.cut.take() {
            Some(Cut::OnRequest) => (Effect::MakeWay, "it was restarted on request"),
            Some(Cut::AfterLimit) => {
                (Effect::End, "it was stuck for longer than the setting cut-after-seconds allows")
            }
            None if self.is_restart_asked => (gently, "it was restarted on request"),
            None if self.files.changed_at().is_some() => (gently, "its files have changed"),
            None => (Effect::SetAside, "it was set aside"),
        };
        let what = if services.is_remote() { "session" } else { "process" };
        services.log(format!("Its {what} is being replaced: {error}."));
        self.last_exit = None;
        self.failed_starts.set_aside += u32::from(!self.process.was_up);
        self.retire(effect, error, services)
    }

    // The exit of a process.

    pub fn hung_up(&mut self) {
        if self.process.stage != Stage::Down {
            self.process.stage = Stage::Ending;
        }
    }

    /// Says whether the process may have exited because it was sent `server/discover`, as some servers of the old era do.
    /// A start that fails for another reason looks the same, so the request gets a second try, unless the server is known to be
    /// of the old era. After that the shim refuses the request itself, and the client goes on with `initialize`.
    pub fn died_of_discover(&mut self, exit: &Exit, session: &Session, services: &mut Services) -> bool {
        let is_new_to_it =
            |request| !session.has_handshake() && session.recall(request, &self.memory).is_none();
        if exit.has_unread_input
            || !self.process.owes(Kind::Discover).is_some_and(|it| is_new_to_it(&it.request))
        {
            return false;
        }
        self.failed_starts.died_in_discover += 1;
        if (self.failed_starts.died_in_discover > 1 || Session::is_known_to_be_old(&self.memory))
            && let Some(pending) = self.process.write_off(Kind::Discover)
        {
            session.remember_refusal(&pending.request, &write::unknown_method(), &mut self.memory);
            services.out.write_to_client(write::no_such_method(&pending.request.id));
        }
        true
    }

    /// `suspect` is the request that may have been all that the process died of.
    pub fn exited(&mut self, exit: Exit, suspect: Option<FatalRequest>, services: &mut Services) -> Retired {
        if suspect.is_none() {
            self.last_exit = words::exit_status(&exit);
        }
        if suspect.is_none() && exit.code != Some(0) {
            services.stats.note_loss(&services.name);
        }
        self.go_down(exit, None, suspect, services)
    }

    /// A process that refuses its handshake is ended, as a failed start. Most agents keep the words of such a refusal from
    /// their model, so the shim keeps them as private as stderr.
    pub fn refused_handshake(&mut self, message: &Message<'_>, services: &mut Services) -> Retired {
        let words = services.secrets.clean(&message.error_message().unwrap_or_default(), LONGEST_ERROR);
        services.out.effects.push(Effect::LogOutput(words.clone()));
        services.log("It has refused the handshake.");
        let exit = Exit { stderr: words, ..Exit::default() };
        self.go_down(exit, message.error.map(|it| it.get().into()), None, services)
    }

    /// Records the outage, and leaves the server with no process until the policy starts one.
    fn go_down(
        &mut self,
        exit: Exit,
        refusal: Option<String>,
        suspect: Option<FatalRequest>,
        services: &mut Services,
    ) -> Retired {
        let error = if refusal.is_some() { words::REFUSAL.into() } else { words::ending(&exit) };
        let Exit { code, signal, stderr, .. } = exit;
        let (at, own_phrases) = (services.clock.now(), services.settings.phrases());
        let has_worked = self.process.was_called || (self.process.was_up && self.process.owes_nothing());
        let said = if has_worked {
            String::new()
        } else {
            format!("{stderr}\n{}", refusal.as_deref().unwrap_or(""))
        };
        let phrases = phrases::among(&said, &own_phrases).into_iter().map(Into::into).collect();
        let (ran, lost_a_call) = (at - self.process.started, self.process.is_in_call());
        let retired = self.retire(Effect::End, &error, services);
        let (http_status, retry_after) = (None, None);
        let exit = types::Exit {
            code,
            signal,
            http_status,
            retry_after,
            error,
            at,
            ran,
            lost_a_call,
            phrases,
            suspect,
        };
        self.outage = Some(Outage { exit, stderr, refusal, fault: None });
        retired
    }

    /// The same for a server at a URL. Its calls stay in flight, and its session stays with all that belongs to that.
    pub fn go_away(
        &mut self,
        fault: Fault,
        error: String,
        lost_a_call: bool,
        services: &mut Services,
    ) -> Retired {
        let at = services.clock.now();
        let exit = types::Exit {
            code: None,
            signal: None,
            http_status: fault.status(),
            retry_after: fault.retry_after(),
            error: error.clone(),
            at,
            ran: at - self.process.started,
            lost_a_call,
            phrases: Vec::new(),
            suspect: None,
        };
        let kept = (
            self.process.hand_over(Stage::Down, 0),
            std::mem::take(&mut self.requests),
            self.has_remote_session,
        );
        let retired = self.retire(Effect::Suspend, &error, services);
        (self.process, self.requests, self.has_remote_session) = kept;
        self.last_exit = Some(fault.to_string());
        self.outage = Some(Outage { exit, stderr: String::new(), refusal: None, fault: Some(fault) });
        retired
    }

    /// A call that was still in flight has been lost, after the server had gone away.
    pub fn note_lost_call(&mut self) {
        self.outage.iter_mut().for_each(|outage| outage.exit.lost_a_call = true);
    }

    /// Returns how many calls may have left state in it.
    pub fn lose_session(&mut self, services: &mut Services) -> u64 {
        self.has_remote_session = false;
        self.cancel_its_requests(services);
        self.process.lose_state()
    }

    fn cancel_its_requests(&mut self, services: &mut Services) {
        for server_request in self.requests.process_ended() {
            services.out.write_to_client(write::cancelled(&server_request.outward, "The server has ended."));
        }
    }

    /// Lets go of the process with this `effect`, and cancels the requests that it has made of the client.
    fn retire(&mut self, effect: Effect, error: &str, services: &mut Services) -> Retired {
        let mut process = std::mem::take(&mut self.process);
        // A server at a URL keeps the state of its client only in a session with an id.
        if services.is_remote()
            && !(std::mem::take(&mut self.has_remote_session) && self.remote_session_has_id)
        {
            process.lose_state();
        }
        services.out.abandon_stream();
        services.notes.take();
        (self.is_put_off, self.late_discover) = (false, None);
        if !process.was_up {
            self.memory.note_listed(None);
            self.failed_starts.count += 1;
            self.failed_starts.took += services.clock.now() - process.started;
            services.out.effects.push(Effect::KillEarlier);
        }
        services.out.effects.push(effect);
        self.cancel_its_requests(services);
        self.end_repair(Some(error), services);
        Retired { process, error: error.into() }
    }
}
