//! MCP on stdio, in both its eras: with `initialize`, and since 2026-07-28 with `server/discover`.
//!
//! A line is read only as far as needed to tell what it is, and is changed only by splicing.

mod request;
#[cfg_attr(not(unix), allow(dead_code, reason = "only a shim makes a sighting"))]
pub mod sighting;
pub mod write;

use std::borrow::Cow;
use std::ops::Range;

pub use request::{Kind, List, Request};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::json::members;
use crate::text::offset_in;

pub const INITIALIZED: &str = "notifications/initialized";
pub const CANCELLED: &str = "notifications/cancelled";
pub const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";

const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

/// A request has an `id` and a `method`, a notification only the second, and a response only the first.
#[derive(Deserialize)]
pub struct Message<'a> {
    pub id: Option<Value>,
    #[serde(borrow)]
    pub method: Option<Cow<'a, str>>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    pub result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

impl<'a> Message<'a> {
    /// None for a batch, and for whatever is no JSON-RPC.
    pub fn parse(line: &'a str) -> Option<Self> {
        serde_json::from_str(line).ok().filter(|_| line.trim_start().starts_with('{'))
    }

    /// The request that a cancellation is about.
    pub fn cancelled(&self) -> Value {
        self.params()["requestId"].take()
    }

    /// The `subscriptions/listen` that a notification belongs to.
    pub fn subscription(&self) -> Value {
        self.params()["_meta"][SUBSCRIPTION].take()
    }

    pub fn error_message(&self) -> Option<String> {
        serde_json::from_str(members(self.error?.get()).get("message")?.get()).ok()
    }

    pub fn is_structured(&self) -> bool {
        self.result.is_some_and(|result| members(result.get()).contains_key("structuredContent"))
    }

    /// `line` is the one that this was read from. None unless it is a tool's result, or an error.
    pub fn with_text(&self, line: &str, text: &str) -> Option<String> {
        if let Some(error) = self.error {
            let words = Value::from(format!("{}\n{text}", self.error_message()?));
            return Some(spliced(
                line,
                place(line, members(error.get()).get("message")?),
                &words.to_string(),
            ));
        }
        let content = *members(self.result?.get()).get("content")?;
        let blocks = content.get().strip_prefix('[')?.strip_suffix(']')?;
        let (end, comma) = (place(line, content).end - 1, if blocks.trim().is_empty() { "" } else { "," });
        Some(spliced(line, end..end, &format!("{comma}{}", write::text_block(text))))
    }

    fn params(&self) -> Value {
        let params = self.params.and_then(|params| serde_json::from_str(params.get()).ok());
        params
            .filter(|params: &Value| params.is_object() && params.get("_meta").is_none_or(Value::is_object))
            .unwrap_or_default()
    }
}

/// Whether a stream that begins with these bytes is that of an MCP client.
pub fn opens_session(start: &[u8]) -> bool {
    let start = String::from_utf8_lossy(start);
    let first = start.lines().next().and_then(Message::parse).filter(|first| first.id.is_some());
    first.and_then(|first| first.method).is_some_and(|method| Kind::of(&method).is_handshake())
}

/// The line with another value at this path of members, and every other byte as it was.
pub fn with_value(line: &str, path: &[&str], value: &Value) -> Option<String> {
    let whole = serde_json::from_str::<&RawValue>(line).ok()?;
    let old = path.iter().try_fold(whole, |object, key| members(object.get()).remove(*key))?;
    Some(spliced(line, place(line, old), &value.to_string()))
}

/// Clients take `"1"` and `1.0` for an answer to `1`.
pub fn is_same_id(a: &Value, b: &Value) -> bool {
    let number = |id: &Value| id.as_f64().or_else(|| id.as_str()?.parse().ok());
    a == b
        || (a.is_number() != b.is_number() || a.is_f64() != b.is_f64())
            && number(a).is_some_and(|a| Some(a) == number(b))
}

fn place(line: &str, part: &RawValue) -> Range<usize> {
    let start = offset_in(line.as_bytes(), part.get());
    start..start + part.get().len()
}

fn spliced(line: &str, old: Range<usize>, new: &str) -> String {
    [&line[..old.start], new, &line[old.end..]].concat()
}
