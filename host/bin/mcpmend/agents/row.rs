//! One server of an agent, as `status` and `doctor` list it.

use mcpmend::PaneStatus;
use mcpmend::internal::text::shell_word;
use mcpmend::internal::unix::Process;
use mcpmend::status::{ServerProcess, ServerStatus};
use serde_json::{Value, json};

use crate::output::{paint, plain, span, table};
use crate::report::story;
use crate::state::State;
use crate::when::age;

#[derive(Clone)]
pub struct Row {
    pub name: String,
    pub state: State,
    pub note: String,
    pub process: Option<ServerProcess>,
    pub is_in_long_call: bool,
    /// What its pane says of it, if it has one.
    pub status: Option<ServerStatus>,
}

impl Row {
    pub fn new(name: &str, state: State, note: &str) -> Self {
        Self {
            name: name.into(),
            state,
            note: note.into(),
            process: None,
            is_in_long_call: false,
            status: None,
        }
    }

    pub fn never_loaded(name: &str) -> Self {
        Self::new(name, State::NeverLoaded, "its config has a mistake")
    }

    pub fn all_of(pane: &PaneStatus) -> Vec<Self> {
        let row = |server: &ServerStatus| {
            let (state, story) = (State::of(server, pane), story(pane, server));
            let call = pane
                .long_calls
                .iter()
                .filter(|call| call.server == server.name)
                .map(|call| call.seconds)
                .max();
            let note = match (state, call) {
                (_, Some(seconds)) => format!(
                    "in a call for {}; `mcpmend restart --force {}` ends that",
                    span(seconds),
                    shell_word(&server.name)
                ),
                (State::NotStarted, _) => "it is lazy; the next call starts it".into(),
                (State::Silent, _) => format!("`mcpmend restart {}` replaces it", shell_word(&server.name)),
                _ if story.is_empty() && pane.unshimmed.contains(&server.name) => "it has no shim".into(),
                _ => story,
            };
            Self {
                name: server.name.clone(),
                state,
                note,
                process: server.process.clone(),
                is_in_long_call: call.is_some(),
                status: Some(server.clone()),
            }
        };
        pane.servers.iter().map(row).collect()
    }

    fn uptime(&self) -> Option<u64> {
        Some(age(&self.process.as_ref()?.started))
    }

    /// With no shim, the CLI's own restarts can't be seen.
    fn restarts(&self) -> Option<u32> {
        self.status.as_ref().filter(|status| status.has_shim).map(|status| status.restarts)
    }

    /// The resident memory of all its processes, a launcher's included.
    fn memory(&self) -> Option<u64> {
        let members = self.process.as_ref()?.members.iter().filter_map(|id| Process::find(*id));
        members.map(|member| member.memory()).reduce(|sum, bytes| sum + bytes)
    }

    pub fn to_json(&self) -> Value {
        json!({
            "name": self.name, "state": self.state.word().replace([' ', '-'], "_"), "down": self.state.is_down(),
            "uptime_seconds": self.uptime(), "restarts": self.restarts(),
            "pid": self.process.as_ref().map(|process| process.pid), "memory_bytes": self.memory(), "note": self.note,
        })
    }

    pub fn table<'a>(rows: impl IntoIterator<Item = &'a Self>) -> String {
        let cell = |value: Option<String>| value.unwrap_or_else(|| "-".into());
        let cells = |row: &Self| {
            [
                plain(&row.name),
                paint(row.state.style(), row.state),
                cell(row.uptime().map(span)),
                cell(row.restarts().map(|count| count.to_string())),
                cell(row.process.as_ref().map(|process| process.pid.to_string())),
                cell(row.memory().map(|bytes| format!("{} MB", bytes.div_ceil(1 << 20)))),
                plain(&row.note),
            ]
        };
        table(["SERVER", "STATE", "UPTIME", "RESTARTS", "PID", "MEMORY", "NOTE"], rows.into_iter().map(cells))
    }
}
