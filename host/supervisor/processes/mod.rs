//! A task for each CLI whose process id is known, which carries out its pane's [`Watch`] wishes in order.

mod families;
mod table;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::families::Families;
use self::table::Process;
use super::blocking;
use crate::pane::{EXAMINATION, Input, Watch};
use crate::policy::wit::Token;

/// While a reconnect is out. The CLI waits for up to 4 s for whatever still holds the old server's pipes.
const SWEEP_EVERY: Duration = Duration::from_millis(40);

/// How long the exit or the restart of a CLI waits for the last sweep.
const LAST_SWEEP: Duration = Duration::from_secs(2);

enum Job {
    Wish(Watch),
    Locate(oneshot::Sender<Vec<PathBuf>>),
}

/// Dropping it ends the task, after a last sweep.
pub(super) struct Watcher {
    jobs: mpsc::UnboundedSender<Job>,
    task: JoinHandle<()>,
}

impl Watcher {
    pub fn start(
        runtime: &tokio::runtime::Handle,
        pid: u32,
        tell: impl Fn(Input<'_>) + Send + Sync + 'static,
    ) -> Self {
        let (jobs, queue) = mpsc::unbounded_channel();
        Self { jobs, task: runtime.spawn(work(pid, queue, tell)) }
    }

    pub fn wish(&self, wish: Watch) {
        let _ = self.jobs.send(Job::Wish(wish));
    }

    /// Takes a fresh look, as a repair needs, and gives the folders that the CLI may be in.
    pub fn locate(&self) -> impl Future<Output = Vec<PathBuf>> + use<> {
        let (reply, folders) = oneshot::channel();
        let _ = self.jobs.send(Job::Locate(reply));
        async { folders.await.unwrap_or_default() }
    }

    /// Call it when the CLI has exited.
    pub fn finish(self) -> Finishing {
        Finishing(self.task)
    }
}

pub(super) struct Finishing(JoinHandle<()>);

impl Finishing {
    pub async fn wait(self) {
        let _ = timeout(LAST_SWEEP, self.0).await;
    }
}

struct Examination {
    due: Instant,
    probes: Vec<(String, Token)>,
    before: Vec<Process>,
}

async fn work(pid: u32, mut queue: mpsc::UnboundedReceiver<Job>, tell: impl Fn(Input<'_>)) {
    let mut families = blocking(move || Families::of(pid)).await;
    let mut examinations = VecDeque::<Examination>::new();
    let mut swept = Instant::now();
    loop {
        let sweep = families.is_sweeping().then(|| swept + SWEEP_EVERY);
        let job = match examinations.front().map(|next| next.due).into_iter().chain(sweep).min() {
            Some(due) => timeout_at(due, queue.recv()).await.ok(),
            None => Some(queue.recv().await),
        };
        match job {
            Some(None) => break,
            Some(Some(Job::Wish(Watch::Servers(servers)))) => families.set_servers(servers),
            Some(Some(Job::Wish(Watch::Replacing { server, newcomer }))) => {
                families.replacing(server, newcomer)
            }
            Some(Some(Job::Wish(Watch::Restarting))) => families.restarting(),
            Some(Some(Job::Wish(Watch::Replaced { connected }))) => {
                aside(&mut families, Families::look).await;
                families.replaced(connected);
            }
            Some(Some(Job::Wish(Watch::Look))) => {
                aside(&mut families, Families::look).await;
                let (asked, mut ages) =
                    (Instant::now(), aside(&mut families, |families| families.ages()).await);
                ages.iter_mut().for_each(|(_, age)| *age += asked.elapsed().as_millis() as u64);
                tell(Input::Ages(ages));
            }
            Some(Some(Job::Wish(Watch::Examine(probes)))) => {
                aside(&mut families, Families::look).await;
                let due = Instant::now() + Duration::from_millis(EXAMINATION);
                examinations.push_back(Examination { due, probes, before: families.members() });
            }
            Some(Some(Job::Locate(reply))) => drop(reply.send(aside(&mut families, Families::look).await)),
            None => {
                aside(&mut families, |families| families.sweep(false)).await;
                swept = Instant::now();
                if let Some(Examination { probes, before, .. }) =
                    examinations.pop_front_if(|next| next.due <= swept)
                {
                    let examine = move |families: &mut Families| {
                        let doing =
                            |(server, token): (String, _)| (families.doing(&server, &before), server, token);
                        probes.into_iter().map(doing).collect()
                    };
                    tell(Input::Examined(aside(&mut families, examine).await));
                }
            }
        }
    }
    families.replaced(false);
    while families.is_sweeping() {
        aside(&mut families, |families| families.sweep(true)).await;
        if families.is_sweeping() {
            sleep(SWEEP_EVERY).await;
        }
    }
}

/// Reading `/proc` can wait on a process that is stuck in the kernel.
async fn aside<T: Send + 'static>(
    families: &mut Families,
    work: impl FnOnce(&mut Families) -> T + Send + 'static,
) -> T {
    let mut lent = std::mem::take(families);
    let value;
    (value, *families) = blocking(move || (work(&mut lent), lent)).await;
    value
}
