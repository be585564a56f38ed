//! Running a pane's CLI, and moving bytes between it and the client with back-pressure.

use std::collections::VecDeque;
use std::io;
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::process::ExitStatus;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::time::{Sleep, sleep};

use super::unix::{self, Launcher};
use super::{Error, PaneHandle, Spawn};
use crate::pane::{Effect, Input, Stop};
use crate::resume::Invocation;

/// One read. It is a pipe's whole buffer.
const CHUNK: usize = 64 << 10;

/// How long a CLI whose stdin we closed has to exit.
const GRACE: Duration = Duration::from_secs(5);

/// How long the stdout of a CLI that has exited is still listened to. A child of its may keep it open.
const LINGER: Duration = Duration::from_millis(100);

/// Once the agent has been told to end and its CLI has, how long a client that does not read is waited for.
const LAST_WRITE: Duration = Duration::from_secs(1);

/// How a pane's run ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The CLI exited.
    Cli(ExitStatus),
    /// The pane stopped it.
    Stopped(Stop),
}

impl PaneHandle {
    /// Runs the CLI between `input` and `output`, through a restart if need be, until it exits.
    ///
    /// Its stderr is yours. It is killed if this future is dropped or, on Linux, if your process dies.
    pub async fn run(
        &mut self,
        invocation: Invocation,
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
    ) -> Result<Exit, Error> {
        self.cell.forget_dismissal();
        let exit = self.run_spawns(invocation, input, output).await;
        self.swept().await;
        exit
    }

    async fn run_spawns(
        &mut self,
        mut invocation: Invocation,
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
    ) -> Result<Exit, Error> {
        let mut client = Ends::new(input, output);
        loop {
            let (spawn, actual) = match self.begin(invocation).await {
                Ok(begun) => begun,
                Err(why) => return Ok(Exit::Stopped(why)),
            };
            if let Some(signal) = self.cell.dismissal() {
                drop(self.exited(spawn));
                return Ok(Exit::Cli(unix::ended_by(signal)));
            }
            let mut child = self.launch(spawn, actual).await?;
            self.set_pid(child.id());
            let pipes = child.stdout.take().zip(child.stdin.take()).expect("the launcher pipes both");
            let mut relay = Relay {
                pane: self,
                spawn,
                pid: child.id(),
                client: &mut client,
                cli: Ends::new(pipes.0, pipes.1),
                blocked: false,
                status: None,
                ended: false,
                timer: None,
                last_write: None,
                next: Next::Exit,
            };
            let mut exit = pin!(child.wait());
            let status =
                std::future::poll_fn(|cx| relay.poll(cx, exit.as_mut())).await.map_err(Error::Wait)?;
            match (std::mem::replace(&mut relay.next, Next::Exit), relay.pane.cell.dismissal()) {
                // This CLI's own status is of no interest: it was ended for the restart, with work still to do.
                (Next::Restart(_), Some(signal)) => return Ok(Exit::Cli(unix::ended_by(signal))),
                (Next::Restart(next), None) => invocation = next,
                (Next::Exit, Some(signal))
                    if status.success() && relay.pane.cell.read(|pane| pane.holds_messages()) =>
                {
                    return Ok(Exit::Cli(unix::ended_by(signal)));
                }
                (Next::Abort(why), _) => return Ok(Exit::Stopped(why)),
                (Next::Exit, _) => return Ok(Exit::Cli(status)),
            }
        }
    }

    async fn launch(&mut self, spawn: Spawn, invocation: Invocation) -> Result<tokio::process::Child, Error> {
        let shared = &self.supervisor.0;
        let launched = match shared.launcher.get_or_init(|| Launcher::start(shared.runtime.clone())) {
            Ok(launcher) => launcher.launch(invocation.command()).await,
            Err(error) => Err(error.kind().into()),
        };
        launched.map_err(|cause| {
            drop(self.exited(spawn));
            Error::Start { program: invocation.program, cwd: invocation.cwd, cause }
        })
    }
}

/// What follows the exit of a spawn.
enum Next {
    Exit,
    Restart(Invocation),
    Abort(Stop),
}

struct Relay<'a, R, W> {
    pane: &'a mut PaneHandle,
    spawn: Spawn,
    pid: Option<u32>,
    client: &'a mut Ends<R, W>,
    cli: Ends<ChildStdout, ChildStdin>,
    blocked: bool,
    status: Option<ExitStatus>,
    /// The pane has been told of the exit.
    ended: bool,
    /// [`GRACE`] while the CLI runs, and [`LINGER`] after.
    timer: Option<Pin<Box<Sleep>>>,
    /// [`LAST_WRITE`], and the count of writes to the client when it began.
    last_write: Option<(Pin<Box<Sleep>>, usize)>,
    next: Next,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Relay<'_, R, W> {
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        mut exit: Pin<&mut impl Future<Output = io::Result<ExitStatus>>>,
    ) -> Poll<io::Result<ExitStatus>> {
        let mut buffer = [MaybeUninit::uninit(); CHUNK];
        loop {
            let blocked = self.client.poll_write(cx).is_pending() | self.cli.poll_write(cx).is_pending();
            if blocked && self.status.is_some() && self.poll_last_write(cx).is_ready() {
                self.client.writer = None;
                continue;
            }
            if self.client.writer.is_none() {
                // As with no wrapper, the CLI finds that nobody reads it.
                self.cli.reader = None;
            }
            let effects = if blocked != self.blocked {
                self.blocked = blocked;
                self.pane.set_blocked(blocked)
            } else if let Poll::Ready(effects) = self.poll_pane(cx, &mut buffer) {
                effects
            } else if let Some(status) = self.status {
                if self.ended && self.client.queue.is_empty() && !blocked {
                    return Poll::Ready(Ok(status));
                }
                ready!(self.poll_drained(cx));
                self.ended = true;
                self.pane.exited(self.spawn)
            } else if let Poll::Ready(status) = exit.as_mut().poll(cx) {
                (self.status, self.pid, self.timer) = (Some(status?), None, None);
                self.cli.writer = None;
                continue;
            } else {
                ready!(self.timer.as_mut().map_or(Poll::Pending, |grace| grace.as_mut().poll(cx)));
                self.timer = None;
                unix::kill(self.pid, unix::SIGKILL);
                continue;
            };
            effects.into_iter().for_each(|effect| self.carry_out(effect));
        }
    }

    /// Reads a side only when all that it sent before has been written on.
    fn poll_pane(&mut self, cx: &mut Context<'_>, buffer: &mut [MaybeUninit<u8>]) -> Poll<Vec<Effect>> {
        if self.cli.queue.is_empty()
            && self.status.is_none()
            && self.pane.wants_input()
            && let Poll::Ready(read) = self.client.poll_read(cx, buffer)
        {
            let bytes = read.filled();
            return Poll::Ready(if bytes.is_empty() {
                self.pane.client_closed()
            } else {
                self.pane.client_sent(bytes)
            });
        }
        if let Poll::Ready(effects) = self.pane.poll_effects(cx) {
            return Poll::Ready(effects);
        }
        if !self.client.queue.is_empty() {
            return Poll::Pending;
        }
        let read = ready!(self.cli.poll_read(cx, buffer));
        if self.status.is_some() {
            self.timer = None;
        }
        Poll::Ready(self.pane.cli_sent(self.spawn, read.filled()))
    }

    /// Ready when the agent has been told to end, and all that is left is a client that does not read.
    fn poll_last_write(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.pane.cell.dismissal().is_none() || self.client.writer.is_none() {
            return Poll::Pending;
        }
        self.last_write.take_if(|(_, sent)| *sent != self.client.sent);
        self.last_write
            .get_or_insert_with(|| (Box::pin(sleep(LAST_WRITE)), self.client.sent))
            .0
            .as_mut()
            .poll(cx)
    }

    /// Ready, once, when a CLI that has exited has nothing more to say.
    fn poll_drained(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.ended || !self.client.queue.is_empty() {
            return Poll::Pending;
        }
        if self.cli.reader.is_some() {
            ready!(self.timer.get_or_insert_with(|| Box::pin(sleep(LINGER))).as_mut().poll(cx));
            self.cli.reader = None;
        }
        Poll::Ready(())
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::ToCli(bytes) => self.cli.queue.push_back(bytes),
            Effect::ToClient(bytes) => self.client.queue.push_back(bytes),
            Effect::CloseCli => self.cli.closing = true,
            Effect::Restart(next) => self.end_cli(Next::Restart(next)),
            Effect::Abort(why) => {
                unix::kill(self.pid, unix::SIGTERM);
                self.end_cli(Next::Abort(why));
            }
            Effect::Signal(signal) => unix::kill(self.pid, signal),
        }
    }

    fn end_cli(&mut self, next: Next) {
        (self.next, self.cli.closing) = (next, true);
        self.timer = self.status.is_none().then(|| Box::pin(sleep(GRACE)));
    }
}

/// A run that is dropped kills its CLI, and the pane has to know.
impl<R, W> Drop for Relay<'_, R, W> {
    fn drop(&mut self) {
        if !self.ended {
            self.pane.feed(Input::Signal { number: Some(unix::SIGKILL), ends: true });
            drop(self.pane.exited(self.spawn));
        }
    }
}

/// One side's pipes. Each is dropped when it ends or fails.
struct Ends<R, W> {
    reader: Option<R>,
    writer: Option<W>,
    queue: VecDeque<Vec<u8>>,
    /// How much of the queue's first item has been written.
    written: usize,
    /// The count of writes so far.
    sent: usize,
    closing: bool,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Ends<R, W> {
    fn new(reader: R, writer: W) -> Self {
        Self {
            reader: Some(reader),
            writer: Some(writer),
            queue: VecDeque::new(),
            written: 0,
            sent: 0,
            closing: false,
        }
    }

    /// Gives no bytes, once, at the end.
    fn poll_read<'b>(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &'b mut [MaybeUninit<u8>],
    ) -> Poll<ReadBuf<'b>> {
        let Some(reader) = &mut self.reader else { return Poll::Pending };
        let mut buffer = ReadBuf::uninit(buffer);
        if ready!(Pin::new(reader).poll_read(cx, &mut buffer)).is_err() || buffer.filled().is_empty() {
            self.reader = None;
        }
        Poll::Ready(buffer)
    }

    /// Ready when nothing is left to write.
    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if ready!(self.poll_queue(cx)).is_err() || self.closing {
            self.writer = None;
            self.queue.clear();
        }
        Poll::Ready(())
    }

    fn poll_queue(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut writer = Pin::new(self.writer.as_mut().ok_or(io::ErrorKind::BrokenPipe)?);
        while let Some(bytes) = self.queue.front() {
            match ready!(writer.as_mut().poll_write(cx, &bytes[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => (self.written, self.sent) = (self.written + count, self.sent.wrapping_add(1)),
            }
            if self.written == bytes.len() {
                self.written = 0;
                self.queue.pop_front();
            }
        }
        writer.poll_flush(cx)
    }
}
