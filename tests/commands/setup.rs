//! `mcpmend setup`, a project's files, and what `doctor` says of the set-up. The editors' files are written from their docs.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::rig::mcp::Mcp;
use crate::rig::{Agent, MCPMEND, Project, Ran, Terminal, is_running, on_path, run, source, wait_until};

const CURSOR: &str = "home/.cursor/mcp.json";

/// The user's own file of each agent, with the server `db`.
fn configs(db: &Value) -> [(&'static str, String); 8] {
    let (command, args) = (&db["command"], &db["args"]);
    let line: Vec<_> = [command].into_iter().chain(args.as_array().unwrap()).collect();
    let usual = format!("{:#}\n", json!({ "mcpServers": { "db": db } }));
    [
        (
            "home/.codex/config.toml",
            format!("# Mine.\r\n[mcp_servers.db]\r\ncommand = {command}\r\nargs = {args}"),
        ),
        ("home/.gemini/settings.json", usual.clone()),
        (
            "home/.gemini/extensions/x/gemini-extension.json",
            json!({ "name": "x", "version": "1", "mcpServers": { "x": db } }).to_string(),
        ),
        (
            "home/.config/opencode/config.json",
            json!({ "mcp": { "db": { "type": "local", "command": line } } }).to_string(),
        ),
        (
            "home/.config/opencode/opencode.jsonc",
            json!({ "mcp": { "servers": { "inner": { "type": "local", "command": line } } } }).to_string(),
        ),
        (CURSOR, usual.clone()),
        (
            "home/.config/Code/User/mcp.json",
            format!("// Mine.\n{:#}", json!({ "servers": { "db": db }, "inputs": [] })),
        ),
        ("home/.config/Claude/claude_desktop_config.json", usual),
    ]
}

/// Every file of the user's and the project's, apart from mcpmend's own.
fn files(project: &Project) -> BTreeMap<PathBuf, Vec<u8>> {
    let all =
        ["home", "project"].into_iter().flat_map(|top| walkdir::WalkDir::new(project.path(top))).flatten();
    let theirs = all
        .map(walkdir::DirEntry::into_path)
        .filter(|path| path.is_file() && !path.iter().any(|part| part == "mcpmend"));
    theirs.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn entry_in(project: &Project, file: &str) -> Value {
    serde_json::from_str::<Value>(&project.read(file)).unwrap()["mcpServers"]["db"].take()
}

#[track_caller]
fn works(project: &Project, args: &[&str]) -> Ran {
    let ran = project.mcpmend(args);
    assert_eq!(ran.code, 0, "{ran:?}");
    ran
}

#[test]
fn it_covers_every_agent_and_shell_and_undoing_it_gives_back_every_byte() {
    let mut project = Project::new();
    let db = project.unlisted_server("db", json!({})).stdio();
    configs(&db).iter().for_each(|(file, text)| drop(project.write(file, text)));
    project.write(
        "home/.opencode/opencode.json",
        r#"{"mcp":{"own":{"type":"local","command":["mcpmend","shim","db"]}}}"#,
    );
    project.write("home/.bashrc", b"# caf\xe9, with no last newline");
    project.write("home/.config/fish/config.fish", "");
    project.write("home/.zshrc", "");
    project.write("project/.vscode/mcp.json", json!({ "servers": { "shared": db } }).to_string());
    let before = files(&project);

    let shown = works(&project, &["setup", "--dry-run"]).stdout;
    assert!(shown.contains("Would change 11 files") && shown.contains("wrap vscode --project"), "{shown}");
    let refused = project.mcpmend(&["setup"]);
    assert!(
        refused.code == 2 && refused.stderr.contains("`--yes`") && files(&project) == before,
        "{refused:?}"
    );
    assert!(!project.path("home/.local").exists());

    works(&project, &["setup", "--yes"]);
    let changed = files(&project).into_iter().filter(|(path, bytes)| before.get(path) != Some(bytes));
    assert_eq!(
        changed.filter(|(_, bytes)| String::from_utf8_lossy(bytes).contains("/launchers/")).count(),
        11
    );
    assert!(works(&project, &["setup"]).stdout.contains("Nothing to change"));
    assert_eq!(works(&project, &["doctor", "--json"]).problems(), [""; 0]);
    works(&project, &["wrap", "VS Code", "--project"]);
    works(&project, &["setup", "--undo", "--yes"]);
    assert_eq!(files(&project), before);
}

#[test]
fn in_a_terminal_it_shows_the_changes_and_asks() {
    let project = Project::new();
    project.write(CURSOR, r#"{"mcpServers":{"db":{"command":"db"}}}"#);
    for (answer, is_changed) in [("n", false), ("y", true)] {
        let line = format!("{MCPMEND} setup; echo ended; cat");
        let terminal = Terminal::open(&project, &project.invocation(on_path("sh")).args(["-c", &line]));
        assert!(terminal.wait_for("? [y/N]").contains("db: gets a shim"));
        [answer, "Enter"].into_iter().for_each(|key| terminal.press(key));
        terminal.wait_for("ended");
        assert_eq!(project.read(CURSOR).contains("shim"), is_changed);
    }
}

#[test]
fn a_broken_file_holds_up_no_other_and_later_edits_survive_the_undoing() {
    let project = Project::new();
    project.write("home/.codex/config.toml", "[mcp_servers.db");
    project.write(CURSOR, r#"{"mcpServers":{"db":{"command":"db"}}}"#);
    project.write("home/.bashrc", "first");
    let ran = project.mcpmend(&["setup", "--yes", "--json"]);
    assert!(
        ran.code == 1 && ran.json()["errors"][0].to_string().contains("config.toml is left as it is: line 1"),
        "{ran:?}"
    );
    project.write("home/.bashrc", project.read("home/.bashrc") + "last\n");
    project.write(CURSOR, project.read(CURSOR).replacen('{', r#"{"new":1,"#, 1));
    project.mcpmend(&["setup", "--undo", "--yes"]);
    assert_eq!(project.read("home/.bashrc"), "first\nlast\n");
    assert_eq!(project.read(CURSOR), r#"{"new":1,"mcpServers":{"db":{"command":"db"}}}"#);
}

#[test]
fn the_alias_works_in_each_shell_spares_the_users_own_and_outlives_mcpmend() {
    let mut project = Project::new();
    project.env.remove("MCPMEND_CLAUDE");
    project.script("bin/claude", "echo \"ran $1 under ${CLAUDE_CODE_SHELL_PREFIX##*/}.\"");
    let shells = [
        ("bash", "home/.bashrc", "claude() { echo own; }\n"),
        ("zsh", "home/.zshrc", "alias claude='echo own'\n"),
        ("fish", "home/.config/fish/config.fish", "alias claude='echo own'\n"),
    ];
    shells.iter().for_each(|(_, file, _)| drop(project.write(file, "")));
    fs::remove_file(project.path("bin/mcpmend")).unwrap();
    let set_up = || {
        assert_eq!(run(&project.invocation(project.install_in("venv")).args(["setup", "--yes"]), b"").code, 0)
    };
    let typed =
        |shell: &str| run(&project.invocation(on_path(shell)).args(["-ic", "claude hello"]), b"").stdout;
    set_up();
    shells
        .iter()
        .for_each(|(shell, ..)| assert!(typed(shell).contains("ran hello under mcpmend-prefix."), "{shell}"));
    let job = run(&project.invocation("/bin/sh").args(["-c", ". ~/.bashrc; echo job"]), b"");
    assert_eq!((job.code, &*job.stdout), (0, "job\n"), "{job:?}");
    fs::remove_dir_all(project.path("venv")).unwrap();
    shells.iter().for_each(|(shell, ..)| assert!(typed(shell).contains("ran hello under ."), "{shell}"));
    shells.iter().for_each(|(_, file, own)| drop(project.write(file, own)));
    set_up();
    shells.iter().for_each(|(shell, ..)| assert!(typed(shell).contains("own"), "{shell}"));
    for (shell, file, own) in &shells[..2] {
        project.write(file, project.read(file).replace(own, "") + "claude() { mcpmend-claude later; }\n");
        assert!(typed(shell).contains("ran later under mcpmend-prefix."), "{shell}");
    }
}

#[test]
fn from_a_temporary_folder_it_copies_itself_and_the_shims_outlast_that() {
    for folder in ["cache/archive-v0/abc/bin", "cache/_npx/abc/node_modules/mcpmend/native/linux-x64"] {
        let mut project = Project::new();
        let db = project.unlisted_server("db", json!({}));
        project.write(CURSOR, json!({ "mcpServers": { "db": db.stdio() } }).to_string());
        assert_eq!(
            run(&project.invocation(project.install_in(folder)).args(["setup", "--yes"]), b"").code,
            0
        );
        fs::remove_dir_all(project.path("cache")).unwrap();
        let mut client = Mcp::start(&project.command_of(&entry_in(&project, CURSOR))).connected();
        db.kill();
        assert!(client.can_call_once_told());
        works(&project, &["setup", "--undo", "--yes"]);
        assert!(!project.path("home/.local/share/mcpmend/programs").exists());
    }
}

#[test]
fn a_shim_finds_the_users_folders_though_its_agent_has_no_word_of_them_and_its_server_gets_none() {
    let mut project = Project::new();
    let db = project.unlisted_server("db", json!({}));
    project.write(CURSOR, json!({ "mcpServers": { "db": db.behind_shell("echo \"state: $XDG_STATE_HOME.\" >&2; exec \"$@\"") } }).to_string());
    let state = project.path("state");
    works(project.set("XDG_STATE_HOME", state.display()), &["wrap", "cursor"]);
    let mut shim = project.command_of(&entry_in(&project, CURSOR));
    shim.env_mut().retain(|name, _| name != "XDG_STATE_HOME");
    let _client = Mcp::start(&shim).connected();
    wait_until("the log", || project.mcpmend(&["logs", "db"]).stdout.contains("| state: ."));
}

#[test]
fn a_projects_servers_are_named_and_get_only_the_bare_name() {
    let project = Project::new();
    let usual = r#"{"mcpServers":{"db":{"command":"db","args":["-v"]}}}"#;
    for (agent, file, text) in [
        ("codex", ".codex/config.toml", "[mcp_servers.db]\ncommand = 'db'\n"),
        ("gemini", ".gemini/settings.json", usual),
        ("opencode", ".opencode/opencode.json", r#"{"mcp":{"db":{"type":"local","command":["db"]}}}"#),
        ("cursor", ".cursor/mcp.json", usual),
        ("vscode", ".vscode/mcp.json", &usual.replace("mcpServers", "servers")),
    ] {
        let path = format!("project/{file}");
        project.write(&path, text);
        let named = works(&project, &["wrap", agent]).stdout;
        assert!(
            named.contains(": db.")
                && named.contains(&format!("wrap {agent} --project"))
                && project.read(&path) == text,
            "{named}"
        );
        for args in [&[agent, "--project"][..], &[file]] {
            assert!(works(&project, &[&["wrap"], args].concat()).stdout.contains("needs mcpmend installed"));
            assert!(project.read(&path).contains("\"mcpmend\"") && !project.read(&path).contains('/'));
            works(&project, &[&["unwrap"], args].concat());
            assert_eq!(project.read(&path), text);
        }
    }
    works(&project, &["wrap", "gemini", "--project"]);
    fs::rename(project.path("project/.gemini"), project.path("project/moved")).unwrap();
    assert!(works(&project, &["setup", "--undo", "--yes"]).stdout.contains("was wrapped"));
    fs::remove_file(project.path("bin/mcpmend")).unwrap();
    project.mcpmend(&["wrap", "cursor", "--project"]).assert_fails_saying("not on your PATH");
}

#[test]
fn an_entry_that_another_file_or_a_rule_would_break_keeps_its_command() {
    let (codex, gemini) = ("project/.codex/config.toml", "home/.gemini/extensions/x/gemini-extension.json");
    let (usual, vscode) =
        (r#"{"mcpServers":{"db":{"command":"db"}}}"#, r#"{"servers":{"db":{"command":"db"}}}"#);
    let user = "home/.config/Code/User/mcp.json";
    for (args, (file, text), (other, others_text), words) in [
        (
            &["codex", "--project"][..],
            (codex, "[mcp_servers.db]\ncommand = 'db'"),
            ("home/.codex/config.toml", "mcp_servers.db.args = ['-v']"),
            "merges",
        ),
        (
            &["codex", "--project"],
            (codex, "[mcp_servers.db]\ncommand = 'db'\nenv.PATH = '/opt'"),
            ("none", ""),
            "`PATH` of its own",
        ),
        (
            &["gemini"],
            (gemini, r#"{"mcpServers":{"db":{"command":"${extensionPath}/db"}}}"#),
            ("home/.gemini/settings.json", r#"{"mcpServers":{"db":{"args":[]}}}"#),
            "merges",
        ),
        (
            &["codex", "--project"],
            (codex, "[mcp_servers.db]\ncommand = 'db'\nargs = []"),
            ("project/sub/.codex/config.toml", "mcp_servers.db.args = ['-v']"),
            "merges",
        ),
        (
            &["gemini"],
            (gemini, usual),
            ("home/.gemini/settings.json", r#"{"tools":{"sandbox":true}}"#),
            "container",
        ),
        (
            &["vscode"],
            (user, vscode),
            ("home/.config/Code/User/sync/mcp/lastSyncmcp.json", "{}"),
            "Settings Sync",
        ),
        (
            &["vscode"],
            (user, vscode),
            (
                "home/.config/Code/User/settings.json",
                r#"{"chat.mcp.deniedServers":[{"serverCommand":["db"]}]}"#,
            ),
            "rule",
        ),
    ] {
        let project = Project::new();
        project.write(file, text);
        project.write(other, others_text);
        let ran = works(&project, &[&["wrap"], args].concat());
        assert!(ran.stdout.contains(words) && project.read(file) == text, "{ran:?}");
    }
}

#[test]
fn doctor_finds_what_has_become_of_the_setup() {
    let project = Project::new();
    project.write(CURSOR, r#"{"mcpServers":{"db":{"command":"db"}}}"#);
    project.write("home/.bashrc", "");
    let problems = || project.mcpmend(&["doctor", "--json"]).problems();
    assert_eq!(problems(), [""; 0]);
    let installed = project.install_in("venv");
    run(&project.invocation(&installed).args(["setup", "--yes"]), b"");
    project.write(CURSOR, project.read(CURSOR).replacen("\"db\":", r#""new":{"command":"new"},"db":"#, 1));
    project.write("home/.bashrc", "");
    assert_eq!(problems(), ["not_set_up:new", "alias_missing"]);

    fs::remove_file(&installed).unwrap();
    assert_eq!(problems()[2..], ["dead_path"]);
    project.script("venv/mcpmend", "echo mcpmend 0.0.1");
    assert_eq!(problems()[2..], ["stale_version"]);
    fs::remove_dir_all(project.path("home/.local/share/mcpmend/launchers")).unwrap();
    assert!(problems().contains(&"dead_path:db".into()));
    works(&project, &["setup", "--yes"]);
    assert_eq!(problems(), [""; 0]);
    works(&project, &["unwrap", "cursor"]);
    project.write("home/.bash_aliases", "alias claude=~/.claude/local/claude\n");
    assert_eq!(problems(), ["alias_missing"]);
}

#[test]
fn receipt_1_opens_and_spares_a_shim_that_somebody_else_has_committed() {
    let (project, receipt) = (Project::new(), "home/.local/share/mcpmend/setup.json");
    let stored = fs::read_to_string(source("tests/fixtures/setup-1.json"))
        .unwrap()
        .replace("/ROOT/", &project.path("").to_string_lossy());
    let (file, shim) =
        ("elsewhere/.cursor/mcp.json", json!({ "command": "mcpmend", "args": ["shim", "--", "db", "-v"] }));
    project.write(file, json!({ "mcpServers": { "db": shim, "theirs": shim } }).to_string());
    for (text, words) in
        [(stored.replace(": 1,", ": 2,"), "upgrade mcpmend"), (stored[..20].into(), "damaged")]
    {
        project.write(receipt, &text);
        project.mcpmend(&["setup", "--yes"]).assert_fails_saying(words);
        assert_eq!(project.read(receipt), text);
    }
    project.write(receipt, stored);
    works(&project, &["setup", "--undo", "--yes"]);
    assert_eq!(
        project.read(file),
        json!({ "mcpServers": { "db": { "command": "db", "args": ["-v"] }, "theirs": shim } }).to_string()
    );
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux tells a process of its parent's end")]
fn killing_the_aliass_background_job_ends_the_agent_and_a_shell_that_leaves_does_not() {
    let mut project = Project::new();
    project.env.remove("MCPMEND_CLAUDE");
    let sleep = on_path("sleep").display().to_string();
    project.script("bin/claude", &format!("echo $$ >$1; until [ -e go ]; do {sleep} 0.1; done; : >$1.done"));
    ["home/.bashrc", "home/.zshrc"].iter().for_each(|file| drop(project.write(file, "")));
    works(&project, &["setup", "--yes"]);
    for shell in ["bash", "zsh"] {
        let line = format!(
            "(claude left &); claude killed &\nuntil [ -s killed -a -s left ]; do {sleep} 0.1; done; kill $!"
        );
        let mut typed = Agent::start(&project.invocation(on_path(shell)).args(["-ic", &line]));
        typed.exit();
        let killed = project.read("project/killed").trim().parse().unwrap();
        wait_until("the agent's end", || !is_running(killed));
        project.write("project/go", "");
        wait_until("the other agent's work", || project.path("project/left.done").exists());
        for file in ["go", "killed", "left", "left.done"] {
            fs::remove_file(project.path("project").join(file)).unwrap();
        }
    }
}

#[test]
fn a_file_that_git_tracks_gets_its_first_shim_only_from_wrap() {
    // The repository is behind a symlink, or is the home itself.
    for (top, file) in [("dotfiles", "dotfiles/mcp.json"), ("home", CURSOR)] {
        let mut project = Project::new();
        let db = project.unlisted_server("db", json!({})).stdio();
        let by_hand = json!({ "command": "mcpmend", "args": ["shim", "--", "own"] });
        let text = json!({ "mcpServers": { "db": db, "own": by_hand } }).to_string();
        let real = project.write(file, &text);
        if file != CURSOR {
            fs::create_dir_all(project.path("home/.cursor")).unwrap();
            std::os::unix::fs::symlink(&real, project.path(CURSOR)).unwrap();
        }
        let git = |args: &[&str]| {
            let git = project.invocation(on_path("git")).args(["-C".into(), project.path(top)]).args(args);
            assert_eq!(run(&git, b"").code, 0);
        };
        git(&["init"]);
        assert!(works(&project, &["setup", "--dry-run"]).stdout.contains("db: gets a shim"));
        git(&["add", &real]);

        assert!(works(&project, &["setup", "--yes"]).stdout.contains("git tracks ~/.cursor/mcp.json"));
        assert_eq!(project.read(CURSOR), text);
        assert!(works(&project, &["doctor"]).stdout.contains("git tracks ~/.cursor/mcp.json"));
        assert!(works(&project, &["wrap", "cursor", "--server=db"]).stdout.contains("git tracks this file"));
        assert!(works(&project, &["setup", "--yes"]).stdout.contains("db: has a shim already"));
        works(&project, &["setup", "--undo", "--yes"]);
        assert_eq!(project.read(CURSOR), text);
    }
}
