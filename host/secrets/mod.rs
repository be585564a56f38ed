//! A set of secret texts, and finding them in other texts.

pub mod parts;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::OnceLock;

use aho_corasick::automaton::{Automaton, OverlappingState};
use aho_corasick::nfa::noncontiguous::NFA;
use serde_json::Value;

/// Past this many secrets, or this many bytes of them, all of a text counts as secret.
const MOST: usize = 8192;
const MOST_BYTES: usize = 4 << 20;

/// The automaton has this many bytes of each secret, so that a certificate costs it no more than a password.
const INDEXED: usize = 32;

const MASK: &str = "***";

#[derive(Clone, Default)]
pub struct SecretSet {
    /// Sorted.
    known: Vec<Box<str>>,
    bytes: usize,
    /// Built by the first search. It is larger than all else in a pane; see [`Self::shrink`].
    index: OnceLock<Box<NFA>>,
}

impl SecretSet {
    /// Adds a secret, and the forms in which a program is likely to print it: line by line, and as JSON.
    /// Forms of less than `shortest` characters are left out.
    pub fn add(&mut self, secret: &str, shortest: usize) {
        let quoted = Value::from(secret).to_string();
        for form in secret.lines().map(str::trim).chain([secret, &quoted[1..quoted.len() - 1]]) {
            if form.chars().nth(shortest - 1).is_some()
                && !self.has_overflowed()
                && let Err(place) = self.known.binary_search_by(|known| (**known).cmp(form))
            {
                self.bytes += form.len();
                self.known.insert(place, form.into());
                self.shrink();
            }
        }
    }

    pub fn len(&self) -> usize {
        self.known.len()
    }

    /// Frees what only searches need. Call it when none is likely for a while.
    pub fn shrink(&mut self) {
        self.index.take();
    }

    /// The text, with `***` for each stretch that belongs to a secret. `spare` gets the places of the
    /// secrets, and gives those that stay readable all the same.
    pub fn mask(&self, text: &str, spare: impl FnOnce(&[Range<usize>]) -> Vec<Range<usize>>) -> String {
        let places = self.find(text.as_bytes());
        if places.is_empty() && !self.has_overflowed() {
            return text.into();
        }
        let mut hidden = vec![self.has_overflowed(); text.len()];
        places.iter().for_each(|secret| hidden[secret.clone()].fill(true));
        spare(&places).into_iter().for_each(|readable| hidden[readable].fill(false));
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

    /// How much of a text that may go on can be masked by itself. A secret may begin in the rest, and end in what follows.
    #[cfg(unix)]
    pub fn settled(&self, text: &str) -> usize {
        let may_begin = |at: &usize| {
            let rest = &text[*at..];
            let longer = self.known.get(self.known.partition_point(|known| **known <= *rest));
            longer.is_some_and(|secret| secret.starts_with(rest))
        };
        let open = text.char_indices().map(|(at, _)| at).find(may_begin).unwrap_or(text.len());
        let mut whole = self.find(text.as_bytes());
        whole.sort_by_key(|secret| std::cmp::Reverse(secret.start));
        whole.iter().fold(open, |cut, secret| if secret.end > cut { cut.min(secret.start) } else { cut })
    }

    /// Different secrets may overlap. One does not overlap itself, or a run of one letter would take quadratic time.
    fn find(&self, text: &[u8]) -> Vec<Range<usize>> {
        if self.has_overflowed() || self.known.iter().all(|secret| secret.len() > text.len()) {
            return Vec::new();
        }
        let index = self.index.get_or_init(|| {
            let starts = self.known.iter().map(|secret| &secret.as_bytes()[..secret.len().min(INDEXED)]);
            let index = NFA::builder().prefilter(false).dense_depth(1).build(starts);
            index.expect("the limits are far below the automaton's").into()
        });
        let (mut search, mut ends, mut places) = (OverlappingState::start(), HashMap::new(), Vec::new());
        while index.try_find_overlapping(&text.into(), &mut search).is_ok()
            && let Some(found) = search.get_match()
        {
            let (secret, start) = (self.known[found.pattern()].as_bytes(), found.start());
            let end = ends.entry(found.pattern()).or_insert(0);
            if start >= *end && text[start..].starts_with(secret) {
                *end = start + secret.len();
                places.push(start..*end);
            }
        }
        places
    }

    fn has_overflowed(&self) -> bool {
        self.known.len() > MOST || self.bytes > MOST_BYTES
    }
}
