//! Running a journal again, under the same policies or another.

use std::collections::HashMap;

use super::{Checkpoint, Decision, Journal};
use crate::policy::Policy;
use crate::policy::types::{Action, Answer, Context, Event, Probe, Reconnect, Refusal, State, Token};

/// The first place where a replay departs from its journal. What follows can't be compared, as the
/// CLI would have answered differently.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Difference {
    /// The index of the entry.
    pub entry: usize,
    /// What was decided there this time.
    pub instead: Decision,
}

/// Feeds a journal's events to the policy that `choose` gives for each checkpoint, and compares
/// what it decides. Where `choose` gives none, the entries up to the next checkpoint are passed over.
pub fn replay<'p>(
    journal: &Journal,
    choose: impl Fn(&Checkpoint) -> Option<&'p Policy>,
) -> Option<Difference> {
    let mut run = None;
    for (index, entry) in journal.entries.iter().enumerate() {
        if let Some(checkpoint) = &entry.checkpoint {
            run = choose(checkpoint).map(|policy| Run::from(checkpoint, policy, &entry.context));
        }
        let Some(run) = &mut run else { continue };
        let instead = run.step(&entry.context, &entry.event);
        if !run.agrees(&entry.decision, &instead) {
            return Some(Difference { entry: index, instead });
        }
    }
    None
}

struct Run<'a> {
    policy: &'a Policy,
    settings: &'a str,
    state: State,
    /// From the journal's tokens to this policy's, which need not be the same.
    tokens: HashMap<Token, Token>,
}

impl<'a> Run<'a> {
    fn from(checkpoint: &'a Checkpoint, policy: &'a Policy, context: &Context) -> Self {
        let Checkpoint { state, settings, snapshot, .. } = checkpoint;
        let context = Context { settings: settings.clone(), ..context.clone() };
        let state = match snapshot {
            // A policy that can show the state can also carry on from it.
            Some(last) if policy.snapshot(state).as_ref() != Ok(last) => {
                policy.adopt(state, last, &context).unwrap_or_default()
            }
            _ => state.clone(),
        };
        Self { policy, settings, state, tokens: HashMap::new() }
    }

    fn step(&mut self, context: &Context, event: &Event) -> Decision {
        let context = Context { settings: self.settings.into(), ..context.clone() };
        let mut event = event.clone();
        if let Event::Answer(Answer { token, .. }) | Event::Refusal(Refusal { token, .. }) = &mut event {
            *token = *self.tokens.get(token).unwrap_or(token);
        }
        let outcome = self.policy.step(&self.state, &context, &event).map(|(outcome, _)| outcome);
        if let Ok(outcome) = &outcome {
            self.state.clone_from(&outcome.state);
        }
        outcome.into()
    }

    fn agrees(&mut self, recorded: &Decision, replayed: &Decision) -> bool {
        let (mut recorded, mut replayed) = (recorded.clone(), replayed.clone());
        for (theirs, ours) in recorded.actions.iter_mut().zip(&mut replayed.actions) {
            if let (Some(theirs), Some(ours)) = (token(theirs), token(ours)) {
                self.tokens.insert(std::mem::take(theirs), std::mem::take(ours));
            }
        }
        recorded == replayed
    }
}

fn token(action: &mut Action) -> Option<&mut Token> {
    match action {
        Action::AskStatus(token)
        | Action::Restart(token)
        | Action::Probe(Probe { token, .. })
        | Action::Reconnect(Reconnect { token, .. }) => Some(token),
        _ => None,
    }
}
