//! A reconnect or restart, from the policy's request to the CLI.
//!
//! It is checked when it is asked for, again once the configs on disk have been read, and for a
//! restart once more when the permission rules have been listed.

use serde_json::Value;

use super::guard::{No, not_now};
use super::requests::Asked;
use super::roster::Watch;
use super::spawn::{Resuming, Spawn, TIMEOUT_VARIABLE};
use super::{Effect, Pane, Report};
use crate::config::{Configs, Entry, Launch};
use crate::policy::wit::{Millis, RefusalKind, Token};
use crate::protocol::Request;
use crate::resume::{Invocation, PREFIX_VARIABLE, Session};
use crate::status::Attempt;
use crate::text::shorten;

/// After this long, a repair that has had no answer no longer keeps out the next.
pub const REPAIR_LIMIT: Millis = 120_000;

/// How many attempts the doctor can show.
const HISTORY: usize = 16;

/// Which configs to read.
pub struct ConfigQuery {
    pub invocation: Invocation,
    /// A restart also reads plugins and agents.
    pub for_restart: bool,
    /// The CLI may have moved to a worktree.
    pub has_moved: bool,
}

/// The one repair that is under way.
pub struct Repair {
    token: Token,
    since: Millis,
    stage: Stage,
}

pub enum Stage {
    VettingReconnect { server: String, limit: Option<Millis> },
    Reconnecting { server: String },
    VettingRestart,
    ListingRules(Box<Configs>),
}

impl Repair {
    pub fn blocks_input(&self) -> bool {
        matches!(self.stage, Stage::Reconnecting { .. })
    }

    pub fn server(&self) -> Option<&str> {
        match &self.stage {
            Stage::VettingReconnect { server, .. } | Stage::Reconnecting { server } => Some(server),
            Stage::VettingRestart | Stage::ListingRules(_) => None,
        }
    }
}

impl Pane {
    pub(super) fn begin_repair(&mut self, token: Token, stage: Stage) -> Result<(), No> {
        let now = self.clock.now();
        let Some(spawn) = self.spawn.as_mut().filter(|spawn| spawn.repair.is_none()) else {
            return Err(not_now("another repair is out"));
        };
        let repair = Repair { token, since: now, stage };
        let in_rate = match repair.server().map(|server| spawn.roster.get(server)) {
            None => self.rates.restarts.take(now),
            Some(None) => self.rates.reconnects.take(now),
            Some(Some(record)) => record.reconnects.take(now),
        };
        if !in_rate {
            return Err(not_now("too many repairs"));
        }
        self.reports.push_back(Report::ReadConfigs(spawn.config_query(repair.server().is_none())));
        spawn.repair = Some(repair);
        Ok(())
    }

    pub(super) fn configs_read(&mut self, configs: &Configs) {
        let Some(spawn) = &mut self.spawn else { return };
        spawn.learn(&mut self.secrets, &configs.entries);
        // Only now is it known where the worktree is. What it holds before any turn is what the CLI started with.
        if std::mem::take(&mut spawn.moves_at_start) && !spawn.session.has_turns() {
            let found = configs.entries.iter().filter(|entry| entry.name.is_some());
            spawn.approve(&found.map(Entry::fingerprint).collect::<Vec<_>>());
        }
        if configs.for_restart == spawn.repair.as_ref().is_some_and(|repair| repair.server().is_none()) {
            self.vet_repair(configs);
        }
    }

    fn vet_repair(&mut self, configs: &Configs) {
        let Some(spawn) = &mut self.spawn else { return };
        let is_vetting = |repair: &mut Repair| {
            matches!(repair.stage, Stage::VettingReconnect { .. } | Stage::VettingRestart)
        };
        let Some(repair) = spawn.repair.take_if(is_vetting) else { return };
        self.advance(repair, |pane, repair| match &repair.stage {
            Stage::VettingReconnect { server, limit } => {
                pane.reconnect(repair.token, server, *limit, configs).map(Some)
            }
            _ => pane.vet_restart(configs),
        });
    }

    pub(super) fn rules_listed(&mut self, listing: Option<&Value>) {
        let Some(spawn) = &mut self.spawn else { return };
        let Some(repair) = spawn.repair.take_if(|repair| matches!(repair.stage, Stage::ListingRules(_)))
        else {
            return;
        };
        let rules = Session::check_rules(listing, &spawn.invocation);
        self.advance(repair, |pane, repair| {
            rules?;
            let Stage::ListingRules(configs) = &repair.stage else { unreachable!("taken for this stage") };
            pane.restart(configs).map(|()| None)
        });
    }

    /// Takes a repair to the stage that `next` gives, ends it, or refuses it on the record.
    fn advance(
        &mut self,
        repair: Repair,
        next: impl FnOnce(&mut Self, &Repair) -> Result<Option<Stage>, No>,
    ) {
        self.attempt(repair.token, |pane| {
            let stage = next(pane, &repair).inspect_err(|No(kind, reason)| {
                if *kind != RefusalKind::NotNow {
                    pane.remember(repair.server(), Some(&format!("refused, as {reason}")));
                }
            })?;
            if let (Some(spawn), Some(stage)) = (&mut pane.spawn, stage) {
                spawn.repair = Some(Repair { stage, ..repair });
            }
            Ok(())
        });
    }

    fn reconnect(
        &mut self,
        token: Token,
        server: &str,
        limit: Option<Millis>,
        configs: &Configs,
    ) -> Result<Stage, No> {
        self.check_reconnect(server)?;
        let spawn = self.spawn.as_mut().expect("checked just now");
        let mut read = configs.entries.iter().filter(|entry| entry.read_by_reconnect_of(server));
        if let Some(entry) = read.clone().find(|entry| !spawn.approves(entry)) {
            return Err(config_changed(entry, "its"));
        }
        let newcomer = read
            .next_back()
            .filter(|entry| spawn.server(server).is_none() && entry.config["command"].is_string());
        let newcomer = newcomer.map(|entry| Launch::new(server, &entry.config, Box::default()));
        // The CLI's limit is a variable, which flag settings can change. They replace the client's whole `env`.
        let earlier = spawn.connect_limit();
        let set_limit = |spawn: &mut Spawn, ms: Millis| {
            let mut env = spawn.session.flag_env().cloned().unwrap_or_default();
            env.insert(TIMEOUT_VARIABLE.into(), ms.to_string().into());
            spawn.requests.ask(&Request::FlagEnv(&env), None);
        };
        let limit = limit.filter(|&limit| limit < earlier);
        if let Some(limit) = limit {
            set_limit(spawn, limit.max(1));
        }
        spawn.requests.ask(&Request::Reconnect(server), Some(Asked::Reconnect(token)));
        if limit.is_some() {
            set_limit(spawn, earlier);
        }
        self.counters.reconnects += 1;
        self.watch(Watch::Replacing { server: server.into(), newcomer });
        self.replacing(server);
        Ok(Stage::Reconnecting { server: server.into() })
    }

    pub(super) fn reconnect_answered(&mut self, token: Token, error: Option<&str>) {
        let repair =
            self.spawn.as_mut().and_then(|spawn| spawn.repair.take_if(|repair| repair.token == token));
        if let Some(repair) = repair {
            self.replaced(repair.server(), error.is_none());
            self.interrupt_unblocked();
            self.remember(repair.server(), error);
        }
    }

    fn vet_restart(&mut self, configs: &Configs) -> Result<Option<Stage>, No> {
        self.check_restart()?;
        let spawn = self.spawn.as_mut().expect("checked just now");
        if let Some(entry) = configs.entries.iter().find(|entry| !spawn.approves(entry)) {
            return Err(config_changed(entry, "a server's"));
        }
        if !spawn.session.has_turns() {
            return self.restart(configs).map(|()| None);
        }
        spawn.session.restart(&spawn.invocation)?;
        spawn.requests.ask(&Request::PermissionRules, Some(Asked::PermissionRules));
        Ok(Some(Stage::ListingRules(configs.clone().into())))
    }

    fn restart(&mut self, configs: &Configs) -> Result<(), No> {
        self.check_restart()?;
        let goes_safe = self.settings.drop_prefix && (self.profile.is_custom() || self.prefix_set());
        let spawn = self.spawn.as_ref().expect("checked just now");
        let next = spawn.session.restart(&spawn.invocation)?;
        let mut session = spawn.session.clone();
        if goes_safe {
            self.profile.prefix_in_settings |=
                spawn.settings_env.is_none() || spawn.setting(PREFIX_VARIABLE).is_some();
            self.profile.apply(&mut next.clone(), configs)?;
            self.profile.safe = true;
            if !self.profile.is_custom() {
                session.drop_prefix(&next);
            }
        }
        let called = spawn.roster.called().map(Into::into).collect();
        self.resuming = Some(Resuming { session, approved: spawn.approved.clone(), called });
        self.watch(Watch::Restarting);
        self.may_restart = false;
        self.counters.restarts += 1;
        self.remember(None, None);
        self.effects.push(Effect::Restart(next));
        Ok(())
    }

    pub(super) fn repair_deadline(&self) -> Option<Millis> {
        Some(self.running()?.repair.as_ref()?.since + REPAIR_LIMIT)
    }

    pub(super) fn expire_repair(&mut self) {
        if self.repair_deadline().is_some_and(|deadline| self.clock.now() >= deadline)
            && let Some(repair) = self.running_mut().and_then(|spawn| spawn.repair.take())
        {
            // It may yet connect, so its process is left alone.
            self.replaced(repair.server(), true);
            self.remember(repair.server(), Some("no answer"));
        }
    }

    pub(super) fn remember(&mut self, server: Option<&str>, error: Option<&str>) {
        if self.tried.len() == HISTORY {
            self.tried.pop_front();
        }
        self.tried.push_back(Attempt {
            timestamp: self.clock.timestamp(),
            server: server.map(Into::into),
            error: error.map(|error| shorten(&self.secrets.remove(error), 300)),
        });
    }
}

fn config_changed(entry: &Entry, whose: &str) -> No {
    let changed = || format!("{whose} config has changed since the agent started");
    No(RefusalKind::ConfigChanged, entry.objection.map_or_else(changed, Into::into))
}
