//! The wrapper under the official Agent SDKs. Both clients in `tests/rig` tell the same story.

use serde_json::{Value, json};

use crate::rig::{PREFIX, Project, WRAPPER, installed, run, source};

fn story(project: &Project, sdk: &str, cli: &str, story: &str) -> Value {
    let client = match sdk {
        "python" => {
            project.invocation(installed("python/bin/python3")).args([source("tests/rig/sdk_client.py")])
        }
        _ => {
            // Node looks for packages beside the script.
            let script =
                project.write("client/main.mjs", std::fs::read(source("tests/rig/sdk_client.mjs")).unwrap());
            let _ = std::os::unix::fs::symlink(
                installed("typescript/node_modules"),
                project.path("client/node_modules"),
            );
            project.invocation(project.path("bin/node")).args([script])
        }
    };
    let ran = run(&client.args([cli, story]), b"");
    assert_eq!(ran.code, 0, "{ran:?}");
    ran.json()
}

/// A required server that only the safe profile can start.
fn needing_a_restart(hold_seconds: u32) -> (Project, crate::rig::Server) {
    let mut project = Project::new();
    let db = project.server("db", json!({}));
    project
        .set(PREFIX, project.prefix_refusing("db"))
        .set("MCPMEND_REQUIRED", "db")
        .set("MCPMEND_DROP_PREFIX", true);
    project.set("MCPMEND_HOLD_SECONDS", hold_seconds);
    (project, db)
}

fn behaves_as_without_the_wrapper(sdk: &str) {
    let mut healthy = Project::new();
    let _db = healthy.server("db", json!({}));
    let bare = story(&healthy, sdk, &healthy.env["MCPMEND_CLAUDE"], "features");
    let expected = json!({
        "in_process": "got: pong", "hook_ran": true, "allowed": "got: echoed", "denied": "got: not this one",
        "interrupted": "error_during_execution", "api_error": true,
    });
    assert_eq!(bare["features"], expected);
    assert_eq!(story(&healthy, sdk, WRAPPER, "features"), bare);

    // The restart comes before turn 1, or after it.
    for hold_seconds in [60, 0] {
        let (project, _db) = needing_a_restart(hold_seconds);
        let restarted = story(&project, sdk, WRAPPER, "restart");
        assert_eq!(restarted["states"], json!(["healing", "restarting", "ok"]));
        assert_eq!(restarted["features"], expected);
        assert_eq!(restarted["mode"], "default");
    }
}

fn a_rule_that_was_given_on_the_way_keeps_the_cli_from_being_restarted(sdk: &str) {
    let (project, _db) = needing_a_restart(0);
    let told = story(&project, sdk, WRAPPER, "deny");
    assert_eq!(told["states"], json!(["healing", "restarting", "gave_up"]));
    assert!(told["error"].as_str().unwrap().contains("permissions were narrowed"), "{told}");
    assert!(project.path("project/first").exists() && !project.path("project/second").exists());
}

fn a_single_query_is_healed_and_keeps_its_typed_error(sdk: &str) {
    let mut project = Project::new();
    let bare = story(&project, sdk, &project.env["MCPMEND_CLAUDE"], "query");
    assert!(bare["raised"].is_string(), "{bare}");
    let _servers = [
        project.server("db", json!({ "works_from": 2 })),
        project.server("bad", json!({ "works_from": 99 })),
    ];
    assert_eq!(
        story(&project, sdk, WRAPPER, "query"),
        json!({ "result": "got: echoed", "raised": bare["raised"] })
    );
}

macro_rules! with_both_sdks {
    ($($story:ident),* $(,)?) => {$(
        mod $story {
            #[test]
            fn python() {
                super::$story("python");
            }

            #[test]
            fn typescript() {
                super::$story("typescript");
            }
        }
    )*};
}

with_both_sdks!(
    behaves_as_without_the_wrapper,
    a_rule_that_was_given_on_the_way_keeps_the_cli_from_being_restarted,
    a_single_query_is_healed_and_keeps_its_typed_error,
);
