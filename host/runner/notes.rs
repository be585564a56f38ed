//! The notes that wait for a way to the agent.

use super::Rate;
use crate::limits::{MAX_NAME_BYTES, MAX_SERVERS};
use crate::policy::types::{Millis, Note};
use crate::text::shorten;

/// In characters.
const LONGEST: usize = 2000;

pub type NoteRate = Rate<256, 10_000>;

#[derive(Default)]
pub struct Notes {
    waiting: Vec<Note>,
    rate: NoteRate,
}

impl Notes {
    /// Replaces any note about the same server. False if there are too many.
    pub fn add(&mut self, note: &Note, now: Millis) -> bool {
        let fits = self.waiting.len() < MAX_SERVERS && self.rate.take(now);
        if fits {
            let server = shorten(&note.server, MAX_NAME_BYTES);
            self.withdraw(&server);
            self.waiting.push(Note { server, text: shorten(&note.text, LONGEST) });
        }
        fits
    }

    pub fn withdraw(&mut self, server: &str) {
        self.waiting.retain(|note| note.server != server);
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.waiting.iter().map(|note| &*note.text)
    }

    pub fn take(&mut self) -> Vec<Note> {
        std::mem::take(&mut self.waiting)
    }
}
