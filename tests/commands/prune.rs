//! `sync` over many folders, and `--prune`.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::rig::{Project, Ran, source};

const FILE: &str = "project/.mcp.json";

fn sync(project: &Project, names: &[&str], args: &[&str]) -> Ran {
    let row = |name: &&str| match name.split_once(" of ") {
        Some((name, owner)) => json!({ "name": name, "config": { "command": name }, "owner": owner }),
        None => json!({ "name": name, "config": { "command": name }, "all_agents": true }),
    };
    let catalog = json!({ "servers": Vec::from_iter(names.iter().map(row)) }).to_string();
    project
        .mcpmend(&[&["sync", "--json", "--catalog", &project.write("catalog.json", catalog)], args].concat())
}

fn pruned(project: &Project, names: &[&str], args: &[&str]) -> Value {
    sync(project, names, &[&["--prune"], args].concat()).json()["pruned"].take()
}

fn receipt(project: &Project) -> PathBuf {
    fs::read_dir(project.path("home/.local/state/mcpmend/synced")).unwrap().next().unwrap().unwrap().path()
}

#[test]
fn only_what_sync_wrote_and_nobody_has_edited_is_pruned() {
    let project = Project::new();
    project.list("own", json!({ "command": "own" }));
    project.list("same", json!({ "command": "same" }));
    sync(&project, &["same", "gone", "edited", "stays"], &[]);
    project.list("edited", json!({ "command": "edited", "args": ["mine"] }));
    let before = project.read(FILE);

    assert_eq!(sync(&project, &["stays"], &[]).json()["changed"], false);
    assert_eq!((pruned(&project, &["stays"], &["--dry-run"]), project.read(FILE)), (json!(["gone"]), before));
    let report = sync(&project, &["stays"], &["--prune"]).json();
    assert_eq!(
        json!([report["pruned"], report["kept"], report["changed"]]),
        json!([["gone"], ["edited"], true])
    );
    let file: Value = serde_json::from_str(&project.read(FILE)).unwrap();
    assert!(file["mcpServers"].as_object().unwrap().keys().eq(["own", "same", "edited", "stays"]));

    project.list("gone", json!({ "command": "gone" }));
    assert_eq!(pruned(&project, &["stays"], &[]), json!([]));
}

#[test]
fn whichever_entries_go_the_file_is_as_if_they_had_never_been_there() {
    let names = ["a,", "b", "c"];
    for blank in ["{\"mcpServers\":{}}", "\u{feff}{\r\n\t\"mcpServers\": {\r\n\t},\r\n\t\"x\": 1\r\n}\r\n"] {
        for chosen in 0..8 {
            let left: Vec<_> = (0..3).filter(|bit| chosen >> bit & 1 == 1).map(|bit| names[bit]).collect();
            let [with, without] = [&names[..], &left].map(|first| {
                let project = Project::new();
                project.write(FILE, blank);
                sync(&project, first, &[]);
                pruned(&project, &left, &[]);
                project.read(FILE)
            });
            assert_eq!(with, without);
        }
    }
}

#[test]
fn what_was_written_for_another_agent_stays_until_the_catalog_drops_it() {
    let project = Project::new();
    sync(&project, &["notes of ann"], &["--agent=ann"]);
    assert_eq!(pruned(&project, &["notes of ann"], &["--agent=bob"]), json!([]));
    assert_eq!(pruned(&project, &["notes of cy"], &["--agent=bob"]), json!(["notes"]));
}

#[test]
fn a_receipt_of_format_1_opens_and_one_that_does_not_is_left_as_it_is() {
    let project = Project::new();
    sync(&project, &["a"], &[]);
    for (text, cause) in [("{", "it is damaged"), ("{\"version\":2}", "upgrade mcpmend")] {
        fs::write(receipt(&project), text).unwrap();
        sync(&project, &[], &["--prune"]).assert_fails_saying(cause);
        let plain = sync(&project, &["db"], &[]);
        assert!(plain.code == 0 && plain.stderr.contains(cause), "{plain:?}");
        assert_eq!(fs::read_to_string(receipt(&project)).unwrap(), text);
    }
    fs::copy(source("tests/fixtures/receipt-1.json"), receipt(&project)).unwrap();
    assert_eq!(pruned(&project, &[], &[]), json!(["db"]));
}

#[test]
fn a_folder_that_fails_does_not_stop_the_others() {
    let project = Project::new();
    project.write("project/bad/.mcp.json", "{,}");
    project.write("project/good/.mcp.json", "{\"mcpServers\":{}}");
    let ran = sync(&project, &["db"], &["bad", "absent", "good", "."]);
    let (folders, failed) = (ran.json()["folders"].take(), ran.json()["failed"].take());
    assert_eq!(json!([folders[0]["added"], folders[1]["added"]]), json!([["db"], ["db"]]));
    assert_eq!((ran.code, json!([failed[0]["dir"], failed[1]["dir"]])), (2, json!(["bad", "absent"])));
    assert_eq!((ran.stderr.lines().count(), &*project.read("project/bad/.mcp.json")), (2, "{,}"));
}
