//! Finding the entries of a JSON config, which may have comments.

use anyhow::{Result, anyhow, bail};
use jsonc_parser::ast::{Object, ObjectProp, Value};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};
use mcpmend::internal::text::line_at;

use super::edit::{Entry, Gap, List, Start, Word};
use super::remote::{Member, Members};
use crate::adapters::jsonc;

/// Most agents have the first, opencode `mcp`, Zed `context_servers`, and VS Code the others.
const TABLES: [&str; 5] = ["mcpServers", "mcp.servers", "mcp", "context_servers", "servers"];

/// `table` is the key of the servers, if the file's agent is known.
pub fn entries(text: &str, table: Option<&str>) -> Result<Vec<Entry>> {
    let options = ParseOptions {
        allow_loose_object_property_names: false,
        allow_single_quoted_strings: false,
        allow_missing_commas: false,
        ..ParseOptions::default()
    };
    let file = parse_to_ast(text, &CollectOptions::default(), &options)
        .map_err(|error| anyhow!("line {}: {}; mend its JSON first", error.line_display(), error.kind()))?;
    let file = match file.value {
        Some(Value::Object(file)) => file,
        Some(_) => bail!("it is no JSON object; is it an agent's config?"),
        None => return Ok(Vec::new()),
    };
    let table_in =
        |object, path: &str| path.split('.').try_fold(object, |object, key| member(object, key)?.as_object());
    let own = table
        .as_ref()
        .map_or(&TABLES[..], std::slice::from_ref)
        .iter()
        .find_map(|path| table_in(&file, path));
    if let (None, Some(near)) =
        (own, file.properties.iter().find(|it| super::is_like_servers(it.name.as_str())))
    {
        let line = line_at(text, near.start());
        bail!(
            "line {line}: the agent finds no servers there; it must be an object named `{}`",
            table.unwrap_or(TABLES[0])
        );
    }
    let projects = table_in(&file, "projects").into_iter().flat_map(|projects| &projects.properties);
    let local = projects.filter_map(|project| table_in(project.value.as_object()?, "mcpServers"));
    // opencode also takes servers from a table in its table. Its `timeout` there is no server.
    let is_entry = |value: &Value<'_>| {
        value.as_object().is_some_and(|it| {
            ["type", "command"].iter().any(|key| member(it, key).is_some_and(|it| it.as_object().is_none()))
        })
    };
    let is_setting = |it: &&ObjectProp<'_>| {
        table == Some("mcp") && ["servers", "timeout"].contains(&it.name.as_str()) && !is_entry(&it.value)
    };
    let inner = own
        .iter()
        .flat_map(|own| &own.properties)
        .filter(is_setting)
        .filter(|it| it.name.as_str() == "servers");
    let inner = inner.filter_map(|it| it.value.as_object());
    let servers = own
        .into_iter()
        .chain(inner)
        .chain(local)
        .flat_map(|table| &table.properties)
        .filter(|it| !is_setting(it));
    let is_listed = table == Some("mcp");
    // Gemini CLI then runs in a container, with its servers.
    let sandbox = table_in(&file, "tools").and_then(|tools| member(tools, "sandbox"));
    let sandbox =
        sandbox.map(|it| it.as_object().and_then(|options| member(options, "enabled")).unwrap_or(it));
    let runs_elsewhere = sandbox.is_some_and(|it| it.as_boolean_lit().is_none_or(|is_on| is_on.value));
    Ok(servers
        .filter_map(|server| Some((server.name.as_str(), server.value.as_object()?)))
        .map(|(name, entry)| {
            (
                name,
                entry,
                start(entry)
                    .filter(|start| !is_listed || !matches!(start, Start::Parts(..)))
                    .unwrap_or(Start::ODD),
            )
        })
        .map(|(name, entry, start)| Entry {
            name: name.into(),
            members: start.is_remote().then(|| members(entry, text)),
            start,
            runs_elsewhere: runs_elsewhere
                || member(entry, "sandboxEnabled").and_then(Value::as_boolean_lit).is_some_and(|it| it.value),
            sets_path: ["env", "environment"]
                .iter()
                .any(|key| member(entry, key).and_then(|env| member(env.as_object()?, "PATH")).is_some()),
        })
        .collect())
}

fn start(entry: &Object<'_>) -> Option<Start> {
    let kind = member(entry, "type").and_then(word);
    let Some(command) = member(entry, "command")
        .filter(|_| kind.is_none_or(|kind| ["stdio", "local"].contains(&&*kind.text)))
    else {
        return Some(Start::Remote);
    };
    let gap = Gap { at: command.end(), lead: ", \"args\": ".into() };
    Some(match (word(command), member(entry, "args")) {
        (None, _) => Start::Line(list(command, None)?),
        (Some(command), None) => Start::Parts(command, Err(gap)),
        (Some(command), Some(args)) => Start::Parts(command, Ok(list(args, Some(gap))?)),
    })
}

fn members(entry: &Object<'_>, text: &str) -> Members {
    let member = |it: &ObjectProp<'_>| Member {
        key: it.name.as_str().into(),
        places: Vec::from_iter(Some(it.start()..it.end())),
    };
    Members {
        value: jsonc(&text[entry.start()..entry.end()]).unwrap_or_default(),
        all: entry.properties.iter().map(member).collect(),
        has_commas: true,
    }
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
