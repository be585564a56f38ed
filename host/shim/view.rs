//! A shim as its policy, its operator and its owner see it.

use std::sync::Arc;

use serde_json::json;

use super::router::Router;
use super::services::{SOURCE, Services};
use crate::attach::ShimStatus;
use crate::claude::config::{Configs, Entry};
use crate::claude::logs::Log;
use crate::claude::{Invocation, ObservedServer, Status};
use crate::diagnose::{Facts, Watched, diagnose, explain};
use crate::limits::LONGEST_ERROR;
use crate::policy::Policy;
use crate::policy::types::{Context, Pane};
use crate::runner::{Now, Trial};
use crate::settings::Settings;
use crate::status::{Cause, LongCall, NOT_STARTED, Notice, PaneStatus, Phase, Problem};

/// How a shim stands with its client.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    /// The client has not sent its handshake yet.
    Unknown,
    /// The client uses the server, or waits for it.
    InUse,
    /// The client's handshake has failed, or the client has stopped waiting for the answer.
    NeverStarted,
    /// The client has had the server, and is ending it.
    Dismissed,
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    seed: u64,
    router: &'a Router,
    services: &'a Services,
}

impl<'a> View<'a> {
    pub(super) fn new(seed: u64, router: &'a Router, services: &'a Services) -> Self {
        Self { seed, router, services }
    }

    /// The server's.
    pub fn name(self) -> &'a str {
        &self.services.name
    }

    pub fn settings(self) -> &'a Arc<Settings> {
        &self.services.settings
    }

    pub fn policy(self) -> Option<&'a Arc<Policy>> {
        self.services.runner.policy()
    }

    /// When the next tick is due, in the terms of [`Now::ms`].
    pub fn deadline(self) -> Option<u64> {
        self.services.clock.deadline()
    }

    /// While this holds, the client's lines are best left unread, as nothing has decided yet who answers them.
    pub fn awaits_policy(self) -> bool {
        self.router.awaits_policy_until(self.services).is_some()
    }

    pub fn standing(self) -> Standing {
        let is_known = self.router.client_name().is_some();
        match (self.router.client_is_leaving(), self.router.has_session()) {
            (true, false) if is_known && !self.router.is_plain() => Standing::NeverStarted,
            (true, _) => Standing::Dismissed,
            _ if !is_known => Standing::Unknown,
            _ if self.router.has_failed_handshake() => Standing::NeverStarted,
            _ => Standing::InUse,
        }
    }

    /// An error's text, cut short, without the secrets that the shim knows.
    pub fn clean(self, text: &str) -> String {
        self.services.secrets.clean(text, LONGEST_ERROR)
    }

    pub(super) fn context(self) -> Context {
        let facts = self.router.all_facts(self.services);
        Context { now: self.services.clock.now(), seed: self.seed, pane: Pane::Shim(facts) }
    }

    /// A copy of the shim, as it would be with these `settings`.
    pub fn trial(self, settings: &Settings) -> Trial {
        self.services.runner.trial(settings.into(), self.context(), None)
    }

    fn observed(self) -> ObservedServer {
        let (name, status) = (self.services.name.clone(), self.router.status());
        let tools = if status == Status::Connected { self.router.tools() } else { 0 };
        ObservedServer { name, status: status.word().into(), source: SOURCE.into(), tools }
    }

    /// The shim's owner fills in `id`, `pid`, `cwd` and `journal`.
    pub fn status(self, now: Now) -> PaneStatus {
        let Services { name, settings, clock, runner, stats, .. } = self.services;
        let (now, snapshot) = (clock.peek(now), runner.snapshot());
        let mut server = self.observed();
        if self.router.is_plain() || runner.stranded().is_some() {
            server.status = "unsupervised".into();
        } else if self.router.is_dormant() {
            server.status = NOT_STARTED.into();
        } else if self.router.is_resting() {
            server.status = "exited".into();
        }
        let mut server = self.router.complete(server.joined(&snapshot, settings, now));
        server.is_remote = self.services.is_remote();
        let handshake_failed = self.standing() == Standing::NeverStarted;
        if handshake_failed && !server.is_down() && !self.services.has_pane {
            (server.phase, server.cause) = (Phase::GaveUp, Some(Cause::TimedOut));
            server.last_error = Some("the agent has stopped waiting for its handshake".into());
        }
        let servers = vec![server];
        PaneStatus {
            is_shim: true,
            client: self.router.client_name().map(Into::into),
            handshake_failed,
            reported: true,
            long_calls: LongCall::among(&self.router.calls(name), &servers, now),
            servers,
            ..runner.status(stats, settings, |text| self.clean(text))
        }
    }

    /// What the pane of its agent is told. The shim's owner fills in `journal` and `repairs_ordered`.
    #[cfg_attr(not(unix), allow(dead_code, reason = "there are no shims"))]
    pub(crate) fn status_for_pane(self, now: Now) -> ShimStatus {
        let PaneStatus { mut servers, lost, counters, tried, policy_trouble, policy_log, .. } =
            self.status(now);
        ShimStatus {
            stderr: self.router.stderr().filter(|_| servers[0].phase != Phase::Ok).map(Into::into),
            has_session: self.router.has_session(),
            server: servers.remove(0),
            is_in_call: self.router.calls_since().next().is_some(),
            was_lost: !lost.is_empty(),
            phrases: self.router.phrases().into(),
            reconnects: counters.reconnects,
            tried,
            policy_trouble,
            policy_log,
            journal: None,
            repairs_ordered: 0,
        }
    }

    /// What is wrong with the server. `server` is the command that starts it.
    pub fn problems(self, now: Now, server: Invocation) -> Vec<Problem> {
        diagnose(self.status(now), &self.facts(server), &Watched::default(), |_, _| self.log()).problems
    }

    /// The problem that a notice is about.
    pub fn explain(self, notice: &Notice, now: Now, server: Invocation) -> Option<Problem> {
        explain(notice, &self.status(now), &self.facts(server), |_, _| self.log())
    }

    fn log(self) -> Log {
        Log {
            stderr: self.router.stderr().map(Into::into),
            fault: self.router.fault().cloned(),
            agent: self.router.agent_word(),
            ..Log::default()
        }
    }

    fn facts(self, server: Invocation) -> Facts {
        let Services { name, settings, secrets, .. } = self.services;
        let args: Vec<_> = server.args.iter().map(|argument| argument.to_string_lossy()).collect();
        let entry = match &self.services.origin {
            Some(origin) => json!({ name: { "type": "http", "url": origin } }),
            None => json!({ name: { "command": server.program.to_string_lossy(), "args": args } }),
        };
        let configs = Configs { entries: Entry::all_in(&entry, false).collect(), ..Configs::default() };
        let (settings, secrets) = (settings.clone(), secrets.clone());
        Facts { configs, invocation: server, settings, prefix_set: false, secrets }
    }
}
