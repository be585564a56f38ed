//! Which notices are paged. Every notice is recorded, whatever is decided here.

use std::collections::BTreeMap;

use postcard_schema::Schema;
use serde::{Deserialize, Serialize};

use crate::settings::Settings;
use crate::wit::{Action, Millis, Notice, PaneSnapshot, Phase, ServerSnapshot};
use crate::{HOUR, Outage};

/// How many of a server's failures are kept for the rules, and for how long.
const MOST_FAILURES: usize = 32;
const KEPT_FOR: Millis = 24 * HOUR;

/// The servers that have failed lately.
#[derive(Default, Serialize, Deserialize, Schema)]
pub struct Paging {
    servers: BTreeMap<String, Failures>,
}

#[derive(Default, Serialize, Deserialize, Schema)]
struct Failures {
    /// When it went down, oldest first.
    times: Vec<Millis>,
    /// The episode in which it is down now.
    down_in: Option<u32>,
    is_paged: bool,
}

impl Paging {
    /// Another policy may have paged for a server that is down, so its return is paged too.
    pub fn restore(last: &PaneSnapshot, now: Millis) -> Self {
        let down = last.servers.iter().filter(|server| !matches!(server.phase, Phase::Ok | Phase::Checking));
        let failures = |server: &ServerSnapshot| {
            (server.name.clone(), Failures { times: vec![now], down_in: server.episode, is_paged: true })
        };
        Self { servers: down.map(failures).collect() }
    }

    /// Puts a page behind each notice that is to have one.
    pub fn add_pages(&mut self, actions: Vec<Action>, settings: &Settings<'_>, now: Millis) -> Vec<Action> {
        let mut with_pages = Vec::with_capacity(actions.len());
        for action in actions {
            let page = match &action {
                Action::Record(notice) => {
                    let failures = self.servers.entry(notice.server.clone()).or_default();
                    failures.follow(notice, settings, now).then(|| Action::Page(notice.server.clone()))
                }
                _ => None,
            };
            with_pages.extend([action].into_iter().chain(page));
        }
        self.servers.retain(|_, failures| {
            failures.times.retain(|at| now < at + KEPT_FOR);
            failures.down_in.is_some() || !failures.times.is_empty()
        });
        with_pages
    }
}

impl Failures {
    fn follow(&mut self, notice: &Notice, settings: &Settings<'_>, now: Millis) -> bool {
        if notice.state == Phase::Ok {
            self.down_in = None;
            return std::mem::take(&mut self.is_paged);
        }
        if self.down_in.replace(notice.episode) != Some(notice.episode) {
            self.times.drain(..self.times.len().saturating_sub(MOST_FAILURES - 1));
            self.times.push(now);
            self.is_paged = false;
        }
        let outage = Outage { notice, failures: &self.times, now };
        self.is_paged = self.is_paged || settings.rules.pages(&settings.server(&notice.server), &outage);
        self.is_paged
    }
}
