//! Running a journal again, under the same policies or another.

use std::collections::HashMap;

use super::{Checkpoint, Decision, Entry, Journal};
use crate::limits::LONGEST_LOG_LINE;
use crate::policy::types::{Answer, Context, Event, Refusal, Settings, State, Token};
use crate::policy::{LogLine, Policy};
use crate::text::shorten;

/// The most lines that are kept of what a policy logs in one replay.
const MOST_LINES: usize = 10_000;

/// A place where a replay departs from its journal. What follows can't be compared up to the next
/// checkpoint, as the CLI would have answered differently.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Difference {
    /// The index of the entry.
    pub entry: usize,
    /// What was decided there this time.
    pub instead: Decision,
}

/// What came of running a whole journal again.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Replayed {
    /// How many steps were run.
    pub compared: usize,
    /// Where the replay departed from the journal, in order.
    pub differences: Vec<Difference>,
    /// What was logged this time, with the index of the entry.
    pub log: Vec<(usize, LogLine)>,
}

/// The first difference that [`replay_all`] finds.
pub fn replay<'p>(
    journal: &Journal,
    choose: impl Fn(&Checkpoint) -> Option<&'p Policy>,
) -> Option<Difference> {
    replay_all(journal, choose).differences.into_iter().next()
}

/// Feeds a journal's events to the policy that `choose` gives for each checkpoint, and compares what it decides.
/// After a difference, and where `choose` gives none, the entries up to the next checkpoint are passed over.
/// So are all of an [outdated](Journal::is_outdated) journal.
pub fn replay_all<'p>(journal: &Journal, choose: impl Fn(&Checkpoint) -> Option<&'p Policy>) -> Replayed {
    let (mut replayed, mut run) = (Replayed::default(), None);
    for (index, entry) in journal.entries.iter().enumerate().filter(|_| !journal.is_outdated) {
        if let Some(checkpoint) = entry.checkpoint.as_ref().filter(|it| !it.follows || run.is_none()) {
            run = choose(checkpoint).and_then(|policy| Run::from(checkpoint, policy, &entry.context));
        }
        let Some(running) = &mut run else { continue };
        let (instead, log) = running.step(entry);
        let cut = |line: LogLine| (index, LogLine { text: shorten(&line.text, LONGEST_LOG_LINE), ..line });
        replayed.log.extend(log.into_iter().take(MOST_LINES - replayed.log.len()).map(cut));
        replayed.compared += 1;
        if !running.agrees(&entry.decision, &instead) {
            replayed.differences.push(Difference { entry: index, instead });
            run = None;
        }
    }
    replayed
}

struct Run<'a> {
    policy: &'a Policy,
    settings: &'a Settings,
    state: State,
    /// Maps the tokens of the journal's requests to those that this policy gave the same requests, as they may differ.
    tokens: HashMap<Token, Token>,
}

impl<'a> Run<'a> {
    fn from(checkpoint: &'a Checkpoint, policy: &'a Policy, context: &Context) -> Option<Self> {
        let Checkpoint { state, settings, snapshot, follows, .. } = checkpoint;
        // If this policy makes the recorded snapshot of the state, it can read that state and carry on from it.
        let state = match snapshot.as_ref().filter(|last| policy.snapshot(state).as_ref() != Ok(last)) {
            None => state.clone(),
            // Another policy can't take over at the start of an episode. It would differ at once, only because it never sent
            // the request that is answered here.
            Some(_) if *follows => return None,
            Some(last) => policy.call_adopt(state, last, settings, context).result.unwrap_or_default(),
        };
        Some(Self { policy, settings, state, tokens: HashMap::new() })
    }

    fn step(&mut self, entry: &Entry) -> (Decision, Vec<LogLine>) {
        let mut event = entry.event.clone();
        if let Event::Answer(Answer { token, .. }) | Event::Refusal(Refusal { token: Some(token), .. }) =
            &mut event
        {
            *token = *self.tokens.get(token).unwrap_or(token);
        }
        let mut reply = self.policy.call_step(&self.state, self.settings, &entry.context, &event);
        if let Ok((outcome, _)) = &mut reply.result {
            self.state = std::mem::take(&mut outcome.state);
        }
        let log = std::mem::take(&mut reply.log);
        (Decision::of(reply.cut_short()), log)
    }

    fn agrees(&mut self, recorded: &Decision, replayed: &Decision) -> bool {
        let (mut recorded, mut replayed) = (recorded.clone(), replayed.clone());
        for (theirs, ours) in recorded.actions.iter_mut().zip(&mut replayed.actions) {
            if let (Some(theirs), Some(ours)) = (theirs.token_mut(), ours.token_mut()) {
                self.tokens.insert(std::mem::take(theirs), std::mem::take(ours));
            }
        }
        // A fault's text is not compared, as secrets were removed from the recorded one.
        (&recorded.actions, recorded.tick_at, recorded.fault.is_some())
            == (&replayed.actions, replayed.tick_at, replayed.fault.is_some())
    }
}
