//! Signals, by their Unix numbers. Windows has none, so there one that ends a process terminates it.

use std::process::ExitStatus;

use tokio::process::Child;

/// Ends a process at once.
pub const SIGKILL: i32 = 9;

/// Asks a process to end.
pub const SIGTERM: i32 = 15;

/// What Ctrl-C sends.
pub const SIGINT: i32 = 2;

/// SIGHUP, SIGINT, SIGQUIT and SIGTERM, which have these numbers on every Unix.
const ENDING: [i32; 4] = [1, SIGINT, 3, SIGTERM];

/// Whether it is one that asks a process to end.
pub fn ends_process(signal: i32) -> bool {
    signal == SIGKILL || ENDING.contains(&signal)
}

/// Sends a child the signal with this Unix number. On Windows, one that ends a process terminates it, and any other is dropped.
///
/// A child that has been waited for has no id any more, so this can't hit another process.
pub fn send_signal(child: &mut Child, signal: i32) {
    #[cfg(unix)]
    if let Some((pid, signal)) =
        child.id().and_then(unix::pid).zip(rustix::process::Signal::from_named_raw(signal))
    {
        let _ = rustix::process::kill_process(pid, signal);
    }
    #[cfg(not(unix))]
    if ends_process(signal) {
        let _ = child.start_kill();
    }
}

/// The status of a process that this signal has ended.
pub fn ended_by(signal: i32) -> ExitStatus {
    #[cfg(unix)]
    return std::os::unix::process::ExitStatusExt::from_raw(signal);
    #[cfg(windows)]
    return std::os::windows::process::ExitStatusExt::from_raw(128 + signal.cast_unsigned());
}

/// The status of a process that has exited with the code 1.
pub fn failure() -> ExitStatus {
    #[cfg(unix)]
    return std::os::unix::process::ExitStatusExt::from_raw(1 << 8);
    #[cfg(windows)]
    return std::os::windows::process::ExitStatusExt::from_raw(1);
}

#[cfg(unix)]
pub use unix::{Incoming, Signals, exit_like, is_in_our_group, survive_file_limit};

#[cfg(unix)]
mod unix {
    use std::io;
    use std::os::unix::process::ExitStatusExt;
    use std::process::{ExitStatus, Stdio};
    use std::task::Poll;
    use std::time::Duration;

    use rustix::process::{Pid, getpgid, getpgrp};
    use tokio::process::{Child, Command};
    use tokio::signal::unix::{Signal, SignalKind, signal};

    pub fn pid(id: u32) -> Option<Pid> {
        Pid::from_raw(id.try_into().ok()?)
    }

    pub fn is_in_our_group(id: u32) -> bool {
        pid(id).is_some_and(|pid| getpgid(Some(pid)) == Ok(getpgrp()))
    }

    /// Ends this process as another one ended: with its code, or by its signal.
    #[allow(unsafe_code)]
    pub fn exit_like(status: ExitStatus) -> ! {
        if let Some(signal) = status.signal() {
            // SAFETY: restoring a signal's default action and raising it touches no memory of ours.
            unsafe {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
        std::process::exit(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1))
    }

    /// Has a write past `ulimit -f` fail, instead of ending this process. Unlike ignoring the signal, that does not pass to children.
    pub fn survive_file_limit() {
        if !is_ignored(libc::SIGXFSZ) {
            // The handler stays when its stream is dropped.
            let _ = signal(SignalKind::from_raw(libc::SIGXFSZ));
        }
    }

    /// The signals that this process gets, but for those that it was started to ignore, as under `nohup`.
    pub struct Signals(Vec<(i32, Signal)>);

    impl Signals {
        /// For those that are meant for a child, and for some of this process's `own`, whether ignored or not.
        pub fn listen(own: &[i32]) -> io::Result<Self> {
            let numbers = super::ENDING.into_iter().chain([libc::SIGUSR1, libc::SIGUSR2]);
            let numbers = numbers.filter(|&number| !is_ignored(number)).chain(own.iter().copied());
            numbers
                .map(|number| Ok((number, signal(SignalKind::from_raw(number))?)))
                .collect::<io::Result<_>>()
                .map(Self)
        }

        /// The number of the next one that comes.
        pub async fn next(&mut self) -> i32 {
            std::future::poll_fn(|cx| {
                let has_come = |(number, signal): &mut (i32, Signal)| {
                    (signal.poll_recv(cx) == Poll::Ready(Some(()))).then_some(*number)
                };
                self.0.iter_mut().find_map(has_come).map_or(Poll::Pending, Poll::Ready)
            })
            .await
        }
    }

    /// The same, for a process whose child is in its group.
    pub struct Incoming {
        signals: Signals,
        witness: Witness,
    }

    impl Incoming {
        pub fn listen() -> io::Result<Self> {
            Ok(Self { signals: Signals::listen(&[])?, witness: Witness::start() })
        }

        /// The next signal, and whether it went to the whole process group, as Ctrl-C does.
        pub async fn next(&mut self) -> (i32, bool) {
            let number = self.signals.next().await;
            (number, std::mem::replace(&mut self.witness, Witness::start()).got(number).await)
        }
    }

    #[allow(unsafe_code)]
    fn is_ignored(signal: i32) -> bool {
        // SAFETY: all zeroes are a valid `sigaction`, and with no new action the call only fills it in.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action) == 0
                && action.sa_sigaction == libc::SIG_IGN
        }
    }

    /// A signal does not say whether it was sent to a process or to its group. So a shell waits in the group, to be
    /// ended by the second kind. It exits with this process, and without one every signal counts as the first kind.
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
            let status = tokio::time::timeout(Duration::from_secs(1), shell.wait()).await;
            matches!(status, Ok(Ok(status)) if status.signal() == Some(signal))
        }
    }
}
