//! The examples of rules do the same under the alias, Codex and an SDK.

use serde_json::{Value, json};

use crate::monitoring::{brief, pages};
use crate::rig::client::{Client, Turn};
use crate::rig::{Project, Server, policies, wait_until};

for_each_client!(only_a_person_may_restart_db: alias ClaudePrint, codex Codex, sdk Sdk);
for_each_client!(the_second_failure_in_a_minute_pages: alias ClaudePrint, codex Codex, sdk Sdk);
for_each_client!(a_server_is_retried_with_no_call: alias ClaudePrint, codex Codex, sdk Sdk);
for_each_client!(a_destructive_call_is_never_held: alias ClaudePrint, codex Codex, sdk Sdk);

/// An agent under `policy` whose first call has worked.
fn start(client: Client, policy: &std::path::Path, faults: Value) -> (Turn, Server, Project) {
    let mut project = Project::new();
    let notify = project.script("notify", "cat >> \"$HOME/pages\"");
    let settings =
        format!("policy = {policy:?}\nnotify = {notify:?}\n[policy-settings]\nbackoff-seconds = 1");
    project.write("home/.config/mcpmend/config.toml", settings);
    let db = project.unlisted_server("db", faults);
    let mut turn = client.start(&mut project, &db.stdio(), true);
    turn.await_tools();
    assert!(turn.can_call());
    (turn, db, project)
}

fn only_a_person_may_restart_db(client: Client) {
    let (mut turn, db, project) = start(client, &policies::example("only_a_person"), json!({}));
    let starts = db.starts().len();
    db.kill();
    assert!(!turn.can_call() && !turn.can_call() && db.starts().len() == starts);

    assert_eq!(project.mcpmend(&["doctor", "--heal", "--all"]).code, 0);
    assert!(turn.can_call_once_told());
}

fn the_second_failure_in_a_minute_pages(client: Client) {
    let (mut turn, _db, project) = start(client, &policies::example("second_failure"), json!({}));
    for _ in 0..2 {
        assert!(pages(&project).is_empty() && turn.call(json!({ "die": 1 })).contains("may have run"));
        assert!(turn.can_call_once_told());
    }
    wait_until("the pages", || pages(&project).len() == 2);
    assert_eq!(brief(&pages(&project), &["server", "state"]), ["db healing", "db ok"]);
}

fn a_server_is_retried_with_no_call(client: Client) {
    // The example is for a server named `search`, and these agents have only `db`.
    let rule = "fn retries_for_ever(&self, _: &mcpmend_policy::Server<'_>) -> bool { true } fn name(";
    let edit = ("examples/builtin.rs", "fn name(", rule);
    let (_turn, db, _project) = start(client, &policies::edited("tireless", &[edit]), json!({}));
    // That is more starts than the default policy has for any reason.
    let starts = db.starts().len() + 7;
    db.fail_next(6);
    db.kill();
    wait_until("a start that works", || db.starts().len() == starts && db.running().len() == 1);
}

fn a_destructive_call_is_never_held(client: Client) {
    let tool = json!({ "name": "drop", "inputSchema": { "type": "object" }, "annotations": { "destructiveHint": true } });
    let (mut turn, db, _project) =
        start(client, &policies::example("destructive"), json!({ "more_tools": [tool] }));
    db.set(json!({ "more_tools": [tool], "start_seconds": 3 }));
    db.kill();

    let answer = turn.use_tool("mcp__db__drop", json!({}));
    assert!(answer.contains("is down, so this request was not sent"), "{answer}");
    assert!(turn.can_call_once_told() && db.heard("tools/call") == 2);
}
