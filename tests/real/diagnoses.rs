//! The common codes of `docs/problems.md`, and that secrets stay out of every output.

use serde_json::json;

use crate::check::check;
use crate::rig::{PREFIX, Project, Server, installed, wait_until};

#[test]
fn a_healthy_project_has_no_problems() {
    let mut project = Project::new();
    let (db, mut web) = (project.unlisted_server("db", json!({})), project.http_server("web", json!({})));
    web.listen();
    let mut config = db.stdio();
    config["env"] = json!({ "SET": "${HOME}", "DEFAULTED": "${UNSET:-x}" });
    project.list("db", config);
    let everything =
        installed("everything/node_modules/@modelcontextprotocol/server-everything/dist/index.js");
    project.list("everything", json!({ "command": "node", "args": [everything] }));
    project.write(
        "project/.mcp.json",
        format!("\u{feff}{}", project.read("project/.mcp.json").replace('\n', "\r\n")),
    );

    assert_eq!(check(&project), [""; 0]);
    assert_eq!(project.mcpmend(&["check"]).stdout.matches("✓ connected").count(), 3);
}

#[test]
fn each_fault_of_a_server_gets_its_code() {
    let mut project = Project::new();
    let mut servers = vec![
        project.server("crash", json!({ "works_from": Server::NEVER })),
        project.server("empty", json!({ "no_tools": true })),
        project.server("x.y", json!({})),
        project.server("x y", json!({})),
        project.http_server("away", json!({})),
    ];
    for (name, status) in [("locked", 401), ("odd", 500)] {
        servers.push(project.http_server(name, json!({ "http_status": status })));
        servers.last_mut().unwrap().listen();
    }
    project.list("absent", json!({ "command": "no-such-program" }));
    project.list("data", json!({ "command": project.write("data.txt", "text") }));
    project.list("glued", json!({ "command": "python3 -m server" }));
    let mut config = project.unlisted_server("vars", json!({})).stdio();
    config["env"] = json!({ "A": "${NOT_SET}", "B": "${env:HOME}" });
    project.list("vars", config);
    project.set("MCPMEND_REQUIRED", "nobody");

    let expected = [
        "crashed:crash",
        "no_tools:empty",
        "shared_tool_prefix:x y",
        "connection_refused:away",
        "token_rejected:locked",
        "failed:odd",
        "command_not_found:absent",
        "command_not_executable:data",
        "command_has_arguments:glued",
        "unset_variable:vars",
        "foreign_variable:vars",
        "required_absent:nobody",
    ];
    assert_eq!(check(&project), expected);
}

#[test]
fn a_crash_shows_the_servers_stderr_on_both_versions() {
    for version in [crate::rig::NEW, crate::rig::OLD] {
        let mut project = Project::on(version);
        let _db = project.server("my db", json!({ "works_from": Server::NEVER }));
        let ran = project.set("MCPMEND_AUTO", false).mcpmend(&["check"]);
        assert!(ran.stdout.contains("| fatal: can't open the database"), "{ran:?}");
    }
}

#[test]
fn a_prefix_in_the_way_and_a_slow_start_get_their_codes() {
    let mut project = Project::new();
    let _servers = [project.server("db", json!({})), project.server("slow", json!({ "start_seconds": 600 }))];
    project.set(PREFIX, project.prefix_refusing("db")).set("MCP_TIMEOUT", 5000).set("MCPMEND_AUTO", false);
    assert_eq!(check(&project), ["shell_prefix:db", "start_too_slow:slow"]);
}

#[test]
fn a_server_that_wants_a_sign_in_is_not_repaired() {
    let mut project = Project::new();
    let mut web = project.unlisted_server("web", json!({ "http_status": 401, "oauth": true }));
    web.listen();
    project.list("web", json!({ "type": "http", "url": web.http()["url"] }));
    assert_eq!(check(&project), ["sign_in_needed:web"]);
}

#[test]
fn servers_that_the_cli_never_loads_are_found_with_line_and_column() {
    let utf16: Vec<u8> = "\u{feff}{\"mcpServers\":{\"a\":{\"command\":\"cat\"}}}"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let cases: [(&[u8], _, _); 8] = [
        (&utf16, "config_encoding", "line 1, column 1"),
        (
            b"{\n  // mine\n  \"mcpServers\": {\"a\": {\"command\": \"cat\"}}}",
            "config_comment",
            "line 2, column 3",
        ),
        (
            b"{\"mcpServers\": {\n\"a\": {\"command\": \"cat\"},\n}}",
            "config_trailing_comma",
            "line 2, column 24",
        ),
        (b"{\"mcpServers\": {\"a\": {\"command\": \"cat\"}", "config_syntax", "line 1, column 40"),
        (b"{\n \"servers\": {\"a\": {\"command\": \"cat\"}}}", "config_no_servers", "line 2, column 2"),
        (b"{\"a\": {\"command\": \"cat\"}}", "config_no_servers", "line 1, column 1"),
        (b"{\"mcpServers\": {\n\"a\": {\"args\": []}}}", "entry_no_command:a", "line 2, column 6"),
        (
            b"{\"mcpServers\": {\n\"a\": {\"url\": \"http://127.0.0.1:9\"}}}",
            "entry_no_type:a",
            "line 2, column 6",
        ),
    ];
    for (content, code, place) in cases {
        let project = Project::new();
        project.write("project/.mcp.json", content);
        let ran = project.mcpmend(&["check", "--json"]);
        assert_eq!((ran.code, ran.problems(), &ran.json()["servers"]), (1, vec![code.into()], &json!([])));
        assert!(ran.stdout.contains(place), "{ran:?}");
    }
}

#[test]
fn a_wrapped_agents_operator_hears_of_a_server_in_a_settings_file() {
    let project = Project::new();
    project.write(
        "project/.claude/settings.json",
        json!({ "mcpServers": { "db": { "command": "cat" } } }).to_string(),
    );
    assert_eq!(check(&project), ["server_in_settings:db"]);
    assert!(
        project.wrapped().notice("db", "gave_up")["error"]
            .as_str()
            .unwrap()
            .contains("does not look for servers")
    );
}

#[test]
fn the_doctor_names_a_flapping_and_a_changed_server() {
    let mut project = Project::new();
    let (changed, flapping) = (project.server("changed", json!({})), project.server("flapping", json!({})));
    let mut agent = project.without_shims().wrapped();
    assert!(agent.can_call("changed") && agent.can_call("flapping"));

    project.list("changed", json!({ "command": "cat" }));
    changed.fail_next(2);
    changed.kill();
    assert!(!agent.can_call("changed"));
    for repairs in 1..=3 {
        flapping.fail_next(2);
        flapping.kill();
        assert!(!agent.can_call("flapping"));
        wait_until("the next state", || agent.states("flapping").len() >= (2 * repairs).min(5));
    }
    assert_eq!(agent.states("flapping"), ["healing", "ok", "healing", "ok", "gave_up"]);
    agent.notice("changed", "gave_up");
    assert_eq!(
        project.mcpmend(&["doctor", "--json"]).problems(),
        ["config_changed:changed", "flapping:flapping"]
    );
}

#[test]
fn planted_secrets_reach_no_output() {
    const MARK: &str = "s3cr3t";
    let mut project = Project::new();
    let leaky = project.unlisted_server("leaky", json!({ "works_from": Server::NEVER, "gossips": true }));
    let mut config = leaky.stdio();
    config["args"].as_array_mut().unwrap().extend([
        json!("--token=arg-s3cr3t"),
        json!("plain-s3cr3t"),
        json!("${FROM_SHELL}"),
    ]);
    config["env"] = json!({ "TEST_A": "env-s3cr3t", "TEST_B": "Bearer ${FROM_SHELL}" });
    project.list("leaky", config);
    project.list("glued", json!({ "command": "server --key glued-s3cr3t" }));
    let url = "http://user-s3cr3t:pass-s3cr3t@127.0.0.1:9/mcp?key=query-s3cr3t";
    let web = json!({ "mcpServers": { "web": { "type": "http", "url": url, "headers": { "X-Key": "Token header-s3cr3t" } } } }).to_string();
    project
        .set("FROM_SHELL", "shell-s3cr3t")
        .set("OTHER_KEY", "inherited-s3cr3t")
        .set("MCPMEND_LOG", "trace");
    project.set("MCPMEND_NOTIFY", project.script("notify", "cat >> \"$HOME/told\""));

    let mut agent = project.wrapped_with(&["--mcp-config", &web]);
    ["leaky", "glued", "web"].into_iter().for_each(|name| drop(agent.notice(name, "gave_up")));
    agent.turn("hello");
    let journal = project.journals().remove(0).display().to_string();
    let commands: [&[&str]; 5] = [
        &["status"],
        &["doctor"],
        &["policy", "replay", &journal],
        &["policy", "show"],
        &["sync", "--catalog", ".mcp.json"],
    ];
    let mut outputs: Vec<_> = commands
        .iter()
        .flat_map(|args| [project.mcpmend(args), project.mcpmend(&[args, &["--json"][..]].concat())])
        .collect();
    outputs.push(project.mcpmend(&["check", "--", "--mcp-config", &web]));
    assert!(
        outputs[2].stdout.contains("'TEST_A': '***'") && outputs[10].stdout.contains("'TEST_A': '***'"),
        "{outputs:?}"
    );

    let notes = project
        .model
        .last_heard()
        .split("[mcpmend]")
        .skip(1)
        .map(|note| note.split("--heal").next().unwrap())
        .collect::<String>();
    assert_eq!(notes.matches("is down and could not be repaired").count(), 3);
    let texts = [
        format!("{:?}", agent.notices()),
        agent.stderr(),
        notes,
        project.read("home/told"),
        std::fs::read_to_string(journal).unwrap(),
    ];
    for text in outputs.iter().map(|ran| format!("{ran:?}")).chain(texts) {
        assert!(!text.is_empty() && !text.contains(MARK), "{text}");
    }
}
