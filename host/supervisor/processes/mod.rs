//! A task for each CLI whose process id is known, which carries out its pane's [`Watch`] wishes in order.

mod activity;
mod families;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, interval, sleep_until, timeout};

use self::activity::Samples;
use self::families::Families;
use super::blocking;
use crate::os::procfs::Process;
use crate::pane::{EXAMINATION, Found, Watch};
use crate::policy::types::Token;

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
    handle: WatcherHandle,
    task: JoinHandle<()>,
}

/// A way to a watcher, to use for a moment.
#[derive(Clone)]
pub(super) struct WatcherHandle(mpsc::UnboundedSender<Job>);

impl Watcher {
    pub fn start(
        runtime: &tokio::runtime::Handle,
        pid: u32,
        tell: impl Fn(Found) + Send + Sync + 'static,
    ) -> Self {
        let (jobs, queue) = mpsc::unbounded_channel();
        Self { handle: WatcherHandle(jobs), task: runtime.spawn(work(pid, queue, tell)) }
    }

    pub fn handle(&self) -> WatcherHandle {
        self.handle.clone()
    }

    /// Call it when the CLI has exited.
    pub fn finish(self) -> Finishing {
        Finishing(self.task)
    }
}

impl WatcherHandle {
    pub fn wish(&self, wish: Watch) {
        let _ = self.0.send(Job::Wish(wish));
    }

    /// Takes a fresh look, as a repair needs, and gives the folders that the CLI may be in.
    pub fn locate(&self) -> impl Future<Output = Vec<PathBuf>> + use<> {
        let (reply, folders) = oneshot::channel();
        let _ = self.0.send(Job::Locate(reply));
        async { folders.await.unwrap_or_default() }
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

struct Worker {
    families: Families,
    examinations: VecDeque<Examination>,
    samples: Samples,
    swept: Instant,
}

async fn work(pid: u32, mut queue: mpsc::UnboundedReceiver<Job>, tell: impl Fn(Found)) {
    let families = blocking(move || Families::of(pid)).await;
    let mut worker = Worker {
        families,
        examinations: VecDeque::new(),
        samples: Samples::default(),
        swept: Instant::now(),
    };
    loop {
        let due = worker.deadline();
        let answer = tokio::select! {
            job = queue.recv() => match job {
                Some(job) => worker.carry_out(job).await,
                None => return worker.finish().await,
            },
            () = sleep_until(due.unwrap_or(worker.swept)), if due.is_some() => worker.tick().await,
        };
        answer.into_iter().for_each(&tell);
    }
}

impl Worker {
    fn deadline(&self) -> Option<Instant> {
        let sweep = self.families.is_sweeping().then(|| self.swept + SWEEP_EVERY);
        self.examinations.front().map(|next| next.due).into_iter().chain(sweep).min()
    }

    async fn carry_out(&mut self, job: Job) -> Option<Found> {
        match job {
            Job::Locate(reply) => drop(reply.send(self.aside(Families::look).await)),
            Job::Wish(Watch::Servers(servers)) => self.families.set_servers(servers),
            Job::Wish(Watch::Replacing { server, newcomer }) => self.families.replacing(server, newcomer),
            Job::Wish(Watch::Connected(servers)) => {
                self.aside(|families| {
                    families.look();
                    servers
                        .into_iter()
                        .for_each(|(server, was_called)| families.connected(server, was_called));
                })
                .await;
            }
            Job::Wish(Watch::Restarting) => self.families.restarting(),
            Job::Wish(Watch::Replaced { connected }) => {
                self.aside(Families::look).await;
                self.families.replaced(connected);
            }
            Job::Wish(Watch::Examine(probes)) => {
                self.aside(Families::look).await;
                let due = Instant::now() + Duration::from_millis(EXAMINATION);
                self.examinations.push_back(Examination { due, probes, before: self.families.members() });
            }
            Job::Wish(Watch::Look(answers)) => {
                self.aside(|families| {
                    families.look();
                    answers.into_iter().for_each(|(server, age)| families.answered(&server, age));
                })
                .await;
                let (asked, mut found) = (Instant::now(), self.aside(|families| families.running()).await);
                // The pane counts back from when it hears of them.
                found.iter_mut().for_each(|running| running.age += asked.elapsed().as_millis() as u64);
                return Some(Found::Running(found));
            }
        }
        None
    }

    async fn tick(&mut self) -> Option<Found> {
        self.aside(|families| families.sweep(false)).await;
        self.swept = Instant::now();
        let Examination { probes, before, .. } =
            self.examinations.pop_front_if(|next| next.due <= self.swept)?;
        let examine = move |families: &mut Families| {
            probes
                .into_iter()
                .map(|(server, token)| (families.doing(&server, &before), server, token))
                .collect()
        };
        let mut found: Vec<_> = self.aside(examine).await;
        for (doing, server, _) in &mut found {
            *doing = self.samples.weigh(server, *doing, self.families.cpu(server));
        }
        Some(Found::Examined(found))
    }

    async fn finish(mut self) {
        self.families.replaced(false);
        let mut pace = interval(SWEEP_EVERY);
        while self.families.is_sweeping() {
            pace.tick().await;
            self.aside(|families| families.sweep(true)).await;
        }
    }

    /// Reading `/proc` can wait on a process that is stuck in the kernel.
    async fn aside<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Families) -> T + Send + 'static,
    ) -> T {
        let mut lent = std::mem::take(&mut self.families);
        let value;
        (value, self.families) = blocking(move || (work(&mut lent), lent)).await;
        value
    }
}
