//! What the targets share that drive a whole pane or shim.

use std::sync::{Arc, LazyLock};

use mcpmend::policy::{Policy, Runtime};

pub static POLICY: LazyLock<Arc<Policy>> = LazyLock::new(|| Runtime::new(None).unwrap().builtin().unwrap());

/// Each line is a move: its first byte says which, and the rest is what it writes.
pub fn moves(script: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    script
        .split(|byte| *byte == b'\n')
        .filter_map(|line| line.split_first().map(|(kind, rest)| (*kind, rest)))
        .take(48)
}

/// With a newline, and with each `@` made the value of the last `key` that was `sent`. No fuzzer would guess an id.
pub fn answering(line: &[u8], sent: &[u8], key: &str) -> Vec<u8> {
    let id = || {
        let last = sent.rsplit(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
        last.filter_map(|line: serde_json::Value| line.get(key).map(ToString::to_string)).next()
    };
    let id = line.contains(&b'@').then(id).flatten().unwrap_or_default();
    let mut line = Vec::from_iter(line.split(|byte| *byte == b'@')).join(id.as_bytes());
    line.push(b'\n');
    line
}

/// From a millisecond to a minute.
pub fn span(rest: &[u8]) -> u64 {
    1 << (rest.first().unwrap_or(&0) % 17)
}
