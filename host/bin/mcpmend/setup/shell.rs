//! mcpmend's lines in a shell's start-up file: the alias for Claude Code, and the launcher at the end of `PATH`.
//!
//! With the launcher there, a project's file that runs `mcpmend` by name still starts its servers once mcpmend is uninstalled.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use mcpmend::internal::config::MAX_FILE_BYTES;
use mcpmend::internal::files::read_bounded;
use mcpmend::internal::prefix::SHELL_VARIABLE;
use memchr::memmem;

use super::edit::Edit;
use crate::adapters::Place;
use crate::shared::Launcher;

const FIRST: &str = "# mcpmend begins here. `mcpmend setup --undo` takes these lines out.";
const LAST: &str = "# mcpmend ends here.";

/// The launcher's programs, as the lines name them.
const FOLDER_VARIABLE: &str = "mcpmend_bin";

/// The files, beside its own, in which a shell's user may have defined `claude`. They are relative to its folder.
const NEIGHBOURS: [(&str, &[&str]); 3] = [
    (".bashrc", &[".bash_aliases", ".bash_profile"]),
    (".zshrc", &[".zshenv", ".zprofile", ".zlogin"]),
    ("mcpmend.fish", &["../config.fish", "../functions/claude.fish"]),
];

pub struct ShellFile {
    pub edit: Edit,
}

/// The start-up files of bash, zsh and fish, each with whether the user has that shell.
pub fn files(place: &Place) -> [(PathBuf, bool); 3] {
    let (bash, fish) = (place.home().join(".bashrc"), place.config_home().join("fish"));
    let zsh = place.path("ZDOTDIR").unwrap_or_else(|| place.home()).join(".zshrc");
    let is_used = |name: &str, sign: &Path| {
        sign.exists() || place.path("SHELL").is_some_and(|shell| shell.ends_with(name))
    };
    [
        (bash.clone(), is_used("bash", &bash)),
        (zsh.clone(), is_used("zsh", &zsh)),
        (fish.join("conf.d/mcpmend.fish"), is_used("fish", &fish)),
    ]
}

impl ShellFile {
    /// With a `launcher` the file gets the lines, and with none it loses them.
    pub fn plan(path: &Path, launcher: Option<&Launcher>, has_alias: bool) -> Result<Self> {
        let edit = Edit::plan(path, |before| {
            let text = before.unwrap_or_default();
            let lines = launcher.map(|launcher| lines(path, launcher, has_alias)).transpose()?;
            Ok(match (place_in(text)?, lines) {
                (Some(old), Some(new)) => {
                    Some([&text[..old.start], new.as_bytes(), &text[old.end..]].concat())
                }
                (Some(old), None) => without(text, old),
                // Only in a file that was not there do they come first.
                (None, Some(new)) => {
                    Some([text, if before.is_some() { b"\n" } else { b"" }, new.as_bytes(), b"\n"].concat())
                }
                (None, None) => before.map(Into::into),
            })
        });
        edit.map(|edit| Self { edit })
    }

    /// The launcher's programs that the file's lines name now, if it has the lines.
    pub fn launcher(&self) -> Option<PathBuf> {
        let text = self.edit.before.as_deref()?;
        let words = shlex::split(str::from_utf8(&text[place_in(text).ok()??]).ok()?.lines().nth(1)?)?;
        Some(words.last()?.trim_start_matches(FOLDER_VARIABLE).trim_start_matches('=').into())
    }

    pub fn has_alias(&self) -> bool {
        memmem::find(self.edit.before.as_deref().unwrap_or_default(), b"/mcpmend-claude'").is_some()
    }

    /// Whether the user's own lines make `claude` something that does not run mcpmend.
    pub fn has_own_claude(&self) -> bool {
        let names = NEIGHBOURS
            .iter()
            .filter(|(own, _)| self.edit.path.ends_with(own))
            .flat_map(|(_, others)| *others);
        let files = names.map(|name| self.edit.path.with_file_name(name)).chain([self.edit.path.clone()]);
        files.filter_map(|file| read_bounded(&file, MAX_FILE_BYTES).ok()).any(|text| {
            let theirs =
                place_in(&text).ok().flatten().map_or(Some(text.clone()), |ours| without(&text, ours));
            let theirs = String::from_utf8_lossy(&theirs.unwrap_or_default()).into_owned() + "\n";
            let starts = [
                "alias claude=",
                "alias claude ",
                "claude()",
                "claude ()",
                "function claude ",
                "function claude\n",
            ];
            let defines = |line: &str| starts.iter().any(|start| line.trim_start().starts_with(start));
            theirs.split_inclusive('\n').any(defines) && !theirs.contains("mcpmend-claude")
        })
    }
}

/// `claude` becomes a function, as with a real alias a later definition of the user's own would be a syntax error or would call
/// itself. An earlier alias or function of theirs stays. The definition is in an `eval`, as a job may read the file with a plain
/// `sh`, which could not parse it. The launcher ends when the subshell that waits for it does. So the function ends in `return`,
/// which keeps that subshell from replacing itself with the launcher.
fn lines(path: &Path, launcher: &Launcher, has_alias: bool) -> Result<String> {
    let folder = launcher.folder().join("bin");
    let folder = folder.to_str().filter(|it| !it.contains(['\'', '\\', '\n', ':']));
    let folder =
        folder.context("the data folder's path can't be put on PATH; set XDG_DATA_HOME to a plainer one")?;
    let (is_fish, name) = (path.extension().is_some_and(|it| it == "fish"), FOLDER_VARIABLE);
    let program = format!("'{folder}/mcpmend-claude'");
    let alias = match (has_alias, is_fish) {
        (false, _) => String::new(),
        (true, true) => format!(
            "    if status is-interactive; and not functions -q claude\n        function claude\n            {program} $argv\n        end\n    end\n"
        ),
        (true, false) => format!(
            "    # The alias claude=mcpmend-claude, for an interactive shell that has no `claude` of your own.\n    \
             case $-:$(command -v claude) in *i*:/* | *i*:) eval \"function claude {{ {SHELL_VARIABLE}=\\$\\$ '${name}/mcpmend-claude' \\\"\\$@\\\"; return; }}\" ;; esac\n"
        ),
    };
    let body = match is_fish {
        true => format!(
            "set -l {name} '{folder}'\nif test -x ${name}/mcpmend\n    contains ${name} $PATH; or set -gx PATH $PATH ${name}\n{alias}end"
        ),
        false => format!(
            "{name}='{folder}'\nif [ -x \"${name}/mcpmend\" ]; then\n    case :$PATH: in *:\"${name}\":*) ;; *) export PATH=\"$PATH:${name}\" ;; esac\n{alias}fi\nunset {name}"
        ),
    };
    Ok(format!("{FIRST}\n{body}\n{LAST}"))
}

/// Where the lines are, without the end of the last.
fn place_in(text: &[u8]) -> Result<Option<Range<usize>>> {
    let Some(start) = memmem::find(text, FIRST.as_bytes()) else { return Ok(None) };
    let last = memmem::find(&text[start..], LAST.as_bytes());
    let last = last.with_context(|| {
        format!("it lacks the line `{LAST}`; put that back, or remove the others by hand")
    })?;
    Ok(Some(start..start + last + LAST.len()))
}

/// None if the file was made for the lines, and has gained no others.
fn without(text: &[u8], lines: Range<usize>) -> Option<Vec<u8>> {
    let (above, below) = (&text[..lines.start], &text[lines.end..]);
    let below = below.strip_prefix(b"\n").unwrap_or(below);
    let bare =
        above.strip_suffix(b"\n").filter(|bare| below.is_empty() || bare.is_empty() || bare.ends_with(b"\n"));
    (!above.is_empty() || !below.is_empty()).then(|| [bare.unwrap_or(above), below].concat())
}
