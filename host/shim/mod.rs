//! A pane with one server, on that server's own pipes, with no I/O: lines and time in; lines, effects and a deadline out.
//!
//! This file gives the policy its view of the `Link`, and carries out what it decides.

#![allow(missing_docs, reason = "it is public only for the tests")]

mod changes;
mod clients;
mod common;
mod held;
mod link;
mod memory;
mod messages;
mod probes;
mod process;
mod questions;
mod session;
mod silence;
mod tools;
mod view;
mod words;

use std::sync::Arc;

pub use clients::{AgentConfig, AgentConfigs};
pub use common::SOURCE;
pub use memory::{MOST_BYTES as MEMORY_BYTES, Memory};
pub use messages::{Effect, Exit, Input, Report};
pub use view::{KIND_SETTING, View};

use self::common::Common;
use self::link::{Denial, Link};
use crate::claude::Secrets;
pub use crate::decider::Now;
use crate::decider::{Decider, Rates, Surroundings};
use crate::policy::types::{self, Action, Answer, Event, Heal, HealAnswer, Refusal, RefusalKind, Token};
use crate::policy::{Evidence, Policy, PolicySlot, ShimFacts};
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
    /// The facts that were last reported, and the policy that heard them.
    reported: Option<(ShimFacts, Arc<Policy>)>,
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
        configs: AgentConfigs,
        seed: u64,
    ) -> Self {
        let mut decider = Decider::new(slot);
        decider.queue(Event::SpawnStarted(SPAWN));
        let (clock, ledger, notes, out) = Default::default();
        let common = Common { name: name.into(), settings, clock, decider, ledger, notes, secrets, out };
        Self {
            seed,
            link: Link::new(seed, memory, configs),
            rates: Rates::default(),
            common,
            reported: None,
            heal: None,
        }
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
            Input::Client(bytes) => link.client_sent(bytes, common),
            Input::ClientClosed => link.client_closed(),
            Input::Signalled => link.signalled(common),
            Input::Server(bytes) => link.server_sent(bytes, common),
            Input::Stderr => link.heard_stderr(),
            Input::HungUp => link.hung_up(),
            Input::Exited(exit) => link.exited(exit, common),
            Input::Examined(cpu) => link.examined(cpu, common.clock.now()),
            Input::Replace { cuts_calls } => {
                link.allow_cutting_calls(cuts_calls);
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
        // A forced reconnect that the policy has not made at once must not cut a later call.
        self.link.allow_cutting_calls(false);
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

    /// Does all that is due, and works out when more will be.
    fn settle(&mut self) {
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
        while let Some(event) = self.next_event() {
            self.step(event);
            has_stepped = true;
        }
        has_stepped
    }

    /// Facts that have changed come before all else, so that the policy never acts on old ones.
    fn next_event(&mut self) -> Option<Event> {
        if let Some(policy) = self.common.decider.policy() {
            let facts = self.link.facts(&self.common);
            if self.reported.as_ref().is_none_or(|(last, by)| *last != facts || !Arc::ptr_eq(by, policy)) {
                let event = Event::from(Evidence::ShimFacts(&facts));
                self.reported = Some((facts, policy.clone()));
                self.common.decider.queue_first(event, Event::is_shim_facts);
            }
        }
        let (now, outline) = (self.common.clock.now(), self.view().outline());
        self.common.decider.next_event(now, outline)
    }

    fn step(&mut self, event: Event) {
        let context = self.view().context();
        let wishes = self.decide(|decider, around| decider.step(&context, event, around));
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
                    self.link.probe(Some(token), &mut self.common);
                }
            }
            Action::Reconnect(types::Reconnect { token, server, .. }) => {
                if self.permits(token, Some(&server), self.link.may_reconnect(&self.common), |rates| {
                    rates.reconnect(None, now)
                }) {
                    self.link.reconnect(token, &mut self.common);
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
            Action::ReleaseInput => self.link.release(),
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
            _ if !self.link.is_supervised() => (RefusalKind::Never, "the shim only relays"),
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
