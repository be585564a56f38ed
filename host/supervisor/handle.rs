//! The embedder's end of a pane.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use tempfile::NamedTempFile;
use tokio::time::{Instant, Sleep};

use super::shared_pane::{Generation, OnDisk, SharedPane};
use super::{Supervisor, blocking};
use crate::claude::Invocation;
use crate::claude::config;
use crate::claude::resume::move_settings_to_file;
#[cfg(unix)]
use crate::launcher::shimmed_command;
use crate::lines::terminated;
use crate::os::files::is_program;
use crate::pane::{Effect, Input, Stop};

/// Holds the pane's id in its CLI's environment, so that a doctor run by the agent finds its own pane.
pub const PANE_VARIABLE: &str = "MCPMEND_PANE";

/// Holds the id of the supervising process there, so that a shim can tell whether it is one of this CLI's servers.
pub(super) const PROCESS_VARIABLE: &str = "MCPMEND_PROCESS";

/// Holds the path of the control socket there, over which such a shim attaches to the pane.
#[cfg(unix)]
pub const SOCKET_VARIABLE: &str = "MCPMEND_SOCKET";

/// One CLI process of a pane. The numbers come from one counter that only grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spawn(pub u64);

/// Drives one pane, and closes it when dropped.
///
/// There are three ways, of which one session takes one:
///
/// - Let it [run](Self::run) the CLI.
/// - Start the CLI yourself, and [connect](Self::connect) your reader, writer and waiter tasks.
/// - Do all of the I/O: [begin](Self::begin) each spawn, feed it what both sides write, and carry out the effects that
///   every call returns, in order. Keep [`Self::effects`] in your `select!` as well, for timers and for requests
///   from outside.
///
/// ```no_run
/// # use mcpmend::{Effect, Invocation, PaneHandle};
/// # async fn from_client() -> Vec<u8> { unimplemented!() }
/// # async fn from_cli() -> Option<Vec<u8>> { unimplemented!() }
/// # fn start(_: Invocation) {}
/// # fn carry_out(_: Vec<Effect>) {}
/// # async fn drive(mut pane: PaneHandle, cli: Invocation) -> Result<(), mcpmend::Stop> {
/// let (spawn, cli) = pane.begin(cli).await?;
/// start(cli);
/// loop {
///     let effects = tokio::select! {
///         bytes = from_client() => pane.client_sent(&bytes),
///         bytes = from_cli() => match bytes {
///             Some(bytes) => pane.cli_sent(spawn, &bytes),
///             None => break carry_out(pane.exited(spawn)),
///         },
///         effects = pane.effects() => effects,
///     };
///     carry_out(effects);
/// }
/// # Ok(())
/// # }
/// ```
pub struct PaneHandle {
    lease: Arc<Lease>,
    timer: Pin<Box<Sleep>>,
    /// Stands in for the client's `--settings` file, in the safe profile.
    settings_copy: Option<NamedTempFile>,
    /// It has said that its generation is over.
    has_aborted: bool,
    /// A session shares its generation.
    has_lent: bool,
}

/// Keeps a pane open, for a handle and its session, unless a later one has taken its place.
struct Lease {
    supervisor: Supervisor,
    shared_pane: Arc<SharedPane>,
    generation: Generation,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let shared = &self.supervisor.0;
        let mut panes = shared.panes.write();
        if self.shared_pane.is_let_to(self.generation) {
            panes.remove(self.shared_pane.id());
            shared.observed.lock().close(self.shared_pane.id());
            shared.history_writer.ended(Some(self.shared_pane.id()));
        }
    }
}

impl PaneHandle {
    pub(super) fn new(supervisor: Supervisor, shared_pane: Arc<SharedPane>, generation: Generation) -> Self {
        Self::under(Lease { supervisor, shared_pane, generation }.into())
    }

    fn under(lease: Arc<Lease>) -> Self {
        let _runtime = lease.supervisor.0.runtime.enter();
        let timer = Box::pin(tokio::time::sleep(Duration::MAX));
        Self { lease: lease.clone(), timer, settings_copy: None, has_aborted: false, has_lent: false }
    }

    /// Ends any session, and gives a handle for the coming one.
    pub(super) fn lend(&mut self) -> Self {
        self.end_session();
        if self.shared_pane().is_let_to(self.lease.generation) {
            self.shared_pane().forget_dismissal();
        }
        self.has_lent = true;
        Self::under(self.lease.clone())
    }

    pub(super) fn supervisor(&self) -> &Supervisor {
        &self.lease.supervisor
    }

    pub(super) fn shared_pane(&self) -> &Arc<SharedPane> {
        &self.lease.shared_pane
    }

    /// The pane's id.
    pub fn id(&self) -> &str {
        self.shared_pane().id()
    }

    /// Begins a spawn, and returns how to start its process: `invocation`, with the pane's variables and
    /// profile. Call it just before that start, as it notes which server configs are on disk.
    ///
    /// Unless it carries out an [`Effect::Restart`], the input of any spawn before it is dropped. If that one's exit has not been
    /// reported, its output still goes to the client: for another client, [end the session](Self::end_session) first. It fails only for a
    /// restart that is no longer safe, or if the pane has been taken over.
    pub async fn begin(&mut self, invocation: Invocation) -> Result<(Spawn, Invocation), Stop> {
        self.make_way();
        let disk = blocking(self.disk_reader(&invocation)).await;
        let has_settings_file = disk.configs.settings_file.is_some();
        let (spawn, mut actual) = self.start(invocation, disk)?;
        if has_settings_file {
            (self.settings_copy, actual) =
                blocking(move || (move_settings_to_file(&mut actual), actual)).await;
        }
        Ok((spawn, actual))
    }

    /// [`Self::begin`], for synchronous code on any thread. It reads a few files.
    pub fn begin_blocking(&mut self, invocation: Invocation) -> Result<(Spawn, Invocation), Stop> {
        self.make_way();
        let disk = self.disk_reader(&invocation)();
        let has_settings_file = disk.configs.settings_file.is_some();
        let (spawn, mut actual) = self.start(invocation, disk)?;
        if has_settings_file {
            self.settings_copy = move_settings_to_file(&mut actual);
        }
        Ok((spawn, actual))
    }

    fn make_way(&mut self) {
        if self.has_lent {
            self.end_session();
        }
        self.set_pid(None);
    }

    fn disk_reader(&self, cli: &Invocation) -> impl FnOnce() -> OnDisk + use<> {
        let (query, last_began) =
            (self.shared_pane().view(|pane| pane.start_query(cli)), self.shared_pane().began());
        let (supervisor, gives_shims) = (self.supervisor().clone(), self.shared_pane().gives_shims());
        move || {
            let (read_at, configs) = (SystemTime::now(), config::read(&query, &[], last_began));
            let own_prefix = gives_shims.then(|| supervisor.usable_prefix()).flatten();
            #[cfg(unix)]
            if own_prefix.is_some() || configs.listed.iter().any(|it| shimmed_command(&it.start).is_some()) {
                supervisor.serve_for_shims();
            }
            OnDisk { read_at, configs, own_prefix }
        }
    }

    fn start(&self, cli: Invocation, disk: OnDisk) -> Result<(Spawn, Invocation), Stop> {
        let Lease { supervisor, shared_pane, generation } = &*self.lease;
        let number = supervisor.0.spawns.fetch_add(1, Ordering::Relaxed) + 1;
        let actual = shared_pane.start(supervisor, *generation, number, cli, disk)?;
        #[cfg(unix)]
        let actual = actual.envs(supervisor.socket_variables());
        Ok((
            Spawn(number),
            actual.envs([(PANE_VARIABLE, self.id()), (PROCESS_VARIABLE, &std::process::id().to_string())]),
        ))
    }

    /// Gives the CLI's process id. With it, on Linux, a CLI that has moved to a worktree is followed there.
    pub fn set_pid(&mut self, pid: Option<u32>) {
        self.shared_pane().set_pid(self.lease.generation, pid);
    }

    /// The client wrote these bytes. They need not be whole lines, but keep the newlines in; or use [`Self::client_line`].
    #[must_use]
    pub fn client_sent(&mut self, bytes: &[u8]) -> Vec<Effect> {
        self.feed(Input::Client(bytes))
    }

    /// The client wrote this whole line, with or without its newline.
    #[must_use]
    pub fn client_line(&mut self, line: impl AsRef<[u8]>) -> Vec<Effect> {
        self.client_sent(&terminated(line.as_ref()))
    }

    /// The client has closed its side.
    #[must_use]
    pub fn client_closed(&mut self) -> Vec<Effect> {
        self.feed(Input::ClientClosed)
    }

    /// The CLI wrote these bytes to its stdout. They need not be whole lines, but keep the newlines in; or use [`Self::cli_line`].
    #[must_use]
    pub fn cli_sent(&mut self, spawn: Spawn, bytes: &[u8]) -> Vec<Effect> {
        self.feed(Input::Cli { spawn: spawn.0, bytes })
    }

    /// The CLI wrote this whole line, with or without its newline.
    #[must_use]
    pub fn cli_line(&mut self, spawn: Spawn, line: impl AsRef<[u8]>) -> Vec<Effect> {
        self.cli_sent(spawn, &terminated(line.as_ref()))
    }

    /// The CLI has exited, and its stdout has been read to the end.
    ///
    /// Unless that was for a restart, its session is over: what the client wrote and the CLI did not get is dropped.
    /// What you feed from here on is for the next spawn.
    #[must_use]
    pub fn exited(&mut self, spawn: Spawn) -> Vec<Effect> {
        let effects = self.feed(Input::Exited(spawn.0));
        if self.shared_pane().view(|pane| pane.invocation().is_none()) {
            self.set_pid(None);
        }
        effects
    }

    /// Ends the session, as when the user presses Stop or the client goes away, and keeps the pane with its profile and counters.
    ///
    /// All that the client has written is dropped, a restart is called off, and the CLI is heard no more. A
    /// [`Session`](super::Session) is told to end its CLI; one that you began by hand is yours to end.
    pub fn end_session(&mut self) {
        self.has_lent = false;
        let Lease { supervisor, shared_pane, generation } = &*self.lease;
        if let Some(generation) = shared_pane.renew(*generation) {
            self.lease =
                Lease { supervisor: supervisor.clone(), shared_pane: shared_pane.clone(), generation }.into();
            self.clear();
        }
    }

    /// Rids the pane of its session, and wakes whoever drove that.
    pub(super) fn clear(&mut self) {
        self.feed(Input::SessionEnded);
        self.set_pid(None);
        self.shared_pane().wake();
    }

    /// Whether a write to either side is waiting for its reader. That time is not held against any server.
    #[must_use]
    pub fn set_blocked(&mut self, blocked: bool) -> Vec<Effect> {
        self.feed(Input::Blocked(blocked))
    }

    /// False while no CLI runs and enough of the client's bytes wait for one.
    pub fn wants_input(&self) -> bool {
        self.shared_pane().view(|pane| pane.wants_input())
    }

    /// Waits for effects that no line has caused. It is safe to cancel.
    ///
    /// Once the pane has been [taken over](Supervisor::take_over), it gives one [`Effect::Abort`], and all other calls do nothing.
    pub async fn effects(&mut self) -> Vec<Effect> {
        std::future::poll_fn(|cx| self.poll_effects(cx)).await
    }

    pub(super) fn poll_effects(&mut self, cx: &mut Context<'_>) -> Poll<Vec<Effect>> {
        loop {
            let effects = match self.shared_pane().poll(self.lease.generation, cx.waker()) {
                None if std::mem::replace(&mut self.has_aborted, true) => return Poll::Pending,
                None => vec![Effect::Abort(Stop::Superseded)],
                Some((effects, _)) if !effects.is_empty() => effects,
                Some((_, None)) => return Poll::Pending,
                Some((_, Some(deadline))) => {
                    if deadline > Instant::now() {
                        if self.timer.deadline() != deadline {
                            self.timer.as_mut().reset(deadline);
                        }
                        ready!(self.timer.as_mut().poll(cx));
                    }
                    self.feed(Input::Tick)
                }
            };
            if !effects.is_empty() {
                return Poll::Ready(effects);
            }
        }
    }

    pub(super) fn feed(&mut self, input: Input<'_>) -> Vec<Effect> {
        let Lease { supervisor, shared_pane, generation } = &*self.lease;
        shared_pane.feed(supervisor, *generation, input).unwrap_or_default()
    }
}

impl Supervisor {
    /// None unless shims can be given now. With a prefix that can't be run, no stdio server would start.
    fn usable_prefix(&self) -> Option<Arc<str>> {
        let program = self.0.options.shim_prefix.as_deref().filter(|_| cfg!(unix))?;
        let usable =
            config::prefix::plain_path(program).filter(|_| program.is_absolute() && is_program(program));
        if usable.is_none() {
            tracing::warn!(program = %program.display(), "servers get no shims; give a program's full path, with no space or quote in it");
        }
        usable.map(Into::into)
    }
}

impl fmt::Debug for PaneHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PaneHandle").field(&self.id()).finish()
    }
}
