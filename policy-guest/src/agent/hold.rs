//! How long a message waits, and for which servers.
//!
//! A spawn's first message waits for the servers to start. Any message that finds a server down is a *demand*: the server
//! may well be back, so a reconnect goes ahead of the message. Whether a remote server is down, only a new status can show.

use postcard_schema::Schema;
use serde::{Deserialize, Serialize};

use super::repair::{Repairs, must_wait_for_idle};
use super::server::{Rung, Server, Status, Transport};
use super::status::StatusPoll;
use super::step::Step;
use crate::SECOND;
use crate::wit::{Action, Cause, InputState, Millis, Phase};

/// The longest that a demand waits.
const WAIT: Millis = 5 * SECOND;

/// How long it waits for the status, if no server is known to be down.
const GLANCE: Millis = SECOND;

/// Once this much of that wait has gone on reconnects that failed, no further one goes ahead of the message.
const WASTE: Millis = SECOND;

/// The pause before each costly attempt on demand, since the last of any kind. There are no more than these.
const COSTLY_PAUSES: [Millis; 5] = [15 * SECOND, 60 * SECOND, 240 * SECOND, 900 * SECOND, 3600 * SECOND];

/// A remote server that has had no tools for this long, and still has none after one more reconnect, is taken to have none.
const LISTING_OUTAGE: Millis = 30 * SECOND;

#[derive(Default, Serialize, Deserialize, Schema)]
pub struct Hold {
    /// Whether a message has reached this spawn.
    had_turn: bool,
    demand: Option<Demand>,
}

#[derive(Clone, Copy, Serialize, Deserialize, Schema)]
struct Demand {
    since: Millis,
    /// Whether a status has come since.
    is_informed: bool,
    /// How much of the wait has gone on reconnects that failed.
    wasted: Millis,
}

impl Hold {
    pub fn restore(had_turn: bool) -> Self {
        Self { had_turn, demand: None }
    }

    pub fn follow_input(&mut self, step: &Step<'_>) {
        self.had_turn |= step.agent.input == InputState::Flowing;
    }

    /// Whether a spawn's first message is held.
    pub fn is_first(&self, step: &Step<'_>) -> bool {
        !self.had_turn && step.hold().is_some()
    }

    pub fn has_demand(&self) -> bool {
        self.demand.is_some()
    }

    /// A message has come, and is held if a reconnect is worth waiting for.
    pub fn demand(
        &mut self,
        servers: &mut [Server],
        repairs: &Repairs,
        status: &mut StatusPoll,
        step: &mut Step<'_>,
    ) {
        self.want_those_worth_a_try(servers, step);
        let is_out_for_long =
            repairs.reconnect_request().is_some_and(|request| request.sent + WAIT < step.now);
        let is_in_doubt = |it: &Server| is_demanded(it) || (it.may_drop_out(step) && is_eager(it, step));
        if step.settings.host.auto && !is_out_for_long && servers.iter().any(is_in_doubt) {
            self.demand = Some(Demand { since: step.now, is_informed: false, wasted: 0 });
            step.actions.push(Action::HoldInput);
            // The CLI may have reconnected some by itself.
            status.ask(step);
        }
    }

    fn want_those_worth_a_try(&self, servers: &mut [Server], step: &Step<'_>) {
        for server in servers {
            server.is_wanted |= is_eager(server, step) && self.is_worth_a_try(server, step);
        }
    }

    fn is_worth_a_try(&self, server: &Server, step: &Step<'_>) -> bool {
        // While the CLI pauses between its own tries, each call fails.
        let is_between_the_clis_tries = server.status == Status::Pending
            && matches!(server.rung, Rung::Starting { was_up: true, .. } | Rung::Unreached { .. });
        if is_between_the_clis_tries {
            return server.is_cheap_to_try();
        }
        let Some(episode) = server.episode.as_ref().filter(|episode| episode.repaired.is_none()) else {
            let may_have_failed_to_list =
                |since: Millis| server.last_tried.is_none_or(|at| at < since + LISTING_OUTAGE);
            return (server.rung, server.transport) == (Rung::Resting, Transport::Remote)
                && server.toolless_since.is_some_and(may_have_failed_to_list)
                && server.can_be_listed_again(step);
        };
        let has_rested = |pause: &Millis| server.last_tried.is_none_or(|at| at + pause <= step.now);
        let is_affordable = (server.is_cheap_to_try() && !episode.tries.timed_out)
            || COSTLY_PAUSES.get(episode.tries.extras as usize).is_some_and(has_rested);
        match server.rung {
            _ if episode.tries.slow && server.transport == Transport::Stdio => false,
            _ if episode.needs_a_person() || episode.cause == Cause::ConfigChanged => false,
            Rung::ReconnectDue(_) | Rung::Down { .. } => {
                is_affordable || step.has_come(server.reconnect_due())
            }
            Rung::Starting { .. } => server.is_cheap_to_try() && self.had_turn,
            _ => false,
        }
    }

    /// The first status of a demand may show further servers to be down.
    pub fn status_came(&mut self, servers: &mut [Server], step: &Step<'_>) {
        if self.demand.as_mut().is_some_and(|demand| !std::mem::replace(&mut demand.is_informed, true)) {
            self.want_those_worth_a_try(servers, step);
        }
    }

    pub fn reconnect_failed(&mut self, took: Millis) {
        self.demand.iter_mut().for_each(|demand| demand.wasted += took);
    }

    /// Until when the server of this name may keep the held message waiting. None while no message is held.
    pub fn waits_until(&self, name: &str, status: &StatusPoll, step: &Step<'_>) -> Option<Millis> {
        let hold = step.hold()?;
        Some(if self.had_turn {
            hold.until.min(hold.since + WAIT)
        } else if step.settings.requires(name) {
            hold.until
        } else {
            // With no wrapper the message would not have been read before the CLI was up, so the wait counts from then.
            let since = hold.since.max(status.first_answer().unwrap_or(step.now));
            (since + step.settings.of(name).start_wait).min(patience_ends(hold.since, step))
        })
    }

    /// Whether a reconnect may go out now, ahead of any message that is held.
    pub fn allows_reconnect(&self) -> bool {
        self.demand.is_none_or(|demand| demand.is_informed && demand.wasted < WASTE)
    }

    pub fn release_if_due(&mut self, servers: &mut [Server], status: &StatusPoll, step: &mut Step<'_>) {
        let is_in_time = |server: &&Server| {
            // A connected server is not reconnected ahead of a message unless it can be back by the end of the wait.
            let needs = if server.rung == Rung::Resting { server.time_to_start() } else { 0 };
            !step.has_come(
                self.waits_until(&server.name, status, step).map(|until| until.saturating_sub(needs)),
            )
        };
        let mut in_time = servers.iter().filter(is_in_time);
        let is_demand_over = self.demand.is_none_or(|demand| {
            let is_awaited = if demand.wasted < WASTE { is_demanded } else { is_being_tried };
            let has_gone_unasked = step.hold().is_none() && step.now > demand.since;
            let awaits_status = !demand.is_informed && step.now < demand.since + GLANCE;
            has_gone_unasked || !(awaits_status || in_time.clone().any(is_awaited))
        });
        let is_start_over = self.had_turn
            || !(self.awaits_first_status(status, step) || in_time.any(|it| self.awaits_start(it, step)));
        if is_demand_over {
            self.end_demand(servers, step);
            if is_start_over && step.hold().is_some() {
                step.actions.push(Action::ReleaseInput);
            }
        }
    }

    fn end_demand(&mut self, servers: &mut [Server], step: &mut Step<'_>) {
        // Those that were tried are back, so the rest are not called down until they have been tried too.
        if self.demand.take().is_some_and(|demand| demand.wasted < WASTE) {
            let untried =
                servers.iter_mut().filter(|server| server.is_wanted && server.told.is_about_to_hear_down());
            untried.for_each(|server| server.withdraw_note(step));
        }
    }

    fn awaits_first_status(&self, status: &StatusPoll, step: &Step<'_>) -> bool {
        let is_patient = step.hold().is_some_and(|hold| step.now < patience_ends(hold.since, step));
        status.first_answer().is_none() && (is_patient || step.settings.host.strict)
    }

    /// The first message waits for a required server's whole ladder, and for any other's start and first reconnect.
    fn awaits_start(&self, server: &Server, step: &Step<'_>) -> bool {
        let is_required = step.settings.requires(&server.name);
        let reconnects = server.episode.as_ref().map_or(0, |episode| episode.tries.reconnects);
        match server.rung {
            Rung::Resting => server.is_wanted,
            Rung::Down { .. } | Rung::Unreached { .. } => false,
            Rung::ReconnectDue(_) => {
                !must_wait_for_idle(server, self, step) && (is_required || reconnects == 0)
            }
            Rung::Unreported | Rung::RestartDue => true,
            Rung::Starting { .. } => is_required || reconnects <= 1,
            Rung::Reconnecting | Rung::Verifying { .. } => {
                server.phase() != Phase::GaveUp && (is_required || reconnects <= 1)
            }
        }
    }

    pub fn next_deadline(&self, servers: &[Server], status: &StatusPoll, step: &Step<'_>) -> Option<Millis> {
        let of_servers = servers.iter().filter_map(|server| self.waits_until(&server.name, status, step));
        let of_pane = [
            step.hold().filter(|_| !self.had_turn).map(|hold| patience_ends(hold.since, step)),
            self.demand.map(|demand| demand.since + WAIT),
            self.demand.filter(|demand| !demand.is_informed).map(|demand| demand.since + GLANCE),
        ];
        of_servers.chain(of_pane.into_iter().flatten()).filter(|at| *at > step.now).min()
    }
}

/// Under `strict` the host holds a message for longer than `hold-seconds`, but that is only for required servers.
fn patience_ends(since: Millis, step: &Step<'_>) -> Millis {
    since.saturating_add(Millis::from(step.settings.host.hold_seconds) * SECOND)
}

fn is_eager(server: &Server, step: &Step<'_>) -> bool {
    step.settings.repairs(&server.name) && step.settings.of(&server.name).on_demand
}

fn is_demanded(server: &Server) -> bool {
    server.is_wanted || is_being_tried(server)
}

fn is_being_tried(server: &Server) -> bool {
    matches!(server.rung, Rung::Reconnecting | Rung::Verifying { .. })
}
