//! The adapter for `mcpmend:policy@1.0.0`. Every type of that version has the shape of ours.

use wasmtime::component::TypedFunc;
use wasmtime::{AsContextMut, Result};

use super::interface::Decided;
use super::types::{Action, Context, Event, Outcome, State};

pub const VERSION: &str = "1.0.0";

type Arguments<'a> = (&'a State, &'a Context, &'a Event);

pub type Step<'a> = TypedFunc<Arguments<'a>, (Result<Outcome, String>,)>;

/// This version has no action that holds a demand back. Asking for the status does.
pub fn step<'a>(step: Step<'a>, store: impl AsContextMut, arguments: Arguments<'a>) -> Result<Decided> {
    Ok(step.call(store, arguments)?.0.map(|outcome| {
        let holds = outcome.actions.iter().any(|action| matches!(action, Action::AskStatus(_)));
        (outcome, holds)
    }))
}
