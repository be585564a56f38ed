//! What a policy's other calls take and give.

use serde::{Deserialize, Serialize};
use wasmtime::component::{ComponentType, Lift, Lower};

use super::Millis;

/// A pane, in terms that every policy shares.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(record)]
pub struct PaneSnapshot {
    pub reported: bool,
    #[component(name = "lacks-probe")]
    pub lacks_probe: bool,
    pub episodes: u32,
    pub servers: Vec<ServerSnapshot>,
}

/// One server, as the policy sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(record)]
pub struct ServerSnapshot {
    pub name: String,
    pub status: String,
    pub phase: Phase,
    pub episode: Option<u32>,
    pub reconnects: u32,
    pub retries: u32,
    #[component(name = "last-error")]
    pub last_error: Option<String>,
    pub cause: Option<Cause>,
    pub awaiting: Option<Wait>,
    #[component(name = "agent-told")]
    pub agent_told: bool,
    #[component(name = "note-waiting")]
    pub note_waiting: bool,
}

/// Where a server is on the ladder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(enum)]
#[repr(u8)]
pub enum Phase {
    #[component(name = "ok")]
    Ok,
    #[component(name = "checking")]
    Checking,
    #[component(name = "healing")]
    Healing,
    #[component(name = "restarting")]
    Restarting,
    #[component(name = "gave-up")]
    GaveUp,
}

/// Why a server is, or was, down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(enum)]
#[repr(u8)]
pub enum Cause {
    #[component(name = "failed")]
    Failed,
    #[component(name = "timed-out")]
    TimedOut,
    #[component(name = "unreachable")]
    Unreachable,
    #[component(name = "frozen")]
    Frozen,
    #[component(name = "flapping")]
    Flapping,
    #[component(name = "token-rejected")]
    TokenRejected,
    #[component(name = "sign-in-needed")]
    SignInNeeded,
    #[component(name = "config-changed")]
    ConfigChanged,
    #[component(name = "other")]
    Other,
}

/// What is awaited, until when.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(record)]
pub struct Wait {
    pub what: Awaited,
    pub until: Option<Millis>,
}

/// What a server's ladder can wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(enum)]
#[repr(u8)]
pub enum Awaited {
    #[component(name = "start")]
    Start,
    #[component(name = "next-reconnect")]
    NextReconnect,
    #[component(name = "reconnect-answer")]
    ReconnectAnswer,
    #[component(name = "status")]
    Status,
    #[component(name = "idle-agent")]
    IdleAgent,
    #[component(name = "restart")]
    Restart,
    #[component(name = "quiet-retry")]
    QuietRetry,
    #[component(name = "lasting-repair")]
    LastingRepair,
}

/// Who a policy is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(record)]
pub struct Description {
    pub name: String,
    pub version: String,
}

/// A catalog row among an agent's effective servers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(record)]
pub struct CatalogRow {
    pub name: String,
    pub private: bool,
    pub skipped: bool,
}
