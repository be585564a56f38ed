//! What the `notify` program reads on its stdin.

use std::path::Path;

use jiff::Timestamp;
use mcpmend::Notice;
use mcpmend::internal::history::Update;
use mcpmend::internal::unix;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

/// A notice's frame, with where it has come from and what to do.
#[derive(Clone, Serialize, Deserialize)]
pub struct Page(Map<String, Value>);

impl Page {
    pub fn of(Update { notice, record, fix, .. }: &Update) -> Self {
        let row = &record.row;
        let about = json!({
            "cwd": row.cwd, "pane": row.pane, "session_id": row.session_id,
            "code": row.code, "fix": fix, "id": row.id, "seconds": row.seconds,
        });
        Self::new(notice, about)
    }

    /// It says that all is well.
    pub fn test(pane: &str, cwd: &Path) -> Self {
        let about = json!({
            "cwd": cwd.to_string_lossy(), "pane": pane, "session_id": null,
            "code": "test", "fix": null, "id": null, "seconds": 0,
        });
        Self::new(&Notice::test(format!("{:.3}", Timestamp::now())), about)
    }

    fn new(notice: &Notice, about: Value) -> Self {
        let frame = Self(serde_json::from_str(&notice.frame()).expect("a frame is a JSON object"));
        let key = key_of(&notice.server, about["cwd"].as_str().unwrap_or_default());
        frame.with(json!({ "host": unix::host_name(), "key": key })).with(about)
    }

    /// The page that ends this one's outage, from a later run in which the server works.
    pub fn resolved(self, pane: &str) -> Self {
        let now = Timestamp::now();
        let since = self.text("timestamp").parse().map_or(0, |at| now.duration_since(at).as_secs().max(0));
        let seconds = self.0.get("seconds").and_then(Value::as_f64).unwrap_or_default() + since as f64;
        self.with(json!({
            "state": "ok", "step": "start", "error": null, "timestamp": format!("{now:.3}"), "seconds": seconds,
            "host": unix::host_name(), "pane": pane, "session_id": null,
        }))
    }

    fn with(mut self, more: Value) -> Self {
        self.0.extend(more.as_object().cloned().unwrap_or_default());
        self
    }

    pub fn text(&self, field: &str) -> &str {
        self.0.get(field).and_then(Value::as_str).unwrap_or_default()
    }

    /// Whether the server works, or is no longer wanted.
    pub fn ends_outage(&self) -> bool {
        self.text("state") == "ok" || ["removed", "ignored", "disabled"].contains(&self.text("step"))
    }
}

/// It leaves out the machine's name, as each run may be in a new container.
fn key_of(server: &str, cwd: &str) -> String {
    hex::encode(&Sha256::digest(json!([server, cwd]).to_string())[..8])
}
