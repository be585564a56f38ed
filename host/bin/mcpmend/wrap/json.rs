//! Finding the entries of a JSON config, which may have comments.

use anyhow::{Result, anyhow, bail};
use jsonc_parser::ast::{Object, Value};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};

use super::edit::{Entry, Gap, List, Start, Word};

/// Most agents have the first, opencode the second, and VS Code the third.
const TABLES: [&str; 3] = ["mcpServers", "mcp", "servers"];

pub fn entries(text: &str) -> Result<Vec<Entry>> {
    let options = ParseOptions {
        allow_loose_object_property_names: false,
        allow_single_quoted_strings: false,
        allow_missing_commas: false,
        ..ParseOptions::default()
    };
    let file = parse_to_ast(text, &CollectOptions::default(), &options)
        .map_err(|error| anyhow!("line {}: {}; mend its JSON first", error.line_display(), error.kind()))?;
    let Some(Value::Object(file)) = file.value else {
        bail!("it is no JSON object; is it an agent's config?")
    };
    let Some(servers) = TABLES.iter().find_map(|key| member(&file, key)?.as_object()) else {
        return match file.properties.iter().find(|it| super::is_like_servers(it.name.as_str())) {
            Some(near) => bail!(
                "line {}: no agent finds servers there; it must be an object named `mcpServers`",
                super::line_at(text, near.start())
            ),
            None => Ok(Vec::new()),
        };
    };
    let objects = servers
        .properties
        .iter()
        .filter_map(|server| Some((server.name.as_str(), server.value.as_object()?)));
    Ok(objects
        .map(|(name, entry)| Entry { name: name.into(), start: start(entry).unwrap_or(Start::ODD) })
        .collect())
}

fn start(entry: &Object<'_>) -> Option<Start> {
    let kind = member(entry, "type").and_then(word);
    let Some(command) = member(entry, "command")
        .filter(|_| kind.is_none_or(|kind| ["stdio", "local"].contains(&&*kind.text)))
    else {
        return Some(Start::REMOTE);
    };
    let gap = Gap { at: command.end(), lead: ", \"args\": ".into() };
    Some(match (word(command), member(entry, "args")) {
        (None, _) => Start::Line(list(command, None)?),
        (Some(command), None) => Start::Parts(command, Err(gap)),
        (Some(command), Some(args)) => Start::Parts(command, Ok(list(args, Some(gap))?)),
    })
}

/// Of two with one name the later counts.
fn member<'a, 't>(object: &'a Object<'t>, name: &str) -> Option<&'a Value<'t>> {
    object.properties.iter().rfind(|member| member.name.as_str() == name).map(|member| &member.value)
}

fn word(value: &Value<'_>) -> Option<Word> {
    Some(Word { text: value.as_string_lit()?.value.to_string(), place: value.start()..value.end() })
}

fn list(value: &Value<'_>, gap: Option<Gap>) -> Option<List> {
    let words = value.as_array()?.elements.iter().map(word).collect::<Option<_>>()?;
    Some(List { place: value.start()..value.end(), words, gap })
}
