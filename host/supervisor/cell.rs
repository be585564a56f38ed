//! A pane with a clock, files and listeners around it.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::configs::read_configs;
use super::processes::{Finishing, Watcher};
use super::{Error, Event, PaneOptions, PolicyChange, Shared, Supervisor, blocking, files, unix};
use crate::config::Configs;
use crate::observed::Observation;
use crate::pane::{ConfigQuery, Doing, EXAMINATION, Effect, Input, Now, Pane, Report, Watch};
use crate::resume::Invocation;
use crate::status::PaneStatus;

/// The CLI writes its logs out once a second.
const LOG_DELAY: Duration = Duration::from_millis(1200);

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
    watcher: Option<Watcher>,
    /// The signal with which somebody has told the agent to end.
    dismissal: Option<i32>,
    /// When the latest spawn began.
    began: SystemTime,
    /// Those who wait for the end of a load.
    loads: Vec<oneshot::Sender<Vec<String>>>,
}

impl Inner {
    fn read_configs(&self, query: ConfigQuery) -> impl Future<Output = Configs> + use<> {
        let (locating, began) = (self.watcher.as_ref().map(Watcher::locate), self.began);
        async move {
            let seen_in = match locating {
                Some(locating) => locating.await,
                None => Vec::new(),
            };
            blocking(move || read_configs(&query, &seen_in, began)).await
        }
    }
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
        let inner = Inner {
            pane,
            waker,
            cwd: PathBuf::new(),
            pid: None,
            watcher: None,
            dismissal: None,
            began,
            loads: Vec::new(),
        };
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

    pub fn note_start(&self, cwd: PathBuf, began: SystemTime) {
        let mut inner = self.inner.lock();
        (inner.cwd, inner.began) = (cwd, began);
    }

    pub fn pid(&self) -> Option<u32> {
        self.inner.lock().pid
    }

    /// Returns the last sweep after the process before, if there was one.
    pub fn set_pid(self: &Arc<Self>, supervisor: &Supervisor, pid: Option<u32>) -> Option<Finishing> {
        let mut inner = self.inner.lock();
        if std::mem::replace(&mut inner.pid, pid) == pid {
            return None;
        }
        let (cell, shared) = (Arc::downgrade(self), Arc::downgrade(&supervisor.0));
        let tell = move |input: Input<'_>| {
            if let Some((cell, shared)) = cell.upgrade().zip(shared.upgrade()) {
                cell.send(&Supervisor(shared), input);
            }
        };
        let watcher = pid.map(|pid| Watcher::start(&supervisor.0.runtime, pid, tell));
        std::mem::replace(&mut inner.watcher, watcher).map(Watcher::finish)
    }

    /// What the running CLI would read now.
    pub async fn configs(&self, for_restart: bool) -> Result<Configs, Error> {
        let reading = {
            let inner = self.inner.lock();
            inner.pane.config_query(for_restart).map(|query| inner.read_configs(query))
        };
        Ok(reading.ok_or_else(|| Error::NotRunning(self.id.to_string()))?.await)
    }

    /// `delivered` says that the CLI has had the signal already.
    pub fn signal(self: &Arc<Self>, supervisor: &Supervisor, number: i32, delivered: bool) {
        let ends = unix::ends_process(number);
        self.update(supervisor, |inner, now| {
            inner.dismissal = inner.dismissal.or(ends.then_some(number));
            inner.pane.handle(now, Input::Signal { number: (!delivered).then_some(number), ends });
            inner.waker.wake_by_ref();
        });
    }

    pub fn dismissal(&self) -> Option<i32> {
        self.inner.lock().dismissal
    }

    pub fn forget_dismissal(&self) {
        self.inner.lock().dismissal = None;
    }

    /// The effects that wait, and the deadline. `waker` is woken if either changes from outside.
    pub fn look(&self, waker: &Waker) -> (Vec<Effect>, Option<Instant>) {
        let mut inner = self.inner.lock();
        inner.waker.clone_from(waker);
        let deadline =
            inner.pane.deadline().and_then(|ms| self.opened.checked_add(Duration::from_millis(ms)));
        (inner.pane.take_effects(), deadline)
    }

    /// For the pane's own task, which carries out the effects itself.
    pub fn feed(self: &Arc<Self>, supervisor: &Supervisor, input: Input<'_>) -> Vec<Effect> {
        self.update(supervisor, |inner, now| {
            inner.pane.handle(now, input);
            inner.pane.take_effects()
        })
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

    fn read_stderr(self: &Arc<Self>, supervisor: &Supervisor, server: String) {
        let text = self.invocation().ok().and_then(|cli| files::logged_stderr(&cli, &server, self.began()));
        if let Some(text) = text {
            self.send(supervisor, Input::Stderr { server, text });
        }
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
            Report::ReadConfigs(query) => {
                let (cell, supervisor, reading) =
                    (self.clone(), supervisor.clone(), inner.read_configs(query));
                let runtime = supervisor.0.runtime.clone();
                runtime.spawn(async move { cell.send(&supervisor, Input::Configs(reading.await)) });
            }
            Report::ReadStderr(server) => {
                let (cell, supervisor) = (self.clone(), supervisor.clone());
                supervisor.0.runtime.clone().spawn(async move {
                    tokio::time::sleep(LOG_DELAY).await;
                    blocking(move || cell.read_stderr(&supervisor, server)).await;
                });
            }
            Report::Watch(wish) => match (&inner.watcher, wish) {
                (Some(watcher), wish) => watcher.wish(wish),
                (None, Watch::Examine(probes)) => {
                    let (cell, supervisor) = (self.clone(), supervisor.clone());
                    supervisor.0.runtime.clone().spawn(async move {
                        tokio::time::sleep(Duration::from_millis(EXAMINATION)).await;
                        let unseen =
                            probes.into_iter().map(|(server, token)| (Doing::Unknown, server, token));
                        cell.send(&supervisor, Input::Examined(unseen.collect()));
                    });
                }
                (None, _) => {}
            },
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
