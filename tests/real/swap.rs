//! Swapping the policy under a real agent.

use serde_json::json;

use crate::rig::{Project, Server, policies, wait_for, wait_until};

#[test]
fn a_swap_between_two_reconnects_ends_the_episode_under_the_new_policy() {
    let rename = |name| ("examples/builtin.rs", "\"default\"", name);
    // The first waits longer, to leave time for the swap. The second can't read its state, and has new words.
    let patient = policies::edited(
        "patient",
        &[rename("\"patient\""), ("src/settings/tuning.rs", "pause: 5 *", "pause: 25 *")],
    );
    let reworded = policies::edited(
        "reworded",
        &[
            rename("\"reworded\""),
            ("src/agent/server.rs", "pub took: Millis,", "pub took: Millis,\n    pub added: u8,"),
            ("src/agent/telling.rs", "is down and could not be repaired", "has let us down"),
        ],
    );
    let mut project = Project::new();
    let db = project.server("db", json!({ "works_from": Server::NEVER }));
    for policy in [&reworded, &patient] {
        assert_eq!(project.mcpmend(&["policy", "swap", policy.to_str().unwrap()]).code, 0);
    }
    let mut agent = project.without_shims().wrapped();
    let before = wait_for("the pause", || {
        Some(project.pane()).filter(|pane| pane["servers"][0]["awaiting"]["what"] == "next_reconnect")
    });

    assert_eq!(project.mcpmend(&["policy", "swap", reworded.to_str().unwrap(), "--json"]).json()["panes"], 1);
    let after = project.pane();
    assert_eq!([&before["policy"]["name"], &after["policy"]["name"]], ["patient", "reworded"]);
    assert_eq!(after["servers"][0]["reconnects"], 1);

    agent.notice("db", "gave_up");
    agent.turn("hello");
    assert_eq!(agent.states("db"), ["healing", "gave_up"]);
    assert!(agent.notices().iter().all(|notice| notice["episode"] == 1));
    assert!(project.model.last_heard().contains("has let us down"));
    assert_eq!((db.starts().len(), &project.pane()["pid"]), (6, &before["pid"]));

    let journal = project.journals().remove(0).display().to_string();
    let replay = project.mcpmend(&["policy", "replay", &journal]);
    assert!(
        replay.code == 0
            && replay.stdout.contains("policy reworded")
            && replay.stdout.contains("No difference"),
        "{replay:?}"
    );
    assert_eq!(project.mcpmend(&["policy", "rollback", "--json"]).json()["policy"]["name"], "patient");
    assert_eq!(project.pane()["servers"][0]["phase"], "gave_up");
}

#[test]
fn a_policy_that_keeps_failing_is_replaced_and_the_agent_is_healed_all_the_same() {
    for (vice, words) in [("loop", "ran out of fuel"), ("log-loop", "log")] {
        is_contained(vice, words);
    }
}

fn is_contained(vice: &str, words: &str) {
    let mut project = Project::new();
    let _db = project.server("db", json!({ "works_from": 2 }));
    project.write("home/.config/mcpmend/config.toml", format!("[policy-settings]\nvice = '{vice}'"));
    let mut agent = project.set("MCPMEND_POLICY", policies::HOSTILE.display()).wrapped();

    assert!(agent.can_call("db"));
    let status = project.mcpmend(&["status"]);
    assert!(status.code == 1 && status.stdout.contains(words), "{status:?}");
    assert_eq!(project.mcpmend(&["doctor", "--json"]).problems(), ["policy"]);
    wait_until("a line on stderr", || agent.stderr().contains("has taken over"));
}
