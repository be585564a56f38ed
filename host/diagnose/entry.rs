//! What the CLI takes in another way than an entry's author has meant. The server may look connected all the same.

use serde_json::Value;

use super::{Case, Problem, remote, values};
use crate::claude::arguments::script;

/// Keys that the CLI passes over, each with the one that was meant.
const NEAR_MISSES: [(&str, &str); 9] = [
    ("arg", "args"),
    ("args", "args"),
    ("arguments", "args"),
    ("env", "env"),
    ("envs", "env"),
    ("environment", "env"),
    ("header", "headers"),
    ("headers", "headers"),
    ("http_headers", "headers"),
];

pub fn problems(case: &Case<'_>) -> Vec<Problem> {
    let mut problems = values::problems(case);
    problems.extend(misspelt_keys(case));
    problems.extend(ignored_keys(case));
    problems.extend(in_paths(case));
    if !case.is_down() && case.log.helper_error.is_some() {
        problems.push(remote::helper(case));
    }
    problems
}

/// Some servers make sense of such paths and arguments by themselves, so they count only for one that does not work.
pub fn in_paths(case: &Case<'_>) -> Vec<Problem> {
    paths(case).chain(glued_arguments(case)).filter(|_| case.is_down() || case.server.tools == 0).collect()
}

/// Each text in which the CLI fills in variables, with the key that it is under.
pub fn texts(config: &Value) -> impl Iterator<Item = (&'static str, &str)> {
    ["command", "url", "args", "env", "headers"].into_iter().flat_map(move |key| {
        let values = match &config[key] {
            Value::Array(items) => items.iter().collect(),
            Value::Object(map) => map.values().collect(),
            text => vec![text],
        };
        values.into_iter().filter_map(move |value| Some((key, value.as_str()?)))
    })
}

/// Those that no shell gets to see.
pub fn literal_texts(config: &Value) -> impl Iterator<Item = (&'static str, &str)> {
    let script = script(config);
    texts(config).filter(move |(_, text)| Some(*text) != script)
}

fn misspelt_keys<'a>(case: &'a Case<'_>) -> impl Iterator<Item = Problem> + 'a {
    case.config.as_object().into_iter().flatten().filter_map(|(key, _)| {
        let (_, meant) =
            NEAR_MISSES.iter().find(|(typed, meant)| key.eq_ignore_ascii_case(typed) && key != meant)?;
        let message = format!("The CLI ignores the key \"{key}\", so the server gets nothing of it.");
        Some(case.problem("ignored_key", message, format!("Rename it to \"{meant}\".")))
    })
}

fn glued_arguments(case: &Case<'_>) -> Option<Problem> {
    let is_glued = |text: &str| {
        text.contains(" --")
            || (text.starts_with('-') && text.split('=').next().is_some_and(|flag| flag.contains(' ')))
    };
    literal_texts(case.config).any(|(key, text)| key == "args" && is_glued(text)).then(|| {
        case.problem(
            "arguments_in_one",
            "One of its \"args\" holds several, and the server gets them as one.",
            "Give each word a text of its own, as in [\"--port\", \"5432\"].",
        )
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
            "env",
            config["command"].is_null()
                && config["env"].as_object().is_some_and(|env| !env.is_empty())
                && case.is_down(),
            "a server at a URL gets none of it",
            "Give credentials in \"headers\".",
        ),
    ];
    let problem = |(key, _, effect, fix): (&str, bool, &str, &str)| {
        case.problem("ignored_key", format!("The CLI ignores the key \"{key}\", so {effect}."), fix)
    };
    keys.into_iter().filter(|(_, applies, ..)| *applies).map(problem)
}

fn paths(case: &Case<'_>) -> impl Iterator<Item = Problem> {
    let first = |fits: fn(&str) -> bool| {
        literal_texts(case.config).find(|(_, text)| text.splitn(2, '=').any(fits)).map(|(key, _)| key)
    };
    let is_for_windows = |text: &str| {
        matches!(text.as_bytes(), [drive, b':', b'\\' | b'/', ..] if drive.is_ascii_alphabetic())
            || text.starts_with(".\\")
    };
    let is_cmd = case.config["command"] == "cmd" || case.config["command"] == "cmd.exe";
    let home = first(|text| text == "~" || text.starts_with("~/")).map(|key| {
        case.problem(
            "home_not_expanded",
            format!(
                "There is a `~` in its \"{key}\". Only a shell knows what that means, and the agent uses none."
            ),
            format!("Write {} in its place.", case.dialect.spell("HOME").as_deref().unwrap_or("the full path")),
        )
    });
    let windows =
        first(is_for_windows).or(is_cmd.then_some("command")).filter(|_| !cfg!(windows)).map(|key| {
            case.problem(
                "windows_path",
                format!("Its \"{key}\" is written for Windows, and this is not Windows."),
                "Give this machine's path, with `/`, and without `cmd /c`. Under WSL, `C:\\` is `/mnt/c/`.",
            )
        });
    home.into_iter().chain(windows)
}
