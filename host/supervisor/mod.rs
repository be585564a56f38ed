//! Many panes on one tokio runtime: their timers, processes and files, their events, and the control socket.

mod any_pane;
#[cfg(unix)]
pub mod control;
mod diagnosis;
mod ends;
mod event;
mod handle;
mod history_writer;
mod journals;
mod options;
mod policy_settings;
mod processes;
mod relay;
mod reports;
mod run;
mod servers;
mod session;
mod shared_pane;
#[cfg(unix)]
pub mod shim;
#[cfg(unix)]
pub mod signals;
mod swap;
mod worker;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::{broadcast, watch};

pub use event::{Event, PolicyChange};
pub use handle::{PANE_VARIABLE, PaneHandle, Spawn};
pub use options::{Options, PaneOptions, SafeProfile};
pub use policy_settings::SettingsFile;
pub use run::Exit;
pub use session::{Inlet, Outlet, Session};
pub use swap::{SwapError, Swapped};

use self::any_pane::AnyPane;
use self::history_writer::HistoryWriter;
use self::shared_pane::SharedPane;
use crate::history::Update;
use crate::observed::Observed;
use crate::os::processes::Launcher;
use crate::pane::Input;
use crate::policy::{PolicyFault, PolicySlot};
use crate::settings::Settings;
use crate::status::{HealOutcome, PaneStatus, Problem};

/// Why a supervisor could not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("a pane with the id `{0}` is open already; drop its handle, or use `take_over`")]
    PaneExists(String),
    #[error("no pane has the id `{0}`")]
    NoPane(String),
    #[error("the pane `{0}` has no running CLI")]
    NotRunning(String),
    #[error("the CLI of the pane `{0}` has not reported its servers yet")]
    NoStatusYet(String),
    #[error("the pane `{pane}` has no server `{server}`")]
    UnknownServer { pane: String, server: String },
    #[error("can't start {} in {}: {cause}", program.display(), cwd.display())]
    Start { program: PathBuf, cwd: PathBuf, cause: io::Error },
    #[error("lost track of the CLI's process: {0}")]
    Wait(io::Error),
    #[error("no policy is loaded")]
    NoPolicy,
    #[error("the policy failed: {0}")]
    Policy(#[from] PolicyFault),
    #[error("the servers of the pane `{0}` were still loading after two minutes")]
    StillLoading(String),
}

/// Looks after any number of panes. Clones share everything; the background work ends with the
/// last clone and the last [`PaneHandle`].
#[derive(Clone)]
pub struct Supervisor(Arc<Shared>);

struct Shared {
    options: Options,
    settings: RwLock<Arc<Settings>>,
    runtime: tokio::runtime::Handle,
    slot: Arc<PolicySlot>,
    /// Held for the whole of a swap.
    loader: Mutex<swap::Loader>,
    /// What came of loading the first policy.
    started: watch::Sender<Option<Result<(), Arc<SwapError>>>>,
    panes: RwLock<BTreeMap<Arc<str>, Arc<SharedPane>>>,
    /// In a process that is a shim.
    #[cfg(unix)]
    shim: OnceLock<Arc<shim::SharedShim>>,
    observed: Mutex<Observed>,
    spawns: AtomicU64,
    events: broadcast::Sender<Event>,
    journals: Option<journals::Writer>,
    history_writer: HistoryWriter,
    /// Finds what is wrong outside the panes.
    own_check: OnceLock<Box<dyn Fn() -> Option<Problem> + Send + Sync>>,
    launcher: OnceLock<io::Result<Launcher>>,
    #[cfg(unix)]
    socket: Mutex<Option<control::Socket>>,
}

impl Shared {
    fn settings_for(&self, options: &PaneOptions) -> Arc<Settings> {
        options.settings.clone().map_or_else(|| self.settings.read().clone(), Arc::new)
    }
}

impl Supervisor {
    /// Starts to load the policy, in the background, so that a CLI can start meanwhile.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime. That needs time and I/O enabled, and threads with at least 1 MB of stack.
    pub fn new(options: Options) -> Self {
        let supervisor = Self(Arc::new(Shared {
            settings: RwLock::new(options.settings.clone().into()),
            runtime: tokio::runtime::Handle::current(),
            slot: Arc::default(),
            loader: Mutex::default(),
            started: watch::Sender::new(None),
            panes: RwLock::default(),
            #[cfg(unix)]
            shim: OnceLock::new(),
            observed: Mutex::default(),
            spawns: AtomicU64::new(0),
            events: broadcast::Sender::new(options.event_backlog.max(1)),
            journals: options.journal_dir.clone().map(journals::Writer::new),
            history_writer: HistoryWriter::new(&options),
            own_check: OnceLock::new(),
            launcher: OnceLock::new(),
            #[cfg(unix)]
            socket: Mutex::default(),
            options,
        }));
        supervisor.load_and_watch_policy();
        supervisor
    }

    /// Adds a pane. It lasts until its handle is dropped.
    pub fn open(&self, options: PaneOptions) -> Result<PaneHandle, Error> {
        let mut panes = self.0.panes.write();
        if panes.contains_key(&*options.id) {
            return Err(Error::PaneExists(options.id));
        }
        let shared_pane = self.add(&options, &mut panes);
        let generation = shared_pane.seize();
        drop(panes);
        Ok(PaneHandle::new(self.clone(), shared_pane, generation))
    }

    /// As [`Self::open`], but if the id is in use, that pane passes to the new handle, even while the old one lives.
    ///
    /// Its [session ends](PaneHandle::end_session), and it takes the settings of `options`, except that repairs
    /// which [`Self::set_auto`] has turned off stay off. It keeps its counters, and its
    /// profile with the meaning that it was opened with. The old handle is told to end its CLI, and then does nothing.
    pub fn take_over(&self, options: PaneOptions) -> PaneHandle {
        let mut panes = self.0.panes.write();
        let existing = panes.get(&*options.id).cloned();
        let shared_pane = existing.clone().unwrap_or_else(|| self.add(&options, &mut panes));
        let generation = shared_pane.seize();
        drop(panes);
        let mut handle = PaneHandle::new(self.clone(), shared_pane, generation);
        if existing.is_some() {
            handle.clear();
            let mut settings = self.0.settings_for(&options);
            if !self.auto() && !handle.shared_pane().view(|pane| pane.settings().auto) {
                Arc::make_mut(&mut settings).auto = false;
            }
            handle.feed(Input::Settings(settings));
        }
        handle
    }

    fn add(&self, options: &PaneOptions, panes: &mut BTreeMap<Arc<str>, Arc<SharedPane>>) -> Arc<SharedPane> {
        let id = Arc::<str>::from(&*options.id);
        let shared_pane = Arc::new(SharedPane::new(id.clone(), options, &self.0));
        self.0.observed.lock().open(id.clone());
        panes.insert(id, shared_pane.clone());
        shared_pane
    }

    /// Everything that happens from now on. A listener that falls behind holds no pane back: it is
    /// told how many events it has missed.
    pub fn events(&self) -> broadcast::Receiver<Event> {
        self.0.events.subscribe()
    }

    /// Each notice that is paged from now on, a moment later, with its episode and its diagnosis.
    #[doc(hidden)]
    pub fn pages(&self) -> broadcast::Receiver<Update> {
        self.0.history_writer.pages()
    }

    /// Prometheus text: this supervisor's counters since it began, and its servers that are down now. It blocks, as
    /// [`Self::snapshots`] does. For counters that outlast the process, see [`history`](crate::history).
    pub fn metrics(&self) -> String {
        self.0.history_writer.totals().metrics(&self.snapshots())
    }

    /// One pane, now.
    pub fn snapshot(&self, pane: &str) -> Result<PaneStatus, Error> {
        Ok(self.any_pane(pane)?.status())
    }

    /// Every pane, by id. Each takes a call of the policy, so with thousands, use `spawn_blocking`.
    pub fn snapshots(&self) -> Vec<PaneStatus> {
        self.all_panes().iter().map(|pane| pane.status()).collect()
    }

    /// Starts the ladder over for one server, or for all that were given up on, even with `auto` off.
    pub fn heal_now(&self, pane: &str, server: Option<&str>) -> Result<HealOutcome, Error> {
        Ok(self.any_pane(pane)?.heal(self, server))
    }

    /// Tells the policy that a server is dead, on evidence of your own such as a heartbeat that has stopped.
    ///
    /// The default policy believes you, whatever a probe would say, and repairs it within the usual rails. `reason` is
    /// shown to the operator and the agent, without the secrets that the pane knows. To repeat a report does no harm.
    pub fn report_dead(&self, pane: &str, server: &str, reason: &str) -> Result<(), Error> {
        let shared_pane = self.shared_pane(pane)?;
        shared_pane.change_and_wake(self, |state, now| match state.view() {
            view if view.invocation().is_none() => Err(shared_pane.not_running()),
            view if view.observed().is_none() => Err(Error::NoStatusYet(pane.into())),
            view if view.lacks(server) => {
                Err(Error::UnknownServer { pane: pane.into(), server: server.into() })
            }
            _ => {
                state.handle(now, Input::Dead { server, reason });
                Ok(())
            }
        })
    }

    /// Whether a restart has taken the pane to the safe profile. It is true from when that restart is ordered, and
    /// stays so unless it is called off.
    pub fn is_safe_profile(&self, pane: &str) -> bool {
        self.shared_pane(pane).is_ok_and(|shared_pane| shared_pane.view(|pane| pane.is_safe_profile()))
    }

    /// Whether repairs are on, as the options or the last [`Self::set_auto`] have it.
    pub fn auto(&self) -> bool {
        self.0.settings.read().auto
    }

    /// Turns repairs on or off, for all panes that are open and for the default of later ones.
    pub fn set_auto(&self, auto: bool) {
        let change_pane = self.change_settings(|settings| settings.auto = auto);
        self.all_panes().into_iter().for_each(change_pane);
    }

    /// Changes the default settings, and returns what makes the same change in a pane.
    fn change_settings(&self, change: impl Fn(&mut Settings)) -> impl Fn(Arc<dyn AnyPane>) {
        let changed = move |mut settings: Arc<Settings>| {
            change(Arc::make_mut(&mut settings));
            settings
        };
        let mut default = self.0.settings.write();
        let (before, after) = (default.clone(), changed(default.clone()));
        *default = after.clone();
        move |pane| {
            pane.change_settings(self, &|own| {
                if Arc::ptr_eq(own, &before) { after.clone() } else { changed(own.clone()) }
            });
        }
    }

    /// Has a signal sent to the pane's CLI. One that ends a process also calls off a restart. On Windows, `run`
    /// terminates the CLI for those, and drops any other.
    pub fn signal(&self, pane: &str, signal: i32) -> Result<(), Error> {
        self.shared_pane(pane)?.signal(self, signal, false);
        Ok(())
    }

    /// Stops the agent, from anywhere: its CLI gets [`Effect::Abort`](crate::Effect::Abort), and a restart is called off. Under `run`
    /// or a [`Session`], that is SIGTERM, and SIGKILL five seconds later. The pane stays, for the next session.
    /// A session that has yet to begin, such as a `run` that has not been polled, is not affected.
    pub fn stop(&self, pane: &str) -> Result<(), Error> {
        self.shared_pane(pane)?.stop(self);
        Ok(())
    }

    /// Removes the control socket, ends the open episodes, and gives the journals and the history half a second each
    /// to reach the disk. Call it before [`std::process::exit`], which runs no destructors.
    pub fn close(&self) {
        #[cfg(unix)]
        self.0.socket.lock().take();
        self.0.history_writer.ended(None);
        self.0.history_writer.flush(Duration::from_millis(500));
        self.0.journals.iter().for_each(|journals| journals.flush(Duration::from_millis(500)));
    }

    fn shared_pane(&self, pane: &str) -> Result<Arc<SharedPane>, Error> {
        self.0.panes.read().get(pane).cloned().ok_or_else(|| Error::NoPane(pane.into()))
    }

    fn any_pane(&self, pane: &str) -> Result<Arc<dyn AnyPane>, Error> {
        self.shim().filter(|shim| shim.id() == pane).map_or_else(|| Ok(self.shared_pane(pane)? as _), Ok)
    }

    fn all_panes(&self) -> Vec<Arc<dyn AnyPane>> {
        self.0.panes.read().values().map(|shared_pane| shared_pane.clone() as _).chain(self.shim()).collect()
    }

    fn shim(&self) -> Option<Arc<dyn AnyPane>> {
        #[cfg(unix)]
        return self.0.shim.get().map(|shim| shim.clone() as _);
        #[cfg(not(unix))]
        return None;
    }

    fn publish(&self, event: Event) {
        // It fails only if nobody listens.
        let _ = self.0.events.send(event);
    }
}

impl std::fmt::Debug for Supervisor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Supervisor").field("panes", &self.0.panes.read().len()).finish_non_exhaustive()
    }
}

/// Runs file work or compiling off the threads that relay lines.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}
