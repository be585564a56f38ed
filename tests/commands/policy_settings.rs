//! Changes of `[policy-settings]` under running agents.

use serde_json::{Value, json};

use crate::rig::policies::{FRAGILE, PLAIN};
use crate::rig::{Project, wait_until};
use crate::{STATUS_LOOP, with_cli};

const FILE: &str = "home/.config/mcpmend/config.toml";

/// What the policy was last given for a key, from the journal.
fn in_force(project: &Project, key: &str) -> Value {
    let own = last_settings(project).map(|settings| settings.policy_settings);
    own.map_or(json!("none yet"), |own| own.parse::<Value>().unwrap()[key].take())
}

fn last_settings(project: &Project) -> Option<mcpmend::policy::types::Settings> {
    let text =
        project.journals().pop().and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or_default();
    let entries = mcpmend::journal::Journal::parse(&text).map(|journal| journal.entries).unwrap_or_default();
    entries.into_iter().rev().find_map(|entry| Some(entry.checkpoint?.settings))
}

fn await_value(project: &Project, key: &str, value: Value) {
    wait_until(key, || in_force(project, key) == value);
}

#[test]
fn a_change_reaches_a_running_agent_and_a_bad_one_is_refused_until_it_is_mended() {
    let project = with_cli(STATUS_LOOP);
    let agent = project.wrapped();
    await_value(&project, "reconnects", Value::Null);
    project.write(FILE, "auto = false\n[policy-settings]\nreconnects = 4");
    await_value(&project, "reconnects", json!(4));
    assert!(last_settings(&project).unwrap().auto);

    for (bad, words) in
        [("reconnects = 5\nretries = 'all'", "`retries` must be"), ("reconnects = = 5", "line 2")]
    {
        project.write(FILE, format!("[policy-settings]\n{bad}"));
        wait_until("the line", || agent.stderr().contains(words));
        let (status, doctor) = (project.mcpmend(&["status"]), project.mcpmend(&["doctor", "--json"]));
        assert!(status.code == 1 && status.stdout.contains("the old ones stay"), "{status:?}");
        assert_eq!((&*doctor.problems()[0], in_force(&project, "reconnects")), ("policy_settings", json!(4)));
    }
    project.write(FILE, "[policy-settings]\nreconnects = 4");
    wait_until("all to be well", || project.mcpmend(&["status"]).code == 0);
    std::fs::remove_file(project.path(FILE)).unwrap();
    await_value(&project, "reconnects", Value::Null);
    assert_eq!(agent.stderr().lines().count(), 2);
}

#[test]
fn the_doctor_shows_those_in_force_and_points_out_a_server_that_the_agent_lacks() {
    let mut project = with_cli(STATUS_LOOP);
    project.write(FILE, "[policy-settings]\nretries = 1\nservers.db.retries = 2\nservers.dbb.retries = 3");
    let _agent =
        project.set("SERVERS", json!({ "name": "db", "status": "connected", "tools": [{}] })).wrapped();
    wait_until("the report", || project.pane()["reported"] == true);
    let shown =
        "  retries = 1\n  servers.db.retries = 2\n  servers.dbb.retries = 3 (not one of the servers above)\n";
    let doctor = project.mcpmend(&["doctor"]);
    assert!(doctor.stdout.contains(shown), "{doctor:?}");
}

#[test]
fn a_bad_one_at_the_start_stops_no_agent() {
    let project = with_cli(STATUS_LOOP);
    project.write(FILE, "[policy-settings]\nreconects = 4");
    let mut agent = project.wrapped();
    let mark = agent.say("hello");
    agent.wait_from(mark, |frame| frame["type"] == "user");
    wait_until("the line", || agent.stderr().contains("did you mean `reconnects`?"));
    assert_eq!(project.mcpmend(&["doctor", "--json"]).problems(), ["policy_settings"]);
}

#[test]
fn settings_that_only_the_next_policy_accepts_come_into_force_with_it() {
    let project = with_cli(STATUS_LOOP);
    let agent = project.wrapped();
    await_value(&project, "retries", Value::Null);
    project.write(FILE, "[policy-settings]\nretries = 'all'");
    wait_until("the refusal", || agent.stderr().contains("refused"));

    assert_eq!(project.mcpmend(&["policy", "swap", PLAIN.to_str().unwrap()]).code, 0);
    await_value(&project, "retries", json!("all"));
    assert_eq!(project.mcpmend(&["status"]).code, 0);
}

#[test]
fn a_policy_file_that_was_refused_for_a_setting_is_taken_once_that_is_mended() {
    let project = with_cli(STATUS_LOOP);
    project.write(FILE, "[policy-settings]\nfails-on = 'Tick'");
    let agent = project.wrapped();
    await_value(&project, "fails-on", json!("Tick"));
    project.write("home/.local/share/mcpmend/policy.wasm", std::fs::read(&*FRAGILE).unwrap());
    wait_until("the refusal", || agent.stderr().contains("can't bear Tick"));

    project.write(FILE, "");
    await_value(&project, "fails-on", Value::Null);
    assert_eq!(
        (&project.pane()["policy"]["name"], project.mcpmend(&["status"]).code),
        (&json!("fragile"), 0)
    );
}

#[test]
fn so_is_one_that_was_refused_for_a_setting_that_never_came_into_force() {
    let project = with_cli(STATUS_LOOP);
    let agent = project.wrapped();
    await_value(&project, "retries", Value::Null);
    project.write(FILE, "[policy-settings]\nretries = 'all'");
    wait_until("the refusal", || agent.stderr().contains("refused"));
    project.write("home/.local/share/mcpmend/policy.wasm", std::fs::read(&*FRAGILE).unwrap());
    wait_until("the second", || agent.stderr().contains("is not used"));

    project.write(FILE, "");
    wait_until("the policy", || project.pane()["policy"]["name"] == "fragile");
}

#[test]
fn a_file_that_is_out_of_reach_has_not_been_removed() {
    let project = with_cli(STATUS_LOOP);
    let mounted = project.write("mount/config.toml", "[policy-settings]\nreconnects = 0");
    std::fs::create_dir_all(project.path(FILE).parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(&mounted, project.path(FILE)).unwrap();
    let agent = project.wrapped();
    await_value(&project, "reconnects", json!(0));
    std::fs::remove_file(mounted).unwrap();
    wait_until("the refusal", || agent.stderr().contains("the old ones stay"));
    assert_eq!(in_force(&project, "reconnects"), 0);
}
