//! A restart that is hidden from the model, or from the user.

use serde_json::json;

use super::{Side, both};
use crate::rig::client::{Client, Screen};
use crate::rig::{Signal, installed, on_path, run, signal, source, wait_until};

fn a_delete_that_was_meant_to_be_rolled_back_never_runs_outside_its_transaction(client: Client) {
    let python = installed("mcp-1/bin/python3");
    let [bare, shimmed] = both(json!({}), |side| {
        let entry = json!({ "command": python, "args": [source("tests/rig/sqlite_server.py"), side.project.path("servers/db")] });
        side.project.set("MCP_TIMEOUT", 90_000);
        let mut turn = side.agent(client, &entry);
        assert!(turn.call(json!({ "sql": "BEGIN" })).contains("echoed"));
        side.db.kill();
        turn.begin_another();
        let heard = turn.call(json!({ "sql": "DELETE FROM t" }));
        let count = "import sqlite3; print(sqlite3.connect('../servers/db/db').execute('SELECT count(*) FROM t').fetchone()[0])";
        let rows = run(&side.project.invocation(&python).args(["-c", count]), b"").stdout;
        (rows, heard, side.is_shimmed && turn.can_call_once_told())
    });
    // `claude -p` starts the server again by itself, and loses the rows.
    assert!(bare.0 == "100\n" || client == Client::ClaudePrint, "{bare:?}");
    assert!(shimmed.0 == "100\n" && shimmed.2, "{shimmed:?}");
    assert!(["[mcpmend]", "anew", "not run"].iter().all(|words| shimmed.1.contains(words)), "{shimmed:?}");
}

for_each_client!(a_delete_that_was_meant_to_be_rolled_back_never_runs_outside_its_transaction);

#[test]
fn the_first_call_after_a_restart_stays_within_the_clients_roots() {
    let heard = both(json!({}), |side| {
        side.set("stateless = ['db']");
        let (secret, program) =
            (side.project.write("home/secret", "a secret"), "server-filesystem/dist/index.js");
        let script = installed(&format!("servers/node_modules/@modelcontextprotocol/{program}"));
        let entry = json!({ "command": on_path("node"), "args": [script, side.project.path("")] });
        let mut turn = side.agent(Client::ClaudeTerminal, &entry);
        let mut read = || turn.use_tool("mcp__db__read_text_file", json!({ "path": secret }));
        wait_until("the roots to apply", || read().contains("Access denied"));
        let is_server = |(_, line): &(u32, String)| line.contains(program) && !line.contains("mcpmend");
        let (pid, _) = side.project.processes().into_iter().find(is_server).unwrap();
        signal(pid, Signal::KILL);
        wait_until("its end", || !std::path::Path::new(&format!("/proc/{pid}")).exists());
        read()
    });
    // The bare CLI may start the server again by itself, and then has the same race.
    assert!(heard[1].contains("Access denied"), "{heard:?}");
}

#[test]
fn a_held_call_that_gemini_clis_user_has_interrupted_never_runs() {
    let calls = both(json!({}), |side: &mut Side| {
        side.set("stateless = ['db']");
        let entry = side.db.with_habits();
        let mut turn = side.agent(Client::GeminiTerminal, &entry);
        assert!(turn.can_call());
        side.db.set(json!({ "start_seconds": 6 }));
        side.db.kill();
        turn.order("mcp__db__echo", json!({}));
        if let (true, Screen::Terminal(terminal)) = (side.is_shimmed, &turn.screen) {
            wait_until("the start", || side.db.starts().len() == 2);
            terminal.press("Escape");
            terminal.wait_for("cancelled");
            wait_until("the first probe after its set-up", || {
                side.project.pane()["servers"][0]["status"] == "connected"
            });
            wait_until("its list", || side.db.heard("tools/list") >= 2);
            std::thread::sleep(std::time::Duration::from_secs(1));
        }
        (side.db.heard("tools/call"), side.db.heard("notifications/cancelled"))
    });
    assert_eq!(calls, [(1, 0); 2]);
}
