//! Finding the entries of Codex's config.

use std::ops::Range;

use anyhow::{Result, anyhow, bail};
use mcpmend::internal::text::line_at;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::edit::{Entry, Gap, List, Start, Word};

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
    let entries = servers.into_iter().map(|(name, server)| Entry {
        name: name.get_ref().to_string(),
        start: start(server, text).unwrap_or(Start::ODD),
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
    let Some((key, command)) = table.get_key_value("command") else { return Some(Start::REMOTE) };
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

/// A line after that of the `command`, with its indent and any dotted keys that lead to it.
fn next_line(command: Range<usize>, text: &str) -> Gap {
    let path = text[..command.start].rsplit('\n').next().unwrap_or_default();
    let at = text[command.end..].find(['\r', '\n']).map_or(text.len(), |end| command.end + end);
    Gap { at, lead: format!("{}{path}args = ", if text.contains("\r\n") { "\r\n" } else { "\n" }) }
}

fn word(value: &Spanned<DeValue<'_>>) -> Option<Word> {
    Some(Word { text: value.get_ref().as_str()?.into(), place: value.span() })
}
