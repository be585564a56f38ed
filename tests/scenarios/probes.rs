//! What the answer to a probe proves, and servers that a probe would harm.

use mcpmend::Phase::{self, GaveUp, Healing};
use mcpmend::harness::{HOUR, Harness, MINUTE, SECOND, Seen, Server};
use mcpmend::status::Cause;
use serde_json::json;

use crate::policies::{COUSIN, load};
use crate::{agent, running, turn};

const NO_METHOD: &str = r#"Error POSTing to endpoint: {"jsonrpc":"2.0","id":429,"error":{"code":-32601,"message":"Method not found"}}"#;

const RATE_LIMITS: [&str; 5] = [
    "Error POSTing to endpoint: error code: 1015",
    "Error POSTing to endpoint: Too Many Requests",
    "Error POSTing to endpoint (HTTP 429): ",
    r#"Error POSTing to endpoint: {"error":"rate_limit_exceeded","hint":"per session"}"#,
    "Error POSTing to endpoint: Forbidden: API rate limit exceeded",
];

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

fn probes(agent: &Harness) -> usize {
    agent.times(|seen| matches!(seen, Seen::Probe(_))).len()
}

fn answering(server: Server, error: &str) -> Harness {
    running(agent([server.and(|server| server.probe_error = error.into())]))
}

fn is_left_alone(agent: &mut Harness) -> bool {
    agent.run_for(HOUR);
    turn(agent, "call s");
    agent.reconnects("s").is_empty() && agent.notices().is_empty() && agent.notes().is_empty()
}

#[test]
fn whatever_a_server_has_always_answered_is_no_outage() {
    let habits = [
        NO_METHOD,
        "Error POSTing to endpoint: ",
        "Error POSTing to endpoint: Forbidden",
        "Error POSTing to endpoint: no such method in this session",
        "Error POSTing to endpoint (HTTP 500): ",
        "Error POSTing to endpoint: Bad Gateway",
        "ECONNREFUSED 127.0.0.1:5432",
        "Request timed out",
        "Connection closed",
        "Not connected",
    ];
    for habit in habits {
        for server in [Server::remote("s"), Server::stdio("s")] {
            assert!(is_left_alone(&mut answering(server, habit)), "{habit}");
        }
    }
}

#[test]
fn nor_is_a_rate_limit_or_what_a_program_says_of_its_backend() {
    let backend =
        ["ECONNREFUSED: Unable to connect", "Error POSTing to endpoint: ", "mcp-remote: Unauthorized"];
    let cases = RATE_LIMITS.map(|error| (Server::remote("s"), error)).into_iter();
    for (server, error) in cases.chain(backend.map(|error| (Server::stdio("s"), error))) {
        let mut agent = running(agent([server]));
        agent.server("s").probe_error = error.into();
        assert!(is_left_alone(&mut agent), "{error}");
    }
}

#[test]
fn an_expired_session_is_repaired_whatever_the_usual_answer() {
    for usual in ["Method not found", NO_METHOD, "Error POSTing to endpoint: "] {
        let mut agent = answering(Server::remote("s"), usual);
        agent.server("s").probe_error =
            "Error POSTing to endpoint: Bad Request: No valid session ID provided".into();
        agent.run_for(MINUTE);
        assert_eq!(agent.states("s"), [Healing, Phase::Ok], "{usual}");
    }
}

#[test]
fn a_new_http_error_with_no_telling_words_has_to_last_and_gets_one_reconnect_when_the_agent_is_idle() {
    let mut agent = running(agent([Server::remote("s")]));
    agent.server("s").probe_error = "Error POSTing to endpoint: ".into();
    agent.run_for(52 * SECOND);
    agent.server("s").probe_error = "Method not found".into();
    agent.run_for(MINUTE);
    assert!(agent.notices().is_empty());

    agent.server("s").probe_error = "Error POSTing to endpoint: ".into();
    agent.say("work 600000");
    agent.run_for(9 * MINUTE);
    assert!(agent.notices().is_empty());
    agent.run_for(HOUR);
    assert_eq!((agent.states("s"), agent.reconnects("s").len()), (vec![Healing, Phase::Ok], 1));
}

#[test]
fn rejected_credentials_are_not_tried_again_in_any_wording_whenever_they_begin() {
    for error in REJECTIONS {
        let mut early = running(agent([Server::remote("s").broken().and(|s| s.error = error.into())]));
        let mut late = running(agent([Server::remote("s")]));
        *late.server("s") = early.server("s").clone();
        late.server("s").probe_error = "Error POSTing to endpoint: ".into();
        for (agent, tries) in [(&mut early, 0), (&mut late, 4)] {
            agent.run_for(HOUR);
            turn(agent, "hello");
            let made = agent.reconnects("s").len() + probes(agent);
            assert_eq!((agent.snapshot("s").cause, made), (Some(Cause::TokenRejected), tries), "{error}");
        }
    }
}

#[test]
fn a_probe_that_is_rejected_twice_is_reported_but_the_tools_stay_and_a_call_that_works_ends_that() {
    for usual in ["Method not found", "Error POSTing to endpoint: "] {
        let mut agent = answering(Server::remote("s"), usual);
        agent.server("s").probe_error = "Error POSTing to endpoint: Forbidden".into();
        agent.run_for(HOUR);
        assert_eq!((agent.snapshot("s").cause, probes(&agent)), (Some(Cause::TokenRejected), 1 + 2));

        agent.server("s").probe_error = usual.into();
        turn(&mut agent, "call s");
        assert_eq!(
            (agent.calls(), agent.states("s"), agent.reconnects("s").len()),
            (vec![true], vec![GaveUp, Phase::Ok], 0)
        );
    }
}

#[test]
fn with_a_headers_helper_it_gets_a_reconnect_which_fetches_new_credentials() {
    let mut agent = running(agent([Server::remote("s").and(|s| s.config["headersHelper"] = "token".into())]));
    agent.server("s").probe_error = "Error POSTing to endpoint: Unauthorized".into();
    agent.run_for(HOUR);
    assert_eq!(agent.states("s"), [Healing, Phase::Ok]);
}

#[test]
fn a_gateways_lasting_error_is_reported_but_costs_neither_the_tools_nor_the_session() {
    let mut agent = running(agent([Server::remote("s")]));
    agent.server("s").probe_error = "Error POSTing to endpoint: <h1>502 Bad Gateway</h1>".into();
    agent.run_for(HOUR);
    agent.server("s").probe_error = "Method not found".into();
    turn(&mut agent, "call s");
    assert_eq!(
        (agent.states("s"), agent.notes().len(), agent.reconnects("s").len()),
        (vec![Healing, GaveUp, Phase::Ok], 0, 0)
    );
}

#[test]
fn an_http_error_is_usual_only_while_its_words_are_the_same() {
    for (later, reconnects) in [("no route, request 9f2c-77", 0), ("key revoked", 1)] {
        let mut agent = answering(Server::remote("s"), "Error POSTing to endpoint: no route, request 1a-ab");
        agent.server("s").probe_error = format!("Error POSTing to endpoint: {later}");
        agent.run_for(HOUR);
        assert_eq!(agent.reconnects("s").len(), reconnects);
    }
}

#[test]
fn a_program_that_begins_to_answer_in_the_transports_words_is_replaced_only_once() {
    let mut agent = running(agent([Server::stdio("s")]));
    agent.server("s").probe_error = "Not connected".into();
    agent.run_for(HOUR);
    assert_eq!(agent.states("s"), [Healing, Phase::Ok]);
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

#[test]
fn a_program_that_dies_of_a_probe_is_tried_ahead_of_turn_1_and_no_more_under_any_policy_or_cli() {
    let mut agent = agent([Server::stdio("s").and(|s| s.dies_of_probes = true)]).start();
    turn(&mut agent, "call s");
    assert!(agent.times(|seen| matches!(seen, Seen::Probe(_)))[0] < agent.prompts()[0].at);
    agent.swap(load(&COUSIN)).unwrap();
    agent.run_for(SECOND);
    agent.respawn();
    assert!(is_left_alone(&mut agent) && probes(&agent) == 2);
}

#[test]
fn a_program_that_the_agent_may_have_called_gets_no_first_probe_but_a_failed_call_is_followed_up() {
    let mut agent = agent([Server::stdio("s")]).settings(|settings| settings.hold_seconds = 0).start();
    turn(&mut agent, "work 2000");
    agent.run_for(HOUR);
    assert_eq!(probes(&agent), 0);

    agent.server("s").kill();
    (0..2).for_each(|_| turn(&mut agent, "call s"));
    assert_eq!(agent.calls(), [false, true]);
}

#[test]
fn probes_go_on_after_a_swap_that_has_only_the_snapshot_to_go_by() {
    let mut agent = running(agent([Server::stdio("s")]));
    turn(&mut agent, "call s");
    agent.swap(load(&COUSIN)).unwrap();
    agent.server("s").freeze();
    agent.run_for(MINUTE);
    assert_eq!(agent.states("s"), [Healing, Phase::Ok]);
}

#[test]
fn a_server_that_the_network_does_not_reach_is_not_reconnected_and_so_keeps_its_tools() {
    let mut agent = running(agent([Server::remote("s")]));
    agent.server("s").go_away();
    agent.run_for(HOUR);
    assert_eq!((agent.states("s"), &*agent.snapshot("s").status), (vec![Healing, GaveUp], "connected"));

    agent.server("s").come_back();
    turn(&mut agent, "call s");
    assert_eq!((agent.calls(), agent.notes().len(), agent.reconnects("s").len()), (vec![true], 0, 0));
    assert_eq!(agent.states("s"), [Healing, GaveUp, Phase::Ok]);
}

/// Each case runs plain, and then once with each run of its words as an argument of another server.
#[test]
fn no_mask_changes_a_verdict() {
    let story = |argument: &str, error: &str, is_probe: bool| {
        let other = Server::stdio("other").and(|other| other.config["args"] = json!([argument]));
        let mut agent = running(agent([other, Server::remote("s")]));
        if is_probe {
            agent.server("s").probe_error = error.into();
        } else {
            agent.server("s").kill();
            (agent.server("s").failures, agent.server("s").error) = (u32::MAX, error.into());
        }
        agent.run_for(100 * SECOND);
        (agent.states("s"), agent.snapshot("s").cause, agent.reconnects("s").len())
    };
    let probed = [
        NO_METHOD,
        "Connection closed",
        "ECONNREFUSED: Unable to connect",
        "Error POSTing to endpoint: Unauthorized",
    ];
    let cases = probed.iter().chain(&RATE_LIMITS).map(|error| (error, true));
    for (error, is_probe) in
        cases.chain(REJECTIONS.iter().chain(&["Request timed out"]).map(|error| (error, false)))
    {
        let plain = story("", error, is_probe);
        let words: Vec<_> = error.split([' ', '"', ':', '(', ')']).collect();
        let pairs = words.windows(2).map(|pair| pair.join(" ")).filter(|pair| error.contains(pair));
        let singles = words.iter().chain(&["resource", "connected"]).map(|word| word.to_string());
        for argument in
            singles.chain(pairs).filter(|argument| argument.len() >= 8 && !argument.ends_with("_exceeded"))
        {
            assert_eq!(story(&argument, error, is_probe), plain, "{argument} in {error}");
        }
    }
}
