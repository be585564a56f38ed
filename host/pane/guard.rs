//! Carrying out a policy's actions, within rails that no policy can move.

use super::repair::Stage;
use super::requests::Asked;
use super::spawn::Spawn;
use super::{Pane, Report};
use crate::policy::wit::{self, Action, RefusalKind, Token};
use crate::protocol::{MAX_NAME_BYTES, MAX_SERVERS, Request};
use crate::resume::Unsafe;
use crate::text::shorten;

/// In characters.
const LONGEST_NOTE: usize = 2000;

/// A refusal, and its reason.
pub struct No(pub RefusalKind, pub String);

pub fn not_now(reason: &str) -> No {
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
                self.attempt(token, |pane| pane.ask(in_rate, &Request::Status, Asked::Status(Some(token))));
            }
            Action::Probe(wit::Request { token, server }) => {
                let in_rate = self.rates.probes.take(now);
                self.attempt(token, |pane| {
                    pane.check_tended(&server)?;
                    pane.ask(in_rate, &Request::Probe(&server), Asked::Probe(token))?;
                    pane.spawn.iter_mut().for_each(|spawn| spawn.roster.probed(&server, token, now));
                    Ok(())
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
    pub(super) fn attempt(&mut self, token: Token, request: impl FnOnce(&mut Self) -> Result<(), No>) {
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
        self.spawn.as_mut().expect("checked just now").requests.ask(request, Some(asked));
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

    pub(super) fn check_reconnect(&self, server: &str) -> Result<(), No> {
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

    pub(super) fn check_restart(&self) -> Result<(), No> {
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
}
