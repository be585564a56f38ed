//! The adapter for `mcpmend:policy@1.1.0`, which adds a log, a check of settings, and a case each to events and actions.

use wasmtime::component::{ComponentType, Lift, Linker, Lower, TypedFunc};
use wasmtime::{AsContextMut, Result};

use super::LogLine;
use super::interface::Decided;
use super::meter::Meter;
use super::types::{self, Context, Millis, State, Token};

pub const VERSION: &str = "1.1.0";

/// The one thing that a policy may import.
pub const LOG: &str = "mcpmend:policy/log@1.1.0";

pub type CheckSettings<'a> = TypedFunc<(&'a str,), (Result<(), String>,)>;
pub type Step<'a> = TypedFunc<(&'a State, &'a Context, Event<'a>), (Result<Outcome, String>,)>;

pub fn link(linker: &mut Linker<Meter>) -> Result<()> {
    linker
        .instance(LOG)?
        .func_wrap("write", |mut store, (level, text)| store.data_mut().write(LogLine { level, text }))
}

pub fn step<'a>(
    step: Step<'a>,
    store: impl AsContextMut,
    (state, context, event): (&'a State, &'a Context, &'a types::Event),
) -> Result<Decided> {
    Ok(step.call(store, (state, context, event.into()))?.0.map(|Outcome { state, actions, tick_at }| {
        let holds = actions.iter().any(|action| matches!(action, Action::HoldInput));
        let actions = actions.into_iter().filter_map(Action::ours).collect();
        (types::Outcome { state, actions, tick_at }, holds)
    }))
}

#[derive(ComponentType, Lower)]
#[component(variant)]
pub enum Event<'a> {
    #[component(name = "spawn-started")]
    SpawnStarted(u64),
    #[component(name = "spawn-exited")]
    SpawnExited(u64),
    #[component(name = "frame")]
    Frame(&'a str),
    #[component(name = "answer")]
    Answer(&'a types::Answer),
    #[component(name = "refusal")]
    Refusal(&'a types::Refusal),
    #[component(name = "tick")]
    Tick,
    #[component(name = "context-changed")]
    ContextChanged,
    #[component(name = "note-delivered")]
    NoteDelivered(&'a str),
    #[component(name = "heal-now")]
    HealNow(&'a types::Heal),
    #[component(name = "load")]
    Load(&'a [String]),
    #[component(name = "other")]
    Other(&'a types::OtherEvent),
    #[component(name = "demand")]
    Demand,
}

impl<'a> From<&'a types::Event> for Event<'a> {
    fn from(event: &'a types::Event) -> Self {
        use types::Event::*;
        match event {
            _ if event.is_demand() => Self::Demand,
            SpawnStarted(number) => Self::SpawnStarted(*number),
            SpawnExited(number) => Self::SpawnExited(*number),
            Frame(json) => Self::Frame(json),
            Answer(answer) => Self::Answer(answer),
            Refusal(refusal) => Self::Refusal(refusal),
            Tick => Self::Tick,
            ContextChanged => Self::ContextChanged,
            NoteDelivered(server) => Self::NoteDelivered(server),
            HealNow(heal) => Self::HealNow(heal),
            Load(names) => Self::Load(names),
            Other(other) => Self::Other(other),
        }
    }
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub struct Outcome {
    state: State,
    actions: Vec<Action>,
    #[component(name = "tick-at")]
    tick_at: Option<Millis>,
}

#[derive(ComponentType, Lift)]
#[component(variant)]
pub enum Action {
    #[component(name = "ask-status")]
    AskStatus(Token),
    #[component(name = "reconnect")]
    Reconnect(types::Reconnect),
    #[component(name = "probe")]
    Probe(types::Probe),
    #[component(name = "restart")]
    Restart(Token),
    #[component(name = "notice")]
    Notice(types::Notice),
    #[component(name = "tell")]
    Tell(types::Note),
    #[component(name = "withdraw")]
    Withdraw(String),
    #[component(name = "release-input")]
    ReleaseInput,
    #[component(name = "answer-heal")]
    AnswerHeal(types::HealAnswer),
    #[component(name = "report-missing")]
    ReportMissing(Vec<String>),
    #[component(name = "hold-input")]
    HoldInput,
}

impl Action {
    fn ours(self) -> Option<types::Action> {
        use types::Action::*;
        Some(match self {
            Self::AskStatus(token) => AskStatus(token),
            Self::Reconnect(reconnect) => Reconnect(reconnect),
            Self::Probe(probe) => Probe(probe),
            Self::Restart(token) => Restart(token),
            Self::Notice(notice) => Notice(notice),
            Self::Tell(note) => Tell(note),
            Self::Withdraw(server) => Withdraw(server),
            Self::ReleaseInput => ReleaseInput,
            Self::AnswerHeal(answer) => AnswerHeal(answer),
            Self::ReportMissing(names) => ReportMissing(names),
            Self::HoldInput => return None,
        })
    }
}
