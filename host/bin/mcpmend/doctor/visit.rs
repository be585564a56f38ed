//! Examining one pane, and healing it.

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use mcpmend::internal::supervisor::control::Peer;
use mcpmend::status::{Awaited, ServerStatus};
use mcpmend::{HealOutcome, PaneStatus, Problem};
use serde::Serialize;
use tokio::time::Instant;

use crate::args::Doctor;
use crate::peers::{REPAIR_WAIT, wait};
use crate::{report, restart};

#[derive(Serialize)]
pub struct Visit {
    pub pane: PaneStatus,
    pub problems: Vec<Problem>,
    pub heal: Option<HealOutcome>,
    #[serde(skip)]
    pub has_repaired: bool,
}

impl Visit {
    pub async fn pay(peer: Peer, pane: PaneStatus, args: Doctor, spinner: ProgressBar) -> Result<Self> {
        let problems = peer.diagnose(&pane.id).await?;
        let mut visit = Self { pane, problems, heal: None, has_repaired: false };
        if args.heal && !visit.pane.handshake_failed {
            visit.heal(&peer, &args, &spinner).await?;
        }
        if let Some(name) = &args.server {
            let is_about = |server: &Option<String>| server.as_ref().is_none_or(|server| server == name);
            visit.pane.servers.retain(|server| server.name == *name);
            visit.pane.tried.retain(|attempt| is_about(&attempt.server));
            visit.problems.retain(|problem| is_about(&problem.server));
        }
        Ok(visit)
    }

    async fn heal(&mut self, peer: &Peer, args: &Doctor, spinner: &ProgressBar) -> Result<()> {
        let (id, chosen, deadline) =
            (self.pane.id.clone(), args.server.as_deref(), Instant::now() + REPAIR_WAIT);
        let accepts = args.accept_changes && !self.pane.is_shim;
        let outcome = match chosen.filter(|_| args.force) {
            Some(server) => {
                if accepts {
                    peer.heal(&id, chosen, accepts).await?;
                }
                let is_ignored = self.pane.servers.iter().any(|it| it.name == server && it.ignored);
                ensure!(!is_ignored, "`{server}` is left alone, by the agent's setting `ignore` or `only`");
                restart::carry_out(peer, &self.pane, server, true).await?;
                HealOutcome::Started
            }
            None => peer.heal(&id, chosen, accepts).await?,
        };
        self.heal = Some(outcome);
        if outcome != HealOutcome::Started {
            return Ok(());
        }
        // An agent that runs the doctor is not idle until the doctor ends.
        let is_busy = |server: &ServerStatus| {
            let needs_idle = server.awaiting.is_some_and(|wait| wait.what == Awaited::IdleAgent);
            chosen.is_none_or(|name| name == server.name) && !server.is_settled() && !needs_idle
        };
        let has_ended = |pane: &PaneStatus| {
            spinner.set_message(report::progress(pane));
            pane.reported && !pane.servers.iter().any(is_busy)
        };
        let after = wait(peer, &id, deadline, has_ended).await?;
        let count = |pane: &PaneStatus| (pane.counters.repairs, pane.counters.reconnects);
        self.has_repaired = args.force || count(&after) != count(&self.pane);
        (self.pane, self.problems) = (after, peer.diagnose(&id).await?);
        Ok(())
    }
}
