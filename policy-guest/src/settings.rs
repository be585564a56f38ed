//! The operator's settings, as far as this policy reads them.

use serde::Deserialize;

use crate::state::{Server, Transport};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Settings {
    pub auto: bool,
    required: Vec<String>,
    ignore: Vec<String>,
    pub drop_prefix: bool,
    pub strict: bool,
    pub hold_seconds: u64,
    pub probe_seconds: u64,
    pub host_name: String,
    pub doctor_command: String,
}

impl Settings {
    pub fn requires(&self, name: &str) -> bool {
        self.required.iter().any(|required| required == name)
    }

    /// Whether the server is ours to look after. In-process servers belong to the client.
    pub fn tends(&self, server: &Server) -> bool {
        server.transport != Transport::InProcess && !self.ignore.contains(&server.name)
    }
}
