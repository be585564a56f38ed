//! `mcpmend wrap` and `unwrap`: shims in an agent's config file.

mod edit;
mod fitness;
mod json;
mod toml;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use mcpmend::internal::files::{check_replaceable, read_bounded, replace_if_unchanged};
use mcpmend::internal::text::{decode, printable, spliced};
use serde_json::json;

use self::edit::{Entry, Shims};
use crate::agents::codex;
use crate::args::Wrap;
use crate::output::{Output, count};
use crate::shared::{Launcher, suggestion};

const AGENTS: [&str; 3] = ["codex", "gemini", "opencode"];

/// Claude Code's user config also holds the history of every project.
const MOST_BYTES: usize = 64 << 20;

const CLAUDES_FILE: &str = "The file now has this machine's path, and a `serverCommand` rule that is added later would not match its servers. \
    `mcpmend-claude` needs no change to it.";

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Wrap,
    Unwrap,
}

pub fn change(Wrap { target, dry_run }: Wrap, direction: Direction, output: &Output) -> Result<ExitCode> {
    let path = locate(&target)?;
    let as_it_was = || format!("{} is left as it is", path.display());
    let before = read(&path).with_context(as_it_was)?;
    let entries = entries_in(&path, &before).with_context(as_it_was)?;
    let (whole_path, launcher) = (std::path::absolute(&path)?, Launcher::of_this_installation()?);
    let program = launcher.program();
    let shims = Shims {
        program: program
            .to_str()
            .context("the data folder's path must be UTF-8; set XDG_DATA_HOME to one that is")?,
        codex_folder: is_toml(&path).then(|| launcher.codex_folder(&whole_path)),
        obstacle: fitness::against_file(&whole_path, is_toml(&path)),
    };
    let shims = (direction == Direction::Wrap).then_some(&shims);

    let (mut changed, mut unchanged, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
    for entry in &entries {
        match entry.obstacle(shims) {
            Some(why) => skipped.push((&entry.name, why)),
            None if entry.splices(&before, shims).is_empty() => unchanged.push(&entry.name),
            None => changed.push(&entry.name),
        }
    }
    let (after, new_entries) = edited(&path, &before, shims)
        .filter(|(_, now)| now.len() == entries.len())
        .context("its layout can't be kept; put `mcpmend shim --` in front of each command by hand")
        .with_context(as_it_was)?;
    if after != before {
        check_replaceable(&path).with_context(as_it_was)?;
    }
    if !dry_run && shims.is_some() && skipped.len() < entries.len() {
        launcher.install().with_context(as_it_was)?;
        let mut links = new_entries.iter().filter_map(Entry::codex_link);
        links.try_for_each(|link| launcher.link_codex_entry(&whole_path, &link)).with_context(as_it_was)?;
    }
    if !dry_run && after != before {
        replace_if_unchanged(&path, before.as_bytes(), after.as_bytes()).with_context(as_it_was)?;
    }

    let reasons: Vec<_> = skipped.iter().map(|(name, why)| json!({ "name": name, "reason": why })).collect();
    let json = json!({ "file": path, "dry_run": dry_run, "changed": changed, "unchanged": unchanged, "skipped": reasons });
    let is_claudes = direction == Direction::Wrap && fitness::is_claudes(&path) && !changed.is_empty();
    output.report(true, &json, || {
        let (done, same) = if direction == Direction::Wrap {
            ("wrapped", "has a shim already")
        } else {
            ("unwrapped", "has no shim")
        };
        let done = format!("{}{done}", if dry_run { "would be " } else { "" });
        let rows = (changed.iter().map(|name| (name, &*done)))
            .chain(unchanged.iter().map(|name| (name, same)))
            .chain(skipped.iter().map(|(name, why)| (name, *why)));
        let summary = match (changed.len(), dry_run) {
            _ if entries.is_empty() => format!("There are no servers in {}.", path.display()),
            (0, false) if after != before => {
                format!("Took out the shims that can't work in {}.", path.display())
            }
            (0, _) => format!("Nothing to change in {}.", path.display()),
            (servers, true) => format!("Would change {} in {}.", count(servers, "server"), path.display()),
            (servers, false) => {
                format!("Changed {} in {}. Start the agent again.", count(servers, "server"), path.display())
            }
        };
        rows.map(|(name, what)| format!("  {name}: {what}"))
            .chain([summary])
            .chain(is_claudes.then(|| CLAUDES_FILE.into()))
            .map(|line| printable(&line) + "\n")
            .collect()
    })
}

/// The new text, and its entries as they are read back from it. An entry takes two steps if its old shim must go first.
fn edited(path: &Path, text: &str, shims: Option<&Shims<'_>>) -> Option<(String, Vec<Entry>)> {
    let mut text = text.to_owned();
    for _ in 0..3 {
        let entries = entries_in(path, &text).ok()?;
        let splices: Vec<_> = entries.iter().flat_map(|entry| entry.splices(&text, shims)).collect();
        if splices.is_empty() {
            return Some((text, entries));
        }
        text = spliced(&text, splices);
    }
    None
}

fn locate(target: &Path) -> Result<PathBuf> {
    let given = |variable| std::env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
    let home = std::env::home_dir().unwrap_or_default();
    let word = target.to_string_lossy().to_lowercase();
    let path = match &*word {
        "codex" => codex::user_config(),
        "gemini" => given("GEMINI_CLI_HOME").unwrap_or(home).join(".gemini/settings.json"),
        "opencode" => {
            let plain =
                given("XDG_CONFIG_HOME").unwrap_or(home.join(".config")).join("opencode/opencode.json");
            let has_servers = |path: &PathBuf| {
                read(path).and_then(|text| entries_in(path, &text)).is_ok_and(|all| !all.is_empty())
            };
            let commented = plain.with_extension("jsonc");
            if has_servers(&commented) || (commented.exists() && !plain.exists()) { commented } else { plain }
        }
        _ if target.symlink_metadata().is_ok() => return Ok(target.into()),
        "claude" => bail!("Claude Code needs no change to a file; run `mcpmend-claude` in place of `claude`"),
        _ => {
            let help =
                suggestion(&word, AGENTS).unwrap_or_else(|| format!("the agents are {}", AGENTS.join(", ")));
            bail!("{} is neither a file nor an agent; {help}", target.display());
        }
    };
    ensure!(
        path.exists(),
        "there is no {}; if {word} has servers, name the file that they are in",
        path.display()
    );
    Ok(path)
}

/// With any byte order mark.
fn read(path: &Path) -> Result<String> {
    let bytes = read_bounded(path, MOST_BYTES)?;
    ensure!(bytes.len() <= MOST_BYTES, "it is over {} MB; is it a config file?", MOST_BYTES >> 20);
    decode(&bytes)?;
    String::from_utf8(bytes).ok().context("it is UTF-16, which no agent reads; save it as UTF-8")
}

fn entries_in(path: &Path, text: &str) -> Result<Vec<Entry>> {
    // Spaces keep every offset as it is.
    let text = text.strip_prefix('\u{feff}').map_or_else(|| text.into(), |rest| format!("   {rest}"));
    if is_toml(path) { toml::entries(&text) } else { json::entries(&text) }
}

fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

fn is_like_servers(key: &str) -> bool {
    key.replace(['_', '-', ' '], "").eq_ignore_ascii_case("mcpservers")
}
