//! `mcpmend run`, as cron has it.

use serde_json::json;

use crate::monitoring::{brief, episodes, pages, paging};
use crate::rig::{Agent, MCPMEND, Project, Server, is_running};

#[test]
fn a_required_server_that_is_down_stops_the_run_before_its_first_token() {
    let mut project = Project::new();
    let tickets = project.server("tickets", json!({ "works_from": Server::NEVER }));
    let ran = project.mcpmend(&["run", "--require", "tickets", "hello"]);
    assert!(ran.code == 3 && ran.stderr.contains("tickets") && project.model.request_count() == 0, "{ran:?}");
    tickets.set(json!({}));
    assert_eq!(project.mcpmend(&["run", "--require", "tickets", "--timeout=10m", "hello"]).code, 0);
}

#[test]
fn a_timeout_names_the_stuck_call_and_leaves_not_even_a_stubborn_server() {
    for has_shims in [true, false] {
        let mut project = Project::new();
        let db = project.unlisted_server("db", json!({ "stubborn": true }));
        project.list("db", db.behind_shell("\"$@\"; exit"));
        let prompt = "use mcp__db__echo {\"seconds\":600}";
        let [allow] = project.allow_args();
        let ran = project.set("MCPMEND_SHIM", has_shims).mcpmend(&[
            "run",
            "--require=db",
            "--timeout=20s",
            prompt,
            "--",
            &allow,
        ]);
        assert!(
            ran.code == 124 && ran.stderr.contains("after 20s, waiting for the tool mcp__db__echo"),
            "{ran:?}"
        );
        assert_eq!(db.running(), [0; 0]);
    }
}

#[test]
fn a_call_that_the_timeout_cuts_is_no_outage() {
    let mut project = Project::new();
    let _db = project.server("db", json!({}));
    let ([allow], prompt) = (project.allow_args(), "use mcp__db__echo {\"seconds\":600}");
    let ran = paging(&mut project).mcpmend(&["run", "--require=db", "--timeout=20s", prompt, "--", &allow]);
    assert!(
        ran.code == 124 && ran.stderr.contains("mcp__db__echo") && !ran.stderr.contains("down"),
        "{ran:?}"
    );
    assert_eq!((pages(&project), episodes(&project)), (vec![], vec![]));
}

#[test]
fn a_timeout_spares_what_a_call_has_started_though_that_has_the_servers_stdin() {
    let mut project = Project::new();
    let db = project.unlisted_server("db", json!({}));
    project.list("db", db.with_habits());
    let job =
        format!("echo $$ > {0}/job; while [ -d {0} ]; do sleep 1; done", project.path("home").display());
    let prompt = format!("use mcp__db__echo {}", json!({ "run": job, "with_stdin": true, "seconds": 600 }));
    let [allow] = project.allow_args();
    let args = ["run", "--require=db", "--timeout=20s", &prompt, "--", &allow];
    assert_eq!(project.set("MCPMEND_SHIM", false).mcpmend(&args).code, 124);
    assert!(db.running().is_empty() && is_running(project.read("home/job").trim().parse().unwrap()));
}

#[test]
fn a_timeout_names_the_model_a_server_that_does_not_start_or_the_prompt() {
    let mut project = Project::new();
    let times_out = |ran: crate::rig::Ran, awaited: &str| {
        assert!(ran.code == 124 && ran.stderr.contains(&format!("waiting for {awaited}")), "{ran:?}");
    };
    times_out(project.mcpmend(&["run", "--timeout", "15", "stall"]), "the model");

    let db = project.server("db", json!({ "start_seconds": 600 }));
    times_out(project.mcpmend(&["run", "--timeout=15s", "--require=db", "hello"]), "the server db to start");
    assert_eq!(db.running(), [0; 0]);

    let mut waiting = Agent::start(&project.invocation(MCPMEND).args(["run", "--timeout=0.1s"]));
    assert_eq!(waiting.exit().code(), Some(124));
    for bad in ["--timeout=soon", "--timeout=0", "--timeout=-5s"] {
        assert!(project.mcpmend(&["run", bad, "hello"]).stderr.contains("such as 90s"));
    }
}

#[test]
fn a_dead_server_pages_once_in_each_run_under_one_key_and_the_run_in_which_it_works_ends_that() {
    let mut project = Project::new();
    let db = project.server("db", json!({ "works_from": Server::NEVER }));
    paging(&mut project);
    for args in [&["run", "hello"][..], &["run", "--require=db", "hello"]] {
        project.mcpmend(args);
    }
    db.set(json!({}));
    for _ in 0..2 {
        project.mcpmend(&["run", "use Bash {\"command\":\"sleep 1\"}", "--", "--allowedTools=Bash"]);
    }
    let pages = pages(&project);
    assert_eq!(brief(&pages, &["server", "step"]), ["db exit", "db exit", "db start"]);
    assert!(
        pages[2]["state"] == "ok"
            && pages.iter().all(|page| page["key"].is_string() && page["key"] == pages[0]["key"])
    );
}
