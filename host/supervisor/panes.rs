//! Opening panes, and finding them by their ids.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::any_pane::AnyPane;
use super::relay::GRACE;
use super::shared_pane::{LONGEST_GRACE, SharedPane};
use super::{Error, PaneHandle, PaneOptions, Shared, Supervisor};
use crate::pane::Input;
use crate::settings::Settings;
use crate::status::PaneStatus;

impl Shared {
    pub(super) fn settings_for(&self, options: &PaneOptions) -> Arc<Settings> {
        options.settings.clone().map_or_else(|| self.settings.read().clone(), Arc::new)
    }
}

impl Supervisor {
    /// Adds a pane. It lasts until its handle is dropped.
    pub fn open(&self, options: PaneOptions) -> Result<PaneHandle, Error> {
        let mut panes = self.0.panes.write();
        if panes.contains_key(&*options.id) {
            return Err(Error::PaneExists(options.id));
        }
        let shared_pane = self.add(&options, &mut panes);
        let generation = shared_pane.seize();
        drop(panes);
        Ok(PaneHandle::new(self.clone(), shared_pane, generation))
    }

    /// As [`Self::open`], but if the id is in use, that pane passes to the new handle, even while the old one lives.
    ///
    /// Its [session ends](PaneHandle::end_session), and it takes the settings of `options`, except that repairs
    /// which [`Self::set_auto`] has turned off stay off. It keeps its counters, and its
    /// profile with the meaning that it was opened with. The old handle is told to end its CLI, and then does nothing.
    pub fn take_over(&self, options: PaneOptions) -> PaneHandle {
        let mut panes = self.0.panes.write();
        let existing = panes.get(&*options.id).cloned();
        let shared_pane = existing.clone().unwrap_or_else(|| self.add(&options, &mut panes));
        let generation = shared_pane.seize();
        drop(panes);
        let mut handle = PaneHandle::new(self.clone(), shared_pane, generation);
        if existing.is_some() {
            handle.clear();
            let mut settings = self.0.settings_for(&options);
            if !self.auto() && !handle.shared_pane().view(|pane| pane.settings().auto) {
                Arc::make_mut(&mut settings).auto = false;
            }
            handle.feed(Input::Settings(settings));
        }
        handle
    }

    /// [Stops the pane's agent gracefully](Self::stop_gracefully), waits for its CLI to exit, and then [takes the pane over](Self::take_over).
    /// So the running turn can finish, and two CLIs never work in one place at once. An old handle that nobody drives any more
    /// is waited for only until its CLI would have been killed.
    pub async fn take_over_gracefully(&self, options: PaneOptions, grace: Duration) -> PaneHandle {
        if let Ok(pane) = self.shared_pane(&options.id) {
            let exit = pane.exits.notified();
            pane.stop(self, Some(grace));
            if pane.invocation().is_ok() {
                let _ = tokio::time::timeout(grace.min(LONGEST_GRACE) + GRACE + Duration::from_secs(1), exit)
                    .await;
            }
        }
        self.take_over(options)
    }

    fn add(&self, options: &PaneOptions, panes: &mut BTreeMap<Arc<str>, Arc<SharedPane>>) -> Arc<SharedPane> {
        let id = Arc::<str>::from(&*options.id);
        let shared_pane = Arc::new(SharedPane::new(id.clone(), options, &self.0));
        self.0.observed.lock().open(id.clone());
        panes.insert(id, shared_pane.clone());
        shared_pane
    }

    /// One pane, now.
    pub fn snapshot(&self, pane: &str) -> Result<PaneStatus, Error> {
        Ok(self.any_pane(pane)?.status())
    }

    /// Every pane, by id. Each takes a call of the policy, so with thousands, use `spawn_blocking`.
    pub fn snapshots(&self) -> Vec<PaneStatus> {
        self.all_panes().iter().map(|pane| pane.status()).collect()
    }

    pub(super) fn shared_pane(&self, pane: &str) -> Result<Arc<SharedPane>, Error> {
        self.0.panes.read().get(pane).cloned().ok_or_else(|| Error::NoPane(pane.into()))
    }

    pub(super) fn any_pane(&self, pane: &str) -> Result<Arc<dyn AnyPane>, Error> {
        self.shim().filter(|shim| shim.id() == pane).map_or_else(|| Ok(self.shared_pane(pane)? as _), Ok)
    }

    pub(super) fn all_panes(&self) -> Vec<Arc<dyn AnyPane>> {
        self.0.panes.read().values().map(|shared_pane| shared_pane.clone() as _).chain(self.shim()).collect()
    }

    pub(super) fn shim(&self) -> Option<Arc<dyn AnyPane>> {
        #[cfg(unix)]
        return self.0.shim.get().map(|shim| shim.clone() as _);
        #[cfg(not(unix))]
        return None;
    }
}
