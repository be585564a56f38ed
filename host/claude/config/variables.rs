//! `${VAR}` and `${VAR:-default}` in a config's strings.

use crate::text::{place_in, spliced};

/// Looks up an environment variable.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

pub struct Variable<'a> {
    /// As typed, with `${` and `}`.
    pub whole: &'a str,
    pub name: &'a str,
    default: Option<&'a str>,
}

impl Variable<'_> {
    pub fn value(&self, env: Lookup<'_>) -> Option<String> {
        env(self.name).or_else(|| self.default.map(Into::into))
    }
}

pub fn variables(mut text: &str) -> impl Iterator<Item = Variable<'_>> {
    std::iter::from_fn(move || {
        let from = &text[text.find("${")?..];
        let (whole, rest) = from.split_at(from.find('}')? + 1);
        text = rest;
        let inside = &whole[2..whole.len() - 1];
        let (name, default) =
            inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        Some(Variable { whole, name, default })
    })
}

/// As the CLI does it: an unset variable stays as typed.
pub fn expand(text: &str, env: Lookup<'_>) -> String {
    let splice = |it: Variable<'_>| Some((place_in(text.as_bytes(), it.whole), it.value(env)?));
    spliced(text, variables(text).filter_map(splice))
}
