//! `check` names the cause of each broken setup, and the setup works once its fix has been followed.

mod entries;
mod gate;
mod programs;
mod remote;

use serde_json::Value;

use crate::rig::{Project, Ran, source};

/// The problems, each as `code` or `code:server`.
#[track_caller]
pub fn check(project: &Project) -> Vec<String> {
    check_with(project, &[]).problems()
}

#[track_caller]
fn check_with(project: &Project, args: &[&str]) -> Ran {
    let ran = project.mcpmend(&[&["check", "--json"], args].concat());
    let documented = std::fs::read_to_string(source("docs/problems.md")).unwrap();
    assert_eq!(ran.code, i32::from(!ran.problems().is_empty()));
    for problem in ran.problems() {
        assert!(documented.contains(&format!("| `{}` |", problem.split(':').next().unwrap())), "{problem}");
    }
    ran
}

/// Asserts that there are exactly these problems, each with these words in its message or its fix.
#[track_caller]
fn finds(project: &Project, args: &[&str], expected: &[(&str, &str)]) -> Value {
    let ran = check_with(project, args);
    let report = ran.json();
    assert_eq!(ran.problems(), Vec::from_iter(expected.iter().map(|(code, _)| *code)), "{report:#}");
    for (problem, (_, words)) in report["problems"].as_array().unwrap().iter().zip(expected) {
        let has = |key| problem[key].as_str().unwrap().contains(words);
        assert!(has("message") || has("fix"), "no `{words}` in {problem:#}");
    }
    report
}

/// Asserts that so many servers give their tools, with no repair.
#[track_caller]
fn works(project: &Project, servers: usize) {
    let report = finds(project, &["--no-repairs"], &[]);
    let all = report["servers"].as_array().unwrap();
    assert_eq!(all.iter().filter(|server| server["tools"] != 0).count(), servers, "{report:#}");
}

/// `config` with these keys set. A null takes one out.
fn with(config: &Value, changes: Value) -> Value {
    let mut config = config.as_object().unwrap().clone();
    config.extend(changes.as_object().unwrap().clone());
    config.retain(|_, value| !value.is_null());
    config.into()
}

/// The CLI lists the servers' tools in a message, one to a line.
fn offered(project: &Project) -> Vec<String> {
    project.model.last_heard().split("\\n").filter(|line| line.starts_with("mcp__")).map(Into::into).collect()
}
