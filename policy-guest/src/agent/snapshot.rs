//! An agent's state in the terms that all policies share, and back.

use super::State;
use super::hold::Hold;
use super::repair::Repairs;
use super::server::{Episode, Rung, Server, Status, Tries};
use super::status::StatusPoll;
use super::step::{Counters, Request};
use super::telling::Told;
use crate::LASTING;
use crate::wit::{Agent, Awaited, Cause, InputState, Millis, PaneSnapshot, Phase, ServerSnapshot, Wait};

pub fn take(State { counters, status, repairs, servers, .. }: State) -> PaneSnapshot {
    let show = |server: Server| {
        let episode = server.episode.as_ref();
        ServerSnapshot {
            status: server.status.word().into(),
            phase: server.phase(),
            episode: episode.map(|episode| episode.number),
            reconnects: episode.map_or(0, |episode| episode.tries.reconnects),
            retries: episode.map_or(0, |episode| episode.tries.retries),
            last_error: episode.map(|episode| episode.error.clone()),
            cause: episode.map(|episode| episode.cause),
            awaiting: awaiting(&repairs, &server),
            agent_told: server.told.is_down(),
            note_waiting: server.told.has_waiting_note(),
            name: server.name,
        }
    };
    PaneSnapshot {
        servers: servers.into_iter().map(show).collect(),
        reported: status.first_answer().is_some(),
        episodes: counters.episode,
    }
}

fn awaiting(repairs: &Repairs, server: &Server) -> Option<Wait> {
    let (what, until) = match server.rung {
        Rung::Resting => (Awaited::LastingRepair, Some(server.episode.as_ref()?.repaired? + LASTING)),
        Rung::Unreported | Rung::Starting { .. } if server.phase() == Phase::Restarting => {
            (Awaited::Restart, None)
        }
        Rung::Unreported => (Awaited::Start, None),
        Rung::Starting { until, .. } => (Awaited::Start, Some(until)),
        Rung::Unreached { .. } => (Awaited::NextCall, None),
        Rung::ReconnectDue(at) => (Awaited::NextReconnect, Some(at)),
        Rung::Reconnecting => {
            (Awaited::ReconnectAnswer, repairs.reconnect_request().map(Request::overdue_at))
        }
        Rung::Verifying { .. } => (Awaited::Status, server.overdue_at()),
        Rung::RestartDue if repairs.is_restarting() => (Awaited::Restart, None),
        Rung::RestartDue => (Awaited::IdleAgent, None),
        Rung::Down { retry } => (Awaited::QuietRetry, Some(retry?)),
    };
    Some(Wait { what, until })
}

/// Carries on from any policy's snapshot. What that doesn't hold, the next status brings.
pub fn restore(last: PaneSnapshot, agent: &Agent, now: Millis) -> State {
    let numbers = last.servers.iter().filter_map(|server| server.episode);
    State {
        // The tokens are far above the other policy's, whose answers may yet come.
        counters: Counters { token: (now + 1) << 16, episode: numbers.fold(last.episodes, u32::max) },
        spawn: agent.spawn,
        restarts: agent.restarts,
        status: StatusPoll::restore(last.reported.then_some(now)),
        hold: Hold::restore(agent.input == InputState::Flowing || agent.idle_since.is_none()),
        servers: last.servers.into_iter().map(|server| restore_server(server, agent, now)).collect(),
        ..State::default()
    }
}

fn restore_server(last: ServerSnapshot, agent: &Agent, now: Millis) -> Server {
    let what = last.awaiting.map(|wait| wait.what);
    let until = last.awaiting.and_then(|wait| wait.until);
    let well = matches!(last.phase, Phase::Ok | Phase::Checking);
    let restarted = what == Some(Awaited::Restart) && agent.restarts > 0;
    let rung = match (last.phase, what) {
        (Phase::Ok, _) => Rung::Resting,
        _ if last.episode.is_none() || restarted => Rung::Unreported,
        (Phase::Checking, _) | (_, Some(Awaited::Start)) => Rung::Unreported,
        (_, Some(Awaited::ReconnectAnswer | Awaited::Status)) => Rung::Verifying { at: now, again: false },
        (_, Some(Awaited::NextCall)) => Rung::Unreached { since: now, is_disconnected: false },
        (Phase::Healing, _) => Rung::ReconnectDue(until.unwrap_or(now)),
        (Phase::Restarting, _) => Rung::RestartDue,
        (Phase::GaveUp, _) => Rung::Down { retry: until },
    };
    let status = Status::from(last.status.as_str());
    let is_dead = status == Status::Connected && matches!(rung, Rung::ReconnectDue(_) | Rung::Down { .. });
    let cause = last.cause.unwrap_or(Cause::Other);
    let episode = last.episode.map(|number| Episode {
        number,
        phase: if well { Phase::Ok } else { last.phase },
        cause,
        error: last.last_error.unwrap_or_default(),
        repaired: well.then(|| until.map_or(now, |until| until.saturating_sub(LASTING))),
        tries: Tries {
            reconnects: last.reconnects,
            retries: last.retries,
            restarted,
            timed_out: cause == Cause::TimedOut && !well,
            ..Tries::default()
        },
    });
    Server {
        name: last.name,
        status,
        rung,
        episode,
        is_dead,
        last_tried: (!well).then_some(now),
        told: Told::restore(last.agent_told, last.note_waiting, last.phase),
        // The next status says whether it has one. Until then its quiet reconnects must not be called off.
        has_shim: true,
        ..Server::default()
    }
}
