//! What a server said at its last good start, to answer with while it is down.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::json::members;

/// No further answer is kept past this size in all.
pub const MOST_BYTES: usize = 8 << 20;

const HOUR: u64 = 3_600_000;

/// A longer error is not kept.
const LONGEST_REFUSAL: usize = 4096;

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
    /// The errors with which it has turned down `server/discover` or a list that it lacks, in the same way.
    #[serde(default)]
    refusals: BTreeMap<String, String>,
    /// Its last two lists of resources have differed.
    #[serde(default)]
    resources_vary: bool,
    /// A hook or a permission prompt has called it.
    #[serde(default)]
    had_hooks_call: bool,
    /// The agent's settings for this run have a hook that calls it.
    #[serde(skip)]
    is_named_by_hook: bool,
    #[serde(default)]
    listed: Option<Listed>,
    /// None if the program of this run is not known, or has changed during it.
    #[serde(skip)]
    run: Option<Run>,
    #[serde(skip)]
    has_changed: bool,
}

/// One run of a shim.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// When it began, in hours since 1970. A finer time would have every run write the file.
    pub hour: u64,
    /// A hash of the server's program and its watched files.
    pub program: u64,
}

/// The last run in which the server itself gave the client its handshake and its tools, if no start has failed since.
/// Only such a start lets a later one be put off.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Listed {
    run: Run,
    client: Profile,
}

/// What a server may choose its tools by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Profile {
    pub name: String,
    /// A hash of the client's capabilities.
    pub capabilities: u64,
}

/// What a request had at the last good start.
pub(super) enum Recalled {
    Result(String),
    Refusal(String),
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
        self.answers.values().chain(self.refusals.values()).all(|answer| is_result(answer))
    }

    /// Call it before a shim is given the memory.
    pub fn begin_run(&mut self, run: Run) {
        self.run = Some(run);
    }

    /// How many milliseconds ago the server listed its tools for a client. The error says why a start can't be put off.
    pub fn age(&self) -> Result<u64, &'static str> {
        if self.is_called_by_hooks() {
            return Err("a hook or a permission prompt calls it, which may not wait for a start");
        }
        let unknown = "no good start of it is known in this folder and environment; if a variable keeps changing, `mcpmend doctor` names it";
        let then = self.listed.as_ref().ok_or(unknown)?.run;
        let now = self.run.ok_or("its files could not be read in time")?;
        if then.program != now.program {
            return Err(
                "its program, a file in its arguments, or the files in `[watch]` have changed since its last good start",
            );
        }
        Ok(now.hour.abs_diff(then.hour).saturating_mul(HOUR))
    }

    /// An agent goes ahead without a hook that has timed out, even if that is a guard. So such a server must be kept running.
    pub(super) fn is_called_by_hooks(&self) -> bool {
        self.had_hooks_call || self.is_named_by_hook
    }

    /// Call it before a shim is given the memory.
    pub fn set_named_by_hook(&mut self, is_named: bool) {
        self.is_named_by_hook = is_named;
    }

    pub(super) fn note_hooks_call(&mut self) {
        self.has_changed |= !std::mem::replace(&mut self.had_hooks_call, true);
    }

    /// What the client of the last good start has called itself.
    pub fn client_name(&self) -> Option<&str> {
        Some(&self.listed.as_ref()?.client.name)
    }

    pub(super) fn was_listed_for(&self, client: &Profile) -> bool {
        self.listed.as_ref().is_some_and(|listed| listed.client == *client)
    }

    pub(super) fn note_listed(&mut self, client: Option<Profile>) {
        if client.is_some() && self.run.is_none() {
            return;
        }
        let listed = self.run.zip(client).map(|(run, client)| Listed { run, client });
        self.has_changed |= self.listed != listed;
        self.listed = listed;
    }

    /// What is listed from now on is not of the program that this run began with.
    pub(super) fn program_changed(&mut self) {
        self.has_changed |= self.run.take().is_some();
        // This hash matches no program, so the next run starts the server and logs that its files have changed.
        self.listed.iter_mut().for_each(|listed| listed.run.program = 0);
    }

    pub(super) fn refusal(&self, key: &str) -> Option<&str> {
        self.refusals.get(key).map(String::as_str)
    }

    pub(super) fn note_refusal(&mut self, key: String, error: &str) {
        if self.refusal(&key) != Some(error) && error.len() <= LONGEST_REFUSAL && is_result(error) {
            self.answers.remove(&key);
            self.refusals.insert(key, error.into());
            self.has_changed = true;
        }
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
            self.refusals.remove(&key);
            let bytes: usize = self.answers.iter().map(|(key, answer)| key.len() + answer.len()).sum();
            self.answers.extend((bytes + result.len() <= MOST_BYTES).then(|| (key, result.into())));
            self.has_changed = true;
        }
    }

    pub(super) fn forget_answers(&mut self) {
        self.has_changed |= !std::mem::take(&mut self.answers).is_empty();
        self.note_listed(None);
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

    pub(super) fn resources_vary(&self) -> bool {
        self.resources_vary
    }

    pub(super) fn note_resources(&mut self, have_changed: bool) {
        self.has_changed |= std::mem::replace(&mut self.resources_vary, have_changed) != have_changed;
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
