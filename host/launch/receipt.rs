//! Which entries of a `.mcp.json` came from a catalog, so that no other is ever pruned.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::{Catalog, Row, Synced};
use crate::claude::config::{Fingerprint, McpJson};
use crate::text;

/// The format that this release writes, and the only one that it reads.
const VERSION: u32 = 1;

/// Whose rows of a catalog are taken.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Audience {
    /// Without one, only those for all agents.
    pub agent: Option<String>,
    /// Whether it runs in a container.
    pub container: bool,
}

impl Audience {
    /// Its effective servers.
    pub fn rows<'c>(&self, catalog: &'c Catalog) -> Vec<&'c Row> {
        catalog.effective(self.agent.as_deref(), self.container)
    }
}

/// What has come of the entries that a catalog has dropped.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Retired {
    /// These are removed.
    pub pruned: BTreeSet<String>,
    /// Somebody has edited these since, or written them twice.
    pub kept: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Receipt {
    version: u32,
    entries: BTreeMap<String, Written>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Written {
    fingerprint: Fingerprint,
    audiences: BTreeSet<Audience>,
}

impl Default for Receipt {
    fn default() -> Self {
        Self { version: VERSION, entries: BTreeMap::new() }
    }
}

impl Receipt {
    pub fn parse(bytes: &[u8]) -> Result<Self, &'static str> {
        const DAMAGED: &str = "it is damaged; remove it, and what was written so far counts as your own";
        let json: serde_json::Value = serde_json::from_str(&text::decode_lossy(bytes)).or(Err(DAMAGED))?;
        match json["version"].as_u64() {
            Some(version) if version > VERSION.into() => {
                Err("a later release has written it; upgrade mcpmend")
            }
            _ => Self::deserialize(json).or(Err(DAMAGED)),
        }
    }

    /// An entry that was the same already stays its author's.
    pub fn add(&mut self, file: &McpJson<'_>, rows: &[&Row], synced: &Synced, audience: &Audience) {
        self.entries.retain(|name, _| file.servers().get(name).is_some());
        let is_written: HashSet<_> = synced.added.iter().chain(&synced.replaced).collect();
        for row in rows.iter().filter(|row| !row.is_skipped()) {
            let fingerprint = Fingerprint::of(&row.name, &row.config);
            if is_written.contains(&row.name) {
                let new = Written { fingerprint, audiences: BTreeSet::new() };
                self.entries.entry(row.name.clone()).or_insert(new).fingerprint = fingerprint;
            }
            if let Some(written) = self.entries.get_mut(&row.name) {
                written.audiences.insert(audience.clone());
            }
        }
    }

    /// Forgets the entries that are to be pruned: those that the catalog has for none whom they were written for.
    pub fn retire(&mut self, file: &McpJson<'_>, catalog: &Catalog) -> Retired {
        let mut wanted = HashMap::<Audience, HashSet<&str>>::new();
        let (repeated, mut retired) = (BTreeSet::from_iter(file.repeated()), Retired::default());
        for (name, Written { fingerprint, audiences }) in &self.entries {
            let names =
                |audience: &Audience| audience.rows(catalog).into_iter().map(|row| &*row.name).collect();
            if !audiences
                .iter()
                .any(|it| wanted.entry(it.clone()).or_insert_with_key(names).contains(&**name))
            {
                let is_ours =
                    *fingerprint == Fingerprint::of(name, &file.servers()[name]) && !repeated.contains(name);
                if is_ours { &mut retired.pruned } else { &mut retired.kept }.insert(name.clone());
            }
        }
        self.entries.retain(|name, _| !retired.pruned.contains(name));
        retired
    }
}
