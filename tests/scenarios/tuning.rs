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
fn the_time_limit_and_repairs_on_demand_follow_the_settings() {
    let own = json!({ "servers": { "db": { "reconnect-limit-seconds": 9 }, "web": { "on-demand": false } } });
    let mut agent =
        running(agent([Server::stdio("db"), Server::remote("web").broken()]).settings(tuned(own)));
    agent.run_for(155 * SECOND);
    turn(&mut agent, "hello");
    let tried = agent.reconnects("web").len();
    agent.server("db").kill();
    turn(&mut agent, "call db");
    agent.run_for(5 * SECOND);
    assert_eq!(agent.reconnects("web").len(), tried);
    assert_eq!(agent.times(|seen| *seen == Seen::Reconnect { server: "db".into(), limit: 9000 }).len(), 1);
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
        (json!({ "rejected-phrases": ["fine words", ""] }), "3 characters or more"),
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
fn settings_that_a_file_may_have_from_an_earlier_release_only_get_a_warning() {
    let unused = json!({ "dead-phrases": ["gone"], "gateway_phrases": [], "rate-limit-phrases": [], "remote-silence-seconds": 9 });
    for own in [unused.clone(), json!({ "servers": { "db": unused } })] {
        let agent = running(agent([]).settings(tuned(own)));
        assert_eq!((agent.status().settings_trouble, agent.logs().len()), (None, 4));
    }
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
