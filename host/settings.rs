//! What an operator can choose for a pane.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The server that an AgentMux-like host gives its agents. No row of a catalog replaces or adds it.
pub const RESERVED_NAME: &str = "agentmux";

/// A pane's settings.
///
/// Start from [`Self::standalone`], which is also the default, and change fields:
///
/// ```
/// let mut settings = mcpmend::Settings::standalone();
/// settings.required = vec!["db".into()];
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Settings {
    /// Whether to repair. Noticing and telling go on without. Default: yes.
    pub auto: bool,
    /// The servers that are worth waiting for, and a restart. Default: none.
    pub required: Vec<String>,
    /// Whether that restart may drop any shell prefix, whoever has set it. Default: no.
    pub drop_prefix: bool,
    /// The shell prefix that the embedding program sets itself. That restart drops the prefix if it is exactly this one.
    pub own_prefix: Option<String>,
    /// Whether to stop the agent before turn 1 unless every required server is connected. Default: no.
    pub strict: bool,
    /// The servers to leave alone.
    pub ignore: Vec<String>,
    /// If this is not empty, every server that it does not name is left alone too.
    pub only: Vec<String>,
    /// The servers that lose nothing when a shim replaces their process, or `*` for all.
    pub stateless: Vec<String>,
    /// The stdio servers that a shim starts only when a request needs them, or `*` for all. `!NAME` leaves one out. Default: none.
    pub lazy: Vec<String>,
    /// How long such a server may be idle before its shim stops it, where no state can be lost; 0 is off. Default: 0.
    pub idle_seconds: u32,
    /// For each stdio server: the globs, relative to its folder, of the files whose change has its shim restart it.
    pub watch: BTreeMap<String, Vec<String>>,
    /// The longest wait of a spawn's first message; 0 is off. Default: 15.
    pub hold_seconds: u32,
    /// The time between a shim's pings; 0 is off. Default: 60.
    pub probe_seconds: u32,
    /// Whether a shim also probes a server that has no call. That can open a sign-in which nobody has asked for. Default: no.
    pub probes_idle_servers: bool,
    /// For how long a shim's server in a call may give no sign of life before it counts as down; 0 is off. Default: 120.
    pub stuck_seconds: u32,
    /// How long a stuck call must have run before the policy may cut it; 0 is never. Default: 0.
    pub cut_after_seconds: u32,
    /// Whether a note joins the turn that is running, where the CLI allows that. Otherwise it waits for the next prompt. Default: no.
    pub notes_join_turn: bool,
    /// Opens each note to the agent, in brackets. Default: `mcpmend`.
    pub host_name: String,
    /// What a note tells the agent to run. Default: `mcpmend doctor --heal`.
    pub doctor_command: String,
    /// The policy's own settings: the `[policy-settings]` of the commands.
    pub extra: Map<String, Value>,
}

impl Default for Settings {
    fn default() -> Self {
        Self::standalone()
    }
}

impl Settings {
    /// Those of the `mcpmend` commands: nothing is required, and the prefix is never dropped.
    pub fn standalone() -> Self {
        Self {
            auto: true,
            required: Vec::new(),
            drop_prefix: false,
            own_prefix: None,
            strict: false,
            ignore: Vec::new(),
            only: Vec::new(),
            stateless: Vec::new(),
            lazy: Vec::new(),
            idle_seconds: 0,
            watch: BTreeMap::new(),
            hold_seconds: 15,
            probe_seconds: 60,
            probes_idle_servers: false,
            stuck_seconds: 120,
            cut_after_seconds: 0,
            notes_join_turn: false,
            host_name: "mcpmend".into(),
            doctor_command: "mcpmend doctor --heal".into(),
            extra: Map::new(),
        }
    }

    /// For AgentMux: `agentmux` is required, and notes join the running turn, open with `[AgentMux]` and name `agentmux-mcp doctor --heal`.
    /// No prefix is dropped until you name yours in [`Self::own_prefix`].
    pub fn agentmux() -> Self {
        Self {
            required: vec![RESERVED_NAME.into()],
            notes_join_turn: true,
            host_name: "AgentMux".into(),
            doctor_command: "agentmux-mcp doctor --heal".into(),
            ..Self::standalone()
        }
    }

    /// Whether [`Self::ignore`] or [`Self::only`] keeps mcpmend away from this server.
    pub fn leaves_alone(&self, server: &str) -> bool {
        let names = |list: &[String]| list.iter().any(|name| name == server);
        names(&self.ignore) || !(self.only.is_empty() || names(&self.only))
    }

    pub(crate) fn is_stateless(&self, server: &str) -> bool {
        self.stateless.iter().any(|name| name == server || name == "*")
    }

    /// A required server is never lazy.
    pub fn is_lazy(&self, server: &str) -> bool {
        self.lazy.iter().any(|name| name == server || name == "*")
            && !self.lazy.iter().any(|name| name.strip_prefix('!') == Some(server))
            && !self.required.iter().any(|name| name == server)
    }

    /// The policy's own settings, each as `path.to.key = value`.
    pub(crate) fn own_lines(&self) -> Vec<String> {
        fn lines(table: &Map<String, Value>, path: &str) -> Vec<String> {
            let of = |(key, value): (&String, &Value)| match value {
                Value::Object(table) => lines(table, &format!("{path}{key}.")),
                _ => vec![format!("{path}{key} = {value}")],
            };
            table.iter().flat_map(of).collect()
        }
        lines(&self.extra, "")
    }

    /// In lower case, the texts of every policy setting whose name ends in `phrases`, at any depth.
    pub(crate) fn phrases(&self) -> BTreeSet<String> {
        let mut left: Vec<_> = self.extra.iter().collect();
        let mut phrases = BTreeSet::new();
        while let Some((name, value)) = left.pop() {
            match value {
                Value::Object(table) => left.extend(table),
                Value::Array(list) => left.extend(list.iter().map(|item| (name, item))),
                Value::String(text) if name.to_ascii_lowercase().ends_with("phrases") => {
                    phrases.insert(text.trim().to_ascii_lowercase());
                }
                _ => {}
            }
        }
        phrases
    }
}
