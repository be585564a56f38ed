//! Following each pane's episodes: their diagnoses, their totals, the history, and those who listen.
//!
//! A diagnosis reads files and the history writes them. Each has a thread of its own, so that a disk that hangs holds
//! up neither a pane nor a page.

use std::hash::RandomState;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::broadcast;

use super::Options;
use super::worker::Worker;
use crate::claude::{ObservedServer, Status};
use crate::history::{History, Place, Record, Totals, Tracker, Update};
use crate::limits::MAX_NAME_BYTES;
use crate::status::{Notice, Phase, Problem};
use crate::text::shorten;

/// With more than this many notices or records waiting, further ones are dropped.
const BACKLOG: usize = 200_000;

/// With more than this many waiting, a notice gets no diagnosis.
const DIAGNOSED_BACKLOG: usize = 1024;

const DIAGNOSIS_LIMIT: Duration = Duration::from_secs(1);

/// A diagnosis that has all that it needs from its pane.
pub(super) type Inquiry = Box<dyn FnOnce() -> Option<Problem> + Send>;

pub(super) struct HistoryWriter {
    tracker: Worker<Tracker<RandomState>>,
    sinks: Arc<Sinks>,
}

/// What the tracker's thread works with.
struct Sinks {
    history: Option<History>,
    totals: Mutex<Totals>,
    pages: broadcast::Sender<Update>,
    diagnoser: Worker<()>,
    writer: Worker<()>,
}

impl HistoryWriter {
    pub fn new(options: &Options) -> Self {
        let sinks = Sinks {
            history: options.history_dir.as_ref().map(History::at),
            totals: Mutex::default(),
            pages: broadcast::Sender::new(options.event_backlog.clamp(1, 256)),
            diagnoser: Worker::new("diagnosis", 1),
            writer: Worker::new("history", BACKLOG),
        };
        Self { tracker: Worker::new("episodes", BACKLOG), sinks: sinks.into() }
    }

    /// `inquire` is called at once, if anybody would learn what comes of it.
    pub fn noticed(
        &self,
        pane: String,
        notice: Notice,
        place: Place,
        inquire: impl FnOnce() -> Option<Inquiry>,
    ) {
        let is_read = self.sinks.history.is_some() || self.sinks.pages.receiver_count() > 0;
        let is_wanted = is_read && notice.state != Phase::Ok && self.tracker.backlog() < DIAGNOSED_BACKLOG;
        let (inquiry, sinks) = (is_wanted.then(inquire).flatten(), self.sinks.clone());
        self.tracker.give(move |tracker| {
            let problem = inquiry.and_then(|inquiry| sinks.diagnose(inquiry));
            let (displaced, update) = tracker.noticed(&pane, notice, place, problem);
            displaced.into_iter().for_each(|record| sinks.keep(record));
            sinks.publish(update);
        });
    }

    /// A policy that falls back is in the history and pages, though no server is down.
    pub fn policy_failed(&self, pane: String, place: Place, error: String) {
        let (server, step) = ("mcpmend".into(), "policy".into());
        let notice = Notice {
            server,
            episode: 0,
            state: Phase::GaveUp,
            step,
            error: Some(error.clone()),
            safe_profile: false,
            timestamp: timestamp(),
        };
        let problem =
            Problem::new("policy", None, error, "Run `mcpmend policy rollback`, or swap in a mended policy.");
        self.noticed(pane, notice, place, || Some(Box::new(|| Some(problem))));
    }

    pub fn page(&self, pane: String, server: &str) {
        let (sinks, server) = (self.sinks.clone(), shorten(server, MAX_NAME_BYTES));
        self.tracker.give(move |tracker| {
            tracker.page(&pane, &server).into_iter().for_each(|update| sinks.page(update))
        });
    }

    pub fn call_failed(&self, pane: String, server: String) {
        if self.tracker.has_started() {
            let sinks = self.sinks.clone();
            self.tracker.give(move |tracker| {
                tracker.call_failed(&pane, &server).into_iter().for_each(|update| sinks.page(update))
            });
        }
    }

    pub fn conversation_began(&self, pane: String, session_id: String) {
        if self.tracker.has_started() {
            self.tracker.give(move |tracker| tracker.conversation_began(&pane, &session_id));
        }
    }

    pub fn observed(&self, pane: &str, servers: &Arc<[ObservedServer]>) {
        let (pane, servers) = (pane.to_owned(), servers.clone());
        let left_by = move |name: &str| match servers.iter().find(|server| server.name == name) {
            None => Some("removed"),
            Some(server) => server.is(Status::Disabled).then_some("disabled"),
        };
        self.close(move |tracker, now| tracker.servers_left(&pane, left_by, now));
    }

    /// For one pane, or for all.
    pub fn ended(&self, pane: Option<&str>) {
        let pane = pane.map(String::from);
        self.close(move |tracker, now| tracker.ended(pane.as_deref(), now));
    }

    fn close(&self, episodes: impl FnOnce(&mut Tracker<RandomState>, &str) -> Vec<Update> + Send + 'static) {
        if self.tracker.has_started() {
            let (sinks, now) = (self.sinks.clone(), timestamp());
            self.tracker.give(move |tracker| {
                episodes(tracker, &now).into_iter().for_each(|last| sinks.publish(last))
            });
        }
    }

    pub fn pages(&self) -> broadcast::Receiver<Update> {
        self.sinks.pages.subscribe()
    }

    /// With every notice so far, unless a diagnosis hangs.
    pub fn totals(&self) -> Totals {
        self.tracker.flush(DIAGNOSIS_LIMIT);
        self.sinks.totals.lock().clone()
    }

    pub fn flush(&self, patience: Duration) {
        self.tracker.flush(DIAGNOSIS_LIMIT + patience);
        self.sinks.writer.flush(patience);
    }
}

impl Sinks {
    fn diagnose(&self, inquiry: Inquiry) -> Option<Problem> {
        // The one that has just answered may not have been counted off yet.
        let hangs = self.diagnoser.backlog() > 1;
        if hangs { None } else { self.diagnoser.ask(DIAGNOSIS_LIMIT, inquiry)? }
    }

    fn publish(&self, update: Update) {
        self.keep(update.record.clone());
        if update.is_page {
            self.page(update);
        }
    }

    fn page(&self, update: Update) {
        // It fails only if nobody listens.
        let _ = self.pages.send(update);
    }

    fn keep(&self, record: Record) {
        self.totals.lock().add(&record);
        let Some(history) = self.history.clone() else { return };
        self.writer.give(move |()| {
            if let Err(error) = history.append(&record) {
                tracing::warn!(%error, "the history has lost a record");
            }
        });
    }
}

fn timestamp() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}
