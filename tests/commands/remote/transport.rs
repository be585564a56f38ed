//! Streamable HTTP, as far as the official servers don't show it.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::json;

use super::{connected, send_call};
use crate::rig::mcp::Mcp;
use crate::rig::web::{STREAM, Web, response};
use crate::rig::{Project, Signal, run, signal, wait_until};

#[test]
fn each_request_has_the_session_and_a_well_server_gets_no_other() {
    let mut project = Project::new();
    let (web, mut shim) = connected(&mut project);
    wait_until("the stream to be asked for", || web.heard("GET") == 1);
    signal(shim.process.pid(), Signal::TERM);
    shim.process.exit();
    let hits = web.hits();
    let methods = Vec::from_iter(hits.iter().map(|hit| hit.method()).filter(|method| *method != "GET"));
    assert_eq!(methods, ["initialize", "notifications/initialized", "tools/list", "tools/call", "DELETE"]);
    for hit in &hits[1..] {
        assert_eq!(
            [&hit.headers["mcp-session-id"], &hit.headers["mcp-protocol-version"]],
            ["session-1", "2025-06-18"]
        );
    }
}

#[test]
fn a_client_that_writes_all_at_once_gets_every_answer_with_its_bytes() {
    let (project, web) = (Project::new(), Web::start());
    let answer = "{\"id\": 2,\r\n \"result\": {\"n\": 1.0e400, \"s\": \"\\u00e9\"}, \"jsonrpc\": \"2.0\"}";
    web.script(move |hit, _| {
        (hit.method() == "tools/list").then(|| response(200, "", &format!("\u{feff}{answer}\n")))
    });
    let lines = [
        json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": { "protocolVersion": "2025-06-18" } }),
        json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
        json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/list" }),
    ];
    let ran =
        run(&project.bridge_to(&web.port.url()), lines.map(|line| format!("{line}\n")).concat().as_bytes());
    assert_eq!((ran.code, ran.stdout.lines().nth(1)), (0, Some(&*answer.replace("\r\n", "  "))), "{ran:?}");
}

#[test]
fn a_broken_stream_is_resumed_and_its_call_is_not_sent_again() {
    let mut project = Project::new();
    let (web, mut shim) = connected(&mut project);
    let refusals = std::sync::Mutex::new(vec![429, 500, 503]);
    web.script(move |hit, _| match (hit.method(), hit.headers.get("last-event-id")) {
        ("tools/call", _) => {
            Some(format!("{STREAM}retry: 10\nid: {}\ndata:\n\nid: torn\ndata: {{", hit.body["id"]))
        }
        ("GET", Some(_)) if let Some(status) = refusals.lock().unwrap().pop() => {
            Some(response(status, "", ""))
        }
        ("GET", Some(id)) if id == "4" => {
            Some(format!("{STREAM}data: {{\"jsonrpc\":\"2.0\",\"id\":4,\"result\":\"echoed\"}}\n\n"))
        }
        _ => None,
    });
    assert!(shim.can_call());
    assert!(shim.call("echo", json!({})).contains("may have run"));
    assert_eq!(web.heard("tools/call"), 3);
}

#[test]
fn a_server_that_turns_a_resumption_down_is_asked_only_a_few_times_and_never_before_its_retry_after() {
    for (status, headers, asks) in
        [(500, "", 5), (429, "retry-after: 600\r\n", 1), (503, "retry-after: 600\r\n", 1)]
    {
        let mut project = Project::new();
        let (web, mut shim) = connected(&mut project);
        web.script(move |hit, _| match hit.method() {
            "tools/call" => Some(format!("{STREAM}retry: 10\nid: 1\ndata:\n\n")),
            _ => hit.headers.contains_key("last-event-id").then(|| response(status, headers, "")),
        });
        assert!(shim.call("echo", json!({})).contains("may have run"));
        assert_eq!(web.hits().iter().filter(|hit| hit.headers.contains_key("last-event-id")).count(), asks);
    }
}

#[test]
fn an_answer_outlasts_some_seconds_of_refusals_and_a_long_retry_after() {
    for (headers, seconds) in [("", 3), ("retry-after: 26\r\n", 26)] {
        let mut project = Project::new();
        let (web, mut shim) = connected(&mut project);
        let first_refusal = std::sync::OnceLock::new();
        web.script(move |hit, _| match (hit.method(), hit.headers.get("last-event-id")) {
            ("tools/call", _) => Some(format!("{STREAM}retry: 10\nid: {}\ndata:\n\n", hit.body["id"])),
            (_, Some(_))
                if first_refusal.get_or_init(std::time::Instant::now).elapsed().as_secs() < seconds =>
            {
                Some(response(429, headers, ""))
            }
            (_, id) => Some(format!(
                "{STREAM}data: {{\"jsonrpc\":\"2.0\",\"id\":{},\"result\":\"echoed\"}}\n\n",
                id?
            )),
        });
        assert!(shim.can_call(), "{headers}");
    }
}

#[test]
fn the_stream_for_pushes_waits_for_its_retry_after() {
    let (project, web) = (Project::new(), Web::start());
    let refusals = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
    let times = refusals.clone();
    web.script(move |hit, _| match hit.headers.get("last-event-id") {
        Some(_) => {
            times.lock().unwrap().push(std::time::Instant::now());
            Some(response(429, "retry-after: 1\r\n", ""))
        }
        None => (hit.verb == "GET").then(|| format!("{STREAM}retry: 10\nid: 1\n\n")),
    });
    let _shim = Mcp::start(&project.bridge_to(&web.port.url())).connected();
    wait_until("the second refusal", || refusals.lock().unwrap().len() > 1);
    let times = refusals.lock().unwrap();
    assert!((times[1] - times[0]).as_secs() >= 1);
}

#[test]
fn the_stream_for_pushes_is_opened_again_and_shows_a_server_that_is_away() {
    let (project, mut web) = (Project::new(), Web::start());
    web.script(|hit, _| {
        let after = hit.headers.get("last-event-id").map_or("none", String::as_str);
        let push =
            json!({ "jsonrpc": "2.0", "method": "notifications/message", "params": { "after": after } });
        (hit.verb == "GET").then(|| format!("{STREAM}retry: 10\nid: 7\ndata: {push}\n\n"))
    });
    let shim = Mcp::start(&project.bridge_to(&web.port.url())).connected();
    shim.process.wait_from(0, |message| message["params"]["after"] == "7");
    web.port.go_away();
    wait_until("the status", || project.mcpmend(&["status"]).stdout.contains("! away"));
}

#[test]
fn in_the_new_era_a_request_has_its_headers_and_closing_its_stream_cancels_it() {
    let (project, web, is_closed) = (Project::new(), Web::start(), Arc::new(AtomicBool::new(false)));
    let own = is_closed.clone();
    web.script(move |hit, mut stream| {
        let schema = json!({ "properties": { "region": { "type": "string", "x-mcp-header": "Region" } } });
        Some(match hit.method() {
            "tools/list" => response(
                200,
                "",
                &hit.answer(json!({ "tools": [{ "name": "echo", "inputSchema": schema }] })),
            ),
            "tools/call" => {
                let _ = (stream.write_all(STREAM.as_bytes()), stream.read(&mut [0]));
                own.store(true, Relaxed);
                String::new()
            }
            _ => response(
                404,
                "",
                &json!({ "jsonrpc": "2.0", "id": null, "error": { "code": -32601, "message": "No" } })
                    .to_string(),
            ),
        })
    });
    let (mut shim, meta) = (
        Mcp::start(&project.bridge_to(&web.port.url())),
        json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28" }),
    );
    shim.ask("tools/list", json!({ "_meta": meta }));
    assert_eq!(
        shim.ask("odd/method", json!({ "_meta": meta }))["error"],
        json!({ "code": -32601, "message": "No" })
    );
    let call =
        shim.send("tools/call", json!({ "name": "echo", "arguments": { "region": "eu" }, "_meta": meta }));
    wait_until("the call", || web.heard("tools/call") == 1);
    shim.process.write(&format!(
        "{}\n",
        json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": call } })
    ));
    wait_until("the stream's end", || is_closed.load(Relaxed));
    let hits = web.hits();
    let headers = ["mcp-protocol-version", "mcp-method", "mcp-name", "mcp-param-region"]
        .map(|name| &hits[2].headers[name]);
    assert_eq!((headers.map(String::as_str), hits.len()), (["2026-07-28", "tools/call", "echo", "eu"], 3));
}

#[test]
fn a_call_that_is_cancelled_while_it_waits_never_runs() {
    let mut project = Project::new();
    let (mut web, mut shim) = connected(&mut project);
    web.port.go_away();
    let call = send_call(&mut shim, json!({ "cancelled": true }));
    wait_until("a try", || project.pane()["servers"][0]["restarts"].as_u64() > Some(0));
    shim.process.write(&format!(
        "{}\n",
        json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": call } })
    ));
    shim.ask("ping", json!({}));
    web.port.listen();
    assert!(shim.can_call());
    assert_eq!(web.ledger(), [json!({}), json!({})]);
}

#[test]
fn a_server_of_the_old_era_does_not_know_discover_whatever_its_status() {
    for status in [400, 401, 404, 500, 502] {
        let (project, web) = (Project::new(), Web::start());
        web.script(move |hit, _| (hit.method() == "server/discover").then(|| response(status, "", "no")));
        let mut shim = Mcp::start(&project.bridge_to(&web.port.url()));
        let meta = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28" });
        assert_eq!(shim.ask("server/discover", json!({ "_meta": meta }))["error"]["code"], -32601);
        let mut shim = shim.connected();
        assert!(shim.can_call() && project.pane()["counters"]["episodes"] == 0);
    }
}

#[test]
fn a_stream_for_pushes_that_fails_alone_is_no_outage() {
    let (project, web) = (Project::new(), Web::start());
    web.script(|hit, _| {
        let is_first = !hit.headers.contains_key("last-event-id");
        (hit.verb == "GET")
            .then(|| if is_first { format!("{STREAM}retry: 10\nid: 1\n\n") } else { response(504, "", "") })
    });
    let mut shim = Mcp::start(&project.bridge_to(&web.port.url())).connected();
    wait_until("the stream to fail twice", || web.heard("GET") > 2);
    assert!(shim.can_call() && project.pane()["servers"][0]["restarts"] == 0);
}

#[test]
fn a_call_that_follows_the_handshake_at_once_finds_the_stream_for_pushes_open() {
    let (project, web) = (Project::new(), Web::start());
    let lines = [
        json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": { "protocolVersion": "2025-06-18" } }),
        json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
        json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/call" }),
    ];
    for round in 1..=10 {
        run(
            &project.bridge_to(&web.port.url()),
            lines.each_ref().map(|line| format!("{line}\n")).concat().as_bytes(),
        );
        let hits = web.hits();
        assert_eq!(
            Vec::from_iter(hits[5 * round - 3..].iter().map(|hit| hit.method())),
            ["GET", "tools/call", "DELETE"]
        );
    }
}
