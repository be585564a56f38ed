//! What an operator can choose for a pane.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::launch::RESERVED_NAME;

/// A pane's settings. Its policy gets them as JSON, with keys in kebab case.
///
/// The defaults are those for an embedding server. Start from them, and change fields:
///
/// ```
/// let mut settings = mcpmend::Settings::default();
/// settings.required = vec!["db".into()];
/// ```
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Settings {
    /// Whether to repair. Noticing and telling go on without. Default: yes.
    pub auto: bool,
    /// The servers that are worth waiting for, and a restart. Default: `agentmux`.
    pub required: Vec<String>,
    /// Whether that restart may go to the safe profile. Default: yes.
    pub drop_prefix: bool,
    /// Whether to stop the agent before turn 1 unless every required server is connected. Default: no.
    pub strict: bool,
    /// The servers to leave alone.
    pub ignore: Vec<String>,
    /// The longest wait of a spawn's first message; 0 is off. Default: 15.
    pub hold_seconds: u32,
    /// The time between probes; 0 is off. Default: 60.
    pub probe_seconds: u32,
    /// Opens each note to the agent, in brackets. Default: `AgentMux`.
    pub host_name: String,
    /// What a note tells the agent to run. Default: `agentmux-mcp doctor --heal`.
    pub doctor_command: String,
    /// Settings that only your own policy knows.
    #[serde(flatten)]
    pub extra: Map<String, Value>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            auto: true,
            required: vec![RESERVED_NAME.into()],
            drop_prefix: true,
            strict: false,
            ignore: Vec::new(),
            hold_seconds: 15,
            probe_seconds: 60,
            host_name: "AgentMux".into(),
            doctor_command: "agentmux-mcp doctor --heal".into(),
            extra: Map::new(),
        }
    }
}

impl Settings {
    /// The defaults of the `mcpmend` commands: nothing is required, and the prefix is never dropped.
    pub fn standalone() -> Self {
        Self {
            required: Vec::new(),
            drop_prefix: false,
            host_name: "mcpmend".into(),
            doctor_command: "mcpmend doctor --heal".into(),
            ..Self::default()
        }
    }
}
