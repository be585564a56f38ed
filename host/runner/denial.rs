//! Why the host does not carry out an action of a policy's.

use crate::policy::types::{Event, Millis, Refusal, RefusalKind, Token};
use crate::settings::Settings;

pub struct Denial {
    pub kind: RefusalKind,
    pub reason: String,
}

impl Denial {
    pub fn not_now(reason: &str) -> Self {
        Self { kind: RefusalKind::NotNow, reason: reason.into() }
    }

    pub fn never(reason: &str) -> Self {
        Self { kind: RefusalKind::Never, reason: reason.into() }
    }

    /// What the policy hears of it.
    pub fn to_event(&self, token: Option<Token>) -> Event {
        Event::Refusal(Refusal { token, kind: self.kind, reason: self.reason.clone() })
    }
}

/// A long call looks like a stuck one, so only the operator can say when to cut it. `began` has the start of each call in flight.
pub fn may_cut_calls(
    began: impl Iterator<Item = Millis>,
    settings: &Settings,
    now: Millis,
) -> Result<(), Denial> {
    match (settings.cut_after_seconds, began.min()) {
        (0, _) => Err(Denial::never("no call may be cut, as `cut-after-seconds` is not set")),
        (seconds, Some(oldest)) if now >= oldest + Millis::from(seconds) * 1000 => Ok(()),
        (seconds, _) => {
            Err(Denial::not_now(&format!("no call has run for `cut-after-seconds`, which is {seconds}")))
        }
    }
}
