//! A shim between a simulated client and a simulated server, for the safety scenarios.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::SystemTime;

use serde_json::{Value, json};

use super::SECOND;
use crate::journal::Recorder;
use crate::policy::types::Millis;
use crate::policy::{Cost, LogLine, Policy, PolicySlot};
use crate::runner::{News, Now, Trial};
use crate::settings::Settings;
use crate::shim::{Effect, Exit, Input, Report, Shim};

/// How long the server takes to answer, or to fail its start.
const DELAY: Millis = 50;

pub struct ShimHarness {
    shim: Shim,
    pub now: Millis,
    /// Whether each start fails.
    pub is_broken: bool,
    /// Whether the server exits on a ping.
    pub dies_of_pings: bool,
    pub starts: usize,
    pub notices: usize,
    /// For each request that has been answered, by its id: whether it worked.
    answers: BTreeMap<u64, bool>,
    requests: u64,
    /// What the server will do, in order of time.
    agenda: VecDeque<(Millis, Happening)>,
    recorder: Recorder,
    pub journal: String,
    pub log: Vec<LogLine>,
    pub peak: Cost,
}

enum Happening {
    Answers(Value),
    Exits,
    IsExamined,
}

impl ShimHarness {
    /// The server's first process has been started.
    pub fn new(policy: Arc<Policy>, settings: Settings) -> Self {
        let slot = Arc::new(PolicySlot::default());
        slot.install([policy]);
        let (secrets, memory, configs) = Default::default();
        let mut shim = Shim::new("simulated", slot, settings.into(), secrets, memory, configs, 1);
        shim.record_steps();
        let (now, notices, answers, requests, agenda, recorder, journal, log, peak) = Default::default();
        let (is_broken, dies_of_pings, starts) = (false, false, 1);
        Self {
            shim,
            now,
            is_broken,
            dies_of_pings,
            starts,
            notices,
            answers,
            requests,
            agenda,
            recorder,
            journal,
            log,
            peak,
        }
    }

    /// The client makes its handshake, and lists the tools.
    pub fn connect(&mut self) {
        self.request("initialize", json!({ "protocolVersion": "2025-11-25" }));
        self.run_for(SECOND);
        self.feed(Input::Client(b"{\"method\":\"notifications/initialized\"}\n"));
        self.request("tools/list", json!({}));
    }

    /// Calls the server's one tool, which takes this long. Returns the id of the call.
    pub fn call(&mut self, takes: Millis) -> u64 {
        self.request("tools/call", json!({ "name": "query", "arguments": { "takes": takes } }))
    }

    /// None while it has no answer.
    pub fn worked(&self, id: u64) -> Option<bool> {
        self.answers.get(&id).copied()
    }

    pub fn kill(&mut self) {
        self.agenda = [(self.now, Happening::Exits)].into();
        self.run_for(0);
    }

    pub fn configure(&mut self, change: impl FnOnce(&mut Settings)) {
        let mut settings = self.shim.view().settings().clone();
        change(Arc::make_mut(&mut settings));
        self.feed(Input::Settings(settings));
    }

    pub fn run_for(&mut self, span: Millis) {
        let end = self.now + span;
        while let planned = self.agenda.front().map(|(at, _)| *at)
            && let Some(next) =
                planned.into_iter().chain(self.shim.view().deadline()).min().filter(|at| *at <= end)
        {
            self.now = self.now.max(next);
            match self.agenda.pop_front_if(|(at, _)| *at <= next).map(|(_, happening)| happening) {
                Some(Happening::Answers(answer)) => {
                    self.feed(Input::Server(format!("{answer}\n").as_bytes()))
                }
                Some(Happening::Exits) => {
                    self.agenda.clear();
                    self.feed(Input::Exited(Exit { code: Some(1), ..Exit::default() }));
                }
                Some(Happening::IsExamined) => self.feed(Input::Examined(0)),
                None => self.feed(Input::Tick),
            }
        }
        self.now = end;
    }

    /// How the policy has failed or misbehaved, if it has.
    pub fn trouble(&self) -> Option<String> {
        self.shim.view().status(self.clock()).policy_trouble
    }

    pub fn trial(&self) -> Trial {
        self.shim.view().trial(self.shim.view().settings())
    }

    fn request(&mut self, method: &str, params: Value) -> u64 {
        self.requests += 1;
        let request = json!({ "id": self.requests, "method": method, "params": params });
        self.feed(Input::Client(format!("{request}\n").as_bytes()));
        self.requests
    }

    fn clock(&self) -> Now {
        Now { ms: self.now, wall: SystemTime::UNIX_EPOCH }
    }

    fn feed(&mut self, input: Input<'_>) {
        self.shim.handle(self.clock(), input);
        self.notices +=
            self.shim.take_reports().iter().filter(|report| matches!(report, Report::Notice(_))).count();
        while let Some(news) = self.shim.next_news() {
            match news {
                News::Logged(lines) => self.log.extend(lines),
                News::Step(step) => {
                    self.peak = step.result.as_ref().map_or(self.peak, |(_, cost)| self.peak.most(*cost));
                    self.journal += &self.recorder.lines("harness", *step);
                }
                News::Failed(_) | News::FellBack(_) | News::BadSetting(_) => {}
            }
        }
        for effect in self.shim.take_effects() {
            match effect {
                Effect::ToServer(bytes) => messages(&bytes).for_each(|request| self.serve(&request)),
                Effect::ToClient(bytes) => self.answers.extend(messages(&bytes).filter_map(|answer| {
                    let worked = answer["result"].is_object() && answer["result"]["isError"] != true;
                    Some((answer["id"].as_u64()?, worked))
                })),
                Effect::Start => {
                    self.starts += 1;
                    self.agenda.extend(self.is_broken.then_some((self.now + DELAY / 2, Happening::Exits)));
                }
                Effect::End | Effect::SetAside | Effect::MakeWay => self.agenda.clear(),
                Effect::Examine { .. } => self.plan(1, Happening::IsExamined),
                Effect::LookForJobs => self.feed(Input::HasJobs(false)),
                _ => {}
            }
        }
    }

    fn serve(&mut self, request: &Value) {
        let result = match request["method"].as_str() {
            _ if request["id"].is_null() => return,
            Some("ping") if self.dies_of_pings => return self.plan(DELAY, Happening::Exits),
            Some("tools/list") => json!({ "tools": [{ "name": "query" }] }),
            _ => json!({}),
        };
        let takes = request["params"]["arguments"]["takes"].as_u64().unwrap_or(0);
        self.plan(DELAY + takes, Happening::Answers(json!({ "id": request["id"], "result": result })));
    }

    fn plan(&mut self, delay: Millis, happening: Happening) {
        let at = self.now + delay;
        self.agenda.insert(self.agenda.partition_point(|(planned, _)| *planned <= at), (at, happening));
    }
}

fn messages(lines: &[u8]) -> impl Iterator<Item = Value> {
    serde_json::Deserializer::from_slice(lines).into_iter().map_while(Result::ok)
}
