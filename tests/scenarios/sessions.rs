//! Sessions as a server has them: what ends one, what outlives it, and the handles for tasks.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use mcpmend::{
    Effect, Error, Event, HealOutcome, Inlet, Invocation, Options, Outlet, PaneHandle, PaneOptions, Phase,
    Session, Spawn, Stop, Supervisor, user_message,
};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::{Instant, timeout, timeout_at};

use crate::supervisor::{answer, start};
use crate::{PREFIX, SIGKILL, SIGTERM};

/// On tokio's paused clock, which skips ahead only when nothing else can happen.
const AGES: Duration = Duration::from_secs(30);

async fn requiring_db() -> Supervisor {
    start(|options| {
        options.settings = Options::standalone().settings;
        (options.settings.required, options.settings.drop_prefix) = (vec!["db".into()], true);
        options.settings.hold_seconds = 600;
    })
    .await
}

fn answer_to(request: &Value, status: &str) -> Option<Vec<u8>> {
    let db = json!({ "name": "db", "status": status, "tools": [{}] });
    Some(answer(request.get("request_id")?.clone(), json!({ "mcpServers": [db] })))
}

/// A host that does all of the I/O, around a CLI whose one server has this `status`.
struct Host {
    pane: PaneHandle,
    project: tempfile::TempDir,
    spawn: Spawn,
    status: &'static str,
    /// What the latest CLI, and all clients, have been sent.
    cli_got: String,
    client_got: String,
    orders: Vec<Effect>,
}

impl Host {
    async fn start(pane: PaneHandle, status: &'static str) -> Self {
        let (project, cli_got, client_got, orders) =
            (tempfile::tempdir().unwrap(), String::new(), String::new(), Vec::new());
        let mut host = Self { pane, project, spawn: Spawn(0), status, cli_got, client_got, orders };
        host.begin(host.cli()).await.unwrap();
        host
    }

    /// With a prompt held, and a request of the client's to replay.
    async fn ordered_to_restart(pane: PaneHandle) -> (Self, Invocation) {
        let mut host = Self::start(pane, "failed").await;
        let limit = json!({ "subtype": "apply_flag_settings", "settings": { "first": "client's limit" } });
        host.says(&json!({ "type": "control_request", "request_id": "1", "request": limit }).to_string());
        host.says(&user_message("first prompt"));
        host.run_for(AGES).await;
        let Some(Effect::Restart(next)) = host.orders.pop() else { panic!("no restart") };
        host.status = "connected";
        (host, next)
    }

    fn cli(&self) -> Invocation {
        let home = self.project.path().to_str().unwrap();
        Invocation::new("claude", home).envs([("HOME", home), ("USERPROFILE", home), (PREFIX, "sandbox")])
    }

    async fn begin(&mut self, cli: Invocation) -> Result<Invocation, Stop> {
        let actual;
        (self.spawn, actual) = self.pane.begin(cli).await?;
        self.cli_got.clear();
        Ok(actual)
    }

    fn says(&mut self, line: &str) {
        let effects = self.pane.client_line(line);
        self.carry_out(effects);
    }

    fn exit(&mut self) {
        let effects = self.pane.exited(self.spawn);
        self.carry_out(effects);
    }

    async fn run_for(&mut self, span: Duration) {
        let end = Instant::now() + span;
        while let Ok(effects) = timeout_at(end, self.pane.effects()).await {
            self.carry_out(effects);
        }
    }

    fn carry_out(&mut self, effects: Vec<Effect>) {
        let mut answers = Vec::new();
        for effect in effects {
            match effect {
                Effect::ToCli(bytes) => {
                    let text = String::from_utf8(bytes).unwrap();
                    let requests = text.lines().filter_map(|line| serde_json::from_str(line).ok());
                    answers.extend(requests.filter_map(|request| answer_to(&request, self.status)));
                    self.cli_got += &text;
                }
                Effect::ToClient(bytes) => self.client_got += str::from_utf8(&bytes).unwrap(),
                order => self.orders.push(order),
            }
        }
        for answer in answers {
            let effects = self.pane.cli_sent(self.spawn, &answer);
            self.carry_out(effects);
        }
    }

    /// Another client comes, and the next CLI hears only from that one.
    async fn assert_fresh_session(&mut self) -> Invocation {
        self.status = "connected";
        let actual = self.begin(self.cli()).await.unwrap();
        self.says(&user_message("second prompt"));
        self.run_for(AGES).await;
        let is_second = |line: &str| line.starts_with(r#"{"type":"user""#) && line.contains("second prompt");
        assert!(self.cli_got.lines().any(is_second) && !self.cli_got.contains("first"), "{}", self.cli_got);
        assert_eq!(self.orders, []);
        actual
    }
}

fn open(supervisor: &Supervisor) -> PaneHandle {
    supervisor.open(PaneOptions::new("p")).unwrap()
}

#[tokio::test(start_paused = true)]
async fn nothing_that_a_client_wrote_reaches_the_next_session_however_its_own_ends() {
    let endings: [fn(&mut Host); 3] = [Host::exit, |host| host.pane.end_session(), |_| {}];
    for end in endings {
        let mut host = Host::start(open(&requiring_db().await), "pending").await;
        host.says(&user_message("first prompt"));
        let _ = host.pane.client_sent(br#"{"type":"user","first half":"#);
        let _ = host.pane.set_blocked(true);
        end(&mut host);
        host.assert_fresh_session().await;
    }

    let mut host = Host::start(open(&requiring_db().await), "pending").await;
    host.says(&user_message("first prompt"));
    let _ = host.pane.client_closed();
    host.exit();
    host.says(&user_message("first, and late"));
    host.pane.end_session();
    host.assert_fresh_session().await;
}

#[tokio::test(start_paused = true)]
async fn nothing_that_a_cli_writes_late_reaches_the_next_client() {
    let endings: [fn(&mut Host); 2] = [Host::exit, |host| host.pane.end_session()];
    for end in endings {
        let mut host = Host::start(open(&requiring_db().await), "connected").await;
        let old = host.spawn;
        end(&mut host);
        host.assert_fresh_session().await;
        assert_eq!(host.pane.cli_line(old, r#"{"type":"assistant"}"#), []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_host_may_build_the_command_for_a_restart_in_its_own_way() {
    let (mut host, _) = Host::ordered_to_restart(open(&requiring_db().await)).await;
    host.exit();
    host.begin(host.cli().args(["--own"])).await.unwrap();
    host.run_for(AGES).await;
    assert!(host.cli_got.contains("client's limit") && host.cli_got.contains("first prompt"));
}

#[tokio::test(start_paused = true)]
async fn a_begin_by_hand_ends_a_connected_session() {
    let mut pane = open(&requiring_db().await);
    let (mut old, _client, _output) = pane.connect();
    begin(&mut old, nowhere(), "connected");
    pane.begin(nowhere()).await.unwrap();
    assert_eq!(timeout(AGES, old.next_signal()).await, Ok(SIGTERM));
}

#[tokio::test(start_paused = true)]
async fn to_stop_again_does_not_put_off_the_kill() {
    let supervisor = requiring_db().await;
    let (mut session, _client, _output) = open(&supervisor).connect();
    begin(&mut session, nowhere(), "connected");
    let mut signals = Vec::new();
    for _ in 0..3 {
        supervisor.stop("p").unwrap();
        while let Ok(signal) = timeout(Duration::from_secs(3), session.next_signal()).await {
            signals.push(signal);
        }
    }
    assert!(signals.contains(&SIGKILL), "{signals:?}");
}

#[tokio::test(start_paused = true)]
async fn a_restart_carries_the_session_on_even_with_additions_to_its_invocation() {
    let supervisor = requiring_db().await;
    let (mut host, next) = Host::ordered_to_restart(open(&supervisor)).await;
    host.exit();
    host.says(&user_message("between"));
    let rebuilt = Invocation::new(&next.program, &next.cwd).args(&next.args).args(["--own"]).envs(next.env());
    let actual = host.begin(rebuilt).await.unwrap();
    host.run_for(AGES).await;

    let places = ["client's limit", "first prompt", "between"].map(|words| host.cli_got.find(words));
    assert!(places[0].is_some() && places.is_sorted(), "{}", host.cli_got);
    assert_eq!((actual.var(PREFIX), actual.var("MCPMEND_RESTART")), (None, None));

    // The profile and the counters are the pane's, and outlive the session.
    host.pane.end_session();
    assert_eq!(host.assert_fresh_session().await.var(PREFIX), None);
    assert!(supervisor.is_safe_profile("p") && supervisor.snapshot("p").unwrap().counters.restarts == 1);
}

#[tokio::test(start_paused = true)]
async fn a_restart_that_is_not_carried_out_leaves_nothing_behind() {
    let stops: [fn(&mut Host); 3] = [Host::exit, |host| host.pane.end_session(), |_| {}];
    for stop in stops {
        let supervisor = requiring_db().await;
        let (mut host, _) = Host::ordered_to_restart(open(&supervisor)).await;
        assert!(supervisor.is_safe_profile("p"));
        stop(&mut host);
        std::fs::write(host.project.path().join(".mcp.json"), r#"{"mcpServers":{"new":{"command":"x"}}}"#)
            .unwrap();

        assert_eq!(host.assert_fresh_session().await.var(PREFIX).as_deref(), Some("sandbox"));
        assert!(!supervisor.is_safe_profile("p") && supervisor.snapshot("p").unwrap().counters.restarts == 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cli_that_is_not_ended_for_its_restart_gets_its_client_back_and_a_late_restart_fails_closed() {
    let (mut host, next) = Host::ordered_to_restart(open(&requiring_db().await)).await;
    host.status = "failed";
    host.says(&user_message("meanwhile"));
    host.run_for(3 * AGES).await;
    assert!(host.cli_got.contains("first prompt") && host.cli_got.contains("meanwhile"), "{}", host.cli_got);
    assert!(host.client_got.contains("no restart, as the old CLI was not ended"), "{}", host.client_got);

    host.exit();
    for _ in 0..2 {
        assert_eq!(host.begin(next.clone()).await, Err(Stop::CalledOff));
    }
    host.assert_fresh_session().await;
}

#[tokio::test(start_paused = true)]
async fn a_restarts_invocation_starts_a_new_session_only_once_its_own_is_safely_over() {
    for cli_spoke in [false, true] {
        let (mut host, next) = Host::ordered_to_restart(open(&requiring_db().await)).await;
        host.exit();
        host.begin(next.clone()).await.unwrap();
        if cli_spoke {
            host.run_for(AGES).await;
        }
        assert_eq!(host.begin(next.clone()).await.err(), (!cli_spoke).then_some(Stop::CalledOff));
        host.pane.end_session();
        host.begin(next).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn what_was_on_its_way_to_one_cli_does_not_reach_the_next() {
    let supervisor = requiring_db().await;
    let (mut host, next) = Host::ordered_to_restart(open(&supervisor)).await;
    host.exit();
    host.begin(next).await.unwrap();
    supervisor.signal("p", SIGTERM).unwrap();
    host.assert_fresh_session().await;
}

#[tokio::test(start_paused = true)]
async fn a_take_over_does_not_turn_repairs_back_on() {
    let supervisor = requiring_db().await;
    let _old = open(&supervisor);
    supervisor.set_auto(false);
    let pane = supervisor.take_over(PaneOptions::new("p").settings(Options::standalone().settings));
    let mut host = Host::start(pane, "failed").await;
    host.run_for(AGES).await;
    assert!(host.client_got.contains("gave_up") && !host.cli_got.contains("mcp_reconnect"));
}

#[tokio::test(start_paused = true)]
async fn a_pane_can_be_taken_over_while_its_old_handle_lives() {
    let supervisor = requiring_db().await;
    let (mut host, next) = Host::ordered_to_restart(open(&supervisor)).await;
    host.exit();
    host.status = "pending";
    host.begin(next).await.unwrap();
    let (cli, spawn) = (host.cli(), host.spawn);

    let mut old = std::mem::replace(&mut host.pane, supervisor.take_over(PaneOptions::new("p")));
    assert_eq!(old.effects().await, [Effect::Abort(Stop::Superseded)]);
    assert_eq!([old.client_line(user_message("first again")), old.cli_line(spawn, "{}")], [[], []]);
    assert_eq!(old.begin(cli).await, Err(Stop::Superseded));
    old.end_session();
    drop(old);

    assert_eq!(host.assert_fresh_session().await.var(PREFIX), None);
    drop(host);
    assert!(matches!(supervisor.snapshot("p"), Err(Error::NoPane(_))));
}

#[tokio::test(start_paused = true)]
async fn a_line_needs_no_newline_and_gets_no_second() {
    let mut host = Host::start(open(&requiring_db().await), "connected").await;
    host.run_for(AGES).await;
    for line in ["{}", "{}\n"] {
        assert_eq!(host.pane.client_line(line), [Effect::ToCli(b"{}\n".into())]);
        assert_eq!(host.pane.cli_line(host.spawn, line), [Effect::ToClient(b"{}\n".into())]);
    }
}

/// Looks at the pane whenever the library logs.
struct Curious(Supervisor, Arc<Mutex<Vec<&'static str>>>);

impl tracing::Subscriber for Curious {
    fn event(&self, _: &tracing::Event<'_>) {
        self.0.snapshot("p").unwrap();
        self.0.set_auto(true);
        self.1.lock().unwrap().push("log");
    }
    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }
    fn new_span(&self, _: &tracing::span::Attributes<'_>) -> tracing::Id {
        tracing::Id::from_u64(1)
    }
    fn record(&self, _: &tracing::Id, _: &tracing::span::Record<'_>) {}
    fn record_follows_from(&self, _: &tracing::Id, _: &tracing::Id) {}
    fn enter(&self, _: &tracing::Id) {}
    fn exit(&self, _: &tracing::Id) {}
}

#[test]
fn a_safe_profile_and_a_log_subscriber_may_call_the_supervisor() {
    #[tokio::main(flavor = "current_thread", start_paused = true)]
    async fn story() -> Vec<&'static str> {
        let (supervisor, calls) = (requiring_db().await, Arc::<Mutex<Vec<_>>>::default());
        // With only one, tracing would take another test's lack of a subscriber for everybody's.
        let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
        let _logging = tracing::subscriber::set_default(Curious(supervisor.clone(), calls.clone()));
        let (inner, called) = (supervisor.clone(), calls.clone());
        let options = PaneOptions::new("p").safe_profile(move |_| {
            assert!(inner.snapshot("p").unwrap().safe_profile);
            called.lock().unwrap().push("profile");
        });
        let (mut host, next) = Host::ordered_to_restart(supervisor.open(options).unwrap()).await;
        host.exit();
        host.begin(next).await.unwrap();
        calls.lock().unwrap().clone()
    }
    // A deadlock must fail the test, and not hang it.
    let (done, wait) = std::sync::mpsc::channel();
    std::thread::spawn(move || done.send(story()));
    let calls = wait.recv_timeout(4 * AGES).unwrap();
    assert!(calls.contains(&"log") && calls.contains(&"profile"), "{calls:?}");
}

#[tokio::test(start_paused = true)]
async fn an_unknown_server_is_told_from_a_pane_with_no_status() {
    let supervisor = requiring_db().await;
    let pane = open(&supervisor);
    let report = |server| supervisor.report_dead("p", server, "no heartbeat");
    assert!(matches!(report("db"), Err(Error::NotRunning(_))));
    let mut host = Host::start(pane, "connected").await;
    assert!(matches!(report("db"), Err(Error::NoStatusYet(_))));
    assert_eq!(supervisor.heal_now("p", Some("bd")).unwrap(), HealOutcome::NoStatusYet);

    host.run_for(AGES).await;
    assert!(matches!(report("bd"), Err(Error::UnknownServer { .. })));
    assert_eq!(supervisor.heal_now("p", Some("bd")).unwrap(), HealOutcome::UnknownServer);
    report("db").unwrap();
    assert_eq!(supervisor.snapshot("p").unwrap().servers[0].phase, Phase::Healing);
}

#[tokio::test(start_paused = true)]
async fn each_note_that_reaches_the_agent_is_one_event() {
    let supervisor = requiring_db().await;
    let mut events = supervisor.events();
    assert!(supervisor.auto());
    supervisor.set_auto(false);
    assert!(!supervisor.auto());
    let mut host = Host::start(open(&supervisor), "failed").await;
    let mut notes = || {
        let events = std::iter::from_fn(|| events.try_recv().ok());
        events
            .filter(|event| matches!(event, Event::Note { .. }))
            .map(|event| json!(event))
            .collect::<Vec<_>>()
    };
    host.run_for(AGES).await;
    assert_eq!(notes(), [Value::Null; 0]);

    for prompt in ["one", "two"] {
        host.says(&user_message(prompt));
        host.run_for(AGES).await;
    }
    let [note] = &notes()[..] else { panic!("not one note") };
    assert_eq!([&note["type"], &note["pane"], &note["server"]], ["mcp:note", "p", "db"]);
    assert!(host.cli_got.contains(&note["text"].to_string()), "{note}");
}

/// Plays a CLI, which echoes messages, until its stdin ends.
async fn play(stdin: Outlet, mut stdout: Inlet, status: &str) {
    let mut lines = BufReader::new(stdin).lines();
    while let Some(line) = lines.next_line().await.unwrap() {
        let reply = answer_to(&serde_json::from_str(&line).unwrap(), status).unwrap_or(line.into());
        let _ = stdout.write_line(reply).await;
    }
}

/// Begins from a thread that knows no runtime.
fn begin(session: &mut Session, cli: Invocation, status: &'static str) -> tokio::task::JoinHandle<()> {
    let (_, stdout, stdin) =
        std::thread::scope(|scope| scope.spawn(|| session.begin(cli)).join()).unwrap().unwrap();
    tokio::spawn(play(stdin, stdout, status))
}

fn nowhere() -> Invocation {
    Invocation::new("claude", "/nowhere").envs([("HOME", "/nowhere"), ("USERPROFILE", "/nowhere")])
}

#[tokio::test(start_paused = true)]
async fn tasks_carry_a_session_through_a_restart_and_are_told_when_to_kill() {
    let (mut session, mut client, mut output) = open(&requiring_db().await).connect();
    client.write_line(user_message("the prompt").trim_end()).await.unwrap();
    drop(client);

    let first = begin(&mut session, nowhere(), "failed");
    assert_eq!(session.next_signal().await, SIGKILL);
    assert!(first.is_finished(), "its stdin is closed first");
    let next = session.exited().await.unwrap().unwrap();

    let second = begin(&mut session, next, "connected");
    tokio::select! {
        signal = session.next_signal() => panic!("{signal}"),
        _ = second => assert_eq!(session.exited().await, Ok(None)),
    }
    let mut heard = String::new();
    output.read_to_string(&mut heard).await.unwrap();
    assert_eq!(heard.matches("the prompt").count(), 1, "{heard}");
    assert!(matches!(session.begin(nowhere()), Err(Stop::Superseded)));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_does_not_read_holds_the_reader_back_and_loses_nothing_when_the_waiter_is_first() {
    let (mut session, _client, mut output) = open(&requiring_db().await).connect();
    let (_, mut stdout, _stdin) = session.begin(nowhere()).unwrap();
    let flood = "{\"type\":\"stream_event\"}\n".repeat(100_000);
    let sent = flood.clone();
    let reader = tokio::spawn(async move { stdout.write_all(sent.as_bytes()).await.unwrap() });
    let waiter = tokio::spawn(async move { session.exited().await });

    tokio::time::sleep(AGES).await;
    assert!(!reader.is_finished() && !waiter.is_finished());
    let mut heard = String::new();
    output.read_to_string(&mut heard).await.unwrap();
    assert!(heard == flood && waiter.await.unwrap() == Ok(None));
}

#[tokio::test(start_paused = true)]
async fn a_new_connection_has_the_old_sessions_cli_ended_and_is_not_disturbed_by_it() {
    let supervisor = requiring_db().await;
    let mut pane = open(&supervisor);
    let (mut old, mut old_client, _old_output) = pane.connect();
    begin(&mut old, nowhere(), "pending");
    old_client.write_line(user_message("first prompt")).await.unwrap();
    let waiter = tokio::spawn(async move { (old.next_signal().await, old) });
    tokio::time::sleep(Duration::from_secs(1)).await;

    let (mut new, mut client, output) = pane.connect();
    begin(&mut new, nowhere(), "connected");
    let (signal, mut old) = timeout(AGES, waiter).await.unwrap().unwrap();
    assert_eq!((signal, old.exited().await), (SIGTERM, Err(Stop::Superseded)));
    assert!(old_client.write_line("more").await.is_err());

    client.write_line(user_message("second prompt")).await.unwrap();
    let mut lines = BufReader::new(output).lines();
    tokio::select! {
        signal = new.next_signal() => panic!("{signal}"),
        line = lines.next_line() => assert_eq!(line.unwrap().unwrap() + "\n", user_message("second prompt")),
    }
    drop(pane);
    assert!(supervisor.snapshot("p").is_ok(), "a session keeps its pane open");
}

#[tokio::test(start_paused = true)]
async fn a_stop_holds_at_any_moment_and_spares_the_next_session() {
    let supervisor = requiring_db().await;
    let mut pane = open(&supervisor);
    let (mut early, ..) = pane.connect();
    supervisor.stop("p").unwrap();
    assert!(matches!(early.begin(nowhere()), Err(Stop::Requested)));

    for status in ["connected", "failed"] {
        let (mut session, _client, _output) = pane.connect();
        begin(&mut session, nowhere(), status);
        // With a server that fails, a restart is under way by then.
        assert!(timeout(Duration::from_secs(7), session.next_signal()).await.is_err());
        supervisor.stop("p").unwrap();
        assert_eq!([session.next_signal().await, session.next_signal().await], [SIGTERM, SIGKILL]);
        assert_eq!(session.exited().await, Err(Stop::Requested));
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_run_ends_the_session_before_it() {
    let mut pane = open(&start(|options| options.settings.hold_seconds = 0).await);
    let (mut old, _client, _output) = pane.connect();
    begin(&mut old, nowhere(), "connected");
    let _ = pane.client_sent(b"half a line of the first client's");

    let (mut cat, mut heard) = (nowhere(), Vec::new());
    (cat.program, cat.cwd) = ("/bin/cat".into(), "/".into());
    pane.run(cat, &b"second\n"[..], &mut heard).await.unwrap();
    assert!(str::from_utf8(&heard).unwrap().lines().any(|line| line == "second"));
    assert_eq!(timeout(AGES, old.next_signal()).await, Ok(SIGTERM));
}
