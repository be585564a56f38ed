//! Carrying out a policy's actions, within rails that no policy can move.
//!
//! A repair is checked three times: when it is asked for, once the configs on disk have been read,
//! and for a restart once more when the permission rules have been listed.

use serde_json::Value;

use super::requests::Asked;
use super::spawn::{Resuming, Spawn, TIMEOUT_VARIABLE};
use super::{Effect, Pane, Report};
use crate::config::Configs;
use crate::policy::wit::{self, Action, Millis, RefusalKind, Token};
use crate::protocol::{MAX_NAME_BYTES, MAX_SERVERS, Request};
use crate::resume::{PREFIX_VARIABLE, Session, Unsafe};
use crate::status::Attempt;
use crate::text::shorten;

/// After this long, a repair that has had no answer no longer keeps out the next.
const REPAIR_LIMIT: Millis = 120_000;

/// In characters.
const LONGEST_NOTE: usize = 2000;

/// How many attempts the doctor can show.
const HISTORY: usize = 16;

/// The one repair that is under way.
pub struct Repair {
    token: Token,
    since: Millis,
    stage: Stage,
}

enum Stage {
    VettingReconnect { server: String, limit: Option<Millis> },
    Reconnecting { server: String },
    VettingRestart,
    ListingRules(Box<Configs>),
}

impl Repair {
    pub fn server(&self) -> Option<&str> {
        match &self.stage {
            Stage::VettingReconnect { server, .. } | Stage::Reconnecting { server } => Some(server),
            Stage::VettingRestart | Stage::ListingRules(_) => None,
        }
    }
}

struct No(RefusalKind, String);

fn not_now(reason: &str) -> No {
    No(RefusalKind::NotNow, reason.into())
}

fn never(reason: &str) -> No {
    No(RefusalKind::Never, reason.into())
}

impl From<Unsafe> for No {
    fn from(why: Unsafe) -> Self {
        Self(RefusalKind::Never, why.to_string())
    }
}

impl Pane {
    pub(super) fn perform(&mut self, action: Action) {
        let now = self.clock.now();
        match action {
            Action::AskStatus(token) => {
                let in_rate = self.rates.statuses.take(now);
                self.attempt(token, |pane| pane.ask(in_rate, &Request::Status, Asked::Status(token)));
            }
            Action::Probe(wit::Request { token, server }) => {
                let in_rate = self.rates.probes.take(now);
                self.attempt(token, |pane| {
                    pane.check_tended(&server)?;
                    pane.ask(in_rate, &Request::Probe(&server), Asked::Probe(token))
                });
            }
            Action::Reconnect(wit::Reconnect { token, server, limit }) => self.attempt(token, |pane| {
                pane.check_reconnect(&server)?;
                pane.begin_repair(token, Stage::VettingReconnect { server, limit })
            }),
            Action::Restart(token) => self.attempt(token, |pane| {
                pane.check_restart()?;
                pane.begin_repair(token, Stage::VettingRestart)
            }),
            Action::Notice(notice) if notice.state == wit::Phase::Checking => {}
            Action::Notice(notice) if self.rates.notices.take(now) => self.notice(notice),
            Action::Tell(note) if self.notes.len() < MAX_SERVERS && self.rates.notes.take(now) => {
                let server = shorten(&note.server, MAX_NAME_BYTES);
                self.notes.retain(|waiting| waiting.server != server);
                self.notes.push(wit::Note { server, text: shorten(&note.text, LONGEST_NOTE) });
            }
            Action::Notice(_) | Action::Tell(_) => {
                self.decider.complain("tells too much, and some of it is dropped")
            }
            Action::Withdraw(server) => self.notes.retain(|waiting| waiting.server != server),
            Action::ReleaseInput => self.release(),
            Action::AnswerHeal(answer) => {
                // Only a heal that somebody asked for earns a restart.
                if let Some(asked) = self.heal_outcome.as_mut().filter(|asked| asked.token == answer.token) {
                    asked.outcome = answer.outcome;
                    self.may_restart |= answer.outcome == wit::HealOutcome::Started;
                }
            }
            Action::ReportMissing(mut names) => {
                names.truncate(MAX_SERVERS);
                names.sort();
                self.missing.clone_from(&names);
                self.reports.push_back(Report::Missing(names));
            }
        }
        self.flush_requests();
    }

    /// Tells the policy if `request` is refused.
    fn attempt(&mut self, token: Token, request: impl FnOnce(&mut Self) -> Result<(), No>) {
        if let Err(No(kind, reason)) = request(self) {
            self.decider.queue(wit::Event::Refusal(wit::Refusal { token, kind, reason }));
        }
    }

    fn reachable(&self) -> Result<&Spawn, No> {
        self.running().filter(|spawn| !spawn.stdin_closed).ok_or_else(|| never("no CLI takes requests"))
    }

    fn ask(&mut self, in_rate: bool, request: &Request<'_>, asked: Asked) -> Result<(), No> {
        if self.reachable()?.requests.is_full() || !in_rate {
            return Err(not_now("too many requests"));
        }
        self.spawn.iter_mut().for_each(|spawn| spawn.requests.ask(request, Some(asked)));
        Ok(())
    }

    fn check_tended(&self, server: &str) -> Result<(), No> {
        let spawn = self.reachable()?;
        if server.len() > MAX_NAME_BYTES || self.settings.ignore.iter().any(|ignored| ignored == server) {
            Err(never("the server is to be left alone"))
        } else if spawn.session.turned_off(server)
            || spawn.server(server).is_some_and(|server| server.status == "disabled")
        {
            Err(never("the server is turned off"))
        } else {
            Ok(())
        }
    }

    /// A repair is never queued: by the time that it went out, it might no longer be safe.
    fn check_line_free(&self) -> Result<&Spawn, No> {
        let spawn = self.reachable()?;
        if self.inbound.mid_line || !spawn.requests.can_send() {
            return Err(not_now("the client is talking to the CLI"));
        }
        Ok(spawn)
    }

    fn check_reconnect(&self, server: &str) -> Result<(), No> {
        self.check_tended(server)?;
        let spawn = self.check_line_free()?;
        if spawn.activity.calls.iter().any(|(_, call)| call.server == server) {
            Err(not_now("a call to the server is in flight"))
        } else if spawn.server(server).is_none() && spawn.keeps_out(server) {
            Err(never("the CLI was told not to load the server"))
        } else {
            Ok(())
        }
    }

    fn check_restart(&self) -> Result<(), No> {
        let spawn = self.check_line_free()?;
        let is_down = |name: &String| spawn.server(name).is_some_and(|server| !server.is_usable());
        if spawn.dismissed {
            Err(never("the CLI has been told to end"))
        } else if !self.may_restart {
            Err(never("the CLI has been restarted once already"))
        } else if !self.settings.required.iter().any(is_down) {
            Err(not_now("no required server is down"))
        } else if spawn.activity.idle_since().is_none() {
            Err(not_now("the agent is busy"))
        } else {
            Ok(())
        }
    }

    fn begin_repair(&mut self, token: Token, stage: Stage) -> Result<(), No> {
        let now = self.clock.now();
        let Some(spawn) = self.spawn.as_mut().filter(|spawn| spawn.repair.is_none()) else {
            return Err(not_now("another repair is out"));
        };
        let in_rate = match stage {
            Stage::VettingRestart => self.rates.restarts.take(now),
            _ => self.rates.reconnects.take(now),
        };
        if !in_rate {
            return Err(not_now("too many repairs"));
        }
        spawn.repair = Some(Repair { token, since: now, stage });
        self.reports.push_back(Report::ReadConfigs(spawn.invocation.clone()));
        Ok(())
    }

    pub(super) fn vet_repair(&mut self, configs: &Configs) {
        let Some(spawn) = &mut self.spawn else { return };
        spawn.learn_secrets(&mut self.secrets, &configs.entries);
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
        if configs.entries.iter().any(|entry| entry.read_by_reconnect_of(server) && !spawn.approves(entry)) {
            return Err(No(
                RefusalKind::ConfigChanged,
                "its config has changed since the agent started".into(),
            ));
        }
        // The CLI's limit is a variable, which flag settings can change. They replace the client's whole `env`.
        let earlier = spawn.connect_limit();
        let set_limit = |spawn: &mut Spawn, ms: Millis| {
            let mut env = spawn.session.flag_env().cloned().unwrap_or_default();
            env.insert(TIMEOUT_VARIABLE.into(), ms.to_string().into());
            spawn.requests.ask(&Request::FlagEnv(&env), None);
        };
        let limit = limit.filter(|&limit| limit < earlier);
        limit.inspect(|&limit| set_limit(spawn, limit.max(1)));
        spawn.requests.ask(&Request::Reconnect(server), Some(Asked::Reconnect(token)));
        limit.inspect(|_| set_limit(spawn, earlier));
        self.counters.reconnects += 1;
        Ok(Stage::Reconnecting { server: server.into() })
    }

    pub(super) fn reconnect_answered(&mut self, token: Token, error: Option<&str>) {
        let repair =
            self.spawn.as_mut().and_then(|spawn| spawn.repair.take_if(|repair| repair.token == token));
        if let Some(repair) = repair {
            self.remember(repair.server(), error);
        }
    }

    fn vet_restart(&mut self, configs: &Configs) -> Result<Option<Stage>, No> {
        self.check_restart()?;
        let spawn = self.spawn.as_mut().expect("checked just now");
        if !configs.entries.iter().all(|entry| spawn.approves(entry)) {
            return Err(No(
                RefusalKind::ConfigChanged,
                "a server's config has changed since the agent started".into(),
            ));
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
        self.resuming = Some(Resuming { session, approved: spawn.approved.clone() });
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
