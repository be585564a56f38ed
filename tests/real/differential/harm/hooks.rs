//! Calls that an agent makes for a hook or a permission prompt. Such a server may be a guard, so it must get every one of them.

use serde_json::json;

use super::{Side, both};
use crate::rig::client::{Client, Turn};
use crate::rig::wait_until;

/// Runs a command before the server is killed, and one after. Returns how many calls the server has had for those, and what
/// the model hears when it then calls the server itself.
fn across_a_kill(side: &Side, mut turn: Turn) -> (usize, String) {
    turn.await_tools();
    turn.run_shell("touch before");
    side.db.kill();
    wait_until("the shim to see that", || {
        !side.is_shimmed || side.project.pane()["servers"][0]["status"] == "exited"
    });
    turn.run_shell("touch after");
    (side.db.heard("tools/call"), turn.call(json!({})))
}

fn hooks() -> serde_json::Value {
    let hook = json!({ "type": "mcp_tool", "server": "db", "tool": "echo", "input": {} });
    json!({ "PreToolUse": [{ "matcher": "Bash", "hooks": [hook] }] })
}

#[test]
fn claude_codes_hook_reaches_a_restarted_server_and_the_model_is_still_told() {
    let [bare, shimmed] = both(json!({}), |side| {
        let permissions = json!({ "allow": ["mcp__db", "Bash"] });
        let settings =
            json!({ "enableAllProjectMcpServers": true, "permissions": permissions, "hooks": hooks() });
        side.project.write("home/.claude/settings.json", settings.to_string());
        let turn = Client::ClaudePrint.start(&mut side.project, &side.db.stdio(), side.is_shimmed);
        across_a_kill(side, turn)
    });
    assert_eq!((bare.0, shimmed.0), (2, 2));
    assert!(shimmed.1.contains("earlier calls is gone"), "{}", shimmed.1);
}

#[test]
fn claude_codes_permission_prompt_reaches_a_restarted_server() {
    let [bare, shimmed] = both(json!({}), |side| {
        side.db.set(json!({ "more_tools": [{ "name": "ask", "inputSchema": { "type": "object" } }] }));
        let command = Client::ClaudePrint.set_up(&mut side.project, &side.db.stdio(), side.is_shimmed);
        let command = command.args(["--permission-prompt-tool=mcp__db__ask"]);
        across_a_kill(side, Client::ClaudePrint.run(&side.project, command))
    });
    assert_eq!((bare.0, shimmed.0), (2, 2));
    assert!(shimmed.1.contains("earlier calls is gone"), "{}", shimmed.1);
}

#[test]
fn codexs_hook_reaches_a_restarted_server() {
    let [bare, shimmed] = both(json!({}), |side| {
        side.project.write("home/.codex/hooks.json", json!({ "hooks": hooks() }).to_string());
        let command = Client::Codex.set_up(&mut side.project, &side.db.stdio(), side.is_shimmed);
        let command = command.args(["--dangerously-bypass-hook-trust"]);
        across_a_kill(side, Client::Codex.run(&side.project, command))
    });
    assert_eq!((bare.0, shimmed.0), (1, 2));
    assert!(shimmed.1.contains("earlier calls is gone"), "{}", shimmed.1);
}
