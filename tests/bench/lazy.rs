//! Ten servers from npm and PyPI under real agents, lazy beside bare.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use mcpmend::Invocation;
use serde_json::{Value, json};

use crate::Target::AtMost;
use crate::rig::client::{Client, Turn};
use crate::rig::mcp::shimmed;
use crate::rig::{Project, installed, on_path, wait_until};
use crate::{added, compare, in_turns, median, micros, shim};

const ROUNDS: usize = 15;

/// An agent goes on with its own start for a while after it has its tools, which would slow only the lazy side's first calls.
const SETTLING: Duration = Duration::from_secs(2);

/// The servers that are called, each with a tool and its arguments.
fn calls() -> [(&'static str, &'static str, Value); 2] {
    [("db", "read_graph", json!({})), ("time", "get_current_time", json!({ "timezone": "UTC" }))]
}

fn servers(project: &Project) -> [(&'static str, Value); 10] {
    let node = |program: &str, args: &[&str]| {
        let script = installed(program).display().to_string();
        json!({ "command": on_path("node"), "args": ([&[&*script], args].concat()) })
    };
    let python =
        |name: &str| json!({ "command": installed(&format!("popular-pypi/bin/{name}")), "args": [] });
    [
        ("db", node("servers/node_modules/.bin/mcp-server-memory", &[])),
        ("time", python("mcp-server-time")),
        ("files", node("servers/node_modules/.bin/mcp-server-filesystem", &["."])),
        ("everything", node("everything/node_modules/.bin/mcp-server-everything", &[])),
        ("thinking", node("popular-npm/node_modules/.bin/mcp-server-sequential-thinking", &[])),
        ("context7", node("popular-npm/node_modules/.bin/context7-mcp", &[])),
        ("playwright", node("popular-npm/node_modules/.bin/playwright-mcp", &[])),
        ("notion", node("popular-npm/node_modules/.bin/notion-mcp-server", &[])),
        ("git", python("mcp-server-git")),
        ("fetch", python("mcp-server-fetch")),
    ]
    .map(|(name, mut entry)| {
        entry["env"] = json!({ "MEMORY_FILE_PATH": project.path("memory.jsonl") });
        if calls().iter().any(|(called, ..)| *called == name) {
            let words = [json!("stopwatch"), json!(name), entry["command"].take()];
            entry["args"].as_array_mut().unwrap().splice(..0, words);
            entry["command"] = json!(std::env::current_exe().unwrap());
        }
        (name, entry)
    })
}

/// Runs a server, and notes the milliseconds from its launch until it has listed its tools. Two starts of one server differ by
/// more than a shim adds, so a first call is compared with the very start that it has waited for.
pub fn stopwatch(name: &str, command: &[&str]) {
    let mut began = Some(Instant::now());
    let mut server = Command::new(command[0]).args(&command[1..]).stdout(Stdio::piped()).spawn().unwrap();
    for line in BufReader::new(server.stdout.take().unwrap()).lines().map_while(Result::ok) {
        if let Some(began) = began.take_if(|_| line.contains(r#""tools":["#)) {
            std::fs::write(format!("start-of-{name}"), (micros(began.elapsed()) / 1e3).to_string()).unwrap();
        }
        let _ = std::io::stdout().write_all((line + "\n").as_bytes());
    }
    server.wait().unwrap();
}

/// Takes away what the stopwatch has noted, so that no start counts twice.
fn last_start(project: &Project, name: &str) -> f64 {
    let file = format!("project/start-of-{name}");
    let took = project.read(&file).parse().unwrap();
    std::fs::remove_file(project.path(&file)).unwrap();
    took
}

fn lazy_project() -> Project {
    let project = Project::new();
    project.write("home/.config/mcpmend/config.toml", "lazy = ['*']");
    project.mcpmend(&["policy", "show"]);
    project
}

fn set_up(client: Client, is_lazy: bool) -> (Project, Invocation) {
    let mut project = lazy_project();
    let settings =
        json!({ "enableAllProjectMcpServers": true, "permissions": { "allow": ["mcp__db", "mcp__time"] } });
    project.write("home/.claude/settings.json", settings.to_string());
    let [(_, db), others @ ..] = servers(&project);
    let command = client.set_up(&mut project, &db, is_lazy && client != Client::Codex);
    for (name, entry) in others {
        if client == Client::Codex {
            let (path, [command, args]) =
                ("home/.codex/config.toml", ["command", "args"].map(|key| &entry[key]));
            let rest = "env_vars = [\"MCPMEND_RUNTIME_DIR\"]\ndefault_tools_approval_mode = \"approve\"";
            let table = format!("\n[mcp_servers.{name}]\ncommand = {command}\nargs = {args}\n{rest}\n");
            project.write(path, project.read(path) + &table);
        } else {
            project.list(name, entry);
        }
    }
    assert!(!(is_lazy && client == Client::Codex) || project.mcpmend(&["wrap", "codex"]).code == 0);
    (project, command)
}

/// Returns the milliseconds from the agent's launch until its model is offered the tools of all ten.
fn begin(client: Client, (project, command): &(Project, Invocation)) -> (Turn, f64) {
    let (names, began) = (servers(project).map(|(name, _)| format!("mcp__{name}")), Instant::now());
    let mut turn = client.run(project, command.clone());
    loop {
        // Claude Code names the tools in a message, and the model loads them from there.
        let offered = turn.request().body.to_string();
        if names.iter().all(|name| offered.contains(name)) {
            return (turn, micros(began.elapsed()) / 1e3);
        }
        assert!(began.elapsed().as_secs() < 60, "{:?}", names.map(|name| offered.contains(&name)));
        // The agent has gone on without some. Asking again at once would take the processor from them.
        std::thread::sleep(Duration::from_millis(100));
        turn.order("mcp__other__tool", json!({}));
    }
}

/// The proportional set size of all but the agent's own process, in MB. So a page that processes share counts once.
fn memory_of_servers(project: &Project) -> f64 {
    let is_agent =
        |line: &str| ["/claude", "/codex"].iter().any(|it| line.split(' ').next().unwrap().ends_with(it));
    let size = |(pid, _): (u32, String)| {
        let text = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
        text.lines().find(|line| line.starts_with("Pss:"))?.split_whitespace().nth(1)?.parse::<f64>().ok()
    };
    project.processes().into_iter().filter(|(_, line)| !is_agent(line)).filter_map(size).sum::<f64>() / 1024.0
}

/// With the milliseconds from the launch until the tools have been listed.
fn connect(server: &Invocation) -> (shim::Client, f64) {
    let (mut client, took) = shim::Client::connect(server);
    let listed = client.ask("tools/list", json!({})) / 1e3;
    (client, took + listed)
}

fn under(client: Client, title: &str) {
    let sides = [true, false].map(|is_lazy| set_up(client, is_lazy));
    // By side: the time to the tools, the memory, and each first call. A lazy call has its server's own start taken off.
    let mut samples = [[const { Vec::new() }; 4], [const { Vec::new() }; 4]];
    for (round, side) in (0..2 + ROUNDS).flat_map(|round| [(round, 0), (round, 1)]) {
        let ((mut turn, listed), project) = (begin(client, &sides[side]), &sides[side].0);
        let memory = memory_of_servers(project);
        std::thread::sleep(SETTLING);
        let firsts = calls().map(|(server, tool, input)| {
            let began = Instant::now();
            let answer = turn.use_tool(&format!("mcp__{server}__{tool}"), input);
            assert!(answer.contains("entities") || answer.contains("datetime"), "{answer}");
            let (took, start) = (micros(began.elapsed()) / 1e3, last_start(project, server));
            if side == 0 { took - start } else { took }
        });
        turn.end();
        wait_until("its servers to end", || project.processes().is_empty());
        // The first rounds fill the caches.
        for (kept, sample) in samples[side].iter_mut().zip([listed, memory, firsts[0], firsts[1]]) {
            kept.extend((round >= 2).then_some(sample));
        }
    }
    let [lazy, bare] = samples.map(|side| side.map(|samples| median(&samples)));
    compare(&format!("{title}: from its launch to all tools"), "ms", lazy[0], ("bare", bare[0]), AtMost(0.1));
    compare(&format!("{title}: the servers' memory"), "MB", lazy[1], ("bare", bare[1]), AtMost(0.1));
    for (index, language) in [(2, "Node.js"), (3, "Python")] {
        added(
            &format!("{title}: first call less the start, {language}"),
            lazy[index],
            ("bare call", bare[index]),
            20.0,
        );
    }
}

/// With no agent, whose own start and noise are more than the shim's share.
fn on_pipes() {
    let project = lazy_project();
    for ((name, tool, input), (_, entry)) in calls().into_iter().zip(servers(&project)) {
        let contestants = [shimmed(name, &entry), entry].map(|entry| project.command_of(&entry));
        connect(&contestants[0]).0.close();
        let mut listed = [Vec::new(), Vec::new()];
        let [lazy, bare] = in_turns(31, |side| {
            let (mut client, took) = connect(&contestants[side]);
            let call = client.ask("tools/call", json!({ "name": tool, "arguments": input })) / 1e3;
            client.close();
            listed[side].push(took);
            let start = last_start(&project, name);
            if side == 0 { call - start } else { call }
        })
        .map(|samples| median(&samples));
        let language = if name == "db" { "Node.js" } else { "Python" };
        compare(
            &format!("No agent, {language}: tools"),
            "ms",
            median(&listed[0]),
            ("bare", median(&listed[1])),
            AtMost(0.1),
        );
        added(&format!("No agent, {language}: first call less the start"), lazy, ("bare call", bare), 20.0);
    }
}

pub fn run() {
    under(Client::ClaudePrint, "Claude Code");
    under(Client::Codex, "Codex");
    on_pipes();
}
