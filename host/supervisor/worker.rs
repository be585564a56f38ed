//! A thread for work that may hang on a disk, so that this costs jobs and never time.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

type Job<State> = Box<dyn FnOnce(&mut State) + Send>;

/// Does its jobs in order. Its thread starts with the first, and ends after the last once this is dropped.
pub(super) struct Worker<State> {
    name: &'static str,
    /// With more jobs than this waiting, further ones are dropped.
    most: usize,
    jobs: OnceLock<mpsc::Sender<Job<State>>>,
    waiting: Arc<AtomicUsize>,
}

impl<State: Default + 'static> Worker<State> {
    pub fn new(name: &'static str, most: usize) -> Self {
        Self { name, most, jobs: OnceLock::new(), waiting: Arc::default() }
    }

    pub fn has_started(&self) -> bool {
        self.jobs.get().is_some()
    }

    pub fn backlog(&self) -> usize {
        self.waiting.load(Relaxed)
    }

    pub fn give(&self, job: impl FnOnce(&mut State) + Send + 'static) {
        if self.backlog() < self.most {
            self.queue(Box::new(job));
        }
    }

    /// None if the answer takes longer.
    pub fn ask<T: Send + 'static>(
        &self,
        patience: Duration,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = mpsc::channel();
        self.queue(Box::new(move |_| drop(reply.send(job()))));
        answer.recv_timeout(patience).ok()
    }

    /// Waits for the jobs that it has.
    pub fn flush(&self, patience: Duration) {
        if self.has_started() {
            self.ask(patience, || ());
        }
    }

    fn queue(&self, job: Job<State>) {
        self.waiting.fetch_add(1, Relaxed);
        let _ = self.jobs.get_or_init(|| self.start()).send(job);
    }

    /// If there is no thread to be had, every job is dropped.
    fn start(&self) -> mpsc::Sender<Job<State>> {
        let ((jobs, queue), waiting) = (mpsc::channel::<Job<State>>(), self.waiting.clone());
        let _ = std::thread::Builder::new().name(format!("mcpmend-{}", self.name)).spawn(move || {
            let mut state = State::default();
            for job in queue {
                job(&mut state);
                waiting.fetch_sub(1, Relaxed);
            }
        });
        jobs
    }
}
