//! The requests that the server makes of its client, such as for roots or for sampling.
//!
//! Each process numbers its requests afresh, so a new process could take a late answer to the old one for its own. The shim
//! therefore renames the ids of every process after the first one that asks anything.

use std::collections::VecDeque;

use serde_json::Value;

/// Past this many unanswered requests, the oldest are forgotten. They are then not cancelled when their process ends.
const MOST_OPEN: usize = 1024;

#[derive(Default)]
pub struct ServerRequests {
    /// How many earlier processes have asked anything. While none has, ids pass as they are.
    askers: u32,
    has_asked: bool,
    open: VecDeque<ServerRequest>,
}

pub struct ServerRequest {
    /// The id that the server knows, and the one that the client knows.
    pub own: Value,
    pub outward: Value,
    pub is_for_roots: bool,
}

impl ServerRequests {
    pub fn are_renamed(&self) -> bool {
        self.askers > 0
    }

    pub fn are_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// Notes a new request, and returns the id that the client is to know it by. A request can't be renamed if its line has
    /// streamed to the client already, or is not valid JSON.
    pub fn asked(&mut self, own: &Value, is_for_roots: bool, can_be_renamed: bool) -> Value {
        let is_renamed = self.are_renamed() && can_be_renamed;
        let outward = if is_renamed { format!("{}{own}", self.prefix()).into() } else { own.clone() };
        self.open.drain(..self.open.len().saturating_sub(MOST_OPEN - 1));
        self.open.push_back(ServerRequest { own: own.clone(), outward: outward.clone(), is_for_roots });
        self.has_asked = true;
        outward
    }

    /// The server no longer wants an answer. None if it has no such request open.
    pub fn cancelled(&mut self, own: &Value) -> Option<ServerRequest> {
        self.open.remove(self.open.iter().position(|open| open.own == *own)?)
    }

    /// The request that the client has answered under this id. None if the process that made it is gone.
    pub fn answered(&mut self, outward: &Value) -> Option<ServerRequest> {
        let forgotten = || {
            let own = match self.askers {
                0 => outward.clone(),
                _ => serde_json::from_str(outward.as_str()?.strip_prefix(&self.prefix())?).ok()?,
            };
            Some(ServerRequest { own, outward: outward.clone(), is_for_roots: false })
        };
        match self.open.iter().position(|open| open.outward == *outward) {
            Some(index) => self.open.remove(index),
            None => forgotten(),
        }
    }

    /// Returns the requests that the process has left open, whose answers nobody waits for any more.
    pub fn process_ended(&mut self) -> VecDeque<ServerRequest> {
        self.askers += u32::from(std::mem::take(&mut self.has_asked));
        std::mem::take(&mut self.open)
    }

    fn prefix(&self) -> String {
        format!("mcpmend-{}:", self.askers)
    }
}
