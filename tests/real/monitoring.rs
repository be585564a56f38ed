//! History, metrics and pages, on the real CLI.

use serde_json::{Value, json};

use crate::rig::{Project, Server, WRAPPER, run, wait_until};

on_both_versions!(after_the_agents_exit_history_and_metrics_agree_with_its_notices);

pub fn paging(project: &mut Project) -> &mut Project {
    project.set("MCPMEND_NOTIFY", project.script("notify", "cat >> \"$HOME/pages\""))
}

pub fn pages(project: &Project) -> Vec<Value> {
    project.read("home/pages").lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

/// Some fields of each, joined.
pub fn brief(list: &[Value], keys: &[&str]) -> Vec<String> {
    let field = |it: &Value, key| it[key].as_str().map_or_else(|| it[key].to_string(), Into::into);
    list.iter().map(|it| Vec::from_iter(keys.iter().map(|key| field(it, *key))).join(" ")).collect()
}

pub fn episodes(project: &Project) -> Vec<Value> {
    serde_json::from_value(project.mcpmend(&["history", "--json", "--since=1h"]).json()["episodes"].take())
        .unwrap()
}

fn after_the_agents_exit_history_and_metrics_agree_with_its_notices(version: &str) {
    let mut project = Project::on(version);
    let _flaky =
        project.server("flaky", json!({ "works_from": 1 + usize::from(version == crate::rig::NEW) }));
    let _broken = project.server("broken", json!({ "works_from": Server::NEVER }));
    let mut agent = project.wrapped();
    assert!(agent.can_call("flaky"));
    agent.notice("broken", "gave_up");
    assert!(project.metrics().contains("mcpmend_servers_down{server=\"broken\"} 1\n"));
    agent.close_stdin();
    assert!(agent.exit().success());

    let (mut episodes, notices) = (episodes(&project), agent.notices());
    episodes.sort_by_key(|episode| episode["server"].to_string());
    assert_eq!(
        brief(&episodes, &["server", "outcome", "code", "open"]),
        ["broken gave_up crashed false", "flaky ok crashed false"]
    );
    for episode in &episodes {
        let own: Vec<_> = notices.iter().filter(|notice| notice["server"] == episode["server"]).collect();
        let expected =
            json!([own[0]["timestamp"], own[0]["episode"], agent.pid().to_string(), project.path("project")]);
        assert_eq!(json!(["started", "episode", "pane", "cwd"].map(|key| &episode[key])), expected);
        let story = project.mcpmend(&["history", episode["id"].as_str().unwrap()]).stdout;
        assert!(story.contains("| fatal: can't open the database") && story.lines().count() < 25, "{story}");
    }
    let at = |state| {
        agent.notice("flaky", state)["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
    };
    let took = at("ok").duration_since(at("healing")).as_millis() as f64 / 1000.0;
    assert_eq!(episodes[1]["seconds"], took);

    let metrics = project.metrics();
    for line in [
        "mcpmend_episodes_total{outcome=\"gave_up\",server=\"broken\"} 1",
        "mcpmend_episodes_total{outcome=\"ok\",server=\"broken\"} 0",
        "mcpmend_episodes_total{outcome=\"ok\",server=\"flaky\"} 1",
        "mcpmend_servers_down{server=\"broken\"} 0",
        &format!("mcpmend_repair_seconds_sum{{server=\"flaky\"}} {took}"),
    ] {
        assert!(metrics.lines().any(|it| it == line), "{line} in {metrics}");
    }
}

#[test]
fn a_shims_outage_is_remembered_and_paged_with_its_agents_session() {
    let mut project = Project::new();
    let _db = project.server("db", json!({}));
    paging(&mut project);
    let cli =
        project.invocation(WRAPPER).args(["-p", "use mcp__db__echo {\"die\":1}", "--output-format=json"]);
    let ran = run(&cli.args(project.allow_args()), b"");
    wait_until("the episode and its page", || !episodes(&project).is_empty() && !pages(&project).is_empty());
    let expected =
        [format!("db {} {}", project.path("project").display(), ran.json()["session_id"].as_str().unwrap())];
    assert_eq!(brief(&episodes(&project), &["server", "cwd", "session_id"]), expected);
    assert_eq!(brief(&pages(&project)[..1], &["server", "cwd", "session_id"]), expected);
}

#[test]
fn a_page_has_all_of_its_notice_and_a_program_that_hangs_holds_nothing_back() {
    let mut project = Project::new();
    let db = project.server("db", json!({}));
    // It hangs until this test's folder is gone.
    let program =
        project.script("notify", "cat >> \"$HOME/pages\"; while [ -d \"$HOME\" ]; do sleep 1; done");
    let mut agent = project.set("MCPMEND_NOTIFY", program).set("MCPMEND_NOTIFY_AFTER_SECONDS", 0).wrapped();
    assert!(agent.can_call("db"));
    db.fail_next(2);
    db.kill();
    agent.can_call("db");
    agent.notice("db", "ok");
    agent.close_stdin();
    assert!(agent.exit().success());

    wait_until("both pages", || pages(&project).len() == 2);
    let session = agent.wait_from(0, |frame| frame["type"] == "result")["session_id"].take();
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    for (page, notice) in pages(&project).iter().zip(agent.notices()) {
        assert!(notice.as_object().unwrap().iter().all(|(key, value)| page[key] == *value), "{page}");
        let expected = json!([host.trim(), project.path("project"), agent.pid().to_string(), session]);
        assert_eq!(json!(["host", "cwd", "pane", "session_id"].map(|key| &page[key])), expected);
        assert!(page["code"].is_string() && page["fix"].is_string(), "{page}");
    }
}

#[test]
fn only_an_outage_that_lasts_pages_and_only_that_has_its_recovery_sent() {
    let mut project = Project::new();
    let _flaky = project.server("flaky", json!({ "works_from": 2 }));
    let db = project.server("db", json!({ "works_from": Server::NEVER }));
    let mut agent = paging(&mut project).set("MCPMEND_NOTIFY_AFTER_SECONDS", 15).wrapped();
    agent.notice("flaky", "ok");
    wait_until("the page", || !pages(&project).is_empty());
    db.set(json!({}));
    project.mcpmend(&["doctor", "--heal"]);
    agent.notice("db", "ok");
    agent.close_stdin();
    agent.exit();

    let mut sent = brief(&pages(&project), &["server", "state", "code"]);
    sent.retain(|page| !page.starts_with("db healing"));
    assert_eq!(sent, ["db gave_up crashed", "db ok crashed"]);
    assert_eq!(pages(&project)[0]["seconds"], 15.0);
}

#[test]
fn an_agent_that_ends_with_a_server_down_sends_a_last_page_however_young_the_outage() {
    let mut project = Project::new();
    let _db = project.server("db", json!({ "works_from": Server::NEVER }));
    project.set("MCPMEND_NOTIFY", project.script("notify", "sleep 0.5; cat >> \"$HOME/pages\""));
    let result =
        project.set("MCPMEND_NOTIFY_AFTER_SECONDS", 3600).mcpmend(&["run", "--json", "hello"]).json();
    let expected = format!("db exit crashed {}", result["session_id"].as_str().unwrap());
    assert_eq!(brief(&pages(&project), &["server", "step", "code", "session_id"]), [expected]);
}

#[test]
fn a_notify_program_that_is_missing_or_fails_is_a_problem() {
    let mut project = Project::new();
    assert_eq!(paging(&mut project).mcpmend(&["check"]).code, 0);
    assert_eq!(brief(&pages(&project), &["server", "state", "step"]), ["mcpmend ok test"]);

    let db = project.server("db", json!({}));
    project.set("MCPMEND_NOTIFY_AFTER_SECONDS", 0);
    let failing = project.script("failing", "echo hunter2 >&2; exit 7");
    let programs =
        [("absent".into(), "is missing"), (project.write("text", ""), "not executable"), (failing, ": 7")];
    for (program, cause) in programs {
        let check = project.set("MCPMEND_NOTIFY", program).mcpmend(&["check", "--json"]);
        assert!(
            check.code == 1 && check.problems() == ["notify"] && check.stdout.contains(cause),
            "{check:?}"
        );

        db.fail_next(2);
        let agent = project.wrapped();
        agent.notice("db", "ok");
        wait_until("the complaint", || agent.stderr().contains("`notify`"));
        let doctor = project.mcpmend(&["doctor", "--json"]);
        assert!(doctor.problems() == ["notify"] && doctor.stdout.contains(cause), "{doctor:?}");
        assert!(![check.stdout, doctor.stdout, agent.stderr()].concat().contains("hunter2"));
    }
}
