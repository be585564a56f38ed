//! What the CLI's JSON and error texts mean. A CLI release that rewords them changes only this file.

use serde::Deserialize;

use crate::state::{Status, Transport};
use crate::wit::Cause;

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

    /// The error, without the name of the request.
    pub fn reason(&self) -> &str {
        self.error.trim_start_matches("mcp_read_resource: ")
    }

    /// Reads this as the answer to a probe. The server's name is no help: it may have been masked as a secret.
    pub fn verdict(&self) -> Verdict {
        let text = self.reason().trim_start_matches("MCP error -32000: ");
        let about_server = text.strip_prefix("MCP server ").unwrap_or_default();
        if self.succeeded() {
            Verdict::Alive
        } else if text.starts_with("Unsupported control request subtype") {
            Verdict::NoProbe
        } else if text.starts_with("Server not found") || about_server.contains(" is not connected (status: ")
        {
            Verdict::StatusChanged
        } else if text.is_empty() || timed_out(text) {
            Verdict::Silent
        } else if matches!(text, "Connection closed" | "Not connected")
            || about_server.contains("\" is not connected")
            || TRANSPORT_ERRORS.iter().any(|opening| text.starts_with(opening))
        {
            Verdict::Dead
        } else {
            // Only openings count: a live server may well quote its own backend's ECONNREFUSED.
            Verdict::Alive
        }
    }
}

const TRANSPORT_ERRORS: [&str; 7] = [
    "ECONNREFUSED",
    "ECONNRESET",
    "Error POSTing to endpoint",
    "Streamable HTTP error",
    "TypeError dialing",
    "Unable to connect",
    "The socket connection was closed",
];

/// What a probe showed.
pub enum Verdict {
    Alive,
    Dead,
    /// The CLI gave up waiting.
    Silent,
    /// The CLI did not ask the server, as it no longer lists it as connected.
    StatusChanged,
    NoProbe,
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

/// Why an attempt to connect failed, from its error text.
pub fn cause(error: &str) -> Cause {
    if ["HTTP 401", "HTTP 403"].iter().any(|code| error.contains(code)) {
        Cause::TokenRejected
    } else if timed_out(error) {
        Cause::TimedOut
    } else {
        Cause::Failed
    }
}

fn timed_out(error: &str) -> bool {
    error.contains("timed out")
}
