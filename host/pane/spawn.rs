//! One CLI process: what is known of it, and what each line that passes adds to that.

use std::path::Path;
use std::sync::Arc;

use super::activity::{Activity, Asker};
use super::approvals::Approvals;
use super::common::Common;
use super::guard::{ProbePermit, ReconnectPermit, Scene, StatusPermit};
use super::messages::{Found, Outbox, Report};
use super::requests::{Marks, PATIENCE, Purpose, Requests};
use super::restart::Inheritance;
use super::roster::Roster;
use crate::claude::config::{Configs, Entry, Launch, Listed, MCP_JSON, Query, Scope, Unloaded};
use crate::claude::frames::{Answer, ControlRequest, FromCli, FromClient, Init, ToolCall};
use crate::claude::resume::{Agreement, Obstacle};
use crate::claude::servers::ToolOwners;
use crate::claude::{Invocation, ObservedServer, Secrets, Setup};
use crate::decider::HEARTBEAT;
use crate::diagnose;
use crate::limits::LONGEST_ERROR;
use crate::policy::Evidence;
use crate::policy::types::{self, Event, Millis, Token};
use crate::status::Problem;

pub struct Spawn {
    setup: Setup,
    approvals: Approvals,
    activity: Activity,
    requests: Requests,
    roster: Roster,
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

/// What a line of the CLI's means for the rest of the pane.
pub enum Upshot {
    TurnBegan,
    /// Whether a new CLI would have the same permission rules.
    RulesListed(Result<(), Obstacle>),
    /// It has refused to be limited as the CLI before it was, with this error.
    NotRestored(String),
}

impl Spawn {
    /// `configs` are as they were just before its process started.
    pub fn begin(
        marks: Marks,
        cli: Invocation,
        configs: Configs,
        inherited: Option<Inheritance>,
        common: &mut Common,
    ) -> Self {
        let is_restart = inherited.is_some();
        let Inheritance { agreement, called } = inherited.unwrap_or_default();
        let mut spawn = Self {
            approvals: Approvals::new(&cli, &configs),
            activity: Activity::new(common.clock.now()),
            requests: Requests::new(marks, !is_restart && cli.awaits_initialize()),
            roster: Roster::default(),
            reading: Reading::Since(0),
            expected: (!is_restart).then(|| (configs.listed, configs.unloaded).into()),
            version: None,
            setup: Setup::new(cli, agreement),
        };
        spawn.learn(&configs.entries, &mut common.secrets);
        for (name, value) in spawn.setup.invocation().env() {
            common.secrets.learn_variable(&name.to_string_lossy(), &value.to_string_lossy());
        }
        common.decider.queue(Event::SpawnStarted(marks.spawn()));
        called.iter().for_each(|server| common.decider.queue(Evidence::StateLost { server }));
        spawn
            .setup
            .agreement()
            .requests()
            .for_each(|request| spawn.requests.replay(request, &mut common.out));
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

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    pub fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }

    pub fn scene(&self, is_dismissed: bool) -> Scene<'_> {
        let Self { setup, approvals, activity, requests, roster, .. } = self;
        Scene { setup, approvals, activity, requests, roster, is_dismissed }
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
            self.roster.observed().and_then(|it| Some((it, self.expected.take()?)))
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
            problem.server.as_ref().is_none_or(|name| self.roster.server(name).is_none())
                && (!may_restrict || problem.code != diagnose::NOT_LOADED)
        };
        problems.filter(is_lost).map(notice).collect()
    }

    pub fn noticed(&mut self, server: &str, in_episode: bool) {
        self.roster.noticed(server, in_episode);
    }

    pub fn config_query(&self, for_restart: bool) -> Query {
        self.approvals.query(self.setup.invocation(), for_restart)
    }

    pub fn configs_read(&mut self, configs: &Configs, secrets: &mut Secrets) {
        self.learn(&configs.entries, secrets);
        self.approvals.configs_read(configs, self.setup.agreement().has_turns());
    }

    pub fn found(&mut self, found: Found, common: &mut Common) {
        match found {
            Found::Approved(fingerprints) => self.approvals.add(fingerprints),
            Found::Ages(ages) => {
                ages.iter().for_each(|(server, age)| self.roster.has_age(server, *age, common))
            }
            Found::Examined(probes) => probes
                .iter()
                .for_each(|(doing, server, token)| self.roster.examined(server, *token, *doing, common)),
        }
    }

    /// Takes from configs what a status leaves out.
    fn learn(&mut self, entries: &[Entry], secrets: &mut Secrets) {
        for Entry { name, config, .. } in entries {
            secrets.learn(config, &|name| self.setup.var(name));
            if let Some(name) = name {
                self.roster.configured(name, Launch::env_of(config, &|name| self.setup.var(name)));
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
        self.roster.probed(server, token, now);
    }

    pub fn reconnect(
        &mut self,
        permit: ReconnectPermit<'_>,
        token: Token,
        limit: Option<Millis>,
        common: &mut Common,
    ) {
        let ((server, newcomer), usual) = (permit.server(), self.setup.connect_limit());
        let limit = limit.filter(|&limit| limit < usual);
        self.set_connect_limit(limit);
        self.requests.ask(&ControlRequest::Reconnect(server), Some(Purpose::Reconnect(token)));
        self.set_connect_limit(limit.and(Some(usual)));
        self.reading =
            Reading::BlockedByReconnect { token, server: server.into(), since: common.clock.now() };
        self.roster.replacing(server, newcomer, common);
        common.ledger.count_reconnect();
    }

    fn set_connect_limit(&mut self, limit: Option<Millis>) {
        if let Some(env) = limit.map(|limit| self.setup.flag_env_with_connect_limit(limit)) {
            self.requests.ask(&ControlRequest::FlagEnv(&env), None);
        }
    }

    fn reconnect_ended(&mut self, connected: bool, error: Option<&str>, common: &mut Common) {
        let before = std::mem::replace(&mut self.reading, Reading::Since(common.clock.now()));
        if let Reading::BlockedByReconnect { server, .. } = before {
            self.roster.replaced(&server, connected, common);
            common.remember(Some(&server), error);
        }
    }

    pub fn list_rules(&mut self) {
        self.requests.ask(&ControlRequest::PermissionRules, Some(Purpose::PermissionRules));
    }

    pub fn flush_requests(&mut self, common: &mut Common) {
        self.requests.flush(common.clock.now(), &mut common.out);
    }

    pub fn awaits_answers(&self, now: Millis) -> bool {
        self.requests.are_awaited(now)
    }

    pub fn deadline(&self, now: Millis) -> Option<Millis> {
        let heartbeat = self.awaits_answers(now).then_some(now + HEARTBEAT);
        [self.reconnect_deadline(), self.roster.deadline(), heartbeat].into_iter().flatten().min()
    }

    fn reconnect_deadline(&self) -> Option<Millis> {
        if let Reading::BlockedByReconnect { since, .. } = self.reading {
            Some(since + PATIENCE)
        } else {
            None
        }
    }

    /// Does what is due.
    pub fn tend(&mut self, common: &mut Common) {
        if self.reconnect_deadline().is_some_and(|deadline| deadline <= common.clock.now()) {
            // It may yet connect, so its process is left alone.
            self.reconnect_ended(true, Some("no answer"), common);
            common.decider.queue(Event::ContextChanged);
        }
        if self.roster.tend(common.clock.now(), &mut common.out) {
            self.requests.ask(&ControlRequest::Version, Some(Purpose::Fence));
        }
    }

    /// Writes a line of the client's, or the head of one, and notes what it changes.
    pub fn pass(&mut self, frame: FromClient<'_>, bytes: &[u8], common: &mut Common) {
        let now = common.clock.now();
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
                self.learn(&entries, &mut common.secrets);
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
        self.requests.pass(bytes, &mut common.out);
    }

    /// Writes more of a long line, unless its head went to a CLI that is gone.
    pub fn pass_rest(&mut self, bytes: &[u8], out: &mut Outbox) {
        if self.requests.is_mid_line() {
            self.requests.pass(bytes, out);
        }
    }

    /// Notes what a line of the CLI's, or the head of one, changes.
    pub fn hear(&mut self, frame: FromCli<'_>, line: &[u8], common: &mut Common) -> Option<Upshot> {
        let (now, is_ours) = (common.clock.now(), self.requests.marks().is_ours(&frame));
        match frame {
            FromCli::Other => {}
            FromCli::Answer(id) if is_ours => return self.our_answer(&id, &Answer::parse(line), common),
            FromCli::Answer(id) => self.clients_answer(&id, line, common),
            FromCli::Request(id) => self.activity.asked(Asker::Cli, &id, false, now),
            FromCli::Cancel(id) => drop(self.activity.close(Asker::Cli, &id, now)),
            FromCli::Result { .. } => self.activity.result(now),
            FromCli::PermissionMode(mode) => self.setup.mode_changed(&mode),
            FromCli::BackgroundTasks { any } => self.activity.background_tasks(any, now),
            FromCli::State { idle, session, .. } => {
                self.activity.state(idle, now);
                self.setup.agreement_mut().state_frame(session.as_deref());
            }
            FromCli::Init(init) => {
                self.turn_began(&init, common);
                return Some(Upshot::TurnBegan);
            }
            FromCli::Assistant(calls) => self.model_spoke(&calls, now),
            FromCli::User => {
                self.activity.end_calls(line, |server, result| self.roster.call_ended(server, result, common))
            }
        }
        None
    }

    fn turn_began(&mut self, init: &Init, common: &mut Common) {
        self.approvals.seen_in(Path::new(&init.cwd), self.setup.invocation());
        self.setup.turn_began(init);
        if let Some(servers) = init.servers() {
            common.decider.queue(Event::Frame(Init::for_policy(&servers)));
            self.observe(servers.into(), common);
        }
    }

    fn model_spoke(&mut self, calls: &[ToolCall<'_>], now: Millis) {
        self.setup.agreement_mut().replied();
        let servers = self.roster.observed().filter(|_| !calls.is_empty()).unwrap_or_default();
        let owners = ToolOwners::among(servers);
        for call in calls {
            if call.moves_the_cli() {
                self.approvals.may_have_moved();
            }
            owners.of(call.tool).for_each(|index| self.activity.called(call.id, &servers[index].name, now));
        }
    }

    fn clients_answer(&mut self, id: &str, line: &[u8], common: &mut Common) {
        self.requests.client_answered(id);
        if self.setup.agreement().awaits(id) {
            self.setup.agreement_mut().answered(id, !Answer::parse(line).is_refusal());
        }
        if self.activity.close(Asker::Client, id, common.clock.now()) {
            common.decider.queue(Evidence::ServersChanged);
        }
    }

    fn our_answer(&mut self, id: &str, answer: &Answer<'_>, common: &mut Common) -> Option<Upshot> {
        let (purpose, is_overtaken) = self.requests.close(id)?;
        let mut status = None;
        match purpose {
            Purpose::Status(_) => status = self.read_status(answer, is_overtaken, common),
            Purpose::Probe(token) => {
                self.roster.probe_answered(token, || answer.clean_error(&common.secrets))
            }
            Purpose::Reconnect(answered) => {
                if matches!(self.reading, Reading::BlockedByReconnect { token, .. } if token == answered) {
                    self.reconnect_ended(answer.error().is_none(), answer.error(), common);
                }
            }
            Purpose::Fence => self.roster.fence_passed(common),
            Purpose::Version => self.version = answer.version(),
            Purpose::Settings => {
                let settings = answer.settings()?;
                // Any of them may be what a config's `${VAR}` stands for.
                settings.env().for_each(|(_, value)| common.secrets.learn_value(value));
                self.setup.settings_read(settings);
            }
            Purpose::PermissionRules => {
                let rules = Agreement::check_rules(answer.body().as_ref(), self.setup.invocation());
                return Some(Upshot::RulesListed(rules));
            }
            Purpose::Replay { vital } => {
                let error = answer.error().filter(|_| vital && answer.is_refusal())?;
                return Some(Upshot::NotRestored(common.secrets.clean(error, LONGEST_ERROR)));
            }
        }
        if let Purpose::Status(Some(token)) | Purpose::Probe(token) | Purpose::Reconnect(token) = purpose {
            let json = status.unwrap_or_else(|| answer.outline(&common.secrets));
            common.decider.queue(Event::Answer(types::Answer { token, json }));
        }
        None
    }

    /// Returns it as a policy gets it.
    fn read_status(
        &mut self,
        answer: &Answer<'_>,
        is_overtaken: bool,
        common: &mut Common,
    ) -> Option<String> {
        let servers = answer.servers()?;
        servers.iter().for_each(|server| common.secrets.learn(&server.config, &|name| self.setup.var(name)));
        let json = Answer::status(&servers, &common.secrets, |name| self.roster.first_probe(name));
        if !is_overtaken {
            self.roster.reported(&servers, &mut common.out);
            self.observe(servers.into_iter().map(|server| server.observed).collect(), common);
        }
        Some(json)
    }

    fn observe(&mut self, servers: Arc<[ObservedServer]>, common: &mut Common) {
        if self.roster.observed().is_none() && self.approvals.awaits_worktree() {
            common.out.report(Report::ReadConfigs(self.config_query(false)));
        }
        self.roster.observe(self.number(), servers, common);
    }
}
