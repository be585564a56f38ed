//! A pane with a clock, files and listeners around it.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tempfile::NamedTempFile;
use tokio::sync::oneshot;
use tokio::time::{Instant, Sleep};

use super::{Error, Event, PolicyChange, Shared, Supervisor, blocking, control, files};
use crate::observed::Observation;
use crate::pane::{Effect, Input, Now, Pane, Report, SafeProfile, Stop};
use crate::resume::Invocation;
use crate::settings::Settings;
use crate::status::PaneStatus;

/// Holds the pane's id in its CLI's environment, so that a doctor run by the agent finds its own pane.
pub const PANE_VARIABLE: &str = "MCPMEND_PANE";

/// How a pane is set up.
#[derive(Clone)]
pub struct PaneOptions {
    pub(super) id: String,
    settings: Option<Settings>,
    safe_profile: Option<SafeProfile>,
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
    cell: Arc<Cell>,
    timer: Pin<Box<Sleep>>,
    /// Stands in for the client's `--settings` file, in the safe profile.
    settings_copy: Option<NamedTempFile>,
}

impl PaneHandle {
    pub(super) fn new(supervisor: Supervisor, cell: Arc<Cell>) -> Self {
        let timer = {
            let _runtime = supervisor.0.runtime.enter();
            Box::pin(tokio::time::sleep(Duration::MAX))
        };
        Self { supervisor, cell, timer, settings_copy: None }
    }

    /// The pane's id.
    pub fn id(&self) -> &str {
        &self.cell.id
    }

    /// Begins a spawn, and returns how to start its process: `invocation`, with the pane's variables and
    /// profile. Call it just before that start, as it notes which server configs are on disk.
    /// It fails only for a restart, if those have changed since the restart was decided.
    pub async fn begin(&mut self, invocation: Invocation) -> Result<(Spawn, Invocation), Stop> {
        let given = invocation.clone();
        let configs = blocking(move || files::read_configs(&given)).await;
        let number = self.supervisor.0.spawns.fetch_add(1, Ordering::Relaxed) + 1;
        let has_settings_file = configs.settings_file.is_some();
        {
            let mut inner = self.cell.inner.lock();
            (inner.cwd, inner.began, inner.pid) = (invocation.cwd.clone(), SystemTime::now(), None);
        }
        let mut actual =
            self.cell.nudge(&self.supervisor, |pane, now| pane.start(now, number, invocation, configs))?;
        if has_settings_file {
            self.settings_copy = files::move_settings_to_file(&mut actual);
        }
        let socket_dir = self.supervisor.0.socket.lock().as_ref().map(|socket| socket.folder().to_owned());
        let actual = actual
            .envs([(PANE_VARIABLE, self.id())])
            .envs(socket_dir.map(|dir| (control::FOLDER_VARIABLE, dir)));
        Ok((Spawn(number), actual))
    }

    /// Gives the CLI's process id, for reports.
    pub fn set_pid(&mut self, pid: Option<u32>) {
        self.cell.inner.lock().pid = pid;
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
            let deadline = {
                let mut inner = self.cell.inner.lock();
                let effects = inner.pane.take_effects();
                if !effects.is_empty() {
                    return Poll::Ready(effects);
                }
                inner.waker.clone_from(cx.waker());
                inner.pane.deadline().and_then(|ms| self.cell.opened.checked_add(Duration::from_millis(ms)))
            };
            let Some(deadline) = deadline else { return Poll::Pending };
            if deadline > Instant::now() {
                if self.timer.deadline() != deadline {
                    self.timer.as_mut().reset(deadline);
                }
                ready!(self.timer.as_mut().poll(cx));
            }
            self.cell.update(&self.supervisor, |inner, now| inner.pane.handle(now, Input::Tick));
        }
    }

    pub(super) fn feed(&mut self, input: Input<'_>) -> Vec<Effect> {
        self.cell.update(&self.supervisor, |inner, now| {
            inner.pane.handle(now, input);
            inner.pane.take_effects()
        })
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

/// A pane where both its handle and the supervisor can reach it.
pub(super) struct Cell {
    pub id: Arc<str>,
    journal: Option<PathBuf>,
    opened: Instant,
    inner: Mutex<Inner>,
}

struct Inner {
    pane: Pane,
    /// The task that drives the pane.
    waker: Waker,
    cwd: PathBuf,
    pid: Option<u32>,
    /// When the latest spawn began.
    began: SystemTime,
    /// Those who wait for the end of a load.
    loads: Vec<oneshot::Sender<Vec<String>>>,
}

impl Cell {
    pub fn new(id: Arc<str>, options: PaneOptions, shared: &Shared) -> Self {
        let settings = options.settings.map_or_else(|| shared.settings.read().clone(), Arc::new);
        let seed = RandomState::new().hash_one(&id);
        let mut pane = Pane::new(shared.slot.clone(), settings, options.safe_profile, seed);
        let journal = shared.journals.as_ref().map(|journals| journals.path_for(&id, seed));
        if journal.is_some() {
            pane.record_steps();
        }
        let (waker, began) = (Waker::noop().clone(), SystemTime::now());
        let inner = Inner { pane, waker, cwd: PathBuf::new(), pid: None, began, loads: Vec::new() };
        Self { id, journal, opened: Instant::now(), inner: inner.into() }
    }

    pub fn read<T>(&self, look: impl FnOnce(&mut Pane) -> T) -> T {
        look(&mut self.inner.lock().pane)
    }

    pub fn status(&self) -> PaneStatus {
        let inner = self.inner.lock();
        let (id, cwd, journal) = (self.id.to_string(), inner.cwd.clone(), self.journal.clone());
        PaneStatus { id, pid: inner.pid, cwd, journal, ..inner.pane.status(self.now()) }
    }

    pub fn invocation(&self) -> Result<Invocation, Error> {
        self.read(|pane| pane.invocation().cloned()).ok_or_else(|| Error::NotRunning(self.id.to_string()))
    }

    pub fn began(&self) -> SystemTime {
        self.inner.lock().began
    }

    /// The end of the next load.
    pub fn next_load(&self) -> oneshot::Receiver<Vec<String>> {
        let (sender, receiver) = oneshot::channel();
        let loads = &mut self.inner.lock().loads;
        loads.retain(|waiting| !waiting.is_closed());
        loads.push(sender);
        receiver
    }

    pub fn send(self: &Arc<Self>, supervisor: &Supervisor, input: Input<'_>) {
        self.nudge(supervisor, |pane, now| pane.handle(now, input));
    }

    /// Changes the pane from outside its task, which is woken to carry out what follows.
    pub fn nudge<T>(
        self: &Arc<Self>,
        supervisor: &Supervisor,
        change: impl FnOnce(&mut Pane, Now) -> T,
    ) -> T {
        self.update(supervisor, |inner, now| {
            let value = change(&mut inner.pane, now);
            inner.waker.wake_by_ref();
            value
        })
    }

    fn update<T>(self: &Arc<Self>, supervisor: &Supervisor, change: impl FnOnce(&mut Inner, Now) -> T) -> T {
        let mut inner = self.inner.lock();
        let value = change(&mut inner, self.now());
        // Still under the lock, so that a pane's events keep their order.
        while let Some(report) = inner.pane.next_report() {
            self.deal_with(report, &mut inner, supervisor);
        }
        value
    }

    fn now(&self) -> Now {
        Now { ms: self.opened.elapsed().as_millis() as u64, wall: SystemTime::now() }
    }

    fn deal_with(self: &Arc<Self>, report: Report, inner: &mut Inner, supervisor: &Supervisor) {
        let pane = self.id.to_string();
        match report {
            Report::Notice(notice) => {
                tracing::info!(pane, server = ?notice.server, state = %notice.state, error = ?notice.error);
                supervisor.publish(Event::Notice { pane, notice });
            }
            Report::Observed { spawn, servers } => {
                let at_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
                let observation = Observation { servers, at_ms };
                if supervisor.0.observed.lock().record(&pane, spawn, observation.clone()) {
                    supervisor.publish(Event::Observed { pane, observation });
                }
            }
            Report::Missing(names) => {
                inner.loads.drain(..).for_each(|waiting| drop(waiting.send(names.clone())));
                supervisor.publish(Event::Missing { pane, names });
            }
            Report::ReadConfigs(invocation) => {
                let (cell, supervisor) = (self.clone(), supervisor.clone());
                supervisor.0.runtime.clone().spawn_blocking(move || {
                    cell.send(&supervisor, Input::Configs(files::read_configs(&invocation)));
                });
            }
            Report::Demoted { failed, fault, now } => {
                supervisor.publish(Event::Policy(PolicyChange::Demoted {
                    failed,
                    reason: fault.to_string(),
                    now,
                }));
                let supervisor = supervisor.clone();
                supervisor.0.runtime.clone().spawn_blocking(move || supervisor.spread_policy());
            }
            Report::Step(step) => {
                if let (Some(journals), Some(path)) = (&supervisor.0.journals, &self.journal) {
                    journals.write(pane, path.clone(), step);
                }
            }
        }
    }
}
