//! The policy as plain Rust, with this file in the place of the host and the CLI.

use serde_json::{Value, json};

use crate::Policy;
use crate::wit::{Action, Answer, Context, Event, Guest, Input, Millis, Phase};

/// Runs an idle agent for a minute, with one server that fails so often. `own` is `[policy-settings]`.
/// Returns each action with its time.
fn minute_with(failures: usize, own: Value) -> Vec<(Millis, Action)> {
    let mut context = Context {
        now: 0,
        seed: 1,
        spawn: Some(1),
        idle_since: Some(0),
        input: Input::Awaited,
        safe_profile: false,
        restarts: 0,
        prefix_set: false,
        connect_limit: 30_000,
        reconnecting: None,
        calls: Vec::new(),
        settings: settings(own),
    };
    let (mut state, mut done, mut attempts) = (Vec::new(), Vec::new(), 1);
    let mut events = std::collections::VecDeque::from([Event::SpawnStarted(1)]);
    while let Some(event) = events.pop_front().filter(|_| context.now < 60_000) {
        let outcome = Policy::step(state, context.clone(), event).unwrap();
        for action in outcome.actions {
            attempts += usize::from(matches!(action, Action::Reconnect(_)));
            events.extend(answer(&action, attempts > failures));
            done.push((context.now, action));
        }
        if let Some(at) = outcome.tick_at.filter(|_| events.is_empty()) {
            context.now = at;
            events.push_back(Event::Tick);
        }
        state = outcome.state;
    }
    done
}

fn settings(mut own: Value) -> String {
    let hosts = json!({
        "auto": true, "required": [], "ignore": [], "strict": false, "drop-prefix": false, "hold-seconds": 15,
        "probe-seconds": 60, "host-name": "mcpmend", "doctor-command": "mcpmend doctor --heal",
    });
    own.as_object_mut().unwrap().extend(hosts.as_object().unwrap().clone());
    own.to_string()
}

fn answer(action: &Action, is_up: bool) -> Option<Event> {
    let db = if is_up {
        json!({ "name": "db", "status": "connected", "toolCount": 1 })
    } else {
        json!({ "name": "db", "status": "failed", "error": "Connection closed" })
    };
    let (token, json) = match action {
        Action::AskStatus(token) => {
            (*token, json!({ "subtype": "success", "response": { "mcpServers": [db] } }))
        }
        Action::Reconnect(it) if is_up => (it.token, json!({ "subtype": "success" })),
        Action::Reconnect(it) => (it.token, json!({ "subtype": "error", "error": "Connection closed" })),
        Action::Probe(it) => (it.token, json!({ "subtype": "error", "error": "Method not found" })),
        _ => return None,
    };
    Some(Event::Answer(Answer { token, json: json.to_string() }))
}

fn notices(done: &[(Millis, Action)]) -> Vec<(Millis, Phase)> {
    done.iter()
        .filter_map(|(at, action)| if let Action::Notice(it) = action { Some((*at, it.state)) } else { None })
        .collect()
}

#[test]
fn a_server_that_fails_once_is_repaired_at_once() {
    assert_eq!(notices(&minute_with(1, json!({}))), [(0, Phase::Healing), (0, Phase::Ok)]);
}

#[test]
fn one_that_keeps_failing_is_given_up_on_when_the_settings_say() {
    let done = minute_with(usize::MAX, json!({ "reconnects": 3, "pause-seconds": 2 }));
    assert_eq!(notices(&done), [(0, Phase::Healing), (4000, Phase::GaveUp)]);
}

#[test]
fn a_bad_setting_is_refused() {
    let verdict = Policy::check_settings(settings(json!({ "reconnects": "many" })));
    assert!(verdict.unwrap_err().contains("must be a whole number"));
}
