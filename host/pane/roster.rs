//! What a pane knows of each server besides its status, and what it has its owner look up about their processes.
//!
//! A policy can't see a process, or a call that is over in an instant. It hears of both through `other` events.

use serde_json::{Value, json};

use super::decide::other_event;
use super::rate::Rate;
use super::requests::Asked;
use super::{Pane, Report};
use crate::config::Launch;
use crate::policy::wit::{Millis, Token};
use crate::protocol::{MAX_SERVERS, Request, phrases};

/// A probe with no answer after this long has its server's process examined.
const SLOW_PROBE: Millis = 500;

/// A CLI that takes this long over a request that needs no server was not running.
const PAUSED: Millis = 2000;

/// How long a process is watched for the use of CPU.
pub const EXAMINATION: Millis = 750;

/// The least time between two routine looks at the processes.
const LOOK_EVERY: Millis = 2000;

/// A pane's wishes about its servers' processes. An owner that can't see them only answers `Examine`.
#[derive(Debug)]
pub enum Watch {
    /// These are the stdio servers.
    Servers(Vec<Launch>),
    /// Note what belongs to each, and answer with [`Input::Ages`](super::Input::Ages).
    Look,
    /// Answer with [`Input::Examined`](super::Input::Examined), after [`EXAMINATION`].
    Examine(Vec<(String, Token)>),
    /// A reconnect is about to end this server's process, or to start the first of a `newcomer`.
    Replacing { server: String, newcomer: Option<Launch> },
    /// That reconnect has ended.
    Replaced { connected: bool },
    /// A restart is about to end them all.
    Restarting,
}

/// What a server's process does while a probe is out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Doing {
    Busy,
    Stopped,
    Waiting,
    Unknown,
}

#[derive(Default)]
pub struct Roster {
    records: Vec<Record>,
    /// When the last routine look was, and whether another is wanted.
    looked: Option<Millis>,
    wants_look: bool,
    /// Since when the CLI has been free to answer the oldest fence that is out.
    fenced: Option<Millis>,
}

#[derive(Default)]
pub struct Record {
    name: Box<str>,
    is_program: bool,
    /// From its config, as the status leaves it out.
    env: Box<[u64]>,
    /// When the first and the last call to its present process ended, in real time.
    called: Option<(u64, u64)>,
    /// Empty for a success.
    first_probe: Option<Box<str>>,
    probe: Option<Box<Probe>>,
    /// Its last probe was slow, or has no answer.
    slow: bool,
    /// The last notice about it was not `ok`.
    pub in_episode: bool,
    pub reconnects: Rate<64, 2_000>,
}

struct Probe {
    token: Token,
    stage: Stage,
}

#[derive(PartialEq)]
enum Stage {
    Sent(Millis),
    /// A request behind it will show that the CLI has passed it on, and is not paused or blocked itself.
    Fenced,
    Examined,
}

impl Roster {
    pub fn get(&mut self, name: &str) -> Option<&mut Record> {
        self.records.iter_mut().find(|record| *record.name == *name)
    }

    /// Servers come and go, so past twice the most that a pane looks after, the oldest are forgotten.
    fn enrol(&mut self, name: &str) -> &mut Record {
        let index = self.records.iter().position(|record| *record.name == *name).unwrap_or_else(|| {
            if self.records.len() == 2 * MAX_SERVERS {
                self.records.remove(0);
            }
            self.records.reserve_exact(1);
            self.records.push(Record { name: name.into(), ..Record::default() });
            self.records.len() - 1
        });
        &mut self.records[index]
    }

    pub fn configured(&mut self, name: &str, env: Box<[u64]>) {
        if !env.is_empty() {
            self.enrol(name).env = env;
        }
    }

    /// Notes a server in a status, and returns how it is started, if it is a program.
    pub fn reported(&mut self, name: &str, config: &Value) -> Option<Launch> {
        let record = self.enrol(name);
        record.is_program = config["command"].is_string();
        record.is_program.then(|| Launch::new(name, config, record.env.clone()))
    }

    pub fn first_probe(&self, name: &str) -> Option<&str> {
        self.records.iter().find(|record| *record.name == *name)?.first_probe.as_deref()
    }

    pub fn call_ended(&mut self, name: &str, real: u64) {
        if let Some(record) = self.get(name).filter(|record| record.is_program) {
            record.called = Some((record.called.map_or(real, |(first, _)| first), real));
            self.wants_look = true;
        }
    }

    pub fn probed(&mut self, name: &str, token: Token, now: Millis) {
        if let Some(record) = self.get(name) {
            record.probe = Some(Probe { token, stage: Stage::Sent(now) }.into());
        }
    }

    pub fn probe_answered(&mut self, token: Token, error: impl FnOnce() -> String) {
        let awaits = |record: &&mut Record| record.probe.as_ref().is_some_and(|probe| probe.token == token);
        if let Some(record) = self.records.iter_mut().find(awaits) {
            record.slow = record.probe.take().is_some_and(|probe| probe.stage == Stage::Examined);
            record.first_probe.get_or_insert_with(|| error().into());
            // The CLI starts a dead program again for a probe.
            self.wants_look |= record.is_program;
        }
    }

    /// Whether a policy may have something to do before a message goes.
    pub fn has_doubts(&self) -> bool {
        self.records.iter().any(|record| record.slow || record.in_episode)
    }

    /// The programs that the agent has called.
    pub fn called(&self) -> impl Iterator<Item = &str> {
        self.records.iter().filter(|record| record.called.is_some()).map(|record| &*record.name)
    }

    pub fn deadline(&self) -> Option<Millis> {
        let slow = self.records.iter().filter_map(|record| match record.probe.as_ref()?.stage {
            Stage::Sent(at) => Some(at + SLOW_PROBE),
            _ => None,
        });
        slow.chain(self.look_due()).min()
    }

    fn look_due(&self) -> Option<Millis> {
        self.wants_look.then(|| self.looked.map_or(0, |at| at + LOOK_EVERY))
    }

    fn probes(&mut self) -> impl Iterator<Item = (&str, &mut Probe)> {
        self.records.iter_mut().filter_map(|record| Some((&*record.name, record.probe.as_deref_mut()?)))
    }
}

impl Pane {
    pub(super) fn watch(&mut self, wish: Watch) {
        self.reports.push_back(Report::Watch(wish));
    }

    pub(super) fn programs_reported(&mut self, programs: Vec<Launch>) {
        if let Some(spawn) = self.running_mut().filter(|_| !programs.is_empty()) {
            spawn.roster.wants_look = true;
            self.watch(Watch::Servers(programs));
        }
    }

    pub(super) fn tend_roster(&mut self) {
        let now = self.clock.now();
        let Some(spawn) = self.running_mut() else { return };
        if spawn.roster.deadline().is_none_or(|deadline| deadline > now) {
            return;
        }
        let is_slow = |probe: &Probe| matches!(probe.stage, Stage::Sent(at) if at + SLOW_PROBE <= now);
        let slow = spawn.roster.probes().filter(|(_, probe)| is_slow(probe));
        if slow.map(|(_, probe)| probe.stage = Stage::Fenced).count() > 0 {
            spawn.roster.fenced.get_or_insert(now);
            spawn.requests.ask(&Request::Version, Some(Asked::Fence));
        }
        if spawn.roster.look_due().is_some_and(|due| due <= now) {
            (spawn.roster.looked, spawn.roster.wants_look) = (Some(now), false);
            self.watch(Watch::Look);
        }
    }

    pub(super) fn fence_passed(&mut self) {
        let now = self.clock.now();
        let Some(spawn) = self.running_mut() else { return };
        let was_paused = spawn.roster.fenced.take().is_some_and(|since| now >= since + PAUSED);
        let mut slow = Vec::new();
        for (name, probe) in spawn.roster.probes().filter(|(_, probe)| probe.stage == Stage::Fenced) {
            probe.stage = Stage::Examined;
            slow.push((name.to_owned(), probe.token));
        }
        if was_paused {
            self.decider.queue(other_event("cli-paused", &json!({})));
        }
        if !slow.is_empty() {
            self.watch(Watch::Examine(slow));
        }
    }

    pub(super) fn examined(&mut self, server: &str, token: Token, doing: Doing) {
        let record = self.running_mut().and_then(|spawn| spawn.roster.get(server));
        let is_out = |record: &&mut Record| record.probe.as_ref().is_some_and(|probe| probe.token == token);
        if let Some(record) = record.filter(is_out) {
            record.slow = true;
            let details = json!({ "server": server, "token": token, "process": doing });
            self.decider.queue(other_event("probe-unanswered", &details));
        }
    }

    /// A process that started after a call had ended is not the one that was called.
    pub(super) fn has_age(&mut self, server: &str, age: u64) {
        let started = self.clock.real().saturating_sub(age);
        let Some(record) = self.running_mut().and_then(|spawn| spawn.roster.get(server)) else { return };
        if let Some((_, last)) = record.called.take_if(|(first, _)| *first < started) {
            record.called = (last >= started).then_some((last, last));
            self.state_lost(server);
        }
    }

    /// The CLI ends a program's process for a reconnect, whatever comes of that.
    pub(super) fn replacing(&mut self, server: &str) {
        let Some(record) = self.running_mut().and_then(|spawn| spawn.roster.get(server)) else { return };
        (record.probe, record.slow) = (None, false);
        if record.called.take().is_some() {
            self.state_lost(server);
        }
    }

    pub(super) fn replaced(&mut self, server: Option<&str>, connected: bool) {
        let now = self.clock.now();
        server.filter(|_| !connected).into_iter().for_each(|server| self.failed_to_start(server));
        self.running_mut()
            .and_then(|spawn| spawn.roster.fenced.as_mut())
            .into_iter()
            .for_each(|since| *since = now);
        self.watch(Watch::Replaced { connected });
    }

    pub(super) fn failed_to_start(&mut self, server: &str) {
        if self
            .running_mut()
            .and_then(|spawn| spawn.roster.get(server))
            .is_some_and(|record| record.is_program)
        {
            self.reports.push_back(Report::ReadStderr(server.into()));
        }
    }

    pub(super) fn last_words(&mut self, server: &str, stderr: &str) {
        let phrases = phrases::among(stderr);
        if !phrases.is_empty() {
            self.decider.queue(other_event("last-words", &json!({ "server": server, "phrases": phrases })));
        }
    }

    pub(super) fn state_lost(&mut self, server: &str) {
        self.decider.queue(other_event("state-lost", &json!({ "server": server })));
    }
}
