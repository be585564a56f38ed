//! The CLI's stream-json, in and out.

mod answer;
mod from_cli;
mod from_client;
pub mod inquiry;
mod write;

pub use answer::{Answer, CliSettings, Init, Reported};
pub use from_cli::{CallResult, FromCli, ToolCall, is_delta, may_stream};
pub use from_client::{ClientRequest, FromClient, is_message};
pub use write::{ControlRequest, note_message, splice_notes, user_message};

use memchr::memmem;

/// How the UUID of each note that a pane sends as a message begins.
const NOTE_ID: &str = "6d63706d-656e-4064-";

/// Sorts a line from each side, as a pane would. It is public only to be fuzzed.
pub fn classify(line: &[u8]) -> String {
    let cli = (FromCli::parse(line), FromCli::glance(line));
    let client = (FromClient::parse(line), FromClient::glance(line));
    format!("{cli:?} {client:?} {:?}", splice_notes(line, ["note"]).is_some())
}

/// The first plain string value of `key`, for the head of a line that is too long to parse.
///
/// Quotes inside JSON strings are escaped, so only a real key can match.
fn first_value<'a>(head: &'a [u8], key: &str) -> Option<&'a str> {
    let quoted = format!("\"{key}\":");
    let rest = head[memmem::find(head, quoted.as_bytes())? + quoted.len()..]
        .trim_ascii_start()
        .strip_prefix(b"\"")?;
    str::from_utf8(&rest[..memchr::memchr(b'"', rest)?]).ok()
}

/// The frame's type, if that is its first key. It spares parsing the frames that make up the bulk.
fn leading_type(line: &[u8]) -> Option<&[u8]> {
    let rest = line.strip_prefix(b"{\"type\":")?.trim_ascii_start().strip_prefix(b"\"")?;
    Some(&rest[..rest.iter().take(32).position(|&byte| byte == b'"')?])
}
