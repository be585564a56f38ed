//! A simulated shim with one server and a fake clock, to test rules with `cargo test`.

use serde_json::Value;

use crate::settings::Settings;
use crate::wit::{
    self, Action, Context, Event, Exit, FailedStarts, Heal, Millis, Notice, Obstacle, Pane, ProcessState,
    RequestKind, Shim, Tool, WaitingRequest,
};
use crate::{Rules, component};

/// It begins with the server up. Starts and calls take no time.
///
/// `mcpmend policy check` runs the built component in the real shim, and on an agent's pipes too.
pub struct Story<'a> {
    /// The time since it began.
    pub now: Millis,
    /// How many processes the policy has started.
    pub starts: u32,
    /// All that was recorded.
    pub notices: Vec<Notice>,
    /// Those of the notices that were paged.
    pub pages: Vec<Notice>,
    settings: Settings<'a>,
    facts: Shim,
    state: Vec<u8>,
    tick_at: Option<Millis>,
    /// A start before this time fails.
    works_at: Millis,
    /// The words with which the last call was failed.
    failure: Option<String>,
}

impl<'a> Story<'a> {
    /// With the default settings.
    pub fn new(rules: &'a dyn Rules, server: &str) -> Self {
        Self::with_settings(rules, server, "{}")
    }

    /// `policy_settings` is the table `[policy-settings]`, as JSON.
    ///
    /// # Panics
    ///
    /// If that is no JSON object.
    pub fn with_settings(rules: &'a dyn Rules, server: &str, policy_settings: &str) -> Self {
        assert!(
            policy_settings.parse().is_ok_and(|json: Value| json.is_object()),
            "it must be a JSON object"
        );
        let settings = wit::Settings {
            auto: true,
            required: Vec::new(),
            ignore: Vec::new(),
            only: Vec::new(),
            lazy: Vec::new(),
            idle_seconds: 0,
            strict: false,
            drop_prefix: false,
            hold_seconds: 15,
            stuck_seconds: 120,
            cut_after_seconds: 0,
            host_name: "mcpmend".into(),
            doctor_command: "mcpmend doctor --heal".into(),
            policy_settings: policy_settings.into(),
        };
        let facts = Shim {
            server: server.into(),
            connect_limit: 30_000,
            call_limit: None,
            is_remote: false,
            has_pane: false,
            has_session: true,
            is_relied_on: false,
            process: 1,
            state: ProcessState::Up,
            last_exit: None,
            failed_starts: NO_FAILED_STARTS,
            last_start_took: 0,
            memory_age: None,
            files_changed_at: None,
            was_called: false,
            idle: None,
            silence: None,
            waiting: Vec::new(),
            calls: Vec::new(),
        };
        let (now, starts, notices, pages, state, tick_at, works_at, failure) = Default::default();
        let settings = Settings::new(settings, rules);
        Self { now, starts, notices, pages, settings, facts, state, tick_at, works_at, failure }
    }

    /// Whether the server has a working process.
    pub fn is_up(&self) -> bool {
        self.facts.state == ProcessState::Up
    }

    /// The server exits between calls.
    pub fn crash(&mut self) {
        self.exit(false);
        self.step(Event::ContextChanged);
    }

    /// The server exits with a call in flight.
    pub fn crash_in_a_call(&mut self) {
        self.exit(true);
        self.step(Event::ContextChanged);
    }

    /// The server exits between calls, and each start fails for this long.
    pub fn break_for(&mut self, span: Millis) {
        self.works_at = self.now.saturating_add(span);
        self.crash();
    }

    /// A person asks for a repair.
    pub fn heal(&mut self) {
        self.step(Event::HealNow(Heal { token: 0, server: None }));
    }

    /// [`Self::call_tool`] with a tool that has no annotations.
    pub fn call(&mut self, tool: &str) -> Result<(), String> {
        self.call_tool(Tool::named(tool))
    }

    /// Lets time pass until the call reaches the server, or fails with the words for the model.
    pub fn call_tool(&mut self, tool: Tool) -> Result<(), String> {
        if !self.is_up() {
            self.facts.waiting.push(WaitingRequest {
                id: 1,
                kind: RequestKind::ToolCall(tool),
                obstacle: Obstacle::NoProcess,
                arrived: self.now,
                since: self.now,
                starts: 0,
                is_remembered: false,
            });
            self.step(Event::ContextChanged);
        }
        while !self.facts.waiting.is_empty() {
            self.run_for(self.tick_at.expect("the call waits, and the policy has set no timer") - self.now);
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Lets time pass.
    pub fn run_for(&mut self, span: Millis) {
        let end = self.now + span;
        while let Some(at) = self.tick_at.filter(|at| *at <= end) {
            self.now = at;
            self.step(Event::Tick);
        }
        self.now = end;
    }

    fn step(&mut self, event: Event) {
        let before = self.facts.clone();
        let context = Context { now: self.now, seed: 1, pane: Pane::Shim(before.clone()) };
        let outcome = component::step(&self.state, &self.settings, &context, &event).expect("a step failed");
        (self.state, self.tick_at) = (outcome.state, outcome.tick_at);
        let starts = outcome.actions.contains(&Action::Start);
        for action in outcome.actions {
            match action {
                Action::Record(notice) => self.notices.push(notice),
                Action::Page(_) => self.pages.extend(self.notices.last().cloned()),
                Action::Fail(failure) => {
                    self.failure = Some(failure.words);
                    self.facts.waiting.clear();
                }
                _ => {}
            }
        }
        // A real start ends only after the step's other actions.
        if starts {
            self.start();
        }
        if self.facts != before {
            self.step(Event::ContextChanged);
        }
    }

    fn start(&mut self) {
        self.starts += 1;
        self.facts.process += 1;
        self.facts.waiting.iter_mut().for_each(|request| request.starts += 1);
        if self.now < self.works_at {
            self.facts.failed_starts.count += 1;
            return self.exit(false);
        }
        (self.facts.state, self.facts.last_exit) = (ProcessState::Up, None);
        (self.facts.failed_starts, self.facts.waiting) = (NO_FAILED_STARTS, Vec::new());
    }

    fn exit(&mut self, lost_a_call: bool) {
        self.facts.state = ProcessState::Exited;
        self.facts.last_exit = Some(Exit {
            code: Some(1),
            signal: None,
            http_status: None,
            retry_after: None,
            error: "Connection closed (exit code 1)".into(),
            at: self.now,
            ran: 0,
            lost_a_call,
            phrases: Vec::new(),
            suspect: None,
        });
    }
}

const NO_FAILED_STARTS: FailedStarts =
    FailedStarts { count: 0, took: 0, set_aside: 0, timed_out_a_call: false };
