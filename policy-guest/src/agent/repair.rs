//! Sending reconnects and restarts, one at a time, so that a repair costs no more than the outage.

use postcard_schema::Schema;
use serde::{Deserialize, Serialize};

use super::hold::Hold;
use super::missing::Loading;
use super::server::{Rung, Server, Transport};
use super::status::StatusPoll;
use super::step::{Request, Step};
use crate::SECOND;
use crate::wit::{Action, Millis, Phase, Reconnect, Token};

/// With less time than this, a reconnect would have no fair chance.
const SHORTEST_LIMIT: Millis = SECOND;

/// The gap between two turns of a script does not count as idle.
const LULL: Millis = SECOND;

#[derive(Default, Serialize, Deserialize, Schema)]
pub struct Repairs {
    /// The reconnect that is out, with its server's name.
    reconnect: Option<(String, Request)>,
    restart: Option<Request>,
    /// No repair is asked for before this, because the host has said "not now".
    not_before: Millis,
}

impl Repairs {
    pub fn reconnecting(&self) -> Option<&str> {
        self.reconnect.as_ref().map(|(name, _)| &**name)
    }

    pub fn reconnect_request(&self) -> Option<Request> {
        self.reconnect.as_ref().map(|(_, request)| *request)
    }

    pub fn is_restarting(&self) -> bool {
        self.restart.is_some()
    }

    /// Whether a reconnect holds up the CLI's input. It may be that of the policy before.
    pub fn blocks_input(&self, step: &Step<'_>) -> bool {
        self.reconnect.is_some() || step.agent.reconnecting.is_some()
    }

    pub fn take_reconnect(&mut self, token: Token) -> Option<(String, Request)> {
        self.reconnect.take_if(|(_, request)| request.token == token)
    }

    /// The host has seen the reconnect end and this policy has not, as the answer was lost to a failed step.
    pub fn take_lost_reconnect(&mut self, step: &Step<'_>) -> Option<(String, Request)> {
        self.reconnect.take_if(|_| step.agent.reconnecting.is_none())
    }

    pub fn take_overdue_reconnect(&mut self, now: Millis) -> Option<(String, Request)> {
        self.reconnect.take_if(|(_, request)| request.overdue_at() <= now)
    }

    /// Says whether the restart that is out has this token.
    pub fn take_restart(&mut self, token: Token) -> bool {
        self.restart.take_if(|request| request.token == token).is_some()
    }

    pub fn take_overdue_restart(&mut self, now: Millis) -> bool {
        self.restart.take_if(|request| request.overdue_at() <= now).is_some()
    }

    pub fn pause_until(&mut self, at: Millis) {
        self.not_before = at;
    }

    /// Sends at most one repair: a restart, else the most urgent reconnect, else a load.
    pub fn send_next(
        &mut self,
        servers: &mut [Server],
        loading: &mut Loading,
        status: &StatusPoll,
        hold: &Hold,
        step: &mut Step<'_>,
    ) {
        if self.blocks_input(step) || self.is_restarting() || step.now < self.not_before {
            return;
        }
        let is_idle_and_informed =
            step.agent.idle_since.is_some_and(|since| status.last_answer() >= Some(since));
        if is_idle_and_informed && servers.iter().any(|server| server.rung == Rung::RestartDue) {
            let request = *self.restart.insert(step.new_request());
            return step.actions.push(Action::Restart(request.token));
        } else if !hold.allows_reconnect() {
            return;
        }
        let ready = servers.iter_mut().filter_map(|server| {
            Some((urgency(server, hold, step)?, time_limit(server, status, hold, step)?, server))
        });
        if let Some((_, limit, server)) = ready.min_by_key(|(urgency, ..)| *urgency) {
            let in_turn = step.has_come(server.reconnect_due()) && limit > SHORTEST_LIMIT;
            server.reconnect_began(in_turn || !server.is_wanted);
            self.send_reconnect(&server.name, limit, step);
        } else if let Some(name) = loading.next_name().filter(|_| status.last_answer().is_some())
            && let Some(limit) = limit_for_load(&name, status, hold, step)
        {
            // A reconnect makes the CLI read `.mcp.json` again, and so loads a name that is new there.
            loading.tried(&name);
            self.send_reconnect(&name, limit, step);
        }
    }

    fn send_reconnect(&mut self, name: &str, limit: Millis, step: &mut Step<'_>) {
        let (_, request) = self.reconnect.insert((name.into(), step.new_request()));
        let limit = (limit < step.agent.connect_limit).then_some(limit);
        step.actions.push(Action::Reconnect(Reconnect { token: request.token, server: name.into(), limit }));
    }

    pub fn deadlines(&self, servers: &[Server], loading: &Loading, step: &Step<'_>) -> [Option<Millis>; 4] {
        let is_due = |server: &Server| server.is_wanted || step.has_come(server.reconnect_due());
        let awaits_lull = loading.next_name().is_some() || servers.iter().any(is_due);
        [
            Some(self.not_before),
            lull_begins(step).filter(|_| awaits_lull),
            self.reconnect_request().map(Request::overdue_at),
            self.restart.map(Request::overdue_at),
        ]
    }
}

/// None if the server is not to be reconnected now. Otherwise, lower goes first.
fn urgency(server: &Server, hold: &Hold, step: &Step<'_>) -> Option<impl Ord + Copy + use<>> {
    let due = if server.is_wanted { step.now } else { server.reconnect_due()? };
    let is_on_demand = server.is_wanted && hold.has_demand();
    let is_ready = due <= step.now
        && step.agent.calls.iter().all(|call| call.server != server.name)
        && (is_on_demand || !must_wait_for_idle(server, hold, step) || step.has_come(lull_begins(step)));
    // Of those that a message waits for, the remote ones answer soonest.
    let rank = match server.phase() {
        _ if server.is_wanted => u8::from(server.transport == Transport::Stdio),
        Phase::GaveUp => 3,
        _ => 2,
    };
    is_ready.then(|| (rank, !step.settings.requires(&server.name), due))
}

/// A reconnect blocks the agent's input, so only a required server, or one that somebody has asked for, gets the CLI's
/// own long limit. None if too little is left of a held message's wait.
fn time_limit(server: &Server, status: &StatusPoll, hold: &Hold, step: &Step<'_>) -> Option<Millis> {
    let limit = match () {
        _ if server.to_replace || server.tries(|tries| tries.asked) => step.agent.connect_limit,
        _ if hold.has_demand() && server.tries(|tries| tries.timed_out) => SHORTEST_LIMIT,
        _ if step.settings.requires(&server.name) => step.agent.connect_limit,
        _ => step.settings.of(&server.name).reconnect_limit,
    };
    // The end of the wait must not cut short the start of a server that is connected now.
    let least = if server.rung == Rung::Resting { server.time_to_start() } else { SHORTEST_LIMIT };
    match hold.waits_until(&server.name, status, step) {
        Some(until) => (until >= step.now + least).then(|| limit.min(until - step.now)),
        None => Some(limit),
    }
}

/// Somebody has asked for a load, and it is a first start. So an agent that has just become idle is worth a moment's
/// wait for the CLI's own limit.
fn limit_for_load(name: &str, status: &StatusPoll, hold: &Hold, step: &Step<'_>) -> Option<Millis> {
    match lull_begins(step) {
        Some(at) => (at <= step.now).then_some(step.agent.connect_limit),
        None => time_limit(&Server::new(name), status, hold, step),
    }
}

/// A server that was slow to fail will probably block the agent for as long again.
/// But under `strict`, a required server is the very thing that the first message waits for.
pub fn must_wait_for_idle(server: &Server, hold: &Hold, step: &Step<'_>) -> bool {
    let is_required = step.settings.requires(&server.name);
    let is_insisted_on = step.settings.host.strict && is_required && hold.is_first(step);
    !is_insisted_on && server.tries(|tries| tries.timed_out || (tries.slow && !is_required))
}

/// From when the agent counts as idle, with no message waiting.
fn lull_begins(step: &Step<'_>) -> Option<Millis> {
    step.agent.idle_since.filter(|_| step.hold().is_none()).map(|since| since + LULL)
}
