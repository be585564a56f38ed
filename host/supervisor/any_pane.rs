//! What a supervisor does with a pane of either kind: an agent's, or a shim's.

use std::sync::Arc;

use super::Supervisor;
use super::shared_pane::SharedPane;
use crate::attach::Order;
use crate::pane::Input;
use crate::policy::Policy;
use crate::runner::Trial;
use crate::settings::Settings;
use crate::status::{HealOutcome, PaneStatus};

pub(super) type SettingsChange<'a> = &'a dyn Fn(&Arc<Settings>) -> Arc<Settings>;

pub(super) trait AnyPane: Send + Sync {
    fn id(&self) -> &str;
    fn status(&self) -> PaneStatus;
    fn settings(&self) -> Arc<Settings>;
    fn policy(&self) -> Option<Arc<Policy>>;
    /// A copy of it, as it would be with these `settings`.
    fn trial(&self, settings: &Settings) -> Trial;
    /// An error's text, cut short, without the secrets that it knows.
    fn clean(&self, text: &str) -> String;
    /// Has it adopt the policy in force.
    fn tick(self: Arc<Self>, supervisor: &Supervisor);
    fn change_settings(self: Arc<Self>, supervisor: &Supervisor, change: SettingsChange<'_>);
    fn heal(self: Arc<Self>, supervisor: &Supervisor, server: Option<&str>) -> HealOutcome;
    fn replace(self: Arc<Self>, supervisor: &Supervisor, server: &str, cuts_calls: bool);
}

impl AnyPane for SharedPane {
    fn id(&self) -> &str {
        self.id()
    }

    fn status(&self) -> PaneStatus {
        self.status()
    }

    fn settings(&self) -> Arc<Settings> {
        self.view(|pane| pane.settings().clone())
    }

    fn policy(&self) -> Option<Arc<Policy>> {
        self.view(|pane| pane.policy().cloned())
    }

    fn trial(&self, settings: &Settings) -> Trial {
        self.view(|pane| pane.trial(settings))
    }

    fn clean(&self, text: &str) -> String {
        self.view(|pane| pane.clean(text))
    }

    fn tick(self: Arc<Self>, supervisor: &Supervisor) {
        self.send(supervisor, Input::Tick);
        self.order_shims(None, &Order::Policy(0));
    }

    fn change_settings(self: Arc<Self>, supervisor: &Supervisor, change: SettingsChange<'_>) {
        self.change_and_wake(supervisor, |pane, now| {
            pane.handle(now, Input::Settings(change(pane.view().settings())))
        });
    }

    fn heal(self: Arc<Self>, supervisor: &Supervisor, server: Option<&str>) -> HealOutcome {
        self.change_and_wake(supervisor, |pane, now| pane.heal(now, server))
    }

    fn replace(self: Arc<Self>, supervisor: &Supervisor, server: &str, cuts_calls: bool) {
        self.send(supervisor, Input::Replace { server, cuts_calls });
    }
}
