//! Removing secrets from an error, as a pane does for each server in the status after each reconnect.

use std::time::Instant;

use mcpmend::Secrets;
use serde_json::json;

use crate::Target::AtMost;
use crate::{compare, in_turns, median, micros};

pub fn run() {
    let error =
        "fatal: could not connect to the database as app with secret-number-7-of-3; check the password";
    let panes = [10, 100].map(|servers| {
        let mut secrets = Secrets::default();
        for server in 0..servers {
            let env = ["A", "B", "C"]
                .iter()
                .zip(1..)
                .map(|(name, n)| (*name, format!("secret-number-{server}-of-{n}")));
            secrets.learn(&json!({ "env": serde_json::Value::from_iter(env) }), &|_| None);
        }
        secrets
    });
    let [few, many] = in_turns(5000, |index| {
        let began = Instant::now();
        assert!(panes[index].remove(error).contains("***"));
        micros(began.elapsed())
    });
    compare(
        "Removing secrets from an error, 100 servers",
        "µs",
        median(&many),
        ("10 servers", median(&few)),
        AtMost(1.5),
    );
}
