//! Replacing the members that say how a server is reached, in JSON or TOML. All other text of the file stays.

use std::ops::Range;

use mcpmend::internal::text::Splice;
use serde_json::{Map, Value};

use crate::adapters::remote::TRANSPORT_KEYS;

/// An entry, with the places of its members.
pub struct Members {
    pub value: Value,
    /// In the file's order.
    pub all: Vec<Member>,
    /// Commas part them, as in JSON and in an inline table. Otherwise each has lines of its own.
    pub has_commas: bool,
}

pub struct Member {
    pub key: String,
    /// From its key to the end of its value. A table of TOML's has one for each of its lines.
    pub places: Vec<Range<usize>>,
}

impl Members {
    /// The splices that give it the `new` members. The first puts them in the place of one of the old, and the rest only remove.
    /// A member that keeps its value is not touched.
    pub fn splices(&self, text: &str, new: &Map<String, Value>, is_toml: bool) -> Option<Vec<Splice>> {
        let is_kept = |key: &str| new.get(key).is_some_and(|value| *value == self.value[key]);
        let old = || {
            self.all
                .iter()
                .enumerate()
                .filter(|(_, it)| TRANSPORT_KEYS.contains(&&*it.key) && !is_kept(&it.key))
        };
        let (first, anchor) =
            old().find(|(_, it)| self.has_commas || ["url", "command"].contains(&&*it.key))?;
        let (place, newline) = (anchor.places[0].clone(), if text.contains("\r\n") { "\r\n" } else { "\n" });
        let lead = &text[line_start(text, place.start)..place.start];
        let joint = match self.has_commas {
            false => format!("{newline}{lead}"),
            true if lead.trim().is_empty() => format!(",{newline}{lead}"),
            true => ", ".into(),
        };
        let written =
            new.iter().filter(|(key, _)| !is_kept(key)).map(|(key, value)| member(key, value, is_toml));
        let removals =
            old().filter(|(index, _)| *index != first).flat_map(|(index, _)| self.removals(text, index));
        Some(
            [(place, Vec::from_iter(written).join(&joint))]
                .into_iter()
                .chain(removals.map(|place| (place, String::new())))
                .collect(),
        )
    }

    /// With its lines or its comma. A comment in front of it stays.
    fn removals(&self, text: &str, index: usize) -> Vec<Range<usize>> {
        let places = &self.all[index].places;
        if !self.has_commas {
            let lines = |place: &Range<usize>| {
                let end = text[place.end..].find(['\r', '\n']).map_or(text.len(), |end| place.end + end);
                text[..line_start(text, place.start)].trim_end_matches('\n').trim_end_matches('\r').len()..end
            };
            return places.iter().map(lines).collect();
        }
        let (own, after_last) = (places[0].clone(), self.all[index - 1].places[0].end);
        match text[after_last..own.start].split_once(',') {
            Some((before, rest)) if before.trim().is_empty() && !rest.trim().is_empty() => {
                vec![after_last..own.start - rest.len(), own]
            }
            _ => Vec::from_iter(Some(after_last..own.end)),
        }
    }
}

/// Whether some whole members of JSON or TOML have a comment. Outside a string, only a comment has a `#` or a `/`.
pub fn has_comment(members: &str) -> bool {
    let (mut chars, mut quote) = (members.chars(), None);
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, '#' | '/') => return true,
            (None, '"' | '\'') => quote = Some(c),
            (Some('"'), '\\') => _ = chars.next(),
            (Some(open), _) if open == c => quote = None,
            _ => {}
        }
    }
    false
}

fn line_start(text: &str, at: usize) -> usize {
    text[..at].rfind('\n').map_or(0, |end| end + 1)
}

fn member(key: &str, value: &Value, is_toml: bool) -> String {
    let is_bare =
        !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    let key = if is_toml && is_bare { key.into() } else { Value::from(key).to_string() };
    let value = match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(Value::to_string)).join(", ")),
        Value::Object(all) => format!(
            "{{ {} }}",
            Vec::from_iter(all.iter().map(|(key, value)| member(key, value, is_toml))).join(", ")
        ),
        other => other.to_string(),
    };
    format!("{key}{} {value}", if is_toml { " =" } else { ":" })
}
