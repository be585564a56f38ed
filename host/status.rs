//! What a pane shows of itself. These types are also the JSON of the commands.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::policy::{LogLine, PolicyInfo, types};

/// The `status` of a lazy server that has no process.
pub const NOT_STARTED: &str = "not_started";

/// Declares the twin of an enum of a policy's, which has words for JSON and can grow. Cases under `and` are its own.
macro_rules! twin {
    (
        $(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)* }
        $(and { $(#[$own_doc:meta])* $own:ident = $own_word:literal, })?
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $word)] $variant,)*
            $($(#[$own_doc])* #[serde(rename = $own_word)] $own,)?
        }

        impl From<types::$name> for $name {
            fn from(value: types::$name) -> Self {
                match value { $(types::$name::$variant => Self::$variant,)* }
            }
        }

        /// The word that stands for it in JSON.
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)* $(Self::$own => $own_word,)? })
            }
        }
    };
}

twin! {
    /// Where a server is on the ladder.
    Phase {
        /// Nothing is being done, and nothing is to do.
        Ok = "ok",
        /// It is starting, or under suspicion.
        Checking = "checking",
        /// It is being reconnected.
        Healing = "healing",
        /// The CLI is, or is about to be, restarted for it.
        Restarting = "restarting",
        /// The ladder ended and it is still down.
        GaveUp = "gave_up",
    }
}

twin! {
    /// Why a server is, or was, down.
    Cause {
        /// It did not connect.
        Failed = "failed",
        /// It did not connect in time.
        TimedOut = "timed_out",
        /// It was connected, and can no longer be reached.
        Unreachable = "unreachable",
        /// It was connected, and no longer answers.
        Frozen = "frozen",
        /// It fails again soon after each repair.
        Flapping = "flapping",
        /// It rejected the credentials.
        TokenRejected = "token_rejected",
        /// A person has to sign in.
        SignInNeeded = "sign_in_needed",
        /// Its config changed under the agent, so it is not started.
        ConfigChanged = "config_changed",
        /// None of these.
        Other = "other",
    }
}

twin! {
    /// What a server's ladder waits for.
    Awaited {
        /// The end of the server's start.
        Start = "start",
        /// The time for the next reconnect.
        NextReconnect = "next_reconnect",
        /// The answer to a reconnect.
        ReconnectAnswer = "reconnect_answer",
        /// A status that shows whether a reconnect worked.
        Status = "status",
        /// An idle agent, to restart the CLI.
        IdleAgent = "idle_agent",
        /// The restarted CLI.
        Restart = "restart",
        /// The time for a quiet reconnect, after giving up.
        QuietRetry = "quiet_retry",
        /// The check that shows that a repair has lasted.
        LastingRepair = "lasting_repair",
        /// The agent's next call, for which the CLI tries the server again by itself.
        NextCall = "next_call",
    }
}

twin! {
    /// What came of asking for a repair.
    HealOutcome {
        /// The ladder started over.
        Started = "started",
        /// The ladder is running, or the server is still starting.
        AlreadyHealing = "already_healing",
        /// The CLI has not reported its servers yet.
        NoStatusYet = "no_status_yet",
        /// There is nothing to repair.
        Connected = "connected",
    }
    and {
        /// The CLI has reported its servers, and this is none of them.
        UnknownServer = "unknown_server",
    }
}

/// A change in an episode, for the operator. Show one row for each `server` and `episode`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Notice {
    /// The server's name; or a file's, for a file that the CLI loads nothing from.
    pub server: String,
    /// The episode's number within its pane; 0 for a server that was never loaded.
    pub episode: u32,
    /// The episode's new state, never [`Phase::Checking`].
    pub state: Phase,
    /// The step that is being taken, or was taken last.
    pub step: String,
    /// What is wrong.
    pub error: Option<String>,
    /// Whether the pane is in the safe profile.
    pub safe_profile: bool,
    /// RFC 3339.
    pub timestamp: String,
}

impl Notice {
    /// What `mcpmend check` tries the `notify` program with.
    #[doc(hidden)]
    pub fn test(timestamp: String) -> Self {
        let (server, step) = ("mcpmend".into(), "test".into());
        Self { server, episode: 0, state: Phase::Ok, step, error: None, safe_profile: false, timestamp }
    }
}

impl From<Notice> for types::Notice {
    fn from(Notice { server, episode, state, step, error, .. }: Notice) -> Self {
        let state = match state {
            Phase::Ok => types::Phase::Ok,
            Phase::Checking => types::Phase::Checking,
            Phase::Healing => types::Phase::Healing,
            Phase::Restarting => types::Phase::Restarting,
            Phase::GaveUp => types::Phase::GaveUp,
        };
        Self { server, episode, state, step, error }
    }
}

/// One pane, at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PaneStatus {
    /// Chosen by the embedder. The wrapper uses its own process id.
    pub id: String,
    /// Whether it is a shim's, which stands in front of one server of some agent.
    #[serde(default, rename = "shim")]
    pub is_shim: bool,
    /// For a shim: what its client has called itself in the handshake.
    #[serde(default)]
    pub client: Option<String>,
    /// For a shim: its client's handshake has failed, so only the client can try the server again.
    #[serde(default)]
    pub handshake_failed: bool,
    /// The CLI's process, if one runs and is known. For a shim, the process that started it.
    pub pid: Option<u32>,
    /// The project's folder.
    pub cwd: PathBuf,
    /// Whether a restart has dropped the shell prefix.
    pub safe_profile: bool,
    /// The policy that it runs.
    pub policy: PolicyInfo,
    /// How a policy has misbehaved or was refused, if one has.
    pub policy_trouble: Option<String>,
    /// Why the policy's settings were refused, if they were.
    #[serde(default)]
    pub settings_trouble: Option<String>,
    /// The policy's own settings that are in force, each as `key = value`.
    #[serde(default)]
    pub policy_settings: Vec<String>,
    /// The latest lines that its policies have logged, oldest first.
    #[serde(default)]
    pub policy_log: Vec<Logged>,
    /// Whether the CLI has reported its servers.
    pub reported: bool,
    /// Its servers.
    pub servers: Vec<ServerStatus>,
    /// Catalog servers that it lacks until it is restarted.
    pub missing: Vec<String>,
    /// Servers and files of its configs that the CLI has not loaded.
    #[serde(default)]
    pub never_loaded: Vec<String>,
    /// Servers that still run on the config from before a `sync`.
    #[serde(default)]
    pub outdated: Vec<String>,
    /// Connected stdio servers that have no shim which reports to this pane.
    #[serde(default)]
    pub unshimmed: Vec<String>,
    /// Servers that have been down at some time, or whose process has ended by itself, even if they are back.
    #[serde(default)]
    pub lost: Vec<String>,
    /// The CLI's version.
    pub cli_version: Option<String>,
    /// What this CLI version has turned out to lack: `state_frames`.
    pub cli_lacks: Vec<String>,
    /// Totals since the pane was opened.
    pub counters: Counters,
    /// The latest repairs, oldest first.
    pub tried: Vec<Attempt>,
    /// Calls that have been running for over 20 s, or whose server is down.
    pub long_calls: Vec<LongCall>,
    /// Where its journal is written.
    pub journal: Option<PathBuf>,
}

/// One server of a pane.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ServerStatus {
    /// Its key in `mcpServers`.
    pub name: String,
    /// The CLI's word for it, or its shim's. A dead server with no shim can stay `connected`.
    pub status: String,
    /// Where it is configured.
    pub source: String,
    /// How many tools it offers.
    pub tools: usize,
    /// Where it is on the ladder.
    pub phase: Phase,
    /// The ladder's reconnects in the latest episode.
    pub reconnects: u32,
    /// The last error of that episode.
    pub last_error: Option<String>,
    /// The cause of that episode.
    pub cause: Option<Cause>,
    /// What comes next.
    pub awaiting: Option<Wait>,
    /// Whether the settings say to leave it alone.
    pub ignored: bool,
    /// Whether a shim stands in front of it.
    #[serde(default, rename = "shim")]
    pub has_shim: bool,
    /// Whether that shim reaches it at a URL.
    #[serde(default, rename = "remote")]
    pub is_remote: bool,
    /// Its process, while it has one behind a shim.
    #[serde(default)]
    pub process: Option<ServerProcess>,
    /// How often its shim has started it again.
    #[serde(default)]
    pub restarts: u32,
    /// How its last process that ended by itself did so, such as `exit code 1`. Only a shim knows.
    #[serde(default)]
    pub last_exit: Option<String>,
    /// How many of its processes may have taken state with them. Only a shim knows.
    #[serde(default)]
    pub state_losses: u32,
}

/// The process of a stdio server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ServerProcess {
    /// That of the program which serves. Until it has answered, that of the command, which may be a launcher such as `npx`.
    pub pid: u32,
    /// When it was started, in RFC 3339.
    pub started: String,
    /// The id and the start time of each process that counts as the server.
    #[doc(hidden)]
    pub members: Vec<(u32, u64)>,
}

impl ServerStatus {
    /// Whether the ladder has nothing more to do for now.
    pub fn is_settled(&self) -> bool {
        matches!(self.phase, Phase::Ok | Phase::GaveUp)
    }
}

/// What is awaited, until when.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Wait {
    /// What is awaited.
    pub what: Awaited,
    /// The time left, if there is a limit.
    pub in_ms: Option<u64>,
}

/// Why a prompt waits before it goes to the CLI.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Hold {
    /// What it waits for.
    pub reason: HoldReason,
    /// The servers that this is about.
    pub servers: Vec<String>,
}

/// What a held prompt waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HoldReason {
    /// The CLI's word on its servers, or a last try of one that is down.
    Checking,
    /// The end of these servers' starts.
    Starting,
    /// The repair of these servers.
    Repairing,
}

/// A pane's totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counters {
    /// Runs from a failure to an outcome.
    pub episodes: u32,
    /// Times that a server came back.
    pub repairs: u32,
    /// Times that the ladder ended with the server down.
    pub give_ups: u32,
    /// Reconnects sent.
    pub reconnects: u32,
    /// Restarts of the CLI.
    pub restarts: u32,
}

/// A repair that was tried.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attempt {
    /// When it ended, in RFC 3339.
    pub timestamp: String,
    /// The server that was reconnected; none for a restart.
    pub server: Option<String>,
    /// Why it failed or was refused.
    pub error: Option<String>,
}

/// A line of a policy's log, with its time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Logged {
    /// RFC 3339.
    pub timestamp: String,
    /// What was logged.
    #[serde(flatten)]
    pub line: LogLine,
}

/// A tool call that may be stuck. It is never cut by itself, as a long call looks the same.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LongCall {
    /// The server that is called.
    pub server: String,
    /// How long it has run.
    pub seconds: u64,
}

impl LongCall {
    /// Those among the `calls` to a pane's `servers` that are worth showing.
    pub(crate) fn among(calls: &[types::Call], servers: &[ServerStatus], now: types::Millis) -> Vec<Self> {
        let long = |call: &types::Call| {
            let age = now.saturating_sub(call.since);
            let is_given_up = servers.iter().any(|it| it.name == call.server && it.phase == Phase::GaveUp);
            (is_given_up || age > 20_000).then(|| Self { server: call.server.clone(), seconds: age / 1000 })
        };
        calls.iter().filter_map(long).collect()
    }
}

/// One thing that is wrong. Its texts hold no secrets, but may hold a server's own words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Problem {
    /// Stays the same from release to release.
    pub code: String,
    /// The server that it is about, unless it is about a whole file or pane.
    pub server: Option<String>,
    /// What is wrong.
    pub message: String,
    /// The next step.
    pub fix: String,
}
