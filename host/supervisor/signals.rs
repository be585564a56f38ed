//! Passing this process's signals on to its CLI, once each.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use rustix::process::{Pid, getpgid, getpgrp};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::Supervisor;
use super::unix::{ENDING_SIGNALS, is_ignored};

/// Passes the signals that this process gets on to a pane's CLI. One that went to the whole process group, as
/// Ctrl-C does, has reached the CLI already. One that this process was started to ignore, as under `nohup`, stays
/// ignored for both.
pub fn forward_signals(supervisor: &Supervisor, pane: &str) -> io::Result<()> {
    let (sender, mut received) = mpsc::channel(1);
    for number in
        ENDING_SIGNALS.into_iter().chain([libc::SIGUSR1, libc::SIGUSR2]).filter(|&number| !is_ignored(number))
    {
        let (mut signals, sender) = (signal(SignalKind::from_raw(number))?, sender.clone());
        tokio::spawn(
            async move { while signals.recv().await.is_some() && sender.send(number).await.is_ok() {} },
        );
    }
    let (supervisor, pane, mut witness) = (supervisor.clone(), pane.to_owned(), Witness::start());
    tokio::spawn(async move {
        while let Some(number) = received.recv().await
            && let Ok(cell) = supervisor.cell(&pane)
        {
            let went_to_group = std::mem::replace(&mut witness, Witness::start()).got(number).await;
            cell.signal(&supervisor, number, went_to_group && cell.pid().is_some_and(is_in_our_group));
        }
    });
    Ok(())
}

fn is_in_our_group(pid: u32) -> bool {
    pid.try_into().ok().and_then(Pid::from_raw).is_some_and(|pid| getpgid(Some(pid)) == Ok(getpgrp()))
}

/// A signal does not say whether it was sent to a process or to its group. So a shell waits in the group, to be
/// ended by the second kind. It exits with this process, and without one every signal is passed on.
struct Witness(Option<Child>);

impl Witness {
    fn start() -> Self {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", "ulimit -c 0; read _"]).env_clear().current_dir("/");
        Self(shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok())
    }

    /// Waiting closes its stdin, and a signal that is pending ends it before it can see that.
    async fn got(self, signal: i32) -> bool {
        let Some(mut shell) = self.0 else { return false };
        let status = tokio::time::timeout(std::time::Duration::from_secs(1), shell.wait()).await;
        matches!(status, Ok(Ok(status)) if status.signal() == Some(signal))
    }
}
