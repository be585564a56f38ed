//! The catalog: which servers exist, and whose they are.

use std::collections::HashSet;
use std::fmt;

use jsonc_parser::ParseOptions;
use serde_json::Value;

use crate::limits::MAX_FILE_BYTES;
use crate::policy::types::CatalogRow;
use crate::settings::RESERVED_NAME;
use crate::text::{self, NotText};

/// The most rows that a catalog file may have.
pub const MAX_ROWS: usize = 10_000;

/// The catalog format that this release reads. A file without a `version` has this one.
const VERSION: u64 = 1;

/// Every server that agents may be given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    /// In the order in which they are added to a `.mcp.json`.
    pub servers: Vec<Row>,
}

/// One server in a catalog.
#[derive(Clone, Default, PartialEq)]
pub struct Row {
    /// Its key in `mcpServers`.
    pub name: String,
    /// Its entry there. A row whose config is not an object is skipped.
    pub config: Value,
    /// The one agent that it is private to. Without an owner, the row is global.
    pub owner: Option<String>,
    /// The agents that a global row is bound to.
    pub agents: Vec<String>,
    /// Whether a global row is for every agent.
    pub all_agents: bool,
    /// Whether a global row is also for container agents.
    pub in_containers: bool,
}

/// Why a file is not a catalog. No message repeats a value, as that may be a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum CatalogError {
    #[error("it is over the limit of {} MB or {MAX_ROWS} servers; split it", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    Encoding(#[from] NotText),
    #[error(
        "line {line}, column {column}: {cause}; correct the JSON there, or restore the file if it is cut short"
    )]
    Syntax { line: usize, column: usize, cause: String },
    #[error("it needs either a \"servers\" list or an \"mcpServers\" object")]
    NoServers,
    #[error("its \"version\" is not {VERSION}, the only one that this release reads; upgrade mcpmend")]
    Version,
    #[error("server {number}: {cause}")]
    Row { number: usize, cause: String },
}

impl Catalog {
    /// Reads a catalog file, or an ordinary `{"mcpServers":{…}}` file as global rows for all agents.
    /// A byte order mark, UTF-16, comments and trailing commas are fine.
    pub fn parse(bytes: &[u8]) -> Result<Self, CatalogError> {
        if bytes.len() > MAX_FILE_BYTES {
            return Err(CatalogError::TooLarge);
        }
        let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
        let root: Value =
            jsonc_parser::parse_to_serde_value(&text::decode(bytes)?, &options).map_err(|error| {
                let cause = error.kind().to_string().to_lowercase();
                CatalogError::Syntax { line: error.line_display(), column: error.column_display(), cause }
            })?;
        let field =
            |name| root.as_object()?.iter().find(|(key, _)| plain(key) == name).map(|(_, value)| value);
        let servers: Vec<_> = match (field("servers"), field("mcpservers")) {
            _ if field("version").is_some_and(|version| *version != VERSION) => Err(CatalogError::Version),
            (Some(Value::Array(rows)), None) => (1..)
                .zip(rows)
                .map(|(number, row)| Row::parse(row).map_err(|cause| CatalogError::Row { number, cause }))
                .collect(),
            (None, Some(Value::Object(map))) => {
                Ok(map.iter().map(|(name, config)| Row::for_all(name, config.clone())).collect())
            }
            _ => Err(CatalogError::NoServers),
        }?;
        if servers.len() > MAX_ROWS { Err(CatalogError::TooLarge) } else { Ok(Self { servers }) }
    }

    /// An agent's private rows, and the global rows that are bound to it or are for all agents.
    /// Of two rows with one name, a private one wins, and otherwise the later.
    pub fn effective(&self, agent: Option<&str>, container: bool) -> Vec<&Row> {
        let private = self.servers.iter().filter(|row| row.owner.is_some() && row.owner.as_deref() == agent);
        let global = self.servers.iter().filter(|row| {
            let bound = row.all_agents || row.agents.iter().any(|id| Some(id.as_str()) == agent);
            row.owner.is_none() && bound && (row.in_containers || !container)
        });
        let mut taken = HashSet::new();
        let mut rows: Vec<_> =
            global.chain(private).rev().filter(|row| row.is_skipped() || taken.insert(&row.name)).collect();
        rows.reverse();
        rows
    }
}

impl FromIterator<Row> for Catalog {
    fn from_iter<I: IntoIterator<Item = Row>>(rows: I) -> Self {
        Self { servers: rows.into_iter().collect() }
    }
}

impl Row {
    /// A global row for all agents, except those in containers.
    pub fn for_all(name: impl Into<String>, config: Value) -> Self {
        Self { name: name.into(), config, all_agents: true, ..Self::default() }
    }

    /// Whether a launch leaves it out, for its name or because its config is not an object.
    pub fn is_skipped(&self) -> bool {
        self.name == RESERVED_NAME || !self.config.is_object()
    }

    pub(crate) fn summary(&self) -> CatalogRow {
        CatalogRow { name: self.name.clone(), private: self.owner.is_some(), skipped: self.is_skipped() }
    }

    /// An unknown key is an error: a mistyped `owner` would hand a private server to others.
    fn parse(row: &Value) -> Result<Self, String> {
        let mut parsed = Self::default();
        for (key, value) in row.as_object().ok_or("it must be an object with a \"name\" and a \"config\"")? {
            let must_be = |what| format!("\"{key}\" must be {what}");
            let text = |value: &Value| value.as_str().map(str::to_owned);
            let flag = || value.as_bool().ok_or_else(|| must_be("true or false, without quotes"));
            match &*plain(key) {
                "config" => parsed.config = value.clone(),
                "name" | "owner" | "agents" | "allagents" | "incontainers" if value.is_null() => {}
                "name" => parsed.name = text(value).ok_or_else(|| must_be("a string"))?,
                "owner" => parsed.owner = Some(text(value).ok_or_else(|| must_be("a string"))?),
                "agents" => {
                    let ids = value.as_array().and_then(|ids| ids.iter().map(text).collect());
                    parsed.agents = ids.ok_or_else(|| must_be("a list of strings"))?;
                }
                "allagents" => parsed.all_agents = flag()?,
                "incontainers" => parsed.in_containers = flag()?,
                _ => {
                    return Err(format!(
                        "unknown key \"{key}\"; the keys are name, config, owner, agents, all_agents and in_containers"
                    ));
                }
            }
        }
        if parsed.name.is_empty() { Err("it needs a \"name\"".into()) } else { Ok(parsed) }
    }
}

/// A key without its case, spacing and separators.
fn plain(key: &str) -> String {
    key.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Row").field("name", &self.name).field("owner", &self.owner).finish_non_exhaustive()
    }
}
