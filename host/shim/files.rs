//! Whether a server's watched files are those that its process was started with.

use crate::policy::types::Millis;

#[derive(Default)]
pub struct Files {
    /// Hashes of their contents: as last seen, and as they were when the latest process was started.
    latest: Option<u64>,
    of_process: Option<u64>,
    /// When the files began to differ from those that the process was started with.
    differ_since: Millis,
    /// When the files last changed.
    changed_at: Millis,
}

impl Files {
    /// Says whether that is a change. The first sight of them is none.
    pub fn seen(&mut self, hash: u64, now: Millis) -> bool {
        self.of_process.get_or_insert(hash);
        if self.latest == self.of_process {
            self.differ_since = now;
        }
        let has_changed = self.latest.replace(hash).is_some_and(|before| before != hash);
        if has_changed {
            self.changed_at = now;
        }
        has_changed
    }

    pub fn process_started(&mut self) {
        self.of_process = self.latest;
    }

    pub fn differed_at(&self, time: Millis) -> bool {
        self.changed_at().is_some() && self.differ_since <= time
    }

    /// None unless they differ from those of the process. An edit that has been undone leaves no difference.
    pub fn changed_at(&self) -> Option<Millis> {
        (self.latest != self.of_process).then_some(self.changed_at)
    }
}
