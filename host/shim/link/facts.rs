//! What a link shows of itself, to its policy and in its status. Nothing here changes it.

use super::Link;
use crate::claude::Status;
use crate::decider::Clock;
use crate::policy::types::{Call, Hold, InputState, Millis};
use crate::policy::{ExitFacts, ShimFacts, WaitFacts};
use crate::shim::common::Common;
use crate::shim::held::Pending;
use crate::shim::probes::Probing;
use crate::shim::process::Stage;

impl Link {
    /// They do not change with the traffic of a server that is well, so that costs the policy no step.
    pub fn facts(&self, common: &Common) -> ShimFacts {
        let is_down = self.process.stage == Stage::Down;
        let exit = self.outage.as_ref().filter(|_| is_down).map(|outage| ExitFacts {
            error: outage.error.clone(),
            at: outage.at,
            ran_ms: outage.ran,
            lost_a_call: outage.lost_a_call,
            phrases: outage.phrases.clone(),
        });
        let waiting = self.held.first().zip(self.held.last()).filter(|_| is_down).map(|(first, last)| {
            let Hold { since, until } = self.hold_of(first, &common.clock);
            WaitFacts {
                is_handshake: first.request.kind.is_handshake(),
                since,
                until,
                starts: self.starts - first.starts_before,
                fewest_starts: self.starts - last.starts_before,
            }
        });
        ShimFacts {
            server: common.name.clone(),
            process: self.starts,
            state: match self.process.stage {
                Stage::Down => "down",
                _ if self.process.was_up => "up",
                _ => "starting",
            },
            exit,
            failed_starts: self.failed_starts.count,
            failed_ms: self.failed_starts.took,
            has_failed_a_call: self.failed_starts.has_failed_a_call,
            waiting,
            is_relied_on: is_down && self.session.relies_on_pushes(),
            silent_since: self.silent_since(common),
            is_stuck: self.is_stuck(common),
        }
    }

    pub fn input_state(&self, clock: &Clock) -> InputState {
        match self.held.first().filter(|_| self.process.stage != Stage::Up) {
            _ if !self.is_supervised() => InputState::Closed,
            Some(first) => InputState::Held(self.hold_of(first, clock)),
            None if self.has_had_call => InputState::Flowing,
            None => InputState::Awaited,
        }
    }

    fn hold_of(&self, pending: &Pending, clock: &Clock) -> Hold {
        let until = self.deadline_of(pending).map_or(Millis::MAX, |at| clock.time_of(at));
        Hold { since: clock.time_of(pending.since), until }
    }

    /// When each call began that is in flight, and may not be cut.
    pub fn calls_since(&self) -> impl Iterator<Item = Millis> {
        self.process.calls().filter(|_| !self.may_cut_calls).map(|call| call.since)
    }

    pub fn calls(&self, server: &str) -> Vec<Call> {
        self.calls_since().map(|since| Call { server: server.into(), since }).collect()
    }

    pub fn idle_since(&self) -> Option<Millis> {
        self.calls_since().next().is_none().then_some(self.idle_since)
    }

    pub fn is_reconnecting(&self) -> bool {
        self.reconnect.is_some()
    }

    pub fn connect_limit(&self) -> Millis {
        self.client.patience_for_start()
    }

    pub fn status(&self) -> Status {
        match self.process.stage {
            Stage::Down => Status::Failed,
            _ if self.process.was_up => Status::Connected,
            _ => Status::Pending,
        }
    }

    /// Whether the server has exited with no call lost, and waits to be needed.
    pub fn is_resting(&self) -> bool {
        self.process.stage == Stage::Down
            && self.failed_starts.count == 0
            && self.outage.as_ref().is_some_and(|outage| !outage.lost_a_call)
    }

    /// Why it is down.
    pub fn error(&self) -> Option<&str> {
        self.outage.as_ref().map(|outage| &*outage.error)
    }

    /// The end of what the last process wrote there. It may hold secrets.
    pub fn stderr(&self) -> Option<&str> {
        self.outage.as_ref().map(|outage| &*outage.stderr)
    }

    pub fn tools(&self) -> usize {
        self.session.tools().len()
    }

    /// What the first probes did, in the terms of a status.
    pub fn first_probe(&self) -> Option<&'static str> {
        match self.probing {
            Probing::Fatal => Some("Connection closed"),
            Probing::Harmless(_) => Some(""),
            Probing::Untried | Probing::AnsweredOnce(_) => None,
        }
    }
}
