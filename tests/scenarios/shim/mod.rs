//! A shim between a scripted client and a simulated server, on a fake clock.

mod healthy;
mod lazy;
mod lost_state;
mod outages;
mod policies;
mod property;
mod protocol;
mod reloads;
mod replacement;
mod rules;
mod silence;
mod starts;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use mcpmend::harness::SECOND;
use mcpmend::internal::PolicySlot;
use mcpmend::internal::Secrets;
use mcpmend::internal::shim::{AgentConfigs, Effect, Exit, Input, Memory, Now, Report, Shim};
use mcpmend::policy::Policy;
use mcpmend::{Phase, Settings};
use serde_json::{Value, json};

use crate::policies::BUILTIN;

const SECRET: &str = "hunter2-hunter2";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Era {
    Old,
    New,
}

const ERAS: [Era; 2] = [Era::Old, Era::New];

/// A call's arguments say what it does: it takes `ms`, it `asks` the client for its roots, or the server `dies` in it.
#[derive(Clone)]
struct Habits {
    name: &'static str,
    /// A start before this time fails.
    works_at: u64,
    start_takes: u64,
    dies_of: Option<&'static str>,
    ignores: Option<&'static str>,
    /// This method gets an error.
    refuses: Option<&'static str>,
    ping_takes: u64,
    /// It asks for the client's roots this long after its handshake.
    asks_for_roots: Option<u64>,
    /// Whether a start that fails has read its stdin by then.
    reads_first: bool,
    tools: Vec<Value>,
    greeting: Value,
    stderr: String,
    /// What the client calls itself, and what its config says.
    client: &'static str,
    configs: AgentConfigs,
    /// The server is lazy, and has a last good start.
    is_put_off: bool,
}

/// Why a process does not read its stdin.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Frozen {
    Stopped,
    Waiting,
    Computing,
}

#[derive(Default)]
struct Process {
    ready_at: u64,
    unread: Vec<u8>,
    frozen: Option<Frozen>,
}

enum Happening {
    Says(Value),
    Exits(Exit),
    IsExamined,
}

struct Stage {
    shim: Shim,
    slot: Arc<PolicySlot>,
    era: Era,
    now: u64,
    habits: Habits,
    process: Option<Process>,
    agenda: BTreeMap<(u64, usize), Happening>,
    serial: usize,
    /// When each process started.
    starts: Vec<u64>,
    /// Each line that a process has read, with its number from 1.
    heard: Vec<(usize, String)>,
    /// Each line that the client has got, with the time.
    got: Vec<(u64, String)>,
    states: Vec<Phase>,
    /// Those of the states that were paged.
    pages: Vec<Phase>,
    /// Each `End`, `SetAside` and `KillEarlier`, by name.
    endings: Vec<String>,
    logged: String,
    memory: Memory,
    has_exited: bool,
}

fn parsed(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_default()
}

fn text_of(answer: &Value) -> String {
    let blocks = answer["result"]["content"].as_array().into_iter().flatten().map(|block| &block["text"]);
    blocks.chain([&answer["error"]["message"]]).filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
}

impl Stage {
    fn new(era: Era, change: impl FnOnce(&mut Habits)) -> Self {
        Self::with(era, Some(BUILTIN.clone()), Memory::default(), change)
    }

    /// After an earlier run that went well.
    fn again(era: Era, change: impl FnOnce(&mut Habits)) -> Self {
        Self::with(era, Some(BUILTIN.clone()), Self::running(era).memory, change)
    }

    fn running(era: Era) -> Self {
        Self::new(era, |_| {}).connected()
    }

    fn with(era: Era, policy: Option<Arc<Policy>>, memory: Memory, change: impl FnOnce(&mut Habits)) -> Self {
        let stderr = format!("fatal: no database at {SECRET}\n");
        let mut habits = Habits {
            name: "db",
            works_at: 0,
            start_takes: 100,
            dies_of: None,
            ignores: None,
            refuses: None,
            ping_takes: 0,
            asks_for_roots: None,
            reads_first: false,
            tools: vec![json!({ "name": "echo" })],
            greeting: json!({ "capabilities": { "tools": {} } }),
            stderr,
            client: "test",
            configs: AgentConfigs::default(),
            is_put_off: false,
        };
        change(&mut habits);
        let (slot, mut secrets) = (Arc::<PolicySlot>::default(), Secrets::default());
        slot.install(policy);
        secrets.learn_value(SECRET);
        let shim = Shim::new(
            habits.name,
            slot.clone(),
            Settings::standalone().into(),
            secrets,
            memory.clone(),
            habits.configs,
            7,
        );
        let (process, agenda, starts, heard, got, states) = Default::default();
        let (now, serial, has_exited, endings, logged, pages) = Default::default();
        let mut stage = Self {
            shim,
            slot,
            era,
            now,
            habits,
            process,
            agenda,
            serial,
            starts,
            heard,
            got,
            states,
            pages,
            endings,
            logged,
            memory,
            has_exited,
        };
        if stage.habits.is_put_off {
            stage.shim.put_off_start();
            stage.set(|settings| settings.lazy = vec!["*".into()]);
        } else {
            stage.start();
        }
        stage.feed(Input::Tick);
        stage
    }

    #[track_caller]
    fn connected(mut self) -> Self {
        let greeting = self.greet();
        assert!(greeting["result"].is_object(), "{greeting}");
        assert_eq!(self.ask("tools/list", json!({}))["result"]["tools"][0]["name"], "echo");
        self.run_for(2 * SECOND);
        self
    }

    // The client.

    fn greet(&mut self) -> Value {
        if self.era == Era::New {
            return self.ask("server/discover", json!({}));
        }
        let answer = self.ask(
            "initialize",
            json!({ "protocolVersion": "2025-11-25", "clientInfo": { "name": self.habits.client } }),
        );
        self.write(json!({ "method": "notifications/initialized" }));
        answer
    }

    fn set(&mut self, change: impl FnOnce(&mut Settings)) {
        let mut settings = Settings::clone(self.shim.view().settings());
        change(&mut settings);
        self.feed(Input::Settings(settings.into()));
    }

    fn cancel(&mut self, id: usize) {
        self.write(json!({ "method": "notifications/cancelled", "params": { "requestId": id } }));
    }

    fn write(&mut self, message: Value) {
        self.feed(Input::Client(format!("{message}\n").as_bytes()));
    }

    /// Returns its id.
    fn send(&mut self, method: &str, mut params: Value) -> usize {
        if self.era == Era::New {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
        }
        self.serial += 1;
        let id = self.serial;
        self.write(json!({ "id": id, "method": method, "params": params }));
        id
    }

    fn send_call(&mut self, arguments: Value) -> usize {
        self.send(
            "tools/call",
            json!({ "name": "echo", "arguments": arguments, "_meta": { "progressToken": "p" } }),
        )
    }

    fn answers(&self, id: usize) -> Vec<Value> {
        self.got
            .iter()
            .map(|(_, line)| parsed(line))
            .filter(|it| it["id"] == id && it["method"].is_null())
            .collect()
    }

    #[track_caller]
    fn answer(&mut self, id: usize) -> Value {
        let end = self.now + 3600 * SECOND;
        while self.answers(id).is_empty() {
            assert!(self.advance(end), "no answer to {id} in {:#?}", self.got);
        }
        self.answers(id).remove(0)
    }

    #[track_caller]
    fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.answer(id)
    }

    /// The answer's text, and how long it took.
    #[track_caller]
    fn call(&mut self, arguments: Value) -> (String, u64) {
        let (began, id) = (self.now, self.send_call(arguments));
        (text_of(&self.answer(id)), self.now - began)
    }

    #[track_caller]
    fn can_call(&mut self) -> bool {
        self.call(json!({})).0.starts_with("echoed")
    }

    /// As a model does: it reads that the call was not run, and repeats it.
    #[track_caller]
    fn can_call_once_told(&mut self) -> bool {
        let (text, _) = self.call(json!({}));
        self.run_for(2 * SECOND);
        text.starts_with("echoed") || (text.contains("not run") && self.can_call())
    }

    fn told(&self, method: &str) -> Vec<Value> {
        self.got.iter().map(|(_, line)| parsed(line)).filter(|it| it["method"] == method).collect()
    }

    // The server.

    /// Those that this process has read.
    fn methods(&self, process: usize) -> Vec<String> {
        let lines = self.heard.iter().filter(|(number, _)| *number == process);
        lines.filter_map(|(_, line)| Some(parsed(line)["method"].as_str()?.into())).collect()
    }

    fn count(&self, method: &str) -> usize {
        self.heard.iter().filter(|(_, line)| parsed(line)["method"] == method).count()
    }

    fn kill(&mut self) {
        self.exit_in(0, Exit { signal: Some(9), ..Exit::default() });
        self.run_for(0);
    }

    fn freeze(&mut self, how: Frozen) {
        self.process.iter_mut().for_each(|process| process.frozen = Some(how));
    }

    fn thaw(&mut self) {
        self.process.iter_mut().for_each(|process| process.frozen = None);
        self.serve(b"");
    }

    /// It exits, and each start fails for this long.
    fn break_for(&mut self, span: u64) {
        self.habits.works_at = self.now.saturating_add(span);
        self.kill();
    }

    fn plan(&mut self, delay: u64, happening: Happening) {
        self.serial += 1;
        self.agenda.insert((self.now + delay, self.serial), happening);
    }

    fn exit_in(&mut self, delay: u64, exit: Exit) {
        if self.process.take().is_some() {
            self.agenda.retain(|(at, _), _| *at < self.now + delay);
            self.plan(delay, Happening::Exits(exit));
        }
    }

    fn crash_in(&mut self, delay: u64, has_unread_input: bool) {
        self.exit_in(
            delay,
            Exit { code: Some(1), signal: None, stderr: self.habits.stderr.clone(), has_unread_input },
        );
    }

    fn start(&mut self) {
        let is_leaving = self.agenda.values().any(|it| matches!(it, Happening::Exits(_)));
        assert!(self.process.is_none() && !is_leaving, "two processes at once");
        self.starts.push(self.now);
        self.process = Some(Process { ready_at: self.now + self.habits.start_takes, ..Process::default() });
        if self.now < self.habits.works_at {
            self.crash_in(50, !self.habits.reads_first);
        }
    }

    fn serve(&mut self, bytes: &[u8]) {
        self.process.iter_mut().for_each(|process| process.unread.extend(bytes));
        while let Some(Process { ready_at, unread, frozen: None }) = &mut self.process
            && let Some(end) = unread.iter().position(|byte| *byte == b'\n')
        {
            let line = String::from_utf8_lossy(&unread.drain(..=end).collect::<Vec<_>>()).into_owned();
            let delay = ready_at.saturating_sub(self.now) + 1;
            self.respond(&parsed(&line), delay);
            self.heard.push((self.starts.len(), line));
        }
    }

    fn respond(&mut self, request: &Value, delay: u64) {
        if let Some(after) =
            self.habits.asks_for_roots.filter(|_| request["method"] == "notifications/initialized")
        {
            self.plan(delay + after, Happening::Says(json!({ "id": 0, "method": "roots/list" })));
        }
        let (Some(id), Some(method)) = (request.get("id"), request["method"].as_str()) else { return };
        let arguments = &request["params"]["arguments"];
        if self.habits.dies_of == Some(method) || arguments["dies"] == true {
            return self.crash_in(delay, false);
        } else if arguments["asks"] == true {
            self.plan(delay, Happening::Says(json!({ "id": 0, "method": "roots/list" })));
        }
        let result = match method {
            _ if self.habits.ignores == Some(method) => return,
            _ if self.habits.refuses == Some(method) => {
                let error = json!({ "code": -32602, "message": "not now", "data": { "why": 1 } });
                return self.plan(delay, Happening::Says(json!({ "id": id, "error": error })));
            }
            "subscriptions/listen" => {
                let params = json!({ "_meta": { "io.modelcontextprotocol/subscriptionId": id } });
                let acknowledged =
                    json!({ "method": "notifications/subscriptions/acknowledged", "params": params });
                return self.plan(delay, Happening::Says(acknowledged));
            }
            // A page for each tool.
            "tools/list" => {
                let page = request["params"]["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
                let next = (page + 1 < self.habits.tools.len()).then(|| (page + 1).to_string());
                json!({ "tools": Vec::from_iter(self.habits.tools.get(page)), "nextCursor": next })
            }
            "tools/call" => json!({ "content": [{ "type": "text", "text": "echoed" }] }),
            _ => self.habits.greeting.clone(),
        };
        let takes =
            arguments["ms"].as_u64().unwrap_or(if method == "ping" { self.habits.ping_takes } else { 0 });
        self.plan(delay + takes, Happening::Says(json!({ "id": id, "result": result })));
    }

    fn say(&mut self, bytes: &str) {
        self.feed(Input::Server(bytes.as_bytes()));
    }

    // Time.

    fn run_for(&mut self, span: u64) {
        let end = self.now + span;
        while self.advance(end) {}
        self.now = end;
    }

    /// To the next thing that happens, unless that is after `end`.
    fn advance(&mut self, end: u64) -> bool {
        let planned = self.agenda.first_key_value().map(|((at, _), _)| *at);
        let next = planned.into_iter().chain(self.shim.view().deadline()).min();
        let Some(at) = next.filter(|at| *at <= end && !self.has_exited) else { return false };
        self.now = self.now.max(at);
        match (planned == next).then(|| self.agenda.pop_first().unwrap().1) {
            Some(Happening::Says(message)) => self.say(&format!("{message}\n")),
            Some(Happening::Exits(exit)) => {
                self.feed(Input::HungUp);
                self.feed(Input::Exited(exit));
            }
            Some(Happening::IsExamined) => {
                let computes =
                    self.process.as_ref().is_some_and(|process| process.frozen == Some(Frozen::Computing));
                self.feed(Input::Examined(if computes { self.now } else { 0 }));
            }
            None => self.feed(Input::Tick),
        }
        true
    }

    fn problems(&self) -> Vec<mcpmend::Problem> {
        self.shim.view().problems(self.time(), mcpmend::Invocation::new("server", "/"))
    }

    fn time(&self) -> Now {
        Now { ms: self.now, wall: SystemTime::UNIX_EPOCH }
    }

    fn feed(&mut self, input: Input<'_>) {
        self.shim.handle(self.time(), input);
        for report in self.shim.take_reports() {
            match report {
                Report::Notice(notice) => self.states.push(notice.state),
                Report::Page(_) => self.pages.extend(self.states.last()),
                Report::Note(_) | Report::CallFailed => {}
            }
        }
        for effect in self.shim.take_effects() {
            match effect {
                Effect::Suspend => panic!("that is for a server at a URL"),
                Effect::ToServer(bytes) => self.serve(&bytes),
                Effect::ToClient(bytes) => {
                    let lines = String::from_utf8(bytes).unwrap();
                    self.got.extend(lines.split_inclusive('\n').map(|line| (self.now, line.into())));
                }
                Effect::Start => self.start(),
                Effect::CloseServer if self.habits.ignores == Some("EOF") => {}
                Effect::CloseServer => self.exit_in(200, Exit { code: Some(0), ..Exit::default() }),
                Effect::End | Effect::SetAside | Effect::MakeWay => {
                    self.endings.push(format!("{effect:?}"));
                    (self.process, self.agenda) = Default::default();
                }
                Effect::KillEarlier => self.endings.push(format!("{effect:?}")),
                Effect::Examine { wakes } => {
                    if wakes && self.process.as_ref().is_some_and(|it| it.frozen == Some(Frozen::Stopped)) {
                        self.thaw();
                    }
                    self.plan(1, Happening::IsExamined);
                }
                Effect::LookForJobs => self.feed(Input::HasJobs(false)),
                Effect::MarkServer => {}
                Effect::Log(text) | Effect::LogOutput(text) => self.logged += &text,
                Effect::Remember(memory) => self.memory = *memory,
                Effect::Exit => self.has_exited = true,
            }
        }
    }
}
