//! A server's stderr, as its reaper has it. A thread passes it on unchanged, keeps its end, and hands it to the log.

use std::io::{self, PipeReader, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

use super::log::Recorder;
use crate::lines::Tail;

/// How long a pipe is still listened to after an exit. Another process may have been given it.
pub const LINGER: Duration = Duration::from_millis(100);

pub struct Stderr {
    tail: Arc<Mutex<Tail>>,
    /// It changes with each write, and closes at the end.
    pub written: watch::Receiver<()>,
}

impl Stderr {
    pub fn pass(mut from: PipeReader, log: Option<Recorder>) -> io::Result<Self> {
        let (tail, (writes, written)) = (Arc::<Mutex<Tail>>::default(), watch::channel(()));
        let kept = tail.clone();
        std::thread::Builder::new().spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(count @ 1..) = from.read(&mut buffer) {
                kept.lock().push(&buffer[..count]);
                log.iter().for_each(|log| log.stderr(&buffer[..count]));
                writes.send_replace(());
                let _ = io::stderr().write_all(&buffer[..count]);
            }
        })?;
        Ok(Self { tail, written })
    }

    pub fn has_ended(&self) -> bool {
        self.written.has_changed().is_err()
    }

    pub fn tail(&self) -> String {
        self.tail.lock().text_so_far()
    }

    /// Waits a moment for the last words of a process that has exited.
    pub async fn linger(&mut self) {
        let _ = timeout(LINGER, async { while self.written.changed().await.is_ok() {} }).await;
    }
}
