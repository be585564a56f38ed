//! Telling what a line is without parsing it: for one that is too long to hold, or that is not quite JSON.
//!
//! A Python server can write `NaN` into a result, and a Python client reads that. So such a line still answers its request.

use std::borrow::Cow;

use super::Message;

/// The most bytes that are kept of a key or a value. No key, id or method that matters here is longer.
const LONGEST_WORD: usize = 1024;

/// Reads the members at the top level of one object, from pieces of any size.
#[derive(Default)]
pub struct Skimmer {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    is_closed: bool,
    is_no_object: bool,
    /// The key, or else the value, that is being read at the top level.
    word: Vec<u8>,
    key: Vec<u8>,
    message: Message<'static>,
}

impl Skimmer {
    pub fn push(&mut self, mut bytes: &[u8]) {
        while let Some((&byte, rest)) = bytes.split_first().filter(|_| !self.is_no_object) {
            self.take(byte);
            bytes = rest;
            if self.is_in_string && !self.is_escaped && self.depth > 1 {
                bytes = &bytes[memchr::memchr2(b'"', b'\\', bytes).unwrap_or(bytes.len())..];
            }
        }
    }

    /// None unless the bytes were one whole object. The message has no `params`, and its `result` or `error` is not kept.
    pub fn finish(self) -> Option<Message<'static>> {
        (self.is_closed && !self.is_no_object).then_some(self.message)
    }

    fn take(&mut self, byte: u8) {
        match (byte, self.depth) {
            _ if self.is_in_string => {
                self.is_in_string = self.is_escaped || byte != b'"';
                self.is_escaped = !self.is_escaped && byte == b'\\';
                self.keep(byte);
            }
            _ if byte.is_ascii_whitespace() => {}
            (b'{', 0) if !self.is_closed => self.depth = 1,
            (_, 0) => self.is_no_object = true,
            (b':', 1) => self.key = std::mem::take(&mut self.word),
            (b',', 1) => self.end_member(),
            (b'}' | b']', 1) => {
                self.end_member();
                (self.depth, self.is_closed) = (0, true);
            }
            (b'{' | b'[', _) => self.depth += 1,
            (b'}' | b']', _) => self.depth -= 1,
            _ => {
                self.is_in_string = byte == b'"';
                self.keep(byte);
            }
        }
    }

    fn keep(&mut self, byte: u8) {
        if self.depth == 1 && self.word.len() < LONGEST_WORD {
            self.word.push(byte);
        }
    }

    fn end_member(&mut self) {
        let (value, message) = (std::mem::take(&mut self.word), &mut self.message);
        match &std::mem::take(&mut self.key)[..] {
            b"\"id\"" => message.id = serde_json::from_slice(&value).ok().flatten(),
            b"\"method\"" => message.method = serde_json::from_slice(&value).ok().map(Cow::Owned),
            b"\"jsonrpc\"" => message.has_version = true,
            b"\"result\"" => message.has_result = true,
            b"\"error\"" => message.has_error = true,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn skim(line: &str, piece: usize) -> Option<Message<'static>> {
        let mut skimmer = Skimmer::default();
        line.as_bytes().chunks(piece).for_each(|piece| skimmer.push(piece));
        skimmer.finish()
    }

    #[test]
    fn only_the_top_level_counts_however_the_line_is_cut() {
        let line =
            r#" {"result":{"id":1,"x":[NaN,"}\\\"",{"method":"m"}]}, "id" : "a,\"}" ,"jsonrpc":"2.0"} "#;
        for piece in 1..line.len() {
            let message = skim(line, piece).unwrap();
            assert!(message.is_answer() && message.has_version && message.method.is_none());
            assert_eq!(message.id.unwrap(), "a,\"}");
        }
    }

    #[test]
    fn what_is_not_one_whole_object_is_no_message() {
        for line in ["[{\"id\":1}]", "{\"id\":1,\"result\":{}", "{\"id\":1} and more", "log {\"id\":1}", ""] {
            assert!(skim(line, 3).is_none(), "{line}");
        }
    }
}
