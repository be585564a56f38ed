//! Servers as the CLI reports them, and the names that it gives their tools.

use serde::{Deserialize, Serialize};

use crate::limits::LONGEST_ERROR;
use crate::policy::types::{self, Millis, PaneSnapshot};
use crate::settings::Settings;
use crate::status::{Phase, ServerStatus, Wait};
use crate::text::shorten;

/// The CLI keeps a tool with a longer name, as the model would know it, from the model.
pub const LONGEST_TOOL_NAME: usize = 128;

/// The CLI's word on a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Pending,
    /// It stays so for a server that has died.
    Connected,
    Failed,
    NeedsAuth,
    Disabled,
    /// A newer word, or none.
    Other,
}

impl Status {
    pub fn of(word: &str) -> Self {
        let known = [Self::Pending, Self::Connected, Self::Failed, Self::NeedsAuth, Self::Disabled];
        known.into_iter().find(|status| status.word() == word).unwrap_or(Self::Other)
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Connected => "connected",
            Self::Failed => "failed",
            Self::NeedsAuth => "needs-auth",
            Self::Disabled => "disabled",
            Self::Other => "",
        }
    }
}

/// One server, as the CLI reports it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObservedServer {
    /// Its key in `mcpServers`.
    pub name: String,
    /// `connected`, `pending`, `failed`, `needs-auth`, `disabled`, a newer word, or empty.
    pub status: String,
    /// The CLI's label for where it is configured, such as `project` or `user`, or empty.
    pub source: String,
    /// How many tools it offers.
    pub tools: usize,
}

impl ObservedServer {
    /// Whether the CLI offers its tools: it is connected, or pending with its tools known.
    pub fn is_usable(&self) -> bool {
        self.is(Status::Connected) || (self.is(Status::Pending) && self.tools > 0)
    }

    pub(crate) fn is(&self, status: Status) -> bool {
        Status::of(&self.status) == status
    }

    /// With what the policy makes of it.
    pub(crate) fn joined(self, snapshot: &PaneSnapshot, settings: &Settings, now: Millis) -> ServerStatus {
        let Self { name, status, source, tools } = self;
        let decided = snapshot.servers.iter().find(|decided| decided.name == name);
        let wait = |wait: types::Wait| Wait {
            what: wait.what.into(),
            in_ms: wait.until.map(|until| until.saturating_sub(now)),
        };
        ServerStatus {
            has_shim: false,
            is_remote: false,
            process: None,
            restarts: 0,
            last_exit: None,
            state_losses: 0,
            ignored: settings.leaves_alone(&name),
            name,
            status,
            source,
            tools,
            phase: decided.map_or(Phase::Ok, |server| server.phase.into()),
            reconnects: decided.map_or(0, |server| server.reconnects),
            last_error: decided.and_then(|server| Some(shorten(server.last_error.as_ref()?, LONGEST_ERROR))),
            cause: decided.and_then(|server| server.cause).map(Into::into),
            awaiting: decided.and_then(|server| server.awaiting).map(wait),
        }
    }
}

impl ServerStatus {
    /// Whether the agent can't use it, and should be able to.
    pub fn is_down(&self) -> bool {
        let in_repair = matches!(self.phase, Phase::Healing | Phase::Restarting | Phase::GaveUp);
        !self.ignored && (in_repair || self.is(Status::Failed) || self.is(Status::NeedsAuth))
    }

    pub(crate) fn is(&self, status: Status) -> bool {
        Status::of(&self.status) == status
    }
}

/// What the names of a server's tools begin with. Different names can give the same prefix.
pub fn tool_prefix(server: &str) -> String {
    let mut name = plain_name(server);
    if server.starts_with("claude.ai ") {
        name = name.split('_').filter(|part| !part.is_empty()).collect::<Vec<_>>().join("_");
    }
    format!("mcp__{name}__")
}

/// What the model knows a tool by.
pub fn tool_name(server: &str, tool: &str) -> String {
    tool_prefix(server) + &plain_name(tool)
}

/// The CLI replaces UTF-16 code units.
fn plain_name(name: &str) -> String {
    let plain = |c: char| match c {
        'A'..='Z' | 'a'..='z' | '0'..='9' | '_' | '-' => std::iter::repeat_n(c, 1),
        _ => std::iter::repeat_n('_', c.len_utf16()),
    };
    name.chars().flat_map(plain).collect()
}

/// Tells whose a tool is.
pub struct ToolOwners(Vec<String>);

impl ToolOwners {
    pub fn among(servers: &[ObservedServer]) -> Self {
        Self(servers.iter().map(|server| tool_prefix(&server.name)).collect())
    }

    /// The indices of the servers with the longest prefix that fits.
    pub fn of(&self, tool: &str) -> impl Iterator<Item = usize> + use<'_> {
        let fitting = self.0.iter().filter(|prefix| tool.starts_with(*prefix));
        let longest = fitting.max_by_key(|prefix| prefix.len());
        (0..self.0.len()).filter(move |&index| Some(&self.0[index]) == longest)
    }
}
