//! What is known of the client: how long it waits, whether it cancels what its user interrupts, and which calls are its model's.

use crate::mcp::{Kind, Request};

/// Claude Code, Codex and opencode give a server about this long to connect, and Gemini CLI ten minutes.
const USUAL_CONNECT_LIMIT: u64 = 30_000;
const GEMINI_CONNECT_LIMIT: u64 = 600_000;

/// A person is unlikely to interrupt a call sooner than this.
const REACTION: u64 = 1000;

/// What an agent's own config says of a server. Times are in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AgentConfig {
    pub connect_limit: Option<u64>,
    pub call_limit: Option<u64>,
    /// The agent is meant to stop if the handshake fails, so the shim must not answer the handshake from memory.
    pub is_required: bool,
}

/// A shim is started before it knows its client, so it is given what each agent's config says.
#[derive(Clone, Copy, Debug, Default)]
pub struct AgentConfigs {
    pub claude: AgentConfig,
    pub codex: AgentConfig,
    pub gemini: AgentConfig,
    pub opencode: AgentConfig,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Agent {
    Claude,
    Codex,
    Gemini,
    Opencode,
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Default)]
pub struct Client {
    agent: Agent,
    config: AgentConfig,
}

impl Client {
    /// `name` is what the client calls itself in its handshake.
    pub fn named(name: &str, configs: AgentConfigs) -> Self {
        let connect_limit = configs.gemini.connect_limit.or(Some(GEMINI_CONNECT_LIMIT));
        let gemini = AgentConfig { connect_limit, ..configs.gemini };
        match name {
            "claude-code" => Self { agent: Agent::Claude, config: configs.claude },
            "codex-mcp-client" => Self { agent: Agent::Codex, config: configs.codex },
            "gemini-cli-mcp-client" => Self { agent: Agent::Gemini, config: gemini },
            "opencode" => Self { agent: Agent::Opencode, config: configs.opencode },
            _ => Self::default(),
        }
    }

    /// The agent's name in `mcpmend wrap AGENT`, if it is one whose remote entries `wrap` converts.
    pub fn word(self) -> Option<&'static str> {
        match self.agent {
            Agent::Codex => Some("codex"),
            Agent::Gemini => Some("gemini"),
            Agent::Opencode => Some("opencode"),
            Agent::Claude | Agent::Unknown => None,
        }
    }

    /// Whether this is a tool call whose answer the model reads. Hooks and permission prompts call tools too. To refuse one of
    /// those would tell the model nothing, and an agent goes ahead without a hook that has failed, even if that is a guard.
    pub fn is_models_call(self, request: &Request) -> bool {
        if request.kind != Kind::ToolCall {
            return false;
        }
        match self.agent {
            // A permission prompt has the id of the call that it asks about, which it also gives as an argument.
            Agent::Claude => request
                .params()
                .meta("claudecode/toolUseId")
                .is_some_and(|id| request.argument("tool_use_id").as_ref() != Some(id)),
            // A hook's call names only its thread.
            Agent::Codex => {
                let params = request.params();
                params.meta("threadId").is_none()
                    || ["callId", "x-codex-turn-metadata"].iter().any(|key| params.meta(key).is_some())
            }
            Agent::Gemini | Agent::Opencode | Agent::Unknown => true,
        }
    }

    /// Codex asks only a stdio server for the new era. A shim must not move a remote one there, where it has no session and
    /// can't ask the client anything.
    pub fn keeps_old_era_over_http(self) -> bool {
        self.agent == Agent::Codex
    }

    pub fn requires_server(self) -> bool {
        self.config.is_required
    }

    pub fn connect_limit(self) -> u64 {
        self.config.connect_limit.unwrap_or(USUAL_CONNECT_LIMIT)
    }

    pub fn call_limit(self) -> Option<u64> {
        self.config.call_limit
    }

    /// How long a call may wait for any reason, if the client's limit is known.
    pub fn patience_for_call(self) -> Option<u64> {
        self.config.call_limit.map(|limit| limit - (limit / 6).min(1000))
    }

    /// Gemini CLI sends nothing when its user presses Esc.
    pub fn cancels_calls(self) -> bool {
        self.agent != Agent::Gemini
    }

    /// Whether the client may have given up on a call of this age without cancelling it. Such a call must not run, and the
    /// model may never see its answer.
    pub fn may_have_dropped(self, age: u64) -> bool {
        (!self.cancels_calls() && age > REACTION) || self.config.call_limit.is_some_and(|limit| age >= limit)
    }
}
