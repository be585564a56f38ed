//! Every byte passes unchanged and in order.

use mcpmend::harness::{Harness, SECOND, Server};
use proptest::prelude::*;

use crate::{agent, seeded};

/// A healthy agent past its first turn, and how many bytes each side has had.
fn flowing() -> (Harness, usize, usize) {
    let mut agent = agent([Server::stdio("db")]).start();
    agent.say("hello");
    agent.run_for(2 * SECOND);
    let (to_client, to_cli) = (agent.client_output().len(), agent.cli_input().len());
    (agent, to_client, to_cli)
}

fn assert_passes(stream: &[u8], chunk: usize) {
    let (mut agent, to_client, to_cli) = flowing();
    for piece in stream.chunks(chunk) {
        agent.cli_writes(piece);
        agent.client_writes(piece);
    }
    agent.client_closes();
    agent.exit();
    assert!(agent.client_output()[to_client..] == *stream && agent.cli_input()[to_cli..] == *stream);
}

fn line(start: &str, bytes: usize) -> Vec<u8> {
    format!("{start}{}\"}}\n", "x".repeat(bytes)).into()
}

#[test]
fn huge_lines_deep_nesting_invalid_utf8_and_a_last_line_without_newline_pass() {
    let stream = [
        line(r#"{"type":"user","a":""#, 50 << 20),
        line(r#"{"result":""#, 9 << 20),
        format!(
            "{{\"type\":\"system\",\"subtype\":\"status\",\"a\":{}{}}}\n",
            "[".repeat(1 << 20),
            "]".repeat(1 << 20)
        )
        .into(),
        b"{\"type\":\"assistant\",\"a\":\"\xff\xfe\"}\r\n\n\0{\"type\":\"res".into(),
    ];
    assert_passes(&stream.concat(), 64 << 10);
}

#[test]
fn any_lines_in_any_pieces_pass() {
    let frames = prop::sample::select(vec![
        r#"{"type":"user","message":{"content":"hi"}}"#,
        r#"{"type":"assistant","message":{"content":[{"type":"tool_use","id":"t","name":"mcp__db__echo"}]}}"#,
        r#"{"type":"control_response","response":{"request_id":"mcpmend-2-1-1"}}"#,
        r#"{"type":"control_request","request_id":"a","request":{"subtype":"interrupt"}}"#,
        r#"{"type":"system","subtype":"session_state_changed","state":"idle"}"#,
        r#"{"is_error":true,"type":"result"}"#,
        "\n",
        "\n",
        "\r\n",
    ]);
    let piece = prop_oneof![4 => frames.prop_map(Vec::from), 1 => prop::collection::vec(any::<u8>(), 0..20)];
    proptest!(seeded(100), |(pieces in prop::collection::vec(piece, 0..30), chunk in 1..200usize)| {
        assert_passes(&pieces.concat(), chunk);
    });
}

#[test]
fn nothing_is_put_into_the_middle_of_a_long_line() {
    let long = line(r#"{"type":"user","a":""#, 1 << 20);
    let (first, rest) = long.split_at(100_000);

    let (mut agent, _, to_cli) = flowing();
    agent.client_writes(first);
    agent.load(&["new"]);
    agent.run_for(100 * SECOND);
    agent.client_writes(rest);
    let after = agent.cli_input()[to_cli..].strip_prefix(&*long).unwrap();
    assert!(String::from_utf8_lossy(after).contains("mcp_status"));

    let mut agent = crate::agent([Server::stdio("db").broken()]).start();
    agent.run_for(SECOND);
    let to_client = agent.client_output().len();
    agent.cli_writes(first);
    agent.configure(|settings| settings.auto = false);
    agent.cli_writes(rest);
    let after = agent.client_output()[to_client..].strip_prefix(&*long).unwrap();
    assert!(String::from_utf8_lossy(after).contains("gave_up"));
}

#[test]
fn an_answer_of_ours_is_taken_out_whatever_its_size_or_encoding() {
    let start = r#"{"type":"control_response","response":{"subtype":"success","request_id":"mcpmend-1-1-99","response":""#;
    let (mut agent, to_client, _) = flowing();
    for piece in [line(start, 9 << 20), [start.as_bytes(), b"\xff\\ud800\"}}\nnext\n"].concat(), start.into()]
        .concat()
        .chunks(64 << 10)
    {
        agent.cli_writes(piece);
    }
    agent.exit();
    assert_eq!(&agent.client_output()[to_client..], b"next\n");
}

#[test]
fn state_frames_are_taken_out_only_if_we_turned_them_on() {
    for (value, expected) in [("", 0), ("1", 2)] {
        let mut agent =
            agent([]).invocation(|cli| cli.envs([("CLAUDE_CODE_SDK_READS_SESSION_STATE", value)])).start();
        agent.say("hello");
        agent.run_for(SECOND);
        assert_eq!(
            String::from_utf8_lossy(agent.client_output()).matches("session_state_changed").count(),
            expected
        );
    }
}

#[test]
fn a_line_that_a_cli_left_unfinished_does_not_swallow_the_next_clis_first() {
    let (mut agent, to_client, _) = flowing();
    agent.cli_writes(b"{\"type\":\"assis");
    agent.respawn();
    agent.cli_writes(b"{}\n");
    assert_eq!(&agent.client_output()[to_client..], b"{\"type\":\"assis\n{}\n");
}

#[test]
fn what_the_client_sends_between_two_spawns_reaches_the_second() {
    let (mut agent, ..) = flowing();
    agent.exit();
    agent.say("call db");
    agent.run_for(SECOND);
    agent.respawn();
    agent.run_for(SECOND);
    assert_eq!(agent.calls(), [true]);
}

#[test]
fn only_control_lines_overtake_a_held_message() {
    let mut agent = agent([Server::stdio("db")]).start();
    let lines = b"{\"type\":\"user\"}\n{\"type\":\"assistant\"}\n\n{\"type\":\"user\"}\n";
    agent.client_writes(lines);
    agent.run_for(600);
    assert!(agent.cli_input().ends_with(lines));
}
