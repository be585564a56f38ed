//! Which server configs a repair may start: those that the CLI began with, and those approved since.

use std::path::Path;

use crate::claude::Invocation;
use crate::claude::config::{Configs, Entry, Fingerprint, Query};

#[derive(Clone)]
pub struct Approvals {
    /// Sorted.
    approved: Vec<Fingerprint>,
    /// The CLI may be in a worktree, and read the configs there.
    has_moved: bool,
    /// It goes to one before it starts its servers, whose configs there have yet to be read.
    moves_at_start: bool,
}

impl Approvals {
    pub fn new(cli: &Invocation, configs: &Configs) -> Self {
        let moves = cli.starts_in_worktree();
        let mut approvals = Self { approved: Vec::new(), has_moved: moves, moves_at_start: moves };
        approvals.add(configs.entries.iter().map(Entry::fingerprint));
        approvals
    }

    pub fn add(&mut self, fingerprints: impl IntoIterator<Item = Fingerprint>) {
        self.approved.extend(fingerprints);
        self.approved.sort_unstable();
        self.approved.dedup();
    }

    pub fn covers(&self, entry: &Entry) -> bool {
        self.has(&entry.fingerprint())
    }

    pub fn has(&self, fingerprint: &Fingerprint) -> bool {
        self.approved.binary_search(fingerprint).is_ok()
    }

    pub fn awaits_worktree(&self) -> bool {
        self.moves_at_start
    }

    /// Only now is it known where the worktree is. What it holds before any turn is what the CLI started with.
    pub fn configs_read(&mut self, configs: &Configs, had_turn: bool) {
        if std::mem::take(&mut self.moves_at_start) && !had_turn {
            self.add(configs.entries.iter().filter(|entry| entry.name.is_some()).map(Entry::fingerprint));
        }
    }

    pub fn may_have_moved(&mut self) {
        self.has_moved = true;
    }

    pub fn seen_in(&mut self, folder: &Path, cli: &Invocation) {
        self.has_moved &= folder != cli.cwd;
    }

    pub fn query(&self, cli: &Invocation, for_restart: bool) -> Query {
        Query { invocation: cli.clone(), for_restart, has_moved: self.has_moved }
    }
}
