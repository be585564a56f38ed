//! What a shim and its reaper say to each other: a line of JSON for each message.

use std::io::Write;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};

use crate::os::reaper::Channel;
use crate::os::table::Process;

/// From the shim.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Pass this signal on to the process that was started.
    Signal(i32),
    /// These are the server, and any later process is the user's.
    Members(Vec<Process>),
    /// Leave the server to finish, and then end what is left of it.
    SetAside,
    /// Send what is left of it SIGTERM, and later SIGKILL.
    End,
    Kill,
    /// The shim is ending by itself. Give what is left of the server a moment, and then end it.
    Finish,
    /// As `Finish`, but sooner, as the next process waits for this one's end. Report that end.
    MakeWay,
    /// To a reaper that waits for its turn: start the server.
    Begin,
    /// The client is gone. Leave the server as it would then be with no shim: with closed pipes, and no parent.
    Leave,
}

/// From the reaper.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The server's command runs, as the process with this id.
    Started(u32),
    /// The server has written to its stderr, which now ends like this.
    Stderr(String),
    Exited(Exited),
    /// After `MakeWay`: nothing of the server is left.
    MadeWay,
}

/// The process that was started has ended. If that was a launcher, there is a second report when the rest has.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Exited {
    pub code: Option<i32>,
    pub signal: Option<i32>,
    /// The end of it.
    pub stderr: String,
    pub is_anything_left: bool,
}

impl Exited {
    /// A launcher may exit with 0, and leave the server to a child.
    pub fn is_the_servers_end(&self) -> bool {
        self.code != Some(0) || !self.is_anything_left
    }
}

/// It sends messages of the kind `Out`, and receives those of the kind `In`.
pub struct Endpoint<Out, In> {
    writer: Box<dyn Write + Send>,
    lines: Lines<BufReader<tokio::net::UnixStream>>,
    kinds: PhantomData<fn(Out) -> In>,
}

impl<Out: Serialize, In: DeserializeOwned> Endpoint<Out, In> {
    pub fn new(Channel { reader, writer }: Channel) -> Self {
        Self { writer: Box::new(writer), lines: BufReader::new(reader).lines(), kinds: PhantomData }
    }

    /// It is lost if the other side is gone.
    pub fn send(&mut self, message: &Out) {
        let line = serde_json::to_string(message).expect("messages are plain data") + "\n";
        let _ = self.writer.write_all(line.as_bytes());
    }

    /// None once the other side is gone.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<In>> {
        Pin::new(&mut self.lines).poll_next_line(cx).map(|line| serde_json::from_str(&line.ok()??).ok())
    }

    /// Whether the other side is still there. What it has said is dropped.
    pub fn is_open(&mut self) -> bool {
        let mut cx = Context::from_waker(Waker::noop());
        std::iter::repeat_with(|| self.poll_next(&mut cx))
            .find(|next| !matches!(next, Poll::Ready(Some(_))))
            .is_some_and(|last| last.is_pending())
    }

    pub async fn next(&mut self) -> Option<In> {
        std::future::poll_fn(|cx| self.poll_next(cx)).await
    }
}
