//! Whether the agent is idle, and which calls it has in flight.

use std::time::SystemTime;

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
    /// It was open when its server was reconnected on a report of death, so its result says nothing of the new process.
    is_cut_off: bool,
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
    /// The servers that the embedder has reported dead, and that have been neither reconnected nor seen to work since.
    dead: Vec<String>,
    /// When the client first sent something that can lead to a call, be that the model's, a hook's or its own.
    first_use: Option<SystemTime>,
    /// The servers that have been reconnected since then, each with the end of its last reconnect.
    reconnected: Vec<(String, SystemTime)>,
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
        let calls = self.calls.iter().filter(|open| !open.is_written_off).map(|open| &open.call);
        calls.filter(|call| !self.is_dead(&call.server))
    }

    pub fn all_calls(&self) -> impl Iterator<Item = &Call> {
        self.calls.iter().map(|open| &open.call)
    }

    pub fn is_dead(&self, server: &str) -> bool {
        self.dead.iter().any(|dead| dead == server)
    }

    pub fn set_dead(&mut self, server: &str, is_dead: bool) {
        self.dead.retain(|dead| dead != server);
        self.dead.extend(is_dead.then(|| server.into()));
    }

    pub fn is_in_call(&self, server: &str) -> bool {
        self.calls.iter().any(|open| open.call.server == server)
    }

    pub fn message_sent(&mut self, wall: SystemTime) {
        self.working = true;
        self.may_call_from(wall);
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
        self.calls.retain(|OpenCall { id, call, is_cut_off, .. }| {
            let Some(result) = CallResult::of(line, id, &call.server) else { return true };
            if !is_cut_off {
                self.dead.retain(|dead| *dead != call.server || !matches!(result, CallResult::Worked));
                each(&call.server, result);
            }
            false
        });
    }

    /// A dead server's calls stay open until the CLI fails them.
    pub fn reconnect_began(&mut self, server: &str) {
        if self.is_dead(server) {
            let calls = self.calls.iter_mut().filter(|open| open.call.server == server);
            calls.for_each(|open| open.is_cut_off = true);
        } else {
            self.calls.retain(|open| open.call.server != server);
        }
        self.set_dead(server, false);
    }

    /// If the dead process still has a call open, this returns a time before which no call can have reached that process.
    pub fn reconnect_ended(&mut self, server: &str, wall: SystemTime) -> Option<SystemTime> {
        let first_use = self.first_use?;
        let earlier = self.reconnected.extract_if(.., |(name, _)| name == server).next();
        self.reconnected.push((server.into(), wall));
        let is_waiting = self.calls.iter().any(|open| open.is_cut_off && open.call.server == server);
        is_waiting.then_some(earlier.map_or(first_use, |(_, ended)| ended))
    }

    pub fn may_call_from(&mut self, wall: SystemTime) {
        self.first_use.get_or_insert(wall);
    }

    pub fn has_background_tasks(&self) -> bool {
        self.background
    }

    pub fn write_off_calls(&mut self, server: &str, may_be_cut: bool) {
        let calls = self.calls.iter_mut().filter(|open| open.call.server == server);
        calls.for_each(|open| open.is_written_off = may_be_cut);
    }

    pub fn called(&mut self, id: &str, server: &str, now: Millis) {
        let call = Call { server: server.into(), since: now };
        push_bounded(
            &mut self.calls,
            OpenCall { id: id.into(), call, is_written_off: false, is_cut_off: false },
        );
    }
}

fn push_bounded<T>(list: &mut Vec<T>, item: T) {
    if list.len() == MOST {
        list.remove(0);
    }
    list.push(item);
}
