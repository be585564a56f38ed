//! How one CLI is set up: by its command line, by its settings, and by what its client has asked of it.

use serde_json::{Map, Value};

use super::config::Fingerprint;
use super::config::prefix::{is_foreign, unreadable};
use super::frames::{CliSettings, Init};
use super::resume::{Agreement, Obstacle};
use super::{Invocation, PREFIX_VARIABLE};

/// Makes the CLI say when it is idle. Both Agent SDKs set it too.
const STATE_FRAMES: &str = "CLAUDE_CODE_SDK_READS_SESSION_STATE";

const TIMEOUT_VARIABLE: &str = "MCP_TIMEOUT";
const DEFAULT_CONNECT_LIMIT: u64 = 30_000;

/// The variable that turns on state frames, unless the client has asked for them itself.
pub fn state_frames_variable(cli: &Invocation) -> Option<(&'static str, &'static str)> {
    cli.var(STATE_FRAMES).is_none_or(|value| value.is_empty()).then_some((STATE_FRAMES, "1"))
}

pub struct Setup {
    /// As the pane's owner gave it, before the pane's own changes.
    invocation: Invocation,
    agreement: Agreement,
    /// None until the CLI has said.
    settings: Option<CliSettings>,
    /// The settings files as they were at its start. None once it would not be harmless to have it read them again.
    unchanged_files: Option<Fingerprint>,
}

impl Setup {
    pub fn new(invocation: Invocation, agreement: Agreement, settings_files: Option<Fingerprint>) -> Self {
        Self { invocation, agreement, settings: None, unchanged_files: settings_files }
    }

    /// Whether mcpmend may change the flag settings. That makes the CLI read every settings file again and apply their
    /// variables anew. It would take on an edit that a hook has blocked, or undo a token that the client has renewed.
    pub fn may_reload_settings(&self) -> bool {
        self.unchanged_files.is_some()
    }

    /// With None, it is unknown what a reload would change.
    pub fn settings_files_are(&mut self, now: Option<Fingerprint>) {
        self.unchanged_files.take_if(|before| Some(*before) != now);
    }

    pub fn invocation(&self) -> &Invocation {
        &self.invocation
    }

    pub fn agreement(&self) -> &Agreement {
        &self.agreement
    }

    pub fn agreement_mut(&mut self) -> &mut Agreement {
        &mut self.agreement
    }

    pub fn settings_read(&mut self, settings: CliSettings) {
        self.settings = Some(settings);
    }

    pub fn turn_began(&mut self, init: &Init) {
        self.agreement.init(init, &self.invocation);
    }

    /// The conversation's id. Before the first turn, only a flag can tell.
    pub fn session_id(&self) -> Option<&str> {
        self.agreement.session_id().or_else(|| self.invocation.value("--session-id"))
    }

    pub fn mode_changed(&mut self, mode: &str) {
        self.agreement.mode(mode, &self.invocation);
    }

    /// How to start a CLI that carries on where this one is.
    pub fn successor(&self) -> Result<Invocation, Obstacle> {
        self.agreement.restart(&self.invocation)
    }

    /// A variable as the CLI sees it. Its settings beat its environment.
    pub fn var(&self, name: &str) -> Option<String> {
        self.setting(name).or_else(|| self.invocation.var(name))
    }

    /// The invocation, with the variables that the CLI's settings add.
    pub fn effective(&self) -> Invocation {
        let flag = self.agreement.flag_env().into_iter().flatten();
        let flag = flag.filter_map(|(name, value)| Some((name, value.as_str()?)));
        self.invocation.clone().envs(self.settings.iter().flat_map(CliSettings::env)).envs(flag)
    }

    fn setting(&self, name: &str) -> Option<String> {
        let flag = self.agreement.flag_env().and_then(|env| env.get(name)?.as_str());
        let file = || Some(self.settings.as_ref()?.env().find(|(key, _)| *key == name)?.1);
        flag.or_else(file).map(Into::into)
    }

    /// Whether a shell prefix other than ours wraps its servers, given whether that was `dropped` from its environment.
    pub fn has_prefix(&self, dropped: bool) -> bool {
        let prefix = if dropped { self.setting(PREFIX_VARIABLE) } else { self.var(PREFIX_VARIABLE) };
        prefix.is_some_and(|prefix| is_foreign(&prefix))
    }

    pub fn has_prefix_only_in_environment(&self, prefix: &str) -> bool {
        self.invocation.var(PREFIX_VARIABLE).as_deref() == Some(prefix)
            && self.setting(PREFIX_VARIABLE).is_none()
    }

    pub fn settings_may_set_prefix(&self) -> bool {
        self.settings.is_none() || self.setting(PREFIX_VARIABLE).is_some()
    }

    /// In milliseconds.
    pub fn connect_limit(&self) -> u64 {
        connect_limit(&|name| self.var(name))
    }

    /// The flag settings' `env` that changes that limit.
    pub fn flag_env_with_connect_limit(&self, ms: u64) -> Map<String, Value> {
        self.flag_env_with(Some((TIMEOUT_VARIABLE, &ms.max(1).to_string())))
    }

    /// A request with an `env` replaces the whole of the client's own, and so has to include that.
    pub fn flag_env_with(&self, variable: Option<(&str, &str)>) -> Map<String, Value> {
        let mut env = self.agreement.flag_env().cloned().unwrap_or_default();
        env.extend(variable.map(|(name, value)| (name.into(), value.into())));
        env
    }

    /// Whether its sandbox may be unable to read some program. A Bash call under such a prefix would fail.
    pub fn may_hide_files(&self) -> bool {
        let hides = |request: &Value| unreadable(&request["settings"]).next().is_some();
        self.settings.as_ref().is_none_or(CliSettings::hides_files) || self.agreement.requests().any(hides)
    }

    /// Whether its settings, some of which may be in no file, could keep any server out.
    pub fn may_restrict_servers(&self) -> bool {
        self.settings.as_ref().is_none_or(CliSettings::restricts)
    }

    /// Whether the CLI was told not to load this server from `.mcp.json`. A reconnect would load it all the same.
    pub fn keeps_out(&self, server: &str) -> bool {
        self.invocation.skips_project_servers()
            || self.settings.as_ref().is_some_and(|settings| settings.rejects(server))
    }
}

/// How long a CLI with these variables gives a server to connect, in milliseconds.
pub fn connect_limit(env: super::config::Lookup<'_>) -> u64 {
    let limit = env(TIMEOUT_VARIABLE).and_then(|ms| ms.trim().parse::<u32>().ok());
    limit.filter(|&ms| ms > 0).map_or(DEFAULT_CONNECT_LIMIT, u64::from)
}
