//! A server's log, and `mcpmend logs`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use crate::after;
use crate::rig::mcp::{Mcp, shimmed};
use crate::rig::{Agent, MCPMEND, Project, on_path, run, wait_until};

const FOLDER: &str = "home/.local/state/mcpmend/logs/v1";

/// A shim for the server `db`, which is this script. Only the log gets its stderr.
fn shim(project: &Project, script: &str) -> Agent {
    let command = project.invocation(MCPMEND).args(["shim", "--name=db", &project.script("server", script)]);
    Agent::start(&after("exec 2>/dev/null", command))
}

/// The server's own lines, once these words are among them.
#[track_caller]
fn lines_with(project: &Project, words: &str) -> Vec<String> {
    wait_until(words, || project.mcpmend(&["logs", "db"]).stdout.contains(words));
    let entries = project.mcpmend(&["logs", "db", "--json", "--since=1h"]).json()["entries"].take();
    let own = entries.as_array().unwrap().iter().filter(|entry| entry["source"] == "server");
    own.map(|entry| entry["text"].as_str().unwrap().into()).collect()
}

#[test]
fn it_tells_a_crash_and_its_repair_in_order_after_the_agent_has_gone() {
    let mut project = Project::new();
    let db = project.unlisted_server("db", json!({}));
    let mut shim = project.shim(&db.stdio());
    shim.call("echo", json!({ "die": true }));
    assert!(shim.can_call_once_told());
    shim.process.close_stdin();
    shim.process.exit();
    wait_until("its processes to end", || project.processes().is_empty());

    let (log, [first, second]) = (project.mcpmend(&["logs", "db"]).stdout, db.starts().try_into().unwrap());
    let story = [
        format!("* Process {first} has been started."),
        "* It is ready".into(),
        "| fatal: out of memory".into(),
        format!("* Process {first} exited with code 1."),
        "* A call has failed.".into(),
        format!("* Process {second} has been started."),
        "* The outage is over.".into(),
        "* The agent is closing".into(),
        format!("* Process {second} exited with code 0."),
    ];
    story
        .iter()
        .fold(&*log, |rest, line| rest.split_once(line).unwrap_or_else(|| panic!("{line} in {log}")).1);

    let id = project.mcpmend(&["history", "--json"]).json()["episodes"][0]["id"].take();
    let told = project.mcpmend(&["history", id.as_str().unwrap()]).stdout;
    assert!(
        told.contains("It was down for") && told.contains("| fatal: out of memory") && !told.contains('→'),
        "{told}"
    );
    let file = fs::read_dir(project.path(FOLDER)).unwrap().next().unwrap().unwrap().metadata().unwrap();
    assert_eq!((file.mode() | fs::metadata(project.path(FOLDER)).unwrap().mode()) & 0o077, 0);

    project.set("CLAUDECODE", 1).mcpmend(&["logs", "db"]).assert_fails_saying("not shown to an agent");
    for format in [&[][..], &["--json"]] {
        let told = project.mcpmend(&[&["history", id.as_str().unwrap()], format].concat()).stdout;
        assert!(told.contains("exited with code 1") && !told.contains("out of memory"), "{told}");
    }
}

#[test]
fn text_stays_true_but_for_configured_secrets_and_control_characters() {
    let true_lines = [
        "SyntaxError: '[' was never closed <here> `x` \\n",
        "  无法打开数据库\tcafé 🙂",
        "request 123e4567-e89b-12d3-a456-426614174000 of jonathan, in production: unexpected token: punctuation",
    ];
    let mut project = Project::new();
    project.write("project/words", true_lines.join("\r\n") + "\n\x1b[1;31mred\x1b[0m \x1b[2J\u{202e}\x07\n");
    project
        .set("DB_URL", "postgres://app:hunter2-hunter2@db/shop")
        .set("USER", "jonathan")
        .set("NODE_ENV", "production");
    let _shim =
        shim(&project, r#"cat words >&2; printf 'no way in with hunter2-\033[1mhunter2\n' >&2; exec cat"#);
    let others = ["red \u{fffd}[2J\u{fffd}\u{fffd}", "no way in with ***"];
    assert_eq!(lines_with(&project, "no way in"), [&true_lines[..], &others].concat());
}

#[test]
fn a_prompt_shows_before_its_line_ends_and_no_pause_or_length_cuts_a_secret_in_two() {
    let mut project = Project::new();
    project.set("API_KEY", "hunter2-hunter2").write("project/long", "x".repeat(20_000) + " hunter2-");
    let steps = r#"printf 'Is the key hunter2-' >&2; until [ -e go ]; do sleep 0.05; done; echo 'hunter2 right?' >&2
        cat long >&2; until [ -e on ]; do sleep 0.05; done; echo 'hunter2 done' >&2; exec cat"#;
    let _shim = shim(&project, steps);
    assert_eq!(lines_with(&project, "Is the key"), ["Is the key "]);
    project.write("project/go", "");
    lines_with(&project, "xxx");
    project.write("project/on", "");
    let lines = lines_with(&project, "done");
    assert_eq!(lines, ["Is the key ", "*** right?", &("x".repeat(20_000) + " "), "*** done"]);
}

#[test]
fn a_flood_of_200_mb_takes_three_at_most_and_its_last_words_are_kept() {
    let mut project = Project::new();
    project.set("API_KEY", "hunter2-hunter2");
    let flood =
        format!("{} 'a line with hunter2-hunter2 in it' | head -n 6000000 >&2", on_path("yes").display());
    let mut shim = shim(&project, &format!("{flood}; echo 'last words' >&2; cat"));
    let lines = lines_with(&project, "last words");
    shim.close_stdin();
    shim.exit();
    assert!(lines.iter().all(|line| line == "a line with *** in it" || line == "last words"));
    let log = project.mcpmend(&["logs", "db", "--since=1h"]).stdout;
    assert!(log.contains("bytes of stderr are left out here"));
    let sizes =
        fs::read_dir(project.path(FOLDER)).unwrap().map(|file| file.unwrap().metadata().unwrap().len());
    assert!(sizes.sum::<u64>() < 3 << 20);
}

#[test]
fn following_misses_and_repeats_no_line_when_the_file_is_rotated() {
    let project = Project::new();
    let mut shim = shim(&project, "echo first >&2; cat >&2; exit");
    lines_with(&project, "first");
    let follower = Agent::start(&project.invocation(MCPMEND).args(["logs", "db", "-f", "--json"]));
    let lines: Vec<_> = (0..12).map(|number| format!("[{number}, \"{}\"]", "x".repeat(15_000))).collect();
    let heard = || {
        let entries = follower.frames().into_iter().flat_map(|mut batch| {
            serde_json::from_value::<Vec<serde_json::Value>>(batch["entries"].take()).unwrap()
        });
        Vec::from_iter(
            entries
                .filter_map(|it| it["text"].as_str().filter(|text| text.starts_with('[')).map(String::from)),
        )
    };
    for round in 1..=7 {
        shim.write(&(lines.join("\n") + "\n"));
        wait_until("the lines", || heard().len() >= round * lines.len());
    }
    assert!(heard() == vec![lines; 7].concat());
    assert_eq!(fs::read_dir(project.path(FOLDER)).unwrap().count(), 2);
}

#[test]
fn it_narrows_by_time_count_and_project_and_suggests_a_name() {
    let project = Project::new();
    let server = project.script("server", "echo \"in ${PWD##*/}\" >&2; echo last >&2; cat");
    for folder in ["project", "home"] {
        let mut command = project.invocation(MCPMEND).args(["shim", "--name=tracker", &server]);
        command.cwd = project.path(folder);
        run(&command, b"");
        wait_until("its processes to end", || project.processes().is_empty());
    }
    let logs = |args: &[&str]| project.mcpmend(&[&["logs", "tracker"], args].concat());
    let has = |args: &[&str]| ["| in project", "| in home"].map(|line| logs(args).stdout.contains(line));
    assert_eq!(
        [has(&[]), has(&["--project=."]), has(&["-n4"]), has(&["--since=2999-01-01"])],
        [[true, true], [true, false], [false, true], [false, false]]
    );
    logs(&["--since=soon"]).assert_fails_saying("such as 12h");
    project.mcpmend(&["logs", "traker"]).assert_fails_saying("did you mean `tracker`?");
}

#[test]
fn a_name_in_another_script_reaches_the_model_and_the_person_as_it_is() {
    let mut project = Project::new();
    let db = project.unlisted_server("db", json!({}));
    let mut shim =
        Mcp::start(&project.command_of(&crate::rig::mcp::shimmed("数据库", &db.stdio()))).connected();
    assert!(shim.call("echo", json!({ "die": true })).contains("The MCP server \\\"数据库\\\""));
    assert!(project.mcpmend(&["doctor"]).stdout.contains("`mcpmend restart 数据库`"));
    assert!(project.mcpmend(&["logs", "数据库"]).stdout.contains("out of memory"));
}

#[test]
fn a_limit_on_the_size_of_files_does_not_end_the_server() {
    let mut project = Project::new();
    let db = project.unlisted_server("db", json!({}));
    let shim = project.command_of(&shimmed(
        "db",
        &db.behind_shell("for part in 1 2 3; do printf '%9000s\\n' end >&2; sleep 1; done; exec \"$@\""),
    ));
    let mut client = Mcp::start(&after("ulimit -f 16; exec 2>/dev/null", shim)).connected();
    assert!(client.can_call());
    assert_eq!(project.pane()["servers"][0]["restarts"], 0);
}
