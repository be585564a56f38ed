//! Paging the operator through the `notify` program.

mod program;
mod triage;

use std::time::Duration;

use mcpmend::history::Update;
pub use program::Program;
use tokio::time::{Instant, sleep_until, timeout};

use self::triage::Triage;
use super::listener::Listener;

/// How long the next page waits for the program, so that they normally run in order.
const TURN: Duration = Duration::from_secs(1);

/// Ends when the pages that the agent's end has brought have been sent.
pub async fn page(mut listener: Listener<Update>, program: Program, after: Duration) {
    let (mut triage, mut last) = (Triage::new(after), Vec::new());
    loop {
        let deadline = triage.deadline();
        let page = tokio::select! {
            biased;
            update = listener.next() => match update {
                Some(update) => triage.hear(update, Instant::now()),
                None => break,
            },
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                triage.take_due(Instant::now())
            }
        };
        let Some(page) = page else { continue };
        let mut sending = program.send(&page).await;
        if page.is_last() || listener.is_closing() {
            last.push(sending);
        } else {
            tokio::select! {
                _ = timeout(TURN, &mut sending) => {}
                () = listener.closing() => {}
            }
        }
    }
    // In a container, our exit would kill them.
    for sending in last {
        let _ = sending.await;
    }
}
