//! The changes to one entry, in JSON or TOML. Wrapping only inserts text, so that unwrapping can give back every byte.

use std::ops::Range;
use std::path::Path;

use serde_json::Value;

use super::Direction;

/// A server, with the places of its parts in the file.
pub struct Entry {
    pub name: String,
    pub start: Start,
}

pub enum Start {
    /// A `command`, and its `args` or the way to add them.
    Parts(Word, Result<List, Gap>),
    /// A `command` that is a list, as in opencode.
    Line(List),
    /// Why it can't have a shim.
    Unfit(&'static str),
}

impl Start {
    pub const REMOTE: Self = Self::Unfit("skipped, as it is not a stdio server");
    pub const ODD: Self = Self::Unfit("skipped, as its `command` and `args` are not all texts");
}

pub struct Word {
    pub text: String,
    pub place: Range<usize>,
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

pub struct Splice(Range<usize>, String);

impl Splice {
    pub fn apply(mut splices: Vec<Self>, text: &str) -> String {
        splices.sort_by_key(|Self(place, _)| place.start);
        let (mut changed, mut done) = (String::new(), 0);
        for Self(place, new) in splices {
            changed.extend([&text[done..place.start], &new]);
            done = place.end;
        }
        changed + &text[done..]
    }
}

pub fn is_ours(program: &str) -> bool {
    Path::new(program).ends_with("mcpmend")
}

impl Entry {
    /// None if it is as it should be. `program` is our own path.
    pub fn splices(
        &self,
        text: &str,
        direction: Direction,
        program: &str,
    ) -> Result<Vec<Splice>, &'static str> {
        let (command, args) = match &self.start {
            Start::Unfit(why) => return Err(why),
            Start::Parts(command, args) => (command, args.as_ref().map_or(&[][..], |args| &args.words)),
            Start::Line(line) => line.words.split_first().ok_or("skipped, as its `command` is empty")?,
        };
        let is_shim = is_ours(&command.text) && args.first().is_some_and(|first| first.text == "shim");
        let replace = |word: &Word, new: &str| Splice(word.place.clone(), new.into());
        Ok(match (direction, is_shim) {
            (Direction::Wrap, true) if command.text != program => vec![replace(command, &literal(program))],
            (Direction::Wrap, true) | (Direction::Unwrap, false) => Vec::new(),
            (Direction::Wrap, false) => {
                let ours = format!("\"shim\", {}, \"--\"", literal(&format!("--name={}", self.name)));
                let moved = format!("{ours}, {}", &text[command.place.clone()]);
                match &self.start {
                    Start::Parts(_, Ok(args)) => {
                        vec![replace(command, &literal(program)), args.prepend(&moved, text)]
                    }
                    // The spaces tell it from a list that was there, and empty.
                    Start::Parts(_, Err(Gap { at, lead })) => {
                        vec![
                            replace(command, &literal(program)),
                            Splice(*at..*at, format!("{lead}[ {moved} ]")),
                        ]
                    }
                    _ => vec![replace(command, &format!("{}, {moved}", literal(program)))],
                }
            }
            (Direction::Unwrap, true) => {
                let index = servers_command(args).ok_or("skipped, as its shim has no command")?;
                let (own, own_text) = (&args[index], &text[args[index].place.clone()]);
                match &self.start {
                    Start::Parts(_, Ok(args)) => {
                        vec![replace(command, own_text), args.remove_through(index, text)]
                    }
                    _ => vec![Splice(command.place.start..own.place.start, String::new())],
                }
            }
        })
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
        Splice(at..at, [words, joint].concat())
    }

    fn remove_through(&self, index: usize, text: &str) -> Splice {
        let words = self.words[0].place.start..self.words[index].place.end;
        let is_added = |Gap { at, lead }: &&Gap| {
            text.get(*at..self.place.end) == Some(&format!("{lead}[ {} ]", &text[words.clone()]))
        };
        if let Some(gap) = self.gap.as_ref().filter(is_added) {
            return Splice(gap.at..self.place.end, String::new());
        }
        let joint = text[words.end..]
            .trim_start()
            .strip_prefix(',')
            .map(|rest| rest.strip_prefix(' ').unwrap_or(rest));
        Splice(words.start..joint.map_or(words.end, |rest| text.len() - rest.len()), String::new())
    }
}

/// Where the server's own command is among a shim's arguments, which a person may have written.
fn servers_command(args: &[Word]) -> Option<usize> {
    let mut index = 1;
    loop {
        index += match &*args.get(index)?.text {
            "--" => return Some(index + 1).filter(|next| *next < args.len()),
            "--name" => 2,
            word if word.starts_with("--name=") => 1,
            _ => return Some(index),
        };
    }
}

/// JSON's strings are TOML's too.
fn literal(text: &str) -> String {
    Value::from(text).to_string()
}
