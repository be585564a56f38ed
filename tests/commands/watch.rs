//! The `[watch]` settings, on real files.

use std::fs;

use serde_json::json;

use crate::rig::mcp::Mcp;
use crate::rig::{Project, Server, wait_until};

const SETTINGS: &str = "home/.config/mcpmend/config.toml";

fn log(project: &Project) -> String {
    project.mcpmend(&["logs", "db"]).stdout
}

fn watching(mut project: Project, globs: &str) -> (Project, Server, Mcp) {
    project.write(SETTINGS, format!("[watch]\ndb = {globs}"));
    let db = project.unlisted_server("db", json!({}));
    let shim = project.shim(&db.stdio());
    wait_until("the first look at the files", || log(&project).contains("Its globs match"));
    (project, db, shim)
}

#[test]
fn every_way_of_saving_restarts_it() {
    let (project, db, mut shim) = watching(Project::new(), r#"["src/**/*.{py,toml}", ".env", "../shared"]"#);
    let path = |name: &str| project.path("project").join(name);
    let saves: [&dyn Fn(); 9] = [
        &|| drop(project.write("project/src/deep/a.py", "in a folder that was not there")),
        &|| drop(project.write("project/src/deep/a.py", "in place")),
        &|| {
            fs::rename(project.write("project/src/deep/a.tmp", "by a rename"), path("src/deep/a.py")).unwrap()
        },
        &|| fs::rename(path("src/deep"), path("src/moved")).unwrap(),
        &|| fs::remove_dir_all(path("src")).unwrap(),
        &|| drop(project.write("project/src/b.toml", "in a folder that is back")),
        &|| drop(project.write("project/src/b.toml", "and once more")),
        &|| drop(project.write("project/.env", "A=1")),
        &|| drop(project.write("shared/any/thing", "in a folder that is named")),
    ];
    for (number, save) in saves.into_iter().enumerate() {
        save();
        wait_until(&format!("restart {number}"), || db.starts().len() > number + 1);
        assert!(shim.can_call_once_told());
    }
    assert!(
        log(&project).contains("src/deep/a.py has changed") && project.pane()["counters"]["episodes"] == 0
    );
}

#[test]
fn what_tools_write_and_a_save_that_changes_nothing_do_not() {
    let project = Project::new();
    for file in ["a.py", "env/pyvenv.cfg"] {
        project.write(&format!("project/{file}"), "same");
    }
    let (project, db, _shim) = watching(project, r#"["**/*.py"]"#);
    let others = ["a.log", ".#a.py", ".venv/b.py", "env/b.py", "node_modules/b.py", "__pycache__/b.py"];
    for file in others.into_iter().chain(["last.py"]) {
        project.write(&format!("project/{file}"), "new");
        fs::rename(project.write("project/draft", "same"), project.path("project/a.py")).unwrap();
    }
    wait_until("the restart", || db.starts().len() == 2 && log(&project).contains("last.py has changed"));
    assert_eq!(log(&project).matches("has changed").count(), 1);
}

#[test]
fn too_many_folders_are_refused_and_the_server_still_works() {
    let mut project = Project::new();
    (0..2001).for_each(|number| fs::create_dir(project.path(&format!("project/{number}"))).unwrap());
    project.write(SETTINGS, "watch.db = '**/*.py'");
    let db = project.unlisted_server("db", json!({}));
    let mut shim = project.shim(&db.stdio());
    wait_until("the refusal", || log(&project).contains("over 2000 folders"));
    assert!(shim.can_call());
}

#[test]
fn a_mistake_is_named_with_its_fix() {
    let project = Project::new();
    for (text, words) in [
        ("watch = ['src']", "`watch` must be a table"),
        ("[watch]\ndb = [1]", "must be a list of globs"),
        ("[watch]\ndb = ['src/[a']", "the glob `src/[a` of `db`: unclosed"),
        ("[watch]\ndb = ['!src/a.py']", "can't leave files out"),
        ("[watch]\ndb = ['src']\nlazy = ['*']", "move it above [watch]"),
    ] {
        project.write(SETTINGS, text);
        project.mcpmend(&["policy", "show"]).assert_fails_saying(words);
    }
}
