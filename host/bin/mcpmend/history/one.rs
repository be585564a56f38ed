//! One episode, with its steps from its pane's journal.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};
use mcpmend::history::Episode;
use mcpmend::journal::Entry;
use serde_json::json;

use super::list::{length, outcome};
use crate::output::{Output, facts, plain};
use crate::policy::{read_journal, timeline};

/// How far a timeline reaches beyond the episode's notices: back to what aroused suspicion, and on to the last step.
const BEFORE: SignedDuration = SignedDuration::from_secs(30);
const AFTER: SignedDuration = SignedDuration::from_secs(1);

pub fn show(id: &str, matching: &[Episode], output: &Output) -> Result<ExitCode> {
    let episode = match matching {
        [only] => only,
        [] => bail!("no episode has the id {id}; `mcpmend history` lists them"),
        _ => bail!(
            "{} episodes have an id that starts with {id}; `history --json` has them whole",
            matching.len()
        ),
    };
    let entries = steps(episode).unwrap_or_default();
    output.report(true, &json!({ "episode": episode, "entries": entries }), || {
        let Episode { pane, cwd, server, started, seconds, code, error, session_id, journal, .. } = episode;
        let head = facts([
            ("Server", Some(plain(server))),
            ("Started", Some(plain(started))),
            ("Outcome", Some(format!("{}, after {}", outcome(episode), length(*seconds)))),
            ("Code", Some(plain(code))),
            ("Error", error.as_ref().map(plain)),
            ("Pane", Some(plain(pane))),
            ("Folder", Some(plain(cwd))),
            ("Session", session_id.as_ref().map(plain)),
            ("Journal", journal.as_ref().map(plain)),
        ]);
        match &entries[..] {
            [] => head + "\nIts steps are in no journal. Those are kept for a week.\n",
            _ => head + "\n" + &timeline(&entries),
        }
    })
}

fn steps(episode: &Episode) -> Option<Vec<Entry>> {
    let from = episode.started.parse::<Timestamp>().ok()?.checked_sub(BEFORE).ok()?;
    let to = episode.updated.parse::<Timestamp>().ok()?.checked_add(AFTER).ok()?;
    let path = Path::new(episode.journal.as_ref()?);
    let files: [PathBuf; 2] = [path.with_extension("old.jsonl"), path.into()];
    let entries = files.iter().filter_map(|file| read_journal(file).ok()).flat_map(|journal| journal.entries);
    let is_during = |entry: &Entry| entry.at.parse().is_ok_and(|at| from <= at && (episode.open || at <= to));
    Some(entries.filter(is_during).collect())
}
