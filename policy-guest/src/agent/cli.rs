//! The JSON that the CLI sends.

use serde::Deserialize;

use super::server::{Status, Transport};

/// A control response. One that can't be read counts as an error without a text.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Answer {
    subtype: String,
    pub error: String,
    response: Response,
}

#[derive(Default, Deserialize)]
struct Response {
    #[serde(rename = "mcpServers")]
    servers: Option<Vec<Report>>,
}

impl Answer {
    pub fn parse(json: &str) -> Self {
        serde_json::from_str(json).unwrap_or_default()
    }

    pub fn succeeded(&self) -> bool {
        self.subtype == "success"
    }

    pub fn servers(self) -> Option<Vec<Report>> {
        self.response.servers
    }
}

/// One server in a status or an `init` frame.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Report {
    pub name: String,
    status: String,
    pub error: String,
    #[serde(rename = "toolCount")]
    pub tools: u32,
    #[serde(rename = "hasShim")]
    pub has_shim: bool,
    /// What its shim found on the stderr of a start that failed.
    #[serde(rename = "stderrPhrases")]
    pub stderr_phrases: Vec<String>,
    source: String,
    config: Config,
}

#[derive(Default, Deserialize)]
struct Config {
    r#type: Option<String>,
}

impl Report {
    pub fn status(&self) -> Status {
        Status::from(self.status.as_str())
    }

    pub fn transport(&self) -> Transport {
        match (self.config.r#type.as_deref(), self.source.as_str()) {
            (Some("sdk"), _) | (_, "sdk") => Transport::InProcess,
            (Some("stdio") | None, _) => Transport::Stdio,
            (Some(_), _) => Transport::Remote,
        }
    }
}

/// An `init` frame, which has `mcp_servers`, or a failed call, which has `server`.
#[derive(Default, Deserialize)]
pub struct Frame {
    pub mcp_servers: Option<Vec<Report>>,
    pub server: Option<String>,
    mcp_error_source: Option<String>,
    /// The CLI's not-connected text. A tool can return the same words.
    text: Option<String>,
}

impl Frame {
    pub fn parse(json: &str) -> Self {
        serde_json::from_str(json).unwrap_or_default()
    }

    /// Whether the CLI says that the call did not reach its server. An older CLI gives only its text to go by.
    pub fn is_unreachable(&self) -> bool {
        self.mcp_error_source
            .as_ref()
            .map_or(self.text.is_some(), |source| source == "downstream_unreachable")
    }

    /// The CLI's words for a server that it has lost, and could not connect again.
    pub fn disconnection(&self) -> Option<&str> {
        self.text.as_deref()
    }
}
