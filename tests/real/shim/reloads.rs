//! Editing a real server while Claude Code's terminal runs.

use serde_json::json;

use crate::rig::client::Client;
use crate::rig::{Project, installed, once_told, wait_until};

fn a_new_tool_can_be_called_with_no_command_in_between(major: u8, class: &str) {
    let mut project = Project::new();
    project.write("home/.config/mcpmend/config.toml", "[watch]\ndb = ['src/**/*.py']");
    let save = |project: &Project, more: &str| {
        let head = format!("{class} as Server\nserver = Server('db', log_level='ERROR')\n");
        let tools = format!("@server.tool()\ndef echo(number: int) -> str: return 'echoed'\n{more}\n");
        project.write("project/src/server.py", head + &tools + "server.run()\n")
    };
    let db =
        json!({ "command": installed(&format!("mcp-{major}/bin/python3")), "args": [save(&project, "")] });
    let mut turn = Client::ClaudeTerminal.start(&mut project, &db, true);
    turn.await_tools();
    assert!(turn.can_call());

    save(&project, "def broken(:");
    wait_until("the failed start", || project.pane()["servers"][0]["status"] == "failed");
    let answer = turn.call(json!({}));
    assert!(answer.contains("since its files were changed") && !answer.contains("SyntaxError"), "{answer}");
    assert!(project.mcpmend(&["doctor", "--json"]).stdout.contains("save one of its watched files"));

    save(&project, "@server.tool()\ndef total(a: int, b: int) -> str: return f'the total is {a + b}'");
    wait_until("the new tool", || project.pane()["servers"][0]["tools"] == 2);
    wait_until("its answer", || {
        once_told(|| turn.use_tool("mcp__db__total", json!({ "a": 2, "b": 3 }))).contains("the total is 5")
    });
    turn.end();
}

#[test]
fn fast_mcp_which_says_that_its_tools_never_change() {
    a_new_tool_can_be_called_with_no_command_in_between(1, "from mcp.server.fastmcp import FastMCP");
}

#[test]
fn its_successor_in_the_new_era() {
    a_new_tool_can_be_called_with_no_command_in_between(2, "from mcp.server.mcpserver import MCPServer");
}
