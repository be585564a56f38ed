//! Every moment that the policy waits for.
//!
//! A timer is not set: its deadline follows from the state. So asking about one changes nothing, and the next tick
//! is simply the earliest deadline that is left at the end of a step.

use super::Planner;
use super::state::Server;
use crate::wit::Millis;

#[derive(Clone, Copy)]
pub enum Timer<'a> {
    /// The status is to be asked for.
    Status(&'a [Server]),
    /// The first message stops waiting for servers that are not required.
    HoldPatience,
    /// No further repair goes ahead of a later message.
    DemandSpent,
    /// That message goes, whatever is out.
    DemandOver,
    /// The host may be asked for a repair again.
    Backoff,
    /// The agent has been idle for long enough not to mind a long reconnect.
    Lull(&'a [Server]),
    ReconnectUnanswered,
    RestartUnanswered,
    Probe(&'a Server),
    /// The first message stops waiting for a program's first probe.
    Trial(&'a Server),
    /// Its silence has become long.
    Silence(&'a Server),
    Reconnect(&'a Server),
    /// No status has shown whether its reconnect worked.
    Unverified(&'a Server),
    /// No probe has found it back.
    StayedAway(&'a Server),
}

impl Planner<'_> {
    /// None while it does not run.
    fn deadline(&self, timer: Timer<'_>) -> Option<Millis> {
        match timer {
            Timer::Status(servers) => self.status_due(servers),
            Timer::HoldPatience => self.patience_ends(),
            Timer::DemandSpent => self.pane.demand.map(|demand| demand.spent_at()),
            Timer::DemandOver => self.pane.demand.map(|demand| demand.over_at()),
            Timer::Backoff => Some(self.pane.backoff),
            Timer::Lull(servers) => self.lull_begins().filter(|_| self.awaits_lull(servers)),
            Timer::ReconnectUnanswered => {
                self.pane.reconnect.as_ref().map(|(_, request)| request.overdue_at())
            }
            Timer::RestartUnanswered => self.pane.restart.map(|request| request.overdue_at()),
            Timer::Probe(server) => self.probe_due(server),
            Timer::Trial(server) => self.trial_ends(server),
            Timer::Silence(server) => self.silence_grows_long(server),
            Timer::Reconnect(server) => server.reconnect_due().filter(|_| !self.blocked()),
            Timer::Unverified(server) => server.verdict_overdue_at(),
            Timer::StayedAway(server) => server.away_for_good_at(),
        }
    }

    pub fn is_up(&self, timer: Timer<'_>) -> bool {
        self.deadline(timer).is_some_and(|deadline| deadline <= self.now)
    }

    /// A timer that is up and was not acted on waits for something else, which comes as an event.
    pub fn next_tick(&self, servers: &[Server]) -> Option<Millis> {
        use Timer::*;
        let of_pane = [
            Status(servers),
            HoldPatience,
            DemandSpent,
            DemandOver,
            Backoff,
            Lull(servers),
            ReconnectUnanswered,
            RestartUnanswered,
        ];
        let earliest = |timers: &[Timer<'_>]| {
            timers.iter().filter_map(|&timer| self.deadline(timer)).filter(|&at| at > self.now).min()
        };
        let of_server = |it| {
            earliest(&[Probe(it), Trial(it), Silence(it), Reconnect(it), Unverified(it), StayedAway(it)])
        };
        servers.iter().filter_map(of_server).chain(earliest(&of_pane)).min().filter(|_| self.is_reachable())
    }
}
