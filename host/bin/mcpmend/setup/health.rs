//! What has become of the set-up since it was made, for `doctor`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::Result;
use mcpmend::Problem;
use tokio::time::timeout;

use super::Receipt;
use super::plan::has_claude;
use super::shell::ShellFile;
use crate::adapters::{ALL, Place};
use crate::output::folder;
use crate::shared::{Config, Launcher};
use crate::wrap::{Change, Target, Uncovered};

const AGAIN: &str = "Run `mcpmend setup` again.";

/// The files that name each launcher, by its folder.
type Users = BTreeMap<PathBuf, Vec<String>>;

pub async fn problems() -> Vec<Problem> {
    let mut users = Users::new();
    let mut problems = in_files(&mut users).unwrap_or_else(|error| {
        vec![Problem::new(
            "setup_unreadable",
            None,
            format!("The set-up can't be checked: {error:#}."),
            AGAIN,
        )]
    });
    for (launcher, mut files) in users {
        files.dedup();
        problems.extend(of_launcher(&launcher, &files.join(", ")).await);
    }
    problems
}

/// On the files that `setup` has left alone on purpose.
pub fn notes() -> Vec<Problem> {
    let (Ok(place), Ok(receipt)) = (Place::here(), Receipt::read()) else { return Vec::new() };
    let set_up = ALL.into_iter().filter(|agent| receipt.agents.contains(agent.word));
    let targets = set_up.flat_map(|agent| Target::all_of(agent, &place, |source| source.scope.is_private()));
    let left = targets.filter(Target::needs_asking).filter_map(|target| Uncovered::in_dotfile(&target));
    left.map(|it| Problem::new("tracked_by_git", None, it.advice, "")).collect()
}

fn in_files(users: &mut Users) -> Result<Vec<Problem>> {
    let (place, launcher, receipt) = (Place::here()?, Launcher::lasting()?, Receipt::read()?);
    let settings = Config::load().map(|config| config.options.settings).unwrap_or_default();
    let mut problems = Vec::new();
    for agent in ALL {
        let is_set_up = receipt.agents.contains(agent.word);
        let targets = Target::all_of(agent, &place, |source| source.scope.is_private());
        for target in targets.into_iter().filter(|target| !target.needs_asking()) {
            // `check` explains a file that can't be read.
            let Ok(change) = Change::plan(&target, Some(&launcher), |_| false) else { continue };
            let file = folder(&target.path);
            for entry in &change.entries {
                let problem = |code, message: String| Problem::new(code, Some(&entry.name), message, AGAIN);
                match entry.shim().map(|program| (program, Launcher::folder_of(program))) {
                    Some((program, Some(_))) if !program.exists() => problems.push(problem(
                        "dead_path",
                        format!(
                            "Its command in {file} is {}, which is gone. So {} can't start it.",
                            folder(program),
                            agent.title
                        ),
                    )),
                    Some((_, Some(launcher))) => users.entry(launcher.into()).or_default().push(file.clone()),
                    None if is_set_up
                        && change.changed.contains(&entry.name)
                        && !settings.leaves_alone(&entry.name) =>
                    {
                        problems.push(problem(
                            "not_set_up",
                            format!("It has no shim in {file}, so nothing repairs it under {}.", agent.title),
                        ))
                    }
                    _ => {}
                }
            }
        }
    }
    for shell in receipt.shells.iter().filter_map(|path| ShellFile::plan(path, None, false).ok()) {
        let file = folder(&shell.edit.path);
        let (what, fix) = match shell.launcher() {
            None => ("no longer has mcpmend's lines", AGAIN),
            Some(_) if shell.has_own_claude() => (
                "gives way to a `claude` of your own",
                "Have that run `mcpmend-claude` in place of the real `claude`.",
            ),
            Some(_) if !shell.has_alias() => ("has no alias for `claude`", AGAIN),
            Some(_) => ("", ""),
        };
        if !what.is_empty() && has_claude(&place) {
            problems.push(Problem::new(
                "alias_missing",
                None,
                format!("{file} {what}, so Claude Code's servers get no shims."),
                fix,
            ));
        }
        if let Some(launcher) = shell.launcher().as_deref().and_then(Launcher::folder_of) {
            users.entry(launcher.into()).or_default().push(file);
        }
    }
    Ok(problems)
}

async fn of_launcher(launcher: &Path, files: &str) -> Option<Problem> {
    let link = launcher.join("mcpmend");
    let (shown, own) =
        (folder(&link.read_link().unwrap_or_else(|_| link.clone())), env!("CARGO_PKG_VERSION"));
    if !link.exists() {
        let message = format!(
            "The mcpmend that was set up, {shown}, is gone. So the servers run with no shim, by way of {files}."
        );
        return Some(Problem::new("dead_path", None, message, AGAIN));
    }
    let mut command = tokio::process::Command::new(&link);
    command.arg("--version").stdin(Stdio::null()).kill_on_drop(true);
    let said = timeout(Duration::from_secs(5), command.output()).await.ok()?.ok()?.stdout;
    let version = String::from_utf8_lossy(&said).split_whitespace().nth(1)?.to_owned();
    (version != own).then(|| {
        let message = format!(
            "The shims of {files} come from {shown}, which is version {version}. This mcpmend is {own}."
        );
        Problem::new(
            "stale_version",
            None,
            message,
            "Run `mcpmend setup` with the one that you want to keep.",
        )
    })
}
