//! What a shim has learnt of how its server takes a probe.
//!
//! Some servers exit on a request that they don't know. So the first two probes, the *trial*, go only to a process that
//! has had no call and has no state to lose. The second shows that the server did not exit after answering the first.

use crate::policy::types::Millis;

/// The first call waits for at most this long for the trial. A server that takes longer to answer gets no second probe in it.
pub const TRIAL: Millis = 750;

/// Only a server that has answered a probe this quickly gets one ahead of a call.
const QUICK: Millis = 250;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Probing {
    #[default]
    Untried,
    /// The trial's first probe was answered after this long.
    AnsweredOnce(Millis),
    /// With the time of its quickest answer.
    Harmless(Millis),
    /// It has exited during the trial.
    Fatal,
}

impl Probing {
    pub fn answered(&mut self, took: Millis) {
        *self = match *self {
            Self::Untried if took < TRIAL => Self::AnsweredOnce(took),
            Self::Untried => Self::Harmless(took),
            Self::AnsweredOnce(before) | Self::Harmless(before) => Self::Harmless(before.min(took)),
            Self::Fatal => Self::Fatal,
        }
    }

    pub fn is_on_trial(self) -> bool {
        matches!(self, Self::Untried | Self::AnsweredOnce(_))
    }

    pub fn is_harmless(self) -> bool {
        matches!(self, Self::Harmless(_))
    }

    pub fn is_quick(self) -> bool {
        matches!(self, Self::Harmless(took) if took < QUICK)
    }
}
