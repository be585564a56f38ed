//! Whatever both sides write, a pane does not panic, its policy does not fail, and lines pass in order.

#![no_main]

mod script;

use mcpmend::harness::{Harness, MINUTE, Server};
use script::{POLICY, answering, moves, span};

/// Whether `lines` are among those of `stream`, in order.
fn has_all(stream: &[u8], lines: &[Vec<u8>]) -> bool {
    let mut stream = stream.split_inclusive(|byte| *byte == b'\n');
    lines.iter().all(|line| stream.any(|it| it == line))
}

/// A word can also be spelt with escapes.
fn may_say(line: &[u8], word: &str) -> bool {
    String::from_utf8_lossy(line).contains(word) || line.contains(&b'\\')
}

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    let mut agent =
        Harness::new(POLICY.clone()).with(Server::stdio("a")).with(Server::remote("b").failing(1)).start();
    let (mut from_cli, mut from_client) = (Vec::new(), Vec::new());
    for (kind, rest) in moves(script) {
        let line = answering(rest, agent.cli_input(), "request_id");
        let (head, tail) = line.split_at(usize::from(kind) % line.len());
        match kind {
            b't' => agent.run_for(span(rest)),
            b'k' => agent.server("a").kill(),
            b'f' => agent.server("a").hang(),
            b'h' => drop(agent.heal(None)),
            b'r' => agent.replace("a", rest.is_empty()),
            b'm' => agent.deliver_answers(|_| Vec::new()),
            b'>' => {
                [head, tail].into_iter().for_each(|part| agent.client_writes(part));
                // A message may get a note, and control lines may overtake.
                from_client.extend((!may_say(&line, "user") && !may_say(&line, "control_")).then_some(line));
            }
            _ => {
                [head, tail].into_iter().for_each(|part| agent.cli_writes(part));
                from_cli.extend(
                    (!may_say(&line, "mcpmend-") && !may_say(&line, "sdk_host_only")).then_some(line),
                );
            }
        }
    }
    agent.run_for(MINUTE / 2);
    assert_eq!(agent.faults().len(), 0);
    assert!(has_all(agent.client_output(), &from_cli) && has_all(agent.cli_input(), &from_client));
    assert!(agent.status().policy_trouble.is_none());
});
