//! The changes to one entry, in JSON or TOML. Wrapping keeps all the text that was there, so that unwrapping can give back every byte.
//!
//! The changes are splices, because editing a syntax tree loses bytes: `toml_edit` drops carriage returns and a byte order mark,
//! and `jsonc-parser` changes the spacing and drops comments in a list that it edits.

use std::ffi::OsStr;
use std::ops::Range;
use std::path::{Path, PathBuf};

use mcpmend::internal::prefix::{CommandLink, servers_command, serves_url};
use mcpmend::internal::text::Splice;
use serde_json::Value;

use super::fitness;
use super::remote::Members;
use crate::shared::Launcher;

/// A server, with the places of its parts in the file.
pub struct Entry {
    pub name: String,
    pub start: Start,
    /// Its command runs in a container or on another machine, which has no mcpmend.
    pub runs_elsewhere: bool,
    /// It sets the `PATH` on which its command is looked for.
    pub sets_path: bool,
    /// Only for a server at a URL, with a shim or without.
    pub members: Option<Members>,
}

/// What `wrap` puts into one file.
pub struct Shims<'a> {
    /// The launcher, or the bare name for a shared file.
    pub program: &'a str,
    /// Where the links for its entries are, if only their `command` is to change.
    pub link_folder: Option<PathBuf>,
    /// Its agent fills in the variables of a `command`, which it could not do in a link's name.
    pub fills_in_variables: bool,
    /// Why none of its entries may have a shim.
    pub obstacle: Option<&'static str>,
    /// The entries whose `command` and `args` may come from different files.
    pub split: &'a [String],
}

/// What a shared file has in place of this machine's path.
pub const BARE_NAME: &str = "mcpmend";

pub enum Start {
    /// A `command`, and its `args` or the way to add them.
    Parts(Word, Result<List, Gap>),
    /// A `command` that is a list, as in opencode.
    Line(List),
    /// It has no `command`.
    Remote,
    /// Why it can't have a shim.
    Unfit(&'static str),
}

impl Start {
    /// Whether it has no command, or runs a shim for a server at a URL.
    pub fn is_remote(&self) -> bool {
        let is_bridge =
            |program: &Word, args: &[Word]| Path::new(&program.text).ends_with("mcpmend") && serves_url(args);
        match self {
            Self::Remote => true,
            Self::Parts(program, Ok(args)) => is_bridge(program, &args.words),
            Self::Line(line) => {
                line.words.split_first().is_some_and(|(program, args)| is_bridge(program, args))
            }
            _ => false,
        }
    }

    pub const ODD: Self =
        Self::Unfit("skipped, as its agent can't read its `command` and `args`; `mcpmend check` says why");
}

pub struct Word {
    pub text: String,
    pub place: Range<usize>,
}

impl AsRef<OsStr> for Word {
    fn as_ref(&self) -> &OsStr {
        self.text.as_ref()
    }
}

pub struct List {
    /// With its brackets.
    pub place: Range<usize>,
    pub words: Vec<Word>,
    /// Where it would be, had we added it.
    pub gap: Option<Gap>,
}

/// A list `at` this place, after this `lead`, is the entry's `args`.
pub struct Gap {
    pub at: usize,
    pub lead: String,
}

impl Entry {
    /// A shim that the user has put there by hand does not go through a launcher.
    pub fn has_launcher(&self) -> bool {
        self.shim().is_some_and(|program| Launcher::folder_of(program).is_some())
    }

    /// Its `command` and its other words, or why it has none.
    fn words(&self) -> Result<(&Word, &[Word]), &'static str> {
        match &self.start {
            Start::Unfit(why) => Err(why),
            Start::Remote => Err("skipped, as it is not a stdio server"),
            Start::Parts(command, args) => Ok((command, args.as_ref().map_or(&[][..], |args| &args.words))),
            Start::Line(line) => line.words.split_first().ok_or("skipped, as its `command` is empty"),
        }
    }

    /// Where the server's own command is among its arguments, if it says `mcpmend shim`.
    fn shimmed_command(&self) -> Option<usize> {
        let (command, args) = self.words().ok()?;
        servers_command(args).filter(|_| Path::new(&command.text).ends_with("mcpmend"))
    }

    /// The program through which it has a shim, if it has one.
    pub fn shim(&self) -> Option<&Path> {
        let command = Path::new(&self.words().ok()?.0.text);
        (self.start.is_remote() || self.shimmed_command().is_some() || self.command_link().is_some())
            .then_some(command)
    }

    pub fn has_command(&self) -> bool {
        self.words().is_ok()
    }

    pub fn command_link(&self) -> Option<CommandLink> {
        CommandLink::parse(self.words().ok()?.0.text.as_ref())
    }

    /// Why it can't have a shim. With no `shims`, it is only asked whether one could be taken out.
    pub fn obstacle(&self, shims: Option<&Shims<'_>>) -> Option<&'static str> {
        let (command, args) = match self.words() {
            Ok(words) => words,
            Err(why) => return Some(why),
        };
        if self.start.is_remote() {
            return None;
        }
        let written = self.shimmed_command().map_or(command, |index| &args[index]);
        let (shims, command) =
            (shims?, self.command_link().map_or(written.text.clone(), |link| link.command));
        let link = self.new_link(&command, shims);
        let is_too_long = link.as_ref().is_some_and(|link| !link.fits());
        let is_respelt = link.is_some() && !written.can_be_written_again();
        let is_split = link.is_none() && shims.split.contains(&self.name);
        (shims.obstacle)
            .or(is_split.then_some(
                "skipped, as the agent merges its `command` and `args` with those in another file",
            ))
            .or((self.sets_path && shims.program == BARE_NAME)
                .then_some("skipped, as it has a `PATH` of its own, which may lack mcpmend"))
            .or(self.runs_elsewhere.then_some("skipped, as it runs in a container or on another machine"))
            .or(fitness::against_command(&command))
            .or(is_too_long.then_some("skipped, as its name or its `command` is too long for a link's name"))
            .or(is_respelt.then_some("skipped, as its `command` has escapes that `unwrap` could not restore"))
    }

    fn new_link(&self, command: &str, shims: &Shims<'_>) -> Option<CommandLink> {
        Some(CommandLink {
            folder: shims
                .link_folder
                .clone()
                .filter(|_| !(shims.fills_in_variables && command.contains('$')))?,
            name: self.name.clone(),
            command: command.into(),
        })
    }

    /// The next step towards having these `shims`, or none. There are no splices once it is as it should be.
    pub fn splices(&self, text: &str, shims: Option<&Shims<'_>>) -> Vec<Splice> {
        let Ok((command, args)) = self.words() else { return Vec::new() };
        let shims = shims.filter(|_| self.obstacle(shims).is_none());
        let set_command =
            |new: &str| Vec::from_iter((command.text != new).then(|| command.replaced(new, text)));
        match (shims, self.shimmed_command()) {
            // The way back is that of `remote::step`.
            _ if self.start.is_remote() => shims.map_or_else(Vec::new, |shims| set_command(shims.program)),
            (None, Some(index)) => self.without_shim(index, text),
            // An earlier `wrap` has written it so, with this name. The agent's layers can tear such an entry apart.
            (Some(shims), Some(index))
                if args[1].text == self.name_option()
                    && self.new_link(&args[index].text, shims).is_some() =>
            {
                self.without_shim(index, text)
            }
            (Some(shims), Some(_)) => set_command(shims.program),
            (shims, None) => {
                let own = self.command_link().map_or(command.text.clone(), |link| link.command);
                match shims.map(|shims| (shims, self.new_link(&own, shims))) {
                    None => set_command(&own),
                    Some((_, Some(link))) => set_command(&link.path().to_string_lossy()),
                    Some((_, None)) if own != command.text => set_command(&own),
                    Some((shims, None)) => self.with_shim(command, shims.program, text),
                }
            }
        }
    }

    fn name_option(&self) -> String {
        format!("--name={}", self.name)
    }

    fn with_shim(&self, command: &Word, program: &str, text: &str) -> Vec<Splice> {
        let replace = |new: String| (command.place.clone(), new);
        let moved =
            format!("\"shim\", {}, \"--\", {}", literal(&self.name_option()), &text[command.place.clone()]);
        match &self.start {
            Start::Parts(_, Ok(args)) => vec![replace(literal(program)), args.prepend(&moved, text)],
            // The spaces tell it from a list that was there, and empty.
            Start::Parts(_, Err(Gap { at, lead })) => {
                vec![replace(literal(program)), (*at..*at, format!("{lead}[ {moved} ]"))]
            }
            _ => vec![replace(format!("{}, {moved}", literal(program)))],
        }
    }

    /// `index` is that of the server's own command.
    fn without_shim(&self, index: usize, text: &str) -> Vec<Splice> {
        let Ok((command, args)) = self.words() else { return Vec::new() };
        let own = args[index].place.clone();
        match &self.start {
            Start::Parts(_, Ok(args)) => {
                vec![(command.place.clone(), text[own].into()), args.remove_through(index, text)]
            }
            _ => vec![(command.place.start..own.start, String::new())],
        }
    }
}

impl Word {
    fn can_be_written_again(&self) -> bool {
        [self.text.len() + 2, literal(&self.text).len()].contains(&self.place.len())
    }

    /// TOML's single quotes stay, where the new text allows.
    fn replaced(&self, new: &str, text: &str) -> Splice {
        let is_literal = text[self.place.clone()].starts_with('\'')
            && !new.contains(|c: char| c == '\'' || c.is_control());
        (self.place.clone(), if is_literal { format!("'{new}'") } else { literal(new) })
    }
}

impl List {
    fn prepend(&self, words: &str, text: &str) -> Splice {
        let at = self.place.start + 1;
        let joint = match () {
            _ if self.words.is_empty() => "",
            _ if text[at..].starts_with(['\r', '\n']) => ",",
            _ => ", ",
        };
        (at..at, [words, joint].concat())
    }

    fn remove_through(&self, index: usize, text: &str) -> Splice {
        let words = self.words[0].place.start..self.words[index].place.end;
        let is_added = |Gap { at, lead }: &&Gap| {
            text.get(*at..self.place.end) == Some(&format!("{lead}[ {} ]", &text[words.clone()]))
        };
        if let Some(gap) = self.gap.as_ref().filter(is_added) {
            return (gap.at..self.place.end, String::new());
        }
        let joint = text[words.end..]
            .trim_start()
            .strip_prefix(',')
            .map(|rest| rest.strip_prefix(' ').unwrap_or(rest));
        (words.start..joint.map_or(words.end, |rest| text.len() - rest.len()), String::new())
    }
}

/// JSON's strings are TOML's too.
fn literal(text: &str) -> String {
    Value::from(text).to_string()
}
