//! MCP, in both of its *eras*. In the old era a session opens with `initialize`. In the new era, from version
//! 2026-07-28 on, the client may ask `server/discover`, and each request says which client and version it is from.
//!
//! A line is read only as far as needed to tell what it is, and is changed only by splicing.

mod fault;
#[cfg_attr(not(unix), allow(dead_code, reason = "only a shim observes a server"))]
pub mod observation;
mod request;
mod skim;
pub mod write;

use std::borrow::Cow;
use std::collections::HashMap;

pub use fault::{Barrier, Failure, Fault};
#[cfg(all(unix, feature = "cli"))]
pub use request::PROTOCOL;
pub use request::{Kind, List, Request};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
pub use skim::Skimmer;

use crate::json::members;
use crate::text::place_in;

pub const INITIALIZED: &str = "notifications/initialized";
pub const CANCELLED: &str = "notifications/cancelled";
pub const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
pub const ROOTS: &str = "roots/list";

const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

/// A request has an `id` and a `method`, and a notification only a `method`. An answer has an `id`, and a `result` or an `error`.
#[derive(Default)]
pub struct Message<'a> {
    pub id: Option<Value>,
    pub method: Option<Cow<'a, str>>,
    /// Whether it has the member `jsonrpc`. That tells a message from a JSON log line on the same stream.
    pub has_version: bool,
    pub has_result: bool,
    has_error: bool,
    /// `params`, `result` and `error` are none for a line that could only be skimmed, even if it has them.
    params: Option<&'a RawValue>,
    pub result: Option<&'a RawValue>,
    pub error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Members<'a> {
    id: Option<Value>,
    #[serde(borrow)]
    method: Option<Cow<'a, str>>,
    jsonrpc: Option<IgnoredAny>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "even_null")]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

fn even_null<'a, D: Deserializer<'a>>(value: D) -> Result<Option<&'a RawValue>, D::Error> {
    Deserialize::deserialize(value).map(Some)
}

impl<'a> Message<'a> {
    /// None unless the line is a JSON object.
    pub fn parse(line: &'a str) -> Option<Self> {
        let Members { id, method, jsonrpc, params, result, error } =
            serde_json::from_str(line).ok().filter(|_| line.trim_start().starts_with('{'))?;
        let (has_version, has_error) = (jsonrpc.is_some(), error.is_some());
        let result = result.filter(|result| !has_error || result.get() != "null");
        Some(Self { id, method, has_version, has_result: result.is_some(), has_error, params, result, error })
    }

    /// Like [`Self::parse`], but a line that is not quite JSON, such as one with `NaN`, is skimmed instead.
    pub fn read(line: &'a str) -> Option<Self> {
        Self::parse(line).or_else(|| {
            let mut skimmer = Skimmer::default();
            skimmer.push(line.as_bytes());
            skimmer.finish()
        })
    }

    pub fn is_answer(&self) -> bool {
        self.id.is_some() && (self.has_result || self.has_error)
    }

    /// The id of the request that a cancellation is about.
    pub fn cancelled(&self) -> Value {
        self.params()["requestId"].take()
    }

    /// The id of the `subscriptions/listen` that a notification belongs to.
    pub fn subscription(&self) -> Value {
        self.params()["_meta"][SUBSCRIPTION].take()
    }

    pub fn error_message(&self) -> Option<String> {
        serde_json::from_str(members(self.error?.get()).get("message")?.get()).ok()
    }

    /// Whether it is the error with which a server turns down a version of the protocol.
    pub fn refuses_version(&self) -> bool {
        self.error_code() == Some(-32022)
    }

    pub fn error_code(&self) -> Option<i32> {
        members(self.error?.get()).get("code")?.get().parse().ok()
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

/// Whether a client's line means that its requests can't be tracked one by one: it is a batch, or a `Content-Length` header.
pub fn is_opaque(line: &str) -> bool {
    let is_batch =
        serde_json::from_str::<Vec<HashMap<String, IgnoredAny>>>(line).is_ok_and(|all| !all.is_empty());
    is_batch || line.starts_with("Content-Length:")
}

/// The line with another value at this path of members, and every other byte as it was.
pub fn with_value(line: &str, path: &[&str], value: &Value) -> Option<String> {
    let old = place_in(line.as_bytes(), value_at(line, path)?.get());
    Some([&line[..old.start], &value.to_string(), &line[old.end..]].concat())
}

/// The answer to a handshake, with `listChanged` set for each list that the server has. Some clients heed a change only then.
pub fn with_list_changes(answer: &str) -> String {
    ["tools", "prompts", "resources"].into_iter().fold(answer.into(), |answer, list| {
        let path = ["result", "capabilities", list];
        let changed = value_at(&answer, &path).and_then(|old| {
            let mut capability: Map<String, Value> = serde_json::from_str(old.get()).ok()?;
            capability.insert("listChanged".into(), true.into());
            with_value(&answer, &path, &capability.into())
        });
        changed.unwrap_or(answer)
    })
}

fn value_at<'a>(line: &'a str, path: &[&str]) -> Option<&'a RawValue> {
    let whole = serde_json::from_str::<&RawValue>(line).ok()?;
    path.iter().try_fold(whole, |object, key| members(object.get()).remove(*key))
}

/// Compares ids as loosely as clients do, which accept an answer with the id `"1"` or `1.0` for the request `1`.
pub fn is_same_id(a: &Value, b: &Value) -> bool {
    let number = |id: &Value| id.as_f64().or_else(|| id.as_str()?.parse().ok());
    a == b
        || (a.is_number() != b.is_number() || a.is_f64() != b.is_f64())
            && number(a).is_some_and(|a| Some(a) == number(b))
}
