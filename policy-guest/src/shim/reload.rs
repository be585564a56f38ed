//! When a server whose watched files have changed gets a new process.

use postcard_schema::Schema;
use serde::{Deserialize, Serialize};

use super::Step;
use crate::SECOND;
use crate::wit::{Millis, ProcessState};

/// The files must have stayed as they are for this long, so that a burst of saves is one restart.
const QUIET: Millis = 300;

/// A change that comes this soon after a restart, plus twice the last pause, may be an *echo*: something that the server
/// has written at its start, under this agent or another.
const ECHO: Millis = 2 * SECOND;

/// A person's saves can look like echoes too. So the quiet time is doubled only past this many in a row with no call
/// between them, and at most to about twenty minutes.
const FREE_ECHOES: u32 = 3;
const MOST_ECHOES: u32 = FREE_ECHOES + 12;

/// A start is given at least this long to end, as it may be a build that writes the files. One that hangs is then replaced.
const LEAST_START: Millis = 5 * SECOND;

#[derive(Default, Serialize, Deserialize, Schema)]
pub struct Reloads {
    /// The last process that was replaced for its files.
    replaced: Option<u32>,
    /// How many restarts in a row may have been for echoes.
    echoes: u32,
    /// The last process whose start has ended, and when that was.
    start_ended: (u32, Millis),
    /// No process has been up since the files were changed.
    pub is_unproven: bool,
}

impl Step<'_> {
    /// The setting is the person's request for the restart, so `auto` has no say in it.
    pub(super) fn reload_if_due(&mut self) {
        let (facts, reloads) = (self.facts, &mut self.state.reloads);
        if facts.state == ProcessState::Starting || reloads.start_ended.0 != facts.process {
            reloads.start_ended =
                (facts.process - u32::from(facts.state == ProcessState::Starting), self.now);
        }
        reloads.is_unproven &= facts.state != ProcessState::Up;
        let Some(changed_at) = facts.files_changed_at.filter(|_| facts.has_session && facts.calls.is_empty())
        else {
            return;
        };
        let pause = |echoes: u32| QUIET << echoes.saturating_sub(FREE_ECHOES);
        let window = ECHO + 2 * pause(reloads.echoes) + facts.last_start_took;
        let is_echo = changed_at <= reloads.start_ended.1 + window && !facts.was_called;
        let echoes = if is_echo { MOST_ECHOES.min(reloads.echoes + 1) } else { 0 };
        let start_ends = (facts.state == ProcessState::Starting)
            .then(|| self.state.started.1 + LEAST_START + facts.last_start_took.saturating_mul(2));
        if self.has_come((changed_at + pause(echoes)).max(start_ends.unwrap_or(0))) {
            let reloads = &mut self.state.reloads;
            if reloads.replaced.replace(facts.process) != Some(facts.process) {
                reloads.echoes = echoes;
            }
            (reloads.is_unproven, self.state.is_asked_for) = (true, true);
        }
    }
}
