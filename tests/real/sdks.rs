//! The wrapper under the official Agent SDKs. Both clients in `tests/rig` tell the same story.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use mcpmend::Invocation;
use serde_json::{Value, json};

use crate::rig::mcp::Mcp;
use crate::rig::{NEW, OLD, PREFIX, Project, WRAPPER, installed, run, source};

fn story(project: &Project, sdk: &str, cli: &str, story: &str) -> Value {
    let client = match sdk {
        "python" => {
            project.invocation(installed("python/bin/python3")).args([source("tests/rig/sdk_client.py")])
        }
        _ => {
            // Node looks for packages beside the script.
            let script =
                project.write("client/main.mjs", std::fs::read(source("tests/rig/sdk_client.mjs")).unwrap());
            let _ = symlink(installed("typescript/node_modules"), project.path("client/node_modules"));
            project.invocation(project.path("bin/node")).args([script])
        }
    };
    let ran = run(&client.args([cli, story]), b"");
    assert_eq!(ran.code, 0, "{ran:?}");
    ran.json()
}

/// A required server that only the safe profile can start.
fn needing_a_restart(hold_seconds: u32) -> (Project, crate::rig::Server) {
    let mut project = Project::new();
    let db = project.server("db", json!({}));
    project
        .set(PREFIX, project.prefix_refusing("db"))
        .set("MCPMEND_REQUIRED", "db")
        .set("MCPMEND_DROP_PREFIX", true);
    project.set("MCPMEND_HOLD_SECONDS", hold_seconds);
    (project, db)
}

fn behaves_as_without_the_wrapper(sdk: &str) {
    let mut healthy = Project::new();
    let _db = healthy.server("db", json!({}));
    let bare = story(&healthy, sdk, &healthy.env["MCPMEND_CLAUDE"], "features");
    let expected = json!({
        "in_process": "got: pong", "hook_ran": true, "allowed": "got: echoed", "denied": "got: not this one",
        "interrupted": "error_during_execution", "api_error": true,
    });
    assert_eq!(bare["features"], expected);
    assert_eq!(story(&healthy, sdk, WRAPPER, "features"), bare);

    // The restart comes before turn 1, or after it.
    for hold_seconds in [60, 0] {
        let (project, _db) = needing_a_restart(hold_seconds);
        let restarted = story(&project, sdk, WRAPPER, "restart");
        assert_eq!(restarted["states"], json!(["healing", "restarting", "ok"]));
        assert_eq!(restarted["features"], expected);
        assert_eq!(restarted["mode"], "default");
    }
}

fn a_rule_that_was_given_on_the_way_keeps_the_cli_from_being_restarted(sdk: &str) {
    let (project, _db) = needing_a_restart(0);
    let told = story(&project, sdk, WRAPPER, "deny");
    assert_eq!(told["states"], json!(["healing", "restarting", "gave_up"]));
    assert!(told["error"].as_str().unwrap().contains("permissions were narrowed"), "{told}");
    assert!(project.path("project/first").exists() && !project.path("project/second").exists());
}

fn a_single_query_is_healed_and_keeps_its_typed_error(sdk: &str) {
    let mut project = Project::new();
    let bare = story(&project, sdk, &project.env["MCPMEND_CLAUDE"], "query");
    assert!(bare["raised"].is_string(), "{bare}");
    let _servers = [
        project.server("db", json!({ "works_from": 2 })),
        project.server("bad", json!({ "works_from": 99 })),
    ];
    assert_eq!(
        story(&project, sdk, WRAPPER, "query"),
        json!({ "result": "got: echoed", "raised": bare["raised"] })
    );
}

/// A client in a folder of its own, with a copy of the SDK that has the pinned CLI where the SDK brings one.
fn with_own_cli(project: &Project, sdk: &str) -> (Invocation, PathBuf) {
    let copy = |from: PathBuf, to: &str| {
        std::fs::create_dir_all(project.path(to)).unwrap();
        assert!(Command::new("cp").arg("-r").args([from, project.path(to)]).status().unwrap().success());
    };
    let (client, cli) = if sdk == "python" {
        let python = std::fs::read_dir(installed("python/lib")).unwrap().next().unwrap().unwrap();
        let (site, shared) =
            (format!("app/lib/{}/site-packages", python.file_name().display()), python.path());
        let venv = project.invocation(installed("python/bin/python3")).args([
            "-m",
            "venv",
            "--without-pip",
            "../app",
        ]);
        assert_eq!(run(&venv, b"").code, 0);
        copy(shared.join("site-packages/claude_agent_sdk"), &site);
        project.write(&format!("{site}/others.pth"), shared.join("site-packages").to_str().unwrap());
        let client =
            project.invocation(project.path("app/bin/python3")).args([source("tests/rig/sdk_client.py")]);
        (client, format!("{site}/claude_agent_sdk/_bundled/claude"))
    } else {
        copy(installed("typescript/node_modules"), "app");
        copy(source("tests/rig/sdk_client.mjs"), "app/src");
        let client = project.invocation(project.path("bin/node")).args(["../app/src/sdk_client.mjs"]);
        (client, "app/node_modules/@anthropic-ai/claude-agent-sdk-linux-x64/claude".into())
    };
    let cli = project.path(&cli);
    std::fs::create_dir_all(cli.parent().unwrap()).unwrap();
    symlink(installed(&format!("cli-{NEW}/claude")), &cli).unwrap();
    (client, cli)
}

fn its_own_cli_is_found_if_there_is_none_on_the_path_and_one_that_is_too_old_is_named(sdk: &str) {
    let mut project = Project::new();
    project.env.remove("MCPMEND_CLAUDE");
    let _db = project.server("db", json!({ "works_from": 2 }));
    let (client, own) = with_own_cli(&project, sdk);
    // The SDKs keep their CLI's stderr to themselves.
    let wrapper = project.script("wrapper", &format!("exec {WRAPPER} \"$@\" 2>> \"$HOME/stderr\""));
    let client = client.args([&wrapper, "query"]);
    assert_eq!(run(&client, b"").json()["result"], "got: echoed");

    for (version, is_too_old) in [(NEW, false), (OLD, true)] {
        let _ = std::fs::remove_file(project.path("bin/claude"));
        symlink(installed(&format!("cli-{version}/claude")), project.path("bin/claude")).unwrap();
        run(&client, b"");
        let said = project.read("home/stderr");
        let advice = format!(
            "{OLD}, too old for this SDK, which was made for {NEW}; update it, or set MCPMEND_CLAUDE="
        );
        assert_eq!(said.contains(&format!("{advice}{}", own.display())), is_too_old, "{said}");
    }
}

fn a_stdio_server_gets_a_shim(sdk: &str) {
    let mut project = Project::new();
    let db = project.server("db", json!({}));
    assert_eq!(story(&project, sdk, WRAPPER, "query")["result"], "got: echoed");
    assert!(db.probes() > 0);
}

#[test]
fn an_sdk_that_only_the_agents_folder_or_variables_lead_to_is_never_run() {
    let mut project = Project::new();
    project.env.remove("MCPMEND_CLAUDE");
    let planted = project.script("planted", "echo planted");
    let package = "project/node_modules/@anthropic-ai/claude-agent-sdk";
    project.write(&format!("{package}/package.json"), r#"{"version":"1","claudeCodeVersion":"9"}"#);
    project.write("project/claude_agent_sdk/_version.py", "__version__ = \"1\"");
    project.write("project/claude_agent_sdk/_cli_version.py", "__cli_version__ = \"9\"");
    for folder in [&format!("{package}-linux-x64"), "project/claude_agent_sdk/_bundled"] {
        std::fs::create_dir_all(project.path(folder)).unwrap();
        symlink(&planted, project.path(folder).join("claude")).unwrap();
    }
    let (task, folder) =
        (project.write("project/task.js", ""), project.path("project").display().to_string());
    let command = format!("CLAUDE_AGENT_SDK_VERSION=1 PYTHONPATH={folder} exec {WRAPPER} --version");
    let script =
        format!("require('child_process').spawnSync({command:?}, {{ shell: true, stdio: 'inherit' }})");
    let python = format!("import os; os.system({command:?})");
    let node = |script: &str| project.invocation(project.path("bin/node")).args([script, &task]);
    let callers = [
        node(&project.write("app/main.js", &script)),
        project.invocation(installed("python/bin/python3")).args(["-c", &python, &task]),
    ];
    for caller in callers {
        assert!(run(&caller, b"").stderr.contains("there is no `claude` on PATH"));
    }
    assert_eq!(run(&node(&project.write("project/main.js", &script)), b"").stdout, "planted\n");
}

#[test]
fn an_editor_gets_a_healed_server_through_the_acp_adapter() {
    let results = [None, Some(WRAPPER)].map(|wrapper| {
        let mut project = Project::new();
        let db = project.server("db", json!({ "works_from": 2 }));
        let settings = json!({ "enableAllProjectMcpServers": true, "permissions": { "allow": ["mcp__db"] } });
        project.write("home/.claude/settings.json", settings.to_string());
        let cli = wrapper.unwrap_or(&project.env["MCPMEND_CLAUDE"]);
        let adapter = project.invocation(project.path("bin/node")).envs([("CLAUDE_CODE_EXECUTABLE", cli)]);
        let mut editor = Mcp::start(&adapter.args([installed("acp/node_modules/.bin/claude-agent-acp")]));

        editor.ask("initialize", json!({ "protocolVersion": 1, "clientCapabilities": {} }));
        let session = editor.ask("session/new", json!({ "cwd": project.path("project"), "mcpServers": [] }));
        let prompt = json!([{ "type": "text", "text": "use mcp__db__echo" }]);
        let end = editor
            .ask("session/prompt", json!({ "sessionId": session["result"]["sessionId"], "prompt": prompt }));
        assert_eq!(end["result"]["stopReason"], "end_turn", "{session} {end} {}", editor.process.stderr());
        assert_eq!(db.probes() > 0, wrapper.is_some(), "only a shim pings");
        json!(editor.process.frames()).to_string().contains("got: echoed")
    });
    assert_eq!(results, [false, true]);
}

macro_rules! with_both_sdks {
    ($($story:ident),* $(,)?) => {$(
        mod $story {
            #[test]
            fn python() {
                super::$story("python");
            }

            #[test]
            fn typescript() {
                super::$story("typescript");
            }
        }
    )*};
}

with_both_sdks!(
    behaves_as_without_the_wrapper,
    a_rule_that_was_given_on_the_way_keeps_the_cli_from_being_restarted,
    a_single_query_is_healed_and_keeps_its_typed_error,
    a_stdio_server_gets_a_shim,
    its_own_cli_is_found_if_there_is_none_on_the_path_and_one_that_is_too_old_is_named,
);
