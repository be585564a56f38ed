//! Examining one pane, and healing it.

use anyhow::{Result, bail, ensure};
use indicatif::ProgressBar;
use mcpmend::internal::supervisor::control::Peer;
use mcpmend::status::{Attempt, Awaited, ServerStatus};
use mcpmend::{HealOutcome, PaneStatus, Problem};
use serde::Serialize;
use tokio::time::Instant;

use crate::args::Doctor;
use crate::peers::{REPAIR_WAIT, is_inside_agent, wait};
use crate::report;
use crate::shared::suggestion;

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
        if let Some(name) = &args.server {
            visit.must_have(name)?;
        }
        if args.heal {
            visit.heal(&peer, &args, &spinner).await?;
        }
        if is_inside_agent() {
            visit.problems.iter_mut().for_each(withhold_output);
        }
        if let Some(name) = &args.server {
            let is_about = |server: &Option<String>| server.as_ref().is_none_or(|server| server == name);
            visit.pane.servers.retain(|server| server.name == *name);
            visit.pane.tried.retain(|attempt| is_about(&attempt.server));
            visit.problems.retain(|problem| is_about(&problem.server));
        }
        Ok(visit)
    }

    fn must_have(&self, name: &str) -> Result<()> {
        let names = self.pane.servers.iter().map(|server| &*server.name);
        let names = names.chain(self.problems.iter().filter_map(|problem| problem.server.as_deref()));
        if self.pane.reported && !names.clone().any(|known| known == name) {
            let help =
                suggestion(name, names).unwrap_or_else(|| "leave out `--server` to see them all".into());
            bail!("the pane {} has no server `{name}`; {help}", self.pane.id);
        }
        Ok(())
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
                self.force(peer, server, deadline).await?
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

    async fn force(&self, peer: &Peer, server: &str, deadline: Instant) -> Result<HealOutcome> {
        let is_ignored = self.pane.servers.iter().any(|it| it.name == server && it.ignored);
        ensure!(!is_ignored, "`{server}` is in the agent's `ignore` setting, so it is left alone");
        let last_try = |pane: &PaneStatus| -> Option<Attempt> {
            pane.tried.iter().rfind(|attempt| attempt.server.as_deref() == Some(server)).cloned()
        };
        let has_tried = |pane: &PaneStatus| last_try(pane) != last_try(&self.pane);
        peer.replace(&self.pane.id, server, true).await?;
        let after = wait(peer, &self.pane.id, deadline, has_tried).await?;
        ensure!(has_tried(&after), "the policy {} has not reconnected `{server}`", after.policy);
        let failure = last_try(&after).and_then(|attempt| attempt.error);
        match failure.filter(|_| after.counters.reconnects == self.pane.counters.reconnects) {
            Some(refusal) => bail!("`{server}` was not reconnected: {refusal}"),
            None => Ok(HealOutcome::Started),
        }
    }
}

/// A note tells the model to run the doctor, and what a server prints may hold anything. A problem quotes that behind `| `.
fn withhold_output(problem: &mut Problem) {
    if let Some((before, _)) = problem.message.split_once("\n| ") {
        problem.message =
            format!("{before} (shown only to a person, who runs `mcpmend doctor` outside the agent)");
    }
}
