//! The state in the terms that all policies share, and back.

use crate::ladder::LASTING;
use crate::state::{
    Episode, Liveness, Note, Outage, Pane, ProcessState, Rung, Server, Shim, State, Status, Tries,
};
use crate::wit::{Awaited, Cause, Context, Input, PaneSnapshot, Phase, ServerSnapshot, Wait};

pub fn take(State { pane, servers, shim }: State) -> PaneSnapshot {
    if let Some(shim) = shim {
        return take_shim(&shim);
    }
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
pub fn restore(last: PaneSnapshot, cx: &Context) -> State {
    let numbers = last.servers.iter().filter_map(|server| server.episode);
    let pane = Pane {
        spawn: cx.spawn,
        restarts: cx.restarts,
        // Far above the other policy's tokens, whose answers may yet come.
        last_token: (cx.now + 1) << 16,
        episodes: numbers.fold(last.episodes, u32::max),
        reported: last.reported,
        lacks_probe: last.lacks_probe,
        had_turn: cx.input == Input::Flowing || cx.idle_since.is_none(),
        ..Pane::default()
    };
    let servers = last.servers.into_iter().map(|server| restore_server(server, cx)).collect();
    State { pane, servers, shim: None }
}

fn restore_server(last: ServerSnapshot, cx: &Context) -> Server {
    let what = last.awaiting.map(|wait| wait.what);
    let until = last.awaiting.and_then(|wait| wait.until);
    let well = matches!(last.phase, Phase::Ok | Phase::Checking);
    let restarted = what == Some(Awaited::Restart) && cx.restarts > 0;
    let rung = match (last.phase, what) {
        (Phase::Ok, _) => Rung::Resting,
        _ if last.episode.is_none() || restarted => Rung::Unreported,
        (Phase::Checking, _) | (_, Some(Awaited::Start)) => Rung::Unreported,
        (_, Some(Awaited::ReconnectAnswer | Awaited::Status)) => Rung::Verifying { at: cx.now, again: false },
        (Phase::Healing, _) => Rung::ReconnectDue(until.unwrap_or(cx.now)),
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
        repaired: well.then(|| until.map_or(cx.now, |until| until.saturating_sub(LASTING))),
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
        last_tried: (!well).then_some(cx.now),
        agent_told: last.agent_told,
        state_lost: note == Some(Note::StateLost),
        note,
        ..Server::default()
    }
}

fn take_shim(shim: &Shim) -> PaneSnapshot {
    let outage = shim.outage.as_ref();
    let is_only_silent = shim.is_silent && shim.phase() == Phase::Checking;
    let server = shim.facts.iter().map(|facts| ServerSnapshot {
        name: facts.server.clone(),
        status: match facts.state {
            ProcessState::Starting => Status::Pending.word(),
            ProcessState::Up => Status::Connected.word(),
            ProcessState::Down => Status::Failed.word(),
        }
        .into(),
        phase: shim.phase(),
        episode: outage.map(|outage| outage.number),
        reconnects: outage.map_or(0, |outage| outage.reconnects),
        retries: 0,
        last_error: is_only_silent
            .then(|| "it gives no sign of life".into())
            .or(outage.map(|it| it.error.clone())),
        cause: is_only_silent.then_some(Cause::Frozen).or(outage.map(|outage| outage.cause)),
        awaiting: (facts.state == ProcessState::Starting)
            .then_some(Wait { what: Awaited::Start, until: None }),
        agent_told: false,
        note_waiting: false,
    });
    let (servers, reported) = (server.collect(), shim.facts.is_some());
    PaneSnapshot { servers, reported, lacks_probe: false, episodes: shim.episodes }
}

/// The host reports its facts afresh to a policy that takes over, so only the episode has to be carried on.
pub fn restore_shim(last: PaneSnapshot, cx: &Context) -> State {
    let outage = last.servers.into_iter().next().and_then(|server| {
        let is_well = matches!(server.phase, Phase::Ok | Phase::Checking);
        Some(Outage {
            phase: if is_well { Phase::Ok } else { server.phase },
            cause: server.cause.unwrap_or(Cause::Other),
            error: server.last_error.unwrap_or_default(),
            step: "reconnect".into(),
            reconnects: server.reconnects,
            repaired: is_well.then_some(cx.now),
            number: server.episode?,
        })
    });
    let episodes = last.episodes.max(outage.as_ref().map_or(0, |outage| outage.number));
    State { shim: Some(Shim { episodes, outage, ..Shim::default() }.into()), ..State::default() }
}
