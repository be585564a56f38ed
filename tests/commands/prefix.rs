//! `mcpmend-prefix`, and where the wrapper sets it.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use serde_json::json;

use crate::rig::{PREFIX, PREFIX_PROGRAM, Project, WRAPPER, run};
use crate::with_cli;

/// As the CLI starts a server or a hook. Returns the first line of its output, and the pane that there then is.
fn on_sockets(project: &Project, line: &str, input: &str) -> (String, serde_json::Value) {
    let [(mut stdin, their_in), (stdout, their_out)] = [(); 2].map(|()| UnixStream::pair().unwrap());
    let mut command = project.invocation(PREFIX_PROGRAM).args([line]).command();
    let mut child = command.stdin(OwnedFd::from(their_in)).stdout(OwnedFd::from(their_out)).spawn().unwrap();
    let _ = writeln!(stdin, "{input}");
    let seen = (BufReader::new(&stdout).lines().next().unwrap().unwrap(), project.pane());
    drop(stdin);
    child.wait().unwrap();
    seen
}

#[test]
fn only_what_is_surely_a_server_gets_a_shim_which_has_the_name_of_its_entry() {
    let project = Project::new();
    for (name, account) in [("home", "1"), ("work", "2"), ("other", "3")] {
        project.list(name, json!({ "command": "cat", "args": ["-"], "env": { "ACCOUNT": account } }));
    }
    let mut project = project;
    project.set("ACCOUNT", 2);
    let greeting = r#"{"jsonrpc":"2.0","id":0,"method":"initialize"}"#;
    let hook = r#"{"session_id":"1","tool_input":{"jsonrpc":"2.0","id":0,"method":"initialize"}}"#;
    for (input, name) in [(greeting, json!("work")), (hook, json!(null))] {
        let (echo, pane) = on_sockets(&project, "cat '-'", input);
        assert_eq!((&*echo, &pane["servers"][0]["name"]), (input, &name));
    }
    let piped = run(&project.invocation(PREFIX_PROGRAM).args(["cat; exit 4"]), greeting.as_bytes());
    assert_eq!((piped.code, &*piped.stdout), (4, greeting));
}

#[test]
fn a_bash_call_has_the_clis_shell_even_on_sockets() {
    let mut project = Project::new();
    let line = "eval 'echo ${BASH_VERSION:+bash}' && pwd -P >| cwd";
    assert_eq!(on_sockets(project.set("SHELL", "bash"), line, "").0, "bash");
}

#[test]
fn the_wrapper_sets_it_for_an_agent_unless_it_is_told_otherwise() {
    let mut project = with_cli(&format!("echo ${PREFIX}"));
    let seen = |project: &Project, args: &[&str]| {
        let ran = run(&project.invocation(WRAPPER).args(args), b"");
        assert_eq!(ran.stderr, "");
        ran.stdout.trim().to_string()
    };
    let copy = seen(&project, &[]);
    assert!(copy.starts_with(project.path("home/.local/share/mcpmend").to_str().unwrap()), "{copy}");
    assert!(std::fs::read(&copy).unwrap() == std::fs::read(PREFIX_PROGRAM).unwrap());
    assert_eq!(seen(&project, &["-p", "hello"]), copy);
    assert_eq!(seen(&project, &["mcp", "list"]), "");
    // As under an agent of another installation.
    project.set(PREFIX, "/opt/bin/mcpmend-prefix");
    assert_eq!([seen(&project, &[]), seen(&project, &mcpmend::STREAM_JSON_ARGS)], [&*copy; 2]);
    assert_eq!(seen(project.set("MCPMEND_SHIM", false), &[]), "");
    assert_eq!(seen(&project, &mcpmend::STREAM_JSON_ARGS), "");
}

#[test]
fn a_prefix_that_is_missing_or_has_no_good_place_is_not_set() {
    let project = with_cli(&format!("echo \"[${PREFIX}]\""));
    let all = ["mcpmend-claude", "mcpmend", "mcpmend-prefix"];
    for (folder, parts, words) in [
        ("alone", &all[..2], "is missing"),
        ("my data", &all[..], "no space"),
        ("file", &all[..], "can't be used"),
    ] {
        let folder = project.path(folder);
        std::fs::create_dir(&folder).unwrap();
        let files = parts.iter().map(|part| std::path::Path::new(WRAPPER).with_file_name(part));
        assert!(std::process::Command::new("cp").args(files).arg(&folder).status().unwrap().success());
        let data = if folder.ends_with("file") { folder.join(all[0]) } else { folder.clone() };
        let ran = run(&project.invocation(folder.join(all[0])).envs([("XDG_DATA_HOME", data)]), b"");
        assert!(
            ran.stdout == "[]\n" && ran.stderr.lines().count() == 1 && ran.stderr.contains(words),
            "{ran:?}"
        );
    }
}

#[test]
fn a_rule_that_could_hide_it_from_the_sandbox_keeps_it_unset() {
    let project = with_cli(&format!("echo ${PREFIX}"));
    for (rule, is_set) in [
        ("Read(~/.local/**)", false),
        ("Read(./.env)", true),
        ("Read(//**/.env.*)", true),
        ("Read(//**/mcp*)", false),
        ("Read(//**/*.pem)", true),
    ] {
        project
            .write("project/.claude/settings.json", json!({ "permissions": { "deny": [rule] } }).to_string());
        let ran = run(&project.invocation(WRAPPER), b"");
        assert_eq!(
            (ran.stdout.trim().ends_with("mcpmend-prefix"), ran.stderr.is_empty()),
            (is_set, is_set),
            "{rule}"
        );
    }
}
