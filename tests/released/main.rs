//! What has been released keeps compiling, and keeps its meaning.

#![cfg(unix)]

mod api_0_1_0;

use mcpmend::{Options, Settings};
use serde_json::json;

#[test]
fn the_settings_of_0_1_0_stay_but_that_none_drops_a_prefix() {
    let mut settings = json!({
        "auto": true, "required": ["agentmux"], "drop-prefix": true, "strict": false, "ignore": [], "hold-seconds": 15,
        "probe-seconds": 60, "host-name": "AgentMux", "doctor-command": "agentmux-mcp doctor --heal",
    });
    let has_all = |actual: Settings, released: &serde_json::Value| {
        released
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(key, value)| assert_eq!(json!(actual)[key], *value, "{key}"));
    };
    settings["drop-prefix"] = false.into();
    has_all(Options::agentmux().settings, &settings);

    settings["required"] = json!([]);
    settings["host-name"] = "mcpmend".into();
    settings["doctor-command"] = "mcpmend doctor --heal".into();
    has_all(Options::standalone().settings, &settings);
    has_all(Options::default().settings, &settings);
}
