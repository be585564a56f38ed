//! Editing `.mcp.json` in place: every byte outside the changed entries stays.
//!
//! The edits are byte ranges found by the same parser that accepted the text, so the editor can't
//! disagree with it about what the text means, and the work is linear in the text and the rows.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::Serialize;
use serde_json::Value;
use serde_json::ser::{PrettyFormatter, Serializer};

use super::Row;
use crate::claude::config::{Flaw, McpJson};
use crate::json::{entries, members};
use crate::text::{place_in, spliced};

/// Lays rows over the text of a `.mcp.json`.
///
/// A row replaces the entry of its name, whole, or is added at the end. Other entries, their order
/// and the file's layout survive. [Skipped](Row::is_skipped) rows change nothing.
pub fn overlay_mcp_servers(text: &str, rows: &[&Row]) -> Result<String, Flaw> {
    let rows = rows.iter().filter(|row| !row.is_skipped());
    set_entries(text, rows.map(|row| (row.name.clone(), row.config.clone())))
}

/// New entries are added in the order given. Of two with one name, the later config counts.
pub(super) fn set_entries(text: &str, wanted: impl Iterator<Item = (String, Value)>) -> Result<String, Flaw> {
    let wanted = Vec::from_iter(wanted);
    let mut configs: BTreeMap<_, _> = wanted.iter().map(|(name, config)| (name, config)).collect();
    let latest = wanted.iter().filter_map(|(name, _)| configs.remove_entry(name));
    let file = McpJson::parse(text.as_bytes())?;
    let servers = servers_in(text);
    let entries = members(servers);
    let span = |part: &str| place_in(text.as_bytes(), part);
    let layout = Layout::of(text, span(servers));

    let mut edits = Vec::new();
    let mut added = Vec::new();
    for (name, config) in latest.filter(|(name, config)| file.servers().get(name) != Some(config)) {
        match entries.get(name) {
            Some(entry) => edits.push((span(entry.get()), layout.value(config))),
            None => added.push(layout.member(name, config)),
        }
    }
    if !added.is_empty() {
        let (start, close) = (span(servers).start, span(servers).end - 1);
        let content_end = start + servers[..servers.len() - 1].trim_end().len();
        edits.push(match entries.is_empty() {
            true => (content_end..close, added.join(",") + &layout.before_close),
            false => (content_end..content_end, format!(",{}", added.join(","))),
        });
    }
    Ok(spliced(text, edits))
}

/// Takes entries out of a text that [`McpJson`] has accepted.
pub(super) fn without(text: &str, names: &BTreeSet<String>) -> String {
    let servers = servers_in(text);
    let end_of = |part: &str| place_in(text.as_bytes(), part).end;
    let open = end_of(&servers[..1]);
    // Each entry goes with what is between it and the one before.
    let (mut kept, mut done) = (String::new(), open);
    for (name, config) in entries(servers) {
        let piece = &text[done..end_of(config.get())];
        if !names.contains(&name) {
            let is_now_first = kept.is_empty() && done > open;
            kept += piece.split_once(',').filter(|_| is_now_first).map_or(piece, |(_, rest)| rest);
        }
        done += piece.len();
    }
    [&text[..open], &kept, &text[done..]].concat()
}

fn servers_in(text: &str) -> &str {
    members(text.trim_start_matches('\u{feff}'))["mcpServers"].get()
}

/// How the file is laid out. All of it is empty for a file on one line.
#[derive(Default)]
struct Layout<'a> {
    /// One level of indentation.
    unit: &'a str,
    /// The line break and indentation before an entry.
    before_entry: String,
    /// The same before the brace that closes `mcpServers`.
    before_close: String,
}

impl<'a> Layout<'a> {
    fn of(text: &'a str, servers: Range<usize>) -> Self {
        if !text.trim().contains('\n') {
            return Self::default();
        }
        let indentation = |line: &'a str| &line[..line.len() - line.trim_start_matches([' ', '\t']).len()];
        let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
        let outer = indentation(text[..servers.start].rsplit('\n').next().unwrap_or_default());
        let inner =
            text[servers].lines().skip(1).find(|line| line.trim_start().starts_with('"')).map(indentation);
        let units = [inner.and_then(|inner| inner.strip_prefix(outer)), Some(outer)];
        let unit = units.into_iter().flatten().find(|unit| !unit.is_empty()).unwrap_or("  ");
        Self { unit, before_entry: [newline, outer, unit].concat(), before_close: [newline, outer].concat() }
    }

    fn member(&self, name: &str, config: &Value) -> String {
        let colon = if self.unit.is_empty() { ":" } else { ": " };
        format!("{}{}{colon}{}", self.before_entry, Value::from(name), self.value(config))
    }

    fn value(&self, config: &Value) -> String {
        if self.unit.is_empty() {
            return config.to_string();
        }
        let mut json =
            Serializer::with_formatter(Vec::new(), PrettyFormatter::with_indent(self.unit.as_bytes()));
        config.serialize(&mut json).expect("a Value can always be written to memory");
        String::from_utf8_lossy(&json.into_inner()).replace('\n', &self.before_entry)
    }
}
