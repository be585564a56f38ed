//! Reaching this user's supervising processes.

use anyhow::{Context, Result};
use mcpmend::PaneStatus;
use mcpmend::supervisor::control::{Peer, PeerError, default_folder};

/// Every running pane, and a line for each process that would not say.
pub struct Census {
    pub panes: Vec<(Peer, PaneStatus)>,
    pub unreachable: Vec<String>,
}

pub fn all() -> Result<Vec<Peer>> {
    let folder = default_folder();
    Peer::all(&folder).with_context(|| format!("can't look for agents in {}", folder.display()))
}

pub async fn census() -> Result<Census> {
    let mut census = Census { panes: Vec::new(), unreachable: Vec::new() };
    for (peer, answer) in Peer::ask_all(all()?, Peer::panes).await {
        match answer {
            Ok(panes) => census.panes.extend(panes.into_iter().map(|pane| (peer.clone(), pane))),
            Err(error) => census.unreachable.push(failure(&peer, &error)),
        }
    }
    // Shorter first, so that numbers are in order.
    census.panes.sort_by(|(_, a), (_, b)| (a.id.len(), &a.id).cmp(&(b.id.len(), &b.id)));
    census.unreachable.sort();
    Ok(census)
}

pub fn failure(peer: &Peer, error: &PeerError) -> String {
    format!("process {}: {error}", peer.pid().unwrap_or_default())
}
