//! What the values of an entry must be, for its agent to read it.

use mcpmend::Problem;
use mcpmend::internal::evidence::hand_back;
use serde_json::Value;

use super::remote::address_in;
use super::{Adapter, Server};
use crate::output::folder;

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Text,
    /// A command, and its arguments with it.
    Line,
    Texts,
    /// An object whose members are all texts.
    Variables,
    Number,
    Flag,
    /// The key is for a remote server.
    Absent,
    /// The key must be there, with this word.
    Word(&'static str),
}

/// For an agent of which no more is known.
pub const USUAL: &[(&str, Shape)] = &[("command", Shape::Text), ("args", Shape::Texts)];

impl Shape {
    /// What to do about a value that does not have this shape.
    fn fix_for(self, value: &Value) -> Option<String> {
        let is_list = value.as_array().is_some_and(|words| words.iter().all(Value::is_string));
        let (fits, fix) = match self {
            Self::Word(word) => return (*value != word).then(|| format!("Write \"{word}\" for it.")),
            _ if value.is_null() => return None,
            Self::Text => (value.is_string(), "Make it one text, in quotes."),
            Self::Line => (
                is_list && value[0].is_string(),
                "Make it a list of texts, as in [\"npx\", \"-y\", \"server\"].",
            ),
            Self::Texts => (is_list, "Make it a list of texts, as in [\"--port\", \"5432\"]."),
            Self::Variables => (
                value.as_object().is_some_and(|all| all.values().all(Value::is_string)),
                "Put each of its values in quotes.",
            ),
            Self::Number => (value.is_number(), "Make it a number, without quotes."),
            Self::Flag => (value.is_boolean(), "Make it true or false, without quotes."),
            Self::Absent => (false, "Remove it, as it is for a remote server."),
        };
        (!fits).then(|| fix.into())
    }
}

impl Adapter {
    /// Why it can't make a command of this server's entry.
    pub fn flaw_of(&self, server: &Server) -> Option<Problem> {
        let Server { name, entry, .. } = server;
        let misfit = self.shapes.iter().find_map(|(key, shape)| Some((*key, shape.fix_for(&entry[key])?)));
        let (code, what, fix) = match misfit {
            _ if server.is_remote() => return None,
            _ if address_in(entry).is_some()
                && let Some((key, _)) =
                    misfit.as_ref().filter(|(key, _)| self.shapes.contains(&(key, Shape::Absent))) =>
            {
                (
                    "entry_bad_field",
                    format!("has a \"{key}\", and is merged with one that runs a shim"),
                    format!("{}.", hand_back(Some(self.word), name)),
                )
            }
            _ if entry["command"].is_null() || entry["command"] == "" => {
                ("entry_no_command", "has no \"command\"".into(), "Add one, or a \"url\".".into())
            }
            Some(("type", fix)) => ("entry_unknown_type", "lacks the right \"type\"".into(), fix),
            Some((key, fix)) => ("entry_bad_field", format!("has a \"{key}\" that it can't have"), fix),
            None if entry.to_string().replace("\\\\", "").contains("\\u0000") => (
                "entry_bad_field",
                "has a NUL character, which no program can be given".into(),
                "Remove the `\\u0000`.".into(),
            ),
            None => return None,
        };
        let effect = if self.stops_at_flaw {
            format!(" That can keep {} from starting at all.", self.title)
        } else {
            String::new()
        };
        Some(Problem::new(
            code,
            Some(name),
            format!("Its entry in {} {what}.{effect}", folder(&server.source().path)),
            fix,
        ))
    }

    /// Whether `command` has the arguments too.
    pub(super) fn lists_command(&self) -> bool {
        self.shapes.contains(&("command", Shape::Line))
    }
}
