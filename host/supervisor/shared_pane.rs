//! A pane behind a lock, with a clock and its CLI's process around it.
//!
//! Nothing of the embedder's runs under that lock: no callback, no log subscriber and no waker.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::Waker;
use std::time::{Duration, SystemTime};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::Instant;

use super::leftovers::ServerTrees;
use super::{Error, PaneOptions, SafeProfile, Shared, Supervisor, blocking, reports};
use crate::attach::Order;
use crate::claude::Invocation;
use crate::claude::config::{self, Configs};
use crate::history::Place;
use crate::os::signals;
use crate::os::table::Process;
use crate::pane::{Effect, Input, Pane, ShimId, Stop, View};
use crate::runner::Now;
use crate::status::PaneStatus;

/// A longer time to finish a turn counts as this.
pub(super) const LONGEST_GRACE: Duration = Duration::from_secs(365 * 24 * 3600);

/// A pane where both its handles and the supervisor can reach it.
pub(super) struct SharedPane {
    id: Arc<str>,
    journal: Option<PathBuf>,
    safe_profile: Option<SafeProfile>,
    gives_shims: bool,
    opened: Instant,
    /// Only handles with this number drive the pane.
    generation: AtomicU64,
    inner: Mutex<Inner>,
    /// Whoever has this deals with the pane's reports, which keeps them in order. Nobody ever waits for it.
    reporter: Mutex<()>,
    /// Wakes those who wait for a CLI's exit.
    pub exits: Notify,
}

struct Inner {
    pane: Pane,
    /// The task that drives the pane.
    waker: Option<Waker>,
    cwd: PathBuf,
    pid: Option<u32>,
    /// Where the orders for each attached shim go.
    shims: Vec<(ShimId, mpsc::Sender<Order>)>,
    /// The signal with which somebody has told the agent to end.
    dismissal: Option<i32>,
    /// When the latest spawn began.
    began: SystemTime,
    /// For each server that has been reported dead, the processes as they were before its reconnect.
    server_trees: Vec<(String, ServerTrees)>,
    /// Those who wait for the end of a load.
    loads: Vec<oneshot::Sender<Vec<String>>>,
}

/// What is on disk just before a CLI starts.
pub(super) struct OnDisk {
    pub read_at: SystemTime,
    pub configs: Configs,
    /// The program that gives servers their shims, if that can be run.
    pub own_prefix: Option<Arc<str>>,
}

/// The right to drive a pane, until a later one is given out.
#[derive(Clone, Copy)]
pub(super) struct Generation(u64);

impl SharedPane {
    pub fn new(id: Arc<str>, options: &PaneOptions, shared: &Shared) -> Self {
        let (seed, safe_profile) = (RandomState::new().hash_one(&id), options.safe_profile.clone());
        let mut pane =
            Pane::new(shared.slot.clone(), shared.settings_for(options), safe_profile.is_some(), seed);
        let journal = shared.journals.as_ref().map(|journals| journals.path_for(&id, seed));
        if journal.is_some() {
            pane.record_steps();
        }
        if shared.options.agentmux_frames {
            pane.write_for_agentmux();
        }
        let inner = Mutex::new(Inner {
            pane,
            waker: None,
            cwd: PathBuf::new(),
            pid: None,
            shims: Vec::new(),
            dismissal: None,
            began: SystemTime::now(),
            server_trees: Vec::new(),
            loads: Vec::new(),
        });
        Self {
            id,
            journal,
            safe_profile,
            gives_shims: options.gives_shims,
            opened: Instant::now(),
            generation: 0.into(),
            inner,
            reporter: Mutex::new(()),
            exits: Notify::new(),
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn journal(&self) -> Option<&PathBuf> {
        self.journal.as_ref()
    }

    pub fn view<T>(&self, look: impl FnOnce(View<'_>) -> T) -> T {
        look(self.inner.lock().pane.view())
    }

    pub fn status(&self) -> PaneStatus {
        let inner = self.inner.lock();
        let (id, cwd, journal) = (self.id.to_string(), inner.cwd.clone(), self.journal.clone());
        PaneStatus { id, pid: inner.pid, cwd, journal, ..inner.pane.view().status(self.now()) }
    }

    /// Where the last notice about this server has come from, or where the pane is.
    pub fn place(&self, server: Option<&str>) -> Place {
        let inner = self.inner.lock();
        let view = inner.pane.view();
        let journal = server.and_then(|server| view.shims_journal(server)).or(self.journal.as_deref());
        Place::new(&inner.cwd, view.session_id(), journal)
    }

    pub fn gives_shims(&self) -> bool {
        self.gives_shims
    }

    pub fn invocation(&self) -> Result<Invocation, Error> {
        self.view(|pane| pane.invocation().cloned()).ok_or_else(|| self.not_running())
    }

    pub fn not_running(&self) -> Error {
        Error::NotRunning(self.id.to_string())
    }

    pub fn began(&self) -> SystemTime {
        self.inner.lock().began
    }

    pub fn pid(&self) -> Option<u32> {
        self.inner.lock().pid
    }

    /// A report that is repeated during the reconnect must not replace what was seen before it.
    pub fn note_server_trees(&self, server: &str) {
        let (is_program, programs) = self.view(|view| {
            (view.connected_programs().any(|name| name == server), view.connected_programs().count())
        });
        let pid = self.pid().filter(|_| is_program);
        let trees = pid.map(|pid| ServerTrees::of_cli(pid, programs)).unwrap_or_default();
        let mut inner = self.inner.lock();
        if inner.pane.view().reconnecting() != Some(server) {
            inner.server_trees.retain(|(dead, _)| dead != server);
            inner.server_trees.push((server.into(), trees));
        }
    }

    pub fn take_server_trees(&self, server: &str) -> ServerTrees {
        let mut inner = self.inner.lock();
        inner.server_trees.extract_if(.., |(dead, _)| dead == server).next().unwrap_or_default().1
    }

    pub fn dismissal(&self) -> Option<i32> {
        self.inner.lock().dismissal
    }

    pub fn forget_dismissal(&self) {
        self.inner.lock().dismissal = None;
    }

    /// Ends whichever generation there is.
    pub fn seize(&self) -> Generation {
        Generation(self.generation.fetch_add(1, SeqCst) + 1)
    }

    /// Ends this one, unless another has done so.
    pub fn renew(&self, Generation(number): Generation) -> Option<Generation> {
        self.generation
            .compare_exchange(number, number + 1, SeqCst, SeqCst)
            .ok()
            .map(|_| Generation(number + 1))
    }

    pub fn is_let_to(&self, Generation(number): Generation) -> bool {
        self.generation.load(SeqCst) == number
    }

    /// Begins a spawn.
    pub fn start(
        self: &Arc<Self>,
        supervisor: &Supervisor,
        generation: Generation,
        number: u64,
        cli: Invocation,
        OnDisk { read_at, configs, own_prefix }: OnDisk,
    ) -> Result<Invocation, Stop> {
        let start = self.update(supervisor, |inner, now| {
            if !self.is_let_to(generation) {
                return Err(Stop::Superseded);
            }
            (inner.cwd, inner.began) = (cli.cwd.clone(), read_at);
            inner.pane.start(now, number, cli, configs, own_prefix)
        });
        self.wake();
        Ok(start?.invocation(|cli| self.safe_profile.iter().for_each(|change| change(cli))))
    }

    pub fn set_pid(&self, generation: Generation, pid: Option<u32>) {
        let mut inner = self.inner.lock();
        if self.is_let_to(generation) {
            inner.pid = pid;
        }
    }

    #[cfg(unix)]
    pub fn add_shim(&self, id: ShimId, orders: mpsc::Sender<Order>) {
        self.inner.lock().shims.push((id, orders));
    }

    #[cfg(unix)]
    pub fn remove_shim(&self, id: ShimId) {
        self.inner.lock().shims.retain(|(shim, _)| *shim != id);
    }

    /// For one shim, or for all.
    pub fn order_shims(&self, id: Option<ShimId>, order: &Order) {
        let shims = self.inner.lock().shims.clone();
        let meant = shims.iter().filter(|(shim, _)| id.is_none_or(|id| id == *shim));
        meant.for_each(|(_, orders)| drop(orders.try_send(order.clone())));
    }

    /// What the running CLI would read now.
    pub async fn configs(&self, for_restart: bool) -> Result<Configs, Error> {
        let query = self.view(|pane| pane.config_query(for_restart)).ok_or_else(|| self.not_running())?;
        Ok(self.read_configs(query).await)
    }

    pub fn read_configs(&self, query: config::Query) -> impl Future<Output = Configs> + use<> {
        let (pid, began) = (self.pid(), self.began());
        blocking(move || config::read(&query, &pid.map(folders_of_cli).unwrap_or_default(), began))
    }

    /// `delivered` says that the CLI has had the signal already.
    pub fn signal(self: &Arc<Self>, supervisor: &Supervisor, number: i32, delivered: bool) {
        let ends = signals::ends_process(number);
        self.update(supervisor, |inner, now| {
            inner.dismissal = inner.dismissal.or(ends.then_some(number));
            inner.pane.handle(now, Input::Signal { number: (!delivered).then_some(number), ends });
        });
        self.wake();
    }

    /// With a `grace`, the CLI has that long to finish its turn.
    pub fn stop(self: &Arc<Self>, supervisor: &Supervisor, grace: Option<Duration>) {
        let ms = grace.map(|grace| grace.min(LONGEST_GRACE).as_millis() as u64);
        self.update(supervisor, |inner, now| {
            inner.dismissal.get_or_insert(signals::SIGTERM);
            inner.pane.handle(now, ms.map_or(Input::Stop, Input::StopWithin));
        });
        self.wake();
    }

    /// The effects that wait, and the deadline. `waker` is woken if either changes from outside.
    pub fn poll(&self, generation: Generation, waker: &Waker) -> Option<(Vec<Effect>, Option<Instant>)> {
        let mut waker = Some(waker.clone());
        let mut inner = self.inner.lock();
        self.is_let_to(generation).then(|| {
            std::mem::swap(&mut inner.waker, &mut waker);
            let deadline = inner.pane.view().deadline();
            (
                inner.pane.take_effects(),
                deadline.and_then(|ms| self.opened.checked_add(Duration::from_millis(ms))),
            )
        })
    }

    /// For the pane's own task, which carries out the effects itself. None if its generation is over.
    pub fn feed(
        self: &Arc<Self>,
        supervisor: &Supervisor,
        generation: Generation,
        input: Input<'_>,
    ) -> Option<Vec<Effect>> {
        self.update(supervisor, |inner, now| {
            self.is_let_to(generation).then(|| {
                inner.pane.handle(now, input);
                inner.pane.take_effects()
            })
        })
    }

    pub fn send(self: &Arc<Self>, supervisor: &Supervisor, input: Input<'_>) {
        self.change_and_wake(supervisor, |pane, now| pane.handle(now, input));
    }

    /// Changes the pane from outside its task, which is woken to carry out what follows.
    pub fn change_and_wake<T>(
        self: &Arc<Self>,
        supervisor: &Supervisor,
        change: impl FnOnce(&mut Pane, Now) -> T,
    ) -> T {
        let value = self.update(supervisor, |inner, now| change(&mut inner.pane, now));
        self.wake();
        value
    }

    pub fn wake(&self) {
        let waker = self.inner.lock().waker.take();
        waker.into_iter().for_each(Waker::wake);
    }

    /// The end of the next load.
    pub fn next_load(&self) -> oneshot::Receiver<Vec<String>> {
        let (sender, receiver) = oneshot::channel();
        let loads = &mut self.inner.lock().loads;
        loads.retain(|waiting| !waiting.is_closed());
        loads.push(sender);
        receiver
    }

    pub fn load_ended(&self, missing: &[String]) {
        let loads = std::mem::take(&mut self.inner.lock().loads);
        loads.into_iter().for_each(|waiting| drop(waiting.send(missing.into())));
    }

    fn update<T>(self: &Arc<Self>, supervisor: &Supervisor, change: impl FnOnce(&mut Inner, Now) -> T) -> T {
        let mut inner = self.inner.lock();
        let value = change(&mut inner, self.now());
        if let Some(_reporter) = self.reporter.try_lock() {
            while let Some(report) = inner.pane.next_report() {
                MutexGuard::unlocked(&mut inner, || reports::deal_with(report, self, supervisor));
            }
        }
        value
    }

    fn now(&self) -> Now {
        Now { ms: self.opened.elapsed().as_millis() as u64, wall: SystemTime::now() }
    }
}

/// The folders of the process with this id, and of those below it that may be the CLI: a launcher hands its stdin on to
/// the CLI or feeds it through a pipe, while a server has a socket, and a Bash call a process group of its own. Where descriptors can't be seen, the servers' folders count too.
fn folders_of_cli(pid: u32) -> Vec<PathBuf> {
    let (mut folders, mut waiting) = (Vec::new(), Vec::from_iter(Process::read(pid)));
    while let Some(parent) = waiting.pop() {
        folders.extend(parent.details().cwd);
        let may_be_cli = |child: &Process| {
            let stdin = child.inputs().next();
            child.group == parent.group
                && (stdin == parent.inputs().next() || stdin.is_some_and(|stdin| stdin.starts_with("pipe:")))
        };
        waiting.extend(parent.children().into_iter().filter(may_be_cli));
    }
    folders
}
