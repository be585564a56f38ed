//! Paging the operator through the `notify` program.

mod program;
mod triage;

use std::time::Duration;

use mcpmend::internal::history::Update;
pub use program::Program;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::triage::Triage;
use super::listener::Listener;
use super::say;

/// How long the next page waits for the program, so that they normally run in order.
const TURN: Duration = Duration::from_secs(1);

/// The same once the agent has ended, when all must go within a few seconds.
const LAST_TURN: Duration = Duration::from_millis(200);

/// Ends when the pages that the agent's end has brought have been sent.
pub async fn page(mut listener: Listener<Update>, program: Program, after: Duration) {
    let checked = program.clone();
    tokio::task::spawn_blocking(move || checked.problem().inspect(|problem| say(&problem.message)));
    let (mut triage, mut unfinished) = (Triage::new(after), Vec::new());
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
        if !page.is_last() {
            let hurry = async {
                listener.closing().await;
                sleep(LAST_TURN).await;
            };
            tokio::select! {
                _ = timeout(TURN, &mut sending) => {}
                () = hurry => {}
            }
        }
        unfinished.push(sending);
        unfinished.retain(|sending: &JoinHandle<()>| !sending.is_finished());
    }
    // In a container, our exit would kill them.
    for sending in unfinished {
        let _ = sending.await;
    }
}
