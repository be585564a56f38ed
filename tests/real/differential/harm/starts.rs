//! Starts that nobody has asked for, and a guess that would end all starts.

use std::time::Duration;

use serde_json::json;

use super::{Side, both};
use crate::rig::client::Client;
use crate::rig::official::Sdk;
use crate::rig::{WRAPPER, installed, is_lazy_run, on_path, run, wait_until};

/// Long enough for a supervisor that starts servers by itself to show it.
fn do_nothing_for_a_while() {
    std::thread::sleep(Duration::from_secs(7));
}

#[test]
fn a_wrong_password_costs_one_more_login_at_the_start_and_one_for_each_call() {
    let logins = both(json!({}), |side| {
        let mut earlier = side.client().connected();
        earlier.process.close_stdin();
        earlier.process.exit();
        side.db.set(json!({ "fails_with": "FATAL: password authentication failed for user \"app\"" }));
        let mut client = side.client();
        if side.is_shimmed {
            client = client.connected();
            assert!(!client.can_call() && !client.can_call());
        }
        do_nothing_for_a_while();
        side.db.starts().len() - 1
    });
    // A lazy server is started only for the calls.
    assert_eq!(logins, [1, if is_lazy_run() { 2 } else { 1 + 1 + 2 }]);
}

#[test]
fn an_expired_sign_in_behind_mcp_remote_opens_no_more_browser_tabs() {
    let tabs = both(json!({}), |side| {
        let mut web = side.project.unlisted_server("web", json!({ "http_status": 401, "oauth": true }));
        web.listen();
        let browser =
            side.project.script("browser", &format!("echo tab >> {}", side.project.path("tabs").display()));
        let script = installed("servers/node_modules/mcp-remote/dist/proxy.js");
        let args = json!([script, web.url(), "--auth-timeout", "2"]);
        let path = format!("{}:/usr/bin:/bin", side.project.env["PATH"]);
        let entry =
            json!({ "command": on_path("node"), "args": args, "env": { "BROWSER": browser, "PATH": path } });
        let mut client = crate::rig::mcp::Mcp::start(&side.command(&entry));
        client.send("initialize", json!({ "protocolVersion": "2025-06-18" }));
        wait_until("the tab", || !side.project.read("tabs").is_empty());
        do_nothing_for_a_while();
        side.project.read("tabs").lines().count()
    });
    assert_eq!(tabs, [1, 1]);
}

#[test]
fn two_agents_do_not_fight_over_a_server_that_ends_its_other_instance() {
    let starts = both(json!({ "ends_previous": true }), |side| {
        let _clients = [(); 2].map(|()| side.client().connected());
        do_nothing_for_a_while();
        (side.db.starts().len(), side.pages())
    });
    // The second agent needs no process of a lazy server.
    assert_eq!(starts, [(2, 0), (if is_lazy_run() { 1 } else { 2 }, 0)]);
}

#[test]
fn a_server_that_exits_when_idle_pages_nobody_and_is_started_for_the_next_call() {
    let [bare, shimmed] = both(json!({ "idle_seconds": 0.5 }), |side| {
        side.set("stateless = '*'");
        let mut client = side.client().connected();
        for _ in 0..if side.is_shimmed { 3 } else { 1 } {
            assert!(client.can_call());
            wait_until("its exit", || side.db.running().is_empty());
            wait_until("the shim to see that", || {
                !side.is_shimmed || side.project.pane()["servers"][0]["status"] == "exited"
            });
        }
        do_nothing_for_a_while();
        (side.db.starts().len(), side.pages())
    });
    assert_eq!([bare, shimmed], [(1, 0), (3, 0)]);
}

#[test]
fn a_server_that_can_never_start_is_tried_for_only_a_moment_under_claude_p() {
    let [bare, shimmed] = both(json!({ "fails_with": "no such module" }), |side: &mut Side| {
        side.project.list("db", side.db.with_habits());
        let program = if side.is_shimmed { WRAPPER } else { &side.project.env["MCPMEND_CLAUDE"] };
        let ran = run(&side.project.invocation(program).args(["-p", "hello"]), b"");
        let times: Vec<f64> =
            side.project.read("servers/db/start_times").lines().map(|it| it.parse().unwrap()).collect();
        ((ran.code, ran.stdout), times.len(), times[times.len() - 1] - times[0])
    });
    assert!(bare.0 == shimmed.0 && shimmed.1 <= 5 && shimmed.2 < bare.2 + 4.5, "{bare:?} {shimmed:?}");
}

#[test]
fn a_403_on_stderr_does_not_end_healing() {
    let [_, works] = both(json!({}), |side| {
        let mut client = side.client().connected();
        side.db.set(json!({ "fails_with": "update check: HTTP 403 (ignored)" }));
        side.db.kill();
        side.is_shimmed && !client.can_call() && {
            side.db.set(json!({}));
            client.can_call()
        }
    });
    assert!(works);
}

#[test]
fn an_error_for_the_handshake_is_retried_and_recorded() {
    let outcomes = both(json!({ "refusals": 1 }), |side| {
        let mut client = side.client();
        let is_greeted = client.greet()["result"].is_object();
        wait_until("the page", || {
            !side.is_shimmed || side.project.read("pages").contains("refuses the handshake")
        });
        is_greeted
    });
    assert_eq!(outcomes, [false, true]);
}

#[test]
fn a_failed_first_start_does_not_make_claude_code_take_a_new_server_for_an_old_one() {
    let [_, discovered] = both(json!({}), |side| {
        let once = r#"[ -e ../tried ] || { read -r line; : > ../tried; exit 1; }; tee -a ../heard | "$@""#;
        let server = crate::rig::official::Sdk::TypeScript(2).stdio("high");
        let args = [json!("-c"), json!(once), json!("sh"), server["command"].clone()];
        let args: Vec<_> = args.iter().chain(server["args"].as_array().unwrap()).collect();
        std::os::unix::fs::symlink(on_path("tee"), side.project.path("bin/tee")).unwrap();
        side.agent(Client::ClaudePrint, &json!({ "command": "sh", "args": args }));
        wait_until("its tools", || side.project.read("heard").contains("tools/list"));
        side.project.read("heard").lines().next().unwrap().contains("server/discover")
    });
    assert!(discovered);
}

/// Claude Code stops waiting for `server/discover` after 2.4 s, and sends `initialize` behind it. A server from the Python SDK
/// answers the first and refuses the second, and the CLI then goes back to the new protocol.
#[test]
fn a_slow_server_that_turns_down_the_old_protocol_is_started_once_and_pages_nobody() {
    let outcomes = both(json!({}), |side| {
        let mut entry = Sdk::Python(2).stdio("high");
        let line =
            format!("echo >> ../starts; {} 4; exec {} \"$@\"", on_path("sleep").display(), entry["command"]);
        entry["command"] = json!(side.project.script("slow", &line));
        let mut turn = side.agent(Client::ClaudePrint, &entry);
        let works = turn.can_call();
        turn.end();
        (works, side.project.read("starts").len(), side.pages())
    });
    assert_eq!(outcomes, [(true, 1, 0); 2]);
}
