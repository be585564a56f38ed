//! The ladder: what follows when a server fails, and when it comes back.

use super::Planner;
use super::state::{Episode, Liveness, Rung, Server, Status, Transport, Tries};
use super::timers::Timer;
use crate::SECOND;
use crate::quote::shorten;
use crate::settings::Tuning;
use crate::wit::{Action, Cause, Heal, HealAnswer, HealOutcome, Millis, Phase};
use crate::{LASTING, verdict};

/// How long the probe that follows a pause has to find a server back.
const PROBE_WINDOW: Millis = 5 * SECOND;

pub const SLOW_FAILURE: Millis = 2 * SECOND;

impl Planner<'_> {
    /// Begins an episode, or goes on with the one that is open.
    pub fn open_episode<'s>(&mut self, server: &'s mut Server, cause: Cause) -> &'s mut Episode {
        server.episode.get_or_insert_with(|| {
            self.pane.episodes += 1;
            Episode {
                number: self.pane.episodes,
                phase: Phase::Ok,
                cause,
                error: String::new(),
                tries: Tries::default(),
                repaired: None,
            }
        })
    }

    pub fn failed(&mut self, server: &mut Server, cause: Cause, error: &str) {
        let mut slow = None;
        if let Rung::Starting { since, .. } = server.rung {
            slow = Some(self.now >= since + SLOW_FAILURE);
            // The time spent waiting for a start that failed says nothing of how long a good one takes.
            server.had_fair_start |= std::mem::take(&mut server.took) >= SLOW_FAILURE;
        }
        server.had_fair_start |= cause == Cause::TimedOut && !server.limited;
        server.liveness.stuck = false;
        let limited = server.limited;
        let episode = self.open_episode(server, cause);
        episode.tries.relapsed |= episode.repaired.take().is_some();
        episode.tries.slow = slow.unwrap_or(episode.tries.slow);
        episode.record_attempt(cause, error, limited);
        self.climb(server);
    }

    /// Moves a server that is still down to its next rung.
    pub fn climb(&mut self, server: &mut Server) {
        let Some(Episode { tries, cause, .. }) = &server.episode else { return };
        let in_backoff = tries.retries > 0;
        // A server that starts and then dies would do the same in a new CLI.
        let restart_may_help = self.settings.requires(&server.name) && !server.liveness.dead;
        let interrupted = server.interrupted.take();
        let &Tuning { reconnects, pause, .. } = self.settings.of(&server.name);

        if *cause == Cause::TokenRejected || !(self.settings.repairs(&server.name) || tries.asked) {
            self.give_up(server);
        } else if let Some(rung @ (Rung::ReconnectDue(_) | Rung::Down { .. })) = interrupted {
            // An attempt out of turn uses up no rung.
            server.rung = rung;
            if server.phase() == Phase::GaveUp && !server.agent_told && server.note.is_none() {
                self.tell_down(server);
            }
        } else if tries.restarted || in_backoff || (server.liveness.away && tries.relapsed) {
            self.give_up(server);
        } else if server.liveness.away {
            server.rung = Rung::ReconnectDue(self.now + pause);
            self.announce(server, Phase::Healing, "probe");
        } else if tries.reconnects < reconnects || server.was_cut_short() {
            let pause = if tries.reconnects == 0 { 0 } else { pause };
            server.rung = Rung::ReconnectDue(self.now + pause);
            self.announce(server, Phase::Healing, "reconnect");
        } else if restart_may_help && (self.agent.restarts == 0 || tries.asked) {
            server.rung = Rung::RestartDue;
            self.announce(server, Phase::Restarting, "restart");
        } else {
            self.give_up(server);
        }
    }

    pub fn give_up(&mut self, server: &mut Server) {
        let Some(episode) = &mut server.episode else { return };
        episode.tries.asked = false;
        if episode.tries.relapsed && matches!(episode.cause, Cause::Unreachable | Cause::Frozen) {
            episode.cause = Cause::Flapping;
        }
        let step = episode.last_step();
        server.rung = Rung::Down { retry: None };
        (server.wanted, server.interrupted) = (false, None);
        if self.announce(server, Phase::GaveUp, step) {
            self.tell_down(server);
        }
    }

    /// The server is usable, by our doing or its own.
    pub fn working(&mut self, server: &mut Server) {
        server.wanted &= server.rung == Rung::Resting;
        server.rung = Rung::Resting;
        (server.liveness.dead, server.liveness.away, server.liveness.reported) = (false, false, false);
        (server.had_fair_start, server.interrupted, server.liveness.stuck) = (true, None, false);
        if let Some(episode) = server.episode.as_mut().filter(|episode| episode.repaired.is_none()) {
            episode.repaired = Some(self.now);
            episode.tries.asked = false;
            (episode.tries.timed_out, episode.tries.turned_away) = (false, false);
            let step = episode.last_step();
            self.announce(server, Phase::Ok, step);
        }
        self.tell_back(server);
    }

    /// Only a person can sign in. That is news only if a repair was under way or has just ended.
    pub fn needs_sign_in(&mut self, server: &mut Server) {
        match &mut server.episode {
            Some(episode) => {
                episode.repaired = None;
                episode.record(Cause::SignInNeeded, "it needs a person to sign in");
                self.give_up(server);
            }
            None => server.rung = Rung::Resting,
        }
    }

    /// A bridge to a remote server says only on its stderr that it was turned away.
    pub fn stderr_matches(&mut self, server: &mut Server, phrases: &[String]) {
        let own = &self.settings.of(&server.name).phrases;
        if let Some(phrase) = phrases.iter().find(|phrase| verdict::is_plain_rejection(phrase, own))
            && let Some(episode) = server.episode.as_mut().filter(|episode| episode.repaired.is_none())
            && matches!(episode.cause, Cause::Failed | Cause::TimedOut)
        {
            episode.record(Cause::TokenRejected, &format!("it exits, with \"{phrase}\" on its stderr"));
            episode.tries.turned_away = true;
            if matches!(server.rung, Rung::ReconnectDue(_) | Rung::Down { .. }) {
                self.give_up(server);
            }
        }
    }

    /// Stops looking after a server, and closes its row if that says that a repair is under way.
    pub fn let_go(&mut self, server: &mut Server, why: &str) {
        if matches!(server.phase(), Phase::Healing | Phase::Restarting) {
            self.announce(server, Phase::GaveUp, why);
        }
        self.withdraw_note(server);
        (server.episode, server.wanted) = (None, false);
        server.rung = Rung::Resting;
    }

    /// Starts and stops repairs as `auto` is switched, and times the quiet reconnects.
    /// A wait that is longer than the settings now have it is cut short.
    pub fn follow_settings(&mut self, server: &mut Server) {
        let Some(episode) = &server.episode else { return };
        let auto = self.settings.repairs(&server.name);
        let under_way = matches!(server.rung, Rung::ReconnectDue(_))
            || (server.rung == Rung::RestartDue && self.pane.restart.is_none());
        if self.is_up(Timer::StayedAway(server)) || (under_way && !auto && !episode.tries.asked) {
            return self.give_up(server);
        }
        let tuning = self.settings.of(&server.name);
        let is_endless = server.is_cheap_to_try() || self.settings.retries_for_ever(&server.name);
        let hopeless = episode.needs_a_person()
            || server.liveness.away
            || (!is_endless && episode.tries.retries >= tuning.retries);
        match &mut server.rung {
            Rung::Down { retry } if auto && !hopeless => {
                let pause =
                    tuning.backoff_after(episode.tries.retries, self.seed ^ u64::from(episode.number) << 32);
                *retry = Some(retry.unwrap_or(Millis::MAX).min(self.now + pause));
            }
            Rung::Down { retry } => *retry = None,
            Rung::ReconnectDue(at) => *at = (*at).min(self.now + tuning.pause),
            _ => {}
        }
    }

    pub fn heal(&mut self, heal: &Heal, servers: &mut [Server], reachable: bool) {
        let outcome = if reachable && self.pane.reported {
            let chosen = servers
                .iter_mut()
                .filter(|server| heal.server.as_ref().is_none_or(|name| *name == server.name));
            // The outcomes are declared in their order of precedence.
            let first = chosen.map(|server| self.start_over(server)).min();
            first.unwrap_or(if heal.server.is_some() {
                HealOutcome::NoStatusYet
            } else {
                HealOutcome::Connected
            })
        } else {
            HealOutcome::NoStatusYet
        };
        self.actions.push(Action::AnswerHeal(HealAnswer { token: heal.token, outcome }));
    }

    fn start_over(&mut self, server: &mut Server) -> HealOutcome {
        if server.liveness.stuck && self.is_in_call(server) {
            return HealOutcome::Connected;
        } else if server.seems_frozen() {
            server.examine();
            server.liveness.is_asked_for = true;
            return HealOutcome::Started;
        }
        match server.phase() {
            Phase::GaveUp if server.status != Status::NeedsAuth => {
                self.restart_ladder(server);
                HealOutcome::Started
            }
            Phase::Ok | Phase::GaveUp => {
                // Whoever asks may know more than the last probe did.
                server.liveness.last_probe = None;
                HealOutcome::Connected
            }
            _ => HealOutcome::AlreadyHealing,
        }
    }

    /// Carries out a wish for a reconnect. For a server that looks well, that is no episode.
    pub fn replace(&mut self, server: &mut Server) {
        match server.rung {
            _ if !server.to_replace => return,
            Rung::Resting => server.wanted = true,
            Rung::Down { .. } | Rung::ReconnectDue(_) | Rung::RestartDue => self.restart_ladder(server),
            _ => return,
        }
        server.to_replace = false;
    }

    fn restart_ladder(&mut self, server: &mut Server) {
        let Some(episode) = &mut server.episode else { return };
        episode.tries = Tries { asked: true, ..Tries::default() };
        (server.liveness.away, server.interrupted) = (false, None);
        // A quiet reconnect that is out already needs no second one behind it.
        if server.rung != Rung::Reconnecting {
            server.rung = Rung::ReconnectDue(self.now);
        }
        self.announce(server, Phase::Healing, "reconnect");
    }
}

impl Server {
    pub fn phase(&self) -> Phase {
        let Liveness { suspect, refused, silence, .. } = self.liveness;
        let in_doubt = suspect || refused || silence.is_some_and(|silence| silence.long);
        let unsure = in_doubt || self.wanted || self.rung != Rung::Resting;
        match self.episode.as_ref().map_or(Phase::Ok, |episode| episode.phase) {
            Phase::Ok if unsure => Phase::Checking,
            phase => phase,
        }
    }

    pub fn away_for_good_at(&self) -> Option<Millis> {
        let Rung::ReconnectDue(at) = self.rung else { return None };
        self.liveness.away.then_some(at + PROBE_WINDOW)
    }

    /// Whether a reconnect starts no program and can lock no account.
    pub fn is_cheap_to_try(&self) -> bool {
        let doubtful = self.episode.as_ref().is_some_and(|episode| verdict::may_be_rejection(&episode.error));
        self.transport == Transport::Remote && !doubtful
    }

    /// Whether its last attempt ran into our limit, when nothing yet shows that the CLI's is too short too.
    pub fn was_cut_short(&self) -> bool {
        self.limited
            && !self.had_fair_start
            && self.episode.as_ref().is_some_and(|episode| episode.tries.timed_out)
    }

    /// Forgets the episode if a check begun at `checked` shows that its repair has lasted.
    pub fn found_alive(&mut self, checked: Millis) {
        self.episode.take_if(|episode| episode.repaired.is_some_and(|at| checked >= at + LASTING));
    }
}

impl Episode {
    pub fn record(&mut self, cause: Cause, error: &str) {
        if self.tries.turned_away {
            return;
        }
        self.cause = cause;
        self.tries.timed_out = cause == Cause::TimedOut;
        self.error = shorten(if error.is_empty() { "it failed, and the CLI gave no reason" } else { error });
    }

    /// Running into a limit of our own says less than any earlier failure.
    pub fn record_attempt(&mut self, cause: Cause, error: &str, is_limited: bool) {
        if is_limited && cause == Cause::TimedOut && self.cause == Cause::Failed && !self.error.is_empty() {
            self.tries.timed_out = true;
        } else {
            self.record(cause, error);
        }
    }

    pub fn needs_a_person(&self) -> bool {
        matches!(self.cause, Cause::TokenRejected | Cause::SignInNeeded)
    }

    fn last_step(&self) -> &'static str {
        match self.tries {
            Tries { retries: 1.., .. } => "reconnect",
            Tries { restarted: true, .. } => "restart",
            Tries { reconnects: 1.., .. } => "reconnect",
            Tries { .. } => "none",
        }
    }
}
