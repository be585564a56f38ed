//! The library on the real CLI: the examples, and an embedder with its own process handling.

use std::os::unix::net::UnixStream;
use std::process::Stdio;

use mcpmend::{Effect, Event, Invocation, Options, PaneHandle, PaneOptions, Supervisor};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::{Agent, PREFIX, Project, Server, Signal, example, signal, wait_for, wait_until};

/// Its frames are its events.
fn srv(project: &Project, rows: &[Value], agents: &[&str]) -> (Agent, Vec<Agent>) {
    let catalog = project.write("catalog.json", json!({ "servers": rows }).to_string());
    let args = [&project.env["MCPMEND_CLAUDE"], &catalog, "."];
    let srv = Agent::start(
        &project.invocation(example("srv")).args(args).args(agents).args(["--"]).args(project.allow_args()),
    );
    (srv, agents.iter().map(|agent| connect(project, agent)).collect())
}

pub fn connect(project: &Project, agent: &str) -> Agent {
    let socket = project.path(&format!("project/{agent}.sock"));
    Agent::connected(wait_for("the socket", || UnixStream::connect(&socket).ok()))
}

#[test]
fn eight_agents_with_eight_faults_end_as_they_should_and_none_waits_for_another() {
    let mut project = Project::new();
    let faults = [
        ("hanging", json!({ "start_seconds": 600 })),
        ("well", json!({})),
        ("flaky", json!({ "works_from": 2 })),
        ("slow", json!({ "start_seconds": 4 })),
        ("dying", json!({})),
        ("broken", json!({ "works_from": Server::NEVER })),
        ("locked", json!({ "http_status": 401 })),
        ("agentmux", json!({})),
    ];
    let mut servers = faults.clone().map(|(name, faults)| project.unlisted_server(name, faults));
    let names = faults.map(|(name, _)| name);
    servers[6].listen();
    let config = |index: usize| if index == 6 { servers[6].http() } else { servers[index].stdio() };
    let rows: Vec<_> = (0..7)
        .map(|index| json!({ "name": names[index], "config": config(index), "owner": names[index] }))
        .collect();
    project
        .write("project/agentmux/.mcp.json", json!({ "mcpServers": { "agentmux": config(7) } }).to_string());
    project.write(
        "project/agentmux/.claude/settings.json",
        json!({ "env": { PREFIX: project.prefix_refusing("agentmux") } }).to_string(),
    );
    // The first agent's server hangs for as long as this test runs.
    project.set("MCP_TIMEOUT", 600_000);
    let (srv, mut agents) = srv(&project, &rows, &names);
    agents[0].say("hello");

    agents[2].notice("flaky", "ok");
    for index in [1, 2, 3, 4] {
        assert!(agents[index].can_call(names[index]), "{}", names[index]);
    }
    servers[4].fail_next(2);
    servers[4].kill();
    agents[4].can_call("dying");
    agents[4].notice("dying", "ok");
    assert!(agents[4].can_call("dying"));
    for index in [5, 6, 7] {
        srv.wait_from(0, |event| {
            event["type"] == "mcp:health" && event["pane"] == names[index] && event["state"] == "gave_up"
        });
        assert_eq!(agents[index].turn("hello"), "noted");
    }

    let panes = project.mcpmend(&["status", "--json"]).json()["panes"].take();
    let pane = |name: &str| panes.as_array().unwrap().iter().find(|pane| pane["id"] == name).unwrap();
    let phases = names.map(|name| pane(name)["servers"][0]["phase"].as_str().unwrap());
    assert_eq!(phases, ["checking", "ok", "ok", "ok", "ok", "gave_up", "gave_up", "gave_up"]);
    // An agent can write an `agentmux` entry too, and must not be rid of its sandbox for that.
    assert!(names.iter().all(|name| pane(name)["safe_profile"] == false));
}

#[test]
fn one_clients_input_does_not_reach_the_next() {
    let mut project = Project::new();
    let slow = project.unlisted_server("slow", json!({ "start_seconds": 600 }));
    let (_srv, mut agents) =
        srv(&project, &[json!({ "name": "slow", "config": slow.stdio(), "owner": "a" })], &["a"]);
    agents[0].say("the first client's prompt");
    let behind = agents[0].send(json!({ "subtype": "mcp_status" }));
    agents[0].write(r#"{"type":"user","message":{"content":"half a"#);
    agents[0].answer(&behind);
    wait_until("the slow start", || !slow.starts().is_empty());
    slow.set(json!({}));
    signal(project.pane()["pid"].as_u64().unwrap() as u32, Signal::KILL);

    assert_eq!(connect(&project, "a").turn("the second client's prompt"), "noted");
    let heard = project.model.last_heard();
    assert!(
        project.model.request_count() == 1
            && heard.contains("second client")
            && !heard.contains("first client")
    );
}

#[test]
fn the_example_with_its_own_processes_carries_a_conversation_through_a_restart() {
    let mut project = Project::new();
    let db = project.server("db", json!({}));
    let cli = project.invocation(example("own_process")).args([&project.env["MCPMEND_CLAUDE"]]);
    let mut agent = Agent::start(&cli.args(project.allow_args()));
    assert!(agent.can_call("db"));

    db.set(json!({ "works_from": Server::NEVER }));
    db.kill();
    agent.can_call("db");
    agent.notice("db", "restarting");
    db.set(json!({}));
    agent.notice("db", "ok");
    assert!(agent.can_call("db"));
    let inits = agent.frames().into_iter().filter(|frame| frame["subtype"] == "init");
    let sessions: Vec<_> = inits.map(|mut init| init["session_id"].take()).collect();
    assert!(sessions.len() == 3 && sessions.iter().all(|id| *id == sessions[0]), "{sessions:?}");
    agent.close_stdin();
    assert!(agent.exit().success());
}

#[test]
fn a_server_added_to_the_catalog_is_callable_in_the_next_turn() {
    let mut project = Project::new();
    let late = project.unlisted_server("late", json!({}));
    let (mut srv, mut agents) = srv(&project, &[], &["bound", "other"]);
    assert!(!agents[0].can_call("late"));

    project.write(
        "catalog.json",
        json!({ "servers": [{ "name": "late", "config": late.stdio(), "agents": ["bound"] }] }).to_string(),
    );
    srv.write("\n");
    assert_eq!(
        srv.wait_from(0, |event| event["type"] == "mcp:missing" && event["pane"] == "bound")["names"],
        json!([])
    );
    assert!(agents[0].can_call("late") && !agents[1].can_call("late"));
    srv.wait_from(0, |event| {
        event["type"] == "mcp:observed" && event["pane"] == "bound" && event["servers"][0]["tools"] == 1
    });
    assert!(srv.frames().iter().all(|event| event["type"] != "mcp:forgotten"));
}

/// All that an embedder with its own process handling has to do.
async fn drive(mut pane: PaneHandle, first: Invocation, mut client: tokio::net::UnixStream) {
    let mut next = Some(first);
    while let Some(invocation) = next.take() {
        let (spawn, actual) = pane.begin(invocation).await.unwrap();
        let mut command = tokio::process::Command::from(actual.command());
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let (mut stdin, mut stdout, mut running) = (child.stdin.take(), child.stdout.take().unwrap(), true);
        let (mut from_client, mut from_cli) = ([0; 4096], [0; 4096]);
        while running {
            let effects = tokio::select! {
                Ok(count @ 1..) = client.read(&mut from_client) => pane.client_sent(&from_client[..count]),
                Ok(count) = stdout.read(&mut from_cli) => {
                    running = count > 0;
                    if running { pane.cli_sent(spawn, &from_cli[..count]) } else { pane.exited(spawn) }
                }
                effects = pane.effects() => effects,
            };
            for effect in effects {
                match effect {
                    Effect::ToCli(bytes) => stdin.as_mut().unwrap().write_all(&bytes).await.unwrap(),
                    Effect::ToClient(bytes) => client.write_all(&bytes).await.unwrap(),
                    Effect::Restart(invocation) => (next, stdin) = (Some(invocation), None),
                    other => panic!("{other:?}"),
                }
            }
        }
    }
}

#[test]
fn an_embedder_can_keep_its_own_processes_and_say_what_the_safe_profile_is() {
    let mut project = Project::new();
    let server = project.unlisted_server("agentmux", json!({}));
    let guard = project.script("guard", "[ -z \"$LOCKED\" ] && exec \"$@\"");
    let args: Vec<_> = [server.stdio()["command"].clone()]
        .into_iter()
        .chain(server.stdio()["args"].as_array().unwrap().clone())
        .collect();
    project.list("agentmux", json!({ "command": guard, "args": args }));
    project.set("LOCKED", 1);

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _inside = runtime.enter();
    let mut options = Options::agentmux();
    options.settings.drop_prefix = true;
    let supervisor = Supervisor::new(options);
    supervisor.set_auto(false);
    let mut events = supervisor.events();
    let pane = supervisor
        .open(
            PaneOptions::new("own")
                .safe_profile(|cli| drop(cli.env_mut().remove(std::ffi::OsStr::new("LOCKED")))),
        )
        .unwrap();
    let (ours, theirs) = UnixStream::pair().unwrap();
    theirs.set_nonblocking(true).unwrap();
    runtime.spawn(drive(pane, project.cli(), tokio::net::UnixStream::from_std(theirs).unwrap()));
    let mut agent = Agent::connected(ours);

    assert!(!agent.can_call("agentmux"));
    assert!(
        project.model.last_heard().contains("[AgentMux]")
            && project.model.last_heard().contains("`agentmux-mcp doctor --heal`")
    );
    assert_eq!(supervisor.heal_now("own", None).unwrap(), mcpmend::HealOutcome::Started);
    agent.notice("agentmux", "ok");
    assert!(agent.can_call("agentmux") && supervisor.is_safe_profile("own"));
    assert_eq!(supervisor.observed("own").unwrap().servers[0].status, "connected");
    wait_until("the first spawn's report to be dropped", || {
        matches!(events.try_recv(), Ok(Event::Forgotten { .. }))
    });
}
