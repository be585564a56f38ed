//! Servers that are configured, but that the CLI never loads and never mentions.

use std::path::Path;

use super::{Problem, sentence};
use crate::claude::config::{Flaw, FlawKind, Unloaded};

pub fn explain(unloaded: &Unloaded) -> Problem {
    match unloaded {
        Unloaded::Flawed { path, server, flaw } => flawed_file(path, server.as_deref(), flaw),
        Unloaded::InSettings { path, server } => Problem::new(
            "server_in_settings",
            Some(server),
            format!("It is in {}, where the CLI does not look for servers.", path.display()),
            "Move it to the project's `.mcp.json`, or add it with `claude mcp add`.",
        ),
    }
}

/// For a whole `.mcp.json`, or for the entry of `server` in it.
fn flawed_file(path: &Path, server: Option<&str>, flaw: &Flaw) -> Problem {
    let code = match flaw.kind {
        FlawKind::Utf16 | FlawKind::NotUtf8 => "config_encoding",
        FlawKind::Comment => "config_comment",
        FlawKind::TrailingComma => "config_trailing_comma",
        FlawKind::CutShort | FlawKind::Syntax(_) | FlawKind::TooLarge => "config_syntax",
        FlawKind::WrongKey(_) | FlawKind::NoServers => "config_no_servers",
        FlawKind::NoCommand => "entry_no_command",
        FlawKind::NoType => "entry_no_type",
    };
    let effect =
        if server.is_some() { "The CLI drops this entry" } else { "The CLI loads no server from this file" };
    let message =
        format!("{}, line {}, column {}: {}. {effect}.", path.display(), flaw.line, flaw.column, flaw.kind);
    Problem::new(code, server, message, sentence(flaw.kind.fix()))
}
