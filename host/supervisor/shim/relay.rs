//! Moving a shim's bytes, with back-pressure, and carrying out its other effects.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::process::ExitStatus;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, Sleep, sleep};

use super::FileNews;
use super::channel::{Order, Report};
use super::disk::Disk;
use super::log::Source;
use super::orphan::OrphanCheck;
use super::reaper::WAIT_VARIABLE;
use super::server::{News, Reaper, Server};
use super::shared_shim::SharedShim;
use crate::claude::Invocation;
use crate::os::reaper::status_of;
use crate::os::signals::{Signals, ended_by, ends_process};
use crate::shim::{Effect, Exit, Input};
use crate::supervisor::Supervisor;
use crate::supervisor::ends::Ends;

const CHUNK: usize = 64 << 10;

/// Past this many earlier processes, the oldest is ended as if its shim were gone.
const MOST_EARLIER: usize = 16;

pub(super) struct Relay<R, W> {
    supervisor: Supervisor,
    shared_shim: Arc<SharedShim>,
    reaper: Invocation,
    client: Ends<R, W>,
    orphan_check: OrphanCheck,
    is_blocked: bool,
    server: Option<Server>,
    /// The reapers of earlier processes, of which something may be left.
    earlier: VecDeque<Reaper>,
    /// The reapers of processes that make way for a restart. Two at once could overwrite each other's data, so the next waits.
    leaving: Vec<Reaper>,
    /// Why the last process could not even be started.
    unstarted: Option<Exit>,
    status: ExitStatus,
    examinations: JoinSet<Input<'static>>,
    disk: Disk,
    file_news: mpsc::UnboundedReceiver<FileNews>,
    timer: Pin<Box<Sleep>>,
    is_done: bool,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Relay<R, W> {
    pub fn new(
        supervisor: Supervisor,
        shared_shim: Arc<SharedShim>,
        reaper: Invocation,
        first: Option<Server>,
        disk: Disk,
        file_news: mpsc::UnboundedReceiver<FileNews>,
        client: Ends<R, W>,
    ) -> Self {
        Self {
            supervisor,
            shared_shim,
            reaper,
            client,
            orphan_check: OrphanCheck::new(),
            is_blocked: false,
            server: first,
            earlier: VecDeque::new(),
            leaving: Vec::new(),
            unstarted: None,
            status: ExitStatus::default(),
            examinations: JoinSet::new(),
            disk,
            file_news,
            timer: Box::pin(sleep(Duration::MAX)),
            is_done: false,
        }
    }

    pub async fn run(mut self, mut signals: Signals) -> ExitStatus {
        let shared_shim = self.shared_shim.clone();
        self.feed(Input::Tick);
        loop {
            let signal = tokio::select! {
                biased;
                signal = signals.next() => signal,
                () = shared_shim.changed() => continue,
                () = poll_fn(|cx| self.poll(cx)) => break,
            };
            let is_passed_on = self.server.as_mut().is_some_and(|server| server.signal(signal));
            if ends_process(signal) && is_passed_on {
                self.feed(Input::Signalled);
            } else if ends_process(signal) {
                self.status = ended_by(signal);
                break;
            }
        }
        self.release(&Order::Finish);
        self.disk.close().await;
        self.status
    }

    fn feed(&self, input: Input<'_>) {
        self.shared_shim.feed(&self.supervisor, input);
    }

    /// Ready when the shim is done, and the client has had all that is for it.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut buffer = [MaybeUninit::uninit(); CHUNK];
        loop {
            let (effects, deadline) = self.shared_shim.take_work();
            effects.into_iter().for_each(|effect| self.carry_out(effect));
            self.follow_leaving(cx);
            let has_written = self.write(cx);
            if self.is_done {
                return if self.is_blocked { Poll::Pending } else { Poll::Ready(()) };
            } else if self.orphan_check.client_is_gone(&self.client, cx) {
                self.release(&Order::Leave);
                return Poll::Ready(());
            }
            // The server comes first: a call must not go to one whose end could have been known.
            let has_read = self.read_server(cx, &mut buffer);
            let has_read = has_read | (self.follow_server(cx) || self.read_client(cx, &mut buffer));
            let has_news = self.follow_files(cx) || self.follow_examinations(cx);
            if !(has_written || has_read || has_news || self.follow_timer(cx, deadline)) {
                return Poll::Pending;
            }
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        match (effect, &mut self.server) {
            (Effect::ToClient(bytes), _) => self.client.push(bytes),
            (Effect::Remember(memory), _) => self.disk.remember(*memory),
            (Effect::Log(text), _) => self.disk.log(Source::Mcpmend, &text),
            (Effect::LogOutput(text), _) => self.disk.log(Source::Server, &text),
            (Effect::Exit, _) => self.is_done = true,
            (Effect::Start, _) => self.start(),
            (Effect::End, _) => self.release(&Order::End),
            (Effect::SetAside, _) => self.release(&Order::SetAside),
            (Effect::MakeWay, _) => self.release(&Order::MakeWay),
            (Effect::KillEarlier, _) => {
                self.earlier.drain(..).for_each(|mut reaper| reaper.send(&Order::Kill))
            }
            (Effect::ToServer(bytes), Some(server)) => server.ends.push(bytes),
            (Effect::MarkServer, Some(server)) => {
                server.mark();
                let (start_ms, bytes) = server.cost();
                self.disk.note_cost(start_ms, bytes);
                self.show_process();
            }
            (Effect::CloseServer, Some(server)) => server.close_stdin(),
            (Effect::Examine { wakes }, Some(server)) => {
                let cpu = server.examine(wakes);
                self.examinations.spawn(async { Input::Examined(cpu.await) });
            }
            (Effect::LookForJobs, Some(server)) => {
                let has_jobs = server.has_jobs();
                self.examinations.spawn(async { Input::HasJobs(has_jobs.await) });
            }
            (
                Effect::ToServer(_)
                | Effect::MarkServer
                | Effect::CloseServer
                | Effect::Examine { .. }
                | Effect::LookForJobs,
                None,
            )
            | (Effect::Suspend, _) => {}
        }
    }

    pub fn start(&mut self) {
        self.status = ExitStatus::default();
        let waits = (!self.leaving.is_empty()).then_some((WAIT_VARIABLE, "1"));
        let mut reaper = self.reaper.clone().envs(waits);
        // A folder that has been renamed is still this process's own.
        if !reaper.cwd.is_dir() {
            reaper.cwd = ".".into();
        }
        match Server::start(&reaper) {
            Ok(server) => self.server = Some(server),
            Err(error) => {
                let stderr = format!("mcpmend can't start a process: {error}");
                self.unstarted = Some(Exit { stderr, has_unread_input: true, ..Exit::default() });
            }
        }
    }

    fn follow_leaving(&mut self, cx: &mut Context<'_>) {
        if self.leaving.is_empty() {
            return;
        }
        self.leaving.retain_mut(|reaper| {
            loop {
                match reaper.poll_next(cx) {
                    Poll::Pending => return true,
                    Poll::Ready(None | Some(Report::MadeWay)) => return false,
                    Poll::Ready(Some(_)) => {}
                }
            }
        });
        if let Some(server) = self.server.as_mut().filter(|_| self.leaving.is_empty()) {
            server.begin();
        }
    }

    fn release(&mut self, order: &Order) {
        self.examinations = JoinSet::new();
        self.earlier.retain_mut(Reaper::is_open);
        let reaper = self.server.take().map(|server| server.release(order));
        match order {
            Order::MakeWay => self.leaving.extend(reaper),
            _ => self.earlier.extend(reaper),
        }
        self.earlier.drain(..self.earlier.len().saturating_sub(MOST_EARLIER));
        self.show_process();
    }

    fn show_process(&self) {
        self.shared_shim.set_process(&self.supervisor, self.server.as_ref().and_then(Server::process));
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
        self.server.iter_mut().for_each(Server::heard);
        self.feed(if read.filled().is_empty() { Input::HungUp } else { Input::Server(read.filled()) });
        true
    }

    fn read_client(&mut self, cx: &mut Context<'_>, buffer: &mut [MaybeUninit<u8>]) -> bool {
        let is_full = |server: &Server| !server.ends.is_idle() && server.ends.count_of_writes().is_some();
        if self.server.as_ref().map_or_else(|| self.is_blocked || self.shared_shim.awaits_policy(), is_full) {
            return false;
        }
        let Poll::Ready(read) = self.client.poll_read(cx, buffer) else { return false };
        self.feed(if read.filled().is_empty() { Input::ClientClosed } else { Input::Client(read.filled()) });
        true
    }

    fn follow_server(&mut self, cx: &mut Context<'_>) -> bool {
        let news = match &mut self.server {
            Some(server) => server.poll_news(cx, self.is_blocked),
            None => self.unstarted.take().map_or(Poll::Pending, |exit| Poll::Ready(News::Exited(exit))),
        };
        let Poll::Ready(news) = news else { return false };
        let input = match news {
            News::Started => {
                self.show_process();
                return true;
            }
            News::Stderr(tail) => Input::Stderr(tail),
            News::Ending => Input::HungUp,
            News::Exited(exit) => {
                self.status = status_of((exit.code, exit.signal));
                Input::Exited(exit)
            }
        };
        self.feed(input);
        true
    }

    fn follow_files(&mut self, cx: &mut Context<'_>) -> bool {
        match self.file_news.poll_recv(cx) {
            Poll::Ready(Some(FileNews::Hash(hash))) => self.feed(Input::Files(hash)),
            Poll::Ready(Some(FileNews::Log(text))) => self.disk.log(Source::Mcpmend, &text),
            _ => return false,
        }
        true
    }

    fn follow_examinations(&mut self, cx: &mut Context<'_>) -> bool {
        let Poll::Ready(Some(Ok(finding))) = self.examinations.poll_join_next(cx) else { return false };
        self.feed(finding);
        true
    }

    fn follow_timer(&mut self, cx: &mut Context<'_>, deadline: Option<Instant>) -> bool {
        SharedShim::is_due(&mut self.timer, deadline, cx).then(|| self.feed(Input::Tick)).is_some()
    }
}
