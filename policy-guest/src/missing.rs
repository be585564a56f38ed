//! Catalog servers that a running CLI lacks: finding them, and loading them live.

use std::collections::BTreeSet;

use crate::mind::Mind;
use crate::state::{Load, Server};
use crate::wit::{Action, CatalogRow};

pub fn missing_servers(rows: Vec<CatalogRow>, reported: Option<Vec<String>>) -> Vec<String> {
    let Some(reported) = reported else { return Vec::new() };
    let mut missing = BTreeSet::new();
    for row in rows {
        if !row.private && !row.skipped && !reported.contains(&row.name) {
            missing.insert(row.name);
        }
    }
    missing.into_iter().collect()
}

impl Mind<'_> {
    pub fn load(&mut self, names: Vec<String>) {
        let loading = self.pane.loading.get_or_insert_default();
        loading.retain(|load| !names.contains(&load.name));
        loading.extend(names.into_iter().map(|name| Load { name, tried: false }));
        self.want_status();
    }

    /// A reconnect makes the CLI read `.mcp.json` again, and so loads a name that is new there.
    pub fn next_load(&mut self) -> Option<String> {
        let load = self.pane.loading.iter_mut().flatten().find(|load| !load.tried)?;
        load.tried = true;
        Some(load.name.clone())
    }

    pub fn load_again(&mut self, name: &str) {
        self.pane
            .loading
            .iter_mut()
            .flatten()
            .filter(|load| load.name == name)
            .for_each(|load| load.tried = false);
    }

    /// Called with a fresh status. A loaded server that fails is the ladder's business from here on.
    pub fn verify_load(&mut self, servers: &[Server]) {
        let Some(loading) = &mut self.pane.loading else { return };
        loading.retain(|load| servers.iter().all(|server| server.name != load.name));
        let in_flight =
            |load: &Load| self.pane.reconnect.as_ref().is_some_and(|(name, _)| *name == load.name);
        if loading.iter().all(|load| load.tried && !in_flight(load)) {
            self.end_load();
        }
    }

    pub fn end_load(&mut self) {
        if let Some(loading) = self.pane.loading.take() {
            self.actions.push(Action::ReportMissing(loading.into_iter().map(|load| load.name).collect()));
        }
    }
}
