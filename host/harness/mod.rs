//! A pane, a simulated CLI and a fake clock: a day of an agent's life, in about a second.
//!
//! The policy is the real component, in wasmtime, behind the real guard rails.
//!
//! ```
//! use mcpmend::harness::{Harness, SECOND, Server};
//! use mcpmend::policy::Runtime;
//!
//! let policy = Runtime::new(None)?.builtin()?; // or `.load(&std::fs::read("mine.wasm")?)?`
//! let mut agent = Harness::new(policy).with(Server::stdio("db").failing(1)).start();
//! agent.say("call db");
//! agent.run_for(5 * SECOND);
//!
//! assert_eq!(agent.reconnects("db").len(), 1);
//! assert_eq!(agent.calls(), [true]);
//! # Ok::<(), mcpmend::policy::LoadError>(())
//! ```

mod check;
mod cli;
mod server;
mod shim;
mod timeline;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

pub use check::{Finding, Verdict, check, check_with};
pub use server::Server;
pub use timeline::{Prompt, Seen};

use self::cli::{Cli, World};
use crate::claude::config::{Configs, Entry, Fingerprint};
use crate::claude::frames::user_message;
use crate::claude::{Invocation, STREAM_JSON_ARGS};
use crate::journal::{Journal, Recorder};
use crate::pane::{Effect, Input, Pane, Report};
use crate::policy::types::Millis;
use crate::policy::{Cost, Policy, PolicyFault, PolicySlot};
use crate::runner::{News, Now, Trial};
use crate::settings::Settings;
use crate::status::{HealOutcome, PaneStatus, ServerStatus};

/// The harness counts in milliseconds.
pub const SECOND: Millis = 1000;
/// Sixty seconds.
pub const MINUTE: Millis = 60 * SECOND;
/// Sixty minutes.
pub const HOUR: Millis = 60 * MINUTE;

/// One simulated agent, with the settings of the `mcpmend` commands. Its servers have no shims.
///
/// The prompt `call NAME` makes it call that server, `call NAME MILLIS` makes that a long call,
/// `work MILLIS` is a long turn, and `fail` ends in an error result.
pub struct Harness {
    pane: Pane,
    slot: Arc<PolicySlot>,
    invocation: Invocation,
    world: World,
    cli: Option<Cli>,
    spawns: u64,
    to_cli: Vec<u8>,
    to_client: Vec<u8>,
    recorder: Recorder,
    journal: String,
    peak: Cost,
}

impl Harness {
    /// Nothing runs until [`Self::start`].
    pub fn new(policy: Arc<Policy>) -> Self {
        let slot = Arc::new(PolicySlot::default());
        slot.install([policy]);
        let mut pane = Pane::new(slot.clone(), Settings::standalone().into(), false, 1);
        pane.record_steps();
        Self {
            pane,
            slot,
            invocation: Invocation::new("claude", "/project").args(STREAM_JSON_ARGS),
            world: World::default(),
            cli: None,
            spawns: 0,
            to_cli: Vec::new(),
            to_client: Vec::new(),
            recorder: Recorder::default(),
            journal: String::new(),
            peak: Cost::default(),
        }
    }

    /// Adds a server to the project's `.mcp.json`.
    #[must_use]
    pub fn with(mut self, server: Server) -> Self {
        self.add(server);
        self
    }

    /// Changes the settings.
    #[must_use]
    pub fn settings(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        self.configure(change);
        self
    }

    /// Changes how the CLI is started, say to set `CLAUDE_CODE_SHELL_PREFIX`.
    #[must_use]
    pub fn invocation(mut self, change: impl FnOnce(Invocation) -> Invocation) -> Self {
        self.invocation = change(self.invocation);
        self
    }

    /// Simulates a CLI that does not say why a call has failed, with no state frames and no list of permission rules.
    #[must_use]
    pub fn old_cli(mut self) -> Self {
        self.world.is_old = true;
        self
    }

    /// Starts the CLI.
    #[must_use]
    pub fn start(mut self) -> Self {
        self.respawn();
        self
    }

    /// Ends the CLI, if one runs, and starts another, as an embedder might. That is a new session, which nothing
    /// that the client wrote to the old CLI reaches.
    pub fn respawn(&mut self) {
        self.spawn(self.invocation.clone());
    }

    /// The CLI exits.
    pub fn exit(&mut self) {
        if self.cli.take().is_some() {
            self.feed(Input::Exited(self.spawns));
        }
    }

    /// Sends a prompt.
    pub fn say(&mut self, prompt: &str) {
        self.client_writes(user_message(prompt).as_bytes());
    }

    /// Sends a control request, such as `{"subtype":"interrupt"}`.
    pub fn request(&mut self, request: Value) {
        let id = format!("client-{}", self.to_cli.len());
        self.client_writes(
            format!("{}\n", json!({ "type": "control_request", "request_id": id, "request": request }))
                .as_bytes(),
        );
    }

    /// The client writes any bytes.
    pub fn client_writes(&mut self, bytes: &[u8]) {
        self.feed(Input::Client(bytes));
    }

    /// The client closes the CLI's stdin.
    pub fn client_closes(&mut self) {
        self.feed(Input::ClientClosed);
    }

    /// The latest spawn writes any bytes.
    pub fn cli_writes(&mut self, bytes: &[u8]) {
        self.feed(Input::Cli { spawn: self.spawns, bytes });
    }

    /// Lets time pass.
    pub fn run_for(&mut self, span: Millis) {
        let end = self.world.now + span;
        loop {
            while let Some(line) = self.cli.as_mut().and_then(|cli| cli.next_line(&mut self.world)) {
                self.cli_writes(line.as_bytes());
            }
            let deadline = self.pane.view().deadline();
            let next = [self.cli.as_ref().and_then(Cli::deadline), deadline].into_iter().flatten().min();
            let Some(next) = next.filter(|&next| next <= end) else { break };
            self.world.now = self.world.now.max(next);
            if deadline == Some(next) {
                self.feed(Input::Tick);
            }
        }
        self.world.now = end;
    }

    /// Time passes while nothing runs, as on a machine that sleeps.
    pub fn sleep_for(&mut self, span: Millis) {
        self.world.now += span;
        self.feed(Input::Tick);
    }

    /// Time passes while the client does not read, so that nothing of the CLI's arrives.
    pub fn block_for(&mut self, span: Millis) {
        self.feed(Input::Blocked(true));
        self.world.now += span;
        self.feed(Input::Blocked(false));
    }

    /// Decides the fate of the CLI's answers from now on. `fate` gets a request's subtype, and gives
    /// the delay of each copy of its answer: none to lose it, two to repeat it.
    pub fn deliver_answers(&mut self, fate: impl FnMut(&str) -> Vec<Millis> + 'static) {
        self.world.fate = Some(Box::new(fate));
    }

    /// A server, to change its behaviour.
    ///
    /// # Panics
    ///
    /// If there is none of that name.
    pub fn server(&mut self, name: &str) -> &mut Server {
        self.world.servers.iter_mut().find(|server| server.name == name).expect("no such simulated server")
    }

    /// Adds a server to `.mcp.json`. A running CLI does not see it until it is loaded.
    pub fn add(&mut self, server: Server) {
        self.world.servers.push(server);
    }

    /// Approves `.mcp.json` as it is now.
    pub fn approve(&mut self) {
        let fingerprints = self.configs().entries.iter().map(Entry::fingerprint).collect();
        self.feed(Input::Approved(fingerprints));
    }

    /// Asks for these names to be loaded, as `mcpmend sync` does.
    pub fn load(&mut self, names: &[&str]) {
        self.feed(Input::Load(names.iter().map(|&name| name.into()).collect()));
    }

    /// Changes the settings while the agent runs.
    pub fn configure(&mut self, change: impl FnOnce(&mut Settings)) {
        let mut settings = self.pane.view().settings().clone();
        change(Arc::make_mut(&mut settings));
        self.feed(Input::Settings(settings));
    }

    /// Asks for a repair, as `mcpmend doctor --heal` does.
    pub fn heal(&mut self, server: Option<&str>) -> HealOutcome {
        let outcome = self.pane.heal(self.clock(), server);
        self.carry_out();
        outcome
    }

    /// Says that a server is dead, as a host with a heartbeat of its own would.
    pub fn report_dead(&mut self, server: &str, reason: &str) {
        self.feed(Input::Dead { server, reason });
    }

    /// Asks for a server to be reconnected however it looks: between calls, unless that `cuts_calls`.
    pub fn replace(&mut self, server: &str, cuts_calls: bool) {
        self.feed(Input::Replace { server, cuts_calls });
    }

    /// Swaps in another policy, if on a copy of the pane it accepts the settings, adopts it and takes a few steps.
    pub fn swap(&mut self, policy: Arc<Policy>) -> Result<(), PolicyFault> {
        self.trial().run(&policy)?;
        self.slot.install([policy]);
        self.feed(Input::Tick);
        Ok(())
    }

    /// The time since the harness was made.
    pub fn now(&self) -> Millis {
        self.world.now
    }

    /// The pane, as `mcpmend status` would show it.
    pub fn status(&self) -> PaneStatus {
        self.pane.view().status(self.clock())
    }

    /// One server of that.
    ///
    /// # Panics
    ///
    /// If the pane knows of none of that name.
    pub fn snapshot(&self, server: &str) -> ServerStatus {
        self.status()
            .servers
            .into_iter()
            .find(|known| known.name == server)
            .expect("the pane knows no such server")
    }

    /// Every byte that a CLI has been sent.
    pub fn cli_input(&self) -> &[u8] {
        &self.to_cli
    }

    /// Every byte that the client has been sent.
    pub fn client_output(&self) -> &[u8] {
        &self.to_client
    }

    /// The journal so far, as it would be on disk.
    pub fn journal_text(&self) -> &str {
        &self.journal
    }

    /// The journal so far; none before the first step.
    pub fn journal(&self) -> Option<Journal> {
        Journal::parse(&self.journal).ok()
    }

    /// The most of each resource that any step has used.
    pub fn peak(&self) -> Cost {
        self.peak
    }

    fn trial(&self) -> Trial {
        self.pane.view().trial(self.pane.view().settings())
    }

    fn clock(&self) -> Now {
        Now { ms: self.world.now, wall: SystemTime::UNIX_EPOCH + Duration::from_millis(self.world.now) }
    }

    fn configs(&self) -> Configs {
        let entry = |server: &Server| Entry {
            name: Some(server.name.clone()),
            config: server.config.clone(),
            live: true,
            objection: None,
        };
        Configs {
            entries: self.world.servers.iter().map(entry).collect(),
            settings: Some(Fingerprint::of("", &Value::Null)),
            ..Configs::default()
        }
    }

    fn spawn(&mut self, invocation: Invocation) {
        self.exit();
        self.spawns += 1;
        let actual = match self.pane.start(self.clock(), self.spawns, invocation, self.configs(), None) {
            Ok(start) => start.invocation(|_| {}),
            Err(why) => return self.world.saw(Seen::Abort(why)),
        };
        self.cli = Some(Cli::start(&actual, &mut self.world));
        self.world.saw(Seen::Spawn(actual));
        self.feed(Input::Tick);
    }

    fn feed(&mut self, input: Input<'_>) {
        self.pane.handle(self.clock(), input);
        self.carry_out();
    }

    fn carry_out(&mut self) {
        while let Some(report) = self.pane.next_report() {
            match report {
                Report::ReadConfigs(query) => {
                    let configs = Configs { for_restart: query.for_restart, ..self.configs() };
                    self.pane.handle(self.clock(), Input::Configs(configs.into()));
                }
                Report::Notice(notice) => self.world.saw(Seen::Notice(notice)),
                Report::Page(server) => self.world.saw(Seen::Page(server)),
                Report::Missing(names) => self.world.saw(Seen::Missing(names)),
                Report::Order(..)
                | Report::Observed { .. }
                | Report::Note(_)
                | Report::CallFailed(_)
                | Report::Conversation(_)
                | Report::CallOutlivedReconnect { .. }
                | Report::Gone(_)
                | Report::Hold(_)
                | Report::Policy(News::Failed(_) | News::FellBack(_) | News::BadSetting(_)) => {}
                Report::Policy(News::Logged(lines)) => {
                    lines.into_iter().for_each(|line| self.world.saw(Seen::Log(line)))
                }
                Report::Policy(News::Step(step)) => {
                    match &step.result {
                        Ok((_, cost)) => self.peak = self.peak.most(*cost),
                        Err(fault) => self.world.saw(Seen::Fault(fault.clone())),
                    }
                    self.journal += &self.recorder.lines("harness", *step);
                }
            }
        }
        let mut restart = None;
        for effect in self.pane.take_effects() {
            match effect {
                Effect::ToCli(bytes) => {
                    self.cli.iter_mut().for_each(|cli| cli.stdin(&bytes));
                    self.to_cli.extend(bytes);
                }
                Effect::ToClient(bytes) => self.to_client.extend(bytes),
                Effect::CloseCli => self.world.saw(Seen::StdinClosed),
                Effect::Abort(why) => self.world.saw(Seen::Abort(why)),
                Effect::Restart(next) => restart = Some(next),
                Effect::Signal(_) => {}
            }
        }
        restart.into_iter().for_each(|next| self.spawn(next));
    }
}
