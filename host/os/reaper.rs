//! The system calls that a shim and its reaper need. `supervisor/shim/reaper.rs` says what a reaper is for.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};

pub use libc::{SIGCHLD, SIGCONT};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use tokio::net::unix::pipe;
use tokio::process::{Child, ChildStdin};

/// Has the numbers of the two descriptors that a reaper inherits.
const DESCRIPTORS_VARIABLE: &str = "MCPMEND_KEEPER";

/// One end of the socket between a shim and its reaper. Their messages are small, so a write never has to wait.
pub struct Channel {
    pub reader: tokio::net::UnixStream,
    pub writer: UnixStream,
}

impl Channel {
    fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { writer: socket.try_clone()?, reader: tokio::net::UnixStream::from_std(socket)? })
    }
}

/// What a shim has of a reaper that it has started, and of the server under that.
pub struct Started {
    pub reaper: Child,
    pub channel: Channel,
    pub stdin: ChildStdin,
    pub stdout: pipe::Receiver,
}

/// For the shim. The reaper stays in its process group, so that the server has the terminal and the group's signals as it would bare.
#[allow(unsafe_code)]
pub fn start(mut reaper: Command) -> io::Result<Started> {
    let ((ours, theirs), (stdout, server_stdout)) = (UnixStream::pair()?, io::pipe()?);
    let inherited = [theirs.as_raw_fd(), stdout.as_raw_fd()];
    reaper.arg0("mcpmend").stdin(Stdio::piped()).stdout(server_stdout);
    reaper.env(DESCRIPTORS_VARIABLE, format!("{} {}", inherited[0], inherited[1]));
    let pass_on = move || {
        // SAFETY: both are open until the reaper has been started.
        let mut descriptors = inherited.into_iter().map(|number| unsafe { BorrowedFd::borrow_raw(number) });
        Ok(descriptors.try_for_each(|descriptor| fcntl_setfd(descriptor, FdFlags::empty()))?)
    };
    // SAFETY: `pass_on` makes two system calls, and neither allocates nor locks.
    unsafe { reaper.pre_exec(pass_on) };
    let mut reaper = tokio::process::Command::from(reaper).spawn()?;
    let (stdin, stdout) =
        (reaper.stdin.take().expect("it is piped"), pipe::Receiver::from_owned_fd(stdout.into())?);
    Ok(Started { reaper, channel: Channel::new(ours)?, stdin, stdout })
}

/// For the reaper: its end of the channel, and a reader of the server's stdout. The `server` is kept from both.
#[allow(unsafe_code)]
pub fn take_over(server: &mut Command) -> io::Result<(Channel, pipe::Receiver)> {
    let numbers = std::env::var(DESCRIPTORS_VARIABLE).unwrap_or_default();
    let numbers: Vec<RawFd> = numbers.split(' ').filter_map(|number| number.parse().ok()).collect();
    let [channel @ (3..), stdout @ (3..)] = numbers[..] else {
        return Err(io::Error::other("only a shim starts a reaper"));
    };
    // SAFETY: the shim has opened these two for this process, and nothing else here owns them.
    let [channel, stdout] = [channel, stdout].map(|number| unsafe { OwnedFd::from_raw_fd(number) });
    fcntl_setfd(&channel, FdFlags::CLOEXEC).and(fcntl_setfd(&stdout, FdFlags::CLOEXEC))?;
    server.env_remove(DESCRIPTORS_VARIABLE);
    // With a hook the server is started by `execvp`, which like Node's `spawn` has `sh` run a script with no `#!` line.
    // SAFETY: the hook does nothing.
    unsafe { server.pre_exec(|| Ok(())) };
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
    Ok((Channel::new(channel.into())?, pipe::Receiver::from_owned_fd(stdout)?))
}

/// The id of this process's session. It is not read from the process table, where an emulator such as qemu-user makes up
/// the entry of the process that it runs.
#[allow(unsafe_code)]
pub fn own_session() -> u32 {
    // SAFETY: it has no preconditions.
    unsafe { libc::getsid(0) }.cast_unsigned()
}

/// While the reaper holds the server's stdin and stdout, the shim can't see the server close them.
pub fn close_stdio() -> io::Result<()> {
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    Ok(rustix::stdio::dup2_stdin(&nothing).and(rustix::stdio::dup2_stdout(&nothing))?)
}

/// A child that has ended, if there is one.
pub fn reap() -> Option<(u32, ExitStatus)> {
    let (pid, status) = wait(WaitOptions::NOHANG).ok()??;
    Some((pid.as_raw_pid().unsigned_abs(), ExitStatus::from_raw(status.as_raw())))
}

/// Until a child has been reaped, its id is still its own.
pub fn signal_child(pid: u32, signal: i32) {
    if let Some((pid, signal)) = as_pid(pid).zip(Signal::from_named_raw(signal)) {
        let _ = kill_process(pid, signal);
    }
}

pub fn stderr_is_closed() -> bool {
    poll(&mut [PollFd::new(&io::stderr().as_fd(), PollFlags::empty())], Some(&Default::default())) == Ok(1)
}

/// Whether bytes that were written to this pipe are still in it.
pub fn has_unread(pipe: impl AsFd) -> bool {
    rustix::io::ioctl_fionread(pipe).is_ok_and(|bytes| bytes > 0)
}

/// The name that the pipe has among a process's [descriptors](super::table::Process::holds).
pub fn name_of(pipe: impl AsFd) -> String {
    format!("pipe:[{}]", rustix::fs::fstat(pipe).map_or(0, |pipe| pipe.st_ino))
}

/// How a process has ended, in words that follow its name.
pub fn in_words(status: ExitStatus) -> String {
    match status.code() {
        Some(code) => format!("exited with code {code}"),
        None => format!("was ended by {}", status.to_string().replace("signal:", "signal")),
    }
}

/// The code and the signal of a status.
pub fn ending(status: ExitStatus) -> (Option<i32>, Option<i32>) {
    (status.code(), status.signal())
}

/// The status with this code, or else this signal.
pub fn status_of((code, signal): (Option<i32>, Option<i32>)) -> ExitStatus {
    ExitStatus::from_raw(code.map_or(signal.unwrap_or(libc::SIGKILL), |code| code << 8))
}

fn as_pid(id: u32) -> Option<Pid> {
    Pid::from_raw(id.try_into().ok()?)
}
