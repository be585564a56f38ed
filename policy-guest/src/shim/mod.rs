//! One step in a shim, which has one server and reports the facts about it.
//!
//! | File | Decides |
//! |---|---|
//! | `exited` | What follows from an exit, and whether to start a process now |
//! | `starts` | When each start is due |
//! | `running` | When a slow start is an outage, and when a silent process is shown, set aside or cut |
//! | `lazy` | When a lazy server can do without a process, and when an idle one is stopped |
//! | `reload` | When a server whose files have changed is restarted |
//! | `waiting` | How long a request waits, and what it gets then |
//! | `outage` | What the operator is told |

mod exited;
mod lazy;
mod outage;
mod reload;
mod running;
pub mod snapshot;
mod starts;
mod waiting;

use postcard_schema::Schema;
use serde::{Deserialize, Serialize};

use self::outage::Outage;
use self::reload::Reloads;
use crate::SECOND;
use crate::settings::Settings;
use crate::wit::{Action, Context, Event, HealAnswer, HealOutcome, Millis, ProcessState, Shim};

#[derive(Default, Serialize, Deserialize, Schema)]
pub struct State {
    /// The server's name and Claude Code's word for its state, as of the last step. Only snapshots need them.
    server: String,
    status: String,
    /// Whether a call would have the server started, as of the last step.
    awaits_call: bool,
    /// The number of the last process whose exit has been dealt with.
    last_exit: u32,
    episodes: u32,
    outage: Option<Outage>,
    /// Since when the server has been wanted back with no request waiting, as it is required or relied on.
    wanted_since: Option<Millis>,
    /// It has exited again soon after such a start, and no process has lasted since.
    has_relapsed: bool,
    /// A call has failed after all the starts that it buys, and no process has been up since.
    has_failed_a_call: bool,
    /// A person wants a new process, or the server's files have changed.
    is_asked_for: bool,
    reloads: Reloads,
    /// The number of the latest process, and when it was first seen.
    started: (u32, Millis),
    /// It has given no sign of life for `silence-seconds`.
    is_silent: bool,
    /// No process is asked for before this, because the host has refused something.
    not_before: Millis,
}

/// What one step knows, and what it has decided so far.
struct Step<'a> {
    now: Millis,
    seed: u64,
    settings: &'a Settings<'a>,
    facts: &'a Shim,
    state: &'a mut State,
    actions: Vec<Action>,
    tick_at: Option<Millis>,
}

/// Returns the actions, and when the next tick is wanted.
pub fn step(
    state: &mut State,
    facts: &Shim,
    settings: &Settings<'_>,
    &Context { now, seed, .. }: &Context,
    event: &Event,
) -> (Vec<Action>, Option<Millis>) {
    (state.server, state.status) = (facts.server.clone(), snapshot::status(facts.state).into());
    state.has_failed_a_call |= facts.failed_starts.timed_out_a_call;
    state.has_failed_a_call &= facts.state != ProcessState::Up;
    if state.started.0 != facts.process {
        state.started = (facts.process, now);
    }
    let mut step = Step { now, seed, settings, facts, state, actions: Vec::new(), tick_at: None };
    step.state.awaits_call = facts.state == ProcessState::Exited && (step.repairs() || facts.is_remote);
    match event {
        Event::Replace(_) => step.state.is_asked_for = true,
        Event::Refusal(_) => step.state.not_before = now + SECOND,
        Event::HealNow(heal) => {
            let outcome = step.heal();
            step.actions.push(Action::AnswerHeal(HealAnswer { token: heal.token, outcome }));
        }
        _ => {}
    }
    step.reload_if_due();
    match (facts.state, &facts.last_exit) {
        (ProcessState::Dormant, _) => step.tend_dormant(),
        (ProcessState::Exited, Some(exit)) => {
            let is_given_up = step.tend_exited(exit);
            step.end_waits(is_given_up);
        }
        _ => {
            step.tend_running();
            step.end_waits(false);
        }
    }
    (step.actions, step.tick_at)
}

impl Step<'_> {
    fn heal(&mut self) -> HealOutcome {
        let is_replaceable = self.state.is_silent && self.facts.calls.is_empty();
        match self.facts.state {
            ProcessState::Starting if !is_replaceable => HealOutcome::AlreadyHealing,
            ProcessState::Up | ProcessState::Dormant if !is_replaceable => HealOutcome::Connected,
            _ => {
                self.state.is_asked_for = true;
                HealOutcome::Started
            }
        }
    }

    /// Whether a process may be started or ended when no person has asked.
    fn repairs(&self) -> bool {
        self.settings.repairs(&self.facts.server)
    }

    fn new_process(&mut self) {
        if self.has_come(self.state.not_before) {
            self.state.is_asked_for = false;
            self.state.outage.iter_mut().for_each(|outage| outage.reconnects += 1);
            let has_exited = self.facts.state == ProcessState::Exited;
            self.actions.push(if has_exited { Action::Start } else { Action::SetAside });
        }
    }

    /// Whether that time has come. If not, a tick is asked for then.
    fn has_come(&mut self, at: Millis) -> bool {
        if at > self.now {
            self.tick_at = Some(self.tick_at.map_or(at, |earlier| earlier.min(at)));
        }
        at <= self.now
    }
}
