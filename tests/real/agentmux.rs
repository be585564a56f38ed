//! What AgentMux's server needs of the library, on the real CLI.

use std::os::unix::net::UnixStream;

use mcpmend::{Options, PaneOptions, Supervisor};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::embedding::connect;
use crate::rig::{Agent, NEW, OLD, PREFIX_PROGRAM, Project, Server, example, wait_until};

const HEALTH: &str = "agentmux_mcp_health";

/// Each frame that the user interface would show, as `state step`. All of them must be of one episode.
#[track_caller]
fn rows(agent: &Agent) -> (Vec<String>, String) {
    agent.wait_from(0, |frame| frame["subtype"] == HEALTH && frame["state"] == "ok");
    let frames = Vec::from_iter(agent.frames().into_iter().filter(|frame| frame["subtype"] == HEALTH));
    let episode = frames[0]["episode"].as_str().filter(|episode| !episode.is_empty()).unwrap();
    assert!(frames.iter().all(|it| it["episode"] == episode && it["server"] == "agentmux"), "{frames:?}");
    let row =
        |frame: &Value| format!("{} {}", frame["state"].as_str().unwrap(), frame["step"].as_u64().unwrap());
    (frames.iter().map(row).collect(), episode.into())
}

fn srv(project: &Project, agents: &[&str]) -> Agent {
    let args = [&project.env["MCPMEND_CLAUDE"], &project.prefix_refusing("blocked"), "."];
    Agent::start(
        &project
            .invocation(example("agentmux"))
            .args(args)
            .args(agents)
            .args(["--"])
            .args(project.allow_args()),
    )
}

fn count(agent: &Agent, is_one: impl Fn(&Value) -> bool) -> usize {
    agent.frames().iter().filter(|frame| is_one(frame)).count()
}

#[test]
fn three_agents_get_through_a_failed_start_a_blocking_prefix_a_frozen_call_and_a_stop() {
    let mut project = Project::new();
    let names = ["flaky", "blocked", "frozen"];
    // Each of the CLI's attempts makes two starts.
    let [flaky, blocked, frozen] = [("flaky", 4), ("blocked", 0), ("frozen", 0)]
        .map(|(name, from)| project.unlisted_server(name, json!({ "works_from": from })));
    let other = project.unlisted_server("agentmux", json!({ "works_from": Server::NEVER }));
    for (name, server) in names.into_iter().zip([&flaky, &blocked, &frozen]) {
        let mut servers = json!({ "agentmux": server.stdio() });
        if name == "frozen" {
            servers["other"] = other.stdio();
        }
        project.write(&format!("project/{name}/.mcp.json"), json!({ "mcpServers": servers }).to_string());
    }
    let mut srv = srv(&project, &names);
    let mut agents = names.map(|name| connect(&project, name));

    let [first, second] = [0, 1].map(|index| rows(&agents[index]));
    assert_eq!(first.0, ["healing 1", "healing 2", "ok 2"]);
    assert_eq!(second.0, ["healing 1", "healing 2", "restarting 2", "ok 2"]);
    assert!(first.1 != second.1 && agents.iter_mut().all(|agent| agent.can_call("agentmux")));

    agents[2].wait_from(0, |it| {
        it["subtype"] == "mcpmend_health" && it["server"] == "other" && it["episode"].is_u64()
    });
    let mark = agents[2].say(r#"use mcp__agentmux__echo {"until_done":1}"#);
    wait_until("the call", || frozen.heard("tools/call") == 2);
    frozen.freeze();
    srv.write("dead frozen\n");
    assert!(!agents[2].result_from(mark).contains("echoed"));
    assert_eq!(rows(&agents[2]).0, ["healing 1", "ok 1"]);
    // The next prompt brings the interrupted call's result with it, and the scripted model only repeats that.
    agents[2].turn("go on");
    assert!(agents[2].can_call("agentmux") && frozen.heard("tools/call") == 3);

    let mark = agents[0].say(r#"use mcp__agentmux__echo {"until_done":1}"#);
    wait_until("the call", || flaky.heard("tools/call") == 2);
    srv.write("stop flaky\ndead nobody\n");
    wait_until("the Stop", || srv.stderr().contains("nobody"));
    agents[0].say("a prompt after the Stop");
    flaky.end_job();
    assert!(agents[0].result_from(mark).contains("echoed"));
    let ended = srv.wait_from(0, |event| event["type"] == "session:ended");
    assert!(
        ended["exit"].as_str().unwrap().contains("Cli(")
            && !project.model.last_heard().contains("after the Stop")
    );
}

#[test]
fn a_prompt_that_is_held_says_why_and_never_runs_after_a_stop() {
    let mut project = Project::new();
    let slow = project.unlisted_server("agentmux", json!({ "start_seconds": 600 }));
    project.write("project/a/.mcp.json", json!({ "mcpServers": { "agentmux": slow.stdio() } }).to_string());
    let mut srv = srv(&project, &["a"]);
    let mut agent = connect(&project, "a");
    wait_until("the start", || !slow.starts().is_empty());
    agent.say("hello");
    srv.wait_from(0, |it| {
        it["type"] == "mcp:held" && it["reason"] == "starting" && it["servers"] == json!(["agentmux"])
    });
    srv.write("stop a\n");
    ["mcp:released", "session:ended"]
        .into_iter()
        .for_each(|kind| drop(srv.wait_from(0, |it| it["type"] == kind)));
    assert_eq!(project.model.request_count(), 0);
}

fn embed(project: &Project, runtime: &Runtime, change: impl FnOnce(&mut Options)) -> (Supervisor, Agent) {
    let (_inside, mut options) = (runtime.enter(), Options::agentmux());
    options.settings.required.clear();
    change(&mut options);
    let supervisor = Supervisor::new(options);
    let (mut pane, cli) = (supervisor.open(PaneOptions::new("a")).unwrap(), project.cli());
    let (ours, theirs) = UnixStream::pair().unwrap();
    theirs.set_nonblocking(true).unwrap();
    let (input, output) = tokio::net::UnixStream::from_std(theirs).unwrap().into_split();
    runtime.spawn(async move { pane.run(cli, input, output).await });
    (supervisor, Agent::connected(ours))
}

#[test]
fn a_give_up_joins_the_running_turn_where_the_cli_allows_and_the_client_sees_no_frame_of_that() {
    for (version, is_in_time) in [(NEW, true), (NEW, false), (OLD, true)] {
        let (mut project, runtime) = (Project::on(version), Runtime::new().unwrap());
        let db = project.server("db", json!({}));
        let (supervisor, mut agent) = embed(&project, &runtime, |options| options.settings.auto = false);
        assert!(agent.can_call("db"));
        let requests = project.model.request_count();
        let mark = agent.say(if is_in_time {
            r#"use mcp__db__echo {"until_done":1,"error":"no"}"#
        } else {
            "stall"
        });
        agent.wait_from(mark, |frame| frame["subtype"] == "init");
        wait_until("the model", || {
            project.model.request_count() > requests && (!is_in_time || db.heard("tools/call") == 2)
        });
        supervisor.report_dead("a", "db", "no heartbeat").unwrap();
        agent.request(json!({ "subtype": if is_in_time { "mcp_status" } else { "interrupt" } }));
        db.end_job();
        agent.wait_from(mark, |frame| frame["type"] == "result");

        let notes =
            || project.model.last_heard().matches(r#"[AgentMux] The MCP server \"db\" is down"#).count();
        assert_eq!(notes(), usize::from(version == NEW && is_in_time), "{version}");
        assert_eq!((agent.can_call("db"), notes()), (true, 1));
        let turns = [count(&agent, |it| it["subtype"] == "init"), count(&agent, |it| it["type"] == "result")];
        assert_eq!((turns, count(&agent, |it| it["type"] == "command_lifecycle")), ([3, 3], 0));
    }
}

#[test]
fn a_report_of_death_ends_a_call_behind_a_shim_too_and_only_the_named_servers_are_looked_after() {
    let (mut project, runtime) = (Project::new(), Runtime::new().unwrap());
    let (db, other) =
        (project.server("db", json!({})), project.server("other", json!({ "works_from": Server::NEVER })));
    let (supervisor, mut agent) = embed(&project, &runtime, |options| {
        (options.shim_prefix, options.settings.only) = (Some(PREFIX_PROGRAM.into()), vec!["db".into()]);
    });
    assert!(agent.can_call("db"));
    let mark = agent.say(r#"use mcp__db__echo {"until_done":1}"#);
    wait_until("the call", || db.heard("tools/call") == 2);
    supervisor.report_dead("a", "db", "no heartbeat").unwrap();
    assert!(!agent.result_from(mark).contains("echoed") && agent.can_call_once_told("db"));
    wait_until("the old process to end", || db.running().len() == 1);
    assert!(other.starts().len() <= 2 && count(&agent, |frame| frame["server"] == "other") == 0);
}
