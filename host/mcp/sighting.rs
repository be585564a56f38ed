//! What one process of a stdio server has done, as seen on its own pipes.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Kind, List, Message, is_same_id};
use crate::lines::{Piece, Splitter};

/// How much is kept of its stray output and of the end of its stderr.
const MOST_BYTES: usize = 8 << 10;

/// A longer line is not looked into.
const LONGEST_LINE: usize = 16 << 20;

const MOST_TOOLS: usize = 256;

/// Times are in milliseconds from its start. The texts may hold secrets.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "it is public only for the commands")]
pub struct Sighting {
    pub server: String,
    pub handshake_ms: Option<u64>,
    pub tools_ms: Option<u64>,
    /// The first line on its stdout that is no message, or rather the first that has one inside.
    pub stray: Option<String>,
    /// The tools whose `inputSchema` does not have the root type `object`.
    pub untyped_tools: Vec<String>,
    pub stderr: String,
    /// Unless its client has ended it.
    pub exit: Option<Exit>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "as above")]
pub struct Exit {
    pub ms: u64,
    pub code: Option<i32>,
    pub signal: Option<i32>,
}

/// Makes a sighting of the bytes that pass.
#[derive(Default)]
pub struct Watcher {
    pub sighting: Sighting,
    asked: Vec<(Value, Kind)>,
    client_lines: Splitter,
    server_lines: Splitter,
    stderr: Vec<u8>,
}

impl Watcher {
    pub fn client_sent(&mut self, mut bytes: &[u8]) {
        while let Some(piece) = self.client_lines.next(&mut bytes, |line| line.len() > LONGEST_LINE) {
            if let Piece::Line(line) = piece
                && let Some(Message { id: Some(id), method: Some(method), .. }) =
                    Message::parse(&String::from_utf8_lossy(&line))
                && let kind @ (Kind::Initialize | Kind::Discover | Kind::List(List::Tools)) =
                    Kind::of(&method)
            {
                self.asked.push((id, kind));
            }
        }
    }

    pub fn server_sent(&mut self, mut bytes: &[u8], ms: u64) {
        while let Some(piece) = self.server_lines.next(&mut bytes, |line| line.len() > LONGEST_LINE) {
            if let Piece::Line(line) = piece {
                self.server_line(&String::from_utf8_lossy(&line), ms);
            }
        }
    }

    /// A message without its newline is never read.
    pub fn client_gave_up(&mut self) {
        let unfinished = String::from_utf8_lossy(&self.server_lines.take()).into_owned();
        if self.sighting.handshake_ms.is_none() {
            self.note_stray(&unfinished);
        }
    }

    /// A cut could go through a secret, whose rest would not be recognised. So whole lines go.
    pub fn server_complained(&mut self, bytes: &[u8]) {
        self.stderr.extend(bytes);
        if let Some(over @ 1..) = self.stderr.len().checked_sub(MOST_BYTES) {
            let line_end = memchr::memchr(b'\n', &self.stderr[over..]).map(|newline| over + newline + 1);
            self.stderr.drain(..line_end.unwrap_or(self.stderr.len()));
        }
        self.sighting.stderr = String::from_utf8_lossy(&self.stderr).into();
    }

    fn server_line(&mut self, line: &str, ms: u64) {
        let Some(message) = Message::parse(line) else { return self.note_stray(line) };
        let (Some(id), Some(result)) = (&message.id, message.result) else { return };
        let Some(index) = self.asked.iter().position(|(asked, _)| is_same_id(asked, id)) else { return };
        if self.asked.remove(index).1.is_handshake() {
            return self.sighting.handshake_ms = Some(ms);
        }
        self.sighting.tools_ms.get_or_insert(ms);
        let result: Value = serde_json::from_str(result.get()).unwrap_or_default();
        let untyped = result["tools"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|tool| tool["inputSchema"]["type"] != "object");
        for name in untyped.filter_map(|tool| tool["name"].as_str()).take(MOST_TOOLS) {
            if !self.sighting.untyped_tools.iter().any(|known| known == name) {
                self.sighting.untyped_tools.push(name.into());
            }
        }
    }

    fn note_stray(&mut self, line: &str) {
        let has_message = |line: &str| line.contains("\"jsonrpc\"");
        let is_better =
            self.sighting.stray.as_ref().is_none_or(|first| !has_message(first) && has_message(line));
        if is_better && !line.trim().is_empty() {
            self.sighting.stray = Some(line[..line.floor_char_boundary(MOST_BYTES)].into());
        }
    }
}
