//! Finding and changing flags among the CLI's arguments, in both `--flag value` and `--flag=value` form.

use std::ops::Range;

use super::Invocation;
use super::config::Scope;

/// The arguments that make the CLI speak stream-json both ways.
pub const STREAM_JSON_ARGS: [&str; 6] =
    ["-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"];

/// Flags whose value is free text, and so may look like a flag itself.
const FREE_TEXT: [&str; 5] = ["--system-prompt", "--append-system-prompt", "--name", "-n", "--agents"];

/// Flags that take every word up to the next flag.
const LISTS: [&str; 4] = ["--mcp-config", "--add-dir", DISALLOWED[0], DISALLOWED[1]];

const DISALLOWED: [&str; 2] = ["--disallowedTools", "--disallowed-tools"];
const SOURCES: &str = "--setting-sources";

/// Flags that we look for, and that take no value.
const SWITCHES: [&str; 4] = ["--continue", "-c", "--fork-session", "--dangerously-skip-permissions"];

pub(super) struct Flag<'a> {
    pub name: &'a str,
    values: Vec<&'a str>,
    span: Range<usize>,
}

impl Invocation {
    /// Whether the arguments ask for stream-json both ways, so that a pane can sit on the pipes.
    pub fn speaks_stream_json(&self) -> bool {
        ["--input-format", "--output-format"].iter().all(|flag| self.value(flag) == Some("stream-json"))
    }

    /// Whether the client has asked for the servers of `.mcp.json` not to be loaded.
    pub(super) fn skips_project_servers(&self) -> bool {
        self.flag_against(Scope::Project).is_some()
    }

    /// The flag or variable that keeps out the servers of this scope.
    pub(super) fn flag_against(&self, scope: Scope) -> Option<&'static str> {
        let is_on = |name: &&str| {
            self.var(name)
                .is_some_and(|value| ["1", "true", "yes", "on"].contains(&&*value.trim().to_lowercase()))
        };
        let spares = |flag: &str| scope == Scope::Given && !flag.to_lowercase().contains("safe");
        let flags =
            ["--strict-mcp-config", "--bare", "--safe-mode"].into_iter().filter(|flag| self.has_flag(flag));
        (flags.chain(["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"].into_iter().filter(is_on)))
            .chain(self.leaves_out(scope).then_some(SOURCES))
            .find(|flag| !spares(flag))
    }

    /// Whether the client has asked for the settings and servers of this scope not to be read.
    pub(super) fn leaves_out(&self, scope: Scope) -> bool {
        !matches!(scope, Scope::Plugin | Scope::Given)
            && self.has_flag(SOURCES)
            && !self.value(SOURCES).unwrap_or_default().contains(scope.word())
    }

    /// The rules of `--disallowedTools`.
    pub(super) fn disallowed_tools(&self) -> impl Iterator<Item = &str> {
        DISALLOWED.iter().flat_map(|flag| self.values(flag)).flat_map(|list| list.split([',', ' ']))
    }

    /// Whether the CLI moves to a worktree as it starts. The letter may be bundled, or have the name glued on.
    pub(crate) fn starts_in_worktree(&self) -> bool {
        self.flags().any(|flag| {
            flag.name == "--worktree" || (!flag.name.starts_with("--") && flag.name.contains('w'))
        })
    }

    /// Whether the CLI takes no other request until its client's `initialize` has been answered.
    pub(crate) fn awaits_initialize(&self) -> bool {
        self.has_flag("--await-initialize")
    }

    /// Whether the arguments have this flag.
    pub fn has_flag(&self, name: &str) -> bool {
        self.flags().any(|flag| flag.name == name)
    }

    /// The value that counts: the last.
    #[doc(hidden)]
    pub fn value(&self, name: &str) -> Option<&str> {
        self.values(name).pop()
    }

    pub(super) fn values(&self, name: &str) -> Vec<&str> {
        self.flags().filter(|flag| flag.name == name).flat_map(|flag| flag.values).collect()
    }

    #[doc(hidden)]
    pub fn remove_flags(&mut self, names: &[&str]) {
        let spans: Vec<_> =
            self.flags().filter(|flag| names.contains(&flag.name)).map(|flag| flag.span).collect();
        for span in spans.into_iter().rev() {
            self.args.drain(span);
        }
    }

    /// Adds a flag where neither a `--` nor a flag that lacks its value can swallow it.
    pub(super) fn add_flag(&mut self, flag: String) {
        let last_flag = self.flags().last().map_or(self.args.len(), |flag| flag.span.start);
        self.args.insert(last_flag, flag.into());
    }

    /// A flag that is there keeps its place and its form.
    pub(super) fn set_flag(&mut self, name: &str, value: &str) {
        let last = self.flags().filter(|flag| flag.name == name).last().map(|flag| flag.span);
        match last.map(|span| (span.start, span.len())) {
            _ if self.value(name) == Some(value) => {}
            Some((start, 2)) if !value.starts_with('-') => self.args[start + 1] = value.into(),
            Some((start, length)) => {
                drop(self.args.splice(start..start + length, [format!("{name}={value}").into()]))
            }
            None => self.add_flag(format!("{name}={value}")),
        }
    }

    pub(super) fn flags(&self) -> impl Iterator<Item = Flag<'_>> {
        let word = |index: usize| Some(self.args.get(index)?.to_str().unwrap_or_default());
        let mut next = 0;
        std::iter::from_fn(move || {
            let start = (next..self.args.len())
                .find(|&index| word(index).is_some_and(|word| word.starts_with('-')))?;
            let name = word(start).filter(|name| *name != "--")?;
            next = start + 1;
            if let Some((name, value)) = name.split_once('=') {
                return Some(Flag { name, values: vec![value], span: start..next });
            }
            let most =
                if LISTS.contains(&name) { usize::MAX } else { usize::from(!SWITCHES.contains(&name)) };
            let is_value = |word: &&str| FREE_TEXT.contains(&name) || !word.starts_with('-');
            let values: Vec<_> = (next..).map_while(word).take_while(is_value).take(most).collect();
            next += values.len();
            Some(Flag { name, values, span: start..next })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_that_is_set_keeps_its_place_and_its_form() {
        let after = |line: &str| {
            let mut cli = Invocation::new("claude", "/").args(line.split(' '));
            cli.set_flag("--model", "new");
            Vec::from_iter(cli.args.iter().map(|word| word.to_string_lossy())).join(" ")
        };
        let lines = ["--model new -p", "--model old -p", "-p --model=old --verbose", "-p --verbose"];
        assert_eq!(
            lines.map(after),
            ["--model new -p", "--model new -p", "-p --model=new --verbose", "-p --model=new --verbose"]
        );
    }
}
