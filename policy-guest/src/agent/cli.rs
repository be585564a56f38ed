//! The JSON that the CLI sends.

use serde::Deserialize;

use super::state::{Status, Transport};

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
    /// The error that this spawn's first probe of it got, under any policy; empty for a success.
    #[serde(rename = "firstProbe")]
    pub first_probe: Option<String>,
    #[serde(rename = "hasHeadersHelper")]
    pub has_helper: bool,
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

impl From<&str> for Status {
    fn from(word: &str) -> Self {
        match word {
            "pending" => Self::Pending,
            "connected" => Self::Connected,
            "failed" => Self::Failed,
            "needs-auth" => Self::NeedsAuth,
            other => Self::Other(other.into()),
        }
    }
}

impl Status {
    pub fn word(&self) -> &str {
        match self {
            Self::Pending => "pending",
            Self::Connected => "connected",
            Self::Failed => "failed",
            Self::NeedsAuth => "needs-auth",
            Self::Other(word) => word,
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
    pub text: Option<String>,
}

impl Frame {
    pub fn parse(json: &str) -> Self {
        serde_json::from_str(json).unwrap_or_default()
    }

    pub fn unreachable(&self) -> bool {
        self.mcp_error_source.as_deref() == Some("downstream_unreachable")
    }
}
