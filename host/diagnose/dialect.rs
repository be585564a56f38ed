//! How an agent's config spells what a fix asks for.

/// Of one agent.
pub struct Dialect {
    /// What stands before a variable's name, which a `}` follows. None if the agent fills in no variables.
    pub variable: Option<&'static str>,
    /// For such an agent, what to do instead, as a sentence.
    pub without_variables: &'static str,
    /// Where a server's arguments go.
    pub arguments: &'static str,
    /// What sets its limit for a start. Empty if nothing does.
    pub start_limit: &'static str,
}

impl Dialect {
    pub(super) const CLAUDE_CODE: Self = Self {
        variable: Some("${"),
        arguments: "\"args\"",
        without_variables: "",
        start_limit: "Claude Code's is `MCP_TIMEOUT`, in milliseconds",
    };

    pub(super) fn spell(&self, variable: &str) -> Option<String> {
        Some(format!("`{}{variable}}}`", self.variable?))
    }
}
