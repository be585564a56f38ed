//! One CLI process: what is known of it, and what it is asked.

mod hearing;

pub use hearing::FrameOutcome;

use super::activity::{Activity, Asker};
use super::approvals::Approvals;
use super::guard::{CliState, ProbePermit, ReconnectPermit, StatusPermit};
use super::messages::{Found, Outbox, Watch};
use super::requests::{Marks, PATIENCE, Purpose, Requests};
use super::restart::Inheritance;
use super::server_table::ServerTable;
use super::services::Services;
use crate::claude::config::{Configs, Entry, Launch, Listed, MCP_JSON, Query, Scope, Unloaded};
use crate::claude::frames::{ControlRequest, FromClient};
use crate::claude::resume::Obstacle;
use crate::claude::{Invocation, Secrets, Setup};
use crate::diagnose;
use crate::policy::types::ProcessActivity;
use crate::policy::types::{self, Event, Millis, Token};
use crate::runner::{CallWatchdog, HEARTBEAT, NO_PROBE};
use crate::status::Problem;

pub struct Spawn {
    setup: Setup,
    approvals: Approvals,
    activity: Activity,
    requests: Requests,
    server_table: ServerTable,
    call_watchdog: CallWatchdog,
    reading: Reading,
    /// The operator hears of those that the first status lacks.
    expected: Option<Box<(Vec<Listed>, Vec<Unloaded>)>>,
    version: Option<String>,
}

/// Whether the CLI reads its stdin.
enum Reading {
    Since(Millis),
    BlockedByReconnect { token: Token, server: String, since: Millis },
}

impl Spawn {
    /// `configs` are as they were just before its process started.
    pub fn begin(
        marks: Marks,
        cli: Invocation,
        configs: Configs,
        inherited: Option<Inheritance>,
        services: &mut Services,
    ) -> Self {
        let is_restart = inherited.is_some();
        let Inheritance { agreement, called } = inherited.unwrap_or_default();
        let mut spawn = Self {
            approvals: Approvals::new(&cli, &configs),
            activity: Activity::new(services.clock.now()),
            requests: Requests::new(marks, !is_restart && cli.awaits_initialize()),
            server_table: ServerTable::default(),
            call_watchdog: CallWatchdog::default(),
            reading: Reading::Since(0),
            expected: (!is_restart).then(|| (configs.listed, configs.unloaded).into()),
            version: None,
            setup: Setup::new(cli, agreement),
        };
        spawn.learn(&configs.entries, &mut services.secrets);
        for (name, value) in spawn.setup.invocation().env() {
            services.secrets.learn_variable(&name.to_string_lossy(), &value.to_string_lossy());
        }
        services.runner.queue(Event::SpawnStarted(marks.spawn()));
        called.iter().for_each(|server| services.runner.queue(Event::StateLost(server.to_string())));
        spawn
            .setup
            .agreement()
            .requests()
            .for_each(|request| spawn.requests.replay(request, &mut services.out));
        // Ahead of the first status, so that no reconnect is decided on without them.
        spawn.requests.ask(&ControlRequest::Settings, Some(Purpose::Settings));
        spawn.requests.ask(&ControlRequest::Version, Some(Purpose::Version));
        spawn
    }

    pub fn number(&self) -> u64 {
        self.requests.marks().spawn()
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    pub fn activity(&self) -> &Activity {
        &self.activity
    }

    pub fn server_table(&self) -> &ServerTable {
        &self.server_table
    }

    pub fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }

    pub fn cli_state(&self, is_dismissed: bool) -> CliState<'_> {
        let Self { setup, approvals, activity, requests, server_table, .. } = self;
        CliState { setup, approvals, activity, requests, server_table, is_dismissed }
    }

    /// None while a reconnect blocks its input.
    pub fn reads_since(&self) -> Option<Millis> {
        if let Reading::Since(since) = self.reading { Some(since) } else { None }
    }

    pub fn reconnecting(&self) -> Option<&str> {
        if let Reading::BlockedByReconnect { server, .. } = &self.reading { Some(server) } else { None }
    }

    /// The notices about what the CLI skips without a word, once it has reported the rest.
    pub fn take_unloaded(&mut self) -> Vec<types::Notice> {
        let Some((loaded, expected)) =
            self.server_table.observed().and_then(|it| Some((it, self.expected.take()?)))
        else {
            return Vec::new();
        };
        let (listed, unloaded) = *expected;
        // A client's `initialize` may keep servers out, and plugins may come later.
        let may_restrict = self.setup.may_restrict_servers() || self.setup.invocation().awaits_initialize();
        let listed: Vec<_> =
            listed.into_iter().filter(|it| it.scope != Scope::Plugin || it.flaw.is_some()).collect();
        let loaded: Vec<_> = loaded.iter().map(|server| (&*server.name, &*server.source)).collect();
        let notice = |Problem { server, message, fix, .. }| {
            types::Notice::without_episode(
                server.as_deref().unwrap_or(MCP_JSON),
                "load",
                format!("{message} {fix}"),
            )
        };
        let problems = diagnose::account(&listed, &unloaded, &loaded).problems.into_iter();
        let is_lost = |problem: &Problem| {
            problem.server.as_ref().is_none_or(|name| self.server_table.server(name).is_none())
                && (!may_restrict || problem.code != diagnose::NOT_LOADED)
        };
        problems.filter(is_lost).map(notice).collect()
    }

    pub fn noticed(&mut self, server: &str, in_episode: bool) {
        self.server_table.noticed(server, in_episode);
    }

    pub fn config_query(&self, for_restart: bool) -> Query {
        self.approvals.query(self.setup.invocation(), for_restart)
    }

    pub fn configs_read(&mut self, configs: &Configs, secrets: &mut Secrets) {
        self.learn(&configs.entries, secrets);
        self.approvals.configs_read(configs, self.setup.agreement().has_turns());
    }

    pub fn found(&mut self, found: Found, services: &mut Services) {
        match found {
            Found::Approved(fingerprints) => self.approvals.add(fingerprints),
            Found::Synced(entries) => {
                for entry in
                    entries.iter().filter(|it| it.is_replaced || !self.approvals.has(&it.fingerprint))
                {
                    self.server_table.outdate(&entry.name);
                }
                self.approvals.add(entries.iter().map(|entry| entry.fingerprint));
            }
            Found::Running(found) => self.server_table.processes_found(&found, services),
            Found::Examined(probes) => {
                for (doing, server, token) in &probes {
                    self.server_table.examined(server, *token, *doing, services);
                    if *doing == ProcessActivity::Busy {
                        self.call_watchdog.worked(server, services.clock.now());
                    }
                }
            }
        }
    }

    /// Takes from configs what a status leaves out.
    fn learn(&mut self, entries: &[Entry], secrets: &mut Secrets) {
        for Entry { name, config, .. } in entries {
            secrets.learn(config, &|name| self.setup.var(name));
            if let Some(name) = name {
                self.server_table.configured(name, Launch::env_of(config, &|name| self.setup.var(name)));
            }
        }
    }

    /// With no token, the answer is only for the pane.
    pub fn ask_status(&mut self, _: StatusPermit, token: Option<Token>) {
        self.requests.ask(&ControlRequest::Status, Some(Purpose::Status(token)));
    }

    pub fn probe(&mut self, permit: ProbePermit<'_>, token: Token, now: Millis) {
        let server = permit.server();
        self.requests.ask(&ControlRequest::Probe(server), Some(Purpose::Probe(token)));
        self.server_table.probed(server, token, now);
    }

    pub fn reconnect(
        &mut self,
        permit: ReconnectPermit<'_>,
        token: Token,
        limit: Option<Millis>,
        services: &mut Services,
    ) {
        let ((server, newcomer), usual) = (permit.server(), self.setup.connect_limit());
        let limit = limit.filter(|&limit| limit < usual);
        self.set_connect_limit(limit);
        self.requests.ask(&ControlRequest::Reconnect(server), Some(Purpose::Reconnect(token)));
        self.set_connect_limit(limit.and(Some(usual)));
        self.reading =
            Reading::BlockedByReconnect { token, server: server.into(), since: services.clock.now() };
        self.activity.forget_calls(server);
        self.server_table.replacing(server, newcomer, services);
        services.stats.count_reconnect();
    }

    fn set_connect_limit(&mut self, limit: Option<Millis>) {
        if let Some(env) = limit.map(|limit| self.setup.flag_env_with_connect_limit(limit)) {
            self.requests.ask(&ControlRequest::FlagEnv(&env), None);
        }
    }

    fn reconnect_ended(&mut self, connected: bool, error: Option<&str>, services: &mut Services) {
        let before = std::mem::replace(&mut self.reading, Reading::Since(services.clock.now()));
        if let Reading::BlockedByReconnect { server, .. } = before {
            self.server_table.replaced(&server, connected, services);
            services.remember(Some(&server), error);
        }
    }

    /// Whether they no longer keep a reconnect back.
    pub fn write_off_calls(&mut self, server: &str, may_be_cut: bool) {
        self.activity.write_off_calls(server, may_be_cut);
    }

    pub fn list_rules(&mut self) {
        self.requests.ask(&ControlRequest::PermissionRules, Some(Purpose::PermissionRules));
    }

    pub fn flush_requests(&mut self, services: &mut Services) {
        self.requests.flush(services.clock.now(), &mut services.out);
    }

    pub fn awaits_answers(&self, now: Millis) -> bool {
        self.requests.are_awaited(now)
    }

    pub fn deadline(&self, services: &Services) -> Option<Millis> {
        let now = services.clock.now();
        let heartbeat = self.awaits_answers(now).then_some(now + HEARTBEAT);
        let watched = self.call_watchdog.deadline(services.settings.stuck_seconds);
        [self.reconnect_deadline(), self.server_table.deadline(), watched, heartbeat]
            .into_iter()
            .flatten()
            .min()
    }

    fn reconnect_deadline(&self) -> Option<Millis> {
        if let Reading::BlockedByReconnect { since, .. } = self.reading {
            Some(since + PATIENCE)
        } else {
            None
        }
    }

    /// Does what is due.
    pub fn tend(&mut self, services: &mut Services) {
        if self.reconnect_deadline().is_some_and(|deadline| deadline <= services.clock.now()) {
            // It may yet connect, so its process is left alone.
            self.reconnect_ended(true, Some("no answer"), services);
            services.runner.queue(Event::ContextChanged);
        }
        if self.server_table.tend(services.clock.now(), &mut services.out) {
            self.requests.ask(&ControlRequest::Version, Some(Purpose::Fence));
        }
        self.watch_calls(services);
    }

    fn watch_calls(&mut self, services: &mut Services) {
        let now = services.clock.now();
        self.call_watchdog.keep(|server| self.activity.is_in_call(server));
        // A call may wait for a permission, and no probe passes a reconnect.
        if self.activity.awaits_client() || self.reconnecting().is_some() {
            self.call_watchdog.excuse(now);
        }
        while let Some((server, evidence)) =
            self.call_watchdog.next_silent(services.settings.stuck_seconds, now)
        {
            services.out.watch(Watch::Examine(vec![(server.into(), NO_PROBE)]));
            services.runner.queue(evidence);
        }
    }

    /// Writes a line of the client's, or the head of one, and notes what it changes.
    pub fn pass(&mut self, frame: FromClient<'_>, bytes: &[u8], services: &mut Services) {
        let now = services.clock.now();
        match frame {
            FromClient::Message => {
                self.activity.message_sent();
                self.setup.agreement_mut().message_sent();
            }
            FromClient::Request(request) => {
                self.activity.asked(Asker::Client, &request.id, request.changes_servers(), now);
                if request.is_initialize() {
                    self.requests.client_initializes(&request.id);
                }
                let kept = self.setup.agreement_mut().request(&request);
                let entries: Vec<_> = kept.into_iter().flat_map(Entry::all_in_request).collect();
                self.learn(&entries, &mut services.secrets);
            }
            FromClient::Answer { id, narrows } => {
                self.activity.close(Asker::Cli, &id, now);
                if narrows {
                    self.setup.agreement_mut().obstruct(Obstacle::Narrowed);
                }
            }
            FromClient::Cancel(id) => drop(self.activity.close(Asker::Client, &id, now)),
            FromClient::Unknown => {
                self.setup.agreement_mut().obstruct(Obstacle::Request("a frame of an unknown kind".into()))
            }
            FromClient::Noise => {}
        }
        self.requests.pass(bytes, &mut services.out);
    }

    /// Writes more of a long line, unless its head went to a CLI that is gone.
    pub fn pass_rest(&mut self, bytes: &[u8], out: &mut Outbox) {
        if self.requests.is_mid_line() {
            self.requests.pass(bytes, out);
        }
    }
}
