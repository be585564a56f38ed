//! What comes out of a step.

use serde::{Deserialize, Serialize};
use wasmtime::component::{ComponentType, Lift, Lower};

use super::{Millis, Phase, State, Token};

/// What a step decided.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(record)]
pub struct Outcome {
    pub state: State,
    pub actions: Vec<Action>,
    #[component(name = "tick-at")]
    pub tick_at: Option<Millis>,
}

/// What the host should do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(variant)]
pub enum Action {
    #[component(name = "ask-status")]
    AskStatus(Token),
    #[component(name = "reconnect")]
    Reconnect(Reconnect),
    #[component(name = "probe")]
    Probe(Probe),
    #[component(name = "restart")]
    Restart(Token),
    #[component(name = "notice")]
    Notice(Notice),
    #[component(name = "tell")]
    Tell(Note),
    #[component(name = "withdraw")]
    Withdraw(String),
    #[component(name = "release-input")]
    ReleaseInput,
    #[component(name = "answer-heal")]
    AnswerHeal(HealAnswer),
    #[component(name = "report-missing")]
    ReportMissing(Vec<String>),
}

/// A request to reconnect a server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(record)]
pub struct Reconnect {
    pub token: Token,
    pub server: String,
    pub limit: Option<Millis>,
}

/// A request for a harmless round trip to a server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(record)]
pub struct Probe {
    pub token: Token,
    pub server: String,
}

/// A row for the operator. The host adds the time and the profile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(record)]
pub struct Notice {
    pub server: String,
    pub episode: u32,
    pub state: Phase,
    pub step: String,
    pub error: Option<String>,
}

impl Notice {
    /// One of the host's own, about something that no ladder will mend.
    pub(crate) fn without_episode(server: &str, step: &str, error: String) -> Self {
        Self {
            server: server.into(),
            episode: 0,
            state: Phase::GaveUp,
            step: step.into(),
            error: Some(error),
        }
    }
}

/// Words for the agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(record)]
pub struct Note {
    pub server: String,
    pub text: String,
}

/// The answer to a [`Heal`](super::Heal).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(record)]
pub struct HealAnswer {
    pub token: Token,
    pub outcome: HealOutcome,
}

/// What came of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(enum)]
#[repr(u8)]
pub enum HealOutcome {
    #[component(name = "started")]
    Started,
    #[component(name = "already-healing")]
    AlreadyHealing,
    #[component(name = "no-status-yet")]
    NoStatusYet,
    #[component(name = "connected")]
    Connected,
}
