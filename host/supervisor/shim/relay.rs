//! Moving a shim's bytes, with back-pressure, and carrying out its other effects.

use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::process::ExitStatus;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio::time::{Instant, Sleep, sleep};

use super::cell::ShimCell;
use super::memories::Memories;
use super::server::{LINGER, Server};
use crate::claude::Invocation;
use crate::os::keeper::ending;
use crate::os::signals::{SIGKILL, Signals, ended_by, ends_process};
use crate::policy::Doing;
use crate::policy::types::Token;
use crate::shim::{Effect, Exit, Input};
use crate::supervisor::Supervisor;
use crate::supervisor::ends::Ends;

const CHUNK: usize = 64 << 10;

pub(super) struct Relay<R, W> {
    supervisor: Supervisor,
    cell: Arc<ShimCell>,
    keeper: Invocation,
    client: Ends<R, W>,
    is_blocked: bool,
    server: Option<Server>,
    /// The server has exited, and its stdout is read until it ends or has been silent for a while.
    leaving: Option<(Exit, Pin<Box<Sleep>>)>,
    status: ExitStatus,
    examinations: JoinSet<(Token, Doing)>,
    memories: Memories,
    timer: Pin<Box<Sleep>>,
    is_done: bool,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Relay<R, W> {
    pub fn new(
        supervisor: Supervisor,
        cell: Arc<ShimCell>,
        keeper: Invocation,
        first: Server,
        memories: Memories,
        input: R,
        output: W,
    ) -> Self {
        Self {
            supervisor,
            cell,
            keeper,
            client: Ends::new(input, output),
            is_blocked: false,
            server: Some(first),
            leaving: None,
            status: ended_by(SIGKILL),
            examinations: JoinSet::new(),
            memories,
            timer: Box::pin(sleep(Duration::MAX)),
            is_done: false,
        }
    }

    pub async fn run(mut self, mut signals: Signals) -> ExitStatus {
        let cell = self.cell.clone();
        self.feed(Input::Tick);
        loop {
            let signal = tokio::select! {
                biased;
                signal = signals.next() => signal,
                () = cell.changed() => continue,
                () = poll_fn(|cx| self.poll(cx)) => break,
            };
            match &self.server {
                Some(server) => server.signal(signal),
                None if ends_process(signal) => return ended_by(signal),
                None => {}
            }
            if ends_process(signal) {
                self.feed(Input::Dismissed);
            }
        }
        self.memories.close().await;
        self.status
    }

    fn feed(&self, input: Input<'_>) {
        self.cell.feed(&self.supervisor, input);
    }

    /// Ready when the shim is done, and the client has had all that is for it.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut buffer = [MaybeUninit::uninit(); CHUNK];
        loop {
            let (effects, deadline) = self.cell.take_work();
            effects.into_iter().for_each(|effect| self.carry_out(effect));
            let has_written = self.write(cx);
            if self.is_done {
                return if self.is_blocked { Poll::Pending } else { Poll::Ready(()) };
            }
            // The server comes first: a call must not go to one whose end could have been known.
            let has_read = (self.read_server(cx, &mut buffer) | self.read_client(cx, &mut buffer))
                || self.follow_exit(cx);
            if !(has_written || has_read || self.follow_examinations(cx) || self.follow_timer(cx, deadline)) {
                return Poll::Pending;
            }
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        match (effect, &mut self.server) {
            (Effect::ToClient(bytes), _) => self.client.push(bytes),
            (Effect::Remember(memory), _) => self.memories.keep(*memory),
            (Effect::Exit, _) => self.is_done = true,
            (Effect::Start, _) => match Server::start(&self.keeper) {
                Ok(server) => self.server = Some(server),
                Err(error) => {
                    let exit =
                        Exit { stderr: format!("mcpmend can't start a process: {error}"), ..Exit::default() };
                    self.leaving = Some((exit, Box::pin(sleep(Duration::ZERO))));
                }
            },
            (Effect::ToServer(bytes), Some(server)) => server.ends.push(bytes),
            (Effect::CloseServer, Some(server)) => server.ends.close_when_idle(),
            (Effect::End, Some(server)) => server.end(),
            (Effect::Examine(token), Some(server)) => {
                let doing = server.examine();
                self.examinations.spawn(async move { (token, doing.await) });
            }
            (Effect::ToServer(_) | Effect::CloseServer | Effect::End | Effect::Examine(_), None) => {}
        }
    }

    // Each of the rest says whether it has fed the shim.

    fn write(&mut self, cx: &mut Context<'_>) -> bool {
        let has_hung_up = self.server.as_mut().is_some_and(|server| {
            server.ends.count_of_writes().is_some()
                && server.ends.poll_write(cx).is_ready()
                && server.ends.count_of_writes().is_none()
        });
        if has_hung_up {
            self.feed(Input::HungUp);
        }
        let is_blocked = self.client.poll_write(cx).is_pending();
        let has_changed = std::mem::replace(&mut self.is_blocked, is_blocked) != is_blocked;
        if has_changed {
            self.feed(Input::Blocked(is_blocked));
        }
        has_hung_up || has_changed
    }

    fn read_server(&mut self, cx: &mut Context<'_>, buffer: &mut [MaybeUninit<u8>]) -> bool {
        let server = self.server.as_mut().filter(|_| !self.is_blocked);
        let Some(Poll::Ready(read)) = server.map(|server| server.ends.poll_read(cx, buffer)) else {
            return false;
        };
        self.feed(if read.filled().is_empty() { Input::HungUp } else { Input::Server(read.filled()) });
        self.leaving.iter_mut().for_each(|(_, silence)| silence.as_mut().reset(Instant::now() + LINGER));
        true
    }

    fn read_client(&mut self, cx: &mut Context<'_>, buffer: &mut [MaybeUninit<u8>]) -> bool {
        let is_full = |server: &Server| !server.ends.is_idle() && server.ends.count_of_writes().is_some();
        if self.server.as_ref().map_or(self.is_blocked, is_full) {
            return false;
        }
        let Poll::Ready(read) = self.client.poll_read(cx, buffer) else { return false };
        self.feed(if read.filled().is_empty() { Input::ClientClosed } else { Input::Client(read.filled()) });
        true
    }

    fn follow_exit(&mut self, cx: &mut Context<'_>) -> bool {
        if let (None, Some(server)) = (&self.leaving, &mut self.server)
            && let Poll::Ready(exit) = Pin::new(&mut server.exit).poll(cx)
        {
            let stderr;
            (self.status, stderr) = exit.unwrap_or((ended_by(SIGKILL), String::new()));
            let (code, signal) = ending(self.status);
            self.leaving = Some((Exit { code, signal, stderr }, Box::pin(sleep(LINGER))));
            self.feed(Input::HungUp);
            return true;
        }
        let is_reading = self.server.as_ref().is_some_and(|server| server.ends.is_reading());
        let is_over = |(_, silence): &mut (_, Pin<Box<Sleep>>)| {
            !is_reading || (!self.is_blocked && silence.as_mut().poll(cx).is_ready())
        };
        let Some((exit, _)) = self.leaving.take_if(is_over) else { return false };
        self.server = None;
        self.feed(Input::Exited(exit));
        true
    }

    fn follow_examinations(&mut self, cx: &mut Context<'_>) -> bool {
        let Poll::Ready(Some(Ok((token, doing)))) = self.examinations.poll_join_next(cx) else {
            return false;
        };
        self.feed(Input::Examined(token, doing));
        true
    }

    fn follow_timer(&mut self, cx: &mut Context<'_>, deadline: Option<Instant>) -> bool {
        let Some(deadline) = deadline else { return false };
        if self.timer.deadline() != deadline {
            self.timer.as_mut().reset(deadline);
        }
        self.timer.as_mut().poll(cx).map(|()| self.feed(Input::Tick)).is_ready()
    }
}
