//! What a server said at its last good start, to answer with while it is down.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::json::members;

/// No further answer is kept past this size in all.
pub const MOST_BYTES: usize = 8 << 20;

/// What a shim keeps between runs. Each is for one command, in one folder and environment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Memory {
    /// What probes did to the server in the last run that tried them.
    probes: Probes,
    /// Probes killed the server in each of the last two runs that tried them.
    #[serde(default)]
    died_twice: bool,
    /// The server asks for the client's roots by itself, outside any call.
    #[serde(default)]
    asks_for_roots: bool,
    /// How long the server's last good start took, in whole seconds.
    #[serde(default)]
    start_seconds: u64,
    /// The results of handshakes and lists, as JSON, by protocol and request.
    answers: BTreeMap<String, String>,
    #[serde(skip)]
    has_changed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Probes {
    #[default]
    Untried,
    Harmless,
    Fatal,
}

impl Memory {
    /// Whether each answer could be sent to a client as it is.
    pub fn is_sound(&self) -> bool {
        self.answers.values().all(|answer| is_result(answer))
    }

    pub(super) fn answer(&self, key: &str) -> Option<&str> {
        self.answers.get(key).map(String::as_str)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.answers.keys().map(String::as_str)
    }

    pub(super) fn note(&mut self, key: String, result: &str) {
        if self.answer(&key) != Some(result) && is_result(result) {
            self.answers.remove(&key);
            let bytes: usize = self.answers.iter().map(|(key, answer)| key.len() + answer.len()).sum();
            self.answers.extend((bytes + result.len() <= MOST_BYTES).then(|| (key, result.into())));
            self.has_changed = true;
        }
    }

    pub(super) fn forget_answers(&mut self) {
        self.has_changed |= !std::mem::take(&mut self.answers).is_empty();
    }

    /// One death after a probe may be a coincidence, so this is true only after one in each of two runs.
    pub(super) fn dies_of_probes(&self) -> bool {
        self.died_twice
    }

    pub(super) fn survives_probes(&self) -> bool {
        self.probes == Probes::Harmless
    }

    /// Call it with `is_fatal` at most once in a run, as a second such call would count as a second run.
    pub(super) fn note_probes(&mut self, is_fatal: bool) {
        self.has_changed |= is_fatal || !self.survives_probes();
        self.died_twice = is_fatal && self.probes == Probes::Fatal;
        self.probes = if is_fatal { Probes::Fatal } else { Probes::Harmless };
    }

    pub(super) fn asks_for_roots(&self) -> bool {
        self.asks_for_roots
    }

    pub(super) fn note_roots(&mut self, are_asked_for: bool) {
        self.has_changed |= std::mem::replace(&mut self.asks_for_roots, are_asked_for) != are_asked_for;
    }

    pub(super) fn start_ms(&self) -> u64 {
        self.start_seconds.saturating_mul(1000)
    }

    pub(super) fn note_start(&mut self, took_ms: u64) {
        self.has_changed |= std::mem::replace(&mut self.start_seconds, took_ms / 1000) != took_ms / 1000;
    }

    pub(super) fn take_change(&mut self) -> Option<Box<Self>> {
        std::mem::take(&mut self.has_changed).then(|| self.clone().into())
    }
}

fn is_result(json: &str) -> bool {
    !json.contains('\n') && !members(json).is_empty()
}
