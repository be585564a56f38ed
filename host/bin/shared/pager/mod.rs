//! Paging the operator through the `notify` program.

mod page;
mod program;
mod triage;
mod unresolved;

use std::time::Duration;

use mcpmend::Supervisor;
use mcpmend::internal::history::Update;
pub use program::Program;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::page::Page;
use self::triage::Triage;
use self::unresolved::Unresolved;
use super::listener::Listener;
use super::say;

/// How long the next page waits for the program, so that they normally run in order.
const TURN: Duration = Duration::from_secs(1);

/// The same once the agent has ended, when all must go within a few seconds.
const LAST_TURN: Duration = Duration::from_millis(200);

pub struct Pager {
    program: Program,
    triage: Triage,
    unresolved: Unresolved,
}

impl Pager {
    /// `after` is the setting `notify-after-seconds`, and `agent` the process that stands for this run of the agent.
    pub fn new(program: Program, after: Option<Duration>, agent: u32) -> Self {
        Self { program, triage: Triage::new(after), unresolved: Unresolved::new(agent) }
    }

    /// Ends when the pages that the agent's end has brought have been sent.
    pub async fn run(mut self, supervisor: Supervisor, mut listener: Listener<Update>) {
        let checked = self.program.clone();
        spawn_blocking(move || checked.problem().inspect(|problem| say(&problem.message)));
        let resolving = self.unresolved.clone().resolve(supervisor, self.program.clone(), listener.closing());
        let mut unfinished = vec![tokio::spawn(resolving)];
        while let Some(update) = self.next(&mut listener).await {
            let page = Page::of(&update);
            let is_repeat = update.record.row.episode > 0 && self.unresolved.note(&page).await;
            if is_repeat && self.triage.pages_once() {
                continue;
            }
            let mut sending = self.program.send(&page).await;
            if !update.is_last() {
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

    /// The next update that is worth a page.
    async fn next(&mut self, listener: &mut Listener<Update>) -> Option<Update> {
        loop {
            let deadline = self.triage.deadline();
            let due = tokio::select! {
                biased;
                update = listener.next() => self.triage.hear(update?, Instant::now()),
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    self.triage.take_due(Instant::now())
                }
            };
            if due.is_some() {
                return due;
            }
        }
    }
}
