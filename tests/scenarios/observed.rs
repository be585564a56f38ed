use mcpmend::harness::{SECOND, Server};
use mcpmend::observed::{MAX_EXIT_MARKERS, Observation, Observed, ObservedServer, parse_init};
use proptest::prelude::*;
use serde_json::json;

use crate::{agent, seeded};

/// A report that says which spawn made it.
fn report(spawn: u64) -> Observation {
    Observation {
        servers: [ObservedServer { name: spawn.to_string(), ..Default::default() }].into(),
        at_ms: spawn,
    }
}

fn open(pane: &str) -> Observed {
    let mut observed = Observed::default();
    observed.open(pane);
    observed
}

#[test]
fn init_gives_names_statuses_sources_and_counts_and_nothing_else() {
    let servers = json!([
        { "name": "a", "status": "connected", "source": "claudeai", "config": { "url": "secret" } },
        { "name": "a__b" }, { "name": "x.y" }, { "name": "x y" }, { "status": "failed" }, { "name": "" }, 7,
    ]);
    let init = json!({ "mcp_servers": servers, "tools": ["Bash", "mcp__a__t", "mcp__a__b__t", "mcp__a__b__u", "mcp__x_y__t", "mcp__ab__t"] });
    let bare = |name, tools| json!({ "name": name, "status": "", "source": "", "tools": tools });
    let expected = json!([{ "name": "a", "status": "connected", "source": "claudeai", "tools": 1 }, bare("a__b", 2), bare("x.y", 1), bare("x y", 1)]);
    assert_eq!(json!(parse_init(init.to_string().as_bytes())), expected);
    assert_eq!((parse_init(br#"{"tools":[]}"#), parse_init(br#"{"mcp_servers":[]}"#)), (None, Some(vec![])));
}

#[test]
fn status_answers_refresh_the_report_with_no_turn() {
    let mut agent = agent([Server::stdio("db")]).start();
    agent.run_for(SECOND);
    let db = agent.snapshot("db");
    assert_eq!((&*db.status, &*db.source, db.tools), ("connected", "project", 1));
}

#[test]
fn record_says_whether_the_servers_changed_and_refuses_older_spawns() {
    let mut observed = open("p");
    assert_eq!(
        [(2, 2), (2, 2), (3, 2), (2, 9), (3, 3)].map(|(spawn, of)| observed.record("p", spawn, report(of))),
        [true, false, false, false, true]
    );
    assert_eq!(observed.all(), [("p".into(), report(3))].into());
}

#[test]
fn forget_owned_drops_that_spawns_report_or_an_older_ones_and_refuses_what_it_sends_later() {
    let mut observed = open("p");
    observed.record("p", 2, report(2));
    assert_eq!([1, 3, 3].map(|spawn| observed.forget_owned("p", spawn)), [false, true, false]);
    assert_eq!([2, 3, 4].map(|spawn| observed.record("p", spawn, report(spawn))), [false, false, true]);
}

#[test]
fn past_the_limit_the_earliest_exits_are_forgotten() {
    let mut observed = Observed::default();
    let last = MAX_EXIT_MARKERS as u64;
    for number in (0..=last).rev() {
        observed.open(number.to_string());
        observed.forget_owned(&number.to_string(), number);
    }
    assert_eq!(
        [last, last - 1, 0].map(|number| observed.record(&number.to_string(), number, report(1))),
        [true, false, false]
    );
}

#[test]
fn in_any_order_an_older_spawn_never_beats_a_newer_and_prune_leaves_nothing() {
    proptest!(seeded(300), |(events in prop::collection::vec((0..3usize, 1..12u64, any::<bool>()), 0..60))| {
        let (panes, mut observed) = (["a", "b", "c"], Observed::default());
        panes.into_iter().for_each(|pane| observed.open(pane));
        let (mut reported, mut exited) = ([0; 3], [0; 3]);
        for &(pane, spawn, is_exit) in &events {
            if is_exit {
                observed.forget_owned(panes[pane], spawn);
                exited[pane] = spawn.max(exited[pane]);
            } else {
                observed.record(panes[pane], spawn, report(spawn));
                reported[pane] = spawn.max(reported[pane]);
            }
            let expected = (reported[pane] > exited[pane]).then(|| report(reported[pane]));
            prop_assert_eq!(observed.get(panes[pane]), expected.as_ref());
        }
        let kept = observed.get("a").cloned();
        observed.prune(|pane| pane == "a");
        prop_assert_eq!(observed.all().into_values().next(), kept);
        observed.prune(|_| false);
        prop_assert!(!observed.record("a", 99, report(99)) && !observed.forget_owned("b", 99) && observed.is_empty());
    });
}
