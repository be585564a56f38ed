//! Headers, redirects, proxies and certificates.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{TOKEN, connected};
use crate::rig::mcp::Mcp;
use crate::rig::web::{Web, response};
use crate::rig::{MCPMEND, Project, run};

#[test]
fn headers_come_from_variables_and_a_private_file_however_that_is_saved() {
    let (mut project, web) = (Project::new(), Web::start());
    let file = project
        .set("KEY", " a key ")
        .set("URL", web.port.url())
        .write("headers", "\u{feff}# Mine\r\n\r\n X-Team :a:b\r\nX_Odd: 1");
    let options = [
        "shim",
        "--url-env=URL",
        "--header-env=X-Key=KEY",
        "--header-env=X-Unset=UNSET",
        "--header-file",
        &file,
    ];
    let command = project.invocation(MCPMEND).args(options);
    run(&command, b"").assert_fails_saying("chmod 600");
    fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
    assert!(Mcp::start(&command).connected().can_call());
    let headers = &web.hits()[0].headers;
    assert_eq!(
        ["x-team", "x_odd", "x-key", "x-unset"].map(|name| headers.get(name).map(|it| &**it)),
        [Some("a:b"), Some("1"), Some("a key"), None]
    );
}

#[test]
fn a_mistake_is_named_and_no_value_is_repeated() {
    let mut project = Project::new();
    project.set("BROKEN", format!("{TOKEN}\nmore"));
    let url = "--url=http://127.0.0.1:9";
    for (options, words) in [
        (vec![format!("--url=example.com/{TOKEN}")], "`https://`"),
        (vec![url.into(), format!("--bearer-env={TOKEN}")], "is not set"),
        (vec![url.into(), "--bearer-env=DB_TOKEN".into()], "`DB_TOKEN` is not set"),
        (vec![url.into(), format!("--header-env=Authorization: Bearer {TOKEN}")], "X-Api-Key=MY_KEY"),
        (vec![url.into(), "--header-env=X-Key=BROKEN".into()], "`x-key` has a character"),
    ] {
        let ran =
            project.mcpmend(&Vec::from_iter(["shim"].into_iter().chain(options.iter().map(|it| &**it))));
        ran.assert_fails_saying(words);
        assert!(!ran.stderr.contains(TOKEN), "{ran:?}");
    }
}

#[test]
fn a_credential_follows_a_redirect_only_within_its_origin() {
    let (mut project, other) = (Project::new(), Web::start());
    let (web, mut shim) = connected(&mut project);
    web.script(|hit, _| (hit.path == "/mcp").then(|| response(307, "location: /mcp/\r\n", "")));
    assert!(shim.can_call() && web.hits().last().unwrap().headers["authorization"].contains(TOKEN));

    let location = format!("location: {}\r\n", other.port.url());
    web.script(move |_, _| Some(response(308, &location, "")));
    assert!(
        shim.call("echo", json!({})).contains("redirects to http://127.0.0.1") && other.hits().is_empty()
    );
    assert!(Mcp::start(&project.bridge_to(&web.port.url())).connected().can_call());
}

#[test]
fn a_proxy_is_used_unless_the_host_is_exempt() {
    let (mut project, proxy, web) = (Project::new(), Web::start(), Web::start());
    project.set("http_proxy", "").set("HTTP_PROXY", proxy.port.url().replace("//", "//user:password@"));
    assert!(
        Mcp::start(&project.bridge_to(&web.port.url())).connected().can_call() && proxy.hits().is_empty()
    );
    for exempt in [web.port.url().split('/').nth(2).unwrap(), "*", "localhost 127.0.0.1"] {
        let command = project.bridge_to(&web.port.url()).envs([("NO_PROXY", exempt)]);
        assert!(Mcp::start(&command).connected().can_call() && proxy.hits().is_empty(), "{exempt}");
    }
    assert!(Mcp::start(&project.bridge_to("http://db.invalid/mcp")).connected().can_call());
    let first = &proxy.hits()[0];
    assert!(first.path == "http://db.invalid/mcp" && first.headers.contains_key("proxy-authorization"));

    project.set("HTTPS_PROXY", proxy.port.url());
    let refusal = Mcp::start(&project.bridge_to("https://db.invalid/mcp")).greet().to_string();
    assert!(refusal.contains("the proxy") && proxy.heard("CONNECT") > 0, "{refusal}");
}

#[test]
fn a_proxy_in_an_env_file_that_gemini_ignores_gets_no_request() {
    // The last agent is not Gemini CLI. It has only inherited `GEMINI_CLI`, as it would in Gemini CLI's shell.
    for (advanced, flag, is_used) in [
        (json!({}), "--debug", true),
        (json!({}), "--ignore-env", false),
        (json!({ "ignoreLocalEnv": true }), "--debug", false),
        (json!({ "excludedEnvVars": ["HTTP_PROXY"] }), "--debug", false),
        (json!({}), "--nested", false),
    ] {
        let (mut project, proxy, web) = (Project::new(), Web::start(), Web::start());
        project.set("GEMINI_CLI_TRUST_WORKSPACE", true).set("NO_PROXY", "other");
        if flag == "--nested" {
            project.set("GEMINI_CLI", 1);
        }
        project.write("home/.gemini/settings.json", json!({ "advanced": advanced }).to_string());
        project.write(
            "project/.env",
            format!("HTTP_PROXY={}", proxy.port.url().replace("//", "//user:password@")),
        );
        // The shell stands for the agent, and has the flag as its `$0`.
        let shim = project.bridge_to(&web.port.url());
        let agent = project
            .invocation("/bin/sh")
            .args(["-c", "GEMINI_CLI=1 \"$@\"; exit", flag, MCPMEND])
            .args(shim.args);
        assert!(Mcp::start(&agent).connected().can_call());
        assert_eq!(
            [&proxy, &web].map(|it| it.ledger().len()),
            [is_used, !is_used].map(usize::from),
            "{advanced} {flag}"
        );
    }
}

#[test]
fn a_private_root_is_trusted_by_any_agents_variable() {
    let mut project = Project::new();
    let pem = project.certificate();
    let mut db = project.unlisted_server("db", json!({ "tls": pem }));
    db.listen();
    let command = project.bridge_to(&db.url().replace("http:", "https:"));
    assert!(Mcp::start(&command).greet().to_string().contains("not from a trusted authority"));
    for variable in ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "CODEX_CA_CERTIFICATE"] {
        assert!(
            Mcp::start(&command.clone().envs([(variable, project.path("root.pem"))])).connected().can_call()
        );
    }
}

#[test]
fn a_certificate_that_only_the_agent_may_accept_leads_to_the_way_back() {
    let mut project = Project::new();
    project.certificate();
    let authoritys_own = project.write("own.pem", project.read("root.key") + &project.read("root.pem"));
    let mut db = project.unlisted_server("db", json!({ "tls": authoritys_own }));
    db.listen();
    let root = project.path("root.pem");
    project.set("NODE_EXTRA_CA_CERTS", root.display());
    let mut shim = Mcp::start(&project.bridge_to(&db.url().replace("http:", "https:")));
    let client = json!({ "name": "opencode", "version": "1" });
    let refusal = shim.ask("initialize", json!({ "protocolVersion": "2025-06-18", "clientInfo": client }));
    let way_back = "mcpmend unwrap opencode --server=db";
    assert!(refusal.to_string().contains(way_back), "{refusal}");
    assert!(project.mcpmend(&["doctor", "--json"]).stdout.contains(way_back));
}

#[test]
fn a_token_that_is_not_set_reaches_the_client_and_the_status() {
    let project = Project::new();
    let mut shim = Mcp::start(&project.bridge_to("http://127.0.0.1:9").args(["--bearer-env=T"]));
    assert!(shim.greet().to_string().contains("'T' is not set"));
    assert_eq!(project.mcpmend(&["doctor", "--json"]).problems(), ["entry_bad_field:db"]);
}

#[test]
fn an_answer_behind_a_303_is_fetched_and_its_call_is_never_sent_again() {
    let mut project = Project::new();
    let (web, mut shim) = connected(&mut project);
    web.script(|hit, _| match (hit.method(), &*hit.path) {
        ("tools/call", _) => Some(response(303, &format!("location: /{}\r\n", hit.body["id"]), "")),
        ("GET", "/4") => Some(response(200, "", r#"{"jsonrpc":"2.0","id":4,"result":"echoed"}"#)),
        _ => Some(response(404, "", "")),
    });
    assert!(
        shim.can_call() && shim.call("echo", json!({})).contains("may have run") && web.ledger().len() == 3
    );
}
