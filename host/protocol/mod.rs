//! The CLI's stream-json, in and out, and the removal of secrets from it.

mod answer;
mod from_cli;
mod from_client;
mod lines;
mod parts;
pub(crate) mod phrases;
mod secrets;
mod write;

pub(crate) use answer::{Answer, Init};
pub(crate) use from_cli::{ENTER_WORKTREE, FromCli, all_worked, failed_call, is_bulk, is_delta, mentions};
pub(crate) use from_client::{ClientRequest, FromClient, is_message};
pub(crate) use lines::{LONG_LINE, Piece, Splitter};
pub use secrets::Secrets;
pub(crate) use write::{Request, control_request, splice_notes};
pub use write::{STREAM_JSON_ARGS, user_message};

use memchr::memmem;

/// The most servers that a pane looks after. Any more are left to the CLI.
pub const MAX_SERVERS: usize = 256;

/// The longest name of a server that is looked after, in bytes.
pub const MAX_NAME_BYTES: usize = 256;

/// Sorts a line from each side, as a pane would. It is public only to be fuzzed.
#[doc(hidden)]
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
