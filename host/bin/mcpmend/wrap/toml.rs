//! Finding the entries of Codex's config.

use std::cell::LazyCell;
use std::ops::Range;

use anyhow::{Result, anyhow, bail};
use mcpmend::internal::text::line_at;
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::edit::{Entry, Gap, List, Start, Word};
use super::remote::{Member, Members};

pub fn entries(text: &str) -> Result<Vec<Entry>> {
    let file = DeTable::parse(text).map_err(|error| {
        let line = line_at(text, error.span().map_or(0, |span| span.start));
        anyhow!("line {line}: {}; mend its TOML first", error.message().trim_end())
    })?;
    let servers = file.get_ref().get("mcp_servers").and_then(|servers| servers.get_ref().as_table());
    let near = file.get_ref().keys().find(|key| super::is_like_servers(key.get_ref()));
    if let (None, Some(near)) = (servers, near) {
        let line = line_at(text, near.span().start);
        bail!("line {line}: Codex finds no servers there; it must be a table named `mcp_servers`");
    }
    let mut servers: Vec<_> = servers.into_iter().flatten().collect();
    servers.sort_by_key(|(name, _)| name.span().start);
    let whole = LazyCell::new(|| toml::from_str::<Value>(text).unwrap_or_default());
    let starts =
        servers.into_iter().map(|(name, server)| (name, server, start(server, text).unwrap_or(Start::ODD)));
    let entries = starts.map(|(name, server, start)| Entry {
        name: name.get_ref().to_string(),
        members: start
            .is_remote()
            .then(|| members(server, whole["mcp_servers"][&**name.get_ref()].clone(), text)),
        start,
        sets_path: server.get_ref().get("env").is_some_and(|env| env.get_ref().get("PATH").is_some()),
        runs_elsewhere: ["environment_id", "experimental_environment"]
            .into_iter()
            .filter_map(|key| server.get_ref().get(key))
            .any(|place| place.get_ref().as_str() != Some("local")),
    });
    Ok(entries.collect())
}

fn start(server: &Spanned<DeValue<'_>>, text: &str) -> Option<Start> {
    let table = server.get_ref().as_table()?;
    let Some((key, command)) = table.get_key_value("command") else { return Some(Start::Remote) };
    let gap = match text[server.span()].starts_with('{') {
        true => Gap { at: command.span().end, lead: ", args = ".into() },
        false => next_line(key.span().start..command.span().end, text),
    };
    let args = match table.get("args") {
        Some(args) => {
            let words = args.get_ref().as_array()?.iter().map(word).collect::<Option<_>>()?;
            Ok(List { place: args.span(), words, gap: Some(gap) })
        }
        None => Err(gap),
    };
    Some(Start::Parts(word(command)?, args))
}

fn members(server: &Spanned<DeValue<'_>>, value: Value, text: &str) -> Members {
    let is_inline = |value: &Spanned<DeValue<'_>>| text[value.span()].starts_with('{');
    let member = |(key, value): (&Spanned<DeString<'_>>, &Spanned<DeValue<'_>>)| {
        let places = match value.get_ref().as_table().filter(|_| !is_inline(value)) {
            Some(table) => {
                let header = Some(value.span()).filter(|header| text[header.clone()].starts_with('['));
                header
                    .into_iter()
                    .chain(table.iter().map(|(key, value)| key.span().start..value.span().end))
                    .collect()
            }
            None => Vec::from_iter(Some(key.span().start..value.span().end)),
        };
        Member { key: key.get_ref().to_string(), places }
    };
    let mut all = Vec::from_iter(server.get_ref().as_table().into_iter().flatten().map(member));
    all.retain(|member| !member.places.is_empty());
    all.sort_by_key(|member| member.places[0].start);
    Members { value, all, has_commas: is_inline(server) }
}

/// A line after that of the `command`, with its indent and any dotted keys that lead to it.
fn next_line(command: Range<usize>, text: &str) -> Gap {
    let path = text[..command.start].rsplit('\n').next().unwrap_or_default();
    let at = text[command.end..].find(['\r', '\n']).map_or(text.len(), |end| command.end + end);
    Gap { at, lead: format!("{}{path}args = ", if text.contains("\r\n") { "\r\n" } else { "\n" }) }
}

fn word(value: &Spanned<DeValue<'_>>) -> Option<Word> {
    Some(Word { text: value.get_ref().as_str()?.into(), place: value.span() })
}
