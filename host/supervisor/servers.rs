//! Which servers each pane has, lacks or has lost, and loading or replacing them live.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Error, Supervisor};
use crate::claude::config::{Entry, Fingerprint};
use crate::launch::{self, Row};
use crate::observed::Observation;
use crate::pane::{Input, SyncedEntry};
use crate::policy::types::CatalogRow;

const LOAD_LIMIT: Duration = Duration::from_secs(120);

/// A row that was written to a `.mcp.json`, without its config.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Written {
    row: CatalogRow,
    fingerprint: Fingerprint,
    /// The file had another config under its name.
    #[serde(default)]
    is_replaced: bool,
}

impl Written {
    pub(super) fn of(row: &Row, is_replaced: bool) -> Self {
        Self { row: row.summary(), fingerprint: Fingerprint::of(&row.name, &row.config), is_replaced }
    }
}

impl Supervisor {
    /// The servers that a pane's running CLI has reported.
    pub fn observed(&self, pane: &str) -> Option<Observation> {
        self.0.observed.lock().get(pane).cloned()
    }

    /// The same for every pane that has a report.
    pub fn all_observed(&self) -> BTreeMap<String, Observation> {
        self.0.observed.lock().all()
    }

    /// The global `rows` that the pane's CLI does not report, sorted.
    pub fn missing_servers(&self, pane: &str, rows: &[&Row]) -> Result<Vec<String>, Error> {
        self.missing_among(pane, &rows.iter().map(|row| row.summary()).collect::<Vec<_>>())
    }

    fn missing_among(&self, pane: &str, rows: &[CatalogRow]) -> Result<Vec<String>, Error> {
        let (own, reported) =
            self.shared_pane(pane)?.view(|pane| (pane.policy().cloned(), pane.observed().map(<[_]>::to_vec)));
        let policy = own.or_else(|| self.policy()).ok_or(Error::NoPolicy)?;
        Ok(launch::missing_among(&policy, rows, reported.as_deref())?)
    }

    /// Call it once you have [written](launch::sync) `rows` to the pane's `.mcp.json`. It approves exactly
    /// those configs, has the running CLI load the ones that it lacks, and returns what is still missing.
    pub async fn load_missing(&self, pane: &str, rows: &[&Row]) -> Result<Vec<String>, Error> {
        self.load_written(pane, &rows.iter().map(|row| Written::of(row, false)).collect::<Vec<_>>()).await
    }

    pub(super) async fn load_written(&self, pane: &str, written: &[Written]) -> Result<Vec<String>, Error> {
        let shared_pane = self.shared_pane(pane)?;
        let entry = |Written { row, fingerprint, is_replaced }: &Written| SyncedEntry {
            name: row.name.clone(),
            fingerprint: *fingerprint,
            is_replaced: *is_replaced,
        };
        shared_pane.send(self, Input::Synced(written.iter().map(entry).collect()));
        let rows: Vec<_> = written.iter().map(|written| written.row.clone()).collect();
        let missing = self.missing_among(pane, &rows)?;
        let loaded = shared_pane.next_load();
        shared_pane.send(self, Input::Load(missing));
        let loaded = tokio::time::timeout(LOAD_LIMIT, loaded).await;
        loaded.ok().and_then(Result::ok).ok_or_else(|| Error::StillLoading(pane.into()))
    }

    /// Has a server reconnected once it has no call, however well it looks, and even with `auto` off. That is how one
    /// that is [outdated](crate::PaneStatus::outdated) gets its new config. Any state that its process holds is lost.
    pub fn reconnect(&self, pane: &str, server: &str) -> Result<(), Error> {
        self.replace(pane, server, false)
    }

    /// As [`Self::reconnect`], but at once: **its calls fail**, and may have run in part. Call it only on a person's word.
    pub fn force_reconnect(&self, pane: &str, server: &str) -> Result<(), Error> {
        self.replace(pane, server, true)
    }

    pub(super) fn replace(&self, pane: &str, server: &str, cuts_calls: bool) -> Result<(), Error> {
        let any = self.any_pane(pane)?;
        match any.status() {
            status if !status.reported => Err(Error::NoStatusYet(pane.into())),
            status if status.servers.iter().all(|known| known.name != server) => {
                Err(Error::UnknownServer { pane: pane.into(), server: server.into() })
            }
            _ => {
                any.replace(self, server, cuts_calls);
                Ok(())
            }
        }
    }

    /// Lets repairs start the config that is on disk now, of one server or of all, whoever wrote it.
    /// Call it only on a person's word.
    pub async fn accept_changes(&self, pane: &str, server: Option<&str>) -> Result<(), Error> {
        let shared_pane = self.shared_pane(pane)?;
        let configs = shared_pane.configs(server.is_none()).await?;
        let chosen = configs
            .entries
            .iter()
            .filter(|entry| server.is_none_or(|server| entry.read_by_reconnect_of(server)));
        shared_pane.send(self, Input::Approved(chosen.map(Entry::fingerprint).collect()));
        Ok(())
    }
}
