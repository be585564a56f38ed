//! Knowing the secrets in server configs, and taking them out of texts.

use std::fmt;

use memchr::memmem;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::config::{self, Lookup};

/// A shorter value is more likely a word of the message than a secret.
const SHORTEST: usize = 8;

/// A URL's path is no secret, except for a part as long as a token.
const TOKEN_IN_PATH: usize = 20;

/// Past this many secrets, or this many bytes of them, every text is withheld whole.
const MOST: usize = 8192;
const MOST_BYTES: usize = 4 << 20;

const MASK: &str = "***";

/// Programs whose first plain argument names a package.
const RUNNERS: [&str; 7] = ["npx", "bunx", "pnpx", "uvx", "pipx", "npx.cmd", "dnx"];

/// The secrets of every server config seen so far.
#[derive(Clone, Default)]
pub struct Secrets {
    /// Sorted.
    known: Vec<Box<str>>,
    bytes: usize,
}

impl Secrets {
    /// Learns the secrets of one entry of an `mcpServers` map, with `${VAR}` looked up in `env`.
    pub fn learn(&mut self, config: &Value, env: Lookup<'_>) {
        let values = |key: &str| config[key].as_object().into_iter().flat_map(|map| map.values());
        for value in values("env").chain(values("oauth")) {
            let value = self.expand(value, env);
            self.add(&value);
            self.add_url(&value);
        }
        for value in values("headers") {
            let value = self.expand(value, env);
            self.add_words(&value);
        }
        let url = self.expand(&config["url"], env);
        self.add_url(&url);

        // A command may hold its arguments by mistake, and then an error repeats them.
        let command = config["command"].as_str().unwrap_or_default();
        let mut words = command.split_whitespace().map(Value::from);
        let program = words.next().unwrap_or_default();
        let mut package_next =
            program.as_str().is_some_and(|path| RUNNERS.iter().any(|name| path.ends_with(name)));
        for argument in words.chain(config["args"].as_array().into_iter().flatten().cloned()) {
            let argument = self.expand(&argument, env);
            if is_flag(&argument) {
                package_next =
                    argument == "-m" || (package_next && matches!(&*argument, "-y" | "--yes" | "-q"));
                continue;
            }
            let is_package = std::mem::take(&mut package_next) && is_name(&argument);
            if !is_package && !is_path(&argument) {
                self.add_words(&argument);
                self.add_url(&argument);
            }
        }
    }

    /// Learns a variable's value if its name says that it is secret. A server inherits the CLI's
    /// environment, and may print it.
    pub fn learn_variable(&mut self, name: &str, value: &str) {
        let name = name.to_ascii_uppercase();
        if ["KEY", "TOKEN", "SECRET", "PASSWORD"].iter().any(|word| name.contains(word)) {
            self.add(value);
        }
    }

    /// Learns a value that a config may have taken from a variable.
    pub fn learn_value(&mut self, value: &str) {
        if !is_path(value) {
            self.add(value);
        }
    }

    /// The text, with `***` for each stretch that belongs to a secret.
    pub fn remove(&self, text: &str) -> String {
        if self.overflowed() {
            return MASK.into();
        }
        let mut hidden = vec![false; text.len()];
        for secret in &self.known {
            for start in memmem::find_iter(text.as_bytes(), secret.as_bytes()) {
                hidden[start..start + secret.len()].fill(true);
            }
        }
        let mut kept = String::with_capacity(text.len());
        for (at, c) in text.char_indices() {
            if !hidden[at] {
                kept.push(c);
            } else if at == 0 || !hidden[at - 1] {
                kept.push_str(MASK);
            }
        }
        kept
    }

    fn overflowed(&self) -> bool {
        self.known.len() > MOST || self.bytes > MOST_BYTES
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

    fn add_url(&mut self, url: &str) {
        let Some((_, rest)) = url.split_once("://") else { return };
        let (address, query) = rest.split_once(['?', '#']).unwrap_or((rest, ""));
        // A password may hold a slash, so look for the `@` before looking for the path.
        let (login, place) = address.rsplit_once('@').unwrap_or(("", address));
        let tokens = place.split('/').skip(1).filter(|part| part.len() >= TOKEN_IN_PATH);
        let values =
            query.split(['&', '#']).map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
        for secret in login.splitn(2, ':').chain(tokens).chain(values) {
            self.add(secret);
            self.add(&percent_decode_str(secret).decode_utf8_lossy());
        }
    }

    /// Also adds the forms in which a program is likely to print it: line by line, and as JSON.
    fn add(&mut self, secret: &str) {
        if config::variables(secret).next().is_some_and(|variable| variable.whole == secret) {
            return;
        }
        let quoted = Value::from(secret).to_string();
        for form in secret.lines().map(str::trim).chain([secret, &quoted[1..quoted.len() - 1]]) {
            if form.chars().nth(SHORTEST - 1).is_some()
                && !self.overflowed()
                && let Err(place) = self.known.binary_search_by(|known| (**known).cmp(form))
            {
                self.bytes += form.len();
                self.known.insert(place, form.into());
            }
        }
    }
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
    let begins = ["/", "./", "../", "~/", "@"].iter().any(|start| argument.starts_with(start));
    let ends = [".js", ".mjs", ".cjs", ".ts", ".py", ".sh", ".jar", ".json"]
        .iter()
        .any(|end| argument.ends_with(end));
    is_name(argument.trim_start_matches('~')) && (begins || ends)
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Secrets({})", self.known.len())
    }
}
