//! Processes that are at work, and must be left to it.

use std::time::{Duration, Instant};

use serde_json::json;

use super::both;
use crate::differential::{assert_untouched, compare};
use crate::rig::client::Client;
use crate::rig::mcp::Mcp;
use crate::rig::{Signal, Terminal, installed, is_running, on_path, run, wait_until, with_default_signals};

#[test]
fn a_slow_ping_costs_no_process() {
    let [bare, shimmed] = both(json!({ "ping_seconds": 1.5 }), |side| {
        let (mut client, began) = (side.client().connected(), Instant::now());
        let call = |()| {
            std::thread::sleep(Duration::from_millis(1100));
            client.can_call()
        };
        (([(); 4].map(call), side.db.starts().len()), side.db.heard("ping"), began.elapsed())
    });
    assert_eq!((bare.0, shimmed.0, shimmed.1), (([true; 4], 1), bare.0, 1));
    assert!(shimmed.2 < bare.2 + Duration::from_secs(15), "{bare:?} {shimmed:?}");
}

#[test]
fn a_job_that_only_waits_for_a_child_is_finished_whatever_comes_meanwhile() {
    assert_untouched(compare(|trial| {
        let db = trial.project.unlisted_server("db", json!({}));
        let done = trial.project.path("servers/db/done");
        assert_eq!(run(&trial.project.invocation(on_path("mkfifo")).args([&done]), b"").code, 0);
        trial.project.list("db", db.with_habits());
        trial.start();
        trial.use_tool("db", r#"echo {"then_wait":true}"#, "echoed");
        trial.wait(|trial| {
            wait_until("the doubt", || trial.project.pane()["servers"][1]["phase"] == "checking")
        });
        std::thread::scope(|scope| {
            // The job's length is the story, not a wait for something.
            scope.spawn(|| (std::thread::sleep(Duration::from_secs(14)), db.end_job()));
            trial.use_tool("db", "echo", "echoed");
        });
        assert_eq!((db.heard("job ended"), db.starts().len()), (1, 1));
    }));
}

#[test]
fn a_server_that_deadlocks_is_replaced_without_a_person_and_is_not_killed() {
    let [_, shimmed] = both(json!({}), |side| {
        side.set("stuck-seconds = 4");
        let mut client = side.client().connected();
        client.call("echo", json!({ "then_lock": true }));
        side.fall_quiet();
        (side.is_shimmed && client.can_call_once_told(), side.db.running().len())
    });
    assert_eq!(shimmed, (true, 2));
}

/// Returns whether each of the two outlives it: a tmux server, and a job that is still in the server's session.
fn what_a_call_has_started_outlives_the_server_and_the_agent(client: Client) {
    let alive = both(json!({}), |side| {
        let (entry, socket) = (side.db.with_habits(), side.project.path("users-tmux"));
        let mut turn = side.agent(client, &entry);
        // The end of a terminal sends the job SIGHUP, with or without a shim, a moment after the agent has gone.
        let line = format!(
            "{} -S {} new -d 'sleep 600'; trap '' HUP; exec sleep 601 2>/dev/null",
            on_path("tmux").display(),
            socket.display()
        );
        turn.call(json!({ "run": line }));
        let pid = |part: &str| {
            side.project.processes().into_iter().find(|(_, line)| line.starts_with(part)).map(|it| it.0)
        };
        let pids = ["sleep 601", "sleep 600"].map(|part| crate::rig::wait_for(part, || pid(part)));
        side.db.kill();
        turn.begin_another();
        turn.call(json!({}));
        let after_kill = pids.map(is_running);
        turn.end();
        wait_until("the reapers to end", || {
            side.project.processes().iter().all(|(_, line)| !line.contains("mcpmend"))
        });
        (after_kill, pids.map(is_running))
    });
    assert!(alive[1].0 == [true; 2] && alive[1].1[1] && alive[1].1 >= alive[0].1, "{alive:?}");
}

for_each_client!(what_a_call_has_started_outlives_the_server_and_the_agent);

fn a_server_behind_npx_saves_its_work_at_the_end(client: Client) {
    let saved = both(json!({ "save_seconds": 6 }), |side| {
        let command = side.project.command_of(&side.db.with_habits());
        let words: Vec<_> =
            [command.program.as_os_str()].into_iter().chain(command.args.iter().map(|it| &**it)).collect();
        side.project.write("project/node_modules/.bin/.keep", "");
        side.project.script(
            "project/node_modules/.bin/saver",
            &format!("exec {}", words.join(" ".as_ref()).display()),
        );
        let entry =
            json!({ "command": on_path("npx"), "args": ["saver"], "env": { "npm_config_offline": "true" } });
        side.project.set("MCP_TIMEOUT", 90_000);
        let mut turn = side.agent(client, &entry);
        assert!(turn.can_call());
        turn.end();
        wait_until("its end", || side.db.running().is_empty());
        side.project.read("servers/db/saved").contains("whole")
    });
    assert!(saved[1] >= saved[0] && (saved[1] || client == Client::Codex), "{saved:?}");
}

for_each_client!(a_server_behind_npx_saves_its_work_at_the_end);

#[test]
fn a_client_that_waits_for_seven_seconds_is_not_overruled_and_a_signal_comes_once() {
    for ending in [None, Some((Signal::TERM, false)), Some((Signal::INT, true))] {
        let ends = both(json!({ "save_seconds": if ending.is_some() { 1 } else { 7 } }), |side| {
            let mut command = side.command(&side.db.with_habits()).command();
            std::os::unix::process::CommandExt::process_group(with_default_signals(&mut command), 0);
            let mut client = Mcp::from_command(command).connected();
            let pid = rustix::process::Pid::from_raw(client.process.pid() as i32).unwrap();
            match ending {
                None => client.process.close_stdin(),
                Some((signal, false)) => rustix::process::kill_process(pid, signal).unwrap(),
                Some((signal, true)) => rustix::process::kill_process_group(pid, signal).unwrap(),
            }
            (
                client.process.exit().code(),
                side.project.read("servers/db/saved"),
                side.db.heard("another signal"),
            )
        });
        assert_eq!(ends, [(); 2].map(|()| (Some(0), "begun\nwhole\n".into(), 0)), "{ending:?}");
    }
}

#[test]
fn a_client_that_is_killed_leaves_no_more_processes_and_cuts_no_work() {
    let habits = [
        json!({ "outlives_stdin": "parent" }),
        json!({ "outlives_stdin": "write" }),
        json!({ "save_seconds": 13 }),
    ];
    for habits in habits {
        let saved = both(habits.clone(), |side| {
            let server = side.command(&side.db.with_habits());
            let client = "import os, subprocess as s, sys; \
                server = s.Popen(sys.argv[1:], stdin=s.PIPE, stdout=s.PIPE, stderr=s.PIPE); \
                server.stdin.write(b'{\"id\":1,\"method\":\"ping\"}\\n'); server.stdin.flush(); server.stdout.readline(); \
                os.kill(os.getpid(), 9)";
            let python = side.project.invocation(installed("python/bin/python3")).args(["-c", client]);
            assert_eq!(run(&python.args([server.program]).args(server.args), b"").stderr, "");
            wait_until("every process to end", || side.project.processes().is_empty());
            (side.project.read("servers/db/saved"), side.db.heard("another signal"))
        });
        assert_eq!(saved[0], saved[1], "{habits}");
    }
}

#[test]
fn a_script_with_no_first_line_starts_under_gemini_cli() {
    let works = both(json!({}), |side| {
        let command = side.project.command_of(&side.db.with_habits());
        let words: Vec<_> =
            [command.program.as_os_str()].into_iter().chain(command.args.iter().map(|it| &**it)).collect();
        let script = side.project.script("no-first-line", "");
        std::fs::write(&script, format!("exec {}\n", words.join(" ".as_ref()).display())).unwrap();
        side.agent(Client::Gemini, &json!({ "command": script, "args": [] })).can_call()
    });
    assert_eq!(works, [true; 2]);
}

#[test]
fn a_start_of_135_seconds_is_not_cut_while_the_client_waits() {
    let starts = both(json!({ "refusals": 1 }), |side| {
        // The slow start is the shim's own, after one that has failed.
        let mut client = side.client();
        wait_until("the first start", || side.db.starts().len() == 1);
        side.db.set(json!({ "start_seconds": 135 }));
        if !side.is_shimmed {
            client = side.client();
        }
        let id = client.send("initialize", json!({ "protocolVersion": "2025-06-18" }));
        let answer = client.process.try_wait_from(0, Duration::from_secs(270), |message| message["id"] == id);
        (answer.unwrap()["result"].is_object(), side.db.starts().len())
    });
    assert_eq!(starts, [(true, 2); 2]);
}

#[test]
fn a_server_can_ask_for_a_password_on_the_terminal() {
    let passwords = both(json!({ "asks_password": true }), |side| {
        let server = side.command(&side.db.with_habits());
        let shell =
            side.project.invocation("sh").args(["-c", r#"sleep 600 | "$@""#, "sh"]).args([server.program]);
        let terminal = Terminal::open(&side.project, &shell.args(server.args));
        terminal.wait_for("Password:");
        ["sesame", "Enter"].into_iter().for_each(|keys| terminal.press(keys));
        wait_until("the password", || side.db.heard("sesame") > 0);
        side.db.starts().len()
    });
    assert_eq!(passwords, [1, 1]);
}
