//! What AgentMux's server needs of the library, on the real CLI.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use mcpmend::{Exit, Options, PaneOptions, Stop, Supervisor};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use crate::embedding::connect;
use crate::liveness::subagent;
use crate::rig::{
    Agent, NEW, OLD, PREFIX_PROGRAM, Project, Server, Signal, example, is_running, signal, wait_for,
    wait_until,
};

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
    wait_until("the frozen process to end", || frozen.running().len() == 1);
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

fn embed(
    project: &Project,
    runtime: &Runtime,
    change: impl FnOnce(&mut Options),
) -> (Supervisor, Agent, JoinHandle<Exit>) {
    let (_inside, mut options) = (runtime.enter(), Options::agentmux());
    options.settings.required.clear();
    change(&mut options);
    let supervisor = Supervisor::new(options);
    let (mut pane, cli) = (supervisor.open(PaneOptions::new("a")).unwrap(), project.cli());
    let [(to_pane, input), (from_pane, output)] = [(); 2].map(|()| {
        let (ours, theirs) = UnixStream::pair().unwrap();
        theirs.set_nonblocking(true).unwrap();
        (ours, tokio::net::UnixStream::from_std(theirs).unwrap())
    });
    let run = runtime.spawn(async move { pane.run(cli, input, output).await.unwrap() });
    (supervisor, Agent::over(from_pane, to_pane), run)
}

#[test]
fn a_give_up_joins_the_running_turn_where_the_cli_allows_and_the_client_sees_no_frame_of_that() {
    for (version, is_in_time) in [(NEW, true), (NEW, false), (OLD, true)] {
        let (mut project, runtime) = (Project::on(version), Runtime::new().unwrap());
        let db = project.server("db", json!({}));
        let (supervisor, mut agent, _) = embed(&project, &runtime, |options| options.settings.auto = false);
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
    let (supervisor, mut agent, _) = embed(&project, &runtime, |options| {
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

#[test]
fn a_dead_server_behind_a_shell_is_ended_with_its_call_but_its_job_and_the_other_servers_are_not() {
    let (mut project, runtime) = (Project::new(), Runtime::new().unwrap());
    let [db, other] = ["db", "other"].map(|name| project.server(name, json!({})));
    let habits = db.with_habits();
    let args = [json!("-c"), json!("\"$@\"; exit"), json!("sh"), habits["command"].clone()];
    let args = Vec::from_iter(args.iter().chain(habits["args"].as_array().unwrap()));
    project.list("db", json!({ "command": "sh", "args": args }));
    project.list("other", other.behind_shell("\"$@\"; exit"));
    let (supervisor, mut agent, _) = embed(&project, &runtime, |_| ());
    agent.turn(r#"use mcp__db__echo {"run":"echo $$ >job; exec sleep 600 >/dev/null 2>&1"}"#);
    let job = wait_for("the job", || project.read("project/job").trim().parse().ok());
    let [dead, well] = [&db, &other].map(|server| server.running()[0]);

    let mark = agent.say(r#"use mcp__db__echo {"seconds":600}"#);
    wait_until("the call", || db.heard("tools/call") == 2);
    signal(dead, Signal::STOP);
    supervisor.report_dead("a", "db", "no heartbeat").unwrap();
    let result = agent.result_from(mark);
    assert!(result.starts_with("got: ") && result.contains("Connection closed"), "{result}");
    assert!(agent.can_call("db") && agent.can_call("other"));
    assert_eq!([dead, job, well].map(is_running), [false, true, true]);
    signal(job, Signal::KILL);
}

#[test]
fn a_call_that_had_not_reached_the_dead_server_runs_on_the_new_one() {
    let (mut project, runtime) = (Project::new(), Runtime::new().unwrap());
    let db = project.server("db", json!({}));
    let hook = json!({ "type": "command", "command": "touch waits; until [ -e go ]; do sleep 0.1; done" });
    let settings = json!({ "hooks": { "PreToolUse": [{ "hooks": [hook] }] } });
    project.write("home/.claude/settings.json", settings.to_string());
    let (supervisor, mut agent, _) = embed(&project, &runtime, |_| ());
    let mark = agent.say(r#"use mcp__db__echo {"seconds":7}"#);
    wait_until("the hook", || project.path("project/waits").exists());
    supervisor.report_dead("a", "db", "no heartbeat").unwrap();
    agent.wait_from(mark, |frame| frame["server"] == "db" && frame["state"] == "ok");
    project.write("project/go", "");
    assert_eq!((&*agent.result_from(mark), db.heard("tools/call")), ("got: echoed", 1));
}

#[test]
fn a_graceful_stop_finishes_one_turn_even_beside_a_prompt_that_is_half_sent_and_runs_no_other() {
    let (mut project, runtime) = (Project::new(), Runtime::new().unwrap());
    let db = project.server("db", json!({}));
    let (supervisor, mut agent, run) = embed(&project, &runtime, |_| ());
    let mark = agent.say(r#"use mcp__db__echo {"until_done":1}"#);
    wait_until("the call", || db.heard("tools/call") == 1);
    // The CLI keeps a prompt of this priority for a turn of its own.
    let prompt = format!("{}\nstall", "a".repeat(600_000));
    let line = format!(
        r#"{{"type":"user","priority":"later","message":{{"role":"user","content":{}}}}}"#,
        json!(prompt)
    );
    // The pipes hold far less than this, so the CLI has had a part of it when the write returns.
    let (head, rest) = line.split_at(590_000);
    agent.write(head);
    supervisor.stop_gracefully("a", Duration::from_secs(600)).unwrap();
    agent.write(&format!("{rest}\n"));
    db.end_job();
    assert_eq!(agent.result_from(mark), "got: echoed");
    wait_until("the CLI's end", || run.is_finished());
    assert_eq!(runtime.block_on(run).unwrap(), Exit::Stopped(Stop::Requested));
}

#[test]
fn a_graceful_stop_lets_every_background_task_finish_though_each_that_ends_begins_a_turn() {
    // Once its stdin is closed, the CLI keeps its results until the last task has ended. An unfinished line keeps that open.
    for unfinished in [
        String::new(),
        format!(r#"{{"type":"user","message":{{"role":"user","content":"{}"#, "a".repeat(590_000)),
    ] {
        let (mut project, runtime) = (Project::new(), Runtime::new().unwrap());
        let names = ["first", "second", "third"];
        let servers = names.map(|name| project.server(name, json!({})));
        let (supervisor, mut agent, run) = embed(&project, &runtime, |_| ());
        for name in names {
            agent.turn(&subagent(format!(r#"use mcp__{name}__echo {{"until_done":1}}"#), true));
        }
        wait_until("the calls", || servers.iter().all(|it| it.heard("tools/call") == 1));
        agent.write(&unfinished);
        supervisor.stop_gracefully("a", Duration::from_secs(600)).unwrap();
        for server in &servers {
            let mark = agent.mark();
            server.end_job();
            wait_until("its turn", || {
                let is_reply =
                    |frame: &Value| frame["type"] == "assistant" && frame.to_string().contains("noted");
                run.is_finished() || agent.frames()[mark..].iter().any(is_reply)
            });
        }
        wait_until("the CLI's end", || run.is_finished());
        let is_done =
            |frame: &&Value| frame["subtype"] == "task_notification" && frame["status"] == "completed";
        assert_eq!(agent.frames().iter().filter(is_done).count(), 3);
    }
}

#[test]
fn a_failed_turn_keeps_its_exit_code_after_a_late_note_and_after_a_restart_but_not_after_sigint() {
    for (is_required, is_interrupted) in [(false, false), (true, false), (false, true)] {
        let (mut project, runtime) = (Project::new(), Runtime::new().unwrap());
        let db = project.server("db", json!({}));
        let (supervisor, mut agent, run) = embed(&project, &runtime, |options| {
            (options.settings.auto, options.settings.required) =
                (is_required, Vec::from_iter(is_required.then(|| "db".into())));
        });
        assert!(agent.can_call("db"));
        let (requests, mark) = (project.model.request_count(), agent.say("stall"));
        wait_until("the model", || project.model.request_count() > requests);
        let first_cli = supervisor.snapshot("a").unwrap().pid;
        db.fail_next(100);
        supervisor.report_dead("a", "db", "no heartbeat").unwrap();
        agent.request(json!({ "subtype": "interrupt" }));
        assert_eq!(agent.wait_from(mark, |frame| frame["type"] == "result")["is_error"], true);
        wait_until("the restart", || {
            !is_required || supervisor.snapshot("a").unwrap().pid.is_some_and(|pid| Some(pid) != first_cli)
        });
        if is_interrupted {
            // The note has had its turn by the time that the CLI answers.
            agent.request(json!({ "subtype": "mcp_status" }));
            supervisor.signal("a", Signal::INT.as_raw()).unwrap();
        } else {
            agent.close_stdin();
        }
        let (exit, code) = (runtime.block_on(run).unwrap(), i32::from(!is_interrupted));
        assert!(matches!(exit, Exit::Cli(status) if status.code() == Some(code)), "{is_required}: {exit:?}");
    }
}
