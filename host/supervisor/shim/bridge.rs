//! A shim for a server at a URL: moving its messages between the client's pipes and HTTP, and carrying out its other effects.

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::path::PathBuf;
use std::pin::Pin;
use std::process::ExitStatus;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Sleep, sleep};

use super::disk::Disk;
use super::log::{Logs, Source};
use super::memories::MemoryFile;
use super::orphan::OrphanCheck;
use super::{Observer, SharedShim};
use crate::claude::Invocation;
use crate::http::{Endpoint, News, Transport};
use crate::os::processes::parent_id;
use crate::os::signals::{Signals, ended_by, ends_process};
use crate::shim::{AgentConfigs, Effect, Input};
use crate::supervisor::Supervisor;
use crate::supervisor::ends::Ends;

const CHUNK: usize = 64 << 10;

/// The server that such a shim stands in front of.
pub struct Bridged {
    /// Its name, for people.
    pub name: String,
    /// Its URL and headers.
    pub endpoint: Endpoint,
    /// The folder that the shim runs in.
    pub cwd: PathBuf,
    /// Where its log is kept.
    pub logs: Option<Logs>,
    /// Hears of the shim's standing with its client.
    pub observer: Option<Observer>,
}

impl Bridged {
    /// Stands between the client and the server, until the client is done.
    pub async fn run(
        self,
        supervisor: &Supervisor,
        id: &str,
        configs: AgentConfigs,
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
    ) -> io::Result<ExitStatus> {
        let (Self { name, endpoint, cwd, logs, observer }, mut signals) = (self, Signals::listen(&[])?);
        // The server sees neither the folder nor the environment, so a good start anywhere serves for all.
        let account = Invocation::new("", "").args(endpoint.identity());
        let memory_file =
            supervisor.0.options.cache_dir.as_deref().map(|cache| MemoryFile::of(cache, &account, &[]));
        let log = logs.map(|logs| logs.writer(&name, &cwd, parent_id(), id));
        let (disk, memory) = Disk::open(memory_file, Default::default(), log).await;
        disk.log(Source::Mcpmend, &format!("Connecting to {}.", endpoint.origin()));

        let shim = SharedShim::new(
            id,
            &name,
            Invocation::new("", cwd),
            endpoint.secrets(),
            memory,
            configs,
            &supervisor.0,
        );
        shim.set_origin(endpoint.origin());
        shim.observe(observer);
        let shared_shim = Arc::new(shim);
        let _ = supervisor.0.shim.set(shared_shim.clone());
        let mut bridge = Bridge {
            supervisor,
            shared_shim: &shared_shim,
            client: Ends::new(input, output),
            orphan_check: OrphanCheck::new(),
            is_blocked: false,
            transport: Transport::new(endpoint),
            disk,
            timer: Box::pin(sleep(Duration::MAX)),
            is_closing: false,
        };
        bridge.feed(Input::Tick);
        let status = loop {
            tokio::select! {
                biased;
                signal = signals.next() => if ends_process(signal) {
                    bridge.feed(Input::Signalled);
                    break ended_by(signal);
                },
                () = shared_shim.changed() => {}
                () = poll_fn(|cx| bridge.poll(cx)) => break ExitStatus::default(),
            }
        };
        tokio::join!(bridge.transport.close(), bridge.disk.close());
        Ok(status)
    }
}

struct Bridge<'a, R, W> {
    supervisor: &'a Supervisor,
    shared_shim: &'a SharedShim,
    client: Ends<R, W>,
    orphan_check: OrphanCheck,
    is_blocked: bool,
    transport: Transport,
    disk: Disk,
    timer: Pin<Box<Sleep>>,
    /// The shim ends once the requests that are open have been answered.
    is_closing: bool,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Bridge<'_, R, W> {
    fn feed(&self, input: Input<'_>) {
        self.shared_shim.feed(self.supervisor, input);
    }

    /// Ready when the shim is done, and the client has had all that is for it.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut buffer = [MaybeUninit::uninit(); CHUNK];
        loop {
            let (effects, deadline) = self.shared_shim.take_work();
            let has_worked = !effects.is_empty();
            effects.into_iter().for_each(|effect| self.carry_out(effect));
            let is_blocked = self.client.poll_write(cx).is_pending();
            let input = if std::mem::replace(&mut self.is_blocked, is_blocked) != is_blocked {
                Input::Blocked(is_blocked)
            } else if !is_blocked && let Poll::Ready(news) = self.transport.poll_news(cx) {
                self.hear(news);
                continue;
            } else if let Poll::Ready(read) = self.client.poll_read(cx, &mut buffer) {
                self.feed(if read.filled().is_empty() {
                    Input::ClientClosed
                } else {
                    Input::Client(read.filled())
                });
                continue;
            } else if SharedShim::is_due(&mut self.timer, deadline, cx) {
                Input::Tick
            } else if has_worked {
                continue;
            } else if (self.is_closing && !is_blocked && self.transport.is_idle())
                || self.orphan_check.client_is_gone(&self.client, cx)
            {
                return Poll::Ready(());
            } else {
                return Poll::Pending;
            };
            self.feed(input);
        }
    }

    fn hear(&self, news: News) {
        match news {
            News::Message(line) => self.feed(Input::Server(&line)),
            News::SessionOpened { has_id } => self.feed(Input::SessionOpened { has_id }),
            News::Failed(failure) => self.feed(Input::Failed(failure)),
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::ToClient(bytes) => self.client.push(bytes),
            Effect::ToServer(bytes) => self.transport.write(&bytes),
            Effect::Remember(memory) => self.disk.remember(*memory),
            Effect::Log(text) => self.disk.log(Source::Mcpmend, &text),
            Effect::LogOutput(text) => self.disk.log(Source::Server, &text),
            Effect::Start => self.transport.start(),
            Effect::Suspend => self.transport.suspend(),
            Effect::End | Effect::SetAside | Effect::MakeWay => self.transport.end_session(),
            Effect::CloseServer | Effect::Exit => self.is_closing = true,
            // Its work can't be seen from here, so only its messages are signs of life.
            Effect::Examine { .. } => self.feed(Input::Examined(0)),
            Effect::MarkServer | Effect::KillEarlier | Effect::LookForJobs => {}
        }
    }
}
