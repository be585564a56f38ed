//! The queue of requests that wait for a process, and the progress that the client is sent for them meanwhile.

use std::collections::VecDeque;

use serde_json::Value;

use crate::mcp::{Request, write};

const MOST: usize = 1024;
const MOST_BYTES: usize = 64 << 20;

/// The client hears of a wait once it has lasted a second, and then this often.
const PROGRESS_AFTER: u64 = 1000;
const PROGRESS_EVERY: u64 = 4000;

/// MCP requires progress to increase, and the server's own reports may later start from zero. So the shim's reports begin just
/// below zero, and creep towards it.
const FIRST_PROGRESS: f64 = -1e-6;

/// A request of the client's that has no answer yet. Its times are in real time, as the client's own limits are.
pub struct Pending {
    pub request: Request,
    /// Names it for the policy, which must not see the client's own id.
    pub number: u64,
    /// The name of the tool that it calls. It is parsed only when the request is held, to spare other requests the work.
    pub tool: Option<String>,
    pub arrived: u64,
    /// Since when it has waited for a start. That is later than its arrival if it has first waited for a silent process.
    pub since: u64,
    /// How many processes had been started when it arrived, less one that was still starting. The starts after those count as
    /// made for this request.
    pub starts_before: u32,
    /// It is a tool call that has been sent, to a server whose tools do not all only read.
    pub is_stateful: bool,
    /// It is a tool call whose answer the model reads.
    pub is_models_call: bool,
    /// For a request that is no call: how often a server at a URL has got it and failed to answer.
    pub failures: u8,
}

struct Entry {
    pending: Pending,
    /// The request's progress token, and how many reports have been due for it.
    progress: Option<(Value, u32)>,
}

impl Entry {
    fn report_due(&self) -> Option<u64> {
        let (_, reports) = self.progress.as_ref()?;
        Some(self.pending.arrived + PROGRESS_AFTER + PROGRESS_EVERY * u64::from(*reports))
    }
}

/// The held requests, in the order in which they arrived.
#[derive(Default)]
pub struct Held {
    queue: VecDeque<Entry>,
    bytes: usize,
}

impl Held {
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn is_overfull(&self) -> bool {
        self.queue.len() > MOST || (self.queue.len() > 1 && self.bytes > MOST_BYTES)
    }

    pub fn has_call(&self) -> bool {
        self.queue.iter().any(|entry| entry.pending.request.kind.is_call())
    }

    pub fn first(&self) -> Option<&Pending> {
        self.queue.front().map(|entry| &entry.pending)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Pending> {
        self.queue.iter().map(|entry| &entry.pending)
    }

    pub fn push(&mut self, mut pending: Pending) {
        let params = pending.request.params();
        // Only calls get progress. Any other request may be sent and then held again, and its progress would start over.
        let token = params.progress_token().filter(|_| pending.request.kind.is_call()).cloned();
        pending.tool = params.name;
        self.bytes += pending.request.line.len();
        let place = self.queue.partition_point(|entry| entry.pending.arrived <= pending.arrived);
        self.queue.insert(place, Entry { pending, progress: token.map(|token| (token, 0)) });
    }

    pub fn pop(&mut self) -> Option<Pending> {
        self.remove(|_| true)
    }

    pub fn remove(&mut self, is_it: impl Fn(&Pending) -> bool) -> Option<Pending> {
        let place = self.queue.iter().position(|entry| is_it(&entry.pending))?;
        let pending = self.queue.remove(place)?.pending;
        self.bytes -= pending.request.line.len();
        Some(pending)
    }

    /// A process is gone. For the requests that have waited for it, the wait for a new start begins now.
    pub fn restart_waits(&mut self, has_waited: impl Fn(&Pending) -> bool, now: u64) {
        let all = self.queue.iter_mut().map(|entry| &mut entry.pending);
        all.filter(|pending| has_waited(pending)).for_each(|pending| pending.since = now);
    }

    pub fn next_report(&self) -> Option<u64> {
        self.queue.iter().filter_map(Entry::report_due).min()
    }

    /// The progress notifications that are due.
    pub fn report(&mut self, now: u64, message: &str) -> String {
        let due = self.queue.iter_mut().filter(|entry| entry.report_due().is_some_and(|due| due <= now));
        let report = |entry: &mut Entry| {
            let (token, reports) = entry.progress.as_mut()?;
            *reports = 1 + ((now - entry.pending.arrived - PROGRESS_AFTER) / PROGRESS_EVERY) as u32;
            Some(write::progress(token, FIRST_PROGRESS / f64::from(*reports), message))
        };
        due.filter_map(report).collect()
    }
}
