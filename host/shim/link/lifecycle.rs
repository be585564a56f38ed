//! Starting a process, and what follows from its end, within the rails that no policy can move.

use super::Link;
use crate::claude::phrases;
use crate::limits::LONGEST_ERROR;
use crate::mcp::{Kind, Message, write};
use crate::policy::types::{self, FatalRequest, Millis};
use crate::runner::Denial;
use crate::shim::changes::Change;
use crate::shim::messages::{Effect, Exit};
use crate::shim::process::{Process, Stage};
use crate::shim::services::Services;
use crate::shim::session::Session;
use crate::shim::words;
use crate::status::Attempt;

/// For how long after a signal the server's exit is taken to be the client's wish.
const DISMISSAL: u64 = 30_000;

/// No client passes this one through a shim.
const SIGKILL: i32 = 9;

/// Why a process may be ended though it has calls in flight.
#[derive(Clone, Copy)]
pub enum Cut {
    OnRequest,
    /// One has run for `cut-after-seconds`.
    AfterLimit,
}

/// Why the server has no working process.
pub struct Outage {
    pub exit: types::Exit,
    /// The end of the server's stderr, for a person. It may hold secrets.
    pub stderr: String,
    /// The server's own error for the handshake, as JSON.
    pub refusal: Option<String>,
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
    pub has_timed_out_a_call: bool,
    /// The last request that was failed was `server/discover`, so the client may try `initialize` next.
    pub has_failed_discover: bool,
}

impl Link {
    pub fn signalled(&mut self, services: &Services) {
        self.signalled_at = Some(services.clock.real());
    }

    pub fn hung_up(&mut self) {
        if self.process.stage != Stage::Down {
            self.process.stage = Stage::Ending;
        }
    }

    pub fn allow_cutting_calls(&mut self, cut: Option<Cut>) {
        self.cut = cut;
    }

    pub fn may_start(&self) -> Result<(), Denial> {
        if self.process.stage == Stage::Down {
            Ok(())
        } else {
            Err(Denial::not_now("the server has a process"))
        }
    }

    pub fn may_set_aside(&self) -> Result<(), Denial> {
        let is_silent =
            self.process.silence.for_policy().is_some_and(|silence| silence.no_cpu_since.is_some());
        Err(Denial::not_now(match () {
            _ if self.process.stage == Stage::Down => "the server has no process",
            _ if self.cut.is_some() => return Ok(()),
            _ if self.process.is_in_call() => "a call to the server is in flight",
            _ if self.process.handshakes().next().is_some() => "the client still waits for this start",
            _ if self.is_repairing && !is_silent => "another repair is out",
            _ => return Ok(()),
        }))
    }

    /// A process that still runs may be at work, so it is only set aside, unless its calls may be cut.
    pub fn set_aside(&mut self, services: &mut Services) {
        let (effect, error) = match self.cut.take() {
            Some(Cut::OnRequest) => (Effect::End, "it was restarted on request"),
            Some(Cut::AfterLimit) => {
                (Effect::End, "it was stuck for longer than the setting cut-after-seconds allows")
            }
            None => (Effect::SetAside, "it was set aside"),
        };
        self.failed_starts.set_aside += u32::from(!self.process.was_up);
        self.held.restart_waits(|_| true, services.clock.real());
        self.retire(effect, error, services);
        self.end_repair(Some(error), services);
        self.start_again(services);
    }

    /// Starts a process. The start counts as a repair, unless the last process may only have died of a ping or of `server/discover`.
    pub fn start_again(&mut self, services: &mut Services) {
        self.cut = None;
        self.is_repairing = self.outage.take_if(|outage| outage.exit.suspect.is_some()).is_none();
        if self.is_repairing {
            services.stats.count_reconnect();
        }
        self.start(services);
        // A handshake that waits goes to the new process at once, so that it still has one if the policy then answers from memory.
        self.pass_held(services);
    }

    fn start(&mut self, services: &mut Services) {
        services.out.effects.push(Effect::Start);
        self.starts += 1;
        let stage = if self.session.has_handshake() { Stage::Replaying } else { Stage::Opening };
        self.process = Process::new(stage, services.clock.now());
        if stage == Stage::Replaying {
            self.replay_handshake(services);
        }
    }

    pub(super) fn come_up(&mut self, services: &mut Services) {
        // Some servers log in only when they are asked for their tools, so the setup is a part of the start.
        let is_set_up = self.process.has_handshake && self.process.setup_ends.is_none();
        if self.process.stage != Stage::Opening || !is_set_up || !self.session.is_open() {
            return;
        }
        let now = services.clock.now();
        self.mark_server(services);
        if !self.process.was_up {
            self.memory.note_start(now - self.process.started);
        }
        (self.process.stage, self.process.was_up, self.process.heard_at) = (Stage::Up, true, now);
        (self.outage, self.failed_starts) = Default::default();
        self.end_repair(None, services);
    }

    /// Call it before the process is up, and before its first call.
    pub(super) fn mark_server(&mut self, services: &mut Services) {
        if !self.process.was_up && !self.process.was_called {
            services.out.effects.push(Effect::MarkServer);
        }
    }

    pub fn exited(&mut self, exit: Exit, services: &mut Services) {
        let is_dismissed = self.signalled_at.take().is_some_and(|at| services.clock.real() < at + DISMISSAL)
            && exit.signal != Some(SIGKILL);
        let goes_on = self.is_supervised() && !is_dismissed;
        let suspect = match goes_on {
            true if self.died_of_probe(&exit, services) => Some(FatalRequest::Ping),
            true if self.died_of_discover(&exit, services) => Some(FatalRequest::Discover),
            _ => None,
        };
        let is_stranded = services.runner.stranded().is_some();
        if suspect.is_none() && (!goes_on || is_stranded) {
            services.out.stream_to_client(std::mem::take(&mut self.process).lines.take());
            return self.exit(services);
        }
        services.log(&words::ending(&exit), &exit.stderr);
        if suspect.is_none() && exit.code != Some(0) {
            services.stats.note_loss(&services.name);
        }
        self.go_down(exit, None, suspect, services);
        // With no policy to decide, the shim still makes up for a death that it may have caused.
        if suspect.is_some() && (is_stranded || services.runner.policy().is_none()) {
            self.start_again(services);
        }
    }

    /// An error for the first handshake of a process is a failed start. Later, it is the server's answer to an odd client.
    /// A client that speaks both eras takes the refusal of the old one as its cue to use the new one, with the same process.
    pub(super) fn is_refusal_a_failed_start(&self, message: &Message<'_>, services: &Services) -> bool {
        message.error.is_some()
            && !(self.client_has_discovered && message.refuses_version())
            && !self.process.was_up
            && self.is_supervised()
            && services.runner.stranded().is_none()
    }

    /// Most agents keep the refusal's words from their model, so they are treated like stderr.
    pub(super) fn handshake_refused(&mut self, message: &Message<'_>, services: &mut Services) {
        let words = services.secrets.clean(&message.error_message().unwrap_or_default(), LONGEST_ERROR);
        services.log(words::REFUSAL, &words);
        let exit = Exit { stderr: words, ..Exit::default() };
        self.go_down(exit, message.error.map(|it| it.get().into()), None, services);
    }

    /// Leaves the server with no process, until the policy starts one.
    fn go_down(
        &mut self,
        exit: Exit,
        refusal: Option<String>,
        suspect: Option<FatalRequest>,
        services: &mut Services,
    ) {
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
        self.retire(Effect::End, &error, services);
        self.end_repair(Some(&error), services);
        let exit = types::Exit { code, signal, error, at, ran, lost_a_call, phrases, suspect };
        self.outage = Some(Outage { exit, stderr, refusal });
    }

    /// The process's calls fail, and its other requests wait for the next one.
    fn retire(&mut self, effect: Effect, error: &str, services: &mut Services) {
        let mut old = std::mem::take(&mut self.process);
        services.out.abandon_stream();
        services.notes.take();
        if !old.was_up {
            self.failed_starts.count += 1;
            self.failed_starts.took += services.clock.now() - old.started;
            services.out.effects.push(Effect::KillEarlier);
        }
        services.out.effects.push(effect);
        if old.may_have_state && !services.settings.is_stateless(&services.name) {
            self.changes.add(Change::StateLost);
        }
        for server_request in self.server_requests.process_ended() {
            services.out.write_to_client(write::cancelled(&server_request.outward, "The server has ended."));
        }
        for pending in old.take_unanswered() {
            if pending.request.kind.is_call() {
                let changes = self.take_news_for(&pending, services);
                self.fail(&pending.request, services.words().may_have_run(error, &changes), services);
            } else {
                self.hold(pending, services);
            }
        }
        let starts = self.starts;
        self.held.restart_waits(|pending| pending.starts_before == starts, services.clock.real());
    }

    /// Some servers of the old era exit on `server/discover`, and a client would start them again with only `initialize`.
    /// A start that has failed for another reason looks the same, so the request gets a second try first.
    fn died_of_discover(&mut self, exit: &Exit, services: &mut Services) -> bool {
        let is_new_to_it =
            |request| !self.session.has_handshake() && self.session.recall(request, &self.memory).is_none();
        if exit.has_unread_input
            || !self.process.owes(Kind::Discover).is_some_and(|it| is_new_to_it(&it.request))
        {
            return false;
        }
        self.failed_starts.died_in_discover += 1;
        if (self.failed_starts.died_in_discover > 1 || Session::is_known_to_be_old(&self.memory))
            && let Some(pending) = self.process.write_off(Kind::Discover)
        {
            services.out.write_to_client(write::error(
                &pending.request.id,
                write::NO_SUCH_METHOD,
                "Method not found",
            ));
        }
        true
    }

    fn end_repair(&mut self, error: Option<&str>, services: &mut Services) {
        if std::mem::take(&mut self.is_repairing) {
            let (timestamp, server) = (services.clock.timestamp(), Some(services.name.clone()));
            services.stats.remember(Attempt { timestamp, server, error: error.map(Into::into) });
        }
    }
}
