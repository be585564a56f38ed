//! One CLI process: what is known of it, how it begins and how it ends.

use std::sync::Arc;

use serde_json::Value;

use super::activity::Activity;
use super::repair::{ConfigQuery, Repair};
use super::requests::{Asked, Requests};
use super::roster::Roster;
use super::{Effect, Now, Pane, SafeProfile, Stop};
use crate::config::{Configs, Entry, Fingerprint, Launch};
use crate::observed::ObservedServer;
use crate::policy::wit::{self, Millis};
use crate::protocol::{Request, Secrets, Splitter};
use crate::resume::{self, Invocation, PREFIX_VARIABLE, Session, Unsafe};
use crate::status::Problem;

/// Makes the CLI say when it is idle. Both Agent SDKs set it too.
const STATE_FRAMES: &str = "CLAUDE_CODE_SDK_READS_SESSION_STATE";

pub const TIMEOUT_VARIABLE: &str = "MCP_TIMEOUT";
const DEFAULT_CONNECT_LIMIT: Millis = 30_000;

pub struct Spawn {
    pub number: u64,
    /// As the pane's owner gave it, before the pane's own changes.
    pub invocation: Invocation,
    pub session: Session,
    pub activity: Activity,
    pub requests: Requests,
    pub repair: Option<Repair>,
    pub roster: Roster,
    pub lines: Splitter,
    pub observed: Option<Arc<[ObservedServer]>>,
    /// The configs that a repair may start. Sorted.
    pub approved: Vec<Fingerprint>,
    /// What the CLI skips without a word. The operator hears of it with the first status.
    pub unloaded: Vec<Problem>,
    /// The `env` of the CLI's settings, which beats its environment. None until the CLI has said.
    pub settings_env: Option<Vec<(String, String)>>,
    /// The servers of `.mcp.json` that those settings turn down.
    pub rejected: Vec<String>,
    pub version: Option<String>,
    /// It may be in a worktree.
    pub has_moved: bool,
    /// It goes to one before it starts its servers, whose configs there have yet to be read.
    pub moves_at_start: bool,
    pub state_frames_are_ours: bool,
    pub stdin_closed: bool,
    /// Somebody has sent it a signal to end.
    pub dismissed: bool,
}

/// What a restart hands from one spawn to the next.
pub struct Resuming {
    pub session: Session,
    pub approved: Vec<Fingerprint>,
    /// The programs that the agent has called.
    pub called: Vec<String>,
}

/// Whether the pane has gone to the safe profile, which it then never leaves.
pub struct Profile {
    custom: Option<SafeProfile>,
    pub safe: bool,
    /// Whether the prefix has to be overridden in the settings, as well as taken out of the environment.
    pub prefix_in_settings: bool,
}

impl Profile {
    pub fn new(custom: Option<SafeProfile>) -> Self {
        Self { custom, safe: false, prefix_in_settings: false }
    }

    pub fn is_custom(&self) -> bool {
        self.custom.is_some()
    }

    pub fn apply(&self, invocation: &mut Invocation, configs: &Configs) -> Result<(), Unsafe> {
        let Some(custom) = &self.custom else {
            return resume::drop_prefix(invocation, self.prefix_in_settings, configs.settings_file.as_ref());
        };
        custom(invocation);
        Ok(())
    }
}

impl Spawn {
    /// A variable as the CLI's settings set it.
    pub fn setting(&self, name: &str) -> Option<String> {
        let flag = self.session.flag_env().and_then(|env| env.get(name)?.as_str());
        let file =
            || self.settings_env.iter().flatten().find(|(key, _)| key == name).map(|(_, value)| &**value);
        flag.or_else(file).map(Into::into)
    }

    /// A variable as the CLI sees it.
    pub fn var(&self, name: &str) -> Option<String> {
        self.setting(name).or_else(|| self.invocation.var(name))
    }

    pub fn connect_limit(&self) -> Millis {
        let limit = self.var(TIMEOUT_VARIABLE).and_then(|ms| ms.trim().parse::<u32>().ok());
        limit.filter(|&ms| ms > 0).map_or(DEFAULT_CONNECT_LIMIT, Millis::from)
    }

    pub fn approve(&mut self, fingerprints: &[Fingerprint]) {
        self.approved.extend(fingerprints);
        self.approved.sort_unstable();
        self.approved.dedup();
    }

    pub fn approves(&self, entry: &Entry) -> bool {
        self.approved.binary_search(&entry.fingerprint()).is_ok()
    }

    /// Whether the CLI was told not to load this server from `.mcp.json`. A reconnect would load it all the same.
    pub fn keeps_out(&self, name: &str) -> bool {
        self.invocation.skips_project_servers() || self.rejected.iter().any(|rejected| rejected == name)
    }

    pub fn server(&self, name: &str) -> Option<&ObservedServer> {
        self.observed.as_deref()?.iter().find(|server| server.name == name)
    }

    /// The servers that the client has given in requests, rather than in files or arguments.
    pub fn client_entries(&self) -> impl Iterator<Item = Entry> {
        self.session.requests().flat_map(entries_in_request)
    }

    /// Takes from configs what a status leaves out.
    pub fn learn(&mut self, secrets: &mut Secrets, entries: &[Entry]) {
        for Entry { name, config, .. } in entries {
            secrets.learn(config, &|name| self.var(name));
            if let Some(name) = name {
                let env = Launch::env_of(config, &|name| self.var(name));
                self.roster.configured(name, env);
            }
        }
    }

    pub fn config_query(&self, for_restart: bool) -> ConfigQuery {
        ConfigQuery { invocation: self.invocation.clone(), for_restart, has_moved: self.has_moved }
    }
}

pub fn entries_in_request(request: &Value) -> impl Iterator<Item = Entry> {
    ["mcpServers", "servers"].into_iter().flat_map(|key| Entry::all_in(&request[key], false))
}

impl Pane {
    /// Begins a spawn, with `configs` as they are just before its process starts, and returns
    /// how to start that. It does not consult the policy, so that the process need not wait.
    pub fn start(
        &mut self,
        now: Now,
        number: u64,
        invocation: Invocation,
        configs: Configs,
    ) -> Result<Invocation, Stop> {
        self.clock.advance(now);
        self.clock.blocked = false;
        if let Some(replaced) = &mut self.spawn {
            // The rest of its unfinished line may yet come.
            self.outbound.late = std::mem::take(&mut replaced.lines);
            let number = replaced.number;
            self.exited(number);
        }
        let fingerprints: Vec<_> = configs.entries.iter().map(Entry::fingerprint).collect();
        let mut resumed = self.resuming.take();
        self.stopped = resumed
            .as_ref()
            .is_some_and(|last| fingerprints.iter().any(|new| last.approved.binary_search(new).is_err()));
        if self.stopped {
            return Err(Stop::ConfigChanged);
        }

        let mut actual = invocation.clone();
        if self.profile.safe
            && let Err(why) = self.profile.apply(&mut actual, &configs)
        {
            tracing::warn!(%why, "the shell prefix stays");
        }
        let state_frames_are_ours = invocation.var(STATE_FRAMES).is_none_or(|value| value.is_empty());
        if state_frames_are_ours {
            actual.env_mut().insert(STATE_FRAMES.into(), "1".into());
        }

        let called = resumed.as_mut().map(|last| std::mem::take(&mut last.called)).unwrap_or_default();
        let mut spawn = Box::new(Spawn {
            number,
            requests: Requests::new(
                self.seed,
                number,
                resumed.is_none() && invocation.has_flag("--await-initialize"),
            ),
            activity: Activity::new(self.clock.now()),
            unloaded: if resumed.is_none() { configs.problems } else { Vec::new() },
            session: resumed.map(|last| last.session).unwrap_or_default(),
            has_moved: invocation.starts_in_worktree(),
            moves_at_start: invocation.starts_in_worktree(),
            invocation,
            repair: None,
            roster: Roster::default(),
            lines: Splitter::default(),
            observed: None,
            approved: Vec::new(),
            settings_env: None,
            rejected: Vec::new(),
            version: None,
            state_frames_are_ours,
            stdin_closed: false,
            dismissed: false,
        });
        spawn.approve(&fingerprints);
        spawn.learn(&mut self.secrets, &configs.entries);
        for (name, value) in spawn.invocation.env() {
            self.secrets.learn_variable(&name.to_string_lossy(), &value.to_string_lossy());
        }

        let replay: String = spawn.session.requests().map(|request| spawn.requests.replay(request)).collect();
        if !replay.is_empty() {
            self.write_to_cli(replay.as_bytes());
        }
        // Ahead of the first status, so that no reconnect is decided on without them.
        spawn.requests.ask(&Request::Settings, Some(Asked::Settings));
        spawn.requests.ask(&Request::Version, Some(Asked::Version));
        self.spawn = Some(spawn);
        self.outbound_began();
        self.inbound_began();
        self.decider.queue(wit::Event::SpawnStarted(number));
        called.iter().for_each(|server| self.state_lost(server));
        self.clock.deadline = Some(now.ms);
        Ok(actual)
    }

    /// A stopped pane has no CLI for it, and its next one must not get it.
    pub(super) fn signal(&mut self, number: Option<i32>, ends: bool) {
        if self.stopped {
            return;
        }
        self.effects.extend(number.map(Effect::Signal));
        let was_resuming = self.resuming.take_if(|_| ends).is_some();
        if let Some(spawn) = &mut self.spawn {
            spawn.dismissed |= ends;
            spawn.stdin_closed |= was_resuming;
        }
    }

    pub(super) fn abort(&mut self, why: Stop) {
        if let Some(spawn) = &mut self.spawn {
            spawn.stdin_closed = true;
        }
        self.effects.push(Effect::Abort(why));
    }

    pub(super) fn exited(&mut self, number: u64) {
        let Some(mut spawn) = self.spawn.take_if(|spawn| spawn.number == number) else { return };
        self.outbound_ended(&spawn.lines.take(), spawn.state_frames_are_ours);
        self.stopped = self.resuming.is_none();
        self.inbound_ended();
        self.decider.queue(wit::Event::SpawnExited(number));
    }

    /// Whether a shell prefix wraps the running spawn's servers.
    pub(super) fn prefix_set(&self) -> bool {
        let Some(spawn) = &self.spawn else { return false };
        let dropped = self.profile.safe && !self.profile.is_custom();
        let prefix = if dropped { spawn.setting(PREFIX_VARIABLE) } else { spawn.var(PREFIX_VARIABLE) };
        prefix.is_some_and(|prefix| !prefix.is_empty())
    }

    /// False where an administrator's settings have put the prefix back.
    pub fn is_safe_profile(&self) -> bool {
        self.profile.safe && (self.profile.is_custom() || !self.prefix_set())
    }
}
