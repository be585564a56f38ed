//! A shim's state in the terms that all policies share, and back.

use super::State;
use super::outage::Outage;
use crate::wit::{Awaited, Cause, Millis, PaneSnapshot, Phase, ProcessState, ServerSnapshot, Wait};

/// Claude Code's word for a server in this state.
pub fn status(state: ProcessState) -> &'static str {
    match state {
        ProcessState::Starting => "pending",
        ProcessState::Up | ProcessState::Dormant => "connected",
        ProcessState::Exited => "failed",
    }
}

pub fn take(state: &State) -> PaneSnapshot {
    let outage = state.outage.as_ref();
    let is_only_silent = state.is_silent && state.phase() == Phase::Checking;
    let awaited =
        state.is_starting().then_some(Awaited::Start).or(state.awaits_call.then_some(Awaited::NextCall));
    let server = ServerSnapshot {
        name: state.server.clone(),
        status: state.status.clone(),
        phase: state.phase(),
        episode: outage.map(|outage| outage.number),
        reconnects: outage.map_or(0, |outage| outage.reconnects),
        retries: 0,
        last_error: is_only_silent
            .then(|| "it gives no sign of life".into())
            .or(outage.map(|it| it.error.clone())),
        cause: is_only_silent.then_some(Cause::Frozen).or(outage.map(|outage| outage.cause)),
        awaiting: awaited.map(|what| Wait { what, until: None }),
        agent_told: false,
        note_waiting: false,
    };
    PaneSnapshot { servers: vec![server], reported: true, episodes: state.episodes }
}

/// Each step has all the facts, so only the episode has to be carried on.
pub fn restore(last: PaneSnapshot, now: Millis) -> State {
    let mut state = State { episodes: last.episodes, ..State::default() };
    let Some(server) = last.servers.into_iter().next() else { return state };
    let is_well = matches!(server.phase, Phase::Ok | Phase::Checking);
    (state.server, state.status) = (server.name, server.status);
    state.has_failed_a_call = server.phase == Phase::GaveUp;
    state.episodes = state.episodes.max(server.episode.unwrap_or(0));
    state.outage = server.episode.map(|number| Outage {
        number,
        phase: if is_well { Phase::Ok } else { server.phase },
        cause: server.cause.unwrap_or(Cause::Other),
        error: server.last_error.unwrap_or_default(),
        step: "reconnect".into(),
        reconnects: server.reconnects,
        repaired: is_well.then_some(now),
    });
    state
}
