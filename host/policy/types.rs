//! What the host and a policy say to each other. The types are generated from `wit/policy.wit`, which explains each field.
//!
//! They are also a journal's JSON, so a change to the interface is a change of the journal's format.

#![allow(missing_docs, reason = "the interface documents every field and case")]

mod bindings {
    wasmtime::component::bindgen!({
        path: "wit/policy.wit",
        imports: { default: trappable },
        additional_derives: [PartialEq, serde::Serialize, serde::Deserialize],
    });
}

pub use bindings::exports::mcpmend::policy::decisions::*;
pub(super) use bindings::mcpmend::policy::log;
pub(super) use bindings::{Policy as Instance, PolicyPre as Linked};

impl From<&crate::settings::Settings> for Settings {
    fn from(settings: &crate::settings::Settings) -> Self {
        Self {
            auto: settings.auto,
            required: settings.required.clone(),
            ignore: settings.ignore.clone(),
            only: settings.only.clone(),
            lazy: settings.lazy.clone(),
            idle_seconds: settings.idle_seconds,
            strict: settings.strict,
            drop_prefix: settings.drop_prefix,
            hold_seconds: settings.hold_seconds,
            stuck_seconds: settings.stuck_seconds,
            cut_after_seconds: settings.cut_after_seconds,
            host_name: settings.host_name.clone(),
            doctor_command: settings.doctor_command.clone(),
            policy_settings: serde_json::to_string(&settings.extra).expect("JSON can be written to memory"),
        }
    }
}

impl Action {
    /// The token that its answer or refusal will carry, if it has one.
    pub(crate) fn token_mut(&mut self) -> Option<&mut Token> {
        match self {
            Self::AskStatus(token) | Self::Restart(token) | Self::Reconnect(Reconnect { token, .. }) => {
                Some(token)
            }
            _ => None,
        }
    }
}

impl Context {
    pub(crate) fn agent(&self) -> Option<&Agent> {
        if let Pane::Agent(agent) = &self.pane { Some(agent) } else { None }
    }
}

impl Notice {
    /// One of the host's own, about something that no repair will mend.
    pub(crate) fn without_episode(server: &str, step: &str, error: String) -> Self {
        let (server, step) = (server.into(), step.into());
        Self { server, episode: 0, state: Phase::GaveUp, step, error: Some(error) }
    }
}

#[allow(clippy::derivable_impls, reason = "the type is generated")]
impl Default for PaneSnapshot {
    fn default() -> Self {
        Self { reported: false, episodes: 0, servers: Vec::new() }
    }
}
