//! Keeping an interrupt behind the start of the turn that it is meant for.
//!
//! The CLI acknowledges an interrupt that comes on the heels of a prompt, and then runs the prompt. They come like
//! that when the prompt was held, or both waited behind a reconnect, however far apart the client sent them.

use crate::claude::frames::FromClient;
use crate::limits::LONG_LINE;
use crate::policy::types::Millis;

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
    pub fn new(now: Millis) -> Self {
        Self { since: now, behind: Vec::new(), bytes: 0 }
    }

    pub fn keeps_lines(&self) -> bool {
        !self.behind.is_empty()
    }

    /// Says whether the line is kept for later. The turn may need the client's answers to start.
    pub fn keep(&mut self, frame: &FromClient<'_>, line: &[u8]) -> bool {
        let keeps = match frame {
            FromClient::Request(request) if request.is_interrupt() => true,
            FromClient::Answer { .. } => false,
            _ => self.keeps_lines(),
        };
        if keeps {
            self.behind.push(line.into());
            self.bytes += line.len();
        }
        keeps
    }

    pub fn drop_messages(&mut self) {
        self.behind.retain(|line| FromClient::parse(line).is_control());
    }

    /// When the lines go without the turn, given since when the CLI `reads` its input.
    pub fn deadline(&self, reads: Option<Millis>) -> Option<Millis> {
        let patient = reads.filter(|_| self.keeps_lines()).map(|reads| reads.max(self.since) + LONGEST);
        if self.bytes > LONG_LINE { Some(0) } else { patient }
    }

    pub fn into_lines(self) -> Vec<Vec<u8>> {
        self.behind
    }
}
