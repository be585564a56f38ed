//! Many panes on one tokio runtime: their timers, processes and files, their events, and the control socket.

mod any_pane;
#[cfg(unix)]
mod attached;
#[cfg(unix)]
pub mod control;
mod diagnosis;
mod ends;
mod error;
mod event;
mod handle;
mod history_writer;
mod journals;
mod leftovers;
mod options;
mod panes;
mod policy_settings;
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
mod steering;
mod swap;
mod worker;

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::{broadcast, watch};

pub use error::Error;
pub use event::{Event, PolicyChange};
#[cfg(unix)]
pub use handle::SOCKET_VARIABLE;
pub use handle::{PANE_VARIABLE, PaneHandle, Spawn};
pub use options::{Options, PaneOptions, SafeProfile, default_policy_file};
pub use policy_settings::SettingsFile;
pub use run::Exit;
pub use session::{Inlet, Outlet, Session};
pub use swap::{SwapError, Swapped};

use self::history_writer::HistoryWriter;
use self::shared_pane::SharedPane;
use crate::history::Update;
use crate::observed::Observed;
use crate::os::processes::Launcher;
use crate::policy::PolicySlot;
use crate::settings::Settings;
use crate::status::Problem;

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
    /// How many shims have asked to attach.
    #[cfg(unix)]
    shims: AtomicU64,
    events: broadcast::Sender<Event>,
    journals: Option<journals::Writer>,
    history_writer: HistoryWriter,
    /// Finds what is wrong outside the panes.
    own_check: OnceLock<Box<dyn Fn() -> Option<Problem> + Send + Sync>>,
    launcher: OnceLock<io::Result<Launcher>>,
    #[cfg(unix)]
    socket: Mutex<Option<control::Socket>>,
}

impl Supervisor {
    /// Starts to load the policy, in the background, so that a CLI can start meanwhile.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime. That needs time and I/O enabled, and threads with at least 1 MB of stack.
    pub fn new(options: Options) -> Self {
        let supervisor = Self::without_policy(options);
        supervisor.load_and_watch_policy();
        supervisor
    }

    fn without_policy(options: Options) -> Self {
        Self(Arc::new(Shared {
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
            #[cfg(unix)]
            shims: AtomicU64::new(0),
            events: broadcast::Sender::new(options.event_backlog.max(1)),
            journals: options.journal_dir.clone().map(journals::Writer::new),
            history_writer: HistoryWriter::new(&options),
            own_check: OnceLock::new(),
            launcher: OnceLock::new(),
            #[cfg(unix)]
            socket: Mutex::default(),
            options,
        }))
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

    /// Removes the control socket, ends the open episodes, and gives the journals and the history half a second each
    /// to reach the disk. Call it before [`std::process::exit`], which runs no destructors.
    pub fn close(&self) {
        #[cfg(unix)]
        self.0.socket.lock().take();
        self.0.history_writer.ended(None);
        self.0.history_writer.flush(Duration::from_millis(500));
        self.0.journals.iter().for_each(|journals| journals.flush(Duration::from_millis(500)));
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
