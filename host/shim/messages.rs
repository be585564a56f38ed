//! What goes into a shim, and what comes out of it.

use std::sync::Arc;

use super::Memory;
use crate::policy::Doing;
use crate::policy::types::{Note, Token};
use crate::settings::Settings;
use crate::status::Notice;

/// Lines are written together up to this size. A longer one is not worth copying.
const BATCH_BYTES: usize = 64 << 10;

/// Something that happened to a shim.
pub enum Input<'a> {
    Client(&'a [u8]),
    ClientClosed,
    /// A signal that ends a process has gone to the server, so it is not replaced.
    Dismissed,
    Server(&'a [u8]),
    /// One of the server's pipes has closed.
    HungUp,
    /// Nothing of the server is left, and all that it wrote has been fed.
    Exited(Exit),
    /// The answer to [`Effect::Examine`].
    Examined(Token, Doing),
    /// A write to the client has started or stopped waiting for its reader.
    Blocked(bool),
    /// Somebody wants the server reconnected: between calls, unless that `cuts_calls`.
    Replace {
        cuts_calls: bool,
    },
    Settings(Arc<Settings>),
    /// The deadline has come, or the policy was swapped.
    Tick,
}

/// How a server's process ended.
#[derive(Clone, Debug, Default)]
pub struct Exit {
    /// None if a signal ended it.
    pub code: Option<i32>,
    pub signal: Option<i32>,
    /// The end of it. It may hold secrets.
    pub stderr: String,
}

/// What a shim needs done, in the order given.
#[derive(Debug)]
pub enum Effect {
    ToServer(Vec<u8>),
    ToClient(Vec<u8>),
    /// Start the server. No other process of it runs.
    Start,
    /// Close its stdin, once all that is for it has been written.
    CloseServer,
    /// End it, with all that it has started, and report the exit.
    End,
    /// Watch what its processes do, for a moment.
    Examine(Token),
    /// Keep this for the next run.
    Remember(Box<Memory>),
    /// Exit as the server last did, once the client has had all that is for it.
    Exit,
}

/// What a shim tells its operator.
pub enum Report {
    Notice(Notice),
    /// It has gone to the agent.
    Note(Note),
}

/// What waits for the shim's owner.
#[derive(Default)]
pub struct Outbox {
    pub effects: Vec<Effect>,
    pub reports: Vec<Report>,
}

impl Outbox {
    pub fn write_to_server(&mut self, bytes: impl AsRef<[u8]> + Into<Vec<u8>>) {
        match self.effects.last_mut() {
            Some(Effect::ToServer(last)) if bytes.as_ref().len() < BATCH_BYTES => last.extend(bytes.as_ref()),
            _ => self.effects.push(Effect::ToServer(bytes.into())),
        }
    }

    pub fn write_to_client(&mut self, bytes: impl AsRef<[u8]> + Into<Vec<u8>>) {
        match self.effects.last_mut() {
            Some(Effect::ToClient(last)) if bytes.as_ref().len() < BATCH_BYTES => last.extend(bytes.as_ref()),
            _ => self.effects.push(Effect::ToClient(bytes.into())),
        }
    }
}
