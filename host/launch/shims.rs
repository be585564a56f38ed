//! Putting a shim in front of stdio entries, for a CLI that can't be given mcpmend's shell prefix.

use serde_json::Value;

use super::overlay::set_entries;
use super::{Catalog, Row};
use crate::claude::config::{Flaw, McpJson, command_line, flaw_of};
use crate::launcher::runs_shim;

/// Puts `mcpmend shim` in front of the command of each stdio entry in the text of a `.mcp.json`, `agentmux` included.
///
/// `program` is the full path of `mcpmend`, where the CLI runs. Other entries, and those that have a shim, stay as they are.
///
/// ```
/// let text = mcpmend::launch::with_shims(r#"{"mcpServers":{"db":{"command":"db-server"}}}"#, "/opt/bin/mcpmend")?;
/// assert!(text.contains(r#""command":"/opt/bin/mcpmend","args":["shim","--name=db","--","db-server"]"#));
/// # Ok::<(), mcpmend::launch::Flaw>(())
/// ```
pub fn with_shims(text: &str, program: &str) -> Result<String, Flaw> {
    let file = McpJson::parse(text.as_bytes())?;
    let entries = file.servers().as_object().into_iter().flatten();
    set_entries(
        text,
        entries.filter_map(|(name, config)| Some((name.clone(), shimmed(name, config, program)?))),
    )
}

impl Catalog {
    /// The same catalog, with a shim in front of each stdio row, as [`with_shims`] puts it.
    ///
    /// Use the result for launches, for [`sync`](super::sync) and for `load_missing` alike, so that they agree on each config.
    #[must_use]
    pub fn with_shims(self, program: &str) -> Self {
        let shim =
            |row: Row| Row { config: shimmed(&row.name, &row.config, program).unwrap_or(row.config), ..row };
        self.servers.into_iter().map(shim).collect()
    }
}

/// None unless the CLI would run this config as a program, and it has no shim yet.
fn shimmed(name: &str, config: &Value, program: &str) -> Option<Value> {
    let words: Vec<_> = command_line(config).map(String::from).collect();
    let is_program =
        matches!(config["type"].as_str(), None | Some("stdio")) && flaw_of(name, config).is_none();
    (is_program && !runs_shim(&words)).then(|| {
        let mut config = config.clone();
        config["command"] = program.into();
        config["args"] =
            ["shim".into(), format!("--name={name}"), "--".into()].into_iter().chain(words).collect();
        config
    })
}
