//! Outages of the official SDKs' servers at a URL, under each agent: bare, shimmed, and behind other people's bridges.

use std::process::Command;
use std::thread::{scope, sleep};
use std::time::Duration;

use serde_json::{Value, json};

use crate::rig::client::{Client, Turn};
use crate::rig::official::{Sdk, everything};
use crate::rig::web::gateway;
use crate::rig::{Project, fresh_id, installed, on_path, wait_until};

const CALLS: usize = 4;

/// A call that has no result after this long counts as hanging.
const PATIENCE: Duration = Duration::from_secs(35);

/// A model takes longer than this between two messages, so that a repeated call is not taken for a sibling.
const THOUGHT: Duration = Duration::from_millis(1200);

#[derive(Clone, Copy)]
enum Outage {
    /// After an earlier good run.
    DownAtStart,
    Restarted,
    /// Connections are refused for this many seconds, and the server keeps its sessions.
    Away(u64),
    /// The server is replaced, and its gateway answers 502 for 4 s.
    BehindGateway,
}

const OUTAGES: [(&str, Outage); 5] = [
    ("Down at the start, for 8 s more", Outage::DownAtStart),
    ("Restarted, with 404", Outage::Restarted),
    ("Away for 4 s", Outage::Away(4)),
    ("Away for 20 s", Outage::Away(20)),
    ("502 for 4 s, then restarted", Outage::BehindGateway),
];

/// What stands between the agent and the server.
#[derive(Clone, Copy, PartialEq)]
enum Bridge {
    None,
    Shim,
    McpRemote,
    Supergateway,
}

impl Bridge {
    /// A shim's entry is the bare one, which `wrap` then converts.
    fn entry(self, url: &str) -> Value {
        let node = |script, args: &[&str]| {
            let script = installed(script).display().to_string();
            json!({ "command": on_path("node"), "args": ([&[&*script], args].concat()) })
        };
        match self {
            Self::None | Self::Shim => json!({ "type": "http", "url": url }),
            Self::McpRemote => node("servers/node_modules/mcp-remote/dist/proxy.js", &[url, "--allow-http"]),
            Self::Supergateway => {
                node("peers/node_modules/supergateway/dist/index.js", &["--streamableHttp", url])
            }
        }
    }
}

pub fn beside_other_bridges() {
    println!("\n| Outage | mcpmend | mcp-remote | supergateway |\n|---|---|---|---|");
    for (name, outage) in OUTAGES {
        let cells = scope(|scope| {
            let server = || Sdk::TypeScript(1).command("high");
            let cell = |bridge| scope.spawn(move || play(Client::Codex, outage, server, bridge));
            [Bridge::Shim, Bridge::McpRemote, Bridge::Supergateway].map(cell).map(|cell| cell.join().unwrap())
        });
        println!("| {name} | {} |", cells.join(" | "));
    }
}

pub fn run() {
    let servers: [(_, fn() -> Command); 2] = [
        ("TypeScript", || Sdk::TypeScript(1).command("high")),
        ("Python", || Sdk::Python(1).command("high")),
    ];
    let mut rows =
        Vec::from_iter(OUTAGES.into_iter().flat_map(|outage| servers.map(|server| (outage, server))));
    rows.insert(4, (("Restarted, with 400", Outage::Restarted), ("`server-everything`", everything)));
    println!(
        "\n| Outage | Server | Codex | Bare | Gemini CLI | Bare | opencode | Bare |\n|---|---|---|---|---|---|---|---|"
    );
    for ((name, outage), (sdk, server)) in rows {
        let cells = scope(|scope| {
            let pair = |client| {
                scope.spawn(move || {
                    [Bridge::Shim, Bridge::None].map(|bridge| play(client, outage, server, bridge))
                })
            };
            [Client::Codex, Client::Gemini, Client::Opencode].map(pair).map(|pair| pair.join().unwrap())
        });
        println!("| {name} | {sdk} | {} |", cells.as_flattened().join(" | "));
    }
}

fn play(client: Client, outage: Outage, server: fn() -> Command, bridge: Bridge) -> String {
    let mut project = Project::new();
    let mut db = project.unlisted_server("db", json!({}));
    db.listen_with(server());
    let mut front = gateway(&db.url());
    let url = if matches!(outage, Outage::Away(_) | Outage::BehindGateway) { front.url() } else { db.url() };
    let command = client.set_up(&mut project, &bridge.entry(&url), bridge == Bridge::Shim);
    let (mut turn, mut tally) = (client.run(&project, command.clone()), Tally::default());
    turn.await_tools();
    assert_eq!(tally.call(&mut turn), "✓");
    let seconds = match outage {
        Outage::DownAtStart => {
            turn.end();
            wait_until("its shim to end", || project.pane().is_null());
            db.stop_listening();
            turn = client.run(&project, command);
            turn.request();
            8
        }
        Outage::Restarted => {
            db.stop_listening();
            db.listen_with(server());
            0
        }
        Outage::Away(seconds) => {
            front.go_away();
            seconds
        }
        Outage::BehindGateway => {
            db.stop_listening();
            4
        }
    };
    if !matches!(outage, Outage::Away(_)) {
        tally = Tally::default();
    }
    scope(|scope| {
        scope.spawn(|| {
            sleep(Duration::from_secs(seconds));
            match outage {
                Outage::Away(_) => front.listen(),
                Outage::Restarted => {}
                _ => db.listen_with(server()),
            }
        });
        tally.marks.clear();
        for _ in 1..CALLS {
            tally.call(&mut turn);
        }
    });
    tally.call(&mut turn);
    tally.marks.join(" ")
}

#[derive(Default)]
struct Tally {
    marks: Vec<&'static str>,
    /// How many calls may have reached the server's present process.
    sent: usize,
}

impl Tally {
    fn call(&mut self, turn: &mut Turn) -> &'static str {
        if self.marks.contains(&"hangs") {
            return "hangs";
        }
        sleep(THOUGHT);
        turn.order("mcp__db__echo", json!({ "message": format!("number {}", fresh_id()) }));
        let news = if turn.is_asked_within(PATIENCE) { turn.request().news() } else { String::new() };
        self.sent += usize::from(!news.contains("was not run") && !news.contains("was not sent to"));
        let runs = news
            .split_once("echoed ")
            .and_then(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<usize>().ok());
        self.marks.push(match () {
            _ if news.is_empty() => "hangs",
            _ if runs > Some(self.sent) => "**twice**",
            _ if runs.is_some() || news.contains("Echo: number") => "✓",
            _ if news.contains("earlier calls is gone") => "lost",
            _ if news.contains("was not run") => "late",
            _ if news.contains("HTTP 502") && news.contains("may have run") => "502",
            _ => "✗",
        });
        self.marks[self.marks.len() - 1]
    }
}
