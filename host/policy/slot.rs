//! The one pointer that a swap switches.

use std::sync::Arc;

use parking_lot::RwLock;

use super::{Policy, PolicyFault};

/// How many policies are kept to go back to. The first, normally the built-in one, always is.
const KEPT: usize = 4;

/// The policy that a set of panes runs, and those to go back to. Each pane looks here before each step.
#[derive(Debug, Default)]
pub struct PolicySlot(RwLock<Stack>);

#[derive(Debug, Default)]
struct Stack {
    policies: Vec<Arc<Policy>>,
    trouble: Option<String>,
}

impl PolicySlot {
    /// The policy in force; none until the first is compiled.
    pub fn current(&self) -> Option<Arc<Policy>> {
        self.0.read().policies.last().cloned()
    }

    /// Puts the last of `policies` in force, in one step, with the others to go back to.
    pub fn install(&self, policies: impl IntoIterator<Item = Arc<Policy>>) {
        self.0.write().push(policies);
    }

    /// Puts `policy` in force in place of the one that is, which nothing will then go back to.
    pub fn replace(&self, policy: Arc<Policy>) {
        let mut stack = self.0.write();
        stack.pop(None);
        stack.push([policy]);
    }

    /// Goes back to the policy before, if there is one, and returns it.
    pub fn roll_back(&self) -> Option<Arc<Policy>> {
        self.0.write().pop(None)
    }

    /// Rolls `failing` back, unless that has been done already or there is nothing to go back to.
    pub(crate) fn demote(&self, failing: &Arc<Policy>, fault: &PolicyFault) -> Option<Arc<Policy>> {
        let mut stack = self.0.write();
        stack.policies.last().filter(|current| Arc::ptr_eq(current, failing))?;
        stack.pop(Some(format!("the policy {} kept failing and was replaced: {fault}", failing.info())))
    }

    /// Why the policy in force is not the one that the operator chose.
    pub fn trouble(&self) -> Option<String> {
        self.0.read().trouble.clone()
    }

    pub(crate) fn set_trouble(&self, trouble: Option<String>) {
        self.0.write().trouble = trouble;
    }
}

impl Stack {
    fn push(&mut self, policies: impl IntoIterator<Item = Arc<Policy>>) {
        self.policies.extend(policies);
        self.policies.dedup_by(|later, earlier| later.info() == earlier.info());
        while self.policies.len() > KEPT {
            self.policies.remove(1);
        }
        self.trouble = None;
    }

    fn pop(&mut self, trouble: Option<String>) -> Option<Arc<Policy>> {
        let before = self.policies.iter().nth_back(1)?.clone();
        self.policies.pop();
        self.trouble = trouble;
        Some(before)
    }
}
