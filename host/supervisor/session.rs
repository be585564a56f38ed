//! A session whose CLI the embedder starts, reads, writes and waits for, each in a task of its own.

use std::fmt;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf, duplex};

use super::PaneHandle;
use super::relay::{CHUNK, Next, Relay};
use crate::claude::Invocation;
use crate::lines::terminated;
use crate::pane::Stop;

/// How long after an exit the reader may still bring output. On a busy machine it can lag well behind the waiter.
const LINGER: Duration = Duration::from_secs(2);

impl PaneHandle {
    /// [Ends any session](Self::end_session), and begins one for a new client. Write what the client says to the
    /// [`Inlet`], and read what it is to get from the [`Outlet`]. You can call it from any thread.
    pub fn connect(&mut self) -> (Session, Inlet, Outlet) {
        let ((inlet, input), (output, outlet)) = (duplex(CHUNK), duplex(CHUNK));
        (Session(Some(Relay::new(self.lend(), input, output, LINGER))), Inlet(inlet), Outlet(outlet))
    }
}

/// One client's time in a pane, through a restart if need be. It belongs to the task that waits for the CLI.
///
/// For each CLI, [begin](Self::begin) and start it. Then await [`Self::next_signal`] beside its exit, and
/// [`Self::exited`] after that. Bytes and timers move only while one of the two is awaited.
/// `examples/own_process.rs` is all of it.
///
/// Dropping it ends the session and closes its pipes. It keeps its pane open until then.
pub struct Session(Option<Relay<DuplexStream, DuplexStream>>);

impl Session {
    /// Returns how to start the CLI, where to write its stdout, and where to read its stdin. Close that stdin at the
    /// end of the [`Outlet`].
    ///
    /// It can be called from synchronous code; see [`PaneHandle::begin_blocking`]. If it fails, or the CLI can't be
    /// started, drop the session.
    pub fn begin(&mut self, cli: Invocation) -> Result<(Invocation, Inlet, Outlet), Stop> {
        let relay = self.0.as_mut().ok_or(Stop::Superseded)?;
        let begun = relay.pane().begin_blocking(cli);
        // Only a stop from here on finds a CLI to end.
        if relay.pane().shared_pane().dismissal().is_some() {
            return Err(Stop::Requested);
        }
        let (spawn, actual) = begun?;
        let ((inlet, stdout), (stdin, outlet)) = (duplex(CHUNK), duplex(CHUNK));
        relay.attach(spawn, stdout, stdin);
        Ok((actual, Inlet(inlet), Outlet(outlet)))
    }

    /// See [`PaneHandle::set_pid`].
    pub fn set_pid(&mut self, pid: Option<u32>) {
        self.0.iter_mut().for_each(|relay| relay.pane().set_pid(pid));
    }

    /// Relays until the CLI is to be sent a signal, and gives its Unix number. It is safe to cancel.
    ///
    /// That is SIGTERM if the agent must stop, and SIGKILL if the CLI is still there five seconds after that or after its
    /// stdin was closed for a restart. Any other is from your own call of
    /// [`Supervisor::signal`](super::Supervisor::signal). [Send](crate::send_signal) what you are given: a CLI that is killed
    /// leaves its Bash calls running.
    pub async fn next_signal(&mut self) -> i32 {
        match &mut self.0 {
            Some(relay) => relay.next_signal().await,
            None => std::future::pending().await,
        }
    }

    /// Call it when the CLI has exited. It passes on the last output, and gives the invocation to [begin](Self::begin)
    /// if that was for a restart. Otherwise the session is over, with the reason if the pane has stopped it.
    pub async fn exited(&mut self) -> Result<Option<Invocation>, Stop> {
        let Some(relay) = &mut self.0 else { return Ok(None) };
        let outcome = match relay.exited().await {
            Next::Restart(next) if relay.pane().shared_pane().dismissal().is_none() => return Ok(Some(next)),
            Next::Restart(_) | Next::Exit { .. } => Ok(None),
            Next::Abort(why) => Err(why),
        };
        self.0 = None;
        outcome
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}

/// Bytes on their way into a pane. Drop it at their end.
///
/// A write waits while the other side is behind, and fails once the pane reads no more.
#[derive(Debug)]
pub struct Inlet(DuplexStream);

impl Inlet {
    /// Writes one whole line, with or without its newline.
    pub async fn write_line(&mut self, line: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.write_all(&terminated(line.as_ref())).await
    }
}

impl AsyncWrite for Inlet {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

/// Bytes on their way out of a pane. While nobody reads them, the other side waits.
#[derive(Debug)]
pub struct Outlet(DuplexStream);

impl AsyncRead for Outlet {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}
