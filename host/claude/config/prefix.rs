//! Our own shell prefix, which puts a shim in front of each stdio server: where it may be set, and whom it has met.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::locations::home;
use super::settings::{self, SettingsFile};
use super::{command_line, expand, read_now};
use crate::claude::{Invocation, PREFIX_VARIABLE};
use crate::json::texts;
use crate::os::files::real_path;

/// The name of its file.
pub const PROGRAM: &str = "mcpmend-prefix";

/// Why the prefix is not set.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Hindrance {
    #[error(
        "{0} sets a shell prefix, which is never replaced; put `mcpmend shim --` in front of their commands instead"
    )]
    Taken(String),
    #[error(
        "{0} may keep the sandbox from reading {1}, and then every Bash call would fail; set XDG_DATA_HOME to a folder that it may read"
    )]
    Unreadable(String, PathBuf),
    #[error(
        "the CLI can't take {0} for a shell prefix; set XDG_DATA_HOME to a folder with no space or quote in its path"
    )]
    OddPath(PathBuf),
}

/// Whether this value of the variable is our prefix, of any installation.
pub fn is_own(prefix: &str) -> bool {
    Path::new(prefix).ends_with(PROGRAM)
}

/// Whether this value of the variable sets a prefix other than ours.
pub fn is_foreign(prefix: &str) -> bool {
    !prefix.is_empty() && !is_own(prefix)
}

/// None for a path that the CLI can't take for a prefix.
pub fn plain_path(program: &Path) -> Option<&str> {
    program.to_str().filter(|path| !path.contains(|c: char| c.is_whitespace() || "'\"\\".contains(c)))
}

/// Takes our prefix out of the environment, where an agent further up has left it.
pub fn withdraw(cli: &mut Invocation) {
    if cli.var(PREFIX_VARIABLE).is_some_and(|prefix| is_own(&prefix)) {
        cli.take_var(PREFIX_VARIABLE);
    }
}

/// Sets `program` as the prefix, in the environment alone, unless that would replace another or could break Bash calls.
pub fn offer(cli: &mut Invocation, program: &Path) -> Result<(), Hindrance> {
    if cli.var(PREFIX_VARIABLE).is_some_and(|prefix| is_foreign(&prefix)) {
        return Err(Hindrance::Taken("the environment".into()));
    } else if plain_path(program).is_none() {
        return Err(Hindrance::OddPath(program.into()));
    }
    for SettingsFile { name: source, folder, json: settings, .. } in settings::all(cli) {
        if settings["env"][PREFIX_VARIABLE].as_str().is_some_and(is_foreign) {
            return Err(Hindrance::Taken(source));
        } else if unreadable(&settings).any(|pattern| may_cover(pattern, program, &folder, cli)) {
            return Err(Hindrance::Unreadable(source, program.into()));
        }
    }
    cli.env_mut().insert(PREFIX_VARIABLE.into(), program.into());
    Ok(())
}

/// The sandbox also takes the paths of `Read` rules. It may be turned on at any time, so whether it is on is not asked.
pub fn unreadable(settings: &Value) -> impl Iterator<Item = &str> {
    let rules = texts(&settings["permissions"]["deny"])
        .filter_map(|rule| rule.strip_prefix("Read(")?.strip_suffix(')'));
    texts(&settings["sandbox"]["filesystem"]["denyRead"]).chain(rules)
}

/// It errs towards yes: a pattern is taken from every folder that it could be meant from, and of the rest only the
/// plain pieces count, wherever they are.
fn may_cover(pattern: &str, program: &Path, folder: &Path, cli: &Invocation) -> bool {
    let (start, rest) = pattern.split_at(match pattern.find(['*', '?', '[', '{']) {
        Some(first) => pattern[..first].rfind('/').map_or(0, |slash| slash + 1),
        None => pattern.len(),
    });
    let mut pieces = rest.split(['[', '{']).next().unwrap_or_default().split(['*', '?', '/']);
    let roots = match start.strip_prefix('~') {
        Some(rest) => vec![home(cli).join(rest.trim_start_matches('/'))],
        None if start.starts_with("//") => vec![start[1..].into()],
        None => {
            let folders = [cli.cwd.as_path(), folder].into_iter().chain(folder.parent());
            folders
                .map(|folder| folder.join(start.trim_start_matches('/')))
                .chain([cli.cwd.join(start)])
                .collect()
        }
    };
    roots.iter().any(|root| program.starts_with(real_path(root)))
        && pieces.all(|piece| program.to_string_lossy().contains(piece))
}

/// The names of the servers whose command this is. There are several only if their configs are alike.
/// `cli` has the CLI's arguments, and the server's environment.
pub fn servers_started_by(cli: Invocation, command: &[String]) -> BTreeSet<String> {
    let configs = read_now(&cli);
    let expanded = |value: &Value| value.as_str().map(|text| expand(text, &|name| cli.var(name)));
    let fit = |config: &Value| {
        let words = command_line(config).map(|word| expand(word, &|name| cli.var(name)));
        let env = config["env"].as_object().into_iter().flatten();
        let (same, other): (Vec<_>, Vec<_>) = env.partition(|(name, value)| expanded(value) == cli.var(name));
        words.eq(command.iter().cloned()).then_some((other.is_empty(), same.len()))
    };
    let fitting = configs
        .listed
        .iter()
        .filter_map(|entry| Some(((fit(&entry.config)?, entry.kept_out_by.is_none()), &entry.name)));
    let best = fitting.clone().map(|(fit, _)| fit).max();
    fitting.filter(|(fit, _)| Some(*fit) == best).map(|(_, name)| name.clone()).collect()
}
