//! How late a faulty server makes the turns that don't call it.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::rig::Project;
use crate::row;

/// That is past the CLI's own limit for a start, and the ladder after it.
const RUN: Duration = Duration::from_secs(70);

/// In seconds, with a turn every second.
fn longest_turn(faults: &Value, shims: Option<bool>) -> f64 {
    let mut project = Project::new();
    let _db = project.server("db", faults.clone());
    let began = Instant::now();
    let mut agent = match shims {
        Some(shims) => project.set("MCPMEND_SHIM", shims).wrapped(),
        None => project.bare(),
    };
    let (mut asked, mut longest) = (began, 0.0_f64);
    while began.elapsed() < RUN {
        agent.turn("hello");
        longest = longest.max(asked.elapsed().as_secs_f64());
        sleep(Duration::from_secs(1));
        asked = Instant::now();
    }
    longest
}

pub fn run() {
    let faults = [
        ("a server fails once and then hangs", json!({ "works_from": 2, "hangs_from": 2 })),
        ("a server needs 20 s to start", json!({ "start_seconds": 20 })),
    ];
    for (name, faults) in &faults {
        let [bare, with_shims, without] = scope(|scope| {
            let start = |shims| {
                sleep(Duration::from_secs(2));
                scope.spawn(move || longest_turn(faults, shims))
            };
            [None, Some(true), Some(false)].map(start).map(|trial| trial.join().unwrap())
        });
        let late = with_shims.max(without) - bare;
        let cells = [
            &format!("Longest turn, when {name}"),
            &format!("{with_shims:.1} s; {without:.1} s with no shim"),
            &format!("{bare:.1} s, the bare CLI"),
            &format!("{late:+.1} s"),
            "≤ +5 s",
        ];
        row(cells, late <= 5.0);
    }
}
