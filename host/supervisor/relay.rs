//! Moving one session's bytes between its client, its pane and its CLI, with back-pressure.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Sleep, sleep};

use super::ends::Ends;
use super::{PaneHandle, Spawn};
use crate::claude::Invocation;
use crate::os::signals::{SIGKILL, SIGTERM};
use crate::pane::{Effect, Stop};

/// One read. It is a pipe's whole buffer.
pub(super) const CHUNK: usize = 64 << 10;

/// How long a CLI whose stdin we closed has to exit.
pub(super) const GRACE: Duration = Duration::from_secs(5);

/// Once the agent has been told to end and its CLI has, how long a client that does not read is waited for.
const LAST_WRITE: Duration = Duration::from_secs(1);

/// What follows the exit of a spawn.
pub(super) enum Next {
    Exit { lost_message: bool },
    Restart(Invocation),
    Abort(Stop),
}

/// The session ends when this is dropped. Whoever has it owns the CLI's process.
pub(super) struct Relay<R, W> {
    pane: PaneHandle,
    client: Ends<R, W>,
    cli: Option<Cli>,
    /// How long the stdout of a CLI that has exited may stay open and silent.
    linger: Duration,
}

struct Cli {
    spawn: Spawn,
    ends: Ends<Box<dyn AsyncRead + Send + Sync + Unpin>, Box<dyn AsyncWrite + Send + Sync + Unpin>>,
    stage: Stage,
    blocked: bool,
    signals: VecDeque<i32>,
    next: Option<Next>,
    /// [`GRACE`] while it runs, and the lingering after.
    timer: Option<Pin<Box<Sleep>>>,
    /// [`LAST_WRITE`], and the count of writes to the client when it began.
    last_write: Option<(Pin<Box<Sleep>>, usize)>,
}

#[derive(PartialEq)]
enum Stage {
    Running,
    /// It has exited, and may have more in its stdout.
    Draining,
    /// The pane has been told of the exit.
    Gone,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Relay<R, W> {
    pub fn new(pane: PaneHandle, input: R, output: W, linger: Duration) -> Self {
        Self { pane, client: Ends::new(input, output), cli: None, linger }
    }

    pub fn pane(&mut self) -> &mut PaneHandle {
        &mut self.pane
    }

    pub fn attach(
        &mut self,
        spawn: Spawn,
        stdout: impl AsyncRead + Send + Sync + Unpin + 'static,
        stdin: impl AsyncWrite + Send + Sync + Unpin + 'static,
    ) {
        self.cli = Some(Cli {
            spawn,
            ends: Ends::new(Box::new(stdout), Box::new(stdin)),
            stage: Stage::Running,
            blocked: false,
            signals: VecDeque::new(),
            next: None,
            timer: None,
            last_write: None,
        });
    }

    /// Relays until the CLI is to be sent a signal. It is safe to cancel.
    pub async fn next_signal(&mut self) -> i32 {
        poll_fn(|cx| {
            let _ = self.poll(cx);
            self.cli.as_mut().and_then(|cli| cli.signals.pop_front()).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Relays what a CLI that has exited has left.
    pub async fn exited(&mut self) -> Next {
        if let Some(cli) = self.cli.as_mut().filter(|cli| cli.stage == Stage::Running) {
            (cli.stage, cli.timer) = (Stage::Draining, None);
            cli.ends.stop_writing();
        }
        poll_fn(|cx| self.poll(cx)).await;
        self.cli.take().and_then(|cli| cli.next).unwrap_or(Next::Exit { lost_message: false })
    }

    /// Ready when the CLI is gone and the client has had all.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Self { pane, client, cli: Some(cli), linger } = self else { return Poll::Ready(()) };
        let mut buffer = [MaybeUninit::uninit(); CHUNK];
        // A signal must not wait for a lull in the traffic.
        while cli.signals.is_empty() || cli.stage != Stage::Running {
            let blocked = client.poll_write(cx).is_pending() | cli.ends.poll_write(cx).is_pending();
            match client.count_of_writes() {
                // As with no wrapper, the CLI finds that nobody reads it.
                None => cli.ends.stop_reading(),
                Some(writes) if blocked && cli.poll_last_write(cx, writes, pane).is_ready() => {
                    client.stop_writing();
                    continue;
                }
                Some(_) => {}
            }
            let effects = if blocked != cli.blocked {
                cli.blocked = blocked;
                pane.set_blocked(blocked)
            } else if let Poll::Ready(effects) = cli.poll_pane(cx, pane, client, &mut buffer) {
                effects
            } else if cli.stage == Stage::Running {
                ready!(cli.timer.as_mut().map_or(Poll::Pending, |grace| grace.as_mut().poll(cx)));
                cli.timer = None;
                vec![Effect::Signal(SIGKILL)]
            } else if blocked {
                return Poll::Pending;
            } else if cli.stage == Stage::Draining {
                if cli.ends.is_reading() {
                    ready!(cli.timer.get_or_insert_with(|| Box::pin(sleep(*linger))).as_mut().poll(cx));
                    cli.ends.stop_reading();
                }
                cli.stage = Stage::Gone;
                cli.next.get_or_insert(Next::Exit {
                    lost_message: pane.shared_pane().view(|pane| pane.holds_messages()),
                });
                pane.exited(cli.spawn)
            } else {
                return Poll::Ready(());
            };
            effects.into_iter().for_each(|effect| cli.carry_out(effect, client));
        }
        Poll::Pending
    }
}

impl Cli {
    /// Reads a side only when all that it sent before has been written on.
    fn poll_pane(
        &mut self,
        cx: &mut Context<'_>,
        pane: &mut PaneHandle,
        client: &mut Ends<impl AsyncRead + Unpin, impl AsyncWrite + Unpin>,
        buffer: &mut [MaybeUninit<u8>],
    ) -> Poll<Vec<Effect>> {
        if self.ends.is_idle()
            && self.stage == Stage::Running
            && pane.wants_input()
            && let Poll::Ready(read) = client.poll_read(cx, buffer)
        {
            let bytes = read.filled();
            return Poll::Ready(if bytes.is_empty() {
                pane.client_closed()
            } else {
                pane.client_sent(bytes)
            });
        }
        if let Poll::Ready(effects) = pane.poll_effects(cx) {
            return Poll::Ready(effects);
        }
        if !client.is_idle() {
            return Poll::Pending;
        }
        let read = ready!(self.ends.poll_read(cx, buffer));
        if self.stage != Stage::Running {
            self.timer = None;
        }
        Poll::Ready(pane.cli_sent(self.spawn, read.filled()))
    }

    /// Ready when the agent has been told to end, and all that is left is a client that does not read.
    fn poll_last_write(&mut self, cx: &mut Context<'_>, writes: usize, pane: &PaneHandle) -> Poll<()> {
        let is_superseded = matches!(self.next, Some(Next::Abort(Stop::Superseded)));
        if self.stage == Stage::Running || !(is_superseded || pane.shared_pane().dismissal().is_some()) {
            return Poll::Pending;
        }
        self.last_write.take_if(|(_, before)| *before != writes);
        self.last_write.get_or_insert_with(|| (Box::pin(sleep(LAST_WRITE)), writes)).0.as_mut().poll(cx)
    }

    fn carry_out(
        &mut self,
        effect: Effect,
        client: &mut Ends<impl AsyncRead + Unpin, impl AsyncWrite + Unpin>,
    ) {
        match effect {
            Effect::ToCli(bytes) => self.ends.push(bytes),
            Effect::ToClient(bytes) => client.push(bytes),
            Effect::CloseCli => self.ends.close_when_idle(),
            Effect::Restart(next) => self.end(Next::Restart(next)),
            Effect::Abort(why) => {
                self.signals.push_back(SIGTERM);
                self.end(Next::Abort(why));
            }
            Effect::Signal(signal) => self.signals.push_back(signal),
        }
    }

    fn end(&mut self, next: Next) {
        self.next = Some(next);
        self.ends.close_when_idle();
        if self.stage == Stage::Running {
            // To ask again must not put off the kill.
            self.timer.get_or_insert_with(|| Box::pin(sleep(GRACE)));
        }
    }
}

impl<R, W> Drop for Relay<R, W> {
    fn drop(&mut self) {
        self.pane.clear();
    }
}
