//! The server's own requests, such as for roots or for sampling. Each process numbers them afresh, so an answer
//! that was meant for one could be mistaken by the next.

use std::collections::VecDeque;

use serde_json::Value;

/// Past this many unanswered ones, the oldest are not cancelled when their process ends.
const MOST_OPEN: usize = 1024;

#[derive(Default)]
pub struct Questions {
    /// How many earlier processes have asked anything. While none has, ids pass as they are.
    askers: u32,
    has_asked: bool,
    /// By the ids that the client knows.
    open: VecDeque<Value>,
}

impl Questions {
    pub fn are_renamed(&self) -> bool {
        self.askers > 0
    }

    pub fn are_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// The id that the client knows for this one of the server's.
    pub fn outward(&self, id: &Value) -> Value {
        if self.askers == 0 { id.clone() } else { format!("{}{id}", self.prefix()).into() }
    }

    pub fn asked(&mut self, id: &Value) -> Value {
        let id = self.outward(id);
        self.open.drain(..self.open.len().saturating_sub(MOST_OPEN - 1));
        self.open.push_back(id.clone());
        self.has_asked = true;
        id
    }

    /// The server's id for this one of the client's; none if the process that asked is gone.
    pub fn answered(&mut self, id: &Value) -> Option<Value> {
        self.open.retain(|open| open != id);
        match self.askers {
            0 => Some(id.clone()),
            _ => serde_json::from_str(id.as_str()?.strip_prefix(&self.prefix())?).ok(),
        }
    }

    /// Returns those that nobody waits for any more.
    pub fn process_ended(&mut self) -> VecDeque<Value> {
        self.askers += u32::from(std::mem::take(&mut self.has_asked));
        std::mem::take(&mut self.open)
    }

    fn prefix(&self) -> String {
        format!("mcpmend-{}:", self.askers)
    }
}
