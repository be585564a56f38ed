//! `wrap`, `setup` and `check` on entries for servers at a URL.

use std::fs;

use serde_json::{Value, json};

use super::TOKEN;
use crate::rig::mcp::Mcp;
use crate::rig::web::{STREAM, Web, response};
use crate::rig::{Project, run};

const CODEX: &str = "home/.codex/config.toml";
const GEMINI: &str = "home/.gemini/settings.json";
const OPENCODE: &str = "home/.config/opencode/opencode.jsonc";

/// Ways in which people write one entry. `URL` and `TOKEN` are filled in.
const FILES: [(&str, &str, &str); 10] = [
    (
        "codex",
        CODEX,
        "[mcp_servers.db]\nurl = 'URL' # mine\nenabled = true\nhttp_headers = { X-Key = \"TOKEN\" }\n",
    ),
    ("codex", CODEX, "\u{feff}[mcp_servers.db]\r\n  bearer_token_env_var = \"DB_KEY\"\r\n  url=\"URL\""),
    (
        "codex",
        CODEX,
        "[mcp_servers.db]\nurl = \"URL\"\n\n[mcp_servers.db.tools.echo]\napproval_mode = \"approve\" # PRIVATE\n\n[mcp_servers.db.env_http_headers]\n# Why\nX-Key = \"DB_KEY\"\n\n[other]\n",
    ),
    (
        "codex",
        CODEX,
        "mcp_servers.db.http_headers.X-Key = \"TOKEN\"\nmodel = \"m\"\nmcp_servers.db.url = \"URL\"\n",
    ),
    (
        "codex",
        CODEX,
        "[mcp_servers]\ndb = { enabled = true, http_headers = { \"X-Key\" = 'TOKEN' }, url = \"URL\" }\n",
    ),
    ("gemini", GEMINI, r#"{"mcpServers":{"db":{"httpUrl":"URL","headers":{"X-Key":"$DB_KEY"}}}}"#),
    (
        "gemini",
        GEMINI,
        "{\r\n\t\"mcpServers\": {\"db\": {\r\n\t\t\"headers\": { \"X-Key\": \"TOKEN\" }, // PRIVATE\r\n\t\t\"url\": \"URL\", \"trust\": true,\r\n\t\t\"type\": \"http\"\r\n\t}}\r\n}",
    ),
    (
        "gemini",
        GEMINI,
        r#"{ "mcpServers": { "db": { "url": "URL?key=TOKEN" }, "other": { "command": "env" } } }"#,
    ),
    (
        "opencode",
        OPENCODE,
        r#"{ "mcp": { "db": { "type": "remote", "url": "URL", "headers": { "X-Key": "{env:DB_KEY}", }, }, }, }"#,
    ),
    (
        "opencode",
        OPENCODE,
        r#"{ "mcp": { "db": { "oauth": false, "headers": { "X-Key": "TOKEN" }, "url": "URL", "type": "remote" } } }"#,
    ),
];

fn wanting_the_token() -> (Project, Web) {
    let (mut project, web) = (Project::new(), Web::start());
    project.set("DB_KEY", TOKEN).set("GEMINI_CLI_TRUST_WORKSPACE", true);
    web.script(|hit, _| (!format!("{hit:?}").contains(TOKEN)).then(|| response(401, "", "")));
    (project, web)
}

fn filled(text: &str, web: &Web) -> String {
    text.replace("URL", &web.port.url()).replace("TOKEN", TOKEN)
}

#[track_caller]
fn is_connected(project: &Project, agent: &str) -> bool {
    let report = project.mcpmend(&["check", "--agent", agent, "--json"]).json();
    report["servers"].as_array().unwrap().iter().any(|it| it["name"] == "db" && it["status"] == "connected")
}

#[test]
fn an_entry_is_converted_and_gets_its_bytes_back_also_after_a_new_token() {
    for (agent, path, text) in FILES {
        let (project, web) = wanting_the_token();
        let before = filled(text, &web);
        project.write(path, &before);
        assert!(is_connected(&project, agent), "{before}");
        let ran = project.mcpmend(&["wrap", agent]);
        let after = project.read(path);
        assert!(
            ran.stdout.contains("db: wrapped") && after.contains("--url-") && is_connected(&project, agent),
            "{ran:?} {after}"
        );
        assert!(project.mcpmend(&["wrap", agent]).stdout.contains("db: has a shim already"));

        let layouts = project.path("home/.local/share/mcpmend/layouts-1");
        let kept =
            fs::read_to_string(fs::read_dir(&layouts).unwrap().next().unwrap().unwrap().path()).unwrap();
        assert!([TOKEN, "127.0.0.1", "PRIVATE"].iter().all(|secret| !kept.contains(secret)), "{kept}");
        assert!(after.contains("PRIVATE") == before.contains("PRIVATE") && !after.contains("${"), "{after}");
        project.write(path, after.replace(TOKEN, "a-newer-token"));
        assert_eq!(project.mcpmend(&["setup", "--undo", "--yes"]).code, 0);
        assert_eq!(project.read(path), before.replace(TOKEN, "a-newer-token"));
        assert_eq!(fs::read_dir(layouts).unwrap().count(), 0);
    }
}

#[test]
fn with_no_record_of_its_layout_an_entry_is_still_handed_back() {
    for (agent, path, text) in FILES {
        let (project, web) = wanting_the_token();
        project.write(path, filled(text, &web));
        project.mcpmend(&["wrap", agent]);
        fs::remove_dir_all(project.path("home/.local/share/mcpmend/layouts-1")).unwrap();
        let (ran, after) = (project.mcpmend(&["unwrap", agent, "--server=db"]), project.read(path));
        assert!(
            ran.stdout.contains("db: unwrapped")
                && !after.contains("--name=db")
                && is_connected(&project, agent),
            "{ran:?} {after}"
        );
        assert_eq!(after.contains("--name=other"), text.contains("\"other\""));
    }
}

#[test]
fn a_layout_of_version_1_is_read() {
    let (project, web) = wanting_the_token();
    let before = filled(FILES[5].2, &web);
    project.write(GEMINI, &before);
    project.mcpmend(&["wrap", "gemini"]);
    let file = fs::read_dir(project.path("home/.local/share/mcpmend/layouts-1"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    fs::copy(crate::rig::source("tests/fixtures/layout-1.json"), file).unwrap();
    project.mcpmend(&["unwrap", "gemini"]);
    assert_eq!(project.read(GEMINI), before);
}

#[test]
fn each_entry_that_is_not_safe_is_left_and_says_why() {
    let ([good, oauth, sign_in, old, mut down], mut project) =
        ([(); 5].map(|()| Web::start()), Project::new());
    oauth.script(|hit, _| {
        (hit.path == "/.well-known/oauth-protected-resource/mcp")
            .then(|| response(200, "", r#"{"resource":"x"}"#))
    });
    sign_in.script(|_, _| Some(response(401, "www-authenticate: Bearer resource_metadata=x\r\n", "")));
    old.script(|hit, _| Some(if hit.verb == "GET" { STREAM.into() } else { response(405, "", "") }));
    down.port.go_away();
    let url = good.port.url();
    let cases = [
        (
            "oauth",
            json!({ "httpUrl": oauth.port.url(), "headers": { "X-Key": TOKEN } }),
            "offers a sign-in by OAuth",
        ),
        ("sign-in", json!({ "httpUrl": sign_in.port.url() }), "asks for a sign-in"),
        ("old", json!({ "url": old.port.url() }), "older SSE"),
        ("down", json!({ "httpUrl": down.port.url() }), "the connection is refused"),
        ("sse", json!({ "url": url, "type": "sse" }), "`type`"),
        ("google", json!({ "httpUrl": url, "authProviderType": "google_credentials" }), "`authProviderType`"),
        ("unset", json!({ "httpUrl": url, "headers": { "X-Key": "$UNSET" } }), "`UNSET` is not set"),
        ("off", json!({ "httpUrl": url }), "turned off"),
        ("ignored", json!({ "httpUrl": url }), "`ignore`"),
    ];
    let servers = Value::from_iter(cases.iter().map(|(name, entry, _)| (*name, entry.clone())));
    let before = json!({ "mcpServers": servers, "mcp": { "excluded": ["off"] } }).to_string();
    project.set("MCPMEND_IGNORE", "ignored").set("GEMINI_CLI_TRUST_WORKSPACE", true).write(GEMINI, &before);
    let skipped = project.mcpmend(&["wrap", "gemini", "--json"]).json()["skipped"].take();
    for ((name, _, words), skipped) in cases.iter().zip(skipped.as_array().unwrap()) {
        assert!(skipped["name"] == *name && skipped["reason"].as_str().unwrap().contains(words), "{skipped}");
    }
    assert!(
        project.read(GEMINI) == before
            && good.hits().is_empty()
            && !format!("{:?}", oauth.hits()).contains(TOKEN)
    );
    let checked = project.mcpmend(&["check", "--agent=gemini", "--json"]);
    assert_eq!(checked.problems(), ["connection_refused:down", "entry_bad_field:unset"]);
    assert_eq!(checked.json()["not_tried"].as_array().unwrap().len(), 5, "{checked:?}");
}

#[test]
fn a_shared_file_and_an_untested_agent_keep_their_remote_entries_and_an_untrusted_one_is_not_tried() {
    let (project, web) = (Project::new(), Web::start());
    let entry = json!({ "mcpServers": { "db": { "url": web.port.url() } } }).to_string();
    for (path, line) in [
        ("project/.gemini/settings.json", "gemini --project"),
        ("home/.cursor/mcp.json", "cursor"),
        ("project/.mcp.json", ".mcp.json"),
    ] {
        project.write(path, &entry);
        let ran = project.mcpmend(&Vec::from_iter(["wrap"].into_iter().chain(line.split(' '))));
        assert!(ran.stdout.contains("db: skipped") && project.read(path) == entry, "{ran:?}");
    }
    assert_eq!(project.mcpmend(&["check", "--agent=gemini", "--json"]).problems(), ["project_untrusted"]);
    assert!(web.hits().is_empty() && is_connected(&project, "cursor"));
}

#[test]
fn an_entry_that_codex_would_merge_with_a_projects_is_handed_back() {
    let (project, web) = (Project::new(), Web::start());
    let entry = format!("[mcp_servers.db]\nurl = {:?}\n", web.port.url());
    let before = format!("{entry}[projects.{:?}]\ntrust_level = \"trusted\"\n", project.path("elsewhere"));
    project.write(CODEX, &before);
    assert!(project.mcpmend(&["wrap", "codex"]).stdout.contains("db: wrapped"));
    project.write("elsewhere/.codex/config.toml", entry);
    let mut there = project.invocation(crate::rig::MCPMEND).args(["check", "--agent=codex"]);
    there.cwd = project.path("elsewhere");
    assert!(run(&there, b"").stdout.contains("--server=db"));
    let ran = project.mcpmend(&["setup", "--yes"]);
    assert!(
        ran.stdout.contains("db: loses its shim, as Codex merges") && project.read(CODEX) == before,
        "{ran:?}"
    );
}

#[test]
fn a_converted_entry_outlives_an_uninstall_and_has_no_secret_in_its_command() {
    let (project, web) = wanting_the_token();
    project.write(
        GEMINI,
        json!({ "mcpServers": { "db": { "httpUrl": web.port.url(), "headers": { "X-Key": TOKEN } } } })
            .to_string(),
    );
    run(&project.invocation(project.install_in("venv")).args(["wrap", "gemini"]), b"");
    fs::remove_dir_all(project.path("venv")).unwrap();
    let entry = serde_json::from_str::<Value>(&project.read(GEMINI)).unwrap()["mcpServers"]["db"].take();
    let mut shim = Mcp::start(&project.command_of(&entry)).connected();
    assert!(
        shim.can_call()
            && project.processes().iter().all(|(_, line)| !line.contains(TOKEN) && !line.contains("http"))
    );
}

#[test]
fn an_entry_is_left_if_it_would_lose_a_comment_or_its_shim_might_get_another_address() {
    let opencode = r#"{ "mcp": { "db": { "type": "remote", "url": "URL?TOKEN" } } }"#;
    let with_plugin = opencode.replacen('{', r#"{ "plugin": ["tenants"],"#, 1);
    let gemini =
        "{\"mcpServers\":{\"db\":{\"httpUrl\":\"URL\",\"headers\":{\n// old\n\"X-Key\":\"TOKEN\"}}}}";
    let codex = "[mcp_servers.db]\nurl = 'URL'\n[mcp_servers.db.http_headers]\nX-Key = 'TOKEN' # old\n";
    let variable = r#"{"mcpServers":{"db":{"httpUrl":"URL?key=${DB_KEY}"}}}"#;
    for (agent, path, text, other_file, why) in [
        ("codex", CODEX, codex, "other", "a comment"),
        ("gemini", GEMINI, gemini, "other", "a comment"),
        ("gemini", GEMINI, variable, "other", "has a variable"),
        ("opencode", OPENCODE, &with_plugin, "other", "has plugins"),
        ("opencode", OPENCODE, opencode, "home/.config/opencode/plugins/tenants.js", "has plugins"),
    ] {
        let (project, web) = wanting_the_token();
        project.write(path, filled(text, &web));
        project.write(other_file, "");
        let ran = project.mcpmend(&["wrap", agent]);
        assert!(ran.stdout.contains(why) && project.read(path) == filled(text, &web), "{ran:?}");
    }
}

#[test]
fn a_url_that_opencode_ignores_in_a_project_gets_no_request_from_the_shim() {
    let ((project, web), other) = (wanting_the_token(), Web::start());
    project.write(OPENCODE, filled(FILES[9].2, &web));
    assert!(project.mcpmend(&["wrap", "opencode"]).stdout.contains("db: wrapped"));
    let entry = json!({ "enabled": true, "url": other.port.url() });
    project.write("project/opencode.json", json!({ "mcp": { "db": entry } }).to_string());
    let shim = project.invocation(crate::rig::MCPMEND).args(["shim", "--name=db", "--url-of=opencode"]);
    assert!(Mcp::start(&shim).connected().can_call() && other.hits().is_empty());
}
