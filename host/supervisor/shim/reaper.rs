//! The reaper: a process between a shim and each process of its server.
//!
//! A shim may get SIGKILL, and then can't end its server. The reaper outlives it and does that. On Linux it also inherits
//! the server's orphans, so that it can follow a server whose launcher has exited.
//!
//! It ends only *the server*: what had been started when the handshake ended, but for what has made a session of its own.
//! What a call has started is the user's.

use std::io::{self, Write};
use std::pin::pin;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use tokio::io::AsyncRead;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::channel::{Endpoint, Exited, Order, Report};
use super::log::Recorder;
use super::stderr::Stderr;
use crate::claude::Invocation;
use crate::os::reaper::{self, SIGCHLD};
use crate::os::signals::{SIGKILL, SIGTERM, Signals, ends_process, is_in_our_group};
use crate::os::table::Process;

/// Once the shim is gone, a server that saves its work at the end of its stdin has this long before SIGTERM.
const BEFORE_SIGTERM: Duration = Duration::from_secs(3);
/// It has this much longer while its stdout is open, as more than a helper is then left of it.
const WHILE_STDOUT_IS_OPEN: Duration = Duration::from_secs(7);
const BEFORE_SIGKILL: Duration = Duration::from_secs(30);

/// A server that makes way for a restart has this long after the end of its stdin, after SIGTERM, and after SIGKILL.
const MAKING_WAY: [Duration; 3] = [Duration::from_secs(2), Duration::from_secs(8), Duration::from_secs(1)];

/// How often the reaper looks for what no signal tells it of: the end of a grandchild, or of its own stderr.
const PACE: Duration = Duration::from_millis(250);

/// A signal that reaches both the reaper and its shim within this time went to their whole process group.
const SAME_SIGNAL: Duration = Duration::from_secs(1);
const SIGNAL_LAG: Duration = Duration::from_millis(2);

/// The least time between two reports of stderr.
const BETWEEN_REPORTS: Duration = Duration::from_secs(1);

/// How long the exit waits for the log's disk.
const LAST_WRITE: Duration = Duration::from_secs(1);

/// Has the [`Writer`](super::log::Writer) of the server's log, as JSON.
pub(super) const LOG_VARIABLE: &str = "MCPMEND_KEEPER_LOG";

/// Set for a reaper that must not start its server before [`Order::Begin`].
pub(super) const WAIT_VARIABLE: &str = "MCPMEND_KEEPER_WAITS";

/// Runs the server on this process's stdio until nothing of it is left.
///
/// `explain` gives the line and the exit code for a server that can't be started.
pub async fn keep(mut server: Command, explain: impl FnOnce(&io::Error) -> (String, u8)) -> io::Result<()> {
    let log = open_log(server.env_remove(LOG_VARIABLE).env_remove(WAIT_VARIABLE));
    let kept = run(server, log.clone(), explain).await;
    log.iter().for_each(|log| log.close(LAST_WRITE));
    kept
}

fn open_log(server: &Command) -> Option<Recorder> {
    let writer = serde_json::from_str(&std::env::var(LOG_VARIABLE).ok()?).ok()?;
    let env = std::env::vars_os().filter(|(name, _)| !name.to_string_lossy().starts_with("MCPMEND_KEEPER"));
    Recorder::start(writer, Invocation::new(server.get_program(), "").args(server.get_args()).envs(env)).ok()
}

async fn run(
    mut server: Command,
    log: Option<Recorder>,
    explain: impl FnOnce(&io::Error) -> (String, u8),
) -> io::Result<()> {
    let (channel, stdout) = reaper::take_over(&mut server)?;
    let (mut shim, signals) = (Endpoint::new(channel), Signals::listen(&[SIGCHLD])?);
    if std::env::var_os(WAIT_VARIABLE).is_some() && !await_turn(&mut shim).await {
        return Ok(());
    }
    let (stderr, servers_stderr) = io::pipe()?;
    let root = match server.stderr(servers_stderr).spawn() {
        Ok(root) => root.id(),
        Err(error) => {
            let (stderr, code) = explain(&error);
            let _ = io::stderr().write_all(stderr.as_bytes());
            log.iter().for_each(|log| log.stderr(stderr.as_bytes()));
            shim.send(&Report::Exited(Exited { code: Some(code.into()), stderr, ..Exited::default() }));
            return Ok(());
        }
    };
    // It holds the other end of the server's stderr.
    drop(server);
    reaper::close_stdio()?;
    shim.send(&Report::Started(root));
    log.iter().for_each(|log| log.say(format!("Process {root} has been started.")));
    let (family, stderr) = (Family { root: Some(root), members: None }, Stderr::pass(stderr, log.clone())?);
    let mut reaper = Reaper { shim, signals, family, stderr, log, own_signals: Vec::new() };
    match reaper.serve().await {
        Some(Order::Leave) => drop(stdout),
        Some(Order::MakeWay) => {
            tokio::spawn(drain(stdout));
            reaper.make_way().await;
            reaper.shim.send(&Report::MadeWay);
        }
        release => {
            reaper.end(release, tokio::spawn(drain(stdout))).await;
            reaper.family.signal(SIGKILL);
        }
    }
    reaper.outlast_stderr().await;
    Ok(())
}

/// False if the server is no longer wanted.
async fn await_turn(shim: &mut Endpoint<Report, Order>) -> bool {
    loop {
        match shim.next().await {
            Some(Order::Begin) => return true,
            Some(Order::Signal(signal)) if ends_process(signal) => {
                shim.send(&Report::Exited(Exited { signal: Some(signal), ..Exited::default() }));
                return false;
            }
            Some(Order::Signal(_)) => {}
            _ => return false,
        }
    }
}

/// A write to a pipe with no reader would kill a server that is finishing its work.
async fn drain(mut stdout: impl AsyncRead + Unpin) {
    let _ = tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await;
}

struct Reaper {
    shim: Endpoint<Report, Order>,
    signals: Signals,
    family: Family,
    stderr: Stderr,
    log: Option<Recorder>,
    /// Those that the reaper has got itself, and its shim has not passed on yet.
    own_signals: Vec<(i32, Instant)>,
}

impl Reaper {
    /// Returns the order with which the shim lets go of the server, or none if the shim is gone.
    async fn serve(&mut self) -> Option<Order> {
        let (mut written, mut next_report) = (self.stderr.written.clone(), Instant::now());
        loop {
            tokio::select! {
                biased;
                signal = self.signals.next() => self.got_signal(signal).await,
                order = self.shim.next() => match order? {
                    Order::Signal(signal) => self.pass_signal(signal).await,
                    Order::Members(members) => self.family.members = Some(members),
                    Order::Begin => {}
                    release => return Some(release),
                },
                Ok(()) = async { sleep_until(next_report).await; written.changed().await } => {
                    next_report = Instant::now() + BETWEEN_REPORTS;
                    self.shim.send(&Report::Stderr(self.stderr.tail()));
                }
            }
        }
    }

    /// A server in the same process group has had a group's signal already, and a second one often means "quit at once".
    async fn pass_signal(&mut self, signal: i32) {
        // The runtime may hand over the shim's order a moment before the reaper's own signal.
        while let Ok(own) = timeout(SIGNAL_LAG, self.signals.next()).await {
            self.got_signal(own).await;
        }
        self.own_signals.retain(|(_, at)| at.elapsed() < SAME_SIGNAL);
        let own = self
            .own_signals
            .iter()
            .position(|(own, _)| *own == signal)
            .map(|index| self.own_signals.remove(index));
        if let Some(root) = self.family.root.filter(|root| own.is_none() || !is_in_our_group(*root)) {
            reaper::signal_child(root, signal);
        }
    }

    async fn got_signal(&mut self, signal: i32) {
        match signal {
            SIGCHLD => self.report_exit().await,
            _ => self.own_signals.push((signal, Instant::now())),
        }
    }

    async fn report_exit(&mut self) {
        let had_root = self.family.root.is_some();
        let Some(status) = self.reap().await.filter(|_| self.family.root.is_none()) else { return };
        let is_anything_left = !self.family.living().is_empty();
        if had_root || !is_anything_left {
            let (code, signal) = reaper::ending(status);
            if !had_root {
                self.stderr.linger().await;
            }
            self.shim.send(&Report::Exited(Exited {
                code,
                signal,
                stderr: self.stderr.tail(),
                is_anything_left,
            }));
        }
    }

    /// As [`Family::reap`]. The end of the root is logged, after its last words.
    async fn reap(&mut self) -> Option<ExitStatus> {
        let (root, status) = (self.family.root, self.family.reap()?);
        if let Some(pid) = root.filter(|_| self.family.root.is_none()) {
            self.stderr.linger().await;
            self.log.iter().for_each(|log| log.say(format!("Process {pid} {}.", reaper::in_words(status))));
        }
        Some(status)
    }

    /// Returns when nothing of the server is left, or it is time for SIGKILL.
    async fn end(&mut self, release: Option<Order>, stdout_ends: impl Future) -> Option<()> {
        let mut stdout_ends = pin!(stdout_ends);
        let is_shim_gone = match release {
            Some(Order::Kill) => return None,
            Some(Order::SetAside) => self.wait(&mut stdout_ends, true).await?,
            Some(Order::Finish) => true,
            Some(_) => false,
            None => {
                // The shim was killed. With no shim, that would have hit the process that was started, and no other.
                self.family.root.into_iter().for_each(|root| reaper::signal_child(root, SIGKILL));
                true
            }
        };
        if is_shim_gone {
            self.wait(sleep(BEFORE_SIGTERM), false).await?;
            self.wait(timeout(WHILE_STDOUT_IS_OPEN, stdout_ends), false).await?;
        }
        self.family.signal(SIGTERM);
        self.wait(sleep(BEFORE_SIGKILL), false).await.map(drop)
    }

    async fn make_way(&mut self) -> Option<()> {
        for (signal, grace) in [None, Some(SIGTERM), Some(SIGKILL)].into_iter().zip(MAKING_WAY) {
            signal.into_iter().for_each(|signal| self.family.signal(signal));
            self.wait(sleep(grace), false).await?;
        }
        None
    }

    /// Says whether the shim is gone. None as soon as nothing of the server is left, or the shim wants it killed.
    async fn wait(&mut self, until: impl Future, ends_with_shim: bool) -> Option<bool> {
        let (mut until, mut is_shim_gone) = (pin!(until), false);
        while self.family.has_any_to_end() {
            tokio::select! {
                _ = &mut until => return Some(is_shim_gone),
                order = self.shim.next(), if !is_shim_gone => match order {
                    Some(Order::Kill) => return None,
                    None if ends_with_shim => return Some(true),
                    order => is_shim_gone = order.is_none(),
                },
                _ = self.signals.next() => {}
                () = sleep(PACE) => {}
            }
            self.reap().await;
        }
        None
    }

    /// What a call has started may still write to the server's stderr, and would die if nobody read that.
    async fn outlast_stderr(&mut self) {
        while !self.stderr.has_ended() && !reaper::stderr_is_closed() {
            tokio::select! {
                signal = self.signals.next() => if ends_process(signal) { return },
                _ = self.stderr.written.changed() => {}
                () = sleep(PACE) => {}
            }
            self.reap().await;
        }
        // Its stderr closes a moment before it can be reaped.
        if self.family.root.is_some() && timeout(PACE, self.signals.next()).await.is_ok() {
            self.reap().await;
        }
    }
}

struct Family {
    /// The process that was started, until it has been reaped.
    root: Option<u32>,
    /// None until the handshake has ended.
    members: Option<Vec<Process>>,
}

impl Family {
    /// Returns the status of the root if it has just ended, and else that of the last child which has.
    fn reap(&mut self) -> Option<ExitStatus> {
        let ended: Vec<_> = std::iter::from_fn(reaper::reap).collect();
        let root = ended.iter().find(|(pid, _)| self.root.take_if(|root| root == pid).is_some());
        root.or(ended.last()).map(|(_, status)| *status)
    }

    fn living(&self) -> Vec<Process> {
        match &self.members {
            Some(members) => members.iter().filter_map(Process::again).collect(),
            None => Process::descendants_of(std::process::id()),
        }
    }

    fn to_end(&self) -> impl Iterator<Item = Process> {
        let session = reaper::own_session();
        self.living()
            .into_iter()
            .filter(move |member| Some(member.pid) == self.root || member.session == session)
    }

    fn has_any_to_end(&self) -> bool {
        self.root.is_some() || self.to_end().next().is_some()
    }

    /// A stopped process is not woken to hear SIGTERM, as it would then run the requests that wait for it.
    fn signal(&self, signal: i32) {
        let members: Vec<_> = self.to_end().collect();
        for member in &members {
            member.signal(if member.is_stopped() { SIGKILL } else { signal });
        }
        // A sandbox may hide the process table.
        self.root
            .filter(|_| members.is_empty())
            .into_iter()
            .for_each(|root| reaper::signal_child(root, signal));
    }
}
