//! For `check`: a server's pipes are passed on as they are, and what is seen on them is left in a folder.

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::time::{Instant, SystemTime};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::Shimmed;
use super::channel::{Endpoint, Exited, Order, Report};
use super::stderr::LINGER;
use crate::limits::MAX_FILE_BYTES;
use crate::mcp::observation::{Exit, Observation, Watcher};
use crate::os::files::{files_in, read_bounded};
use crate::os::reaper::{self, Started};
use crate::os::signals::{Signals, ends_process};

/// Names the folder.
pub const WATCH_VARIABLE: &str = "MCPMEND_WATCH";

/// The oldest first.
pub fn observations_in(folder: &Path) -> Vec<Observation> {
    let mut files: Vec<_> =
        files_in(folder).filter(|file| file.extension().is_some_and(|it| it == "json")).collect();
    files.sort();
    files
        .iter()
        .filter_map(|file| serde_json::from_slice(&read_bounded(file, MAX_FILE_BYTES).ok()?).ok())
        .collect()
}

struct Record {
    watcher: Watcher,
    written: Observation,
    file: PathBuf,
    began: Instant,
    is_dismissed: bool,
}

impl Record {
    /// Each change is written at once, as SIGKILL may come next.
    fn update(&mut self, change: impl FnOnce(&mut Watcher, u64)) {
        change(&mut self.watcher, self.began.elapsed().as_millis() as u64);
        if self.written != self.watcher.observation {
            self.written = self.watcher.observation.clone();
            let draft = self.file.with_extension("new");
            let json = serde_json::to_vec(&self.written).unwrap_or_default();
            let _ = std::fs::write(&draft, json).and_then(|()| std::fs::rename(draft, &self.file));
        }
    }

    fn dismiss(&mut self) {
        self.is_dismissed = true;
        self.update(|watcher, _| watcher.client_gave_up());
    }
}

impl Shimmed {
    /// Runs the server once, and repairs nothing.
    pub async fn watch(
        self,
        folder: &Path,
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
    ) -> io::Result<ExitStatus> {
        let mut signals = Signals::listen(&[])?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let (file, began) = (folder.join(format!("{now}-{}.json", std::process::id())), Instant::now());
        let (watcher, written) = Default::default();
        let record = RefCell::new(Record { watcher, written, file, began, is_dismissed: false });
        let update = |change: &dyn Fn(&mut Watcher, u64)| record.borrow_mut().update(change);
        update(&|watcher, _| watcher.observation.server.clone_from(&self.name));

        let mut command = self.reaper.command();
        command.stderr(Stdio::piped());
        let Started { reaper: mut child, channel, stdin, stdout } = reaper::start(command)?;
        let (mut reaper, stderr) = (Endpoint::new(channel), child.stderr.take().expect("it is piped"));
        let inward = async {
            if pass(input, stdin, |bytes| update(&|watcher, _| watcher.client_sent(bytes))).await {
                record.borrow_mut().dismiss();
            }
            std::future::pending::<()>().await
        };
        let outward = async {
            tokio::join!(
                pass(stdout, output, |bytes| update(&|watcher, ms| watcher.server_sent(bytes, ms))),
                pass(stderr, tokio::io::stderr(), |bytes| update(
                    &|watcher, _| watcher.server_complained(bytes)
                )),
            )
        };
        let (mut inward, mut outward, mut is_drained) = (pin!(inward), pin!(outward), false);
        let Exited { code, signal, .. } = loop {
            tokio::select! {
                () = &mut inward => {}
                _ = &mut outward, if !is_drained => is_drained = true,
                signal = signals.next() => {
                    if ends_process(signal) {
                        record.borrow_mut().dismiss();
                    }
                    reaper.send(&Order::Signal(signal));
                }
                report = reaper.next() => match report {
                    Some(Report::Exited(exited)) if exited.is_the_servers_end() || record.borrow().is_dismissed => break exited,
                    Some(_) => {}
                    None => break Exited::default(),
                },
            }
        };
        reaper.send(&Order::Finish);
        drop(reaper);
        if !is_drained {
            let _ = timeout(LINGER, outward).await;
        }
        if !record.borrow().is_dismissed {
            update(&|watcher, _| watcher.server_ended());
            update(&|watcher, ms| watcher.observation.exit = Some(Exit { ms, code, signal }));
        }
        Ok(reaper::status_of((code, signal)))
    }
}

/// Reads on if a write fails, so that the writer is not held up. Says whether none has.
async fn pass(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    see: impl Fn(&[u8]),
) -> bool {
    let (mut buffer, mut is_whole) = (vec![0; 64 << 10], true);
    while let Ok(count @ 1..) = from.read(&mut buffer).await {
        see(&buffer[..count]);
        is_whole &= to.write_all(&buffer[..count]).await.and(to.flush().await).is_ok();
    }
    is_whole
}
