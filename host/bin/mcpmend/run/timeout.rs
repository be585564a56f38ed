//! `run --timeout`: saying what the run was waiting for, and ending it with its servers.

use std::collections::BTreeMap;
use std::time::Duration;

use mcpmend::PaneStatus;
use mcpmend::internal::unix::{Process, SIGKILL, SIGTERM};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use crate::output::span;

/// As `timeout(1)` exits.
pub const EXIT_CODE: u8 = 124;

/// How long the servers get once the CLI has gone: to end by themselves, after SIGTERM, and after SIGKILL.
const GRACE: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(1)];

/// How far the conversation has got, as the CLI's frames show.
#[derive(Default)]
pub struct Progress {
    has_begun: bool,
    has_result: bool,
    /// The tool calls that have no result yet, by id.
    calls: BTreeMap<String, (String, Instant)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Frame {
    r#type: String,
    subtype: String,
    message: Message,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    content: Vec<Block>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Block {
    r#type: String,
    id: String,
    name: String,
    tool_use_id: String,
}

impl Progress {
    pub fn hear(&mut self, line: &[u8]) {
        let Frame { r#type, subtype, message } = serde_json::from_slice(line).unwrap_or_default();
        self.has_begun |= subtype == "init";
        self.has_result = r#type == "result" || (self.has_result && subtype != "init");
        for block in message.content {
            match &*block.r#type {
                "tool_use" => drop(self.calls.insert(block.id, (block.name, Instant::now()))),
                _ => drop(self.calls.remove(&block.tool_use_id)),
            }
        }
    }

    /// What the run waits for, as the end of a sentence.
    pub fn awaited(&self, pane: Option<&PaneStatus>) -> String {
        let call = |(tool, since): &(String, Instant)| {
            format!("the tool {tool}, called {} ago", span(since.elapsed().as_secs()))
        };
        let unready = pane
            .iter()
            .flat_map(|pane| &pane.servers)
            .filter(|it| it.status == "pending" || !it.is_settled());
        let unready: Vec<_> = unready.map(|server| format!("the server {} to start", server.name)).collect();
        match () {
            _ if !self.calls.is_empty() => Vec::from_iter(self.calls.values().map(call)).join(", and for "),
            _ if self.has_result => "background tasks, after its result".into(),
            _ if self.has_begun => "the model".into(),
            _ if !unready.is_empty() => unready.join(", and for "),
            _ => "Claude Code to begin the turn".into(),
        }
    }
}

/// The processes of a CLI's stdio servers. What a call has started is not among them, and neither is a daemon.
pub struct Servers(Vec<Process>);

impl Servers {
    /// Call it while the CLI still runs.
    pub fn of(pane: Option<&PaneStatus>) -> Self {
        let Some((pane, cli)) = pane.and_then(|pane| Some((pane, Process::read(pane.pid?)?))) else {
            return Self(Vec::new());
        };
        let mut all = Vec::new();
        for (server, process) in pane.servers.iter().filter_map(|it| Some((it, it.process.as_ref()?))) {
            let members = process.members.iter().filter_map(|id| Process::find(*id));
            all.extend(if server.status == "pending" {
                Process::with_descendants(members)
            } else {
                members.collect()
            });
        }
        // The CLI keeps its shims and its other servers in its own process group. Behind a launcher, a server has the same pipes.
        for child in cli.children().into_iter().filter(|child| child.group == cli.group) {
            all.extend(
                Process::with_descendants([child])
                    .into_iter()
                    .filter(|it| it.is(&child) || it.has_pipes_of(&child)),
            );
        }
        all.retain(|process| process.session == cli.session);
        Self(all)
    }

    /// Call it once the CLI has gone.
    pub async fn end(mut self) {
        for (signal, grace) in [None, Some(SIGTERM), Some(SIGKILL)].into_iter().zip(GRACE) {
            self.0.iter().for_each(|process| signal.into_iter().for_each(|signal| process.signal(signal)));
            let deadline = Instant::now() + grace;
            while !self.0.is_empty() && Instant::now() < deadline {
                sleep(Duration::from_millis(20)).await;
                self.0.retain(|process| process.again().is_some());
            }
        }
    }
}
