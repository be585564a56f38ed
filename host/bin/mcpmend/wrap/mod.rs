//! `mcpmend wrap` and `unwrap`: shims in an agent's config file.

mod edit;
mod json;
mod toml;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use mcpmend::supervisor::files::{read_bounded, write_atomically};
use mcpmend::text::{decode, printable};
use serde_json::json;

use self::edit::{Entry, Splice};
use crate::args::Wrap;
use crate::output::{Output, count};
use crate::shared::suggestion;

const AGENTS: [&str; 3] = ["codex", "gemini", "opencode"];

/// Claude Code's user config also holds the history of every project.
const MOST_BYTES: usize = 64 << 20;

const CLAUDES_FILE: &str = "The file now has this machine's path, and `serverCommand` rules no longer match its servers. \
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
    let program = own_path()?;

    let (mut splices, mut changed, mut unchanged, mut skipped) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for entry in &entries {
        match entry.splices(&before, direction, &program) {
            Err(why) => skipped.push((&entry.name, why)),
            Ok(own) if own.is_empty() => unchanged.push(&entry.name),
            Ok(own) => {
                splices.extend(own);
                changed.push(&entry.name);
            }
        }
    }
    let after = Splice::apply(splices, &before);
    let is_done = |entry: &Entry| entry.splices(&after, direction, &program).unwrap_or_default().is_empty();
    let is_sound =
        entries_in(&path, &after).is_ok_and(|now| now.len() == entries.len() && now.iter().all(is_done));
    ensure!(
        is_sound,
        "{}: its layout can't be kept; put `mcpmend shim --` in front of each command by hand",
        as_it_was()
    );
    if !dry_run && after != before {
        ensure!(read(&path)? == before, "{}: it has changed meanwhile; run this again", as_it_was());
        write_atomically(&path, after.as_bytes())
            .with_context(|| format!("can't write {}", path.display()))?;
    }

    let reasons: Vec<_> = skipped.iter().map(|(name, why)| json!({ "name": name, "reason": why })).collect();
    let json = json!({ "file": path, "dry_run": dry_run, "changed": changed, "unchanged": unchanged, "skipped": reasons });
    let is_claudes =
        direction == Direction::Wrap && [".mcp.json", ".claude.json"].iter().any(|name| path.ends_with(name));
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

fn locate(target: &Path) -> Result<PathBuf> {
    let given = |variable| std::env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
    let home = std::env::home_dir().unwrap_or_default();
    let word = target.to_string_lossy().to_lowercase();
    let path = match &*word {
        "codex" => given("CODEX_HOME").unwrap_or(home.join(".codex")).join("config.toml"),
        "gemini" => given("GEMINI_CLI_HOME").unwrap_or(home).join(".gemini/settings.json"),
        "opencode" => {
            let plain =
                given("XDG_CONFIG_HOME").unwrap_or(home.join(".config")).join("opencode/opencode.json");
            let has_servers = |path: &PathBuf| {
                read(path).and_then(|text| json::entries(&text)).is_ok_and(|all| !all.is_empty())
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
    String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
        .context("it is UTF-16, which no agent reads; save it as UTF-8")
}

fn entries_in(path: &Path, text: &str) -> Result<Vec<Entry>> {
    // Spaces keep every offset as it is.
    let text = text.strip_prefix('\u{feff}').map_or_else(|| text.into(), |rest| format!("   {rest}"));
    let is_toml = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
    if is_toml { toml::entries(&text) } else { json::entries(&text) }
}

/// Agents are often started with another `PATH`. A link there that leads to us is likelier to outlast an upgrade than its target.
fn own_path() -> Result<String> {
    let own =
        std::env::current_exe().and_then(|own| own.canonicalize()).context("can't find this program")?;
    let link = which::which("mcpmend")
        .ok()
        .filter(|link| link.is_absolute() && link.canonicalize().is_ok_and(|real| real == own));
    let path = link.unwrap_or(own).into_os_string().into_string().ok().filter(|path| edit::is_ours(path));
    path.context("this program's path must be UTF-8 and end in `mcpmend`; install it under that name")
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}

fn is_like_servers(key: &str) -> bool {
    key.replace(['_', '-', ' '], "").eq_ignore_ascii_case("mcpservers")
}
