//! Texts in an entry that were meant to be filled in, and reach the server as typed.

use std::collections::BTreeSet;

use super::entry::{literal_texts, texts};
use super::{Case, Dialect, Problem};
use crate::claude::arguments::script;
use crate::claude::config::{self, is_given_to_plugins};

/// What other tools put around a variable's name.
const FOREIGN_FORMS: [(&str, &str); 4] = [("$", ""), ("%", "%"), ("{env:", "}"), ("$env:", "")];

/// A password may look like `$NAME`, but hardly with one of these endings.
const NAME_ENDINGS: [&str; 8] = ["_TOKEN", "_KEY", "_URL", "_URI", "_ID", "_PATH", "_DIR", "_HOST"];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Unfilled<'a> {
    Unset(&'a str),
    /// As it is typed, and the variable that is meant. None stands for the project's folder.
    Foreign(&'a str, Option<String>),
    /// Under this key.
    Substitution(&'a str),
    Placeholder(&'a str),
}

pub fn problems(case: &Case<'_>) -> Vec<Problem> {
    let mut found = BTreeSet::new();
    for (key, text) in texts(case.config) {
        let unset =
            config::variables(text).filter(|variable| variable.value(&|name| case.var(name)).is_none());
        // A server such as `mcp-remote` fills in its arguments by itself.
        let unset = unset.filter(|variable| key != "args" || case.config["env"].get(variable.name).is_none());
        found.extend(unset.filter_map(|variable| in_braces(variable.whole, variable.name, case)));
    }
    found.extend(in_literal_texts(case));
    found.into_iter().map(|unfilled| explain(unfilled, case)).collect()
}

/// For an entry whose variables its agent has filled in already. It had no value for those that are `unset`.
pub fn left_unfilled(case: &Case<'_>, unset: &BTreeSet<String>) -> Vec<Problem> {
    // A script, or a server such as `mcp-remote`, fills some in by itself.
    let is_left_to_it = |name: &str| {
        script(case.config).is_some_and(|script| script.contains(name))
            || case.config["env"][name]
                .as_str()
                .is_some_and(|value| !value.is_empty() && !value.contains(name))
    };
    let mut found = in_literal_texts(case);
    for variable in literal_texts(case.config).flat_map(|(_, text)| config::variables(text)) {
        found.extend(in_braces(variable.whole, variable.name, case).map(|unfilled| match unfilled {
            Unfilled::Unset(name) => Unfilled::Foreign(variable.whole, Some(name.into())),
            other => other,
        }));
    }
    found.retain(
        |it| !matches!(it, Unfilled::Foreign(_, Some(name)) if unset.contains(name) || is_left_to_it(name)),
    );
    // What follows a `$` in a password may look like a name, but hardly like one in capitals.
    let is_named = |name: &&String| is_name(name) && name.len() > 1 && !name.contains(char::is_lowercase);
    let lacking = unset.iter().filter(is_named).filter(|name| !is_left_to_it(name)).map(|name| {
        let message = format!("`{name}` is not set, so the server does not get its value.");
        case.problem("unset_variable", message, "Set it in the agent's environment.")
    });
    lacking.chain(found.into_iter().map(|unfilled| explain(unfilled, case))).collect()
}

fn in_literal_texts<'a>(case: &Case<'a>) -> BTreeSet<Unfilled<'a>> {
    let mut found = BTreeSet::new();
    for (key, text) in literal_texts(case.config) {
        found.extend(text.split([' ', '=', '/', '\\']).filter_map(|word| foreign(word, case)));
        let value = text.strip_prefix("Bearer ").unwrap_or(text);
        let is_between = |open, close| value.starts_with(open) && value.ends_with(close);
        let lower = value.to_lowercase();
        if is_between("$(", ")") {
            found.insert(Unfilled::Substitution(key));
        } else if ["your_", "your-", "<your"].iter().any(|start| lower.starts_with(start))
            && (value.ends_with('>') || lower.ends_with("here"))
        {
            found.insert(Unfilled::Placeholder(key));
        }
    }
    found
}

/// Anything else between `${` and `}` is a piece of a script, or of a secret.
fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn in_braces<'a>(typed: &'a str, name: &'a str, case: &Case<'_>) -> Option<Unfilled<'a>> {
    let meant = match (name, name.split_once(':')) {
        _ if case.server.name.starts_with("plugin:") && is_given_to_plugins(name) => return None,
        ("workspaceFolder" | "workspaceRoot", _) => return Some(Unfilled::Foreign(typed, None)),
        ("userHome", _) => "HOME".into(),
        (_, Some(("env" | "localEnv", plain))) => plain.into(),
        (_, Some(("input", id))) => id.to_uppercase().replace('-', "_"),
        _ => return is_name(name).then_some(Unfilled::Unset(name)),
    };
    is_name(&meant).then_some(Unfilled::Foreign(typed, Some(meant)))
}

fn foreign<'a>(word: &'a str, case: &Case<'_>) -> Option<Unfilled<'a>> {
    let is_known = |name: &str| case.var(name).is_some() || case.config["env"].get(name).is_some();
    let is_likely =
        |name: &&str| is_name(name) && (is_known(name) || NAME_ENDINGS.iter().any(|end| name.ends_with(end)));
    let mut names =
        FOREIGN_FORMS.iter().filter_map(|(open, close)| word.strip_prefix(open)?.strip_suffix(close));
    Some(Unfilled::Foreign(word, Some(names.find(is_likely)?.into())))
}

fn explain(unfilled: Unfilled<'_>, case: &Case<'_>) -> Problem {
    let Dialect { without_variables, .. } = *case.dialect;
    let any_variable = case.dialect.spell("NAME");
    match unfilled {
        Unfilled::Unset(name) => case.problem(
            "unset_variable",
            format!("`{name}` is not set, so the server gets `${{{name}}}` as typed."),
            format!("Set it in the agent's environment, or give a default: `${{{name}:-value}}`."),
        ),
        Unfilled::Foreign(typed, meant) => case.problem(
            "foreign_variable",
            format!("`{typed}` is another tool's syntax, so the server gets it as typed."),
            match meant.map(|name| (case.dialect.spell(&name), case.var(&name))) {
                None => "Write `.`, as the server starts in the project's folder.".into(),
                Some((None, _)) => without_variables.into(),
                Some((Some(spelt), Some(_))) => format!("Write {spelt}."),
                Some((Some(spelt), None)) => format!("Write {spelt}, and set that variable."),
            },
        ),
        Unfilled::Substitution(key) => case.problem(
            "foreign_variable",
            format!(
                "There is a `$(…)` in its \"{key}\". No shell runs that, so the server gets it as typed."
            ),
            any_variable.map_or(without_variables.into(), |it| {
                format!("Set a variable to its output in the agent's environment, and write {it}.")
            }),
        ),
        Unfilled::Placeholder(key) => case.problem(
            "placeholder",
            format!("Its \"{key}\" still has an example's placeholder, such as `<YOUR_TOKEN>`."),
            any_variable.map_or("Put the real value there.".into(), |it| {
                format!("Put the real value there, or {it} to take it from the agent's environment.")
            }),
        ),
    }
}
