//! Repair on demand: a message has come, and a server that is down may well be back.

use super::Planner;
use super::state::{Demand, Note, Rung, Server, Transport};
use super::timers::Timer;
use crate::SECOND;
use crate::wit::{Action, Cause, InputState, Millis};

/// After this long, no further repair goes ahead of the message. Those that are left follow it.
const WAIT: Millis = 5 * SECOND;

/// The same, for the time that has gone on reconnects that failed.
const WASTE: Millis = SECOND;

/// The pause before each costly attempt on demand, since the last of any kind. There are no more than these.
const COSTLY_PAUSES: [Millis; 5] = [15 * SECOND, 60 * SECOND, 240 * SECOND, 900 * SECOND, 3600 * SECOND];

impl Planner<'_> {
    pub fn demanded(&mut self, servers: &mut [Server]) {
        let is_eager = |name: &str| self.settings.repairs(name) && self.settings.of(name).on_demand;
        if !self.settings.host.auto {
            return;
        }
        for server in servers.iter_mut().filter(|server| is_eager(&server.name)) {
            if server.liveness.away || server.seems_stopped() || self.may_have_dead_connection(server) {
                server.examine();
            } else {
                server.wanted |= self.worth_a_try(server);
            }
        }
        let out_for_long = self.pane.reconnect.as_ref().is_some_and(|(_, out)| out.sent + WAIT < self.now);
        if !out_for_long && servers.iter().any(Server::is_awaited) {
            self.pane.demand = Some(Demand { since: self.now, informed: false, wasted: 0 });
            self.actions.push(Action::HoldInput);
            // The CLI may have reconnected some by itself.
            self.ask_status_now();
        }
    }

    fn worth_a_try(&self, server: &Server) -> bool {
        let Some(episode) = server.episode.as_ref().filter(|episode| episode.repaired.is_none()) else {
            return false;
        };
        let rested = |pause: &Millis| server.last_tried.is_none_or(|at| at + pause <= self.now);
        let affordable = (server.is_cheap_to_try() && !episode.tries.timed_out)
            || COSTLY_PAUSES.get(episode.tries.extras as usize).is_some_and(rested);
        match server.rung {
            _ if episode.tries.slow && server.transport == Transport::Stdio => false,
            _ if episode.needs_a_person() || episode.cause == Cause::ConfigChanged => false,
            Rung::ReconnectDue(_) | Rung::Down { .. } => {
                affordable || server.reconnect_due().is_some_and(|due| due <= self.now)
            }
            // The CLI is trying again by itself, with pauses.
            Rung::Starting { .. } => server.is_cheap_to_try() && self.pane.had_turn,
            _ => false,
        }
    }

    pub fn demand_allows_reconnect(&self) -> bool {
        self.pane.demand.is_none_or(|demand| demand.informed && !self.is_spent(demand))
    }

    pub fn demand_is_over(&self, servers: &[Server]) -> bool {
        let Some(demand) = self.pane.demand else { return true };
        let awaited = if self.is_spent(demand) { Server::is_being_tried } else { Server::is_awaited };
        !servers.iter().any(awaited) || self.is_up(Timer::DemandOver)
    }

    fn is_spent(&self, demand: Demand) -> bool {
        demand.wasted >= WASTE || self.is_up(Timer::DemandSpent)
    }

    /// The message has gone without our word, or the first one is held for longer than a demand lasts.
    pub fn expire_demand(&mut self, servers: &mut [Server]) {
        let Some(demand) = self.pane.demand else { return };
        let is_gone = !matches!(self.agent.input, InputState::Held(_)) && self.now > demand.since;
        if is_gone || (!self.pane.had_turn && self.demand_is_over(servers)) {
            self.end_demand(servers);
        }
    }

    pub fn end_demand(&mut self, servers: &mut [Server]) {
        let Some(demand) = self.pane.demand.take() else { return };
        for server in servers {
            server.liveness.needed = false;
            // Those that were tried are back, so the rest are not called down until they have been tried too.
            if server.wanted && demand.wasted < WASTE && server.note == Some(Note::Down) {
                self.withdraw_note(server);
            }
        }
    }
}

impl Demand {
    pub fn spent_at(self) -> Millis {
        self.since + WAIT
    }

    pub fn over_at(self) -> Millis {
        self.since + 2 * WAIT
    }
}

impl Server {
    fn is_awaited(&self) -> bool {
        (self.wanted && self.rung != Rung::Resting) || self.liveness.needed || self.is_being_tried()
    }

    fn is_being_tried(&self) -> bool {
        matches!(self.rung, Rung::Reconnecting | Rung::Verifying { .. })
    }
}
