//! What a policy's author does, outside the checkout, with only the command and cargo.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::rig::{Project, Ran, Server, wait_until};

/// Runs the README's three commands, and returns what the last one did.
fn follow_readme(project: &Project, folder: &str) -> Ran {
    let (readme, folder) =
        (project.read(&format!("project/{folder}/README.md")), project.path("project").join(folder));
    let commands: Vec<Vec<_>> =
        readme.split("```").nth(1).unwrap().lines().skip(1).map(|line| line.split(' ').collect()).collect();
    let [test, build, swap] = &commands[..] else { panic!("{readme}") };

    // Only so that the dependencies are built once.
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("authored");
    fs::create_dir_all(&target).unwrap();
    std::os::unix::fs::symlink(target, folder.join("target")).unwrap();
    for command in [test, build] {
        let mut cargo = Command::new(env!("CARGO"));
        let output =
            cargo.args(&command[1..]).current_dir(&folder).env_remove("CARGO_TARGET_DIR").output().unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(
            output.status.success() && !said.contains("warning") && !said.contains("running 0 tests"),
            "{said}"
        );
    }
    let mut swap = project.invocation(crate::rig::MCPMEND).args(&swap[1..]);
    swap.cwd = folder;
    crate::rig::run(&swap, b"")
}

#[test]
fn new_edit_test_swap_under_a_running_agent_see_it_act_and_roll_back() {
    let mut project = Project::new();
    let _db = project.server("db", json!({}));
    let mut agent = project.wrapped();
    assert!(agent.can_call("db"));

    assert_eq!(project.mcpmend(&["policy", "new", "small", "--plain"]).code, 0);
    assert!(follow_readme(&project, "small").stdout.starts_with("Installed small 1"));

    assert_eq!(project.mcpmend(&["policy", "new", "mine"]).code, 0);
    let template = project.read("project/mine/src/lib.rs");
    assert!(
        template.lines().count() <= 150 && project.path("project/mine/src").read_dir().unwrap().count() == 1
    );
    let rule = r#"impl Rules for MyRules {
        fn review(&self, _: &wit::Context, _: &wit::Event, actions: &mut Vec<wit::Action>) {
            for action in actions {
                if let wit::Action::Record(notice) = action {
                    notice.step = "my step".into();
                    log(Level::Info, &format!("{:?}", notice.state));
                }
            }
        }"#;
    let edited =
        template.replace("impl Rules for MyRules {", rule) + "use mcpmend_policy::{Level, log, wit};";
    project.write("project/mine/src/lib.rs", edited);
    let swap = follow_readme(&project, "mine");
    assert!(
        swap.stdout.starts_with("Installed mine 0.1.0")
            && swap.stdout.contains("1 running supervisor has it"),
        "{swap:?}"
    );

    agent.turn(r#"use mcp__db__echo {"die":1}"#);
    project.mcpmend(&["doctor", "--heal"]);
    assert_eq!(agent.notice("db", "ok")["step"], "my step");
    assert!(
        agent.can_call_once_told("db")
            && project.mcpmend(&["doctor"]).stdout.contains("info: Phase::Healing")
    );

    for expected in ["small", "default"] {
        assert_eq!(project.mcpmend(&["policy", "rollback"]).code, 0);
        assert_eq!(project.pane()["policy"]["name"], expected);
    }
    assert!(agent.can_call("db"));
}

#[test]
fn a_setting_that_is_changed_under_a_running_agent_brings_its_server_back() {
    const FILE: &str = "home/.config/mcpmend/config.toml";
    let mut project = Project::new();
    let db = project.server("db", json!({ "works_from": Server::NEVER }));
    project.write(FILE, "[policy-settings.servers.db]\nreconnects = 0\nretries = 0\non-demand = false");
    let mut agent = project.without_shims().wrapped();
    agent.notice("db", "gave_up");
    db.set(json!({}));
    assert!(!agent.can_call("db") && project.pane()["counters"]["reconnects"] == 0);

    project.write(FILE, "[policy-settings]\nbackoff-seconds = 1");
    agent.notice("db", "ok");
    assert!(agent.can_call("db"));
}

#[test]
fn the_operators_phrase_is_found_on_a_servers_stderr() {
    let project = Project::new();
    project
        .list("db", json!({ "command": project.script("db", "echo 'Your LICENCE has lapsed' >&2; exit 1") }));
    project.write(
        "home/.config/mcpmend/config.toml",
        "[policy-settings.servers.db]\nrejected-phrases = ['Licence has lapsed']",
    );
    let _agent = project.wrapped();
    wait_until("the verdict", || project.pane()["servers"][0]["cause"] == "token_rejected");
}

#[test]
fn sync_does_not_wait_for_a_policy_that_fails_on_the_load() {
    let mut project = Project::new();
    let db = project.unlisted_server("db", json!({}));
    project.write("home/.config/mcpmend/config.toml", "[policy-settings]\nfails-on = 'Load'");
    let mut agent = project.set("MCPMEND_POLICY", crate::rig::policies::FRAGILE.display()).wrapped();
    agent.turn("hello");

    let catalog = project.write("catalog.json", json!({ "mcpServers": { "db": db.stdio() } }).to_string());
    let synced = project.mcpmend(&["sync", "--catalog", &catalog, "--json"]).json();
    assert_eq!(json!([synced["panes"][0]["missing"], synced["panes"][0]["error"]]), json!([[], null]));
    assert!(agent.can_call("db") && agent.stderr().contains("can't bear Load"));
}
