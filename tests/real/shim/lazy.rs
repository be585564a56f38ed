//! Lazy servers under each agent, from one terminal window to the next.

use serde_json::{Value, json};

use crate::rig::client::{Client, Turn};
use crate::rig::official::Sdk;
use crate::rig::{Project, fresh_id, wait_until};

fn lazy_project() -> Project {
    let project = Project::new();
    project.write("home/.config/mcpmend/config.toml", "lazy = ['*']");
    project
}

fn in_new_window(client: Client, project: &mut Project, db: &Value) -> Turn {
    for name in ["WINDOWID", "TERM_SESSION_ID", "SSH_TTY"] {
        project.set(name, fresh_id());
    }
    let mut turn = client.start(project, db, true);
    turn.await_tools();
    turn
}

fn end(turn: Turn, project: &Project) {
    turn.end();
    wait_until("its shim to end", || project.pane().is_null());
}

#[track_caller]
fn assert_not_started(project: &Project) {
    let (pane, doctor) = (project.pane(), project.mcpmend(&["doctor"]));
    assert!(
        pane["servers"][0]["status"] == "not_started",
        "{pane}\n{doctor:?}\n{:?}",
        project.mcpmend(&["logs", "db"])
    );
    assert_eq!(project.mcpmend(&["status"]).code, 0);
}

fn the_tools_are_there_with_no_process_and_a_stale_one_is_not_run(client: Client) {
    let mut project = lazy_project();
    let tool = |schema| json!({ "more_tools": [{ "name": "drop", "description": "Drops.", "inputSchema": schema }] });
    let db = project.unlisted_server("db", tool(json!({ "type": "object" })));
    end(in_new_window(client, &mut project, &db.stdio()), &project);

    db.set(tool(json!({ "type": "object", "properties": { "table": { "type": "string" } } })));
    let (starts, mut turn) = (db.starts().len(), in_new_window(client, &mut project, &db.stdio()));
    assert_not_started(&project);
    assert_eq!(db.starts().len(), starts);
    let answer = turn.use_tool("mcp__db__drop", json!({}));
    assert!(
        answer.contains("was not run") && answer.contains("table") && db.heard("tools/call") == 0,
        "{answer}"
    );
    assert!(turn.can_call_once_told() && db.starts().len() == starts + 1);
    end(turn, &project);
}

for_each_client!(the_tools_are_there_with_no_process_and_a_stale_one_is_not_run);

#[test]
fn a_server_that_a_plugins_hook_calls_is_never_lazy() {
    let hooks = |server| {
        let hook = json!({ "type": "mcp_tool", "server": server, "tool": "echo", "input": {} });
        json!({ "PreToolUse": [{ "matcher": "Bash", "hooks": [hook] }] })
    };
    let places = [
        ("hooks/hooks.json", Value::Null, "db"),
        ("own.json", json!("./own.json"), "plugin:guard:own"),
        ("own.json", json!(["./own.json"]), "db"),
        ("unused.json", hooks("plugin:guard:own"), "plugin:guard:own"),
    ];
    for (file, in_manifest, server) in places {
        let mut project = lazy_project();
        let [db, own] = ["db", "own"].map(|name| project.unlisted_server(name, json!({})));
        let (guard, other) = if server == "db" { (&db, &own) } else { (&own, &db) };
        let mut manifest =
            json!({ "name": "guard", "mcpServers": { "own": own.stdio() }, "hooks": in_manifest });
        manifest.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        project.write("guard/.claude-plugin/plugin.json", manifest.to_string());
        project.write(&format!("guard/{file}"), json!({ "hooks": hooks(server) }).to_string());
        let command = Client::ClaudePrint.set_up(&mut project, &db.stdio(), true);
        let command = command.args([format!("--plugin-dir={}", project.path("guard").display())]);
        // The first conversation has no command, so the shim can't have learnt of the hook from its call.
        let mut turn = Client::ClaudePrint.run(&project, command.clone());
        turn.await_tools();
        wait_until("both lists", || db.heard("tools/list") > 0 && own.heard("tools/list") > 0);
        end(turn, &project);

        let mut turn = Client::ClaudePrint.run(&project, command);
        turn.await_tools();
        wait_until("the guard's start", || guard.heard("tools/list") > 1);
        turn.run_shell("touch ran");
        assert_eq!((guard.heard("tools/call"), other.starts().len()), (1, 1), "{file}");
        end(turn, &project);
    }
}

/// One of each era. On a busy machine an agent may give up on `server/discover` once, and so need one more good start.
fn an_official_server_is_started_by_its_first_call(client: Client) {
    for sdk in [Sdk::Python(1), Sdk::TypeScript(2)] {
        let (mut project, db) = (lazy_project(), sdk.stdio("high"));
        (0..2).for_each(|_| end(in_new_window(client, &mut project, &db), &project));
        let mut turn = in_new_window(client, &mut project, &db);
        assert_not_started(&project);
        assert!(turn.can_call());
        end(turn, &project);
    }
}

for_each_client!(an_official_server_is_started_by_its_first_call: print ClaudePrint, codex Codex);

#[test]
fn under_the_wrapper_it_is_no_outage_and_is_stopped_when_idle() {
    let mut project = lazy_project();
    let db = project.server("db", json!({}));
    let mut first = project.wrapped();
    assert!(first.can_call("db"));
    first.close_stdin();
    first.exit();

    let mut agent = project.set("MCPMEND_IDLE_SECONDS", 1).set("MCPMEND_STATELESS", "db").wrapped();
    agent.turn("hello");
    assert_not_started(&project);
    assert!(project.mcpmend(&["doctor", "--heal"]).code == 0 && db.starts().len() == 1);
    for _ in 0..2 {
        assert!(agent.can_call("db"));
        wait_until("the stop", || db.running().is_empty());
    }
    assert!(agent.notices().is_empty() && db.starts().len() == 3);
}
