//! Probing a process, so that one which has frozen is not sent a call, and timing its silence.
//!
//! A probe is a `ping`, or `server/discover` in the new era. Some servers exit on a request that they don't know. So the
//! first two probes, the *trial*, go only to a process that has had no call and has no state to lose. The second shows that
//! the server did not exit after answering the first. Each process has its own trial, as its code may have changed.

use serde_json::Value;

use super::client_end::ClientEnd;
use super::server::Server;
use crate::mcp::write;
use crate::policy::types::{Millis, RefusalKind, Silence};
use crate::runner::Denial;
use crate::shim::held::Held;
use crate::shim::memory::Memory;
use crate::shim::messages::{Effect, Exit};
use crate::shim::process::{Process, Stage};
use crate::shim::services::Services;

/// The trial begins once the server has been idle for this long, so that it delays none of the client's own first requests.
const LULL: Millis = 100;

/// How long the first call waits for the trial. If the first probe takes longer, the trial has no second one.
const TRIAL: Millis = 750;

/// How long the first call waits while the process has written nothing since the trial's probe. Such a process may not have
/// read the probe yet. If it then died of the probe, it would lose a call that had been sent behind that.
const UNREAD_TRIAL: Millis = 10_000;

/// A server that has written nothing for this long is probed before it is sent a call.
const QUIET: Millis = 1000;

/// Only a server that has answered a probe this quickly is probed before a call, as the call has to wait for the answer.
const QUICK: Millis = 250;

/// A server may ignore pings and still work. So if a call has waited this long behind a probe, the server is also asked for
/// its tools, which it is known to answer.
const SECOND_PROBE: Millis = 500;

/// A process that exits this soon after a probe may have died of it.
const PROBE_WOUND: Millis = 2000;

pub struct Watchdog {
    probing: Probing,
}

/// How the current process takes a probe.
#[derive(Clone, Copy, PartialEq)]
enum Probing {
    Untried,
    /// The trial's first probe was answered after this long.
    AnsweredOnce(Millis),
    /// The server has survived the trial, and its quickest answer took this long.
    Harmless(Millis),
    /// A process has exited during its trial, so no later one gets a probe.
    Fatal,
}

impl Probing {
    fn answered(&mut self, took: Millis) {
        *self = match *self {
            Self::Untried if took < TRIAL => Self::AnsweredOnce(took),
            Self::Untried => Self::Harmless(took),
            Self::AnsweredOnce(before) | Self::Harmless(before) => Self::Harmless(before.min(took)),
            Self::Fatal => Self::Fatal,
        }
    }

    fn is_on_trial(self) -> bool {
        matches!(self, Self::Untried | Self::AnsweredOnce(_))
    }

    fn is_harmless(self) -> bool {
        matches!(self, Self::Harmless(_))
    }

    fn is_quick(self) -> bool {
        matches!(self, Self::Harmless(took) if took < QUICK)
    }
}

impl Watchdog {
    pub fn new(memory: &Memory) -> Self {
        Self { probing: if memory.dies_of_probes() { Probing::Fatal } else { Probing::Untried } }
    }

    pub fn skip_trial(&mut self) {
        self.probing = Probing::Harmless(0);
    }

    pub fn process_started(&mut self, services: &Services) {
        if self.probing != Probing::Fatal && !services.is_remote() {
            self.probing = Probing::Untried;
        }
    }

    /// When a probe, an examination or the end of the trial is next due.
    pub fn next_timer(
        &self,
        held: &Held,
        client: &ClientEnd,
        server: &Server,
        services: &Services,
    ) -> Option<Millis> {
        let process = &server.process;
        [
            process.silence.next_examination(),
            self.trial_ends(client, process).filter(|end| *end > services.clock.now()),
            self.next_probe(client, server, services),
            self.second_probe_at(held, client, process, services),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    // Sending probes.

    pub fn may_probe(&self, server: &Server) -> Result<(), Denial> {
        self.against_probes(server)
            .map_or(Ok(()), |(kind, reason)| Err(Denial { kind, reason: reason.into() }))
    }

    fn against_probes(&self, server: &Server) -> Option<(RefusalKind, &'static str)> {
        let is_safe = self.probing.is_harmless() || !server.process.was_called;
        match self.probing {
            _ if server.process.stage != Stage::Up => Some((RefusalKind::NotNow, "the server is not up")),
            // A simple server that has asked its client something would take the probe for the answer.
            _ if server.requests.are_open() => Some((RefusalKind::NotNow, "the server waits for an answer")),
            Probing::Fatal => Some((RefusalKind::Never, "the server dies of probes")),
            _ if !is_safe => Some((RefusalKind::Never, "the server may have state, and may die of a probe")),
            _ => None,
        }
    }

    /// Whether the shim may now probe without the policy asking for it.
    fn probes_by_itself(&self, client: &ClientEnd, server: &Server, services: &Services) -> bool {
        client.is_supervised()
            && services.settings.probe_seconds > 0
            && self.against_probes(server).is_none()
            && services.runner.stranded().is_none()
    }

    pub fn probe_ahead_of_call(&self, client: &ClientEnd, server: &mut Server, services: &mut Services) {
        let process = &server.process;
        let is_due = match self.probing.is_on_trial() {
            true => !process.has_probes(),
            false => {
                // To a server at a URL, a ping before each call would cost a round trip and count against its rate limit.
                self.probing.is_quick()
                    && !services.is_remote()
                    && services.clock.now() >= process.heard_at + QUIET
                    && process.open_probe().is_none()
                    && !process.is_in_call()
            }
        };
        if is_due && client.agent().cancels_calls() && self.probes_by_itself(client, server, services) {
            server.probe(&client.session, services);
        }
    }

    /// Puts the trial ahead of a call that has waited for this process to start, if the server is known to answer probes.
    pub fn begin_trial(&self, client: &ClientEnd, server: &mut Server, services: &mut Services) {
        if self.probing.is_on_trial() && server.memory.survives_probes() && !client.is_leaving() {
            self.probe_ahead_of_call(client, server, services);
        }
    }

    pub fn send_probes(&self, held: &Held, client: &ClientEnd, server: &mut Server, services: &mut Services) {
        let now = services.clock.now();
        if self.next_probe(client, server, services).is_some_and(|at| at <= now) {
            server.probe(&client.session, services);
        }
        if self.second_probe_at(held, client, &server.process, services).is_some_and(|at| at <= now) {
            let id = server.own_id();
            services.out.write_to_server(write::list_tools(&id, None, client.session.envelope()));
            server.process.second_probe();
        }
    }

    fn next_probe(&self, client: &ClientEnd, server: &Server, services: &Services) -> Option<Millis> {
        let (process, seconds) = (&server.process, |seconds: u32| Millis::from(seconds) * 1000);
        let (usual, stuck) =
            (seconds(services.settings.probe_seconds), seconds(services.settings.stuck_seconds));
        let pause = match self.probing {
            Probing::Untried if !process.has_probes() && process.owes_nothing() => LULL,
            Probing::AnsweredOnce(_) if !process.has_probes() => 0,
            Probing::Harmless(_) if process.open_probe().is_some() => return None,
            Probing::Harmless(_) if process.is_in_call() && stuck > 0 => usual.min((stuck / 4).max(QUIET)),
            Probing::Harmless(_) if process.is_in_call() || services.settings.probes_idle_servers => usual,
            _ => return None,
        };
        self.probes_by_itself(client, server, services).then_some(process.heard_at + pause)
    }

    fn second_probe_at(
        &self,
        held: &Held,
        client: &ClientEnd,
        process: &Process,
        services: &Services,
    ) -> Option<Millis> {
        let probe = process.open_probe().filter(|probe| !probe.is_seconded)?;
        let is_wanted = self.awaits_probe(client, process, services)
            && held.has_call()
            && client.session.has_listed_tools();
        is_wanted.then_some(probe.sent + SECOND_PROBE)
    }

    // What comes of a probe.

    /// The answer may be an error, which shows just as well that the process is alive.
    pub fn probe_answered(&mut self, id: &Value, server: &mut Server, services: &Services) {
        let Some(probe) = server.process.take_probe(id) else { return };
        self.probing.answered(services.clock.now() - probe.sent);
        if self.probing.is_harmless() {
            server.memory.note_probes(false);
        }
    }

    /// Call it for an error with no id, which is how a server answers a request whose id it can't read. If the process owes
    /// nothing but a probe, the error is taken as the answer to that, and this returns true.
    pub fn probe_was_unreadable(&mut self, server: &mut Server, services: &Services) -> bool {
        let id = server.process.last_probe_id().filter(|_| server.process.owes_nothing()).cloned();
        id.inspect(|id| self.probe_answered(id, server, services)).is_some()
    }

    /// Says whether the server is likely to have exited because of one of its first two probes. If so, the server gets no more probes in this run.
    pub fn died_of_probe(&mut self, exit: &Exit, server: &mut Server, services: &Services) -> bool {
        let process = &server.process;
        let has_just_read_a_probe = !(self.probing == Probing::Untried && exit.has_unread_input)
            && process.probed.is_some_and(|(_, last)| services.clock.now() < last + PROBE_WOUND);
        // A busy server reads its probe late, and leaves the request behind that unread.
        let was_busy = process.open_probe().is_some_and(|probe| probe.is_seconded);
        let is_likely =
            self.probing.is_on_trial() && !process.was_called && (has_just_read_a_probe || was_busy);
        if is_likely {
            self.probing = Probing::Fatal;
            server.memory.note_probes(true);
        }
        is_likely
    }

    /// Whether calls wait for the process to answer a probe.
    pub fn awaits_probe(&self, client: &ClientEnd, process: &Process, services: &Services) -> bool {
        self.trial_ends(client, process).is_some_and(|end| services.clock.now() < end)
            || self.is_in_doubt(client, process, services)
    }

    fn trial_ends(&self, client: &ClientEnd, process: &Process) -> Option<Millis> {
        let (first, _) = process.probed?;
        let can_be_asked = client.session.has_listed_tools() && client.agent().cancels_calls();
        let limit = if can_be_asked && process.open_probe().is_some() { UNREAD_TRIAL } else { TRIAL };
        (self.probing.is_on_trial() && !process.was_called).then_some(first + limit)
    }

    /// Whether the process may be frozen, as it has not answered a probe. That only counts while the shim could replace the
    /// process and then send the call, since otherwise a call would gain nothing by waiting.
    fn is_in_doubt(&self, client: &ClientEnd, process: &Process, services: &Services) -> bool {
        process.open_probe().is_some()
            && client.agent().cancels_calls()
            && self.probing.is_harmless()
            && !process.is_in_call()
            && !services.is_remote()
            && services.settings.auto
            && services.runner.stranded().is_none()
    }

    // Silence.

    /// Times the silence of a process that owes an answer, and has its CPU time read when that is due.
    pub fn watch_silence(
        &self,
        held: &Held,
        client: &ClientEnd,
        server: &mut Server,
        services: &mut Services,
    ) {
        let (process, now) = (&mut server.process, services.clock.now());
        let owes_probe = self.probing.is_harmless() && process.open_probe().is_some();
        let owes_answer = !process.owes_nothing() || owes_probe || process.stage == Stage::Ending;
        // Silence does not count while the server has asked its client something, as a person may have to answer that.
        let counts = owes_answer && !server.requests.are_open() && client.is_supervised();
        process.silence.follow(counts, held.has_call() && !process.is_in_call(), now);
        if process.silence.next_examination().is_some_and(|at| at <= now) {
            process.silence.examine(now);
            services.out.effects.push(Effect::Examine { wakes: services.settings.auto });
        }
    }

    /// The silence as the policy is told of it. A server may work on a call without writing anything. So for one that
    /// answers probes, only an open probe counts as unanswered during a call.
    pub fn silence(&self, client: &ClientEnd, server: &Server, services: &Services) -> Option<Silence> {
        let process = &server.process;
        let mut silence = process.silence.for_policy()?;
        let is_probed = self.probing.is_harmless() && self.probes_by_itself(client, server, services);
        if is_probed && (process.is_in_call() || process.owes_nothing()) {
            silence.unanswered_since = process.open_probe().map(|probe| probe.sent);
        }
        Some(silence)
    }
}
