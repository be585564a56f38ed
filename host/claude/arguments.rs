//! Which of a server's arguments are plainly no credential, and may be shown to somebody who asks what is wrong.

use serde_json::Value;

const SHELLS: [&str; 4] = ["sh", "bash", "zsh", "dash"];

/// A flag with one of these in its name may be followed by anything.
const SECRET_FLAGS: [&str; 16] = [
    "auth", "code", "cookie", "cred", "dsn", "header", "key", "licen", "pass", "phrase", "pin", "pw", "salt",
    "secret", "session", "token",
];

const LONGEST_WORD: usize = 16;

pub fn is_shell(config: &Value) -> bool {
    config["command"]
        .as_str()
        .and_then(|path| path.rsplit('/').next())
        .is_some_and(|name| SHELLS.contains(&name))
}

/// The program of a shell's script, the name of an MCP package, and what follows a long flag with a harmless name.
/// Each must also be made of words.
pub fn plain_ones(config: &Value) -> Vec<&str> {
    let args = config["args"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let words: Vec<_> = args.flat_map(str::split_whitespace).flat_map(|word| word.splitn(2, '=')).collect();
    let is_plain = |before: &str, word: &str| match before.strip_prefix("--") {
        Some(flag) if SECRET_FLAGS.iter().any(|part| flag.to_lowercase().contains(part)) => false,
        Some(flag) if !flag.is_empty() => true,
        _ if is_shell(config) && matches!(before, "-c" | "-lc" | "exec" | "&&") => true,
        _ => word.split(['-', '_', '/']).any(|part| part == "mcp"),
    };
    let pairs = [""].into_iter().chain(words.iter().copied()).zip(words.iter().copied());
    pairs
        .filter(|(before, word)| is_plain(before, word) && is_made_of_words(word))
        .map(|(_, word)| word)
        .collect()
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
