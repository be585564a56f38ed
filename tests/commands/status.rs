//! `status` and `doctor`, over the control socket.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use mcpmend::{Effect, Invocation, Options, PaneHandle, PaneOptions, Supervisor};
use serde_json::{Value, json};

use crate::rig::{Project, Signal, signal, wait_until};
use crate::with_cli;

/// A pane whose CLI reports these servers.
async fn pane(supervisor: &Supervisor, id: &str, servers: Value) -> PaneHandle {
    let mut pane = supervisor.open(PaneOptions::new(id)).unwrap();
    let folder = format!("/nowhere/a/rather/long/path/to/the/project/of/{id}");
    let (spawn, _) =
        pane.begin(Invocation::new("claude", folder).envs([("HOME", "/nowhere")])).await.unwrap();
    let Some(Effect::ToCli(sent)) = pane.effects().await.pop() else { panic!() };
    let asked: Value = serde_json::Deserializer::from_slice(&sent).into_iter().last().unwrap().unwrap();
    let answer = json!({ "subtype": "success", "request_id": asked["request_id"], "response": { "mcpServers": servers } });
    let _ = pane.cli_sent(
        spawn,
        format!("{}\n", json!({ "type": "control_response", "response": answer })).as_bytes(),
    );
    pane
}

async fn serving(project: &Project) -> Supervisor {
    let mut options = Options::default();
    options.settings.auto = false;
    let supervisor = Supervisor::new(options);
    supervisor.ready().await.unwrap();
    supervisor.serve(&project.path("run")).unwrap();
    supervisor
}

#[tokio::test(flavor = "multi_thread")]
async fn two_hundred_agents_fit_80_columns_with_trouble_first() {
    let mut project = Project::new();
    let (supervisor, mut panes) = (serving(&project).await, Vec::new());
    for number in 0..200 {
        let status = |server| if (number, server) == (150, 9) { "failed" } else { "connected" };
        let servers: Vec<_> = (0..10)
            .map(|server| json!({ "name": format!("server-{server}"), "status": status(server) }))
            .collect();
        panes.push(pane(&supervisor, &format!("agent-{number}"), servers.into()).await);
    }

    let ran = project.set("COLUMNS", 80).mcpmend(&["status"]);
    let lines: Vec<_> = ran.stdout.lines().collect();
    assert!(
        lines[0].starts_with("agent-150: Claude Code") && lines[2].starts_with("server-9  ✗ down"),
        "{ran:?}"
    );
    assert!(lines.iter().all(|line| line.contains("Claude Code") || line.chars().count() <= 80), "{ran:?}");
    assert_eq!(
        (ran.code, lines[lines.len() - 1]),
        (1, "200 agents, 2000 servers: 1 down. `mcpmend doctor` says more.")
    );
    project.mcpmend(&["doctor", "agent150"]).assert_fails_saying("did you mean `agent-150`?");

    panes.remove(150);
    let ran = project.mcpmend(&["status", "--json"]);
    let promised = ["id", "pid", "cwd", "safe_profile", "policy", "servers", "missing"];
    assert!(ran.code == 0 && promised.iter().all(|key| ran.json()["panes"][0].get(key).is_some()));
}

#[tokio::test(flavor = "multi_thread")]
async fn no_server_that_is_down_is_hidden_or_cut_short() {
    let mut project = Project::new();
    let supervisor = serving(&project).await;
    let names: Vec<_> = (0..9).map(|number| format!("{}{number}", "server-".repeat(number + 1))).collect();
    let down = names.iter().map(|name| json!({ "name": name, "status": "failed" }));
    let up = (0..20).map(|number| json!({ "name": format!("well-{number}"), "status": "connected" }));
    let _pane = pane(&supervisor, "agent", up.chain(down).collect()).await;

    let (long, short) =
        (project.set("COLUMNS", 80).mcpmend(&["status"]), project.mcpmend(&["status", "--short"]));
    assert!(long.stdout.lines().all(|line| line.chars().count() <= 80), "{}", long.stdout);
    assert_eq!(long.stdout.matches("✗ down").count(), names.len(), "{}", long.stdout);
    for name in names {
        assert!(
            long.stdout.contains(&name) && short.stdout.contains(&format!("✗ {name}")),
            "{}",
            long.stdout
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_servers_words_cannot_move_the_cursor_and_colour_is_only_where_it_is_wanted() {
    const WILD: &str = "\x1b[2J\r\x08\u{9b}1A\u{202e}\x7f";
    let mut project = Project::new();
    let supervisor = serving(&project).await;
    let _pane =
        pane(&supervisor, WILD, json!([{ "name": WILD, "status": "failed", "source": WILD, "error": WILD }]))
            .await;

    // Without colour, escape sequences would be stripped whoever wrote them.
    project.set("CLICOLOR_FORCE", 1);
    for args in [
        &["status"][..],
        &["doctor"],
        &["doctor", "--json"],
        &["doctor", "--server", WILD.trim_end_matches('\x7f')],
    ] {
        let ran = project.mcpmend(args);
        let uncoloured = ["\x1b[0m", "\x1b[1m", "\x1b[2m", "\x1b[31m", "\x1b[32m"]
            .iter()
            .fold(ran.stdout + &ran.stderr, |text, colour| text.replace(colour, ""));
        assert!(
            uncoloured.contains("[2J")
                && !uncoloured.replace('\n', "").contains(mcpmend::internal::text::is_unprintable),
            "{uncoloured:?}"
        );
    }
    assert_eq!(project.mcpmend(&["doctor", "--json"]).json()["pane"]["servers"][0]["name"], WILD);
    assert!(project.mcpmend(&["status"]).stdout.contains("\x1b[31m"));
    assert!(!project.set("NO_COLOR", 1).mcpmend(&["status"]).stdout.contains('\x1b'));
}

#[test]
fn dead_sockets_are_cleared_a_frozen_process_is_named_and_a_removed_socket_comes_back() {
    let project = with_cli("exec cat > /dev/null");
    assert!(project.mcpmend(&["doctor"]).stdout.starts_with("No agent is running"));
    let [alive, frozen, dead] = [(); 3].map(|()| project.wrapped());
    let status = || project.mcpmend(&["status", "--json"]);
    wait_until("three panes", || status().json()["panes"][2].is_object());
    signal(frozen.pid(), Signal::STOP);
    drop(dead);

    let ran = status();
    assert_eq!(
        (ran.code, &ran.json()["panes"][0]["id"], &ran.json()["panes"][1]),
        (1, &json!(alive.pid().to_string()), &Value::Null)
    );
    assert!(
        ran.json()["unreachable"][0]
            .as_str()
            .unwrap()
            .starts_with(&format!("process {}: it does not answer", frozen.pid()))
    );
    assert_eq!(fs::read_dir(project.path("run")).unwrap().count(), 2);
    assert_eq!(fs::metadata(project.path("run")).unwrap().permissions().mode() & 0o777, 0o700);

    fs::remove_dir_all(project.path("run")).unwrap();
    wait_until("the socket to be back", || status().json()["panes"][0].is_object());
}

#[test]
fn a_folder_that_others_can_open_is_not_used() {
    let project = with_cli("echo ran");
    fs::create_dir(project.path("run")).unwrap();
    fs::set_permissions(project.path("run"), fs::Permissions::from_mode(0o777)).unwrap();
    project.mcpmend(&["status"]).assert_fails_saying("chmod 700");
    let ran = crate::rig::run(&crate::wrapper(&project), b"");
    assert!(ran.stdout == "ran\n" && ran.stderr.contains("won't see this agent"), "{ran:?}");
}

#[test]
fn a_wrapper_that_is_stopped_with_its_cli_is_suspended_and_no_fault() {
    let project = with_cli("exec cat > /dev/null");
    let agent = project.wrapped();
    wait_until("its CLI", || project.pane()["pid"].is_u64());
    let children = crate::rig::table::all().into_iter().filter(|it| it.parent == Some(agent.pid()));
    children.map(|child| child.pid).chain([agent.pid()]).for_each(|pid| signal(pid, Signal::STOP));
    wait_until("the status", || project.mcpmend(&["status"]).stdout.contains(", suspended)"));
    assert_eq!(
        (project.mcpmend(&["status"]).code, &*project.mcpmend(&["status", "--short"]).stdout),
        (0, "")
    );
}

#[test]
fn a_server_that_a_wrapped_cli_never_loads_is_listed_as_down() {
    let project = with_cli(crate::STATUS_LOOP);
    project.list("docs", json!({ "url": "http://127.0.0.1:9/mcp" }));
    let agent = project.wrapped();
    agent.notice("docs", "gave_up");
    let ran = project.mcpmend(&["status"]);
    assert!(ran.code == 1 && ran.stdout.contains("docs    ✗ never loaded"), "{ran:?}");
}

#[test]
fn a_server_whose_shim_is_killed_is_down_and_one_that_its_agent_ends_is_not() {
    let mut project = Project::new();
    let db = project.unlisted_server("db", json!({}));
    let mut ended = project.shim(&db.stdio());
    ended.process.close_stdin();
    ended.process.exit();
    assert_eq!(project.mcpmend(&["status"]).code, 0);

    drop(project.shim(&db.stdio()));
    assert_eq!(project.mcpmend(&["doctor", "--json"]).problems(), ["shim_ended:db"]);
    assert_eq!(project.mcpmend(&["status", "--short"]).stdout, "MCP ✗ db\n");
}

#[test]
fn the_doctor_names_settings_that_keep_every_shim_from_working() {
    let project = Project::new();
    project.write("home/.config/mcpmend/config.toml", "auto = = 1");
    let ran = project.mcpmend(&["doctor", "--json"]);
    assert!(ran.code == 1 && ran.problems() == ["settings"] && ran.stdout.contains("line 1"), "{ran:?}");
}
