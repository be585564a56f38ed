//! Probing, ending and starting the server's process, within the rails that no policy can move.

use serde_json::Value;

use super::{Aftermath, Course, Link, Reconnect};
use crate::claude::phrases;
use crate::mcp::{Kind, write};
use crate::policy::types::{Millis, RefusalKind, Token};
use crate::policy::{Doing, Evidence};
use crate::shim::common::Common;
use crate::shim::memory::Probes;
use crate::shim::messages::{Effect, Exit};
use crate::shim::process::{Errand, Process, Sent, Stage};
use crate::shim::words::Outage;
use crate::status::Attempt;

pub const DIED_OF_PROBE: &str = "Connection closed";

/// How long a process that has closed a pipe gets to exit, so that its own status is the one to be seen.
const HANG_UP: Millis = 500;

pub type Denial = (RefusalKind, &'static str);

impl Link {
    pub fn may_probe(&self) -> Result<(), Denial> {
        match self.pongs {
            _ if self.process.stage != Stage::Up => Err((RefusalKind::NotNow, "the server is not up")),
            None => Err((RefusalKind::Never, "the server dies of probes")),
            Some(0) if self.process.was_called && self.memory.probes != Probes::Harmless => {
                Err((RefusalKind::Never, "the server may have state, and may die of a probe"))
            }
            Some(_) => Ok(()),
        }
    }

    pub fn probe(&mut self, token: Token, common: &mut Common) {
        let id = self.own_id();
        common.out.write_to_server(write::probe(&id, self.session.envelope()));
        self.process.probed(id, token, common.clock.now());
    }

    pub fn examined(&mut self, token: Token, doing: Doing, common: &mut Common) {
        if doing == Doing::Busy {
            self.vigils.worked(&common.name, common.clock.now());
        }
        let may_be_at_work = doing != Doing::Stopped && self.process.may_be_at_work(common.clock.now());
        let process = if may_be_at_work { Doing::Busy } else { doing };
        if self.process.open_probes().any(|open| open == token) {
            common.decider.queue(Evidence::ProbeUnanswered { server: &common.name, token, process });
        }
    }

    pub fn write_off_calls(&mut self, may_be_cut: bool) {
        self.process.write_off_calls(may_be_cut);
    }

    pub fn may_reconnect(&self) -> Result<(), Denial> {
        if self.reconnect.is_some() {
            Err((RefusalKind::NotNow, "another repair is out"))
        } else if self.process.calls().next().is_some() {
            Err((RefusalKind::NotNow, "a call to the server is in flight"))
        } else {
            Ok(())
        }
    }

    /// The old process goes first, as it may hold a lock or a port.
    pub fn reconnect(&mut self, token: Token, limit: Option<Millis>, common: &mut Common) {
        let deadline = common.clock.now().saturating_add(limit.unwrap_or(self.start_limit()));
        self.reconnect = Some(Reconnect { token, deadline, has_started: false, error: None });
        common.ledger.count_reconnect();
        if self.process.stage == Stage::Down { self.start(common) } else { self.end(common) }
    }

    pub fn hung_up(&mut self, now: Millis) {
        if !matches!(self.process.stage, Stage::Ending { .. } | Stage::Down) && self.is_supervised() {
            (self.process.stage, self.process.end_at) =
                (Stage::Ending { is_doomed: false }, Some(now + HANG_UP));
        }
    }

    pub(super) fn tend_process(&mut self, common: &mut Common) {
        let now = common.clock.now();
        if self.process.end_at.is_some_and(|at| at <= now) {
            self.end(common);
        }
        self.reconnect.take_if(|_| self.course != Course::Supervised);
        if self
            .reconnect
            .as_ref()
            .is_some_and(|reconnect| reconnect.error.is_none() && reconnect.deadline <= now)
        {
            self.abandon("Request timed out".into(), common);
        }
        while let Some(token) = self.process.next_examination(now) {
            common.out.effects.push(Effect::Examine(token));
        }
    }

    /// Gives up on the process that is starting.
    pub(super) fn abandon(&mut self, error: String, common: &mut Common) {
        if let Some(reconnect) = &mut self.reconnect {
            (reconnect.has_started, reconnect.error) = (true, Some(error));
        }
        self.end(common);
    }

    fn end(&mut self, common: &mut Common) {
        (self.process.stage, self.process.end_at) = (Stage::Ending { is_doomed: true }, None);
        common.out.effects.push(Effect::End);
    }

    fn start(&mut self, common: &mut Common) {
        common.out.effects.push(Effect::Start);
        self.reconnect.iter_mut().for_each(|reconnect| reconnect.has_started = true);
        self.process =
            Process::new(if self.session.is_greeted() { Stage::Replaying } else { Stage::Opening });
        if let Some(request) = self.session.initialize() {
            common.out.write_to_server(&request.line[..]);
            self.process.add_errand(request.id.clone(), Errand::Greeting(Some(request.clone())));
        } else if self.session.is_greeted() {
            let id = self.own_id();
            common.out.write_to_server(write::probe(&id, self.session.envelope()));
            self.process.add_errand(id, Errand::Greeting(None));
        }
    }

    pub fn exited(&mut self, exit: Exit, common: &mut Common) {
        self.offered_note = None;
        let mut old = std::mem::replace(&mut self.process, Process::new(Stage::Down));
        if !self.is_supervised() || common.decider.stranded().is_some() {
            return common.out.write_to_client(old.lines.take());
        }
        let was_doomed = old.stage == Stage::Ending { is_doomed: true };
        let is_excused =
            !was_doomed && (self.died_of_probe(&old, common) || self.died_of_discover(&mut old, common));
        let phrases = common.settings.phrases();
        let phrases = if old.was_up { Vec::new() } else { phrases::among(&exit.stderr, &phrases) };

        let mut outage = Outage::of(&exit, &common.secrets);
        if let Some(error) = self.reconnect.as_ref().and_then(|reconnect| reconnect.error.clone()) {
            outage.error = error;
        }
        let aftermath = self.aftermath.get_or_insert_default();
        aftermath.was_up |= old.was_up;
        aftermath.has_lost_state |= old.was_called;
        self.wind_up(old, &outage, common);
        if is_excused || self.reconnect.as_ref().is_some_and(|reconnect| !reconnect.has_started) {
            return self.start(common);
        }
        self.policy_holds = true;
        self.end_reconnect(Some(&outage.error), common);
        self.outage = Some(outage);
        common.decider.queue(Evidence::ServersChanged);
        self.aftermath.get_or_insert_default().last_words = phrases.into_iter().map(Into::into).collect();
    }

    /// Some servers exit on a request that they don't know. Later runs hear of it unless there is a doubt.
    fn died_of_probe(&mut self, old: &Process, common: &mut Common) -> bool {
        let is_likely = !old.was_called
            && old.was_just_probed(common.clock.now())
            && self.pongs.is_some_and(|pongs| pongs < 2);
        if is_likely {
            self.pongs = None;
            let is_sure = self.memory.probes != Probes::Harmless && old.has_reached_probe();
            self.memory.note_probes(if is_sure { Probes::Fatal } else { Probes::Untried });
            old.open_probes().for_each(|token| common.answer(token, Some(DIED_OF_PROBE)));
        }
        is_likely
    }

    /// A client would start such a server again by itself, and send only `initialize`.
    fn died_of_discover(&mut self, old: &mut Process, common: &mut Common) -> bool {
        let is_unknown = |sent: &Sent| {
            !self.session.is_greeted() && self.session.recall(&sent.request, &self.memory).is_none()
        };
        let request =
            old.owes(Kind::Discover).is_some_and(is_unknown).then(|| old.write_off(Kind::Discover)).flatten();
        let refuse = |id: &Value| {
            common.out.write_to_client(write::error(id, write::NO_SUCH_METHOD, "Method not found"))
        };
        request.map(|request| request.id).inspect(refuse).is_some()
    }

    /// Its calls fail, and its other requests wait for the next process.
    fn wind_up(&mut self, mut old: Process, outage: &Outage, common: &mut Common) {
        for id in self.questions.process_ended() {
            common.out.write_to_client(write::cancelled(&id, "The server has ended."));
        }
        for Sent { request, arrived, .. } in old.take_debts() {
            if request.kind.is_call() {
                self.idle_since = common.clock.now();
                self.fail(&request, common.words().may_have_run(outage), common);
            } else {
                // Before a handshake has worked, the client's limit on that has been running.
                self.hold(request, if old.was_up { common.clock.real() } else { arrived }, common);
            }
        }
    }

    pub(super) fn end_reconnect(&mut self, error: Option<&str>, common: &mut Common) {
        let Some(Reconnect { token, .. }) = self.reconnect.take() else { return };
        let (timestamp, server) = (common.clock.timestamp(), Some(common.name.clone()));
        common.ledger.remember(Attempt { timestamp, server, error: error.map(Into::into) });
        common.answer(token, error);
    }

    /// A call that waits is a demand again, as it may have come while the server still looked well.
    pub fn tell_aftermath(&mut self, common: &mut Common) {
        let Some(Aftermath { last_words, was_up, has_lost_state }) = self.aftermath.take() else { return };
        let (server, phrases) = (&*common.name, &last_words.iter().map(String::as_str).collect::<Vec<_>>());
        let evidence = [
            (!phrases.is_empty(), Evidence::LastWords { server, phrases }),
            (has_lost_state, Evidence::StateLost { server }),
            (was_up && self.held.has_call(), Evidence::Message),
        ];
        evidence
            .into_iter()
            .filter(|(holds, _)| *holds)
            .for_each(|(_, evidence)| common.decider.queue(evidence));
    }

    fn own_id(&mut self) -> Value {
        self.ids += 1;
        format!("{}{}", self.mark, self.ids).into()
    }
}
