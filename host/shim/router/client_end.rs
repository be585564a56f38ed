//! The client's end of a shim: what is known of the client, and the answers that the shim gives it in the server's place.

use serde_json::Value;

use super::server::Server;
use crate::limits::MAX_NAME_BYTES;
use crate::lines::Splitter;
use crate::mcp::{self, Kind, List, Message, Request, write};
use crate::shim::changes::{ChangeSet, Changes};
use crate::shim::clients::{AgentConfigs, Client};
use crate::shim::held::Pending;
use crate::shim::memory::Recalled;
use crate::shim::messages::{Effect, Exit};
use crate::shim::services::Services;
use crate::shim::session::Session;
use crate::text::shorten;

/// If the server exits within this many milliseconds of a signal from the client, the client is taken to have ended it.
const DISMISSAL: u64 = 30_000;

/// A shim can't catch this signal to pass it on, so a server that dies of it was not ended by its client.
const SIGKILL: i32 = 9;

/// A client that lists a server's resources as it connects does so within this many milliseconds of its handshake.
const CONNECTING: u64 = 2000;

pub struct ClientEnd {
    pub lines: Splitter,
    pub session: Session,
    pub changes: Changes,
    mode: Mode,
    configs: AgentConfigs,
    agent: Client,
    /// What the client has called itself.
    pub name: Option<String>,
    has_closed: bool,
    /// When the client last sent a handshake, in real time.
    greeted_at: u64,
    /// The client has sent `server/discover`, so it can speak the new era of the protocol.
    has_discovered: bool,
    /// When a signal that normally ends a process last went to the server, in real time. The client's next request clears it.
    signalled_at: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Supervised,
    /// The client has sent requests that the shim can't track. The shim only relays, and exits when the server does.
    Plain,
    /// The client has closed its end, and the shim has closed the server's stdin. The shim exits when the server does.
    Closed {
        was_plain: bool,
    },
    Exited,
}

impl ClientEnd {
    pub fn new(configs: AgentConfigs) -> Self {
        Self {
            lines: Splitter::default(),
            session: Session::default(),
            changes: Changes::default(),
            mode: Mode::Supervised,
            configs,
            agent: Client::default(),
            name: None,
            has_closed: false,
            greeted_at: 0,
            has_discovered: false,
            signalled_at: None,
        }
    }

    /// The limits and habits of the agent that the client has named itself as.
    pub fn agent(&self) -> Client {
        self.agent
    }

    pub fn is_supervised(&self) -> bool {
        self.mode == Mode::Supervised
    }

    pub fn is_plain(&self) -> bool {
        matches!(self.mode, Mode::Plain | Mode::Closed { was_plain: true })
    }

    /// Whether the client's requests may be held. Once they may not, each is sent or answered at once.
    /// A script may close its end right after its last request, which must not fail only because the server is lazy.
    pub fn can_wait(&self, server: &Server) -> bool {
        self.is_supervised() && (!self.has_closed || server.is_put_off())
    }

    /// Whether the client takes this refusal of its `initialize` as its cue to use the new era, with the same process.
    pub fn goes_on_in_new_era(&self, refusal: &Message<'_>) -> bool {
        self.has_discovered && refusal.refuses_version()
    }

    /// Learns what a new request shows of the client.
    pub fn asked(&mut self, request: &Request, now: u64) {
        self.signalled_at = None;
        if request.kind.is_handshake() {
            self.greeted_at = now;
        }
        self.has_discovered |= request.kind == Kind::Discover;
        if !self.session.has_handshake()
            && let Some(name) = request.params().client_name()
        {
            self.agent = Client::named(name, self.configs);
            self.name = Some(shorten(name, MAX_NAME_BYTES));
        }
    }

    pub fn stop_supervising(&mut self) {
        self.mode = Mode::Plain;
    }

    pub fn signalled(&mut self, now: u64) {
        self.signalled_at = Some(now);
    }

    /// Says whether the client has brought about this exit with a signal. One signal accounts for one exit.
    pub fn take_dismissal(&mut self, exit: &Exit, now: u64) -> bool {
        self.signalled_at.take().is_some_and(|at| now < at + DISMISSAL) && exit.signal != Some(SIGKILL)
    }

    /// Whether the client has closed its end, or has just sent a signal that ends a process.
    pub fn is_leaving(&self) -> bool {
        self.has_closed || self.signalled_at.is_some()
    }

    pub fn closed(&mut self) {
        self.has_closed = true;
    }

    /// Closes the server's stdin if the client has closed its end. Call it only while no request is held.
    pub fn pass_on_close(&mut self, services: &mut Services) {
        if self.has_closed && matches!(self.mode, Mode::Supervised | Mode::Plain) {
            self.mode = Mode::Closed { was_plain: self.is_plain() };
            services.out.write_to_server(self.lines.take());
            services.out.effects.push(Effect::CloseServer);
        }
    }

    /// Ends the shim, and with it the client's connection.
    pub fn exit(&mut self, services: &mut Services) {
        if std::mem::replace(&mut self.mode, Mode::Exited) != Mode::Exited {
            services.out.effects.push(Effect::Exit);
        }
    }

    /// What this request had at the server's last good start, if the client may be given that.
    pub fn recall(&self, Pending { request, arrived, .. }: &Pending, server: &Server) -> Option<Recalled> {
        match request.kind {
            _ if !self.session.has_handshake() && self.agent.requires_server() => None,
            _ if !server.is_put_off() => self.session.recall(request, &server.memory).map(Recalled::Result),
            _ if server.process.is_listening() && self.session.has_handshake() => None,
            // Resources are data. A later list of them is the model's own question, and needs a true answer.
            Kind::List(List::Resources) if *arrived > self.greeted_at + CONNECTING => None,
            _ => self.session.recall_faithfully(request, &server.memory),
        }
    }

    pub fn repeat(&mut self, request: Request, recalled: Recalled, server: &Server, services: &mut Services) {
        match recalled {
            Recalled::Refusal(error) => {
                services.out.write_to_client(write::servers_error(&request.id, &error))
            }
            Recalled::Result(result) => {
                self.session.has_unchecked_tools |=
                    server.is_put_off() && request.kind == Kind::List(List::Tools);
                self.answer(&request, &result, services);
            }
        }
    }

    /// Answers in the server's place. The session takes note, so that the next process is set up to match.
    pub fn answer(&mut self, request: &Request, result: &str, services: &mut Services) {
        let line = write::result(&request.id, result);
        let is_amended = request.kind.is_handshake() && services.announces_lists();
        services.out.write_to_client(if is_amended { mcp::with_list_changes(&line) } else { line });
        self.session.answered_for_server(request, result);
    }

    /// Call it when the server has refused a request. If that is a subscription to changes of its lists which the shim has
    /// promised, the shim keeps it open itself, and returns true.
    pub fn take_over_listening(&mut self, id: &Value, services: &mut Services) -> bool {
        let Some(request) = self.session.listens_for_lists(id).filter(|_| services.announces_lists()) else {
            return false;
        };
        let acknowledgement = write::acknowledged(&request.id, &request.params().notifications);
        if self.session.acknowledge(id) {
            services.out.write_to_client(acknowledgement);
        }
        true
    }

    /// A tool call fails with a result, which every agent shows its model. A client that has asked for a task can take only
    /// a task or an error, so it gets a JSON-RPC error, as any other request does.
    pub fn fail(&self, request: &Request, words: String, services: &mut Services) {
        let is_new_era = self.session.envelope().is_some() || request.params().envelope().is_some();
        services.out.write_to_client(match request.kind {
            Kind::ToolCall if !request.wants_task => write::failed_tool_call(&request.id, &words, is_new_era),
            _ => write::error(&request.id, write::INTERNAL_ERROR, &words),
        });
    }

    /// The changes that the error for this request is to tell of. Only the error of the model's own call reaches the model.
    /// They stay untold if the client may have dropped the call.
    pub fn take_news_for(&mut self, pending: &Pending, services: &Services) -> ChangeSet {
        if !pending.is_models_call {
            return ChangeSet::new();
        }
        let (changes, now) = (self.changes.for_call(pending.arrived), services.clock.real());
        if !self.agent.may_have_dropped(now - pending.arrived) {
            self.changes.mark_told(now);
        }
        changes
    }
}
