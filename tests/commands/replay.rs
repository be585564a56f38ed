//! `policy replay`.

use mcpmend::harness::{Harness, MINUTE, Server};
use serde_json::json;

use crate::rig::policies::{BUILTIN, PLAIN};
use crate::rig::{Project, source};

const JOURNALS: &str = "home/.local/state/mcpmend/journals";

/// Two agents whose `db` never starts, and one that is well.
fn last_week() -> Project {
    let project = Project::new();
    for (name, db) in [
        ("a", Server::stdio("db").broken()),
        ("b.old", Server::stdio("db").broken()),
        ("c", Server::stdio("db")),
    ] {
        let mut agent =
            Harness::new(BUILTIN.clone()).with(db).settings(|settings| settings.stuck_seconds = 7).start();
        agent.run_for(MINUTE);
        project.write(&format!("{JOURNALS}/{name}.jsonl"), agent.journal_text());
    }
    project.write(&format!("{JOURNALS}/.swept"), "");
    project.write(&format!("{JOURNALS}/full-disk.jsonl"), "");
    project
}

#[test]
fn replay_prints_a_timeline_and_where_another_policy_would_differ() {
    let project = last_week();
    let journal = project.path(JOURNALS).join("a.jsonl").display().to_string();
    let same = project.mcpmend(&["policy", "replay", &journal]);
    assert!(
        same.code == 0
            && same.stdout.contains("notice db gave_up, page about db, tell the agent about db")
            && same.stdout.contains("No difference"),
        "{same:?}"
    );
    let other = project.mcpmend(&["policy", "replay", &journal, "--policy", PLAIN.to_str().unwrap()]);
    assert!(
        other.code == 1
            && other.stdout.contains("The first difference is at step 2")
            && other.stdout.contains("recorded: ask status"),
        "{other:?}"
    );
}

#[test]
fn a_journal_of_format_1_still_has_its_timeline() {
    let (project, journal) = (Project::new(), source("tests/fixtures/journal-1.jsonl"));
    let ran = project.mcpmend(&["policy", "replay", journal.to_str().unwrap()]);
    assert!(
        ran.code == 0
            && ran.stdout.contains("notice broken gave_up, tell the agent about broken")
            && ran.stdout.contains("not run again, as it was written under an earlier policy interface"),
        "{ran:?}"
    );
}

#[test]
fn a_folder_is_summed_up_and_other_settings_show_where_they_would_have_mattered() {
    let project = last_week();
    let same = project.mcpmend(&["policy", "replay"]);
    assert!(
        same.code == 0 && same.stdout.starts_with("3 journals") && same.stdout.ends_with("No difference.\n"),
        "{same:?}"
    );

    let folder = project.path(JOURNALS).display().to_string();
    let keener = project.write("keener.toml", "[policy-settings.servers.db]\nreconnects = 3");
    let ran = project.mcpmend(&["policy", "replay", &folder, "--settings", &keener]);
    let kind = "a.jsonl\n  on:       status (db failed)\n  recorded: notice db gave_up, page about db, tell the agent about db\n  instead:  wake sooner\n";
    assert!(
        ran.code == 1 && ran.stdout.contains("2 times, first at step") && ran.stdout.contains(kind),
        "{ran:?}"
    );
    assert!(ran.stdout.ends_with("2 differences, in 2 of 3 journals.\n"), "{ran:?}");

    let [a, c] = ["a", "c"].map(|name| format!("{folder}/{name}.jsonl"));
    let off = project.write("off.toml", "auto = false");
    let report = project.mcpmend(&["policy", "replay", &a, &c, "--settings", &off, "--json"]).json();
    let differences = |index: usize| report["journals"][index]["differences"].as_array().unwrap().len();
    assert_eq!((differences(0), differences(1), &report["summary"]["differing"]), (1, 0, &json!(1)));
}

#[test]
fn what_cannot_be_replayed_is_named_and_passes_no_gate() {
    let project = last_week();
    project.write(&format!("{JOURNALS}/other.jsonl"), "{}\n");
    let ran = project.mcpmend(&["policy", "replay"]);
    assert!(
        ran.stdout.starts_with("3 journals") && ran.stdout.contains("other.jsonl: it is not a journal"),
        "{ran:?}"
    );
    ran.assert_fails_saying("1 file could not be replayed");

    project.mcpmend(&["policy", "replay", "."]).assert_fails_saying("has no .jsonl file");
    for (settings, words) in [
        ("[policy-settings]\nretries = -1", "`retries` must be"),
        ("reconnects = 1", "a policy's go under [policy-settings]"),
    ] {
        project
            .mcpmend(&["policy", "replay", "--settings", &project.write("bad.toml", settings)])
            .assert_fails_saying(words);
    }
}
