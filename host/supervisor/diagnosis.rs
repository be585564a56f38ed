//! Gathering a diagnosis's evidence: from the pane, its configs and the CLI's logs.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::history_writer::Inquiry;
use super::shared_pane::SharedPane;
use super::{Error, Supervisor, blocking};
use crate::claude::config;
use crate::claude::logs::Log;
use crate::diagnose::{Diagnosis, Watched, diagnose, explain, hidden_servers};
use crate::status::{Notice, Problem};

impl Supervisor {
    /// What is wrong with a pane, and how to fix it. This reads its configs and the CLI's logs.
    pub async fn diagnose(&self, pane: &str) -> Result<Vec<Problem>, Error> {
        let mut problems = match self.shims_problems(pane) {
            Some(problems) => problems,
            None => self.diagnose_with(pane, Watched::default()).await?.problems,
        };
        let shared = self.0.clone();
        problems.extend(blocking(move || shared.own_check.get()?()).await);
        Ok(problems)
    }

    #[cfg_attr(not(unix), allow(unused_variables, reason = "there are no shims"))]
    fn shims_problems(&self, pane: &str) -> Option<Vec<Problem>> {
        #[cfg(unix)]
        return self
            .0
            .shim
            .get()
            .filter(|shim| super::any_pane::AnyPane::id(&***shim) == pane)
            .map(|shim| shim.problems());
        #[cfg(not(unix))]
        return None;
    }

    /// Adds a check of the caller's own to each [`Self::diagnose`]. It may block. Only the first is taken.
    #[doc(hidden)]
    pub fn also_check(&self, check: impl Fn() -> Option<Problem> + Send + Sync + 'static) {
        let _ = self.0.own_check.set(Box::new(check));
    }

    /// What is wrong with an agent's pane, given more evidence.
    #[doc(hidden)]
    pub async fn diagnose_with(&self, pane: &str, watched: Watched) -> Result<Diagnosis, Error> {
        let shared_pane = self.shared_pane(pane)?;
        let cli = shared_pane.invocation()?;
        let mut configs = shared_pane.configs(false).await?;
        blocking(move || {
            configs.unloaded.extend(config::misplaced(&cli));
            let hidden_in = |file: &PathBuf| hidden_servers(file, &config::text_of(file), "mcpServers");
            let hidden: Vec<_> = configs.files.iter().flat_map(hidden_in).collect();
            let facts =
                shared_pane.view(|pane| pane.facts()).ok_or_else(|| shared_pane.not_running())?.with(configs);
            let deadline = Instant::now() + Duration::from_millis(1500);
            let of_shims = shared_pane.view(|pane| pane.stderr_by_server());
            let log = |server: &str, needs_stderr| match of_shims.get(server) {
                Some(stderr) => Log::of_shim(stderr),
                None if needs_stderr => Log::with_stderr(&cli, server, shared_pane.began(), deadline),
                None => Log::read(&cli, server, shared_pane.began()),
            };
            let mut diagnosis = diagnose(shared_pane.status(), &facts, &watched, log);
            let is_wanted =
                |it: &Problem| it.server.as_ref().is_none_or(|name| !facts.settings.leaves_alone(name));
            diagnosis.problems.extend(hidden.into_iter().filter(is_wanted));
            Ok(diagnosis)
        })
        .await
    }
}

/// The pane is looked at now, as the server may be back in a moment, or the CLI gone. Nothing waits for the CLI's log.
pub(super) fn inquire(shared_pane: &SharedPane, notice: &Notice) -> Option<Inquiry> {
    let (facts, query) = shared_pane.view(|pane| pane.facts().zip(pane.config_query(false)))?;
    let (status, began, notice) = (shared_pane.status(), shared_pane.began(), notice.clone());
    let stderr = shared_pane.view(|pane| pane.stderr_by_server()).remove(&notice.server);
    Some(Box::new(move || {
        let facts = facts.with(config::read(&query, &[], began));
        explain(&notice, &status, &facts, |server, _| {
            stderr.as_deref().map_or_else(|| Log::read(&query.invocation, server, began), Log::of_shim)
        })
    }))
}
