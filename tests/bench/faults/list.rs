//! The faults.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::rig::{PREFIX, Project, Server};

type Blow = fn(&mut Server);

pub struct Fault {
    pub name: &'static str,
    /// Makes the server `db`, before the agent starts.
    pub prepare: fn(&mut Project) -> Server,
    /// The arguments of a first call, and what happens once that has worked. Without it, the fault is there from the start.
    pub strike: Option<(&'static str, Blow)>,
    /// Before each call, with its number.
    pub meanwhile: fn(&mut Server, u32),
    /// Nothing needs a repair, so a call counts only if the server still remembers the earlier ones.
    pub is_harmless: bool,
    /// The most calls that it may cost behind a shim.
    pub shim_may_lose: Option<u32>,
}

impl Fault {
    pub fn can_be_shimmed(&self) -> bool {
        !self.name.starts_with("HTTP") && !self.name.contains("prefix")
    }
}

const fn fault(name: &'static str, prepare: fn(&mut Project) -> Server) -> Fault {
    Fault { name, prepare, strike: None, meanwhile: |_, _| (), is_harmless: false, shim_may_lose: None }
}

const fn habit(name: &'static str, prepare: fn(&mut Project) -> Server) -> Fault {
    Fault { is_harmless: true, ..fault(name, prepare) }
}

fn healthy(project: &mut Project) -> Server {
    project.server("db", json!({}))
}

fn listening(project: &mut Project) -> Server {
    let mut web = project.http_server("db", json!({}));
    web.listen();
    web
}

fn die(db: &mut Server) {
    db.fail_next(2);
    db.kill();
}

pub const FAULTS: [Fault; 18] = [
    habit("None", healthy),
    habit("None; it ignores probes", |project| project.server("db", json!({ "ignores_probes": true }))),
    habit("None; it exits on a request that it does not know", |project| {
        project.server("db", json!({ "dies_of_unknown": "at once" }))
    }),
    Fault {
        strike: Some((r#"{"then_work":1}"#, |db| {
            sleep(Duration::from_secs(35));
            db.end_job();
        })),
        ..habit("None; it computes for 35 s after a call", healthy)
    },
    habit("HTTP, none", listening),
    fault("First connect fails", |project| project.server("db", json!({ "works_from": 2 }))),
    fault("First two connects fail", |project| project.server("db", json!({ "works_from": 4 }))),
    fault("Needs 4 s to start", |project| project.server("db", json!({ "start_seconds": 4 }))),
    fault("The shell prefix refuses it (required, `drop-prefix`)", |project| {
        healthy(
            project
                .set(PREFIX, project.prefix_refusing("db"))
                .set("MCPMEND_REQUIRED", "db")
                .set("MCPMEND_DROP_PREFIX", true),
        )
    }),
    Fault { strike: Some(("{}", die)), ..fault("Dies, and its next start fails", healthy) },
    Fault {
        strike: Some(("{}", |db| {
            db.set(json!({ "works_at": SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() + 10.0 }));
            db.kill();
        })),
        shim_may_lose: Some(1),
        ..fault("Dies, and is down for 10 s", healthy)
    },
    Fault {
        strike: Some(("{}", |db| {
            db.freeze();
            sleep(Duration::from_secs(25));
        })),
        ..fault("Is stopped, 25 s before the next turn", healthy)
    },
    Fault {
        meanwhile: |db, call| {
            if call == 5 {
                db.listen()
            }
        },
        ..fault("HTTP, down for the first 10 s", |project| project.http_server("db", json!({})))
    },
    Fault {
        strike: Some(("{}", Server::stop_listening)),
        meanwhile: |db, call| {
            if call == 2 {
                db.listen()
            }
        },
        ..fault("HTTP, away for 4 s", listening)
    },
    Fault {
        meanwhile: |db, call| {
            if call % 3 == 2 && !db.running().is_empty() {
                die(db)
            }
        },
        shim_may_lose: Some(1),
        ..fault("Flaps: dies every 6 s", healthy)
    },
    Fault {
        strike: Some(("{}", |db| db.set(json!({ "http_status": 401 })))),
        ..fault("HTTP, starts to reject the token (no repair exists)", listening)
    },
    fault("Never starts (no repair exists)", |project| {
        project.server("db", json!({ "works_from": Server::NEVER }))
    }),
    fault("Hangs in every handshake (no repair exists)", |project| {
        project.server("db", json!({ "start_seconds": 600 }))
    }),
];
