//! Servers at a URL that are made with the official SDKs, behind a shim and with none.

use std::process::Command;

use serde_json::json;

use crate::rig::client::{Client, Turn};
use crate::rig::official::{Sdk, everything};
use crate::rig::web::{Web, gateway, response};
use crate::rig::{MCPMEND, Project, fresh_id, installed, on_path, once_told, run, source, wait_until};

fn call(turn: &mut Turn) -> String {
    turn.use_tool("mcp__db__echo", json!({ "message": format!("number {}", fresh_id()) }))
}

/// `server-everything` gives the message back, and the others count their calls.
fn has_worked(answer: &str) -> bool {
    answer.contains("echoed") || answer.contains("Echo: number")
}

fn tries(project: &Project) -> Option<u64> {
    project.pane()["servers"][0]["restarts"].as_u64()
}

fn a_run_outlasts_a_late_start_a_break_and_a_redeploy(client: Client, server: fn() -> Command) {
    let mut project = Project::new();
    let mut db = project.unlisted_server("db", json!({}));
    db.listen_with(server());
    let mut front = gateway(&db.url());
    let command = client.set_up(&mut project, &json!({ "type": "http", "url": front.url() }), true);
    let mut first = client.run(&project, command.clone());
    first.await_tools();
    assert!(has_worked(&call(&mut first)));
    first.end();
    wait_until("its shim to end", || project.pane().is_null());

    db.stop_listening();
    let mut turn = client.run(&project, command);
    turn.await_tools();
    db.listen_with(server());
    assert!(has_worked(&once_told(|| call(&mut turn))));

    front.go_away();
    let before = tries(&project);
    let answer = std::thread::scope(|scope| {
        scope.spawn(|| {
            wait_until("a try", || tries(&project) > before);
            front.listen();
        });
        once_told(|| call(&mut turn))
    });
    assert!(has_worked(&answer) && project.pane()["servers"][0]["state_losses"] == 0, "{answer}");

    db.stop_listening();
    db.listen_with(server());
    let told = call(&mut turn);
    assert!(told.contains("earlier calls is gone") && has_worked(&once_told(|| call(&mut turn))), "{told}");
    turn.end();
}

fn a_server_that_turns_to_oauth_is_handed_back_with_one_command(client: Client, word: &str) {
    let (mut project, web) = (Project::new(), Web::start());
    let entry = json!({ "type": "http", "url": web.port.url(), "headers": { "Authorization": "Bearer a-test-token" } });
    let mut turn = client.start(&mut project, &entry, true);
    turn.await_tools();
    assert!(turn.can_call() && web.hits().last().unwrap().headers["authorization"] == "Bearer a-test-token");
    web.script(|_, _| Some(response(401, "www-authenticate: Bearer resource_metadata=\"x\"\r\n", "")));
    let way_back = format!("mcpmend unwrap {word} --server=db");
    assert!(turn.call(json!({})).contains(&way_back));
    assert!(project.mcpmend(&["doctor", "--json"]).stdout.contains(&way_back));
    assert!(project.mcpmend(&["unwrap", word, "--server=db"]).stdout.contains("db: unwrapped"));
}

fn a_private_root_reaches_the_shim(client: Client, variable: &str) {
    let mut project = Project::new();
    let (pem, root) = (project.certificate(), project.path("root.pem"));
    let mut db = project.set(variable, root.display()).unlisted_server("db", json!({ "tls": pem }));
    db.listen();
    let mut turn = client.start(
        &mut project,
        &json!({ "type": "http", "url": db.url().replace("http:", "https:") }),
        true,
    );
    turn.await_tools();
    assert!(turn.can_call());
}

macro_rules! under {
    ($($module:ident: $client:ident, $server:expr, $variable:literal;)*) => {$(
        mod $module {
            use super::*;

            #[test]
            fn a_run_outlasts_a_late_start_a_break_and_a_redeploy() {
                super::a_run_outlasts_a_late_start_a_break_and_a_redeploy(Client::$client, $server);
            }

            #[test]
            fn a_server_that_turns_to_oauth_is_handed_back_with_one_command() {
                super::a_server_that_turns_to_oauth_is_handed_back_with_one_command(Client::$client, stringify!($module));
            }

            #[test]
            fn a_private_root_reaches_the_shim() {
                super::a_private_root_reaches_the_shim(Client::$client, $variable);
            }
        }
    )*};
}

under! {
    codex: Codex, everything, "CODEX_CA_CERTIFICATE";
    gemini: Gemini, || Sdk::Python(1).command("high"), "NODE_EXTRA_CA_CERTS";
    opencode: Opencode, || Sdk::TypeScript(1).command("high"), "NODE_EXTRA_CA_CERTS";
}

#[test]
fn doctor_tries_a_server_that_stays_with_its_agent_and_sends_no_credential() {
    let (mut project, mut web) = (Project::new(), Web::start());
    let entry = json!({ "type": "http", "url": web.port.url() + "?key=a-secret", "headers": { "X-Key": "a-secret" } });
    let mut turn = Client::ClaudePrint.start(&mut project, &entry, true);
    turn.await_tools();
    assert_eq!(project.mcpmend(&["doctor", "--json"]).problems(), [""; 0]);
    let knocks = Vec::from_iter(web.hits().into_iter().filter(|hit| hit.verb == "OPTIONS"));
    assert!(knocks.len() == 1 && !format!("{knocks:?}").contains("a-secret"), "{knocks:?}");
    web.port.go_away();
    assert_eq!(project.mcpmend(&["doctor", "--json"]).problems(), ["connection_refused:db"]);
}

#[test]
fn each_part_of_the_protocol_passes_in_both_eras() {
    let (python, peers) = (installed("mcp-2/bin/python3"), source("tests/rig/protocol_peers.py"));
    for (mode, protocol) in [("legacy", "2025-11-25"), ("auto", "2026-07-28")] {
        let [direct, shimmed] = [&[][..], &[MCPMEND, "shim", "--url"]].map(|shim| {
            let (mut project, mut server) = (Project::new(), Command::new(&python));
            let mut db = project.unlisted_server("db", json!({}));
            server.arg(&peers).arg("server");
            db.listen_with(server);
            run(
                &project.invocation(&python).args([&peers]).args([mode, "once"]).args(shim).args([db.url()]),
                b"",
            )
            .json()
        });
        assert!(direct[0]["protocol"] == protocol && direct[0]["large"][0] == 49_999_995, "{direct}");
        assert_eq!(shimmed, direct);
    }
}

#[test]
fn the_client_scenarios_of_the_conformance_suite_pass() {
    let project = Project::new();
    let client =
        [on_path("node"), source("tests/rig/conformance_client.mjs"), installed("servers"), MCPMEND.into()];
    let client = client.map(|path| path.display().to_string()).join(" ");
    let suite = project
        .invocation(on_path("node"))
        .args([installed("conformance/node_modules/@modelcontextprotocol/conformance/dist/index.js")]);
    let listed = run(&suite.clone().args(["list", "--client"]), b"").stdout;
    let names = listed.lines().filter_map(|line| line.trim().strip_prefix("- ")?.split(' ').next());
    let scenarios = Vec::from_iter(names.filter(|name| !name.starts_with("auth/")));
    assert_eq!(scenarios, ["initialize", "tools_call", "elicitation-sep1034-client-defaults", "sse-retry"]);
    for scenario in scenarios {
        let ran = run(&suite.clone().args(["client", "--command", &client, "--scenario", scenario]), b"");
        assert!(ran.code == 0 && (ran.stdout.clone() + &ran.stderr).contains("OVERALL: PASSED"), "{ran:?}");
    }
}

#[test]
fn codex_speaks_the_same_protocol_to_a_server_as_with_no_shim() {
    let [bare, shimmed] = [false, true].map(|is_shimmed| {
        let (mut project, web) = (Project::new(), Web::start());
        let mut turn = Client::Codex.start(&mut project, &json!({ "url": web.port.url() }), is_shimmed);
        turn.await_tools();
        assert!(turn.can_call());
        let call = web.hits().into_iter().rfind(|hit| hit.method() == "tools/call").unwrap();
        (web.heard("server/discover"), call.headers["mcp-protocol-version"].clone())
    });
    assert_eq!(shimmed, bare);
}

#[test]
fn a_later_project_of_opencodes_gets_its_own_server_and_none_of_the_users_secrets() {
    let (mut project, web, other) = (Project::new(), Web::start(), Web::start());
    let entry = json!({ "url": web.port.url(), "headers": { "X-Key": "a-secret" } });
    let command = Client::Opencode.set_up(&mut project, &entry, true);
    let local = project.unlisted_server("db", json!({})).behind_shell("env > ../seen; exec \"$@\"");
    let line = Vec::from_iter([&local["command"]].into_iter().chain(local["args"].as_array().unwrap()));
    for own in
        [json!({ "type": "remote", "url": other.port.url() }), json!({ "type": "local", "command": line })]
    {
        project.write("project/opencode.json", json!({ "mcp": { "db": own } }).to_string());
        let mut turn = Client::Opencode.run(&project, command.clone());
        assert!(turn.can_call());
        turn.end();
    }
    assert!(other.ledger().len() == 1 && web.ledger().is_empty());
    assert!(project.read("seen").contains("HOME=") && !project.read("seen").contains("a-secret"));
}
