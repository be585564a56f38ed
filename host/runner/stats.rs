//! What a pane has told its operator and what it has tried. No swap resets it.

use std::collections::VecDeque;

use super::Rate;
use crate::limits::{LONGEST_ERROR, MAX_NAME_BYTES, MAX_SERVERS};
use crate::policy::types::{self, Millis};
use crate::status::{Attempt, Counters, Notice, Phase};
use crate::text::shorten;

/// How many attempts the doctor can show.
const HISTORY: usize = 16;

pub type NoticeRate = Rate<1024, 1_000>;

#[derive(Default)]
pub struct Stats {
    counters: Counters,
    last_episode: u32,
    tried: VecDeque<Attempt>,
    missing: Vec<String>,
    never_loaded: Vec<String>,
    lost: Vec<String>,
    told_stranded: bool,
    notices: NoticeRate,
    pages: NoticeRate,
}

impl Stats {
    /// Whether a policy may give another notice now.
    pub fn allows_notice(&mut self, now: Millis) -> bool {
        self.notices.take(now)
    }

    pub fn allows_page(&mut self, now: Millis) -> bool {
        self.pages.take(now)
    }

    /// Counts a notice, and makes it fit to show.
    pub fn notice(&mut self, notice: types::Notice, safe_profile: bool, timestamp: String) -> Notice {
        let types::Notice { server, episode, state, step, error } = notice;
        let state = Phase::from(state);
        self.counters.episodes += u32::from(episode > self.last_episode);
        self.counters.repairs += u32::from(state == Phase::Ok);
        self.counters.give_ups += u32::from(state == Phase::GaveUp && episode > 0);
        self.last_episode = self.last_episode.max(episode);
        let (server, step) = (shorten(&server, MAX_NAME_BYTES), shorten(&step, 40));
        if episode > 0 {
            // A slow start may still succeed. If it fails, that is another step.
            if step != "start" {
                self.note_loss(&server);
            }
        } else if step != "policy"
            && self.never_loaded.len() < MAX_SERVERS
            && !self.never_loaded.contains(&server)
        {
            self.never_loaded.push(server.clone());
        }
        let error = error.map(|error| shorten(&error, LONGEST_ERROR));
        Notice { server, episode, state, step, error, safe_profile, timestamp }
    }

    /// The operator hears only once that no policy is at work.
    pub fn stranded(&mut self, trouble: String) -> Option<types::Notice> {
        let is_news = !std::mem::replace(&mut self.told_stranded, true);
        is_news.then(|| types::Notice::without_episode("mcpmend", "policy", trouble))
    }

    pub fn note_loss(&mut self, server: &str) {
        if self.lost.len() < MAX_SERVERS && self.lost.iter().all(|known| known != server) {
            self.lost.push(server.into());
        }
    }

    pub fn count_reconnect(&mut self) {
        self.count_reconnects(1);
    }

    pub fn count_reconnects(&mut self, count: u32) {
        self.counters.reconnects += count;
    }

    pub fn count_restart(&mut self) {
        self.counters.restarts += 1;
    }

    pub fn remember(&mut self, attempt: Attempt) {
        if self.tried.len() == HISTORY {
            self.tried.pop_front();
        }
        self.tried.push_back(attempt);
    }

    /// Notes what a load has left missing, and returns that in order.
    pub fn set_missing(&mut self, mut names: Vec<String>) -> &[String] {
        names.truncate(MAX_SERVERS);
        names.sort();
        self.missing = names;
        &self.missing
    }

    pub fn no_longer_missing(&mut self, is_there: impl Fn(&str) -> bool) {
        self.missing.retain(|name| !is_there(name));
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    pub fn tried(&self) -> Vec<Attempt> {
        self.tried.iter().cloned().collect()
    }

    pub fn never_loaded(&self) -> &[String] {
        &self.never_loaded
    }

    /// A new CLI reads its configs anew.
    pub fn forget_never_loaded(&mut self) {
        self.never_loaded.clear();
    }

    pub fn lost(&self) -> &[String] {
        &self.lost
    }

    pub fn missing(&self) -> &[String] {
        &self.missing
    }
}
