//! What a person sees of the real agents, and what they can do about it.

use serde_json::{Value, json};

use crate::rig::client::{Client, Screen, Turn};
use crate::rig::{Project, Server, Signal, Terminal, installed, on_path, signal, wait_for, wait_until};

/// The first agent's servers, each as `name state`.
fn states(project: &Project) -> Vec<String> {
    let servers = project.mcpmend(&["status", "--json"]).json()["agents"][0]["servers"].clone();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    servers.as_array().into_iter().flatten().map(|it| text(&it["name"]) + " " + &text(&it["state"])).collect()
}

fn terminal(turn: &Turn) -> &Terminal {
    let Screen::Terminal(terminal) = &turn.screen else { panic!() };
    terminal
}

/// Adds a server at a URL where nothing listens.
fn add_remote(project: &Project, client: Client) {
    let url = "http://127.0.0.1:9/mcp";
    let add = |file: &str, table: &str, entry: Value| {
        let mut config: Value = serde_json::from_str(&project.read(file)).unwrap();
        config[table]["docs"] = entry;
        project.write(file, config.to_string());
    };
    match client {
        Client::Codex => {
            let file = "home/.codex/config.toml";
            project.write(file, project.read(file) + &format!("\n[mcp_servers.docs]\nurl = {url:?}\n"));
        }
        Client::Gemini => add("home/.gemini/settings.json", "mcpServers", json!({ "httpUrl": url })),
        Client::Opencode => {
            add("home/.config/opencode/opencode.json", "mcp", json!({ "type": "remote", "url": url }))
        }
        _ => project.list("docs", json!({ "type": "http", "url": url })),
    }
}

fn a_server_with_a_syntax_error_and_a_remote_one_are_listed_and_explained(client: Client) {
    let mut project = Project::new();
    let script = project.write("project/db.py", "数据库 = [1,\n");
    let db = json!({ "command": installed("python/bin/python3"), "args": [script] });
    let command = client.set_up(&mut project, &db, true);
    add_remote(&project, client);
    let mut turn = client.run(&project, command);
    turn.request();
    wait_until("the status", || states(&project) == ["db never_started", "docs not_watched"]);

    let (kind, way_back) = match client {
        Client::Codex => ("Codex in ", "start Codex again"),
        Client::Gemini => ("Gemini CLI in ", "start Gemini CLI again"),
        Client::Opencode => ("opencode in ", "start opencode again"),
        _ => ("Claude Code in ", "type `/mcp reconnect db`"),
    };
    let status = project.mcpmend(&["status"]);
    assert!(status.code == 1 && status.stdout.starts_with(kind), "{status:?}");
    assert!(status.stdout.contains("2 servers: 1 down, 1 not watched"), "{status:?}");
    assert_eq!(project.mcpmend(&["status", "--short"]).stdout, "MCP ✗ db\n");
    for command in [&["doctor"][..], &["logs", "db"]] {
        let shown = project.mcpmend(command).stdout;
        assert!(
            shown.contains("SyntaxError: '[' was never closed") && shown.contains("数据库 = [1,"),
            "{shown}"
        );
    }
    assert!(project.mcpmend(&["doctor", "--json"]).stdout.contains(way_back));
    project.mcpmend(&["restart", "db"]).assert_fails_saying(way_back);
    turn.end();
    wait_until("the agent to leave the list", || project.mcpmend(&["status"]).stdout.starts_with("No agent"));
}

fn a_crash_leaves_its_reason_and_a_restart_brings_the_server_back(client: Client) {
    let mut project = Project::new();
    let db = project.unlisted_server("db", json!({}));
    let mut turn = client.start(&mut project, &db.stdio(), true);
    turn.await_tools();
    turn.call(json!({ "die": true }));
    wait_until("the status", || states(&project) == ["db down"]);
    let ran = project.mcpmend(&["restart", "db"]);
    assert!(ran.code == 0 && turn.can_call_once_told(), "{ran:?}");
    let row = project.mcpmend(&["status", "--json"]).json()["agents"][0]["servers"][0].take();
    assert_eq!(
        json!([row["state"], row["pid"], row["note"]]),
        json!(["running", db.starts().last(), "last exit: exit code 1"])
    );
    turn.end();
    assert!(project.mcpmend(&["logs", "db"]).stdout.contains("| fatal: out of memory"));
}

for_each_client!(a_server_with_a_syntax_error_and_a_remote_one_are_listed_and_explained);
for_each_client!(a_crash_leaves_its_reason_and_a_restart_brings_the_server_back:
    terminal ClaudeTerminal, sdk Sdk, codex Codex, gemini Gemini, opencode Opencode);

/// Gemini CLI would wait for ten minutes, and Claude Code gives up first.
fn a_start_that_waits_for_a_sign_in_is_a_problem_with_its_words(client: Client) {
    let mut project = Project::new();
    let server = project
        .script("server", "printf 'Sign in at the usual page, and enter the code: ' >&2; exec sleep 600");
    let _turn = client.start(&mut project, &json!({ "command": server, "args": [] }), true);
    let doctor =
        wait_for("the problem", || Some(project.mcpmend(&["doctor", "--json"])).filter(|ran| ran.code == 1));
    assert!(
        doctor.problems() == ["start_too_slow:db"] && doctor.stdout.contains("| Sign in at"),
        "{doctor:?}"
    );
    assert_eq!(project.mcpmend(&["status"]).code, 1);
    if client == Client::ClaudeTerminal {
        wait_until("the CLI to give up", || states(&project) == ["db never_started"]);
        assert!(project.mcpmend(&["doctor"]).stdout.contains("| Sign in at"));
    }
}

for_each_client!(a_start_that_waits_for_a_sign_in_is_a_problem_with_its_words: terminal ClaudeTerminal, gemini Gemini, sdk Sdk);

#[test]
fn two_agents_in_one_folder_are_told_apart_and_neither_hears_of_the_others_trouble() {
    let mut project = Project::new();
    let db = project.unlisted_server("db", json!({}));
    let claude = Client::ClaudeTerminal.set_up(&mut project, &db.stdio(), true);
    // Ctrl-Z needs a shell with job control.
    let shell = project.invocation(on_path("bash")).args([
        "--norc",
        "-i",
        "-c",
        "set -m; \"$0\"; echo stopped; read; fg",
    ]);
    let other = Terminal::open(&project, &shell.args([&claude.program]));
    wait_until("the first agent", || states(&project) == ["db running"]);
    let others_pid = project.mcpmend(&["status", "--json"]).json()["agents"][0]["id"].take();
    let mut turn = Client::ClaudeTerminal.run(&project, claude);
    turn.await_tools();

    turn.call(json!({ "die": true }));
    let agents = project.mcpmend(&["status", "--json"]).json()["agents"].take();
    let [troubled, well] = &agents.as_array().unwrap()[..] else { panic!("{agents}") };
    assert!(
        well["id"] == others_pid
            && well["servers"][0]["down"] == false
            && troubled["servers"][0]["down"] == true
    );
    assert!(turn.run_shell("mcpmend status --short").contains("MCP ✗ db"));
    assert!(turn.run_shell("mcpmend restart db").contains("It is back"));
    assert_eq!(db.starts().len(), 3);

    db.set(json!({ "works_from": Server::NEVER }));
    assert_eq!(project.mcpmend(&["restart", "db", "--agent", others_pid.as_str().unwrap()]).code, 1);
    assert!(!turn.run_shell("mcpmend status --short").contains("MCP"));
    assert!(turn.run_shell("mcpmend doctor").contains("No problems found"));

    other.wait_for("❯");
    other.press("C-z");
    wait_until("the suspension", || project.mcpmend(&["status"]).stdout.contains("db      - suspended"));
    assert_eq!(
        (project.mcpmend(&["status"]).code, &*project.mcpmend(&["status", "--short"]).stdout),
        (0, "")
    );
}

#[test]
fn the_terminal_shows_an_outage_and_lost_state_once_beside_the_users_own_hook_and_status_line() {
    let mut project = Project::new();
    let db = project.unlisted_server("db", json!({}));
    let own =
        json!([{ "hooks": [{ "type": "command", "command": r#"echo '{"systemMessage":"my own hook"}'"# }] }]);
    let settings = json!({
        "enableAllProjectMcpServers": true, "permissions": { "defaultMode": "default", "allow": ["mcp__db"] },
        "hooks": { "Stop": own }, "statusLine": { "type": "command", "command": "echo my own line" },
    });
    project.write("home/.claude/settings.json", settings.to_string());
    let mut turn = Client::ClaudeTerminal.start(&mut project, &db.stdio(), true);
    turn.await_tools();
    turn.call(json!({ "die": true }));
    terminal(&turn).wait_for("The MCP server \"db\" is down (exit code 1");
    assert!(turn.can_call_once_told());
    turn.begin_another();
    turn.begin_another();
    assert!(!turn.request().body.to_string().contains("in another terminal"));
    let screen = terminal(&turn).wait_for("my own line");
    let counts =
        ["is down (", "has lost what it held", "my own hook"].map(|words| screen.matches(words).count());
    assert_eq!(counts, [1, 1, 2], "{screen}");
    assert_eq!(project.read("home/.claude/settings.json"), settings.to_string());
}

#[test]
fn the_hooks_can_be_turned_off_and_do_no_harm_once_mcpmend_is_gone() {
    let mut project = Project::new();
    let db = project.unlisted_server("db", json!({}));
    let has_hooks =
        |project: &Project| project.processes().iter().any(|(_, line)| line.contains("hooks.json"));
    let mut turn =
        Client::ClaudeTerminal.start(project.set("MCPMEND_SHOW_IN_CLAUDE", false), &db.stdio(), true);
    turn.request();
    assert!(!has_hooks(&project));
    turn.end();

    let mut turn =
        Client::ClaudeTerminal.start(project.set("MCPMEND_SHOW_IN_CLAUDE", true), &db.stdio(), true);
    turn.request();
    assert!(has_hooks(&project));
    std::fs::remove_dir_all(
        project
            .path("home/.local/share/mcpmend/launchers")
            .read_dir()
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path()
            .join("bin"),
    )
    .unwrap();
    turn.begin_another();
    turn.request();
    let screen = terminal(&turn).screen();
    assert!(!screen.contains("failed") && !screen.contains("error"), "{screen}");
}

#[test]
fn after_a_restart_the_terminal_has_the_servers_new_tool() {
    let mut project = Project::new();
    let db = project.unlisted_server("db", json!({}));
    let mut turn = Client::ClaudeTerminal.start(&mut project, &db.stdio(), true);
    turn.await_tools();
    db.set(json!({ "more_tools": [{ "name": "shout", "inputSchema": { "type": "object" } }] }));
    assert!(project.mcpmend(&["restart", "db"]).stdout.contains("with 2 tools"));
    turn.begin_another();
    wait_until("the new tool", || turn.use_tool("mcp__db__shout", json!({})).contains("echoed"));
}

#[test]
fn behind_npx_the_process_that_is_shown_is_the_server_itself() {
    let mut project = Project::new();
    let entry = project.npx(&["mcp-server-memory"]);
    let mut turn = Client::ClaudePrint.start(&mut project, &entry, true);
    turn.await_tools();
    let pid = project.mcpmend(&["status", "--json"]).json()["agents"][0]["servers"][0]["pid"]
        .as_u64()
        .unwrap() as u32;
    let (_, line) = project.processes().into_iter().find(|(own, _)| *own == pid).unwrap();
    assert!(line.starts_with("node ") && line.contains(".bin/mcp-server-memory"), "{line}");
    signal(pid, Signal::KILL);
    wait_until("its exit", || states(&project) == ["db exited"]);
}

#[test]
fn the_doctor_explains_an_entry_that_the_terminal_drops_without_a_word() {
    let mut project = Project::new();
    project.list("docs", json!({ "url": "http://127.0.0.1:9/mcp" }));
    let db = project.unlisted_server("db", json!({}));
    let mut turn = Client::ClaudeTerminal.start(&mut project, &db.stdio(), true);
    turn.await_tools();
    assert_eq!(states(&project), ["docs never_loaded", "db running"]);
    assert_eq!(project.mcpmend(&["doctor", "--json"]).problems(), ["entry_no_type:docs"]);
}

#[test]
fn the_demo_prints_what_the_readme_shows() {
    let project = Project::new();
    let demo =
        project.invocation(installed("python/bin/python3")).args([crate::rig::source("examples/demo.py")]);
    let ran = crate::rig::run(&demo.args([&project.installed_in]), b"");
    let shape = |text: &str| {
        let words = text.split_whitespace().map(|word| word.replace(|c: char| c.is_ascii_digit(), ""));
        words.collect::<Vec<_>>().join(" ")
    };
    let readme = std::fs::read_to_string(crate::rig::source("README.md")).unwrap();
    let shown = readme.split("```text\n").nth(1).unwrap().split("```").next().unwrap();
    assert_eq!((ran.code, shape(&ran.stdout)), (0, shape(shown)), "{}{}", ran.stdout, ran.stderr);
}
