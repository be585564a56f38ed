//! A shim as its policy, its operator and its owner see it.

use std::sync::Arc;

use serde_json::json;

use super::common::{Common, SOURCE};
use super::link::Link;
use crate::claude::config::{Configs, Entry};
use crate::claude::logs::Log;
use crate::claude::{Invocation, ObservedServer, Status};
use crate::decider::{Now, Trial};
use crate::diagnose::{Facts, Watched, diagnose, explain};
use crate::limits::LONGEST_ERROR;
use crate::policy::Policy;
use crate::policy::types::{Context, Pane, Shim};
use crate::settings::Settings;
use crate::status::{LongCall, Notice, PaneStatus, Problem};

#[derive(Clone, Copy)]
pub struct View<'a> {
    seed: u64,
    link: &'a Link,
    common: &'a Common,
}

impl<'a> View<'a> {
    pub(super) fn new(seed: u64, link: &'a Link, common: &'a Common) -> Self {
        Self { seed, link, common }
    }

    pub fn settings(self) -> &'a Arc<Settings> {
        &self.common.settings
    }

    pub fn policy(self) -> Option<&'a Arc<Policy>> {
        self.common.decider.policy()
    }

    /// When the next tick is due, in the terms of [`Now::ms`].
    pub fn deadline(self) -> Option<u64> {
        self.common.clock.deadline()
    }

    /// An error's text, cut short, without the secrets that the shim knows.
    pub fn clean(self, text: &str) -> String {
        self.common.secrets.clean(text, LONGEST_ERROR)
    }

    pub(super) fn context(self) -> Context {
        let facts = Shim { calls: self.link.calls(&self.common.name), ..self.link.facts(self.common) };
        Context { now: self.common.clock.now(), seed: self.seed, pane: Pane::Shim(facts) }
    }

    /// A copy of the shim, as it would be with these `settings`.
    pub fn trial(self, settings: &Settings) -> Trial {
        self.common.decider.trial(settings.into(), self.context(), None)
    }

    fn observed(self) -> ObservedServer {
        let (name, status) = (self.common.name.clone(), self.link.status());
        let tools = if status == Status::Connected { self.link.tools() } else { 0 };
        ObservedServer { name, status: status.word().into(), source: SOURCE.into(), tools }
    }

    /// The shim's owner fills in `id`, `pid`, `cwd` and `journal`.
    pub fn status(self, now: Now) -> PaneStatus {
        let Common { name, settings, clock, decider, ledger, .. } = self.common;
        let (now, snapshot) = (clock.peek(now), decider.snapshot());
        let mut server = self.observed();
        if self.link.is_plain() || decider.stranded().is_some() {
            server.status = "unsupervised".into();
        } else if self.link.is_resting() {
            server.status = "exited".into();
        }
        let servers = vec![server.joined(&snapshot, settings, now)];
        PaneStatus {
            is_shim: true,
            reported: true,
            long_calls: LongCall::among(&self.link.calls(name), &servers, now),
            servers,
            ..decider.status(ledger, settings, |text| self.clean(text))
        }
    }

    /// What is wrong with the `server`, which was started in this way.
    pub fn problems(self, now: Now, server: Invocation) -> Vec<Problem> {
        diagnose(self.status(now), &self.facts(server), &Watched::default(), |_, _| self.log()).problems
    }

    /// The problem that a notice is about.
    pub fn explain(self, notice: &Notice, now: Now, server: Invocation) -> Option<Problem> {
        explain(notice, &self.status(now), &self.facts(server), |_, _| self.log())
    }

    fn log(self) -> Log {
        Log { stderr: self.link.stderr().map(Into::into), ..Log::default() }
    }

    fn facts(self, server: Invocation) -> Facts {
        let Common { name, settings, secrets, .. } = self.common;
        let args: Vec<_> = server.args.iter().map(|argument| argument.to_string_lossy()).collect();
        let entry = json!({ name: { "command": server.program.to_string_lossy(), "args": args } });
        let configs = Configs { entries: Entry::all_in(&entry, false).collect(), ..Configs::default() };
        let (settings, secrets) = (settings.clone(), secrets.clone());
        Facts { configs, invocation: server, settings, prefix_set: false, secrets }
    }
}
