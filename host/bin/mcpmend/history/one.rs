//! One outage: what it was, and how it went.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};
use mcpmend::Phase;
use mcpmend::history::Episode;
use mcpmend::internal::supervisor::shim::log::{self, Source};
use mcpmend::internal::text::shell_word;
use mcpmend::journal::Entry;
use serde_json::json;

use super::list::length;
use super::story;
use crate::logs;
use crate::output::{FAINT, Output, folder, indented, paint, plain};
use crate::peers::is_inside_agent;
use crate::policy::read_journal;

/// How far the story reaches beyond the outage's notices: back to what led to it, and on to the last step.
const BEFORE: SignedDuration = SignedDuration::from_secs(30);
const AFTER: SignedDuration = SignedDuration::from_secs(1);

/// How many lines of the log are looked at, from the outage's end backwards.
const MOST_LINES: usize = 10_000;

pub fn show(id: &str, matching: &[Episode], output: &Output) -> Result<ExitCode> {
    let episode = match matching {
        [only] => only,
        [] => bail!("no outage has the id {id}; `mcpmend history` lists them"),
        _ => bail!(
            "{} outages have an id that starts with {id}; `history --json` has them whole",
            matching.len()
        ),
    };
    let (started, updated): (Timestamp, Timestamp) = (episode.started.parse()?, episode.updated.parse()?);
    let end = if episode.open { Timestamp::MAX } else { updated.checked_add(AFTER)? };
    let (entries, log) = (steps(episode, started.checked_sub(BEFORE)?, end), log_of(episode, started, end));
    let json = json!({ "episode": episode, "entries": entries, "log": Vec::from_iter(log.iter().map(logs::to_json)) });
    output.report(true, &json, || {
        let story = if log.is_empty() {
            story::from_journal(&episode.server, &entries)
        } else {
            story::from_log(&log)
        };
        let more = match (log.is_empty(), story.is_empty()) {
            (false, _) => format!("`mcpmend logs {}` has the whole log.", shell_word(&episode.server)),
            (true, true) => "No more is known of it. Its steps are kept for a week.".into(),
            (true, false) => "The server's log has nothing from that time. Only a shim keeps one.".into(),
        };
        format!("{}\n{story}{}\n", summary(episode, started), paint(FAINT, more))
    })
}

fn summary(episode: &Episode, started: Timestamp) -> String {
    let Episode { cwd, server, seconds, code, error, .. } = episode;
    let (time, down) = (started.strftime("%T on %F"), length(*seconds));
    let ending = match (episode.outcome, episode.open) {
        _ if episode.episode == 0 => "No repair could help.".into(),
        (Phase::Ok, _) => format!("It was down for {down}."),
        (_, true) => format!("It is still down, after {down}."),
        (_, false) => format!("It was still down {down} later, when the agent ended or dropped it."),
    };
    let text = format!(
        "The server \"{}\" in {} went down at {time} (UTC).\n{ending}\nIts last problem was `{}`: {}",
        plain(server),
        folder(Path::new(cwd)),
        plain(code),
        plain(error.as_deref().unwrap_or("no error was given")),
    );
    indented(&text).lines().map(|line| format!("{}\n", line.trim_start())).collect()
}

fn steps(episode: &Episode, from: Timestamp, to: Timestamp) -> Vec<Entry> {
    let files =
        episode.journal.iter().map(PathBuf::from).flat_map(|path| [path.with_extension("old.jsonl"), path]);
    let entries = files.filter_map(|file| read_journal(&file).ok()).flat_map(|journal| journal.entries);
    entries.filter(|entry| entry.at.parse().is_ok_and(|at| from <= at && at <= to)).collect()
}

/// The log from the last words of the process whose failure began the outage. A model gets none of the server's own.
fn log_of(episode: &Episode, started: Timestamp, end: Timestamp) -> Vec<log::Entry> {
    let is_during =
        |it: &log::Entry| it.pane == episode.pane && *it.cwd == plain(&episode.cwd) && it.at <= end;
    let mut log =
        logs::folder().map_or_else(Vec::new, |logs| logs.reader(&episode.server).read(MOST_LINES, is_during));
    if log.last().is_some_and(|last| last.at < started) {
        log.clear();
    }
    let first = log.partition_point(|entry| entry.at < started);
    log.drain(..first.saturating_sub(story::STDERR_LINES + 3));
    log.retain(|entry| entry.source == Source::Mcpmend || !is_inside_agent());
    log
}
