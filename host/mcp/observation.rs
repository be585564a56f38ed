//! What one process of a stdio server has done, as seen on its own pipes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Kind, List, Message, is_same_id};
use crate::lines::{Piece, Splitter, Tail};
use crate::text::shorten;

/// The most that is kept of a stray line, which is a line on the server's stdout that is no message.
const MOST_BYTES: usize = 8 << 10;

/// A longer line than this is not parsed.
const LONGEST_LINE: usize = 16 << 20;

const MOST_TOOLS: usize = 1024;

/// What has been seen of one process. Times are in milliseconds from its start. The texts may hold secrets.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "it is public only for the commands")]
pub struct Observation {
    pub server: String,
    pub handshake_ms: Option<u64>,
    pub tools_ms: Option<u64>,
    /// The first line on its stdout that is no message. A later such line replaces it if that is the first with a reply inside,
    /// as the client has then lost an answer.
    pub stray: Option<String>,
    /// It has written a `Content-Length` header.
    pub has_headers: bool,
    /// Its tools' names, each with whether its `inputSchema` has the root type `object`.
    pub tools: BTreeMap<String, bool>,
    pub stderr: String,
    /// How the process exited by itself. None if it still runs, or if its client has ended it.
    pub exit: Option<Exit>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "as above")]
pub struct Exit {
    pub ms: u64,
    pub code: Option<i32>,
    pub signal: Option<i32>,
}

/// Whether a line that is no message has one of the server's replies in it, rather than a request that it logs.
pub fn has_reply(line: &str) -> bool {
    line.contains("\"jsonrpc\"") && !line.contains("\"method\"")
}

/// Makes an observation of the bytes that pass.
#[derive(Default)]
pub struct Watcher {
    pub observation: Observation,
    asked: Vec<(Value, Kind)>,
    client_lines: Splitter,
    server_lines: Splitter,
    complaints: Tail,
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

    /// A client never reads a message that lacks its newline. So if the handshake is still unanswered, an unfinished line
    /// counts as stray output.
    pub fn client_gave_up(&mut self) {
        self.server_ended();
        let unfinished = String::from_utf8_lossy(&self.server_lines.take()).into_owned();
        if self.observation.handshake_ms.is_none() {
            self.note_stray(&unfinished);
        }
    }

    pub fn server_complained(&mut self, bytes: &[u8]) {
        self.complaints.push(bytes);
        self.complaints.text().clone_into(&mut self.observation.stderr);
    }

    /// The server has exited or its client has given up on it, so the rest of its stderr is taken as it stands.
    pub fn server_ended(&mut self) {
        self.complaints.end();
        self.server_complained(&[]);
    }

    fn server_line(&mut self, line: &str, ms: u64) {
        let Some(message) = Message::parse(line) else { return self.note_stray(line) };
        let (Some(id), Some(result)) = (&message.id, message.result) else { return };
        let Some(index) = self.asked.iter().position(|(asked, _)| is_same_id(asked, id)) else { return };
        if self.asked.remove(index).1.is_handshake() {
            return self.observation.handshake_ms = Some(ms);
        }
        self.observation.tools_ms.get_or_insert(ms);
        let result: Value = serde_json::from_str(result.get()).unwrap_or_default();
        let tools = result["tools"].as_array().into_iter().flatten();
        let typed = |tool: &Value| {
            Some((shorten(tool["name"].as_str()?, 256), tool["inputSchema"]["type"] == "object"))
        };
        let room = MOST_TOOLS.saturating_sub(self.observation.tools.len());
        self.observation.tools.extend(tools.filter_map(typed).take(room));
    }

    fn note_stray(&mut self, line: &str) {
        self.observation.has_headers |=
            line.get(..15).is_some_and(|start| start.eq_ignore_ascii_case("content-length:"));
        let is_better =
            self.observation.stray.as_ref().is_none_or(|first| !has_reply(first) && has_reply(line));
        if is_better && !line.trim().is_empty() {
            self.observation.stray = Some(line[..line.floor_char_boundary(MOST_BYTES)].into());
        }
    }
}
