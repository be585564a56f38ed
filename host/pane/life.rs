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

use super::guard::CliState;
use super::restart::Restart;
use super::spawn::Spawn;
use crate::runner::Denial;

#[derive(Default)]
pub enum Life {
    #[default]
    Vacant,
    Up(Box<Spawn>, Mode),
    /// The old CLI of a restart has exited, and the new one has yet to begin.
    Between(Box<Restart>),
}

/// Where a CLI that runs is headed.
pub enum Mode {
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
        Self::Up(spawn.into(), Mode::Running)
    }

    /// The CLI that runs, whatever its mode.
    pub fn spawn(&self) -> Option<&Spawn> {
        if let Self::Up(spawn, _) = self { Some(spawn) } else { None }
    }

    /// The CLI that the policy is told of.
    pub fn current(&self) -> Option<&Spawn> {
        self.spawn().filter(|_| self.restart().is_none())
    }

    pub fn current_mut(&mut self) -> Option<&mut Spawn> {
        match self {
            Self::Up(spawn, Mode::Running | Mode::Dismissed | Mode::Closing) => Some(spawn),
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

    pub fn cli_state(&self) -> Result<CliState<'_>, Denial> {
        let spawn = self.reachable().ok_or_else(|| Denial::never("no CLI takes requests"))?;
        Ok(spawn.cli_state(matches!(self, Self::Up(_, Mode::Dismissed))))
    }

    pub fn is_closing(&self) -> bool {
        matches!(self, Self::Up(_, Mode::Closing))
    }

    pub fn is_vacant(&self) -> bool {
        matches!(self, Self::Vacant)
    }

    /// The restart that has been ordered, and neither carried out nor called off.
    pub fn restart(&self) -> Option<&Restart> {
        match self {
            Self::Up(_, Mode::Leaving(restart)) | Self::Between(restart) => Some(restart),
            _ => None,
        }
    }

    pub fn leave(&mut self, restart: Restart) {
        self.steer(Mode::Leaving(restart.into()));
    }

    /// Calls off a restart whose old CLI has not been ended, and so is taken to be listening still.
    pub fn stay(&mut self) {
        self.steer(Mode::Dismissed);
    }

    pub fn close(&mut self) {
        self.steer(Mode::Closing);
    }

    /// Somebody has told the agent to end, which calls off any restart.
    pub fn dismiss(&mut self) {
        match self {
            Self::Up(_, Mode::Running) => self.steer(Mode::Dismissed),
            Self::Up(_, Mode::Leaving(_)) => self.steer(Mode::Closing),
            Self::Between(_) => *self = Self::Vacant,
            Self::Up(_, Mode::Dismissed | Mode::Closing) | Self::Vacant => {}
        }
    }

    /// Returns the number of the CLI that ran, if one did.
    pub fn exit(&mut self) -> Option<u64> {
        let number = self.spawn()?.number();
        *self = match std::mem::take(self) {
            Self::Up(_, Mode::Leaving(restart)) => Self::Between(restart),
            _ => Self::Vacant,
        };
        Some(number)
    }

    fn steer(&mut self, to: Mode) {
        if let Self::Up(_, mode) = self {
            *mode = to;
        }
    }
}
