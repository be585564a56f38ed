//! A policy's loop, and what goes with it in any kind of pane: the clock, the rates, and what has been told and tried.
//!
//! Nothing here knows what the pane sits on.

mod clock;
mod denial;
mod handover;
mod inbox;
mod log;
mod notes;
mod rate;
mod stats;

use std::collections::VecDeque;
use std::sync::Arc;

pub use clock::{Clock, HEARTBEAT, Now};
pub use denial::{Denial, may_cut_calls};
pub use handover::Trial;
pub use inbox::Outline;
pub use log::StepServices;
pub use notes::Notes;
pub use rate::{Rate, Rates};
pub use stats::Stats;

use self::inbox::{Inbox, is_awaited};
use self::log::Log;
use crate::journal::StepRecord;
use crate::policy::types::{self, Action, Context, Event, Millis, Outcome, PaneSnapshot, State};
use crate::policy::{
    Choice, Cost, Fallback, LogLine, Policy, PolicyFault, PolicyInfo, PolicySlot, Reply, limits,
};
use crate::settings::Settings;
use crate::status::PaneStatus;

/// The most events that wait for a first policy to be compiled.
const MOST_WAITING: usize = 2 * limits::ACTIONS;

/// The fuel for hearing of refusals, for each run of steps, and the least that each one is charged.
const REFUSAL_FUEL: u64 = 2 * limits::FUEL;
const REFUSAL_CHARGE: u64 = REFUSAL_FUEL / 400;

/// The pause after a failed step. It doubles with each further failure.
const AFTER_FAULT: Millis = 50;

/// Runs one pane's policy, follows its swaps, and contains it if it misbehaves.
///
/// [Queue](Self::queue) what happens. Then, while there is a [next event](Self::next_event), take a [step](Self::step)
/// and carry out its actions. Do that again at the [deadline](Self::deadline).
pub struct PolicyRunner {
    choice: Choice,
    /// The policy that `state` belongs to.
    policy: Option<Arc<Policy>>,
    state: State,
    /// What the policy adopted, in case it turns out unable to give a snapshot of its own.
    adopted: Option<Box<PaneSnapshot>>,
    /// The names of a load that the policy has heard of and not ended. No snapshot has them.
    loading: Option<Vec<String>>,
    inbox: Inbox,
    conduct: Conduct,
    log: Log,
    records_steps: bool,
    news: VecDeque<News>,
}

/// How the policy has behaved since it took over.
#[derive(Default)]
struct Conduct {
    /// The third failure within ten minutes is one too many.
    failures: Rate<2, 600_000>,
    failures_in_a_row: u32,
    refusal_fuel: u64,
    complaint: Option<String>,
    /// It keeps failing, and there is none to go back to.
    is_hopeless: bool,
    has_checked_settings: bool,
    bad_setting: Option<String>,
}

/// What a pane's owner should hear of its policy.
pub enum News {
    /// Only from a policy runner that [records its steps](PolicyRunner::record_steps).
    Step(Box<StepRecord>),
    Logged(Vec<LogLine>),
    Failed(Box<(PolicyInfo, PolicyFault)>),
    FellBack(Box<Fallback>),
    /// The policy runs with settings that it does not accept.
    BadSetting(String),
}

impl PolicyRunner {
    pub fn new(slot: Arc<PolicySlot>) -> Self {
        Self {
            choice: Choice::new(slot),
            policy: None,
            state: Vec::new(),
            adopted: None,
            loading: None,
            inbox: Inbox::default(),
            conduct: Conduct::default(),
            log: Log::default(),
            records_steps: false,
            news: VecDeque::new(),
        }
    }

    pub fn record_steps(&mut self) {
        self.records_steps = true;
    }

    pub fn queue(&mut self, event: Event) {
        if self.policy.is_some() || self.inbox.events.len() < MOST_WAITING {
            self.inbox.events.push_back(event);
        }
    }

    /// Has a step come for facts that have changed. Any event brings them along, so one that waits will do.
    pub fn facts_changed(&mut self) {
        if self.inbox.events.is_empty() {
            self.queue(Event::ContextChanged);
        }
    }

    /// A policy that has failed gets another chance if its `own` settings are among those that have changed.
    pub fn settings_changed(&mut self, own: bool) {
        if own {
            self.choice.forgive();
            self.conduct = Conduct::default();
        }
        self.conduct.has_checked_settings = false;
        self.queue(Event::ContextChanged);
    }

    /// The step of a demand is to follow those of the events that wait, so none of these is put off.
    pub fn expect_demand(&mut self) {
        self.inbox.demand_waits = true;
    }

    /// None while there is no policy to hear it.
    pub fn next_event(&mut self, now: Millis, outline: Outline) -> Option<Event> {
        if self.policy.is_none() {
            self.policy = Some(self.choice.current()?);
        }
        let event = self.inbox.next(now, outline);
        if event.is_none() {
            self.conduct.refusal_fuel = 0;
        }
        event
    }

    /// Has the pane's policy hear an event. If that fails, the event waits for another try, or goes to the policy before.
    pub fn step(&mut self, context: &Context, event: Event, services: StepServices<'_>) -> Vec<Action> {
        self.inbox.demand_waits &= event != Event::Demand;
        while let Some(policy) = self.follow_swap(context, services) {
            self.check_settings(&policy, services);
            let fault = match self.call(&policy, context, &event, services) {
                Ok(step) => return self.accept(step, &policy, context.now, event),
                Err(fault) => fault,
            };
            let cannot_wait = is_awaited(&event) || self.inbox.is_pressed();
            let again_at = self.failed(context.now, &policy, fault, cannot_wait);
            if self.is_behind() {
                continue;
            } else if self.conduct.is_hopeless {
                self.follow_load(event, &[]);
            } else {
                self.inbox.retry(event, again_at);
            }
            break;
        }
        Vec::new()
    }

    fn check_settings(&mut self, policy: &Policy, services: StepServices<'_>) {
        if std::mem::replace(&mut self.conduct.has_checked_settings, true) {
            return;
        }
        let fault = self.hear(policy.call_check_settings(&services.settings.into()), services).result.err();
        let trouble =
            fault.map(|fault| format!("the policy {} has settings that it refuses: {fault}", policy.info()));
        if trouble != self.conduct.bad_setting {
            self.news.extend(trouble.clone().map(News::BadSetting));
            self.conduct.bad_setting = trouble;
        }
    }

    fn call(
        &mut self,
        policy: &Arc<Policy>,
        context: &Context,
        event: &Event,
        services: StepServices<'_>,
    ) -> Result<(Outcome, Cost), PolicyFault> {
        self.inbox.saw(context);
        let settings = types::Settings::from(services.settings);
        let Reply { result, log } =
            self.hear(policy.call_step(&self.state, &settings, context, event), services);
        if self.records_steps {
            self.news.push_back(News::Step(Box::new(StepRecord {
                timestamp: services.clock.timestamp(),
                policy: policy.clone(),
                state: self.state.clone(),
                settings,
                context: context.clone(),
                event: event.clone(),
                result: result.clone(),
                log,
            })));
        }
        result
    }

    fn hear<T>(&mut self, reply: Reply<T>, services: StepServices<'_>) -> Reply<T> {
        let (reply, is_cut) = self.log.admit(reply, services);
        if is_cut {
            self.complain(&format!(
                "logs too much, and some of it is dropped ({})",
                log::LineRate::limit("lines")
            ));
        }
        if !reply.log.is_empty() {
            self.news.push_back(News::Logged(reply.log.clone()));
        }
        reply
    }

    fn accept(
        &mut self,
        (outcome, cost): (Outcome, Cost),
        policy: &Arc<Policy>,
        now: Millis,
        event: Event,
    ) -> Vec<Action> {
        self.state = outcome.state;
        (self.conduct.failures_in_a_row, self.conduct.is_hopeless) = (0, false);
        if !self.inbox.schedule_tick(now, outcome.tick_at) {
            self.complain(&format!(
                "asks for ticks too often, and is slowed down ({})",
                inbox::TickRate::limit("ticks")
            ));
        }
        if let Event::Refusal(refusal) = &event {
            self.conduct.refusal_fuel += cost.fuel.max(REFUSAL_CHARGE);
            if self.conduct.refusal_fuel > REFUSAL_FUEL {
                // What it asks for this time would only be refused again.
                self.inbox.events.retain(|event| !matches!(event, Event::Refusal(_)));
                self.conduct.refusal_fuel = 0;
                self.failed(now, policy, PolicyFault::Insists(refusal.reason.clone()), false);
                return Vec::new();
            }
        }
        self.follow_load(event, &outcome.actions);
        outcome.actions
    }

    /// Returns when to try again, and has a tick come then.
    fn failed(&mut self, now: Millis, policy: &Arc<Policy>, fault: PolicyFault, cannot_wait: bool) -> Millis {
        self.complain(&format!("failed: {fault}"));
        self.news.push_back(News::Failed((policy.info().clone(), fault.clone()).into()));
        let again_at = now + (AFTER_FAULT << self.conduct.failures_in_a_row.min(10));
        self.inbox.schedule_tick(now, Some(again_at));
        self.conduct.failures_in_a_row += 1;
        let is_last_straw = !self.conduct.failures.take(now) || (cannot_wait && self.choice.can_fall_back());
        let fallback = is_last_straw.then(|| self.choice.fall_back(policy, fault)).flatten();
        self.news.extend(fallback.map(|fallback| News::FellBack(fallback.into())));
        self.conduct.is_hopeless |= is_last_straw && !self.is_behind();
        again_at
    }

    fn follow_load(&mut self, event: Event, actions: &[Action]) {
        if let Event::Load(names) = event {
            let loading = self.loading.get_or_insert_default();
            loading.extend(names);
            loading.sort();
            loading.dedup();
        }
        self.loading.take_if(|_| actions.iter().any(|action| matches!(action, Action::ReportMissing(_))));
    }

    /// For a pane that is [stranded](Self::stranded): the names of a load that no policy will end.
    pub fn abandon_load(&mut self) -> Option<Vec<String>> {
        self.loading.take()
    }

    /// A notice, a page or a note was past its rate.
    pub fn tells_too_much(&mut self) {
        let limits = [stats::NoticeRate::limit("notices or pages"), notes::NoteRate::limit("notes")];
        self.complain(&format!("tells too much, and some of it is dropped ({})", limits.join("; ")));
    }

    /// Notes, for the operator, what the policy does wrong.
    fn complain(&mut self, what: &str) {
        self.conduct.complaint = self.policy().map(|policy| format!("the policy {} {what}", policy.info()));
    }

    pub fn trouble(&self) -> Option<String> {
        self.choice.trouble().or_else(|| self.conduct.complaint.clone())
    }

    /// Why nothing is decided, if no policy can be loaded or the last one keeps failing.
    pub fn stranded(&self) -> Option<String> {
        (self.policy.is_none() || self.conduct.is_hopeless).then(|| self.trouble()).flatten()
    }

    pub fn policy(&self) -> Option<&Arc<Policy>> {
        self.policy.as_ref()
    }

    /// As much of a pane's status as any kind of pane has.
    pub fn status(&self, stats: &Stats, settings: &Settings, clean: impl Fn(&str) -> String) -> PaneStatus {
        PaneStatus {
            id: String::new(),
            is_shim: false,
            client: None,
            handshake_failed: false,
            pid: None,
            cwd: Default::default(),
            safe_profile: false,
            policy: self.policy().map(|policy| policy.info().clone()).unwrap_or_default(),
            policy_trouble: self.trouble(),
            settings_trouble: self
                .choice
                .slot()
                .settings_trouble()
                .or_else(|| self.conduct.bad_setting.clone()),
            policy_settings: settings.own_lines().iter().map(|line| clean(line)).collect(),
            policy_log: self.log.latest(),
            reported: false,
            servers: Vec::new(),
            missing: stats.missing().into(),
            never_loaded: stats.never_loaded().into(),
            outdated: Vec::new(),
            unshimmed: Vec::new(),
            lost: stats.lost().into(),
            cli_version: None,
            cli_lacks: Vec::new(),
            counters: stats.counters(),
            tried: stats.tried(),
            long_calls: Vec::new(),
            journal: None,
        }
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.inbox.deadline()
    }

    pub fn next_news(&mut self) -> Option<News> {
        self.news.pop_front()
    }
}
