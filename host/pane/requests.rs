//! The pane's own requests to the CLI, and their answers.

use std::collections::VecDeque;
use std::sync::Arc;

use serde_json::Value;

use super::repair::REPAIR_LIMIT;
use super::{Pane, Report, Stop};
use crate::observed::ObservedServer;
use crate::policy::wit::{self, Millis, Token};
use crate::protocol::{Answer, Request, control_request};
use crate::resume::Session;
use crate::text::shorten;

/// Past this many unanswered requests, the oldest are forgotten.
const MOST_OPEN: usize = 1024;

/// Past this many bytes of requests that can't be sent yet, more are refused.
const MOST_UNSENT: usize = 64 << 10;

/// What to do with an answer.
#[derive(Clone, Copy, PartialEq)]
pub enum Asked {
    /// With no token, it is the pane's own.
    Status(Option<Token>),
    Probe(Token),
    Reconnect(Token),
    PermissionRules,
    Settings,
    Version,
    /// Only the fact of an answer matters.
    Fence,
    /// It is `vital` if the agent could do more without it.
    Replay {
        vital: bool,
    },
}

pub struct Requests {
    seed: u64,
    spawn: u64,
    count: u64,
    open: VecDeque<(u64, Asked)>,
    unsent: String,
    last_sent: Millis,
    /// The newest status request that has been answered.
    newest_status: u64,
    /// The CLI takes nothing else until `initialize` has been answered.
    pub initialize: Initialize,
}

#[derive(PartialEq)]
pub enum Initialize {
    Expected,
    Out(Box<str>),
    Done,
}

/// How the ids of a pane's requests begin. It differs between panes, so that one can run inside another.
pub fn id_prefix(seed: u64) -> String {
    format!("mcpmend-{seed:x}-")
}

impl Requests {
    pub fn new(seed: u64, spawn: u64, expects_initialize: bool) -> Self {
        let initialize = if expects_initialize { Initialize::Expected } else { Initialize::Done };
        Self {
            seed,
            spawn,
            count: 0,
            open: VecDeque::new(),
            unsent: String::new(),
            last_sent: 0,
            newest_status: 0,
            initialize,
        }
    }

    /// Queues a request. Its answer is taken out of the stream even if nothing is `asked` of it.
    pub fn ask(&mut self, request: &Request<'_>, asked: Option<Asked>) {
        let line = self.line(request, asked);
        self.unsent += &line;
    }

    /// The line that replays a request of the client's. Ours wait until it is answered.
    pub fn replay(&mut self, request: &Value) -> String {
        self.line(&Request::Replay(request), Some(Asked::Replay { vital: Session::is_vital(request) }))
    }

    fn line(&mut self, request: &Request<'_>, asked: Option<Asked>) -> String {
        self.count += 1;
        if self.open.len() == MOST_OPEN {
            self.open.pop_front();
        }
        self.open.extend(asked.map(|asked| (self.count, asked)));
        control_request(&format!("{}{}-{}", id_prefix(self.seed), self.spawn, self.count), request)
    }

    /// Whether the CLI is ready for requests of ours.
    pub fn can_send(&self) -> bool {
        self.initialize == Initialize::Done
            && self.open.iter().all(|(_, asked)| !matches!(asked, Asked::Replay { .. }))
    }

    /// Whether an answer may still come.
    pub fn are_awaited(&self, now: Millis) -> bool {
        !self.open.is_empty() && now < self.last_sent + REPAIR_LIMIT
    }

    pub fn is_full(&self) -> bool {
        self.unsent.len() > MOST_UNSENT
    }

    fn close(&mut self, id: &str) -> Option<(u64, Asked)> {
        let (spawn, number) = id.strip_prefix(&id_prefix(self.seed))?.split_once('-')?;
        let number = number.parse::<u64>().ok().filter(|_| spawn.parse() == Ok(self.spawn))?;
        self.open.remove(self.open.iter().position(|(open, _)| *open == number)?)
    }
}

impl Pane {
    pub(super) fn flush_requests(&mut self) {
        let (between_lines, now) = (!self.inbound.mid_line, self.clock.now());
        let ready =
            self.running_mut().filter(|spawn| !spawn.requests.unsent.is_empty() && !spawn.stdin_closed);
        if let Some(spawn) = ready.filter(|spawn| between_lines && spawn.requests.can_send()) {
            let lines = std::mem::take(&mut spawn.requests.unsent);
            spawn.requests.last_sent = now;
            self.write_to_cli(lines.as_bytes());
        }
    }

    pub(super) fn our_answer(&mut self, id: &str, answer: &Answer<'_>) {
        let Some(spawn) = self.spawn.as_mut().filter(|_| self.resuming.is_none()) else { return };
        let Some((number, asked)) = spawn.requests.close(id) else { return };
        match asked {
            Asked::Status(token) => {
                let is_newest = number > spawn.requests.newest_status;
                spawn.requests.newest_status = spawn.requests.newest_status.max(number);
                let json = self.read_status(answer, is_newest);
                if let Some(token) = token {
                    self.decider.queue(wit::Event::Answer(wit::Answer { token, json }));
                }
            }
            Asked::Probe(token) => {
                spawn.roster.probe_answered(token, || answer.clean_error(&self.secrets));
                self.pass_outline(token, answer);
            }
            Asked::Fence => self.fence_passed(),
            Asked::Reconnect(token) => {
                self.reconnect_answered(token, answer.error());
                self.pass_outline(token, answer);
            }
            Asked::PermissionRules => self.rules_listed(answer.body().as_ref()),
            Asked::Settings => self.read_settings(answer),
            Asked::Version => {
                spawn.version =
                    answer.body::<Value>().and_then(|body| Some(shorten(body["version"].as_str()?, 30)));
            }
            Asked::Replay { vital } => {
                if let Some(error) = answer.error().filter(|_| vital && answer.is_refusal()) {
                    self.abort(Stop::NotRestored(shorten(&self.secrets.remove(error), 300)));
                }
            }
        }
    }

    fn pass_outline(&mut self, token: Token, answer: &Answer<'_>) {
        self.decider.queue(wit::Event::Answer(wit::Answer { token, json: answer.outline(&self.secrets) }));
    }

    fn read_status(&mut self, answer: &Answer<'_>, is_newest: bool) -> String {
        let (Some(servers), Some(spawn)) = (answer.servers(), &mut self.spawn) else {
            return answer.outline(&self.secrets);
        };
        servers.iter().for_each(|server| self.secrets.learn(&server.config, &|name| spawn.var(name)));
        let json = Answer::status(&servers, &self.secrets, |name| spawn.roster.first_probe(name));
        if is_newest {
            let programs = servers
                .iter()
                .filter_map(|server| spawn.roster.reported(&server.observed.name, &server.config));
            let programs = programs.collect();
            self.programs_reported(programs);
            self.observe(servers.into_iter().map(|server| server.observed).collect());
        }
        json
    }

    fn read_settings(&mut self, answer: &Answer<'_>) {
        let (Some(settings), Some(spawn)) = (answer.settings(), &mut self.spawn) else { return };
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        let env: Vec<_> = settings.env.into_iter().map(|(name, value)| (name, text(value))).collect();
        // Any of them may be what a config's `${VAR}` stands for.
        env.iter().for_each(|(_, value)| self.secrets.learn_value(value));
        spawn.settings_env = Some(env);
        spawn.rejected = settings.rejected;
    }

    pub(super) fn observe(&mut self, servers: Arc<[ObservedServer]>) {
        let Some(spawn) = self.spawn.as_mut().filter(|spawn| spawn.observed.as_ref() != Some(&servers))
        else {
            return;
        };
        let before = spawn.observed.replace(servers.clone());
        if before.is_none() && spawn.moves_at_start {
            self.reports.push_back(Report::ReadConfigs(spawn.config_query(false)));
        }
        let unloaded = std::mem::take(&mut spawn.unloaded);
        let is_reported = |name: &String| servers.iter().any(|server| server.name == *name);
        self.missing.retain(|name| !is_reported(name));
        self.reports.push_back(Report::Observed { spawn: spawn.number, servers: servers.clone() });
        let failed = servers.iter().filter(|server| server.status == "failed");
        for server in failed.filter(|server| !before.as_ref().is_some_and(|before| before.contains(server))) {
            self.failed_to_start(&server.name);
        }
        for problem in
            unloaded.into_iter().filter(|problem| !problem.server.as_ref().is_some_and(is_reported))
        {
            self.notice_unloaded(problem);
        }
    }
}
