use mcpmend::internal::config::FlawKind;
use mcpmend::launch::{self, Catalog, PaneDefinition, Row, overlay_mcp_servers};
use mcpmend::observed::ObservedServer;
use serde_json::json;

use crate::policies::BUILTIN;

const EMPTY: &str = r#"{"mcpServers":{}}"#;

fn catalog() -> Catalog {
    let row = |name: &str| Row { name: name.into(), config: json!({}), ..Row::default() };
    Catalog::from_iter([
        Row { owner: Some("me".into()), ..row("mine") },
        Row { owner: Some("you".into()), all_agents: true, ..row("yours") },
        Row { all_agents: true, in_containers: true, ..row("portable") },
        Row { agents: vec!["me".into()], ..row("bound") },
        Row { all_agents: true, ..row("all") },
        row("unbound"),
        Row { all_agents: true, ..row("agentmux") },
        Row { all_agents: true, config: json!("text"), ..row("odd") },
    ])
}

fn overlay(text: &str, rows: &[(&str, serde_json::Value)]) -> String {
    let rows: Vec<_> = rows.iter().map(|(name, config)| Row::for_all(*name, config.clone())).collect();
    overlay_mcp_servers(text, &rows.iter().collect::<Vec<_>>()).unwrap()
}

#[test]
fn an_agent_gets_its_private_rows_and_the_global_ones_that_are_for_it() {
    let given = |agent, container| launch::overlay_for_agent(EMPTY, &catalog(), agent, container).unwrap();
    assert_eq!(given("me", false), r#"{"mcpServers":{"portable":{},"bound":{},"all":{},"mine":{}}}"#);
    assert_eq!(given("me", true), r#"{"mcpServers":{"portable":{},"mine":{}}}"#);
    assert_eq!(given("other", false), r#"{"mcpServers":{"portable":{},"all":{}}}"#);
}

#[test]
fn a_private_row_beats_a_global_one_of_the_same_name() {
    let private = Row { owner: Some("me".into()), ..Row::for_all("db", json!({ "a": 1 })) };
    let catalog = Catalog::from_iter([private.clone(), Row::for_all("db", json!({ "a": 2 }))]);
    assert_eq!(catalog.effective(Some("me"), false), [&private]);
}

#[test]
fn a_row_replaces_its_entry_whole_and_all_else_survives_in_its_order() {
    let text =
        r#"{"z":1.50, "mcpServers":{"b":{"old":1}, "agentmux":{"own":1}, "a":{ "kept":"\u00e9" }}, "a":2}"#;
    let rows = [("c", json!({})), ("b", json!({ "new": 1 })), ("agentmux", json!({})), ("a", json!([]))];
    assert_eq!(
        overlay(text, &rows),
        r#"{"z":1.50, "mcpServers":{"b":{"new":1}, "agentmux":{"own":1}, "a":{ "kept":"\u00e9" },"c":{}}, "a":2}"#
    );
}

#[test]
fn new_entries_follow_the_files_layout_and_a_second_overlay_changes_nothing() {
    let rows = [("n", json!({ "command": "x" }))];
    let cases = [
        (
            "{\n  \"mcpServers\": {}\n}\n",
            "{\n  \"mcpServers\": {\n    \"n\": {\n      \"command\": \"x\"\n    }\n  }\n}\n",
        ),
        (
            "\u{feff}{\r\n\t\"mcpServers\": {\r\n\t\t\"a\": {}\r\n\t}\r\n}",
            "\u{feff}{\r\n\t\"mcpServers\": {\r\n\t\t\"a\": {},\r\n\t\t\"n\": {\r\n\t\t\t\"command\": \"x\"\r\n\t\t}\r\n\t}\r\n}",
        ),
        (
            r#"{"mcpServers":1,"mcpServers":{"n":1,"\u006e":2}}"#,
            r#"{"mcpServers":1,"mcpServers":{"n":1,"\u006e":{"command":"x"}}}"#,
        ),
    ];
    for (before, after) in cases {
        assert_eq!([overlay(before, &rows), overlay(after, &rows)], [after; 2]);
    }
}

#[test]
fn text_that_is_not_an_object_with_an_mcp_servers_object_gives_the_reason() {
    let reason = |text| overlay_mcp_servers(text, &[]).unwrap_err().kind;
    assert_eq!(["[]", "{}", r#"{"mcpServers":[]}"#].map(reason), [const { FlawKind::NoServers }; 3]);
    assert_eq!(
        ["", r#"{"MCP_servers":{}}"#].map(reason),
        [FlawKind::CutShort, FlawKind::WrongKey("MCP_servers".into())]
    );
}

#[test]
fn add_to_files_needs_the_file_and_an_agent() {
    let files = [("notes/.mcp.json", EMPTY.to_owned()), (".mcp.json", EMPTY.to_owned())];
    let changed = |count: usize, agent| {
        let mut files = files.clone();
        launch::add_to_files(&mut files[..count], &catalog(), agent, true).unwrap();
        files.map(|(_, text)| text.contains("mine"))
    };
    assert_eq!(
        [changed(2, Some("me")), changed(2, None), changed(1, Some("me"))],
        [[false, true], [false; 2], [false; 2]]
    );
}

#[test]
fn missing_are_the_global_rows_that_would_be_launched_and_are_not_reported() {
    let failed = [ObservedServer { name: "bound".into(), status: "failed".into(), ..Default::default() }];
    let missing = |reported| launch::missing_for_agent(&BUILTIN, &catalog(), "me", false, reported).unwrap();
    assert_eq!(missing(Some(&[])), ["all", "bound", "portable"]);
    assert_eq!(missing(Some(&failed)), ["all", "portable"]);
    assert!(missing(None).is_empty());
}

#[test]
fn a_panes_own_mode_beats_its_definitions_and_a_quick_launch_misses_nothing() {
    let missing = |agent, container| {
        launch::missing_for_pane(&BUILTIN, &catalog(), PaneDefinition { agent, container }, Some(&[]))
            .unwrap()
            .len()
    };
    let (host, container) = (Some(("me", false)), Some(("me", true)));
    assert_eq!(
        [
            missing(host, None),
            missing(host, Some(true)),
            missing(container, None),
            missing(container, Some(false))
        ],
        [3, 1, 1, 3]
    );
    assert_eq!(missing(None, Some(false)), 0);
}

#[test]
fn shims_go_in_front_of_programs_only_and_only_once() {
    let text = r#"{"mcpServers":{
        "-db": {"command": "db", "args": ["--x"], "env": {"A": "1"}},
        "web": {"type": "http", "url": "http://localhost/mcp"},
        "flawed": {"command": "db", "args": "--x"}
    }}"#;
    let shimmed = launch::with_shims(text, "/bin/mcpmend").unwrap();
    let [before, mut after] =
        [text, &shimmed].map(|text| serde_json::from_str::<serde_json::Value>(text).unwrap());
    let db = json!({ "command": "/bin/mcpmend", "args": ["shim", "--name=-db", "--", "db", "--x"], "env": { "A": "1" } });
    assert_eq!(std::mem::replace(&mut after["mcpServers"]["-db"], before["mcpServers"]["-db"].clone()), db);
    assert_eq!(after, before);
    assert_eq!(launch::with_shims(&shimmed, "/bin/mcpmend").unwrap(), shimmed);
    assert!(launch::with_shims("{", "/bin/mcpmend").is_err());

    let catalog = Catalog::parse(text.replace(r#""args": "--x""#, r#""args": []"#).as_bytes()).unwrap();
    assert_eq!(catalog.with_shims("/bin/mcpmend").effective(None, false)[0].config, db);
}
