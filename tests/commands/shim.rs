//! `mcpmend shim` as a process, and as a pane among others.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;

use serde_json::json;

use crate::rig::mcp::{Mcp, shimmed};
use crate::rig::{MCPMEND, Project, Server, Signal, on_path, run, signal, wait_until};

fn with_db(faults: serde_json::Value) -> (Project, Server) {
    let mut project = Project::new();
    let db = project.unlisted_server("db", faults);
    (project, db)
}

#[test]
fn the_server_has_the_shims_environment_and_its_stderr_and_exit_code_pass() {
    let mut project = Project::new();
    let script = r#"env > seen; echo "a warning" >&2; cat; exit 7"#;
    let ran =
        run(&project.set("DB_URL", "x").invocation(MCPMEND).args(["shim", "sh", "-c", script]), b"[1]\nhalf");
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (7, "[1]\nhalf", "a warning\n"));
    let through_shim = project.read("project/seen");
    run(&project.invocation("sh").args(["-c", script]), b"");
    assert_eq!(through_shim, project.read("project/seen"));
}

#[test]
fn nothing_of_the_server_outlives_it_however_it_ends() {
    let (project, db) = with_db(json!({ "helper": "exec sleep 600" }));
    for ending in [Some(Signal::KILL), Some(Signal::TERM), Some(Signal::QUIT), None] {
        let mut shim = project.shim(&db.with_habits());
        assert!(shim.can_call());
        match ending {
            Some(ending) => signal(shim.process.pid(), ending),
            None => shim.process.close_stdin(),
        }
        assert_eq!(shim.process.exit().signal(), ending.map(Signal::as_raw));
    }
    wait_until("every process to end", || project.processes().is_empty());
    assert_eq!(db.starts().len(), 4);
}

#[test]
fn a_job_that_writes_to_the_servers_stderr_outlives_it() {
    let (project, db) = with_db(json!({}));
    let mut shim = project.shim(&db.with_habits());
    shim.call(
        "echo",
        json!({ "run": "until [ -e go ]; do sleep 0.05; done; echo still here >&2; touch done" }),
    );
    shim.process.close_stdin();
    shim.process.exit();
    project.write("project/go", "");
    wait_until("the job", || {
        shim.process.stderr().contains("still here") && project.path("project/done").exists()
    });
    wait_until("every process to end", || project.processes().is_empty());
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it needs the command `flock`")]
fn what_is_left_of_a_server_is_killed_once_it_keeps_the_next_from_starting() {
    let (project, db) = with_db(json!({}));
    let flock = on_path("flock");
    let script = format!(
        r#"exec 9> lock; {} -n 9 || exit 1; (trap "" TERM; exec sleep 600) > /dev/null & exec "$@""#,
        flock.display()
    );
    let mut shim = project.shim(&db.behind_shell(&script));
    db.kill();
    assert!(shim.can_call());
}

#[test]
fn a_launcher_may_leave_the_server_to_a_child() {
    let (project, db) = with_db(json!({}));
    let mut shim = project.shim(&db.behind_shell(r#"exec 3<&0; "$@" <&3 &"#));
    assert!(shim.can_call() && db.starts().len() == 1);
    signal(shim.process.pid(), Signal::TERM);
    wait_until("every process to end", || project.processes().is_empty());
}

#[test]
fn it_shows_in_status_doctor_notify_and_a_journal_and_no_secret_does() {
    let (mut project, db) = with_db(json!({}));
    let notify = project.script("notify", "cat >> ../notices");
    project.set("MCPMEND_NOTIFY", notify).set("TEST_TOKEN", "hunter2-hunter2");
    let mut shim = project.shim(&db.stdio());
    let short = || project.mcpmend(&["status", "--short"]);
    assert_eq!((project.pane()["shim"].as_bool(), &*short().stdout), (Some(true), ""));

    db.set(json!({ "works_from": Server::NEVER, "gossips": true }));
    db.kill();
    wait_until("the exit", || {
        project.mcpmend(&["status"]).stdout.contains("signal 9; the next call starts it")
    });
    let waiting = shim.send("prompts/list", json!({}));
    wait_until("the page", || !project.read("notices").is_empty());
    assert_eq!((short().code, &*short().stdout, project.mcpmend(&["status"]).code), (0, "MCP ✗ db\n", 1));
    let bystander = Mcp::start(&project.invocation(MCPMEND).args(["shim", "cat"]));
    wait_until("its pane", || project.mcpmend(&["status"]).stdout.contains("2 servers"));
    let doctor = project.mcpmend(&["doctor"]).stdout;
    drop(bystander);
    assert!(
        doctor.contains("db: crashed") && doctor.contains("| fatal: can't open the database"),
        "{doctor}"
    );

    let prompts = shim.answer(waiting).to_string();
    db.set(json!({}));
    assert_eq!(project.mcpmend(&["doctor", "--heal"]).code, 0);
    assert!(shim.can_call());
    shim.process.close_stdin();
    shim.process.exit();
    let journal = std::fs::read_to_string(&project.journals()[0]).unwrap();
    assert!(project.mcpmend(&["policy", "replay"]).stdout.ends_with("No difference.\n"));
    assert!(!prompts.contains("TEST_TOKEN") && doctor.contains("TEST_TOKEN"), "{prompts}");
    assert!(![doctor, prompts, journal, project.read("notices")].concat().contains("hunter2"));
}

#[test]
fn a_swap_to_another_policy_and_back_loses_no_call() {
    let (mut project, db) = with_db(json!({}));
    let mut shim = project.set("MCPMEND_STATELESS", "db").shim(&db.stdio());
    for command in
        [&["policy", "swap", crate::rig::policies::PLAIN.to_str().unwrap()][..], &["policy", "rollback"]]
    {
        let before = project.pane()["policy"].take();
        std::thread::scope(|scope| {
            let swap = scope.spawn(|| project.mcpmend(command));
            while !swap.is_finished() {
                assert!(shim.call("echo", json!({ "seconds": 0.05 })).contains("echoed"));
            }
            assert!(swap.join().unwrap().stdout.contains("1 running supervisor has it"));
        });
        assert_ne!(project.pane()["policy"], before);
        db.kill();
        assert!(shim.can_call());
    }
}

#[test]
fn its_memory_is_private_and_only_for_the_same_command_folder_and_environment() {
    let (mut project, db) = with_db(json!({}));
    project.set("XDG_CACHE_HOME", project.path("cache").display()).set("SSH_TTY", "/dev/pts/1");
    let mut shim = project.shim(&db.stdio());
    shim.process.close_stdin();
    shim.process.exit();
    let file =
        std::fs::read_dir(project.path("cache/mcpmend/servers")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0);

    db.set(json!({ "works_from": Server::NEVER }));
    let same = project.set("SSH_TTY", "/dev/pts/2").command_of(&shimmed("db", &db.stdio()));
    let is_remembered = |command| Mcp::start(&command).greet()["result"].is_object();
    let mut elsewhere = same.clone();
    elsewhere.cwd = project.path("home");
    let others = [same.clone().args(["--verbose"]), same.clone().envs([("DB_URL", "other")]), elsewhere];
    assert_eq!((is_remembered(same.clone()), others.map(is_remembered)), (true, [false; 3]));

    let kept = std::fs::read_to_string(&file).unwrap();
    for damaged in [
        kept.replace("\"version\":2", "\"version\":3"),
        kept[..40].into(),
        kept.replace("\"encrypted\":\"", "\"encrypted\":\"00"),
    ] {
        std::fs::write(&file, damaged).unwrap();
        assert!(!is_remembered(same.clone()));
    }
}

#[test]
fn a_silent_server_shows_in_status_with_the_command_that_restarts_it() {
    let (project, db) = with_db(json!({}));
    project.write(
        "home/.config/mcpmend/config.toml",
        "probe-seconds = 1\n[policy-settings]\nsilence-seconds = 2",
    );
    let mut shim = project.shim(&db.with_habits());
    shim.call("echo", json!({ "then_lock": true }));
    let pane = shim.process.pid().to_string();
    wait_until("the status", || {
        project.mcpmend(&["status"]).stdout.contains("`mcpmend restart db` replaces it")
    });
    assert_eq!(project.mcpmend(&["doctor", "--json"]).problems(), ["frozen:db"]);
    assert_eq!(project.mcpmend(&["doctor", &pane, "--heal"]).code, 0);
    assert!(shim.can_call_once_told());
}

#[test]
fn the_doctor_says_what_starts_a_server_that_has_exited_and_that_it_has_done_so() {
    let (project, db) = with_db(json!({}));
    let shim = project.shim(&db.stdio());
    let pane = shim.process.pid().to_string();
    db.kill();
    wait_until("its exit", || {
        project.mcpmend(&["doctor", &pane]).stdout.contains("`mcpmend restart db` starts it now")
    });
    let healed = project.mcpmend(&["doctor", &pane, "--heal"]);
    assert!(healed.stdout.contains("and worked") && db.starts().len() == 2, "{healed:?}");
}

#[test]
fn a_pattern_is_refused_as_the_name_of_a_passing_variable() {
    let project = Project::new();
    project.write("home/.config/mcpmend/config.toml", "passing-variables = ['AWS_*']");
    project.mcpmend(&["check"]).assert_fails_saying("the exact names of variables");
}

#[test]
fn a_command_that_is_not_there_fails_the_handshake_and_is_named_in_the_log() {
    let project = Project::new();
    let mut shim =
        Mcp::start(&project.invocation(MCPMEND).args(["shim", "--", "mcp-servr-db", "--key=a-secret-key"]));
    let error = shim.greet()["error"].to_string();
    assert!(error.contains("Executable not found") && !error.contains("a-secret-key"), "{error}");
    assert_eq!(project.mcpmend(&["doctor", "--json"]).problems(), ["command_not_found:mcp-servr-db"]);
    wait_until("the log", || {
        project.mcpmend(&["logs", "mcp-servr-db"]).stdout.contains("can't start `mcp-servr-db`")
    });
    project.mcpmend(&["logs", "other"]).assert_fails_saying("there is no log of a server `other`");
}

#[test]
fn with_bad_settings_or_when_it_is_ignored_the_server_runs_by_itself() {
    for (settings, complaints) in [("auto = = 1", 1), ("ignore = ['db']", 0)] {
        let (project, db) = with_db(json!({}));
        project.write("home/.config/mcpmend/config.toml", settings);
        let mut shim = project.shim(&db.stdio());
        assert!(shim.can_call() && db.starts() == [shim.process.pid()]);
        wait_until("the line", || shim.process.stderr().matches("unsupervised").count() == complaints);
    }
}

#[test]
fn a_home_that_cannot_be_written_costs_no_repair() {
    let (mut project, db) = with_db(json!({ "works_from": 1 }));
    let file = project.write("file", "");
    ["XDG_CACHE_HOME", "XDG_STATE_HOME", "MCPMEND_RUNTIME_DIR"]
        .iter()
        .for_each(|name| _ = project.set(name, &file));
    assert!(project.shim(&db.stdio()).can_call());
}
