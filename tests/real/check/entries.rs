//! Every entry of every config is accounted for.

use serde_json::{Value, json};

use super::{finds, with, works};
use crate::rig::Project;

fn servers(entries: Value) -> String {
    json!({ "mcpServers": entries }).to_string()
}

/// Each as `server by reason`.
fn kept_out(report: &Value) -> Vec<String> {
    let line =
        |entry: &Value| format!("{} by {}", entry["server"].as_str().unwrap(), entry["by"].as_str().unwrap());
    report["kept_out"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn an_entry_that_the_cli_drops_gets_the_field_at_fault() {
    let mut project = Project::new();
    let (db, mut web) = (project.unlisted_server("db", json!({})), project.unlisted_server("web", json!({})));
    web.listen();
    let (db, web, url) = (db.stdio(), web.http(), web.url());
    let cases = [
        (
            "entry_bad_field:env",
            "`env.PORT`",
            &db,
            json!({ "env": { "PORT": 5432 } }),
            json!({ "env": { "PORT": "5432" } }),
        ),
        ("entry_bad_field:args", "`args`", &db, json!({ "args": "x" }), json!({})),
        (
            "entry_bad_field:timeout",
            "`timeout`",
            &db,
            json!({ "timeout": "5000" }),
            json!({ "timeout": 5000 }),
        ),
        (
            "entry_bad_field:header",
            "`headers.N`",
            &web,
            json!({ "headers": { "N": 1 } }),
            json!({ "headers": { "N": "1" } }),
        ),
        (
            "entry_unknown_type:type",
            "\"http\"",
            &web,
            json!({ "type": "streamableHttp" }),
            json!({ "type": "http" }),
        ),
        ("entry_no_url:address", "\"serverUrl\"", &web, json!({ "url": null, "serverUrl": url }), json!({})),
        ("entry_reserved_name:workspace", "Rename", &db, json!({}), json!({})),
    ];
    let name = |code: &'static str| code.split_once(':').unwrap().1;
    cases.iter().for_each(|(code, _, config, flaw, _)| project.list(name(code), with(config, flaw.clone())));
    let report = finds(&project, &[], &cases.each_ref().map(|(code, words, ..)| (*code, *words)));
    assert_eq!(report["servers"], json!([]));

    project.write("project/.mcp.json", servers(json!({})));
    for (code, _, config, _, fix) in &cases {
        project.list(&format!("my-{}", name(code)), with(config, fix.clone()));
    }
    works(&project, cases.len());
}

#[test]
fn every_scope_is_accounted_for_and_a_wrapped_agents_operator_hears_of_it() {
    let mut project = Project::new();
    let db = project.unlisted_server("db", json!({})).stdio();
    let write = |port: Value| {
        let entry = |tag: &str| {
            let args = [db["args"].as_array().unwrap(), &[json!(tag)][..]].concat();
            with(&db, json!({ "args": args, "env": { "PORT": port } }))
        };
        let local =
            json!({ project.path("project").to_str().unwrap(): { "mcpServers": { "local": entry("l") } } });
        project.write(
            "home/.claude.json",
            json!({ "mcpServers": { "user": entry("u") }, "projects": local }).to_string(),
        );
        project.write("kit/.claude-plugin/plugin.json", json!({ "name": "kit" }).to_string());
        project.write("kit/.mcp.json", servers(json!({ "tool": entry("p") })));
        project.write("given.json", servers(json!({ "given": entry("g"), "fine": db })));
    };
    let args = ["--", "--plugin-dir", "../kit", "--mcp-config", "../given.json"];

    write(json!(5432));
    let expected = [
        ("entry_bad_field:plugin:kit:tool", "kit/.mcp.json"),
        ("entry_bad_field:user", ".claude.json"),
        ("entry_bad_field:local", ".claude.json"),
        ("entry_bad_field:given", "given.json"),
    ];
    finds(&project, &args, &expected);
    let agent = project.wrapped_with(&args[1..]);
    for name in ["plugin:kit:tool", "user", "local", "given"] {
        assert!(agent.notice(name, "gave_up")["error"].as_str().unwrap().contains("`env.PORT`"));
    }
    assert_eq!(agent.notices().len(), 4);
    drop(agent);

    write(json!("5432"));
    assert_eq!(finds(&project, &args, &[])["tools"].as_array().unwrap().len(), 5);
}

fn what_is_kept_out_on_purpose_is_no_problem_and_says_by_what(version: &str) {
    let mut project = Project::on(version);
    let _servers = ["denied", "off", "on"].map(|name| project.server(name, json!({})));
    let settings =
        json!({ "disabledMcpjsonServers": ["off"], "deniedMcpServers": [{ "serverName": "denied" }] });
    let file = project.write("project/.claude/settings.json", settings.to_string());
    project.write("home/.claude.json", servers(json!({ "on": { "command": "cat" } })));

    let expected = [
        "on by the entry of that name in .mcp.json".into(),
        format!("denied by `deniedMcpServers` in {file}"),
        format!("off by `disabledMcpjsonServers` in {file}"),
    ];
    assert_eq!(kept_out(&finds(&project, &[], &[])), expected);
    finds(&project, &["--require", "off"], &[("required_absent:off", "`disabledMcpjsonServers`")]);
    let strict = kept_out(&finds(&project, &["--", "--strict-mcp-config"], &[]));
    assert!(
        strict.len() == 4 && strict.iter().all(|line| line.ends_with("by `--strict-mcp-config`")),
        "{strict:?}"
    );

    let mut agent = project.wrapped();
    assert!(agent.can_call("on") && agent.notices().is_empty());
}

on_both_versions!(what_is_kept_out_on_purpose_is_no_problem_and_says_by_what);

#[test]
fn of_one_name_in_two_scopes_the_one_that_counts_is_named() {
    let mut project = Project::new();
    let _db = project.server("db", json!({}));
    let local = json!({ "mcpServers": { "db": { "command": "no-such-program" } } });
    let user = json!({ "projects": { project.path("project").to_str().unwrap(): local } });
    project.write("home/.claude.json", user.to_string());
    finds(&project, &["--no-repairs"], &[("command_not_found:db", "uses its local entry")]);
    project.write("home/.claude.json", "{}");
    works(&project, 1);
}

#[test]
fn a_file_where_the_cli_does_not_look_is_found_and_an_empty_project_says_where_it_does() {
    let mut project = Project::new();
    let ran = project.mcpmend(&["check"]);
    assert!(
        ran.code == 0 && ["project/.mcp.json", "home/.claude.json"].iter().all(|it| ran.stdout.contains(it)),
        "{ran:?}"
    );

    let file = servers(json!({ "db": project.unlisted_server("db", json!({})).stdio() }));
    for place in [
        "project/mcp.json",
        "home/.claude/mcp.json",
        "project/.cursor/mcp.json",
        "home/.config/Claude/claude_desktop_config.json",
    ] {
        project.write(place, &file);
        finds(&project, &["--agent=claude"], &[("config_misplaced:db", place)]);
        std::fs::remove_file(project.path(place)).unwrap();
    }
    project.write("project/.cursor/mcp.json", &file);
    finds(&project, &["--yes"], &[]);
    project.write("project/.mcp.json", file);
    project.write("project/.cursor/mcp.json", servers(json!({ "theirs": { "command": "cat" } })));
    project.write("project/mcp.json", json!({ "servers": { "staging": { "host": "x" } } }).to_string());
    works(&project, 1);
}

#[test]
fn keys_paths_and_variables_of_other_tools_are_named() {
    let mut project = Project::new();
    let db = project.unlisted_server("db", json!({})).stdio();
    let words: Vec<_> = [&db["command"]].into_iter().chain(db["args"].as_array().unwrap()).collect();
    project.script("home/server", &format!("exec {} {} {} {}", words[0], words[1], words[2], words[3]));
    let (node, script) = (
        "require('child_process').spawn(process.env.HOME + '/server', { stdio: 'inherit' })",
        "home/start.js",
    );
    project.write(script, node);
    let env = |value: &str| with(&db, json!({ "env": { "A": value } }));
    let cases = [
        ("tilde", json!({ "command": "~/server" }), json!({ "command": "${HOME}/server" })),
        (
            "argument",
            json!({ "command": "node", "args": ["~/start.js"] }),
            json!({ "command": "node", "args": ["${HOME}/start.js"] }),
        ),
        (
            "folder",
            json!({ "command": "node", "args": ["start.js"], "cwd": "../home" }),
            json!({ "command": "sh", "args": ["-c", "cd ../home && exec node start.js"] }),
        ),
        ("windows", json!({ "command": "C:\\Program Files\\nodejs\\node.exe" }), db.clone()),
        ("off", with(&db, json!({ "disabled": true })), with(&db, json!({ "disabled": true }))),
        ("vscode", env("${workspaceFolder}/x"), env("./x")),
        ("gemini", env("$HOME/x"), env("${HOME}/x")),
        ("opencode", env("{env:HOME}"), env("${HOME}")),
        ("shell", env("$(gh auth token)"), env("pa$WORD_1")),
        ("example", env("<YOUR_TOKEN>"), env("{{USER_NAME}}")),
        ("misspelt", with(&db, json!({ "envs": { "A": "b" } })), env("b")),
        (
            "glued",
            json!({ "command": "node", "args": ["../home/start.js --quiet"] }),
            json!({ "command": "env", "args": ["A=1", "sh", "-c", "exec $HOME/server --quiet"] }),
        ),
    ];
    cases.iter().for_each(|(name, broken, _)| project.list(name, broken.clone()));
    let expected = [
        ("home_not_expanded:tilde", "`${HOME}`"),
        ("home_not_expanded:argument", "\"args\""),
        ("crashed:argument", "Correct its entry first"),
        ("ignored_key:folder", "ignores the key \"cwd\""),
        ("crashed:folder", "Correct its entry first"),
        ("windows_path:windows", "written for Windows"),
        ("ignored_key:off", "`disabledMcpjsonServers`"),
        ("foreign_variable:vscode", "Write `.`"),
        ("foreign_variable:gemini", "`${HOME}`"),
        ("foreign_variable:opencode", "`${HOME}`"),
        ("foreign_variable:shell", "`$(…)`"),
        ("placeholder:example", "\"env\""),
        ("ignored_key:misspelt", "Rename it to \"env\""),
        ("arguments_in_one:glued", "each word"),
        ("crashed:glued", "Cannot find module"),
    ];
    finds(&project, &["--no-repairs"], &expected);

    cases.iter().for_each(|(name, _, mended)| project.list(name, mended.clone()));
    project.write("project/.claude/settings.json", json!({ "disabledMcpjsonServers": ["off"] }).to_string());
    works(&project, cases.len() - 1);
}

#[test]
fn an_entry_that_a_slip_of_the_braces_or_a_repeated_name_hides_is_found() {
    let mut project = Project::new();
    let db = project.unlisted_server("db", json!({})).stdio();
    let file = format!(
        r#"{{"mcpServers": {{"db": {db}, "db": {db}, "mcpServers": {{"inner": {db}}}}}, "late": {db}}}"#
    );
    project.write("project/.mcp.json", file);
    let expected = [
        ("config_misplaced:late", "outside"),
        ("entry_repeated:db", "only the last"),
        ("entry_no_command:mcpServers", "only holds other entries"),
    ];
    finds(&project, &[], &expected);
    project.write("project/.mcp.json", "{“mcpServers”: {}}");
    finds(&project, &[], &[("config_syntax", "curly quote")]);
}

#[test]
fn a_flaw_is_not_put_down_to_a_rule_that_does_not_apply() {
    let project = Project::new();
    let flawed = json!({ "command": "cat", "env": { "PORT": 1 } });
    let local = json!({ project.path("").to_str().unwrap().trim_end_matches('/'): { "mcpServers": { "local": flawed } } });
    project.write("home/.claude.json", json!({ "projects": local }).to_string());
    assert!(
        std::process::Command::new("git")
            .args(["init", "-q"])
            .arg(project.path(""))
            .status()
            .unwrap()
            .success()
    );
    project.list("db", flawed);
    project.list("web", json!({ "type": "http", "url": "https://denied.invalid/mcp" }));
    let rules = json!({ "deniedMcpServers": [{ "serverUrl": "https://denied.invalid/*" }] });
    project.write("project/.claude/settings.json", rules.to_string());
    project.write("home/.claude/settings.json", json!({ "disabledMcpjsonServers": ["db"] }).to_string());
    let expected = [("entry_bad_field:db", "PORT"), ("entry_bad_field:local", "PORT")];
    let report = finds(&project, &["--", "--setting-sources", "project,local"], &expected);
    assert!(matches!(&kept_out(&report)[..], [only] if only.starts_with("web by `deniedMcpServers`")));
}

#[test]
fn a_broken_plugin_is_found_and_a_sound_one_or_a_shadowed_flaw_pages_nobody() {
    let mut project = Project::new();
    let db = project.server("db", json!({})).stdio();
    let (manifest, args) = ("kit/.claude-plugin/plugin.json", ["--", "--plugin-dir", "../kit"]);
    project.write(manifest, json!({ "name": "kit", "mcpServers": "./missing.json" }).to_string());
    finds(&project, &args, &[("plugin_file_missing", "missing.json")]);
    project.write(manifest, r#"{"name": "kit", "mcpServers": {"a": {"command": "cat"}},}"#);
    finds(&project, &args, &[("config_trailing_comma", "plugin.json")]);

    project.write(manifest, json!({ "name": "kit" }).to_string());
    let twin = with(&db, json!({ "command": format!("${{UNSET:-{}}}", db["command"].as_str().unwrap()) }));
    project.write("kit/.mcp.json", json!({ "$schema": "x", "twin": twin }).to_string());
    project.write("home/.claude.json", servers(json!({ "db": { "args": [] } })));
    let expected =
        ["plugin:kit:twin by \"db\", which is the same server", "db by the entry of that name in .mcp.json"];
    assert_eq!(kept_out(&finds(&project, &args, &[])), expected);
    let mut agent = project.wrapped_with(&args[1..]);
    assert!(agent.can_call("db") && agent.notices().is_empty());
}

#[test]
fn a_second_key_that_hides_servers_is_found_in_any_file_and_so_is_a_file_in_the_home() {
    let mut project = Project::new();
    let db = project.unlisted_server("db", json!({})).stdio();
    let twice = |name: &str| format!("{{\"mcpServers\":{},\"mcpServers\":{{}}}}", json!({ name: db }));
    project.write("project/.mcp.json", twice("shared"));
    project.write("home/.mcp.json", servers(json!({ "home": db })));
    let given = project.write("given.json", twice("given"));
    let words = "under one key";
    let expected = [
        ("config_misplaced:home", "home/.mcp.json"),
        ("config_key_repeated:shared", words),
        ("config_key_repeated:given", words),
    ];
    finds(&project, &["--", "--mcp-config", &given], &expected);

    // The CLI would write this file anew, without them.
    let local = format!("{{\"projects\":{{{:?}:{}}},", project.path("project"), twice("local"));
    let user = twice("own").replacen('{', &local, 1);
    project.write("home/.claude.json", &user);
    finds(&project, &[], &[("config_key_repeated:local", words), ("config_key_repeated:own", words)]);
    assert_eq!(project.read("home/.claude.json"), user);
}
