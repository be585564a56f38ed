//! A simulated MCP server and its faults.

use serde_json::{Value, json};

use crate::policy::types::Millis;

/// A server with one tool. Make one with the constructors; change its fields while the agent runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Server {
    /// Its key in `mcpServers`.
    pub name: String,
    /// Its entry there.
    pub config: Value,
    /// How many more attempts to connect will fail.
    pub failures: u32,
    /// The error of such an attempt.
    pub error: String,
    /// How long an attempt takes.
    pub start_time: Millis,
    /// Whether it fails under a shell prefix.
    pub refused_by_prefix: bool,
    /// How long it lives after each start. The status still says `connected` after that.
    pub lifetime: Millis,
    /// How many more connections will list no tools.
    pub toolless_starts: u32,
    /// A status that the CLI reports whatever happens, such as `needs-auth`.
    pub status: Option<String>,
    pub(super) is_dead: bool,
    pub(super) is_silent: bool,
    pub(super) is_away: bool,
}

impl Server {
    /// A healthy local program.
    pub fn stdio(name: &str) -> Self {
        Self {
            name: name.into(),
            config: json!({ "type": "stdio", "command": "server" }),
            failures: 0,
            error: "Connection closed".into(),
            start_time: 200,
            refused_by_prefix: false,
            lifetime: Millis::MAX,
            toolless_starts: 0,
            status: None,
            is_dead: false,
            is_silent: false,
            is_away: false,
        }
    }

    /// A healthy HTTP server.
    pub fn remote(name: &str) -> Self {
        let config = json!({ "type": "http", "url": "https://example.com/mcp" });
        Self { config, error: "ECONNREFUSED: Unable to connect".into(), ..Self::stdio(name) }
    }

    /// Its next `attempts` to connect fail.
    #[must_use]
    pub fn failing(self, attempts: u32) -> Self {
        Self { failures: attempts, ..self }
    }

    /// It never connects.
    #[must_use]
    pub fn broken(self) -> Self {
        self.failing(u32::MAX)
    }

    /// Every attempt takes this long.
    #[must_use]
    pub fn slow(self, start_time: Millis) -> Self {
        Self { start_time, ..self }
    }

    /// Every attempt runs into its time limit.
    #[must_use]
    pub fn hanging(self) -> Self {
        self.slow(Millis::MAX)
    }

    /// Changes any of its fields.
    #[must_use]
    pub fn and(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// It is gone until it is reconnected, though the status says `connected`.
    pub fn kill(&mut self) {
        self.is_dead = true;
    }

    /// It answers no call until it is reconnected, though the status says `connected`.
    pub fn hang(&mut self) {
        self.is_silent = true;
    }

    /// The network does not reach it, though the status says `connected` until a reconnect fails.
    pub fn go_away(&mut self) {
        self.is_away = true;
    }

    /// It is no longer hanging or away.
    pub fn come_back(&mut self) {
        (self.is_silent, self.is_away) = (false, false);
    }
}
