//! What goes into a step.

use serde::{Deserialize, Serialize};
use wasmtime::component::{ComponentType, Lift, Lower};

use super::{Millis, Token};

/// What is true of the pane as an event is delivered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(record)]
pub struct Context {
    pub now: Millis,
    pub seed: u64,
    pub spawn: Option<u64>,
    #[component(name = "idle-since")]
    pub idle_since: Option<Millis>,
    pub input: InputState,
    #[component(name = "safe-profile")]
    pub safe_profile: bool,
    pub restarts: u32,
    #[component(name = "prefix-set")]
    pub prefix_set: bool,
    #[component(name = "connect-limit")]
    pub connect_limit: Millis,
    pub reconnecting: Option<String>,
    pub calls: Vec<Call>,
    pub settings: String,
}

/// Where the client's messages are.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(variant)]
pub enum InputState {
    #[component(name = "awaited")]
    Awaited,
    #[component(name = "held")]
    Held(Hold),
    #[component(name = "flowing")]
    Flowing,
    #[component(name = "closed")]
    Closed,
}

/// The span of a hold.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(record)]
pub struct Hold {
    pub since: Millis,
    pub until: Millis,
}

/// A tool call that has no result yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(record)]
pub struct Call {
    pub server: String,
    pub since: Millis,
}

/// What happened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(variant)]
pub enum Event {
    #[component(name = "spawn-started")]
    SpawnStarted(u64),
    #[component(name = "spawn-exited")]
    SpawnExited(u64),
    #[component(name = "frame")]
    Frame(String),
    #[component(name = "answer")]
    Answer(Answer),
    #[component(name = "refusal")]
    Refusal(Refusal),
    #[component(name = "tick")]
    Tick,
    #[component(name = "context-changed")]
    ContextChanged,
    #[component(name = "note-delivered")]
    NoteDelivered(String),
    #[component(name = "heal-now")]
    HealNow(Heal),
    #[component(name = "load")]
    Load(Vec<String>),
    #[component(name = "other")]
    Other(OtherEvent),
}

/// The answer to a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(record)]
pub struct Answer {
    pub token: Token,
    pub json: String,
}

/// A request that the host would not carry out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(record)]
pub struct Refusal {
    pub token: Token,
    pub kind: RefusalKind,
    pub reason: String,
}

/// Whether asking again can help.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(enum)]
#[repr(u8)]
pub enum RefusalKind {
    #[component(name = "not-now")]
    NotNow,
    #[component(name = "config-changed")]
    ConfigChanged,
    #[component(name = "never")]
    Never,
}

/// Somebody asks for a repair.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(record)]
pub struct Heal {
    pub token: Token,
    pub server: Option<String>,
}

/// An event that a policy may ignore if it does not know the kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(record)]
pub struct OtherEvent {
    pub kind: String,
    pub json: String,
}
