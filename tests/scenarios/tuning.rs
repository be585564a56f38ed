//! The default policy's own settings.

use mcpmend::Phase::{self, GaveUp, Healing};
use mcpmend::Settings;
use mcpmend::harness::{self, HOUR, Harness, MINUTE, SECOND, Seen, Server};
use mcpmend::status::Cause;
use serde_json::{Value, json};

use crate::policies::BUILTIN;
use crate::{agent, running, tuned, turn};

fn settings(own: Value) -> Settings {
    let mut settings = Settings::standalone();
    tuned(own)(&mut settings);
    settings
}

/// The whole seconds between one reconnect and the next.
fn gaps(agent: &Harness, server: &str) -> Vec<u64> {
    agent.reconnects(server).windows(2).map(|pair| (pair[1] - pair[0]) / SECOND).collect()
}

#[test]
fn the_ladder_and_the_backoff_follow_the_settings_and_a_server_can_have_its_own() {
    let own = json!({
        "reconnects": 4, "pause-seconds": 10, "backoff-seconds": 2, "longest-backoff-seconds": 3, "retries": 3,
        "servers": { "own": { "reconnects": 2, "retries": 0 }, "never": { "reconnects": 0, "retries": 0 } },
    });
    for (server, expected) in [("db", &[10, 10, 10, 2, 3, 3][..]), ("own", &[10]), ("never", &[])] {
        let mut agent = agent([Server::stdio(server).broken()]).settings(tuned(own.clone())).start();
        agent.run_for(HOUR);
        assert_eq!((&gaps(&agent, server)[..], agent.snapshot(server).phase), (expected, GaveUp));
        assert_eq!(agent.reconnects(server).is_empty(), server == "never");
    }
}

#[test]
fn a_change_reaches_a_server_that_is_waiting_or_has_used_up_its_retries() {
    let mut agent = agent([Server::stdio("db").broken(), Server::remote("web").broken()]).start();
    agent.run_for(HOUR);
    ["db", "web"].into_iter().for_each(|name| agent.server(name).failures = 0);
    agent.configure(tuned(json!({ "retries": 6, "backoff-seconds": 1, "longest-backoff-seconds": 5 })));
    agent.run_for(7 * SECOND);
    assert_eq!(["db", "web"].map(|name| agent.snapshot(name).phase), [Phase::Ok; 2]);
}

#[test]
fn silence_the_time_limit_and_repairs_on_demand_follow_the_settings() {
    let own = json!({ "servers": { "db": { "silence-seconds": 100, "reconnect-limit-seconds": 9 }, "web": { "on-demand": false } } });
    let mut agent =
        running(agent([Server::stdio("db"), Server::remote("web").broken()]).settings(tuned(own)));
    agent.server("db").freeze();
    agent.run_for(145 * SECOND);
    assert!(agent.reconnects("db").is_empty());
    agent.run_for(10 * SECOND);
    assert_eq!(agent.states("db"), [Healing, Phase::Ok]);

    turn(&mut agent, "hello");
    let tried = agent.reconnects("web").len();
    agent.server("db").kill();
    turn(&mut agent, "call db");
    agent.run_for(5 * SECOND);
    assert_eq!(agent.reconnects("web").len(), tried);
    assert_eq!(agent.times(|seen| *seen == Seen::Reconnect { server: "db".into(), limit: 9000 }).len(), 1);
}

#[test]
fn a_silent_remote_server_is_replaced_for_a_turn_when_the_settings_say() {
    for (own, reconnects) in [(json!({}), 0), (json!({ "remote-silence-seconds": 30 }), 1)] {
        let mut agent = running(agent([Server::remote("web")]).settings(tuned(own)));
        agent.server("web").hang();
        agent.run_for(2 * MINUTE);
        turn(&mut agent, "hello");
        assert_eq!(agent.reconnects("web").len(), reconnects);
    }
}

#[test]
fn extra_phrases_change_what_a_probes_error_means() {
    let outcome = |own: Value, error: &str| {
        let mut agent = running(agent([Server::remote("web")]).settings(tuned(own)));
        agent.server("web").probe_error = error.into();
        agent.run_for(90 * SECOND);
        (agent.reconnects("web").len(), agent.snapshot("web").cause)
    };
    let (http, own_words) = ("Error POSTing to endpoint: Nicht JETZT", "MCP error -32603: nicht jetzt");
    let with = |key: &str| json!({ key: ["other words", " Nicht jetzt"] });
    assert_eq!(
        [outcome(json!({}), http), outcome(json!({}), own_words)],
        [(1, Some(Cause::Unreachable)), (0, None)]
    );
    assert_eq!(outcome(with("rate-limit-phrases"), http), (0, None));
    assert_eq!(outcome(with("rejected-phrases"), http), (0, Some(Cause::TokenRejected)));
    assert_eq!(outcome(with("gateway-phrases"), http), (0, Some(Cause::Unreachable)));
    assert_eq!(outcome(with("dead-phrases"), own_words), (1, Some(Cause::Unreachable)));
    assert_eq!(outcome(json!({ "servers": { "other": with("dead-phrases") } }), own_words), (0, None));
}

#[test]
fn a_phrase_that_a_healthy_server_happens_to_say_costs_it_nothing() {
    let db = Server::stdio("db").and(|db| db.probe_error = "no such thing here".into());
    let mut agent = agent([db]).settings(tuned(json!({ "dead-phrases": "no such thing" }))).start();
    agent.run_for(HOUR);
    assert_eq!((agent.reconnects("db").len(), agent.notices().len()), (0, 0));
}

#[test]
fn a_program_that_says_a_rejected_phrase_to_a_probe_is_still_probed() {
    let db = Server::stdio("db").and(|db| db.probe_error = "the licence has lapsed".into());
    let mut agent = running(agent([db]).settings(tuned(json!({ "rejected-phrases": "licence" }))));
    agent.server("db").kill();
    agent.run_for(2 * MINUTE);
    assert_eq!(agent.states("db"), [Healing, Phase::Ok]);
}

#[test]
fn a_server_that_is_turned_away_in_the_operators_words_is_not_tried_again() {
    let web = Server::remote("web")
        .broken()
        .and(|web| web.error = "Error POSTing to endpoint: Lizenz abgelaufen".into());
    let mut agent = agent([web]).settings(tuned(json!({ "rejected-phrases": "lizenz" }))).start();
    agent.run_for(HOUR);
    assert_eq!((agent.reconnects("web").len(), agent.snapshot("web").cause), (0, Some(Cause::TokenRejected)));
}

#[test]
fn a_bad_setting_is_refused_with_its_name_and_the_fix() {
    for (own, words) in [
        (json!({ "reconnects": "many" }), "`reconnects` must be a whole number from 0 to 100"),
        (json!({ "reconnects": 1.5 }), "a whole number"),
        (json!({ "backoff-seconds": 0 }), "a number of seconds from 1 to"),
        (json!({ "pause-seconds": 1e300 }), "a number of seconds from 0 to"),
        (json!({ "on-demand": 3 }), "true or false"),
        (json!({ "dead-phrases": ["fine words", ""] }), "3 characters or more"),
        (json!({ "dead-phrases": ["Not Found"] }), "a healthy server"),
        (json!({ "reconects": 3 }), "did you mean `reconnects`?"),
        (json!({ "pause": 3 }), "did you mean `pause-seconds`?"),
        (json!({ "retries": 3, "Retries": 4 }), "set twice"),
        (json!({ "server": { "db": { "retries": 3 } } }), "did you mean `servers`?"),
        (json!({ "db": { "retries": 3 } }), "[policy-settings.servers.db]"),
        (json!({ "servers": ["db"] }), "a table for each server"),
        (json!({ "servers": { "db": { "mine": 1 } } }), "`mine` of the server `db` is no setting"),
    ] {
        let refusal = BUILTIN.check_settings(&(&settings(own)).into()).unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn other_spellings_read_the_same_and_another_policys_settings_only_get_a_warning() {
    let own = json!({ "Reconnects": "3", "pause_seconds": 2.0, "RETRIES": 0, "onDemand": "No", "mine": { "a": 1 } });
    let mut agent = agent([Server::stdio("db").broken()]).settings(tuned(own)).start();
    agent.run_for(HOUR);
    assert_eq!((gaps(&agent, "db"), agent.status().settings_trouble), (vec![2, 2], None));
    assert_eq!(agent.logs()[0].to_string(), "warn: `mine` is no setting of this policy, and is ignored");
}

#[test]
fn a_pane_that_starts_with_a_bad_setting_shows_that_and_is_repaired_with_the_rest() {
    let own = json!({ "pause-seconds": "soon", "servers": { "db": { "reconnects": 3 }, "web": 1 } });
    let mut agent = agent([Server::stdio("db").failing(3)]).settings(tuned(own)).start();
    agent.run_for(MINUTE);
    assert_eq!((gaps(&agent, "db"), agent.states("db")), (vec![5, 5], vec![Healing, Phase::Ok]));
    assert!(agent.status().settings_trouble.unwrap().contains("`pause-seconds` must be"));
    agent.configure(tuned(json!({})));
    assert_eq!(agent.status().settings_trouble, None);
}

#[test]
fn the_least_and_the_greatest_values_pass_the_safety_scenarios() {
    let keys = [
        "reconnects",
        "pause-seconds",
        "reconnect-limit-seconds",
        "backoff-seconds",
        "longest-backoff-seconds",
        "retries",
        "silence-seconds",
    ];
    for values in [[100, 0, 2, 1, 1, 10_000, 2], [100, 3600, 120, 86_400, 86_400, 0, 86_400]] {
        let own = keys.into_iter().zip(values).collect();
        let verdict = harness::check_with(&BUILTIN, &settings(own));
        let remarks = verdict.findings.iter().filter(|finding| finding.remark.is_some());
        assert!(verdict.passed() && remarks.count() == 1, "{verdict:?}");
    }
}
