//! One agent, with no I/O: lines and time in; lines, effects and a deadline out.

mod activity;
mod clock;
mod decide;
mod guard;
mod inbound;
mod interrupt;
mod outbound;
mod rate;
mod repair;
mod requests;
mod roster;
mod spawn;
mod view;

use std::collections::VecDeque;
use std::sync::Arc;

pub(crate) use clock::Now;
pub(crate) use decide::Step;
pub use inbound::STRICT_HOLD_SECONDS;
pub(crate) use repair::ConfigQuery;
pub(crate) use roster::{Doing, EXAMINATION, Watch};

use crate::config::{Configs, Fingerprint};
use crate::observed::ObservedServer;
use crate::policy::{PolicyFault, PolicyInfo, PolicySlot, wit};
use crate::protocol::Secrets;
use crate::resume::Invocation;
use crate::settings::Settings;
use crate::status::{Attempt, Counters, HealOutcome, Notice};

/// What the safe profile means for a command, where that is not dropping the shell prefix.
pub type SafeProfile = Arc<dyn Fn(&mut Invocation) + Send + Sync>;

/// What a pane needs done, in the order given.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effect {
    /// Write these bytes to the CLI's stdin.
    ToCli(Vec<u8>),
    /// Write these bytes to the client.
    ToClient(Vec<u8>),
    /// Close the CLI's stdin, once all that is for it has been written.
    CloseCli,
    /// Close the CLI's stdin, pass on its output until it exits, and report the exit. Then begin a
    /// spawn with this invocation. Kill a CLI that takes more than a few seconds.
    Restart(Invocation),
    /// Send the CLI this signal.
    Signal(i32),
    /// End the CLI at once, and start no other.
    Abort(Stop),
}

/// Why an agent must not go on. Nothing else ever stops one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Stop {
    /// Turn 1 must not run without these servers.
    #[error("`strict` is set, and these required servers are not connected: {}; `mcpmend check` says why", .0.join(", "))]
    Strict(Vec<String>),
    /// A config changed after the restart was found safe, and the new CLI would have run it.
    #[error("a server's config changed in the middle of a restart; read it, then resume the conversation")]
    ConfigChanged,
    /// The restarted CLI refused something that limits the agent, with this error.
    #[error("the restarted CLI would not take the client's settings again ({0}); resume the conversation")]
    NotRestored(String),
}

/// Something that happened to a pane.
pub(crate) enum Input<'a> {
    Client(&'a [u8]),
    ClientClosed,
    Cli {
        spawn: u64,
        bytes: &'a [u8],
    },
    Exited(u64),
    /// A write to either side has started or stopped waiting for its reader.
    Blocked(bool),
    /// The answer to [`Report::ReadConfigs`].
    Configs(Configs),
    /// These configs may be started, though they were not there when the spawn began.
    Approve(Vec<Fingerprint>),
    /// The answer to [`Watch::Look`]: for how many milliseconds the process of each of these servers has run.
    Ages(Vec<(String, u64)>),
    /// The answer to [`Watch::Examine`].
    Examined(Vec<(Doing, String, wit::Token)>),
    /// The answer to [`Report::ReadStderr`].
    Stderr {
        server: String,
        text: String,
    },
    Load(Vec<String>),
    Settings(Arc<Settings>),
    /// One that `ends` a process also calls off any restart. It has no `number` if the CLI has had it already.
    Signal {
        number: Option<i32>,
        ends: bool,
    },
    /// The deadline has come, or the policy was swapped.
    Tick,
}

/// What a pane tells its owner.
pub(crate) enum Report {
    Notice(Notice),
    Observed {
        spawn: u64,
        servers: Arc<[ObservedServer]>,
    },
    /// A load has ended, with these names still missing.
    Missing(Vec<String>),
    /// A repair waits for [`Input::Configs`].
    ReadConfigs(ConfigQuery),
    /// This program has failed to start. What it wrote is in the CLI's log.
    ReadStderr(String),
    Watch(Watch),
    Demoted {
        failed: PolicyInfo,
        fault: PolicyFault,
        now: PolicyInfo,
    },
    Step(Box<Step>),
}

/// One agent's place. It outlives its CLI processes, and holds the guard rails around its policy.
///
/// After each call of [`Self::start`], [`Self::handle`] or [`Self::heal`], deal with the
/// [reports](Self::next_report), carry out the [effects](Self::take_effects), and see to it that an
/// [`Input::Tick`] comes at the [deadline](Self::deadline).
pub(crate) struct Pane {
    settings: Arc<Settings>,
    seed: u64,
    clock: clock::Clock,
    decider: decide::Decider,
    rates: rate::Rates,
    secrets: Secrets,

    spawn: Option<Box<spawn::Spawn>>,
    /// What the next spawn carries on, from the moment that a restart is decided.
    resuming: Option<spawn::Resuming>,
    /// A spawn has exited, and no restart follows.
    stopped: bool,
    inbound: inbound::Inbound,
    outbound: outbound::Outbound,
    notes: Vec<wit::Note>,

    // No swap resets these.
    profile: spawn::Profile,
    may_restart: bool,
    counters: Counters,
    last_episode: u32,
    tried: VecDeque<Attempt>,
    missing: Vec<String>,

    heal_outcome: Option<wit::HealAnswer>,
    effects: Vec<Effect>,
    reports: VecDeque<Report>,
}

impl Pane {
    /// `seed` should differ between panes, even of different processes.
    pub fn new(
        slot: Arc<PolicySlot>,
        settings: Arc<Settings>,
        safe_profile: Option<SafeProfile>,
        seed: u64,
    ) -> Self {
        Self {
            decider: decide::Decider::new(slot),
            settings,
            seed,
            clock: clock::Clock::default(),
            rates: rate::Rates::default(),
            secrets: Secrets::default(),
            spawn: None,
            resuming: None,
            stopped: false,
            inbound: inbound::Inbound::default(),
            outbound: outbound::Outbound::default(),
            notes: Vec::new(),
            profile: spawn::Profile::new(safe_profile),
            may_restart: true,
            counters: Counters::default(),
            last_episode: 0,
            tried: VecDeque::new(),
            missing: Vec::new(),
            heal_outcome: None,
            effects: Vec::new(),
            reports: VecDeque::new(),
        }
    }

    pub fn handle(&mut self, now: Now, input: Input<'_>) {
        self.clock.advance(now);
        match input {
            Input::Client(bytes) => self.client_sent(bytes),
            Input::ClientClosed => self.client_closed(),
            Input::Cli { spawn, bytes } => self.cli_sent(spawn, bytes),
            Input::Exited(spawn) => self.exited(spawn),
            Input::Blocked(blocked) => self.clock.blocked = blocked,
            Input::Configs(configs) => self.configs_read(&configs),
            Input::Approve(fingerprints) => {
                self.spawn.iter_mut().for_each(|spawn| spawn.approve(&fingerprints))
            }
            Input::Ages(ages) => ages.iter().for_each(|(server, age)| self.has_age(server, *age)),
            Input::Examined(probes) => {
                probes.iter().for_each(|(doing, server, token)| self.examined(server, *token, *doing))
            }
            Input::Stderr { server, text } => self.last_words(&server, &text),
            Input::Load(names) => self.decider.queue(wit::Event::Load(names)),
            Input::Settings(settings) => {
                self.settings = settings;
                self.decider.queue(wit::Event::ContextChanged);
            }
            Input::Signal { number, ends } => self.signal(number, ends),
            Input::Tick => drop(self.follow_swap()),
        }
        self.settle();
    }

    /// Asks the policy to start the ladder over, for one server or for all.
    pub fn heal(&mut self, now: Now, server: Option<&str>) -> HealOutcome {
        self.handle(now, Input::Tick);
        if self.decider.is_ready() {
            let token = self.clock.now();
            self.decider.queue(wit::Event::HealNow(wit::Heal { token, server: server.map(Into::into) }));
            self.heal_outcome = Some(wit::HealAnswer { token, outcome: wit::HealOutcome::NoStatusYet });
            self.settle();
        }
        self.heal_outcome.take().map_or(HealOutcome::NoStatusYet, |answer| answer.outcome.into())
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    pub fn next_report(&mut self) -> Option<Report> {
        self.reports.pop_front()
    }

    /// When the next [`Input::Tick`] is due, in the terms of [`Now::ms`].
    pub fn deadline(&self) -> Option<u64> {
        self.clock.deadline
    }

    pub fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    /// Does all that is due, and works out when more will be.
    fn settle(&mut self) {
        self.expire_hold();
        self.expire_interrupt();
        self.expire_repair();
        self.consult_policy();
        self.do_without_policy();
        self.tend_roster();
        self.flush_requests();
        self.flush_notices();
        let (now, spawn) = (self.clock.now(), self.running());
        let timers = [
            self.decider.deadline(),
            self.repair_deadline(),
            self.inbound.next_poll,
            self.interrupt_deadline(),
            spawn.and_then(|spawn| spawn.roster.deadline()),
            spawn.filter(|spawn| spawn.requests.are_awaited(now)).map(|_| now + clock::HEARTBEAT),
        ];
        let timers = timers.into_iter().flatten().filter_map(|time| self.clock.real_time_of(time));
        self.clock.deadline = timers.chain(self.hold_deadline()).min();
    }

    /// The spawn that can be talked to: not one that is on its way out for a restart.
    fn running(&self) -> Option<&spawn::Spawn> {
        self.spawn.as_deref().filter(|_| self.resuming.is_none())
    }

    fn running_mut(&mut self) -> Option<&mut spawn::Spawn> {
        self.spawn.as_deref_mut().filter(|_| self.resuming.is_none())
    }

    fn write_to_cli(&mut self, bytes: &[u8]) {
        match self.effects.last_mut() {
            Some(Effect::ToCli(last)) => last.extend_from_slice(bytes),
            _ => self.effects.push(Effect::ToCli(bytes.into())),
        }
    }

    fn write_to_client(&mut self, bytes: &[u8]) {
        let Some(last_byte) = bytes.last() else { return };
        self.outbound.mid_line = *last_byte != b'\n';
        match self.effects.last_mut() {
            Some(Effect::ToClient(last)) => last.extend_from_slice(bytes),
            _ => {
                let mut buffer =
                    Vec::with_capacity(bytes.len() + std::mem::take(&mut self.outbound.expected));
                buffer.extend_from_slice(bytes);
                self.effects.push(Effect::ToClient(buffer));
            }
        }
    }
}
