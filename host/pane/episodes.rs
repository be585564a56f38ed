//! One run of episodes for each server, out of the notices of the pane's policy and those of the server's shims.
//!
//! Each of those numbers its own episodes. An outage can pass between them: a shim fails the handshake, the ladder
//! reconnects, and a new shim gets through. The operator is to see that as one row.

use super::shims::ShimId;
use crate::limits::MAX_SERVERS;
use crate::policy::types::{Notice, Phase};

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// The pane's own policy.
    Ladder,
    Shim(ShimId),
}

#[derive(Default)]
pub struct Episodes {
    last_number: u32,
    /// The latest of each server.
    rows: Vec<Row>,
    /// The latest notice of each shim whose handshake is open, and whether it is to be paged.
    withheld: Vec<(Notice, bool)>,
}

struct Row {
    server: Box<str>,
    number: u32,
    state: Phase,
    /// Who gave the notice that was shown last.
    source: Source,
    /// The number that the ladder has for this episode, and that of the latest shim.
    of_ladder: Option<u32>,
    of_shim: Option<(ShimId, u32)>,
    /// Whether the notice that was shown last has been paged, and whether any of this episode has.
    is_paged: bool,
    was_paged: bool,
}

impl Episodes {
    /// Returns the notice with the number that the operator knows its episode by. None if it only repeats another source.
    pub fn admit(&mut self, source: Source, notice: Notice) -> Option<Notice> {
        if notice.episode == 0 {
            return Some(notice);
        }
        let earlier = self.rows.iter().position(|row| *row.server == notice.server);
        let earlier =
            earlier.map(|index| self.rows.remove(index)).filter(|row| row.goes_on_with(source, &notice));
        let is_repeat = earlier.as_ref().is_some_and(|row| row.state == notice.state && row.source != source);
        let mut row = earlier.unwrap_or_else(|| self.begin(source, &notice));
        match source {
            Source::Ladder => row.of_ladder = Some(notice.episode),
            Source::Shim(id) => row.of_shim = Some((id, notice.episode)),
        }
        if !is_repeat {
            (row.state, row.source, row.is_paged) = (notice.state, source, false);
        }
        let episode = row.number;
        self.rows.drain(..self.rows.len().saturating_sub(2 * MAX_SERVERS));
        self.rows.push(row);
        (!is_repeat).then_some(Notice { episode, ..notice })
    }

    fn begin(&mut self, source: Source, notice: &Notice) -> Row {
        // With no shim, the numbers are the policy's own.
        self.last_number =
            (self.last_number + 1).max(if source == Source::Ladder { notice.episode } else { 0 });
        Row {
            server: (*notice.server).into(),
            number: self.last_number,
            state: notice.state,
            source,
            of_ladder: None,
            of_shim: None,
            is_paged: false,
            was_paged: false,
        }
    }

    /// If a shim fails the CLI's handshake, the ladder takes over. So until it has a session, a shim may only say that
    /// a repair has begun.
    pub fn admit_before_session(&mut self, shim: ShimId, notice: Notice) -> Option<Notice> {
        let is_open = self.row(&notice.server).is_some_and(|row| row.state != Phase::Ok);
        self.take_withheld(&notice.server);
        if notice.episode == 0 || (!is_open && notice.state == Phase::Healing) {
            return self.admit(Source::Shim(shim), notice);
        }
        self.withheld.drain(..self.withheld.len().saturating_sub(MAX_SERVERS));
        self.withheld.push((notice, false));
        None
    }

    /// A shim has attached for this server.
    pub fn shim_began(&mut self, server: &str) {
        self.take_withheld(server);
    }

    /// What a shim that has just got its session has to catch up on, each with whether to page it.
    /// If its server `is_up`, that ends the episode of an earlier shim.
    pub fn session_began(&mut self, server: &str, is_up: bool) -> Option<(Notice, bool)> {
        let withheld = self.take_withheld(server);
        if !is_up {
            return withheld;
        }
        let row = self.row(server).filter(|row| row.state != Phase::Ok)?;
        let episode = withheld.map_or(1, |(notice, _)| notice.episode);
        let back = Notice {
            server: server.into(),
            episode,
            state: Phase::Ok,
            step: "reconnect".into(),
            error: None,
        };
        Some((back, row.was_paged))
    }

    fn take_withheld(&mut self, server: &str) -> Option<(Notice, bool)> {
        self.withheld.extract_if(.., |(notice, _)| notice.server == server).last()
    }

    /// Says whether a page that `source` asks for is to go out. Two sources may ask for the same one.
    pub fn admit_page(&mut self, source: Source, server: &str) -> bool {
        let withheld = self.withheld.iter_mut().find(|(notice, _)| notice.server == server);
        if let (Source::Shim(_), Some((_, is_paged))) = (source, withheld) {
            *is_paged = true;
            return false;
        }
        let Some(row) = self.row(server) else { return true };
        row.was_paged = true;
        !std::mem::replace(&mut row.is_paged, true)
    }

    /// Whether the last notice about this server came from a shim.
    pub fn is_a_shims(&self, server: &str) -> bool {
        self.rows.iter().any(|row| *row.server == *server && row.source != Source::Ladder)
    }

    fn row(&mut self, server: &str) -> Option<&mut Row> {
        self.rows.iter_mut().find(|row| *row.server == *server)
    }
}

impl Row {
    /// A source that has had a part in this episode says itself whether that goes on. Any other joins it while it is open.
    fn goes_on_with(&self, source: Source, notice: &Notice) -> bool {
        let known = match source {
            Source::Ladder => self.of_ladder,
            Source::Shim(id) => self.of_shim.filter(|(shim, _)| *shim == id).map(|(_, number)| number),
        };
        known.map_or(self.state != Phase::Ok || notice.state == Phase::Ok, |number| number == notice.episode)
    }
}

#[cfg(test)]
mod tests {
    use super::Phase::{GaveUp, Healing, Ok};
    use super::Source::{Ladder, Shim};
    use super::*;

    fn notice(episode: u32, state: Phase) -> Notice {
        Notice { server: "db".into(), episode, state, step: "reconnect".into(), error: None }
    }

    /// The number under which each notice is shown.
    fn numbers<const N: usize>(notices: [(Source, u32, Phase); N]) -> [Option<u32>; N] {
        let mut episodes = Episodes::default();
        notices.map(|(source, number, state)| Some(episodes.admit(source, notice(number, state))?.episode))
    }

    #[test]
    fn an_outage_that_passes_between_sources_is_one_episode_with_no_repeats() {
        let story = [
            (Shim(1), 1, Healing),
            (Ladder, 4, Healing),
            (Ladder, 4, GaveUp),
            (Shim(2), 1, Ok),
            (Ladder, 4, Ok),
        ];
        assert_eq!(numbers(story), [Some(1), None, Some(1), Some(1), None]);
    }

    #[test]
    fn a_later_shims_first_outage_gets_a_new_number_and_a_relapse_keeps_it() {
        let story = [
            (Shim(1), 1, Healing),
            (Shim(1), 1, Ok),
            (Shim(2), 1, Healing),
            (Shim(2), 1, Ok),
            (Shim(2), 1, Healing),
        ];
        assert_eq!(numbers(story), [1, 1, 2, 2, 2].map(Some));
    }

    #[test]
    fn a_shim_gives_up_in_public_only_once_it_has_a_session() {
        let mut episodes = Episodes::default();
        assert!(episodes.admit_before_session(1, notice(1, GaveUp)).is_none());
        assert!(!episodes.admit_page(Shim(1), "db"));
        assert_eq!(episodes.session_began("db", false), Some((notice(1, GaveUp), true)));
    }

    #[test]
    fn a_page_that_two_sources_ask_for_goes_once() {
        let mut episodes = Episodes::default();
        let pages = [Shim(1), Ladder].map(|source| {
            episodes.admit(source, notice(1, Healing));
            episodes.admit_page(source, "db")
        });
        assert_eq!(pages, [true, false]);
    }
}
