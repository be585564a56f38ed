//! A plan, in words.

use std::path::{Path, PathBuf};

use mcpmend::internal::text::printable;

use super::edit::Edit;
use super::plan::Plan;
use super::shell::ShellFile;
use crate::output::{STRONG, folder, indented, paint, warnings};
use crate::shared::Launcher;
use crate::wrap::{Change, Direction};

pub fn describe(plan: &Plan) -> String {
    let wraps = plan.direction == Direction::Wrap;
    let config = |(title, change): &(Option<&str>, Change)| {
        part(
            *title,
            &change.path,
            change.rows(if wraps { "gets a shim" } else { "loses its shim" }, "has a shim already"),
        )
    };
    let shell = |file: &ShellFile| part(Some("Your shell"), &file.edit.path, shell_rows(plan, file));
    let row =
        if wraps { "  makes all stdio servers lazy" } else { "  loses the line that made servers lazy" };
    let lazy = |edit: &Edit| part(Some("mcpmend's settings"), &edit.path, vec![row.into()]);
    let notes = notes(plan).iter().map(|note| indented(note)).collect::<String>() + &warnings(&plan.errors);
    let gap = if notes.is_empty() { "" } else { "\n" };
    let left: String = plan.uncovered.iter().map(|it| indented(&it.advice)).collect();
    let left =
        if left.is_empty() { left } else { format!("{}\n{left}\n", paint(STRONG, "Left without shims")) };
    let parts = plan
        .configs
        .iter()
        .map(config)
        .chain(plan.shells.iter().map(shell))
        .chain(plan.lazy.iter().map(lazy));
    parts.collect::<String>() + &left + &notes + gap
}

fn part(title: Option<&str>, path: &Path, rows: Vec<String>) -> String {
    let title = title.map_or_else(String::new, |title| format!("{title}, in "));
    let rows: String = rows.iter().map(|row| printable(row) + "\n").collect();
    format!("{}\n{rows}\n", paint(STRONG, title + &folder(path)))
}

fn shell_rows(plan: &Plan, file: &ShellFile) -> Vec<String> {
    let own =
        if file.edit.is_needed() { "gets mcpmend at the end of PATH" } else { "has mcpmend's lines already" };
    let alias = match () {
        _ if plan.direction == Direction::Unwrap => return vec!["  loses mcpmend's lines".into()],
        _ if file.has_own_claude() => Some("keeps your own `claude`; have that run `mcpmend-claude`"),
        _ if !plan.has_claude => Some("gets no alias, as Claude Code was not found"),
        _ => file.edit.is_needed().then_some("gets an alias from `claude` to `mcpmend-claude`, which also puts mcpmend in front of Bash calls and hooks"),
    };
    [own].into_iter().chain(alias).map(|row| format!("  {row}")).collect()
}

fn notes(plan: &Plan) -> Vec<String> {
    let (mut notes, copies) = (Vec::new(), Launcher::copies().unwrap_or_default());
    if plan.direction == Direction::Unwrap {
        // The copy will no longer be on `PATH`.
        let copy = Some(copies.join("mcpmend")).filter(|copy| copy.exists());
        let program = copy.map_or("mcpmend".into(), |copy| folder(&copy));
        let moved = |file: &PathBuf| {
            format!(
                "{} was wrapped, and is gone. If its project has only moved, run `{program} unwrap FILE` on it.",
                folder(file)
            )
        };
        return plan.moved.iter().map(moved).collect();
    }
    if plan.configs.is_empty() && plan.uncovered.is_empty() {
        notes.push("Your own files for Codex, Gemini CLI, opencode, Cursor, VS Code and Claude Desktop have no server that lacks a shim.".into());
    }
    if plan.shells.is_empty() && plan.has_claude {
        notes.push(
            "No file of bash, zsh or fish gets the alias. Run `mcpmend-claude` in place of `claude`.".into(),
        );
    }
    if plan.launcher.is_copy() {
        notes.push(format!(
            "This mcpmend runs from a temporary folder, so it is copied to {}.",
            folder(&copies)
        ));
    }
    notes
}
