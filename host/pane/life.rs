//! A pane's life cycle.
//!
//! ```text
//!            start                   a restart is ordered           exit
//! Vacant ──────────▶ Up: Running ────────────────────────▶ Leaving ──────▶ Between
//!    ▲                │   │    ▲                             │                │
//!    │                │   │    └─────────────────────────────┼──── start ─────┘
//!    │       a signal ▼   ▼ stdin is closed                  │
//!    └── exit ── Dismissed ─▶ Closing ◀──── a signal ────────┘
//! ```

use super::guard::Scene;
use super::restart::Restart;
use super::spawn::Spawn;
use crate::decider::Denial;

#[derive(Default)]
pub enum Life {
    #[default]
    Vacant,
    Up(Box<Spawn>, Course),
    /// The old CLI of a restart has exited, and the new one has yet to begin.
    Between(Box<Restart>),
}

/// Where a CLI that runs is headed.
pub enum Course {
    Running,
    /// It has been told to end. It still takes requests, but is not restarted.
    Dismissed,
    /// Its stdin is closed.
    Closing,
    /// What it writes is still the client's, but changes nothing. What the client writes waits for the next CLI.
    Leaving(Box<Restart>),
}

impl Life {
    pub fn running(spawn: Spawn) -> Self {
        Self::Up(spawn.into(), Course::Running)
    }

    /// The CLI that runs, whatever its course.
    pub fn spawn(&self) -> Option<&Spawn> {
        if let Self::Up(spawn, _) = self { Some(spawn) } else { None }
    }

    /// The CLI that the policy is told of.
    pub fn current(&self) -> Option<&Spawn> {
        self.spawn().filter(|_| self.restart().is_none())
    }

    pub fn current_mut(&mut self) -> Option<&mut Spawn> {
        match self {
            Self::Up(spawn, Course::Running | Course::Dismissed | Course::Closing) => Some(spawn),
            _ => None,
        }
    }

    /// The CLI that can be written to.
    pub fn reachable(&self) -> Option<&Spawn> {
        self.current().filter(|_| !self.is_closing())
    }

    pub fn reachable_mut(&mut self) -> Option<&mut Spawn> {
        if self.is_closing() { None } else { self.current_mut() }
    }

    pub fn scene(&self) -> Result<Scene<'_>, Denial> {
        let spawn = self.reachable().ok_or_else(|| Denial::never("no CLI takes requests"))?;
        Ok(spawn.scene(matches!(self, Self::Up(_, Course::Dismissed))))
    }

    pub fn is_closing(&self) -> bool {
        matches!(self, Self::Up(_, Course::Closing))
    }

    pub fn is_vacant(&self) -> bool {
        matches!(self, Self::Vacant)
    }

    /// The restart that has been ordered, and neither carried out nor called off.
    pub fn restart(&self) -> Option<&Restart> {
        match self {
            Self::Up(_, Course::Leaving(restart)) | Self::Between(restart) => Some(restart),
            _ => None,
        }
    }

    pub fn leave(&mut self, restart: Restart) {
        self.steer(Course::Leaving(restart.into()));
    }

    /// Calls off a restart whose old CLI has not been ended, and so is taken to be listening still.
    pub fn stay(&mut self) {
        self.steer(Course::Dismissed);
    }

    pub fn close(&mut self) {
        self.steer(Course::Closing);
    }

    /// Somebody has told the agent to end, which calls off any restart.
    pub fn dismiss(&mut self) {
        match self {
            Self::Up(_, Course::Running) => self.steer(Course::Dismissed),
            Self::Up(_, Course::Leaving(_)) => self.steer(Course::Closing),
            Self::Between(_) => *self = Self::Vacant,
            Self::Up(_, Course::Dismissed | Course::Closing) | Self::Vacant => {}
        }
    }

    /// Returns the number of the CLI that ran, if one did.
    pub fn exit(&mut self) -> Option<u64> {
        let number = self.spawn()?.number();
        *self = match std::mem::take(self) {
            Self::Up(_, Course::Leaving(restart)) => Self::Between(restart),
            _ => Self::Vacant,
        };
        Some(number)
    }

    fn steer(&mut self, to: Course) {
        if let Self::Up(_, course) = self {
            *course = to;
        }
    }
}
