//! The course of an outage, with a line for each thing that happened.

use std::collections::HashSet;

use mcpmend::internal::supervisor::shim::log::{self, Source};
use mcpmend::journal::Entry;
use mcpmend::policy::types::{Action, Phase};

use crate::logs::line;
use crate::output::{FAINT, count, paint};

/// How much is shown of each stretch of stderr. Its end has the cause.
pub const STDERR_LINES: usize = 12;

/// The last so many things that happened are shown even if they have happened before.
const ENDING: usize = 4;

/// Of a longer story, only this many lines of the beginning and of the end are shown.
const HALF: usize = 30;

/// A start that fails in the same way as one before it is only counted.
pub fn from_log(log: &[log::Entry]) -> String {
    let stretches = log.chunk_by(|a, b| a.source == Source::Server && b.source == Source::Server);
    let stretches: Vec<_> = stretches.map(|all| &all[all.len().saturating_sub(STDERR_LINES)..]).collect();
    let (mut seen, mut lines, mut repeats) = (HashSet::new(), Vec::new(), 0);
    for (index, stretch) in stretches.iter().enumerate() {
        let without_numbers = |entry: &log::Entry| entry.text.replace(|c: char| c.is_ascii_digit(), "");
        if !seen.insert(Vec::from_iter(stretch.iter().map(without_numbers)))
            && index + ENDING < stretches.len()
        {
            repeats += stretch.len();
            continue;
        } else if repeats > 0 {
            let many = count(std::mem::take(&mut repeats), "line");
            lines.push(paint(FAINT, format!("         … {many} like those above")) + "\n");
        }
        lines.extend(stretch.iter().map(|entry| line(entry.at, entry.source, &entry.text)));
    }
    abridged(lines)
}

/// For a server with no log, the policy's steps say what was done.
pub fn from_journal(server: &str, entries: &[Entry]) -> String {
    let steps =
        entries.iter().flat_map(|entry| entry.decision.actions.iter().map(move |action| (entry, action)));
    let told = steps.filter_map(|(entry, action)| Some((entry.at.parse().ok()?, sentence(server, action)?)));
    abridged(told.map(|(at, sentence)| line(at, Source::Mcpmend, &sentence)).collect())
}

fn sentence(server: &str, action: &Action) -> Option<String> {
    Some(match action {
        Action::Record(notice) if notice.server == server => {
            let error = notice.error.as_deref().unwrap_or("no reason given");
            match notice.state {
                Phase::Ok => "The outage is over.".into(),
                Phase::GaveUp => format!("It is down, and the first repairs have not helped: {error}."),
                _ => format!("It is down: {error}."),
            }
        }
        Action::Reconnect(reconnect) if reconnect.server == server => {
            "Claude Code was asked to reconnect it.".into()
        }
        Action::Restart(_) => "Claude Code was to be restarted.".into(),
        Action::Start | Action::SetAside => "A new process was started.".into(),
        Action::Fail(_) => "A request that waited for it has failed.".into(),
        Action::Tell(note) if note.server == server => "A note about it was left for the model.".into(),
        _ => return None,
    })
}

fn abridged(mut lines: Vec<String>) -> String {
    if lines.len() > 2 * HALF + 1 {
        let middle = HALF..lines.len() - HALF;
        let gap = paint(FAINT, format!("… {} more lines", middle.len())) + "\n";
        lines.splice(middle, [gap]);
    }
    let text = lines.concat();
    if text.is_empty() { text } else { text + "\n" }
}
