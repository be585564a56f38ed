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
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::processes::{Finishing, Watcher, WatcherHandle};
use super::{Error, PaneOptions, SafeProfile, Shared, Supervisor, blocking, reports};
use crate::claude::Invocation;
use crate::claude::config::{self, Configs};
use crate::history::Place;
use crate::os::signals;
use crate::pane::{Effect, Input, Pane, Stop, View, Watch};
use crate::runner::Now;
use crate::status::PaneStatus;

/// A pane where both its handles and the supervisor can reach it.
pub(super) struct SharedPane {
    id: Arc<str>,
    journal: Option<PathBuf>,
    safe_profile: Option<SafeProfile>,
    opened: Instant,
    /// Only handles with this number drive the pane.
    generation: AtomicU64,
    inner: Mutex<Inner>,
    /// Whoever has this deals with the pane's reports, which keeps them in order. Nobody ever waits for it.
    reporter: Mutex<()>,
}

struct Inner {
    pane: Pane,
    /// The task that drives the pane.
    waker: Option<Waker>,
    cwd: PathBuf,
    pid: Option<u32>,
    watcher: Option<Watcher>,
    /// The signal with which somebody has told the agent to end.
    dismissal: Option<i32>,
    /// When the latest spawn began.
    began: SystemTime,
    /// Those who wait for the end of a load.
    loads: Vec<oneshot::Sender<Vec<String>>>,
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
        let inner = Mutex::new(Inner {
            pane,
            waker: None,
            cwd: PathBuf::new(),
            pid: None,
            watcher: None,
            dismissal: None,
            began: SystemTime::now(),
            loads: Vec::new(),
        });
        Self {
            id,
            journal,
            safe_profile,
            opened: Instant::now(),
            generation: 0.into(),
            inner,
            reporter: Mutex::new(()),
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

    pub fn place(&self) -> Place {
        let inner = self.inner.lock();
        Place::new(&inner.cwd, inner.pane.view().session_id(), self.journal.as_deref())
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

    /// Begins a spawn, whose `configs` were read from the time that it `began`.
    pub fn start(
        self: &Arc<Self>,
        supervisor: &Supervisor,
        generation: Generation,
        (number, began): (u64, SystemTime),
        cli: Invocation,
        configs: Configs,
    ) -> Result<Invocation, Stop> {
        let start = self.update(supervisor, |inner, now| {
            if !self.is_let_to(generation) {
                return Err(Stop::Superseded);
            }
            (inner.cwd, inner.began) = (cli.cwd.clone(), began);
            inner.pane.start(now, number, cli, configs)
        });
        self.wake();
        Ok(start?.invocation(|cli| self.safe_profile.iter().for_each(|change| change(cli))))
    }

    /// Returns the last sweep after the process before, if there was one.
    pub fn set_pid(
        self: &Arc<Self>,
        supervisor: &Supervisor,
        generation: Generation,
        pid: Option<u32>,
    ) -> Option<Finishing> {
        if self.pid() == pid {
            return None;
        }
        let (shared_pane, shared) = (Arc::downgrade(self), Arc::downgrade(&supervisor.0));
        let tell = move |found| {
            if let Some((shared_pane, shared)) = shared_pane.upgrade().zip(shared.upgrade()) {
                shared_pane.send(&Supervisor(shared), Input::Found(found));
            }
        };
        let mut watcher = pid.map(|pid| Watcher::start(&supervisor.0.runtime, pid, tell));
        let mut inner = self.inner.lock();
        if self.is_let_to(generation) {
            inner.pid = pid;
            std::mem::swap(&mut inner.watcher, &mut watcher);
        }
        drop(inner);
        watcher.map(Watcher::finish)
    }

    /// Gives the wish back if no process is known.
    pub fn wish(&self, wish: Watch) -> Option<Watch> {
        let Some(watcher) = self.watcher() else { return Some(wish) };
        watcher.wish(wish);
        None
    }

    /// Ends once the pane has heard which of its servers have a process.
    pub async fn look(&self) {
        if let Some(watcher) = self.watcher() {
            watcher.wish(Watch::Look(Vec::new()));
            watcher.locate().await;
        }
    }

    /// What the running CLI would read now.
    pub async fn configs(&self, for_restart: bool) -> Result<Configs, Error> {
        let query = self.view(|pane| pane.config_query(for_restart)).ok_or_else(|| self.not_running())?;
        Ok(self.read_configs(query).await)
    }

    /// The look at the CLI's process is asked for at once, and so keeps its place among the pane's wishes.
    pub fn read_configs(&self, query: config::Query) -> impl Future<Output = Configs> + use<> {
        let (locating, began) = (self.watcher().map(|watcher| watcher.locate()), self.began());
        async move {
            let seen_in = match locating {
                Some(locating) => locating.await,
                None => Vec::new(),
            };
            blocking(move || config::read(&query, &seen_in, began)).await
        }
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

    pub fn stop(self: &Arc<Self>, supervisor: &Supervisor) {
        self.update(supervisor, |inner, now| {
            inner.dismissal.get_or_insert(signals::SIGTERM);
            inner.pane.handle(now, Input::Stop);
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

    fn watcher(&self) -> Option<WatcherHandle> {
        self.inner.lock().watcher.as_ref().map(Watcher::handle)
    }

    fn now(&self) -> Now {
        Now { ms: self.opened.elapsed().as_millis() as u64, wall: SystemTime::now() }
    }
}
