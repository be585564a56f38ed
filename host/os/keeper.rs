//! A process between a shim and its server, which sees to it that nothing of the server outlives either.
//!
//! The shim can't do that itself, as it may get SIGKILL. The keeper leads a process group of its own, and on Linux
//! it inherits the server's orphans. It knows that the shim is gone when nobody reads its stderr.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use libc::{SIGALRM, SIGCHLD, SIGCONT};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_current_process_group, kill_process, wait};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};

use super::processes::die_with_parent;
use super::procfs::Process;
use super::signals::{SIGKILL, SIGTERM, Signals, ended_by, ends_process};

/// The signals that have a keeper end it all, even if its group has been stopped.
pub const END: [i32; 2] = [SIGALRM, SIGCONT];

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_millis(500);

/// A process that is stuck in the kernel is waited for no longer.
const PATIENCE: Duration = Duration::from_secs(2);

/// For the shim. `keeper` must call [`keep`].
pub fn start(mut keeper: Command) -> io::Result<(Child, ChildStdin, ChildStdout, ChildStderr)> {
    keeper
        .arg0("mcpmend")
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = tokio::process::Command::from(keeper).spawn()?;
    let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((stdin, stdout), stderr) = pipes.expect("all three are piped");
    Ok((child, stdin, stdout, stderr))
}

/// The name that the pipe has among a process's [inputs](Process::inputs).
pub fn name_of(pipe: impl AsFd) -> String {
    format!("pipe:[{}]", rustix::fs::fstat(pipe).map_or(0, |pipe| pipe.st_ino))
}

/// The code and the signal of a status.
pub fn ending(status: ExitStatus) -> (Option<i32>, Option<i32>) {
    (status.code(), status.signal())
}

/// Runs the server on this process's stdio, and passes signals on to it. Returns its status once nothing of it is left.
pub async fn keep(mut server: Command) -> io::Result<ExitStatus> {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(getpid()));
    let mut signals = Signals::listen(&[SIGCHLD, SIGALRM])?;
    die_with_parent(&mut server);
    let mut family = Family { root: Pid::from_child(&server.spawn()?), status: None };

    let stdin = name_of(io::stdin());
    // Or the shim would not see the server close them.
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&nothing).and(rustix::stdio::dup2_stdout(&nothing))?;
    std::thread::Builder::new().spawn(|| {
        while poll(&mut [PollFd::new(&io::stderr().as_fd(), PollFlags::empty())], None) == Err(Errno::INTR) {}
        kill_process(getpid(), Signal::ALARM)
    })?;

    // A launcher may leave the server to a child, and exit.
    while family.status.is_none_or(|status| status.success() && has_reader(&stdin)) {
        match signals.next().await {
            SIGCHLD => drop(family.reap()),
            SIGALRM => break,
            other if family.status.is_some() && ends_process(other) => break,
            other => family.signal_root(other),
        }
    }
    family.end().await;
    Ok(family.status.unwrap_or(ended_by(SIGKILL)))
}

fn descendants() -> Vec<Process> {
    Process::descendants_of(std::process::id())
}

fn has_reader(stdin: &str) -> bool {
    descendants().iter().any(|member| member.reads(stdin))
}

struct Family {
    root: Pid,
    status: Option<ExitStatus>,
}

impl Family {
    /// Says whether any child is left.
    fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.root => {
                    self.status = Some(ExitStatus::from_raw(status.as_raw()))
                }
                Ok(Some(_)) => {}
                left => return left.is_ok(),
            }
        }
    }

    /// Until it has been reaped, its id is still its own.
    fn signal_root(&self, signal: i32) {
        if let (None, Some(signal)) = (self.status, Signal::from_named_raw(signal)) {
            let _ = kill_process(self.root, signal);
        }
    }

    /// A stopped process is not woken to hear SIGTERM, as it would then run the requests that wait for it.
    async fn end(&mut self) {
        let (began, mut is_first) = (Instant::now(), true);
        if Process::read(std::process::id()).is_none() {
            let _ = kill_current_process_group(Signal::TERM);
        }
        while self.reap() && began.elapsed() < PATIENCE {
            let is_late = began.elapsed() >= GRACE;
            for member in descendants() {
                if is_late || member.is_stopped() {
                    member.signal(SIGKILL);
                } else if is_first {
                    member.signal(SIGTERM);
                }
            }
            if is_late {
                self.signal_root(SIGKILL);
            }
            is_first = false;
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}
