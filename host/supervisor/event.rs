//! The supervisor's one stream of events.

use serde::Serialize;

use crate::observed::Observation;
use crate::policy::PolicyInfo;
use crate::status::{Hold, Notice};

/// Something that an embedder may want to show or log. As JSON, its `type` is the name in code font.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type")]
#[non_exhaustive]
#[allow(missing_docs, reason = "`pane` is always the pane's id, and the other fields are documented types")]
pub enum Event {
    /// `mcp:health`: an episode has changed its state. The pane's client gets the same as a frame.
    #[serde(rename = "mcp:health")]
    Notice {
        pane: String,
        #[serde(flatten)]
        notice: Notice,
    },
    /// `mcp:note`: the agent has been given this `text` about a `server`.
    #[serde(rename = "mcp:note")]
    Note { pane: String, server: String, text: String },
    /// `mcp:held`: a prompt waits for this. The event comes again if that changes.
    #[serde(rename = "mcp:held")]
    Held {
        pane: String,
        #[serde(flatten)]
        hold: Hold,
    },
    /// `mcp:released`: no prompt waits any more. It has gone to the CLI, unless the session has ended or is being stopped.
    #[serde(rename = "mcp:released")]
    Released { pane: String },
    /// `mcp:observed`: a pane's servers have changed.
    #[serde(rename = "mcp:observed")]
    Observed {
        pane: String,
        #[serde(flatten)]
        observation: Observation,
    },
    /// `mcp:forgotten`: the spawn that reported a pane's servers has exited.
    #[serde(rename = "mcp:forgotten")]
    Forgotten { pane: String },
    /// `mcp:missing`: a live load has ended. These servers, if any, need a restart.
    #[serde(rename = "mcp:missing")]
    Missing { pane: String, names: Vec<String> },
    /// `mcp:policy`: the policy or its settings have changed, or were kept from changing.
    #[serde(rename = "mcp:policy")]
    Policy(PolicyChange),
}

/// What happened to the policy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "change", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants say what their fields are")]
pub enum PolicyChange {
    /// This policy is `now` in force, by a swap or a rollback.
    Swapped { now: PolicyInfo },
    /// The policy file was refused, for this `reason`, and nothing has changed.
    Refused { reason: String },
    /// A policy has `failed` in many panes, lately for this `reason`, and the one before it is `now` in force.
    Demoted { failed: PolicyInfo, reason: String, now: PolicyInfo },
    /// A policy has `failed` in one `pane`, for this `reason`. That pane `now` runs the one before it.
    FellBack { pane: String, failed: PolicyInfo, reason: String, now: PolicyInfo },
    /// New settings of the policy's own are in force.
    SettingsChanged,
    /// A change of them was refused, for this `reason`. Or one `pane` has settings that its policy refuses, and runs on.
    SettingsRefused { pane: Option<String>, reason: String },
}
