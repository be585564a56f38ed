//! Notices in the shape that AgentMux's user interface reads. That has one row for each episode of its own server, and
//! shows the try that is under way.

use crate::settings::RESERVED_NAME;
use crate::status::{Notice, Phase};

/// The interface writes "try 1 of 2".
const MOST_TRIES: u32 = 2;

pub struct AgentMuxFrames {
    /// The pane's. It is random, so no episode has the name of one from before a restart of the server.
    seed: u64,
    /// The last notice about AgentMux's own server, and the try that was shown with it.
    last: Option<(Notice, u32)>,
}

impl AgentMuxFrames {
    pub fn new(seed: u64) -> Self {
        Self { seed, last: None }
    }

    pub fn frame(&mut self, notice: &Notice) -> String {
        if notice.server != RESERVED_NAME {
            return notice.frame_about_another_server();
        }
        let is_same_try = |(last, _): &(Notice, u32)| {
            last.episode == notice.episode && (notice.state != Phase::Healing || last.state == Phase::Healing)
        };
        let tries = self.last.take().filter(is_same_try).map_or(1, |(_, tries)| tries);
        self.last = Some((notice.clone(), tries));
        notice.frame_for_agentmux(&format!("{:016x}-{}", self.seed, notice.episode), tries)
    }

    pub fn is_healing(&self) -> bool {
        self.last.as_ref().is_some_and(|(notice, _)| notice.state == Phase::Healing)
    }

    /// Returns the notice to show again, if a further try has begun.
    pub fn follow_tries(&mut self, tries: u32, timestamp: String) -> Option<Notice> {
        let (notice, shown) = self.last.as_mut().filter(|(_, shown)| *shown < tries.min(MOST_TRIES))?;
        *shown = tries.min(MOST_TRIES);
        Some(Notice { timestamp, ..notice.clone() })
    }
}
