//! Catalog servers that a running CLI lacks: finding them, and loading them live.

use std::collections::BTreeSet;

use super::Planner;
use super::state::{Asking, Load, Server};
use crate::wit::{Action, CatalogRow, Millis};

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

impl Planner<'_> {
    pub fn load(&mut self, names: Vec<String>) {
        let loading = self.pane.loading.get_or_insert_default();
        loading.retain(|load| !names.contains(&load.name));
        // After a swap, the policy before may be in the middle of one.
        let load =
            |name| Load { tried: self.agent.reconnecting.as_ref() == Some(&name), name, ..Load::default() };
        loading.extend(names.into_iter().map(load));
        self.want_status();
    }

    /// A reconnect makes the CLI read `.mcp.json` again, and so loads a name that is new there.
    pub fn load_next(&mut self) {
        let next = self.pane.loading.iter().flatten().find(|load| !load.tried);
        // It may have been loaded just now, by the policy before.
        let is_informed = matches!(self.pane.status, Asking::Answered(_));
        let Some(name) = next.filter(|_| is_informed).map(|load| load.name.clone()) else { return };
        // It is a first start, so an agent that has just become idle is worth a moment's wait for the full limit.
        let in_full = self.undisturbing();
        if !in_full && self.agent.idle_since.is_some() && self.hold_left().is_none() {
            return;
        }
        let limit = if in_full || self.settings.requires(&name) {
            self.agent.connect_limit
        } else {
            self.usual_limit(&name, 0)
        };
        let limited = self.reconnect(&name, limit);
        if let Some(load) = self.load_of(&name) {
            (load.tried, load.limited) = (true, limited);
        }
    }

    pub fn load_again(&mut self, name: &str) {
        self.load_of(name).into_iter().for_each(|load| load.tried = false);
    }

    pub fn loaded_in(&mut self, name: &str, took: Millis) {
        self.load_of(name).into_iter().for_each(|load| load.took = took);
    }

    /// A server that is reported for the first time.
    pub fn newcomer(&mut self, name: &str) -> Server {
        let (limited, took) = self.load_of(name).map_or((false, 0), |load| (load.limited, load.took));
        Server { name: name.into(), limited, took, ..Server::default() }
    }

    fn load_of(&mut self, name: &str) -> Option<&mut Load> {
        self.pane.loading.iter_mut().flatten().find(|load| load.name == name)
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
