//! A policy's words: its log, and what it says when it fails. They are cleaned, and only so many are kept.

use std::collections::VecDeque;

use super::{Clock, Rate};
use crate::limits::{KEPT_LOG_LINES, LONGEST_ERROR, LONGEST_LOG_LINE};
use crate::policy::{LogLine, Reply};
use crate::settings::Settings;
use crate::status::Logged;

pub type LineRate = Rate<1024, 100>;

/// What a pane lends to its policy's loop for a step.
#[derive(Clone, Copy)]
pub struct StepServices<'a> {
    pub clock: &'a Clock,
    pub settings: &'a Settings,
    /// Removes the secrets from a text, and cuts it to so many characters.
    pub clean: &'a dyn Fn(&str, usize) -> String,
}

#[derive(Default)]
pub struct Log {
    rate: LineRate,
    latest: VecDeque<Logged>,
}

impl Log {
    /// Makes a reply fit to show, and says whether that has cost it any lines.
    pub fn admit<T>(
        &mut self,
        reply: Reply<T>,
        StepServices { clock, clean, .. }: StepServices<'_>,
    ) -> (Reply<T>, bool) {
        let Reply { result, mut log } = reply;
        let written = log.len();
        log.retain(|_| self.rate.take(clock.now()));
        log.iter_mut().for_each(|line| line.text = clean(&line.text, LONGEST_LOG_LINE));

        let logged = |line: &LogLine| Logged { timestamp: clock.timestamp(), line: line.clone() };
        self.latest.extend(log[log.len().saturating_sub(KEPT_LOG_LINES)..].iter().map(logged));
        self.latest.drain(..self.latest.len().saturating_sub(KEPT_LOG_LINES));

        let result = result.map_err(|fault| fault.reworded(|words| clean(words, LONGEST_ERROR)));
        let is_cut = log.len() < written;
        (Reply { result, log }, is_cut)
    }

    pub fn latest(&self) -> Vec<Logged> {
        self.latest.iter().cloned().collect()
    }
}
