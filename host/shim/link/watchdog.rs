//! Probing a process, so that one which has frozen is not sent a call, and timing its silence.

use serde_json::Value;

use super::{Link, Mode};
use crate::mcp::write;
use crate::policy::types::{Millis, RefusalKind, Silence};
use crate::runner::Denial;
use crate::shim::messages::{Effect, Exit};
use crate::shim::probes::{Probing, TRIAL};
use crate::shim::process::Stage;
use crate::shim::services::Services;

/// The trial waits for this long a lull, so that it delays none of the client's own first requests.
const LULL: Millis = 100;

/// A server that has written nothing for this long is probed before it is sent a call.
const QUIET: Millis = 1000;

/// A server may be stuck only in its ping. So after this long it is also asked for its tools, as the client has done before.
const SECOND_PROBE: Millis = 500;

/// A process that exits this soon after a probe may have died of it.
const PROBE_WOUND: Millis = 2000;

impl Link {
    pub fn may_probe(&self) -> Result<(), Denial> {
        self.against_probes().map_or(Ok(()), |(kind, reason)| Err(Denial { kind, reason: reason.into() }))
    }

    fn against_probes(&self) -> Option<(RefusalKind, &'static str)> {
        let is_safe = self.probing.is_harmless() || !self.process.was_called || self.memory.survives_probes();
        match self.probing {
            _ if self.process.stage != Stage::Up => Some((RefusalKind::NotNow, "the server is not up")),
            // A simple server takes the next line that it reads for the answer.
            _ if self.server_requests.are_open() => {
                Some((RefusalKind::NotNow, "the server waits for an answer"))
            }
            Probing::Fatal => Some((RefusalKind::Never, "the server dies of probes")),
            _ if !is_safe => Some((RefusalKind::Never, "the server may have state, and may die of a probe")),
            _ => None,
        }
    }

    fn probes_by_itself(&self, services: &Services) -> bool {
        self.is_supervised()
            && services.settings.probe_seconds > 0
            && self.against_probes().is_none()
            && services.runner.stranded().is_none()
    }

    pub fn probe(&mut self, services: &mut Services) {
        let id = self.own_id();
        services.out.write_to_server(write::probe(&id, self.session.envelope()));
        self.process.add_probe(id, services.clock.now());
    }

    /// An error shows that it is alive just as well.
    pub(super) fn probe_answered(&mut self, id: &Value, services: &mut Services) {
        let Some(probe) = self.process.take_probe(id) else { return };
        self.probing.answered(services.clock.now() - probe.sent);
        if self.probing.is_harmless() {
            self.memory.note_probes(false);
        }
    }

    /// A server that can't read a probe's id answers with an error that has none. Says whether this is such an error.
    pub(super) fn probe_was_unreadable(&mut self, services: &mut Services) -> bool {
        let id = self.process.last_probe_id().filter(|_| self.process.owes_nothing()).cloned();
        id.inspect(|id| self.probe_answered(id, services)).is_some()
    }

    pub(super) fn died_of_probe(&mut self, exit: &Exit, services: &Services) -> bool {
        let is_likely = self.probing.is_on_trial()
            && !self.process.was_called
            && !(self.probing == Probing::Untried && exit.has_unread_input)
            && self.process.probed.is_some_and(|(_, last)| services.clock.now() < last + PROBE_WOUND);
        if is_likely {
            self.probing = Probing::Fatal;
            self.memory.note_probes(true);
        }
        is_likely
    }

    pub(super) fn probe_ahead_of_call(&mut self, services: &mut Services) {
        let process = &self.process;
        let is_due = match self.probing.is_on_trial() {
            true => !process.has_probes(),
            false => {
                self.probing.is_quick()
                    && services.clock.now() >= process.heard_at + QUIET
                    && process.open_probe().is_none()
                    && !process.is_in_call()
            }
        };
        if is_due && self.probes_by_itself(services) {
            self.probe(services);
        }
    }

    pub(super) fn next_probe(&self, services: &Services) -> Option<Millis> {
        let (process, seconds) = (&self.process, |seconds: u32| Millis::from(seconds) * 1000);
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
        self.probes_by_itself(services).then_some(process.heard_at + pause)
    }

    pub(super) fn second_probe_at(&self, services: &Services) -> Option<Millis> {
        let probe = self.process.open_probe().filter(|probe| !probe.is_seconded)?;
        let is_wanted = self.is_in_doubt(services) && self.held.has_call() && self.session.has_listed_tools();
        is_wanted.then_some(probe.sent + SECOND_PROBE)
    }

    pub(super) fn send_probes(&mut self, services: &mut Services) {
        let now = services.clock.now();
        if self.next_probe(services).is_some_and(|at| at <= now) {
            self.probe(services);
        }
        if self.second_probe_at(services).is_some_and(|at| at <= now) {
            let id = self.own_id();
            services.out.write_to_server(write::list_tools(&id, None, self.session.envelope()));
            self.process.second_probe();
        }
    }

    /// Whether calls wait for the process to answer a probe.
    pub(super) fn awaits_probe(&self, services: &Services) -> bool {
        self.trial_ends().is_some_and(|end| services.clock.now() < end) || self.is_in_doubt(services)
    }

    pub(super) fn trial_ends(&self) -> Option<Millis> {
        let (first, _) = self.process.probed?;
        (self.probing.is_on_trial() && !self.process.was_called).then_some(first + TRIAL)
    }

    /// A call is kept from a process only while another process could take it.
    fn is_in_doubt(&self, services: &Services) -> bool {
        self.process.open_probe().is_some()
            && self.probing.is_harmless()
            && !self.process.is_in_call()
            && services.settings.auto
            && services.runner.stranded().is_none()
    }

    pub(super) fn watch_silence(&mut self, services: &mut Services) {
        let (process, now) = (&mut self.process, services.clock.now());
        let owes_probe = self.probing.is_harmless() && process.open_probe().is_some();
        let owes_answer = !process.owes_nothing() || owes_probe || process.stage == Stage::Ending;
        // A server that has asked something may wait for a person's answer.
        let counts = owes_answer && !self.server_requests.are_open() && self.mode == Mode::Supervised;
        process.silence.follow(counts, self.held.has_call() && !process.is_in_call(), now);
        if process.silence.next_examination().is_some_and(|at| at <= now) {
            process.silence.examine(now);
            services.out.effects.push(Effect::Examine { wakes: services.settings.auto });
        }
    }

    pub fn examined(&mut self, cpu: u64, now: Millis) {
        self.process.silence.examined(cpu, now);
    }

    pub fn heard_stderr(&mut self) {
        self.process.silence.heard_line();
    }

    /// A server that answers probes may be at work on a call in silence, so it owes no answer until it has been probed.
    pub(super) fn silence(&self, services: &Services) -> Option<Silence> {
        let mut silence = self.process.silence.for_policy()?;
        let is_probed = self.probing.is_harmless() && self.probes_by_itself(services);
        if is_probed && (self.process.is_in_call() || self.process.owes_nothing()) {
            silence.unanswered_since = self.process.open_probe().map(|probe| probe.sent);
        }
        Some(silence)
    }
}
