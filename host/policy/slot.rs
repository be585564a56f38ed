//! The policy that all panes share, which a swap replaces, and each pane's fallback from a policy that fails in it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::RwLock;

use super::{Policy, PolicyFault, PolicyInfo};

/// How many policies are kept, with the one in force. The first one, normally the built-in policy, is never dropped.
const KEPT: usize = 4;

/// A policy is replaced in all panes once it has failed in at least `MANY` of the open ones, and in at least one in `ONE_IN`.
const MANY: usize = 3;
const ONE_IN: usize = 4;

/// The policy that a set of panes runs, and those to go back to. Each pane looks here before each step.
#[derive(Debug, Default)]
pub struct PolicySlot {
    stack: RwLock<Stack>,
    panes: AtomicUsize,
}

#[derive(Debug, Default)]
struct Stack {
    policies: Vec<Arc<Installed>>,
    trouble: Option<String>,
    settings_trouble: Option<String>,
}

/// A policy in the slot. Each pane that has given up on it holds one weak reference, and nobody else does, so the weak count is
/// the number of those panes.
#[derive(Debug)]
struct Installed(Arc<Policy>);

impl PolicySlot {
    /// The policy in force; none until the first is compiled.
    pub fn current(&self) -> Option<Arc<Policy>> {
        self.stack.read().policies.last().map(|installed| installed.0.clone())
    }

    /// Puts the last of `policies` in force, in one step, with the others to go back to.
    pub fn install(&self, policies: impl IntoIterator<Item = Arc<Policy>>) {
        self.stack.write().push(policies);
    }

    /// Puts `policy` in force, and drops the one that it replaces, so that no rollback returns to that.
    pub fn replace(&self, policy: Arc<Policy>) {
        let mut stack = self.stack.write();
        stack.pop(None);
        stack.push([policy]);
    }

    /// Goes back to the policy before, if there is one, and returns it.
    pub fn roll_back(&self) -> Option<Arc<Policy>> {
        self.stack.write().pop(None)
    }

    /// Why the policy in force is not the one that the operator chose.
    pub fn trouble(&self) -> Option<String> {
        self.stack.read().trouble.clone()
    }

    pub(crate) fn set_trouble(&self, trouble: Option<String>) {
        self.stack.write().trouble = trouble;
    }

    /// Why the settings in force are not those that the operator chose.
    pub(crate) fn settings_trouble(&self) -> Option<String> {
        self.stack.read().settings_trouble.clone()
    }

    pub(crate) fn set_settings_trouble(&self, trouble: Option<String>) {
        self.stack.write().settings_trouble = trouble;
    }

    /// Whether any pane has given up on the policy in force.
    pub(crate) fn is_shunned(&self) -> bool {
        self.stack.read().policies.last().is_some_and(|installed| Arc::weak_count(installed) > 0)
    }
}

impl Stack {
    fn push(&mut self, policies: impl IntoIterator<Item = Arc<Policy>>) {
        for policy in policies {
            self.policies.pop_if(|last| last.0.info() == policy.info());
            self.policies.push(Arc::new(Installed(policy)));
        }
        while self.policies.len() > KEPT {
            self.policies.remove(1);
        }
        self.trouble = None;
    }

    fn pop(&mut self, trouble: Option<String>) -> Option<Arc<Policy>> {
        let before = self.policies.iter().nth_back(1)?.0.clone();
        self.policies.pop();
        self.trouble = trouble;
        Some(before)
    }
}

/// One pane's policy: the latest in the slot that the pane has not given up on.
pub struct Choice {
    slot: Arc<PolicySlot>,
    shunned: Vec<(Weak<Installed>, PolicyFault)>,
}

/// The news that one policy has failed, and that another has taken its place.
pub struct Fallback {
    pub failed: PolicyInfo,
    pub fault: PolicyFault,
    pub now: PolicyInfo,
    pub is_everywhere: bool,
}

impl std::fmt::Display for Fallback {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the policy {} failed ({}); {} has taken over", self.failed, self.fault, self.now)
    }
}

impl Choice {
    pub fn new(slot: Arc<PolicySlot>) -> Self {
        slot.panes.fetch_add(1, Relaxed);
        Self { slot, shunned: Vec::new() }
    }

    pub fn slot(&self) -> &PolicySlot {
        &self.slot
    }

    pub fn current(&self) -> Option<Arc<Policy>> {
        self.usable(&self.slot.stack.read()).next().map(|installed| installed.0.clone())
    }

    pub fn can_fall_back(&self) -> bool {
        self.usable(&self.slot.stack.read()).nth(1).is_some()
    }

    /// Gives up on `failing` in this pane, unless there is no other policy to go back to or it has been swapped out already.
    pub fn fall_back(&mut self, failing: &Arc<Policy>, fault: PolicyFault) -> Option<Fallback> {
        let mut stack = self.slot.stack.write();
        let [installed, before] = *self.usable(&stack).take(2).collect::<Vec<_>>() else { return None };
        let shunned = Arc::ptr_eq(&installed.0, failing).then(|| Arc::downgrade(installed))?;
        let (failed, now, failures) = (failing.info().clone(), before.0.info().clone(), shunned.weak_count());
        let is_everywhere = failures >= MANY.max(self.slot.panes.load(Relaxed).div_ceil(ONE_IN))
            && stack.policies.last().is_some_and(|last| Arc::ptr_eq(last, installed));
        if is_everywhere {
            stack.pop(Some(format!(
                "the policy {failed} failed in {failures} agents or shims and was replaced in all: {fault}"
            )));
        }
        self.shunned.retain(|(installed, _)| installed.strong_count() > 0);
        self.shunned.push((shunned, fault.clone()));
        Some(Fallback { failed, fault, now, is_everywhere })
    }

    /// Gives every policy another chance.
    pub fn forgive(&mut self) {
        self.shunned = Vec::new();
    }

    /// Why this pane does not run the policy that the operator chose.
    pub fn trouble(&self) -> Option<String> {
        let stack = self.slot.stack.read();
        let own = stack.policies.last().and_then(|last| Some((last.0.info(), self.fault_of(last)?)));
        let own =
            own.map(|(policy, fault)| format!("the policy {policy} failed and was replaced here: {fault}"));
        stack.trouble.clone().or(own)
    }

    /// The policies that this pane has not given up on, the latest first. The oldest in the slot always counts as usable.
    fn usable<'s>(&self, stack: &'s Stack) -> impl Iterator<Item = &'s Arc<Installed>> {
        let is_usable =
            |(index, installed): &(usize, &Arc<_>)| *index == 0 || self.fault_of(installed).is_none();
        stack.policies.iter().enumerate().rev().filter(is_usable).map(|(_, installed)| installed)
    }

    fn fault_of(&self, installed: &Arc<Installed>) -> Option<&PolicyFault> {
        let shunned = self.shunned.iter().find(|(shunned, _)| shunned.as_ptr() == Arc::as_ptr(installed));
        shunned.map(|(_, fault)| fault)
    }
}

impl Drop for Choice {
    fn drop(&mut self) {
        self.slot.panes.fetch_sub(1, Relaxed);
    }
}
