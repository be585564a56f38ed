//! Notices, pages and notes on their way to the operator, from the pane's policy and from its shims.

use super::episodes::Source;
use super::link::Outbound;
use super::messages::Report;
use super::services::Services;
use super::shims::ShimId;
use super::spawn::Spawn;
use crate::attach::{News, Update};
use crate::claude::Status;
use crate::limits::LONGEST_ERROR;
use crate::policy::types::{Note, Notice, Phase};
use crate::settings::RESERVED_NAME;
use crate::status;

/// The parts of a pane that telling takes.
pub struct Telling<'a> {
    pub spawn: Option<&'a mut Spawn>,
    pub outbound: &'a mut Outbound,
    pub services: &'a mut Services,
    pub is_safe_profile: bool,
}

impl Telling<'_> {
    pub fn notice_of_ladder(&mut self, notice: Notice) {
        let is_back = notice.state == Phase::Ok;
        if let Some(spawn) = &mut self.spawn {
            spawn.noticed(&notice.server, !is_back);
            // A shim can answer the CLI's handshake from memory, while its server is still down.
            if is_back && spawn.shims().in_charge_of(&notice.server).is_some_and(|shim| shim.server.is_down())
            {
                return;
            }
        }
        let admitted = self.services.episodes.admit(Source::Ladder, notice);
        self.show(admitted);
    }

    pub fn page(&mut self, source: Source, server: String) {
        if self.services.episodes.admit_page(source, &server) {
            self.services.out.report(Report::Page(server));
        }
    }

    pub fn hear_shim(&mut self, id: ShimId, Update { status, news }: Update) {
        let (server, source) = (&status.server.name, Source::Shim(id));
        let Some(spawn) = &mut self.spawn else { return };
        let begins_session = status.has_session && spawn.shims().in_charge_of(server).is_none();
        if !spawn.shims_mut().update(id, &status, self.services) {
            return;
        } else if begins_session {
            spawn.session_began(server);
        }
        let is_early = !status.has_session || begins_session;
        for item in news {
            match item {
                News::Notice(mut notice) => {
                    notice.error =
                        notice.error.map(|error| self.services.secrets.clean(&error, LONGEST_ERROR));
                    let admitted = match is_early {
                        true => self.services.episodes.admit_before_session(id, notice),
                        false => self.services.episodes.admit(source, notice),
                    };
                    self.show(admitted);
                }
                News::Page => self.page(source, server.clone()),
                News::CallFailed => self.services.out.report(Report::CallFailed(server.clone())),
                News::Note(text) => {
                    self.services.out.report(Report::Note(Note { server: server.clone(), text }))
                }
            }
        }
        let is_up = status.server.is(Status::Connected) || !status.server.is_down();
        if begins_session
            && let Some((notice, is_paged)) = self.services.episodes.session_began(server, is_up)
        {
            let admitted = self.services.episodes.admit(source, notice);
            self.show(admitted);
            if is_paged {
                self.page(source, server.clone());
            }
        }
        self.follow_tries();
    }

    fn show(&mut self, notice: Option<Notice>) {
        let Some(notice) = notice else { return };
        let Services { stats, clock, out, .. } = self.services;
        let notice = stats.notice(notice, self.is_safe_profile, clock.timestamp());
        out.report(Report::Notice(notice.clone()));
        self.write(notice);
    }

    /// A notice comes only with a change of state, and AgentMux's interface also shows each try.
    pub fn follow_tries(&mut self) {
        let Services { agentmux, runner, clock, .. } = self.services;
        let Some(frames) = agentmux.as_mut().filter(|frames| frames.is_healing()) else { return };
        let of_shim = self.spawn.as_ref().and_then(|spawn| spawn.shims().in_charge_of(RESERVED_NAME));
        let of_ladder = runner.snapshot().servers.into_iter().find(|server| server.name == RESERVED_NAME);
        let tries = of_shim.map(|shim| shim.server.reconnects).max(of_ladder.map(|server| server.reconnects));
        frames
            .follow_tries(tries.unwrap_or(0), clock.timestamp())
            .into_iter()
            .for_each(|notice| self.write(notice));
    }

    fn write(&mut self, notice: status::Notice) {
        let frame =
            self.services.agentmux.as_mut().map_or_else(|| notice.frame(), |frames| frames.frame(&notice));
        self.outbound.show(notice, frame, &mut self.services.out);
    }
}
