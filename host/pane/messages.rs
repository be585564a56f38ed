//! What goes into a pane, and what comes out of it.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::claude::config::{self, Configs, Fingerprint, Launch};
use crate::claude::resume::Obstacle;
use crate::claude::{Invocation, ObservedServer};
use crate::policy::types::ProcessActivity;
use crate::policy::types::{Millis, Note, Token};
use crate::runner::News;
use crate::settings::Settings;
use crate::status::Notice;

/// How long a process is watched for the use of CPU.
pub const EXAMINATION: Millis = 750;

/// What a pane needs done, in the order given.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effect {
    /// Write these bytes to the CLI's stdin.
    ToCli(Vec<u8>),
    /// Write these bytes to the client.
    ToClient(Vec<u8>),
    /// Close the CLI's stdin, once all that is for it has been written.
    CloseCli,
    /// Close the CLI's stdin, pass on its output until it exits, and report the exit. Then begin a
    /// spawn with this invocation. Kill a CLI that takes more than a few seconds.
    ///
    /// You may add to the invocation. If you will not restart, [end the session](crate::PaneHandle::end_session).
    Restart(Invocation),
    /// Send the CLI this signal.
    Signal(i32),
    /// End the CLI at once, and start no other.
    Abort(Stop),
}

/// Why an agent must not go on. Nothing else ever stops one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Stop {
    /// Turn 1 must not run without these servers.
    #[error("`strict` is set, and these required servers are not connected: {}; `mcpmend check` says why", .0.join(", "))]
    Strict(Vec<String>),
    /// A config changed after the restart was found safe, and the new CLI would have run it.
    #[error("a server's config changed in the middle of a restart; read it, then resume the conversation")]
    ConfigChanged,
    /// The restarted CLI refused something that limits the agent, with this error.
    #[error("the restarted CLI would not take the client's settings again ({0}); resume the conversation")]
    NotRestored(String),
    /// A restart was begun after it had been called off, or a second time, so the client's settings would have been lost.
    #[error(
        "the restart was called off, or its CLI did not start; end the session, and resume the conversation"
    )]
    CalledOff,
    /// You have told the agent to end, with [`Supervisor::stop`](crate::Supervisor::stop) or with a signal.
    #[error("the agent was told to stop")]
    Requested,
    /// You have ended this session, begun another, or taken the pane over.
    #[error("the session has been ended, or its pane taken over")]
    Superseded,
}

/// Something that happened to a pane.
pub enum Input<'a> {
    Client(&'a [u8]),
    ClientClosed,
    Cli {
        spawn: u64,
        bytes: &'a [u8],
    },
    Exited(u64),
    /// The client is gone for good, and whatever its CLI still does is of no interest.
    SessionEnded,
    /// A write to either side has started or stopped waiting for its reader.
    Blocked(bool),
    /// The answer to [`Report::ReadConfigs`].
    Configs(Configs),
    Found(Found),
    /// The answer to [`Report::ReadStderr`].
    Stderr {
        server: String,
        text: String,
    },
    /// The pane's owner has evidence of its own.
    Dead {
        server: &'a str,
        reason: &'a str,
    },
    /// Somebody wants this server reconnected: between calls, unless that `cuts_calls`.
    Replace {
        server: &'a str,
        cuts_calls: bool,
    },
    Load(Vec<String>),
    Settings(Arc<Settings>),
    /// One that `ends` a process also calls off any restart. It has no `number` if the CLI has had it already.
    Signal {
        number: Option<i32>,
        ends: bool,
    },
    /// The CLI is to be ended, with no other to follow.
    Stop,
    /// The deadline has come, or the policy was swapped.
    Tick,
}

/// What a pane's owner has found out about the running spawn.
pub enum Found {
    /// These configs may be started, though they were not there when the spawn began.
    Approved(Vec<Fingerprint>),
    /// These entries have been written to `.mcp.json`, and may be started too.
    Synced(Vec<SyncedEntry>),
    /// The answer to [`Watch::Look`].
    Running(Vec<Running>),
    /// The answer to [`Watch::Examine`].
    Examined(Vec<(ProcessActivity, String, Token)>),
}

/// A server's process.
pub struct Running {
    pub server: String,
    pub pid: u32,
    pub age: Millis,
}

pub struct SyncedEntry {
    pub name: String,
    pub fingerprint: Fingerprint,
    /// The file had another config under this name.
    pub is_replaced: bool,
}

/// How to start a spawn's process.
pub struct Start {
    pub(super) invocation: Invocation,
    pub(super) needs_safe_profile: bool,
    pub(super) variable: Option<(&'static str, &'static str)>,
    pub(super) prefix_stays: Option<Obstacle>,
}

impl Start {
    /// `safe_profile` is the owner's own, if it has told the pane of one. It is kept apart from the pane, so that
    /// it need not run under the pane's lock.
    pub fn invocation(self, safe_profile: impl FnOnce(&mut Invocation)) -> Invocation {
        let Self { mut invocation, needs_safe_profile, variable, prefix_stays } = self;
        if let Some(why) = prefix_stays {
            tracing::warn!(%why, "the shell prefix stays");
        }
        if needs_safe_profile {
            safe_profile(&mut invocation);
        }
        if variable.is_some() { invocation.envs(variable) } else { invocation }
    }
}

/// What a pane tells its owner.
pub enum Report {
    Notice(Notice),
    /// The last notice about this server is to be paged.
    Page(String),
    /// It has gone to the agent.
    Note(Note),
    Observed {
        spawn: u64,
        servers: Arc<[ObservedServer]>,
    },
    /// A turn has begun under this id, with a server in doubt.
    Conversation(String),
    /// What this spawn has observed no longer holds.
    Gone(u64),
    /// A load has ended, with these names still missing.
    Missing(Vec<String>),
    /// The pane waits for [`Input::Configs`].
    ReadConfigs(config::Query),
    /// This program has failed to start. What it wrote is in the CLI's log.
    ReadStderr(String),
    Watch(Watch),
    Policy(News),
}

/// A pane's wishes about its servers' processes. An owner that can't see them only answers `Examine`.
#[derive(Debug)]
pub enum Watch {
    /// These are the stdio servers.
    Servers(Vec<Launch>),
    /// These have just been reported as connected, each with whether the agent has called it already.
    Connected(Vec<(String, bool)>),
    /// Note what belongs to each, and answer with [`Found::Running`]. These have answered a call or a probe, each so long ago.
    Look(Vec<(String, Millis)>),
    /// Answer with [`Found::Examined`], after [`EXAMINATION`].
    Examine(Vec<(String, Token)>),
    /// A reconnect is about to end this server's process, or to start the first of a `newcomer`.
    Replacing { server: String, newcomer: Option<Launch> },
    /// That reconnect has ended.
    Replaced { connected: bool },
    /// A restart is about to end them all.
    Restarting,
}

/// What waits for the pane's owner.
#[derive(Default)]
pub struct Outbox {
    effects: Vec<Effect>,
    reports: VecDeque<Report>,
}

impl Outbox {
    pub fn effect(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub fn report(&mut self, report: Report) {
        self.reports.push_back(report);
    }

    pub fn watch(&mut self, wish: Watch) {
        self.report(Report::Watch(wish));
    }

    pub fn write_to_cli(&mut self, bytes: &[u8]) {
        match self.effects.last_mut() {
            Some(Effect::ToCli(last)) => last.extend_from_slice(bytes),
            _ => self.effect(Effect::ToCli(bytes.into())),
        }
    }

    /// Leaves room for the bytes that are `to_follow`.
    #[inline]
    pub fn write_to_client(&mut self, bytes: &[u8], to_follow: usize) {
        match self.effects.last_mut() {
            Some(Effect::ToClient(last)) => last.extend_from_slice(bytes),
            _ => {
                let mut buffer = Vec::with_capacity(bytes.len() + to_follow);
                buffer.extend_from_slice(bytes);
                self.effect(Effect::ToClient(buffer));
            }
        }
    }

    /// What was meant for one CLI must not reach the next.
    pub fn cancel_effects_on_cli(&mut self) {
        self.effects.retain(|effect| matches!(effect, Effect::ToClient(_)));
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    pub fn next_report(&mut self) -> Option<Report> {
        self.reports.pop_front()
    }
}
