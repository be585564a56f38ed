//! The headers in which a request of the new era repeats parts of its body, so that a gateway can route it.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::json::members;
use crate::mcp::PROTOCOL;

pub const PROTOCOL_HEADER: &str = "mcp-protocol-version";

/// The key in a parameter's schema that asks for a header.
const MARK: &str = "x-mcp-header";

/// What a value is wrapped in if a header can't carry it as it is.
const ENCODED: [&str; 2] = ["=?base64?", "?="];

/// A header, and the keys that lead to its value in a call's arguments.
type Parameter = (HeaderName, Vec<String>);

/// The marked parameters of each tool that has any.
#[derive(Default)]
pub struct Mirror(HashMap<String, Vec<Parameter>>);

impl Mirror {
    /// Takes in the answer to a `tools/list`.
    pub fn learn(&mut self, answer: &[u8]) {
        if self.0.is_empty() && memchr::memmem::find(answer, MARK.as_bytes()).is_none() {
            return;
        }
        let answer: Value = serde_json::from_slice(answer).unwrap_or_default();
        for tool in answer["result"]["tools"].as_array().into_iter().flatten() {
            let (name, marked) =
                (tool["name"].as_str().unwrap_or_default(), marked_in(&tool["inputSchema"], &[]));
            if marked.is_empty() {
                self.0.remove(name)
            } else {
                self.0.insert(name.into(), marked)
            };
        }
    }

    /// None unless the message is of the new era.
    pub fn headers_for(&self, method: &str, line: &str) -> Option<HeaderMap> {
        memchr::memmem::find(line.as_bytes(), b"protocolVersion")?;
        let params = members(members(line).get("params")?.get());
        let protocol = text_of(members(params.get("_meta")?.get()).get(PROTOCOL)?)?;
        let name = match method {
            "tools/call" | "prompts/get" => params.get("name"),
            "resources/read" => params.get("uri"),
            _ => params.get("taskId").filter(|_| method.starts_with("tasks/")),
        };
        let name = name.and_then(|name| text_of(name));
        let marked = name.as_ref().filter(|_| method == "tools/call").and_then(|tool| self.0.get(tool));
        let argument = |(header, path): &Parameter| {
            let value = path
                .iter()
                .try_fold(*params.get("arguments")?, |object, key| members(object.get()).remove(&**key))?;
            Some((header.clone(), text_of(value)?))
        };
        let standard =
            [(PROTOCOL_HEADER, Some(protocol)), ("mcp-method", Some(method.into())), ("mcp-name", name)];
        let standard = standard
            .into_iter()
            .filter_map(|(header, value)| Some((HeaderName::from_static(header), value?)));
        let all = standard.chain(marked.into_iter().flatten().filter_map(argument));
        Some(all.map(|(header, value)| (header, encoded(&value))).collect())
    }
}

/// Only a parameter that is reached through `properties` alone may be marked.
fn marked_in(schema: &Value, path: &[String]) -> Vec<Parameter> {
    let of_property = |(key, property): (&String, &Value)| {
        let path = [path, std::slice::from_ref(key)].concat();
        let header = property[MARK].as_str().filter(|name| !name.is_empty());
        let header = header.and_then(|name| HeaderName::try_from(format!("mcp-param-{name}")).ok());
        marked_in(property, &path).into_iter().chain(header.map(|header| (header, path)))
    };
    schema["properties"].as_object().into_iter().flatten().flat_map(of_property).collect()
}

/// None unless it is a string, a number or a boolean.
fn text_of(value: &RawValue) -> Option<String> {
    match serde_json::from_str(value.get()).ok()? {
        Value::String(text) => Some(text),
        Value::Number(number) if number.is_f64() => number.as_f64().map(|number| number.to_string()),
        other @ (Value::Number(_) | Value::Bool(_)) => Some(other.to_string()),
        _ => None,
    }
}

fn encoded(value: &str) -> HeaderValue {
    let [open, close] = ENCODED;
    let is_plain = value.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && value.trim() == value
        && !(value.starts_with(open) && value.ends_with(close));
    let text = if is_plain { value.into() } else { format!("{open}{}{close}", STANDARD.encode(value)) };
    HeaderValue::try_from(text).expect("it is printable ASCII")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn marked_parameters_are_repeated_and_a_value_can_add_no_header() {
        let marked = |name| json!({ MARK: name });
        let properties = json!({
            "region": marked("Region"), "absent": marked("Absent"), "null": marked("Null"), "odd": marked("no name"),
            "deep": { "properties": { "count": marked("Count"), "flag": marked("Flag") } },
        });
        let (mut mirror, tools) =
            (Mirror::default(), json!([{ "name": "é", "inputSchema": { "properties": properties } }]));
        mirror.learn(json!({ "result": { "tools": tools } }).to_string().as_bytes());

        let arguments = json!({ "region": "a\r\nb: c", "null": null, "odd": "x", "deep": { "count": 42.0, "flag": true } });
        let mut call = json!({ "params": { "name": "é", "arguments": arguments } });
        assert_eq!(mirror.headers_for("tools/call", &call.to_string()), None);
        call["params"]["_meta"][PROTOCOL] = "2026-07-28".into();
        let headers = mirror.headers_for("tools/call", &call.to_string()).unwrap();
        assert_eq!(
            Vec::from_iter(
                headers.iter().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()))
            ),
            [
                "mcp-protocol-version: 2026-07-28",
                "mcp-method: tools/call",
                "mcp-name: =?base64?w6k=?=",
                "mcp-param-region: =?base64?YQ0KYjogYw==?=",
                "mcp-param-count: 42",
                "mcp-param-flag: true"
            ]
        );
    }
}
