//! Catalog servers that a running CLI lacks: finding them, and loading them live.

use std::collections::BTreeSet;

use postcard_schema::Schema;
use serde::{Deserialize, Serialize};

use super::server::Server;
use super::step::Step;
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

/// The names that are being loaded from `.mcp.json`. None while the host waits for no report.
#[derive(Default, Serialize, Deserialize, Schema)]
pub struct Loading(Option<Vec<Load>>);

#[derive(Serialize, Deserialize, Schema)]
struct Load {
    name: String,
    is_tried: bool,
}

impl Loading {
    pub fn add(&mut self, names: &[String], step: &Step<'_>) {
        let loads = self.0.get_or_insert_default();
        loads.retain(|load| !names.contains(&load.name));
        // After a swap, the policy before may be in the middle of one.
        let load = |name: &String| Load {
            name: name.clone(),
            is_tried: step.agent.reconnecting.as_ref() == Some(name),
        };
        loads.extend(names.iter().map(load));
    }

    pub fn next_name(&self) -> Option<String> {
        self.0.iter().flatten().find(|load| !load.is_tried).map(|load| load.name.clone())
    }

    pub fn tried(&mut self, name: &str) {
        self.named(name).for_each(|load| load.is_tried = true);
    }

    pub fn try_again(&mut self, name: &str) {
        self.named(name).for_each(|load| load.is_tried = false);
    }

    fn named(&mut self, name: &str) -> impl Iterator<Item = &mut Load> {
        self.0.iter_mut().flatten().filter(move |load| load.name == name)
    }

    /// Call it with the `servers` of a fresh status. A loaded server that fails is the ladder's business from here on.
    pub fn verify(&mut self, servers: &[Server], reconnecting: Option<&str>, step: &mut Step<'_>) {
        let Some(loads) = &mut self.0 else { return };
        loads.retain(|load| servers.iter().all(|server| server.name != load.name));
        if loads.iter().all(|load| load.is_tried && reconnecting != Some(&load.name)) {
            self.end(step);
        }
    }

    pub fn end(&mut self, step: &mut Step<'_>) {
        if let Some(loads) = self.0.take() {
            step.actions.push(Action::ReportMissing(loads.into_iter().map(|load| load.name).collect()));
        }
    }
}
