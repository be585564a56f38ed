//! What a stdio server's own side shows, and what only the CLI's log knows.

use serde_json::{Value, json};

use super::{check_with, finds, offered, with, works};
use crate::rig::{PREFIX, Project, Server, wait_until};

fn tool(name: &str, schema: Value) -> Value {
    json!({ "name": name, "description": "Does.", "inputSchema": schema })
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
    let doctor = project.mcpmend(&["doctor"]).stdout;
    assert!(doctor.contains("mcp-servr-memory: not found"), "{doctor}");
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

#[test]
fn only_the_values_of_harmless_flags_are_shown_and_not_if_they_are_secret_elsewhere() {
    let mut project = Project::new();
    let mut config =
        project.unlisted_server("db", json!({ "works_from": Server::NEVER, "gossips": true })).stdio();
    let args =
        "--bearer swordfish --db correct-horse-battery -p mcp-password --mode tigerlily --region westernmost";
    config["args"].as_array_mut().unwrap().extend(args.split(' ').map(Value::from));
    project.list("db", with(&config, json!({ "env": { "TEST_A": "tigerlily" } })));
    let report = finds(&project, &["--no-repairs"], &[("crashed:db", "westernmost")]).to_string();
    assert!(
        ["swordfish", "horse", "password", "tigerlily"].iter().all(|secret| !report.contains(secret)),
        "{report}"
    );
}

#[test]
fn each_way_of_not_starting_has_its_own_words() {
    let mut project = Project::new();
    let everything = crate::rig::installed("everything/node_modules/.bin/mcp-server-everything");
    let crlf = project.script("crlf", "");
    assert!(std::process::Command::new("sed").args(["-i", "s/$/\r/", &crlf]).status().unwrap().success());
    let cases = [
        (
            "crashed:echoes",
            "no database",
            json!({ "command": project.script("echoes", "read -r line; echo \"got $line\"; echo no database >&2; exit 1") }),
        ),
        (
            "crashed:long",
            "| no module",
            json!({ "command": project.script("long", "echo no module >&2; printf %9000s x >&2; exit 1") }),
        ),
        (
            "crashed:config",
            "exits with code 1",
            json!({ "command": "sh", "args": ["-c", project.script("config", "echo config: not found >&2; exit 1")] }),
        ),
        ("crashed:done", "ends without serving", json!({ "command": "node", "args": ["-e", ""] })),
        ("command_not_found:crlf", "CRLF", json!({ "command": crlf })),
        ("command_not_found:space", "Remove the space", json!({ "command": "cat " })),
        ("command_not_found:url", "\"url\"", json!({ "command": "http://127.0.0.1:9/mcp" })),
        (
            "command_not_found:path",
            "`:${PATH}`",
            json!({ "command": everything, "env": { "PATH": "/nowhere" } }),
        ),
        (
            "wrong_type:port",
            "listen on a port",
            json!({ "command": everything, "args": ["sse"], "env": { "PORT": "0" } }),
        ),
    ];
    cases.iter().for_each(|(code, _, config)| project.list(code.split_once(':').unwrap().1, config.clone()));
    finds(
        project.set("MCP_TIMEOUT", 20_000),
        &["--no-repairs"],
        &cases.each_ref().map(|(code, words, _)| (*code, *words)),
    );
}

#[test]
fn a_server_that_would_die_of_a_probe_is_fine_and_one_that_dies_by_itself_is_not() {
    let mut project = Project::new();
    let db = project.server("db", json!({ "dies_of_unknown": "at once" }));
    works(&project, 1);
    db.set(json!({ "dies_after_list": true }));
    let report = finds(&project, &[], &[("crashed:db", "after its handshake")]);
    assert_eq!((&report["servers"][0]["phase"], &report["tools"]), (&json!("gave_up"), &json!([])));
}

#[test]
fn of_two_tools_with_one_name_for_the_model_the_lost_one_is_named() {
    let mut project = Project::new();
    let tools = ["a.b", "a_b"].map(|name| tool(name, json!({ "type": "object" })));
    let _db = project.server("db", json!({ "more_tools": tools }));
    finds(&project, &[], &[("tool_dropped:db", "the same name as")]);
}

#[test]
fn a_short_life_and_tools_past_the_last_page_are_found() {
    let mut project = Project::new();
    project.server("brief", json!({ "life_seconds": 2 }));
    project.server("paged", json!({ "pages": 21 }));
    project.server("whole", json!({ "pages": 20 }));
    finds(
        &project,
        &["--no-repairs"],
        &[("crashed:brief", "signal 14"), ("tool_dropped:paged", "more than 20 pages")],
    );
}

#[test]
fn headers_on_stdout_are_named_and_a_slow_start_has_the_agents_limit() {
    let mut project = Project::new();
    project.server("framed", json!({ "framed": true }));
    project.server("slow", json!({ "start_seconds": 600 }));
    let expected =
        [("stdout_noise:framed", "`Content-Length`"), ("start_too_slow:slow", "7 s that Claude Code allows")];
    finds(project.set("MCP_TIMEOUT", 7000), &[], &expected);
}
