//! One CLI process: what is known of it, and what it is asked.

mod hearing;
mod prefix;

pub use hearing::FrameOutcome;

use std::sync::Arc;

use self::prefix::OwnPrefix;
use super::activity::{Activity, Asker};
use super::approvals::Approvals;
use super::guard::{CliState, ReconnectPermit, StatusPermit};
use super::messages::{Outbox, Report, SyncedEntry};
use super::requests::{Marks, PATIENCE, Purpose, Requests};
use super::restart::Inheritance;
use super::server_table::ServerTable;
use super::services::Services;
use super::shims::{ShimId, Shims};
use crate::attach::Hello;
use crate::claude::config::{
    Configs, Entry, Fingerprint, Launch, Listed, MCP_JSON, Query, Scope, Unloaded, command_line, expand,
};
use crate::claude::frames::{ControlRequest, FromClient};
use crate::claude::resume::Obstacle;
use crate::claude::{Invocation, PREFIX_VARIABLE, Secrets, Setup, Status};
use crate::diagnose;
use crate::policy::types::{self, Event, Millis, Token};
use crate::runner::HEARTBEAT;
use crate::status::Problem;

pub struct Spawn {
    setup: Setup,
    approvals: Approvals,
    activity: Activity,
    requests: Requests,
    server_table: ServerTable,
    shims: Shims,
    prefix: OwnPrefix,
    /// No status has come since the client last changed the servers, so it is unknown which are still starting.
    is_status_stale: bool,
    is_told_to_end: bool,
    /// A turn is running, in a CLI that lets a note join it.
    turn_takes_notes: bool,
    reading: Reading,
    /// The operator hears of those that the first status lacks.
    expected: Option<Box<(Vec<Listed>, Vec<Unloaded>)>>,
    version: Option<String>,
}

/// Whether the CLI reads its stdin.
enum Reading {
    Since(Millis),
    BlockedByReconnect {
        token: Token,
        server: String,
        since: Millis,
        /// The end of the time limit that the policy has asked for, if the CLI could not be given that.
        overruns_at: Option<Millis>,
    },
}

impl Spawn {
    /// `configs` are as they were just before its process started. `own_prefix` is in that process's environment.
    pub fn begin(
        marks: Marks,
        cli: Invocation,
        configs: Configs,
        own_prefix: Option<Arc<str>>,
        inherited: Option<Inheritance>,
        services: &mut Services,
    ) -> Self {
        let is_restart = inherited.is_some();
        let Inheritance { agreement, called } = inherited.unwrap_or_default();
        let mut spawn = Self {
            approvals: Approvals::new(&cli, &configs),
            activity: Activity::new(services.clock.now()),
            requests: Requests::new(marks, !is_restart && cli.awaits_initialize()),
            server_table: ServerTable::after_restart(&called),
            shims: Shims::default(),
            prefix: OwnPrefix::new(own_prefix),
            is_status_stale: true,
            is_told_to_end: false,
            turn_takes_notes: false,
            reading: Reading::Since(0),
            expected: None,
            version: None,
            setup: Setup::new(cli, agreement, configs.settings),
        };
        spawn.learn_from_disk(&configs, &mut services.secrets);
        spawn.expected = (!is_restart).then(|| (configs.listed, configs.unloaded).into());
        let given: Vec<_> = spawn.setup.agreement().requests().flat_map(Entry::all_in_request).collect();
        spawn.learn_from_client(&given, &mut services.secrets);
        for (name, value) in spawn.setup.invocation().env() {
            services.secrets.learn_variable(&name.to_string_lossy(), &value.to_string_lossy());
        }
        services.runner.queue(Event::SpawnStarted(marks.spawn()));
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

    pub fn shims(&self) -> &Shims {
        &self.shims
    }

    pub fn shims_mut(&mut self) -> &mut Shims {
        &mut self.shims
    }

    pub fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }

    pub fn cli_state(&self, is_dismissed: bool) -> CliState<'_> {
        let Self { setup, approvals, activity, requests, server_table, shims, .. } = self;
        CliState { setup, approvals, activity, requests, server_table, shims, is_dismissed }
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
        if !in_episode {
            self.activity.set_dead(server, false);
        }
    }

    pub fn config_query(&self, for_restart: bool) -> Query {
        self.approvals.query(self.setup.invocation(), for_restart)
    }

    pub fn configs_read(&mut self, configs: &Configs, services: &mut Services) {
        self.learn_from_disk(configs, &mut services.secrets);
        self.approvals.configs_read(configs, self.setup.agreement().has_turns());
        if configs.lacks_own_prefix {
            self.prefix.program_is_gone();
        }
        self.settings_files_are(configs.settings, services);
    }

    pub fn approve(&mut self, fingerprints: &[Fingerprint]) {
        self.approvals.add(fingerprints.iter().copied());
    }

    pub fn synced(&mut self, entries: &[SyncedEntry]) {
        for entry in entries.iter().filter(|it| it.is_replaced || !self.approvals.has(&it.fingerprint)) {
            self.server_table.outdate(&entry.name);
        }
        self.approvals.add(entries.iter().map(|entry| entry.fingerprint));
    }

    /// Takes from configs what a status leaves out: their secrets, and how each program is started.
    fn learn_from_disk(&mut self, configs: &Configs, secrets: &mut Secrets) {
        let lookup = |name: &str| self.setup.var(name);
        configs.entries.iter().for_each(|entry| secrets.learn(&entry.config, &lookup));
        for listed in
            configs.listed.iter().filter(|listed| listed.kept_out_by.is_none() && listed.flaw.is_none())
        {
            if let Some(launch) = Launch::new(&listed.config, &listed.start, &lookup) {
                self.server_table.configured(&listed.name, launch, false);
            }
        }
    }

    fn learn_from_client(&mut self, entries: &[Entry], secrets: &mut Secrets) {
        let lookup = |name: &str| self.setup.var(name);
        for Entry { name, config, .. } in entries {
            secrets.learn(config, &lookup);
            let words: Vec<_> = command_line(config).map(|word| expand(word, &lookup)).collect();
            if let Some((name, launch)) = name.as_ref().zip(Launch::new(config, &words, &lookup)) {
                self.server_table.configured(name, launch, true);
            }
        }
    }

    /// Returns the name of the shim's server, and whether the shim is to tell the model of lost state.
    pub fn attach(&mut self, id: ShimId, hello: &Hello) -> Option<(String, bool)> {
        let name = self.server_table.name_for(hello)?.to_owned();
        self.shims.attach(id, &name).then(|| (name.clone(), self.server_table.has_lost_state(&name)))
    }

    /// The CLI has connected to a shim, which from here on tells the model of lost state.
    pub fn session_began(&mut self, server: &str) {
        self.server_table.forget_state(server);
    }

    /// The CLI may start that server again by itself, with no shim.
    pub fn shim_ended(&mut self, id: ShimId, services: &mut Services) {
        if let Some(server) = self.shims.detach(id) {
            self.server_table.process_ended(&server);
            services.runner.queue(Event::ServersChanged);
        }
    }

    fn want_prefix(&mut self, in_force: bool, services: &mut Services) {
        if self.prefix.want(in_force, services.clock.now(), &self.setup, &mut self.requests) {
            services.out.report(Report::ReadConfigs(self.config_query(false)));
        }
    }

    fn settings_files_are(&mut self, now: Option<Fingerprint>, services: &mut Services) {
        self.setup.settings_files_are(now);
        self.prefix.finish_change(&self.setup, &mut self.requests);
        self.requests.resume(services.clock.now(), &mut services.out);
    }

    fn prefix_could_break_a_command(&self) -> bool {
        self.activity.may_run_commands() && self.setup.may_hide_files()
    }

    /// Takes the prefix away once a message has gone in, and no server is still to be started.
    fn tend_prefix(&mut self, services: &mut Services) {
        if !self.prefix.is_in_force() || !self.setup.agreement().has_turns() {
            return;
        }
        let is_unstarted = |name: &str| self.server_table.may_be_program(name) && !self.shims.has(name);
        let mut servers = self.server_table.observed().into_iter().flatten();
        let is_needed =
            self.is_status_stale || servers.any(|it| it.is(Status::Pending) && is_unstarted(&it.name));
        if !is_needed || self.prefix_could_break_a_command() {
            self.want_prefix(false, services);
        }
    }

    /// Says whether the CLI's stdin may be closed now. After that, the prefix could not be taken away.
    pub fn finish_input(&mut self, services: &mut Services) -> bool {
        if self.setup.agreement().has_turns() && !self.requests.is_paused() {
            self.want_prefix(false, services);
        }
        self.flush_requests(services);
        !self.requests.is_paused()
    }

    /// With no token, the answer is only for the pane.
    pub fn ask_status(&mut self, _: StatusPermit, token: Option<Token>) {
        self.requests.ask(&ControlRequest::Status, Some(Purpose::Status(token)));
    }

    pub fn reconnect(
        &mut self,
        permit: ReconnectPermit<'_>,
        token: Token,
        limit: Option<Millis>,
        services: &mut Services,
    ) {
        let (server, usual) = (permit.server(), self.setup.connect_limit());
        if self.server_table.may_be_program(server) && !self.prefix_could_break_a_command() {
            self.prefix.set(true, &self.setup, &mut self.requests);
        }
        let wanted_limit = limit.filter(|&limit| limit < usual);
        let limit = wanted_limit.filter(|_| self.setup.may_reload_settings());
        self.set_connect_limit(limit);
        self.requests.ask(&ControlRequest::Reconnect(server), Some(Purpose::Reconnect(token)));
        self.set_connect_limit(limit.and(Some(usual)));
        let since = services.clock.now();
        let overruns_at = wanted_limit.filter(|_| limit.is_none()).map(|limit| since + limit);
        self.reading = Reading::BlockedByReconnect { token, server: server.into(), since, overruns_at };
        self.activity.reconnect_began(server);
        self.server_table.replacing(server);
        self.shims.forget(server);
        services.stats.count_reconnect();
    }

    fn set_connect_limit(&mut self, limit: Option<Millis>) {
        if let Some(env) = limit.map(|limit| self.setup.flag_env_with_connect_limit(limit)) {
            self.requests.ask(&ControlRequest::FlagEnv(&env), None);
        }
    }

    fn reconnect_ended(&mut self, error: Option<&str>, services: &mut Services) {
        let before = std::mem::replace(&mut self.reading, Reading::Since(services.clock.now()));
        if let Reading::BlockedByReconnect { server, overruns_at, .. } = before {
            let has_overrun = error.is_some() && overruns_at.is_some_and(|at| at < services.clock.now());
            self.server_table.reconnect_ended(&server, has_overrun);
            if let Some(uncalled_until) = self.activity.reconnect_ended(&server, services.clock.wall()) {
                services.out.report(Report::CallOutlivedReconnect { server: server.clone(), uncalled_until });
            }
            let of_shim = self.shims.failed_start(&server).and_then(|shim| shim.server.last_error.as_deref());
            services.remember(Some(&server), error.map(|error| of_shim.unwrap_or(error)));
        }
    }

    /// Whether they no longer keep a reconnect back.
    pub fn write_off_calls(&mut self, server: &str, may_be_cut: bool) {
        self.activity.write_off_calls(server, may_be_cut);
    }

    /// The embedder's word is a fact, so the server's calls no longer keep a reconnect back.
    pub fn reported_dead(&mut self, server: &str) {
        self.activity.set_dead(server, self.server_table.server(server).is_some());
    }

    /// Sends the waiting notes into the turn that is running, if the settings and the CLI allow that.
    pub fn add_notes_to_turn(&mut self, services: &mut Services) {
        let is_open = self.turn_takes_notes && self.reads_since().is_some() && self.requests.can_send();
        if services.settings.notes_join_turn && is_open && !services.notes.is_empty() {
            self.requests.add_note(&Vec::from_iter(services.notes.texts()).join("\n"));
            services.notes_delivered();
        }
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
        [self.reconnect_deadline(), self.prefix.deadline(), heartbeat].into_iter().flatten().min()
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
            self.reconnect_ended(Some("no answer"), services);
            services.runner.queue(Event::ContextChanged);
        }
        if self.prefix.deadline().is_some_and(|deadline| deadline <= services.clock.now()) {
            self.settings_files_are(None, services);
        }
        self.tend_prefix(services);
    }

    /// Writes a line of the client's, or the head of one, and notes what it changes.
    pub fn pass(&mut self, frame: FromClient<'_>, bytes: &[u8], services: &mut Services) {
        let now = services.clock.now();
        let may_set_variables = matches!(frame, FromClient::Request(_) | FromClient::Unknown);
        if may_set_variables
            && memchr::memmem::find(bytes, format!("\"{PREFIX_VARIABLE}\"").as_bytes()).is_some()
        {
            self.prefix.leave_to_client();
        }
        match frame {
            FromClient::Message => {
                self.activity.message_sent(services.clock.wall());
                self.setup.agreement_mut().message_sent();
                self.tend_prefix(services);
            }
            FromClient::Request(request) => {
                self.activity.asked(Asker::Client, &request.id, request.changes_servers(), now);
                if request.is_initialize() {
                    self.requests.client_initializes(&request.id);
                }
                if request.is_call() {
                    self.activity.may_call_from(services.clock.wall());
                }
                if request.changes_servers() {
                    self.is_status_stale = true;
                    self.want_prefix(!self.prefix_could_break_a_command(), services);
                }
                let kept = self.setup.agreement_mut().request(&request);
                let entries: Vec<_> = kept.into_iter().flat_map(Entry::all_in_request).collect();
                self.learn_from_client(&entries, &mut services.secrets);
            }
            FromClient::Answer { id, narrows } => {
                self.activity.close(Asker::Cli, &id, now);
                if narrows {
                    self.setup.agreement_mut().obstruct(Obstacle::Narrowed);
                }
            }
            FromClient::Cancel(id) => drop(self.activity.close(Asker::Client, &id, now)),
            FromClient::Unknown => {
                // It may have changed a variable, as `update_environment_variables` does.
                self.setup.settings_files_are(None);
                self.setup.agreement_mut().obstruct(Obstacle::Request("a frame of an unknown kind".into()))
            }
            FromClient::Noise => {}
        }
        self.requests.pass(bytes, &mut services.out);
    }

    /// Whether it has had only a part of the client's last line.
    pub fn is_mid_line(&self) -> bool {
        self.requests.is_mid_line()
    }

    /// Writes more of a long line, unless its head went to a CLI that is gone.
    pub fn pass_rest(&mut self, bytes: &[u8], out: &mut Outbox) {
        if self.requests.is_mid_line() {
            self.requests.pass(bytes, out);
        }
    }
}
