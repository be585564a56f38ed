//! A pane with one server, on that server's own pipes, with no I/O: lines and time in; lines, effects and a deadline out.
//!
//! This file gives the policy its view of the `Link`, and carries out what it decides.

#![allow(missing_docs, reason = "it is public only for the tests")]

mod common;
mod held;
mod link;
mod memory;
mod messages;
mod process;
mod questions;
mod session;
mod view;
mod words;

use std::sync::Arc;

pub use memory::{MOST_BYTES as MEMORY_BYTES, Memory};
pub use messages::{Effect, Exit, Input, Report};
pub use view::{KIND_SETTING, View};

use self::common::Common;
use self::link::{Denial, Link};
use crate::claude::Secrets;
pub use crate::decider::Now;
use crate::decider::{Decider, Rates, Surroundings};
use crate::policy::types::{self, Action, Answer, Event, Heal, HealAnswer, Refusal, RefusalKind, Token};
use crate::policy::{Evidence, PolicySlot};
use crate::settings::Settings;
use crate::status::HealOutcome;

/// To its policy, the client is the spawn. It is never restarted.
const SPAWN: u64 = 1;

/// Make one when the server's first process has been started.
///
/// After each call of [`Self::handle`] or [`Self::heal`], deal with the [reports](Self::take_reports), carry out the
/// [effects](Self::take_effects), and see to it that an [`Input::Tick`] comes at the [deadline](View::deadline).
pub struct Shim {
    seed: u64,
    link: Link,
    rates: Rates,
    common: Common,
    /// Only during [`Self::heal`].
    heal: Option<HealAnswer>,
}

impl Shim {
    /// `seed` should differ between shims.
    pub fn new(
        name: &str,
        slot: Arc<PolicySlot>,
        settings: Arc<Settings>,
        secrets: Secrets,
        memory: Memory,
        seed: u64,
    ) -> Self {
        let mut decider = Decider::new(slot);
        decider.queue(Event::SpawnStarted(SPAWN));
        let (clock, ledger, notes, out) = Default::default();
        let common = Common { name: name.into(), settings, clock, decider, ledger, notes, secrets, out };
        Self { seed, link: Link::new(seed, memory), rates: Rates::default(), common, heal: None }
    }

    /// Has every step reported, for a journal.
    pub fn record_steps(&mut self) {
        self.common.decider.record_steps();
    }

    pub fn view(&self) -> View<'_> {
        View::new(self.seed, &self.link, &self.common)
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.common.out.effects)
    }

    pub fn take_reports(&mut self) -> Vec<Report> {
        std::mem::take(&mut self.common.out.reports)
    }

    #[cfg(unix)]
    pub(crate) fn next_news(&mut self) -> Option<crate::decider::News> {
        self.common.decider.next_news()
    }

    pub fn handle(&mut self, now: Now, input: Input<'_>) {
        self.common.clock.advance(now);
        let Self { link, common, .. } = self;
        match input {
            Input::Client(bytes) => self.client_sent(bytes),
            Input::ClientClosed => link.client_closed(),
            Input::Dismissed => link.step_aside(),
            Input::Server(bytes) => link.server_sent(bytes, common),
            Input::HungUp => link.hung_up(common.clock.now()),
            Input::Exited(exit) => {
                link.exited(exit, common);
                if let Some(frame) = self.view().failure_for_policy() {
                    self.common.decider.queue(Event::Frame(frame));
                }
            }
            Input::Examined(token, doing) => link.examined(token, doing, common),
            Input::Replace { cuts_calls } => {
                link.write_off_calls(cuts_calls);
                common.decider.queue(Evidence::Replace { server: &common.name });
            }
            Input::Blocked(blocked) => common.clock.set_blocked(blocked),
            Input::Settings(settings) => {
                common.decider.settings_changed(settings.extra != common.settings.extra);
                common.settings = settings;
            }
            Input::Tick if common.decider.is_behind() => {
                let context = self.view().context();
                self.decide(|decider, around| decider.follow_swap(&context, around));
            }
            Input::Tick => {}
        }
        self.settle();
    }

    /// Asks the policy to start the ladder over.
    pub fn heal(&mut self, now: Now, server: Option<&str>) -> HealOutcome {
        self.handle(now, Input::Tick);
        if server.is_some_and(|server| server != self.common.name) {
            return HealOutcome::UnknownServer;
        } else if self.common.decider.policy().is_some() {
            let token = self.common.clock.now();
            self.common.decider.queue(Event::HealNow(Heal { token, server: None }));
            self.heal = Some(HealAnswer { token, outcome: types::HealOutcome::NoStatusYet });
            self.settle();
        }
        self.heal.take().map_or(HealOutcome::NoStatusYet, |answer| answer.outcome.into())
    }

    fn client_sent(&mut self, mut bytes: &[u8]) {
        while let Some(arrival) = self.link.next_request(&mut bytes, &mut self.common) {
            if arrival.is_demand {
                self.common.decider.expect_demand();
                self.consult_policy();
                self.step(Evidence::Message.into());
            }
            self.link.admit(arrival, &mut self.common);
        }
    }

    /// Does all that is due, and works out when more will be.
    fn settle(&mut self) {
        // The policy hears of a failure before anything is failed for it.
        self.consult_policy();
        if self.common.decider.policy().is_some() {
            self.link.tell_aftermath(&mut self.common);
            self.consult_policy();
        }
        self.link.tend(&mut self.common);
        while self.consult_policy() {
            self.link.tend(&mut self.common);
        }
        if let Some(trouble) = self.common.decider.stranded() {
            self.common.ledger.stranded(trouble).into_iter().for_each(|notice| self.notice(notice));
        }
        let timer =
            self.common.decider.deadline().into_iter().chain(self.link.next_timer(&self.common)).min();
        self.common.clock.wake_for(timer, self.link.next_promise());
        self.common.secrets.shrink();
    }

    /// Runs the policy until it has heard all that is due, and says whether anything was.
    fn consult_policy(&mut self) -> bool {
        let mut has_stepped = false;
        while let (now, outline) = (self.common.clock.now(), self.view().outline())
            && let Some(event) = self.common.decider.next_event(now, outline)
        {
            self.step(event);
            has_stepped = true;
        }
        has_stepped
    }

    fn step(&mut self, event: Event) {
        let context = self.view().context();
        let wishes = self.decide(|decider, around| decider.step(&context, event, around));
        if wishes.holds {
            self.link.set_policy_holds(true);
        }
        wishes.actions.into_iter().for_each(|action| self.perform(action));
    }

    fn decide<T>(&mut self, call: impl FnOnce(&mut Decider, Surroundings<'_>) -> T) -> T {
        let Common { decider, clock, secrets, .. } = &mut self.common;
        call(decider, Surroundings { clock, clean: &|text, most| secrets.clean(text, most) })
    }

    fn perform(&mut self, action: Action) {
        let now = self.common.clock.now();
        match action {
            Action::AskStatus(token) => {
                if self.permits(token, None, Ok(()), |rates| rates.status(now)) {
                    let json = self.view().status_for_policy();
                    self.common.decider.queue(Event::Answer(Answer { token, json }));
                }
            }
            Action::Probe(types::Probe { token, server }) => {
                if self.permits(token, Some(&server), self.link.may_probe(), |rates| rates.probe(now)) {
                    self.link.probe(token, &mut self.common);
                }
            }
            Action::Reconnect(types::Reconnect { token, server, limit }) => {
                if self.permits(token, Some(&server), self.link.may_reconnect(), |rates| {
                    rates.reconnect(None, now)
                }) {
                    self.link.reconnect(token, limit, &mut self.common);
                }
            }
            Action::Restart(token) => {
                self.refuse(token, (RefusalKind::Never, "a shim can't restart its agent"))
            }
            Action::Notice(notice) if notice.state == types::Phase::Checking => {}
            Action::Notice(notice) if self.common.ledger.allows_notice(now) => self.notice(notice),
            Action::Tell(note) if self.common.notes.add(&note, now) => {}
            Action::Notice(_) | Action::Tell(_) => {
                self.common.decider.complain("tells too much, and some of it is dropped")
            }
            Action::Withdraw(server) => self.common.notes.withdraw(&server),
            Action::ReleaseInput => self.link.set_policy_holds(false),
            Action::AnswerHeal(answer) if self.heal.is_some_and(|asked| asked.token == answer.token) => {
                self.heal = Some(answer)
            }
            Action::AnswerHeal(_) | Action::ReportMissing(_) => {}
        }
    }

    /// Refuses a request unless it passes the link's `rails` and is in its rate.
    fn permits(
        &mut self,
        token: Token,
        server: Option<&str>,
        rails: Result<(), Denial>,
        in_rate: impl FnOnce(&mut Rates) -> bool,
    ) -> bool {
        let denial = match rails {
            _ if !self.link.is_supervised() => (RefusalKind::Never, "the shim has stepped aside"),
            _ if server.is_some_and(|server| server != self.common.name) => {
                (RefusalKind::Never, "a shim has one server")
            }
            Err(denial) => denial,
            Ok(()) if in_rate(&mut self.rates) => return true,
            Ok(()) => (RefusalKind::NotNow, "too many requests"),
        };
        self.refuse(token, denial);
        false
    }

    fn refuse(&mut self, token: Token, (kind, reason): Denial) {
        self.common.decider.queue(Event::Refusal(Refusal { token, kind, reason: reason.into() }));
    }

    fn notice(&mut self, notice: types::Notice) {
        self.link.set_given_up(notice.state == types::Phase::GaveUp);
        let Common { ledger, clock, out, .. } = &mut self.common;
        out.reports.push(Report::Notice(ledger.notice(notice, false, clock.timestamp())));
    }
}
