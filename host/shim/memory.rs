//! What a server said at its last good start, to answer with while it is down.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// No further answer is kept past this size in all.
pub const MOST_BYTES: usize = 8 << 20;

/// It is kept between runs, for one command in one folder and environment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Memory {
    pub(super) probes: Probes,
    /// The results of handshakes and lists, as JSON, by protocol and request.
    answers: BTreeMap<String, String>,
    #[serde(skip)]
    has_changed: bool,
}

/// What a probe does to a server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Probes {
    #[default]
    Untried,
    Harmless,
    Fatal,
}

impl Memory {
    pub(super) fn answer(&self, key: &str) -> Option<&str> {
        self.answers.get(key).map(String::as_str)
    }

    pub(super) fn has_answers(&self) -> bool {
        !self.answers.is_empty()
    }

    pub(super) fn note(&mut self, key: String, result: &str) {
        if self.answer(&key) != Some(result) {
            self.answers.remove(&key);
            let bytes: usize = self.answers.iter().map(|(key, answer)| key.len() + answer.len()).sum();
            self.answers.extend((bytes + result.len() <= MOST_BYTES).then(|| (key, result.into())));
            self.has_changed = true;
        }
    }

    pub(super) fn forget_answers(&mut self) {
        self.has_changed |= !std::mem::take(&mut self.answers).is_empty();
    }

    pub(super) fn note_probes(&mut self, probes: Probes) {
        self.has_changed |= std::mem::replace(&mut self.probes, probes) != probes;
    }

    pub(super) fn take_change(&mut self) -> Option<Box<Self>> {
        std::mem::take(&mut self.has_changed).then(|| self.clone().into())
    }
}
