//! Throughput and round trips, around a stand-in for the CLI that is never the bottleneck.

use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::process::{Child, ChildStdin, ChildStdout, Stdio};
use std::time::Instant;

use mcpmend::{Invocation, STREAM_JSON_ARGS, user_message};
use serde_json::{Value, json};

use crate::Target::{AtLeast, AtMost};
use crate::rig::{Project, WRAPPER};
use crate::{answer, compare, in_turns, median, micros, quantile};

const REPEATS: usize = 8;

/// By bytes, about two fifths deltas, two fifths tool results of 1 to 32 KB, and a fifth results of 4 MB.
fn mix() -> Vec<u8> {
    calls((0..1500).map(|call| {
        let size = if call % 500 == 250 { 4 << 20 } else { (1 + call * 7 % 32) << 10 };
        let name = if call % 2 == 0 { "mcp__server3__tool" } else { "Read" };
        (64, name, "    let name = \"a line of code\";\n".repeat(size / 36).into())
    }))
}

/// 200 small deltas for each MCP result of 50 KB, which is JSON in a text and so full of escapes.
fn escapes() -> Vec<u8> {
    let row = json!({ "id": 1, "name": "an \"item\"", "path": "C:\\items\\a", "is_error": false, "tags": ["a", "b"] });
    let content = json!([{ "type": "text", "text": format!("{:#}", json!(vec![row; 320])) }]);
    calls((0..600).map(|_| (200, "mcp__server3__tool", content.clone())))
}

/// Each call comes after its number of deltas, and has its tool's name and its result.
fn calls(calls: impl Iterator<Item = (usize, &'static str, Value)>) -> Vec<u8> {
    let uuid = "0b7c3f0e-8a5d-4c57-9d0e-3f1f6f0c2a11";
    let delta = json!({ "type": "content_block_delta", "index": 0, "delta": { "type": "text_delta", "text": "a few more words" } });
    let delta = json!({ "type": "stream_event", "event": delta, "session_id": uuid, "parent_tool_use_id": null, "uuid": uuid });
    let (mut bytes, delta) = (Vec::new(), format!("{delta}\n"));
    for (number, (deltas, name, content)) in calls.enumerate() {
        let id = format!("toolu_{number:024}");
        let block = json!({ "type": "tool_use", "id": id, "name": name, "input": {} });
        let result = json!({ "tool_use_id": id, "type": "tool_result", "content": content });
        bytes.extend(delta.repeat(deltas).bytes());
        for (kind, block) in [("assistant", block), ("user", result)] {
            writeln!(bytes, "{}", json!({ "type": kind, "message": { "content": [block] }, "uuid": uuid }))
                .unwrap();
        }
    }
    bytes
}

pub fn fake_cli() {
    let (mix, escapes, mut stdout) = (mix(), escapes(), std::fs::File::create("/dev/stdout").unwrap());
    for line in io::stdin().lines().map(Result::unwrap) {
        if line.contains("control_request") {
            stdout.write_all(answer(&serde_json::from_str(&line).unwrap(), "connected").as_bytes()).unwrap();
        } else if line.contains("flood") {
            let stream = if line.contains("escapes") { &escapes } else { &mix };
            (0..REPEATS).for_each(|_| stdout.write_all(stream).unwrap());
        } else {
            stdout.write_all(b"{\"type\":\"stream_event\",\"event\":{\"type\":\"message_stop\"}}\n").unwrap();
        }
    }
}

pub fn parsing_relay() {
    let (mut input, mut output) = (
        BufReader::with_capacity(64 << 10, io::stdin()),
        BufWriter::with_capacity(64 << 10, std::fs::File::create("/dev/stdout").unwrap()),
    );
    let mut line = Vec::new();
    while input.read_until(b'\n', &mut line).unwrap() > 0 {
        std::hint::black_box(serde_json::from_slice::<Value>(&line).unwrap());
        output.write_all(&std::mem::take(&mut line)).unwrap();
        if input.buffer().is_empty() {
            output.flush().unwrap();
        }
    }
}

struct Client {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Client {
    fn start(invocation: &Invocation) -> Self {
        let mut child = invocation.command().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (input, output) =
            (child.stdin.take().unwrap(), BufReader::with_capacity(64 << 10, child.stdout.take().unwrap()));
        let mut client = Self { child, input, output };
        client.round_trip(&user_message("ping"));
        client
    }

    fn round_trip(&mut self, message: &str) -> f64 {
        let began = Instant::now();
        self.input.write_all(message.as_bytes()).unwrap();
        assert!(self.output.skip_until(b'\n').unwrap() > 0);
        micros(began.elapsed())
    }

    /// In MB/s.
    fn flood(&mut self, order: &str, bytes: usize) -> f64 {
        let (began, mut left) = (Instant::now(), bytes);
        self.input.write_all(user_message(order).as_bytes()).unwrap();
        while left > 0 {
            let count = self.output.fill_buf().unwrap().len();
            assert!(count > 0);
            self.output.consume(count);
            left -= count;
        }
        bytes as f64 / micros(began.elapsed())
    }
}

pub fn run() {
    let (mut project, own) = (Project::new(), std::env::current_exe().unwrap().display().to_string());
    let cli = project.script("fake-cli", &format!("exec {own} fake-cli"));
    project.set("MCPMEND_CLAUDE", &cli);
    let between =
        |relay: &str| project.invocation("/bin/sh").args(["-c", &format!("{relay} | {cli} | {relay}")]);
    let contestants = [
        project.invocation(WRAPPER).args(STREAM_JSON_ARGS),
        between("cat"),
        between(&format!("{own} parsing-relay")),
    ];
    let mut clients = contestants.each_ref().map(Client::start);

    let bytes = mix().len() * REPEATS;
    let [ours, cat, parsing] =
        in_turns(9, |index| clients[index].flood("flood", bytes)).map(|samples| median(&samples));
    compare("Relay throughput", "MB/s", ours, ("`cat`", cat), AtLeast(0.7));
    compare("Relay throughput", "MB/s", ours, ("a parsing relay", parsing), AtLeast(4.0));
    let bytes = escapes().len() * REPEATS;
    let [ours, cat] =
        in_turns(9, |index| clients[index].flood("flood of escapes", bytes)).map(|it| median(&it));
    compare("The same, deltas and results with many escapes", "MB/s", ours, ("`cat`", cat), AtLeast(0.8));

    let (ping, mut trips) = (user_message("ping"), [Vec::new(), Vec::new()]);
    for batch in 0..100 {
        trips[batch % 2].extend((0..1000).map(|_| clients[batch % 2].round_trip(&ping)));
    }
    for (name, share) in [("median", 0.5), ("p99", 0.99)] {
        compare(
            &format!("Round trip, {name}"),
            "µs",
            quantile(&trips[0], share),
            ("`cat`", quantile(&trips[1], share)),
            AtMost(1.5),
        );
    }
    for Client { mut child, input, .. } in clients {
        drop(input);
        child.wait().unwrap();
    }
}
