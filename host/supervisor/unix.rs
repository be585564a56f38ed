//! Everything that only Unix has: signals, file modes, sockets and a process's own stdio.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::process::{Pid, Signal, getuid};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::pipe;
pub(super) use tokio::net::{UnixListener as Listener, UnixStream as Stream};
use tokio::process::Child;
use tokio::sync::oneshot;

pub use super::signals::forward_signals;
pub use libc::{SIGKILL, SIGTERM};

pub(super) const ENDING_SIGNALS: [i32; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, SIGTERM];

pub(super) fn ends_process(signal: i32) -> bool {
    signal == SIGKILL || ENDING_SIGNALS.contains(&signal)
}

/// `pid` must be a child that has not been waited for, so that it can't have become another process.
pub(super) fn kill(pid: Option<u32>, signal: i32) {
    let pid = pid.and_then(|pid| Pid::from_raw(pid.try_into().ok()?));
    if let Some((pid, signal)) = pid.zip(Signal::from_named_raw(signal)) {
        let _ = rustix::process::kill_process(pid, signal);
    }
}

#[allow(unsafe_code)]
pub(super) fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeroes are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// The status of a process that this signal has ended.
pub(super) fn ended_by(signal: i32) -> ExitStatus {
    ExitStatus::from_raw(signal)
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

/// Compiling leaves megabytes free, which glibc would keep for the life of each wrapper.
#[allow(unsafe_code)]
pub(super) fn return_freed_memory() {
    // SAFETY: it has no preconditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Replaces this process. It returns only if that fails.
pub fn exec(mut command: Command) -> io::Error {
    command.exec()
}

/// Starts CLIs that die with this process.
///
/// Linux ties that to the *thread* that forked, and tokio's threads come and go. So one thread
/// that lives as long as the supervisor does all the forking.
pub(super) struct Launcher(mpsc::Sender<(Command, oneshot::Sender<io::Result<Child>>)>);

impl Launcher {
    pub fn start(runtime: tokio::runtime::Handle) -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel::<(Command, oneshot::Sender<_>)>();
        std::thread::Builder::new().name("mcpmend-launch".into()).spawn(move || {
            let _runtime = runtime.enter();
            for (mut command, reply) in jobs {
                die_with_parent(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
                let _ = reply.send(tokio::process::Command::from(command).kill_on_drop(true).spawn());
            }
        })?;
        Ok(Self(sender))
    }

    pub async fn launch(&self, command: Command) -> io::Result<Child> {
        let (reply, child) = oneshot::channel();
        let _ = self.0.send((command, reply));
        child.await.map_err(io::Error::other)?
    }
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn die_with_parent(command: &mut Command) {
    let parent = rustix::process::getpid();
    let tie = move || {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        // The parent may have died before that took effect.
        if rustix::process::getppid() == Some(parent) {
            Ok(())
        } else {
            Err(io::ErrorKind::BrokenPipe.into())
        }
    };
    // SAFETY: `tie` makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(tie) };
}

#[cfg(not(target_os = "linux"))]
fn die_with_parent(_: &mut Command) {}

/// This process's stdin and stdout. Pipes and sockets are polled directly, which saves tokio's hop
/// through another thread for every line.
pub struct OwnStdio {
    /// Stdin.
    pub input: Box<dyn AsyncRead + Send + Unpin>,
    /// Stdout.
    pub output: Box<dyn AsyncWrite + Send + Unpin>,
    /// Other processes may share the two, so they get their flags back.
    flags: (OFlags, OFlags),
}

impl OwnStdio {
    /// Call it inside a tokio runtime.
    pub fn open() -> io::Result<Self> {
        let flags = (fcntl_getfl(io::stdin())?, fcntl_getfl(io::stdout())?);
        let input: Box<dyn AsyncRead + Send + Unpin> = match Kind::of(io::stdin().as_fd())? {
            Kind::Pipe(file) => Box::new(pipe::Receiver::from_file(file)?),
            Kind::Socket(socket) => Box::new(socket),
            Kind::Other => Box::new(tokio::io::stdin()),
        };
        let output: Box<dyn AsyncWrite + Send + Unpin> = match Kind::of(io::stdout().as_fd())? {
            Kind::Pipe(file) => Box::new(pipe::Sender::from_file(file)?),
            Kind::Socket(socket) => Box::new(socket),
            Kind::Other => Box::new(tokio::io::stdout()),
        };
        Ok(Self { input, output, flags })
    }
}

impl Drop for OwnStdio {
    fn drop(&mut self) {
        let _ = (fcntl_setfl(io::stdin(), self.flags.0), fcntl_setfl(io::stdout(), self.flags.1));
    }
}

enum Kind {
    Pipe(File),
    Socket(Stream),
    Other,
}

impl Kind {
    fn of(descriptor: BorrowedFd<'_>) -> io::Result<Self> {
        let file = File::from(descriptor.try_clone_to_owned()?);
        let kind = file.metadata()?.file_type();
        if kind.is_socket() {
            let socket = std::os::unix::net::UnixStream::from(std::os::fd::OwnedFd::from(file));
            socket.set_nonblocking(true)?;
            return Stream::from_std(socket).map(Self::Socket);
        }
        Ok(if kind.is_fifo() { Self::Pipe(file) } else { Self::Other })
    }
}

/// Opens a file without waiting for a writer, should it be a pipe.
pub(super) fn open_without_waiting(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

/// Opens a file to add to it. A new one is private to its owner.
pub(super) fn append_privately(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(0o600).open(path)
}

/// Gives `file` the mode of `like` and, if we may, its owner.
pub(super) fn copy_access(like: &fs::Metadata, file: &File) -> io::Result<()> {
    let _ = std::os::unix::fs::fchown(file, Some(like.uid()), Some(like.gid()));
    file.set_permissions(like.permissions())
}

/// Changes whenever a file is written or replaced, through any symlinks.
pub(super) fn file_stamp(path: &Path) -> Option<[i64; 5]> {
    let file = fs::metadata(path).ok()?;
    Some([file.dev() as i64, file.ino() as i64, file.size() as i64, file.ctime(), file.ctime_nsec()])
}

/// When a symlink or its file was last written, moved or linked. Unlike the modification time, this can't be set.
pub(super) fn changed_at(path: &Path) -> Option<SystemTime> {
    let time =
        |file: fs::Metadata| Some(Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32));
    let times = [fs::symlink_metadata(path), fs::metadata(path)].into_iter().flatten().filter_map(time);
    Some(SystemTime::UNIX_EPOCH + times.max()?)
}

pub(super) fn user_id() -> u32 {
    getuid().as_raw()
}

pub(super) fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Whoever can open the folder can use the sockets in it, or plant some.
pub(super) fn check_private_folder(path: &Path) -> io::Result<()> {
    let folder = fs::symlink_metadata(path)?;
    if folder.is_dir() && folder.uid() == user_id() && folder.mode() & 0o077 == 0 {
        return Ok(());
    }
    let why = "it is not a folder that only you can open; remove it, or run `chmod 700` on it";
    Err(io::Error::new(io::ErrorKind::PermissionDenied, why))
}

/// A listening socket's file, which goes when this is dropped.
pub(super) struct SocketFile(PathBuf);

impl SocketFile {
    pub fn bind(path: PathBuf) -> io::Result<(Self, Listener)> {
        // Between `bind` and `listen` it would refuse connections, and be cleared away as dead.
        let unlisted = path.with_extension("new");
        let listener = Listener::bind(&unlisted)?;
        fs::rename(unlisted, &path)?;
        Ok((Self(path), listener))
    }

    pub fn folder(&self) -> &Path {
        self.0.parent().unwrap_or(&self.0)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// The height of the terminal on stdout.
pub fn terminal_rows() -> Option<usize> {
    rustix::termios::tcgetwinsize(io::stdout()).ok().map(|size| size.ws_row.into()).filter(|&rows| rows > 0)
}

/// Whether stdout is a pipe that nobody reads any more.
pub fn stdout_is_closed() -> bool {
    has_news(io::stdout().as_fd(), PollFlags::empty(), Duration::ZERO)
}

/// Whether stdin has bytes, or ends, within this time.
pub fn stdin_is_ready(patience: Duration) -> bool {
    has_news(io::stdin().as_fd(), PollFlags::IN, patience)
}

/// Errors and hang-ups count, whatever is `wanted`.
fn has_news(descriptor: BorrowedFd<'_>, wanted: PollFlags, patience: Duration) -> bool {
    poll(&mut [PollFd::new(&descriptor, wanted)], patience.try_into().ok().as_ref())
        .is_ok_and(|ready| ready > 0)
}
