//! `mcpmend check` for the agents other than Claude Code, none of which is needed for it.

use serde_json::{Value, json};

use crate::rig::{Agent, MCPMEND, Project, Ran, Server, Signal, Terminal, on_path, signal, wait_until};

const USERS: [(&str, &str); 6] = [
    ("codex", "home/.codex/config.toml"),
    ("gemini", "home/.gemini/settings.json"),
    ("opencode", "home/.config/opencode/opencode.json"),
    ("cursor", "home/.cursor/mcp.json"),
    ("vscode", "home/.config/Code/User/mcp.json"),
    ("claude-desktop", "home/.config/Claude/claude_desktop_config.json"),
];

fn without_claude() -> Project {
    let mut project = Project::new();
    project.env.remove("MCPMEND_CLAUDE");
    project
}

/// Writes these entries, which are in the usual form, as the agent has them.
fn configure(project: &Project, agent: &str, file: &str, mut servers: Value) {
    for entry in servers.as_object_mut().unwrap().values_mut().filter(|_| agent == "opencode") {
        let entry = entry.as_object_mut().unwrap();
        let line = entry
            .remove("command")
            .into_iter()
            .chain(entry.remove("args").iter().flat_map(|it| it.as_array().unwrap().clone()))
            .collect();
        let env = entry.remove("env").unwrap_or(json!({}));
        entry.extend([
            ("type".into(), "local".into()),
            ("command".into(), line),
            ("environment".into(), env),
        ]);
    }
    let text = match agent {
        "codex" => toml::to_string(&json!({ "mcp_servers": servers })).unwrap(),
        "opencode" => json!({ "mcp": servers }).to_string(),
        "vscode" => json!({ "servers": servers }).to_string(),
        _ => json!({ "mcpServers": servers }).to_string(),
    };
    project.write(file, text);
}

fn with(mut entry: Value, more: Value) -> Value {
    entry.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    entry
}

fn check(project: &Project, args: &[&str]) -> Ran {
    project.mcpmend(&[&["check", "--json"], args].concat())
}

#[test]
fn plain_check_covers_every_agent_with_or_without_shims_and_leaves_no_process() {
    let mut project = without_claude();
    let mut server = |name, faults| project.unlisted_server(name, faults).stdio();
    let servers = json!({
        "bad": with(server("bad", json!({ "works_from": Server::NEVER, "gossips": true })), json!({ "env": { "TEST_KEY": "hunter2hunter2" } })),
        "db": server("db", json!({ "pages": 25 })),
        "gone": { "command": "no-such-program" },
    });
    USERS.iter().for_each(|(agent, file)| configure(&project, agent, file, servers.clone()));
    for _ in ["bare", "with shims"] {
        let ran = check(&project, &[]);
        assert_eq!(
            (ran.code, ran.problems()),
            (
                1,
                [["crashed:bad", "command_not_found:gone"]; 6]
                    .concat()
                    .iter()
                    .map(|it| it.to_string())
                    .collect()
            )
        );
        assert!(
            ran.stdout.contains("fatal: can't open the database") && !ran.stdout.contains("hunter2"),
            "{ran:?}"
        );
        for ((agent, _), found) in USERS.iter().zip(ran.json()["agents"].as_array().unwrap()) {
            assert_eq!(json!([found["agent"], found["servers"][1]["tools"]]), json!([agent, 25]));
        }
        wait_until("the servers to end", || project.processes().is_empty());
        project.mcpmend(&["setup", "--yes"]);
    }
}

#[test]
fn a_server_gets_the_variables_and_the_folder_that_its_agent_would_give_it() {
    let spellings = "${A} {env:A} ${env:A}";
    let expected = [
        "${A} {env:A} ${env:A};;;project",
        "a {env:A} ${env:A};a;;project",
        "${A} a $a;a;k;project",
        "${A} {env:A} a;a;k;project",
        "${A} {env:A} a;a;k;project",
        "${A} {env:A} ${env:A};;;/",
    ];
    for ((agent, file), expected) in USERS.into_iter().zip(expected) {
        let mut project = without_claude();
        let report = format!("echo \"$SPELT;$A;$MY_KEY;$PWD\" > {}", project.path("seen").display());
        let entry = json!({ "command": project.script("server", &report), "env": { "SPELT": spellings } });
        configure(&project, agent, file, json!({ "db": entry }));
        check(project.set("A", "a").set("MY_KEY", "k"), &["--yes", "--agent", agent]);
        assert_eq!(
            project.read("seen").trim().replace(&*project.path("").to_string_lossy(), ""),
            expected,
            "{agent}"
        );
    }
}

#[test]
fn each_fault_has_claude_codes_code_and_a_fix_in_the_agents_own_words() {
    let mut project = without_claude();
    let mut server = |name, faults| project.unlisted_server(name, faults).stdio();
    let (well, limit) = (server("well", json!({})), json!({ "startup_timeout_sec": 8 }));
    let cases = [
        ("crashed:brief", "after its handshake", server("brief", json!({ "dies_after_list": true }))),
        ("entry_bad_field:cwd", "does not exist", with(well.clone(), json!({ "cwd": "nowhere" }))),
        ("no_tools:empty", "offers no tools", server("empty", json!({ "no_tools": true }))),
        (
            "stdout_noise:framed",
            "`Content-Length`",
            with(server("framed", json!({ "framed": true })), limit.clone()),
        ),
        ("ignored_key:key", "Rename it to `env`", with(well.clone(), json!({ "environment": { "A": "b" } }))),
        ("tool_list_failed:list", "No such method", server("list", json!({ "list_fails": true }))),
        ("entry_bad_field:number", "in quotes", with(well.clone(), json!({ "env": { "PORT": 1 } }))),
        (
            "start_too_slow:slow",
            "8 s that Codex allows",
            with(server("slow", json!({ "start_seconds": 600 })), limit),
        ),
        (
            "foreign_variable:variable",
            "`env_vars`",
            with(well.clone(), json!({ "env": { "TOKEN": "${TOKEN}" } })),
        ),
    ];
    let mut servers = Value::from_iter(
        cases.iter().map(|(code, _, entry)| (code.split(':').nth(1).unwrap(), entry.clone())),
    );
    (servers["off"], servers["web"]) =
        (with(well, json!({ "enabled": false })), json!({ "url": "http://127.0.0.1:9/mcp", "scopes": [] }));
    configure(&project, "codex", USERS[0].1, servers);
    let ran = check(&project, &["--agent=codex"]);
    let report = ran.json();
    assert_eq!(ran.problems(), cases.each_ref().map(|(code, ..)| *code), "{report:#}");
    for (problem, (_, words, _)) in report["problems"].as_array().unwrap().iter().zip(cases) {
        assert!(problem.to_string().contains(words), "{problem:#}");
    }
    assert_eq!(
        json!([report["kept_out"][0]["server"], report["not_tried"][0]["server"]]),
        json!(["off", "web"])
    );
}

#[test]
fn a_file_is_read_as_strictly_as_its_agent_reads_it() {
    let (project, off) = (without_claude(), r#"{"db":{"url":"http://127.0.0.1:9/mcp","oauth":{}}}"#);
    for (index, text, expected) in [
        (1, format!("\u{feff}{{\"mcpServers\":{off}}}"), &["config_encoding"][..]),
        (1, format!("{{\"mcpServers\":{off},}}"), &["config_trailing_comma"]),
        (1, format!("// Mine.\r\n{{\"mcpServers\":{off}}}"), &[]),
        (1, format!("{{\"mcpServers\":{off},\"mcpServers\":{{}}}}"), &["config_key_repeated:db"]),
        (
            1,
            r#"{"mcpServers":{"db":{"command":"sh","args":["$NO_SUCH_DIR"]}}}"#.into(),
            &["unset_variable:db", "crashed:db"],
        ),
        (2, format!("\u{feff}// Mine.\n{{\"mcp\":{off},}}"), &[]),
        (2, r#"{"mcp":{"db":{"type":"local","command":"db"}}}"#.into(), &["entry_bad_field:db"]),
        (2, r#"{"mcp":{"db":{"command":["db"]}}}"#.into(), &["entry_unknown_type:db"]),
        (2, r#"{"mcp":{"db":{"type":"local","command":["db","{file:none}"]}}}"#.into(), &["entry_bad_field:db"]),
        (2, r#"{"mcp":{"timeout":{},"servers":{"db":{"type":"local","command":["none"]}}}}"#.into(), &["command_not_found:db"]),
        (2, r#"{"mcp":{"db":{"type":"local","command":["none"],"disabled":true,"timeout":{env:DISABLE_AUTOUPDATER}}}}"#.into(), &[]),
        (0, "[mcp_servers.db]\ncommand = 'db'\nenabled = 'false'".into(), &["entry_bad_field:db"]),
        (4, format!("{{\"mcpServers\":{off}}}"), &["config_no_servers"]),
        (2, r#"{"mcp":{"db":{"type":"Local","command":["db"]}}}"#.into(), &["entry_unknown_type:db"]),
        (3, r#"{"mcpServers":{"db":{"command":"db","args":["\u0000"]}}}"#.into(), &["entry_bad_field:db"]),
        (4, String::new(), &[]),
        (5, format!("// Mine.\n{{\"mcpServers\":{off}}}"), &["config_comment"]),
        (0, "[mcp_servers.db".into(), &["config_syntax"]),
    ] {
        project.write(USERS[index].1, &text);
        assert_eq!(check(&project, &["--agent", USERS[index].0]).problems(), expected, "{text}");
    }
    project.mcpmend(&["check", "--agent", "gemni"]).assert_fails_saying("did you mean `gemini`?");
}

#[test]
fn a_project_that_the_agent_does_not_trust_is_started_only_after_a_yes() {
    for (agent, file, trust) in [
        (
            "codex",
            "project/.codex/config.toml",
            Some(("home/.codex/config.toml", "[projects.\"HERE\"]\ntrust_level = 'trusted'")),
        ),
        (
            "gemini",
            "project/.gemini/settings.json",
            Some(("home/.gemini/trustedFolders.json", r#"{"HERE":"TRUST_FOLDER"}"#)),
        ),
        ("opencode", "project/opencode.json", Some(("home/.config/opencode/opencode.json", "{}"))),
        ("vscode", "project/.vscode/mcp.json", None),
    ] {
        let mut project = without_claude();
        let db = project.unlisted_server("db", json!({ "works_from": Server::NEVER }));
        configure(&project, agent, file, json!({ "db": db.stdio() }));
        let plain = project.mcpmend(&["check"]);
        assert!(plain.code == 0 && plain.stdout.contains("did not try 1 server"), "{plain:?}");
        assert_eq!(
            (check(&project, &["--agent", agent]).problems(), db.starts().len()),
            (vec!["project_untrusted".into()], 0)
        );
        assert_eq!(check(&project, &["--yes"]).problems(), ["crashed:db"]);
        if let Some((file, text)) = trust {
            project.write(file, text.replace("HERE", &project.path("project").to_string_lossy()));
            assert_eq!(check(&project, &[]).problems(), ["crashed:db"]);
            continue;
        }
        let line = format!("{MCPMEND} check; cat");
        let terminal = Terminal::open(&project, &project.invocation(on_path("sh")).args(["-c", &line]));
        assert!(terminal.wait_for("Run them?").contains("faulty_server.py") && db.starts().len() == 1);
        ["y", "Enter"].into_iter().for_each(|key| terminal.press(key));
        terminal.wait_for("db: crashed");
    }
}

#[test]
fn an_interrupt_or_a_hangup_ends_the_servers_and_leaves_no_file() {
    for (number, code) in [(Signal::INT, 130), (Signal::HUP, 129)] {
        let mut project = without_claude();
        let db = project.unlisted_server("db", json!({ "start_seconds": 600 }));
        configure(&project, "cursor", USERS[3].1, json!({ "db": db.stdio() }));
        let mut check = Agent::start(&project.invocation(MCPMEND).args(["check"]));
        wait_until("the handshake", || db.heard("initialize") == 1);
        signal(check.pid(), number);
        assert!(check.exit().code() == Some(code) && db.running().is_empty());
        assert_eq!(project.path("tmp").read_dir().unwrap().count(), 0);
    }
}

#[test]
fn codex_judges_each_of_a_projects_folders_and_the_question_shows_nothing_of_the_users_own() {
    let project = without_claude();
    let level = |folder: &str, level: &str| {
        format!("[projects.{:?}]\ntrust_level = '{level}'\n", project.path(folder))
    };
    let own = "[mcp_servers.db]\ncommand = 'none'\nenv.TOKEN = 'hunter2hunter2'\n";
    project.write(USERS[0].1, level("project", "trusted") + &level("project/vendor", "untrusted") + own);
    for file in ["project/.git/HEAD", "project/vendor/src/main"] {
        project.write(file, "");
    }
    project.write("project/vendor/.codex/config.toml", "mcp_servers.db.args = ['-v']");
    let line = format!("cd vendor/src; {MCPMEND} check; cat");
    let screen = Terminal::open(&project, &project.invocation(on_path("sh")).args(["-c", &line]))
        .wait_for("Run them?");
    assert!(screen.contains("-v") && !screen.contains("hunter2"), "{screen}");
}

#[test]
fn where_gemini_would_start_nothing_the_users_servers_run_nothing_of_the_folders() {
    let project = without_claude();
    project.write("project/server.sh", "touch ran");
    configure(&project, "gemini", USERS[1].1, json!({ "db": { "command": "sh", "args": ["server.sh"] } }));
    assert!(
        project.mcpmend(&["check"]).stdout.contains("until you trust it")
            && !project.path("project/ran").exists()
    );
    check(&project, &["--yes"]);
    assert!(project.path("project/ran").exists());
}
