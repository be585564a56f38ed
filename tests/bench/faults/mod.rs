//! Each fault under each real agent, bare and supervised. It fails if supervision ever costs a call.

mod list;

use std::fmt;
use std::sync::LazyLock;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use self::list::{FAULTS, Fault};
use crate::rig::client::{Client, Turn};
use crate::rig::mcp::shimmed;
use crate::rig::{Agent, Project, Server, policies};

const CALLS: u32 = 15;
const EVERY: Duration = Duration::from_secs(2);

/// A model needs a moment to read that a server was started anew.
const READING: Duration = Duration::from_millis(1200);

/// A call that takes longer counts as failed, and is the last.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Bare,
    PlainLadder,
    Wrapper,
    Shim,
}

enum Caller {
    /// Claude Code on stream-json, with a turn for each call.
    Stream(Agent),
    Other(Turn),
}

impl Caller {
    fn start(project: &mut Project, db: &Server, client: Option<Client>, side: Side) -> Self {
        let Some(client) = client else {
            if side == Side::Shim {
                project.list("db", shimmed("db", &db.stdio()));
            }
            return Self::Stream(match side {
                Side::Bare | Side::Shim => project.bare(),
                Side::PlainLadder => project.set("MCPMEND_POLICY", policies::PLAIN.display()).wrapped(),
                Side::Wrapper => project.wrapped(),
            });
        };
        let mut turn = client.start(project, &db.stdio(), side == Side::Shim);
        // Codex offers a server's tools only from the request after its handshake.
        if turn.is_asked_within(3 * PATIENCE) {
            sleep(EVERY);
            turn.order("mcp__other__tool", json!({}));
        }
        Self::Other(turn)
    }

    /// All that the model hears of it. None if the agent is stuck.
    fn call(&mut self, input: Value) -> Option<String> {
        match self {
            Self::Stream(agent) => {
                let mark = agent.say(&format!("use mcp__db__echo {input}"));
                Some(
                    agent.try_wait_from(mark, PATIENCE, |frame| frame["type"] == "result")?["result"]
                        .to_string(),
                )
            }
            Self::Other(turn) => {
                turn.is_asked_within(PATIENCE).then(|| turn.order("mcp__db__echo", input))?;
                turn.is_asked_within(PATIENCE).then(|| turn.request().news())
            }
        }
    }
}

#[derive(Default)]
struct Score {
    worked: u32,
    /// Calls that were not run, only to tell of lost state.
    told: u32,
    first: Option<Duration>,
    disturbs: bool,
}

/// The alternate form has the time.
impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.worked)?;
        if self.told > 0 {
            write!(f, " + {} told", self.told)?;
        }
        if let Some(at) = self.first.filter(|_| f.alternate()) {
            write!(f, ", from {:.1} s", at.as_secs_f64())?;
        }
        f.write_str(if self.disturbs { ", **disturbs a healthy server**" } else { "" })
    }
}

fn trial(fault: &Fault, client: Option<Client>, side: Side) -> Score {
    let mut project = Project::new();
    let mut db = (fault.prepare)(&mut project);
    let bystander = client.is_none().then(|| project.server("bystander", json!({})));
    project.write("home/.config/mcpmend/config.toml", "probe-seconds = 2");
    let (mut caller, mut score) = (Caller::start(&mut project, &db, client, side), Score::default());
    if let Some((input, strike)) = fault.strike {
        let first = caller.call(serde_json::from_str(input).unwrap());
        assert!(first.is_some_and(|it| it.contains("echoed")), "{}: {client:?}", fault.name);
        sleep(EVERY);
        strike(&mut db);
    }
    let began = Instant::now();
    let mut not_before = began;
    for number in (0..CALLS).take_while(|_| began.elapsed() < EVERY * CALLS + PATIENCE) {
        sleep((began + EVERY * number).max(not_before).saturating_duration_since(Instant::now()));
        (fault.meanwhile)(&mut db, number);
        // Agents stop a model that repeats itself.
        let Some(heard) = caller.call(json!({ "count": number })) else { break };
        let count = score.worked + 1 + u32::from(fault.strike.is_some());
        if heard.contains(&if fault.is_harmless { format!("echoed {count}") } else { "echoed".into() }) {
            score.worked += 1;
            score.first.get_or_insert(began.elapsed());
        }
        score.told += u32::from(heard.contains("was not run"));
        not_before = Instant::now() + if heard.contains("calls is gone") { READING } else { Duration::ZERO };
    }
    if let (Caller::Stream(agent), Some(bystander)) = (&caller, bystander) {
        let restarts = agent.notices().iter().filter(|notice| notice["state"] == "restarting").count();
        score.disturbs = bystander.running().len() != 1 || bystander.starts().len() > 1 + restarts;
    }
    score
}

/// Prints a row for each fault, and returns whether every cell is good enough. Each agent's first column is its bare one.
fn table(title: &str, columns: &[(Option<Client>, Side)], apart: Duration) -> bool {
    println!(
        "\n| Fault (calls that work, of {CALLS}) | {title} |\n|{}",
        "---|".repeat(title.split('|').count() + 1)
    );
    let applies = |fault: &Fault, (client, side): (Option<Client>, Side)| {
        fault.can_be_shimmed() || (client.is_none() && side != Side::Shim)
    };
    thread::scope(|scope| {
        // They mostly wait. Starting them apart keeps one agent's start from slowing another's.
        let start = |fault, column: (Option<Client>, Side)| {
            applies(fault, column).then(|| {
                sleep(apart);
                scope.spawn(move || trial(fault, column.0, column.1))
            })
        };
        let faults = FAULTS.iter().filter(|fault| applies(fault, columns[0]));
        let rows: Vec<_> =
            faults.map(|it| (it, Vec::from_iter(columns.iter().map(|column| start(it, *column))))).collect();
        let mut is_good = true;
        for (fault, trials) in rows {
            let (mut row, mut bare) = (String::new(), 0);
            for (trial, &(client, side)) in trials.into_iter().zip(columns) {
                let Some(score) = trial.map(|trial| trial.join().unwrap()) else {
                    row += " | –";
                    continue;
                };
                bare = if side == Side::Bare { score.worked } else { bare };
                let least = fault
                    .shim_may_lose
                    .filter(|_| matches!(side, Side::Shim | Side::Wrapper))
                    .map_or(0, |lost| CALLS - lost);
                let is_short = score.worked < bare || score.worked + score.told < least || score.disturbs;
                is_good &= !is_short;
                row += &match (client, side) {
                    (None, _) => format!(" | {score:#}"),
                    (_, Side::Bare) => format!(" | {score}"),
                    _ => format!(" → {score}"),
                };
                row += if is_short { " **short**" } else { "" };
            }
            println!("| {}{row} |", fault.name);
        }
        is_good
    })
}

pub fn on_stream_json() {
    LazyLock::force(&policies::PLAIN);
    let columns = [Side::Bare, Side::PlainLadder, Side::Wrapper, Side::Shim].map(|side| (None, side));
    assert!(table("Bare CLI | Plain ladder | Wrapper | Shim", &columns, Duration::from_millis(1700)));
}

pub fn under_other_agents() {
    let clients =
        [Client::ClaudeTerminal, Client::ClaudePrint, Client::Codex, Client::Gemini, Client::Opencode];
    let columns = clients.map(|client| [(Some(client), Side::Bare), (Some(client), Side::Shim)]).concat();
    let title = "Claude Code's terminal | `claude -p` | Codex | Gemini CLI | opencode";
    assert!(table(title, &columns, Duration::from_millis(3300)));
}
