//! A change of the flag settings makes the CLI read all of its settings again. That must never change what it may do.

use serde_json::json;

use crate::rig::{Agent, Project, Server, wait_until};

on_both_versions!(
    an_edit_that_a_hook_has_blocked_stays_blocked,
    a_settings_file_that_is_removed_after_the_start_stays_in_force,
    a_token_that_the_client_has_renewed_stays_renewed,
);

/// With each reason for a change: the first message, a repair, and the client's own reconnect.
fn assert_always(agent: &mut Agent, holds: impl Fn(&mut Agent) -> bool) {
    assert!(holds(agent), "after the first message");
    agent.notice("broken", "gave_up");
    assert!(holds(agent), "after a repair");
    agent.request(json!({ "subtype": "mcp_reconnect", "serverName": "db" }));
    assert!(holds(agent) && agent.can_call("db"), "after a reconnect");
}

fn with_servers(version: &str) -> (Project, [Server; 2]) {
    let mut project = Project::on(version);
    let servers =
        [project.server("db", json!({})), project.server("broken", json!({ "works_from": Server::NEVER }))];
    (project, servers)
}

fn denies_touch(agent: &mut Agent) -> bool {
    agent.turn(r#"use Bash {"command":"touch x"}"#).contains("denied")
}

fn an_edit_that_a_hook_has_blocked_stays_blocked(version: &str) {
    const FILE: &str = "home/.claude/settings.json";
    let (project, _servers) = with_servers(version);
    let hooks =
        json!({ "ConfigChange": [{ "hooks": [{ "type": "command", "command": "touch blocked; exit 2" }] }] });
    project.write(FILE, json!({ "hooks": hooks, "permissions": { "deny": ["Bash(touch:*)"] } }).to_string());
    let mut agent = project.wrapped();
    agent.notice("broken", "gave_up");
    project.write(FILE, json!({ "hooks": hooks }).to_string());
    wait_until("the hook", || project.path("project/blocked").exists());
    project.mcpmend(&["doctor", "--heal"]);
    assert_always(&mut agent, denies_touch);
}

fn a_settings_file_that_is_removed_after_the_start_stays_in_force(version: &str) {
    let (project, _servers) = with_servers(version);
    let file =
        project.write("given.json", json!({ "permissions": { "deny": ["Bash(touch:*)"] } }).to_string());
    let mut agent = project.wrapped_with(&["--settings", &file]);
    wait_until("the first reconnect to end", || {
        project.pane()["servers"][1]["awaiting"]["what"] == "next_reconnect"
    });
    std::fs::remove_file(file).unwrap();
    assert_always(&mut agent, denies_touch);
}

fn a_token_that_the_client_has_renewed_stays_renewed(version: &str) {
    const TOKEN: &str = "CLAUDE_CODE_SESSION_ACCESS_TOKEN";
    let (project, _servers) = with_servers(version);
    project.write("home/.claude/settings.json", json!({ "env": { TOKEN: "old" } }).to_string());
    let mut agent = project.wrapped();
    agent.status("db");
    agent.write(&format!(
        "{}\n",
        json!({ "type": "update_environment_variables", "variables": { TOKEN: "new" } })
    ));
    assert_always(&mut agent, |agent| {
        agent.turn(&format!(r#"use Bash {{"command":"echo ${TOKEN}"}}"#)) == "got: new"
    });
}
