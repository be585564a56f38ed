//! Each fault on the real CLI: bare, under the plain ladder of `examples/`, and under the default policy.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::rig::{Agent, PREFIX, Project, Server, policies, wait_until};

const CALLS: u32 = 15;
const EVERY: Duration = Duration::from_secs(2);

/// A call that takes longer is interrupted, and counts as failed.
const PATIENCE: Duration = Duration::from_secs(20);

struct Fault {
    name: &'static str,
    /// Makes the server `db`, before the CLI starts.
    prepare: fn(&mut Project) -> Server,
    /// Once a first call has worked. Without it, the fault is there from the start.
    strike: Option<fn(&mut Server)>,
    /// Before each call, with its number.
    meanwhile: fn(&mut Server, u32),
}

const fn fault(name: &'static str, prepare: fn(&mut Project) -> Server) -> Fault {
    Fault { name, prepare, strike: None, meanwhile: |_, _| () }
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

const FAULTS: [Fault; 14] = [
    fault("None", healthy),
    fault("None; it ignores probes", |project| project.server("db", json!({ "ignores_probes": true }))),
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
    Fault { strike: Some(die), ..fault("Dies, and its next start fails", healthy) },
    Fault {
        strike: Some(|db| {
            db.freeze();
            sleep(Duration::from_secs(25));
        }),
        ..fault("Freezes, 25 s before the next turn", healthy)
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
        strike: Some(Server::stop_listening),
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
        ..fault("Flaps: dies every 6 s", healthy)
    },
    Fault {
        strike: Some(|db| db.set(json!({ "http_status": 401 }))),
        ..fault("HTTP, starts to reject the token (no repair exists)", listening)
    },
    fault("Never starts (no repair exists)", |project| {
        project.server("db", json!({ "works_from": Server::NEVER }))
    }),
    fault("Hangs in every handshake (no repair exists)", |project| {
        project.server("db", json!({ "start_seconds": 600 }))
    }),
];

fn call(agent: &mut Agent, server: &str) -> bool {
    let mark = agent.say(&format!("use mcp__{server}__echo"));
    let Some(result) = agent.try_wait_from(mark, PATIENCE, |frame| frame["type"] == "result") else {
        agent.request(json!({ "subtype": "interrupt" }));
        agent.result_from(mark);
        return false;
    };
    result["result"] == "got: echoed"
}

fn trial(fault: &Fault, contestant: usize) -> String {
    let mut project = Project::new();
    let (mut db, bystander) = ((fault.prepare)(&mut project), project.server("bystander", json!({})));
    project.set("MCPMEND_PROBE_SECONDS", 2);
    let mut agent = match contestant {
        0 => project.bare(),
        1 => project.set("MCPMEND_POLICY", policies::PLAIN.display()).wrapped(),
        _ => project.wrapped(),
    };
    if let Some(strike) = fault.strike {
        wait_until("a first call", || call(&mut agent, "db"));
        sleep(EVERY);
        strike(&mut db);
    }
    let (began, mut worked, mut first) = (Instant::now(), 0, None);
    for number in (0..CALLS).take_while(|_| began.elapsed() < EVERY * CALLS + PATIENCE) {
        sleep((EVERY * number).saturating_sub(began.elapsed()));
        (fault.meanwhile)(&mut db, number);
        if call(&mut agent, "db") {
            worked += 1;
            first.get_or_insert(began.elapsed());
        }
    }
    let restarts = agent.notices().iter().filter(|notice| notice["state"] == "restarting").count();
    let disturbed = bystander.running().len() != 1
        || bystander.starts().len() > 1 + restarts
        || (fault.name.starts_with("None") && db.starts().len() > 1);
    let first = first.map_or_else(String::new, |at| format!(", from {:.1} s", at.as_secs_f64()));
    format!("{worked}{first}{}", if disturbed { ", **disturbs a healthy server**" } else { "" })
}

pub fn run() {
    std::sync::LazyLock::force(&policies::PLAIN);
    println!(
        "\n| Fault (calls that work, of {CALLS}) | Bare CLI | Plain ladder | mcpmend |\n|---|---|---|---|"
    );
    thread::scope(|scope| {
        // They mostly wait. Starting them apart keeps one CLI's start from slowing another's.
        let start = |fault, contestant| {
            sleep(Duration::from_millis(2700));
            scope.spawn(move || trial(fault, contestant))
        };
        let trials =
            FAULTS.each_ref().map(|fault| (fault.name, [0, 1, 2].map(|contestant| start(fault, contestant))));
        for (name, trials) in trials {
            println!("| {name} | {} |", trials.map(|trial| trial.join().unwrap()).join(" | "));
        }
    });
}
