//! Telling which server a process is. The CLI does not say, so its command line is compared with each config.

use std::cmp::Reverse;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde_json::Value;

use super::{Lookup, command_line, expand};

/// How a stdio server is started, or how a process was.
#[derive(Clone, Default, PartialEq)]
pub struct Launch {
    /// The server's; empty for a process.
    pub name: String,
    /// May hold secrets.
    words: Vec<String>,
    /// A hash of each `NAME=value`.
    env: Box<[u64]>,
}

impl Launch {
    /// From a config whose variables have been expanded, as those in a status are. None unless it is a program's.
    pub fn new(name: &str, config: &Value, env: Box<[u64]>) -> Option<Self> {
        config["command"].as_str()?;
        Some(Self { name: name.into(), words: command_line(config).flat_map(words).collect(), env })
    }

    pub fn env_of(config: &Value, env: Lookup<'_>) -> Box<[u64]> {
        let pair = |(name, value): (_, &Value)| Some(format!("{name}={}", expand(value.as_str()?, env)));
        config["env"].as_object().into_iter().flatten().filter_map(pair).map(|pair| hash(&pair)).collect()
    }

    /// From a command line and an environment, with a NUL after each item.
    pub fn of_process(line: &str, env: &str) -> Self {
        Self { name: String::new(), words: words(line).collect(), env: env.split('\0').map(hash).collect() }
    }

    /// The servers that this process is most like; none if it is unlike them all.
    pub fn likeliest<'a>(&self, servers: &'a [Self]) -> Vec<&'a str> {
        let scores: Vec<_> = servers.iter().map(|server| self.likeness(server)).collect();
        let best = scores.iter().max().filter(|best| best.is_some());
        servers
            .iter()
            .zip(&scores)
            .filter(|(_, score)| Some(*score) == best)
            .map(|(server, _)| &*server.name)
            .collect()
    }

    /// Runners such as `npx` rewrite the line, so it need only have most of the server's, by length.
    fn likeness(&self, server: &Self) -> Option<impl Ord + use<>> {
        let length = |has: bool| -> usize {
            server.words.iter().filter(|word| self.words.contains(word) == has).map(String::len).sum()
        };
        let (shared, lacking) = (length(true), length(false));
        let env_lacking = server.env.iter().filter(|pair| !self.env.contains(pair)).count();
        (shared > lacking).then_some((Reverse(lacking), shared, Reverse(env_lacking), server.env.len()))
    }
}

/// A shell's script counts word by word. Programs are found on `PATH`, so a file's name counts by itself too.
fn words(text: &str) -> impl Iterator<Item = String> {
    let words =
        text.split(|c: char| c.is_whitespace() || "\0'\";".contains(c)).filter(|word| !word.is_empty());
    words
        .flat_map(|word| [word].into_iter().chain(word.rsplit_once('/').map(|(_, file)| file)))
        .map(Into::into)
}

fn hash(pair: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(pair)
}

impl fmt::Debug for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Launch").field(&self.name).finish()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_process_is_told_by_its_line_however_a_runner_rewrote_it_and_then_by_its_environment() {
        let servers = [
            ("files", json!({ "command": "npx", "args": ["-y", "@scope/server-files", "/srv/a"] })),
            ("more", json!({ "command": "npx", "args": ["-y", "@scope/server-files", "/srv/a", "/srv/b"] })),
            ("time", json!({ "command": "uvx", "args": ["mcp-server-time"] })),
            ("shell", json!({ "command": "sh", "args": ["-c", "cd /srv; exec python3 /srv/app/server.py"] })),
            ("live", json!({ "command": "db-server", "env": { "DB": "${WHICH}" } })),
            ("test", json!({ "command": "db-server", "env": { "DB": "test" } })),
            ("twin", json!({ "command": "db-server", "env": { "DB": "test" } })),
        ]
        .map(|(name, config)| {
            Launch::new(name, &config, Launch::env_of(&config, &|_| Some("live".into()))).unwrap()
        });

        let cases: [(_, _, &[&str]); 7] = [
            ("npm exec @scope/server-files /srv/a\0\0", "", &["files"]),
            ("npm exec @scope/server-files /srv/a /srv/b\0", "", &["more"]),
            ("/bin/uv\0tool\0uvx\0mcp-server-time\0", "", &["time"]),
            ("python3\0/srv/app/server.py\0", "", &["shell"]),
            ("node\0/usr/bin/db-server\0", "A=1\0DB=live\0", &["live"]),
            ("db-server\0", "DB=test\0", &["test", "twin"]),
            ("rust-analyzer\0", "", &[]),
        ];
        for (line, env, expected) in cases {
            assert_eq!(Launch::of_process(line, env).likeliest(&servers), expected, "{line}");
        }
    }
}
