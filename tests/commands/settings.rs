//! Settings as people write them, and what people expect of a command.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::rig::{MCPMEND, Project, Ran, run};
use crate::{with_cli, wrapper};

const FILE: &str = "home/.config/mcpmend/config.toml";

/// What the policy was given, from the journal.
fn effective(project: &Project) -> Value {
    let mut agent = project.wrapped();
    let entry = crate::rig::wait_for("a journal", || {
        let journal =
            mcpmend::journal::Journal::parse(&std::fs::read_to_string(project.journals().pop()?).ok()?);
        journal.ok()?.entries.into_iter().next()
    });
    agent.close_stdin();
    json!(entry.checkpoint.unwrap().settings)
}

fn with_file(content: impl AsRef<[u8]>) -> Project {
    let mut project = with_cli("cat > /dev/null");
    project.env.remove("MCPMEND_HOLD_SECONDS");
    project.write(FILE, content);
    project
}

fn refusal(project: &Project) -> Ran {
    run(&wrapper(project), b"")
}

#[test]
fn a_settings_file_reads_the_same_however_it_was_saved() {
    let clean = "auto = false\nrequired = [\"a\", \"b\"]\nhold-seconds = 3\n";
    let expected = json!({
        "auto": false, "required": ["a", "b"], "drop_prefix": false, "strict": false, "ignore": [], "hold_seconds": 3,
        "only": [], "lazy": [], "idle_seconds": 0, "stuck_seconds": 120, "cut_after_seconds": 0, "host_name": "mcpmend",
        "doctor_command": "mcpmend doctor --heal", "policy_settings": "{}",
    });
    let forms = [
        clean.into(),
        clean.replace('\n', "\r").replace(' ', "\u{a0}").into_bytes(),
        format!("\u{feff}# mine\r\n{}", clean.replace('\n', "\r\n")).into_bytes(),
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        "version = 1\nAuto=\"No\"\n  REQUIRED = 'a, b'\nhold_seconds = \"3\"".into(),
    ];
    for form in forms {
        assert_eq!(effective(&with_file(form)), expected);
    }
}

#[test]
fn variables_override_the_file_and_a_policy_can_have_settings_of_its_own() {
    let mut project = with_file("required = [\"a\"]\nignore = [\"b\"]\n[policy-settings]\nhost-name = 5\n");
    project.set("MCPMEND_REQUIRED", "c, d").set("MCPMEND_IGNORE", "").set("MCPMEND_SOMETHING_ELSE", 1);
    project.write("project/config.toml", "strict = true");
    let settings = effective(&project);
    assert_eq!(
        json!([
            settings["required"],
            settings["ignore"],
            settings["policy_settings"],
            settings["host_name"],
            settings["strict"]
        ]),
        json!([["c", "d"], [], r#"{"host-name":5}"#, "mcpmend", false])
    );
}

#[test]
fn a_bad_setting_is_one_line_with_the_cause_and_the_fix() {
    let files = [
        ("\nhold-secs = 3", "line 2: there is no setting `hold-secs`; did you mean `hold-seconds`?"),
        ("[mcpmend]\nauto = true", "there is no setting `mcpmend`; the settings are claude, auto"),
        ("auto = \"maybe\"", "`auto` must be true or false, not \"maybe\""),
        ("hold-seconds = -1", "a whole number of seconds"),
        ("auto = true\nAUTO = false", "set twice"),
        ("auto = true\nrequired = “db”", "line 2: "),
        ("version = 2", "upgrade mcpmend"),
        ("[policy-settings]\nstrict = true", "move it above"),
        (&format!("a = {}", "[".repeat(100_000)), "line 1: "),
    ];
    for (content, message) in files {
        refusal(&with_file(content)).assert_fails_saying(message);
    }
    let variables = [
        ("MCPMEND_STRICT", "sure", "MCPMEND_STRICT: `strict` must be true or false"),
        ("MCPMEND_REQUIRE", "db", "did you mean `required`?"),
        ("MCPMEND_POLICY", "policy.wasm", "must be an absolute path"),
        ("MCPMEND_CONFIG", "config.toml", "must be an absolute path"),
        ("MCPMEND_CONFIG", "/no/such.toml", "settings file /no/such.toml"),
    ];
    for (name, value, message) in variables {
        refusal(with_file("").set(name, value)).assert_fails_saying(message);
    }
}

#[test]
fn there_is_help_with_examples_a_version_and_completions() {
    let project = Project::new();
    for command in ["", "check", "run", "status", "doctor", "sync", "policy", "completions"] {
        let args: Vec<_> = [command, "--help"].into_iter().filter(|arg| !arg.is_empty()).collect();
        assert!(project.mcpmend(&args).stdout.contains("Example"), "{command}");
    }
    assert_eq!(project.mcpmend(&["--version"]).stdout, format!("mcpmend {}\n", env!("CARGO_PKG_VERSION")));
    assert!(project.mcpmend(&["completions", "zsh"]).stdout.contains("--accept-changes"));
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let project = Project::new();
    for args in [&["status", "--watch"][..], &["completions", "bash"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = project
            .invocation(MCPMEND)
            .args(args)
            .command()
            .stdout(writer)
            .stderr(Stdio::piped())
            .output()
            .unwrap();
        assert!(output.status.success() && output.stderr.is_empty());
    }
}
