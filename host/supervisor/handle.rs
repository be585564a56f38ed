//! The embedder's end of a pane.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use tempfile::NamedTempFile;
use tokio::time::{Instant, Sleep};

use super::cell::Cell;
use super::configs::read_configs;
use super::processes::Finishing;
use super::{Event, Supervisor, blocking, control, files};
use crate::pane::{ConfigQuery, Effect, Input, SafeProfile, Stop};
use crate::resume::Invocation;
use crate::settings::Settings;

/// Holds the pane's id in its CLI's environment, so that a doctor run by the agent finds its own pane.
pub const PANE_VARIABLE: &str = "MCPMEND_PANE";

/// How a pane is set up.
#[derive(Clone)]
pub struct PaneOptions {
    pub(super) id: String,
    pub(super) settings: Option<Settings>,
    pub(super) safe_profile: Option<SafeProfile>,
}

impl PaneOptions {
    /// `id` names the pane in events and commands.
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), settings: None, safe_profile: None }
    }

    /// In place of the supervisor's.
    #[must_use]
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings: Some(settings), ..self }
    }

    /// What the safe profile means for your command, in place of dropping `CLAUDE_CODE_SHELL_PREFIX`.
    /// It is applied to the restart and to every later spawn, and may be called more than once for each.
    #[must_use]
    pub fn safe_profile(self, change: impl Fn(&mut Invocation) + Send + Sync + 'static) -> Self {
        Self { safe_profile: Some(Arc::new(change)), ..self }
    }
}

/// One CLI process of a pane. The numbers come from one counter that only grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spawn(pub u64);

/// Drives one pane, and closes it when dropped.
///
/// Either let it [run](Self::run) the CLI, or keep your own process handling: [begin](Self::begin)
/// each spawn, feed it what both sides write, and carry out the effects that every call returns, in
/// order. Keep [`Self::effects`] in your `select!` as well, for timers and for requests from outside.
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
    pub(super) supervisor: Supervisor,
    pub(super) cell: Arc<Cell>,
    timer: Pin<Box<Sleep>>,
    /// Stands in for the client's `--settings` file, in the safe profile.
    settings_copy: Option<NamedTempFile>,
    /// The end of what the last spawn's repairs left behind.
    sweep: Option<Finishing>,
}

impl PaneHandle {
    pub(super) fn new(supervisor: Supervisor, cell: Arc<Cell>) -> Self {
        let timer = {
            let _runtime = supervisor.0.runtime.enter();
            Box::pin(tokio::time::sleep(Duration::MAX))
        };
        Self { supervisor, cell, timer, settings_copy: None, sweep: None }
    }

    /// The pane's id.
    pub fn id(&self) -> &str {
        &self.cell.id
    }

    /// Begins a spawn, and returns how to start its process: `invocation`, with the pane's variables and
    /// profile. Call it just before that start, as it notes which server configs are on disk.
    /// It fails only for a restart, if those have changed since the restart was decided.
    pub async fn begin(&mut self, invocation: Invocation) -> Result<(Spawn, Invocation), Stop> {
        self.set_pid(None);
        self.swept().await;
        let for_restart = self.cell.read(|pane| pane.is_restarting());
        let query = ConfigQuery { invocation: invocation.clone(), for_restart, has_moved: false };
        let (last_began, began) = (self.cell.began(), SystemTime::now());
        let configs = blocking(move || read_configs(&query, &[], last_began)).await;
        let number = self.supervisor.0.spawns.fetch_add(1, Ordering::Relaxed) + 1;
        let has_settings_file = configs.settings_file.is_some();
        self.cell.note_start(invocation.cwd.clone(), began);
        let mut actual =
            self.cell.nudge(&self.supervisor, |pane, now| pane.start(now, number, invocation, configs))?;
        if has_settings_file {
            (self.settings_copy, actual) =
                blocking(move || (files::move_settings_to_file(&mut actual), actual)).await;
        }
        let socket_dir = self.supervisor.0.socket.lock().as_ref().map(|socket| socket.folder().to_owned());
        let actual = actual
            .envs([(PANE_VARIABLE, self.id())])
            .envs(socket_dir.map(|dir| (control::FOLDER_VARIABLE, dir)));
        Ok((Spawn(number), actual))
    }

    /// Gives the CLI's process id. With it, on Linux, a stopped server can be told from a busy one, what a replaced
    /// server leaves running is ended, and a CLI that has moved to a worktree is followed there.
    pub fn set_pid(&mut self, pid: Option<u32>) {
        self.sweep = self.cell.set_pid(&self.supervisor, pid).or(self.sweep.take());
    }

    pub(super) async fn swept(&mut self) {
        if let Some(sweep) = self.sweep.take() {
            sweep.wait().await;
        }
    }

    /// The client wrote these bytes. They need not be whole lines, but keep the newlines in.
    #[must_use]
    pub fn client_sent(&mut self, bytes: &[u8]) -> Vec<Effect> {
        self.feed(Input::Client(bytes))
    }

    /// The client has closed its side.
    #[must_use]
    pub fn client_closed(&mut self) -> Vec<Effect> {
        self.feed(Input::ClientClosed)
    }

    /// The CLI wrote these bytes to its stdout. They need not be whole lines, but keep the newlines in.
    #[must_use]
    pub fn cli_sent(&mut self, spawn: Spawn, bytes: &[u8]) -> Vec<Effect> {
        self.feed(Input::Cli { spawn: spawn.0, bytes })
    }

    /// The CLI has exited, and its stdout has been read to the end.
    #[must_use]
    pub fn exited(&mut self, spawn: Spawn) -> Vec<Effect> {
        let effects = self.feed(Input::Exited(spawn.0));
        if self.cell.read(|pane| pane.invocation().is_none()) {
            self.set_pid(None);
        }
        if self.supervisor.0.observed.lock().forget_owned(self.id(), spawn.0) {
            self.supervisor.publish(Event::Forgotten { pane: self.id().into() });
        }
        effects
    }

    /// Whether a write to either side is waiting for its reader. That time is not held against any server.
    #[must_use]
    pub fn set_blocked(&mut self, blocked: bool) -> Vec<Effect> {
        self.feed(Input::Blocked(blocked))
    }

    /// False while no CLI runs and enough of the client's bytes wait for one.
    pub fn wants_input(&self) -> bool {
        self.cell.read(|pane| pane.wants_input())
    }

    /// Waits for effects that no line has caused. It is safe to cancel.
    pub async fn effects(&mut self) -> Vec<Effect> {
        std::future::poll_fn(|cx| self.poll_effects(cx)).await
    }

    pub(super) fn poll_effects(&mut self, cx: &mut Context<'_>) -> Poll<Vec<Effect>> {
        loop {
            let effects = match self.cell.look(cx.waker()) {
                (effects, _) if !effects.is_empty() => effects,
                (_, None) => return Poll::Pending,
                (_, Some(deadline)) => {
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
        self.cell.feed(&self.supervisor, input)
    }
}

impl Drop for PaneHandle {
    fn drop(&mut self) {
        let shared = &self.supervisor.0;
        let mut panes = shared.panes.write();
        panes.remove(self.id());
        shared.observed.lock().close(self.id());
    }
}

impl fmt::Debug for PaneHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PaneHandle").field(&self.id()).finish()
    }
}
