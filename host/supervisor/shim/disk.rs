//! All that a shim keeps on disk, written in the background. A disk that is slow, full or gone costs only that.

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::log::{Source, Writer};
use super::memories;
use crate::shim::Memory;
use crate::supervisor::blocking;

/// How long the start and the exit wait for the disk. On a busy machine a thread can take a good part of that to run.
const PATIENCE: Duration = Duration::from_secs(1);

/// With this many lines still waiting, further ones are not logged.
const MOST_LINES: usize = 256;

pub(super) struct Disk {
    log: Option<(Writer, mpsc::Sender<String>)>,
    memory: watch::Sender<Memory>,
    writes: JoinSet<()>,
}

impl Disk {
    pub async fn open(memory_file: Option<PathBuf>, log: Option<Writer>) -> (Self, Memory) {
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
        let mut writes = JoinSet::from_iter([remembering]);
        let log = log.map(|writer| {
            let (lines, waiting) = mpsc::channel(MOST_LINES);
            writes.spawn(write_log(writer.clone(), waiting));
            (writer, lines)
        });
        (Self { log, memory, writes }, read.ok().flatten().unwrap_or_default())
    }

    pub fn remember(&self, memory: Memory) {
        self.memory.send_replace(memory);
    }

    pub fn log(&self, source: Source, text: &str) {
        if let Some((writer, lines)) = &self.log {
            let now = Timestamp::now();
            let _ = lines.try_send(text.lines().map(|line| writer.line(now, source, line)).collect());
        }
    }

    pub async fn close(self) {
        drop((self.memory, self.log));
        let _ = timeout(PATIENCE, self.writes.join_all()).await;
    }
}

async fn write_log(writer: Writer, mut waiting: mpsc::Receiver<String>) {
    let mut lines = Vec::new();
    while waiting.recv_many(&mut lines, MOST_LINES).await > 0 {
        let (writer, text) = (writer.clone(), std::mem::take(&mut lines).concat());
        if let Err(error) = blocking(move || writer.append(&text)).await {
            tracing::debug!(%error, "the server's log can't be written");
        }
    }
}
