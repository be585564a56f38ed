//! What the host and a policy say to each other, whichever version of the interface the policy was built for.
//!
//! They are those of 1.0.0, and `wit/policy.wit` explains each field. These types are also a journal's JSON, so their shapes never change: news
//! for a policy is a new kind of [`OtherEvent`]. The component model compares types by shape, so an adapter passes
//! one as it is wherever its version has the same shape, and converts the rest.

#![allow(missing_docs, reason = "the interface documents every field and case")]

mod actions;
mod events;
mod snapshot;

pub use actions::*;
pub use events::*;
pub use snapshot::*;

/// Milliseconds. As a point in time, on the pane's clock.
pub type Millis = u64;

/// Chosen by whoever asks, and returned with the answer.
pub type Token = u64;

/// What the host keeps for a pane, in the policy's own format.
pub type State = Vec<u8>;
