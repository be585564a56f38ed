//! Which of a server's arguments are plainly no credential, and may be shown to somebody who asks what is wrong.

use serde_json::Value;

use super::config::command_line;
use crate::json::texts;

const SHELLS: [&str; 4] = ["sh", "bash", "zsh", "dash"];

/// The last words of long flags whose value is no credential.
const PLAIN_FLAGS: [&str; 22] = [
    "browser",
    "dir",
    "directory",
    "encoding",
    "file",
    "folder",
    "format",
    "host",
    "lang",
    "language",
    "level",
    "locale",
    "mode",
    "model",
    "path",
    "region",
    "repository",
    "timezone",
    "tools",
    "toolsets",
    "transport",
    "zone",
];

/// What the name of a package may follow.
const PACKAGE_FLAGS: [&str; 5] = ["-y", "--yes", "-m", "--from", "--package"];

const LONGEST_WORD: usize = 16;

/// What its `sh -c` runs, also behind a program such as `env` or `docker`.
pub fn script(config: &Value) -> Option<&str> {
    let is_shell = |path: &str| path.rsplit('/').next().is_some_and(|name| SHELLS.contains(&name));
    let mut after_shell = command_line(config).skip_while(|word| !is_shell(word));
    after_shell.find(|word| word.starts_with('-') && !word.starts_with("--") && word.ends_with('c'))?;
    after_shell.next()
}

/// The programs of a shell's script, the name of an MCP package, and the values of a few flags.
/// Each must also be made of words.
pub fn plain_ones(config: &Value) -> Vec<&str> {
    let words = texts(&config["args"]).flat_map(str::split_whitespace).flat_map(|word| word.splitn(2, '='));
    let words: Vec<_> = words.collect();
    let is_plain = |before: &str, word: &str| match before.strip_prefix('-') {
        Some(flag) if !PACKAGE_FLAGS.contains(&before) => {
            flag.starts_with('-')
                && flag.rsplit(['-', '_']).next().is_some_and(|last| PLAIN_FLAGS.contains(&last))
        }
        _ => word.split(['-', '/']).any(|part| part == "mcp"),
    };
    let pairs = [""].into_iter().chain(words.iter().copied()).zip(words.iter().copied());
    let commands = script(config).into_iter().flat_map(|script| script.split("&&"));
    let programs = commands.filter_map(|command| command.split_whitespace().find(|word| *word != "exec"));
    let plain = pairs.filter(|(before, word)| is_plain(before, word)).map(|(_, word)| word);
    plain.chain(programs).filter(|word| is_made_of_words(word)).collect()
}

/// As `Europe/London` and `mcp-server-time` are.
fn is_made_of_words(text: &str) -> bool {
    let is_word = |word: &str| {
        let mut letters = word.chars();
        word.len() <= LONGEST_WORD
            && letters.next().is_none_or(|first| first.is_ascii_alphabetic())
            && letters.all(|letter| letter.is_ascii_lowercase())
    };
    text.split(['-', '_', '/', '.', '@']).all(is_word)
}
