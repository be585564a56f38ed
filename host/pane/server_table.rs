//! What a pane knows of each server of one spawn.

use std::sync::Arc;

use super::messages::Report;
use super::services::Services;
use super::shims::Shims;
use crate::attach::Hello;
use crate::claude::config::Launch;
use crate::claude::frames::{Answer, CallResult, Reported};
use crate::claude::{ObservedServer, Status};
use crate::limits::MAX_SERVERS;
use crate::policy::types::Event;

#[derive(Default)]
pub struct ServerTable {
    observed: Option<Arc<[ObservedServer]>>,
    records: Vec<Record>,
}

#[derive(Default)]
struct Record {
    name: Box<str>,
    /// None until a status has shown it.
    is_program: Option<bool>,
    launch: Option<Launch>,
    /// The client has given its config in a request, which ranks above any file.
    is_given: bool,
    state: State,
    /// The policy's last notice about it was not `ok`.
    in_episode: bool,
    /// It runs on the config from before a sync.
    is_outdated: bool,
    /// Its last reconnect could be given no time limit, and failed only after the one that was wanted.
    has_overrun: bool,
}

/// What a server may hold in memory from the model's calls.
#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    None,
    Held,
    /// The process or session that was called is gone, and the model has not heard of that.
    Lost,
}

impl ServerTable {
    /// For a CLI that carries on the conversation of one in which these servers were `called`.
    pub fn after_restart(called: &[String]) -> Self {
        let mut table = Self::default();
        called.iter().for_each(|name| table.enrol(name).state = State::Lost);
        table
    }

    /// None until the CLI has reported.
    pub fn observed(&self) -> Option<&[ObservedServer]> {
        self.observed.as_deref()
    }

    pub fn server(&self, name: &str) -> Option<&ObservedServer> {
        self.observed()?.iter().find(|server| server.name == name)
    }

    /// True also where no status has shown the server's kind yet.
    pub fn may_be_program(&self, name: &str) -> bool {
        self.records.iter().all(|record| *record.name != *name || record.is_program != Some(false))
    }

    /// What asking for the status would give, for a trial.
    pub fn likely_status(&self) -> Option<String> {
        Some(Answer::likely_status(self.observed()?, |name| self.may_be_program(name)))
    }

    /// Whether a policy may have something to do before a message goes. While not, a message costs it no step.
    pub fn has_doubts(&self) -> bool {
        // The CLI can lose a remote server without a word.
        let is_doubtful =
            |server: &ObservedServer| server.is(Status::Failed) || !self.may_be_program(&server.name);
        self.records.iter().any(|record| record.in_episode)
            || self.observed().is_some_and(|servers| servers.iter().any(is_doubtful))
    }

    /// The servers that the agent has called.
    pub fn called(&self) -> impl Iterator<Item = &str> {
        self.records.iter().filter(|record| record.state != State::None).map(|record| &*record.name)
    }

    /// The programs that the CLI is connected to.
    pub fn connected_programs(&self) -> impl Iterator<Item = &str> {
        let programs = self.records.iter().filter(|record| record.is_program == Some(true));
        programs
            .map(|record| &*record.name)
            .filter(|name| self.server(name).is_some_and(|it| it.is(Status::Connected)))
    }

    pub fn outdated(&self) -> impl Iterator<Item = &str> {
        self.records.iter().filter(|record| record.is_outdated).map(|record| &*record.name)
    }

    /// The project's entry has changed. That is nothing to a server from `--mcp-config` or the local config, which rank higher.
    pub fn outdate(&mut self, name: &str) {
        let is_shadowed = |server: &ObservedServer| matches!(&*server.source, "dynamic" | "local");
        if self.server(name).is_some_and(|server| !server.is(Status::Disabled) && !is_shadowed(server)) {
            self.enrol(name).is_outdated = true;
        }
    }

    /// Notes how a program is started. Give those of files in rising order of precedence.
    pub fn configured(&mut self, name: &str, launch: Launch, is_given: bool) {
        let record = self.enrol(name);
        if is_given || !record.is_given {
            (record.launch, record.is_given) = (Some(launch), is_given);
        }
    }

    /// The server that a new shim stands in front of. None where that would be a guess, as between two with the same config.
    pub fn name_for(&self, hello: &Hello) -> Option<&str> {
        let ranked = self.records.iter().filter_map(|record| {
            let launch = record.launch.as_ref()?;
            let is_named = launch.has_own_shim && *record.name == hello.name;
            Some(((is_named, launch.fit(&hello.start)?), &*record.name))
        });
        let best = ranked.clone().map(|(rank, _)| rank).max();
        match ranked.filter(|(rank, _)| Some(*rank) == best).collect::<Vec<_>>()[..] {
            [(_, name)] => Some(name),
            // The shim has read the configs too, and with variables that the CLI's settings may have added.
            [] => self.records.iter().map(|record| &*record.name).find(|name| *name == hello.name),
            _ => None,
        }
    }

    /// Whether a process that is started now takes the place of one that the model has called.
    pub fn has_lost_state(&self, name: &str) -> bool {
        self.called().any(|called| called == name)
    }

    /// A shim has taken over telling the model.
    pub fn forget_state(&mut self, name: &str) {
        self.get(name).into_iter().for_each(|record| record.state = State::None);
    }

    /// With no shim to tell the model of lost state, the policy does.
    pub fn reported(&mut self, servers: &[Reported], shims: &Shims, services: &mut Services) {
        for Reported { observed, config, .. } in servers {
            let record = self.enrol(&observed.name);
            record.is_program = Some(config["command"].is_string());
            if record.state == State::Lost && observed.is(Status::Connected) && !shims.has(&observed.name) {
                record.state = State::None;
                services.runner.queue(Event::StateLost(observed.name.clone()));
            }
        }
    }

    pub fn observe(&mut self, spawn: u64, servers: Arc<[ObservedServer]>, services: &mut Services) {
        if self.observed.as_ref() != Some(&servers) {
            self.observed = Some(servers.clone());
            services.stats.no_longer_missing(|name| self.server(name).is_some());
            services.out.report(Report::Observed { spawn, servers });
        }
    }

    pub fn noticed(&mut self, name: &str, in_episode: bool) {
        self.get(name).into_iter().for_each(|record| record.in_episode = in_episode);
    }

    /// A server that `has_shim` can't be out of reach, so the policy does not hear of its failed calls.
    pub fn call_ended(
        &mut self,
        server: &str,
        result: CallResult,
        is_evidence: bool,
        services: &mut Services,
    ) {
        // A call that has failed may never have got there, as when a hook has blocked it.
        let has_run = !matches!(result, CallResult::Failed { .. });
        let record = self.enrol(server);
        if has_run && record.state == State::None {
            record.state = State::Held;
        }
        match result {
            CallResult::Failed { frame, is_unreached } if is_evidence => {
                services.runner.queue(Event::Frame(frame));
                // The CLI opens a new session by itself if it must, and does not say so.
                if is_unreached && record.is_program == Some(false) && record.state == State::Held {
                    record.state = State::None;
                    services.runner.queue(Event::StateLost(server.into()));
                }
            }
            CallResult::Worked if record.in_episode => {
                services.runner.queue(Event::CallWorked(server.into()))
            }
            _ => {}
        }
    }

    /// The CLI ends a server's process or session for a reconnect, whatever comes of that.
    pub fn replacing(&mut self, server: &str) {
        self.get(server).into_iter().for_each(|record| record.is_outdated = false);
        self.process_ended(server);
    }

    pub fn reconnect_ended(&mut self, server: &str, has_overrun: bool) {
        self.get(server).into_iter().for_each(|record| record.has_overrun = has_overrun);
    }

    pub fn has_overrun(&self, server: &str) -> bool {
        self.records.iter().any(|record| *record.name == *server && record.has_overrun)
    }

    pub fn process_ended(&mut self, server: &str) {
        if let Some(record) = self.get(server).filter(|record| record.state == State::Held) {
            record.state = State::Lost;
        }
    }

    fn get(&mut self, name: &str) -> Option<&mut Record> {
        self.records.iter_mut().find(|record| *record.name == *name)
    }

    /// Servers come and go, so past twice the most that a pane looks after, the oldest are forgotten.
    fn enrol(&mut self, name: &str) -> &mut Record {
        let index = self.records.iter().position(|record| *record.name == *name).unwrap_or_else(|| {
            if self.records.len() == 2 * MAX_SERVERS {
                self.records.remove(0);
            }
            self.records.reserve_exact(1);
            self.records.push(Record { name: name.into(), ..Record::default() });
            self.records.len() - 1
        });
        &mut self.records[index]
    }
}
