//! A server that does not answer may be frozen, or at work on something that the agent asked for earlier.
//!
//! So silence alone is only shown. A reconnect ends a program's process, so a program is replaced only if that is stopped,
//! or if a person asks and it uses no CPU. Either is judged by a fresh probe, of which the host says what the process did meanwhile.

use super::Planner;
use super::state::{Process, Rung, Server, Silence, Transport};
use super::timers::Timer;
use crate::SECOND;
use crate::wit::{Cause, Millis};

impl Planner<'_> {
    /// Calls can't all be seen, so only idle time counts.
    pub fn silence_grows_long(&self, server: &Server) -> Option<Millis> {
        let silence = server.liveness.silence.filter(|silence| !silence.long)?;
        let counts = !self.blocked() && self.looks_connected(server) && !server.liveness.dead;
        let since = silence.since.max(self.agent.idle_since.filter(|_| counts)?);
        Some(since + self.settings.of(&server.name).silence)
    }

    pub fn time_silence(&self, server: &mut Server) {
        if self.is_up(Timer::Silence(server))
            && let Some(silence) = &mut server.liveness.silence
        {
            server.liveness.suspect = false;
            // Some servers ignore what they don't know.
            silence.long = server.liveness.usual.is_some();
            server.liveness.recheck |= silence.long;
        }
    }

    /// No answer could come while a reconnect blocked the CLI for this long.
    pub fn excuse_silence(&self, server: &mut Server, blocked: Millis) {
        if let Some(silence) = &mut server.liveness.silence {
            let counted_from = silence.since.max(self.agent.idle_since.unwrap_or(0));
            silence.since = (counted_from + blocked).min(self.now);
        }
    }

    /// Whatever paused the CLI has probably paused its servers too.
    pub fn restart_silence(&self, server: &mut Server) {
        server.liveness.needed = false;
        server
            .liveness
            .silence
            .iter_mut()
            .for_each(|silence| *silence = Silence { since: self.now, ..Silence::default() });
    }

    /// A reconnect ends no process of a remote server. While the agent works, silence may be a call that can't be seen.
    pub fn may_have_dead_connection(&self, server: &Server) -> bool {
        let has_lasted =
            |silence: Silence| self.now >= silence.since + self.settings.of(&server.name).remote_silence;
        server.transport == Transport::Remote
            && self.agent.idle_since.is_some()
            && server.silence().is_some_and(|silence| silence.long && has_lasted(silence))
    }

    pub fn probe_unanswered(&mut self, server: &mut Server, process: Process) {
        let needed = std::mem::take(&mut server.liveness.needed);
        let is_asked_for = std::mem::take(&mut server.liveness.is_asked_for);
        let Some(silence) = &mut server.liveness.silence else { return };
        silence.process = process;
        let error = match process {
            Process::Stopped if needed || silence.long => {
                "it has not answered, and its process is stopped".into()
            }
            Process::Quiet
                if needed && silence.long && (is_asked_for || server.transport == Transport::Remote) =>
            {
                format!("it has not answered for over {} s", self.settings.of(&server.name).silence / SECOND)
            }
            _ => return,
        };
        if (needed || self.agent.idle_since.is_some())
            && self.looks_connected(server)
            && !server.liveness.dead
        {
            self.found_dead(server, Cause::Frozen, &error);
        }
    }
}

impl Server {
    /// Whether it would be replaced now, if a person asked and a fresh probe showed the same.
    pub fn seems_frozen(&self) -> bool {
        self.seems_stopped()
            || self.silence().is_some_and(|silence| silence.long && silence.process != Process::Busy)
    }

    pub fn seems_stopped(&self) -> bool {
        self.silence().is_some_and(|silence| silence.process == Process::Stopped)
    }

    fn silence(&self) -> Option<Silence> {
        self.liveness.silence.filter(|_| self.rung == Rung::Resting && self.liveness.usual.is_some())
    }

    /// Has it probed, for somebody who needs it now.
    pub fn examine(&mut self) {
        (self.liveness.needed, self.liveness.recheck) = (true, true);
    }
}
