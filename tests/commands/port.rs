//! What each system's build must do. `PORT` names the folder of the programs to try, in place of those that cargo has built.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::rig::mcp::Mcp;
use crate::rig::{Project, Signal, run, signal, wait_until};

#[test]
fn it_sets_up_heals_serves_the_commands_and_leaves_nothing_behind() {
    let mut project = Project::new();
    let program =
        std::env::var_os("PORT").map_or(project.installed_in.clone(), PathBuf::from).join("mcpmend");
    std::fs::remove_file(project.path("bin/mcpmend")).unwrap();
    let db = project.unlisted_server("db", json!({ "helper": "exec sleep 600" }));
    let mcpmend = |args: &[&str]| {
        let ran = run(&project.invocation(&program).args(args), b"");
        assert_eq!(ran.code, 0, "{ran:?}");
        ran
    };
    let (file, before) =
        ("home/.cursor/mcp.json", json!({ "mcpServers": { "db": db.with_habits() } }).to_string());
    project.write(file, &before);
    mcpmend(&["setup", "--yes"]);
    let entry = serde_json::from_str::<Value>(&project.read(file)).unwrap()["mcpServers"]["db"].take();

    for ending in [None, Some(Signal::KILL)] {
        let mut shim = Mcp::start(&project.command_of(&entry)).connected();
        assert!(shim.can_call());
        db.kill();
        assert!(shim.can_call_once_told());
        db.freeze();
        assert!(shim.can_call());

        let row = mcpmend(&["status", "--json"]).json()["agents"][0]["servers"][0].take();
        assert!(
            row["state"] == "running" && row["restarts"] == 1 && row["memory_bytes"].as_u64() > Some(1 << 20),
            "{row}"
        );
        assert!(mcpmend(&["logs", "db"]).stdout.contains("was ended by signal 9"));
        let old = db.running();
        assert!(
            mcpmend(&["restart", "db"]).stdout.contains("It is back")
                && db.running() != old
                && shim.can_call_once_told()
        );

        match ending {
            Some(ending) => signal(shim.process.pid(), ending),
            None => shim.process.close_stdin(),
        }
        wait_until("every process to end", || project.processes().is_empty());
    }
    mcpmend(&["setup", "--yes", "--undo"]);
    assert_eq!(project.read(file), before);
}
