//! What each line of the CLI's adds to what is known of it.

use std::path::Path;
use std::sync::Arc;

use super::{Reading, Spawn};
use crate::claude::ObservedServer;
use crate::claude::frames::{Answer, FromCli, Init, ToolCall};
use crate::claude::resume::{Agreement, Obstacle};
use crate::claude::servers::ToolOwners;
use crate::limits::LONGEST_ERROR;
use crate::pane::activity::Asker;
use crate::pane::messages::Report;
use crate::pane::requests::Purpose;
use crate::pane::services::Services;
use crate::policy::types::{self, Event, Millis};

/// What a line of the CLI's means for the rest of the pane.
pub enum FrameOutcome {
    TurnBegan,
    /// Whether a new CLI would have the same permission rules.
    RulesListed(Result<(), Obstacle>),
    /// It has refused to be limited as the CLI before it was, with this error.
    NotRestored(String),
}

impl Spawn {
    /// Notes what a line of the CLI's, or the head of one, changes.
    pub fn hear(&mut self, frame: FromCli<'_>, line: &[u8], services: &mut Services) -> Option<FrameOutcome> {
        let (now, is_ours) = (services.clock.now(), self.requests.marks().is_ours(&frame));
        match frame {
            FromCli::Other | FromCli::AboutNote => {}
            FromCli::Answer(id) if is_ours => return self.our_answer(&id, &Answer::parse(line), services),
            FromCli::Answer(id) => self.clients_answer(&id, line, services),
            FromCli::Request(id) => self.activity.asked(Asker::Cli, &id, false, now),
            FromCli::Cancel(id) => drop(self.activity.close(Asker::Cli, &id, now)),
            FromCli::Result { .. } => {
                self.turn_takes_notes = false;
                self.activity.result(now);
            }
            FromCli::PermissionMode(mode) => self.setup.mode_changed(&mode),
            FromCli::BackgroundTasks { any } => self.activity.background_tasks(any, now),
            FromCli::State { idle, session, .. } => {
                self.activity.state(idle, now);
                self.setup.agreement_mut().state_frame(session.as_deref());
            }
            FromCli::Init(init) => {
                self.turn_began(&init, services);
                return Some(FrameOutcome::TurnBegan);
            }
            FromCli::Assistant(calls) => self.model_spoke(&calls, now),
            FromCli::User => self.activity.end_calls(line, |server, result| {
                // A shim knows better why a call has failed. A CLI that has been told to end fails all that are open.
                let is_evidence = !self.is_told_to_end && self.shims.in_charge_of(server).is_none();
                self.server_table.call_ended(server, result, is_evidence, services);
            }),
        }
        None
    }

    /// It has been sent a signal to end, or is about to be.
    pub fn told_to_end(&mut self) {
        self.is_told_to_end = true;
    }

    fn turn_began(&mut self, init: &Init, services: &mut Services) {
        self.approvals.seen_in(Path::new(&init.cwd), self.setup.invocation());
        self.setup.turn_began(init);
        self.turn_takes_notes = init.marks_frames();
        if self.server_table.has_doubts() {
            services.out.report(Report::Conversation(init.session_id.clone()));
        }
        if let Some(servers) = init.servers() {
            services.runner.queue(Event::Frame(Init::for_policy(&servers)));
            self.observe(servers.into(), services);
        }
    }

    fn model_spoke(&mut self, calls: &[ToolCall<'_>], now: Millis) {
        self.setup.agreement_mut().replied();
        let servers = self
            .server_table
            .observed()
            .filter(|_| calls.iter().any(ToolCall::is_mcp_call))
            .unwrap_or_default();
        let owners = ToolOwners::among(servers);
        for call in calls {
            if call.moves_the_cli() {
                self.approvals.may_have_moved();
            }
            for server in owners.of(call.tool).map(|index| &servers[index].name) {
                self.activity.called(call.id, server, now);
            }
        }
    }

    fn clients_answer(&mut self, id: &str, line: &[u8], services: &mut Services) {
        self.requests.client_answered(id);
        if self.setup.agreement().awaits(id) {
            self.setup.agreement_mut().answered(id, !Answer::parse(line).is_refusal());
        }
        if self.activity.close(Asker::Client, id, services.clock.now()) {
            services.runner.queue(Event::ServersChanged);
        }
    }

    fn our_answer(&mut self, id: &str, answer: &Answer<'_>, services: &mut Services) -> Option<FrameOutcome> {
        let (purpose, is_overtaken) = self.requests.close(id)?;
        let mut status = None;
        match purpose {
            Purpose::Status(_) => status = self.read_status(answer, is_overtaken, services),
            Purpose::Reconnect(answered) => {
                if matches!(self.reading, Reading::BlockedByReconnect { token, .. } if token == answered) {
                    self.reconnect_ended(answer.error(), services);
                }
            }
            Purpose::Version => self.version = answer.version(),
            Purpose::Settings => {
                let settings = answer.settings()?;
                // Any of them may be what a config's `${VAR}` stands for.
                settings.env().for_each(|(_, value)| services.secrets.learn_value(value));
                self.setup.settings_read(settings);
            }
            Purpose::PermissionRules => {
                let rules = Agreement::check_rules(answer.body().as_ref(), self.setup.invocation());
                return Some(FrameOutcome::RulesListed(rules));
            }
            Purpose::Replay { vital } => {
                let error = answer.error().filter(|_| vital && answer.is_refusal())?;
                return Some(FrameOutcome::NotRestored(services.secrets.clean(error, LONGEST_ERROR)));
            }
        }
        if let Purpose::Status(Some(token)) | Purpose::Reconnect(token) = purpose {
            let json = status.unwrap_or_else(|| answer.outline(&services.secrets));
            services.runner.queue(Event::Answer(types::Answer { token, json }));
        }
        None
    }

    /// Returns it as a policy gets it.
    fn read_status(
        &mut self,
        answer: &Answer<'_>,
        is_overtaken: bool,
        services: &mut Services,
    ) -> Option<String> {
        let mut servers = answer.servers()?;
        for server in &mut servers {
            services.secrets.learn(&server.config, &|name| self.setup.var(name));
            if self.shims.has(&server.observed.name) {
                let down = self.shims.failed_start(&server.observed.name);
                let error = down.and_then(|shim| shim.server.last_error.as_deref());
                server.add_shim(error, down.map_or(&[], |shim| &shim.phrases));
            }
        }
        let json = Answer::status(&servers, &services.secrets);
        if !is_overtaken {
            self.is_status_stale = self.activity.is_changing_servers();
            self.server_table.reported(&servers, &self.shims, services);
            self.observe(servers.into_iter().map(|server| server.observed).collect(), services);
        }
        Some(json)
    }

    fn observe(&mut self, servers: Arc<[ObservedServer]>, services: &mut Services) {
        if self.server_table.observed().is_none() && self.approvals.awaits_worktree() {
            services.out.report(Report::ReadConfigs(self.config_query(false)));
        }
        self.server_table.observe(self.number(), servers, services);
    }
}
