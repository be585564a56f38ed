//! Whether the agent is idle, and which calls it has in flight.

use crate::claude::frames::CallResult;
use crate::policy::types::{Call, Millis};

/// The most open requests, and the most calls, that are followed. Past that the oldest are forgotten.
const MOST: usize = 1024;

/// A control request that was open for less than this was no work, so that a client which polls
/// does not keep its agent from ever having been idle for long.
const BRIEF: Millis = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Asker {
    Client,
    Cli,
}

struct OpenRequest {
    asker: Asker,
    id: Box<str>,
    since: Millis,
    /// Whether the CLI's servers may be different once it is answered.
    changes_servers: bool,
}

struct OpenCall {
    id: Box<str>,
    call: Call,
    /// A person has allowed the next reconnect to cut it.
    is_written_off: bool,
}

#[derive(Default)]
pub struct Activity {
    working: bool,
    background: bool,
    open: Vec<OpenRequest>,
    last_work: Millis,
    /// None until a turn has shown it.
    has_state_frames: Option<bool>,
    calls: Vec<OpenCall>,
}

impl Activity {
    pub fn new(now: Millis) -> Self {
        Self { last_work: now, ..Self::default() }
    }

    pub fn idle_since(&self) -> Option<Millis> {
        (!self.working && !self.background && self.open.is_empty()).then_some(self.last_work)
    }

    pub fn is_working(&self) -> bool {
        self.working
    }

    /// Whether a Bash call or a hook may begin at any moment.
    pub fn may_run_commands(&self) -> bool {
        self.working || self.background
    }

    pub fn is_changing_servers(&self) -> bool {
        self.open.iter().any(|open| open.changes_servers)
    }

    pub fn lacks_state_frames(&self) -> bool {
        self.has_state_frames == Some(false)
    }

    /// Those that keep a reconnect back.
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(|open| !open.is_written_off).map(|open| &open.call)
    }

    pub fn is_in_call(&self, server: &str) -> bool {
        self.calls.iter().any(|open| open.call.server == server)
    }

    pub fn message_sent(&mut self) {
        self.working = true;
    }

    pub fn state(&mut self, idle: bool, now: Millis) {
        self.has_state_frames = Some(true);
        self.working = !idle;
        self.worked(now);
    }

    /// A result is not the end of work, but without state frames it is the best sign that there is.
    pub fn result(&mut self, now: Millis) {
        if !*self.has_state_frames.get_or_insert(false) {
            self.working = false;
            self.worked(now);
        }
    }

    pub fn background_tasks(&mut self, any: bool, now: Millis) {
        self.background = any;
        self.worked(now);
    }

    fn worked(&mut self, now: Millis) {
        self.last_work = now;
        if !self.working && !self.background {
            self.calls.clear();
        }
    }

    pub fn asked(&mut self, asker: Asker, id: &str, changes_servers: bool, now: Millis) {
        push_bounded(&mut self.open, OpenRequest { asker, id: id.into(), since: now, changes_servers });
    }

    /// Closes a request that was answered or cancelled, and says whether it may have changed the servers.
    pub fn close(&mut self, asker: Asker, id: &str, now: Millis) -> bool {
        let index = self.open.iter().position(|open| open.asker == asker && *open.id == *id);
        let Some(request) = index.map(|index| self.open.remove(index)) else { return false };
        if now >= request.since + BRIEF {
            self.last_work = now;
        }
        request.changes_servers
    }

    /// Ends the calls whose results are in a `user` line, and hands out each with its server.
    pub fn end_calls(&mut self, line: &[u8], mut each: impl FnMut(&str, CallResult)) {
        self.calls.retain(|OpenCall { id, call, .. }| {
            CallResult::of(line, id, &call.server).map(|result| each(&call.server, result)).is_none()
        });
    }

    pub fn forget_calls(&mut self, server: &str) {
        self.calls.retain(|open| open.call.server != server);
    }

    pub fn write_off_calls(&mut self, server: &str, may_be_cut: bool) {
        let calls = self.calls.iter_mut().filter(|open| open.call.server == server);
        calls.for_each(|open| open.is_written_off = may_be_cut);
    }

    pub fn called(&mut self, id: &str, server: &str, now: Millis) {
        let call = Call { server: server.into(), since: now };
        push_bounded(&mut self.calls, OpenCall { id: id.into(), call, is_written_off: false });
    }
}

fn push_bounded<T>(list: &mut Vec<T>, item: T) {
    if list.len() == MOST {
        list.remove(0);
    }
    list.push(item);
}
