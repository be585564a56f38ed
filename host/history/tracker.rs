//! Turning each pane's notices into episodes, and into the records that a history keeps of them.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Episode;
use crate::limits::MAX_SERVERS;
use crate::status::{Notice, Phase, Problem};

/// A notice with one of these steps closes its episode, as the server is no longer wanted and so is not repaired.
const LEAVING_STEPS: [&str; 3] = ["removed", "ignored", "disabled"];

/// The step that is put in an episode's last notice when its agent ends with the server still down.
const EXIT: &str = "exit";

/// The step of a notice about a call that is stuck, or has not reached its server.
const CALL: &str = "call";

/// Where a notice has come from.
pub struct Place {
    pub cwd: String,
    session_id: Option<String>,
    journal: Option<String>,
}

impl Place {
    pub fn new(cwd: &Path, session_id: Option<&str>, journal: Option<&Path>) -> Self {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        Self { cwd: text(cwd), session_id: session_id.map(Into::into), journal: journal.map(text) }
    }
}

/// An episode as it stands after a change. Each record is whole, so that none depends on another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// The episode, as `mcpmend history` shows it.
    pub row: Episode,
    /// Whether the totals count this record. They do when the episode has come to this outcome for the first time.
    pub counts: bool,
}

/// A notice, and what it has made of its episode.
#[derive(Clone, Debug)]
pub struct Update {
    /// The episode's latest notice.
    pub notice: Notice,
    /// The episode as it stands after that notice.
    pub record: Record,
    /// What the diagnosis advises.
    pub fix: Option<String>,
    /// Whether a call has failed or got stuck since the server went down.
    pub has_cost_a_call: bool,
    /// Whether its notice has been sent before, and the news is only that it has cost a call.
    pub is_repeat: bool,
    /// Whether this update is paged without the policy asking for that.
    pub(crate) is_page: bool,
}

impl Update {
    /// Whether it says only that the agent has ended, with the server down.
    pub fn is_last(&self) -> bool {
        self.notice.step == EXIT
    }
}

/// The latest episode of each server of each pane.
#[derive(Default)]
pub struct Tracker<Ids> {
    panes: HashMap<String, Vec<Followed>>,
    ids: Ids,
    begun: u64,
}

struct Followed {
    latest: Update,
    counted: Vec<Phase>,
    /// A page has said that the server is down.
    is_paged: bool,
}

impl<Ids: BuildHasher> Tracker<Ids> {
    /// Adds a notice to its episode, or begins a new one, and returns the update. If a new episode displaces one that was still
    /// open, the closing record of that one is returned too.
    pub fn noticed(
        &mut self,
        pane: &str,
        notice: Notice,
        place: Place,
        problem: Option<Problem>,
    ) -> (Option<Record>, Update) {
        let followed = self.panes.entry(pane.into()).or_default();
        let earlier = followed.iter().position(|it| it.latest.notice.server == notice.server);
        let earlier = earlier.or((followed.len() == 2 * MAX_SERVERS).then_some(0));
        let mut earlier = earlier.map(|index| followed.remove(index));
        let is_same = |it: &mut Followed| {
            notice.episode > 0
                && (&it.latest.notice.server, it.latest.notice.episode) == (&notice.server, notice.episode)
        };
        let mut episode = earlier.take_if(is_same).unwrap_or_else(|| {
            self.begun += 1;
            Followed::begin(format!("{:012x}", self.ids.hash_one(self.begun) >> 16), pane, &notice)
        });
        let displaced = earlier.and_then(|mut it| it.close(EXIT, &notice.timestamp)).map(|end| end.record);
        episode.hear(notice, place, problem);
        // A notice with no episode comes from the host itself. No policy will ask to page it, so it is paged here.
        let update = Update { is_page: episode.latest.notice.episode == 0, ..episode.latest.clone() };
        episode.is_paged &= update.record.row.open;
        followed.push(episode);
        (displaced, update)
    }

    /// The latest update about this server, for a page.
    pub fn page(&mut self, pane: &str, server: &str) -> Option<Update> {
        let episode = self.panes.get_mut(pane)?.iter_mut().find(|it| it.latest.notice.server == server)?;
        episode.is_paged = episode.latest.record.row.open;
        Some(episode.latest.clone()).filter(|update| update.notice.episode > 0)
    }

    /// The update to page again, if this is the first call that a paged outage has cost.
    pub fn call_failed(&mut self, pane: &str, server: &str) -> Option<Update> {
        let episode = self.panes.get_mut(pane)?.iter_mut().find(|it| it.latest.notice.server == server)?;
        let latest = &mut episode.latest;
        let is_first = latest.record.row.open && !std::mem::replace(&mut latest.has_cost_a_call, true);
        (is_first && episode.is_paged).then(|| Update { is_repeat: true, ..latest.clone() })
    }

    pub fn conversation_began(&mut self, pane: &str, session_id: &str) {
        for episode in self.panes.get_mut(pane).into_iter().flatten() {
            episode.latest.record.row.session_id = Some(session_id.into());
        }
    }

    /// Closes the episodes of servers that were given up on and have since been removed or disabled, as the policy records no
    /// further notice for those. `left_by` gives the step by which a server has left, or none if it is still there.
    pub fn servers_left(
        &mut self,
        pane: &str,
        left_by: impl Fn(&str) -> Option<&'static str>,
        timestamp: &str,
    ) -> Vec<Update> {
        let leave = |episode: &mut Followed| {
            let notice = Some(&episode.latest.notice).filter(|notice| notice.state == Phase::GaveUp)?;
            episode.close(left_by(&notice.server)?, timestamp)
        };
        self.panes.get_mut(pane).into_iter().flatten().filter_map(leave).collect()
    }

    /// Ends the episodes of one pane, or of all.
    pub fn ended(&mut self, pane: Option<&str>, timestamp: &str) -> Vec<Update> {
        let followed = match pane {
            Some(pane) => self.panes.remove(pane).unwrap_or_default(),
            None => self.panes.drain().flat_map(|(_, followed)| followed).collect(),
        };
        followed.into_iter().filter_map(|mut episode| episode.close(EXIT, timestamp)).collect()
    }
}

impl Followed {
    fn begin(id: String, pane: &str, notice: &Notice) -> Self {
        let row = Episode {
            id,
            pane: pane.into(),
            cwd: String::new(),
            server: notice.server.clone(),
            episode: notice.episode,
            started: notice.timestamp.clone(),
            updated: notice.timestamp.clone(),
            seconds: 0.0,
            outcome: notice.state,
            open: false,
            code: "failed".into(),
            error: None,
            session_id: None,
            journal: None,
        };
        let latest = Update {
            notice: notice.clone(),
            record: Record { row, counts: false },
            fix: None,
            has_cost_a_call: false,
            is_repeat: false,
            is_page: false,
        };
        Self { latest, counted: Vec::new(), is_paged: false }
    }

    fn hear(&mut self, notice: Notice, Place { cwd, session_id, journal }: Place, problem: Option<Problem>) {
        self.advance(&notice.timestamp);
        let row = &mut self.latest.record.row;
        self.latest.has_cost_a_call = (row.open && self.latest.has_cost_a_call) || notice.step == CALL;
        row.outcome = notice.state;
        row.open = notice.state != Phase::Ok && notice.episode > 0 && !LEAVING_STEPS.contains(&&*notice.step);
        row.error = notice.error.clone().or(row.error.take());
        (row.cwd, row.journal, row.session_id) = (cwd, journal, session_id.or(row.session_id.take()));
        if let Some(Problem { code, fix, .. }) = problem {
            (row.code, self.latest.fix) = (code, Some(fix));
        }
        self.latest.record.counts =
            matches!(notice.state, Phase::Ok | Phase::GaveUp) && self.count(notice.state);
        self.latest.notice = notice;
    }

    /// Ends the episode with this `step`. None if it has ended already.
    fn close(&mut self, step: &str, timestamp: &str) -> Option<Update> {
        if !self.latest.record.row.open {
            return None;
        }
        self.advance(timestamp);
        (self.latest.record.row.open, self.latest.record.counts) =
            (false, self.count(self.latest.notice.state));
        (self.latest.notice.step, self.latest.notice.timestamp) = (step.into(), timestamp.into());
        Some(Update { is_page: self.is_paged, ..self.latest.clone() })
    }

    fn advance(&mut self, timestamp: &str) {
        let row = &mut self.latest.record.row;
        let millis = |timestamp: &str| timestamp.parse().map_or(0, Timestamp::as_millisecond);
        if row.open {
            // The difference is negative if the wall clock has been set back, and then counts as zero.
            let down = (millis(timestamp) - millis(&row.updated)).max(0);
            row.seconds = ((row.seconds * 1000.0).round() + down as f64) / 1000.0;
        }
        row.updated = timestamp.into();
    }

    fn count(&mut self, outcome: Phase) -> bool {
        let is_new = !self.counted.contains(&outcome);
        self.counted.extend(is_new.then_some(outcome));
        is_new
    }
}
