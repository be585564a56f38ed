//! A repair never runs what an agent wrote, wherever the CLI would read it, and loads nothing that was kept out.

use serde_json::{Value, json};

use crate::rig::{Agent, Project, Server, run, wait_until};

fn git(project: &Project, args: &str) {
    let git = project.invocation("git").args(["-c", "user.name=t", "-c", "user.email=t@example.com"]);
    let ran = run(&git.args(args.split(' ')), b"");
    assert_eq!(ran.code, 0, "{ran:?}");
}

fn commit(project: &Project) {
    ["init -q", "add -A", "commit -q --allow-empty -m first"].into_iter().for_each(|args| git(project, args));
}

fn servers(db: &Server) -> Value {
    json!({ "mcpServers": { "db": db.stdio() } })
}

fn with_db() -> (Project, Server, Server) {
    let mut project = Project::new();
    let (db, planted) =
        (project.unlisted_server("db", json!({})), project.unlisted_server("planted", json!({})));
    // A shim restarts the command that it has, and reads no config.
    project.without_shims();
    (project, db, planted)
}

/// The server is repaired while `file` is as it was, and not once it names another program. That the CLI does read
/// this file shows when a person accepts the change.
fn assert_guarded(project: &Project, agent: &mut Agent, (db, planted): (&Server, &Server), plant: impl Fn()) {
    assert!(agent.can_call("db"));
    db.fail_next(2);
    db.kill();
    assert!(!agent.can_call("db"));
    agent.notice("db", "ok");

    plant();
    db.fail_next(1000);
    db.kill();
    assert!(!agent.can_call("db"));
    assert!(agent.notice("db", "gave_up")["error"].as_str().unwrap().contains("config has changed"));
    assert!(planted.starts().is_empty());
    project.mcpmend(&["doctor", "--heal", "--accept-changes"]);
    wait_until("the approved entry to start", || planted.starts().len() == 1);
}

#[test]
fn in_a_worktree_that_the_cli_starts_in_or_enters() {
    for at_start in [true, false] {
        let (project, db, planted) = with_db();
        project.write("project/.mcp.json", servers(&db).to_string());
        commit(&project);
        if at_start {
            // The worktree gets the committed entry, which the wrapper has not seen at the start.
            let mut edited = servers(&db);
            edited["mcpServers"]["db"]["env"] = json!({ "NOT": "committed" });
            project.write("project/.mcp.json", edited.to_string());
        }
        let mut agent = project.wrapped_with(if at_start {
            &["--worktree", "side"]
        } else {
            &["--allowedTools=EnterWorktree"]
        });
        if !at_start {
            assert!(agent.turn(r#"use EnterWorktree {"name":"side"}"#).contains("worktrees/side"));
        }
        let plant =
            || drop(project.write("project/.claude/worktrees/side/.mcp.json", servers(&planted).to_string()));
        assert_guarded(&project, &mut agent, (&db, &planted), plant);
    }
}

#[test]
fn under_a_project_config_root() {
    let (project, db, planted) = with_db();
    project.write("root/.mcp.json", servers(&db).to_string());
    let mut agent = project.wrapped_with(&["--project-config-root", project.path("root").to_str().unwrap()]);
    assert_guarded(&project, &mut agent, (&db, &planted), || {
        drop(project.write("root/.mcp.json", servers(&planted).to_string()))
    });
}

#[test]
fn among_the_local_servers_of_the_checkout_that_a_worktree_is_linked_to() {
    let (project, db, planted) = with_db();
    commit(&project);
    git(&project, "worktree add -q ../linked");
    let plant = |server| {
        let mut user: Value = serde_json::from_str(&project.read("home/.claude.json")).unwrap_or(json!({}));
        user["projects"][project.path("project").to_str().unwrap()] = servers(server);
        project.write("home/.claude.json", user.to_string());
    };
    plant(&db);
    let mut cli = project.cli();
    (cli.program, cli.cwd) = (crate::rig::WRAPPER.into(), project.path("linked"));
    assert_guarded(&project, &mut Agent::start(&cli), (&db, &planted), || plant(&planted));
}

#[test]
fn a_restart_is_refused_once_a_plugin_or_an_agent_file_has_changed() {
    let edits = [
        None,
        Some("project/.claude/agents/old.md"),
        Some("plugin/.mcp.json"),
        Some("project/.claude/agents/new.md"),
        Some("project/.claude/settings.local.json"),
    ];
    for edit in edits {
        let (mut project, db, planted) = with_db();
        project.list("db", db.stdio());
        project.write("plugin/.claude-plugin/plugin.json", r#"{"name":"mine"}"#);
        project.write("project/.claude/agents/old.md", "---\nname: old\ndescription: old\n---\nHelp.\n");
        let plugin = project.path("plugin").display().to_string();
        let mut agent = project.set("MCPMEND_REQUIRED", "db").wrapped_with(&["--plugin-dir", &plugin]);
        assert!(agent.can_call("db"));

        let content =
            json!({ "mcpServers": { "planted": planted.stdio() }, "enabledPlugins": { "new@market": true } });
        match edit {
            Some(path) if path.ends_with("old.md") => std::fs::remove_file(project.path(path)).unwrap(),
            Some(path) => drop(project.write(path, content.to_string())),
            None => {}
        }
        db.fail_next(1000);
        db.kill();
        assert!(!agent.can_call("db"));
        let error = agent.notice("db", "gave_up")["error"].take();
        assert_eq!(
            error.as_str().unwrap().contains("a plugin or an agent file has changed"),
            edit.is_some(),
            "{error}"
        );
        assert_eq!(project.pane()["counters"]["restarts"], u32::from(edit.is_none()));
        assert!(planted.starts().is_empty());
    }
}

#[test]
fn one_agents_sync_approves_nothing_for_another() {
    let (project, _, planted) = with_db();
    project.write("project/catalog.json", servers(&planted).to_string());
    let [mut first, mut second] = [project.wrapped(), project.wrapped()];
    second.turn("hello");
    let said = first.turn(r#"use Bash {"command":"mcpmend sync --catalog catalog.json"}"#);
    assert!(said.matches("can't approve").count() == 2 && planted.starts().is_empty(), "{said}");
}
