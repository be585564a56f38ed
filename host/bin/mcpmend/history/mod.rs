//! `mcpmend history`: the episodes of all agents, running or gone.

mod list;
mod one;

use std::collections::HashSet;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, civil};
use mcpmend::history::{Episode, History, Recalled};

use crate::output::Output;
use crate::shared::{say, state_folder};
use crate::{args, peers};

pub fn open() -> Result<History> {
    state_folder("history").map(History::at).context("there is no home to keep a history in; set HOME")
}

pub async fn history(args: &args::History, output: &Output) -> Result<ExitCode> {
    let now = Timestamp::now();
    let since = args.since.as_deref().map(|text| {
        moment(text.trim(), now).with_context(|| {
            format!("`--since {text}` is neither a length of time, such as 12h or 7d, nor a date, such as 2026-01-31")
        })
    });
    let since = since.transpose()?;
    // The folder may be gone by now.
    let project = args.project.as_ref().map(|dir| dir.canonicalize().or_else(|_| std::path::absolute(dir)));
    let project = project.transpose().context("can't use `--project`")?;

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

fn moment(text: &str, now: Timestamp) -> Option<Timestamp> {
    let ago = || now.to_zoned(TimeZone::UTC).checked_sub(text.parse::<Span>().ok()?.abs()).ok();
    let in_utc = || text.parse::<civil::DateTime>().ok()?.to_zoned(TimeZone::UTC).ok();
    text.parse().ok().or_else(|| Some(ago().or_else(in_utc)?.timestamp()))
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
