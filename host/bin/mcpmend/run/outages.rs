//! Which required servers a run has had to do without.

use std::collections::BTreeSet;

use mcpmend::Supervisor;

use crate::shared::{Agent, say};

pub struct Outages {
    supervisor: Supervisor,
    pane: String,
    required: Vec<String>,
    lost: BTreeSet<String>,
}

impl Outages {
    pub fn of(agent: &Agent, required: Vec<String>) -> Self {
        if required.is_empty() {
            say("`--fail-on-outage` has no server to watch; give `--require NAME`, or set `required`");
        }
        Self {
            supervisor: agent.supervisor().clone(),
            pane: agent.pane.id().into(),
            required,
            lost: BTreeSet::new(),
        }
    }

    /// Call it while the CLI still runs. A server that it lacks altogether counts too.
    pub fn look(&mut self) {
        let Some(pane) = self.supervisor.snapshot(&self.pane).ok().filter(|pane| pane.reported) else {
            return;
        };
        let is_up = |name: &String| {
            pane.servers.iter().any(|it| it.name == *name && it.status == "connected" && !it.is_down())
        };
        self.lost.extend(self.required.iter().filter(|name| !is_up(name)).cloned());
    }

    pub fn verdict(mut self) -> Vec<String> {
        let ever = self.supervisor.snapshot(&self.pane).into_iter().flat_map(|pane| pane.lost);
        self.lost.extend(ever.filter(|name| self.required.contains(name)));
        self.lost.into_iter().collect()
    }
}
