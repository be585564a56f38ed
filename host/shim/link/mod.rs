//! The traffic between one client and whichever process its server has.
//!
//! [`client`] deals with what the client writes, [`server`] with what the server does, and [`repair`] with its
//! processes. A call that has been sent has no line any more, so that nothing here could send it again.

mod client;
mod repair;
mod server;

pub use repair::Denial;

use super::common::Common;
use super::held::Held;
use super::memory::{Memory, Probes};
use super::messages::Effect;
use super::process::{Process, Stage};
use super::questions::Questions;
use super::session::Session;
use super::words::Outage;
use crate::claude::Status;
use crate::decider::{Clock, NO_PROBE, Vigils};
use crate::lines::Splitter;
use crate::policy::types::{Call, Hold, InputState, Millis, Token};

/// A line is held whole, as half of one would spoil the next. Past this size the shim steps aside.
const LONGEST_LINE: usize = 512 << 20;

/// How long a server with no call may go on after its stdin has been closed.
const LAST_WORDS: Millis = 5000;

/// How long a start may take. The first ever may have to download the server.
const START_LIMIT: Millis = 120_000;
const FIRST_START_LIMIT: Millis = 600_000;

pub struct Link {
    /// Our own ids begin with it.
    mark: String,
    ids: u64,
    course: Course,
    client_lines: Splitter,
    client_has_closed: bool,
    held: Held,
    /// The policy has yet to release what is held.
    policy_holds: bool,
    /// Its last notice said so. Until then a request waits for a server that is down, as a policy that knows only
    /// the CLI releases input in the middle of its ladder.
    is_given_up: bool,
    /// In real time.
    compiler_due: Option<u64>,
    /// It has ridden on a result whose text may not have been read.
    offered_note: Option<String>,
    session: Session,
    questions: Questions,
    process: Process,
    vigils: Vigils,
    memory: Memory,
    /// How many probes have been answered, unless one has been fatal.
    pongs: Option<u32>,
    reconnect: Option<Reconnect>,
    /// From a process's end until the next is up.
    outage: Option<Outage>,
    aftermath: Option<Aftermath>,
    /// Lines have passed that may have held calls.
    is_blind: bool,
    has_had_call: bool,
    idle_since: Millis,
}

#[derive(Clone, Copy, PartialEq)]
enum Course {
    Supervised,
    /// Bytes pass, and the server's end is the shim's.
    Plain,
    /// The same, and the server's stdin is closed.
    Closed,
    Exited,
}

/// One that the policy waits for.
struct Reconnect {
    token: Token,
    deadline: Millis,
    /// The process is the new one.
    has_started: bool,
    /// Why the shim has ended that.
    error: Option<String>,
}

/// What a policy hears of a process once it has heard of its end.
#[derive(Default)]
struct Aftermath {
    /// The phrases on the stderr of a start that failed.
    last_words: Vec<String>,
    was_up: bool,
    has_lost_state: bool,
}

impl Link {
    /// The first process has been started.
    pub fn new(seed: u64, memory: Memory) -> Self {
        Self {
            mark: format!("mcpmend-{seed:x}-"),
            ids: 0,
            course: Course::Supervised,
            client_lines: Splitter::default(),
            client_has_closed: false,
            held: Held::default(),
            policy_holds: false,
            is_given_up: false,
            compiler_due: None,
            offered_note: None,
            session: Session::default(),
            questions: Questions::default(),
            process: Process::new(Stage::Opening),
            vigils: Vigils::default(),
            pongs: (memory.probes != Probes::Fatal).then_some(0),
            memory,
            reconnect: None,
            outage: None,
            aftermath: None,
            is_blind: false,
            has_had_call: false,
            idle_since: 0,
        }
    }

    pub fn is_supervised(&self) -> bool {
        self.course == Course::Supervised
    }

    /// Whether a line may pass before its end has come.
    fn streams(&self) -> bool {
        !self.is_supervised() && !self.questions.are_renamed()
    }

    pub fn step_aside(&mut self) {
        if self.is_supervised() {
            self.course = Course::Plain;
        }
    }

    /// Does all that is due.
    pub fn tend(&mut self, common: &mut Common) {
        let is_stranded = common.decider.stranded().is_some();
        self.compiler_due.take_if(|_| common.decider.policy().is_some());
        let is_overdue = self.compiler_due.take_if(|due| *due <= common.clock.real()).is_some();
        self.policy_holds &= !is_stranded && !is_overdue && !self.held.is_empty();
        self.tend_process(common);
        self.pass_held(common);
        self.keep_vigil(common);
        if self.client_has_closed
            && self.held.is_empty()
            && matches!(self.course, Course::Supervised | Course::Plain)
        {
            self.course = Course::Closed;
            common.out.write_to_server(self.client_lines.take());
            common.out.effects.push(Effect::CloseServer);
        }
        let is_idle =
            matches!(self.process.stage, Stage::Up | Stage::Replaying) && self.idle_since().is_some();
        if self.course == Course::Closed && is_idle && !self.is_blind {
            self.process.end_at.get_or_insert(common.clock.now() + LAST_WORDS);
        }
        common.out.effects.extend(self.memory.take_change().map(Effect::Remember));
        if self.process.stage == Stage::Down
            && (is_stranded || !self.is_supervised())
            && self.course != Course::Exited
        {
            self.course = Course::Exited;
            common.out.effects.push(Effect::Exit);
        }
    }

    fn keep_vigil(&mut self, common: &mut Common) {
        let now = common.clock.now();
        self.vigils.keep(|_| !self.is_blind && self.process.calls().next().is_some());
        // The server may wait for a person's answer.
        if self.questions.are_open() {
            self.vigils.excuse(now);
        }
        if let Some((_, evidence)) = self.vigils.next_silent(common.settings.stuck_seconds, now) {
            common.out.effects.push(Effect::Examine(NO_PROBE));
            common.decider.queue(evidence);
        }
    }

    /// On the shim's clock.
    pub fn next_timer(&self, common: &Common) -> Option<Millis> {
        let reconnect = self.reconnect.as_ref().filter(|reconnect| reconnect.error.is_none());
        let vigil = self.vigils.deadline(common.settings.stuck_seconds);
        [self.process.deadline(), reconnect.map(|reconnect| reconnect.deadline), vigil]
            .into_iter()
            .flatten()
            .min()
    }

    /// In real time, as the client waits.
    pub fn next_promise(&self) -> Option<u64> {
        let report = self.held.next_report().filter(|_| self.process.stage != Stage::Up);
        [self.held.first().map(|first| first.deadline()), report, self.slow_start_at(), self.compiler_due]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn input_state(&self, clock: &Clock) -> InputState {
        match self.held.first() {
            _ if !self.is_supervised() => InputState::Closed,
            Some(first) => InputState::Held(Hold {
                since: clock.time_of(first.arrived),
                until: clock.time_of(first.deadline()),
            }),
            None if self.has_had_call => InputState::Flowing,
            None => InputState::Awaited,
        }
    }

    /// When each call that is in flight began.
    pub fn calls_since(&self) -> impl Iterator<Item = Millis> {
        self.process.calls().map(|call| call.since)
    }

    pub fn calls(&self, server: &str) -> Vec<Call> {
        self.calls_since().map(|since| Call { server: server.into(), since }).collect()
    }

    pub fn idle_since(&self) -> Option<Millis> {
        self.process.calls().next().is_none().then_some(self.idle_since)
    }

    pub fn is_reconnecting(&self) -> bool {
        self.reconnect.is_some()
    }

    pub fn start_limit(&self) -> Millis {
        if self.memory.has_answers() { START_LIMIT } else { FIRST_START_LIMIT }
    }

    pub fn status(&self) -> Status {
        match self.process.stage {
            Stage::Ending { .. } if self.process.was_up => Status::Connected,
            Stage::Opening | Stage::Replaying | Stage::Ending { .. } => Status::Pending,
            Stage::Up => Status::Connected,
            Stage::Down => Status::Failed,
        }
    }

    pub fn outage(&self) -> Option<&Outage> {
        self.outage.as_ref()
    }

    pub fn tools(&self) -> usize {
        self.session.tools()
    }

    /// What a first probe did, in the terms of a status. An earlier run's word counts only if it is too late to try.
    pub fn first_probe(&self) -> Option<&'static str> {
        match self.pongs {
            None => Some(repair::DIED_OF_PROBE),
            Some(0) if self.has_had_call && self.memory.probes == Probes::Harmless => Some(""),
            Some(0 | 1) => None,
            Some(_) => Some(""),
        }
    }
}
