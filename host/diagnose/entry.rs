//! What the CLI takes in another way than an entry's author has meant. The server may look connected all the same.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Case, Problem, remote};
use crate::claude::arguments::is_shell;
use crate::claude::config::{self, is_given_to_plugins};

const HOME: &str = "home_not_expanded";
const WINDOWS: &str = "windows_path";
pub const PATH_CODES: [&str; 2] = [HOME, WINDOWS];

pub fn problems(case: &Case<'_>) -> Vec<Problem> {
    let mut problems = variables(case);
    problems.extend(ignored_keys(case));
    // Some servers make sense of such paths by themselves.
    if case.is_down() || case.server.tools == 0 {
        problems.extend(paths(case));
    }
    if !case.is_down() && case.log.helper_error.is_some() {
        problems.push(remote::helper(case));
    }
    problems
}

/// Each text in which the CLI fills in variables, with the key that it is under.
fn texts(config: &Value) -> impl Iterator<Item = (&'static str, &str)> {
    ["command", "url", "args", "env", "headers"].into_iter().flat_map(move |key| {
        let values = match &config[key] {
            Value::Array(items) => items.iter().collect(),
            Value::Object(map) => map.values().collect(),
            text => vec![text],
        };
        values.into_iter().filter_map(move |value| Some((key, value.as_str()?)))
    })
}

fn variables(case: &Case<'_>) -> Vec<Problem> {
    let mut found = BTreeSet::new();
    for (key, text) in texts(case.config) {
        let unset =
            config::variables(text).filter(|variable| variable.value(&|name| case.var(name)).is_none());
        for name in unset.map(|variable| variable.name).filter(|name| is_name(&name.replace([':', '-'], "_")))
        {
            let meant = match (name, name.split_once(':')) {
                // A server such as `mcp-remote` fills these in by itself.
                _ if key == "args" && case.config["env"].get(name).is_some() => continue,
                _ if case.server.name.starts_with("plugin:") && is_given_to_plugins(name) => continue,
                ("workspaceFolder" | "workspaceRoot", _) => Some("PWD".into()),
                ("userHome", _) => Some("HOME".into()),
                (_, Some(("env" | "localEnv", plain))) => Some(plain.into()),
                (_, Some(("input", id))) => Some(id.to_uppercase().replace('-', "_")),
                _ if is_name(name) => None,
                _ => continue,
            };
            found.insert((meant, format!("${{{name}}}")));
        }
        if !(key == "args" && is_shell(case.config)) {
            found.extend(foreign(text, case).map(|(typed, name)| (Some(name.into()), typed.into())));
        }
    }
    let problem = |(meant, typed): (Option<String>, String)| match meant {
        Some(name) => case.problem(
            "foreign_variable",
            format!("`{typed}` is another tool's syntax, so the server gets it as typed."),
            format!(
                "Write `${{{name}}}`{}.",
                if case.var(&name).is_some() { "" } else { ", and set that variable" }
            ),
        ),
        None => {
            let name = &typed[2..typed.len() - 1];
            case.problem(
                "unset_variable",
                format!("`{name}` is not set, so the server gets `{typed}` as typed."),
                format!("Set it in the agent's environment, or give a default: `${{{name}:-value}}`."),
            )
        }
    };
    found.into_iter().map(problem).collect()
}

/// Anything else between `${` and `}` is a piece of a script, or of a secret.
fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Each word such as `$NAME` or `{env:NAME}`, and the name. A password may look like one, so the name must be a likely one.
fn foreign<'a>(text: &'a str, case: &Case<'_>) -> impl Iterator<Item = (&'a str, &'a str)> {
    const FORMS: [(&str, &str); 5] = [("$", ""), ("%", "%"), ("{env:", "}"), ("{{", "}}"), ("$env:", "")];
    let is_likely = |name: &&str| {
        let looks_it = name.contains('_') && name.chars().all(|c| c.is_ascii_uppercase() || c == '_');
        is_name(name) && (looks_it || case.var(name).is_some())
    };
    text.split([' ', '=', '/', '\\']).filter_map(move |word| {
        let mut names = FORMS.iter().filter_map(|(open, close)| word.strip_prefix(open)?.strip_suffix(close));
        Some((word, names.find(is_likely)?))
    })
}

fn ignored_keys(case: &Case<'_>) -> impl Iterator<Item = Problem> {
    const RUNS: &str = "it uses the server all the same";
    const OFF: &str =
        "Remove the entry, or name the server in `disabledMcpjsonServers` in `.claude/settings.json`.";
    let (config, here) = (case.config, &case.facts.invocation.cwd);
    let keys = [
        (
            "cwd",
            case.field("cwd").is_some_and(|folder| here.join(folder) != *here),
            "the server starts in the project's folder",
            "Take the key out, and give full paths, or write \"command\": \"sh\", \"args\": [\"-c\", \"cd FOLDER && exec PROGRAM\"].",
        ),
        ("disabled", config["disabled"] == true, RUNS, OFF),
        ("enabled", config["enabled"] == false, RUNS, OFF),
        (
            "envFile",
            config["envFile"].is_string(),
            "the server gets none of that file's variables",
            "Take the key out, and give them in \"env\", where `${NAME}` takes one from the agent's environment.",
        ),
        (
            "environment",
            config["environment"].is_object(),
            "the server gets none of those variables",
            "Rename it to \"env\".",
        ),
        (
            "arguments",
            config["arguments"].is_array(),
            "the server gets none of them",
            "Rename it to \"args\".",
        ),
    ];
    let problem = |(key, _, effect, fix): (&str, bool, &str, &str)| {
        case.problem("ignored_key", format!("The CLI ignores the key \"{key}\", so {effect}."), fix)
    };
    keys.into_iter().filter(|(_, applies, ..)| *applies).map(problem)
}

fn paths(case: &Case<'_>) -> impl Iterator<Item = Problem> {
    let first = |fits: fn(&str) -> bool| {
        let mut texts = texts(case.config).filter(|(key, _)| !(*key == "args" && is_shell(case.config)));
        texts.find(|(_, text)| text.splitn(2, '=').any(fits)).map(|(key, _)| key)
    };
    let is_for_windows = |text: &str| {
        matches!(text.as_bytes(), [drive, b':', b'\\' | b'/', ..] if drive.is_ascii_alphabetic())
            || text.starts_with(".\\")
    };
    let is_cmd = case.config["command"] == "cmd" || case.config["command"] == "cmd.exe";
    let home = first(|text| text == "~" || text.starts_with("~/")).map(|key| {
        case.problem(
            HOME,
            format!(
                "There is a `~` in its \"{key}\". Only a shell knows what that means, and the CLI uses none."
            ),
            "Write `${HOME}` in its place.",
        )
    });
    let windows =
        first(is_for_windows).or(is_cmd.then_some("command")).filter(|_| !cfg!(windows)).map(|key| {
            case.problem(
                WINDOWS,
                format!("Its \"{key}\" is written for Windows, and this is not Windows."),
                "Give this machine's path, with `/`, and without `cmd /c`. Under WSL, `C:\\` is `/mnt/c/`.",
            )
        });
    home.into_iter().chain(windows)
}
