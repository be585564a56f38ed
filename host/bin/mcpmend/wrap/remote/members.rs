//! Replacing the members that say how a server is reached, in JSON or TOML. All other text of the file stays.

use std::ops::Range;

use mcpmend::internal::text::spliced;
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
    /// The `new` members take the place of one of the old, and are indented as that was.
    pub fn replaced(&self, text: &str, new: &Map<String, Value>, is_toml: bool) -> String {
        let old = || self.all.iter().enumerate().filter(|(_, it)| TRANSPORT_KEYS.contains(&&*it.key));
        let Some((first, anchor)) =
            old().find(|(_, it)| self.has_commas || ["url", "command"].contains(&&*it.key))
        else {
            return text.into();
        };
        let line_start = |at: usize| text[..at].rfind('\n').map_or(0, |end| end + 1);
        let (place, newline) = (anchor.places[0].clone(), if text.contains("\r\n") { "\r\n" } else { "\n" });
        let lead = &text[line_start(place.start)..place.start];
        let joint = match self.has_commas {
            false => format!("{newline}{lead}"),
            true if lead.trim().is_empty() => format!(",{newline}{lead}"),
            true => ", ".into(),
        };
        let written = Vec::from_iter(new.iter().map(|(key, value)| member(key, value, is_toml))).join(&joint);
        let removal = |index: usize, place: &Range<usize>| match self.has_commas {
            true => self.all[index - 1].places[0].end..place.end,
            false => {
                let end = text[place.end..].find(['\r', '\n']).map_or(text.len(), |end| place.end + end);
                text[..line_start(place.start)].trim_end_matches('\n').trim_end_matches('\r').len()..end
            }
        };
        let others = old().filter(|(index, _)| *index != first);
        let removals = others.flat_map(|(index, it)| {
            it.places.iter().map(move |place| (removal(index, place), String::new()))
        });
        spliced(text, removals.chain([(place, written)]))
    }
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
