//! Other people's servers.

use serde_json::json;

use super::{Trial, assert_untouched, compare, compare_lazy, compare_remote};
use crate::rig::official::Sdk;
use crate::rig::{Project, Server, Signal, signal, wait_until};

const TIME: &str = r#"get_current_time {"timezone":"UTC"}"#;

fn serve(trial: &mut Trial, name: &str, sdk: Sdk, level: &str) -> Server {
    let mut server = trial.project.http_server(name, json!({}));
    server.listen_with(sdk.command(level));
    server
}

/// High and low level, on stdio and HTTP.
fn servers_are_left_alone(sdk: Sdk) {
    assert_untouched(compare_lazy(|trial| {
        trial.be_patient();
        let _servers = ["high", "low"].map(|level| {
            trial.add(level, sdk.stdio(level));
            serve(trial, &format!("http-{level}"), sdk, level)
        });
        trial.start();
        for probes in [0, 8] {
            trial.rest(probes);
            ["high", "low", "http-high", "http-low"].into_iter().for_each(|name| trial.call(name));
        }
    }));
}

fn a_server_that_was_away_works_in_the_next_turn(sdk: Sdk) {
    let [_, wrapped] = compare_remote(|trial| {
        trial.be_patient();
        let mut web = serve(trial, "web", sdk, "low");
        trial.start();
        trial.call("web");
        web.stop_listening();
        trial.rest(8);
        web.listen_with(sdk.command("low"));
        trial.call("web");
    });
    assert_eq!(wrapped.calls, [true, true], "{wrapped:?}");
}

macro_rules! for_each_sdk {
    ($($name:ident: $sdk:expr),*) => {$(
        mod $name {
            use super::Sdk;

            #[test]
            fn servers_are_left_alone() {
                super::servers_are_left_alone($sdk);
            }

            #[test]
            fn a_server_that_was_away_works_in_the_next_turn() {
                super::a_server_that_was_away_works_in_the_next_turn($sdk);
            }
        }
    )*};
}

for_each_sdk!(
    typescript_1: Sdk::TypeScript(1), typescript_2: Sdk::TypeScript(2), python_1: Sdk::Python(1), python_2: Sdk::Python(2)
);

fn add_popular(trial: &mut Trial) {
    let folder = trial.project.path("project").display().to_string();
    trial.add("memory", trial.project.npx(&["@modelcontextprotocol/server-memory"]));
    trial.add("files", trial.project.npx(&["@modelcontextprotocol/server-filesystem", &folder]));
    trial.add("time", trial.project.uvx_time());
}

const POPULAR: [(&str, &str, &str); 3] = [
    ("memory", "read_graph", "entities"),
    ("files", "list_allowed_directories", "/project"),
    ("time", TIME, "datetime"),
];

#[test]
fn servers_behind_npx_uvx_and_mcp_remote_are_left_alone() {
    assert_untouched(compare_lazy(|trial| {
        trial.be_patient();
        add_popular(trial);
        let _behind = [1, 2].map(|major| {
            let mut web = trial.project.unlisted_server(&format!("remote-{major}"), json!({}));
            web.listen_with(Sdk::TypeScript(major).command("high"));
            trial.project.list(&format!("remote-{major}"), trial.project.npx(&["mcp-remote", &web.url()]));
            web
        });
        trial.start();
        for probes in [0, 8] {
            trial.rest(probes);
            POPULAR.iter().for_each(|(name, tool, expected)| drop(trial.use_tool(name, tool, expected)));
            ["remote-1", "remote-2"].into_iter().for_each(|name| trial.call(name));
        }
    }));
}

#[test]
fn three_that_freeze_together_behind_npx_and_uvx_are_all_woken() {
    let [_, wrapped] = compare(|trial| {
        trial.be_patient();
        add_popular(trial);
        trial.start();
        POPULAR.iter().for_each(|(name, tool, expected)| drop(trial.use_tool(name, tool, expected)));
        let frozen =
            ["bin/mcp-server-memory", "bin/mcp-server-filesystem", "bin/mcp-server-time"].map(|part| {
                let pid = *trial.pids(part).last().unwrap();
                signal(pid, Signal::STOP);
                pid
            });
        POPULAR.iter().for_each(|(name, tool, expected)| trial.call_unless_bare(name, tool, expected));
        assert!(frozen.into_iter().all(crate::rig::is_running));
    });
    assert!(wrapped.calls == [true; 6] && wrapped.left.is_empty() && wrapped.notes.is_empty(), "{wrapped:?}");
}

#[test]
fn a_key_that_is_rejected_behind_mcp_remote_is_recognised_with_no_reconnect() {
    compare(|trial| {
        trial.be_patient();
        let mut web = trial.project.unlisted_server("web", json!({ "http_status": 401 }));
        web.listen();
        trial
            .project
            .list("web", trial.project.npx(&["mcp-remote", &web.url(), "--header", "X-API-Key:a-test-key"]));
        trial.start();
        trial.expect("web", "gave_up");
        trial.rest(20);
        trial.call("clock");
        // A shim gives a start that suggests a refused login a second try.
        trial.score.allowance = web.heard("rejected").div_ceil(2);
        trial.wait(|trial| {
            let pane = trial.project.pane();
            assert_eq!(pane["servers"][1]["cause"], "token_rejected", "{pane}");
        });
    });
}

#[test]
fn check_and_run_work_on_them() {
    let mut project = Project::new();
    let mut web = project.http_server("web", json!({}));
    web.listen_with(Sdk::TypeScript(2).command("high"));
    project.list("python", Sdk::Python(2).stdio("low"));
    project.list("memory", project.npx(&["@modelcontextprotocol/server-memory"]));
    project.list("time", project.uvx_time());
    project.set("MCPMEND_HOLD_SECONDS", 90).set("MCP_TIMEOUT", 90_000).set("MCPMEND_REQUIRED", "time");

    let check = project.mcpmend(&["check"]);
    assert!(check.code == 0 && check.stdout.matches("✓ connected").count() == 4, "{check:?}");
    let run = project.mcpmend(&["run", &format!("use mcp__time__{TIME}"), "--", "--allowedTools=mcp__time"]);
    assert!(run.code == 0 && run.stdout.contains("datetime") && run.stderr.is_empty(), "{run:?}");
    wait_until("every server to end", || project.processes().is_empty());
}
