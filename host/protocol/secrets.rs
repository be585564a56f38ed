//! Knowing the secrets in server configs, and taking them out of texts.

use std::fmt;

use memchr::memmem;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::phrases;
use crate::config::{self, Lookup};

/// A shorter value is more likely a word of the message than a secret.
const SHORTEST: usize = 8;

/// The same, for a value whose name says that it is a password.
const SHORTEST_PASSWORD: usize = 4;

/// A URL's path is no secret, except for a part as long as a token.
const TOKEN_IN_PATH: usize = 20;

/// Past this many secrets, or this many bytes of them, all of a text is withheld but its known phrases.
const MOST: usize = 8192;
const MOST_BYTES: usize = 4 << 20;

/// The most parts that one value is searched for, and the longest.
const MOST_PARTS: usize = 256;
const LONGEST_PART: usize = 4096;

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
        self.add_url(&url);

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
            if is_password(&flag) || (!is_package && !is_path(&argument)) {
                self.add_named(&flag, &argument);
                self.add_words(&argument);
                self.add_parts(&argument);
            }
        }
    }

    /// Learns a variable's value if its name says that it is secret. A server inherits the CLI's
    /// environment, and may print it.
    pub fn learn_variable(&mut self, name: &str, value: &str) {
        let upper = name.to_ascii_uppercase();
        if ["KEY", "TOKEN", "SECRET", "PASSWORD"].iter().any(|word| upper.contains(word)) {
            self.add_named(name, value);
            self.add_parts(value);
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
        let mut places = Vec::new();
        if self.overflowed() {
            places.push(0..text.len());
        } else {
            for secret in &self.known {
                let starts = memmem::find_iter(text.as_bytes(), secret.as_bytes());
                places.extend(starts.map(|start| start..start + secret.len()));
            }
        }
        let mut hidden = vec![false; text.len()];
        places.iter().for_each(|place| hidden[place.clone()].fill(true));
        phrases::find(text).into_iter().for_each(|phrase| hidden[phrase].fill(false));
        // A phrase that is only a part of a secret would give that part away.
        for place in places.into_iter().filter(|_| !self.overflowed()) {
            if phrases::has_one_inside(&text[place.clone()]) {
                hidden[place].fill(true);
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

    /// An error may quote just one part of a value that has several: a URL, JSON, `a=b c='d e'`, or `-pPASSWORD`.
    fn add_parts(&mut self, text: &str) {
        if let Ok(json @ (Value::Object(_) | Value::Array(_))) = config::parse_json(text.as_bytes()) {
            return self.add_json("", &json);
        }
        self.add_url(text);
        for (at, _) in text.match_indices('=').take(MOST_PARTS) {
            let name =
                text[..at].trim_end().rsplit(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
            values_at(text[at + 1..].trim_start()).for_each(|value| self.add_part(name, &value));
        }
        for word in text.split_whitespace().take(MOST_PARTS).map(|word| word.trim_matches(['\'', '"'])) {
            match (word.as_bytes(), word.split_once(':')) {
                ([b'-', b'p', _, ..], _) => self.add_part("password", word[2..].trim_matches(['\'', '"'])),
                ([b'-', letter, ..], _) if letter.is_ascii_alphabetic() => self.add_part("", &word[2..]),
                // `user:password`, perhaps with `@host` behind it.
                (_, Some((_, rest))) if !rest.starts_with('/') => {
                    self.add_part("", rest.rsplit_once('@').map_or(rest, |(password, _)| password));
                }
                _ if word.len() != text.len() && !word.contains('=') && word.len() >= TOKEN_IN_PATH => {
                    self.add_part("", word)
                }
                _ => {}
            }
        }
    }

    fn add_json(&mut self, name: &str, json: &Value) {
        match json {
            Value::Object(members) => members.iter().for_each(|(name, value)| self.add_json(name, value)),
            Value::Array(items) => items.iter().for_each(|item| self.add_json(name, item)),
            Value::String(text) => {
                self.add_part(name, text);
                self.add_words(text.strip_prefix("Bearer ").unwrap_or_default());
                self.add_parts(text);
            }
            Value::Number(number) => self.add_named(name, &number.to_string()),
            Value::Null | Value::Bool(_) => {}
        }
    }

    fn add_part(&mut self, name: &str, value: &str) {
        if is_password(name) || !(is_path(value) || is_flag(value)) {
            self.add_named(name, value);
        }
    }

    fn add_named(&mut self, name: &str, value: &str) {
        self.add_from(if is_password(name) { SHORTEST_PASSWORD } else { SHORTEST }, value);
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

    fn add(&mut self, secret: &str) {
        self.add_from(SHORTEST, secret);
    }

    /// Also adds the forms in which a program is likely to print it: line by line, and as JSON.
    fn add_from(&mut self, shortest: usize, secret: &str) {
        if config::variables(secret).next().is_some_and(|variable| variable.whole == secret) {
            return;
        }
        let quoted = Value::from(secret).to_string();
        for form in secret.lines().map(str::trim).chain([secret, &quoted[1..quoted.len() - 1]]) {
            if form.chars().nth(shortest - 1).is_some()
                && !self.overflowed()
                && let Err(place) = self.known.binary_search_by(|known| (**known).cmp(form))
            {
                self.bytes += form.len();
                self.known.insert(place, form.into());
            }
        }
    }
}

/// What the value at the start of `text` may be, in the various syntaxes of connection strings.
fn values_at(text: &str) -> impl Iterator<Item = String> {
    let text = &text[..text.floor_char_boundary(LONGEST_PART)];
    let until = |ends: &[char]| text.split(ends).next().unwrap_or_default().trim_end().to_owned();
    let quoted = [('\'', '\''), ('"', '"'), ('{', '}')].into_iter().find_map(|(open, close)| {
        let mut chars = text.strip_prefix(open)?.chars();
        let unescaped = std::iter::from_fn(|| match chars.next()? {
            '\\' => chars.next(),
            c => Some(c).filter(|&c| c != close),
        });
        Some(unescaped.collect())
    });
    // Only where pairs end in `;` may a bare value have spaces.
    let spaced = Some(until(&[';', '\n'])).filter(|value| !value.contains('='));
    [until(&[' ', '\n']), until(&[' ', '\n', ';', '&', ','])].into_iter().chain(spaced).chain(quoted)
}

fn is_password(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["password", "passwd", "pass", "pwd"].iter().any(|end| name.ends_with(end))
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
