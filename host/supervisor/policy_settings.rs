//! Changing the policy's own settings under running panes.

use std::path::{Path, PathBuf};
#[cfg(unix)]
use std::sync::Arc;

use serde_json::{Map, Value};

use super::any_pane::AnyPane;
use super::swap::Loader;
use super::{Event, PolicyChange, Supervisor, SwapError, blocking};
use crate::os::files::Stamp;
use crate::policy::{Policy, PolicyFault};
use crate::runner::Trial;
use crate::settings::Settings;

type Extra = Map<String, Value>;

/// For the commands: a file to follow, and how to get the policy's settings from it.
#[derive(Clone, Debug)]
pub struct SettingsFile {
    /// It need not exist.
    pub path: PathBuf,
    /// The error is for the operator.
    pub read: fn(&Path) -> Result<Extra, String>,
}

/// What is known of that file.
#[derive(Default)]
pub(super) struct Followed {
    /// None until it has been read.
    stamp: Option<Option<Stamp>>,
    /// What it has, while that is not in force. The next policy may accept it.
    pub wanted: Option<Extra>,
}

impl Supervisor {
    /// Replaces [`Settings::extra`], for later panes and for the open ones that have no other of their own.
    ///
    /// The policy checks it and takes a few steps with it on a copy of each of those. After an error nothing has changed.
    pub async fn set_policy_settings(&self, extra: Extra) -> Result<(), SwapError> {
        let (this, _) = (self.clone(), self.ready().await);
        blocking(move || {
            let mut loader = this.0.loader.lock();
            this.adopt_settings(extra).map(|()| this.follow_settings(&mut loader))
        })
        .await
    }

    /// Says whether the file has other settings for the policy than it last had, be they those in force again.
    pub(super) fn read_settings_file(&self, loader: &mut Loader) -> bool {
        let Some(file) = &self.0.options.settings_file else { return false };
        let stamp = Stamp::of(&file.path);
        if loader.settings.stamp.replace(stamp) == Some(stamp) {
            return false;
        }
        self.0.slot.set_settings_trouble(None);
        let read = (file.read)(&file.path).map_err(|error| self.refuse_settings(&error));
        let wanted = read.ok().filter(|extra| *extra != self.0.settings.read().extra);
        std::mem::replace(&mut loader.settings.wanted, wanted).is_some() || loader.settings.wanted.is_some()
    }

    /// Puts the file's settings in force, if they are not yet and the policy accepts them.
    pub(super) fn offer_settings(&self, loader: &mut Loader) {
        match loader.settings.wanted.clone().map(|extra| self.adopt_settings(extra)) {
            Some(Ok(())) => loader.settings.wanted = None,
            Some(Err(error)) => self.refuse_settings(&error.to_string()),
            None => {}
        }
    }

    fn refuse_settings(&self, why: &str) {
        let reason = format!("the new policy settings are refused, and the old ones stay: {why}");
        self.0.slot.set_settings_trouble(Some(reason.clone()));
        self.publish(Event::Policy(PolicyChange::SettingsRefused { pane: None, reason }));
    }

    fn adopt_settings(&self, extra: Extra) -> Result<(), SwapError> {
        if let Some(policy) = self.policy() {
            self.check_settings(&policy, Some(&extra))?;
            let ours = self.0.settings.read().clone();
            // A pane that has given up on the policy will try it again, and can give up again.
            let runs_it = |pane: &dyn AnyPane| pane.policy().is_none_or(|own| own.info() == policy.info());
            for pane in self
                .all_panes()
                .iter()
                .filter(|pane| pane.settings().extra == ours.extra && runs_it(&***pane))
            {
                let trial = self.try_on(&**pane, &policy, Some(&extra));
                trial.map_err(|fault| SwapError::Step { pane: pane.id().into(), fault })?;
            }
        }
        self.apply_settings(&extra);
        Ok(())
    }

    pub(super) fn apply_settings(&self, extra: &Extra) {
        let before = self.0.settings.read().extra.clone();
        self.for_each_pane(self.change_settings(|settings| {
            if settings.extra == before {
                settings.extra.clone_from(extra);
            }
        }));
        self.0.slot.set_settings_trouble(None);
        self.publish(Event::Policy(PolicyChange::SettingsChanged));
    }

    /// Whether a policy accepts what a later pane would get, with `extra` in place of ours if that is given.
    pub(super) fn check_settings(&self, policy: &Policy, extra: Option<&Extra>) -> Result<(), SwapError> {
        let mut settings = Settings::clone(&self.0.settings.read());
        extra.inspect(|extra| settings.extra.clone_from(extra));
        policy.check_settings(&(&settings).into()).map_err(SwapError::Settings)
    }

    pub(super) fn try_on(
        &self,
        pane: &dyn AnyPane,
        policy: &Policy,
        extra: Option<&Extra>,
    ) -> Result<(), PolicyFault> {
        let tried = self.trial(pane, extra).run_uncut(policy);
        tried.map_err(|fault| fault.reworded(|words| pane.clean(words)))
    }

    /// A copy of a pane, as it would be after a change to `extra`.
    fn trial(&self, pane: &dyn AnyPane, extra: Option<&Extra>) -> Trial {
        let own = pane.settings();
        match extra.filter(|_| own.extra == self.0.settings.read().extra) {
            Some(extra) => pane.trial(&Settings { extra: extra.clone(), ..Settings::clone(&own) }),
            None => pane.trial(&own),
        }
    }

    /// A copy of each pane, with the settings that a swap would try.
    #[cfg(unix)]
    pub(super) fn trials(&self) -> Vec<(String, Trial)> {
        let mut loader = self.0.loader.lock();
        if self.read_settings_file(&mut loader) {
            self.follow_settings(&mut loader);
        }
        let trial =
            |pane: Arc<dyn AnyPane>| (pane.id().into(), self.trial(&*pane, loader.settings.wanted.as_ref()));
        self.all_panes().into_iter().map(trial).collect()
    }
}
