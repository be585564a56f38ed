//! All that a shim keeps on disk, written in the background. A disk that is slow, full or gone costs only that.

use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::logs::Logs;
use super::memories;
use crate::shim::Memory;
use crate::supervisor::blocking;

/// How long the start and the exit wait for the disk. On a busy machine a thread can take a good part of that to run.
const PATIENCE: Duration = Duration::from_secs(1);

/// With this many writes still waiting, a further exit is not logged.
const MOST_WRITES: usize = 8;

pub(super) struct Disk {
    server: String,
    logs: Option<Logs>,
    memory: watch::Sender<Memory>,
    writes: JoinSet<()>,
}

impl Disk {
    pub async fn open(server: &str, memory_file: Option<PathBuf>, logs: Option<Logs>) -> (Self, Memory) {
        let source = memory_file.clone();
        let read = timeout(PATIENCE, blocking(move || memories::read(&source?))).await;
        let (memory, mut changes) = watch::channel(Memory::default());
        let remembering = async move {
            while let (Ok(()), Some(path)) = (changes.changed().await, memory_file.clone()) {
                let memory = changes.borrow_and_update().clone();
                if let Err(error) = blocking(move || memories::write(&path, memory)).await {
                    tracing::debug!(%error, "the server's answers are not kept");
                }
            }
        };
        let disk = Self { server: server.into(), logs, memory, writes: JoinSet::from_iter([remembering]) };
        (disk, read.ok().flatten().unwrap_or_default())
    }

    pub fn remember(&self, memory: Memory) {
        self.memory.send_replace(memory);
    }

    pub fn log(&mut self, text: String) {
        while self.writes.try_join_next().is_some() {}
        let Some(logs) = self.logs.clone().filter(|_| self.writes.len() < MOST_WRITES) else { return };
        let server = self.server.clone();
        self.writes.spawn_blocking(move || {
            if let Err(error) = logs.add(&server, &text) {
                tracing::debug!(%error, "the server's exit is not logged");
            }
        });
    }

    pub async fn close(self) {
        drop(self.memory);
        let _ = timeout(PATIENCE, self.writes.join_all()).await;
    }
}
