//! Passing a pane from one policy to another, on a copy and for real.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Conduct, PolicyRunner, StepServices};
use crate::policy::types::{Action, Answer, Context, Event, PaneSnapshot, Settings, State};
use crate::policy::{Policy, PolicyFault};

/// Enough for a tick, the status that it asks for, and the timer that follows.
const TRIAL_STEPS: usize = 3;

/// A copy of a pane, to try a policy on. It holds no more than a journal does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    #[serde(with = "hex")]
    state: State,
    snapshot: PaneSnapshot,
    settings: Settings,
    context: Context,
    /// The answer that asking for the status would get.
    status: Option<String>,
}

impl Trial {
    /// Whether `policy` accepts the pane's settings, adopts it, and takes its next steps.
    pub fn run(&self, policy: &Policy) -> Result<(), PolicyFault> {
        self.run_uncut(policy).map_err(PolicyFault::cut_short)
    }

    /// The same, for a caller who has secrets to take out of the policy's words first.
    pub(crate) fn run_uncut(&self, policy: &Policy) -> Result<(), PolicyFault> {
        policy.call_check_settings(&self.settings).result?;
        let mut state =
            policy.call_adopt(&self.state, &self.snapshot, &self.settings, &self.context).result?;
        let (mut context, mut event) = (self.context.clone(), Event::Tick);
        for _ in 0..TRIAL_STEPS {
            let (outcome, _) = policy.call_step(&state, &self.settings, &context, &event).result?;
            let answer = |action: &Action| match action {
                Action::AskStatus(token) => Some(Answer { token: *token, json: self.status.clone()? }),
                _ => None,
            };
            (event, context.now) = match (outcome.actions.iter().find_map(answer), outcome.tick_at) {
                (Some(answer), _) => (Event::Answer(answer), context.now),
                (None, Some(at)) => (Event::Tick, at.max(context.now)),
                (None, None) => break,
            };
            state = outcome.state;
        }
        Ok(())
    }

    /// The same pane, as if a policy with another state format had run it.
    pub(crate) fn with_foreign_state(self) -> Self {
        Self { state: b"the state of another policy".into(), ..self }
    }
}

impl PolicyRunner {
    pub fn snapshot(&self) -> PaneSnapshot {
        let own = self.policy.as_ref().and_then(|policy| policy.snapshot(&self.state).ok());
        own.or_else(|| self.adopted.as_deref().cloned()).unwrap_or_default()
    }

    pub fn trial(&self, settings: Settings, context: Context, status: Option<String>) -> Trial {
        Trial { state: self.state.clone(), snapshot: self.snapshot(), settings, context, status }
    }

    /// Whether another policy has yet to take over the pane.
    pub fn is_behind(&self) -> bool {
        self.choice.current().is_some_and(|current| !self.runs(&current))
    }

    fn runs(&self, policy: &Arc<Policy>) -> bool {
        self.policy.as_ref().is_some_and(|own| Arc::ptr_eq(own, policy))
    }

    /// The pane's policy, once it has taken over. A line that needs no step never waits for that.
    pub fn follow_swap(&mut self, context: &Context, services: StepServices<'_>) -> Option<Arc<Policy>> {
        let current = self.choice.current()?;
        if self.policy.is_some() && !self.runs(&current) {
            self.hand_over(&current, context, services);
        }
        Some(self.policy.insert(current).clone())
    }

    /// This can't be refused any more. At worst the policy starts afresh, as with a new spawn.
    fn hand_over(&mut self, to: &Arc<Policy>, context: &Context, services: StepServices<'_>) {
        let snapshot = self.snapshot();
        self.policy = Some(to.clone());
        self.conduct = Conduct { refusal_fuel: self.conduct.refusal_fuel, ..Conduct::default() };
        let state = self
            .hear(to.call_adopt(&self.state, &snapshot, &services.settings.into(), context), services)
            .result;
        if let (Err(_), Some(spawn)) = (&state, context.agent().and_then(|agent| agent.spawn)) {
            self.inbox.events.push_front(Event::SpawnStarted(spawn));
        }
        if let Some(mut names) = self.loading.take() {
            names.retain(|name| snapshot.servers.iter().all(|server| server.name != *name));
            self.inbox.events.push_back(Event::Load(names));
        }
        self.state = state.unwrap_or_default();
        self.adopted = Some(snapshot.into());
        self.inbox.resume(context.now);
    }
}
