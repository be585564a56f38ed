//! `history` and `metrics` over a store that has grown.

use std::process::Stdio;
use std::time::Instant;

use mcpmend::history::History;
use mcpmend::internal::history::Record;
use serde_json::json;

use crate::rig::{MCPMEND, Project};
use crate::{in_turns, median, row};

/// Each has a record for its start and one for its end, as most do.
fn with_episodes(count: u32) -> Project {
    let project = Project::new();
    let history = History::at(project.path("home/.local/state/mcpmend/history"));
    for number in 0..count {
        let at = format!("{:.3}", jiff::Timestamp::from_second(1_800_000_000 + i64::from(number)).unwrap());
        let row = json!({
            "id": format!("{number:012x}"), "pane": (number % 30_000).to_string(), "episode": 1, "started": at,
            "updated": at, "cwd": format!("/work/projects/project-{}", number % 200), "open": true,
            "server": format!("server-{}", number % 20), "seconds": f64::from(number % 90) / 4.0, "outcome": "healing",
            "code": "crashed", "error": "Connection closed", "session_id": "0b0e7f0c-5c1d-4a53-9d0e-2f6a1c9b7e11",
            "journal": "/home/agents/.local/state/mcpmend/journals/123456-0a1b2c3d.jsonl",
        });
        let mut record: Record = serde_json::from_value(json!({ "row": row, "counts": false })).unwrap();
        history.append(&record).unwrap();
        (record.row.outcome, record.row.open, record.counts) = (mcpmend::Phase::Ok, false, true);
        history.append(&record).unwrap();
    }
    project
}

pub fn run() {
    let stores = [10_000, 100_000, 1_000_000].map(with_episodes);
    for command in ["history", "history --json", "metrics"] {
        let [few, many, most] = in_turns(21, |store| {
            let began = Instant::now();
            let command = stores[store].invocation(MCPMEND).args(command.split(' '));
            assert!(command.command().stdout(Stdio::null()).status().unwrap().success());
            began.elapsed().as_secs_f64() * 1000.0
        })
        .map(|samples| median(&samples));
        row(
            [
                &format!("`{command}`, 100,000 episodes"),
                &format!("{many:.0} ms"),
                &format!("{few:.0} ms, 10,000; {most:.0} ms, 1,000,000"),
                &format!("{:.1}×, then {:.1}×", many / few, most / many),
                "≤ 1 s; ≤ 12",
            ],
            many <= 1000.0 && many / few <= 12.0 && most / many <= 12.0,
        );
    }
}
