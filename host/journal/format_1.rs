//! Reading a journal of format 1, which was written under interface 1.0.0 or 1.1.0.
//!
//! Each entry is converted to the current format, so that it can be shown. It can't be replayed: those interfaces gave a shim's
//! policy other facts, and no policy that was built for them still loads.

use serde_json::{Map, Value, json};

use super::Entry;

/// The host's settings, which format 1 keeps in the same object as the policy's own.
const HOST_SETTINGS: [&str; 9] = [
    "auto",
    "required",
    "ignore",
    "strict",
    "drop-prefix",
    "hold-seconds",
    "probe-seconds",
    "host-name",
    "doctor-command",
];

/// None for a line that is no entry.
pub fn read(line: &str) -> Option<Entry> {
    let mut entry: Map<String, Value> = serde_json::from_str(line).ok()?;
    let context = entry.get_mut("context")?;
    // Every context of format 1 is an agent's, as it shows a shim as an agent with one server.
    *context = json!({ "now": context["now"], "seed": context["seed"], "pane": { "Agent": context } });
    if let Some(settings) = entry.get_mut("checkpoint").and_then(|checkpoint| checkpoint.get_mut("settings"))
    {
        *settings = split(serde_json::from_str(settings.as_str()?).ok()?);
    }
    let decision = entry.get_mut("decision")?;
    let holds = decision["holds"] == true;
    let actions = decision.get_mut("actions")?.as_array_mut()?;
    for action in actions.iter_mut() {
        if let Some(notice) = action.get("Notice") {
            *action = json!({ "Record": notice });
        } else if let Some(probe) = action.get("Probe") {
            *action = json!({ "Probe": probe["server"] });
        }
    }
    actions.extend(holds.then(|| "HoldInput".into()));
    serde_json::from_value(entry.into()).ok()
}

fn split(mut all: Map<String, Value>) -> Value {
    let host = HOST_SETTINGS.iter().filter_map(|name| Some((name.replace('-', "_"), all.remove(*name)?)));
    let mut settings = Value::Object(host.collect());
    // Format 1 does not record these settings.
    for off in ["stuck_seconds", "cut_after_seconds", "idle_seconds"] {
        settings[off] = 0.into();
    }
    (settings["only"], settings["lazy"]) = (json!([]), json!([]));
    settings["policy_settings"] = Value::Object(all).to_string().into();
    settings
}
