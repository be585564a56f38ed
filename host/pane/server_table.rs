//! What a pane knows of each server of one spawn, and what it has its owner look up about their processes.
//!
//! A policy can't see a process, or a call that is over in an instant. It hears of both in events.

use std::sync::Arc;

use super::messages::{Outbox, Report, Running, Watch};
use super::services::Services;
use crate::claude::config::Launch;
use crate::claude::frames::{Answer, CallResult, Reported};
use crate::claude::{Failure, ObservedServer, Status};
use crate::limits::MAX_SERVERS;
use crate::policy::types::ProcessActivity;
use crate::policy::types::{Event, Millis, Token, UnansweredProbe};

/// A probe with no answer after this long has its server's process examined.
const SLOW_PROBE: Millis = 500;

/// A CLI that takes this long over a request that needs no server was not running.
const PAUSED: Millis = 2000;

/// The least time between two routine looks at the processes.
const LOOK_EVERY: Millis = 2000;

#[derive(Default)]
pub struct ServerTable {
    observed: Option<Arc<[ObservedServer]>>,
    records: Vec<Record>,
    /// When the last routine look was, and whether another is wanted.
    looked: Option<Millis>,
    wants_look: bool,
    /// Since when the CLI has been free to answer the oldest fence that is out.
    fenced: Option<Millis>,
}

#[derive(Default)]
struct Record {
    name: Box<str>,
    is_program: bool,
    /// From its config, as the status leaves it out.
    env: Box<[u64]>,
    /// When the first and the last call to its present process ended, in real time.
    called: Option<(u64, u64)>,
    /// When it last answered a call or a probe, or 0 if a look has been told of that.
    answered: Millis,
    /// Empty for a success.
    first_probe: Option<Box<str>>,
    probe: Option<Box<Probe>>,
    /// Its last probe was slow, or has no answer.
    slow: bool,
    /// The last notice about it was not `ok`.
    in_episode: bool,
    /// It runs on the config from before a sync.
    is_outdated: bool,
    process: Presence,
}

/// What shows that a program's process has ended by itself. The CLI starts another without a word.
#[derive(Clone, Copy, Default, PartialEq)]
enum Presence {
    #[default]
    Starting,
    Connected,
    /// With the id of the process that was first seen after that.
    Seen(u32),
}

struct Probe {
    token: Token,
    stage: ProbeStage,
}

#[derive(PartialEq)]
enum ProbeStage {
    Sent(Millis),
    /// A request behind it will show that the CLI has passed it on, and is not paused or blocked itself.
    Fenced,
    Examined,
}

impl ServerTable {
    /// None until the CLI has reported.
    pub fn observed(&self) -> Option<&[ObservedServer]> {
        self.observed.as_deref()
    }

    pub fn server(&self, name: &str) -> Option<&ObservedServer> {
        self.observed()?.iter().find(|server| server.name == name)
    }

    pub fn first_probe(&self, name: &str) -> Option<&str> {
        self.records.iter().find(|record| *record.name == *name)?.first_probe.as_deref()
    }

    /// What asking for the status would give, for a trial.
    pub fn likely_status(&self) -> Option<String> {
        let is_program =
            |name: &str| self.records.iter().any(|record| record.is_program && *record.name == *name);
        Some(Answer::likely_status(self.observed()?, is_program))
    }

    /// Whether a policy may have something to do before a message goes. While not, a message costs it no step.
    pub fn has_doubts(&self) -> bool {
        self.records.iter().any(|record| record.slow || record.in_episode)
            || self.observed().is_some_and(|servers| servers.iter().any(|server| server.is(Status::Failed)))
    }

    /// The programs that the agent has called.
    pub fn called(&self) -> impl Iterator<Item = &str> {
        self.records.iter().filter(|record| record.called.is_some()).map(|record| &*record.name)
    }

    pub fn outdated(&self) -> impl Iterator<Item = &str> {
        self.records.iter().filter(|record| record.is_outdated).map(|record| &*record.name)
    }

    /// The project's entry has changed. That is nothing to a server from `--mcp-config` or the local config, which rank higher.
    pub fn outdate(&mut self, name: &str) {
        let is_shadowed = |server: &ObservedServer| matches!(&*server.source, "dynamic" | "local");
        if self.server(name).is_some_and(|server| !server.is(Status::Disabled) && !is_shadowed(server)) {
            self.enrol(name).is_outdated = true;
        }
    }

    pub fn configured(&mut self, name: &str, env: Box<[u64]>) {
        if !env.is_empty() {
            self.enrol(name).env = env;
        }
    }

    /// Notes which servers of a status are programs, and how they are started.
    pub fn reported(&mut self, servers: &[Reported], out: &mut Outbox) {
        let mut newcomers = Vec::new();
        let launch = |server: &Reported| {
            let record = self.enrol(&server.observed.name);
            if !server.observed.is(Status::Connected) {
                record.process = Presence::Starting;
            } else if record.process == Presence::Starting {
                record.process = Presence::Connected;
                newcomers.push((record.name.to_string(), record.called.is_some()));
            }
            let launch = Launch::new(&record.name, &server.config, record.env.clone());
            record.is_program = launch.is_some();
            launch
        };
        let programs: Vec<_> = servers.iter().filter_map(launch).collect();
        if !programs.is_empty() {
            // A process must be seen before the first call can end it.
            self.looked.take_if(|_| {
                !newcomers.is_empty() && !servers.iter().any(|it| it.observed.is(Status::Pending))
            });
            self.wants_look = true;
            out.watch(Watch::Servers(programs));
            if !newcomers.is_empty() {
                out.watch(Watch::Connected(newcomers));
            }
        }
    }

    pub fn observe(&mut self, spawn: u64, servers: Arc<[ObservedServer]>, services: &mut Services) {
        if self.observed.as_ref() == Some(&servers) {
            return;
        }
        let before = self.observed.replace(servers.clone()).unwrap_or_default();
        services.stats.no_longer_missing(|name| self.server(name).is_some());
        services.out.report(Report::Observed { spawn, servers: servers.clone() });
        for server in servers.iter().filter(|server| server.is(Status::Failed) && !before.contains(server)) {
            self.failed_to_start(&server.name, &mut services.out);
        }
    }

    pub fn noticed(&mut self, name: &str, in_episode: bool) {
        self.get(name).into_iter().for_each(|record| record.in_episode = in_episode);
    }

    pub fn call_ended(&mut self, server: &str, result: CallResult, services: &mut Services) {
        let (real, mut in_episode) = (services.clock.real(), false);
        if let Some(record) = self.get(server) {
            in_episode = record.in_episode;
            if record.is_program {
                record.called = Some((record.called.map_or(real, |(first, _)| first), real));
                record.answered = services.clock.now();
                self.wants_look = true;
            }
        }
        match result {
            CallResult::Failed(frame) => services.runner.queue(Event::Frame(frame)),
            CallResult::Worked if in_episode => services.runner.queue(Event::CallWorked(server.to_string())),
            CallResult::Worked | CallResult::Unclear => {}
        }
    }

    pub fn probed(&mut self, name: &str, token: Token, now: Millis) {
        if let Some(record) = self.get(name) {
            record.probe = Some(Probe { token, stage: ProbeStage::Sent(now) }.into());
        }
    }

    /// Returns the server, if that was its latest probe.
    pub fn probe_answered(
        &mut self,
        token: Token,
        now: Millis,
        error: impl FnOnce() -> String,
    ) -> Option<&str> {
        let record = self.records.iter_mut().find(|record| record.awaits(token))?;
        record.slow = record.probe.take().is_some_and(|probe| probe.stage == ProbeStage::Examined);
        record.first_probe.get_or_insert_with(|| error().into());
        // The CLI starts a dead program again for a probe.
        self.wants_look |= record.is_program;
        record.answered = now;
        Some(&record.name)
    }

    pub fn deadline(&self) -> Option<Millis> {
        let slow = self.records.iter().filter_map(|record| record.probe.as_ref()?.slow_at());
        slow.chain(self.look_due()).min()
    }

    /// Does what is due, and says whether a fence is to be sent.
    pub fn tend(&mut self, now: Millis, out: &mut Outbox) -> bool {
        if self.look_due().is_some_and(|due| due <= now) {
            (self.looked, self.wants_look) = (Some(now), false);
            let answered = self.records.iter_mut().filter(|record| record.is_program && record.answered > 0);
            let age =
                |record: &mut Record| (record.name.to_string(), now - std::mem::take(&mut record.answered));
            out.watch(Watch::Look(answered.map(age).collect()));
        }
        let mut needs_fence = false;
        for (_, probe) in self.probes().filter(|(_, probe)| probe.slow_at().is_some_and(|at| at <= now)) {
            (probe.stage, needs_fence) = (ProbeStage::Fenced, true);
        }
        self.fenced = self.fenced.or(needs_fence.then_some(now));
        needs_fence
    }

    pub fn fence_passed(&mut self, services: &mut Services) {
        if self.fenced.take().is_some_and(|since| services.clock.now() >= since + PAUSED) {
            services.runner.queue(Event::CliPaused);
        }
        let mut slow = Vec::new();
        for (name, probe) in self.probes().filter(|(_, probe)| probe.stage == ProbeStage::Fenced) {
            probe.stage = ProbeStage::Examined;
            slow.push((name.to_owned(), probe.token));
        }
        if !slow.is_empty() {
            services.out.watch(Watch::Examine(slow));
        }
    }

    pub fn examined(
        &mut self,
        server: &str,
        token: Token,
        process: ProcessActivity,
        services: &mut Services,
    ) {
        if let Some(record) = self.get(server).filter(|record| record.awaits(token)) {
            record.slow = true;
            services.runner.queue(Event::ProbeUnanswered(UnansweredProbe {
                server: server.into(),
                token,
                process,
            }));
        }
    }

    pub fn processes_found(&mut self, found: &[Running], services: &mut Services) {
        for record in &mut self.records {
            let running = found.iter().find(|running| *running.server == *record.name);
            if record.has_lost_process(running.map(|running| running.pid)) {
                services.stats.note_loss(&record.name);
            }
            // A process that started after a call had ended is not the one that was called.
            if let Some(started) = running.map(|running| services.clock.real().saturating_sub(running.age))
                && let Some((_, last)) = record.called.take_if(|(first, _)| *first < started)
            {
                record.called = (last >= started).then_some((last, last));
                services.runner.queue(Event::StateLost(record.name.to_string()));
            }
        }
    }

    /// The CLI ends a program's process for a reconnect, whatever comes of that.
    pub fn replacing(&mut self, server: &str, newcomer: Option<Launch>, services: &mut Services) {
        services.out.watch(Watch::Replacing { server: server.into(), newcomer });
        let Some(record) = self.get(server) else { return };
        (record.probe, record.slow) = (None, false);
        (record.is_outdated, record.process) = (false, Presence::Starting);
        if record.called.take().is_some() {
            services.runner.queue(Event::StateLost(server.to_string()));
        }
    }

    pub fn replaced(&mut self, server: &str, connected: bool, services: &mut Services) {
        if !connected {
            self.failed_to_start(server, &mut services.out);
        }
        self.fenced = self.fenced.and(Some(services.clock.now()));
        services.out.watch(Watch::Replaced { connected });
    }

    fn failed_to_start(&mut self, server: &str, out: &mut Outbox) {
        if self.get(server).is_some_and(|record| record.is_program) {
            out.report(Report::ReadStderr(server.into()));
        }
    }

    fn get(&mut self, name: &str) -> Option<&mut Record> {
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

    fn look_due(&self) -> Option<Millis> {
        self.wants_look.then(|| self.looked.map_or(0, |at| at + LOOK_EVERY))
    }

    fn probes(&mut self) -> impl Iterator<Item = (&str, &mut Probe)> {
        self.records.iter_mut().filter_map(|record| Some((&*record.name, record.probe.as_deref_mut()?)))
    }
}

impl Record {
    /// `pid` is that of its present process, if one was found. One that dies of probes was ended by us.
    fn has_lost_process(&mut self, pid: Option<u32>) -> bool {
        if let (Presence::Connected, Some(pid)) = (self.process, pid) {
            self.process = Presence::Seen(pid);
        }
        let is_lost = matches!(self.process, Presence::Seen(first) if pid != Some(first));
        is_lost && self.first_probe.as_deref().is_none_or(|error| Failure::of(error) != Failure::Closed)
    }

    fn awaits(&self, token: Token) -> bool {
        self.probe.as_ref().is_some_and(|probe| probe.token == token)
    }
}

impl Probe {
    fn slow_at(&self) -> Option<Millis> {
        if let ProbeStage::Sent(at) = self.stage { Some(at + SLOW_PROBE) } else { None }
    }
}
