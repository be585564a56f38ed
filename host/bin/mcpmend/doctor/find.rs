//! Which pane is meant.

use anyhow::{Context, Result, anyhow};
use mcpmend::PaneStatus;
use mcpmend::internal::supervisor::control::Peer;
use mcpmend::status::ServerStatus;

use crate::peers;
use crate::shared::suggestion;

pub async fn find(id: Option<String>, server: Option<&str>) -> Result<(Peer, PaneStatus)> {
    let peers::Census { panes, unreachable } = peers::census().await?;
    let (mut chosen, others): (Vec<_>, Vec<_>) =
        panes.into_iter().partition(|(_, pane)| id.as_ref().is_none_or(|id| *id == pane.id));
    let has_server = |(_, pane): &(_, PaneStatus)| pane.servers.iter().any(|it| Some(&*it.name) == server);
    if chosen.iter().any(has_server) {
        chosen.retain(has_server);
    }
    // One agent has a shim for each server.
    let is_one_agent = chosen.iter().all(|(_, pane)| pane.is_shim && pane.pid == chosen[0].1.pid);
    if is_one_agent && chosen.len() > 1 {
        let down = chosen.iter().position(|(_, pane)| pane.servers.iter().any(ServerStatus::is_down));
        let all = chosen.len();
        return Ok(chosen.swap_remove(
            down.with_context(|| format!("none of the {all} shims is down; name one with `--server`"))?,
        ));
    }
    let help = || unreachable.first().cloned().unwrap_or_else(|| "`mcpmend status` lists them".into());
    match (chosen.pop(), chosen.len(), &id) {
        (Some(only), 0, _) => Ok(only),
        (Some(_), others, None) => Err(anyhow!(
            "{} panes are running; name one that `mcpmend status` lists, or give `--all`",
            others + 1
        )),
        (Some(_), _, Some(id)) => {
            Err(anyhow!("several processes have a pane {id}; give each embedder its own ids"))
        }
        (None, _, Some(id)) => {
            let help = suggestion(id, others.iter().map(|(_, pane)| &*pane.id))
                .filter(|_| unreachable.is_empty())
                .unwrap_or_else(help);
            Err(anyhow!("no running pane has the id {id}; {help}"))
        }
        (None, _, None) if unreachable.is_empty() => Err(anyhow!(
            "no agent is running under mcpmend; `mcpmend check` examines this project without one"
        )),
        (None, _, None) => Err(anyhow!(help())),
    }
}
