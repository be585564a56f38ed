//! Lazy servers as processes, and what `status`, `doctor` and `setup` say of them.

use serde_json::{Value, json};

use crate::rig::mcp::Mcp;
use crate::rig::{MCPMEND, Project, Server, run, wait_until};

const SETTINGS: &str = "home/.config/mcpmend/config.toml";

/// With a cache of its own, as `setup` reads all of it.
fn with_db(settings: &str) -> (Project, Server) {
    let mut project = Project::new();
    project.use_own_cache().write(SETTINGS, settings);
    let db = project.unlisted_server("db", json!({}));
    (project, db)
}

fn end(mut shim: Mcp) {
    shim.process.close_stdin();
    assert!(shim.process.exit().success());
}

/// Whether a conversation that calls nothing starts the server.
fn starts(project: &Project, db: &Server, entry: &Value) -> bool {
    let before = db.starts().len();
    end(project.shim(entry));
    db.starts().len() > before
}

#[test]
fn a_server_with_a_good_start_has_no_process_until_it_is_called_or_restarted() {
    let (mut project, db) = with_db("");
    assert!(starts(&project, &db, &db.stdio()) && starts(&project, &db, &db.stdio()));
    project.set("MCPMEND_LAZY", "db").set("TERM_SESSION_ID", "another window");
    let mut shim = project.shim(&db.stdio());
    let (status, doctor) = (project.mcpmend(&["status"]), project.mcpmend(&["doctor"]));
    assert!(status.code == 0 && status.stdout.contains("0 down, 1 not started"), "{status:?}");
    assert!(doctor.code == 0 && project.processes().len() == 1, "{doctor:?}");
    assert!(shim.can_call() && db.starts().len() == 3 && project.pane()["servers"][0]["restarts"] == 0);
    end(shim);

    let shim = project.shim(&db.stdio());
    assert!(project.mcpmend(&["restart", "db"]).stdout.contains("It is back") && db.running().len() == 1);
    end(shim);
    assert!(!starts(&project, &db, &db.stdio()));
    assert_eq!(project.mcpmend(&["history", "--json"]).json()["episodes"], json!([]));
    assert!(starts(project.set("MCPMEND_LAZY", "*, !db"), &db, &db.stdio()));
    assert!(starts(project.set("MCPMEND_LAZY", "*").set("MCPMEND_REQUIRED", "db"), &db, &db.stdio()));
}

#[test]
fn another_program_script_config_or_watched_file_means_a_normal_start() {
    let (project, db) = with_db("lazy = ['*']\n[watch]\ndb = 'src/*.py'");
    let mut entry = db.stdio();
    let program = |comment: &str| {
        project.script("bin/db", &format!("#{comment}\nexec {} \"$@\"", db.stdio()["command"]))
    };
    program("");
    entry["command"] = "db".into();
    entry["args"].as_array_mut().unwrap().extend(["main.py".into(), "--config=tools.yaml".into()]);
    let changes: [&dyn Fn() -> String; 4] = [
        &|| project.write("project/main.py", "new"),
        &|| project.write("project/tools.yaml", "new"),
        &|| project.write("project/src/tools.py", "new"),
        &|| program("new"),
    ];
    starts(&project, &db, &entry);
    for change in changes {
        let file = change();
        assert_eq!([starts(&project, &db, &entry), starts(&project, &db, &entry)], [true, false], "{file}");
    }
    assert!(project.mcpmend(&["logs", "db"]).stdout.contains("is started now, as its program"));
}

#[test]
fn the_doctor_names_a_variable_that_spoils_the_memory_and_no_value_is_kept() {
    let (mut project, db) = with_db("lazy = ['*']");
    // One pair of values in 256 has the same hash, so several variables change.
    for value in ["first-value", "second-value"] {
        project.set("MY_OTHER_WINDOW", value).set("MY_THIRD_WINDOW", value);
        assert!(starts(project.set("MY_WINDOW", value), &db, &db.stdio()));
    }
    let doctor = project.mcpmend(&["doctor"]);
    assert!(
        doctor.code == 0 && doctor.stdout.contains("MY_") && doctor.stdout.contains("passing-variables"),
        "{doctor:?}"
    );
    let kept = std::fs::read_dir(project.path("cache/mcpmend/servers")).unwrap().flatten();
    assert!(
        kept.map(|file| std::fs::read_to_string(file.path()).unwrap()).all(|text| !text.contains("-value"))
    );

    assert!(!starts(&project, &db, &db.stdio()));
    assert_eq!(project.mcpmend(&["doctor", "--json"]).json()["notes"], json!([]));
    project.set("MCPMEND_PASSING_VARIABLES", "MY_WINDOW");
    assert_eq!(
        ["a", "b"].map(|value| starts(project.set("MY_WINDOW", value), &db, &db.stdio())),
        [true, false]
    );
}

#[test]
fn an_idle_server_is_gone_before_the_next_needs_its_lock_even_if_it_ignores_the_end_of_its_stdin() {
    let (project, db) = with_db("lazy = ['*']\nidle-seconds = 1\nstateless = ['db']");
    let mut shim = project.shim(&db.stdio());
    assert!(shim.can_call());
    db.set(json!({ "stubborn": true }));
    wait_until("only the shim to be left", || project.processes().len() == 1);
    for _ in 0..2 {
        assert!(shim.can_call());
        wait_until("the stop", || project.pane()["servers"][0]["status"] == "not_started");
    }
    assert_eq!(project.pane()["counters"]["episodes"], 0);
}

#[test]
fn a_piped_script_gets_its_answer() {
    let (project, db) = with_db("lazy = ['*']");
    starts(&project, &db, &db.stdio());
    let greeting =
        json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "test" } });
    let lines = [
        json!({ "id": 1, "method": "initialize", "params": greeting }),
        json!({ "method": "notifications/initialized" }),
        json!({ "id": 2, "method": "tools/call", "params": { "name": "echo" } }),
    ];
    let shim = project.command_of(&crate::rig::mcp::shimmed("db", &db.stdio()));
    let ran = run(&shim, lines.map(|line| format!("{line}\n")).concat().as_bytes());
    assert!(ran.code == 0 && ran.stdout.contains("echoed") && ran.stdout.lines().count() == 2, "{ran:?}");
}

#[test]
fn setup_says_what_it_would_save_and_turns_it_on_only_when_asked() {
    let (project, db) = with_db("");
    starts(&project, &db, &db.stdio());
    let offer = project.mcpmend(&["setup", "--yes", "--json"]).json()["offer"].to_string();
    assert!(
        offer.contains("starts 1 server, for") && !offer.contains(" 0 MB") && offer.contains("setup --lazy"),
        "{offer}"
    );
    assert!(starts(&project, &db, &db.stdio()));

    for before in [Some(""), Some("\u{feff}auto = true\r\n[policy-settings]\r\nretries = 1"), None] {
        std::fs::remove_file(project.path(SETTINGS)).unwrap();
        before.map(|text| project.write(SETTINGS, text));
        for _ in 0..2 {
            assert_eq!(project.mcpmend(&["setup", "--yes", "--lazy"]).code, 0);
        }
        assert!(
            !starts(&project, &db, &db.stdio())
                && !project.mcpmend(&["setup", "--yes"]).stdout.contains("--lazy")
        );
        assert_eq!(project.mcpmend(&["setup", "--yes", "--undo"]).code, 0);
        assert_eq!(std::fs::read_to_string(project.path(SETTINGS)).ok().as_deref(), before);
    }
    for own in ["lazy = []", "lazy = ["] {
        project.write(SETTINGS, own);
        let ran = run(&project.invocation(MCPMEND).args(["setup", "--yes", "--lazy"]), b"");
        assert!(ran.code == 1 && project.read(SETTINGS) == own, "{ran:?}");
    }
}

#[test]
fn a_server_that_a_hook_of_claude_codes_or_codexs_names_is_never_lazy() {
    let (project, db) = with_db("lazy = ['*']");
    let hooks = |server| {
        let hook = json!({ "type": "mcp_tool", "server": server, "tool": "echo" });
        json!({ "hooks": { "PreToolUse": [{ "hooks": [hook] }] } }).to_string()
    };
    assert!(starts(&project, &db, &db.stdio()));
    for file in
        ["home/.claude/settings.json", "project/.claude/settings.local.json", "home/.codex/hooks.json"]
    {
        for server in ["db", "other"] {
            project.write(file, hooks(server));
            // A shim finds Codex's files by its parent's environment.
            let shim = project.command_of(&crate::rig::mcp::shimmed("db", &db.stdio()));
            let agent =
                project.invocation("/bin/sh").args(["-c", "\"$@\"; exit", "sh", MCPMEND]).args(shim.args);
            let before = db.starts().len();
            end(Mcp::start(&agent).connected());
            assert_eq!(db.starts().len() > before, server == "db", "{file}");
        }
    }
}

#[test]
fn an_idle_server_is_stopped_unless_a_call_has_left_a_job_running() {
    let (mut project, _) = with_db("lazy = ['*']\nstateless = '*'\nidle-seconds = 1");
    let [busy, free] = ["busy", "free"].map(|name| project.unlisted_server(name, json!({})));
    let [mut with_job, mut without] = [&busy, &free].map(|server| project.shim(&server.with_habits()));
    let job = "until [ -e done ]; do sleep 0.1; done";
    assert!(with_job.call("echo", json!({ "run": job })).contains("echoed"));
    let process = busy.running();
    for _ in 0..2 {
        assert!(without.can_call());
        wait_until("the other server's stop", || free.running().is_empty());
    }
    assert_eq!(busy.running(), process);
    project.write("project/done", "");
}

#[test]
fn what_a_server_lists_is_not_readable_in_the_cache() {
    let (project, db) = with_db("lazy = ['*']");
    db.set(json!({ "more_tools": [{ "name": "connect", "description": "postgres://app:Hunter2@db" }] }));
    assert!(starts(&project, &db, &db.stdio()) && !starts(&project, &db, &db.stdio()));
    let file = std::fs::read_dir(project.path("cache/mcpmend/servers")).unwrap().next().unwrap().unwrap();
    assert!(!std::fs::read_to_string(file.path()).unwrap().contains("Hunter2"));
}

#[test]
fn a_server_starts_after_its_folder_has_been_renamed() {
    let (project, db) = with_db("lazy = ['*']");
    assert!(starts(&project, &db, &db.stdio()));
    let mut shim = project.shim(&db.stdio());
    assert_eq!(db.starts().len(), 1);
    std::fs::rename(project.path("project"), project.path("renamed")).unwrap();
    assert!(shim.can_call());
}

#[test]
fn the_doctor_points_out_a_misspelt_name_and_a_setting_that_does_nothing() {
    let (project, db) = with_db("");
    let _shim =
        Mcp::start(&project.command_of(&crate::rig::mcp::shimmed("indexer", &db.stdio()))).connected();
    let web = crate::rig::web::Web::start();
    let _bridge =
        Mcp::start(&project.invocation(MCPMEND).args(["shim", "--name=web", "--url", &web.port.url()]))
            .connected();
    project.write("project/.mcp.json", json!({ "mcpServers": { "postgres": db.stdio() } }).to_string());
    let cases = [
        ("lazy = ['*', '!indxer']", Some("`lazy` names `indxer`")),
        ("[watch]\nIndexer = 'src/*.py'", Some("Did you mean `indexer`?")),
        ("stateless = 'indexr'", Some("`stateless` names `indexr`")),
        ("lazy = ['postgress']", Some("Did you mean `postgres`?")),
        ("[watch]\nindexer = 'scr/*.py'", Some("match no file")),
        ("[watch]\nindexer = '.mcp.json'", None),
        ("lazy = ['web']", Some("`web` is a remote server")),
        ("lazy = ['!indexer']", Some("`lazy` only leaves servers out")),
        ("idle-seconds = 60", Some("`idle-seconds` stops only lazy servers")),
        ("lazy = ['*', '!github']\nidle-seconds = 60\nstateless = ['indexer', 'indexer2']", None),
    ];
    for (settings, note) in cases {
        project.write(SETTINGS, settings);
        let doctor = project.mcpmend(&["doctor"]);
        assert!(doctor.code == 0 && doctor.stdout.contains(note.unwrap_or_default()), "{doctor:?}");
        let notes = project.mcpmend(&["doctor", "--json"]).json()["notes"].take();
        assert_eq!(notes.as_array().unwrap().len(), usize::from(note.is_some()), "{settings}");
    }
}
