//! Changing the policy under running panes.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::any_pane::AnyPane;
use super::policy_settings::Followed;
use super::{Event, PolicyChange, Supervisor, blocking};
use crate::history::Place;
use crate::os::files::{Stamp, read_bounded};
use crate::os::processes::return_freed_memory;
use crate::policy::{LoadError, Policy, PolicyFault, PolicyInfo, Runtime, limits};

/// The file is polled, because inotify instances run out at 128 processes.
const LOOK_EVERY: Duration = Duration::from_secs(2);

const SPREAD_BATCH: usize = 16;

/// Why the policy, or its settings, did not change.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum SwapError {
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error("it can't take over the agent or shim `{pane}`: {fault}")]
    Adopt { pane: String, fault: PolicyFault },
    #[error(transparent)]
    Settings(PolicyFault),
    #[error("the policy would fail in the agent or shim `{pane}`: {fault}")]
    Step { pane: String, fault: PolicyFault },
    #[error("it can't be read: {0}")]
    Read(io::Error),
    #[error("the policy file {} is not used: {cause}", path.display())]
    File { path: PathBuf, cause: Box<SwapError> },
}

/// A swap that has happened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Swapped {
    /// The policy that is now in force.
    pub policy: PolicyInfo,
    /// How many panes run it.
    pub panes: usize,
}

#[derive(Default)]
pub(super) struct Loader {
    /// The compiler and the built-in policy, once they have been set up.
    ready: Option<(Runtime, Arc<Policy>)>,
    /// The policy file as it was last read; none if it was not there.
    stamp: Option<Stamp>,
    pub settings: Followed,
}

impl Supervisor {
    /// Waits for the first policy. After an error about the policy file, the built-in policy runs.
    pub async fn ready(&self) -> Result<(), Arc<SwapError>> {
        let mut started = self.0.started.subscribe();
        let result = started.wait_for(Option::is_some).await.expect("we hold the sender").clone();
        result.unwrap_or(Ok(()))
    }

    /// The built-in policy lacks the operator's restrictions. So it pages if that runs in the place of a file that is refused.
    #[doc(hidden)]
    pub async fn page_if_refused(self, pane: String, cwd: PathBuf) {
        if let Err(error) = self.ready().await
            && let SwapError::File { .. } = *error
        {
            self.0.history_writer.policy_failed(pane, Place::new(&cwd, None, None), error.to_string());
        }
    }

    /// The policy in force; none until [`Self::ready`].
    pub fn policy(&self) -> Option<Arc<Policy>> {
        self.0.slot.current()
    }

    /// Compiles a policy, has it check the settings and take a few steps on a copy of every pane, and then puts it
    /// in force for all panes at once. Timers and episodes carry on.
    pub async fn swap_policy(&self, bytes: Vec<u8>) -> Result<Swapped, SwapError> {
        let this = self.clone();
        blocking(move || {
            let mut loader = this.0.loader.lock();
            let (runtime, builtin) = this.tools(&mut loader)?;
            this.switch(&mut loader, builtin, runtime.load(&bytes)?, false)
        })
        .await
    }

    /// Goes back to the policy before, if there is one. No pane can refuse.
    pub async fn rollback_policy(&self) -> Option<Swapped> {
        let this = self.clone();
        blocking(move || {
            let _one_swap_at_a_time = this.0.loader.lock();
            this.0.slot.roll_back().map(|policy| this.announce(&policy))
        })
        .await
    }

    /// Reads the policy file and the settings now. With `force`, as for a rollback, no pane can refuse the policy.
    pub(super) async fn reload_policy(&self, force: bool) -> Result<Swapped, SwapError> {
        let this = self.clone();
        blocking(move || {
            let mut loader = this.0.loader.lock();
            this.read_settings_file(&mut loader);
            this.load_file(&mut loader, force)
        })
        .await
    }

    /// For a shim that runs the policy of its pane. That has been tried there, so no trial can refuse it here.
    #[cfg(unix)]
    pub(super) async fn take_policy(&self, bytes: Vec<u8>) {
        let this = self.clone();
        blocking(move || {
            let mut loader = this.0.loader.lock();
            let Ok((runtime, builtin)) = this.tools(&mut loader) else { return };
            let policy =
                if bytes == crate::policy::BUILTIN { Ok(builtin.clone()) } else { runtime.load(&bytes) };
            match policy {
                Ok(policy) => drop(this.switch(&mut loader, builtin, policy, true)),
                Err(error) => this.strand(&error),
            }
            return_freed_memory();
        })
        .await;
    }

    pub(super) fn load_and_watch_policy(&self) {
        let (first, shared) = (self.clone(), Arc::downgrade(&self.0));
        self.0.runtime.spawn(async move {
            let result = first.reload_policy(true).await.map(drop).map_err(Arc::new);
            first.0.started.send_replace(Some(result));
            drop(first);
            loop {
                tokio::time::sleep(LOOK_EVERY).await;
                let Some(this) = shared.upgrade().map(Self) else { return };
                // Even a look at a file can hang, on a network home.
                blocking(move || this.look_at_files()).await;
            }
        });
    }

    fn look_at_files(&self) {
        #[cfg(unix)]
        self.restore_socket();
        let stamp = self.0.options.policy_file.as_deref().and_then(Stamp::of);
        let Some(mut loader) = self.0.loader.try_lock() else { return };
        let has_new_settings = self.read_settings_file(&mut loader);
        if loader.stamp != stamp {
            // The outcome has been published.
            let _ = self.load_file(&mut loader, false);
        } else if has_new_settings {
            self.follow_settings(&mut loader);
        }
    }

    /// New settings may be what a policy file that is not in force has lacked.
    pub(super) fn follow_settings(&self, loader: &mut Loader) {
        match self.0.slot.trouble().and(self.0.options.policy_file.as_ref()) {
            Some(_) => drop(self.load_file(loader, false)),
            None => self.offer_settings(loader),
        }
    }

    fn tools(&self, loader: &mut Loader) -> Result<(Runtime, Arc<Policy>), LoadError> {
        if let Some(ready) = &loader.ready {
            return Ok(ready.clone());
        }
        let set_up = AssertUnwindSafe(|| {
            let runtime = Runtime::new(self.0.options.cache_dir.as_deref())?;
            runtime.builtin().map(|builtin| (runtime, builtin))
        });
        let ready =
            catch_unwind(set_up).unwrap_or_else(|_| Err(LoadError::Engine("the compiler crashed".into())));
        Ok(loader.ready.insert(ready.inspect_err(|error| self.strand(error))?).clone())
    }

    /// Panes must not wait for a policy that will never come.
    fn strand(&self, error: &LoadError) {
        self.0.slot.set_trouble(Some(format!("no policy can be loaded, so nothing is repaired: {error}")));
        self.spread_policy();
    }

    fn load_file(&self, loader: &mut Loader, force: bool) -> Result<Swapped, SwapError> {
        let loaded = self.switch_to_file(loader, force);
        self.offer_settings(loader);
        return_freed_memory();
        loaded
    }

    fn switch_to_file(&self, loader: &mut Loader, force: bool) -> Result<Swapped, SwapError> {
        loader.stamp = self.0.options.policy_file.as_deref().and_then(Stamp::of);
        let (runtime, builtin) = self.tools(loader)?;
        let Some(path) = self.0.options.policy_file.as_deref() else {
            return self.switch(loader, builtin.clone(), self.policy().unwrap_or(builtin), true);
        };
        let result = match read_policy(path) {
            Ok(None) => self.switch(loader, builtin.clone(), builtin.clone(), true),
            Ok(Some(bytes)) => runtime
                .load(&bytes)
                .map_err(Into::into)
                .and_then(|policy| self.switch(loader, builtin.clone(), policy, force)),
            Err(error) => Err(SwapError::Read(error)),
        };
        result.map_err(|cause| {
            let error = SwapError::File { path: path.into(), cause: cause.into() };
            if self.policy().is_none() {
                self.0.slot.install([builtin]);
                self.spread_policy();
            }
            self.0.slot.set_trouble(Some(error.to_string()));
            self.publish(Event::Policy(PolicyChange::Refused { reason: error.to_string() }));
            error
        })
    }

    fn switch(
        &self,
        loader: &mut Loader,
        builtin: Arc<Policy>,
        policy: Arc<Policy>,
        force: bool,
    ) -> Result<Swapped, SwapError> {
        let Some(current) = self.policy() else {
            self.0.slot.install([builtin, policy.clone()]);
            return Ok(Swapped { policy: policy.info().clone(), panes: self.spread_policy() });
        };
        if current.info() == policy.info() && !self.0.slot.is_shunned() {
            self.0.slot.set_trouble(None);
            return Ok(Swapped { policy: policy.info().clone(), panes: self.all_panes().len() });
        }
        if force {
            self.0.slot.replace(policy.clone());
        } else {
            let wanted = loader.settings.wanted.as_ref();
            self.check_settings(&policy, wanted)?;
            for pane in self.all_panes() {
                let trial = self.try_on(&*pane, &policy, wanted);
                trial.map_err(|fault| SwapError::Adopt { pane: pane.id().into(), fault })?;
            }
            self.0.slot.install([policy.clone()]);
            // It was tried with these, so its first step must have them.
            loader.settings.wanted.take().inspect(|extra| self.apply_settings(extra));
        }
        Ok(self.announce(&policy))
    }

    fn announce(&self, policy: &Policy) -> Swapped {
        self.publish(Event::Policy(PolicyChange::Swapped { now: policy.info().clone() }));
        Swapped { policy: policy.info().clone(), panes: self.spread_policy() }
    }

    /// Has each pane adopt the policy in force, if it has not done so by itself, and counts them.
    pub(super) fn spread_policy(&self) -> usize {
        self.for_each_pane(|pane| pane.tick(self))
    }

    /// For a blocking thread. That makes each change, but what follows from it falls to the panes' own tasks. So it
    /// lets the runtime catch up after every few panes, or other panes' lines would queue behind that work.
    pub(super) fn for_each_pane(&self, change: impl Fn(Arc<dyn AnyPane>)) -> usize {
        let panes = self.all_panes();
        for (index, batch) in panes.chunks(SPREAD_BATCH).enumerate() {
            if index > 0 {
                let _ = self.0.runtime.block_on(self.0.runtime.spawn(async {}));
            }
            batch.iter().cloned().for_each(&change);
        }
        panes.len()
    }
}

fn read_policy(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match read_bounded(path, limits::FILE_BYTES) {
        // A dangling symlink is a mount in the middle of an update, not a wish for the built-in policy.
        Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => Ok(None),
        read => read.map(Some),
    }
}
