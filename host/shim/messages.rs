//! What goes into a shim, and what comes out of it.

use std::sync::Arc;

use super::Memory;
use crate::mcp::Failure;
use crate::policy::types::Note;
use crate::settings::Settings;
use crate::status::Notice;

/// Lines are written together up to this size. A longer one is not worth copying.
const BATCH_BYTES: usize = 64 << 10;

/// Something that happened to a shim.
pub enum Input<'a> {
    Client(&'a [u8]),
    ClientClosed,
    /// A signal that normally ends a process has gone to the server.
    Signalled,
    Server(&'a [u8]),
    /// The server has written to its stderr, which now ends like this. It may hold secrets.
    Stderr(String),
    /// One of the server's pipes has closed.
    HungUp,
    /// The server has exited, and all that it wrote has been fed.
    Exited(Exit),
    /// A server at a URL has had the whole handshake. It can keep state for the client only if it has given the session an id.
    SessionOpened {
        has_id: bool,
    },
    /// A message to a server at a URL has failed.
    Failed(Failure),
    /// The answer to [`Effect::Examine`]: the CPU time of the server's whole tree, in any unit.
    Examined(u64),
    /// The answer to [`Effect::LookForJobs`].
    HasJobs(bool),
    /// A write to the client has started or stopped waiting for its reader.
    Blocked(bool),
    /// Somebody wants the server's process replaced. Calls in flight are ended for that only if `cuts_calls` is set.
    Replace {
        cuts_calls: bool,
    },
    /// A hash of the server's program and its watched files. It comes when they are first read, and when they have changed.
    Files(u64),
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
    /// The end of its stderr. It may hold secrets.
    pub stderr: String,
    /// It has not read all that was written to it.
    pub has_unread_input: bool,
}

/// What a shim needs done, in the order given.
#[derive(Debug)]
pub enum Effect {
    ToServer(Vec<u8>),
    ToClient(Vec<u8>),
    /// Start a process of the server. Any before it has had `End`, `SetAside`, `MakeWay` or `Suspend`.
    Start,
    /// The handshake is over. The processes that there are now are the server, and any later one is the user's.
    MarkServer,
    /// Close the server's stdin, once all that is queued for it has been written.
    CloseServer,
    /// Close the process's stdin, send SIGTERM to what is left of it, and give the shim no more inputs from it.
    End,
    /// Close the process's stdin, leave it to finish, and give the shim no more inputs from it.
    SetAside,
    /// As `End`, but give the process a moment to finish by itself first. The next process starts only once it has ended.
    MakeWay,
    /// For a server at a URL: drop the open requests that are no calls. Keep the session, and the calls.
    Suspend,
    /// Send SIGKILL to what is left of the earlier processes, as they may hold a lock or a port.
    KillEarlier,
    /// Read the server's CPU time. If the server is stopped and `wakes` is set, send it SIGCONT.
    Examine {
        wakes: bool,
    },
    /// Find out whether any process that a call has started still runs.
    LookForJobs,
    /// Keep this for the next run.
    Remember(Box<Memory>),
    /// Add this sentence of the shim's own to the server's log.
    Log(String),
    /// Add these words of the server's, which have no known secret, to its log. They are as private as its stderr.
    LogOutput(String),
    /// Exit with the server's last status, once all that is queued for the client has been written.
    Exit,
}

/// What a shim tells its operator.
pub enum Report {
    Notice(Notice),
    /// The last notice about this server is to be paged.
    Page(String),
    /// A call has failed because the server is down.
    CallFailed,
    /// This note has been delivered to the agent.
    Note(Note),
}

/// What waits for the shim's owner.
#[derive(Default)]
pub struct Outbox {
    pub effects: Vec<Effect>,
    pub reports: Vec<Report>,
    /// While a long line of the server's streams to the client, the shim's own lines wait here.
    behind_stream: Option<Vec<u8>>,
}

impl Outbox {
    pub fn write_to_server(&mut self, bytes: impl AsRef<[u8]> + Into<Vec<u8>>) {
        match self.effects.last_mut() {
            Some(Effect::ToServer(last)) if bytes.as_ref().len() < BATCH_BYTES => last.extend(bytes.as_ref()),
            _ => self.effects.push(Effect::ToServer(bytes.into())),
        }
    }

    /// Takes only whole lines.
    pub fn write_to_client(&mut self, bytes: impl AsRef<[u8]> + Into<Vec<u8>>) {
        match (&mut self.behind_stream, self.effects.last_mut()) {
            (Some(waiting), _) => waiting.extend(bytes.as_ref()),
            (_, Some(Effect::ToClient(last))) if bytes.as_ref().len() < BATCH_BYTES => {
                last.extend(bytes.as_ref())
            }
            _ => self.effects.push(Effect::ToClient(bytes.into())),
        }
    }

    /// Takes a piece of a long line. The last piece ends in a newline.
    pub fn stream_to_client(&mut self, piece: Vec<u8>) {
        let (mut waiting, is_last) = (self.behind_stream.take().unwrap_or_default(), piece.ends_with(b"\n"));
        self.write_to_client(piece);
        if is_last {
            self.write_to_client(std::mem::take(&mut waiting));
        }
        self.behind_stream = (!is_last).then_some(waiting);
    }

    /// Ends a line whose rest will never come, so that it does not spoil the next.
    pub fn abandon_stream(&mut self) {
        if self.behind_stream.is_some() {
            self.stream_to_client(b"\n".into());
        }
    }
}
