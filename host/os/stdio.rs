//! This process's own stdin and stdout.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, OFlags, fcntl_getfl, fcntl_setfl};
use rustix::net::{RecvFlags, recv};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;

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
    Socket(UnixStream),
    Other,
}

impl Kind {
    fn of(descriptor: BorrowedFd<'_>) -> io::Result<Self> {
        let file = File::from(descriptor.try_clone_to_owned()?);
        let kind = file.metadata()?.file_type();
        if kind.is_socket() {
            let socket = std::os::unix::net::UnixStream::from(std::os::fd::OwnedFd::from(file));
            socket.set_nonblocking(true)?;
            return UnixStream::from_std(socket).map(Self::Socket);
        }
        Ok(if kind.is_fifo() { Self::Pipe(file) } else { Self::Other })
    }
}

/// The height of the terminal on stdout.
pub fn terminal_rows() -> Option<usize> {
    rustix::termios::tcgetwinsize(io::stdout()).ok().map(|size| size.ws_row.into()).filter(|&rows| rows > 0)
}

/// Its width.
pub fn terminal_columns() -> Option<usize> {
    rustix::termios::tcgetwinsize(io::stdout())
        .ok()
        .map(|size| size.ws_col.into())
        .filter(|&columns| columns > 0)
}

/// Whether stdout is a pipe that nobody reads any more.
pub fn stdout_is_closed() -> bool {
    has_news(io::stdout().as_fd(), PollFlags::empty(), Duration::ZERO)
}

/// Whether stdin has bytes, or ends, within this time.
pub fn stdin_is_ready(patience: Duration) -> bool {
    has_news(io::stdin().as_fd(), PollFlags::IN, patience)
}

/// Whether stdin and stdout are both sockets.
pub fn stdio_is_sockets() -> bool {
    let stats = [rustix::fs::fstat(io::stdin()), rustix::fs::fstat(io::stdout())];
    stats.iter().all(|stat| stat.as_ref().is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_socket()))
}

/// The first bytes that come on a stdin which is a socket, within this time. They stay there, to be read.
pub fn peek_stdin(patience: Duration) -> Vec<u8> {
    let mut bytes = vec![0; 16 << 10];
    let peek = || recv(io::stdin(), &mut bytes[..], RecvFlags::PEEK | RecvFlags::DONTWAIT).ok();
    let count = stdin_is_ready(patience).then(peek).flatten().map_or(0, |(count, _)| count);
    bytes.truncate(count);
    bytes
}

/// Errors and hang-ups count, whatever is `wanted`.
fn has_news(descriptor: BorrowedFd<'_>, wanted: PollFlags, patience: Duration) -> bool {
    poll(&mut [PollFd::new(&descriptor, wanted)], patience.try_into().ok().as_ref())
        .is_ok_and(|ready| ready > 0)
}
