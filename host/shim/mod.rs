//! A pane with one server, on that server's own pipes, with no I/O: lines and time in; lines, effects and a deadline out.
//!
//! This file passes inputs to the `Link`, and has the policy hear of the facts that follow. `actions.rs` carries out what it decides.

#![allow(missing_docs, reason = "it is public only for the tests")]

mod actions;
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
pub use view::View;

use self::common::Common;
use self::link::{Cut, Link};
use crate::claude::Secrets;
pub use crate::decider::Now;
use crate::decider::{Decider, Outline, Rates, Surroundings};
use crate::policy::PolicySlot;
use crate::policy::types::{self, Event, Heal, HealAnswer};
use crate::settings::Settings;
use crate::status::HealOutcome;

/// Make one when the server's first process has been started.
///
/// After each call of [`Self::handle`] or [`Self::heal`], deal with the [reports](Self::take_reports), carry out the
/// [effects](Self::take_effects), and see to it that an [`Input::Tick`] comes at the [deadline](View::deadline).
pub struct Shim {
    seed: u64,
    link: Link,
    rates: Rates,
    common: Common,
    /// The facts that the policy has last had a step for.
    reported: Option<types::Shim>,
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
        let decider = Decider::new(slot);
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
                link.allow_cutting_calls(cuts_calls.then_some(Cut::OnRequest));
                common.decider.queue(Event::Replace(common.name.to_string()));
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
        // Leave to cut calls that the policy has not used at once must not cut a later call.
        self.link.allow_cutting_calls(None);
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
            self.common.ledger.stranded(trouble).into_iter().for_each(|notice| self.record(notice));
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

    fn next_event(&mut self) -> Option<Event> {
        let facts = Some(self.link.facts(&self.common));
        if self.reported != facts {
            self.reported = facts;
            self.common.decider.facts_changed();
        }
        let outline = Outline::of_shim(self.link.calls_since().count());
        self.common.decider.next_event(self.common.clock.now(), outline)
    }

    fn step(&mut self, event: Event) {
        let context = self.view().context();
        let actions = self.decide(|decider, around| decider.step(&context, event, around));
        actions.into_iter().for_each(|action| self.perform(action));
    }

    fn decide<T>(&mut self, call: impl FnOnce(&mut Decider, Surroundings<'_>) -> T) -> T {
        let Common { decider, clock, settings, secrets, .. } = &mut self.common;
        call(decider, Surroundings { clock, settings, clean: &|text, most| secrets.clean(text, most) })
    }
}
