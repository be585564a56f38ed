//! Starting a process, and what follows from its end, within the rails that no policy can move.

use super::Link;
use crate::claude::phrases;
use crate::limits::LONGEST_ERROR;
use crate::mcp::{Kind, Message, write};
use crate::policy::Evidence;
use crate::policy::types::{Millis, RefusalKind, Token};
use crate::shim::changes::Change;
use crate::shim::common::Common;
use crate::shim::messages::{Effect, Exit};
use crate::shim::process::{Process, Stage};
use crate::shim::session::Session;
use crate::shim::words;
use crate::status::Attempt;

/// For how long after a signal the server's exit is taken to be the client's wish.
const DISMISSAL: u64 = 30_000;

/// No client passes this one through a shim.
const SIGKILL: i32 = 9;

pub type Denial = (RefusalKind, &'static str);

/// Why the server has no working process.
pub struct Outage {
    /// It has no secret, and nothing from the server's stderr.
    pub error: String,
    /// The end of that stderr, for a person. It may hold secrets.
    pub stderr: String,
    /// The server's own error for the handshake, as JSON.
    pub refusal: Option<String>,
    /// Those on the stderr of a start that failed, of the ones that the host or the operator knows.
    pub phrases: Vec<String>,
    pub at: Millis,
    pub ran: Millis,
    pub lost_a_call: bool,
}

/// The starts that have failed since a process was last up.
#[derive(Default)]
pub struct FailedStarts {
    pub count: u32,
    /// How long they have taken in all.
    pub took: Millis,
    /// How many were set aside because they never answered.
    pub silent: u32,
    /// How many have exited with `server/discover` read and unanswered.
    died_in_discover: u32,
    pub has_failed_a_call: bool,
    /// The last request that was failed was `server/discover`, so the client may try `initialize` next.
    pub has_failed_discover: bool,
}

impl Link {
    pub fn signalled(&mut self, common: &Common) {
        self.signalled_at = Some(common.clock.real());
    }

    pub fn hung_up(&mut self) {
        if self.process.stage != Stage::Down {
            self.process.stage = Stage::Ending;
        }
    }

    pub fn allow_cutting_calls(&mut self, may_cut: bool) {
        self.may_cut_calls = may_cut;
    }

    pub fn may_reconnect(&self, common: &Common) -> Result<(), Denial> {
        let why_not = match () {
            _ if self.may_cut_calls => return Ok(()),
            _ if self.process.is_in_call() => "a call to the server is in flight",
            _ if self.process.owes_handshake() => "the client still waits for this start",
            _ if self.reconnect.is_some() && self.silent_since(common).is_none() => "another repair is out",
            _ => return Ok(()),
        };
        Err((RefusalKind::NotNow, why_not))
    }

    /// A process that still runs may be at work, so it is only set aside, unless a person has said otherwise.
    pub fn reconnect(&mut self, token: Token, common: &mut Common) {
        if self.process.stage != Stage::Down {
            let (effect, error) = match self.may_cut_calls {
                true => (Effect::End, "it was restarted on request"),
                false => (Effect::SetAside, "it was set aside"),
            };
            self.failed_starts.silent += u32::from(!self.process.was_up);
            self.held.restart_waits(|_| true, common.clock.real());
            self.retire(effect, error, common);
            self.end_reconnect(Some(error), common);
        }
        (self.reconnect, self.may_cut_calls) = (Some(token), false);
        common.ledger.count_reconnect();
        self.start(common);
    }

    fn start(&mut self, common: &mut Common) {
        common.out.effects.push(Effect::Start);
        self.starts += 1;
        let stage = if self.session.is_greeted() { Stage::Replaying } else { Stage::Opening };
        self.process = Process::new(stage, common.clock.now());
        if stage == Stage::Replaying {
            self.replay_handshake(common);
        }
    }

    pub(super) fn come_up(&mut self, common: &mut Common) {
        // Some servers log in only when they are asked for their tools, so the setup is a part of the start.
        let is_set_up = self.process.is_greeted && self.process.setup_ends.is_none();
        if self.process.stage != Stage::Opening || !is_set_up || !self.session.is_open() {
            return;
        }
        let now = common.clock.now();
        self.mark_server(common);
        if !self.process.was_up {
            self.memory.note_start(now - self.process.started);
        }
        (self.process.stage, self.process.was_up, self.process.heard_at) = (Stage::Up, true, now);
        (self.outage, self.failed_starts) = Default::default();
        self.end_reconnect(None, common);
        common.decider.queue(Evidence::ServersChanged);
    }

    /// Call it before the process is up, and before its first call.
    pub(super) fn mark_server(&mut self, common: &mut Common) {
        if !self.process.was_up && !self.process.was_called {
            common.out.effects.push(Effect::MarkServer);
        }
    }

    pub fn exited(&mut self, exit: Exit, common: &mut Common) {
        let is_dismissed = self.signalled_at.take().is_some_and(|at| common.clock.real() < at + DISMISSAL)
            && exit.signal != Some(SIGKILL);
        let goes_on = self.is_supervised() && !is_dismissed;
        let is_excused =
            goes_on && (self.died_of_probe(&exit, common) || self.died_of_discover(&exit, common));
        if !is_excused && (!goes_on || common.decider.stranded().is_some()) {
            common.out.stream_to_client(std::mem::take(&mut self.process).lines.take());
            return self.exit(common);
        }
        let error = words::ending(&exit);
        common.log(&error, &exit.stderr);
        if is_excused {
            self.retire(Effect::End, &error, common);
            return self.start(common);
        } else if exit.code != Some(0) {
            common.ledger.note_loss(&common.name);
        }
        self.go_down(error, exit.stderr, None, common);
    }

    /// An error for the first handshake of a process is a failed start. Later, it is the server's answer to an odd client.
    pub(super) fn is_refusal_a_failed_start(&self, message: &Message<'_>, common: &Common) -> bool {
        message.error.is_some()
            && !self.process.was_up
            && self.is_supervised()
            && common.decider.stranded().is_none()
    }

    /// Most agents keep the refusal's words from their model, so they are treated like stderr.
    pub(super) fn handshake_refused(&mut self, message: &Message<'_>, common: &mut Common) {
        let words = common.secrets.clean(&message.error_message().unwrap_or_default(), LONGEST_ERROR);
        common.log(words::REFUSAL, &words);
        self.go_down(words::REFUSAL.into(), words, message.error.map(|it| it.get().into()), common);
    }

    /// Leaves the server with no process, until the policy starts one.
    fn go_down(&mut self, error: String, stderr: String, refusal: Option<String>, common: &mut Common) {
        let (at, own_phrases) = (common.clock.now(), common.settings.phrases());
        let has_worked = self.process.was_called || (self.process.was_up && self.process.owes_nothing());
        let said = if has_worked {
            String::new()
        } else {
            format!("{stderr}\n{}", refusal.as_deref().unwrap_or(""))
        };
        let phrases = phrases::among(&said, &own_phrases).into_iter().map(Into::into).collect();
        let (ran, lost_a_call) = (at - self.process.started, self.process.is_in_call());
        self.retire(Effect::End, &error, common);
        self.policy_holds = true;
        self.end_reconnect(Some(&error), common);
        self.outage = Some(Outage { error, stderr, refusal, phrases, at, ran, lost_a_call });
        common.server_went_down();
    }

    /// The process's calls fail, and its other requests wait for the next one.
    fn retire(&mut self, effect: Effect, error: &str, common: &mut Common) {
        let mut old = std::mem::take(&mut self.process);
        common.out.abandon_stream();
        common.notes.take();
        if !old.was_up {
            self.failed_starts.count += 1;
            self.failed_starts.took += common.clock.now() - old.started;
            common.out.effects.push(Effect::KillEarlier);
        }
        common.out.effects.push(effect);
        if old.may_have_state && !common.settings.is_stateless(&common.name) {
            self.changes.add(Change::StateLost);
        }
        for question in self.questions.process_ended() {
            common.out.write_to_client(write::cancelled(&question.outward, "The server has ended."));
        }
        for pending in old.take_debts() {
            if pending.request.kind.is_call() {
                self.idle_since = common.clock.now();
                let changes = self.take_news_for(&pending, common);
                self.fail(&pending.request, common.words().may_have_run(error, &changes), common);
            } else {
                self.hold(pending, common);
            }
        }
        let starts = self.starts;
        self.held.restart_waits(|pending| pending.starts_before == starts, common.clock.real());
    }

    /// Some servers of the old era exit on `server/discover`, and a client would start them again with only `initialize`.
    /// A start that has failed for another reason looks the same, so the request gets a second try first.
    fn died_of_discover(&mut self, exit: &Exit, common: &mut Common) -> bool {
        let is_new_to_it =
            |request| !self.session.is_greeted() && self.session.recall(request, &self.memory).is_none();
        if exit.has_unread_input
            || !self.process.owes(Kind::Discover).is_some_and(|it| is_new_to_it(&it.request))
        {
            return false;
        }
        self.failed_starts.died_in_discover += 1;
        if (self.failed_starts.died_in_discover > 1 || Session::is_known_to_be_old(&self.memory))
            && let Some(pending) = self.process.write_off(Kind::Discover)
        {
            common.out.write_to_client(write::error(
                &pending.request.id,
                write::NO_SUCH_METHOD,
                "Method not found",
            ));
        }
        true
    }

    fn end_reconnect(&mut self, error: Option<&str>, common: &mut Common) {
        let Some(token) = self.reconnect.take() else { return };
        let (timestamp, server) = (common.clock.timestamp(), Some(common.name.clone()));
        common.ledger.remember(Attempt { timestamp, server, error: error.map(Into::into) });
        common.answer(token, error);
    }
}
