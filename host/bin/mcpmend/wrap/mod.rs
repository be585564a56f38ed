//! `mcpmend wrap` and `unwrap`: shims in an agent's config files.

mod change;
mod edit;
mod fitness;
mod json;
mod remote;
mod target;
mod toml;
mod uncovered;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
pub use change::Change;
pub use edit::Entry;
use mcpmend::internal::config::MCP_JSON;
use mcpmend::internal::text::printable;
pub use remote::Verdict;
use serde_json::{Value, json};
pub use target::Target;
pub use uncovered::Uncovered;

use self::edit::BARE_NAME;
use crate::adapters::{Adapter, Place, Scope};
use crate::args::Wrap;
use crate::output::{Output, count};
use crate::setup::Receipt;
use crate::shared::Launcher;

const SHARED_FILE: &str =
    "It now runs `mcpmend` by name, so whoever shares the file needs mcpmend installed and on their PATH.";

const DOTFILE: &str = "git tracks this file, and a shim's path is this machine's. On any other that gets the file, these servers won't start until `mcpmend setup` has run there.";

const CLAUDES_FILE: &str = "A `serverCommand` rule that is added later would not match these servers. `mcpmend-claude` needs no change to the file.";

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Wrap,
    Unwrap,
}

pub async fn change(args: Wrap, direction: Direction, output: &Output) -> Result<ExitCode> {
    let (place, launcher, mut receipt) = (Place::here()?, Launcher::lasting()?, Receipt::read()?);
    let (agent, wraps) = (Adapter::named(&args.target.to_string_lossy()), direction == Direction::Wrap);
    let mut targets = match agent {
        Some(agent) => Target::all_of(agent, &place, |it| {
            if args.project { it.scope == Scope::Project } else { it.scope.is_private() }
        }),
        None => vec![Target::of_file(file_named(&args)?, &place)?],
    };
    // The agent's own files, rather than a project's.
    let whole_agent = agent.filter(|_| !args.project && args.server.is_none());
    let uncovered = whole_agent
        .filter(|_| wraps)
        .map(|agent| Uncovered::of(agent, &place, &launcher))
        .unwrap_or_default();
    if let Some(agent) = agent.filter(|_| targets.is_empty() && uncovered.is_empty()) {
        bail!(no_file(agent, &place, args.project));
    }

    let is_meant = |name: &str| args.server.as_ref().is_none_or(|meant| meant == name);
    if wraps {
        Verdict::pass_on(targets.iter_mut().collect(), &place, is_meant).await;
    }
    let plan =
        |target| Change::plan(target, wraps.then_some(&launcher), |entry| !is_meant(&entry.name))?.checked();
    let mut changes = targets.iter().map(plan).collect::<Result<Vec<_>>>()?;
    if changes.iter().any(|change| !change.entries.is_empty()) {
        changes.retain(|change| !change.entries.is_empty());
    } else if let Some(name) = &args.server {
        let files =
            Vec::from_iter(changes.iter().map(|change| change.path.display().to_string())).join(" or ");
        bail!("there is no server `{name}` in {files}; check the name, or give `--project` for a project's");
    }
    let adds_bare_name = wraps && changes.iter().any(|change| change.is_shared && !change.changed.is_empty());
    ensure!(
        !adds_bare_name
            || which::which(BARE_NAME).is_ok_and(|found| !Launcher::is_temporary(&found))
            || receipt.has_shell(),
        "a shared file runs `mcpmend` by name, and that is not on your PATH to stay; run `mcpmend setup` first"
    );
    if !args.dry_run {
        receipt.note(whole_agent, &changes, direction);
        // The receipt knows of a shim for as long as that is there.
        if wraps {
            receipt.write()?;
        }
        changes.iter().try_for_each(|change| change.make(&launcher))?;
        receipt.write()?;
    }

    let files: Vec<_> = changes.iter().map(Change::to_json).collect();
    let all =
        |key: &str| Value::from_iter(files.iter().filter_map(|file| file[key].as_array()).flatten().cloned());
    let json = json!({
        "file": files.first().map(|file| &file["file"]), "dry_run": args.dry_run, "changed": all("changed"),
        "unchanged": all("unchanged"), "skipped": all("skipped"), "files": files, "uncovered": uncovered,
    });
    output.report(true, &json, || {
        let is_dotfile = |change: &Change| targets.iter().any(|it| it.path == change.path && it.is_dotfile());
        let lines =
            changes.iter().flat_map(|change| describe(change, is_dotfile(change), direction, args.dry_run));
        lines
            .chain(uncovered.iter().map(|it| it.advice.clone()))
            .map(|line| printable(&line) + "\n")
            .collect()
    })
}

/// For a target that is no agent with an adapter.
fn file_named(Wrap { target, project, .. }: &Wrap) -> Result<&Path> {
    let word = target.to_string_lossy().to_lowercase();
    Ok(match &*word {
        "claude" if *project => MCP_JSON.as_ref(),
        _ if target.symlink_metadata().is_ok() => target,
        "claude" => bail!(
            "Claude Code needs no change to a file; `mcpmend setup` makes `claude` an alias of `mcpmend-claude`"
        ),
        _ => bail!("{} is neither a file nor an agent; {}", target.display(), Adapter::help_with(&word)),
    })
}

fn no_file(agent: &Adapter, place: &Place, in_project: bool) -> String {
    let scope = if in_project { Scope::Project } else { Scope::User };
    let usual = agent.sources(place).into_iter().filter(|source| source.scope == scope);
    let usual: Vec<_> = usual
        .filter(|it| !in_project || it.path.starts_with(&place.cwd))
        .map(|it| it.path.display().to_string())
        .collect();
    match &usual[..] {
        [] => format!("{} reads no file of this project's; leave out `--project`", agent.title),
        _ => format!(
            "there is no {}; if {} has servers, name the file that they are in",
            usual.join(" or "),
            agent.title
        ),
    }
}

fn describe(change: &Change, is_dotfile: bool, direction: Direction, is_dry_run: bool) -> Vec<String> {
    let (done, same) = match direction {
        Direction::Wrap => ("wrapped", "has a shim already"),
        Direction::Unwrap => ("unwrapped", "has no shim"),
    };
    let (path, servers) = (change.path.display(), count(change.changed.len(), "server"));
    let mut lines = change.rows(&format!("{}{done}", if is_dry_run { "would be " } else { "" }), same);
    lines.push(match (change.changed.len(), is_dry_run) {
        _ if change.entries.is_empty() => format!("There are no servers in {path}."),
        (0, false) if change.is_needed() => format!("Took out the shims that can't work in {path}."),
        (0, _) => format!("Nothing to change in {path}."),
        (_, true) => format!("Would change {servers} in {path}."),
        (_, false) => format!("Changed {servers} in {path}. Start the agent again."),
    });
    if direction == Direction::Wrap && !change.changed.is_empty() {
        lines.extend(change.is_shared.then(|| SHARED_FILE.into()));
        lines.extend(is_dotfile.then(|| DOTFILE.into()));
        lines.extend(fitness::is_claudes(&change.path).then(|| CLAUDES_FILE.into()));
    }
    lines
}

fn is_like_servers(key: &str) -> bool {
    key.replace(['_', '-', ' '], "").eq_ignore_ascii_case("mcpservers")
}
