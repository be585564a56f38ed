//! `mcpmend wrap` and `unwrap`.

use std::os::unix::fs::{PermissionsExt, symlink};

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
    let ours = project.path("bin/mcpmend").display().to_string();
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
                let shim = [&*ours, "shim", &format!("--name={name}"), "--"].map(String::from);
                assert_eq!(command_in(&wrapped, name), [&shim[..], &command_in(&text, name)].concat());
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
