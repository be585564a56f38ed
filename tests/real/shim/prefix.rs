//! All else that Claude Code runs through a shell prefix, with ours and without.

use std::fmt::Debug;

use serde_json::{Value, json};

use crate::rig::client::{Client, Screen, Turn};
use crate::rig::{PREFIX, Project, Terminal, WRAPPER, on_path, run, wait_until};

/// What `story` returns must be the same, but for the scratch folder's name. Returns it in its `Debug` form.
#[track_caller]
fn alike<T: Debug>(client: Client, settings: Value, story: impl Fn(&Project, &mut Turn) -> T) -> String {
    let [bare, prefixed] = [false, true].map(|is_shimmed| {
        let (mut project, mut settings) = (Project::new(), settings.clone());
        for tool in ["bwrap", "socat", "readlink", "sort"] {
            std::os::unix::fs::symlink(on_path(tool), project.path("bin").join(tool)).unwrap();
        }
        // The CLI would take zsh where that is installed.
        project.set("SHELL", on_path("bash").display());
        settings["enableAllProjectMcpServers"] = true.into();
        settings["permissions"]["defaultMode"] = "default".into();
        project.write("home/.claude/settings.json", settings.to_string());
        let db = project.unlisted_server("db", json!({}));
        let mut turn = client.start(&mut project, &db.stdio(), is_shimmed);
        let outcome = format!("{:?}", story(&project, &mut turn));
        wait_until("the shim", || (project.pane()["servers"][0]["name"] == "db") == is_shimmed);
        outcome.replace(project.path("").to_str().unwrap().trim_end_matches('/'), "")
    });
    assert_eq!(bare, prefixed);
    bare
}

fn result_of(turn: &mut Turn, tool: &str, input: Value) -> String {
    let news: Value = serde_json::from_str(&turn.use_tool(tool, input)).unwrap();
    let blocks = news[0]["content"].as_array().unwrap();
    let result = blocks.iter().find(|block| block["type"] == "tool_result").unwrap();
    result["content"].as_str().map_or_else(|| result["content"].to_string(), Into::into)
}

fn bash(turn: &mut Turn, command: &str) -> String {
    result_of(turn, "Bash", json!({ "command": command }))
}

fn terminal(turn: &Turn) -> &Terminal {
    let Screen::Terminal(terminal) = &turn.screen else { panic!() };
    terminal
}

#[test]
fn bash_calls_keep_their_shell_folder_variables_and_exit_code() {
    let seen = alike(
        Client::ClaudePrint,
        json!({ "permissions": { "allow": ["Bash"] } }),
        |project, turn| {
            project.write("project/sub dir/file", "");
            let commands = [
                r#"words=(a "b 'c'"); [[ -n $BASH_VERSION ]] && echo "${words[1]}" $'\u0041'; cat; cd 'sub dir'"#,
                "pwd; echo oops >&2; exit 7",
                "unset MCPMEND_DEPTH; compgen -e | sort",
                "cat <<'END'\n$HOME `x` \\n\nEND",
            ];
            commands.map(|command| bash(turn, command))
        },
    );
    for part in ["b 'c' A", "Exit code 7\\n/project/sub dir\\noops", "\\nHOME\\n", "$HOME `x`"] {
        assert!(seen.contains(part), "{part} in {seen}");
    }
}

#[test]
fn so_do_those_in_the_background_and_a_prefix_can_tell_them_by_their_line() {
    let command = "[[ -n $BASH_VERSION ]] && echo bash > shell";
    let seen =
        alike(Client::ClaudePrint, json!({ "permissions": { "allow": ["Bash"] } }), |project, turn| {
            turn.use_tool("Bash", json!({ "command": command, "run_in_background": true }));
            wait_until("the job", || project.read("project/shell") == "bash\n");
            bash(turn, "cat /proc/$$/cmdline").contains(" && pwd -P >| ")
        });
    assert_eq!(seen, "true");
}

#[test]
fn hooks_get_their_input_and_their_shell_and_can_block() {
    let command = r#"readlink /proc/$$/exe > hook; head -c 13 >> hook; echo "the hook says no" >&2; exit 2"#;
    let hooks = json!([{ "matcher": "Bash", "hooks": [{ "type": "command", "command": command }] }]);
    let settings = json!({ "permissions": { "allow": ["Bash"] }, "hooks": { "PreToolUse": hooks } });
    let seen = alike(Client::ClaudePrint, settings, |project, turn| {
        (bash(turn, "touch ran"), project.read("project/hook"), project.path("project/ran").exists())
    });
    assert!(seen.contains("the hook says no") && seen.ends_with(r#"sh\n{\"session_id\"", false)"#), "{seen}");
}

#[test]
fn allow_and_deny_lists_see_the_real_command() {
    let permissions = json!({ "allow": ["Bash(touch allowed)"], "deny": ["Bash(cat:*)", "mcp__db__echo"] });
    let seen = alike(Client::ClaudePrint, json!({ "permissions": permissions }), |project, turn| {
        let results = ["touch allowed", "touch other", "cat allowed"].map(|command| bash(turn, command));
        let made = ["allowed", "other"].map(|file| project.path("project").join(file).exists());
        (results, made, turn.can_call())
    });
    assert!(seen.contains("has been denied") && seen.ends_with("[true, false], false)"), "{seen}");
}

#[test]
fn the_sandbox_confines_as_before() {
    let sandbox =
        json!({ "enabled": true, "failIfUnavailable": true, "filesystem": { "denyRead": ["~/secret"] } });
    let seen = alike(
        Client::ClaudePrint,
        json!({ "sandbox": sandbox, "permissions": { "allow": ["Bash"] } }),
        |project, turn| {
            project.write("home/secret/key", "a key");
            let commands = ["touch inside && echo wrote", "touch ~/outside", "cat ~/secret/key"];
            (
                commands.map(|command| bash(turn, command).lines().take(2).collect::<String>()),
                project.path("home/outside").exists(),
            )
        },
    );
    assert!(seen.contains("wrote") && !seen.contains("a key") && seen.ends_with("false)"), "{seen}");
}

#[test]
fn the_status_line_and_approval_dialogs_show_the_same() {
    let line = json!({ "type": "command", "command": "echo status $(head -c 13) $(readlink /proc/$$/exe)." });
    let seen = alike(Client::ClaudeTerminal, json!({ "statusLine": line }), |project, turn| {
        let line_with = |screen: &str, words| {
            screen.lines().find(|line| line.contains(words)).map(|it| it.trim().to_string())
        };
        turn.request();
        let status = line_with(&terminal(turn).wait_for("status {"), "status {");
        turn.order("Bash", json!({ "command": "touch approved" }));
        let dialog = terminal(turn).wait_for("Do you want to proceed?");
        assert!(!dialog.contains("mcpmend") && !project.path("project/approved").exists());
        wait_until("the approval", || {
            terminal(turn).press("Enter");
            project.path("project/approved").exists()
        });
        (
            status.map(|line| line.split("  ").next().unwrap().to_string()),
            dialog.split_once("Bash command").map(|(_, question)| question.to_string()),
        )
    });
    assert!(seen.contains("session_id") && seen.contains("touch approved"), "{seen}");
}

#[test]
fn a_server_that_the_user_has_rejected_does_not_run() {
    let mut project = Project::new();
    let db = project.server("db", json!({}));
    project.write(
        "home/.claude/settings.json",
        json!({ "deniedMcpServers": [{ "serverName": "db" }] }).to_string(),
    );
    let ran = run(&project.invocation(WRAPPER).args(["-p", "hello"]), b"");
    assert!(ran.stdout == "noted\n" && db.starts().is_empty(), "{ran:?}");
}

#[test]
fn a_users_own_prefix_is_never_replaced_and_ours_is_not_set_where_the_sandbox_would_hide_it() {
    for place in
        ["the environment", "home/.claude/settings.json", "project/.claude/settings.local.json", "sandbox"]
    {
        let mut project = Project::new();
        let own = project.script("own-prefix", "touch used; exec sh -c \"$*\"");
        let hidden = json!({ "sandbox": { "filesystem": { "denyRead": ["~/.local"] } } });
        match place {
            "the environment" => drop(project.set(PREFIX, own)),
            "sandbox" => drop(project.write("home/.claude/settings.json", hidden.to_string())),
            file => drop(project.write(file, json!({ "env": { PREFIX: own } }).to_string())),
        }
        let db = project.server("db", json!({}));
        let ran = run(
            &project.invocation(WRAPPER).args(project.allow_args()).args(["-p", "use mcp__db__echo"]),
            b"",
        );
        let said =
            ran.stderr.lines().filter(|line| line.contains("unsupervised") && line.contains(place)).count();
        assert!(ran.stdout.contains("echoed") && said == 1 && db.heard("ping") == 0, "{ran:?}");
        assert_eq!(project.path("project/used").exists(), place != "sandbox");
    }
}
