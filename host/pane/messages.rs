//! What goes into a pane, and what comes out of it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::SystemTime;

use super::shims::ShimId;
use crate::attach::{Order, Update};
use crate::claude::config::{self, Configs, Fingerprint};
use crate::claude::resume::Obstacle;
use crate::claude::{Invocation, ObservedServer, PREFIX_VARIABLE};
use crate::policy::types::Note;
use crate::runner::News;
use crate::settings::Settings;
use crate::status::{Hold, Notice};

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
    #[error("these required servers are not connected: {}; `mcpmend check` says why", .0.join(", "))]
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
#[cfg_attr(not(unix), allow(dead_code, reason = "there are no shims"))]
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
    Configs(Box<Configs>),
    /// These configs may be started, though they were not there when the spawn began.
    Approved(Vec<Fingerprint>),
    /// These entries have been written to `.mcp.json`, and may be started too.
    Synced(Vec<SyncedEntry>),
    /// From a shim that has [attached](super::Pane::attach).
    Shim(ShimId, Box<Update>),
    ShimEnded(ShimId),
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
    /// The same, but the CLI has this many milliseconds to finish its turn.
    StopWithin(u64),
    /// The deadline has come, or the policy was swapped.
    Tick,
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
    pub(super) own_prefix: Option<Arc<str>>,
    pub(super) prefix_stays: Option<Obstacle>,
}

impl Start {
    /// `safe_profile` is the owner's own, if it has told the pane of one. It is kept apart from the pane, so that
    /// it need not run under the pane's lock.
    pub fn invocation(self, safe_profile: impl FnOnce(&mut Invocation)) -> Invocation {
        let Self { mut invocation, needs_safe_profile, variable, own_prefix, prefix_stays } = self;
        if let Some(why) = prefix_stays {
            tracing::warn!(%why, "the shell prefix stays");
        }
        if needs_safe_profile {
            safe_profile(&mut invocation);
        }
        invocation.envs(variable).envs(own_prefix.as_deref().map(|program| (PREFIX_VARIABLE, program)))
    }
}

/// What a pane tells its owner.
pub enum Report {
    Notice(Notice),
    /// The last notice about this server is to be paged.
    Page(String),
    /// A shim has failed a call, as this server is down.
    CallFailed(String),
    /// A server that was reported dead has been reconnected, and its call is still open. It had no call before this time.
    CallOutlivedReconnect {
        server: String,
        uncalled_until: SystemTime,
    },
    /// It has gone to the agent.
    Note(Note),
    Observed {
        spawn: u64,
        servers: Arc<[ObservedServer]>,
    },
    /// A message is held for this, or with none no longer is.
    Hold(Option<Hold>),
    /// A turn has begun under this id, with a server in doubt.
    Conversation(String),
    /// What this spawn has observed no longer holds.
    Gone(u64),
    /// A load has ended, with these names still missing.
    Missing(Vec<String>),
    /// The pane waits for [`Input::Configs`].
    ReadConfigs(config::Query),
    /// For the shim with this id.
    Order(ShimId, Order),
    Policy(News),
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
