//! Why the CLI would drop an entry of `mcpServers`. It says nothing when it does.

use serde_json::Value;

use super::FlawKind;
use crate::json::texts;

const RESERVED: [&str; 6] =
    ["workspace", "claude-in-chrome", "computer-use", "Claude Preview", "Claude Browser", "__proto__"];

const REMOTE_TYPES: [&str; 4] = ["http", "streamable-http", "sse", "ws"];

/// The CLI's own kinds of entry, whose fields are not checked here.
const OTHER_TYPES: [&str; 4] = ["sdk", "sse-ide", "ws-ide", "claudeai-proxy"];

/// Where other tools have the address.
const URL_KEYS: [&str; 5] = ["serverUrl", "httpUrl", "baseUrl", "endpoint", "uri"];

/// What a value must be, and the test of that.
type Shape = (&'static str, fn(&Value) -> bool);

const TEXT: Shape = ("a text in quotes", Value::is_string);
const ONE_TEXT: Shape = ("one text, with any arguments in \"args\"", Value::is_string);
const FLAG: Shape = ("true or false, without quotes", Value::is_boolean);
const COUNT: Shape = ("a whole number above 0, without quotes", |it| {
    it.as_f64().is_some_and(|it| it >= 1.0 && it.fract() == 0.0)
});
const LIST: Shape = ("a list of texts, such as [\"--port\", \"5432\"]", Value::is_array);
const OBJECT: Shape = ("an object, such as {\"NAME\": \"value\"}", Value::is_object);

/// A `*` stands for each item or member.
const ANY: [(&str, Shape); 2] = [("timeout", COUNT), ("alwaysLoad", FLAG)];
const PROGRAM: [(&str, Shape); 5] =
    [("command", ONE_TEXT), ("args", LIST), ("args.*", TEXT), ("env", OBJECT), ("env.*", TEXT)];
const REMOTE: [(&str, Shape); 7] = [
    ("url", TEXT),
    ("headers", OBJECT),
    ("headers.*", TEXT),
    ("headersHelper", TEXT),
    ("oauth", OBJECT),
    ("oauth.clientId", TEXT),
    ("oauth.callbackPort", COUNT),
];

/// Its command and its arguments, as they are typed.
pub fn command_line(config: &Value) -> impl Iterator<Item = &str> {
    config["command"].as_str().into_iter().chain(texts(&config["args"]))
}

/// Whether this was meant as a server's entry.
pub fn looks_like_one(value: &Value) -> bool {
    ["command", "url"].iter().chain(&URL_KEYS).any(|key| value.get(key).is_some())
}

pub fn flaw_of(name: &str, config: &Value) -> Option<FlawKind> {
    let is_remote = match config.get("type").map(|kind| kind.as_str().unwrap_or_default()) {
        _ if RESERVED.contains(&name) => return Some(FlawKind::ReservedName),
        None | Some("stdio") => false,
        Some(kind) if REMOTE_TYPES.contains(&kind) => true,
        Some(kind) if OTHER_TYPES.contains(&kind) => return None,
        Some(kind) => return Some(FlawKind::UnknownType { meant: type_meant(kind, config) }),
    };
    let (start, fields) = if is_remote { ("url", &REMOTE[..]) } else { ("command", &PROGRAM[..]) };
    if config[start].is_null() || (!is_remote && config[start] == "") {
        return Some(match URL_KEYS.into_iter().find(|key| config[key].is_string()) {
            Some(key) => FlawKind::UrlUnder(key),
            None if is_remote => FlawKind::NoUrl,
            None if config["url"].is_string() => FlawKind::NoType,
            None if config.as_object().is_some_and(|all| all.values().any(looks_like_one)) => {
                FlawKind::Nested
            }
            None => FlawKind::NoCommand,
        });
    }
    fields.iter().chain(&ANY).find_map(|&(path, (wanted, fits))| {
        let (field, _) = values_at(config, path).into_iter().find(|(_, value)| !fits(value))?;
        Some(FlawKind::Field { field, wanted })
    })
}

fn type_meant(written: &str, config: &Value) -> &'static str {
    match &*written.trim().to_lowercase() {
        _ if config.get("command").is_some() => "stdio",
        "sse" => "sse",
        "ws" | "wss" | "websocket" => "ws",
        _ => "http",
    }
}

/// The values at a `path` such as `url`, `oauth.clientId` or `env.*`, each with its own full path.
fn values_at<'a>(config: &'a Value, path: &str) -> Vec<(String, &'a Value)> {
    match path.split_once('.').map(|(outer, inner)| (outer, &config[outer], inner)) {
        Some((outer, Value::Array(items), "*")) => {
            items.iter().enumerate().map(|(index, item)| (format!("{outer}[{index}]"), item)).collect()
        }
        Some((outer, Value::Object(members), "*")) => {
            members.iter().map(|(key, member)| (format!("{outer}.{key}"), member)).collect()
        }
        Some((_, parent, inner)) => Vec::from_iter(parent.get(inner).map(|value| (path.into(), value))),
        None => Vec::from_iter(config.get(path).map(|value| (path.into(), value))),
    }
}
