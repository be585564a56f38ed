//! Servers that are lost because a JSON file has one key twice. Every agent takes the last, and says nothing.

use std::collections::BTreeSet;
use std::path::Path;

use jsonc_parser::ast::{Object, Value};

use super::Problem;
use crate::limits::MAX_SERVERS;

/// Those under a key `table` that a later one of the same name hides, at the top of the file or in one of its projects.
pub fn hidden_servers(file: &Path, text: &str, table: &str) -> impl Iterator<Item = Problem> + use<> {
    let hidden_in = |object: &Object<'_>| {
        let mut tables = tables_in(object, table);
        let last = tables.pop().unwrap_or_default();
        let last = BTreeSet::from_iter(&last);
        Vec::from_iter(tables.into_iter().flatten().filter(|name| !last.contains(name)))
    };
    let root = parse(text);
    let projects = root.iter().filter_map(|root| root.get_object("projects")).flat_map(|all| &all.properties);
    let hidden: BTreeSet<_> =
        root.iter().chain(projects.filter_map(|it| it.value.as_object())).flat_map(hidden_in).collect();
    let message =
        format!("It is in {}, under a \"{table}\" that a second key of that name hides.", file.display());
    let problem = move |name: String| {
        Problem::new(
            "config_key_repeated",
            Some(&name),
            &message,
            "Move all the servers under one key, and remove the other.",
        )
    };
    hidden.into_iter().take(MAX_SERVERS).map(problem)
}

/// Those that are in the file's `table` more than once.
pub fn repeated_servers(file: &Path, text: &str, table: &str) -> impl Iterator<Item = Problem> {
    let (names, mut seen) = (parse(text).and_then(|root| tables_in(&root, table).pop()), BTreeSet::new());
    let repeated = BTreeSet::from_iter(names.into_iter().flatten().filter(|name| !seen.insert(name.clone())));
    repeated.into_iter().take(MAX_SERVERS).map(move |name| repeated_entry(file, &name))
}

pub(super) fn repeated_entry(file: &Path, server: &str) -> Problem {
    let message = format!("{} has several entries of this name, and only the last counts.", file.display());
    Problem::new("entry_repeated", Some(server), message, "Rename or remove the others.")
}

fn parse(text: &str) -> Option<Object<'_>> {
    let file = jsonc_parser::parse_to_ast(
        text.trim_start_matches('\u{feff}'),
        &Default::default(),
        &Default::default(),
    );
    if let Value::Object(root) = file.ok()?.value? { Some(root) } else { None }
}

/// The names under each key of this name, in the file's order.
fn tables_in(object: &Object<'_>, key: &str) -> Vec<Vec<String>> {
    let names = |table: &Value<'_>| {
        table.as_object().iter().flat_map(|it| &it.properties).map(|it| it.name.as_str().into()).collect()
    };
    object
        .properties
        .iter()
        .filter(|member| member.name.as_str() == key)
        .map(|member| names(&member.value))
        .collect()
}
