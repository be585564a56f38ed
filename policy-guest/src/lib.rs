//! The default mcpmend policy.
//!
//! On Claude Code's pipes, each event is handled by a fresh `Planner`: it takes the event in, then does whatever has
//! become due. Most other modules each give it one subject. In a shim, `shim` and `starts` decide instead. This file is only the edge to the host.

mod cli;
mod demand;
#[cfg(target_arch = "wasm32")]
#[allow(unsafe_code)]
mod heap;
mod hold;
mod ladder;
mod liveness;
mod log;
mod missing;
mod planner;
mod quote;
mod repair;
mod settings;
mod shim;
mod silence;
mod snapshot;
mod starts;
mod state;
mod status;
mod stuck;
mod telling;
#[cfg(test)]
mod tests;
mod timers;
mod tuning;
mod verdict;

#[allow(missing_docs, unsafe_code)]
mod bindings {
    wit_bindgen::generate!({ path: "../wit/1.1.0", additional_derives: [PartialEq] });

    #[cfg(target_arch = "wasm32")]
    use crate::Policy;
    #[cfg(target_arch = "wasm32")]
    export!(Policy);
}

use bindings::exports::mcpmend::policy::decisions as wit;
use log::{Level, log, report_panics};
use settings::Settings;
use state::{Asking, State};

/// The component's exports.
pub struct Policy;

impl wit::Guest for Policy {
    fn describe() -> wit::Description {
        wit::Description { name: "default".into(), version: env!("CARGO_PKG_VERSION").into() }
    }

    fn check_settings(json: String) -> Result<(), String> {
        report_panics();
        let Settings { errors, unknown, .. } = Settings::parse(&json)?;
        for key in unknown.iter().take(20) {
            log(
                Level::Warn,
                &format!("`{}` is no setting of this policy, and is ignored", quote::shorten(key)),
            );
        }
        errors.into_iter().next().map_or(Ok(()), Err)
    }

    fn step(state: Vec<u8>, cx: wit::Context, event: wit::Event) -> Result<wit::Outcome, String> {
        report_panics();
        let (mut state, settings) = (State::decode(&state)?, Settings::parse(&cx.settings)?);
        let (actions, tick_at) = if settings.is_shim() {
            shim::step(state.shim.get_or_insert_default(), &cx, &settings, event)
        } else {
            let mut planner = planner::Planner::new(&cx, settings, state.pane);
            planner.step(event, &mut state.servers);
            let tick_at = planner.next_tick(&state.servers);
            state.pane = planner.pane;
            (planner.actions, tick_at)
        };
        Ok(wit::Outcome { state: state.encode()?, actions, tick_at })
    }

    fn snapshot(state: Vec<u8>) -> Result<wit::PaneSnapshot, String> {
        report_panics();
        State::decode(&state).map(snapshot::take)
    }

    fn adopt(state: Vec<u8>, last: wit::PaneSnapshot, cx: wit::Context) -> Result<Vec<u8>, String> {
        report_panics();
        let own = State::decode(&state).ok().filter(|_| !state.is_empty());
        let is_shim = Settings::parse(&cx.settings).is_ok_and(|settings| settings.is_shim());
        let mut state = own.unwrap_or_else(|| match is_shim {
            true => snapshot::restore_shim(last, &cx),
            false => snapshot::restore(last, &cx),
        });
        // The policy before may have failed on the very answer that it was waiting for.
        if let Asking::Never | Asking::Out(_) = state.pane.status {
            state.pane.status = Asking::Due(cx.now);
        }
        state.encode()
    }

    fn missing_servers(rows: Vec<wit::CatalogRow>, reported: Option<Vec<String>>) -> Vec<String> {
        report_panics();
        missing::missing_servers(rows, reported)
    }
}
