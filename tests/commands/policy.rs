//! The policy's life cycle.

use std::fs;

use serde_json::json;

use crate::rig::policies::{HOSTILE, PLAIN};
use crate::rig::{Project, source, wait_until};
use crate::with_cli;

const FILE: &str = "home/.local/share/mcpmend/policy.wasm";

#[test]
fn a_swap_reaches_every_wrapper_and_a_rollback_undoes_it() {
    let project = with_cli("exec cat > /dev/null");
    let _agents = [project.wrapped(), project.wrapped()];
    let show = || project.mcpmend(&["policy", "show", "--json"]).json();
    let names = || {
        json!([
            show()["policy"]["name"],
            show()["panes"][0]["policy"]["name"],
            show()["panes"][1]["policy"]["name"]
        ])
    };
    wait_until("both agents", || names() == json!(["default", "default", "default"]));

    let ran = project.mcpmend(&["policy", "swap", PLAIN.to_str().unwrap()]);
    assert!(
        ran.code == 0
            && ran.stdout.starts_with("Installed plain 1")
            && ran.stdout.contains("2 running panes took it"),
        "{ran:?}"
    );
    assert_eq!(names(), json!(["plain", "plain", "plain"]));
    project.mcpmend(&["policy", "export", "out.wasm"]);
    assert!(fs::read(project.path("project/out.wasm")).unwrap() == fs::read(&*PLAIN).unwrap());

    for _ in 0..2 {
        assert_eq!(project.mcpmend(&["policy", "rollback", "--json"]).json()["panes"], 2);
        assert_eq!((names(), &show()["builtin"]), (json!(["default", "default", "default"]), &json!(true)));
    }
}

#[test]
fn a_file_that_fails_the_check_is_not_installed() {
    let project = Project::new();
    for (file, cause) in [
        (project.write("empty.wasm", ""), "it is empty"),
        (HOSTILE.display().to_string(), "✗ releases input"),
    ] {
        for command in ["check", "swap"] {
            let ran = project.mcpmend(&["policy", command, &file]);
            assert!(ran.code == 1 && ran.stdout.contains(cause) && !project.path(FILE).exists(), "{ran:?}");
        }
    }
    project.mcpmend(&["policy", "check", "absent.wasm"]).assert_fails_saying("can't read absent.wasm");
}

#[test]
fn what_cannot_be_read_as_a_policy_is_never_lost() {
    let project = Project::new();
    project.write(FILE, "notes");
    assert_eq!(project.mcpmend(&["policy", "show"]).code, 1);
    assert_eq!(project.mcpmend(&["policy", "swap", PLAIN.to_str().unwrap()]).code, 0);
    assert_eq!(project.read(&format!("{FILE}.damaged")), "notes");
    project
        .mcpmend(&["policy", "export", &project.write("notes.txt", "notes")])
        .assert_fails_saying("is not WebAssembly");
}

#[test]
fn replay_prints_a_timeline_and_where_another_policy_would_differ() {
    let (project, journal) = (Project::new(), source("tests/fixtures/journal-1.jsonl"));
    let replay = |policy: &std::path::Path| {
        project.mcpmend(&[
            "policy",
            "replay",
            journal.to_str().unwrap(),
            "--policy",
            policy.to_str().unwrap(),
        ])
    };

    let same = replay(&source("tests/fixtures/policy-1.0.0.wasm"));
    assert!(
        same.code == 0
            && same.stdout.contains("notice broken gave_up, tell the agent about broken")
            && same.stdout.contains("No difference"),
        "{same:?}"
    );
    let other = replay(&PLAIN);
    assert!(
        other.code == 1
            && other.stdout.contains("The first difference is at step 1")
            && other.stdout.contains("recorded: ask status"),
        "{other:?}"
    );
}
