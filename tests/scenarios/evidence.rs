//! Servers with no shim: what the CLI's word, and the embedder's, are taken to show.

use mcpmend::HealOutcome;
use mcpmend::Phase::{self, GaveUp, Healing};
use mcpmend::harness::{HOUR, Harness, MINUTE, SECOND, Server};
use mcpmend::status::Cause;
use serde_json::json;

use crate::{agent, running, turn};

const REJECTIONS: [&str; 9] = [
    "HTTP 404 dialing http://127.0.0.1:1[redacted]?key=REDACTED",
    "HTTP 500 trying to load OAuth metadata from http://127.0.0.1:1/.well-known/oauth-authorization-server",
    "Server rejected the configured Authorization header (HTTP 401). Check that the token is valid",
    "Server rejected the Authorization header minted by the configured headersHelper (HTTP 403).",
    "Dynamic Client Registration rejected (HTTP 404): ",
    "WebSocket connection to 'ws://127.0.0.1:1' failed: Expected 101 status code: 401",
    "SSE error: Non-200 status code (403)",
    "HTTP 404: Invalid OAuth error response: SyntaxError: JSON Parse error",
    "Incompatible auth server: does not support dynamic client registration",
];

fn db() -> Harness {
    agent([Server::stdio("db")])
}

#[test]
fn a_healthy_pane_asks_nothing_once_its_programs_are_up() {
    let mut agent = running(db());
    let before = agent.timeline().len();
    agent.run_for(HOUR);
    assert!(agent.timeline().len() == before && agent.client_output().is_empty());
}

#[test]
fn a_remote_server_that_the_cli_loses_in_a_long_turn_is_noticed_within_a_minute() {
    let mut agent = running(agent([Server::remote("web")]));
    agent.say("work 3600000");
    agent.run_for(10 * MINUTE);
    assert!(agent.notices().is_empty() && agent.reconnects("web").is_empty());
    agent.server("web").status = Some("failed".into());
    agent.run_for(MINUTE + SECOND);
    assert_eq!(agent.states("web")[0], Healing);
}

#[test]
fn a_program_that_the_cli_has_lost_is_reconnected_after_the_failed_call() {
    for agent in [db(), db().old_cli()] {
        let mut agent = running(agent);
        agent.server("db").kill();
        (0..2).for_each(|_| turn(&mut agent, "call db"));
        assert_eq!((agent.calls(), agent.states("db")), (vec![false, true], vec![Healing, Phase::Ok]));
    }
}

#[test]
fn a_tool_that_fails_in_the_clis_own_words_is_no_outage() {
    let mut agent = running(db());
    let call = json!({ "type": "tool_use", "id": "x", "name": "mcp__db__echo" });
    let error = "MCP server \"db\" is not connected";
    let result = json!({ "type": "tool_result", "tool_use_id": "x", "is_error": true, "content": error });
    for (kind, block) in [("assistant", call), ("user", result)] {
        let frame =
            json!({ "type": kind, "message": { "content": [block] }, "tool_result_meta": [{ "id": "x" }] });
        agent.cli_writes(format!("{frame}\n").as_bytes());
    }
    agent.run_for(HOUR);
    assert!(agent.notices().is_empty() && agent.reconnects("db").is_empty());
}

#[test]
fn with_auto_off_a_status_that_lies_is_no_recovery() {
    let mut agent = running(db().settings(|settings| settings.auto = false));
    agent.server("db").kill();
    turn(&mut agent, "call db");
    agent.request(json!({ "subtype": "reload_plugins" }));
    agent.run_for(HOUR);
    assert_eq!((agent.states("db"), &*agent.snapshot("db").status), (vec![GaveUp], "connected"));
}

#[test]
fn a_server_that_the_network_does_not_reach_is_reported_but_not_reconnected_and_so_keeps_its_tools() {
    let mut agent = running(agent([Server::remote("s")]));
    agent.server("s").go_away();
    turn(&mut agent, "call s");
    assert_eq!(agent.states("s"), [Healing]);
    agent.run_for(HOUR);
    turn(&mut agent, "call s");

    agent.server("s").come_back();
    turn(&mut agent, "call s");
    assert_eq!(
        (agent.calls(), agent.notes().len(), agent.reconnects("s").len()),
        (vec![false, false, true], 0, 0)
    );
    assert_eq!(agent.states("s"), [Healing, GaveUp, Phase::Ok]);
}

#[test]
fn a_person_can_have_such_a_server_reconnected() {
    let mut agent = running(agent([Server::remote("s")]));
    agent.server("s").go_away();
    turn(&mut agent, "call s");
    agent.server("s").come_back();
    assert_eq!(agent.heal(None), HealOutcome::Started);
    agent.run_for(SECOND);
    assert_eq!((agent.states("s"), agent.reconnects("s").len()), (vec![Healing, Phase::Ok], 1));
}

#[test]
fn a_remote_server_that_the_cli_has_no_connection_to_is_reconnected_unless_the_cli_is_doing_that() {
    for (status, reconnects) in [(None, 1), (Some("pending"), 0)] {
        let mut agent = running(agent([Server::remote("s")]));
        agent.server("s").kill();
        agent.say("call s");
        agent.run_for(50);
        agent.server("s").status = status.map(Into::into);
        agent.run_for(HOUR);
        assert_eq!(agent.reconnects("s").len(), reconnects);
    }
}

#[test]
fn rejected_credentials_are_not_tried_again_in_any_wording() {
    for error in REJECTIONS {
        let mut agent = running(agent([Server::remote("s").broken().and(|s| s.error = error.into())]));
        agent.run_for(HOUR);
        turn(&mut agent, "hello");
        assert_eq!(
            (agent.snapshot("s").cause, agent.reconnects("s").len()),
            (Some(Cause::TokenRejected), 0),
            "{error}"
        );
    }
}

#[test]
fn an_error_that_may_hide_a_rejection_gets_a_bounded_number_of_tries() {
    for error in
        ["Unexpected end of JSON input", "[object ErrorEvent]", "Error dialing ws://a[redacted]?b=REDACTED"]
    {
        let mut agent = running(agent([Server::remote("s").broken().and(|s| s.error = error.into())]));
        agent.run_for(HOUR);
        (0..20).for_each(|_| turn(&mut agent, "hello"));
        assert_eq!(agent.reconnects("s").len(), 2 + 5 + 2, "{error}");
    }
}

#[test]
fn other_errors_that_happen_to_have_those_words_are_tried_again() {
    let errors = [
        "MCP endpoint not found at https://oauth.example.com. Check the URL in your MCP config.",
        "SdkHttpError dialing http://127.0.0.1:1[redacted]?key=REDACTED (CLIENT_HTTP_NOT_IMPLEMENTED)",
        "getaddrinfo EAI_AGAIN oauth.example.com",
        "Error POSTing to endpoint: the OAuth service is down",
    ];
    for error in errors {
        let agent = running(agent([Server::remote("s").failing(1).and(|s| s.error = error.into())]));
        assert_eq!(agent.states("s"), [Healing, Phase::Ok], "{error}");
    }
}

/// Each case runs plain, and then once with each run of its words as an argument of another server.
#[test]
fn no_mask_changes_a_verdict() {
    let story = |argument: &str, error: &str| {
        let other = Server::stdio("other").and(|other| other.config["args"] = json!([argument]));
        let agent = running(agent([other, Server::remote("s").broken().and(|s| s.error = error.into())]));
        (agent.states("s"), agent.snapshot("s").cause, agent.reconnects("s").len())
    };
    for error in REJECTIONS.iter().chain(&["Request timed out"]) {
        let plain = story("", error);
        let words: Vec<_> = error.split([' ', '"', ':', '(', ')']).collect();
        let pairs = words.windows(2).map(|pair| pair.join(" ")).filter(|pair| error.contains(pair));
        for argument in words.iter().map(|word| word.to_string()).chain(pairs).filter(|it| it.len() >= 8) {
            assert_eq!(story(&argument, error), plain, "{argument} in {error}");
        }
    }
}

#[test]
fn the_hosts_word_that_a_server_is_dead_is_a_fact_which_ends_its_call() {
    for auto in [true, false] {
        let db = Server::stdio("db").and(|db| db.config["env"] = json!({ "KEY": "the-secret" }));
        let mut agent = running(agent([db]).settings(|settings| settings.auto = auto));
        agent.say("call db 3600000");
        agent.run_for(SECOND);
        agent.report_dead("db", "no heartbeat from the-secret");
        agent.run_for(SECOND);
        assert_eq!(
            agent.notices()[0].error.as_deref(),
            Some("the host reports it dead: no heartbeat from ***")
        );
        if !auto {
            assert!(agent.reconnects("db").is_empty() && agent.status().long_calls.len() == 1);
            agent.heal(None);
            agent.run_for(SECOND);
        }
        assert_eq!((agent.reconnects("db").len(), agent.snapshot("db").phase), (1, Phase::Ok));

        // The report does not outlast the repair.
        agent.request(json!({ "subtype": "interrupt" }));
        agent.say("call db 90000");
        agent.run_for(SECOND);
        agent.replace("db", false);
        agent.run_for(MINUTE);
        assert_eq!(agent.reconnects("db").len(), 1);
    }
}

#[test]
fn a_call_keeps_a_reconnect_back_in_whichever_order_its_keys_come() {
    let [kind, id, name, input] = [
        r#""type":"tool_use""#,
        r#""id":"t""#,
        r#""name":"mcp__db__echo""#,
        r#""input":{"id":"u","name":"x"}"#,
    ];
    for keys in
        [[kind, id, name, input], [id, input, name, kind], [id, kind, name, input], [kind, input, id, name]]
    {
        let mut agent = running(db());
        agent.say("think 60000");
        agent.run_for(SECOND);
        let block = keys.join(",");
        agent.cli_writes(
            format!("{{\"type\":\"assistant\",\"message\":{{\"content\":[{{{block}}}]}}}}\n").as_bytes(),
        );
        agent.replace("db", false);
        agent.run_for(10 * SECOND);
        assert!(agent.reconnects("db").is_empty(), "{block}");
    }
}

#[test]
fn with_only_every_other_server_is_left_alone() {
    let servers = ["db", "other"].map(|name| Server::stdio(name).failing(1));
    let agent = running(agent(servers).settings(|settings| settings.only = vec!["db".into()]));
    assert_eq!(
        ["db", "other"].map(|name| (agent.reconnects(name).len(), agent.states(name).len())),
        [(1, 2), (0, 0)]
    );
    assert!(agent.snapshot("other").ignored);
}

#[test]
fn a_host_that_keeps_reporting_a_server_dead_gets_a_bounded_ladder() {
    let mut agent = running(agent([Server::stdio("db")]));
    for _ in 0..3600 {
        agent.report_dead("db", "no heartbeat");
        agent.run_for(SECOND);
    }
    let (reconnects, notices) = (agent.reconnects("db").len(), agent.notices().len());
    assert!((2..=7).contains(&reconnects) && notices <= 16, "{reconnects} reconnects, {notices} notices");
    assert_eq!(agent.snapshot("db").cause, Some(Cause::Flapping));
}

#[test]
fn a_result_that_is_too_long_to_read_is_no_sign_that_its_call_worked() {
    let mut agent = running(agent([Server::stdio("db")]).settings(|settings| settings.auto = false));
    agent.report_dead("db", "no heartbeat");
    for (id, padding, phase) in [("long", 20_000, Phase::GaveUp), ("short", 10, Phase::Ok)] {
        let call = json!({ "type": "tool_use", "id": id, "name": "mcp__db__echo" });
        let frame = json!({ "type": "assistant", "message": { "content": [call] } });
        agent.cli_writes(format!("{frame}\n").as_bytes());
        let head = format!(r#"{{"type":"user","tool_use_id":"{id}","content":"{}"#, "x".repeat(padding));
        agent.cli_writes(head.as_bytes());
        agent.cli_writes(format!("\",\"is_error\":{}}}\n", id == "long").as_bytes());
        assert_eq!(agent.snapshot("db").phase, phase, "{id}");
    }
}

#[test]
fn a_long_error_that_comes_in_pieces_ends_its_call() {
    let mut agent = running(db());
    agent.say("think 3600000");
    let call = json!({ "type": "tool_use", "id": "toolu_x", "name": "mcp__db__echo", "input": {} });
    let error = json!({ "type": "tool_result", "content": "x".repeat(30_000), "is_error": true, "tool_use_id": "toolu_x" });
    for (kind, block) in [("assistant", call), ("user", error)] {
        let line = format!("{}\n", json!({ "type": kind, "message": { "content": [block] } }));
        line.as_bytes().chunks(10_000).for_each(|piece| agent.cli_writes(piece));
    }
    agent.run_for(10 * MINUTE);
    assert_eq!(agent.status().long_calls.len(), 0);
}

#[test]
fn a_call_that_hangs_is_shown_and_only_force_cuts_it() {
    let mut agent = running(db().settings(|settings| settings.cut_after_seconds = 300));
    agent.server("db").hang();
    agent.say("call db");
    agent.run_for(SECOND);
    agent.replace("db", false);
    agent.run_for(HOUR - SECOND);
    assert_eq!((agent.reconnects("db").len(), agent.status().long_calls[0].seconds), (0, 3600));
    agent.replace("db", true);
    agent.run_for(5 * SECOND);
    assert_eq!((agent.snapshot("db").phase, agent.reconnects("db").len()), (Phase::Ok, 1));
}

#[test]
fn a_reconnect_that_is_asked_for_waits_for_the_call_and_is_no_episode_even_with_repairs_off() {
    let mut agent = running(db().settings(|it| it.auto = false));
    let began = agent.now();
    turn(&mut agent, "call db 60000");
    agent.replace("db", false);
    agent.run_for(2 * MINUTE);
    let [at] = agent.reconnects("db")[..] else { panic!("{:?}", agent.timeline()) };
    assert_eq!(((at - began) / SECOND, agent.calls(), agent.notices().len()), (60, vec![true], 0));
}

#[test]
fn time_does_not_count_while_a_pipe_is_blocked_or_the_machine_sleeps() {
    for pause in [Harness::block_for, Harness::sleep_for] {
        let mut agent = agent([Server::stdio("db").failing(1)]).start();
        agent.deliver_answers(|subtype| {
            vec![if subtype == "mcp_reconnect" { 10 * MINUTE + 5 * SECOND } else { 0 }]
        });
        agent.run_for(2 * SECOND);
        pause(&mut agent, 10 * MINUTE);
        agent.run_for(MINUTE);
        assert_eq!(agent.states("db"), [Healing, Phase::Ok]);
        assert_eq!(agent.status().tried[0].error, None, "the answer was waited for");
    }
}
