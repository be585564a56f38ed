//! Thousands of calls at once, through outages of every kind. The server's ledger shows what has run.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde_json::json;

use super::{connected, send_call};
use crate::rig::web::{STREAM, response};
use crate::rig::{Project, wait_until};

const WAVES: u64 = 10;
const AT_ONCE: u64 = 500;

/// The same numbers in every run.
fn dice(seed: u64, sides: u64) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(seed) % sides
}

#[test]
fn no_call_runs_twice_and_each_answer_is_true() {
    let mut project = Project::new();
    let (mut web, mut shim) = connected(project.set("MCPMEND_STATELESS", "db"));
    web.script(|hit, _| match dice(hit.arguments()["number"].as_u64()?, 100) {
        0 => Some(String::new()),
        1 => Some(format!("{STREAM}data: {{\"jsonrpc\"")),
        side @ 2..=6 => Some(response([400, 500, 502, 503, 504][side as usize - 2], "", "")),
        _ => None,
    });
    let mut answers = BTreeMap::new();
    for wave in 0..WAVES {
        let (numbers, heard) = (wave * AT_ONCE..(wave + 1) * AT_ONCE, web.heard("tools/call"));
        let (early, mut ids) = (dice(wave, AT_ONCE - 1) + 1, BTreeMap::new());
        for number in numbers {
            ids.insert(send_call(&mut shim, json!({ "number": number })), number);
            if ids.len() as u64 == early {
                wait_until("a call of this wave", || web.heard("tools/call") > heard);
                if wave % 2 == 0 {
                    web.forget_sessions();
                }
                if wave % 3 > 0 {
                    web.port.go_away();
                }
            }
        }
        if wave % 3 > 0 {
            web.port.listen();
        }
        wait_until("the answers", || {
            for answer in
                shim.process.take_frames().into_iter().filter(|frame| frame["id"].as_u64() > Some(3))
            {
                let number = ids.remove(&answer["id"].as_u64().unwrap()).expect("one answer for each call");
                answers.insert(number, answer.to_string());
            }
            ids.is_empty()
        });
    }
    let mut runs = BTreeMap::<u64, u32>::new();
    web.ledger()
        .iter()
        .filter_map(|call| call["number"].as_u64())
        .for_each(|number| *runs.entry(number).or_default() += 1);
    for (number, answer) in &answers {
        let allowed = match () {
            _ if answer.contains("echoed") => 1..=1,
            _ if answer.contains("may have run") || answer.contains("HTTP 400") => 0..=1,
            _ => 0..=0,
        };
        assert!(
            allowed.contains(runs.get(number).unwrap_or(&0)),
            "{number} has run {:?} times: {answer}",
            runs.get(number)
        );
    }
    let count = |words| answers.values().filter(|answer| answer.contains(words)).count();
    let counts = ["echoed", "may have run", "was not sent to"].map(count);
    println!("{counts:?} of {}", answers.len());
    assert!(counts[0] > answers.len() / 2 && counts[1] > 0 && web.heard("initialize") > 2, "{counts:?}");
}
