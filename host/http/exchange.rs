//! One message on its way to the server, and all that comes back for it. Each exchange is a task of its own.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, Response, StatusCode};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use super::endpoint::{Endpoint, Trouble, start_of};
use super::events::{Cursor, Events};
use super::mirror::PROTOCOL_HEADER;
use crate::json::members;
use crate::mcp::{Fault, Message, is_same_id, write};

const SESSION_HEADER: &str = "mcp-session-id";
const ANY_ANSWER: &str = "application/json, text/event-stream";
pub const EVENT_STREAM: &str = "text/event-stream";

/// A message is held whole, as those of several streams must not mix.
const LONGEST_MESSAGE: usize = 512 << 20;

/// The pause before a stream is opened again, unless the server names one. It doubles while that brings nothing.
const USUAL_PAUSE: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// A stream that has been open for this long has worked, even if nothing came on it.
const LASTING: Duration = Duration::from_secs(10);

/// How long the rest of a broken stream is asked for, while the server can't be reached.
const RESUME_PATIENCE: Duration = Duration::from_secs(25);

/// How often the rest of a broken stream is asked for, while the server is there and turns that down. The pauses double.
const RESUME_REFUSALS: u32 = 5;

/// The longest `Retry-After` that is waited out for the rest of a stream.
const LONGEST_ASKED_WAIT: Duration = Duration::from_secs(60);

/// How long a stream is still read after its answer. A connection can be used again only once it has been read to its end.
const AFTER_ANSWER: Duration = Duration::from_secs(1);

/// Some servers send the head of a stream only with its first event, so calls wait for that no longer than this.
const STREAM_PATIENCE: Duration = Duration::from_millis(500);

/// What the answer to an `initialize` has settled. In the new era it stays empty.
#[derive(Default)]
pub struct Session {
    pub id: OnceLock<HeaderValue>,
    protocol: OnceLock<HeaderValue>,
    /// The server has answered again after a break, so the stream for its pushes need not wait any longer.
    pub is_back: Notify,
}

/// From an exchange to its transport.
pub enum Report {
    /// A line that is not the answer.
    Message(Vec<u8>),
    Answer(Vec<u8>),
    /// News of the server that is no request's failure, as when the stream for its pushes can't be opened again.
    Lost(Fault),
    /// The last report. A failure comes with the line, if the server has certainly not run that.
    Done(Result<(), (Trouble, Option<Vec<u8>>)>),
}

pub struct Exchange {
    pub endpoint: Arc<Endpoint>,
    pub session: Arc<Session>,
    pub number: u64,
    pub reports: mpsc::Sender<(u64, Report)>,
}

/// What is posted.
pub struct Post {
    pub line: Bytes,
    /// The id, if the message is a request.
    pub id: Option<Value>,
    /// The headers that repeat parts of the body, if the message is of the new era.
    pub mirrored: Option<HeaderMap>,
    pub opens_session: bool,
    pub is_call: bool,
}

impl Session {
    pub fn headers(&self) -> HeaderMap {
        let all = [(SESSION_HEADER, &self.id), (PROTOCOL_HEADER, &self.protocol)];
        all.into_iter()
            .filter_map(|(name, value)| Some((name.try_into().ok()?, value.get()?.clone())))
            .collect()
    }

    fn learn_protocol(&self, result: &RawValue) -> Option<()> {
        let version: String =
            serde_json::from_str(members(result.get()).get("protocolVersion")?.get()).ok()?;
        self.protocol.set(version.try_into().ok()?).ok()
    }
}

impl Exchange {
    pub async fn report(&self, report: Report) {
        let _ = self.reports.send((self.number, report)).await;
    }

    /// Posts a message once. If the stream of its answer breaks, only the rest of that is asked for.
    pub async fn deliver(&self, post: &Post) -> Result<(), Trouble> {
        let mut response = self.post(post).await?;
        if post.opens_session
            && let Some(id) = response.headers().get(SESSION_HEADER)
        {
            let _ = self.session.id.set(id.clone());
        }
        // A server of the old era may answer on its other stream. For a handshake there is none yet.
        let is_put_off = response.status() == StatusCode::ACCEPTED && self.session.protocol.get().is_some();
        if is_put_off || (post.id.is_none() && !post.line.trim_ascii_start().starts_with(b"[")) {
            return Ok(());
        }
        let mut cursor = Cursor::default();
        while !self.read(response, Some(post), &mut cursor).await? && post.id.is_some() {
            response = self.resume(&cursor).await.ok_or(Fault::Broken)?;
        }
        Ok(())
    }

    /// Keeps a `subscriptions/listen` open until the server answers it. A gateway may cut it at any time.
    pub async fn listen(&self, post: &Post) -> Result<(), Trouble> {
        let mut idle_rounds = 0;
        loop {
            let (response, opened) = (self.post(post).await?, Instant::now());
            if self.read(response, Some(post), &mut Cursor::default()).await? {
                return Ok(());
            }
            idle_rounds = if opened.elapsed() >= LASTING { 0 } else { idle_rounds + 1 };
            sleep(pause(None, idle_rounds)).await;
        }
    }

    /// Keeps the stream open on which a server of the old era pushes messages, if it offers one. Each break is reported once.
    /// Calls wait for as long as `shut` exists. It is dropped once the server has answered the first GET, or has had time to.
    pub async fn follow_pushes(&self, mut shut: Option<watch::Sender<()>>) {
        let (mut cursor, mut idle_rounds, mut has_opened, mut is_broken) =
            (Cursor::default(), 0, false, false);
        loop {
            idle_rounds += 1;
            let shut = shut.take();
            let release = async {
                sleep(STREAM_PATIENCE).await;
                drop(shut);
                std::future::pending().await
            };
            let outcome = tokio::select! {
                outcome = self.get(&cursor) => outcome,
                never = release => never,
            };
            let asked = outcome.as_ref().err().map_or(Duration::ZERO, |trouble| asked_wait(&trouble.fault));
            match outcome {
                Ok(response) => {
                    let (opened, last_id) = (Instant::now(), cursor.id.clone());
                    if self.read(response, None, &mut cursor).await.is_err() {
                        return;
                    }
                    idle_rounds *= u32::from(opened.elapsed() < LASTING && cursor.id == last_id);
                    (has_opened, is_broken) = (true, false);
                }
                Err(trouble) if !has_opened && !trouble.fault.is_unsent() => return,
                Err(trouble) => match self.confirmed(trouble, false).await.fault {
                    Fault::SessionLost => return self.report(Report::Lost(Fault::SessionLost)).await,
                    // A gateway may fail this stream alone, so only a failed ping shows that the server is away.
                    fault if fault.is_passing() && !std::mem::replace(&mut is_broken, true) => {
                        if let Some(Trouble { fault, .. }) =
                            self.ask("ping").await.filter(|it| it.fault.is_passing())
                        {
                            self.report(Report::Lost(fault)).await;
                        }
                    }
                    // The server no longer has that event, so the stream begins anew.
                    fault if fault.status() == Some(400) && cursor.id.take().is_some() => {}
                    // With 409 it has yet to notice that the last stream is gone.
                    fault if fault.is_refusal() && !matches!(fault.status(), Some(409 | 429)) => return,
                    _ => {}
                },
            }
            let wait = pause(cursor.retry, idle_rounds).max(asked);
            let _ = timeout(wait, self.session.is_back.notified()).await;
        }
    }

    async fn post(&self, post: &Post) -> Result<Response, Trouble> {
        match self.post_line(post.line.clone(), post.mirrored.clone()).await {
            // The request has been taken, so no failure from here on may count as a reason to send it again.
            Err(Trouble { see_other: Some(url), .. }) => {
                let mut headers = self.session.headers();
                headers.insert(ACCEPT, HeaderValue::from_static(ANY_ANSWER));
                self.endpoint
                    .send(self.endpoint.request_at(url, Method::GET, headers))
                    .await
                    .map_err(|_| Fault::Broken.into())
            }
            Err(trouble) if post.mirrored.is_none() => Err(self.confirmed(trouble, post.is_call).await),
            outcome => outcome,
        }
    }

    /// Makes a request with no effect, and returns any trouble with it.
    async fn ask(&self, method: &str) -> Option<Trouble> {
        let request =
            json!({ "jsonrpc": "2.0", "id": format!("mcpmend-{}-{method}", self.number), "method": method });
        match self.post_line(request.to_string().into(), None).await {
            Ok(answer) => {
                start_of(answer).await;
                None
            }
            Err(trouble) => Some(trouble),
        }
    }

    async fn post_line(&self, line: Bytes, mirrored: Option<HeaderMap>) -> Result<Response, Trouble> {
        let mut headers = mirrored.unwrap_or_else(|| self.session.headers());
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ACCEPT, HeaderValue::from_static(ANY_ANSWER));
        self.endpoint.send(self.endpoint.request(Method::POST, headers).body(line)).await
    }

    async fn get(&self, cursor: &Cursor) -> Result<Response, Trouble> {
        let mut headers = self.session.headers();
        headers.insert(ACCEPT, HeaderValue::from_static(EVENT_STREAM));
        cursor.id.iter().for_each(|id| drop(headers.insert("last-event-id", id.clone())));
        let response = self.endpoint.send(self.endpoint.request(Method::GET, headers)).await?;
        if is_event_stream(&response) { Ok(response) } else { Err(Fault::NotMcp.into()) }
    }

    /// Servers refuse a session that they don't know with 404 or with 400, and a bad request with either too. It was the
    /// session if two other requests are refused too. One is not enough, as a server may turn down a ping in the same way.
    async fn confirmed(&self, trouble: Trouble, is_call: bool) -> Trouble {
        let is_refused = |trouble: &Trouble| {
            matches!(trouble.fault.status(), Some(400 | 404))
                && Message::parse(&trouble.body).and_then(|it| it.error_code()) != Some(write::NO_SUCH_METHOD)
        };
        if self.session.id.get().is_none() || !is_refused(&trouble) {
            return trouble;
        }
        let second = match self.ask("ping").await {
            Some(first) if is_refused(&first) => self.ask("tools/list").await,
            first => first,
        };
        match second {
            Some(second) if is_refused(&second) && (!is_call || trouble.is_like(&second)) => {
                return Trouble { fault: Fault::SessionLost, ..trouble };
            }
            // The call has had a refusal of its own, perhaps after it had run, and the session was lost only then.
            Some(second) if is_refused(&second) => self.report(Report::Lost(Fault::SessionLost)).await,
            Some(second) if !is_call && second.fault.is_passing() => return second,
            _ => {}
        }
        trouble
    }

    /// None if the stream has no event to go on from, or the server does not give the rest.
    async fn resume(&self, cursor: &Cursor) -> Option<Response> {
        cursor.id.as_ref().filter(|_| self.session.protocol.get().is_some())?;
        let (began, mut asked, mut refusals) = (Instant::now(), Duration::ZERO, 0);
        while began.elapsed() < RESUME_PATIENCE && asked <= LONGEST_ASKED_WAIT && refusals < RESUME_REFUSALS {
            let least = if refusals > 0 { pause(None, refusals) } else { Duration::ZERO };
            sleep(pause(cursor.retry, 0).max(least).max(asked)).await;
            let fault = match self.get(cursor).await {
                Ok(response) => return Some(response),
                Err(trouble) => trouble.fault,
            };
            match fault.status() {
                Some(408 | 429 | 500) => refusals += 1,
                // With 409 the server has yet to notice that the last stream is gone.
                status if fault.is_passing() || status == Some(409) => {}
                _ => break,
            }
            asked = asked_wait(&fault);
        }
        None
    }

    /// Reports each message of a response, and says whether the answer to the `post` was among them.
    async fn read(
        &self,
        mut response: Response,
        post: Option<&Post>,
        cursor: &mut Cursor,
    ) -> Result<bool, Trouble> {
        if !is_event_stream(&response) {
            return self.read_json(response, post).await.map(|()| true);
        }
        let (mut events, mut ends) = (Events::default(), None);
        loop {
            let chunk = match ends {
                Some(end) => tokio::time::timeout_at(end, response.chunk()).await.unwrap_or(Ok(None)),
                None => response.chunk().await,
            };
            let Ok(Some(chunk)) = chunk else { return Ok(ends.is_some()) };
            let mut rest = &chunk[..];
            while let Some(data) = events.next(&mut rest, cursor) {
                if self.pass_on(data, post).await.unwrap_or(false) {
                    ends = Some(Instant::now() + AFTER_ANSWER);
                }
            }
            if events.pending() > LONGEST_MESSAGE {
                return Err(Fault::TooLarge.into());
            }
        }
    }

    async fn read_json(&self, mut response: Response, post: Option<&Post>) -> Result<(), Trouble> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|_| Fault::Broken)? {
            body.extend(chunk);
            if body.len() > LONGEST_MESSAGE {
                return Err(Fault::TooLarge.into());
            }
        }
        match self.pass_on(body, post).await {
            Ok(is_answer) if is_answer || post.is_none_or(|post| post.id.is_none()) => Ok(()),
            outcome => Err(Trouble { body: outcome.err().unwrap_or_default(), ..Fault::NotMcp.into() }),
        }
    }

    /// Says whether the data is the answer to the `post`. If it is no message for the client, its start is the error.
    async fn pass_on(&self, data: Vec<u8>, post: Option<&Post>) -> Result<bool, String> {
        let (line, wanted) = (into_line(data), post.and_then(|post| post.id.as_ref()));
        let text = String::from_utf8_lossy(&line);
        let is_answer = match Message::read(&text) {
            Some(message) if message.method.is_some() => false,
            Some(message) if message.is_answer() => {
                let is_answer =
                    wanted.zip(message.id.as_ref()).is_some_and(|(wanted, id)| is_same_id(wanted, id));
                let opens_session = is_answer && post.is_some_and(|post| post.opens_session);
                message
                    .result
                    .filter(|_| opens_session)
                    .and_then(|result| self.session.learn_protocol(result));
                is_answer
            }
            // Version 2025-03-26 lets a server send its messages in a batch.
            None if let Ok(batch) = serde_json::from_str::<Vec<&RawValue>>(&text) => {
                if post.is_some() && wanted.is_none() {
                    false
                } else {
                    let mut has_answer = false;
                    for part in batch.into_iter().filter(|part| part.get().starts_with('{')) {
                        has_answer |= Box::pin(self.pass_on(part.get().into(), post)).await.unwrap_or(false);
                    }
                    return Ok(has_answer);
                }
            }
            _ => return Err(text.chars().take(4096).collect()),
        };
        self.report(if is_answer { Report::Answer(line) } else { Report::Message(line) }).await;
        Ok(is_answer)
    }
}

pub fn is_event_stream(response: &Response) -> bool {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    kind.is_some_and(|kind| kind.to_ascii_lowercase().starts_with(EVENT_STREAM))
}

/// What the server has asked for with `Retry-After`.
fn asked_wait(fault: &Fault) -> Duration {
    Duration::from_millis(fault.retry_after().unwrap_or(0))
}

fn pause(wanted: Option<Duration>, idle_rounds: u32) -> Duration {
    let least = wanted.unwrap_or(USUAL_PAUSE).max(SHORTEST_PAUSE);
    least.max((least * (1 << idle_rounds.saturating_sub(1).min(10))).min(LONGEST_PAUSE))
}

/// JSON can have a line end only between its tokens, where a space means the same.
fn into_line(mut data: Vec<u8>) -> Vec<u8> {
    data.truncate(data.trim_ascii_end().len());
    if data.starts_with("\u{feff}".as_bytes()) {
        data.drain(..3);
    }
    let mut from = 0;
    while let Some(end) = memchr::memchr2(b'\r', b'\n', &data[from..]) {
        from += end;
        data[from] = b' ';
    }
    data.push(b'\n');
    data
}
