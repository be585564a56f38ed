//! `mcpmend wrap` and `unwrap`.

use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use serde_json::{Value, json};

use crate::rig::Project;

const CODEX: &str = r#"# Mine.
model = "o5"   # for now

[mcp_servers.db]
command = 'db-server'  # the new one
args = [
    "--port", "5432", # default
]

[mcp_servers."my notes"]
  command="notes"
  env = { A = "é" }

[mcp_servers.web]
url = "https://example.com/mcp"

[mcp_servers]
inline = { command = "inline" }
dotted.command = "dotted"
empty = { args = [], command = "empty" }"#;

const GEMINI: &str = r#"{
	// Mine.
	"mcpServers": {
		"db": { "args": ["--port","5432",], "command": "db-server" /* the new one */ },
		"my notes": {
			"command": "n\u006ftes"
		},
		"web": { "httpUrl": "https://example.com/mcp" },
		"empty": {"command":"empty","args":[ ]},
	}
}
"#;

const OPENCODE: &str = r#"{"mcp":{"db":{"type":"local","command":[
  "db-server",
  "--port", "5432"]},"my notes":{"type":"local","command":["notes"]},"web":{"type":"remote","url":"https://example.com/mcp"}}}"#;

const FILES: [(&str, &str, &str); 3] = [
    ("codex", "home/.codex/config.toml", CODEX),
    ("gemini", "home/.gemini/settings.json", GEMINI),
    ("opencode", "home/.config/opencode/opencode.json", OPENCODE),
];

/// What the agent would run for a server.
fn command_in(text: &str, name: &str) -> Vec<String> {
    let text = text.trim_start_matches('\u{feff}');
    let file: Value = toml::from_str(text)
        .unwrap_or_else(|_| jsonc_parser::parse_to_serde_value(text, &Default::default()).unwrap());
    let entry = &["mcp_servers", "mcpServers", "mcp"].iter().find_map(|key| file.get(key)).unwrap()[name];
    let parts = [&entry["command"], &entry["args"]]
        .map(|part| part.as_array().cloned().unwrap_or(vec![part.clone()]));
    parts.concat().iter().filter_map(|word| Some(word.as_str()?.into())).collect()
}

#[test]
fn wrap_then_unwrap_gives_back_the_same_bytes_however_the_file_was_saved() {
    let project = Project::new();
    for (agent, path, clean) in FILES {
        let crlf = clean.replace('\n', "\r\n");
        for text in [
            clean.into(),
            format!("\u{feff}{crlf}"),
            crlf,
            format!("\n\n{} \n\n", clean.replace('\n', " \n")),
        ] {
            project.write(path, &text);
            let report = project.mcpmend(&["wrap", agent, "--json"]).json();
            let wrapped = project.read(path);
            assert_eq!(
                (&report["changed"][1], &report["skipped"][0]["name"]),
                (&json!("my notes"), &json!("web"))
            );
            for name in report["changed"].as_array().unwrap().iter().map(|name| name.as_str().unwrap()) {
                let (before, after) = (command_in(&text, name), command_in(&wrapped, name));
                assert!(
                    Path::new(&after[0]).starts_with(project.path("home/.local/share"))
                        && Path::new(&after[0]).exists()
                );
                let shim = ["shim", &format!("--name={name}"), "--", &before[0]].map(String::from);
                assert_eq!(
                    after[1..],
                    [if agent == "codex" { &[][..] } else { &shim }, &before[1..]].concat()
                );
            }
            assert!(project.mcpmend(&["wrap", agent]).stdout.contains("Nothing to change"));
            assert_eq!(project.read(path), wrapped);
            assert_eq!(project.mcpmend(&["unwrap", agent, "--json"]).json()["changed"], report["changed"]);
            assert_eq!(project.read(path), text);
        }
    }
}

#[test]
fn a_shim_that_was_written_by_hand_or_laid_out_anew_is_taken_out_too() {
    let project = Project::new();
    for args in [json!(["shim", "db", "-v"]), json!(["shim", "--name", "x", "--", "db", "-v"])] {
        project.list("db", json!({ "command": "mcpmend", "args": args }));
        project.mcpmend(&["unwrap", ".mcp.json"]);
        assert_eq!(command_in(&project.read("project/.mcp.json"), "db"), ["db", "-v"]);
    }
}

#[test]
fn servers_are_found_where_editors_and_claude_code_keep_them() {
    let (project, servers) = (Project::new(), json!({ "db": { "command": "db" } }));
    for (file, words) in [
        (json!({ "mcp": { "servers": servers } }), "db: wrapped"),
        (json!({ "context_servers": servers }), "db: wrapped"),
        (json!({ "projects": { "/work": { "mcpServers": servers } } }), "db: wrapped"),
        (json!({ "tools": servers }), "There are no servers"),
    ] {
        let ran = project.mcpmend(&["wrap", &project.write("settings.json", file.to_string())]);
        assert!(ran.stdout.contains(words), "{ran:?}");
    }
}

#[test]
fn of_opencodes_two_files_the_one_with_servers_is_wrapped_even_if_it_has_a_byte_order_mark() {
    let project = Project::new();
    project.write("home/.config/opencode/opencode.json", "{}");
    let commented = project.write("home/.config/opencode/opencode.jsonc", format!("\u{feff}{OPENCODE}"));
    assert_eq!(project.mcpmend(&["wrap", "opencode", "--json"]).json()["file"], commented);
}

#[test]
fn a_dry_run_changes_nothing_and_a_real_one_keeps_the_link_and_the_mode() {
    let project = Project::new();
    let real = project.write("dotfiles/mcp.json", GEMINI);
    std::fs::set_permissions(&real, std::fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&real, project.path("project/mcp.json")).unwrap();
    assert!(project.mcpmend(&["wrap", "mcp.json", "--dry-run"]).stdout.contains("Would change 3 servers"));
    assert_eq!(project.read("dotfiles/mcp.json"), GEMINI);

    project.mcpmend(&["wrap", "mcp.json"]);
    assert_eq!(project.read("dotfiles/mcp.json").matches("\"shim\"").count(), 3);
    assert_eq!(std::fs::metadata(real).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_file_that_it_cannot_read_is_left_as_it_is_and_the_cause_is_named() {
    let project = Project::new();
    let utf16 = format!("\u{feff}{GEMINI}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (file, bytes, words) in [
        ("a.json", utf16, "UTF-16"),
        ("a.json", GEMINI[..60].into(), "line 4"),
        (
            "a.json",
            GEMINI.replace("mcpServers", "mcp_servers").into(),
            "must be an object named `mcpServers`",
        ),
        ("a.json", "[".repeat(100_000).into(), "line 1"),
        ("a.toml", CODEX.replace("'db-server'", "db-server").into(), "line 5"),
        ("a.toml", CODEX.replace("mcp_servers", "mcpServers").into(), "named `mcp_servers`"),
    ] {
        let path = project.write(file, Vec::<u8>::clone(&bytes));
        project.mcpmend(&["wrap", &path]).assert_fails_saying(words);
        assert_eq!(std::fs::read(path).unwrap(), bytes);
    }
    for (target, words) in
        [("codx", "did you mean `codex`?"), ("gemini", "name the file"), ("claude", "mcpmend-claude")]
    {
        project.mcpmend(&["wrap", target]).assert_fails_saying(words);
    }
}

#[test]
fn an_entry_that_a_shim_would_break_is_skipped_and_one_that_an_earlier_wrap_broke_is_mended() {
    let project = Project::new();
    let entry = |entry: Value| json!({ "mcpServers": { "db": entry } }).to_string();
    let toml = |rest: &str| format!("[mcp_servers.db]\ncommand = \"db\"\n{rest}");
    let rules = json!({ "deniedMcpServers": [{ "serverCommand": ["db"] }] });
    project.write("project/.claude/settings.json", rules.to_string());
    for (file, text, words) in [
        ("a.json", entry(json!({ "command": "npx -y db" })), "a whole command line"),
        ("a.json", entry(json!({ "command": "~/db" })), "begins with `~`"),
        ("a.json", entry(json!({ "command": ["opencode", "x", "db"] })), "a way of its own"),
        (
            "a.json",
            json!({ "tools": { "sandbox": "docker" }, "mcpServers": { "db": { "command": "db" } } })
                .to_string(),
            "container",
        ),
        ("a.toml", toml("environment_id = \"worker\""), "another machine"),
        ("a.toml", toml("").replace("\"db\"", "\"\\u0064b\""), "escapes"),
        ("project/.mcp.json", entry(json!({ "command": "db" })), "`serverCommand` rule"),
    ] {
        let ran = project.mcpmend(&["wrap", &project.write(file, &text)]);
        assert!(ran.stdout.contains(words) && project.read(file) == text, "{ran:?}");
    }
    let old = "command = \"/old/mcpmend\"\nargs = [\"shim\", \"--name=db\", \"--\", \"db\", \"-v\"]";
    for (place, is_wrapped) in [("worker", false), ("local", true)] {
        project.mcpmend(&[
            "wrap",
            &project.write("a.toml", format!("[mcp_servers.db]\nenvironment_id = '{place}'\n{old}")),
        ]);
        let [command, arg] = &command_in(&project.read("a.toml"), "db")[..] else { panic!() };
        assert_eq!(
            (command.ends_with("/servers/db/db"), command == "db", &**arg),
            (is_wrapped, !is_wrapped, "-v")
        );
    }
}

#[test]
fn a_read_only_or_hard_linked_file_is_left_as_it_is() {
    let project = Project::new();
    let [locked, linked] = ["locked.json", "linked.json"].map(|file| project.write(file, GEMINI));
    std::fs::set_permissions(&locked, std::fs::Permissions::from_mode(0o444)).unwrap();
    std::fs::hard_link(&linked, project.path("twin.json")).unwrap();
    for (file, words) in [(locked, "it is read-only"), (linked, "other hard links")] {
        project.mcpmend(&["wrap", &file]).assert_fails_saying(words);
        assert_eq!(std::fs::read_to_string(file).unwrap(), GEMINI);
    }
}

#[test]
fn an_edit_that_is_made_while_it_runs_is_not_lost() {
    let project = Project::new();
    for _ in 0..10 {
        let path = project.write("a.json", GEMINI);
        let edits = std::thread::scope(|scope| {
            let (wrap, mut edits) = (scope.spawn(|| project.mcpmend(&["wrap", &path])), 0);
            while !wrap.is_finished() {
                std::fs::File::options()
                    .append(true)
                    .open(&path)
                    .unwrap()
                    .write_all(b"// An edit.\n")
                    .unwrap();
                edits += 1;
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
            edits
        });
        assert_eq!(project.read("a.json").matches("An edit").count(), edits);
    }
}
