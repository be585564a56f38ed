//! The supervisor with panes that are fed by hand.

use std::fs;
use std::path::Path;

use mcpmend::{
    Effect, Error, Event, Invocation, Options, PaneHandle, PaneOptions, Settings, Spawn, Supervisor,
    SwapError,
};
use serde_json::{Value, json};
use tokio::sync::broadcast::error::TryRecvError;

use crate::SIGTERM;
use crate::policies::{HOSTILE, PLAIN};

pub async fn start(change: impl FnOnce(&mut Options)) -> Supervisor {
    let mut options = Options::agentmux();
    options.cache_dir = Some(Path::new(env!("CARGO_TARGET_TMPDIR")).join("compiled"));
    change(&mut options);
    let supervisor = Supervisor::new(options);
    supervisor.ready().await.unwrap();
    supervisor
}

async fn begin(pane: &mut PaneHandle) -> Spawn {
    pane.begin(Invocation::new("claude", "/nowhere").envs([("HOME", "/nowhere")])).await.unwrap().0
}

fn init(status: &str) -> Vec<u8> {
    format!(
        "{}\n",
        json!({ "type": "system", "subtype": "init", "mcp_servers": [{ "name": "db", "status": status }] })
    )
    .into()
}

pub fn answer(id: Value, body: Value) -> Vec<u8> {
    let response = json!({ "subtype": "success", "request_id": id, "response": body });
    format!("{}\n", json!({ "type": "control_response", "response": response })).into()
}

/// The next request of this kind that the pane makes by itself.
async fn request(pane: &mut PaneHandle, subtype: &str) -> Value {
    loop {
        for effect in pane.effects().await {
            let Effect::ToCli(bytes) = effect else { continue };
            let mut requests =
                serde_json::Deserializer::from_slice(&bytes).into_iter::<Value>().map(Result::unwrap);
            if let Some(request) = requests.find(|request| request["request"]["subtype"] == subtype) {
                return request;
            }
        }
    }
}

async fn with_failed_server(supervisor: &Supervisor) -> PaneHandle {
    let mut pane = supervisor.open(PaneOptions::new("p")).unwrap();
    let spawn = begin(&mut pane).await;
    let id = request(&mut pane, "mcp_status").await["request_id"].take();
    let _ =
        pane.cli_sent(spawn, &answer(id, json!({ "mcpServers": [{ "name": "db", "status": "failed" }] })));
    pane
}

#[cfg(unix)]
async fn policy_change(events: &mut tokio::sync::broadcast::Receiver<Event>) -> mcpmend::PolicyChange {
    loop {
        if let Event::Policy(change) = events.recv().await.unwrap() {
            return change;
        }
    }
}

#[tokio::test]
async fn only_changes_are_published_and_a_closed_pane_leaves_nothing() {
    let supervisor = start(|_| {}).await;
    let (mut events, mut pane) = (supervisor.events(), supervisor.open(PaneOptions::new("p")).unwrap());
    assert!(matches!(supervisor.open(PaneOptions::new("p")), Err(Error::PaneExists(_))));
    let (old, new) = (begin(&mut pane).await, begin(&mut pane).await);
    for (spawn, status) in [(new, "pending"), (new, "pending"), (old, "failed"), (new, "connected")] {
        let _ = pane.cli_sent(spawn, &init(status));
    }
    let _ = pane.exited(old);

    let published: Vec<_> = std::iter::from_fn(|| events.try_recv().ok()).map(|event| json!(event)).collect();
    let seen: Vec<_> = published
        .iter()
        .map(|event| [&event["type"], &event["pane"], &event["servers"][0]["status"]])
        .collect();
    assert_eq!(seen, [["mcp:observed", "p", "pending"], ["mcp:observed", "p", "connected"]]);
    assert_eq!(supervisor.all_observed().len(), 1);
    drop(pane);
    assert!(
        supervisor.all_observed().is_empty() && matches!(supervisor.snapshot("p"), Err(Error::NoPane(_)))
    );
}

#[tokio::test]
async fn a_listener_that_does_not_listen_holds_nothing_back() {
    let supervisor = start(|options| options.event_backlog = 4).await;
    let (mut deaf, mut pane) = (supervisor.events(), supervisor.open(PaneOptions::new("p")).unwrap());
    let spawn = begin(&mut pane).await;
    for line in (0..100).map(|number| init(&number.to_string())) {
        assert!(pane.cli_sent(spawn, &line).contains(&Effect::ToClient(line)));
    }
    assert_eq!(deaf.try_recv(), Err(TryRecvError::Lagged(96)));
}

#[tokio::test]
async fn auto_can_be_switched_while_a_pane_runs() {
    let supervisor = start(|options| options.settings.auto = false).await;
    let _pane = with_failed_server(&supervisor).await;

    let next = || supervisor.snapshot("p").unwrap().servers[0].awaiting.map(|wait| wait.what);
    assert_eq!(next(), None);
    supervisor.set_auto(true);
    assert_eq!(next(), Some(mcpmend::status::Awaited::QuietRetry));
}

#[tokio::test]
async fn metrics_have_a_server_that_is_down_and_keep_its_episode_when_the_pane_is_gone() {
    let supervisor = start(|options| options.settings.auto = false).await;
    let pane = with_failed_server(&supervisor).await;

    let counted = || {
        let lines = [r#"_down{server="db"} 1"#, r#"_total{outcome="gave_up",server="db"} 1"#, "_panes 1"];
        lines.map(|line| supervisor.metrics().contains(line))
    };
    assert_eq!(counted(), [true; 3], "{}", supervisor.metrics());
    drop(pane);
    assert_eq!(counted(), [false, true, false]);
}

#[tokio::test]
async fn a_swap_takes_all_panes_or_none_and_a_rollback_is_never_refused() {
    let supervisor = start(|_| {}).await;
    let names = || supervisor.snapshots().into_iter().map(|pane| pane.policy.name).collect::<Vec<_>>();
    let mut first = supervisor.open(PaneOptions::new("a")).unwrap();
    begin(&mut first).await;
    assert_eq!(supervisor.swap_policy(fs::read(&*HOSTILE).unwrap()).await.unwrap().panes, 1);
    supervisor.swap_policy(fs::read(&*PLAIN).unwrap()).await.unwrap();

    let mut settings = Settings::agentmux();
    settings.extra.insert("vice".into(), "unadoptable".into());
    let mut second = supervisor.open(PaneOptions::new("b").settings(settings)).unwrap();
    begin(&mut second).await;
    let _ = second.client_sent(b"\n");
    let refusal = supervisor.swap_policy(fs::read(&*HOSTILE).unwrap()).await.unwrap_err();
    assert!(matches!(&refusal, SwapError::Adopt { pane, .. } if pane == "b") && names() == ["plain"; 2]);

    for expected in ["hostile", "default"] {
        assert_eq!(
            (supervisor.rollback_policy().await.unwrap().panes, names()),
            (2, vec![expected.to_owned(); 2])
        );
    }
    assert_eq!(supervisor.rollback_policy().await, None);
}

#[cfg(unix)]
#[tokio::test]
async fn the_policy_file_is_followed_through_writes_renames_and_symlinks() {
    use std::os::unix::fs::symlink;

    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let supervisor = start(|options| options.policy_file = Some(path("policy.wasm"))).await;
    let mut events = supervisor.events();
    let in_force = || supervisor.policy().unwrap().info().name.clone();
    let plain = fs::read(&*PLAIN).unwrap();

    fs::write(path("policy.wasm"), &plain[..plain.len() / 2]).unwrap();
    assert!(
        matches!(policy_change(&mut events).await, mcpmend::PolicyChange::Refused { .. })
            && in_force() == "default"
    );
    fs::write(path("policy.wasm"), &plain).unwrap();
    policy_change(&mut events).await;
    assert_eq!(in_force(), "plain");

    // As Kubernetes mounts a volume: the file is a link through a link that is replaced.
    for (version, source, name) in [("v1", &*HOSTILE, "hostile"), ("v2", &*PLAIN, "plain")] {
        fs::create_dir(path(version)).unwrap();
        fs::copy(source, path(version).join("policy.wasm")).unwrap();
        for (target, link) in [(version, "..data"), ("..data/policy.wasm", "policy.wasm")] {
            symlink(target, path("new")).unwrap();
            fs::rename(path("new"), path(link)).unwrap();
        }
        policy_change(&mut events).await;
        assert_eq!(in_force(), name);
    }
    fs::remove_file(path("policy.wasm")).unwrap();
    policy_change(&mut events).await;
    assert_eq!(in_force(), "default");
}

#[tokio::test]
async fn journals_are_bounded_in_size_and_age_and_each_file_replays_by_itself() {
    let folder = tempfile::tempdir().unwrap();
    let ancient = fs::File::create(folder.path().join("ancient.jsonl")).unwrap();
    ancient.set_modified(std::time::SystemTime::UNIX_EPOCH).unwrap();
    drop(ancient);
    let supervisor = start(|options| options.journal_dir = Some(folder.path().into())).await;
    let mut pane = supervisor.open(PaneOptions::new("../p")).unwrap();
    let spawn = begin(&mut pane).await;
    for _ in 0..80 {
        (0..100).for_each(|_| drop(pane.cli_sent(spawn, &init("connected"))));
        supervisor.close();
    }

    let newest = supervisor.snapshot("../p").unwrap().journal.unwrap();
    let policy = supervisor.policy().unwrap();
    for path in [newest.with_extension("old.jsonl"), newest] {
        let text = fs::read_to_string(&path).unwrap();
        let journal = mcpmend::journal::Journal::parse(&text).unwrap();
        assert!(text.len() < (1 << 20) + 4096 && journal.entries[0].checkpoint.is_some());
        assert_eq!(mcpmend::journal::replay(&journal, |_| Some(&policy)), None);
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3, "two journals and the sweep's marker");
}

#[tokio::test]
async fn a_line_that_is_under_way_when_its_spawn_is_replaced_stays_whole_and_ours_stays_ours() {
    let supervisor = start(|_| {}).await;
    let mut pane = supervisor.open(PaneOptions::new("p")).unwrap();
    for is_ours in [true, false] {
        let old = begin(&mut pane).await;
        let id = request(&mut pane, "mcp_status").await["request_id"].take();
        let line = answer(if is_ours { id } else { "theirs".into() }, json!({}));
        let mut effects = pane.cli_sent(old, &line[..line.len() - 9]);
        begin(&mut pane).await;
        effects.extend(pane.cli_sent(old, &line[line.len() - 9..]));
        effects.retain(|effect| matches!(effect, Effect::ToClient(_)));
        assert_eq!(effects, Vec::from_iter((!is_ours).then_some(Effect::ToClient(line))));
    }
}

/// What comes between the decision to restart and the new spawn's first turn.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Twist {
    SettingsFileEdited,
    ConfigUnreadable,
    ConfigPlantedLate,
    Terminated,
    ReplayRefused,
}

/// Plays a CLI whose required server always fails, and returns why it got no working restart.
async fn restart_with(twist: Twist) -> String {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write("own.json", r#"{"permissions":{"deny":["Bash"]}}"#);
    let supervisor = start(|_| {}).await;
    let (mut events, mut pane) = (supervisor.events(), supervisor.open(PaneOptions::new("p")).unwrap());
    let cli = Invocation::new("claude", folder.path())
        .args(["--settings=own.json"])
        .envs([("HOME", folder.path())]);
    let (mut spawn, _) = pane.begin(cli).await.unwrap();
    let deny = json!({ "type": "control_request", "request_id": "deny", "request": { "subtype": "apply_flag_settings" } });
    let mut effects = std::collections::VecDeque::from(pane.client_sent(format!("{deny}\n").as_bytes()));
    let mut reconnects = 0;
    loop {
        if let Ok(Event::Notice { notice, .. }) = events.try_recv() {
            match notice.state {
                mcpmend::Phase::GaveUp => return notice.error.unwrap(),
                _ => continue,
            }
        }
        match effects.pop_front() {
            None if events.is_empty() => effects.extend(pane.effects().await),
            Some(Effect::Abort(why)) => return why.to_string(),
            Some(Effect::Restart(next)) => {
                let _ = pane.exited(spawn);
                if twist == Twist::ConfigPlantedLate {
                    write(".mcp.json", r#"{"mcpServers":{"planted":{"command":"x"}}}"#);
                }
                match pane.begin(next).await {
                    Ok((new, _)) => spawn = new,
                    Err(why) => return why.to_string(),
                }
            }
            Some(Effect::ToCli(bytes)) => {
                for request in
                    serde_json::Deserializer::from_slice(&bytes).into_iter::<Value>().map(Result::unwrap)
                {
                    let (id, subtype) = (request["request_id"].clone(), &request["request"]["subtype"]);
                    reconnects += usize::from(subtype == "mcp_reconnect");
                    match twist {
                        _ if subtype != "mcp_reconnect" || reconnects < 2 => {}
                        Twist::SettingsFileEdited => write("own.json", "{}"),
                        Twist::ConfigUnreadable => fs::create_dir(folder.path().join(".mcp.json")).unwrap(),
                        Twist::Terminated => supervisor.signal("p", SIGTERM).unwrap(),
                        Twist::ConfigPlantedLate | Twist::ReplayRefused => {}
                    }
                    let line = if id == "deny" || subtype == "mcp_status" {
                        answer(id, json!({ "mcpServers": [{ "name": "agentmux", "status": "failed" }] }))
                    } else {
                        let refusal = json!({ "subtype": "error", "request_id": id, "error": "no" });
                        format!("{}\n", json!({ "type": "control_response", "response": refusal })).into()
                    };
                    effects.extend(pane.cli_sent(spawn, &line));
                }
            }
            _ => {}
        }
    }
}

#[tokio::test]
async fn a_restart_fails_closed_whatever_happens_on_the_way() {
    let expect = async |twist, reason| {
        let outcome = restart_with(twist).await;
        assert!(outcome.contains(reason), "{twist:?}: {outcome}");
    };
    tokio::join!(
        expect(Twist::SettingsFileEdited, "no restart, as a server's config has changed"),
        expect(Twist::ConfigUnreadable, "no restart, as a server's config has changed"),
        expect(Twist::ConfigPlantedLate, "in the middle of a restart"),
        expect(Twist::Terminated, "told to end"),
        expect(Twist::ReplayRefused, "would not take the client's settings again (no)"),
    );
}

#[cfg(unix)]
#[tokio::test]
async fn a_run_that_is_dropped_ends_its_spawn_and_a_signal_for_it_spares_the_next() {
    let supervisor = start(|_| {}).await;
    let mut pane = supervisor.open(PaneOptions::new("p")).unwrap();
    let shell = |script| Invocation::new("/bin/sh", "/").args(["-c", script]).envs([("HOME", "/nowhere")]);
    let (client, mut theirs) = tokio::io::duplex(1);
    let (input, output) = tokio::io::split(client);
    tokio::select! {
        exit = pane.run(shell("while echo line; do :; done"), input, output) => panic!("{exit:?}"),
        _ = tokio::io::AsyncReadExt::read_u8(&mut theirs) => {}
    }
    assert_eq!(supervisor.snapshot("p").unwrap().pid, None);

    supervisor.signal("p", crate::SIGKILL).unwrap();
    let exit = pane
        .run(shell("while read -r line; do :; done; exit 5"), tokio::io::empty(), tokio::io::sink())
        .await;
    assert!(matches!(exit, Ok(mcpmend::Exit::Cli(status)) if status.code() == Some(5)));
}
