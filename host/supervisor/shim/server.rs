//! One process of a shim's server, under its keeper.

use std::io;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::claude::Invocation;
use crate::lines::Tail;
use crate::os::keeper;
use crate::os::procfs::Process;
use crate::os::signals::{SIGKILL, ended_by, send_signal};
use crate::pane::EXAMINATION;
use crate::policy::Doing;
use crate::supervisor::blocking;
use crate::supervisor::ends::Ends;
use crate::supervisor::processes::activity::{Samples, doing};

/// How long a pipe is still listened to after the exit. A process that is not the server's may have been given it.
pub const LINGER: Duration = Duration::from_millis(100);

pub(super) struct Server {
    pub ends: Ends<ChildStdout, ChildStdin>,
    /// With the end of its stderr.
    pub exit: JoinHandle<(ExitStatus, String)>,
    signals: mpsc::UnboundedSender<i32>,
    keeper: Option<u32>,
    stdin: String,
    samples: Arc<Mutex<Samples>>,
}

impl Server {
    pub fn start(keeper: &Invocation) -> io::Result<Self> {
        let (child, stdin, stdout, stderr) = keeper::start(keeper.command())?;
        let (signals, queue) = mpsc::unbounded_channel();
        Ok(Self {
            keeper: child.id(),
            stdin: keeper::name_of(&stdin),
            ends: Ends::new(stdout, stdin),
            exit: tokio::spawn(attend(child, stderr, queue)),
            signals,
            samples: Arc::default(),
        })
    }

    pub fn signal(&self, signal: i32) {
        let _ = self.signals.send(signal);
    }

    pub fn end(&self) {
        keeper::END.into_iter().for_each(|signal| self.signal(signal));
    }

    pub fn examine(&self) -> impl Future<Output = Doing> + use<> {
        let (keeper, stdin, samples) = (self.keeper, self.stdin.clone(), self.samples.clone());
        let members = move || keeper.map(Process::descendants_of).unwrap_or_default();
        async move {
            let before = blocking(members).await;
            sleep(Duration::from_millis(EXAMINATION)).await;
            blocking(move || match &members()[..] {
                [] => Doing::Unknown,
                now => samples.lock().weigh(
                    "",
                    doing(now, &before, &stdin),
                    now.iter().map(|member| member.cpu).sum(),
                ),
            })
            .await
        }
    }
}

async fn attend(
    mut keeper: Child,
    stderr: ChildStderr,
    mut signals: mpsc::UnboundedReceiver<i32>,
) -> (ExitStatus, String) {
    let tail = Arc::<Mutex<Tail>>::default();
    let kept = tail.clone();
    let passing = tokio::spawn(pass(stderr, tokio::io::stderr(), move |bytes| kept.lock().push(bytes)));
    let status = loop {
        tokio::select! {
            Some(signal) = signals.recv() => send_signal(&mut keeper, signal),
            status = keeper.wait() => break status.unwrap_or(ended_by(SIGKILL)),
        }
    };
    let _ = timeout(LINGER, passing).await;
    let mut tail = tail.lock();
    tail.end();
    (status, tail.text().into())
}

/// Reads on if a write fails, as the keeper takes a closed stderr for our death. Says whether none has.
pub async fn pass(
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
