//! What an embedder or a person can have a running pane do.

use std::sync::Arc;
use std::time::Duration;

use super::any_pane::AnyPane;
use super::{Error, Supervisor};
use crate::pane::Input;
use crate::settings::Settings;
use crate::status::HealOutcome;

impl Supervisor {
    /// Starts the ladder over for one server, or for all that were given up on, even with `auto` off.
    pub fn heal_now(&self, pane: &str, server: Option<&str>) -> Result<HealOutcome, Error> {
        Ok(self.any_pane(pane)?.heal(self, server))
    }

    /// Tells the policy that a server is dead, on evidence of your own such as a heartbeat that has stopped.
    ///
    /// The default policy believes you, and repairs it at once, which fails any call that it is in. `reason` is
    /// shown to the operator and the agent, without the secrets that the pane knows. To repeat a report does no harm.
    /// A report about a server that the settings leave alone has no effect.
    pub fn report_dead(&self, pane: &str, server: &str, reason: &str) -> Result<(), Error> {
        let shared_pane = self.shared_pane(pane)?;
        if shared_pane.view(|view| view.observed().is_some() && !view.lacks(server)) {
            shared_pane.note_server_trees(server);
        }
        shared_pane.change_and_wake(self, |state, now| match state.view() {
            view if view.invocation().is_none() => Err(shared_pane.not_running()),
            view if view.observed().is_none() => Err(Error::NoStatusYet(pane.into())),
            view if view.lacks(server) => {
                Err(Error::UnknownServer { pane: pane.into(), server: server.into() })
            }
            _ => {
                state.handle(now, Input::Dead { server, reason });
                Ok(())
            }
        })
    }

    /// Whether a restart has taken the pane to the safe profile. It is true from when that restart is ordered, and
    /// stays so unless it is called off.
    pub fn is_safe_profile(&self, pane: &str) -> bool {
        self.shared_pane(pane).is_ok_and(|shared_pane| shared_pane.view(|pane| pane.is_safe_profile()))
    }

    /// Whether repairs are on, as the options or the last [`Self::set_auto`] have it.
    pub fn auto(&self) -> bool {
        self.0.settings.read().auto
    }

    /// Turns repairs on or off, for all panes that are open and for the default of later ones.
    pub fn set_auto(&self, auto: bool) {
        let change_pane = self.change_settings(|settings| settings.auto = auto);
        self.all_panes().into_iter().for_each(change_pane);
    }

    /// Changes the default settings, and returns what makes the same change in a pane.
    pub(super) fn change_settings(&self, change: impl Fn(&mut Settings)) -> impl Fn(Arc<dyn AnyPane>) {
        let changed = move |mut settings: Arc<Settings>| {
            change(Arc::make_mut(&mut settings));
            settings
        };
        let mut default = self.0.settings.write();
        let (before, after) = (default.clone(), changed(default.clone()));
        *default = after.clone();
        move |pane| {
            pane.change_settings(self, &|own| {
                if Arc::ptr_eq(own, &before) { after.clone() } else { changed(own.clone()) }
            });
        }
    }

    /// Has a signal sent to the pane's CLI. One that ends a process also calls off a restart. On Windows, `run`
    /// terminates the CLI for those, and drops any other.
    pub fn signal(&self, pane: &str, signal: i32) -> Result<(), Error> {
        self.shared_pane(pane)?.signal(self, signal, false);
        Ok(())
    }

    /// Stops the agent, from anywhere: its CLI gets [`Effect::Abort`](crate::Effect::Abort), and a restart is called off. Under `run`
    /// or a [`Session`](crate::Session), that is SIGTERM, and SIGKILL five seconds later. The pane stays, for the next session.
    /// A session that has yet to begin, such as a `run` that has not been polled, is not affected.
    pub fn stop(&self, pane: &str) -> Result<(), Error> {
        self.shared_pane(pane)?.stop(self, None);
        Ok(())
    }

    /// Closes the CLI's stdin, so that it exits once its turn is over. If it has not after `grace`, [`Self::stop`] follows.
    ///
    /// A prompt that is held never runs, and if the CLI begins another turn for one that it had queued, [`Self::stop`] follows at
    /// once. What the client writes from now on is dropped, so the turn can't get an answer to a permission request. The client gets all of the CLI's output. `run` returns [`Exit::Cli`](crate::Exit::Cli) if
    /// the CLI has exited in time.
    pub fn stop_gracefully(&self, pane: &str, grace: Duration) -> Result<(), Error> {
        self.shared_pane(pane)?.stop(self, Some(grace));
        Ok(())
    }
}
