//! What each kind of failure costs.

use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};

use serde_json::json;

use super::{TOKEN, connected, send_call};
use crate::rig::mcp::Mcp;
use crate::rig::web::response;
use crate::rig::{Project, wait_until};

fn await_tries(project: &Project, count: u64) {
    wait_until("the tries", || project.pane()["servers"][0]["restarts"].as_u64() >= Some(count));
}

#[test]
fn a_call_waits_out_a_break_and_keeps_its_session() {
    let mut project = Project::new();
    let (mut web, mut shim) = connected(&mut project);
    web.port.go_away();
    let call = send_call(&mut shim, json!({}));
    await_tries(&project, 2);
    web.port.listen();
    assert!(shim.answer(call).to_string().contains("echoed"));
    assert_eq!(
        (web.heard("initialize"), web.heard("notifications/initialized"), web.ledger().len()),
        (1, 1, 2)
    );
    let log = project.mcpmend(&["logs", "db"]).stdout;
    assert!(log.contains("the connection is refused"), "{log}");
    wait_until("the history", || {
        project.mcpmend(&["history", "--json"]).stdout.contains("the connection is refused")
    });
    assert!(project.metrics().contains("server=\"db\""));
}

#[test]
fn a_lost_session_is_told_before_a_call_runs_unless_it_has_had_none() {
    let mut project = Project::new();
    let (mut web, mut shim) = connected(&mut project);
    for goes_away in [false, true] {
        let runs = web.ledger().len();
        web.forget_sessions();
        if goes_away {
            web.port.go_away();
        }
        let call = send_call(&mut shim, json!({}));
        if goes_away {
            await_tries(&project, 2);
            web.port.listen();
        }
        let told = shim.answer(call).to_string();
        assert!(told.contains("anew, so this call was not run") && told.contains("is gone"), "{told}");
        assert!(web.ledger().len() == runs && shim.can_call_once_told());
    }
    let mut unused = Mcp::start(&project.bridge_to(&web.port.url())).connected();
    web.forget_sessions();
    assert!(unused.can_call());
}

#[test]
fn a_failure_of_one_call_costs_no_other_call_and_no_state() {
    let mut project = Project::new();
    let (web, mut shim) = connected(&mut project);
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    web.script(move |hit, _| match hit.arguments()["fails"].as_u64() {
        Some(0) => Some(String::new()),
        Some(status) => Some(response(
            status as u16,
            "retry-after: 0\r\n",
            &format!("no, {}", hit.headers["authorization"]),
        )),
        None => hit.arguments().get("waits").and_then(|_| released.lock().unwrap().recv().ok()).and(None),
    });
    let long = send_call(&mut shim, json!({ "waits": true }));
    for status in [0, 400, 401, 403, 404, 429, 500, 502, 503] {
        let told = shim.call("echo", json!({ "fails": status }));
        let words = if (400..500).contains(&status) { "has refused" } else { "may have run" };
        assert!(told.contains(words) && !told.contains(TOKEN), "{told}");
        assert!(status == 0 || told.contains(&format!("HTTP {status}")) && told.contains("no, "), "{told}");
        assert_eq!(web.ledger().iter().filter(|call| call["fails"] == status).count(), 1);
        assert!(shim.can_call(), "after {status}");
    }
    release.send(()).unwrap();
    assert!(shim.answer(long).to_string().contains("echoed") && web.heard("initialize") == 1);
    let seen = ["logs db", "history --json", "status --json"]
        .map(|line| project.mcpmend(&Vec::from_iter(line.split(' '))).stdout);
    assert!(seen[0].contains("no, ") && !seen.concat().contains(TOKEN), "{seen:?}");
}

#[test]
fn a_call_outlasts_a_server_that_takes_no_new_connections() {
    let mut project = Project::new();
    let (mut web, mut shim) = connected(&mut project);
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let closing = |body: &str| response(200, "connection: close\r\n", body);
    web.script(move |hit, _| {
        hit.arguments().get("waits").and_then(|_| released.lock().unwrap().recv().ok());
        (hit.method() == "tools/call").then(|| closing(&hit.echo()))
    });
    web.port.cut();
    let long = send_call(&mut shim, json!({ "waits": true }));
    wait_until("the call", || web.ledger().len() == 2);
    web.port.refuse();
    let next = send_call(&mut shim, json!({}));
    await_tries(&project, 1);
    release.send(()).unwrap();
    assert!(shim.answer(long).to_string().contains("echoed"));
    web.port.listen();
    assert!(shim.answer(next).to_string().contains("echoed"));
}

#[test]
fn only_the_first_call_meets_a_gateways_error() {
    let mut project = Project::new();
    let (web, mut shim) = connected(&mut project);
    let is_down = Arc::new(AtomicBool::new(true));
    let own = is_down.clone();
    web.script(move |_, _| own.load(Relaxed).then(|| response(502, "", "")));
    assert!(shim.call("echo", json!({})).contains("may have run"));
    let call = send_call(&mut shim, json!({}));
    wait_until("the pings", || web.heard("ping") > 1);
    assert_eq!(project.mcpmend(&["doctor", "--json"]).problems(), ["gateway_error:db"]);
    assert_eq!(web.heard("tools/call"), 2);
    is_down.store(false, Relaxed);
    assert!(shim.answer(call).to_string().contains("echoed"));
}

#[test]
fn refused_credentials_and_a_long_retry_after_get_one_try_for_each_call() {
    let oauth = "www-authenticate: Bearer resource_metadata=\"/.well-known/x\"\r\n";
    for (status, header, code) in [
        (401, "", "token_rejected"),
        (401, oauth, "sign_in_needed"),
        (503, "retry-after: 3600\r\n", "gateway_error"),
    ] {
        let mut project = Project::new();
        let (web, mut shim) = connected(&mut project);
        wait_until("the stream to be asked for", || web.heard("GET") == 1);
        web.script(move |_, _| Some(response(status, header, "")));
        let before = web.hits().len();
        for tries in 1..=3 {
            let told = shim.call("echo", json!({}));
            assert!(told.contains(&format!("HTTP {status}")), "{told}");
            assert_eq!(web.hits().len() - before, tries);
        }
        assert_eq!(project.mcpmend(&["doctor", "--json"]).problems(), [format!("{code}:db")]);
        web.script(|_, _| None);
        assert!(shim.can_call());
    }
}

#[test]
fn a_server_that_is_down_at_the_start_has_the_tools_of_the_same_account_only() {
    let mut project = Project::new();
    let (mut web, mut first) = connected(&mut project);
    first.process.close_stdin();
    assert!(first.process.exit().success() && web.heard("DELETE") == 1);
    web.port.go_away();
    let mut command = project.bridge_to(&web.port.url()).args(["--bearer-env=DB_TOKEN"]);
    let refusal = Mcp::start(&command.clone().envs([("DB_TOKEN", "another-account")])).greet().to_string();
    assert!(refusal.contains("the connection is refused"), "{refusal}");
    command.cwd = project.path("home");
    let mut shim = Mcp::start(&command).connected();
    web.port.listen();
    assert!(shim.can_call());
}

#[test]
fn a_list_that_always_fails_gets_its_error_and_holds_up_no_call() {
    let mut project = Project::new();
    let (web, mut shim) = connected(&mut project);
    web.script(|hit, _| (hit.method() == "prompts/list").then(|| response(502, "", "")));
    assert!(shim.ask("prompts/list", json!({}))["error"].to_string().contains("HTTP 502"));
    assert!(web.heard("prompts/list") == 2 && shim.can_call());
}

#[test]
fn with_no_repairs_each_call_still_has_its_try() {
    for (setting, value) in
        [("MCPMEND_AUTO", "false"), ("MCPMEND_IGNORE", "db"), ("MCPMEND_AUTO", "unreadable")]
    {
        let mut project = Project::new();
        let (mut web, mut shim) = connected(project.set(setting, value));
        web.port.go_away();
        assert!(shim.call("echo", json!({})).contains("was not sent"));
        web.port.listen();
        assert!(shim.can_call());
    }
}

#[test]
fn a_restart_ends_the_session_and_says_so() {
    let mut project = Project::new();
    let (web, mut shim) = connected(&mut project);
    let ran = project.mcpmend(&["restart", "db"]);
    assert!(ran.code == 0 && ran.stdout.contains("It is back, with 1 tool"), "{ran:?}");
    assert!(shim.call("echo", json!({})).contains("is gone") && shim.can_call_once_told());
    assert_eq!((web.heard("DELETE"), web.heard("initialize")), (1, 2));
}

#[test]
fn a_call_with_a_refusal_of_its_own_is_not_sent_again_though_the_session_is_lost_just_then() {
    for status in [400, 404] {
        let mut project = Project::new();
        let (web, mut shim) = connected(project.set("MCPMEND_STATELESS", "db"));
        web.script(move |hit, _| {
            let refusal = |status, words| {
                response(status, "", &json!({ "error": { "code": -32000, "message": words } }).to_string())
            };
            let is_old = hit.headers.get("mcp-session-id")? == "session-1";
            is_old.then(|| {
                if hit.method() == "tools/call" {
                    refusal(400, "No row")
                } else {
                    refusal(status, "No session")
                }
            })
        });
        assert!(shim.call("echo", json!({})).contains("No row") && web.ledger().len() == 2);
        assert!(shim.can_call());
    }
}

#[test]
fn a_ping_that_hangs_or_is_refused_costs_no_call_and_no_session() {
    for status in [202, 400] {
        let mut project = Project::new();
        let (web, mut shim) = connected(&mut project);
        web.script(move |hit, _| match hit.method() {
            "ping" => Some(response(status, "", "")),
            _ => hit.arguments().get("fails").map(|_| response(504, "", "")),
        });
        assert!(shim.call("echo", json!({ "fails": true })).contains("may have run"));
        assert!(shim.can_call() && web.heard("initialize") == 1);
    }
}

#[test]
fn a_call_that_is_lost_after_its_server_has_gone_away_is_an_outage() {
    let mut project = Project::new();
    let (mut web, mut shim) = connected(project.set("MCPMEND_AUTO", false));
    web.script(|hit, mut stream| {
        hit.arguments().get("waits").map(|_| format!("{:?}", stream.read(&mut [0])))
    });
    wait_until("the stream to be asked for", || web.heard("GET") == 1);
    web.port.cut();
    let long = send_call(&mut shim, json!({ "waits": true }));
    wait_until("the call", || web.ledger().len() == 2);
    web.port.refuse();
    shim.ask("tools/list", json!({}));
    assert!(project.mcpmend(&["status"]).stdout.contains("! away"));
    web.port.cut();
    assert!(shim.answer(long).to_string().contains("may have run"));
    assert_eq!(project.mcpmend(&["status"]).code, 1);
}

#[test]
fn a_call_whose_refusal_differs_from_the_sessions_only_in_plain_text_is_not_sent_again() {
    let mut project = Project::new();
    let (web, mut shim) = connected(project.set("MCPMEND_STATELESS", "db"));
    web.script(|hit, _| {
        let words = if hit.method() == "tools/call" { "No row" } else { "No session" };
        (hit.headers.get("mcp-session-id")? == "session-1").then(|| response(400, "", words))
    });
    assert!(shim.call("echo", json!({})).contains("No row") && web.ledger().len() == 2);
    assert!(shim.can_call());
}

#[test]
fn a_number_in_a_refusals_text_does_not_hide_a_lost_session() {
    let mut project = Project::new();
    let (web, mut shim) = connected(project.set("MCPMEND_STATELESS", "db"));
    web.script(|hit, _| {
        (hit.headers.get("mcp-session-id")? == "session-1").then(|| response(404, "", "No session a-32601-b"))
    });
    assert!(shim.can_call());
}

#[test]
fn a_tool_list_that_fails_with_a_status_that_may_pass_is_asked_for_twice_more() {
    for (status, headers, failures, works) in [
        (429, "", 2, true),
        (429, "retry-after: 2\r\n", 1, true),
        (500, "", 1, true),
        (503, "", 2, true),
        (500, "", 3, false),
        (403, "", 1, false),
    ] {
        let (project, web) = (Project::new(), crate::rig::web::Web::start());
        let left = Mutex::new(0..failures);
        web.script(move |hit, _| {
            let fails = hit.method() == "tools/list" && left.lock().unwrap().next().is_some();
            fails.then(|| response(status, headers, ""))
        });
        let mut shim = Mcp::start(&project.bridge_to(&web.port.url()));
        shim.greet();
        let list = shim.send("tools/list", json!({}));
        assert_eq!(shim.answer(list)["result"].is_object(), works, "{status} {failures}");
        assert!(shim.can_call());
    }
}

#[test]
fn no_other_list_is_asked_for_again_after_a_429_and_none_after_a_long_retry_after() {
    let mut project = Project::new();
    let (web, mut shim) = connected(&mut project);
    for (method, headers) in [("prompts/list", ""), ("tools/list", "retry-after: 20\r\n")] {
        web.script(move |hit, _| (hit.method() == method).then(|| response(429, headers, "")));
        let (before, list) = (web.heard(method), shim.send(method, json!({})));
        assert!(shim.answer(list)["error"].is_object() && web.heard(method) == before + 1, "{method}");
    }
}
