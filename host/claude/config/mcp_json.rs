//! Reading `.mcp.json` as strictly as the CLI does, and saying what it would silently skip.

use std::collections::BTreeSet;

use serde_json::Value;
use serde_json::value::RawValue;

use super::entry::{flaw_of, looks_like_one};
use crate::json::{entries, members, parse_json, without_mark};
use crate::limits::{MAX_FILE_BYTES, MAX_SERVERS};
use crate::text;

/// A `.mcp.json` that the CLI loads.
pub struct McpJson<'a> {
    text: &'a str,
    servers: Value,
}

/// Why the CLI would load nothing from a file, or drop one entry.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {kind}; {}", kind.fix())]
#[non_exhaustive]
pub struct Flaw {
    /// What is wrong.
    pub kind: FlawKind,
    /// From 1.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
}

/// What is wrong with a `.mcp.json`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum FlawKind {
    #[error("the file is in UTF-16")]
    Utf16,
    #[error("the file is not UTF-8")]
    NotUtf8,
    #[error("the file is over {} MB", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("JSON allows no comments")]
    Comment,
    #[error("JSON allows no trailing comma")]
    TrailingComma,
    #[error("the file is empty or cut short")]
    CutShort,
    #[error("this is not JSON ({0})")]
    Syntax(String),
    #[error("the servers are under \"{0}\"")]
    WrongKey(String),
    #[error("there is no \"mcpServers\" object")]
    NoServers,
    #[error("the entry has no \"command\"")]
    NoCommand,
    #[error("the entry has a \"url\" but no \"type\"")]
    NoType,
    #[error("the entry has no \"url\"")]
    NoUrl,
    #[error("the entry's address is under \"{0}\"")]
    UrlUnder(&'static str),
    #[error("the entry's \"type\" is none that the CLI knows, and should be \"{meant}\"")]
    UnknownType { meant: &'static str },
    #[error("the entry's `{field}` must be {wanted}")]
    Field { field: String, wanted: &'static str },
    #[error("the entry only holds other entries")]
    Nested,
    #[error("the CLI keeps this name for itself")]
    ReservedName,
}

impl FlawKind {
    /// What to do about it.
    pub fn fix(&self) -> &'static str {
        match self {
            Self::Utf16 | Self::NotUtf8 => "save it as UTF-8",
            Self::TooLarge => "move what is not a server's config out of it",
            Self::Comment => "remove the comment",
            Self::TrailingComma => "remove the comma",
            Self::CutShort => "restore it, or delete it and start again",
            Self::Syntax(_) => "correct the JSON there",
            Self::WrongKey(_) => "rename that key to \"mcpServers\"",
            Self::NoServers => "put the servers inside {\"mcpServers\": {…}}",
            Self::NoCommand => "add a \"command\", or a \"type\" and a \"url\"",
            Self::NoUrl => "add a \"url\", or take the \"type\" out if it is a program",
            Self::UrlUnder(_) => "rename that key to \"url\", beside \"type\": \"http\"",
            Self::UnknownType { .. } => "correct the \"type\"",
            Self::Field { .. } => "correct that field",
            Self::Nested => "put those straight under \"mcpServers\"",
            Self::ReservedName => "rename the server",
            Self::NoType => "add \"type\": \"http\", or \"sse\"",
        }
    }

    /// The flaw at the end of `before`.
    fn after(self, before: &str) -> Flaw {
        let last_line = before.rsplit('\n').next().unwrap_or_default();
        Flaw { kind: self, line: 1 + before.matches('\n').count(), column: 1 + last_line.chars().count() }
    }
}

impl<'a> McpJson<'a> {
    /// Reads a file's bytes. A UTF-8 byte order mark and CRLF are fine.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Flaw> {
        if bytes.len() > MAX_FILE_BYTES {
            return Err(FlawKind::TooLarge.after(""));
        } else if bytes.iter().take(4).any(|byte| *byte == 0) {
            // In UTF-16, half of the first `{` is a zero byte.
            return Err(FlawKind::Utf16.after(""));
        }
        let bytes = without_mark(bytes);
        let text = str::from_utf8(bytes).map_err(|error| {
            FlawKind::NotUtf8.after(&String::from_utf8_lossy(&bytes[..error.valid_up_to()]))
        })?;
        let mut root = parse_json(bytes).map_err(|error| syntax_flaw(text, &error))?;
        match root.get_mut("mcpServers").map(Value::take) {
            Some(servers @ Value::Object(_)) => Ok(Self { text, servers }),
            _ => Err(misplaced_servers(text)),
        }
    }

    /// The `mcpServers` object.
    pub fn servers(&self) -> &Value {
        &self.servers
    }

    /// The names of entries that stand beside `mcpServers`.
    pub(super) fn outside(&self) -> impl Iterator<Item = String> {
        let is_entry =
            |value: &RawValue| parse_json(value.get().as_bytes()).is_ok_and(|it| looks_like_one(&it));
        let others =
            members(self.text).into_iter().filter(|(key, value)| key != "mcpServers" && is_entry(value));
        BTreeSet::from_iter(others.map(|(key, _)| key)).into_iter()
    }

    /// The names that it has more than once. The last entry counts.
    pub(crate) fn repeated(&self) -> impl Iterator<Item = String> {
        let all =
            members(self.text).get("mcpServers").map(|servers| entries(servers.get())).unwrap_or_default();
        let mut seen = BTreeSet::new();
        BTreeSet::from_iter(all.into_iter().map(|(name, _)| name).filter(|name| !seen.insert(name.clone())))
            .into_iter()
    }

    /// The entries that the CLI drops, with the reason.
    pub fn dropped(&self) -> Vec<(String, Flaw)> {
        let places =
            members(self.text).get("mcpServers").map(|servers| members(servers.get())).unwrap_or_default();
        let dropped = self.servers.as_object().into_iter().flatten().filter_map(|(name, config)| {
            Some((name.clone(), flaw_of(name, config)?.after(before(self.text, places.get(name)?))))
        });
        dropped.take(MAX_SERVERS).collect()
    }
}

fn before<'a>(text: &'a str, value: &RawValue) -> &'a str {
    &text[..text::place_in(text.as_bytes(), value.get()).start]
}

fn misplaced_servers(text: &str) -> Flaw {
    let near_miss = |key: &str| {
        let letters: String = key.chars().filter(char::is_ascii_alphabetic).collect();
        key != "mcpServers"
            && matches!(&*letters.to_ascii_lowercase(), "servers" | "mcpservers" | "mcpserver" | "mcp")
    };
    match members(text).into_iter().filter(|(key, _)| near_miss(key)).min_by(|a, b| a.0.cmp(&b.0)) {
        Some((key, value)) => {
            let before = before(text, value);
            let key_start = before.rfind(&format!("\"{key}\"")).unwrap_or(before.len());
            FlawKind::WrongKey(key).after(&before[..key_start])
        }
        None => FlawKind::NoServers.after(""),
    }
}

fn syntax_flaw(text: &str, error: &serde_json::Error) -> Flaw {
    if error.is_eof() {
        return FlawKind::CutShort.after(text);
    }
    let line_start: usize =
        text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let (before, rest) =
        text.split_at(text.floor_char_boundary((line_start + error.column()).saturating_sub(1)));
    let message = error.to_string();
    let message = message.split(" at line").next().unwrap_or_default();
    if rest.starts_with("//") || rest.starts_with("/*") || rest.starts_with('#') {
        FlawKind::Comment.after(before)
    } else if message == "trailing comma" {
        FlawKind::TrailingComma.after(&before[..before.rfind(',').unwrap_or(before.len())])
    } else if rest.starts_with(['“', '”']) {
        FlawKind::Syntax("a curly quote is no quote".into()).after(before)
    } else {
        FlawKind::Syntax(message.into()).after(before)
    }
}
