//! All that a shim keeps on disk, written in the background. A disk that is slow, full or gone costs only that.

use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::log::{Source, Writer};
use super::memories::{About, MemoryFile};
use crate::shim::Memory;
use crate::supervisor::blocking;

/// How long the start and the exit wait for the disk. On a busy machine a thread can take a good part of that to run.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);

/// With this many lines still waiting, further ones are not logged.
const MOST_LINES: usize = 256;

pub(super) struct Disk {
    log: Option<(Writer, mpsc::Sender<String>)>,
    memory: watch::Sender<(Memory, About)>,
    about: About,
    writes: JoinSet<()>,
}

impl Disk {
    /// `about` is what a new file is to say.
    pub async fn open(memory_file: Option<MemoryFile>, about: About, log: Option<Writer>) -> (Self, Memory) {
        let source = memory_file.clone();
        let read = timeout(PATIENCE, blocking(move || source?.open())).await;
        let (memory, mut changes) = watch::channel((Memory::default(), About::default()));
        let remembering = async move {
            while let (Ok(()), Some(file)) = (changes.changed().await, memory_file.clone()) {
                let (memory, about) = changes.borrow_and_update().clone();
                if let Err(error) = blocking(move || file.write(&memory, about)).await {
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
        let mut disk = Self { log, memory, about, writes };
        let Ok(Some((memory, kept))) = read else { return (disk, Memory::default()) };
        (disk.about.was_missed, disk.about.start_ms, disk.about.bytes) = (false, kept.start_ms, kept.bytes);
        if kept.was_missed {
            disk.remember(memory.clone());
        }
        (disk, memory)
    }

    pub fn remember(&self, memory: Memory) {
        self.memory.send_replace((memory, self.about.clone()));
    }

    /// It is written with the next change of the memory.
    pub fn note_cost(&mut self, start_ms: u64, bytes: u64) {
        (self.about.start_ms, self.about.bytes) = (start_ms, bytes);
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
