//! A shim behind a lock, where both its relay and the supervisor can reach it.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, Sleep};

use crate::attach::{News, Order, ShimStatus, Update};
use crate::claude::{Invocation, SESSION_VARIABLE, Secrets};
use crate::history::Place;
use crate::os::processes::parent_id;
use crate::policy::Policy;
use crate::policy::types::{Note, Notice};
use crate::runner::{self, Now, Trial};
use crate::settings::Settings;
use crate::shim::{AgentConfigs, Effect, Input, Memory, Report, Shim, Standing};
use crate::status::{HealOutcome, PaneStatus, Problem, ServerProcess};
use crate::supervisor::any_pane::{AnyPane, SettingsChange};
use crate::supervisor::{Event, Shared, Supervisor};

/// Hears whenever a shim's standing with its client changes, with its status and, if it has never started, its problems.
pub type Observer = Box<dyn FnMut(Standing, PaneStatus, Vec<Problem>) + Send>;

pub(in crate::supervisor) struct SharedShim {
    id: String,
    server: Invocation,
    journal: Option<PathBuf>,
    opened: Instant,
    shim: Mutex<Shim>,
    /// The shim has been changed from outside its relay.
    changed: Notify,
    // The rest are locked only under `shim`'s lock, or with none held.
    uplink: Mutex<Option<Uplink>>,
    process: Mutex<Option<ServerProcess>>,
    /// With the standing that it has heard last.
    observer: Mutex<Option<(Observer, Option<Standing>)>>,
}

/// The way to the pane of the agent, which takes the place of the shim's own history and pages.
struct Uplink {
    updates: mpsc::Sender<Update>,
    /// The status that the pane has had last.
    sent: Option<ShimStatus>,
    repairs_ordered: u32,
}

impl SharedShim {
    pub(super) fn new(
        id: &str,
        name: &str,
        server: Invocation,
        secrets: Secrets,
        memory: Memory,
        configs: AgentConfigs,
        shared: &Shared,
    ) -> Self {
        let seed = RandomState::new().hash_one(id);
        let mut shim = Shim::new(
            name,
            shared.slot.clone(),
            shared.settings.read().clone(),
            secrets,
            memory,
            configs,
            seed,
        );
        let journal = shared.journals.as_ref().map(|journals| journals.path_for(id, seed));
        if journal.is_some() {
            shim.record_steps();
        }
        Self {
            id: id.into(),
            server,
            journal,
            opened: Instant::now(),
            shim: shim.into(),
            changed: Notify::new(),
            uplink: Mutex::default(),
            process: Mutex::default(),
            observer: Mutex::default(),
        }
    }

    pub fn problems(&self) -> Vec<Problem> {
        self.shim.lock().view().problems(self.now(), self.server.clone())
    }

    pub(super) fn attach(&self, updates: mpsc::Sender<Update>, has_lost_state: bool) {
        self.shim.lock().attach(has_lost_state);
        *self.uplink.lock() = Some(Uplink { updates, sent: None, repairs_ordered: 0 });
    }

    pub(super) fn put_off_start(&self) {
        self.shim.lock().put_off_start();
    }

    pub(super) fn awaits_policy(&self) -> bool {
        self.shim.lock().view().awaits_policy()
    }

    #[cfg(feature = "cli")]
    pub(super) fn set_origin(&self, origin: String) {
        self.shim.lock().set_origin(origin);
    }

    pub(super) fn observe(&self, observer: Option<Observer>) {
        *self.observer.lock() = observer.map(|observer| (observer, None));
    }

    pub(super) fn set_process(&self, supervisor: &Supervisor, process: Option<ServerProcess>) {
        self.update(supervisor, |_, _| {
            *self.process.lock() = process;
            self.uplink.lock().iter_mut().for_each(|uplink| uplink.sent = None);
        });
    }

    pub(super) fn detach(&self) {
        self.uplink.lock().take();
    }

    /// Carries out an order of the pane's.
    pub(super) fn obey(&self, supervisor: &Supervisor, order: Order) {
        self.change(supervisor, |shim, now| {
            let is_repair = matches!(order, Order::Heal | Order::Replace { .. });
            self.uplink.lock().iter_mut().for_each(|uplink| uplink.repairs_ordered += u32::from(is_repair));
            match order {
                Order::Heal => drop(shim.heal(now, None)),
                Order::Replace { cuts_calls } => shim.handle(now, Input::Replace { cuts_calls }),
                Order::Settings(settings) => shim.handle(now, Input::Settings(settings.into())),
                Order::Policy(_) => {}
            }
        });
    }

    pub(super) fn feed(&self, supervisor: &Supervisor, input: Input<'_>) {
        self.update(supervisor, |shim, now| shim.handle(now, input));
    }

    /// The effects that wait, and the deadline.
    pub(super) fn take_work(&self) -> (Vec<Effect>, Option<Instant>) {
        let mut shim = self.shim.lock();
        let deadline =
            shim.view().deadline().and_then(|ms| self.opened.checked_add(Duration::from_millis(ms)));
        (shim.take_effects(), deadline)
    }

    /// Whether such a deadline has come. If not, the `timer` is set for it.
    pub(super) fn is_due(
        timer: &mut Pin<Box<Sleep>>,
        deadline: Option<Instant>,
        cx: &mut Context<'_>,
    ) -> bool {
        let Some(deadline) = deadline else { return false };
        if timer.deadline() != deadline {
            timer.as_mut().reset(deadline);
        }
        timer.as_mut().poll(cx).is_ready()
    }

    pub(super) async fn changed(&self) {
        self.changed.notified().await;
    }

    fn change<T>(&self, supervisor: &Supervisor, change: impl FnOnce(&mut Shim, Now) -> T) -> T {
        let value = self.update(supervisor, change);
        self.changed.notify_one();
        value
    }

    /// No embedder listens, so reports can be dealt with under the lock, which keeps them in order.
    fn update<T>(&self, supervisor: &Supervisor, change: impl FnOnce(&mut Shim, Now) -> T) -> T {
        let mut shim = self.shim.lock();
        let value = change(&mut shim, self.now());
        match &mut *self.uplink.lock() {
            Some(uplink) => self.tell_pane(&mut shim, uplink, supervisor),
            None => self.tell_operator(&mut shim, supervisor),
        }
        value
    }

    fn tell_pane(&self, shim: &mut Shim, uplink: &mut Uplink, supervisor: &Supervisor) {
        let mut news = Vec::from_iter(shim.take_reports().into_iter().map(|report| match report {
            Report::Notice(notice) => News::Notice(notice.into()),
            Report::Page(_) => News::Page,
            Report::CallFailed => News::CallFailed,
            Report::Note(note) => News::Note(note.text),
        }));
        while let Some(of_policy) = shim.next_news() {
            match of_policy {
                runner::News::FellBack(fallback) => {
                    news.push(News::Notice(Notice::without_episode(
                        "mcpmend",
                        "policy",
                        fallback.to_string(),
                    )));
                }
                other => {
                    supervisor.hear_of_policy(self.id.clone(), self.journal.as_ref(), || self.place(), other)
                }
            }
        }
        if !shim.take_has_stepped() && news.is_empty() && uplink.sent.is_some() {
            return;
        }
        let (journal, repairs_ordered) = (self.journal.clone(), uplink.repairs_ordered);
        let mut status = ShimStatus { journal, repairs_ordered, ..shim.view().status_for_pane(self.now()) };
        status.server.process = self.process.lock().clone();
        let is_new = !news.is_empty() || uplink.sent.as_ref() != Some(&status);
        if is_new && uplink.updates.try_send(Update { status: status.clone(), news }).is_ok() {
            uplink.sent = Some(status);
        }
    }

    fn tell_operator(&self, shim: &mut Shim, supervisor: &Supervisor) {
        for report in shim.take_reports() {
            let pane = self.id.clone();
            match report {
                Report::Notice(notice) => supervisor.give_notice(pane, &notice, self.place(), || {
                    let problem = shim.view().explain(&notice, self.now(), self.server.clone());
                    Some(Box::new(|| problem))
                }),
                Report::Page(server) => supervisor.0.history_writer.page(pane, &server),
                Report::CallFailed => {
                    supervisor.0.history_writer.call_failed(pane, shim.view().name().into())
                }
                Report::Note(Note { server, text }) => supervisor.publish(Event::Note { pane, server, text }),
            }
        }
        while let Some(news) = shim.next_news() {
            supervisor.hear_of_policy(self.id.clone(), self.journal.as_ref(), || self.place(), news);
        }
        let standing = shim.view().standing();
        if let Some((observer, heard)) = &mut *self.observer.lock()
            && heard.replace(standing) != Some(standing)
        {
            let problems = (standing == Standing::NeverStarted)
                .then(|| shim.view().problems(self.now(), self.server.clone()));
            observer(standing, self.status_of(shim), problems.unwrap_or_default());
        }
    }

    fn status_of(&self, shim: &Shim) -> PaneStatus {
        let (id, cwd, journal) = (self.id.clone(), self.server.cwd.clone(), self.journal.clone());
        let mut status =
            PaneStatus { id, pid: Some(parent_id()), cwd, journal, ..shim.view().status(self.now()) };
        status.servers[0].process = self.process.lock().clone();
        status
    }

    fn place(&self) -> Place {
        Place::new(&self.server.cwd, self.server.var(SESSION_VARIABLE).as_deref(), self.journal.as_deref())
    }

    fn now(&self) -> Now {
        Now { ms: self.opened.elapsed().as_millis() as u64, wall: SystemTime::now() }
    }
}

impl AnyPane for SharedShim {
    fn id(&self) -> &str {
        &self.id
    }

    fn status(&self) -> PaneStatus {
        self.status_of(&self.shim.lock())
    }

    fn settings(&self) -> Arc<Settings> {
        self.shim.lock().view().settings().clone()
    }

    fn policy(&self) -> Option<Arc<Policy>> {
        self.shim.lock().view().policy().cloned()
    }

    fn trial(&self, settings: &Settings) -> Trial {
        self.shim.lock().view().trial(settings)
    }

    fn clean(&self, text: &str) -> String {
        self.shim.lock().view().clean(text)
    }

    fn tick(self: Arc<Self>, supervisor: &Supervisor) {
        self.change(supervisor, |shim, now| shim.handle(now, Input::Tick));
    }

    fn change_settings(self: Arc<Self>, supervisor: &Supervisor, change: SettingsChange<'_>) {
        self.change(supervisor, |shim, now| {
            shim.handle(now, Input::Settings(change(shim.view().settings())))
        });
    }

    fn heal(self: Arc<Self>, supervisor: &Supervisor, server: Option<&str>) -> HealOutcome {
        self.change(supervisor, |shim, now| shim.heal(now, server))
    }

    fn replace(self: Arc<Self>, supervisor: &Supervisor, _: &str, cuts_calls: bool) {
        self.change(supervisor, |shim, now| shim.handle(now, Input::Replace { cuts_calls }));
    }
}
