//! `mcpmend setup`: shims for every agent on this machine, and the way back.

mod health;
mod plan;
mod receipt;
mod shell;

use std::io::{Write, stderr};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
pub use health::problems;
use mcpmend::internal::text::printable;
pub use receipt::Receipt;
use serde_json::json;

use self::plan::Plan;
use self::shell::ShellFile;
use crate::adapters::Place;
use crate::args::Setup;
use crate::consent;
use crate::output::{Output, STRONG, count, folder, indented, paint, warnings};
use crate::shared::Launcher;
use crate::wrap::{Change, Direction};

pub fn setup(Setup { yes, dry_run, undo }: Setup, output: &Output) -> Result<ExitCode> {
    let mut plan = Plan::new(if undo { Direction::Unwrap } else { Direction::Wrap }, &Place::here()?)?;
    let asks = !yes && !dry_run && plan.len() > 0;
    if asks {
        write!(anstream::AutoStream::auto(stderr()), "{}", describe(&plan))?;
        ensure!(
            consent::has_terminal(),
            "nothing was changed, as there is no terminal to ask in; give `--yes`"
        );
        ensure!(consent::ask(&format!("Change {}?", count(plan.len(), "file")))?, "nothing was changed");
    }
    let foreseen = plan.errors.len();
    if !dry_run {
        plan.carry_out()?;
    }

    let shell =
        |file: &ShellFile| json!({ "file": file.path.to_string_lossy(), "changed": file.is_needed() });
    let json = json!({
        "dry_run": dry_run, "files": Vec::from_iter(plan.configs.iter().map(|(_, change)| change.to_json())),
        "shells": Vec::from_iter(plan.shells.iter().map(shell)), "uncovered": plan.uncovered, "errors": plan.errors,
    });
    output.report(plan.errors.is_empty(), &json, || {
        let made = plan.len() - (plan.errors.len() - foreseen).min(plan.len());
        let files = count(made, "file");
        let summary = match (made, dry_run, undo) {
            (0, ..) => "Nothing to change.".into(),
            (_, true, _) => format!("Would change {files}."),
            (.., true) => format!("Changed {files}. Agents and shells that are running keep what they have."),
            _ => format!("Changed {files}. Open a new terminal, and start your agents again. `mcpmend setup --undo` takes it all out."),
        };
        let left = (!plan.errors.is_empty()).then(|| format!(" {} could not be changed.", count(plan.errors.len(), "file")));
        (if asks { warnings(&plan.errors[foreseen..]) } else { describe(&plan) }) + &summary + &left.unwrap_or_default() + "\n"
    })
}

fn describe(plan: &Plan) -> String {
    let wraps = plan.direction == Direction::Wrap;
    let part = |title: Option<&str>, path: &Path, rows: Vec<String>| {
        let title = title.map_or_else(String::new, |title| format!("{title}, in "));
        let rows: String = rows.iter().map(|row| printable(row) + "\n").collect();
        format!("{}\n{rows}\n", paint(STRONG, title + &folder(path)))
    };
    let config = |(title, change): &(Option<&str>, Change)| {
        part(
            *title,
            &change.path,
            change.rows(if wraps { "gets a shim" } else { "loses its shim" }, "has a shim already"),
        )
    };
    let shell = |file: &ShellFile| {
        let rows = match (wraps, file.is_needed()) {
            (false, _) => vec!["loses mcpmend's lines"],
            (true, false) => vec!["has mcpmend's lines already"],
            (true, true) if file.has_own_claude() => vec!["gets mcpmend at the end of PATH"],
            (true, true) if !plan.has_claude => {
                vec!["gets mcpmend at the end of PATH, and no alias, as Claude Code was not found"]
            }
            (true, true) => vec![
                "gets mcpmend at the end of PATH",
                "gets an alias from `claude` to `mcpmend-claude`, which also puts mcpmend in front of Bash calls and hooks",
            ],
        };
        let own = (wraps && file.has_own_claude())
            .then_some("keeps your own `claude`; have that run `mcpmend-claude`");
        part(
            Some("Your shell"),
            &file.path,
            rows.into_iter().chain(own).map(|row| format!("  {row}")).collect(),
        )
    };
    let mut notes = Vec::from_iter(plan.uncovered.iter().map(|it| it.advice.clone()));
    notes.extend(plan.moved.iter().map(|file| {
        format!(
            "{} was wrapped, and is gone. If its project has only moved, run `{} unwrap FILE` on it.",
            folder(file),
            std::env::current_exe()
                .ok()
                .filter(|own| Launcher::copies().is_ok_and(|all| own.starts_with(all)))
                .map_or("mcpmend".into(), |own| folder(&own))
        )
    }));
    if wraps && plan.configs.is_empty() {
        notes.push("Your own files for Codex, Gemini CLI, opencode, Cursor, VS Code and Claude Desktop have no server that lacks a shim.".into());
    }
    if wraps && plan.shells.is_empty() && plan.has_claude {
        notes.push(
            "No file of bash, zsh or fish gets the alias. Run `mcpmend-claude` in place of `claude`.".into(),
        );
    }
    if let Some(copies) = Launcher::copies().ok().filter(|_| wraps && plan.launcher.is_copy()) {
        notes.push(format!(
            "This mcpmend runs from a temporary folder, so it is copied to {}.",
            folder(&copies)
        ));
    }
    let notes = notes.iter().map(|note| indented(note)).collect::<String>() + &warnings(&plan.errors);
    let gap = if notes.is_empty() { "" } else { "\n" };
    plan.configs.iter().map(config).chain(plan.shells.iter().map(shell)).collect::<String>() + &notes + gap
}
