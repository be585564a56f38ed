//! The requests that no process has been sent.

use std::collections::VecDeque;

use serde_json::Value;

use crate::mcp::{Request, write};

/// How long one waits at most. Clients give a server 28 s or more to connect.
pub const HOLD: u64 = 25_000;

const MOST: usize = 1024;
const MOST_BYTES: usize = 64 << 20;

/// The client hears of a wait once it has lasted a second, and then this often.
const PROGRESS_AFTER: u64 = 1000;
const PROGRESS_EVERY: u64 = 4000;

/// Progress must grow, and the server's own will follow ours.
const PROGRESS_STEP: f64 = 1e-6;

/// Its times are real, as the client's limits are.
pub struct Waiting {
    pub request: Request,
    pub arrived: u64,
    /// The token, and how many reports it has had.
    progress: Option<(Value, u32)>,
}

impl Waiting {
    pub fn deadline(&self) -> u64 {
        self.arrived + HOLD
    }

    fn report_due(&self) -> Option<u64> {
        let (_, reports) = self.progress.as_ref()?;
        Some(self.arrived + PROGRESS_AFTER + PROGRESS_EVERY * u64::from(*reports))
    }
}

/// The oldest first.
#[derive(Default)]
pub struct Held {
    queue: VecDeque<Waiting>,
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
        self.queue.iter().any(|waiting| waiting.request.kind.is_call())
    }

    pub fn first(&self) -> Option<&Waiting> {
        self.queue.front()
    }

    pub fn push(&mut self, request: Request, arrived: u64) {
        let progress = request.params().progress_token().map(|token| (token.clone(), 0));
        self.bytes += request.line.len();
        let place = self.queue.partition_point(|waiting| waiting.arrived <= arrived);
        self.queue.insert(place, Waiting { request, arrived, progress });
    }

    pub fn pop(&mut self) -> Option<Waiting> {
        self.queue.pop_front().inspect(|waiting| self.bytes -= waiting.request.line.len())
    }

    pub fn remove(&mut self, is_it: impl Fn(&Request) -> bool) -> Option<Request> {
        let Waiting { request, .. } =
            self.queue.remove(self.queue.iter().position(|it| is_it(&it.request))?)?;
        self.bytes -= request.line.len();
        Some(request)
    }

    pub fn next_report(&self) -> Option<u64> {
        self.queue.iter().filter_map(Waiting::report_due).min()
    }

    /// The notifications that are due.
    pub fn report(&mut self, now: u64, message: &str) -> String {
        let due = self.queue.iter_mut().filter(|waiting| waiting.report_due().is_some_and(|due| due <= now));
        let report = |waiting: &mut Waiting| {
            let (token, reports) = waiting.progress.as_mut()?;
            *reports = 1 + ((now - waiting.arrived - PROGRESS_AFTER) / PROGRESS_EVERY) as u32;
            Some(write::progress(token, f64::from(*reports) * PROGRESS_STEP, message))
        };
        due.filter_map(report).collect()
    }
}
