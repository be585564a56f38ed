//! `check` as a gate for CI, and as a view.

use serde_json::json;

use super::finds;
use crate::rig::{MCPMEND, Project, Server, Signal, Terminal, signal, wait_until, with_default_signals};

#[test]
fn what_is_required_must_be_there() {
    let mut project = Project::new();
    let _servers = [project.server("db", json!({})), project.server("aside", json!({ "no_tools": true }))];
    project.set("MCPMEND_IGNORE", "aside");
    finds(&project, &["--require=db", "--require-tool=echo", "--require-tool=mcp__db__echo"], &[]);
    let expected = [
        ("no_tools:aside", "no tools"),
        ("required_absent:nobody", "no such server"),
        ("required_tool_absent", "did you mean `echo`?"),
    ];
    finds(
        &project,
        &["--no-repairs", "--require=aside", "--require=nobody", "--require-tool=ecko"],
        &expected,
    );
}

#[test]
fn with_no_repairs_a_server_that_needs_one_fails() {
    let mut project = Project::new();
    let db = project.server("db", json!({ "works_from": 2 }));
    finds(&project, &["--no-repairs"], &[("crashed:db", "| fatal")]);
    db.fail_next(2);
    assert_eq!(finds(&project, &[], &[])["servers"][0]["reconnects"], 1);
}

#[test]
fn at_80_columns_every_name_is_whole() {
    let mut project = Project::new();
    let names = ["a-server-with-a-name-of-some-length", &"long-".repeat(15)];
    for name in names {
        let _server = project.server(name, json!({ "works_from": Server::NEVER }));
        let ran = project.set("COLUMNS", 80).mcpmend(&["check", "--no-repairs"]);
        let table = ran.stdout.split("\n\n").next().unwrap();
        assert!(table.contains(name) && table.contains("exits with code 1"), "{table}");
        assert!(table.lines().all(|line| line.chars().count() <= 80), "{table}");
    }
}

#[test]
fn each_servers_state_is_shown_while_it_works() {
    let mut project = Project::new();
    let _servers =
        [project.server("quick", json!({})), project.server("slow", json!({ "start_seconds": 600 }))];
    let terminal = Terminal::open(&project, &project.invocation(MCPMEND).args(["check", "--yes"]));
    let screen = terminal.wait_for("✓ quick: connected");
    assert!(screen.contains("1 of 2 servers done") && screen.contains("… slow: starting"), "{screen}");
}

#[test]
fn a_tool_that_a_rule_denies_is_not_there() {
    let mut project = Project::new();
    let names = ["whole", "starred", "named", "flagged", "allowed"];
    let _servers = names.map(|name| project.server(name, json!({})));
    let deny = ["mcp__whole", "mcp__starred__*", "mcp__named__echo", "mcp__allow"];
    project.write("project/.claude/settings.json", json!({ "permissions": { "deny": deny } }).to_string());
    let flag = ["--disallowedTools", "Bash", "mcp__flagged__echo"];
    let args = [&["--require-tool=mcp__named__echo", "--"][..], &flag].concat();
    assert_eq!(
        finds(&project, &args, &[("required_tool_absent", "denies")])["tools"],
        json!(["mcp__allowed__echo"])
    );
    project.wrapped_with(&flag).turn("hello");
    assert_eq!(super::offered(&project), ["mcp__allowed__echo"]);
}

#[test]
fn an_interrupt_ends_it_and_its_servers() {
    let mut project = Project::new();
    let slow = project.server("slow", json!({ "start_seconds": 600 }));
    let mut check =
        with_default_signals(&mut project.invocation(MCPMEND).args(["check"]).command()).spawn().unwrap();
    wait_until("its start", || !slow.starts().is_empty());
    signal(check.id(), Signal::INT);
    assert_eq!(check.wait().unwrap().code(), Some(130));
    wait_until("its processes to end", || project.processes().is_empty());
}
