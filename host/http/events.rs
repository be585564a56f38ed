//! Reading server-sent events from pieces of any size, in time and memory that grow no faster than they do.

use std::time::Duration;

use reqwest::header::HeaderValue;

/// Where a stream has got to. That outlasts its connection.
#[derive(Default)]
pub struct Cursor {
    /// The id of the last whole event.
    pub id: Option<HeaderValue>,
    /// How long the server wants a client to wait before it connects again.
    pub retry: Option<Duration>,
}

#[derive(Default)]
pub struct Events {
    line: Vec<u8>,
    /// The last line has ended in a carriage return, so a line feed that comes next is a part of that.
    is_after_return: bool,
    data: Vec<u8>,
    id: Option<HeaderValue>,
    /// The event has another type than `message`.
    is_other: bool,
}

impl Events {
    /// Takes the next message off the front of `chunk`, and returns its data. An unfinished one waits for the next chunk.
    pub fn next(&mut self, chunk: &mut &[u8], cursor: &mut Cursor) -> Option<Vec<u8>> {
        while !chunk.is_empty() {
            if std::mem::take(&mut self.is_after_return) && chunk[0] == b'\n' {
                *chunk = &chunk[1..];
            }
            let Some(end) = memchr::memchr2(b'\r', b'\n', chunk) else { break };
            self.line.extend(&chunk[..end]);
            (self.is_after_return, *chunk) = (chunk[end] == b'\r', &chunk[end + 1..]);
            if !self.line.is_empty() {
                self.take_field(cursor);
                continue;
            }
            cursor.id = self.id.take().or(cursor.id.take()).filter(|id| !id.is_empty());
            let data = std::mem::take(&mut self.data);
            if !std::mem::take(&mut self.is_other) && !data.trim_ascii().is_empty() {
                return Some(data);
            }
        }
        self.line.extend(std::mem::take(chunk));
        None
    }

    /// How many bytes wait for the end of their event.
    pub fn pending(&self) -> usize {
        self.line.len() + self.data.len()
    }

    fn take_field(&mut self, cursor: &mut Cursor) {
        let whole = std::mem::take(&mut self.line);
        let line = whole.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&whole);
        let (name, value) =
            memchr::memchr(b':', line).map_or((line, &[][..]), |at| (&line[..at], &line[at + 1..]));
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match name {
            b"data" => {
                self.data.reserve(value.len() + 1);
                self.data.extend(value);
                self.data.push(b'\n');
            }
            b"event" => self.is_other = !value.is_empty() && value != b"message",
            b"id" => self.id = HeaderValue::from_bytes(value).ok(),
            b"retry" if let Ok(ms) = String::from_utf8_lossy(value).parse::<u32>() => {
                cursor.retry = Some(Duration::from_millis(ms.into()));
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_however_the_stream_is_cut() {
        let stream = "\u{feff}retry: 500\r\nid: 1\r\ndata:\r\n\r\n: alive\n\nevent: other\ndata: no\n\n\
            event: message\rdata: {\rdata:}\rid: 2\r\rid: 3\ndata: torn";
        for size in 1..stream.len() {
            let (mut events, mut cursor, mut messages) = (Events::default(), Cursor::default(), Vec::new());
            for mut chunk in stream.as_bytes().chunks(size) {
                messages.extend(std::iter::from_fn(|| events.next(&mut chunk, &mut cursor)));
            }
            assert_eq!(messages, [b"{\n}\n"]);
            assert!(cursor.id.unwrap() == "2" && cursor.retry == Some(Duration::from_millis(500)));
        }
    }
}
