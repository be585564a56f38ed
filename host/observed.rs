//! The servers that each pane's CLI has reported. Only names, statuses and counts are kept, never a config.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::claude::frames::Init;
pub use crate::claude::servers::ObservedServer;

/// The most exits that are remembered.
pub const MAX_EXIT_MARKERS: usize = 4096;

/// One report of a pane's servers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Observation {
    /// In the CLI's order.
    pub servers: Arc<[ObservedServer]>,
    /// Milliseconds since the Unix epoch.
    pub at_ms: u64,
}

/// The servers that a `system/init` line lists; none if it has no `mcp_servers`.
///
/// ```
/// let line = br#"{"tools":["mcp__db__query"],"mcp_servers":[{"name":"db","status":"connected"}]}"#;
/// let servers = mcpmend::observed::parse_init(line).unwrap();
/// assert_eq!((servers[0].name.as_str(), servers[0].tools), ("db", 1));
/// ```
pub fn parse_init(line: &[u8]) -> Option<Vec<ObservedServer>> {
    Init::parse(line)?.servers()
}

/// The latest report of each open pane, safe against reports and exits that arrive out of order.
#[derive(Debug, Default)]
pub struct Observed {
    panes: HashMap<Arc<str>, Kept>,
    /// The panes that have an exit marker, by when they got it.
    exits: BTreeMap<u64, Arc<str>>,
    exit_count: u64,
}

#[derive(Debug, Default)]
struct Kept {
    report: Option<(u64, Observation)>,
    exit: Option<Exit>,
}

#[derive(Clone, Copy, Debug)]
struct Exit {
    spawn: u64,
    order: u64,
}

impl Observed {
    /// Lets [`Self::record`] take this pane's reports, until it is pruned or closed.
    pub fn open(&mut self, pane: impl Into<Arc<str>>) {
        self.panes.entry(pane.into()).or_default();
    }

    /// Keeps a report, unless the pane is not open, a newer spawn has reported or this one has
    /// exited. Says whether the pane's servers changed.
    pub fn record(&mut self, pane: &str, spawn: u64, observation: Observation) -> bool {
        let Some(kept) = self.panes.get_mut(pane) else { return false };
        if kept.exit.is_some_and(|exit| spawn <= exit.spawn)
            || kept.report.as_ref().is_some_and(|(by, _)| spawn < *by)
        {
            return false;
        }
        let changed = kept.report.as_ref().is_none_or(|(_, before)| before.servers != observation.servers);
        kept.report = Some((spawn, observation));
        changed
    }

    /// Drops the report of this spawn or an older one, and says whether there was one. Whatever
    /// the spawn sends later is refused.
    pub fn forget_owned(&mut self, pane: &str, spawn: u64) -> bool {
        let Some(kept) = self.panes.get_mut(pane) else { return false };
        let dropped = kept.report.take_if(|(by, _)| *by <= spawn).is_some();
        if kept.exit.is_none_or(|exit| exit.spawn < spawn) {
            self.exit_count += 1;
            if let Some(older) = kept.exit.replace(Exit { spawn, order: self.exit_count }) {
                self.exits.remove(&older.order);
            }
            self.exits.insert(self.exit_count, pane.into());
        }
        if self.exits.len() > MAX_EXIT_MARKERS
            && let Some((_, earliest)) = self.exits.pop_first()
        {
            self.panes.entry(earliest).and_modify(|kept| kept.exit = None);
        }
        dropped
    }

    /// A pane's report.
    pub fn get(&self, pane: &str) -> Option<&Observation> {
        self.panes.get(pane)?.report.as_ref().map(|(_, observation)| observation)
    }

    /// Every report, by pane.
    pub fn all(&self) -> BTreeMap<String, Observation> {
        self.panes.keys().filter_map(|pane| Some((pane.to_string(), self.get(pane)?.clone()))).collect()
    }

    /// Drops all that is kept for one pane.
    pub fn close(&mut self, pane: &str) {
        if let Some(exit) = self.panes.remove(pane).and_then(|kept| kept.exit) {
            self.exits.remove(&exit.order);
        }
    }

    /// Drops all that is kept for the panes that are gone.
    pub fn prune(&mut self, mut exists: impl FnMut(&str) -> bool) {
        self.panes.retain(|pane, _| exists(pane));
        self.exits.retain(|_, pane| self.panes.contains_key(pane));
    }

    /// Whether nothing at all is kept.
    pub fn is_empty(&self) -> bool {
        self.panes.is_empty() && self.exits.is_empty()
    }
}
