//! Somebody's guard that must stay shut, and a config that must go on working.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::{Side, both};
use crate::rig::client::Client;
use crate::rig::{Agent, MCPMEND, Project, Terminal, on_path, run, wait_until};

/// A copy of the three programs, as in a venv.
fn venv(project: &Project) -> PathBuf {
    project.install_in("venv").parent().unwrap().into()
}

#[test]
fn hooks_still_block_and_bash_still_works_once_mcpmend_is_removed() {
    let [bare, shimmed] = both(json!({}), |side| {
        let hooks = json!([{ "matcher": "Write", "hooks": [{ "type": "command", "command": "echo no writing >&2; exit 2" }] }]);
        let permissions = json!({ "defaultMode": "default", "allow": ["Bash", "Write", "mcp__db"] });
        let settings = json!({ "enableAllProjectMcpServers": true, "permissions": permissions, "hooks": { "PreToolUse": hooks } });
        side.project.write("home/.claude/settings.json", settings.to_string());
        side.project.installed_in = venv(&side.project);
        let mut turn = side.agent(Client::ClaudePrint, &side.db.with_habits());
        assert!(turn.can_call() && side.project.pane().is_object() == side.is_shimmed);
        std::fs::remove_dir_all(&side.project.installed_in).unwrap();
        let file = side.project.path("project/file");
        let blocked =
            turn.use_tool("Write", json!({ "file_path": file, "content": "x" })).contains("no writing");
        side.db.kill();
        (blocked, file.exists(), turn.run_shell("echo $((6 * 7))").contains("42"), turn.can_call_once_told())
    });
    assert_eq!([bare, shimmed], [(true, false, true, true); 2]);
}

fn a_wrapped_server_still_starts_once_mcpmend_is_removed(client: Client) {
    let works = both(json!({}), |side| {
        side.project.installed_in = venv(&side.project);
        let command = client.set_up(&mut side.project, &side.db.with_habits(), side.is_shimmed);
        std::fs::remove_dir_all(&side.project.installed_in).unwrap();
        let mut turn = client.run(&side.project, command);
        turn.await_tools();
        turn.can_call()
    });
    assert_eq!(works, [true; 2]);
}

for_each_client!(a_wrapped_server_still_starts_once_mcpmend_is_removed: codex Codex, gemini Gemini, opencode Opencode);

impl Side {
    /// Adds lines to the entry in Codex's user config, after any `wrap`.
    fn extend_codex_entry(&self, lines: &str) {
        let path = "home/.codex/config.toml";
        self.project.write(path, self.project.read(path) + lines);
    }
}

#[test]
fn codex_still_fails_without_a_server_that_it_requires() {
    let codes = both(json!({}), |side| {
        let command = Client::Codex.set_up(&mut side.project, &side.db.with_habits(), side.is_shimmed);
        let mut turn = Client::Codex.run(&side.project, command.clone());
        turn.await_tools();
        turn.end();
        side.db.set(json!({ "fails_with": "no database" }));
        let code = |args: &[&str]| {
            let mut agent = Agent::start(&command.clone().args(args).args(["go"]));
            agent.close_stdin();
            agent.exit().code()
        };
        let by_flag = code(&["-c", "mcp_servers.db.required=true"]);
        side.extend_codex_entry("required = true\n");
        [by_flag, code(&[])]
    });
    assert_eq!(codes, [[Some(1); 2]; 2]);
}

#[test]
fn a_project_may_replace_the_args_or_the_command_of_a_wrapped_entry_of_codexs() {
    for key in ["args", "command"] {
        let works = both(json!({}), |side| {
            let (real, mut users) = (side.db.with_habits(), side.db.with_habits());
            users[key] = if key == "args" { json!(["--version"]) } else { json!("/bin/false") };
            let command = Client::Codex.set_up(&mut side.project, &users, side.is_shimmed);
            side.extend_codex_entry(&format!(
                "[projects.{:?}]\ntrust_level = \"trusted\"\n",
                side.project.path("project")
            ));
            side.project
                .write("project/.codex/config.toml", format!("[mcp_servers.db]\n{key} = {}", real[key]));
            let mut turn = Client::Codex.run(&side.project, command);
            turn.await_tools();
            (turn.can_call(), side.project.pane().is_object())
        });
        assert_eq!(works, [(true, false), (true, key == "args")]);
    }
}

#[test]
fn a_server_that_codexs_administrator_allows_by_its_command_stays_allowed() {
    let listed = both(json!({}), |side| {
        let entry = side.db.with_habits();
        let codex = Client::Codex.set_up(&mut side.project, &entry, false).program;
        side.project.write(
            "etc/codex/requirements.toml",
            format!("[mcp_servers.db.identity]\ncommand = {}", entry["command"]),
        );
        let with_rule = |program: &Path, args: &[&str]| {
            let bwrap = side.project.invocation(on_path("bwrap")).args(["--dev-bind", "/", "/", "--bind"]);
            run(&bwrap.args([&side.project.path("etc"), Path::new("/etc"), program]).args(args), b"")
        };
        assert!(
            !side.is_shimmed
                || with_rule(MCPMEND.as_ref(), &["wrap", "codex"]).stdout.contains("requirements.toml")
        );
        let is_enabled = || with_rule(&codex, &["mcp", "list", "--json"]).json()[0]["enabled"].take();
        let before = is_enabled();
        // The rule is real: a shim that was put in without sight of it gets the server disabled, until `wrap` sees it.
        side.project.mcpmend(&["wrap", "codex"]);
        let blind = is_enabled();
        with_rule(MCPMEND.as_ref(), &["wrap", "codex"]);
        json!([before, blind, is_enabled()])
    });
    assert_eq!(listed, [(); 2].map(|()| json!([true, false, true])));
}

#[test]
fn a_held_call_does_not_run_after_codex_has_timed_it_out() {
    let calls = both(json!({}), |side| {
        side.set("stateless = ['db']");
        let command = Client::Codex.set_up(&mut side.project, &side.db.with_habits(), side.is_shimmed);
        side.extend_codex_entry("tool_timeout_sec = 3\n");
        let mut turn = Client::Codex.run(&side.project, command);
        turn.await_tools();
        side.db.set(json!({ "start_seconds": 5 }));
        side.db.kill();
        let answer = turn.call(json!({}));
        wait_until("the new process", || !side.is_shimmed || side.db.heard("tools/list") == 2);
        assert!(!side.is_shimmed || (answer.contains("was not sent") && turn.can_call()), "{answer}");
        side.db.heard("tools/call")
    });
    assert_eq!(calls, [0, 1]);
}

#[test]
fn in_a_terminal_check_asks_before_it_starts_what_claude_mcp_list_would_not() {
    let mut project = Project::new();
    let db = project.server("db", json!({}));
    let check = |args: &[&str]| {
        let shell = project.invocation("sh").args([
            "-c",
            r#""$@"; echo "ended with $?"; sleep 600"#,
            "sh",
            MCPMEND,
            "check",
        ]);
        Terminal::open(&project, &shell.args(args))
    };
    // A project can't approve itself.
    project.write("project/.claude/settings.json", r#"{"enableAllProjectMcpServers":true}"#);
    let shell =
        project.invocation("sh").args(["-c", r#"read go; mcpmend check; echo "ended with $?"; sleep 600"#]);
    let terminal = Terminal::open(&project, &shell);
    project.write("home/.claude.json", "{}");
    let list = run(&project.invocation(&project.env["MCPMEND_CLAUDE"]).args(["mcp", "list"]), b"");
    assert!(list.stdout.contains("db") && db.starts().is_empty(), "{list:?}");
    terminal.press("Enter");
    assert!(terminal.wait_for("Run them? [y/N]").contains("faulty_server.py"));
    terminal.press("Enter");
    terminal.wait_for("ended with 2");
    assert!(db.starts().is_empty());

    // From here on the folder is trusted.
    check(&[]).wait_for("ended with 0");
    project.write("project/.claude/settings.json", "{}");
    check(&["--yes"]).wait_for("ended with 0");
    let terminal = check(&[]);
    terminal.wait_for("Run them? [y/N]");
    ["y", "Enter"].into_iter().for_each(|keys| terminal.press(keys));
    terminal.wait_for("ended with 0");
    assert_eq!((project.mcpmend(&["check"]).code, db.starts().len()), (0, 4));
}

/// Claude Code quotes a command once more for a prefix, and Linux takes no argument over 128 KB.
#[test]
fn the_limit_on_a_bash_commands_single_quotes_is_as_documented() {
    let works = both(json!({}), |side| {
        let settings = json!({ "enableAllProjectMcpServers": true, "permissions": { "defaultMode": "bypassPermissions" } });
        side.project.set("IS_SANDBOX", 1).write("home/.claude/settings.json", settings.to_string());
        let mut turn = side.agent(Client::ClaudePrint, &side.db.with_habits());
        [5000, 7000].map(|quotes| {
            let text = "'a bc".repeat(quotes);
            turn.run_shell(&format!("cat > /dev/null <<'END'\n{text}\nEND\necho $((6 * 7))nd"))
                .contains("42nd")
        })
    });
    assert_eq!(works, [[true, true], [true, false]]);
}
