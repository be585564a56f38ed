//! Reading one config file as strictly as its agent does.

use std::io::ErrorKind;
use std::path::Path;

use jsonc_parser::ParseOptions;
use mcpmend::Problem;
use mcpmend::internal::config::{MAX_FILE_BYTES, hidden_servers, repeated_servers};
use mcpmend::internal::files::read_bounded;
use mcpmend::internal::text::{decode, line_at};
use serde_json::{Map, Value};

use super::{Adapter, Entries, Place, Source};
use crate::output::folder;

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Toml,
    Json,
    /// JSON with comments, and with no trailing comma or byte order mark.
    Commented,
    /// JSON that may have all three.
    Jsonc,
}

/// A problem's code, what is wrong, and the fix.
struct Flaw(&'static str, String, &'static str);

/// For a setting other than the servers. Null if the file is missing or can't be parsed.
pub fn settings_in(path: &Path) -> Value {
    let syntax = if path.extension().is_some_and(|it| it == "toml") { Syntax::Toml } else { Syntax::Jsonc };
    text_of(path).and_then(|text| parse(&text, syntax)).unwrap_or_default()
}

/// None unless the text is JSON, with or without comments.
pub fn jsonc(text: &str) -> Option<Value> {
    parse(text, Syntax::Jsonc).ok()
}

/// The entries that the agent gets from this file, and what is wrong with the file.
pub fn servers_in(source: &Source, agent: &Adapter, place: &Place) -> (Entries, Vec<Problem>) {
    let (path, Adapter { title, table, .. }) = (folder(&source.path), agent);
    let problem = |Flaw(code, what, fix)| {
        Problem::new(code, None, format!("{path}: {what}. {title} loads no server from this file."), fix)
    };
    let read = text_of(&source.path).and_then(|text| Ok((parse(&text, source.syntax)?, text)));
    let (file, text) = match read {
        Ok(both) => both,
        Err(flaw) => {
            let entries = text_of(&source.path).ok().and_then(|text| agent.entries?(place, &text));
            return entries
                .map_or_else(|| (Map::new(), vec![problem(flaw)]), |entries| (entries, Vec::new()));
        }
    };
    let is_other_table = |key: &&String| {
        ["mcpservers", "servers"].contains(&&*key.replace(['_', '-', ' '], "").to_lowercase()) && key != table
    };
    let mut problems = Vec::new();
    if let Some(key) =
        file.as_object().and_then(|file| file.keys().find(is_other_table)).filter(|_| file[table].is_null())
    {
        let message = format!("{path} has its servers under \"{key}\", where {title} does not look.");
        problems.push(Problem::new(
            "config_no_servers",
            None,
            message,
            format!("Rename that key to \"{table}\"."),
        ));
    }
    if source.syntax != Syntax::Toml {
        let shown = Path::new(&path);
        problems.extend(hidden_servers(shown, &text, table).chain(repeated_servers(shown, &text, table)));
    }
    let entries =
        agent.entries.map_or_else(|| file[table].as_object().cloned(), |entries| entries(place, &text));
    (entries.unwrap_or_default(), problems)
}

/// Empty for a file that is not there. Any byte order mark stays.
fn text_of(path: &Path) -> Result<String, Flaw> {
    let bytes = match read_bounded(path, MAX_FILE_BYTES) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Vec::new(),
        bytes => bytes
            .map_err(|error| Flaw("config_syntax", error.to_string(), "Make it a file that you can read."))?,
    };
    if bytes.len() > MAX_FILE_BYTES {
        let what = format!("the file is over {} MB", MAX_FILE_BYTES >> 20);
        return Err(Flaw("config_syntax", what, "Move what is not a setting out of it."));
    }
    let is_text = decode(&bytes).is_ok();
    let text = String::from_utf8(bytes).ok().filter(|_| is_text);
    text.ok_or_else(|| Flaw("config_encoding", "the file is not UTF-8".into(), "Save it as UTF-8."))
}

fn parse(whole: &str, syntax: Syntax) -> Result<Value, Flaw> {
    let text = whole.trim_start_matches('\u{feff}');
    if syntax == Syntax::Toml {
        return toml::from_str(text).map_err(|error| {
            let line = line_at(text, error.span().map_or(0, |span| span.start));
            Flaw(
                "config_syntax",
                format!("line {line}: {}", error.message().trim_end()),
                "Correct the TOML there.",
            )
        });
    } else if text != whole && syntax != Syntax::Jsonc {
        let what = "the file begins with a byte order mark".into();
        return Err(Flaw("config_encoding", what, "Save it as UTF-8 without one."));
    }
    let allowing = |allow_comments, allow_trailing_commas, code, fix| {
        let options = ParseOptions {
            allow_comments,
            allow_trailing_commas,
            allow_loose_object_property_names: false,
            allow_single_quoted_strings: false,
            allow_missing_commas: false,
            ..ParseOptions::default()
        };
        jsonc_parser::parse_to_serde_value::<Value>(text, &options)
            .map_err(|error| Flaw(code, format!("line {}: {}", error.line_display(), error.kind()), fix))
    };
    allowing(true, true, "config_syntax", "Correct the JSON there.")?;
    allowing(syntax != Syntax::Json, true, "config_comment", "Remove the comment.")?;
    allowing(true, syntax == Syntax::Jsonc, "config_trailing_comma", "Remove the comma.")
}
