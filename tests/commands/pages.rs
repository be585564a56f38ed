//! What is paged by default.

use serde_json::{Value, json};

use crate::rig::mcp::{Mcp, shimmed};
use crate::rig::{Project, Server, wait_until};

fn paging(faults: Value) -> (Project, Server) {
    let mut project = Project::new();
    project.set("MCPMEND_NOTIFY", project.script("notify", "cat >> \"$HOME/pages\""));
    let db = project.unlisted_server("db", faults);
    (project, db)
}

fn pages(project: &Project, field: &str) -> Vec<Value> {
    project
        .read("home/pages")
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()[field].take())
        .collect()
}

/// Its exit waits for its pages.
fn end(mut shim: Mcp) {
    shim.process.close_stdin();
    shim.process.exit();
}

#[test]
fn an_outage_that_costs_calls_has_one_page_and_one_more_at_its_end() {
    let (project, db) = paging(json!({}));
    let mut shim = project.shim(&db.stdio());
    db.set(json!({ "works_from": Server::NEVER }));
    shim.call("echo", json!({ "die": true }));
    wait_until("the page", || pages(&project, "state") == ["healing"]);
    assert_eq!(project.mcpmend(&["restart", "db"]).code, 1);
    db.set(json!({}));
    assert!(shim.can_call_once_told());
    end(shim);
    let keys = pages(&project, "key");
    assert!(pages(&project, "state") == ["healing", "ok"] && keys[0].is_string() && keys[0] == keys[1]);
}

#[test]
fn an_outage_that_is_short_and_costs_no_call_is_only_recorded() {
    let (project, db) = paging(json!({ "works_from": 1 }));
    let mut shim = project.shim(&db.stdio());
    assert!(shim.can_call());
    end(shim);
    let outcome = project.mcpmend(&["history", "--json"]).json()["episodes"][0]["outcome"].take();
    assert_eq!((outcome, pages(&project, "state")), (json!("ok"), vec![]));
}

#[test]
fn an_outage_that_lasts_is_paged_once_however_often_its_agent_tries() {
    let (project, db) = paging(json!({ "works_from": Server::NEVER }));
    let try_it = || {
        let mut shim = Mcp::start(&project.command_of(&shimmed("db", &db.stdio())));
        assert!(shim.greet()["error"].is_object());
        shim
    };
    let shim = try_it();
    wait_until("the page", || {
        project.path("home/.local/state/mcpmend/pages").exists() && !pages(&project, "state").is_empty()
    });
    end(shim);
    end(try_it());
    assert_eq!(
        (pages(&project, "state"), pages(&project, "seconds")),
        (vec![json!("gave_up")], vec![json!(30.0)])
    );

    db.set(json!({}));
    let _shim = project.shim(&db.stdio());
    wait_until("its end", || pages(&project, "state") == ["gave_up", "ok"]);
}

#[test]
fn the_key_differs_between_servers_and_between_folders() {
    let (project, db) = paging(json!({ "works_from": Server::NEVER }));
    for (name, folder) in [("db", "project"), ("db", "home"), ("other", "project")] {
        let mut command = project.command_of(&shimmed(name, &db.stdio()));
        command.cwd = project.path(folder);
        let mut shim = Mcp::start(&command);
        shim.greet();
        end(shim);
    }
    let keys = std::collections::BTreeSet::from_iter(pages(&project, "key").iter().map(Value::to_string));
    assert_eq!(keys.len(), 3);
}
