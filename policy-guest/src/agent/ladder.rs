//! The ladder: what follows when a server fails, and when it comes back.

use super::cli::Answer;
use super::server::{Episode, Rung, Server, Status, Tries};
use super::step::{PATIENCE, Step};
use crate::settings::Tuning;
use crate::wit::{Cause, HealOutcome, Millis, Phase, Refusal, RefusalKind};
use crate::{LASTING, SECOND, verdict};

/// No message waits for a server whose last attempt took this long to fail.
const SLOW_FAILURE: Millis = 2 * SECOND;

impl Server {
    /// Begins an episode, or goes on with the one that is open.
    pub fn record_failure(&mut self, cause: Cause, error: &str, step: &mut Step<'_>) {
        let episode = self.episode.get_or_insert_with(|| {
            step.counters.episode += 1;
            let (number, tries) = (step.counters.episode, Tries::default());
            Episode { number, phase: Phase::Ok, cause, error: String::new(), tries, repaired: None }
        });
        if let Rung::Starting { since, .. } = self.rung {
            (episode.tries.slow, self.took) = (step.now >= since + SLOW_FAILURE, 0);
        }
        episode.tries.relapsed |= episode.repaired.take().is_some();
        episode.record(cause, error);
    }

    pub fn failed(&mut self, cause: Cause, error: &str, step: &mut Step<'_>) {
        self.record_failure(cause, error, step);
        self.climb(step);
    }

    /// Moves a server that is still down to its next rung.
    pub fn climb(&mut self, step: &mut Step<'_>) {
        let interrupted = self.interrupted.take();
        let Some(Episode { tries, cause, .. }) = &self.episode else { return };
        let &Tuning { reconnects, pause, .. } = step.settings.of(&self.name);
        let is_required = step.settings.requires(&self.name);
        let is_allowed = step.settings.repairs(&self.name) && (is_required || !self.may_leave_processes());
        // A server that starts and then dies would do the same in a new CLI.
        let restart_may_help = is_required && !self.is_dead;

        if *cause == Cause::TokenRejected || !(is_allowed || tries.asked) {
            self.give_up(step);
        } else if let Some(rung @ (Rung::ReconnectDue(_) | Rung::Down { .. })) = interrupted {
            // An attempt out of turn uses up no rung.
            self.rung = rung;
            if self.phase() == Phase::GaveUp && self.told.is_unaware() {
                self.tell_down(step);
            }
        } else if tries.restarted || tries.retries > 0 {
            self.give_up(step);
        } else if tries.reconnects < reconnects {
            self.rung = Rung::ReconnectDue(step.now + if tries.reconnects == 0 { 0 } else { pause });
            self.announce(Phase::Healing, "reconnect", step);
        } else if restart_may_help && (step.agent.restarts == 0 || tries.asked) {
            self.rung = Rung::RestartDue;
            self.announce(Phase::Restarting, "restart", step);
        } else {
            self.give_up(step);
        }
    }

    pub fn give_up(&mut self, step: &mut Step<'_>) {
        let Some(episode) = &mut self.episode else { return };
        episode.tries.asked = false;
        if episode.tries.relapsed && episode.cause == Cause::Unreachable {
            episode.cause = Cause::Flapping;
        }
        let last_step = episode.last_step();
        (self.rung, self.is_wanted, self.interrupted) = (Rung::Down { retry: None }, false, None);
        if self.announce(Phase::GaveUp, last_step, step) || self.told.is_unaware() {
            self.tell_down(step);
        }
    }

    /// The server is usable, by our doing or its own.
    pub fn working(&mut self, step: &mut Step<'_>) {
        self.is_wanted &= self.rung == Rung::Resting;
        (self.rung, self.is_dead, self.interrupted) = (Rung::Resting, false, None);
        if let Some(episode) = self.episode.as_mut().filter(|episode| episode.repaired.is_none()) {
            episode.repaired = Some(step.now);
            (episode.tries.asked, episode.tries.timed_out) = (false, false);
            let last_step = episode.last_step();
            self.announce(Phase::Ok, last_step, step);
        }
        self.tell_back(step);
    }

    /// Stops looking after a server, and closes its row if that says that a repair is under way.
    pub fn let_go(&mut self, why: &str, step: &mut Step<'_>) {
        if matches!(self.phase(), Phase::Healing | Phase::Restarting) {
            self.announce(Phase::GaveUp, why, step);
        }
        self.withdraw_note(step);
        (self.episode, self.is_wanted, self.rung) = (None, false, Rung::Resting);
    }

    /// When it stops waiting for the status after a reconnect, or for a call to reach it.
    pub fn overdue_at(&self) -> Option<Millis> {
        match self.rung {
            Rung::Verifying { at, .. } => Some(at + PATIENCE),
            Rung::Unreached { since, .. } => Some(since + LASTING),
            _ => None,
        }
    }

    /// Does what is due for this server alone. While the CLI `is_restarting`, that can't be called off.
    pub fn tend(&mut self, is_restarting: bool, step: &mut Step<'_>) {
        let is_overdue = step.has_come(self.overdue_at());
        let may_go_on = step.settings.repairs(&self.name) || self.tries(|tries| tries.asked);
        match self.rung {
            Rung::Verifying { .. } if is_overdue => self.climb(step),
            Rung::Down { .. } | Rung::ReconnectDue(_) | Rung::RestartDue | Rung::Unreached { .. }
                if self.to_replace =>
            {
                self.start_over(step);
            }
            // The model has seen its call fail, and a note that the tools are gone could be wrong by now.
            Rung::Unreached { .. } if is_overdue => drop(self.announce(Phase::GaveUp, "call", step)),
            Rung::ReconnectDue(_) if !may_go_on => self.give_up(step),
            Rung::RestartDue if !may_go_on && !is_restarting => self.give_up(step),
            Rung::Resting if self.to_replace => self.is_wanted = true,
            _ => {}
        }
        self.time_next_reconnect(step);
    }

    /// A wait that is longer than the settings now have it is cut short.
    fn time_next_reconnect(&mut self, step: &Step<'_>) {
        let Some(episode) = &self.episode else { return };
        let (settings, tuning) = (step.settings, step.settings.of(&self.name));
        let is_endless = self.is_cheap_to_try() || settings.retries_for_ever(&self.name);
        let is_retried = settings.repairs(&self.name)
            && !episode.needs_a_person()
            && !self.may_leave_processes()
            && (is_endless || episode.tries.retries < tuning.retries);
        match &mut self.rung {
            Rung::Down { retry } if is_retried => {
                let pause =
                    tuning.backoff_after(episode.tries.retries, step.seed ^ u64::from(episode.number) << 32);
                *retry = Some(retry.unwrap_or(Millis::MAX).min(step.now + pause));
            }
            Rung::Down { retry } => *retry = None,
            Rung::ReconnectDue(at) => *at = (*at).min(step.now + tuning.pause),
            _ => {}
        }
    }

    /// A person asks for a repair.
    pub fn heal(&mut self, step: &mut Step<'_>) -> HealOutcome {
        let is_left_alone = self.phase() == Phase::GaveUp || matches!(self.rung, Rung::Unreached { .. });
        if is_left_alone && self.status != Status::NeedsAuth {
            self.start_over(step);
            HealOutcome::Started
        } else if is_left_alone || self.phase() == Phase::Ok {
            HealOutcome::Connected
        } else {
            HealOutcome::AlreadyHealing
        }
    }

    fn start_over(&mut self, step: &mut Step<'_>) {
        let Some(episode) = &mut self.episode else { return };
        episode.tries = Tries { asked: true, ..Tries::default() };
        self.is_dead |= matches!(self.rung, Rung::Unreached { .. });
        (self.interrupted, self.to_replace) = (None, false);
        // A quiet reconnect that is out already needs no second one behind it.
        if self.rung != Rung::Reconnecting {
            self.rung = Rung::ReconnectDue(step.now);
        }
        self.announce(Phase::Healing, "reconnect", step);
    }

    /// A reconnect that is `in_turn` uses up a rung.
    pub fn reconnect_began(&mut self, in_turn: bool) {
        let is_costly = self.tries(|tries| tries.timed_out) || !self.is_cheap_to_try();
        match &mut self.episode {
            Some(episode) if in_turn => *episode.counter() += 1,
            episode => {
                episode.iter_mut().for_each(|episode| episode.tries.extras += u32::from(is_costly));
                self.interrupted = Some(self.rung);
            }
        }
        (self.rung, self.is_wanted, self.to_replace) = (Rung::Reconnecting, false, false);
    }

    /// With no `answer`, none has come in time.
    pub fn reconnect_ended(&mut self, answer: Option<&Answer>, took: Millis, step: &Step<'_>) {
        if self.rung != Rung::Reconnecting {
            return;
        }
        let succeeded = answer.is_some_and(Answer::succeeded);
        (self.rung, self.last_tried) = (Rung::Verifying { at: step.now, again: succeeded }, Some(step.now));
        if succeeded {
            (self.is_dead, self.took) = (false, took);
        }
        let Some(episode) = &mut self.episode else { return };
        match answer {
            Some(_) if succeeded => episode.tries.timed_out = false,
            Some(Answer { error, .. }) => {
                episode.record(verdict::cause(error, &step.settings.of(&self.name).rejected_phrases), error);
            }
            None => episode.record(Cause::TimedOut, "the reconnect got no answer"),
        }
        episode.tries.slow = !succeeded && (took >= SLOW_FAILURE || episode.tries.timed_out);
    }

    pub fn reconnect_refused(&mut self, refusal: &Refusal, step: &mut Step<'_>) {
        if self.rung != Rung::Reconnecting {
            return;
        }
        match (refusal.kind, self.interrupted.take(), &mut self.episode) {
            (RefusalKind::NotNow, Some(rung), _) => (self.rung, self.is_wanted) = (rung, true),
            (RefusalKind::NotNow, None, Some(episode)) => {
                *episode.counter() = episode.counter().saturating_sub(1);
                self.rung = match episode.phase {
                    Phase::GaveUp => Rung::Down { retry: Some(step.now) },
                    _ => Rung::ReconnectDue(step.now),
                };
            }
            (RefusalKind::ConfigChanged, interrupted, Some(episode))
                if interrupted != Some(Rung::Resting) =>
            {
                episode.tries.reconnects = 0;
                episode.record(Cause::ConfigChanged, &refusal.reason);
                self.give_up(step);
            }
            // The client has turned it off, or it was connected all along, as the status will show.
            _ => self.rung = Rung::Verifying { at: step.now, again: false },
        }
    }

    pub fn abandon_restart(&mut self, reason: &str, step: &mut Step<'_>) {
        if let (Rung::RestartDue, Some(episode)) = (self.rung, &mut self.episode) {
            // The reason goes first, as a long error is cut short.
            episode.record(episode.cause, &format!("no restart, as {reason}; {}", episode.error));
            self.give_up(step);
        }
    }
}
