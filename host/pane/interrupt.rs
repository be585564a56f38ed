//! Keeping an interrupt behind the start of the turn that it is meant for.
//!
//! The CLI acknowledges an interrupt that comes on the heels of a prompt, and then runs the prompt. They come like
//! that when the prompt was held, or both waited behind a reconnect, however far apart the client sent them.

use super::Pane;
use crate::policy::wit::Millis;
use crate::protocol::{FromClient, LONG_LINE};

/// The longest wait for the turn to start, once the CLI can read the prompt.
const LONGEST: Millis = 2000;

/// A prompt that we have delayed, and whose turn has not started.
pub struct Unstarted {
    since: Millis,
    /// The interrupt, and the lines after it.
    behind: Vec<Vec<u8>>,
    bytes: usize,
}

impl Unstarted {
    pub fn keeps_lines(&self) -> bool {
        !self.behind.is_empty()
    }
}

impl Pane {
    /// Call it just before a prompt passes.
    pub(super) fn prompt_passes(&mut self, was_held: bool) {
        let is_idle = self.running().is_some_and(|spawn| !spawn.activity.is_working());
        if is_idle && (was_held || self.is_reconnecting()) {
            let since = self.clock.now();
            self.inbound
                .unstarted
                .get_or_insert_with(|| Unstarted { since, behind: Vec::new(), bytes: 0 }.into());
        }
    }

    /// Says whether the line is kept for later. The turn may need the client's answers to start.
    pub(super) fn keep_behind_turn(&mut self, frame: &FromClient<'_>, line: &[u8]) -> bool {
        let Some(unstarted) = &mut self.inbound.unstarted else { return false };
        let keeps = match frame {
            FromClient::Request(request) if request.subtype == "interrupt" => true,
            FromClient::Answer { .. } => false,
            _ => unstarted.keeps_lines(),
        };
        if keeps {
            unstarted.behind.push(line.into());
            unstarted.bytes += line.len();
            if unstarted.bytes > LONG_LINE {
                self.turn_started();
            }
        }
        keeps
    }

    pub(super) fn turn_started(&mut self) {
        if let Some(unstarted) = self.inbound.unstarted.take() {
            unstarted.behind.iter().for_each(|line| self.client_line(self.clock.real(), line));
            self.close_if_done();
        }
    }

    pub(super) fn interrupt_unblocked(&mut self) {
        let now = self.clock.now();
        self.inbound.unstarted.iter_mut().for_each(|unstarted| unstarted.since = now);
    }

    pub(super) fn interrupt_deadline(&self) -> Option<Millis> {
        let unstarted = self.inbound.unstarted.as_ref().filter(|_| !self.is_reconnecting())?;
        unstarted.keeps_lines().then_some(unstarted.since + LONGEST)
    }

    pub(super) fn expire_interrupt(&mut self) {
        if self.interrupt_deadline().is_some_and(|deadline| deadline <= self.clock.now()) {
            self.turn_started();
        }
    }

    fn is_reconnecting(&self) -> bool {
        self.running().and_then(|spawn| spawn.repair.as_ref()).is_some_and(|repair| repair.blocks_input())
    }
}
