//! Whatever both sides write, a shim does not panic, its policy does not fail, it never serves by two processes, and it
//! sends no call twice.

#![no_main]

mod script;

use std::sync::Arc;
use std::time::SystemTime;

use mcpmend::Settings;
use mcpmend::internal::PolicySlot;
use mcpmend::internal::Secrets;
use mcpmend::internal::shim::{Effect, Exit, Input, Memory, Now, Shim};
use script::{POLICY, answering, moves, span};
use serde_json::Value;

struct Stage {
    shim: Shim,
    ms: u64,
    is_running: bool,
    has_exited: bool,
    to_server: Vec<u8>,
}

impl Stage {
    fn now(&self) -> Now {
        Now { ms: self.ms, wall: SystemTime::UNIX_EPOCH }
    }

    fn feed(&mut self, input: Input<'_>) {
        if self.has_exited {
            return;
        }
        self.shim.handle(self.now(), input);
        self.shim.take_reports();
        for effect in self.shim.take_effects() {
            match effect {
                Effect::ToServer(bytes) => self.to_server.extend(bytes),
                Effect::Start => assert!(!std::mem::replace(&mut self.is_running, true), "two processes"),
                Effect::End | Effect::SetAside | Effect::MakeWay => self.is_running = false,
                Effect::CloseServer => self.end_process(),
                Effect::Examine { .. } => self.feed(Input::Examined(0)),
                Effect::LookForJobs => self.feed(Input::HasJobs(false)),
                Effect::Exit => self.has_exited = true,
                Effect::ToClient(_)
                | Effect::Remember(_)
                | Effect::Log(_)
                | Effect::LogOutput(_)
                | Effect::MarkServer
                | Effect::Suspend
                | Effect::KillEarlier => {}
            }
        }
    }

    fn end_process(&mut self) {
        if std::mem::take(&mut self.is_running) {
            self.feed(Input::HungUp);
            self.feed(Input::Exited(Exit { code: Some(1), ..Exit::default() }));
        }
    }

    /// A deadline that never moves on shows as a timeout.
    fn run_for(&mut self, span: u64) {
        let end = self.ms + span;
        while let Some(at) = self.shim.view().deadline().filter(|at| *at <= end && !self.has_exited) {
            self.ms = self.ms.max(at);
            self.feed(Input::Tick);
        }
        self.ms = end;
    }
}

fn calls_in(stream: &[u8]) -> Vec<Value> {
    let messages = stream.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
    messages.filter(|message: &Value| message["method"] == "tools/call").collect()
}

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    let slot = Arc::<PolicySlot>::default();
    slot.install(Some(POLICY.clone()));
    let shim = Shim::new(
        "db",
        slot,
        Settings::standalone().into(),
        Secrets::default(),
        Memory::default(),
        Default::default(),
        7,
    );
    let mut stage = Stage { shim, ms: 0, is_running: true, has_exited: false, to_server: Vec::new() };
    let mut from_client = Vec::new();
    for (kind, rest) in moves(script) {
        let line = answering(rest, &stage.to_server, "id");
        let (head, tail) = line.split_at(usize::from(kind) % line.len());
        match kind {
            b't' => stage.run_for(span(rest)),
            b'k' => stage.end_process(),
            b'h' => drop(stage.shim.heal(stage.now(), None)),
            b'r' => stage.feed(Input::Replace { cuts_calls: rest.is_empty() }),
            b'>' => {
                [head, tail].into_iter().for_each(|part| stage.feed(Input::Client(part)));
                from_client.extend(line);
            }
            _ if stage.is_running => {
                [head, tail].into_iter().for_each(|part| stage.feed(Input::Server(part)))
            }
            _ => {}
        }
    }
    stage.run_for(30_000);
    assert!(stage.shim.view().status(stage.now()).policy_trouble.is_none());
    stage.feed(Input::ClientClosed);
    stage.run_for(30_000);

    let mut written = calls_in(&from_client);
    for call in calls_in(&stage.to_server) {
        written.swap_remove(written.iter().position(|it| *it == call).expect("a call was sent twice"));
    }
});
