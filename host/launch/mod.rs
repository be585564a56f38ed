//! From a catalog of servers to an agent's `.mcp.json`, and to the servers that a running agent lacks.
//!
//! ```
//! use mcpmend::launch::{Catalog, Row, overlay_for_agent};
//! use serde_json::json;
//!
//! let catalog = Catalog::from_iter([Row::for_all("db", json!({ "command": "db-server" }))]);
//! let text = overlay_for_agent(r#"{"mcpServers": {}}"#, &catalog, "agent-1", false)?;
//! assert!(text.contains("db-server"));
//! # Ok::<(), mcpmend::launch::Flaw>(())
//! ```

mod catalog;
mod overlay;
mod receipt;
mod shims;
pub(crate) mod sync;

use std::path::Path;

pub use catalog::{Catalog, CatalogError, MAX_ROWS, Row};
pub use overlay::overlay_mcp_servers;
pub use shims::with_shims;
pub use sync::{SyncError, Synced, sync};

use crate::claude::ObservedServer;
use crate::claude::config::MCP_JSON;
pub use crate::claude::config::{Flaw, FlawKind};
use crate::policy::types::CatalogRow;
use crate::policy::{Policy, PolicyFault};

/// What a pane was launched from.
#[derive(Clone, Copy, Debug, Default)]
pub struct PaneDefinition<'a> {
    /// The agent's id, and whether its definition makes it a container. None for a quick launch.
    pub agent: Option<(&'a str, bool)>,
    /// Whether the pane itself is set to be a container, or not to be one.
    pub container: Option<bool>,
}

impl PaneDefinition<'_> {
    /// The pane's effective servers. A quick-launch pane has none.
    pub fn servers<'c>(&self, catalog: &'c Catalog) -> Vec<&'c Row> {
        let Some((agent, container)) = self.agent else { return Vec::new() };
        catalog.effective(Some(agent), self.container.unwrap_or(container))
    }
}

/// [`overlay_mcp_servers`] with an agent's effective servers.
pub fn overlay_for_agent(
    text: &str,
    catalog: &Catalog,
    agent: &str,
    container: bool,
) -> Result<String, Flaw> {
    overlay_mcp_servers(text, &catalog.effective(Some(agent), container))
}

/// Applies [`overlay_for_agent`] to the `.mcp.json` among a launch's files, given as paths and
/// contents. Without that file or an agent id it does nothing; after an error the file is as it was.
pub fn add_to_files<P: AsRef<Path>>(
    files: &mut [(P, String)],
    catalog: &Catalog,
    agent: Option<&str>,
    container: bool,
) -> Result<(), Flaw> {
    let is_list = |path: &Path| path.strip_prefix(".").unwrap_or(path) == Path::new(MCP_JSON);
    let file = files.iter_mut().find(|(path, _)| is_list(path.as_ref()));
    if let (Some((_, text)), Some(agent)) = (file, agent.filter(|agent| !agent.is_empty())) {
        *text = overlay_for_agent(text, catalog, agent, container)?;
    }
    Ok(())
}

/// The global rows that would be launched and that the CLI does not report, sorted. The policy decides.
pub fn missing_servers(
    policy: &Policy,
    rows: &[&Row],
    reported: Option<&[ObservedServer]>,
) -> Result<Vec<String>, PolicyFault> {
    let rows: Vec<_> = rows.iter().map(|row| row.summary()).collect();
    missing_among(policy, &rows, reported)
}

pub(crate) fn missing_among(
    policy: &Policy,
    rows: &[CatalogRow],
    reported: Option<&[ObservedServer]>,
) -> Result<Vec<String>, PolicyFault> {
    let names: Option<Vec<_>> =
        reported.map(|servers| servers.iter().map(|server| server.name.clone()).collect());
    policy.missing_servers(rows, names.as_deref())
}

/// [`missing_servers`] among an agent's effective servers.
pub fn missing_for_agent(
    policy: &Policy,
    catalog: &Catalog,
    agent: &str,
    container: bool,
    reported: Option<&[ObservedServer]>,
) -> Result<Vec<String>, PolicyFault> {
    missing_servers(policy, &catalog.effective(Some(agent), container), reported)
}

/// [`missing_servers`] among a pane's effective servers.
pub fn missing_for_pane(
    policy: &Policy,
    catalog: &Catalog,
    pane: PaneDefinition<'_>,
    reported: Option<&[ObservedServer]>,
) -> Result<Vec<String>, PolicyFault> {
    missing_servers(policy, &pane.servers(catalog), reported)
}
