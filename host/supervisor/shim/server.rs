//! One process of a shim's server, under its reaper: its pipes, and the question whether it has exited.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use jiff::Timestamp;
use tokio::net::unix::pipe;
use tokio::process::ChildStdin;
use tokio::time::{Instant, Sleep, sleep};

use super::channel::{Endpoint, Exited, Order, Report};
use super::stderr::LINGER;
use crate::claude::Invocation;
use crate::os::reaper::{self, SIGCONT, Started};
use crate::os::signals::ends_process;
use crate::os::table::Process;
use crate::shim::Exit;
use crate::status::ServerProcess;
use crate::supervisor::blocking;
use crate::supervisor::ends::Ends;

/// How long a server that has closed its stdout gets to exit, so that its own status is the one to be seen.
const AFTER_HANG_UP: Duration = Duration::from_millis(500);

pub(super) type Reaper = Endpoint<Order, Report>;

pub(super) enum News {
    Started,
    Stderr(String),
    /// It takes no more requests, and the rest of its stdout is being read.
    Ending,
    Exited(Exit),
}

pub(super) struct Server {
    pub ends: Ends<pipe::Receiver, ChildStdin>,
    reaper: Reaper,
    reaper_id: Option<u32>,
    /// The names of its stdin and stdout.
    pipes: [String; 2],
    started: Timestamp,
    /// The process that was started.
    root: Option<Process>,
    /// None until the handshake has ended.
    members: Option<Vec<Process>>,
    /// The client has closed its stdin or sent a signal, and now waits for the process that it started.
    is_dismissed: bool,
    /// The reaper's latest report of an exit, and whether that is the server's end.
    exited: Option<Exited>,
    has_ended: bool,
    /// The wait for the rest of its stdout, or for its status.
    last_wait: Option<Pin<Box<Sleep>>>,
}

impl Server {
    pub fn start(command: &Invocation) -> io::Result<Self> {
        let Started { reaper, channel, stdin, stdout } = reaper::start(command.command())?;
        Ok(Self {
            reaper: Endpoint::new(channel),
            reaper_id: reaper.id(),
            pipes: [reaper::name_of(&stdin), reaper::name_of(&stdout)],
            ends: Ends::new(stdout, stdin),
            started: Timestamp::now(),
            root: None,
            members: None,
            is_dismissed: false,
            exited: None,
            has_ended: false,
            last_wait: None,
        })
    }

    /// False if the process that was started is gone, so that nothing gets the signal.
    pub fn signal(&mut self, signal: i32) -> bool {
        self.is_dismissed |= ends_process(signal);
        self.reaper.send(&Order::Signal(signal));
        self.exited.is_none() || self.has_ended
    }

    /// Lets a reaper that waits for its turn start the process.
    pub fn begin(&mut self) {
        self.started = Timestamp::now();
        self.reaper.send(&Order::Begin);
    }

    pub fn close_stdin(&mut self) {
        self.is_dismissed = true;
        self.ends.close_when_idle();
    }

    /// This reads the process table on the relay's own thread, as it must be done before the first call is written.
    pub fn mark(&mut self) {
        let members = self.reaper_id.map(Process::descendants_of).unwrap_or_default();
        self.reaper.send(&Order::Members(members.clone()));
        self.members = Some(members);
    }

    /// The milliseconds since its start, and the resident bytes of the processes that were marked.
    pub fn cost(&self) -> (u64, u64) {
        let took = self.started.duration_until(Timestamp::now()).as_millis();
        (took.try_into().unwrap_or(0), self.members.iter().flatten().map(Process::memory).sum())
    }

    /// Behind a launcher, the server's own process is the last one that was started on its pipes. Where those can't be seen,
    /// the shape of the tree has to tell.
    pub fn process(&self) -> Option<ServerProcess> {
        let members = self.members.as_deref().unwrap_or(self.root.as_slice());
        let on_pipes = members.iter().filter(|member| member.holds(&self.pipes) == Some(true));
        let by_shape = || self.root.or(members.first().copied()).map(|root| root.last_of_line(members));
        Some(ServerProcess {
            pid: on_pipes.max_by_key(|member| (member.start, member.pid)).copied().or_else(by_shape)?.pid,
            started: format!("{:.3}", self.started),
            members: members.iter().map(Process::id).collect(),
        })
    }

    /// Closes its pipes. The reaper can still be told to kill it.
    pub fn release(mut self, order: &Order) -> Reaper {
        self.reaper.send(order);
        self.reaper
    }

    /// Gives the CPU time of its whole tree. Of its stopped processes, only those on its own pipes are woken,
    /// or all that were marked where pipes can't be seen.
    pub fn examine(&self, wakes: bool) -> impl Future<Output = u64> + use<> {
        let (reaper, pipes, members) = (self.reaper_id, self.pipes.clone(), self.members.clone());
        blocking(move || {
            let tree = reaper.map(Process::descendants_of).unwrap_or_default();
            let is_member =
                |it: &&Process| members.as_ref().is_none_or(|members| members.iter().any(|own| own.is(it)));
            let stopped = tree.iter().filter(|process| wakes && process.is_stopped()).filter(is_member);
            for process in stopped.filter(|process| process.holds(&pipes).unwrap_or(true)) {
                tracing::info!(pid = process.pid, "waking a stopped server");
                process.signal(SIGCONT);
            }
            tree.iter().map(|process| process.cpu).sum()
        })
    }

    /// Whether its tree has a process that was started after it was marked.
    pub fn has_jobs(&self) -> impl Future<Output = bool> + use<> {
        let (reaper, members) = (self.reaper_id, self.members.clone().unwrap_or_default());
        blocking(move || {
            let tree = reaper.map(Process::descendants_of).unwrap_or_default();
            tree.iter().any(|process| !members.iter().any(|member| member.is(process)))
        })
    }

    /// Call it when something has been read from its stdout.
    pub fn heard(&mut self) {
        self.last_wait.iter_mut().for_each(|wait| wait.as_mut().reset(Instant::now() + LINGER));
    }

    /// While the client `is_blocked`, the server's stdout is not read, and so can't be known to be silent.
    pub fn poll_news(&mut self, cx: &mut Context<'_>, is_blocked: bool) -> Poll<News> {
        while !self.has_ended
            && let Poll::Ready(report) = self.reaper.poll_next(cx)
        {
            let exited = match report {
                Some(Report::Started(root)) => {
                    self.root = Process::read(root);
                    return Poll::Ready(News::Started);
                }
                Some(Report::Stderr(tail)) => return Poll::Ready(News::Stderr(tail)),
                Some(Report::Exited(exited)) => exited,
                // Somebody has killed the reaper.
                None | Some(Report::MadeWay) => Exited::default(),
            };
            self.has_ended = exited.is_the_servers_end() || self.is_dismissed;
            self.exited = Some(exited);
            if self.has_ended {
                self.last_wait = Some(Box::pin(sleep(LINGER)));
                return Poll::Ready(News::Ending);
            }
        }
        let is_reading = self.ends.is_reading();
        let is_awaited = self.is_dismissed && self.exited.is_none();
        if !self.has_ended && (is_reading || is_awaited) || (is_reading && is_blocked) {
            return Poll::Pending;
        } else if is_reading || !self.has_ended {
            ready!(self.last_wait.get_or_insert_with(|| Box::pin(sleep(AFTER_HANG_UP))).as_mut().poll(cx));
        }
        let Exited { code, signal, stderr, .. } = self.exited.clone().unwrap_or_default();
        let has_unread_input = self.ends.writer().is_none_or(reaper::has_unread);
        Poll::Ready(News::Exited(Exit { code, signal, stderr, has_unread_input }))
    }
}
