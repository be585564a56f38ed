//! The exchanges that are open with one server: their order, their cancellation, and the session that they are in.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use reqwest::Method;
use serde_json::Value;
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::endpoint::{Endpoint, Trouble};
use super::exchange::{Exchange, Post, Report, Session};
use super::mirror::Mirror;
use crate::lines::{Piece, Splitter};
use crate::mcp::{CANCELLED, Failure, INITIALIZED, Kind, List, Message, is_same_id};

/// Each request has a connection of its own. Further ones wait, as a process may often have only 1,024 files open.
const MOST_AT_ONCE: usize = 512;

/// With this many messages unread, the exchanges stop reading too.
const MOST_UNREAD: usize = 16;

/// In the old era, the stream of a cancelled request is read for this long, as the server may have last words on it.
const AFTER_CANCELLATION: Duration = Duration::from_secs(2);

/// How long a server gets to hear that its session has ended.
const FAREWELL: Duration = Duration::from_secs(1);

pub enum News {
    /// A whole line.
    Message(Vec<u8>),
    /// The server has heard that the handshake is over. It can keep state for the client only if it has given the session an id.
    SessionOpened {
        has_id: bool,
    },
    Failed(Failure),
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Request(Kind),
    /// `notifications/initialized`.
    Initialized,
    /// Any other notification, an answer, or a batch. Also a request that has been answered or cancelled.
    Other,
    /// The stream for the server's pushes.
    Pushes,
}

/// An exchange that has not ended. Dropping this ends it, and its reports then count for nothing.
struct Open {
    role: Role,
    id: Option<Value>,
    /// The number of the start that it was begun in.
    start: u32,
    is_new_era: bool,
    /// Dropping this cancels the request.
    wanted: Option<oneshot::Sender<()>>,
    task: AbortHandle,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub struct Transport {
    endpoint: Arc<Endpoint>,
    lines: Splitter,
    session: Arc<Session>,
    /// Messages travel side by side, so each must wait until the latest step of the handshake has reached the server. A *gate* is
    /// a channel that carries nothing, and opens when its sender is dropped.
    gate: watch::Receiver<()>,
    /// The sender of each gate that is shut, by the number of the exchange whose end opens it.
    shut: HashMap<u64, watch::Sender<()>>,
    /// A call also waits until the stream for pushes is open. A server drops any question for the client that it has before then.
    gate_for_calls: watch::Receiver<()>,
    shut_for_calls: Option<watch::Sender<()>>,
    mirror: Mirror,
    open: HashMap<u64, Open>,
    exchanges: u64,
    starts: u32,
    turns: Arc<Semaphore>,
    sender: mpsc::Sender<(u64, Report)>,
    reports: mpsc::Receiver<(u64, Report)>,
    farewells: JoinSet<()>,
}

impl Transport {
    pub fn new(endpoint: Endpoint) -> Self {
        let (sender, reports) = mpsc::channel(MOST_UNREAD);
        Self {
            endpoint: endpoint.into(),
            lines: Splitter::default(),
            session: Arc::default(),
            gate: watch::channel(()).1,
            shut: HashMap::new(),
            gate_for_calls: watch::channel(()).1,
            shut_for_calls: None,
            mirror: Mirror::default(),
            open: HashMap::new(),
            exchanges: 0,
            starts: 0,
            turns: Semaphore::new(MOST_AT_ONCE).into(),
            sender,
            reports,
            farewells: JoinSet::new(),
        }
    }

    /// Takes what a stdio server would get on its stdin.
    pub fn write(&mut self, mut bytes: &[u8]) {
        while let Some(Piece::Line(line)) = self.lines.next(&mut bytes, |_| false) {
            if !line.trim_ascii().is_empty() {
                self.send(line.into());
            }
        }
    }

    /// Whether all that was written has arrived, and has had its answer.
    pub fn is_idle(&self) -> bool {
        self.open.values().all(|open| matches!(open.role, Role::Pushes | Role::Request(Kind::Listen)))
    }

    /// A new attempt to reach the server begins. What comes of earlier calls says nothing about that.
    pub fn start(&mut self) {
        self.starts += 1;
    }

    /// Drops the requests that are safe to make again. The session stays, and each call may still get its answer.
    pub fn suspend(&mut self) {
        self.open.retain(|_, open| match open.role {
            Role::Request(kind) => kind.is_call(),
            role => role != Role::Initialized,
        });
        self.shut.clear();
        self.shut_for_calls = None;
    }

    /// Drops every exchange, and tells the server that the session is over.
    pub fn end_session(&mut self) {
        self.open.clear();
        self.shut.clear();
        self.shut_for_calls = None;
        let session = std::mem::take(&mut self.session);
        while self.farewells.try_join_next().is_some() {}
        if session.id.get().is_some() {
            let request = self.endpoint.request(Method::DELETE, session.headers());
            self.farewells.spawn(async { drop(timeout(FAREWELL, request.send()).await) });
        }
    }

    pub async fn close(mut self) {
        self.end_session();
        std::mem::take(&mut self.farewells).join_all().await;
    }

    pub fn poll_news(&mut self, cx: &mut Context<'_>) -> Poll<News> {
        loop {
            let (number, report) = ready!(self.reports.poll_recv(cx)).expect("it has a sender itself");
            if let Some(news) = self.hear(number, report) {
                return Poll::Ready(news);
            }
        }
    }

    fn send(&mut self, line: Vec<u8>) {
        let text = String::from_utf8_lossy(&line);
        let message = Message::read(&text).unwrap_or_default();
        let role = match (&message.id, message.method.as_deref()) {
            (Some(_), Some(method)) => Role::Request(Kind::of(method)),
            (None, Some(INITIALIZED)) => Role::Initialized,
            (None, Some(CANCELLED)) if !self.cancel(&message.cancelled()) => return,
            _ => Role::Other,
        };
        let opens_session = role == Role::Request(Kind::Initialize);
        let method = message.method.as_deref().filter(|_| !opens_session);
        let mirrored = method.and_then(|method| self.mirror.headers_for(method, &text));
        // A server may need the client's answer before it can finish the handshake.
        let gate =
            (message.method.is_some() || text.trim_start().starts_with('[')).then(|| self.gate.clone());
        let id = message.id.filter(|_| matches!(role, Role::Request(_)));
        if opens_session {
            self.open.retain(|_, open| open.role != Role::Pushes);
            self.session = Arc::default();
        }
        let (exchange, (wanted, cancelled)) = (self.exchange(), oneshot::channel());
        let (number, is_new_era) = (exchange.number, mirrored.is_some());
        if opens_session || role == Role::Initialized {
            let (shut, gate) = watch::channel(());
            self.shut.insert(number, shut);
            self.gate = gate;
        }
        if role == Role::Initialized {
            let (shut, gate) = watch::channel(());
            (self.shut_for_calls, self.gate_for_calls) = (Some(shut), gate);
        }
        let is_call = matches!(role, Role::Request(kind) if kind.is_call());
        let turns = is_call.then(|| (self.gate_for_calls.clone(), self.turns.clone()));
        let post = Post { line: line.into(), id: id.clone(), mirrored, opens_session, is_call };
        let task = tokio::spawn(async move {
            let outcome = run(&exchange, post, role, Queue { gate, turns }, cancelled).await;
            exchange.report(Report::Done(outcome)).await;
        });
        let open = Open {
            role,
            id,
            start: self.starts,
            is_new_era,
            wanted: Some(wanted),
            task: task.abort_handle(),
        };
        self.open.insert(number, open);
    }

    fn exchange(&mut self) -> Exchange {
        self.exchanges += 1;
        Exchange {
            endpoint: self.endpoint.clone(),
            session: self.session.clone(),
            number: self.exchanges,
            reports: self.sender.clone(),
        }
    }

    /// Says whether the server is to be told. In the new era, closing the request's stream does that.
    fn cancel(&mut self, id: &Value) -> bool {
        let is_it = |open: &&mut Open| open.id.as_ref().is_some_and(|own| is_same_id(own, id));
        let Some(open) = self.open.values_mut().find(is_it) else {
            return !self.session.headers().is_empty();
        };
        (open.role, open.id, open.wanted) = (Role::Other, None, None);
        !open.is_new_era
    }

    fn hear(&mut self, number: u64, report: Report) -> Option<News> {
        let open = self.open.get_mut(&number)?;
        let outcome = match report {
            Report::Message(line) => return Some(News::Message(line)),
            Report::Answer(line) => {
                match open.role {
                    Role::Request(Kind::List(List::Tools)) if open.is_new_era => self.mirror.learn(&line),
                    Role::Request(Kind::Ping) => self.session.is_back.notify_waiters(),
                    _ => {}
                }
                (open.role, open.id) = (Role::Other, None);
                self.shut.remove(&number);
                return Some(News::Message(line));
            }
            Report::Lost(fault) => {
                let is_current = open.role == Role::Pushes || open.start == self.starts;
                return Some(News::Failed(Failure {
                    id: None,
                    fault,
                    body: String::new(),
                    unsent: None,
                    is_current,
                }));
            }
            Report::Done(outcome) => outcome,
        };
        self.shut.remove(&number);
        let mut open = self.open.remove(&number)?;
        let shut_for_calls = self.shut_for_calls.take_if(|_| open.role == Role::Initialized);
        match outcome {
            Err((Trouble { fault, body, .. }, unsent))
                if open.role != Role::Initialized || fault.is_outage() =>
            {
                let is_current = open.start == self.starts && open.role != Role::Other;
                Some(News::Failed(Failure { id: open.id.take(), fault, body, unsent, is_current }))
            }
            _ if open.role == Role::Initialized => {
                self.follow_pushes(shut_for_calls);
                Some(News::SessionOpened { has_id: self.session.id.get().is_some() })
            }
            _ => None,
        }
    }

    fn follow_pushes(&mut self, shut: Option<watch::Sender<()>>) {
        self.open.retain(|_, open| open.role != Role::Pushes);
        let exchange = self.exchange();
        let (number, task) =
            (exchange.number, tokio::spawn(async move { exchange.follow_pushes(shut).await }));
        let open = Open {
            role: Role::Pushes,
            id: None,
            start: self.starts,
            is_new_era: false,
            wanted: None,
            task: task.abort_handle(),
        };
        self.open.insert(number, open);
    }
}

/// What a message waits for before it is posted.
struct Queue {
    gate: Option<watch::Receiver<()>>,
    /// Only for a call: the gate for calls, and the limit on how many are in flight.
    turns: Option<(watch::Receiver<()>, Arc<Semaphore>)>,
}

/// A request that is cancelled while it waits is never posted.
async fn run(
    exchange: &Exchange,
    post: Post,
    role: Role,
    Queue { gate, turns }: Queue,
    mut cancelled: oneshot::Receiver<()>,
) -> Result<(), (Trouble, Option<Vec<u8>>)> {
    let wait = async {
        if let Some(mut gate) = gate {
            let _ = gate.changed().await;
        }
        let (mut gate, turns) = turns?;
        let _ = gate.changed().await;
        turns.acquire_owned().await.ok()
    };
    let _turn = tokio::select! {
        biased;
        _ = &mut cancelled => return Ok(()),
        turn = wait => turn,
    };
    let work = async {
        if role == Role::Request(Kind::Listen) {
            exchange.listen(&post).await
        } else {
            exchange.deliver(&post).await
        }
    };
    let given_up = async {
        let _ = cancelled.await;
        sleep(if post.mirrored.is_some() { Duration::ZERO } else { AFTER_CANCELLATION }).await;
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        () = given_up => Ok(()),
    };
    outcome.map_err(|trouble| {
        let unsent = trouble.fault.is_unsent().then(|| post.line.into());
        (trouble, unsent)
    })
}
