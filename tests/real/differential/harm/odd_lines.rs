//! Lines and signals that are odd, and end neither a server nor its supervision.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;

use super::both;
use crate::rig::{Signal, is_lazy_run, signal, wait_until};

#[test]
fn after_a_line_that_is_no_json_and_a_sighup_that_it_survives_a_server_is_still_healed() {
    let works = both(json!({}), |side| {
        let mut client = side.client().connected();
        client.process.write("this is no JSON\n");
        signal(client.process.pid(), Signal::HUP);
        wait_until("the signal", || side.db.heard("SIGHUP") == 1);
        let before = client.can_call();
        (before, side.is_shimmed && (side.db.kill(), client.can_call_once_told()).1)
    });
    assert_eq!(works, [(true, false), (true, true)]);
}

#[test]
fn a_result_with_nan_is_the_only_answer_and_a_log_line_with_the_id_is_none() {
    let answers = both(json!({}), |side| {
        let mut client = side.client().connected();
        let mark = client.process.mark();
        client.send("tools/call", json!({ "name": "echo", "arguments": { "nan": true } }));
        client.send("tools/call", json!({ "name": "echo", "arguments": { "log_and_die": true } }));
        client.process.try_wait_from(mark, std::time::Duration::from_secs(120), |it| {
            it["id"] == 4 && it["result"].is_object()
        });
        let frames = client.process.frames().split_off(mark);
        Vec::from_iter(
            frames.iter().map(|frame| (frame["id"].as_u64(), frame.to_string().contains("may have run"))),
        )
    });
    // This client can't read the line with the NaN.
    assert_eq!(answers[0], [(None, false), (Some(4), false)]);
    assert_eq!(answers[1], [(None, false), (Some(4), false), (Some(4), true)]);
}

#[test]
fn an_answer_of_140_mb_is_delivered_under_a_limit_of_256_mb_on_memory() {
    for limit in ["-v", "-d"] {
        let lengths = both(json!({}), |side| {
            let server = side.command(&side.db.with_habits());
            let shell = side.project.invocation("sh").args([
                "-c",
                &format!(r#"ulimit {limit} 262144; exec "$@""#),
                "sh",
            ]);
            let mut command = shell.args([server.program]).args(server.args).command();
            let mut child =
                command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
            let (mut stdin, stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
            let mut answers = BufReader::new(stdout).split(b'\n');
            let lengths = [
                json!({ "id": 1, "method": "initialize", "params": { "protocolVersion": "2025-06-18" } }),
                json!({ "id": 2, "method": "tools/call", "params": { "arguments": { "bytes": 140_000_000 } } }),
                json!({ "id": 3, "method": "tools/call" }),
            ]
            .map(|request| {
                writeln!(stdin, "{request}").unwrap();
                answers.next().unwrap().unwrap().len()
            });
            drop(stdin);
            // A lazy server's handshake gains `listChanged`.
            let handshake = (!is_lazy_run()).then_some(lengths[0]);
            (([lengths[1], lengths[2]], handshake), child.wait().unwrap().code())
        });
        assert!(lengths[0] == lengths[1] && lengths[0].0.0[0] > 140_000_000, "{limit}: {lengths:?}");
    }
}
