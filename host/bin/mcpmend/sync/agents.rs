//! Bringing the agents that run in the synced folders up to date.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use mcpmend::PaneStatus;
use mcpmend::internal::supervisor::control::{Peer, PeerError};
use mcpmend::launch::Row;
use serde::Serialize;
use tokio::time::Instant;

use super::Folder;
use crate::peers;

/// What came of it for one running pane.
#[derive(Default, Serialize)]
pub struct Loaded {
    pub id: String,
    pub missing: Vec<String>,
    /// They run on their new config now.
    pub reloaded: Vec<String>,
    /// They still run on their old one.
    pub outdated: Vec<String>,
    pub error: Option<String>,
}

/// Returns a line for each process that did not answer.
pub async fn load(folders: &mut [Folder], rows: &[&Row], reloads: bool) -> Result<Vec<String>> {
    let census = peers::census().await?;
    let places: HashMap<_, _> =
        folders.iter().enumerate().rev().map(|(at, it)| (it.path.clone(), at)).collect();
    let loads = census.panes.into_iter().filter_map(|(peer, pane)| {
        let place = *places.get(&pane.cwd.canonicalize().ok()?)?;
        let replaced = &folders[place].synced.replaced;
        let names = pane.servers.iter().map(|server| server.name.clone());
        let outdated: Vec<_> = names.filter(|name| pane.is_shim && replaced.contains(name)).collect();
        let loading = peer.clone().load(&pane.id, rows, replaced);
        (!pane.is_shim || (reloads && !outdated.is_empty())).then_some(async move {
            let mut loaded = Loaded { id: pane.id.clone(), outdated, ..Loaded::default() };
            let outcome = loaded.load(&peer, &pane, loading, reloads).await;
            (place, Loaded { error: outcome.err().map(|error| format!("{error:#}")), ..loaded })
        })
    });
    for (place, loaded) in peers::at_once(loads).await {
        folders[place].panes.push(loaded);
    }
    let suspended =
        census.suspended.iter().map(|peer| format!("process {}: its agent is suspended", peer.pid));
    Ok(census.unreachable.into_iter().chain(suspended).collect())
}

impl Loaded {
    pub fn is_done(&self, reloads: bool) -> bool {
        self.missing.is_empty() && self.error.is_none() && (self.outdated.is_empty() || !reloads)
    }

    async fn load(
        &mut self,
        peer: &Peer,
        pane: &PaneStatus,
        loading: impl Future<Output = Result<Vec<String>, PeerError>>,
        reloads: bool,
    ) -> Result<()> {
        ensure!(
            !pane.is_shim,
            "a shim keeps the command that it was started with; reconnect it from its agent"
        );
        ensure!(
            peers::own_pane().is_none(),
            "an agent can't approve servers, its own or another's; run `sync` outside it"
        );
        self.missing = loading.await?;
        self.outdated = peer.pane(&self.id).await?.outdated;
        if reloads { self.reload(peer, pane).await } else { Ok(()) }
    }

    async fn reload(&mut self, peer: &Peer, pane: &PaneStatus) -> Result<()> {
        let is_ignored = |name: &String| pane.servers.iter().any(|it| it.name == *name && it.ignored);
        let wanted: Vec<_> = self.outdated.iter().filter(|name| !is_ignored(name)).cloned().collect();
        for name in &wanted {
            peer.replace(&self.id, name, false).await?;
        }
        let has_ended = |now: &PaneStatus| {
            let has_tried = |name: &String| {
                let last = |pane: &'_ PaneStatus| {
                    pane.tried.iter().rfind(|it| it.server.as_ref() == Some(name)).cloned()
                };
                // Only the latest attempts are kept, so with many servers none of its own may be left.
                last(now) != last(pane) || (last(now).is_none() && !now.outdated.contains(name))
            };
            wanted.iter().all(has_tried)
                && now.servers.iter().all(|server| server.is_settled() || !wanted.contains(&server.name))
        };
        let after = peers::wait(peer, &self.id, Instant::now() + peers::REPAIR_WAIT, has_ended).await?;
        self.reloaded = wanted.into_iter().filter(|name| !after.outdated.contains(name)).collect();
        self.outdated = after.outdated;
        let down = after.servers.iter().filter(|it| it.is_down() && self.reloaded.contains(&it.name));
        let down: Vec<_> = down.map(|server| &*server.name).collect();
        ensure!(
            down.is_empty(),
            "down on the new config: {}; `mcpmend doctor {}` says why",
            down.join(", "),
            self.id
        );
        Ok(())
    }
}
