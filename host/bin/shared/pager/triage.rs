//! Which notices are worth a page, and when.

use std::collections::HashMap;
use std::time::Duration;

use mcpmend::internal::history::Update;
use tokio::time::Instant;

/// By default, an outage that has cost no call is paged once it has lasted this long.
const LASTING: Duration = Duration::from_secs(30);

pub struct Triage {
    /// The setting `notify-after-seconds`. If it is set, only time counts, and every notice after that time is paged.
    after: Option<Duration>,
    /// By server.
    outages: HashMap<String, Outage>,
}

enum Outage {
    /// It may yet heal in time.
    Young {
        due: Instant,
        latest: Box<Update>,
    },
    Paged,
}

impl Triage {
    pub fn new(after: Option<Duration>) -> Self {
        Self { after, outages: HashMap::new() }
    }

    /// Whether an outage gets only one page before the one for its end.
    pub fn pages_once(&self) -> bool {
        self.after.is_none()
    }

    /// Returns the update if it is to be sent now.
    pub fn hear(&mut self, update: Update, now: Instant) -> Option<Update> {
        let row = &update.record.row;
        if update.is_repeat && !self.pages_once() {
            return None;
        } else if self.after == Some(Duration::ZERO) || row.episode == 0 {
            // What was never loaded can't heal.
            return Some(update);
        }
        let was_paged = matches!(self.outages.remove(&row.server), Some(Outage::Paged));
        let is_news = !(was_paged && self.pages_once());
        if !row.open {
            return (if update.is_last() { is_news } else { was_paged }).then_some(update);
        }
        // The time down adds up over an episode's relapses, so that a server that flaps pages too.
        let (server, left) = (
            row.server.clone(),
            self.after.unwrap_or(LASTING).saturating_sub(Duration::from_secs_f64(row.seconds)),
        );
        if was_paged || left.is_zero() || (self.pages_once() && update.has_cost_a_call) {
            self.outages.insert(server, Outage::Paged);
            return is_news.then_some(update);
        }
        self.outages.insert(server, Outage::Young { due: now + left, latest: update.into() });
        None
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.outages.values().filter_map(Outage::due).min()
    }

    /// The latest update of an outage that has lasted.
    pub fn take_due(&mut self, now: Instant) -> Option<Update> {
        let outage = self.outages.values_mut().find(|outage| outage.due().is_some_and(|due| due <= now))?;
        let Outage::Young { mut latest, .. } = std::mem::replace(outage, Outage::Paged) else { return None };
        latest.record.row.seconds = self.after.unwrap_or(LASTING).as_secs_f64();
        Some(*latest)
    }
}

impl Outage {
    fn due(&self) -> Option<Instant> {
        match self {
            Self::Young { due, .. } => Some(*due),
            Self::Paged => None,
        }
    }
}
