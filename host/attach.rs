//! What a shim and the pane of its agent say to each other.
//!
//! A shim under a supervised CLI *attaches* to that CLI's pane, over the control socket. It goes on deciding for its own
//! server, with the pane's settings and policy. The pane shows what it reports, so that the agent has one row, one stream
//! of notices and one history.

#![cfg_attr(not(unix), allow(dead_code, reason = "there are no shims"))]

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::claude::config::Start;
use crate::policy::types::Notice;
use crate::settings::Settings;
use crate::status::{Attempt, Logged, ServerStatus};

/// A shim's first words.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub pane: String,
    /// What the shim takes its server to be called. The CLI does not tell it.
    pub name: String,
    pub start: Start,
}

/// The pane's answer.
#[derive(Serialize, Deserialize)]
pub struct Welcome {
    /// The server's name in the agent's config.
    pub name: String,
    pub settings: Settings,
    /// The model has called an earlier process of this server, and has not heard that it is gone.
    pub has_lost_state: bool,
    /// Where the pane's supervisor keeps compiled policies, and journals.
    pub cache_dir: Option<PathBuf>,
    pub journal_dir: Option<PathBuf>,
}

/// From the pane.
#[derive(Clone, Serialize, Deserialize)]
pub enum Order {
    /// This many bytes follow, which are the policy to run. With none, it is the built-in one.
    Policy(usize),
    Settings(Box<Settings>),
    Heal,
    Replace {
        cuts_calls: bool,
    },
}

/// From the shim, whenever it has something new.
#[derive(Serialize, Deserialize)]
pub struct Update {
    pub status: ShimStatus,
    pub news: Vec<News>,
}

/// A shim at one moment.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ShimStatus {
    /// Whether the CLI has had the answer to its handshake. From then on it calls the server connected, whatever happens.
    pub has_session: bool,
    pub server: ServerStatus,
    /// Whether a call is in flight. A shim also sees those of nested subagents.
    pub is_in_call: bool,
    /// Whether the server has been down at some time.
    pub was_lost: bool,
    /// While the server is down: the end of its stderr, which may hold secrets, and the known phrases in that.
    pub stderr: Option<String>,
    pub phrases: Vec<String>,
    pub reconnects: u32,
    pub tried: Vec<Attempt>,
    pub policy_trouble: Option<String>,
    pub policy_log: Vec<Logged>,
    pub journal: Option<PathBuf>,
    /// How many orders to heal or to replace it has carried out.
    pub repairs_ordered: u32,
}

#[derive(Serialize, Deserialize)]
pub enum News {
    Notice(Notice),
    /// The last notice is to be paged.
    Page,
    /// A call has failed because the server is down.
    CallFailed,
    /// This text has gone to the model.
    Note(String),
}
