//! A pane as its policy, its operator and its owner see it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::life::Life;
use super::link::Link;
use super::repairs::Repairs;
use super::services::Services;
use super::spawn::Spawn;
use crate::claude::config::{Configs, Entry, Query};
use crate::claude::{Invocation, ObservedServer};
use crate::diagnose::Facts;
use crate::limits::LONGEST_ERROR;
use crate::policy::Policy;
use crate::policy::types::{Agent, Call, Context, InputState, Millis, Pane, Phase, ServerSnapshot};
use crate::runner::{Now, Outline, Trial};
use crate::settings::Settings;
use crate::status::{Hold, HoldReason, LongCall, PaneStatus};

/// Answers questions that concern several parts of a pane, and can change none.
#[derive(Clone, Copy)]
pub struct View<'a> {
    seed: u64,
    life: &'a Life,
    link: &'a Link,
    repairs: &'a Repairs,
    services: &'a Services,
}

impl<'a> View<'a> {
    pub(super) fn new(
        seed: u64,
        life: &'a Life,
        link: &'a Link,
        repairs: &'a Repairs,
        services: &'a Services,
    ) -> Self {
        Self { seed, life, link, repairs, services }
    }

    pub fn settings(self) -> &'a Arc<Settings> {
        &self.services.settings
    }

    /// When the next tick is due, in the terms of [`Now::ms`].
    pub fn deadline(self) -> Option<u64> {
        self.services.clock.deadline()
    }

    /// The server that the CLI has been asked to reconnect, until it answers.
    pub fn reconnecting(&self) -> Option<&str> {
        self.life.current()?.reconnecting()
    }

    /// Whether a bare CLI would exit with a failure now, where this one does not.
    pub fn hides_failure(&self) -> bool {
        self.link.hides_failure()
    }

    /// Whether the client should be read from. It can wait while a CLI restarts.
    pub fn wants_input(self) -> bool {
        self.link.wants_input()
    }

    /// Whether a message has yet to reach any CLI.
    pub fn holds_messages(self) -> bool {
        self.link.is_holding()
    }

    pub fn observed(self) -> Option<&'a [ObservedServer]> {
        self.life.current()?.server_table().observed()
    }

    /// The stdio servers that the CLI is connected to.
    pub fn connected_programs(self) -> impl Iterator<Item = &'a str> {
        self.life.current().into_iter().flat_map(|spawn| spawn.server_table().connected_programs())
    }

    /// Whether the CLI has reported its servers, and this is none of them.
    pub fn lacks(self, server: &str) -> bool {
        self.observed().is_some_and(|servers| servers.iter().all(|known| known.name != server))
    }

    /// The running spawn's, as it was given.
    pub fn invocation(self) -> Option<&'a Invocation> {
        Some(self.life.spawn()?.setup().invocation())
    }

    pub fn session_id(self) -> Option<&'a str> {
        self.life.spawn()?.setup().session_id()
    }

    /// The journal of the shim that has given the last notice about this server, if one has.
    pub fn shims_journal(self, server: &str) -> Option<&'a Path> {
        let shim = self.life.current()?.shims().last_words(server)?;
        shim.journal.as_deref().filter(|_| self.services.episodes.is_a_shims(server))
    }

    /// For each server that a shim has found down, the end of its stderr. That may hold secrets.
    pub fn stderr_by_server(self) -> BTreeMap<String, String> {
        let stderr = |server: &ObservedServer| {
            Some((
                server.name.clone(),
                self.life.current()?.shims().last_words(&server.name)?.stderr.clone()?,
            ))
        };
        self.observed().into_iter().flatten().filter_map(stderr).collect()
    }

    pub fn config_query(self, for_restart: bool) -> Option<Query> {
        Some(self.life.spawn()?.config_query(for_restart))
    }

    /// Which configs to read for the start of this CLI.
    pub fn start_query(self, cli: &Invocation) -> Query {
        let now = self.services.clock.now();
        let for_restart = self.life.restart().is_some_and(|restart| restart.is_carried_out_by(cli, now));
        Query { invocation: cli.clone(), for_restart, has_moved: false }
    }

    pub fn is_safe_profile(self) -> bool {
        self.repairs.profile(self.life).is_safe(self.life.spawn().map(Spawn::setup))
    }

    fn has_prefix(self) -> bool {
        self.life.spawn().is_some_and(|spawn| self.repairs.profile(self.life).has_prefix(spawn.setup()))
    }

    pub(super) fn hold_deadline(self) -> Option<u64> {
        self.life.reachable().and(self.link.hold_deadline())
    }

    /// What the held message waits for, if one is held.
    pub(super) fn hold(self) -> Option<Hold> {
        self.link.is_holding().then(|| {
            let servers = self.services.runner.snapshot().servers;
            let names = |phases: &[Phase]| {
                Vec::from_iter(
                    servers.iter().filter(|it| phases.contains(&it.phase)).map(|it| it.name.clone()),
                )
            };
            let (repaired, starting) =
                (names(&[Phase::Healing, Phase::Restarting]), names(&[Phase::Checking]));
            match (repaired.is_empty(), starting.is_empty()) {
                (false, _) => Hold { reason: HoldReason::Repairing, servers: repaired },
                (_, false) => Hold { reason: HoldReason::Starting, servers: starting },
                _ => Hold { reason: HoldReason::Checking, servers: Vec::new() },
            }
        })
    }

    pub(super) fn interrupt_deadline(self) -> Option<Millis> {
        self.link.interrupt_deadline(self.life.reachable()?)
    }

    /// On the pane's clock.
    pub(super) fn next_timer(self) -> Option<Millis> {
        let now = self.services.clock.now();
        let timers = [
            self.services.runner.deadline(),
            self.repairs.deadline(self.life),
            self.link.next_poll(now),
            self.interrupt_deadline(),
            self.life.current().and_then(|spawn| spawn.deadline(self.services)),
        ];
        timers.into_iter().flatten().min()
    }

    fn input_state(self) -> InputState {
        if self.life.is_closing() { InputState::Closed } else { self.link.input_state(&self.services.clock) }
    }

    pub(super) fn outline(self) -> Outline {
        let activity = self.life.current().map(Spawn::activity);
        let calls = activity.map_or(0, |activity| activity.calls().count());
        Outline::new(self.input_state(), activity.and_then(|activity| activity.idle_since()), calls)
    }

    fn calls(self) -> Vec<Call> {
        self.life.current().iter().flat_map(|spawn| spawn.activity().calls()).cloned().collect()
    }

    pub(super) fn context(self) -> Context {
        let spawn = self.life.current();
        let agent = Agent {
            spawn: spawn.map(Spawn::number),
            idle_since: spawn.and_then(|spawn| spawn.activity().idle_since()),
            input: self.input_state(),
            safe_profile: self.is_safe_profile(),
            restarts: self.services.stats.counters().restarts,
            prefix_set: self.has_prefix(),
            connect_limit: spawn.map_or(0, |spawn| spawn.setup().connect_limit()),
            reconnecting: spawn.and_then(|spawn| self.repairs.reconnecting(spawn)).map(Into::into),
            calls: self.calls(),
        };
        Context { now: self.services.clock.now(), seed: self.seed, pane: Pane::Agent(agent) }
    }

    pub fn policy(self) -> Option<&'a Arc<Policy>> {
        self.services.runner.policy()
    }

    /// A copy of the pane, as it would be with these `settings`.
    pub fn trial(self, settings: &Settings) -> Trial {
        let status = self.life.current().and_then(|spawn| spawn.server_table().likely_status());
        self.services.runner.trial(settings.into(), self.context(), status)
    }

    /// An error's text, cut short, without the secrets that the pane knows.
    pub fn clean(self, text: &str) -> String {
        self.services.secrets.clean(text, LONGEST_ERROR)
    }

    /// All that a diagnosis needs to know from inside the pane.
    pub fn facts(self) -> Option<Facts> {
        let (setup, secrets) = (self.life.spawn()?.setup(), self.services.secrets.clone());
        let entries = setup.agreement().requests().flat_map(Entry::all_in_request).collect();
        let configs = Configs { entries, ..Configs::default() };
        let (invocation, settings) = (setup.effective(), self.services.settings.clone());
        Some(Facts { configs, invocation, settings, prefix_set: self.has_prefix(), secrets })
    }

    /// Joins what the CLI has reported with what the policy makes of it. The pane's owner fills in `id`, `pid`,
    /// `cwd` and `journal`.
    pub fn status(self, now: Now) -> PaneStatus {
        let (now, snapshot) = (self.services.clock.peek(now), self.services.runner.snapshot());
        let recalled = |server: &ServerSnapshot| ObservedServer {
            name: server.name.clone(),
            status: server.status.clone(),
            ..ObservedServer::default()
        };
        let servers =
            self.observed().map_or_else(|| snapshot.servers.iter().map(recalled).collect(), <[_]>::to_vec);
        let activity = self.life.spawn().map(Spawn::activity);
        let lacks_state_frames = activity.is_some_and(|activity| activity.lacks_state_frames());
        let shims = self.life.current().map(Spawn::shims);
        let rows = servers.into_iter().map(|server| server.joined(&snapshot, self.settings(), now));
        let servers: Vec<_> =
            rows.map(|row| if let Some(shims) = shims { shims.amend(row) } else { row }).collect();
        let own = self.services.runner.status(&self.services.stats, self.settings(), |text| self.clean(text));
        let outdated = self.life.current().into_iter().flat_map(|spawn| spawn.server_table().outdated());
        let unshimmed = (self.life.current().into_iter())
            .flat_map(|spawn| {
                spawn.server_table().connected_programs().filter(|name| !spawn.shims().has(name))
            })
            .filter(|name| !self.settings().leaves_alone(name));
        let is_absent =
            |name: &&String| !own.missing.contains(name) && servers.iter().all(|it| it.name != **name);
        PaneStatus {
            never_loaded: own.never_loaded.iter().filter(is_absent).cloned().collect(),
            unshimmed: unshimmed.map(Into::into).collect(),
            safe_profile: self.is_safe_profile(),
            reported: self.observed().is_some(),
            long_calls: LongCall::among(
                &Vec::from_iter(
                    self.life.current().iter().flat_map(|spawn| spawn.activity().all_calls()).cloned(),
                ),
                &servers,
                now,
            ),
            servers,
            outdated: outdated.map(Into::into).collect(),
            cli_version: self.life.spawn().and_then(Spawn::version).map(Into::into),
            cli_lacks: Vec::from_iter(lacks_state_frames.then(|| "state_frames".into())),
            policy_trouble: own.policy_trouble.clone().or_else(|| shims?.policy_trouble()),
            policy_log: shims
                .map_or_else(|| own.policy_log.clone(), |shims| shims.policy_log(&own.policy_log)),
            ..own
        }
    }
}
