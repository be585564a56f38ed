//! The traffic between one client and whichever process its server has.
//!
//! | File | Deals with |
//! |---|---|
//! | `client` | What the client writes |
//! | `holding` | Sending a request, holding it, and ending its wait as the policy says |
//! | `server` | What the server writes |
//! | `lifecycle` | Starting a process, and its end |
//! | `replay` | Setting up a new process as the client had set up the old one |
//! | `watchdog` | Probes, and a process that is silent |
//! | `facts` | What the policy is told of all that |
//!
//! A call that has been sent has no line any more, so that nothing here could send it again.

mod client;
mod facts;
mod holding;
mod lifecycle;
mod replay;
mod server;
mod watchdog;

pub use lifecycle::Cut;
use serde_json::Value;

use self::lifecycle::{FailedStarts, Outage};
use super::changes::Changes;
use super::clients::{AgentConfigs, Client};
use super::held::Held;
use super::memory::Memory;
use super::messages::Effect;
use super::probes::Probing;
use super::process::{Process, Stage};
use super::server_requests::ServerRequests;
use super::services::Services;
use super::session::Session;
use crate::lines::Splitter;
use crate::policy::types::Millis;

pub struct Link {
    /// Our own ids begin with it.
    mark: String,
    ids: u64,
    /// How many requests the client has made.
    requests: u64,
    mode: Mode,
    configs: AgentConfigs,
    client: Client,
    client_lines: Splitter,
    client_has_closed: bool,
    /// It has sent `server/discover`, so it can speak the new era.
    client_has_discovered: bool,
    /// When a signal that normally ends a process last went to the server, in real time, unless the client has asked anything since.
    signalled_at: Option<u64>,
    held: Held,
    session: Session,
    changes: Changes,
    server_requests: ServerRequests,
    memory: Memory,
    probing: Probing,
    process: Process,
    /// How many processes have been started.
    starts: u32,
    failed_starts: FailedStarts,
    /// From a process's end until the next is up.
    outage: Option<Outage>,
    /// The latest process is a repair, and has yet to come up or fail.
    is_repairing: bool,
    /// Why the process may be ended though it has calls.
    cut: Option<Cut>,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Supervised,
    /// The client has sent requests that can't be followed. Bytes pass, and the server's end is the shim's.
    Plain,
    /// The server's stdin is closed, and its end is the shim's.
    Closed {
        was_plain: bool,
    },
    Exited,
}

impl Link {
    /// The first process has been started.
    pub fn new(seed: u64, memory: Memory, configs: AgentConfigs) -> Self {
        Self {
            mark: format!("mcpmend-{seed:x}-"),
            ids: 0,
            requests: 0,
            mode: Mode::Supervised,
            configs,
            client: Client::default(),
            client_lines: Splitter::default(),
            client_has_closed: false,
            client_has_discovered: false,
            signalled_at: None,
            held: Held::default(),
            session: Session::default(),
            changes: Changes::default(),
            server_requests: ServerRequests::default(),
            probing: if memory.dies_of_probes() { Probing::Fatal } else { Probing::Untried },
            memory,
            process: Process::new(Stage::Opening, 0),
            starts: 1,
            failed_starts: FailedStarts::default(),
            outage: None,
            is_repairing: false,
            cut: None,
        }
    }

    pub fn is_supervised(&self) -> bool {
        self.mode == Mode::Supervised
    }

    pub fn is_plain(&self) -> bool {
        matches!(self.mode, Mode::Plain | Mode::Closed { was_plain: true })
    }

    /// Whether any line may pass before its end has come.
    fn streams(&self) -> bool {
        self.is_plain() && !self.server_requests.are_renamed()
    }

    /// Does all that is due.
    pub fn tend(&mut self, services: &mut Services) {
        let is_stranded = services.runner.stranded().is_some();
        self.end_setup(services);
        self.send_probes(services);
        self.pass_held(services);
        self.watch_silence(services);
        if self.client_has_closed && matches!(self.mode, Mode::Supervised | Mode::Plain) {
            self.mode = Mode::Closed { was_plain: self.is_plain() };
            services.out.write_to_server(self.client_lines.take());
            services.out.effects.push(Effect::CloseServer);
        }
        services.out.effects.extend(self.memory.take_change().map(Effect::Remember));
        if self.process.stage == Stage::Down && (is_stranded || !self.is_supervised()) {
            self.exit(services);
        }
    }

    fn exit(&mut self, services: &mut Services) {
        if std::mem::replace(&mut self.mode, Mode::Exited) != Mode::Exited {
            services.out.effects.push(Effect::Exit);
        }
    }

    /// On the shim's clock.
    pub fn next_timer(&self, services: &Services) -> Option<Millis> {
        let Process { setup_ends, roots_apply_until, silence, .. } = &self.process;
        let trial = self.trial_ends().filter(|end| *end > services.clock.now());
        [
            *setup_ends,
            *roots_apply_until,
            silence.next_examination(),
            trial,
            self.next_probe(services),
            self.second_probe_at(services),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// In real time, as the client waits.
    pub fn next_promise(&self) -> Option<u64> {
        let deadline = self.held.first().and_then(|first| self.deadline_of(first));
        deadline.into_iter().chain(self.held.next_report()).min()
    }

    fn own_id(&mut self) -> Value {
        self.ids += 1;
        format!("{}{}", self.mark, self.ids).into()
    }
}
