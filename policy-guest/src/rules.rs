//! What a policy's author can change without changing the library.

use serde_json::{Map, Value};

use crate::wit::{Action, Context, Event, Millis, Notice, Tool};

/// Each method is a question that the default policy asks, and comes with the default answer.
///
/// Rules keep no state and read nothing: the same arguments must give the same answer.
#[allow(unused_variables, reason = "the names are for the authors who implement these")]
pub trait Rules {
    /// The policy's name in reports. If it is empty, that is the crate's name.
    fn name(&self) -> &str {
        ""
    }

    /// The keys of `[policy-settings]` that these rules read with [`Server::setting`].
    fn settings(&self) -> &[&str] {
        &[]
    }

    /// Whether the server may be started or reconnected, or a stuck call of it cut, when no person has asked.
    /// `auto = false` overrules a yes.
    fn may_repair(&self, server: &Server<'_>) -> bool {
        true
    }

    /// Whether a server that is down is tried without end, even when nothing calls it. Once the usual
    /// tries are over, the pauses are those of `backoff-seconds`.
    /// A server that seems to have refused a login is still left alone.
    fn retries_for_ever(&self, server: &Server<'_>) -> bool {
        false
    }

    /// The longest that a shim holds a call of this tool, if that should be shorter than usual. The call then fails
    /// if the server has no process, and is sent if the process is only silent.
    fn longest_wait(&self, server: &Server<'_>, tool: &Tool) -> Option<Millis> {
        None
    }

    /// Whether to page for a notice that a server is down. Once one is paged, so is each until the server is back.
    fn pages(&self, server: &Server<'_>, outage: &Outage<'_>) -> bool {
        true
    }

    /// Sees each step's actions last, and may change them, as to reword a `fail` or a `tell`. The default policy does
    /// not learn of the change, so it goes on as if its own actions had been carried out.
    fn review(&self, context: &Context, event: &Event, actions: &mut Vec<Action>) {}
}

/// The server that a rule is asked about.
pub struct Server<'a> {
    /// Its name in the agent's config.
    pub name: &'a str,
    /// Whether the `required` setting lists it.
    pub is_required: bool,
    pub(crate) policy_settings: &'a Map<String, Value>,
}

impl Server<'_> {
    /// A value of `[policy-settings.servers.NAME]`, or else of `[policy-settings]`. List its key in [`Rules::settings`].
    pub fn setting(&self, key: &str) -> Option<&Value> {
        let own = self.policy_settings.get("servers").and_then(|servers| servers.get(self.name)?.get(key));
        own.or_else(|| self.policy_settings.get(key))
    }
}

/// A server that is down.
pub struct Outage<'a> {
    /// What is being recorded about it, with its state and its error.
    pub notice: &'a Notice,
    pub(crate) failures: &'a [Millis],
    pub(crate) now: Millis,
}

impl Outage<'_> {
    /// How often the server has gone down in this last span of time, the present outage included. The failed starts
    /// of one outage do not count. Only the last 32
    /// failures of the last 24 hours are kept.
    pub fn failures_within(&self, span: Millis) -> usize {
        self.failures.iter().filter(|at| self.now.saturating_sub(**at) <= span).count()
    }
}

impl Tool {
    /// A tool with no annotations.
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), read_only: None, destructive: None, idempotent: None }
    }
}
