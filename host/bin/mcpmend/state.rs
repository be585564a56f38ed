//! The words for a server's state.

use std::fmt;

use anstyle::Style;
use mcpmend::status::{Cause, NOT_STARTED, ServerStatus};
use mcpmend::{PaneStatus, Phase};

use crate::output::{BAD, BUSY, FAINT, GOOD};

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// Its shim has a process that works.
    Running,
    /// The CLI says so.
    Connected,
    /// It is lazy, and has no process until a request needs one.
    NotStarted,
    Starting,
    /// Its process has ended between calls, and the next call starts another.
    Exited,
    /// The same for a server at a URL, which can't be reached or has lost its session.
    Away,
    /// It owes an answer and gives no sign of life, but not yet for long enough to count as down.
    Silent,
    Repairing,
    Down,
    NotAnswering,
    Stuck,
    NeedsSignIn,
    NeverStarted,
    NeverLoaded,
    Disconnected,
    /// `sync` has added it, and the running CLI would not load it.
    Missing,
    Suspended,
    NotWatched,
    Disabled,
}

impl State {
    pub fn of(server: &ServerStatus, pane: &PaneStatus) -> Self {
        let is_in_call = || pane.long_calls.iter().any(|call| call.server == server.name);
        match (&*server.status, server.cause) {
            ("unsupervised", _) if !server.is_down() => Self::NotWatched,
            _ if server.ignored => Self::NotWatched,
            _ if pane.handshake_failed => Self::NeverStarted,
            ("needs-auth", _) => Self::NeedsSignIn,
            (_, Some(Cause::Frozen)) if server.is_down() && is_in_call() => Self::Stuck,
            ("pending", Some(Cause::TimedOut)) if server.is_down() && server.has_shim => Self::NotAnswering,
            ("failed" | "exited", _) if server.has_shim && server.is_down() => Self::Down,
            _ if matches!(server.phase, Phase::Healing | Phase::Restarting) => Self::Repairing,
            _ if server.is_down() => Self::Down,
            ("pending", _) => Self::Starting,
            (_, Some(Cause::Frozen)) if server.phase == Phase::Checking => Self::Silent,
            ("exited", _) if server.is_remote => Self::Away,
            ("exited", _) => Self::Exited,
            (NOT_STARTED, _) => Self::NotStarted,
            ("disabled", _) => Self::Disabled,
            ("connected", _) if server.process.is_some() => Self::Running,
            ("connected", _) => Self::Connected,
            _ => Self::NotWatched,
        }
    }

    /// Its word, and a mark for where there is no room or no colour.
    fn look(self) -> (char, &'static str) {
        match self {
            Self::Running => ('✓', "running"),
            Self::Connected => ('✓', "connected"),
            Self::NotStarted => ('-', "not started"),
            Self::Starting => ('…', "starting"),
            Self::Exited => ('!', "exited"),
            Self::Away => ('!', "away"),
            Self::Silent => ('!', "silent"),
            Self::Missing => ('!', "missing"),
            Self::Repairing => ('↻', "repairing"),
            Self::Down => ('✗', "down"),
            Self::NotAnswering => ('✗', "not answering"),
            Self::Stuck => ('✗', "stuck"),
            Self::NeedsSignIn => ('✗', "needs sign-in"),
            Self::NeverStarted => ('✗', "never started"),
            Self::NeverLoaded => ('✗', "never loaded"),
            Self::Disconnected => ('✗', "disconnected"),
            Self::Suspended => ('-', "suspended"),
            Self::NotWatched => ('-', "not watched"),
            Self::Disabled => ('-', "disabled"),
        }
    }

    pub fn mark(self) -> char {
        self.look().0
    }

    pub fn word(self) -> &'static str {
        self.look().1
    }

    pub fn is_down(self) -> bool {
        matches!(self.mark(), '✗' | '↻')
    }

    pub fn style(self) -> Style {
        match self.mark() {
            '✓' => GOOD,
            '✗' => BAD,
            '-' => FAINT,
            _ => BUSY,
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.mark(), self.word())
    }
}
