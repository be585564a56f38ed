//! Which values of a server's config are secret.

use std::ffi::OsStr;
use std::fmt;

use serde_json::{Map, Value, json};

use super::config::{self, Lookup};
use super::{Invocation, phrases};
use crate::secrets::{SecretSet, parts};
use crate::text::shorten;

/// A shorter value is more likely a word of the message than a secret.
const SHORTEST: usize = 8;

/// The same, for a value whose name says that it is a password.
const SHORTEST_PASSWORD: usize = 4;

/// Programs whose first plain argument names a package.
const RUNNERS: [&str; 7] = ["npx", "bunx", "pnpx", "uvx", "pipx", "npx.cmd", "dnx"];

/// Variables whose values are never credentials, and are often words of an error, such as the user's name in a path.
const PLAIN_VARIABLES: &str = "CLAUDE_PROJECT_DIR COLORTERM CONDA_DEFAULT_ENV HOME HOSTNAME LANG LANGUAGE LC_ALL LC_CTYPE \
    LOGNAME LOG_LEVEL NODE_ENV OLDPWD PATH PWD PYTHONPATH TERM TERM_PROGRAM TZ USER VIRTUAL_ENV";

/// The secrets of every server config seen so far.
#[derive(Clone, Default)]
pub struct Secrets(SecretSet);

impl Secrets {
    /// Learns the secrets of one entry of an `mcpServers` map, with `${VAR}` looked up in `env`.
    pub fn learn(&mut self, config: &Value, env: Lookup<'_>) {
        for key in ["env", "oauth", "headers"] {
            for (name, value) in config[key].as_object().into_iter().flatten() {
                let value = self.expand(value, env);
                self.add_named(name, &value);
                self.add_parts(&value);
                if key == "headers" {
                    self.add_words(&value);
                }
            }
        }
        let url = self.expand(&config["url"], env);
        self.add_parts(&url);

        // A command may hold its arguments by mistake, and then an error repeats them.
        let command = config["command"].as_str().unwrap_or_default();
        let mut words = command.split_whitespace().map(Value::from);
        let program = words.next().unwrap_or_default();
        let mut package_next =
            program.as_str().is_some_and(|path| RUNNERS.iter().any(|name| path.ends_with(name)));
        let mut flag = String::new();
        for argument in words.chain(config["args"].as_array().into_iter().flatten().cloned()) {
            let argument = self.expand(&argument, env);
            if is_flag(&argument) {
                package_next =
                    argument == "-m" || (package_next && matches!(&*argument, "-y" | "--yes" | "-q"));
                flag = argument;
                continue;
            }
            let is_package = std::mem::take(&mut package_next) && is_name(&argument);
            let flag = std::mem::take(&mut flag);
            if is_secrets_name(&flag) || (!is_package && !is_path(&argument)) {
                self.add_named(&flag, &argument);
                self.add_words(&argument);
                self.add_parts(&argument);
            }
        }
    }

    /// Learns a variable's value if its name says that it is secret. A server inherits the CLI's
    /// environment, and may print it.
    pub fn learn_variable(&mut self, name: &str, value: &str) {
        if is_secrets_name(name) {
            self.add_named(name, value);
            self.add_parts(value);
        }
    }

    /// Learns those of a server of which only the process is known. Any of its variables may be from its entry.
    pub fn learn_process(&mut self, server: &Invocation) {
        self.learn(&server.as_entry(), &|_| None);
        for (name, value) in server.env() {
            self.learn_variable(&name.to_string_lossy(), &value.to_string_lossy());
        }
    }

    /// Learns a value that a config may have taken from a variable.
    pub fn learn_value(&mut self, value: &str) {
        if !is_path(value) {
            self.add(value);
            self.add_parts(value);
        }
    }

    /// The text, with `***` for each stretch that belongs to a secret.
    pub fn remove(&self, text: &str) -> String {
        self.remove_sparing(text, &[])
    }

    /// The same, but the `plain` words stay.
    pub(crate) fn remove_sparing(&self, text: &str, plain: &[&str]) -> String {
        self.0.mask(text, |secrets| phrases::spared(text, plain, secrets))
    }

    /// The length of the start of `text` that no secret can reach out of, whatever follows.
    #[cfg(unix)]
    pub(crate) fn settled(&self, text: &str) -> usize {
        self.0.settled(text)
    }

    /// The same for what a server has printed, where a secret from a file of its own can be told only by its looks.
    /// The `plain` words stay.
    pub(crate) fn remove_from_output(&self, text: &str, plain: &[&str]) -> String {
        let mut more = self.clone();
        for line in text.lines() {
            parts::in_output(line, &mut |name, part| {
                if is_secrets_name(name) || !is_path(part) {
                    more.add_named(name, part);
                }
            });
        }
        more.remove_sparing(text, plain)
    }

    /// The same, cut to `most` characters. Secrets go first: a cut could leave half of one.
    pub(crate) fn clean(&self, text: &str, most: usize) -> String {
        shorten(&self.remove(text), most)
    }

    /// Frees memory until the next text comes.
    pub(crate) fn shrink(&mut self) {
        self.0.shrink();
    }

    /// The value as the server gets it. Whatever a variable gave is a secret by itself, unless it is a path.
    fn expand(&mut self, value: &Value, env: Lookup<'_>) -> String {
        let text = match value {
            Value::String(text) => text.clone(),
            Value::Number(number) => number.to_string(),
            _ => return String::new(),
        };
        for given in config::variables(&text).filter_map(|variable| variable.value(env)) {
            self.learn_value(&given);
        }
        config::expand(&text, env)
    }

    fn add_words(&mut self, text: &str) {
        self.add(text);
        let words = text.split(|c: char| c.is_whitespace() || "=,;\"'".contains(c));
        // `Name:value` is how a header is given as an argument.
        let words = words.flat_map(|word| [word, word.rsplit(':').next().unwrap_or(word)]);
        words.filter(|word| !is_flag(word) && !is_path(word)).for_each(|word| self.add(word));
    }

    fn add_parts(&mut self, text: &str) {
        parts::each(text, &mut |name, part| {
            if is_secrets_name(name) || !(is_path(part) || is_flag(part)) {
                self.add_named(name, part);
            }
        });
    }

    fn add_named(&mut self, name: &str, value: &str) {
        self.add_from(if is_password(name) { SHORTEST_PASSWORD } else { SHORTEST }, value);
    }

    fn add(&mut self, secret: &str) {
        self.add_from(SHORTEST, secret);
    }

    /// A variable that is not set stands for itself.
    fn add_from(&mut self, shortest: usize, secret: &str) {
        if config::variables(secret).next().is_none_or(|variable| variable.whole != secret) {
            self.0.add(secret, shortest);
        }
    }
}

impl Invocation {
    /// A server's process as an entry of a config, with those of its variables that could hold a secret.
    pub(crate) fn as_entry(&self) -> Value {
        let text = |word: &OsStr| word.to_string_lossy().into_owned();
        let env = self.env().iter().map(|(name, value)| (text(name), text(value)));
        let env: Map<_, _> = env
            .filter(|(name, value)| {
                !value.split(':').all(is_path) && PLAIN_VARIABLES.split(' ').all(|it| it != name)
            })
            .map(|(name, value)| (name, value.into()))
            .collect();
        let args: Vec<_> = self.args.iter().map(|argument| text(argument)).collect();
        json!({ "command": text(self.program.as_ref()), "args": args, "env": env })
    }
}

/// A value with such a name is secret whatever it looks like. A key may well begin with `/`, and a password with `@`.
fn is_secrets_name(name: &str) -> bool {
    let upper = name.to_ascii_uppercase();
    is_password(name) || ["KEY", "TOKEN", "SECRET", "PASSWORD"].iter().any(|word| upper.contains(word))
}

/// A shell's `PWD` and `OLDPWD` are folders.
fn is_password(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    !["PWD", "OLDPWD"].contains(&name)
        && ["password", "passwd", "pass", "pwd"].iter().any(|end| lower.ends_with(end))
}

fn is_flag(argument: &str) -> bool {
    match argument.strip_prefix("--") {
        Some(name) => name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-'),
        None => argument.len() == 2 && argument.starts_with('-'),
    }
}

fn is_name(argument: &str) -> bool {
    argument.chars().all(|c| c.is_alphanumeric() || "@/._-".contains(c))
}

fn is_path(argument: &str) -> bool {
    let is_scoped_package = argument.starts_with('@') && argument.contains('/');
    let begins =
        is_scoped_package || ["/", "./", "../", "~/"].iter().any(|start| argument.starts_with(start));
    let ends = [".js", ".mjs", ".cjs", ".ts", ".py", ".sh", ".jar", ".json"]
        .iter()
        .any(|end| argument.ends_with(end));
    is_name(argument.trim_start_matches('~')) && (begins || ends)
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Secrets({})", self.0.len())
    }
}
