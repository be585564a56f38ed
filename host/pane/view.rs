//! A pane, as its operator sees it.

use std::path::PathBuf;

use super::{ConfigQuery, Now, Pane};
use crate::config::Configs;
use crate::diagnose::Facts;
use crate::observed::ObservedServer;
use crate::policy::wit::{self, Millis};
use crate::resume::Invocation;
use crate::status::{LongCall, PaneStatus, Phase, ServerStatus, Wait};
use crate::text::shorten;

const LONG_CALL: Millis = 5 * 60 * 1000;

impl Pane {
    /// The pane's owner fills in `id`, `pid`, `cwd` and `journal`.
    pub fn status(&self, now: Now) -> PaneStatus {
        let now = self.clock.peek(now);
        let snapshot = self.handover().snapshot();
        let spawn = self.spawn.as_deref();
        let decided = |name: &str| snapshot.servers.iter().find(|server| server.name == name);
        let servers = match self.observed() {
            Some(observed) => {
                observed.iter().map(|server| self.server_status(server, decided(&server.name), now)).collect()
            }
            None => snapshot
                .servers
                .iter()
                .map(|server| {
                    let (name, status) = (server.name.clone(), server.status.clone());
                    self.server_status(
                        &ObservedServer { name, status, ..ObservedServer::default() },
                        Some(server),
                        now,
                    )
                })
                .collect(),
        };
        let lacks = [
            ("probe", snapshot.lacks_probe),
            ("state_frames", spawn.is_some_and(|spawn| spawn.activity.has_state_frames == Some(false))),
        ];
        let calls = spawn.iter().flat_map(|spawn| &spawn.activity.calls);
        let ages = calls.map(|(_, call)| (&call.server, now.saturating_sub(call.since)));
        PaneStatus {
            id: String::new(),
            pid: None,
            cwd: PathBuf::new(),
            safe_profile: self.is_safe_profile(),
            policy: self.decider.policy().map(|policy| policy.info().clone()).unwrap_or_default(),
            policy_trouble: self.decider.trouble(),
            reported: self.observed().is_some(),
            servers,
            missing: self.missing.clone(),
            cli_version: spawn.and_then(|spawn| spawn.version.clone()),
            cli_lacks: lacks.into_iter().filter(|(_, lacks)| *lacks).map(|(what, _)| what.into()).collect(),
            counters: self.counters,
            tried: self.tried.iter().cloned().collect(),
            long_calls: (ages.filter(|(_, age)| *age > LONG_CALL))
                .map(|(server, age)| LongCall { server: server.clone(), seconds: age / 1000 })
                .collect(),
            journal: None,
        }
    }

    fn server_status(
        &self,
        observed: &ObservedServer,
        decided: Option<&wit::ServerSnapshot>,
        now: Millis,
    ) -> ServerStatus {
        let wait = |wait: wit::Wait| Wait {
            what: wait.what.into(),
            in_ms: wait.until.map(|until| until.saturating_sub(now)),
        };
        ServerStatus {
            name: observed.name.clone(),
            status: observed.status.clone(),
            source: observed.source.clone(),
            tools: observed.tools,
            phase: decided.map_or(Phase::Ok, |server| server.phase.into()),
            reconnects: decided.map_or(0, |server| server.reconnects),
            last_error: decided.and_then(|server| Some(shorten(server.last_error.as_ref()?, 300))),
            cause: decided.and_then(|server| server.cause).map(Into::into),
            awaiting: decided.and_then(|server| server.awaiting).map(wait),
            ignored: self.settings.ignore.contains(&observed.name),
        }
    }

    pub fn observed(&self) -> Option<&[ObservedServer]> {
        self.running()?.observed.as_deref()
    }

    /// The running spawn's, as it was given.
    pub fn invocation(&self) -> Option<&Invocation> {
        Some(&self.spawn.as_ref()?.invocation)
    }

    pub fn config_query(&self, for_restart: bool) -> Option<ConfigQuery> {
        Some(self.spawn.as_ref()?.config_query(for_restart))
    }

    /// Whether the next spawn is a restart's.
    pub fn is_restarting(&self) -> bool {
        self.resuming.is_some()
    }

    /// All that a diagnosis needs to know from inside the pane, given the `configs` on disk.
    pub fn facts(&mut self, mut configs: Configs) -> Option<Facts> {
        let spawn = self.spawn.as_deref_mut()?;
        configs.entries.extend(spawn.client_entries());
        spawn.learn(&mut self.secrets, &configs.entries);
        let env = spawn.invocation.clone().envs(spawn.settings_env.iter().flatten().cloned());
        Some(Facts {
            configs,
            invocation: env,
            settings: self.settings.clone(),
            prefix_set: self.prefix_set(),
            secrets: self.secrets.clone(),
        })
    }
}
