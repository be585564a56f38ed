//! What a stdio server's own side shows, and what only the CLI's log knows.

use serde_json::{Value, json};

use super::{check_with, finds, with, works};
use crate::rig::{PREFIX, Project, Server, wait_until};

fn tool(name: &str, schema: Value) -> Value {
    json!({ "name": name, "description": "Does.", "inputSchema": schema })
}

/// The CLI lists the servers' tools in a message, one to a line.
fn offered(project: &Project) -> Vec<String> {
    project.model.last_heard().split("\\n").filter(|line| line.starts_with("mcp__")).map(Into::into).collect()
}

fn bad_type() -> Value {
    tool("count", json!({ "type": "object", "properties": { "n": { "type": "int" } } }))
}

fn text_in_front_of_replies_is_shown_and_a_line_of_its_own_does_no_harm(version: &str) {
    let mut project = Project::on(version);
    let db = project.server("db", json!({ "noise": "[INFO] sending " }));
    project.set("MCP_TIMEOUT", 10_000);
    finds(&project, &["--no-repairs"], &[("stdout_noise:db", "| [INFO] sending {\"jsonrpc\"")]);
    db.set(json!({ "noise": "[INFO] sending\n" }));
    project.env.remove("MCP_TIMEOUT");
    works(&project, 1);
}

on_both_versions!(text_in_front_of_replies_is_shown_and_a_line_of_its_own_does_no_harm);

#[test]
fn a_crash_has_its_exit_code_and_a_start_its_times() {
    let mut project = Project::new();
    let _servers = [
        project.server("db", json!({ "works_from": Server::NEVER })),
        project.server("slow", json!({ "start_seconds": 1 })),
    ];
    let report = finds(&project, &[], &[("crashed:db", "exits with code 1 after")]);
    assert_eq!(
        (&report["starts"]["db"]["exit_code"], &report["servers"][0]["last_error"]),
        (&json!(1), &json!("exits with code 1"))
    );
    let slow = &report["starts"]["slow"];
    assert!(slow["handshake_ms"].as_u64() >= Some(1000) && slow["tools_ms"].is_u64(), "{report:#}");
    wait_until("its servers to end", || project.processes().is_empty());
    let left = std::fs::read_dir(project.path("tmp")).unwrap().flatten();
    assert_eq!(left.filter(|file| file.file_name().to_string_lossy().starts_with("mcpmend")).count(), 0);
}

#[test]
fn a_retry_that_runs_out_of_time_does_not_hide_the_crash() {
    for has_prefix in [false, true] {
        let mut project = Project::new();
        let _db = project.server("db", json!({ "works_from": Server::NEVER, "hangs_from": 2 }));
        project.set("MCP_TIMEOUT", 8000);
        if has_prefix {
            project.set(PREFIX, project.prefix_refusing("nobody"));
        }
        let code = if has_prefix { "shell_prefix:db" } else { "crashed:db" };
        finds(&project, &[], &[(code, "| fatal: can't open the database")]);
    }
}

#[test]
fn under_a_users_prefix_nothing_starts_outside_it() {
    let mut project = Project::new();
    let db = project.server("db", json!({}));
    project.set(PREFIX, project.prefix_refusing("db"));
    let report = finds(&project, &[], &[("shell_prefix:db", "| sandbox: denied")]);
    assert!(db.starts().is_empty() && report["unwatched"].as_str().unwrap().contains("shell prefix"));
}

#[test]
fn a_typo_in_an_argument_is_shown_to_who_asks_and_to_nobody_else() {
    let project = Project::new();
    let shell = |program: &str| json!({ "command": "sh", "args": ["-c", program] });
    let time = |zone: &str| {
        with(&project.uvx_time(), json!({ "args": ["mcp-server-time", "--local-timezone", zone] }))
    };
    project.list("memory", shell("mcp-servr-memory"));
    project.list("time", time("Europe/Londn"));
    project.list(
        "keyed",
        json!({ "command": "sh", "args": ["-c", "echo \"$@\" >&2", "sh", "--api-key", "Correct-horse"] }),
    );
    let expected = [
        ("command_not_found:memory", "mcp-servr-memory: not found"),
        ("crashed:time", "Europe/Londn"),
        ("crashed:keyed", "--api-key ***"),
    ];
    finds(&project, &["--no-repairs"], &expected);

    project.write(
        "project/.mcp.json",
        json!({ "mcpServers": { "memory": shell("mcp-servr-memory") } }).to_string(),
    );
    let mut agent = project.wrapped();
    agent.notice("memory", "gave_up");
    agent.turn("hello");
    assert!(project.mcpmend(&["doctor"]).stdout.contains("mcp-servr-memory: not found"));
    let journal = std::fs::read_to_string(&project.journals()[0]).unwrap();
    assert!(!format!("{:?} {} {journal}", agent.notices(), project.model.last_heard()).contains("servr"));

    let memory = crate::rig::installed("servers/node_modules/.bin/mcp-server-memory");
    project.list("memory", shell(memory.to_str().unwrap()));
    project.list("time", time("Europe/London"));
    works(&project, 2);
}

#[test]
fn a_tool_that_the_model_never_gets_is_named() {
    let mut project = Project::new();
    let (long, object) = ("n".repeat(130), json!({ "type": "object" }));
    let broken = [bad_type(), tool("untyped", json!({ "properties": {} })), tool(&long, object.clone())];
    let db = project.server("db", json!({ "more_tools": broken }));
    let expected =
        [("tool_dropped:db", "`count`"), ("tool_dropped:db", &*long), ("tool_dropped:db", "`untyped`")];
    let report = finds(&project, &[], &expected);
    assert_eq!((&report["tools"], &report["servers"][0]["tools"]), (&json!(["mcp__db__echo"]), &json!(1)));
    project.bare().turn("hello");
    assert_eq!(offered(&project), ["mcp__db__echo"]);

    let longest = &long[..128 - "mcp__db__".len()];
    db.set(json!({ "more_tools": ([tool("count", object.clone()), tool(longest, object.clone()), tool("untyped", object)]) }));
    let report = finds(&project, &[], &[]);
    project.bare().turn("hello");
    assert_eq!((report["tools"].as_array().unwrap().len(), offered(&project).len()), (4, 4));
}

#[test]
fn the_clis_log_is_found_under_a_long_path_and_an_empty_cache_variable() {
    let mut project = Project::new();
    let (db, mute) = (
        project.unlisted_server("db", json!({ "more_tools": [bad_type()] })),
        project.unlisted_server("mute", json!({ "list_fails": true })),
    );
    let folder = format!("project/{0}/é {0}", "long".repeat(30));
    project.write(
        &format!("{folder}/.mcp.json"),
        json!({ "mcpServers": { "db": db.stdio(), "mute": mute.stdio() } }).to_string(),
    );
    let mut command =
        project.set("XDG_CACHE_HOME", "").invocation(crate::rig::MCPMEND).args(["check", "--json"]);
    command.cwd = project.path(&folder);
    let ran = crate::rig::run(&command, b"");
    assert_eq!(ran.problems(), ["tool_dropped:db", "tool_list_failed:mute"], "{ran:?}");
    assert!(ran.stdout.contains("No such method"), "{ran:?}");
}

#[test]
fn a_name_like_a_connectors_has_its_tools_counted() {
    let mut project = Project::new();
    let _db = project.server("claude.ai  My (Docs)", json!({}));
    assert_eq!(check_with(&project, &[]).json()["tools"], json!(["mcp__claude_ai_My_Docs__echo"]));
    let mut agent = project.wrapped();
    agent.turn("hello");
    assert_eq!(offered(&project), ["mcp__claude_ai_My_Docs__echo"]);
    let ran = project.mcpmend(&["doctor", "--json"]);
    assert_eq!((ran.code, &ran.json()["pane"]["servers"][0]["tools"]), (0, &json!(1)));
}
