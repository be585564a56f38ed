//! Words for servers that are configured, but that the CLI never loads and never mentions.

use super::repeats::repeated_entry;
use super::{Problem, sentence};
use crate::claude::config::{FlawKind, Listed, Unloaded};

pub fn explain(unloaded: &Unloaded) -> Problem {
    let elsewhere = |code, path: &std::path::Path, server: &str, fix: &str| {
        let message = format!("It is in {}, where the CLI does not look for servers.", path.display());
        Problem::new(code, Some(server), message, fix)
    };
    match unloaded {
        Unloaded::Flawed { path, flaw } => {
            let place = place(&path.display().to_string(), Some((flaw.line, flaw.column)));
            let message = format!("{place}: {}. The CLI loads no server from this file.", flaw.kind);
            Problem::new(code(&flaw.kind), None, message, sentence(flaw.kind.fix()))
        }
        Unloaded::Absent { path } => Problem::new(
            "plugin_file_missing",
            None,
            format!("A plugin's manifest has its servers in {}, which can't be read.", path.display()),
            "Correct \"mcpServers\" in the manifest, or install the plugin again.",
        ),
        Unloaded::Repeated { path, server } => repeated_entry(path, server),
        Unloaded::Outside { path, server } => Problem::new(
            "config_misplaced",
            Some(server),
            format!("It is in {}, but outside \"mcpServers\".", path.display()),
            "Move it inside. A `}` may have come too early.",
        ),
        Unloaded::InSettings { path, server } => elsewhere(
            "server_in_settings",
            path,
            server,
            "Move it to the project's `.mcp.json`, or add it with `claude mcp add`.",
        ),
        Unloaded::Misplaced { path, server, .. } => elsewhere(
            "config_misplaced",
            path,
            server,
            "Put it under \"mcpServers\" in `.mcp.json`, with the dot, in the project's folder. \
             For all projects, use `claude mcp add --scope user`.",
        ),
    }
}

/// The CLI may use a `rival` of the same name in its place.
pub fn dropped(entry: &Listed, flaw: &FlawKind, rival: Option<&Listed>) -> Problem {
    let instead = rival.map_or_else(String::new, |rival| format!(", and uses the one in {}", rival.file));
    let message = format!("{}: {flaw}. The CLI drops this entry{instead}.", place(&entry.file, entry.place));
    Problem::new(code(flaw), Some(&entry.name), message, sentence(flaw.fix()))
}

fn place(file: &str, place: Option<(usize, usize)>) -> String {
    place.map_or_else(|| file.into(), |(line, column)| format!("{file}, line {line}, column {column}"))
}

fn code(flaw: &FlawKind) -> &'static str {
    match flaw {
        FlawKind::Utf16 | FlawKind::NotUtf8 => "config_encoding",
        FlawKind::Comment => "config_comment",
        FlawKind::TrailingComma => "config_trailing_comma",
        FlawKind::CutShort | FlawKind::Syntax(_) | FlawKind::TooLarge => "config_syntax",
        FlawKind::WrongKey(_) | FlawKind::NoServers => "config_no_servers",
        FlawKind::NoCommand | FlawKind::Nested => "entry_no_command",
        FlawKind::NoType => "entry_no_type",
        FlawKind::NoUrl | FlawKind::UrlUnder(_) => "entry_no_url",
        FlawKind::UnknownType { .. } => "entry_unknown_type",
        FlawKind::Field { .. } => "entry_bad_field",
        FlawKind::ReservedName => "entry_reserved_name",
    }
}
