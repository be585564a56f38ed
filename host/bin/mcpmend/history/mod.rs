//! `mcpmend history`: the episodes of all agents, running or gone.

mod list;
mod one;
mod story;

use std::collections::HashSet;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use jiff::Timestamp;
use mcpmend::history::{Episode, History, Recalled};

use crate::output::Output;
use crate::shared::{say, state_folder};
use crate::{args, logs, peers, when};

pub fn open() -> Result<History> {
    state_folder("history").map(History::at).context("there is no home to keep a history in; set HOME")
}

pub async fn history(args: &args::History, output: &Output) -> Result<ExitCode> {
    let now = Timestamp::now();
    let since = args.since.as_deref().map(|text| when::since(text, now)).transpose()?;
    let project = logs::project(args.project.as_deref())?;

    let Recalled { mut episodes, unreadable, .. } =
        open()?.episodes(since.map(Into::into)).context("can't read the history")?;
    episodes.retain(|episode| {
        args.id.as_ref().is_none_or(|id| episode.id.starts_with(id))
            && args.server.as_ref().is_none_or(|server| episode.server == *server)
            && project.as_ref().is_none_or(|project| Path::new(&episode.cwd).starts_with(project))
    });
    if episodes.iter().any(|episode| episode.open) {
        bring_up_to_date(&mut episodes, now).await;
        episodes.retain(|it| it.open || since.is_none() || it.updated.parse().ok() >= since);
    }
    // Freeing them one by one would only hold up the exit.
    let episodes = episodes.leak();
    match &args.id {
        Some(id) => one::show(id, episodes, output),
        None => list::show(
            since.is_some() || project.is_some() || args.server.is_some(),
            episodes,
            unreadable,
            output,
        ),
    }
}

/// An agent that was killed has left its episodes open. Those of one that runs have gone on since their last record.
async fn bring_up_to_date(episodes: &mut [Episode], now: Timestamp) {
    let census = peers::census().await.unwrap_or_default();
    census.unreachable.iter().for_each(|line| say(line));
    let mut down = HashSet::new();
    for (_, pane) in &census.panes {
        let servers = pane.servers.iter().filter(|server| server.is_down());
        down.extend(servers.map(|server| (pane.id.clone(), pane.cwd.clone(), server.name.clone())));
    }
    // Process ids come round again, so only the latest counts.
    for episode in episodes.iter_mut().rev().filter(|episode| episode.open) {
        episode.open = down.remove(&(episode.pane.clone(), (&episode.cwd).into(), episode.server.clone()))
            || census.has_missed(&episode.pane);
        if let (true, Ok(updated)) = (episode.open, episode.updated.parse()) {
            episode.seconds = (episode.seconds + now.duration_since(updated).as_secs_f64().max(0.0)).round();
        }
    }
}
