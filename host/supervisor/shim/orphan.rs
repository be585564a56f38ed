//! Finding out that a shim's client has died.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, Sleep, sleep};

use crate::os::processes::parent_id;
use crate::os::stdio::stdout_is_closed;
use crate::supervisor::ends::Ends;

/// Once its stdin has ended, the shim looks this often.
const EVERY: Duration = Duration::from_secs(1);

pub(super) struct OrphanCheck {
    /// The process that has started the shim.
    parent: u32,
    next: Pin<Box<Sleep>>,
}

impl OrphanCheck {
    pub fn new() -> Self {
        Self { parent: parent_id(), next: Box::pin(sleep(Duration::ZERO)) }
    }

    /// Some servers outlive their stdin, and end only when a write fails or their parent dies. The shim must not hide either.
    pub fn client_is_gone(
        &mut self,
        client: &Ends<impl AsyncRead + Unpin, impl AsyncWrite + Unpin>,
        cx: &mut Context<'_>,
    ) -> bool {
        while !client.is_reading() && self.next.as_mut().poll(cx).is_ready() {
            if client.count_of_writes().is_none() || (parent_id() != self.parent && stdout_is_closed()) {
                return true;
            }
            self.next.as_mut().reset(Instant::now() + EVERY);
        }
        false
    }
}
