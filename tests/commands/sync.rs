//! `sync`, with no agent running.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::after;
use crate::rig::{MCPMEND, Project, Ran, run};

const FILE: &str = "project/.mcp.json";

fn sync(project: &Project, args: &[&str]) -> Ran {
    let catalog = json!({ "servers": [
        { "name": "all", "config": { "command": "a" }, "all_agents": true },
        { "name": "own", "config": { "command": "b" }, "owner": "me" },
    ] });
    project.mcpmend(
        &[&["sync", "--catalog", &project.write("catalog.json", catalog.to_string())], args].concat(),
    )
}

#[test]
fn a_new_file_is_private_and_a_dry_run_or_a_second_run_changes_nothing() {
    let project = Project::new();
    assert_eq!(
        sync(&project, &["--dry-run", "--json", "--agent=me", "--container"]).json()["added"],
        json!(["own"])
    );
    assert!(!project.path(FILE).exists());

    assert!(sync(&project, &[]).stdout.contains("added: all\n  not for this agent: 1 row"));
    let first = fs::metadata(project.path(FILE)).unwrap();
    assert_eq!(project.read(FILE), format!("{:#}\n", json!({ "mcpServers": { "all": { "command": "a" } } })));
    assert_eq!(sync(&project, &["--json"]).json()["changed"], false);
    assert_eq!((first.mode() & 0o777, first.ino()), (0o600, fs::metadata(project.path(FILE)).unwrap().ino()));
}

#[test]
fn the_users_entries_layout_mode_and_symlink_are_kept() {
    let project = Project::new();
    let real = project.write(
        "real.json",
        "\u{feff}{\r\n    \"mcpServers\": {\r\n        \"z\":  {\"command\": \"z\"}\r\n    }\r\n}\r\n",
    );
    fs::set_permissions(&real, fs::Permissions::from_mode(0o664)).unwrap();
    symlink(&real, project.path(FILE)).unwrap();

    assert_eq!(sync(&project, &[]).code, 0);
    let added = ",\r\n        \"all\": {\r\n            \"command\": \"a\"\r\n        }";
    assert_eq!(
        project.read("real.json"),
        format!(
            "\u{feff}{{\r\n    \"mcpServers\": {{\r\n        \"z\":  {{\"command\": \"z\"}}{added}\r\n    }}\r\n}}\r\n"
        )
    );
    assert!(project.path(FILE).is_symlink() && fs::metadata(real).unwrap().mode() & 0o777 == 0o664);
}

#[test]
fn a_file_that_the_cli_cannot_load_is_left_untouched() {
    let cases: [(&[u8], _); 4] = [
        (b"\xff\xfe{\0}\0", "line 1, column 1: the file is in UTF-16; save it as UTF-8"),
        (b"{\n/* x */\"mcpServers\": {}}", "line 2, column 1: JSON allows no comments; remove the comment"),
        (b"{\"mcpServers\": {},\r\n}", "line 1, column 18: JSON allows no trailing comma; remove the comma"),
        (b"{\n\"mcpServers\": {\"a", "line 2, column 18: the file is empty or cut short; restore it"),
    ];
    for (content, message) in cases {
        let project = Project::new();
        project.write(FILE, content);
        sync(&project, &[]).assert_fails_saying(message);
        assert_eq!(fs::read(project.path(FILE)).unwrap(), content);
    }
}

#[test]
fn a_full_disk_leaves_the_file_as_it_was() {
    let project = Project::new();
    sync(&project, &[]);
    let before = project.read(FILE);
    let command = project.invocation(MCPMEND).args(["sync", "--catalog", "../catalog.json", "--agent", "me"]);
    run(&after("trap '' XFSZ; ulimit -f 0", command), b"").assert_fails_saying("can't update");
    assert_eq!((project.read(FILE), fs::read_dir(project.path("project")).unwrap().count()), (before, 1));
}

#[test]
fn at_and_past_each_limit_it_ends_within_a_cap_on_memory_and_time() {
    let many = |count| {
        json!({ "mcpServers": (0..count).map(|n: usize| (n.to_string(), json!({ "command": "x" }))).collect::<Value>() }).to_string()
    };
    let (deep, huge) = ("[".repeat(4 << 20), " ".repeat(5 << 20));
    let cases = [
        (many(10_000), many(100_000), 0),
        (many(10_001), many(1), 2),
        (deep.clone(), many(1), 2),
        (huge.clone(), many(1), 2),
        (many(1), deep, 2),
        (many(1), huge, 2),
    ];
    for (catalog, file, code) in cases {
        let project = Project::new();
        project.write(FILE, file);
        let command =
            project.invocation(MCPMEND).args(["sync", "--catalog", &project.write("catalog.json", catalog)]);
        let ran = run(&after("ulimit -v 1000000; ulimit -t 60", command), b"");
        assert_eq!(ran.code, code, "{}", ran.stderr);
    }
}

#[test]
fn a_file_with_the_key_that_our_json_library_keeps_for_itself_is_left_as_it_is() {
    let (project, key) = (Project::new(), "$serde_json::private::RawValue");
    let files = [
        json!({ key: r#"{"mcpServers":{}}"# }),
        json!({ "mcpServers": { key: "{}" } }),
        json!({ "mcpServers": { "db": { "env": { key: "1" } } } }),
    ];
    for file in files.iter().flat_map(|file| [file.to_string(), file.to_string().replace('$', "\\u0024")]) {
        project.write(FILE, &file);
        sync(&project, &[]).assert_fails_saying("line 1, column");
        assert_eq!(project.read(FILE), file);
    }
}

#[test]
fn a_row_that_the_cli_would_drop_replaces_nothing() {
    let (project, file) = (Project::new(), r#"{"mcpServers": {"db": {"command": "db"}}}"#);
    project.write(FILE, file);
    let catalog = json!({ "mcpServers": { "db": { "command": "db", "env": { "PORT": 5432 } } } });
    let ran = project.mcpmend(&["sync", "--catalog", &project.write("catalog.json", catalog.to_string())]);
    ran.assert_fails_saying("the row \"db\": the entry's `env.PORT` must be a text");
    assert_eq!(project.read(FILE), file);
}
