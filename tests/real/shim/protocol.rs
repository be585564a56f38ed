//! Other people's servers and clients, on both sides of a shim.

use serde_json::json;

use crate::rig::client::Client;
use crate::rig::mcp::shimmed;
use crate::rig::{MCPMEND, Project, Signal, installed, run, signal, source, wait_until};

fn each_part_passes_and_still_does_with_a_new_process(mode: &str, protocol: &str) {
    let mut project = Project::new();
    project.set("MCPMEND_STATELESS", "*");
    let (python, peers) = (installed("mcp-2/bin/python3"), source("tests/rig/protocol_peers.py"));
    let play = |rounds, shim: &[&str]| {
        let client = project.invocation(&python).args([&peers]).args([mode, rounds]).args(shim);
        run(&client.args([&python, &peers]).args(["server"]), b"").json()
    };
    let bare = play("once", &[])[0].take();
    let expected = json!({
        "protocol": protocol, "asked": "Hi Ada in file:///work", "progress": [1.0, 2.0, 3.0], "hang": "cancelled",
        "updated": "memo://today", "large": [49_999_995, bare["large"][1]],
    });
    assert_eq!(bare, expected);
    assert_eq!(play("twice", &[MCPMEND, "shim", "--"]), json!([expected, expected]));
    project.write("home/.config/mcpmend/config.toml", "lazy = ['*']");
    assert_eq!(play("once", &[MCPMEND, "shim", "--"]), json!([expected]));
}

#[test]
fn the_old_era() {
    each_part_passes_and_still_does_with_a_new_process("legacy", "2025-11-25");
}

#[test]
fn the_new_era() {
    each_part_passes_and_still_does_with_a_new_process("auto", "2026-07-28");
}

#[test]
fn a_call_of_thirty_seconds_is_not_cut() {
    let mut project = Project::new();
    let db = project.set("MCPMEND_PROBE_SECONDS", 1).unlisted_server("db", json!({}));
    let mut turn = Client::ClaudePrint.start(&mut project, &db.stdio(), true);
    assert!(turn.call(json!({ "seconds": 30 })).contains("echoed") && db.heard("ping") > 0);
    assert_eq!((db.starts().len(), project.pane()["counters"]["episodes"].as_u64()), (1, Some(0)));
}

#[test]
fn nothing_behind_npx_or_uvx_outlives_a_shim_however_that_ends() {
    let project = Project::new();
    let servers = [
        (project.npx(&["@modelcontextprotocol/server-memory"]), "bin/mcp-server-memory"),
        (project.uvx_time(), "bin/mcp-server-time"),
    ];
    for (entry, program) in servers {
        for (ending, is_frozen) in [(Some(Signal::KILL), false), (Some(Signal::KILL), true), (None, false)] {
            let mut shim = project.shim(&entry);
            let server = project.processes().into_iter().find(|(_, line)| line.contains(program)).unwrap().0;
            if is_frozen {
                signal(server, Signal::STOP);
            }
            match ending {
                Some(ending) => signal(shim.process.pid(), ending),
                None => shim.process.close_stdin(),
            }
            wait_until("every process to end", || project.processes().is_empty());
        }
    }
}

#[test]
fn a_server_that_freezes_behind_npx_is_woken() {
    let project = Project::new();
    let mut shim = project.shim(&project.npx(&["@modelcontextprotocol/server-memory"]));
    let entity = json!({ "name": "Ada", "entityType": "person", "observations": [] });
    shim.call("create_entities", json!({ "entities": [entity] }));
    let before = project.processes();
    signal(before.iter().find(|(_, line)| line.contains("bin/mcp-server-memory")).unwrap().0, Signal::STOP);
    assert!(shim.call("read_graph", json!({})).contains("Ada"));
    assert_eq!(project.processes(), before);
}

#[test]
fn under_a_supervising_wrapper_a_shimmed_server_has_one_ladder_one_row_and_one_notice() {
    let mut project = Project::new();
    let db = project.unlisted_server("db", json!({ "works_from": 2 }));
    project.list("db", shimmed("db", &db.stdio()));
    let mut agent = project.wrapped();
    assert!(agent.can_call("db"));
    let status = project.mcpmend(&["status", "--json"]).json();
    assert_eq!((status["panes"].as_array().unwrap().len(), &status["counters"]["episodes"]), (1, &json!(1)));
    assert_eq!(agent.states("db"), ["healing", "ok"]);
}
