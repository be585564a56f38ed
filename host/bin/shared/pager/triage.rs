//! Which notices are worth a page, and when.

use std::collections::HashMap;
use std::time::Duration;

use mcpmend::internal::history::Update;
use tokio::time::Instant;

pub struct Triage {
    after: Duration,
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
    pub fn new(after: Duration) -> Self {
        Self { after, outages: HashMap::new() }
    }

    /// Returns the update if it is to be sent now.
    pub fn hear(&mut self, update: Update, now: Instant) -> Option<Update> {
        let row = &update.record.row;
        // What was never loaded can't heal.
        if self.after.is_zero() || row.episode == 0 {
            return Some(update);
        }
        let was_paged = matches!(self.outages.remove(&row.server), Some(Outage::Paged));
        if !row.open {
            return (was_paged || update.is_last()).then_some(update);
        }
        // The time down adds up over an episode's relapses, so that a server that flaps pages too.
        let (server, left) =
            (row.server.clone(), self.after.saturating_sub(Duration::from_secs_f64(row.seconds)));
        if was_paged || left.is_zero() {
            self.outages.insert(server, Outage::Paged);
            return Some(update);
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
        latest.record.row.seconds = self.after.as_secs_f64();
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
