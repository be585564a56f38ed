//! How long each server that is in a call has given no sign of life.

use crate::policy::types::{Event, Millis, SilentCall, Token};

/// Marks the examination of a process that no probe has caused.
pub const NO_PROBE: Token = Token::MAX;

/// The time between two looks at a silent server. A probe and an examination must fit in.
const QUICKEST: Millis = 2000;
const SLOWEST: Millis = 30_000;

/// A process that spins uses CPU too. So that alone excuses silence only for this many times the limit.
const LONGEST_WORK: Millis = 5;

#[derive(Default)]
pub struct CallWatchdog(Vec<WatchedServer>);

struct WatchedServer {
    server: Box<str>,
    spoke_at: Millis,
    worked_at: Millis,
    looked_at: Millis,
    is_stuck: bool,
}

/// The `stuck-seconds` setting, unless that is off.
#[derive(Clone, Copy)]
struct Limit(Millis);

impl Limit {
    fn of(seconds: u32) -> Option<Self> {
        (seconds > 0).then(|| Self((Millis::from(seconds) * 1000).max(2 * QUICKEST)))
    }

    fn pace(self) -> Millis {
        (self.0 / 4).clamp(QUICKEST, SLOWEST)
    }
}

impl WatchedServer {
    fn stuck_at(&self, Limit(limit): Limit) -> Millis {
        (self.spoke_at.max(self.worked_at) + limit).min(self.spoke_at + LONGEST_WORK * limit)
    }

    fn next_look(&self, limit: Limit) -> Millis {
        let routine = self.looked_at.max(self.spoke_at) + limit.pace();
        if self.is_stuck { routine } else { routine.min(self.stuck_at(limit)) }
    }
}

impl CallWatchdog {
    pub fn called(&mut self, server: &str, now: Millis) {
        if self.get(server).is_none() {
            let server = server.into();
            self.0.push(WatchedServer {
                server,
                spoke_at: now,
                worked_at: now,
                looked_at: now,
                is_stuck: false,
            });
        }
    }

    /// Stops watching the servers that are no longer `in_call`.
    pub fn keep(&mut self, in_call: impl Fn(&str) -> bool) {
        self.0.retain(|watched| in_call(&watched.server));
    }

    /// That is news if it was stuck.
    pub fn spoke(&mut self, server: &str, now: Millis) -> Option<Event> {
        let watched = self.get(server)?;
        watched.spoke_at = now;
        std::mem::take(&mut watched.is_stuck).then(|| Event::CallWorked(server.into()))
    }

    /// Its process has used CPU.
    pub fn worked(&mut self, server: &str, now: Millis) {
        self.get(server).into_iter().for_each(|watched| watched.worked_at = now);
    }

    /// Something other than the servers keeps the calls waiting.
    pub fn excuse(&mut self, now: Millis) {
        self.0.iter_mut().filter(|watched| !watched.is_stuck).for_each(|watched| watched.spoke_at = now);
    }

    pub fn deadline(&self, stuck_seconds: u32) -> Option<Millis> {
        let limit = Limit::of(stuck_seconds)?;
        self.0.iter().map(|watched| watched.next_look(limit)).min()
    }

    /// A server whose process is due to be examined, and what the policy is to hear of it.
    pub fn next_silent(&mut self, stuck_seconds: u32, now: Millis) -> Option<(&str, Event)> {
        let limit = Limit::of(stuck_seconds)?;
        let watched = self.0.iter_mut().find(|watched| watched.next_look(limit) <= now)?;
        watched.looked_at = now;
        watched.is_stuck |= watched.stuck_at(limit) <= now;
        let (server, seconds) = (&*watched.server, (now - watched.spoke_at) / 1000);
        Some((
            server,
            Event::CallSilent(SilentCall { server: server.into(), seconds, is_stuck: watched.is_stuck }),
        ))
    }

    fn get(&mut self, server: &str) -> Option<&mut WatchedServer> {
        self.0.iter_mut().find(|watched| *watched.server == *server)
    }
}
