//! What secrets cost as the servers that have them grow in number.

use std::time::Instant;

use mcpmend::harness::{Harness, SECOND, Server};
use mcpmend::internal::Secrets;
use serde_json::{Value, json};

use crate::Target::AtMost;
use crate::rig::policies::BUILTIN;
use crate::{compare, in_turns, median, micros};

const SERVERS: [usize; 2] = [10, 100];
const ERROR: &str = "fatal: could not connect to the database as app with password-7; check it";

fn env(server: usize) -> Value {
    let url = format!("postgres://app:password-{server}@db/x");
    json!({ "KEY": format!("secret-number-{server}"), "TOKEN": format!("token-number-{server}"), "DB": url })
}

fn removal() -> [Vec<f64>; 2] {
    let panes = SERVERS.map(|servers| {
        let mut secrets = Secrets::default();
        (0..servers).for_each(|server| secrets.learn(&json!({ "env": env(server) }), &|_| None));
        secrets
    });
    in_turns(5000, |index| {
        let began = Instant::now();
        assert!(panes[index].remove(ERROR).contains("***"));
        micros(began.elapsed())
    })
}

fn reconnect() -> [Vec<f64>; 2] {
    let broken = |number| {
        let server = Server::stdio(&format!("server{number}")).broken().slow(1);
        server.and(|server| (server.config["env"], server.error) = (env(number), ERROR.into()))
    };
    in_turns(5, |index| {
        let agent = (0..SERVERS[index]).map(broken).fold(Harness::new(BUILTIN.clone()), Harness::with);
        let (began, mut agent) = (Instant::now(), agent.start());
        agent.run_for(10 * SECOND);
        micros(began.elapsed()) / f64::from(agent.status().counters.reconnects)
    })
}

pub fn run() {
    for (measure, [few, many], most) in [
        ("Removing secrets from an error, 100 servers", removal(), 1.5),
        ("A reconnect and the status after it, 100 servers", reconnect(), 10.0),
    ] {
        compare(measure, "µs", median(&many), ("10 servers", median(&few)), AtMost(most));
    }
}
