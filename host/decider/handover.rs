//! Passing a pane from one policy to another.

use std::sync::Arc;

use crate::policy::types::{Context, PaneSnapshot, State};
use crate::policy::{Policy, PolicyFault};

/// A copy of all that another policy needs to take over a pane.
pub struct Handover {
    from: Option<Arc<Policy>>,
    state: State,
    adopted: Option<Box<PaneSnapshot>>,
    context: Context,
}

impl Handover {
    pub(super) fn new(
        from: Option<Arc<Policy>>,
        state: State,
        adopted: Option<Box<PaneSnapshot>>,
        context: Context,
    ) -> Self {
        Self { from, state, adopted, context }
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn snapshot(&self) -> PaneSnapshot {
        let own = self.from.as_ref().and_then(|policy| policy.snapshot(&self.state).ok());
        own.or_else(|| self.adopted.as_deref().cloned()).unwrap_or_default()
    }

    /// Whether `policy` can take over.
    pub fn try_with(&self, policy: &Policy) -> Result<(), PolicyFault> {
        policy.adopt(&self.state, &self.snapshot(), &self.context).map(drop)
    }
}
