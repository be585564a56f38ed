//! A pane with one server, on that server's own pipes, with no I/O: lines and time in; lines, effects and a deadline out.
//!
//! This file passes each input to the `Router`, and then runs the policy on any facts that have changed. `actions.rs` carries
//! out what the policy decides.

#![allow(missing_docs, reason = "it is public only for the tests")]

mod actions;
mod changes;
mod clients;
mod files;
mod held;
mod memory;
mod messages;
mod process;
mod router;
mod server_requests;
mod services;
mod session;
mod silence;
mod tools;
mod view;
mod words;

use std::sync::Arc;

pub use clients::{AgentConfig, AgentConfigs};
pub use memory::{MOST_BYTES as MEMORY_BYTES, Memory, Run};
pub use messages::{Effect, Exit, Input, Report};
pub use view::{Standing, View};

use self::router::{Cut, Router};
use self::services::Services;
use crate::claude::Secrets;
pub use crate::mcp::{Barrier, Failure, Fault};
use crate::policy::PolicySlot;
use crate::policy::types::{self, Event, Heal, HealAnswer};
pub use crate::runner::Now;
use crate::runner::{Outline, PolicyRunner, Rates, StepServices};
use crate::settings::Settings;
use crate::status::HealOutcome;

/// Make one when the server's first process has been started, or else [put off that start](Self::put_off_start).
///
/// After each call of [`Self::handle`] or [`Self::heal`], deal with the [reports](Self::take_reports), carry out the
/// [effects](Self::take_effects), and see to it that an [`Input::Tick`] comes at the [deadline](View::deadline).
pub struct Shim {
    seed: u64,
    router: Router,
    rates: Rates,
    services: Services,
    /// The facts as they were last reported to the policy. Any change from these brings a step.
    reported: Option<types::Shim>,
    /// The policy's answer to the heal that is under way. It is set only during [`Self::heal`].
    heal: Option<HealAnswer>,
    has_stepped: bool,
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
        let runner = PolicyRunner::new(slot);
        let (clock, stats, notes, out) = Default::default();
        let services = Services {
            name: name.into(),
            origin: None,
            has_pane: false,
            settings,
            clock,
            runner,
            stats,
            notes,
            secrets,
            has_failed_a_call: false,
            out,
        };
        Self {
            seed,
            router: Router::new(seed, memory, configs),
            rates: Rates::default(),
            services,
            reported: None,
            heal: None,
            has_stepped: false,
        }
    }

    /// From now on, each step of the policy is recorded for a journal.
    pub fn record_steps(&mut self) {
        self.services.runner.record_steps();
    }

    /// Call it before any input, for a shim that the pane of its agent has taken on.
    pub fn attach(&mut self, has_lost_state: bool) {
        self.services.has_pane = true;
        if has_lost_state && !self.services.settings.is_stateless(&self.services.name) {
            self.router.inherit_lost_state();
        }
    }

    /// Call it before any input, for a lazy server with a last good start. The policy then decides when it gets a process.
    pub fn put_off_start(&mut self) {
        self.router.put_off_start();
    }

    /// Call it before any input, for a server at a URL. That gives [`Input::Failed`] where a process would exit.
    pub fn set_origin(&mut self, origin: String) {
        self.services.origin = Some(origin);
        self.router.skip_trial();
    }

    /// Whether the policy has taken a step since this was last asked. The shim's status changes only then.
    pub fn take_has_stepped(&mut self) -> bool {
        std::mem::take(&mut self.has_stepped)
    }

    pub fn view(&self) -> View<'_> {
        View::new(self.seed, &self.router, &self.services)
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.services.out.effects)
    }

    pub fn take_reports(&mut self) -> Vec<Report> {
        std::mem::take(&mut self.services.out.reports)
    }

    pub(crate) fn next_news(&mut self) -> Option<crate::runner::News> {
        self.services.runner.next_news()
    }

    pub fn handle(&mut self, now: Now, mut input: Input<'_>) {
        self.services.clock.advance(now);
        // A client need not wait for an answer before its next line, whose fate depends on who has answered.
        while let Input::Client(bytes) = &mut input
            && self.router.is_dormant()
            && let Some(end) = memchr::memchr(b'\n', bytes)
        {
            self.router.client_sent(&bytes[..=end], &mut self.services);
            *bytes = &bytes[end + 1..];
            self.settle();
        }
        let Self { router, services, .. } = self;
        match input {
            Input::Client(bytes) => router.client_sent(bytes, services),
            Input::ClientClosed => router.client_closed(services),
            Input::Signalled => router.signalled(services),
            Input::Server(bytes) => router.server_sent(bytes, services),
            Input::Stderr(tail) => router.heard_stderr(tail),
            Input::HungUp => router.hung_up(),
            Input::Exited(exit) => router.exited(exit, services),
            Input::SessionOpened { has_id } => router.session_opened(has_id),
            Input::Failed(failure) => router.request_failed(failure, services),
            Input::Examined(cpu) => router.examined(cpu, services.clock.now()),
            Input::HasJobs(has_jobs) => router.jobs_seen(has_jobs, services),
            Input::Replace { cuts_calls } => {
                router.restart_asked(services);
                router.allow_cutting_calls(cuts_calls.then_some(Cut::OnRequest));
                services.runner.queue(Event::Replace(services.name.to_string()));
            }
            Input::Files(hash) => router.files_seen(hash, services.clock.now()),
            Input::Blocked(blocked) => services.clock.set_blocked(blocked),
            Input::Settings(settings) => {
                services.runner.settings_changed(settings.extra != services.settings.extra);
                services.settings = settings;
            }
            Input::Tick if services.runner.is_behind() => {
                let context = self.view().context();
                self.run_policy(|runner, services| runner.follow_swap(&context, services));
            }
            Input::Tick => {}
        }
        self.settle();
        // Permission to cut calls lasts for this input only. If the policy has not used it, it must not cut a later call.
        self.router.allow_cutting_calls(None);
    }

    /// Asks the policy to repair the server now, and to begin its series of repairs again.
    pub fn heal(&mut self, now: Now, server: Option<&str>) -> HealOutcome {
        self.handle(now, Input::Tick);
        if server.is_some_and(|server| server != self.services.name) {
            return HealOutcome::UnknownServer;
        } else if self.services.runner.policy().is_some() {
            let token = self.services.clock.now();
            self.services.runner.queue(Event::HealNow(Heal { token, server: None }));
            self.heal = Some(HealAnswer { token, outcome: types::HealOutcome::NoStatusYet });
            self.settle();
        }
        self.heal.take().map_or(HealOutcome::NoStatusYet, |answer| answer.outcome.into())
    }

    /// Does all that is due, and works out when more will be.
    fn settle(&mut self) {
        self.router.tend(&mut self.services);
        while self.consult_policy() || self.router.start_if_needed(&mut self.services) {
            self.router.tend(&mut self.services);
        }
        if let Some(trouble) = self.services.runner.stranded() {
            self.services.stats.stranded(trouble).into_iter().for_each(|notice| self.record(notice));
        }
        if std::mem::take(&mut self.services.has_failed_a_call) {
            self.services.out.reports.push(Report::CallFailed);
        }
        let timer =
            self.services.runner.deadline().into_iter().chain(self.router.next_timer(&self.services)).min();
        self.services.clock.wake_for(timer, self.router.next_promise());
        self.services.secrets.shrink();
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
        let facts = Some(self.router.facts(&self.services));
        if self.reported != facts {
            self.reported = facts;
            self.services.runner.facts_changed();
        }
        let outline = Outline::of_shim(self.router.calls_since().count());
        self.services.runner.next_event(self.services.clock.now(), outline)
    }

    fn step(&mut self, event: Event) {
        self.has_stepped = true;
        let context = self.view().context();
        let actions = self.run_policy(|runner, services| runner.step(&context, event, services));
        actions.into_iter().for_each(|action| self.perform(action));
    }

    fn run_policy<T>(&mut self, call: impl FnOnce(&mut PolicyRunner, StepServices<'_>) -> T) -> T {
        let Services { runner, clock, settings, secrets, .. } = &mut self.services;
        call(runner, StepServices { clock, settings, clean: &|text, most| secrets.clean(text, most) })
    }
}
