//! The shims that have attached to one spawn, and what each has last said of its server.

use super::messages::{Outbox, Report};
use super::services::Services;
use crate::attach::{Order, ShimStatus};
use crate::claude::Status;
use crate::limits::{KEPT_LOG_LINES, MAX_SERVERS};
use crate::status::{Cause, HealOutcome, Logged, NOT_STARTED, Phase, ServerStatus};

/// Tells the shims of a supervisor apart.
pub type ShimId = u64;

/// The latest shim of each server.
#[derive(Default)]
pub struct Shims(Vec<Attached>);

struct Attached {
    id: ShimId,
    server: Box<str>,
    /// None until it has said anything.
    status: Option<Box<ShimStatus>>,
    repairs_ordered: u32,
    /// Its process has ended. What it said last may still explain why the CLI could not connect.
    is_gone: bool,
}

impl Shims {
    /// Says whether there is room for it.
    pub fn attach(&mut self, id: ShimId, server: &str) -> bool {
        let is_full = self.0.len() >= MAX_SERVERS;
        self.0.retain(|shim| *shim.server != *server && !(shim.is_gone && is_full));
        let has_room = self.0.len() < MAX_SERVERS;
        let shim = Attached { id, server: server.into(), status: None, repairs_ordered: 0, is_gone: false };
        self.0.extend(has_room.then_some(shim));
        has_room
    }

    /// The CLI is about to end the server's shim, and its next start may have none.
    pub fn forget(&mut self, server: &str) {
        self.0.retain(|shim| *shim.server != *server);
    }

    /// Returns its server, if it had a session.
    pub fn detach(&mut self, id: ShimId) -> Option<String> {
        let shim = self.0.iter_mut().find(|shim| shim.id == id)?;
        shim.is_gone = true;
        // The CLI may start that server again with no shim.
        let index = self.0.iter().position(|shim| shim.id == id && shim.has_session())?;
        Some(self.0.remove(index).server.into())
    }

    /// Keeps its new status, and adds its starts to the pane's. False if another shim has taken its place.
    pub fn update(&mut self, id: ShimId, status: &ShimStatus, services: &mut Services) -> bool {
        let Some(shim) = self.0.iter_mut().find(|shim| shim.id == id) else { return false };
        let before = shim.status.replace(status.clone().into());
        let (reconnects, tried) = before.map(|it| (it.reconnects, it.tried)).unwrap_or_default();
        services.stats.count_reconnects(status.reconnects.saturating_sub(reconnects));
        // Its starts within one of the CLI's handshakes would crowd out the rest.
        for attempt in status.tried.iter().filter(|attempt| status.has_session && !tried.contains(attempt)) {
            services.stats.remember(attempt.clone());
        }
        if status.was_lost {
            services.stats.note_loss(&shim.server);
        }
        true
    }

    /// Whether a shim stood in front of the server's last start.
    pub fn has(&self, server: &str) -> bool {
        self.latest(server).is_some()
    }

    /// What the server's latest shim has said, even if that is gone.
    pub fn last_words(&self, server: &str) -> Option<&ShimStatus> {
        self.latest(server)?.status.as_deref()
    }

    /// What that shim has said, if its server's last start has failed. That is more to the point than the CLI's error.
    pub fn failed_start(&self, server: &str) -> Option<&ShimStatus> {
        self.last_words(server).filter(|status| status.server.is(Status::Failed))
    }

    /// The status of a shim that the CLI is connected to. Only that shim knows how its server is.
    pub fn in_charge_of(&self, server: &str) -> Option<&ShimStatus> {
        self.last_words(server).filter(|status| status.has_session)
    }

    pub fn policy_trouble(&self) -> Option<String> {
        self.0
            .iter()
            .filter(|shim| !shim.is_gone)
            .find_map(|shim| shim.status.as_ref()?.policy_trouble.clone())
    }

    /// The latest lines among the pane's `own` and those of the shims.
    pub fn policy_log(&self, own: &[Logged]) -> Vec<Logged> {
        let of_shims = self.0.iter().flat_map(|shim| &shim.status).flat_map(|status| &status.policy_log);
        let mut lines = Vec::from_iter(own.iter().chain(of_shims));
        lines.sort_by_key(|line| &line.timestamp);
        lines[lines.len().saturating_sub(KEPT_LOG_LINES)..].iter().copied().cloned().collect()
    }

    /// Corrects the pane's own row for a server with what its shim knows.
    pub fn amend(&self, row: ServerStatus) -> ServerStatus {
        let Some(shim) = self.latest(&row.name) else { return row };
        match &shim.status {
            Some(status) if status.has_session && row.phase == Phase::Ok && row.is(Status::Connected) => {
                let phase = if shim.owes_repair() { Phase::Checking } else { status.server.phase };
                ServerStatus { source: row.source, tools: row.tools, phase, ..status.server.clone() }
            }
            // The shim is trying again within the CLI's first handshake, which the ladder has yet to hear the end of.
            Some(status)
                if !status.has_session && row.phase == Phase::Checking && status.server.is_down() =>
            {
                let ServerStatus { last_error, cause, .. } = status.server.clone();
                ServerStatus { phase: Phase::Healing, last_error, cause, ..shim.with_process(row) }
            }
            _ => shim.with_process(row),
        }
    }

    pub fn order_all(&self, order: &Order, out: &mut Outbox) {
        self.0.iter().for_each(|shim| out.report(Report::Order(shim.id, order.clone())));
    }

    /// Passes a person's request on to the shims whose servers are down, or to that of one server.
    pub fn heal(&mut self, server: Option<&str>, out: &mut Outbox) -> Option<HealOutcome> {
        let meant = self.0.iter_mut().filter(|shim| server.is_none_or(|server| *shim.server == *server));
        let outcomes = meant.filter_map(|shim| {
            let outcome = shim.outcome_of_heal()?;
            if outcome == HealOutcome::Started {
                shim.order_repair(Order::Heal, out);
            }
            Some(outcome)
        });
        outcomes.min_by_key(|outcome| *outcome != HealOutcome::Started)
    }

    /// Says whether the server has a shim that can replace its process.
    pub fn replace(&mut self, server: &str, cuts_calls: bool, out: &mut Outbox) -> bool {
        let shim = self.0.iter_mut().find(|shim| *shim.server == *server && shim.has_session());
        shim.map(|shim| shim.order_repair(Order::Replace { cuts_calls }, out)).is_some()
    }

    fn latest(&self, server: &str) -> Option<&Attached> {
        self.0.iter().find(|shim| *shim.server == *server)
    }
}

impl Attached {
    fn with_process(&self, row: ServerStatus) -> ServerStatus {
        let own = self.status.as_ref().map(|status| &status.server);
        let process = own.filter(|_| !self.is_gone).and_then(|own| own.process.clone());
        ServerStatus {
            has_shim: !self.is_gone,
            process,
            last_exit: own.and_then(|own| own.last_exit.clone()),
            ..row
        }
    }

    fn has_session(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.has_session)
    }

    fn order_repair(&mut self, order: Order, out: &mut Outbox) {
        self.repairs_ordered += 1;
        out.report(Report::Order(self.id, order));
    }

    /// Whether its status is from before the last repair that it was ordered to make.
    fn owes_repair(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.repairs_ordered < self.repairs_ordered)
    }

    /// The caller can't wait for the shim's own answer, so this goes by its last status. None if there is nothing to repair.
    fn outcome_of_heal(&self) -> Option<HealOutcome> {
        let ShimStatus { server, is_in_call, has_session, .. } = self.status.as_deref()?;
        if !has_session {
            return (!self.is_gone && server.is_down()).then_some(HealOutcome::AlreadyHealing);
        }
        let is_silent = server.phase != Phase::Ok && server.cause == Some(Cause::Frozen) && !is_in_call;
        match Status::of(&server.status) {
            _ if self.owes_repair() => Some(HealOutcome::AlreadyHealing),
            _ if is_silent => Some(HealOutcome::Started),
            Status::Pending => Some(HealOutcome::AlreadyHealing),
            Status::Connected => None,
            _ if server.status == NOT_STARTED => None,
            _ => Some(HealOutcome::Started),
        }
    }
}
