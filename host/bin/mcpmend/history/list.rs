//! Many episodes: a row for each, and a summary for each server.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use mcpmend::Phase;
use mcpmend::history::Episode;
use mcpmend::internal::text::printable;
use serde::Serialize;

use crate::output::{BAD, BUSY, FAINT, GOOD, Output, count, folder, paint, span, table, tail};

#[derive(Serialize)]
struct Report<'a> {
    episodes: &'a [Episode],
    servers: &'a [Summary<'a>],
    unreadable: usize,
}

#[derive(Serialize)]
struct Summary<'a> {
    server: &'a str,
    episodes: usize,
    repaired: usize,
    median_repair_seconds: Option<f64>,
    longest_repair_seconds: Option<f64>,
    down_seconds: f64,
}

impl<'a> Summary<'a> {
    fn of((server, episodes): (&'a str, Vec<&Episode>)) -> Self {
        let mut repairs: Vec<_> =
            episodes.iter().filter(|it| it.outcome == Phase::Ok).map(|it| it.seconds).collect();
        repairs.sort_unstable_by(f64::total_cmp);
        let middle = repairs.get(repairs.len().saturating_sub(1) / 2);
        Self {
            server,
            episodes: episodes.len(),
            repaired: repairs.len(),
            median_repair_seconds: middle.map(|low| low.midpoint(repairs[repairs.len() / 2])),
            longest_repair_seconds: repairs.last().copied(),
            down_seconds: episodes.iter().map(|it| it.seconds * 1000.0).sum::<f64>().round() / 1000.0,
        }
    }

    fn row(&self) -> [String; 6] {
        let time = |seconds: Option<f64>| seconds.map_or_else(|| "-".into(), length);
        [
            printable(self.server),
            self.episodes.to_string(),
            self.repaired.to_string(),
            time(self.median_repair_seconds),
            time(self.longest_repair_seconds),
            length(self.down_seconds),
        ]
    }
}

pub fn show(is_narrowed: bool, episodes: &[Episode], unreadable: usize, output: &Output) -> Result<ExitCode> {
    let mut by_server = BTreeMap::<_, Vec<_>>::new();
    episodes.iter().for_each(|episode| by_server.entry(&*episode.server).or_default().push(episode));
    let mut servers: Vec<_> = by_server.into_iter().map(Summary::of).collect();
    servers.sort_by_key(|summary| Reverse(summary.episodes));

    output.report(true, &Report { episodes, servers: &servers, unreadable }, || {
        let lost = match unreadable {
            0 => String::new(),
            lines => {
                format!("Passed over {} that a full disk or a crash had cut short.\n", count(lines, "line"))
            }
        };
        if episodes.is_empty() {
            return format!("No outages{}.\n{lost}", if is_narrowed { " match" } else { "" });
        }
        let summary = ["SERVER", "OUTAGES", "REPAIRED", "MEDIAN REPAIR", "LONGEST", "DOWN IN ALL"];
        format!(
            "{}\n{}\n{}\n{lost}",
            table(
                ["ID", "STARTED (UTC)", "FOLDER", "SERVER", "DOWN", "OUTCOME", "CODE"],
                episodes.iter().map(row)
            ),
            table(summary, servers.iter().map(Summary::row)),
            paint(FAINT, "`mcpmend history ID` tells the story of one."),
        )
    })
}

fn row(episode: &Episode) -> [String; 7] {
    let Episode { id, started, cwd, server, seconds, code, .. } = episode;
    let started = started.get(5..19).unwrap_or(started).replace('T', " ");
    // Nothing watches a server once its agent has ended, or has dropped it.
    let is_cut_short = !episode.open && episode.outcome != Phase::Ok;
    let id = printable(id.get(..8).unwrap_or(id));
    [
        id,
        printable(&started),
        tail(&folder(cwd.as_ref()), 18),
        printable(server),
        format!("{}{}", if is_cut_short { "≥ " } else { "" }, length(*seconds)),
        outcome(episode),
        printable(code),
    ]
}

pub fn outcome(episode: &Episode) -> String {
    match (episode.outcome, episode.open) {
        (Phase::Ok, _) => paint(GOOD, "repaired"),
        (Phase::GaveUp, true) => paint(BAD, "down now"),
        (_, true) => paint(BUSY, "repairing"),
        (_, false) => paint(BAD, "not repaired"),
    }
}

pub fn length(seconds: f64) -> String {
    if seconds < 10.0 { format!("{seconds:.1} s") } else { span(seconds.round() as u64) }
}
