//! Following a server's files. An event is only a reason to look at them again, so it does not matter how an editor saves.

use std::path::Path;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mcpmend::internal::supervisor::shim::FileNews;
use notify::event::ModifyKind;
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::mpsc::UnboundedSender;

use super::sources::Sources;
use crate::output::count;
use crate::shared::glob::Glob;
use crate::shared::say;

/// The first look at a change comes at once, as a call may be right behind it. The next waits at least this long,
/// and longer after a look that has taken long.
const PACE: Duration = Duration::from_millis(10);

/// With this many events waiting, further ones are dropped, and the files are looked at in any case.
const MOST_EVENTS: usize = 256;

/// Returns only if the files can't be watched. `command` is the hash of the rest of the server.
pub fn watch(folder: &Path, globs: &[String], command: u64, news: &UnboundedSender<FileNews>) {
    let mut has_hashed = false;
    let followed = follow(folder, globs, |sources, text| {
        has_hashed = true;
        let _ = news.send(FileNews::Hash(command ^ sources.hash()));
        text.into_iter().for_each(|text| drop(news.send(FileNews::Log(text))));
    });
    if let Err(error) = followed {
        say(&format!("this server is not restarted when its files change: {error:#}"));
        let hash = (!has_hashed).then_some(FileNews::Hash(command));
        let log = FileNews::Log(format!("It is not restarted when its files change: {error:#}."));
        hash.into_iter().chain([log]).for_each(|it| drop(news.send(it)));
    }
}

/// `tell` gets the files at first and after each change, with any sentence for the log.
fn follow(folder: &Path, globs: &[String], mut tell: impl FnMut(&Sources, Option<String>)) -> Result<()> {
    let globs = globs.iter().map(|text| Glob::parse(text)).collect::<Result<Vec<_>>>()?;
    let (sender, events) = sync_channel(MOST_EVENTS);
    let config = Config::default().with_event_kinds(EventKindMask::CORE);
    let mut watcher = RecommendedWatcher::new(move |event| drop(sender.try_send(event)), config)?;
    let mut scan = |before: &Sources| {
        before.scan(folder, &globs, |path| match watcher.watch(path, RecursiveMode::NonRecursive) {
            // It may have been removed just now, or be closed to this user.
            Err(error) if path.read_dir().is_ok() => Err(error.into()),
            _ => Ok(()),
        })
    };
    let (mut sources, mut last_named) = (scan(&Sources::default())?, None);
    tell(
        &sources,
        Some(format!("Its globs match {}, in {}.", count(sources.len(), "file"), folder.display())),
    );
    loop {
        await_change(&events, &sources)?;
        let began = Instant::now();
        let latest = scan(&sources)?;
        if let Some(path) = latest.difference(&sources) {
            // A file that changes all the time must not flood the log.
            let is_news = last_named
                .replace((path.clone(), began))
                .is_none_or(|(last, at)| last != *path || at.elapsed().as_secs() > 0);
            let name = path.strip_prefix(folder).unwrap_or(path).display();
            tell(&latest, is_news.then(|| format!("{name} has changed.")));
        }
        sources = latest;
        std::thread::sleep(PACE.max(4 * began.elapsed()));
    }
}

/// A write to a file that does not match, such as a log, is no reason to look.
fn await_change(events: &Receiver<notify::Result<Event>>, sources: &Sources) -> Result<()> {
    let matters = |event: &notify::Result<Event>| match event {
        Ok(Event { kind: EventKind::Modify(ModifyKind::Data(_)), paths, .. }) => {
            paths.iter().any(|path| sources.has(path))
        }
        _ => true,
    };
    loop {
        let first = events.recv().context("the watcher has ended")?;
        let waiting = Vec::from_iter(events.try_iter().take(MOST_EVENTS));
        if waiting.len() == MOST_EVENTS || waiting.iter().chain([&first]).any(matters) {
            return Ok(());
        }
    }
}
