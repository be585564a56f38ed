//! The history's store, and what `history` and `metrics` make of it.

use std::collections::HashSet;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::{MetadataExt, symlink};
use std::process::{Command, Stdio};

use mcpmend::history::History;
use mcpmend::internal::history::Record;
use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::{Value, json};

use crate::rig::{Agent, MCPMEND, Project, Signal, installed, run, signal, source, wait_until};
use crate::{STATUS_LOOP, after, with_cli, wrapper};

const FOLDER: &str = "home/.local/state/mcpmend/history";

fn record(id: &str, change: Value) -> Record {
    let mut row = json!({
        "id": id, "pane": "1", "cwd": "/work/a", "server": "db", "episode": 1, "started": "2020-01-01T00:00:00.000Z",
        "updated": "2020-01-01T00:00:02.000Z", "seconds": 2, "outcome": "ok", "open": false, "code": "crashed",
        "error": "Connection closed ".repeat(10),
    });
    change.as_object().into_iter().flatten().for_each(|(key, value)| row[key] = value.clone());
    serde_json::from_value(json!({ "row": row, "counts": true })).unwrap()
}

fn ids(project: &Project, args: &[&str]) -> Vec<String> {
    let report = project.mcpmend(&[&["history", "--json"], args].concat()).json();
    report["episodes"].as_array().unwrap().iter().map(|row| row["id"].as_str().unwrap().into()).collect()
}

/// An agent whose server `name` is down, and stays so.
fn with_server_down(name: &str) -> Project {
    let mut project = with_cli(&STATUS_LOOP.replace("echo \"{", "printf '%s\\n' \"{"));
    let server = json!({ "name": name, "status": "failed", "error": "no way in with hunter2-hunter2" });
    project.set("SERVERS", server).set("MCPMEND_AUTO", false).set("TEST_TOKEN", "hunter2-hunter2");
    project
}

#[test]
fn format_1_opens() {
    let project = Project::new();
    for file in ["00000002.jsonl", "totals.json"] {
        project.write(
            &format!("{FOLDER}/v1/{file}"),
            fs::read(source("tests/fixtures/history-1").join(file)).unwrap(),
        );
    }
    let report = project.mcpmend(&["history", "--json"]).json();
    let expected = json!({
        "id": "3fa9c1d2e4b5", "pane": "4711", "cwd": "/work/shop", "server": "db", "episode": 1,
        "started": "2026-01-31T22:00:00.000Z", "updated": "2026-01-31T22:00:05.250Z", "seconds": 5.25, "outcome": "ok",
        "open": false, "code": "crashed", "error": "Connection closed", "session_id": "s-1", "journal": "/gone.jsonl",
    });
    assert_eq!((&report["episodes"], &report["unreadable"]), (&json!([expected]), &json!(0)));
    let metrics = project.metrics();
    for line in [
        r#"mcpmend_episodes_total{outcome="ok",server="db"} 3"#,
        r#"mcpmend_repair_seconds_bucket{server="db",le="5"} 2"#,
        r#"mcpmend_repair_seconds_sum{server="db"} 7.25"#,
    ] {
        assert!(metrics.lines().any(|it| it == line), "{line} in {metrics}");
    }
    assert!(project.mcpmend(&["history", "3fa"]).stdout.contains("It was down for 5.2 s."));
}

#[test]
fn it_filters_by_time_server_and_project_and_sums_up_each_server() {
    let project = Project::new();
    assert_eq!(project.mcpmend(&["history"]).stdout, "No outages.\n");
    assert!(project.metrics().contains("mcpmend_panes 0"));
    let now = format!("{:.3}", jiff::Timestamp::now());
    for record in [
        record("a1", json!({})),
        record("a2", json!({ "cwd": "/work/ab", "seconds": 10, "updated": now })),
        record("b", json!({ "cwd": "/work/a/below", "server": "web", "outcome": "gave_up", "open": true })),
    ] {
        History::at(project.path(FOLDER)).append(&record).unwrap();
    }
    for since in ["12h", "7d", "1 week", "2021-01-01", "2021-01-01T10:00", "2020-01-01T03:00:00+02:00"] {
        assert_eq!(ids(&project, &["--since", since]), ["a2"], "{since}");
    }
    assert_eq!(ids(&project, &["--server", "web"]), ["b"]);
    assert_eq!(ids(&project, &["--project", "/work/a/"]), ["a1", "b"]);
    let db = json!({
        "server": "db", "episodes": 2, "repaired": 2, "median_repair_seconds": 6.0, "longest_repair_seconds": 10.0,
        "down_seconds": 12.0,
    });
    assert_eq!(project.mcpmend(&["history", "--json"]).json()["servers"][0], db);
    assert_eq!(project.mcpmend(&["history", "--since", "07:45"]).code, 0);
    project.mcpmend(&["history", "--since", "tonight"]).assert_fails_saying("such as 12h");
    project.mcpmend(&["history", "a"]).assert_fails_saying("2 outages");
    project.mcpmend(&["history", "c"]).assert_fails_saying("no outage");
}

/// Adds records, and says each that it has finished. Every fourth writer then dies in the middle of one.
fn write_as(number: usize, folder: &str) {
    let history = History::at(folder);
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
    for serial in 0..60 {
        if number.is_multiple_of(4) && serial == 30 {
            let files = fs::read_dir(format!("{folder}/v1")).unwrap().map(|file| file.unwrap().path());
            let room = fs::metadata(files.max().unwrap()).unwrap().len() + 100;
            setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: None }).ok();
            setrlimit(Resource::Fsize, Rlimit { current: Some(room), maximum: Some(room) }).unwrap();
        }
        history.append(&record(&format!("{number}-{serial}"), json!({}))).unwrap();
        println!("\nfinished {number}-{serial}");
    }
}

#[test]
fn two_hundred_writers_of_which_half_are_killed_lose_no_finished_record() {
    const NAME: &str = "history::two_hundred_writers_of_which_half_are_killed_lose_no_finished_record";
    if let (Ok(number), Ok(folder)) = (std::env::var("WRITER"), std::env::var("FOLDER")) {
        return write_as(number.parse().unwrap(), &folder);
    }
    let project = Project::new();
    let start = |number: usize| {
        let mut writer = Command::new(std::env::current_exe().unwrap());
        writer.args(["--exact", NAME, "--nocapture"]).env("WRITER", number.to_string());
        writer
            .env("FOLDER", project.path(FOLDER))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let mut writers: Vec<_> = (0..200).map(start).collect();
    writers.iter_mut().for_each(|writer| writer.stdin = None);
    let follow = |(number, mut writer): (usize, std::process::Child)| {
        std::thread::spawn(move || {
            let lines = BufReader::new(writer.stdout.take().unwrap()).lines().map_while(Result::ok);
            let finished = lines.filter_map(|line| Some(line.strip_prefix("finished ")?.to_owned()));
            let finished = finished.inspect(|_| (number % 4 == 1).then(|| writer.kill()).map_or((), drop));
            (finished.collect::<Vec<_>>(), writer.wait().unwrap())
        })
    };
    let followers: Vec<_> = writers.into_iter().enumerate().map(follow).collect();
    let finished: Vec<_> = followers.into_iter().flat_map(|follower| follower.join().unwrap().0).collect();

    let kept = History::at(project.path(FOLDER)).episodes(None).unwrap();
    let ids: HashSet<_> = kept.episodes.iter().map(|episode| &episode.id).collect();
    assert!(finished.len() >= 7500 && finished.iter().all(|id| ids.contains(id)));
    assert!(kept.episodes.iter().all(|episode| *episode == record(&episode.id, json!({})).row));
    assert!((1..=100).contains(&kept.unreadable), "{}", kept.unreadable);
    assert!(project.metrics().contains(&format!("{{outcome=\"ok\",server=\"db\"}} {}\n", ids.len())));
}

#[test]
fn old_episodes_are_dropped_and_stay_in_the_counters() {
    let project = Project::new();
    for number in 1..=70 {
        let line = serde_json::to_string(&record(&number.to_string(), json!({}))).unwrap();
        let padding = " ".repeat(if number == 70 { 4 << 20 } else { 0 });
        project.write(&format!("{FOLDER}/v1/{number:08}.jsonl"), line + &padding);
    }
    History::at(project.path(FOLDER)).append(&record("71", json!({}))).unwrap();
    assert_eq!(ids(&project, &[]), Vec::from_iter((8..=71).map(|number| number.to_string())));
    assert!(project.metrics().contains("{outcome=\"ok\",server=\"db\"} 71\n"));

    project.write(&format!("{FOLDER}/v1/totals.json"), "{");
    project.mcpmend(&["metrics"]).assert_fails_saying("totals.json: it is damaged; remove it");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux has /dev/full")]
fn a_full_disk_stops_no_agent_and_no_page() {
    let mut project = with_server_down("db");
    project.set("MCPMEND_NOTIFY", project.script("notify", "cat >> ../pages"));
    fs::create_dir_all(project.path(FOLDER).join("v1")).unwrap();
    symlink("/dev/full", project.path(FOLDER).join("v1/00000001.jsonl")).unwrap();
    let mut agent = Agent::start(&wrapper(&project));
    agent.notice("db", "gave_up");
    agent.say("hello");
    agent.wait_from(0, |frame| frame["type"] == "user");
    agent.close_stdin();
    assert!(agent.exit().success() && project.read("pages").lines().count() == 1);

    // Here the system would end a process for a write past the limit.
    let project = with_server_down("db");
    project.write(&format!("{FOLDER}/v1/00000001.jsonl"), " ".repeat(1 << 20));
    let mut agent = Agent::start(&after("ulimit -f 1000", wrapper(&project)));
    agent.notice("db", "gave_up");
    agent.close_stdin();
    assert!(agent.exit().success());
}

#[test]
fn the_exit_waits_for_a_page_that_is_on_its_way_and_a_missing_program_is_named_at_the_start() {
    let mut project = with_server_down("db");
    project.set("MCPMEND_NOTIFY_AFTER_SECONDS", 0);
    let slow = "grep -q exit && exit; touch ../begun; sleep 1; touch ../sent";
    let mut agent = Agent::start(&wrapper(project.set("MCPMEND_NOTIFY", project.script("notify", slow))));
    wait_until("the page to begin", || project.path("begun").exists());
    agent.close_stdin();
    assert!(agent.exit().success() && project.path("sent").exists());

    let agent = Agent::start(&wrapper(project.set("MCPMEND_NOTIFY", "/no/such").set("SERVERS", "")));
    wait_until("the word", || agent.stderr().contains("/no/such is missing"));
}

#[test]
fn a_name_stays_text_no_secret_is_kept_and_a_killed_agent_is_not_down_for_ever() {
    let project = with_server_down("a\"} 1\nevil{b=\"\\\u{1b}[2J");
    let agent = Agent::start(&wrapper(&project));
    let episode = || project.mcpmend(&["history", "--json"]).json()["episodes"][0].clone();
    wait_until("the episode", || episode()["open"] == true);
    let (metrics, text) = (project.metrics(), project.mcpmend(&["history"]).stdout);
    assert!(
        metrics.contains("mcpmend_servers_down{server=\"a\\\"} 1 evil{b=\\\"\\\\\u{fffd}[2J\"} 1\n"),
        "{metrics}"
    );
    let one = project.mcpmend(&["history", episode()["id"].as_str().unwrap()]).stdout;
    assert!(
        text.contains("down now") && one.contains("no way in with") && one.contains("* It is down"),
        "{one}"
    );
    let stored = project.read(&format!("{FOLDER}/v1/00000001.jsonl"));
    let all = [metrics, text, one, stored].concat();
    assert!(!all.contains("hunter2") && !all.contains('\u{1b}'));
    assert_eq!(fs::metadata(project.path(FOLDER)).unwrap().mode() & 0o777, 0o700);

    signal(agent.pid(), Signal::STOP);
    assert_eq!(episode()["open"], true);
    signal(agent.pid(), Signal::KILL);
    wait_until("the episode to end", || episode()["open"] == false);
}

#[test]
fn metrics_go_to_a_file_that_a_collector_can_read() {
    let project = Project::new();
    let command = project.invocation(MCPMEND).args(["metrics", "--output", "mcpmend.prom"]);
    assert_eq!(run(&after("umask 022", command), b"").code, 0);
    assert_eq!(project.read("project/mcpmend.prom"), project.metrics());
    assert_eq!(fs::metadata(project.path("project/mcpmend.prom")).unwrap().mode() & 0o777, 0o644);
    project.mcpmend(&["metrics", "--output", "no/such.prom"]).assert_fails_saying("can't write no/such.prom");
}

#[test]
fn the_alert_rules_pass_their_tests() {
    let promtool = Project::new();
    let command = promtool.invocation(installed("promtool/promtool")).args(["test", "rules"]);
    let ran = run(&command.args([source("examples/alerts.test.yml")]), b"");
    assert!(ran.code == 0 && ran.stdout.contains("SUCCESS"), "{ran:?}");
}

#[test]
fn in_json_each_line_of_the_log_has_plain_fields() {
    let mut project = with_server_down("db");
    let mut agent = Agent::start(&wrapper(project.set("MCPMEND_LOG_FORMAT", "json")));
    wait_until("the word that it gave up", || agent.stderr().contains("is down"));
    agent.close_stdin();
    agent.exit();
    let fatal = project.mcpmend(&["history", "--since", "soon"]).stderr;
    assert_eq!(serde_json::from_str::<Value>(&fatal).unwrap()["level"], "ERROR");
    let lines: Vec<Value> = agent.stderr().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let notice = lines.iter().find(|line| line["message"] == "notice").unwrap();
    let fields = ["level", "pane", "server", "episode", "state"].map(|key| &notice[key]);
    assert_eq!(json!(fields), json!(["INFO", agent.pid().to_string(), "db", 1, "gave_up"]));
    assert!(
        notice["error"].as_str().unwrap().starts_with("no way in") && !agent.stderr().contains("hunter2")
    );
}
