//! An agent's state in the terms that all policies share, and back.

use super::state::{Episode, Liveness, Note, Pane, Rung, Server, State, Status, Tries};
use crate::LASTING;
use crate::wit::{Agent, Awaited, Cause, InputState, Millis, PaneSnapshot, Phase, ServerSnapshot, Wait};

pub fn take(State { pane, servers }: State) -> PaneSnapshot {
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
            awaiting: awaiting(&pane, &server),
            agent_told: server.agent_told,
            note_waiting: server.note.is_some(),
            name: server.name,
        }
    };
    PaneSnapshot {
        servers: servers.into_iter().map(show).collect(),
        reported: pane.reported,
        lacks_probe: pane.lacks_probe,
        episodes: pane.episodes,
    }
}

fn awaiting(pane: &Pane, server: &Server) -> Option<Wait> {
    let (what, until) = match server.rung {
        Rung::Resting => (Awaited::LastingRepair, Some(server.episode.as_ref()?.repaired? + LASTING)),
        Rung::Unreported | Rung::Starting { .. } if server.phase() == Phase::Restarting => {
            (Awaited::Restart, None)
        }
        Rung::Unreported => (Awaited::Start, None),
        Rung::Starting { until, .. } => (Awaited::Start, Some(until)),
        Rung::ReconnectDue(at) => (Awaited::NextReconnect, Some(at)),
        Rung::Reconnecting => {
            (Awaited::ReconnectAnswer, pane.reconnect.as_ref().map(|(_, out)| out.overdue_at()))
        }
        Rung::Verifying { .. } => (Awaited::Status, server.verdict_overdue_at()),
        Rung::RestartDue if pane.restart.is_some() => (Awaited::Restart, None),
        Rung::RestartDue => (Awaited::IdleAgent, None),
        Rung::Down { retry } => (Awaited::QuietRetry, Some(retry?)),
    };
    Some(Wait { what, until })
}

/// Carries on from any policy's snapshot. What that doesn't hold, the next status brings.
pub fn restore(last: PaneSnapshot, agent: &Agent, now: Millis) -> State {
    let numbers = last.servers.iter().filter_map(|server| server.episode);
    let pane = Pane {
        spawn: agent.spawn,
        restarts: agent.restarts,
        // Far above the other policy's tokens, whose answers may yet come.
        last_token: (now + 1) << 16,
        episodes: numbers.fold(last.episodes, u32::max),
        reported: last.reported,
        lacks_probe: last.lacks_probe,
        had_turn: agent.input == InputState::Flowing || agent.idle_since.is_none(),
        ..Pane::default()
    };
    let servers = last.servers.into_iter().map(|server| restore_server(server, agent, now)).collect();
    State { pane, servers }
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
        (Phase::Healing, _) => Rung::ReconnectDue(until.unwrap_or(now)),
        (Phase::Restarting, _) => Rung::RestartDue,
        (Phase::GaveUp, _) => Rung::Down { retry: until },
    };
    let status = Status::from(last.status.as_str());
    let dead = status == Status::Connected && matches!(rung, Rung::ReconnectDue(_) | Rung::Down { .. });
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
    let note = last.note_waiting.then_some(match last.phase {
        Phase::GaveUp => Note::Down,
        _ if last.agent_told => Note::Back,
        _ => Note::StateLost,
    });
    Server {
        name: last.name,
        status,
        rung,
        episode,
        liveness: Liveness { dead, ..Liveness::default() },
        last_tried: (!well).then_some(now),
        agent_told: last.agent_told,
        state_lost: note == Some(Note::StateLost),
        note,
        ..Server::default()
    }
}
