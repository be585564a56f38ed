//! Servers at a URL.

use std::process::Command;

use serde_json::{Value, json};

use super::{check_with, finds, with, works};
use crate::rig::{Project, Server, installed, on_path};

fn listening(project: &mut Project, name: &str, faults: Value) -> Server {
    let mut server = project.http_server(name, faults);
    server.listen();
    server
}

/// The reference server, with this transport.
fn everything(project: &mut Project, transport: &str) -> Server {
    let mut server = project.unlisted_server(transport, json!({}));
    let mut command = Command::new("sh");
    command.args(["-c", "PORT=$3 exec \"$0\" \"$1\" \"$2\" >/dev/null 2>&1"]).arg(on_path("node"));
    command.arg(installed("everything/node_modules/.bin/mcp-server-everything")).arg(transport);
    server.listen_with(command);
    server
}

fn the_wrong_type_is_named_unless_the_cli_copes(version: &str) {
    let mut project = Project::on(version);
    let (new, old) = (everything(&mut project, "streamableHttp"), everything(&mut project, "sse"));
    let list = |kinds: [&str; 2]| {
        project.list("new", json!({ "type": kinds[0], "url": new.url() }));
        project.list("old", json!({ "type": kinds[1], "url": old.url().replace("/mcp", "/sse") }));
    };
    list(["sse", "http"]);
    let both = [("wrong_type:new", "\"type\": \"http\""), ("wrong_type:old", "\"type\": \"sse\"")];
    // The newer CLI falls back to SSE by itself.
    finds(&project, &["--no-repairs"], &both[..if version == crate::rig::NEW { 1 } else { 2 }]);
    list(["http", "sse"]);
    works(&project, 2);
}

fn a_certificate_that_is_not_trusted_or_not_for_that_name_is_told_apart(version: &str) {
    let mut project = Project::on(version);
    let (key, certificate) = (project.path("key.pem"), project.path("certificate.pem"));
    let mut openssl = Command::new("openssl");
    openssl.args(
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1".split(' '),
    );
    assert!(openssl.arg("-keyout").arg(key).arg("-out").arg(&certificate).output().unwrap().status.success());
    let both = project.write("both.pem", project.read("key.pem") + &project.read("certificate.pem"));
    let web = listening(&mut project, "web", json!({ "tls": both }));
    let at = |start: &str| with(&web.http(), json!({ "url": web.url().replace("http://127.0.0.1", start) }));

    project.list("web", at("https://127.0.0.1"));
    finds(&project, &["--no-repairs"], &[("certificate_untrusted:web", "`NODE_EXTRA_CA_CERTS`")]);
    works(project.set("NODE_EXTRA_CA_CERTS", certificate.display()), 1);
    project.set("NO_PROXY", "127.0.0.1,localhost").list("web", at("https://localhost"));
    finds(&project, &["--no-repairs"], &[("certificate_invalid:web", "another name")]);
}

fn a_proxy_that_refuses_is_not_taken_for_a_sign_in(version: &str) {
    let mut project = Project::on(version);
    let (web, mut proxy) = (
        listening(&mut project, "web", json!({})),
        project.unlisted_server("proxy", json!({ "http_status": 403 })),
    );
    proxy.listen();
    project.list("open", json!({ "type": "http", "url": web.url() }));
    project.env.retain(|name, _| !name.ends_with("_PROXY"));
    project.set("HTTP_PROXY", proxy.url().replace("/mcp", ""));
    let expected = [("proxy:web", "`HTTP_PROXY`"), ("proxy:open", "Add `127.0.0.1` to `NO_PROXY`")];
    // The second time, the CLI remembers the first.
    for _ in 0..2 {
        finds(&project, &[], &expected);
    }
    works(project.set("NO_PROXY", "127.0.0.1"), 2);
    assert!(project.bare().can_call("web"));
}

on_both_versions!(
    the_wrong_type_is_named_unless_the_cli_copes,
    a_certificate_that_is_not_trusted_or_not_for_that_name_is_told_apart,
    a_proxy_that_refuses_is_not_taken_for_a_sign_in,
);

#[test]
fn a_url_that_leads_elsewhere_is_named() {
    let mut project = Project::new();
    let web = listening(&mut project, "web", json!({ "moved": 301 }));
    let cases = [
        ("host_not_found:host", "can't be looked up", "127.0.0.1", "no-such-host.invalid"),
        ("wrong_url:moved", "redirects", "/mcp", "/old"),
        ("wrong_url:path", "no MCP server", "/mcp", "/wrong"),
        ("wrong_url:scheme", "`http://`", "http:", "https:"),
        (
            "proxy:proxied",
            "`HTTPS_PROXY`, which can't be reached",
            "http://127.0.0.1",
            "https://proxied.invalid",
        ),
    ];
    let name = |code: &'static str| code.split_once(':').unwrap().1;
    for (code, _, old, new) in cases {
        project.list(name(code), with(&web.http(), json!({ "url": web.url().replace(old, new) })));
    }
    project.set("NO_PROXY", "127.0.0.1,no-such-host.invalid");
    finds(&project, &["--no-repairs"], &cases.map(|(code, words, ..)| (code, words)));
    cases.iter().for_each(|(code, ..)| project.list(name(code), web.http()));
    works(&project, 1 + cases.len());
}

#[test]
fn a_frozen_http_server_is_said_to_accept_and_not_answer() {
    let mut project = Project::new();
    let mut web = listening(&mut project, "web", json!({}));
    web.freeze();
    finds(
        project.set("MCP_TIMEOUT", 5000),
        &[],
        &[("no_answer:web", "accepts the connection and doesn't answer")],
    );
    web.stop_listening();
    web.listen();
    works(project.set("MCP_TIMEOUT", 30_000), 1);
}

#[test]
fn a_headers_helper_that_fails_is_named_though_the_server_connects() {
    let mut project = Project::new();
    let web = listening(&mut project, "web", json!({}));
    let given = |helper: &str| {
        let config = with(&web.http(), json!({ "headersHelper": helper }));
        json!({ "mcpServers": { "web": config } }).to_string()
    };
    finds(
        &project,
        &["--", "--mcp-config", &given("exit 3")],
        &[("headers_helper_failed:web", "\"headersHelper\"")],
    );
    assert_eq!(check_with(&project, &["--", "--mcp-config", &given("echo '{\"A\": \"b\"}'")]).code, 0);

    project.write("project/.mcp.json", given("echo '{}'"));
    finds(&project, &[], &[("headers_helper_failed:web", "trust it")]);
    let trusted = json!({ project.path("project").to_str().unwrap(): { "hasTrustDialogAccepted": true } });
    project.write("home/.claude.json", json!({ "projects": trusted }).to_string());
    works(&project, 1);
}

#[test]
fn credentials_that_never_reach_the_server_are_not_called_stale() {
    let mut project = Project::new();
    let web = listening(&mut project, "web", json!({ "http_status": 401 }));
    project.list("web", json!({ "type": "http", "url": web.url(), "env": { "API_KEY": "a-good-key" } }));
    project
        .list("pasted", with(&web.http(), json!({ "headers": { "Authorization": "Bearer s3cr3t-token…" } })));
    let expected = [
        ("ignored_key:web", "\"env\""),
        ("token_rejected:web", "no \"headers\""),
        ("entry_bad_field:pasted", "pasted `…`"),
    ];
    assert!(!finds(&project, &["--no-repairs"], &expected).to_string().contains("s3cr3t"));
}

#[test]
fn a_redirect_to_another_origin_is_blamed_on_the_url_and_a_bad_token_on_the_token() {
    let mut project = Project::new();
    let new = listening(&mut project, "new", json!({ "token": "Bearer a-test-token" }));
    let old = listening(&mut project, "old", json!({ "moved": 307, "moved_to": new.url() }));
    project.list("old", with(&old.http(), json!({ "url": old.url().replace("/mcp", "/old") })));
    project
        .list("stale", with(&new.http(), json!({ "headers": { "Authorization": "Bearer a-stale-token" } })));
    finds(
        &project,
        &[],
        &[("wrong_url:old", "another origin, http://127.0.0.1:"), ("token_rejected:stale", "Renew")],
    );
}
